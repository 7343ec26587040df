//! Taking a job's snapshots, and going back to the last.

use super::{Question, Run};
use crate::plan::Task;
use crate::scheduler::device::Device;
use crate::splitter::Splitter;

impl<D: Device> Run<D> {
    /// Goes back to the last restore point. Nothing that was on the device is trusted.
    pub fn rewind(&mut self, device: &mut D) {
        self.release(device);
        self.feed.abandon();
        self.restore_points.abandon();
        (self.extra_transfers, self.bound, self.tried, self.last_snapshot, self.is_taking_snapshot) =
            Default::default();
        (self.cursor, self.question, self.uncompiled) =
            (self.restore_points.last.cursor.clone(), Question::None, self.plan.programs());
        (self.in_flight, self.reading_bytes, self.tests_out.1) = (0, 0, self.tests_out.0);
        (self.epoch, self.expected) = (self.epoch + 1, 0.0);
    }

    /// Counts a failure, and returns how many there have been without progress.
    pub fn strike(&mut self) -> u32 {
        self.furthest = self.channel.status.progress().fraction;
        self.strikes += 1;
        self.strikes
    }

    /// The bytes of the task at the cursor that were handed over before a recovery.
    pub fn delivered_of(&self, task: &Task) -> u64 {
        match (task, self.restore_points.delivered) {
            (Task::Read { is_final: true, from, .. }, (at, _)) if self.cursor.task < at => from.bytes,
            (Task::Read { is_final: true, .. }, (at, offset)) if self.cursor.task == at => offset,
            _ => 0,
        }
    }

    /// Has a cancel wait for one more snapshot, if a checkpoint would keep it. Says whether it must.
    pub fn stop_after_snapshot(&mut self) -> bool {
        let worthwhile =
            self.plan.checkpoints && !self.stopping && !self.buffers.is_empty() && self.can_snapshot();
        if worthwhile {
            (self.stopping, self.paused) = (true, false);
            self.begin_snapshot();
        }
        worthwhile
    }

    fn can_snapshot(&self) -> bool {
        self.restore_points.needs_snapshots()
            && self.is_computing()
            && self.cursor != self.restore_points.last.cursor
    }

    fn begin_snapshot(&mut self) {
        if !self.restore_points.taking {
            self.extra_transfers
                .extend(self.restore_points.begin(&self.plan).into_iter().map(|task| (task, 0)));
            self.is_taking_snapshot = true;
        }
    }

    /// Whether the cursor is among the stages, where the buffers hold a state worth reading.
    fn is_computing(&self) -> bool {
        matches!(self.plan.tasks.get(self.cursor.task), Some(Task::Stage(_) | Task::Repeat(_)))
    }

    /// Queues a snapshot for recovery, or the caller's, if it is due and would show something new.
    pub fn queue_snapshots(&mut self, now: f64, splitter: &Splitter) {
        if self.restore_points.is_due(&self.plan, now) && self.can_snapshot() && !splitter.is_off() {
            self.begin_snapshot();
        }
        let Some(snapshots) = &self.plan.snapshots else { return };
        let (time, done) = *self.last_snapshot.get_or_insert((now, self.cursor.done));
        if now - time >= snapshots.every
            && self.cursor.done > done
            && self.extra_transfers.is_empty()
            && self.is_computing()
        {
            self.extra_transfers.extend(snapshots.reads.iter().map(|read| (read.clone(), 0)));
            self.last_snapshot = Some((now, self.cursor.done));
        }
    }
}
