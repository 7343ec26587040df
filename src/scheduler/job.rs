//! One job inside the scheduler, and the phases that it goes through.

use std::sync::Arc;
use std::task::Poll;

use super::attempt::{Attempt, Snapshot};
use super::cut::Cutter;
use super::device::{Device, are_compiled};
use super::footprint::Footprint;
use super::replay::Replay;
use super::residents::Residents;
use super::restore_points::RestorePoints;
use super::settings::Settings;
use super::slice::Slice;
use crate::channel::JobChannel;
use crate::plan::{BufferSpec, Plan, ResidentUse, Task};
use crate::splitter::Splitter;
use crate::{Priority, Result};

/// The most memory that one call of a procedure leaves to the next, with its bind groups.
const REUSED_BYTES: u64 = 32 << 10;

pub(super) enum Phase<D: Device> {
    /// It has not had a turn with this plan.
    Queued,
    /// It is waiting for its kernels. A recovery comes back here.
    Compiling,
    /// It is running logged jobs again, as a loss has emptied buffers that it needs.
    Restoring(Box<Replay<D>>),
    Running(Box<Attempt<D>>),
    /// It has been cancelled, and is taking a last snapshot for its checkpoint.
    Cancelling(Box<Attempt<D>>),
    /// It has been cancelled, and ends at its next turn.
    Cancelled,
    /// It is waiting for its driver to send another plan.
    Planning,
}

/// Which of a job's plans have reached the device.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Submitted {
    Nothing,
    EarlierPlan,
    ThisPlan,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SnapshotStep {
    CopyToShadow,
    Read,
}

pub(super) struct ScheduledJob<D: Device> {
    pub channel: JobChannel,
    pub plan: Arc<Plan>,
    pub phase: Phase<D>,
    pub submitted: Submitted,
    pub footprint: Footprint,
    pub restore_points: RestorePoints,
    /// A pause holds it in whichever phase it is.
    pub is_paused: bool,
    /// The weighted time that it has had, counted from where the other jobs stood when it started.
    pub served: f64,
    /// Its priority's weight, or its part of that.
    pub weight: f64,
    /// Its failures since it last got further than `furthest`. While it has any, it runs alone.
    pub failures: u32,
    pub furthest: f64,
    /// Set if it is the scheduler's own job, which takes a snapshot of this buffer.
    pub snapshot_of: Option<(u64, SnapshotStep)>,
}

impl<D: Device> ScheduledJob<D> {
    pub fn new(plan: Plan, channel: JobChannel, memory_limit: u64) -> Box<Self> {
        let restore_points = RestorePoints::new(&plan);
        Box::new(Self {
            footprint: Footprint::new(&plan, &restore_points, memory_limit),
            restore_points,
            plan: Arc::new(plan),
            phase: Phase::Queued,
            submitted: Submitted::Nothing,
            is_paused: false,
            served: 0.0,
            weight: channel.status.priority.weight(),
            failures: 0,
            furthest: 0.0,
            snapshot_of: None,
            channel,
        })
    }

    /// The same job, at the start of another plan.
    pub fn with_plan(self, plan: Plan, memory_limit: u64) -> Box<Self> {
        let Self { channel, submitted, is_paused, served, failures, furthest, .. } = self;
        Box::new(Self {
            submitted,
            is_paused,
            served,
            failures,
            furthest,
            ..*Self::new(plan, channel, memory_limit)
        })
    }

    pub fn priority(&self) -> Priority {
        self.channel.status.priority
    }

    pub fn is_small(&self) -> bool {
        self.footprint.small_bytes.is_some()
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Queued | Phase::Compiling)
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.phase, Phase::Cancelling(_) | Phase::Cancelled)
    }

    pub fn attempt(&self) -> Option<&Attempt<D>> {
        match &self.phase {
            Phase::Restoring(replay) => replay.attempt.as_ref(),
            Phase::Running(attempt) | Phase::Cancelling(attempt) => Some(attempt),
            _ => None,
        }
    }

    /// The attempt with this id, unless the job has gone back since.
    pub fn attempt_mut(&mut self, id: u64) -> Option<(&mut Attempt<D>, &mut RestorePoints, &JobChannel)> {
        let attempt = match &mut self.phase {
            Phase::Restoring(replay) => replay.attempt.as_mut()?,
            Phase::Running(attempt) | Phase::Cancelling(attempt) => attempt,
            _ => return None,
        };
        (attempt.id == id).then_some((attempt, &mut self.restore_points, &self.channel))
    }

    /// Whether its plan has nothing left to do.
    pub fn is_complete(&self) -> bool {
        match &self.phase {
            Phase::Running(attempt) => attempt.is_complete(),
            Phase::Cancelling(attempt) => attempt.snapshot == Snapshot::None && attempt.is_idle(),
            phase => matches!(phase, Phase::Cancelled),
        }
    }

    /// Whether ending now would leave the buffers that it writes without contents. A job that has not run leaves them as
    /// they were, unless it is a call, which the later calls on its state cannot do without.
    pub fn would_lose_contents(&self) -> bool {
        self.submitted != Submitted::Nothing || self.plan.residents().any(|(.., used)| used.is_state)
    }

    /// Takes the job through its phases as far as it can go, and cuts a slice of up to a `share` of the budget.
    pub fn next_slice(
        &mut self,
        device: &mut D,
        splitter: &mut Splitter,
        residents: &mut Residents<D>,
        (share, settings): (f64, &Settings),
    ) -> Result<Option<Slice<D>>> {
        let (is_cancelled, memory_limit) = (self.is_cancelled(), settings.memory_limit);
        let (attempt, is_replay) = loop {
            match &mut self.phase {
                Phase::Queued => self.phase = Phase::Compiling,
                Phase::Compiling if !are_compiled(device, &self.plan.programs)? => return Ok(None),
                Phase::Compiling => {
                    let lost = residents.to_replay(&self.plan, &self.restore_points.last);
                    self.phase = match lost[..] {
                        [] => Phase::Running(self.start_attempt(device, residents, memory_limit)?),
                        _ => Phase::Restoring(Box::new(Replay::new(lost))),
                    };
                }
                Phase::Restoring(replay) => match replay.advance(device, residents, memory_limit)? {
                    Poll::Pending => return Ok(None),
                    Poll::Ready(false) => self.phase = Phase::Compiling,
                    Poll::Ready(true) => break (replay.attempt.as_mut().expect("it has advanced"), true),
                },
                Phase::Running(attempt) | Phase::Cancelling(attempt) => {
                    let now = device.now();
                    attempt.commit_restore_point(now, &mut self.restore_points, &self.channel, settings);
                    if self.restore_points.is_due(
                        &self.plan,
                        attempt.pool_in_use().map_or(0, |pool| pool.bytes),
                        now,
                    ) && !splitter.is_off()
                        && !is_cancelled
                    {
                        attempt.begin_snapshot(&mut self.restore_points);
                    }
                    attempt.queue_periodic_reads(now);
                    break (attempt, false);
                }
                Phase::Cancelled | Phase::Planning => return Ok(None),
            }
        };
        let (plan, status) = (&self.plan, &self.channel.status);
        let final_saves = || match is_replay {
            true => Vec::new(),
            false => residents.final_saves(plan, status.device_time().as_secs_f64()),
        };
        let slice = Cutter {
            slice: Slice::new(attempt.id, share),
            attempt,
            device,
            splitter,
            restore_points: &self.restore_points,
            driver: (!is_replay).then_some(&self.channel),
        }
        .cut((!is_cancelled).then_some(&final_saves))?;
        status
            .holds(attempt.plan.buffers.iter().map(|spec| spec.bytes).sum::<u64>() + attempt.staging_bytes());
        if slice.is_empty() && is_replay && attempt.is_complete() {
            return self.next_slice(device, splitter, residents, (share, settings));
        }
        Ok(Some(slice).filter(|slice| !slice.is_empty()))
    }

    fn start_attempt(
        &self,
        device: &mut D,
        residents: &mut Residents<D>,
        memory_limit: u64,
    ) -> Result<Box<Attempt<D>>> {
        let (plan, points) = (&self.plan, &self.restore_points);
        let reused = self.bindings_owner().and_then(|id| residents.stored.get_mut(&id)?.bindings.take());
        let claim = |device: &mut D, buffer, spec: &BufferSpec, used: &ResidentUse| {
            residents.claim(device, used, spec, !used.is_input() || points.last.saved(buffer).is_some())
        };
        let mut attempt = Attempt::new(plan, &points.last, memory_limit, device, reused, claim)?;
        // Results that a checkpoint's snapshot holds have yet to reach this process.
        if points.needs_snapshots() && points.delivered.0 <= plan.start.cursor.task {
            attempt.extra_transfers.extend(plan.tasks[..plan.start.cursor.task].iter().filter_map(|task| {
                match *task {
                    Task::Read { from, readback, .. } => {
                        Some((Task::Read { from, readback, is_final: false }, 0))
                    }
                    _ => None,
                }
            }));
        }
        Ok(Box::new(attempt))
    }

    /// The buffer with which its bind groups are kept for the next job. Making them would take most of a short call's time.
    fn bindings_owner(&self) -> Option<u64> {
        let can_reuse = self.footprint.temporary_bytes <= REUSED_BYTES
            && self.plan.application_buffers().next().is_none();
        self.plan.residents().find(|(.., used)| can_reuse && used.is_state).map(|(.., used)| used.id)
    }

    /// Has a cancel wait for one more snapshot, if a checkpoint would keep it. Says whether it must.
    pub fn cancel_after_snapshot(&mut self) -> bool {
        let Phase::Running(attempt) = &mut self.phase else { return false };
        let must_wait = self.plan.sends_restore_points && attempt.begin_snapshot(&mut self.restore_points);
        if must_wait && let Phase::Running(attempt) = std::mem::replace(&mut self.phase, Phase::Cancelled) {
            (self.phase, self.is_paused) = (Phase::Cancelling(attempt), false);
        }
        must_wait
    }

    /// Drops all that it has on the device. It goes on from its last restore point.
    pub fn rewind(&mut self, device: &mut D) {
        self.phase = match std::mem::replace(&mut self.phase, Phase::Compiling) {
            Phase::Running(mut attempt) => {
                attempt.release(device);
                Phase::Compiling
            }
            Phase::Restoring(_) => Phase::Compiling,
            Phase::Cancelling(_) => Phase::Cancelled,
            other => other,
        };
    }

    /// Its plan has run to its end. Records what that leaves in the buffers that stay on the device.
    pub fn complete_plan(&mut self, device: &mut D, residents: &mut Residents<D>) {
        let Phase::Running(attempt) = std::mem::replace(&mut self.phase, Phase::Planning) else { return };
        let owner = self.bindings_owner();
        let (outcome, bindings) = attempt.finish(device, owner.is_some());
        let seconds = self.channel.status.device_time().as_secs_f64();
        residents.record(&self.plan, outcome, seconds, self.priority() == Priority::RealTime);
        if let Some(stored) = owner.and_then(|id| residents.stored.get_mut(&id)) {
            stored.bindings = bindings;
        }
        self.submitted =
            if self.submitted == Submitted::Nothing { Submitted::Nothing } else { Submitted::EarlierPlan };
    }
}
