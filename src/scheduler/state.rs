//! The scheduler's fields. Its methods are in the files beside this one.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Weak;
use std::thread::ThreadId;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::bans::Bans;
use super::device::Device;
use super::faults::Faults;
use super::flight::InFlight;
use super::health::Health;
use super::job::ScheduledJob;
use super::residents::Residents;
use super::settings::Settings;
use crate::Priority;
use crate::kernel::Program;
use crate::splitter::{Splitter, Stopwatch};

/// What others need of the device's time.
#[derive(Default)]
pub(super) struct Pacing {
    /// When the application's last frame was, and on which thread.
    pub last_frame: Option<(f64, ThreadId)>,
    /// The threads that are waiting for a job.
    pub blocked: Vec<ThreadId>,
    /// The longest slice that the last frame allows, and that each stream does.
    pub frame_budget: Option<Duration>,
    pub deadlines: Vec<Duration>,
}

pub(crate) struct Scheduler<D: Device> {
    pub(super) settings: Settings,
    pub(super) splitter: Splitter,
    pub(super) stopwatch: Stopwatch,
    pub(super) health: Health,
    pub(super) bans: Bans,
    pub(super) faults: Faults,
    pub(super) pacing: Pacing,
    /// The jobs that have not been admitted, the highest priority and the oldest first.
    pub(super) waiting: BTreeMap<(Priority, u64), Box<ScheduledJob<D>>>,
    pub(super) active: BTreeMap<u64, Box<ScheduledJob<D>>>,
    /// The oldest job that has been kept waiting for memory.
    pub(super) short_of_memory: Option<u64>,
    /// The weighted time that every job would have had, if it were shared perfectly.
    pub(super) clock: f64,
    /// When a job last ended while others were waiting, and about how long that takes from one to the next.
    pub(super) last_end: Option<f64>,
    pub(super) turnover: f64,
    pub(super) residents: Residents<D>,
    pub(super) flights: VecDeque<InFlight>,
    pub(super) serial: u64,
    /// The kernels that have been dispatched since the device was opened.
    pub(super) dispatched: FxHashMap<u64, Weak<Program>>,
    /// When the last slice was seen to end.
    pub(super) last_seen: f64,
    /// Whether the last step was held back by a rest, or for a frame.
    pub(super) is_resting: bool,
    pub(super) is_held: bool,
    /// Whether it is driven by a caller that is blocked on a job, and may poll.
    pub(super) may_spin: bool,
    pub(super) is_closed: bool,
    /// Declared last, so that whoever waits for it to go has waited for its buffers too.
    pub(super) device: D,
}

impl<D: Device> Scheduler<D> {
    pub fn new(device: D, settings: Settings) -> Self {
        Self {
            splitter: if settings.paced {
                Splitter::strict(settings.budget)
            } else {
                Splitter::new(settings.budget)
            },
            health: Health::new(settings.budget),
            bans: Bans::default(),
            faults: Faults::default(),
            stopwatch: Stopwatch::default(),
            pacing: Pacing::default(),
            short_of_memory: None,
            clock: 0.0,
            last_end: None,
            turnover: 0.0,
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            residents: Residents::new(settings.helper.clone()),
            flights: VecDeque::new(),
            serial: 0,
            dispatched: FxHashMap::default(),
            last_seen: 0.0,
            is_resting: false,
            is_held: false,
            may_spin: false,
            is_closed: false,
            settings,
            device,
        }
    }
}
