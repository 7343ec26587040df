//! The front door: opens a device, and starts jobs on it.

use std::collections::HashMap;
use std::fmt;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::gpu::{self, Gpu};
use crate::job::{Control, Errand, Event, Host, Job, Lane, Link, Served, Shared, Status, serve};
use crate::kernel::{Options, Program, Source};
use crate::plan::{Plan, Resident};
use crate::scheduler::{Scheduler, Settings};
use crate::util::{lock, no_thread, thread_named, unique_id};
use crate::{DeviceChoice, DeviceInfo, DeviceKind, Error, Result};

/// Keeps a desktop usable, and is a fortieth of the shortest known watchdog.
const DEFAULT_BUDGET: Duration = Duration::from_millis(12);
/// How long a slice may go unanswered, beyond a generous multiple of its budget.
const PATIENCE: f64 = 30.0;
/// The same for a job that is not sliced.
const UNSLICED_PATIENCE: f64 = 3600.0;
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

    /// Runs each job as one submission, for comparison. The watchdog kills one that runs too long.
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
        let choice = self.device.unwrap_or_else(DeviceChoice::from_env);
        let (inbox, events) = channel();
        let gpu = Gpu::open(&choice, self.baseline, inbox.clone())?;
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
        let settings = Settings { budget, timeout, watchdog: info.watchdog.clone() };
        let (copier, callbacks) = (Lane::start("copier")?, Lane::start("callbacks")?);
        thread_named("scheduler")
            .spawn(move || Scheduler::new(gpu, settings).work(&events))
            .map_err(no_thread)?;
        Ok(Engine(Arc::new(Core {
            id: unique_id(),
            info,
            inbox,
            copier,
            callbacks,
            built_in: Mutex::default(),
        })))
    }
}

struct Core {
    id: u64,
    info: DeviceInfo,
    inbox: Sender<Event>,
    /// Does the errands of jobs in the background.
    copier: Lane,
    callbacks: Lane,
    built_in: Mutex<HashMap<String, Arc<Program>>>,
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
        &self.0.info
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// The most device memory for one job's own buffers.
    pub(crate) fn memory(&self) -> u64 {
        let own = self.device().memory_bytes.filter(|_| self.device().kind == DeviceKind::Discrete);
        own.map_or(1 << 30, |bytes| bytes / 2)
    }

    /// A built-in kernel, made once. Its `name` must tell it from every other variant.
    pub(crate) fn built_in(&self, name: String, wgsl: impl FnOnce() -> String) -> Result<Arc<Program>> {
        let mut known = lock(&self.0.built_in);
        if let Some(program) = known.get(&name) {
            return Ok(Arc::clone(program));
        }
        let options =
            Options { name: name.clone(), entry: "main".into(), built_in: true, ..Options::default() };
        let program = Arc::new(Program::build(&Source::parse(&name, &wgsl())?, &options, self.device())?);
        Ok(Arc::clone(known.entry(name).or_insert(program)))
    }

    /// Names a new buffer that will stay on the device.
    pub(crate) fn resident(&self, bytes: u64) -> Arc<Resident> {
        let inbox = self.0.inbox.clone();
        Arc::new(Resident::new(self.0.id, bytes, move |resident| {
            drop(inbox.send(Event::Release { resident }))
        }))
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
        if plan.buffers.iter().flat_map(|spec| &spec.resident).any(|resident| resident.engine != self.0.id) {
            return Err(Error::input("a buffer belongs to another engine").about(&plan.name));
        }
        let kernels = plan.programs().iter().map(|program| program.name.clone()).collect();
        Ok(Control { status: Arc::new(Status::new(kernels)), inbox: self.0.inbox.clone() })
    }

    fn start(&self, mut plan: Plan, control: &Control, post: impl Fn(Errand) + Send + 'static) {
        plan.seal();
        // If the scheduler has gone, the link is dropped here, and ends the job.
        let _ = self.0.inbox.send(Event::Start(Box::new(plan), Link::new(Arc::clone(&control.status), post)));
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.0.info.name).finish()
    }
}
