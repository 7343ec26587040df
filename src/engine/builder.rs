//! An engine's settings, and the opening of its devices.

use std::sync::Arc;
use std::time::Duration;

use super::devices::{DeviceEntry, Devices, Processor};
use super::handle::Engine;
use crate::channel::{Event, Inbox, InboxReceiver, WorkerThread};
use crate::cpu::Cpu;
use crate::disk_cache::{DiskCache, default_folder};
use crate::gpu::{self, Gpu};
use crate::kernel::Loops;
use crate::monitor::{Monitor, Recorder};
use crate::plan::{DeviceContext, KernelValidation, Optional, Tuning};
use crate::scheduler::{Scheduler, Settings, SharedScheduler};
use crate::{DeviceChoice, DeviceInfo, DeviceKind, Error, Result};

/// Keeps a desktop usable, and is a fortieth of the shortest known watchdog.
const DEFAULT_BUDGET: Duration = Duration::from_millis(12);
/// How long a slice may go unanswered, beyond a generous multiple of its budget.
const PATIENCE: f64 = 30.0;
/// The same for a job that is not sliced.
const UNSLICED_PATIENCE: f64 = 3600.0;
/// What a software device gets on top of that, to compile a kernel during its first dispatch.
const COMPILE_PATIENCE: f64 = 3600.0;
const LEAST_MEMORY_LIMIT: u64 = 4 << 20;
const DEFAULT_QUEUE_LIMIT: usize = 4096;

/// The settings of an [`Engine`].
///
/// ```
/// use std::time::Duration;
///
/// let settings = gpuslice::Engine::builder().slice_budget(Duration::from_millis(4)).memory_limit(64 << 20);
/// assert_eq!(settings.build()?.load()[0].memory_limit, Some(64 << 20));
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    device: Option<DeviceChoice>,
    budget: Option<Duration>,
    pub(crate) memory_limit: Option<u64>,
    queue_limit: Option<usize>,
    no_split: bool,
    baseline: bool,
    pub(crate) optional: Option<Optional>,
    no_tuning: bool,
    fuel: Option<u32>,
}

impl Engine {
    /// Opens the default device with the default settings.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the default settings.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }
}

impl EngineBuilder {
    /// The device to open. The default is [`DeviceChoice::from_env`].
    pub fn device(self, choice: impl Into<DeviceChoice>) -> Self {
        Self { device: Some(choice.into()), ..self }
    }

    /// How long a slice should take. A slice is one queue submission. The default is 12 ms.
    pub fn slice_budget(self, budget: Duration) -> Self {
        Self { budget: Some(budget), ..self }
    }

    /// The most device memory to use, at least 4 MiB. A built-in operation that needs more runs piece by
    /// piece.
    ///
    /// The default is four fifths of the device's memory budget, if the driver reports one. Otherwise it is a
    /// quarter of RAM on a device that shares the host's memory, and 1 GiB on any other.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Turns slicing off, for comparison: each job runs as one submission. The system's watchdog kills a
    /// submission that runs too long, and the job does not recover.
    ///
    /// A job that runs in several phases still has a submission for each. Staging memory ignores the memory
    /// limit.
    pub fn no_split(self, no_split: bool) -> Self {
        Self { no_split, ..self }
    }

    /// Restricts the device to WebGPU's default limits, with no optional features and no timestamps. Use it
    /// to check that a program will also run on the weakest hardware.
    pub fn baseline(self, baseline: bool) -> Self {
        Self { baseline, ..self }
    }

    /// Whether built-in operations may use kernels that need cooperative matrices or subgroups.
    ///
    /// By default they may, unless the environment variable `GPUSLICE_OPTIONAL_KERNELS` is `0`. Such a kernel
    /// is used only after it has passed a small test with a known answer on the device.
    pub fn optional_kernels(self, allowed: bool) -> Self {
        Self { optional: Some(if allowed { Optional::WhereFaster } else { Optional::Never }), ..self }
    }

    /// Whether to time alternative kernels that give identical results, and cache the fastest choice on disk.
    /// The default is true.
    ///
    /// False turns off the whole disk cache, which also stores the compiled built-in kernels and which of
    /// them have passed their tests.
    pub fn tuning(self, tuning: bool) -> Self {
        Self { no_tuning: !tuning, ..self }
    }

    /// For tests: gives an invocation less fuel for each dispatch than it would get. With 1, it is suspended at every iteration.
    #[doc(hidden)]
    pub fn fuel(self, fuel: u32) -> Self {
        Self { fuel: Some(fuel), ..self }
    }

    /// The most unfinished jobs that the engine accepts. The default is 4,096. [`Engine::when_full`] sets
    /// what happens when you start one more.
    pub fn queue_limit(self, jobs: usize) -> Self {
        Self { queue_limit: Some(jobs), ..self }
    }

    /// Opens the device.
    pub fn build(self) -> Result<Engine> {
        self.build_with(|_| ())
    }

    /// `adjust` lets a test plan for a smaller or a different device than the one that it has.
    pub(crate) fn build_with(self, adjust: impl Fn(&mut DeviceInfo)) -> Result<Engine> {
        self.check()?;
        let choice = self.device.clone().unwrap_or_else(DeviceChoice::from_env);
        let gpus = match choice {
            DeviceChoice::Cpu => Vec::new(),
            DeviceChoice::All => DeviceChoice::each_gpu(&gpu::list()),
            _ => vec![choice.clone()],
        };
        let (recorder, copier, mut entries) = (Arc::default(), WorkerThread::start("copier")?, Vec::new());
        for one in gpus {
            let (inbox, events) = Inbox::new();
            match Gpu::open(&one, self.baseline, self.memory_limit, inbox.clone()) {
                Ok(mut gpu) => {
                    adjust(&mut gpu.info);
                    entries.push(self.start(gpu, (inbox, events), entries.len(), &recorder, false)?);
                }
                Err(error) if choice == DeviceChoice::All => {
                    log::warn!("{}; going on without it", error.message())
                }
                Err(error) => return Err(error),
            }
        }
        match (&choice, entries.first().map(|entry| &entry.info)) {
            (DeviceChoice::Cpu | DeviceChoice::All, _) => {
                let cpu = Cpu::start(Arc::new(Monitor::new(entries.len(), &recorder, None, None)))?;
                entries.push(DeviceEntry::new(
                    DeviceInfo::cpu(),
                    Arc::clone(&cpu.monitor),
                    Processor::Cpu(cpu),
                ));
            }
            (DeviceChoice::Fastest | DeviceChoice::LowPower, Some(info))
                if info.kind == DeviceKind::Software =>
            {
                log::warn!("no GPU was found, so this runs in software on {}", info.name);
            }
            _ => {}
        }
        self.finish(entries, recorder, copier)
    }

    /// An engine on a device that is open already. If it is `paced`, it waits for frames.
    #[cfg(feature = "wgpu30")]
    pub(crate) fn build_on(self, open: impl FnOnce(Inbox) -> Result<Gpu>, paced: bool) -> Result<Engine> {
        self.check()?;
        let ((inbox, events), recorder, copier) =
            (Inbox::new(), Arc::default(), WorkerThread::start("copier")?);
        let entry = self.start(open(inbox.clone())?, (inbox, events), 0, &recorder, paced)?;
        self.finish(vec![entry], recorder, copier)
    }

    fn check(&self) -> Result<()> {
        let cause = match (self.budget, self.memory_limit, self.queue_limit) {
            (Some(Duration::ZERO), ..) => "the budget for a slice must be more than zero".into(),
            (_, Some(limit @ ..LEAST_MEMORY_LIMIT), _) => {
                format!(
                    "the memory limit is {limit} bytes, and must be at least {LEAST_MEMORY_LIMIT} (4 MiB)"
                )
            }
            (.., Some(0)) => "the queue limit must be at least 1".into(),
            _ => return Ok(()),
        };
        Err(Error::input(cause))
    }

    /// Starts a GPU's scheduler.
    fn start(
        &self,
        mut gpu: Gpu,
        (inbox, events): (Inbox, InboxReceiver),
        place: usize,
        recorder: &Arc<Recorder>,
        paced: bool,
    ) -> Result<DeviceEntry> {
        let (info, memory_limit) = (gpu.info.clone(), gpu.memory_limit().max(LEAST_MEMORY_LIMIT));
        let budget = self.budget.unwrap_or(DEFAULT_BUDGET).as_secs_f64();
        let (budget, timeout) = if self.no_split {
            (f64::INFINITY, UNSLICED_PATIENCE)
        } else {
            (budget, PATIENCE + 10.0 * budget)
        };
        let monitor = Arc::new(Monitor::new(place, recorder, Some(memory_limit), info.budget_bytes));
        let scheduler = inbox.clone();
        let release = move |resident| scheduler.send(Event::Release { resident });
        let mut tuning = Tuning::default();
        if !self.no_tuning && !cfg!(test) {
            gpu.disk_cache = DiskCache::new(default_folder(), &info, crate::gpu::compiler_id());
            tuning = Tuning::of(&info, gpu.disk_cache.clone());
        }
        let validation = KernelValidation::new(self.optional.unwrap_or_else(Optional::from_env))
            .remembered_in(gpu.disk_cache.clone());
        let mut context = DeviceContext::new(info.clone(), memory_limit, release).with(validation, tuning);
        context.loops = if self.no_split {
            Loops::RunWhole
        } else {
            Loops::Suspend { fuel: self.fuel, follows_suspendable: false }
        };
        let context = Arc::new(context);
        let settings = Settings {
            budget,
            timeout,
            first_dispatch_timeout: timeout
                + if info.compiles_in_first_dispatch() { COMPILE_PATIENCE } else { 0.0 },
            memory_limit,
            watchdog: info.watchdog.clone(),
            allows_spinning: info.kind != DeviceKind::Software && !paced,
            paced,
            monitor: Arc::clone(&monitor),
            helper: WorkerThread::start("snapshots")?,
            inbox: inbox.clone(),
            spare_host_memory: context.spare_host_memory.clone(),
        };
        let (closed, disk_cache) = (gpu.closed.clone(), gpu.disk_cache.clone());
        let shared = SharedScheduler::start(Scheduler::new(gpu, settings), events)?;
        Ok(DeviceEntry::new(
            info,
            monitor,
            Processor::Gpu { context, inbox, shared, paced, closed, disk_cache },
        ))
    }

    fn finish(
        self,
        entries: Vec<DeviceEntry>,
        recorder: Arc<Recorder>,
        copier: WorkerThread,
    ) -> Result<Engine> {
        Devices::new(entries, recorder, copier, self.queue_limit.unwrap_or(DEFAULT_QUEUE_LIMIT))
            .map(Engine::of)
    }
}
