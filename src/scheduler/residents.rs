//! The buffers that stay on the device between jobs: their memory, and whether it holds their contents.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attempt::{Needs, Outcome};
use super::bindings::Bindings;
use super::device::{Device, SMALL_BYTES};
use super::history::{HistorySize, LoggedJob, Origin, Version};
use super::restore_points::{snapshot_interval, transfer_seconds};
use crate::channel::WorkerThread;
use crate::plan::{BufferSpec, Plan, Region, ResidentKind, ResidentUse, RestorePoint, Task};
use crate::util::{Bytes, hash, unique_id};
use crate::{Error, ErrorKind, Result, TextureDescriptor};

/// A job counts as at least this long, as even an empty one takes time to run again.
const LEAST_JOB_SECONDS: f64 = 20e-6;
/// A real-time job's buffer gets a snapshot after at most twice this many jobs, as their replay holds up a stream.
const REAL_TIME_JOBS: f64 = 512.0;
/// Snapshots and logged jobs may take this much host memory, beyond twice the size of the durable buffers.
const HISTORY_BYTES: u64 = 256 << 20;

pub(super) struct Stored<D: Device> {
    memory: Option<D::Buffer>,
    pub bytes: u64,
    texture: Option<TextureDescriptor>,
    kind: ResidentKind,
    /// Why the memory does not hold its contents, if it does not.
    emptied_by: Option<&'static str>,
    /// Its contents, if they can be brought back.
    pub version: Option<Arc<Version>>,
    /// The time of the longest series of jobs that leads from a snapshot to this version.
    pub replay_seconds: f64,
    /// For a cached copy, whether the log has been charged for the source that it keeps alive.
    is_source_charged: bool,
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
            texture: None,
            kind,
            emptied_by: Some("it was never filled"),
            version: None,
            replay_seconds: 0.0,
            is_source_charged: false,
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
}

pub(super) struct Residents<D: Device> {
    pub stored: FxHashMap<u64, Stored<D>>,
    history_size: HistorySize,
    durable_bytes: u64,
    /// The seconds of logged jobs, less those that have paid for a snapshot. Nothing falls due while this is negative.
    snapshot_credit: f64,
    /// Frees what snapshots have made useless, which can take longer than a real-time job may wait.
    cleanup: WorkerThread,
}

impl<D: Device> Residents<D> {
    pub fn new(cleanup: WorkerThread) -> Self {
        Self {
            stored: FxHashMap::default(),
            history_size: HistorySize::default(),
            durable_bytes: 0,
            snapshot_credit: 0.0,
            cleanup,
        }
    }

    pub fn bytes(&self) -> u64 {
        self.stored.values().filter(|stored| stored.memory.is_some()).map(|stored| stored.bytes).sum()
    }

    pub fn ids(&self) -> Vec<u64> {
        self.stored.keys().copied().collect()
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

    /// A durable buffer that no job is using starts afresh as `contents`. It keeps any memory that it has.
    pub fn define(&mut self, id: u64, bytes: u64, contents: Bytes) {
        let version = Version::new(unique_id(), self.history_size.on_host(contents));
        let stored = self.entry(id, bytes, ResidentKind::Durable);
        (stored.emptied_by, stored.replay_seconds) = (Some("it was never filled"), 0.0);
        if let Some(old) = stored.version.replace(version) {
            self.cleanup.run(move || drop(old));
        }
    }

    /// The versions that a plan needs to go on from `point`, and that only running jobs again can bring back.
    pub fn to_replay(&self, plan: &Plan, point: &RestorePoint) -> Vec<(u64, Arc<Version>)> {
        let needed =
            plan.residents().filter(|(buffer, _, used)| used.is_input() && point.saved(*buffer).is_none());
        let lost = |used: &ResidentUse| {
            let stored = self.stored.get(&used.id).filter(|stored| stored.emptied_by.is_some())?;
            Some((used.id, Arc::clone(stored.computed_version()?)))
        };
        needed.filter_map(|(.., used)| lost(used)).collect()
    }

    /// Offers the memory in which a replay has left some version of a buffer. It is given back if that is not the
    /// current one, or if the buffer has memory that another job may be using, unless it `is_needed` now.
    pub fn adopt(&mut self, id: u64, version: u64, memory: D::Buffer, is_needed: bool) -> Option<D::Buffer> {
        let is_current =
            |stored: &&mut Stored<D>| stored.version.as_ref().is_some_and(|current| current.id == version);
        let stored = self.stored.get_mut(&id).filter(is_current);
        let Some(stored) =
            stored.filter(|stored| stored.memory.is_none() || is_needed && stored.emptied_by.is_some())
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
        used: &ResidentUse,
        &BufferSpec { bytes, texture, .. }: &BufferSpec,
        will_fill: bool,
    ) -> Result<(D::Buffer, Needs)> {
        if used.kind == ResidentKind::Application {
            return Ok((device.import(used.id)?, Needs::Nothing));
        }
        let stored = self.entry(used.id, bytes, used.kind);
        // The scheduler's own plans know a texture only by its bytes.
        stored.texture = stored.texture.or(texture);
        let needs = match stored.emptied_by {
            None => Needs::Nothing,
            Some(_) if will_fill => Needs::Filling,
            Some(cause) => match stored.version.as_deref().map(Version::origin) {
                Some(Origin::Host { bytes, .. }) => Needs::Restore(bytes),
                _ => {
                    let what =
                        texture.map_or(format!("buffer of {bytes} bytes"), |texture| texture.to_string());
                    let message = format!("the contents of a {what} were lost: {cause}");
                    return Err(Error::new(ErrorKind::ContentsLost, message).with_hint("write it again"));
                }
            },
        };
        let memory = stored.memory.take().map_or_else(|| device.allocate(bytes, stored.texture), Ok)?;
        Ok((stored.memory.insert(memory).clone(), needs))
    }

    /// The replay time of a buffer after a plan that has written it in `seconds`.
    fn replay_seconds(&self, plan: &Plan, stored: &Stored<D>, seconds: f64, is_real_time: bool) -> f64 {
        let seconds = seconds.max(LEAST_JOB_SECONDS).max(transfer_seconds(plan.kept_bytes()));
        if is_real_time {
            return stored.replay_seconds + seconds.max(snapshot_interval(stored.bytes) / REAL_TIME_JOBS);
        }
        let inputs = plan
            .residents()
            .filter(|(.., used)| used.is_input())
            .filter_map(|(.., used)| self.stored.get(&used.id));
        inputs.map(|input| input.replay_seconds).fold(0.0, f64::max) + seconds
    }

    /// Buffers that are used alike get different intervals, or their snapshots would all fall in the same moment.
    pub fn is_snapshot_due(&self, id: u64, stored: &Stored<D>, replay_seconds: f64) -> bool {
        let interval = snapshot_interval(stored.bytes) * (1.0 + (hash(id) % 64) as f64 / 64.0);
        replay_seconds >= interval && (self.snapshot_credit >= 0.0 || stored.is_real_time)
    }

    /// The snapshots that must be taken before a plan ends, if it has taken `seconds` so far. These are of results that
    /// running the job again would not give, and of the small ones once any of those is due.
    pub fn final_saves(&self, plan: &Plan, seconds: f64) -> Vec<Task> {
        let is_due = |result: &Region| {
            let id = plan.buffer(result.buffer).resident.as_ref()?.id;
            let stored = self.stored.get(&id).filter(|stored| stored.bytes <= SMALL_BYTES)?;
            Some(self.is_snapshot_due(
                id,
                stored,
                self.replay_seconds(plan, stored, seconds, stored.is_real_time),
            ))
        };
        // The log can be freed only where all of a job's results have snapshots.
        let is_small = |result: &Region| result.bytes <= SMALL_BYTES;
        let is_any_due = plan.durable_results().any(|result| is_due(&result) == Some(true));
        plan.durable_results()
            .filter(|result| !plan.can_replay() || is_any_due && is_small(result))
            .map(Task::Save)
            .collect()
    }

    /// Keeps a plan that has run, with the versions that it read.
    fn log(
        &mut self,
        plan: &Arc<Plan>,
        stopped: Vec<(usize, u64)>,
        mut retained_bytes: u64,
    ) -> Arc<LoggedJob> {
        let mut inputs = Vec::new();
        for (_, spec, used) in plan.residents() {
            let Some(stored) = self.stored.get_mut(&used.id) else { continue };
            inputs
                .extend(stored.version.clone().filter(|_| used.is_input()).map(|version| (used.id, version)));
            if used.cached_from.is_some() && !std::mem::replace(&mut stored.is_source_charged, true) {
                retained_bytes += spec.bytes;
            }
        }
        LoggedJob::new(plan, stopped, inputs, retained_bytes, &self.history_size)
    }

    /// A plan has run to its end. What it wrote gets a new version, and the plan is logged if that needs it.
    pub fn record(&mut self, plan: &Arc<Plan>, outcome: Outcome, seconds: f64, is_real_time: bool) {
        let Outcome { mut saved, stopped, retained_bytes } = outcome;
        let needs_log =
            plan.durable_results().any(|result| result.bytes > 0 && !saved.contains_key(&result.buffer));
        let logged = needs_log.then(|| self.log(plan, stopped, retained_bytes));
        let time = |(.., used): (_, _, &ResidentUse)| {
            Some(self.replay_seconds(plan, self.stored.get(&used.id)?, seconds, is_real_time))
        };
        let times: Vec<_> = plan.residents().take_while(|_| needs_log).map(time).collect();
        self.snapshot_credit += if needs_log { seconds.max(LEAST_JOB_SECONDS) } else { 0.0 };
        for (at, (buffer, spec, used)) in plan.residents().enumerate() {
            let Some(stored) = self.stored.get_mut(&used.id).filter(|stored| stored.memory.is_some()) else {
                continue;
            };
            stored.emptied_by = None;
            let saved = saved.remove(&buffer).map(|bytes| Arc::new(bytes) as Bytes);
            if saved.is_some()
                && used.kind == ResidentKind::Durable
                && !stored.is_real_time
                && plan.can_replay()
            {
                self.snapshot_credit -= snapshot_interval(stored.bytes);
            }
            let on_host = used.contents_after.clone().or(saved).map(|bytes| self.history_size.on_host(bytes));
            match (spec.is_written && used.kind == ResidentKind::Durable, on_host, &logged) {
                (true, None, Some(job)) => {
                    stored.version = Some(Version::new(job.id, Origin::Job(Arc::clone(job))));
                    (stored.replay_seconds, stored.is_real_time) =
                        (times[at].unwrap_or_default(), is_real_time);
                }
                (true, snapshot, _) => {
                    let old = std::mem::replace(
                        &mut stored.version,
                        snapshot.map(|origin| Version::new(unique_id(), origin)),
                    );
                    stored.replay_seconds = 0.0;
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
    pub fn discard_device_copy(&mut self, id: u64, device: &mut D) {
        if let Some(stored) = self.stored.get_mut(&id) {
            stored.emptied_by.get_or_insert("a submission that was changing it failed, and it is not durable (see `Engine::durable_buffers`)");
            stored.memory.take().into_iter().for_each(|memory| device.recycle(memory));
            self.forget_bindings();
        }
    }

    pub fn mark_contents_lost(&mut self, id: u64) {
        if let Some(stored) = self.stored.get_mut(&id) {
            (stored.emptied_by, stored.version) = (Some("a job that was changing it ended early"), None);
        }
    }

    pub fn lose_all(&mut self) {
        for stored in self.stored.values_mut() {
            (stored.memory, stored.bindings) = (None, None);
            stored.version.take_if(|_| stored.kind != ResidentKind::Durable);
            stored
                .emptied_by
                .get_or_insert("the device was reset, and it is not durable (see `Engine::durable_buffers`)");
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
