//! The scheduler's main loop: it takes events, fills the device's queue, and ends jobs.

use std::time::Duration;

use super::device::Device;
use super::job::{Phase, ScheduledJob};
use super::settings::Settings;
use super::state::Scheduler;
use crate::channel::{Event, JobRequest, Request};
use crate::plan::Plan;
use crate::{Error, ErrorKind, Result};

/// One leaves the GPU idle between slices. More would only delay a cancel.
const MAX_IN_FLIGHT: usize = 2;
/// If a look at a slice comes later than this after it was due, the process was stopped, or at least not watching.
const LONGEST_LAPSE: f64 = 0.1;
/// A blocked caller polls from this long before the last slice is due until this long after, as waking from a sleep can
/// take longer than a short job.
const SPIN: f64 = 1e-3;
/// The time from one job's end to the next is averaged over about this many.
const TURNOVER_MEMORY: f64 = 64.0;

impl<D: Device> Scheduler<D> {
    pub(super) fn is_over(&self) -> bool {
        self.is_closed && self.active.is_empty() && self.waiting.is_empty()
    }

    /// How long jobs must still wait, after a loss or for frames that have stopped, if time alone will do.
    pub(super) fn rest(&self) -> Option<Duration> {
        let rest = self.is_resting.then(|| self.health.rest_until - self.device.now());
        let left =
            self.held_for().and_then(|held| if held > 0.0 || self.is_held { Some(held) } else { rest })?;
        (!self.active.is_empty() || !self.waiting.is_empty())
            .then(|| Duration::try_from_secs_f64(left).unwrap_or_default())
    }

    fn replace_plan(&mut self, id: u64, plan: Plan) {
        if let Some(old) = self.active.remove(&id) {
            let (had, job) = (self.needs(&old), old.with_plan(plan, self.settings.memory_limit));
            if self.needs(&job) > had { self.enqueue(job) } else { self.activate(id, job) }
        }
    }

    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Start(plan, channel) => {
                self.enqueue(ScheduledJob::new(*plan, channel, self.settings.memory_limit))
            }
            Event::Answer { job, attempt, answer } => {
                if let Some((attempt, ..)) =
                    self.active.get_mut(&job).and_then(|job| job.attempt_mut(attempt))
                {
                    attempt.answered(answer);
                }
            }
            Event::Fail { job, error } => self.end(job, Err(error)),
            Event::Replanned { job, plan } => self.replace_plan(job, *plan),
            Event::Inject(fault, after) => self.faults.add(fault, after),
            Event::Request { job, request: Request::Cancel } => {
                if !self.active.get_mut(&job).is_some_and(|job| job.cancel_after_snapshot())
                    && !self.cancel_in_turn(job)
                {
                    self.end(job, Err(Error::cancelled()));
                }
            }
            Event::Request { job, request } => {
                if let Some(job) = self.job_mut(job) {
                    job.is_paused = request == Request::Pause && !job.is_cancelled();
                }
            }
            Event::Define { resident, bytes, contents } => {
                self.end_cancelled_writers(resident);
                self.cancel_snapshot(resident);
                self.residents.define(resident, bytes, contents);
            }
            Event::Release { resident } => {
                self.cancel_snapshot(resident);
                self.residents.release(resident, &mut self.device);
                self.bound_history();
            }
            Event::Blocked { thread, is } => self.set_blocked(thread, is),
            Event::Frame { budget, thread, done } => {
                self.frame(budget, thread);
                self.publish();
                drop(done);
            }
            Event::Deadline { budget, is } => self.note_deadline(budget, is),
            Event::DeviceReplaced => self.replace_device(),
            Event::Probe => self.device.probe().unwrap_or_else(|error| self.lose(&error, None, true)),
            Event::Wake => {}
            Event::Close => {
                self.is_closed = true;
                self.residents.ids().into_iter().for_each(|id| self.cancel_snapshot(id));
            }
        }
    }

    /// Fills the queue, then waits up to `timeout` for its oldest slice. Returns false if only an event
    /// can bring more to do.
    pub(super) fn step(&mut self, timeout: Duration) -> bool {
        self.is_held = self.held_for() != Some(0.0);
        while !self.is_held && self.flights.len() < MAX_IN_FLIGHT && self.submit_next(1.0) {}
        self.publish();
        let is_busy = !self.flights.is_empty();
        if let Some(timeout) = self.spin(timeout) {
            self.collect(timeout);
        }
        is_busy
    }

    /// Polls for the only slice in flight if its end is near. Returns how long to sleep for it, unless it has come back.
    fn spin(&mut self, timeout: Duration) -> Option<Duration> {
        let Some(last) = self.flights.front().filter(|_| self.may_spin && self.flights.len() == 1) else {
            return Some(timeout);
        };
        let due = last.submitted.max(self.last_seen) + last.expected();
        if let Ok(sleep) = Duration::try_from_secs_f64(due - SPIN - self.device.now()) {
            return Some(sleep.min(timeout));
        }
        while self.device.now() < due + SPIN {
            if self.collect(Duration::ZERO) {
                return None;
            }
            std::hint::spin_loop();
        }
        Some(timeout)
    }

    /// Waits up to `timeout` for the oldest slice. Says whether it is in flight no more.
    pub(super) fn collect(&mut self, timeout: Duration) -> bool {
        let Some(oldest) = self.flights.front_mut() else {
            return false;
        };
        if oldest.looked.is_none() {
            // A driver may compile inside `submit`, so the time until the first look does not count.
            (oldest.looked, oldest.watched.1) = (Some(self.device.now()), self.device.now());
        }
        let Settings { timeout: usual, first_dispatch_timeout: first, .. } = self.settings;
        let (patience, waited) =
            (if oldest.has_first_dispatch { first } else { usual }, self.device.wait(timeout));
        let ((watched, last_look), now) = (oldest.watched, self.device.now());
        oldest.watched = (watched + (now - last_look).min(timeout.as_secs_f64() + LONGEST_LAPSE), now);
        match waited {
            Ok(Some(receipt)) => self.retire(receipt),
            Ok(None) if oldest.watched.0 < patience => return false,
            Ok(None) => self.lose(&Error::new(ErrorKind::Timeout, "the GPU stopped answering"), None, true),
            Err(error) => self.lose(&error, None, true),
        }
        true
    }

    pub(super) fn end_if_complete(&mut self, id: u64) -> bool {
        let Some(job) = self.active.get_mut(&id).filter(|job| job.is_complete()) else { return false };
        if job.is_cancelled() {
            self.end(id, Err(Error::cancelled()));
            return true;
        }
        job.complete_plan(&mut self.device, &mut self.residents);
        if job.plan.continues {
            // It keeps its place and its claim on memory, and its order with the jobs that share its buffers.
            job.footprint.residents.retain(|used| !used.is_cached);
            job.channel.send_request(JobRequest::NextPlan);
        } else {
            self.end(id, Ok(()));
        }
        true
    }

    pub(super) fn end(&mut self, id: u64, outcome: Result<()>) {
        let Some(mut job) = self.active.remove(&id).or_else(|| self.waiting.remove(&self.waiting_key(id)?))
        else {
            return;
        };
        let now = self.device.now();
        if let Some(last) = std::mem::replace(&mut self.last_end, (!self.waiting.is_empty()).then_some(now)) {
            self.turnover += (now - last - self.turnover) / TURNOVER_MEMORY;
        }
        if let Phase::Running(attempt) | Phase::Cancelling(attempt) = &mut job.phase {
            attempt.release(&mut self.device);
        }
        if outcome.is_err() && job.would_lose_contents() {
            // A job queued behind this one would read half a result, or none.
            job.footprint.written().for_each(|id| self.residents.mark_contents_lost(id));
        }
        match job.snapshot_of {
            Some((resident, step)) => self.snapshot_ended(resident, step, outcome.is_ok()),
            None if outcome.is_ok() => self.snapshot_results(&job.plan),
            None => {}
        }
        let ScheduledJob { mut channel, plan, .. } = *job;
        let outcome = outcome.map_err(|error| error.about(&plan.name));
        channel.remains = Some(plan);
        channel.finish(outcome);
    }
}
