//! What others need of a device's time: a stream its deadline, and an application its frames. Those are then the
//! only times to submit, unless someone would wait for them in vain.

use std::thread::ThreadId;
use std::time::Duration;

use super::device::Device;
use super::flight::InFlight;
use super::state::{Pacing, Scheduler};

/// After this long without a frame, a thread that waits for a job is not kept waiting for the next.
const FRAMES_STOPPED: f64 = 0.1;
const MAX_IN_FRAME: usize = 8;
/// Less of a frame's budget than this is not worth a submission.
const LEAST_SHARE: f64 = 0.2;

/// Adds one to a list, or takes one out.
fn toggle<T: PartialEq>(list: &mut Vec<T>, one: T, is: bool) {
    match list.iter().position(|other| *other == one) {
        Some(at) if !is => drop(list.swap_remove(at)),
        _ => list.push(one),
    }
}

impl<D: Device> Scheduler<D> {
    pub(super) fn set_blocked(&mut self, thread: ThreadId, is: bool) {
        toggle(&mut self.pacing.blocked, thread, is);
    }

    /// How long until it may submit without a frame, or `None` if only an event can bring that about.
    pub(super) fn held_for(&self) -> Option<f64> {
        let Pacing { last_frame, blocked, .. } = &self.pacing;
        match last_frame {
            _ if !self.settings.paced || self.is_closed => Some(0.0),
            _ if blocked.is_empty() => None,
            Some((time, thread)) if !blocked.contains(thread) => {
                Some((time + FRAMES_STOPPED - self.device.now()).max(0.0))
            }
            _ => Some(0.0),
        }
    }

    pub(super) fn note_deadline(&mut self, budget: Duration, is: bool) {
        if self.pacing.deadlines.is_empty() {
            self.device.stock_up();
        }
        toggle(&mut self.pacing.deadlines, budget, is);
        self.apply_limits();
    }

    fn apply_limits(&mut self) {
        let least = self.pacing.deadlines.iter().chain(&self.pacing.frame_budget).min();
        self.splitter.has_deadline = !self.pacing.deadlines.is_empty();
        self.splitter.is_strict = self.settings.paced || least.is_some();
        self.limit_budget(least.map_or(f64::INFINITY, Duration::as_secs_f64));
    }

    /// Submits until the work in flight is expected to take `budget`.
    pub(super) fn frame(&mut self, budget: Duration, thread: ThreadId) {
        self.pacing.last_frame = Some((self.device.now(), thread));
        if budget.is_zero() {
            return;
        }
        self.pacing.frame_budget = Some(budget);
        self.apply_limits();
        while self.collect(Duration::ZERO) {}
        while self.flights.len() < MAX_IN_FRAME {
            let left = budget.as_secs_f64() - self.flights.iter().map(InFlight::expected).sum::<f64>();
            if left < LEAST_SHARE * budget.as_secs_f64()
                || !self.submit_next((left / self.splitter.budget()).min(1.0))
            {
                break;
            }
        }
    }
}
