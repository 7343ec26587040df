//! The front door: opens a device, and starts jobs on it.

use std::fmt;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use crate::gpu::{self, Gpu};
use crate::job::{Control, Errand, Event, Host, Job, Lane, Link, Served, Shared, Status, serve};
use crate::ops::Workshop;
use crate::plan::Plan;
use crate::scheduler::{Scheduler, Settings};
use crate::util::{no_thread, thread_named};
use crate::{DeviceChoice, DeviceInfo, DeviceKind, Error, Fault, Result};

/// Keeps a desktop usable, and is a fortieth of the shortest known watchdog.
const DEFAULT_BUDGET: Duration = Duration::from_millis(12);
/// How long a slice may go unanswered, beyond a generous multiple of its budget.
const PATIENCE: f64 = 30.0;
/// The same for a job that is not sliced.
const UNSLICED_PATIENCE: f64 = 3600.0;
const LEAST_MEMORY_LIMIT: u64 = 4 << 20;
/// The longest that dropping an engine waits for its device to close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Every device that can run compute kernels. `WGPU_BACKEND` narrows the list.
pub fn devices() -> Vec<DeviceInfo> {
    gpu::list()
}

/// The settings of an [`Engine`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    device: Option<DeviceChoice>,
    budget: Option<Duration>,
    memory_limit: Option<u64>,
    no_split: bool,
    baseline: bool,
}

impl EngineBuilder {
    /// The device to open. The default is [`DeviceChoice::from_env`].
    pub fn device(self, choice: impl Into<DeviceChoice>) -> Self {
        Self { device: Some(choice.into()), ..self }
    }

    /// How long a slice should take. The default is 12 ms.
    pub fn slice_budget(self, budget: Duration) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// The most device memory to use, at least 4 MiB. A built-in operation that is larger streams through it.
    ///
    /// The default is four fifths of the device's budget where the driver tells that. Otherwise it is a
    /// quarter of RAM on a device that shares it, and 1 GiB on any other.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Runs each job as one submission, for comparison. The watchdog kills one that runs too long, and there
    /// is no recovery.
    pub fn no_split(self, no_split: bool) -> Self {
        Self { no_split, ..self }
    }

    /// Holds the device to WebGPU's default limits, with no optional feature and no timestamps, to show
    /// that a program will also run on the weakest hardware.
    pub fn baseline(self, baseline: bool) -> Self {
        Self { baseline, ..self }
    }

    /// Opens the device.
    pub fn build(self) -> Result<Engine> {
        self.build_with(|_| ())
    }

    /// `adjust` lets a test plan for a smaller or a different device than the one that it has.
    pub(crate) fn build_with(self, adjust: impl FnOnce(&mut DeviceInfo)) -> Result<Engine> {
        let budget = self.budget.unwrap_or(DEFAULT_BUDGET).as_secs_f64();
        if budget == 0.0 {
            return Err(Error::input("the budget for a slice must be more than zero"));
        }
        if let Some(limit) = self.memory_limit.filter(|&limit| limit < LEAST_MEMORY_LIMIT) {
            return Err(Error::input(format!(
                "the memory limit is {limit} bytes, and must be at least {LEAST_MEMORY_LIMIT} (4 MiB)"
            )));
        }
        let choice = self.device.unwrap_or_else(DeviceChoice::from_env);
        let (inbox, events) = channel();
        let gpu = Gpu::open(&choice, self.baseline, self.memory_limit, inbox.clone())?;
        let memory_limit = gpu.memory_limit().max(LEAST_MEMORY_LIMIT);
        let mut info = gpu.info.clone();
        adjust(&mut info);
        if info.kind == DeviceKind::Software
            && matches!(choice, DeviceChoice::Fastest | DeviceChoice::LowPower)
        {
            log::warn!("no GPU was found, so this runs in software on {}", info.name);
        }
        let (budget, timeout) = if self.no_split {
            (f64::INFINITY, UNSLICED_PATIENCE)
        } else {
            (budget, PATIENCE + 10.0 * budget)
        };
        let settings = Settings { budget, timeout, memory_limit, watchdog: info.watchdog.clone() };
        let (copier, callbacks) = (Lane::start("copier")?, Lane::start("callbacks")?);
        thread_named("scheduler")
            .spawn(move || Scheduler::new(gpu, settings).work(&events))
            .map_err(no_thread)?;
        let scheduler = inbox.clone();
        let release = move |resident| drop(scheduler.send(Event::Release { resident }));
        Ok(Engine(Arc::new(Core {
            workshop: Arc::new(Workshop::new(info, memory_limit, release)),
            inbox,
            copier,
            callbacks,
        })))
    }
}

struct Core {
    workshop: Arc<Workshop>,
    inbox: Sender<Event>,
    /// Does the errands of jobs in the background.
    copier: Lane,
    callbacks: Lane,
}

impl Drop for Core {
    // A process that exits while a thread is inside the driver can crash.
    fn drop(&mut self) {
        let (closer, closed) = channel();
        if self.inbox.send(Event::Close(closer)).is_ok() {
            let _ = closed.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}

/// One device, and the thread that feeds it slices. It is cheap to clone, and any thread may use it.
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
pub struct Engine(Arc<Core>);

impl Engine {
    /// Opens the default device with the default settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// The device that it runs on.
    pub fn device(&self) -> &DeviceInfo {
        &self.0.workshop.device
    }

    /// Simulates a fault, to test how an application copes. It lets `after` chances pass first: slices
    /// that it could strike, or for [`Fault::OutOfMemory`], plans.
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
        let _ = self.0.inbox.send(Event::Inject(fault, after));
    }

    pub(crate) fn workshop(&self) -> &Arc<Workshop> {
        &self.0.workshop
    }

    /// Runs a plan, and does its errands on this thread.
    pub(crate) fn run_plan<H: Host>(&self, plan: Plan, mut host: H) -> Result<H::Output> {
        let control = self.control(&plan)?;
        let (post, errands) = channel();
        self.start(plan, &control, move |errand| drop(post.send(errand)));
        for errand in errands {
            if let Served::End(outcome) = serve(&mut host, errand, &control.status, &control.inbox) {
                return outcome.map(|()| host.take_output());
            }
        }
        Err(Error::internal("the job was dropped without an end"))
    }

    pub(crate) fn spawn_plan<H: Host + Send + 'static>(
        &self,
        plan: Plan,
        host: H,
    ) -> Result<Job<H::Output, H::Part>> {
        let control = self.control(&plan)?;
        let shared = Arc::new(Shared::new(control.clone(), Box::new(host)));
        let (served, copier) = (Arc::clone(&shared), self.0.copier.clone());
        self.start(plan, &control, move |errand| {
            let served = Arc::clone(&served);
            copier.run(move || served.serve(errand));
        });
        Ok(Job::new(shared, self.0.callbacks.clone(), Arc::clone(&self.0) as _))
    }

    fn control(&self, plan: &Plan) -> Result<Control> {
        if plan
            .buffers
            .iter()
            .flat_map(|spec| &spec.resident)
            .any(|resident| resident.engine != self.workshop().engine)
        {
            return Err(Error::input("a buffer belongs to another engine").about(&plan.name));
        }

        let done = plan.start.cursor.done + plan.skipped;
        let resumed = if done > 0.0 { done / plan.weight() } else { 0.0 };
        let status = Arc::new(Status::new(resumed));
        status.will_run(plan);
        Ok(Control { status, inbox: self.0.inbox.clone() })
    }

    fn start(&self, mut plan: Plan, control: &Control, post: impl Fn(Errand) + Send + 'static) {
        plan.seal();
        // If the scheduler has gone, the link is dropped here, and ends the job.
        let _ = self.0.inbox.send(Event::Start(Box::new(plan), Link::new(Arc::clone(&control.status), post)));
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device().name).finish()
    }
}
