//! What brings a durable buffer back after a loss: a snapshot on the host, and the jobs that have run since.
//!
//! Each job that writes a buffer gives it a new version. A version is on the host, or else it names the job that
//! computed it, and that job names the versions which it read. Whatever no current version leads to is freed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::plan::{Plan, Repeat, Task};
use crate::util::{Bytes, lock, unique_id};

/// The host memory that all of one device's snapshots and logged jobs take.
#[derive(Default)]
pub(super) struct HistorySize(Arc<AtomicU64>);

/// A part of that, which counts until it is dropped.
pub(super) struct Charge(Arc<AtomicU64>, u64);

impl HistorySize {
    pub fn bytes(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn charge(&self, bytes: u64) -> Charge {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Charge(Arc::clone(&self.0), bytes)
    }

    pub fn on_host(&self, bytes: Bytes) -> Origin {
        Origin::Host { _charge: Arc::new(self.charge((*bytes).as_ref().len() as u64)), bytes }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[derive(Clone)]
pub(super) enum Origin {
    /// Zeros follow these bytes.
    Host {
        bytes: Bytes,
        _charge: Arc<Charge>,
    },
    Job(Arc<LoggedJob>),
}

/// The contents of a buffer between two jobs that write it.
pub(super) struct Version {
    pub id: u64,
    origin: Mutex<Origin>,
}

impl Version {
    pub fn new(id: u64, origin: Origin) -> Arc<Self> {
        Arc::new(Self { id, origin: Mutex::new(origin) })
    }

    pub fn origin(&self) -> Origin {
        lock(&self.origin).clone()
    }

    pub fn is_on_host(&self) -> bool {
        matches!(*lock(&self.origin), Origin::Host { .. })
    }

    /// Takes in a snapshot, and returns what that has made useless.
    pub fn replace_origin(&self, snapshot: Origin) -> Origin {
        std::mem::replace(&mut lock(&self.origin), snapshot)
    }
}

/// A job that has succeeded, with all that is needed to run it again.
pub(super) struct LoggedJob {
    /// Jobs that end later have larger ids. It is also the id of each version that this job has computed.
    pub id: u64,
    pub plan: Arc<Plan>,
    /// The repeats that a test stopped, each with the rounds that it ran.
    stopped: Vec<(usize, u64)>,
    /// The buffers that it read, each with its version then.
    pub inputs: Vec<(u64, Arc<Version>)>,
    _charge: Charge,
}

impl LoggedJob {
    /// `retained` is the size of what the job keeps alive beyond its plan.
    pub fn new(
        plan: &Arc<Plan>,
        stopped: Vec<(usize, u64)>,
        inputs: Vec<(u64, Arc<Version>)>,
        retained: u64,
        size: &HistorySize,
    ) -> Arc<Self> {
        const OVERHEAD: usize = 1 << 10;
        let bytes = (OVERHEAD + 2 * size_of_val(&plan.tasks[..])) as u64 + plan.kept_bytes();
        Arc::new(Self {
            id: unique_id(),
            plan: Arc::clone(plan),
            stopped,
            inputs,
            _charge: size.charge(bytes + retained),
        })
    }

    /// The plan without anything that involves the caller: nothing is delivered, and no test is asked.
    pub fn plan_for_replay(&self) -> Plan {
        let task = |(at, task): (usize, &Task)| match task {
            Task::Read { .. } => None,
            Task::Repeat(repeat) => {
                let stopped = self.stopped.iter().find(|(task, _)| *task == at);
                let reads =
                    self.plan.tasks[..repeat.start].iter().filter(|task| matches!(task, Task::Read { .. }));
                Some(Task::Repeat(Repeat {
                    start: repeat.start - reads.count(),
                    rounds: stopped.map_or(repeat.rounds, |(_, rounds)| *rounds),
                    until: None,
                }))
            }
            other => Some(other.clone()),
        };
        let tasks = self.plan.tasks.iter().enumerate().filter_map(task).collect();
        Plan { tasks, periodic_reads: None, progress: 0.0..0.0, ..Plan::clone(&self.plan) }
    }
}

/// A log can be too long for the stack to drop it recursively.
impl Drop for LoggedJob {
    fn drop(&mut self) {
        let mut inputs = std::mem::take(&mut self.inputs);
        while let Some((_, version)) = inputs.pop() {
            if let Some(Ok(Origin::Job(job))) = Arc::into_inner(version).map(|own| own.origin.into_inner()) {
                inputs.extend(
                    Arc::into_inner(job).into_iter().flat_map(|mut job| std::mem::take(&mut job.inputs)),
                );
            }
        }
    }
}

/// The jobs that lead from snapshots to these versions, by their ids.
pub(super) fn jobs_behind(mut versions: Vec<Arc<Version>>) -> BTreeMap<u64, Arc<LoggedJob>> {
    let mut jobs = BTreeMap::new();
    while let Some(version) = versions.pop() {
        if let Origin::Job(job) = version.origin()
            && jobs.insert(job.id, Arc::clone(&job)).is_none()
        {
            versions.extend(job.inputs.iter().map(|(_, version)| Arc::clone(version)));
        }
    }
    jobs
}
