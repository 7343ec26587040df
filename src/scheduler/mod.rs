//! Picks a job, submits a slice of it, checks the proof and delivers. There is one for each device.

mod admission;
mod cut;
mod device;
mod faults;
mod feed;
mod flight;
mod pace;
mod probation;
mod recovery;
mod residents;
mod restore_points;
mod run;
mod shared;
#[cfg(test)]
mod simulated;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use admission::Waiting;
pub(crate) use device::{Command, Device, MAX_PASSES, MAX_WINDOWS, Receipt, SMALL_BYTES, Span, Submission};
use faults::Faults;
use flight::Flight;
use pace::Pace;
use probation::Probation;
use recovery::Health;
use residents::Residents;
use run::Run;
use rustc_hash::FxHashMap;
pub(crate) use shared::SharedScheduler;
pub(crate) use slice::SMALL_TOTAL;

use crate::channel::{Event, JobRequest, Request};
use crate::kernel::Program;
use crate::monitor::Monitor;
use crate::plan::Plan;
use crate::splitter::{Splitter, Stopwatch};
use crate::{Error, ErrorKind, Result, Watchdog};

/// One leaves the GPU idle between slices. More would only delay a cancel.
const MAX_IN_FLIGHT: usize = 2;
/// If a look at a slice comes later than this after it was due, the process was stopped, or at least not watching.
const LONGEST_LAPSE: f64 = 0.1;
/// The time from one job's end to the next is averaged over about this many.
const TURNOVER_MEMORY: f64 = 64.0;

pub(crate) struct Settings {
    /// Seconds a slice; infinite for no slicing.
    pub budget: f64,
    /// Seconds after which a submission is given up for hung.
    pub timeout: f64,
    /// The same for one with a kernel's first dispatch, in which a software device compiles the kernel.
    pub first_dispatch_timeout: f64,
    pub watchdog: Watchdog,
    pub memory_limit: u64,
    /// Whether it waits for an application's frames.
    pub paced: bool,
    pub monitor: Arc<Monitor>,
}

pub(crate) struct Scheduler<D: Device> {
    settings: Settings,
    splitter: Splitter,
    stopwatch: Stopwatch,
    health: Health,
    probation: Probation,
    faults: Faults,
    pace: Pace,
    waiting: Waiting<D>,
    active: BTreeMap<u64, Box<Run<D>>>,
    /// The oldest job that has been kept waiting for memory.
    short_of_memory: Option<u64>,
    /// The weighted time that every job would have had, if it were shared perfectly.
    clock: f64,
    /// When a job last ended while others were waiting, and about how long that takes from one to the next.
    last_end: Option<f64>,
    turnover: f64,
    residents: Residents<D>,
    flights: VecDeque<Flight>,
    serial: u64,
    /// The kernels that have been dispatched since the device was opened.
    dispatched: FxHashMap<u64, Weak<Program>>,
    /// When the last slice was seen to end.
    last_seen: f64,
    /// Whether the last step was held back by a rest, or for a frame.
    is_resting: bool,
    is_held: bool,
    closed: bool,
    /// Declared last, so that whoever waits for it to go has waited for its buffers too.
    device: D,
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
            probation: Probation::default(),
            faults: Faults::default(),
            settings,
            stopwatch: Stopwatch::default(),
            pace: Pace::default(),
            short_of_memory: None,
            clock: 0.0,
            last_end: None,
            turnover: 0.0,
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            residents: Residents::new(),
            flights: VecDeque::new(),
            serial: 0,
            dispatched: FxHashMap::default(),
            last_seen: 0.0,
            is_resting: false,
            is_held: false,
            closed: false,
            device,
        }
    }

    fn is_over(&self) -> bool {
        self.closed && self.active.is_empty() && self.waiting.is_empty()
    }

    /// How long jobs must still wait, after a loss or for frames that have stopped, if time alone will do.
    fn rest(&self) -> Option<Duration> {
        let rest = self.is_resting.then(|| self.health.rest_until - self.device.now());
        let left =
            self.held_for().and_then(|held| if held > 0.0 || self.is_held { Some(held) } else { rest })?;
        (!self.active.is_empty() || !self.waiting.is_empty())
            .then(|| Duration::try_from_secs_f64(left).unwrap_or_default())
    }

    fn replace_plan(&mut self, job: u64, plan: Option<Box<Plan>>) {
        let Some(plan) = plan else {
            let fallback = self.active.get_mut(&job).and_then(|run| run.fallback.take());
            return fallback.into_iter().for_each(|outcome| self.end(job, outcome));
        };
        if let Some(old) = self.active.remove(&job) {
            let (had, run) = (self.needs(&old), Box::new(old.with_plan(*plan, self.settings.memory_limit)));
            if self.needs(&run) > had { self.enqueue(run) } else { self.activate(job, run) }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(plan, channel) => {
                self.enqueue(Box::new(Run::new(*plan, channel, self.settings.memory_limit)))
            }
            Event::Filled { job, staging } => {
                if let Some(run) = self.run_mut(job) {
                    run.feed.receive(staging);
                }
            }
            Event::Drained { job } => self.run_mut(job).into_iter().for_each(Run::drained),
            Event::Verdict { job, stop } => self.run_mut(job).into_iter().for_each(|run| run.judged(stop)),
            Event::Fail { job, error } => self.end(job, Err(error)),
            Event::Replanned { job, plan } => self.replace_plan(job, plan),
            Event::Inject(fault, after) => self.faults.add(fault, after),
            Event::Request { job, request: Request::Cancel } => {
                if !self.active.get_mut(&job).is_some_and(|run| run.stop_after_snapshot())
                    && !self.cancel_in_turn(job)
                {
                    self.end(job, Err(Error::cancelled()));
                }
            }
            Event::Request { job, request } => {
                if let Some(run) = self.run_mut(job) {
                    run.paused = request == Request::Pause && !run.stopping;
                }
            }
            Event::Release { resident } => self.residents.release(resident, &mut self.device),
            Event::Blocked { thread, is } => self.pace.set_blocked(thread, is),
            Event::Frame { budget, thread, done } => {
                self.frame(budget, thread);
                self.publish();
                drop(done);
            }
            Event::Deadline { budget, is } => self.note_deadline(budget, is),
            Event::Adopt(device) => self.adopt(device),
            Event::Probe => self.device.probe().unwrap_or_else(|error| self.lose(&error, None, true)),
            Event::Wake => {}
            Event::Close => self.closed = true,
        }
    }

    /// Fills the queue, then waits up to `timeout` for its oldest slice. Returns false if only an event
    /// can bring more to do.
    fn step(&mut self, timeout: Duration) -> bool {
        self.is_held = self.held_for() != Some(0.0);
        while !self.is_held && self.flights.len() < MAX_IN_FLIGHT && self.submit_next(1.0) {}
        self.publish();
        let is_busy = !self.flights.is_empty();
        self.collect(timeout);
        is_busy
    }

    /// Waits up to `timeout` for the oldest slice. Says whether it is in flight no more.
    fn collect(&mut self, timeout: Duration) -> bool {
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

    fn end_if_complete(&mut self, job: u64) -> bool {
        match self.active.get(&job).filter(|run| run.is_complete()) {
            None => return false,
            Some(run) if run.stopping => self.end(job, Err(Error::cancelled())),
            Some(run) if run.plan.continues => self.ask_for_more(job),
            Some(_) => self.end(job, Ok(())),
        }
        true
    }

    /// Lets go of a finished plan's buffers, and keeps the job's place and its claim on memory until the next one comes.
    fn ask_for_more(&mut self, job: u64) {
        let Some(mut run) = self.active.remove(&job) else { return };
        run.settle(true, &mut self.residents);
        run.release(&mut self.device);
        // Later jobs must go on waiting for what it writes.
        let (empty, written) =
            (Plan::new(run.plan.name.clone()), run.residents.extract_if(.., |used| used.writes).collect());
        let (own_bytes, mut run) =
            (run.own_bytes + run.most_staging, Box::new(run.with_plan(empty, self.settings.memory_limit)));
        run.own_bytes = own_bytes;
        (run.fallback, run.residents) = (Some(Ok(())), written);
        run.channel.send_request(JobRequest::Continue);
        self.active.insert(job, run);
    }

    fn end(&mut self, job: u64, outcome: Result<()>) {
        let Some(mut run) = self.active.remove(&job).or_else(|| self.waiting.remove(&self.waiting_key(job)?))
        else {
            return;
        };
        let now = self.device.now();
        if let Some(last) = std::mem::replace(&mut self.last_end, (!self.waiting.is_empty()).then_some(now)) {
            self.turnover += (now - last - self.turnover) / TURNOVER_MEMORY;
        }
        run.settle(outcome.is_ok(), &mut self.residents);
        run.release(&mut self.device);
        let Run { mut channel, plan, .. } = *run;
        let outcome = outcome.map_err(|error| error.about(&plan.name));
        channel.remains = Some(plan);
        channel.finish(outcome);
    }
}
