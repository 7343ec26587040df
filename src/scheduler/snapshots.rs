//! The scheduler's own jobs, which copy large durable buffers to the host so that the log behind them can be freed.
//!
//! Such a job only reads its buffer, so the next job that writes the buffer waits for it. A real-time job must not wait
//! that long. Its buffer is first copied to a shadow on the device, and a second job reads the shadow.

use std::sync::Arc;

use super::device::{Device, SMALL_BYTES};
use super::job::{ScheduledJob, SnapshotStep};
use super::residents::Stored;
use super::slice::SMALL_TOTAL;
use super::state::Scheduler;
use crate::channel::{JobChannel, Status};
use crate::plan::{Plan, PlanBuilder, Region, ResidentKind, buffer_memory};
use crate::util::{pieces, unique_id};
use crate::{Error, Priority};

/// A whole buffer in transfers that need no slice of their own, and that take the scheduler little time each.
fn small_pieces(whole: Region) -> impl Iterator<Item = Region> {
    pieces(0..whole.bytes as usize, SMALL_BYTES as usize)
        .map(move |piece| whole.part(piece.start as u64, piece.len() as u64))
}

impl<D: Device> Scheduler<D> {
    /// Starts the snapshots that are due now that `plan` has run. A small buffer falls due within a job.
    ///
    /// A job stays in the log while any of its results lacks a snapshot, and so do the jobs before it. So a stream, whose every call
    /// reads all that the last one wrote, takes the snapshots of all its buffers at the same call.
    pub(super) fn snapshot_results(&mut self, plan: &Plan) {
        let written = || {
            plan.residents()
                .filter(|(_, spec, _)| spec.is_written)
                .filter_map(|(.., used)| Some((used.id, self.residents.stored.get(&used.id)?)))
        };
        let is_due = |&(id, stored): &(u64, &Stored<D>)| {
            // The first shadow is made at once, so that a stream's trial call pays for its memory.
            let needs_shadow =
                || stored.is_real_time && stored.shadow.is_none() && self.has_room_for(stored.bytes);
            stored.bytes > SMALL_BYTES
                && (needs_shadow() || self.residents.is_snapshot_due(id, stored, stored.replay_seconds))
        };
        let due: Vec<_> = match written().find(is_due) {
            Some((_, stored)) if !stored.is_real_time => written().filter(is_due).map(|(id, _)| id).collect(),
            Some(_) if written().all(|(_, stored)| stored.snapshot_job.is_none()) => {
                written().map(|(id, _)| id).collect()
            }
            _ => Vec::new(),
        };
        due.into_iter().for_each(|id| self.snapshot(id));
        self.bound_history();
    }

    /// Frees the whole log, if it has grown too large.
    pub(super) fn bound_history(&mut self) {
        if self.residents.is_history_full() {
            self.residents.ids().into_iter().for_each(|id| self.snapshot(id));
        }
    }

    fn has_room_for(&self, shadow_bytes: u64) -> bool {
        self.residents.bytes() + shadow_bytes <= buffer_memory(self.settings.memory_limit) / 2
    }

    fn snapshot(&mut self, id: u64) {
        let Some(stored) =
            self.residents.stored.get(&id).filter(|stored| stored.can_snapshot() && !self.is_closed)
        else {
            return;
        };
        let (bytes, mut plan) = (stored.bytes, PlanBuilder::new("a snapshot".into(), 0.0));
        let from = plan.resident_by_id(id, bytes, ResidentKind::Durable, false);
        let priority = if stored.is_real_time { Priority::RealTime } else { Priority::Normal };
        let shadow = stored.shadow.or_else(|| self.has_room_for(bytes).then(unique_id));
        let Some(shadow) = shadow.filter(|_| stored.is_real_time && bytes > SMALL_BYTES) else {
            plan.save(from);
            return self.start_snapshot(plan, priority, id, SnapshotStep::Read);
        };
        let to = plan.resident_by_id(shadow, bytes, ResidentKind::Volatile, true);
        match bytes {
            ..=SMALL_TOTAL => {
                small_pieces(from).zip(small_pieces(to)).for_each(|(from, to)| plan.copy(from, to))
            }
            _ => plan.copy(from, to),
        }
        self.residents.stored.entry(id).and_modify(|stored| stored.shadow = Some(shadow));
        self.start_snapshot(plan, priority, id, SnapshotStep::CopyToShadow);
    }

    fn start_snapshot(&mut self, plan: PlanBuilder, priority: Priority, id: u64, step: SnapshotStep) {
        let (plan, _) = plan.finish();
        let status = Arc::new(Status::new(plan.name.to_string(), priority).owned_by(0, true));
        self.residents.stored.entry(id).and_modify(|stored| stored.snapshot_job = Some(status.job));
        let mut job = ScheduledJob::new(plan, JobChannel::new(status, drop), self.settings.memory_limit);
        job.snapshot_of = Some((id, step));
        self.enqueue(job);
    }

    /// One of these jobs has ended. If it has failed, the buffer's next job starts another.
    pub(super) fn snapshot_ended(&mut self, id: u64, step: SnapshotStep, has_succeeded: bool) {
        let Some(stored) = self.residents.stored.get_mut(&id) else { return };
        stored.snapshot_job = None;
        let is_copied = has_succeeded && step == SnapshotStep::CopyToShadow;
        if is_copied {
            stored.replay_seconds = 0.0;
        }
        // While the two share a version, a snapshot of the shadow is one of the buffer as it is now.
        let (version, bytes) = (stored.version.clone().filter(|_| is_copied), stored.bytes);
        let Some(shadow) = stored.shadow else { return };
        self.residents.stored.entry(shadow).and_modify(|shadow| shadow.version = version);
        if is_copied {
            let mut plan = PlanBuilder::new("a snapshot".into(), 0.0);
            let whole = plan.resident_by_id(shadow, bytes, ResidentKind::Volatile, false);
            small_pieces(whole).for_each(|piece| plan.save(piece));
            self.start_snapshot(plan, Priority::Normal, id, SnapshotStep::Read);
        }
    }

    pub(super) fn cancel_snapshot(&mut self, id: u64) {
        if let Some(job) = self.residents.stored.get(&id).and_then(|stored| stored.snapshot_job) {
            self.end(job, Err(Error::cancelled()));
        }
    }
}
