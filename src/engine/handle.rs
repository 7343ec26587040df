//! The engine itself: a handle to its devices, with the options that its jobs get.

use std::fmt;
use std::sync::Arc;

use super::devices::{Devices, Processor, WhenFull};
use crate::channel::{Event, Inbox, WorkerThread};
use crate::plan::DeviceContext;
use crate::{DeviceInfo, Error, Fault, Load, Priority, Result, Trace};

/// Lists every device that can run compute kernels. The environment variable `WGPU_BACKEND` narrows the list.
///
/// ```
/// use gpuslice::{DeviceChoice, Engine};
///
/// let devices = gpuslice::devices();
/// for device in &devices {
///     println!("{}: {} on {}", device.index, device.name, device.backend.name());
/// }
/// let engine = Engine::builder().device(DeviceChoice::Index(0)).build()?;
/// assert_eq!(engine.device().name, devices[0].name);
/// # Ok::<(), gpuslice::Error>(())
/// ```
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

/// Runs jobs on one or more devices. It is cheap to clone, and any thread may use it.
///
/// The engine splits each job into slices. A slice is one queue submission, short enough that the system's
/// watchdog does not reset the GPU.
///
/// Drop the engine before the process exits, because a driver that is still working at exit can crash. Its
/// clones, jobs, instances, streams and servers all keep the devices open. Dropping the last of them closes
/// the devices, and waits for that.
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

    /// Returns a clone of the engine that starts its jobs with `priority`.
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

    /// Returns a clone of the engine with another behaviour at its
    /// [`queue_limit`](crate::EngineBuilder::queue_limit). The default is to block.
    ///
    /// ```
    /// use std::time::Duration;
    /// use gpuslice::{Engine, ErrorKind, WhenFull};
    ///
    /// let engine = Engine::builder().queue_limit(1).build()?.when_full(WhenFull::Refuse);
    /// let _running = engine.burn(Duration::from_secs(60)).spawn()?;
    /// let error = engine.burn(Duration::from_millis(1)).run().unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::QueueFull);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    #[must_use]
    pub fn when_full(&self, when_full: WhenFull) -> Self {
        Self { when_full: Some(when_full), ..self.clone() }
    }

    /// Returns a clone of the engine whose new [`Buffer`](crate::Buffer)s are durable or not. A durable
    /// buffer survives a lost device, and is the default.
    ///
    /// A buffer that is not durable has no copy in host memory. After a lost device, using it fails with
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

    /// The engine's device. If it has several, this is the fastest, which holds its
    /// [`Buffer`](crate::Buffer)s.
    pub fn device(&self) -> &DeviceInfo {
        &self.core.devices.entries[0].info
    }

    /// All its devices. There are several only with [`DeviceChoice::All`](crate::DeviceChoice::All).
    pub fn devices(&self) -> impl ExactSizeIterator<Item = &DeviceInfo> {
        self.core.devices.infos.iter()
    }

    /// How busy each of the engine's [`devices`](Self::devices) is. This never waits for a job or a device,
    /// but an engine that is connected to a server waits for the server's reply.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// let _buffer = engine.upload(vec![1_u32; 1024])?;
    /// let load = &engine.load()[0];
    /// println!("{:.0}% busy, {} jobs running", 100.0 * load.busy, load.running);
    /// assert!(load.peak_memory_used >= 4096);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn load(&self) -> Vec<Load> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            return client.load();
        }
        self.core.devices.entries.iter().map(|entry| entry.monitor.load()).collect()
    }

    /// Starts to record a timeline of the engine's work, and discards any recording in progress.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// engine.start_trace();
    /// engine.sum(&[1, 2, 3]).run()?;
    /// let mut json = Vec::new();
    /// engine.stop_trace().write(&mut json)?;
    /// assert!(String::from_utf8(json)?.contains("traceEvents"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_trace(&self) {
        self.core.devices.recorder.start();
    }

    /// Stops recording, and returns the timeline. [`start_trace`](Self::start_trace) has an example.
    pub fn stop_trace(&self) -> Trace {
        self.core.devices.recorder.stop(self.devices().map(|device| device.name.clone()).collect())
    }

    /// Simulates a fault, to test how an application copes with it.
    ///
    /// The fault skips the first `after` slices that it could affect, so 0 means the next one. For
    /// [`Fault::OutOfMemory`], `after` counts the times that a job allocates its buffers. Only the engine's
    /// first device is affected, and nothing happens if that is the CPU or belongs to a server.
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
            _ => Err(Error::input(
                "this engine has only the CPU, so it cannot have buffers or textures on a device",
            )
            .with_hint("pass slices or `Vec`s to the operations, or choose a GPU")),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device().name).finish()
    }
}
