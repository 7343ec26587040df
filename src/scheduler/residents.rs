//! The buffers that stay on the device between jobs: their memory, and whether it holds their contents.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attempt::{Bindings, Needs, Outcome};
use super::device::{Device, SMALL_BYTES};
use super::history::{HistorySize, LoggedJob, Origin, Version};
use super::restore_points::{snapshot_interval, transfer_seconds};
use crate::channel::WorkerThread;
use crate::plan::{Plan, ResidentKind, ResidentUse, RestorePoint, Task};
use crate::util::{Bytes, hash, unique_id};
use crate::{Error, ErrorKind, Result};

/// A job counts as at least this long, as even an empty one takes time to run again.
const LEAST_JOB_SECONDS: f64 = 20e-6;
/// A real-time job's buffer gets a snapshot after at most twice this many jobs, as their replay holds up a stream.
const REAL_TIME_JOBS: f64 = 512.0;
/// Snapshots and logged jobs may take this much host memory, beyond twice the size of the durable buffers.
const HISTORY_BYTES: u64 = 256 << 20;

pub(super) struct Stored<D: Device> {
    memory: Option<D::Buffer>,
    pub bytes: u64,
    kind: ResidentKind,
    /// Why the memory does not hold its contents, if it does not.
    emptied_by: Option<&'static str>,
    /// Its contents, if they can be brought back.
    pub version: Option<Arc<Version>>,
    /// The time of the longest series of jobs that leads from a snapshot to this version.
    pub replay_seconds: f64,
    /// Whether one of those jobs could give other bits if it ran again.
    depends_on_order: bool,
    /// Whether a real-time job wrote it last.
    pub is_real_time: bool,
    /// The scheduler's own job that is taking a snapshot of it, and the buffer that such jobs copy it to first.
    pub snapshot_job: Option<u64>,
    pub shadow: Option<u64>,
    /// What the last call left for the next, if it is a procedure's state.
    pub bindings: Option<Bindings<D>>,
}

impl<D: Device> Stored<D> {
    fn new(bytes: u64, kind: ResidentKind) -> Self {
        Self {
            memory: None,
            bytes,
            kind,
            emptied_by: Some("it was never filled"),
            version: None,
            replay_seconds: 0.0,
            depends_on_order: false,
            is_real_time: false,
            snapshot_job: None,
            shadow: None,
            bindings: None,
        }
    }

    /// Its version, if only running jobs again can bring that back.
    pub fn computed_version(&self) -> Option<&Arc<Version>> {
        self.version.as_ref().filter(|version| !version.is_on_host())
    }

    pub fn can_snapshot(&self) -> bool {
        self.kind == ResidentKind::Durable && self.snapshot_job.is_none() && self.computed_version().is_some()
    }

    /// Buffers that are used alike get different intervals, or their snapshots would all fall in the same moment.
    pub fn is_snapshot_due(&self, id: u64, replay_seconds: f64) -> bool {
        replay_seconds >= snapshot_interval(self.bytes) * (1.0 + (hash(id) % 64) as f64 / 64.0)
    }
}

pub(super) struct Residents<D: Device> {
    pub stored: FxHashMap<u64, Stored<D>>,
    history_size: HistorySize,
    durable_bytes: u64,
    /// Frees what snapshots have made useless, which can take longer than a real-time job may wait.
    cleanup: WorkerThread,
}

impl<D: Device> Residents<D> {
    pub fn new(cleanup: WorkerThread) -> Self {
        Self { stored: FxHashMap::default(), history_size: HistorySize::default(), durable_bytes: 0, cleanup }
    }

    pub fn bytes(&self) -> u64 {
        self.stored.values().filter(|stored| stored.memory.is_some()).map(|stored| stored.bytes).sum()
    }

    pub fn has_memory(&self, id: u64) -> bool {
        self.stored.get(&id).is_some_and(|stored| stored.memory.is_some())
    }

    pub fn is_filled(&self, id: u64) -> bool {
        self.stored.get(&id).is_some_and(|stored| stored.emptied_by.is_none())
    }

    pub fn is_history_full(&self) -> bool {
        self.history_size.bytes() > HISTORY_BYTES + 2 * self.durable_bytes
    }

    fn entry(&mut self, id: u64, bytes: u64, kind: ResidentKind) -> &mut Stored<D> {
        self.stored.entry(id).or_insert_with(|| {
            self.durable_bytes += if kind == ResidentKind::Durable { bytes } else { 0 };
            Stored::new(bytes, kind)
        })
    }

    /// A new durable buffer starts as `contents`.
    pub fn define(&mut self, id: u64, bytes: u64, contents: Bytes) {
        let version = Version::new(unique_id(), self.history_size.on_host(contents));
        self.entry(id, bytes, ResidentKind::Durable).version = Some(version);
    }

    /// The versions that a plan needs to go on from `point`, and that only running jobs again can bring back.
    pub fn to_replay(&self, plan: &Plan, point: &RestorePoint) -> Vec<(u64, Arc<Version>)> {
        let needed =
            plan.residents().filter(|(buffer, _, own)| own.is_input() && point.saved(*buffer).is_none());
        let lost = |own: &ResidentUse| {
            let stored = self.stored.get(&own.id).filter(|stored| stored.emptied_by.is_some())?;
            Some((own.id, Arc::clone(stored.computed_version()?)))
        };
        needed.filter_map(|(.., own)| lost(own)).collect()
    }

    /// Offers the memory in which a replay has left some version of a buffer. It is given back if that is not the
    /// current one, or if the buffer has memory that another job may be using, unless it `is_needed` now.
    pub fn adopt(&mut self, id: u64, version: u64, memory: D::Buffer, is_needed: bool) -> Option<D::Buffer> {
        let is_current =
            |stored: &&mut Stored<D>| stored.version.as_ref().is_some_and(|own| own.id == version);
        let stored = self.stored.get_mut(&id).filter(is_current);
        let Some(stored) = stored.filter(|own| own.memory.is_none() || is_needed && own.emptied_by.is_some())
        else {
            return Some(memory);
        };
        (stored.memory, stored.emptied_by) = (Some(memory), None);
        self.forget_bindings();
        None
    }

    /// A buffer's memory, and what the job must do before it uses that. A job that `will_fill` it needs no contents.
    pub fn claim(
        &mut self,
        device: &mut D,
        own: &ResidentUse,
        bytes: u64,
        will_fill: bool,
    ) -> Result<(D::Buffer, Needs)> {
        if own.kind == ResidentKind::Application {
            return Ok((device.import(own.id)?, Needs::Nothing));
        }
        let stored = self.entry(own.id, bytes, own.kind);
        let needs = match stored.emptied_by {
            None => Needs::Nothing,
            Some(_) if will_fill => Needs::Filling,
            Some(cause) => match stored.version.as_deref().map(Version::origin) {
                Some(Origin::Host { bytes, .. }) => Needs::Restore(bytes),
                _ => {
                    let message = format!("the contents of a buffer of {bytes} bytes were lost: {cause}");
                    return Err(
                        Error::new(ErrorKind::ContentsLost, message).with_hint("write the buffer again")
                    );
                }
            },
        };
        let memory = stored.memory.take().map_or_else(|| device.buffer(bytes), Ok)?;
        Ok((stored.memory.insert(memory).clone(), needs))
    }

    /// The replay time and the dependence on order of what a plan writes, if the plan itself takes `seconds`.
    fn lineage(&self, plan: &Plan, seconds: f64) -> (f64, bool) {
        let inputs = plan
            .residents()
            .filter(|(.., own)| own.is_input())
            .filter_map(|(.., own)| self.stored.get(&own.id));
        let own = (0.0, plan.programs.iter().any(|program| program.depends_on_order));
        let (before, depends_on_order) = inputs.fold(own, |(most, depends), stored| {
            (
                stored.replay_seconds.max(most),
                depends || stored.depends_on_order && stored.computed_version().is_some(),
            )
        });
        (before + seconds.max(LEAST_JOB_SECONDS).max(transfer_seconds(plan.kept_bytes())), depends_on_order)
    }

    /// The snapshots that must be taken before a plan ends, if it has taken `seconds` so far. These are of results that
    /// the job cannot compute again, of small ones that are due, and of bits that the caller has seen but that could
    /// come out otherwise.
    pub fn final_saves(&self, plan: &Plan, seconds: f64) -> Vec<Task> {
        let mut saves = Vec::new();
        for (buffer, spec, own) in plan.residents().filter(|(.., own)| own.kind == ResidentKind::Durable) {
            let Some(stored) = self.stored.get(&own.id).filter(|_| own.contents_after.is_none()) else {
                continue;
            };
            let is_read = || {
                plan.tasks.iter().any(|task| matches!(task, Task::Read { from, .. } if from.buffer == buffer))
            };
            let is_saved = if spec.is_written {
                let (replay_seconds, depends_on_order) = self.lineage(plan, seconds);
                let is_small = spec.bytes <= SMALL_BYTES;
                !plan.has_durable_inputs()
                    || plan.borrowed_sources().next().is_some()
                    || depends_on_order && (is_small || is_read())
                    || is_small && stored.is_snapshot_due(own.id, replay_seconds)
            } else {
                stored.depends_on_order && stored.computed_version().is_some() && is_read()
            };
            saves.extend(is_saved.then(|| Task::Save(plan.whole(buffer))));
        }
        saves
    }

    /// A plan has run to its end. What it wrote gets a new version, and the plan is logged if that needs it.
    pub fn record(&mut self, plan: &Arc<Plan>, mut outcome: Outcome, seconds: f64, is_real_time: bool) {
        let needs_log = plan
            .durable_results()
            .any(|result| result.bytes > 0 && !outcome.saved.contains_key(&result.buffer));
        let logged = needs_log.then(|| {
            let version = |own: &ResidentUse| Some((own.id, self.stored.get(&own.id)?.version.clone()?));
            let inputs =
                plan.residents().filter(|(.., own)| own.is_input()).filter_map(|(.., own)| version(own));
            let job = LoggedJob::new(
                plan,
                outcome.stopped,
                inputs.collect(),
                outcome.retained_bytes,
                &self.history_size,
            );
            (job, self.lineage(plan, seconds))
        });
        for (buffer, spec, own) in plan.residents() {
            let Some(stored) = self.stored.get_mut(&own.id).filter(|stored| stored.memory.is_some()) else {
                continue;
            };
            stored.emptied_by = None;
            let saved = outcome.saved.remove(&buffer).map(|bytes| Arc::new(bytes) as Bytes);
            let on_host = own.contents_after.clone().or(saved).map(|bytes| self.history_size.on_host(bytes));
            match (spec.is_written && own.kind == ResidentKind::Durable, on_host, &logged) {
                (true, None, Some((job, (seconds, depends_on_order)))) => {
                    stored.version = Some(Version::new(job.id, Origin::Job(Arc::clone(job))));
                    let least = stored.replay_seconds + snapshot_interval(stored.bytes) / REAL_TIME_JOBS;
                    stored.replay_seconds =
                        if is_real_time && own.is_input() { seconds.max(least) } else { *seconds };
                    (stored.depends_on_order, stored.is_real_time) = (*depends_on_order, is_real_time);
                }
                (true, snapshot, _) => {
                    let old = std::mem::replace(
                        &mut stored.version,
                        snapshot.map(|own| Version::new(unique_id(), own)),
                    );
                    (stored.replay_seconds, stored.depends_on_order) = (0.0, false);
                    if is_real_time {
                        self.cleanup.run(move || drop(old));
                    }
                }
                (false, Some(snapshot), _) => {
                    let old = stored.version.as_ref().map(|version| version.replace_origin(snapshot));
                    stored.replay_seconds = 0.0;
                    self.cleanup.run(move || drop(old));
                }
                (false, None, _) => {}
            }
        }
    }

    /// A job that writes the buffer is going back, and what it wrote is void.
    pub fn void(&mut self, id: u64, device: &mut D) {
        if let Some(stored) = self.stored.get_mut(&id) {
            stored.emptied_by.get_or_insert("a slice that was changing it failed, and it is not durable");
            stored.memory.take().into_iter().for_each(|memory| device.recycle(memory));
            self.forget_bindings();
        }
    }

    pub fn spoil(&mut self, id: u64) {
        if let Some(stored) = self.stored.get_mut(&id) {
            (stored.emptied_by, stored.version) = (Some("a job that was changing it ended early"), None);
        }
    }

    pub fn lose_all(&mut self) {
        for stored in self.stored.values_mut() {
            (stored.memory, stored.bindings) = (None, None);
            stored.version.take_if(|_| stored.kind != ResidentKind::Durable);
            stored.emptied_by.get_or_insert("the device was reset, and it is not durable");
        }
    }

    /// Bind groups must not outlive the memory that they were made of.
    fn forget_bindings(&mut self) {
        self.stored.values_mut().for_each(|stored| stored.bindings = None);
    }

    pub fn release(&mut self, id: u64, device: &mut D) {
        let Some(stored) = self.stored.remove(&id) else { return };
        self.durable_bytes -= if stored.kind == ResidentKind::Durable { stored.bytes } else { 0 };
        stored.memory.into_iter().for_each(|memory| device.recycle(memory));
        stored.shadow.into_iter().for_each(|shadow| self.release(shadow, device));
    }
}
