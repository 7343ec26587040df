//! The engine itself: a handle to its devices, with the options that its jobs get.

use std::fmt;
use std::sync::Arc;

use super::devices::{Devices, Processor, WhenFull};
use crate::channel::{Event, Inbox, WorkerThread};
use crate::plan::DeviceContext;
use crate::{DeviceInfo, Error, Fault, Load, Priority, Result, Trace};

/// Every device that can run compute kernels. `WGPU_BACKEND` narrows the list.
pub fn devices() -> Vec<DeviceInfo> {
    crate::gpu::list()
}

/// Closes the devices when the last engine or job handle has gone. Detached jobs hold only the devices.
pub(crate) struct Core {
    pub devices: Arc<Devices>,
    /// Whether it is for a thread of ours, which closes nothing: the process could exit in the middle of that.
    is_guest: bool,
}

impl Core {
    pub(super) fn guest(devices: Arc<Devices>) -> Arc<Self> {
        Arc::new(Self { devices, is_guest: true })
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if !self.is_guest {
            self.devices.close();
        }
    }
}

/// One or more devices, and the threads that feed them. It is cheap to clone, and any thread may use it.
///
/// Drop it before the process exits, as a driver that is still at work then can crash. The drop of the last clone,
/// job, instance, stream or server closes the devices, and waits for that.
///
/// ```
/// use gpuslice::{Engine, Matrix};
///
/// let engine = Engine::new()?;
/// let a = Matrix::new(vec![1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// assert_eq!(engine.matmul(&a, &a).run()?.values(), [7.0, 10.0, 15.0, 22.0]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(crate) core: Arc<Core>,
    pub(super) priority: Priority,
    /// Without this, its jobs ignore the queue's limit.
    pub(super) when_full: Option<WhenFull>,
    /// The client of a server that its jobs are for, or 0.
    pub(super) owner: u64,
    /// Set if its jobs validate a kernel on this device.
    pub(super) validating_on: Option<usize>,
    pub(crate) makes_durable_buffers: bool,
    /// Answers the requests of its jobs in the background, in place of the engine's own threads. Whoever starts a
    /// real-time job with one must then drive the engine.
    pub(crate) worker: Option<WorkerThread>,
}

impl Engine {
    pub(super) fn of(devices: Devices) -> Self {
        Self::on(Arc::new(Core { devices: Arc::new(devices), is_guest: false }), None)
    }

    /// An engine for the jobs that validate a kernel on one device, while a caller's job is being planned.
    pub(crate) fn validating_on(devices: &Arc<Devices>, at: usize) -> Self {
        Self::on(Core::guest(Arc::clone(devices)), Some(at))
    }

    fn on(core: Arc<Core>, validating_on: Option<usize>) -> Self {
        Self {
            core,
            priority: Priority::Normal,
            when_full: validating_on.is_none().then_some(WhenFull::Block),
            owner: 0,
            validating_on,
            makes_durable_buffers: true,
            worker: None,
        }
    }

    /// A clone whose jobs have another priority.
    ///
    /// ```
    /// use std::time::Duration;
    /// use gpuslice::{Engine, Priority};
    ///
    /// let engine = Engine::new()?;
    /// let long = engine.priority(Priority::Background).burn(Duration::from_secs(60)).spawn()?;
    /// engine.burn(Duration::from_millis(5)).run()?;
    /// assert!(!long.progress().ended);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    #[must_use]
    pub fn priority(&self, priority: Priority) -> Self {
        Self { priority, ..self.clone() }
    }

    /// A clone that deals with a full queue in another way.
    #[must_use]
    pub fn when_full(&self, when_full: WhenFull) -> Self {
        Self { when_full: Some(when_full), ..self.clone() }
    }

    /// A clone whose new [`Buffer`](crate::Buffer)s survive a lost device, as they do by default, or do not.
    ///
    /// The host keeps nothing of a buffer that is not durable. After a loss, using one fails with
    /// [`ErrorKind::ContentsLost`](crate::ErrorKind::ContentsLost) until it is written again.
    ///
    /// ```
    /// let (engine, frame) = (gpuslice::Engine::new()?, vec![0_u32; 1 << 20]);
    /// let buffer = engine.durable_buffers(false).upload(&frame)?;
    /// assert_eq!(engine.download(&buffer)?, frame);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    #[must_use]
    pub fn durable_buffers(&self, are_durable: bool) -> Self {
        Self { makes_durable_buffers: are_durable, ..self.clone() }
    }

    /// A clone for calls with a deadline, which other jobs must not keep out of the queue.
    #[cfg(any(feature = "stream", feature = "server"))]
    pub(crate) fn for_a_stream(&self) -> Self {
        Self { priority: Priority::RealTime, when_full: None, ..self.clone() }
    }

    /// The device that it runs on. Of several, this is the fastest, which holds its [`Buffer`](crate::Buffer)s.
    pub fn device(&self) -> &DeviceInfo {
        &self.core.devices.entries[0].info
    }

    /// All its devices. There are several only with [`DeviceChoice::All`](crate::DeviceChoice::All).
    pub fn devices(&self) -> impl ExactSizeIterator<Item = &DeviceInfo> {
        self.core.devices.infos.iter()
    }

    /// What each of its [`devices`](Self::devices) is doing. This waits for no job and no device,
    /// though it asks a server.
    pub fn load(&self) -> Vec<Load> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            return client.load();
        }
        self.core.devices.entries.iter().map(|entry| entry.monitor.load()).collect()
    }

    /// Starts to record a timeline, and drops any that was being recorded.
    pub fn start_trace(&self) {
        self.core.devices.recorder.start();
    }

    /// Stops recording, and returns the timeline.
    pub fn stop_trace(&self) -> Trace {
        self.core.devices.recorder.stop(self.devices().map(|device| device.name.clone()).collect())
    }

    /// Simulates a fault, to test how an application copes. It lets `after` chances pass first: slices
    /// that it could strike, or for [`Fault::OutOfMemory`], plans. It strikes the first device, unless that
    /// is the CPU or a server's.
    ///
    /// ```
    /// use gpuslice::{Engine, Fault, Matrix};
    ///
    /// let (engine, a) = (Engine::new()?, Matrix::from_fn(50, 50, |_, _| 2.0));
    /// engine.inject(Fault::DeviceLoss, 0);
    /// assert_eq!(engine.matmul(&a, &a).run()?[(0, 0)], 200.0);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn inject(&self, fault: Fault, after: u64) {
        let _ = self.gpu().map(|(_, inbox)| inbox.send(Event::Inject(fault, after)));
    }

    /// Whether its jobs run on a server.
    pub(crate) fn is_remote(&self) -> bool {
        #[cfg(feature = "server")]
        return self.client().is_some();
        #[cfg(not(feature = "server"))]
        false
    }

    pub(crate) fn is_real_time(&self) -> bool {
        self.priority == Priority::RealTime
    }

    /// Holds the slices on the first device to `budget`, until the result is dropped.
    #[cfg(any(feature = "stream", feature = "server"))]
    pub(crate) fn limit_slices(&self, budget: std::time::Duration) -> Result<Box<dyn Send + Sync>> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            return Ok(Box::new(client.limit_slices(budget)?));
        }
        let undo =
            self.gpu().map(|(_, inbox)| super::devices::Undo::of(inbox, |is| Event::Deadline { budget, is }));
        Ok(Box::new(std::sync::Mutex::new(undo)))
    }

    /// The device that holds buffers.
    pub(crate) fn gpu(&self) -> Result<(&Arc<DeviceContext>, &Inbox)> {
        match &self.core.devices.entries[0].processor {
            Processor::Gpu { context, inbox, .. } => Ok((context, inbox)),
            _ => Err(Error::input("this engine has only the CPU, which keeps no buffers")
                .with_hint("give operations their values on the host")),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device().name).finish()
    }
}
