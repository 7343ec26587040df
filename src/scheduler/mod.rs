//! Picks a job, submits a slice of it, checks the proof and delivers. There is one for each device.

mod cut;
mod device;
mod faults;
mod feed;
mod marks;
mod recovery;
mod residents;
mod run;
#[cfg(test)]
mod simulated;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

pub(crate) use device::{Command, Device, MAX_WINDOWS, Receipt, Span, Submission};
use faults::Faults;
use recovery::Health;
use residents::Residents;
use run::Run;
use slice::{Manifest, Slice};

use crate::job::{Errand, Event, Proved, Request};
use crate::plan::{Plan, buffer_memory};
use crate::splitter::{Splitter, Stopwatch};
use crate::{Error, ErrorKind, Fault, Result, Watchdog};

/// One leaves the GPU idle between slices. More would only delay a cancel.
const MAX_IN_FLIGHT: usize = 2;
/// The jobs that take turns at once. The others wait, and hold no memory.
const MAX_ACTIVE: usize = 8;
/// How far down the waiting jobs one is sought that depends on no earlier one.
const LOOK_AHEAD: usize = 64;
/// The longest that a wait for the GPU keeps a request from being seen.
const WAIT: Duration = Duration::from_millis(20);

pub(crate) struct Settings {
    /// Seconds a slice; infinite for no slicing.
    pub budget: f64,
    /// Seconds after which a submission is given up for hung.
    pub timeout: f64,
    pub watchdog: Watchdog,
    pub memory_limit: u64,
}

/// A slice that has been submitted.
struct Flight {
    /// `None` for an empty slice, which only measures the round trip.
    job: Option<u64>,
    /// The job's epoch when it was cut.
    epoch: u64,
    serial: u64,
    submitted: f64,
    is_guess: bool,
    manifest: Manifest,
}

pub(crate) struct Scheduler<D: Device> {
    settings: Settings,
    splitter: Splitter,
    stopwatch: Stopwatch,
    health: Health,
    faults: Faults,
    waiting: BTreeMap<u64, Run<D>>,
    active: BTreeMap<u64, Run<D>>,
    residents: Residents<D>,
    flights: VecDeque<Flight>,
    serial: u64,
    /// When the last slice was seen to end.
    last_seen: f64,
    /// Whether the last step was held back by a rest.
    is_resting: bool,
    closed: bool,
    device: D,
    /// Declared last, so that whoever waits for the close waits for the device to be dropped.
    closer: Option<Sender<()>>,
}

impl<D: Device> Scheduler<D> {
    pub fn new(device: D, settings: Settings) -> Self {
        Self {
            splitter: Splitter::new(settings.budget),
            health: Health::new(settings.budget),
            faults: Faults::default(),
            settings,
            stopwatch: Stopwatch::default(),
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            residents: Residents::new(),
            flights: VecDeque::new(),
            serial: 0,
            last_seen: 0.0,
            is_resting: false,
            closed: false,
            device,
            closer: None,
        }
    }

    /// Drives the scheduler until it is closed and has no job left. It sleeps on the GPU or the inbox.
    pub fn work(mut self, inbox: &Receiver<Event>) {
        loop {
            inbox.try_iter().for_each(|event| self.handle(event));
            if self.step(WAIT) {
                continue;
            }
            if self.closed && self.active.is_empty() && self.waiting.is_empty() {
                return;
            }
            match inbox.recv_timeout(self.rest().unwrap_or(Duration::MAX)) {
                Ok(event) => self.handle(event),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// How long jobs must still wait after a loss, if any are waiting.
    fn rest(&self) -> Option<Duration> {
        let left =
            Duration::try_from_secs_f64(self.health.rest_until - self.device.now()).unwrap_or_default();
        (self.is_resting && !(self.active.is_empty() && self.waiting.is_empty())).then_some(left)
    }

    fn replace_plan(&mut self, job: u64, plan: Option<Box<Plan>>) {
        let Some(mut plan) = plan else {
            let fallback = self.active.get_mut(&job).and_then(|run| run.fallback.take());
            return fallback.into_iter().for_each(|outcome| self.end(job, outcome));
        };
        if let Some(old) = self.active.remove(&job) {
            plan.seal();
            self.active.insert(job, old.with_plan(*plan, self.settings.memory_limit));
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(plan, link) => {
                drop(self.waiting.insert(link.status.job, Run::new(*plan, link, self.settings.memory_limit)))
            }
            Event::Filled { job, staging } => {
                if let Some(run) = self.active.get_mut(&job) {
                    run.feed.receive(staging);
                }
            }
            Event::Drained { job } => self.active.get_mut(&job).into_iter().for_each(Run::drained),
            Event::Verdict { job, stop } => {
                self.active.get_mut(&job).into_iter().for_each(|run| run.judged(stop))
            }
            Event::Fail { job, error } => self.end(job, Err(error)),
            Event::Replanned { job, plan } => self.replace_plan(job, plan),
            Event::Inject(fault, after) => self.faults.add(fault, after),
            Event::Request { job, request: Request::Cancel } => {
                if !self.active.get_mut(&job).is_some_and(Run::stop_after_snapshot) {
                    self.end(job, Err(cancelled()));
                }
            }
            Event::Request { job, request } => {
                if let Some(run) = self.active.get_mut(&job).or(self.waiting.get_mut(&job)) {
                    run.paused = request == Request::Pause && !run.stopping;
                }
            }
            Event::Release { resident } => self.residents.release(resident, &mut self.device),
            Event::Wake => {}
            Event::Close(closer) => {
                self.closed = true;
                // Detached jobs go on, and nobody waits for them.
                self.closer = (self.active.is_empty() && self.waiting.is_empty()).then_some(closer);
            }
        }
    }

    /// Fills the queue, then waits up to `timeout` for its oldest slice. Returns false if only an event
    /// can bring more to do.
    fn step(&mut self, timeout: Duration) -> bool {
        while self.flights.len() < MAX_IN_FLIGHT
            && !self.flights.iter().any(|f| f.is_guess)
            && self.submit_next()
        {}
        let Some(oldest) = self.flights.front() else {
            return false;
        };
        let since = oldest.submitted.max(self.last_seen);
        match self.device.wait(timeout) {
            Ok(Some(receipt)) => self.retire(receipt),
            Ok(None) if self.device.now() - since < self.settings.timeout => {}
            Ok(None) => self.lose(&Error::new(ErrorKind::Timeout, "the GPU stopped answering"), None, true),
            Err(error) => self.lose(&error, None, true),
        }
        true
    }

    /// Starts waiting jobs, oldest first, but none before an earlier one that shares a buffer with it.
    fn admit(&mut self) {
        let mut running = self.active.values().filter(|run| !run.paused).count();
        let mut after = 0;
        for _ in 0..LOOK_AHEAD {
            let Some((&job, run)) = self.waiting.range(after..).next().filter(|_| running < MAX_ACTIVE)
            else {
                return;
            };
            after = job + 1;
            let held = self.active.values().map(|run| run.own_bytes).sum::<u64>();
            let needed = || held + run.own_bytes + self.residents.bytes();
            if held > 0 && run.own_bytes > 0 && needed() > buffer_memory(self.settings.memory_limit) {
                return;
            }
            let mut earlier = self.active.values().chain(self.waiting.range(..job).map(|(_, run)| run));
            if !earlier.any(|other| run.conflicts_with(other))
                && let Some(mut run) = self.waiting.remove(&job)
            {
                let served = self.active.values().filter(|run| !run.paused).map(|run| run.served);
                run.served = served.reduce(f64::min).unwrap_or(0.0);
                running += usize::from(!run.paused);
                self.active.insert(job, run);
            }
        }
    }

    /// Submits a slice of the job that has had the least GPU time, or ends a job. Returns false if
    /// there was nothing to do.
    fn submit_next(&mut self) -> bool {
        self.is_resting = self.device.now() < self.health.rest_until;
        if self.is_resting {
            return false;
        }
        self.admit();
        let mut turns: Vec<_> =
            self.active.iter().filter(|(_, run)| !run.paused).map(|(&job, run)| (run.served, job)).collect();
        turns.sort_by(|one, other| one.0.total_cmp(&other.0));
        if !turns.is_empty() && self.splitter.wants_empty_slice() {
            return self.flights.is_empty() && self.submit(None, Slice::new());
        }
        for (_, job) in turns {
            // A job that was in flight at a failure runs alone, so that the guilty one shows.
            let is_suspect = |job| self.active.get(&job).is_some_and(|run| run.strikes > 0);
            let mut others =
                self.flights.iter().filter_map(|flight| flight.job).filter(|&other| other != job);
            if others.any(|other| is_suspect(other) || is_suspect(job)) {
                return false;
            }
            match self.cut(job) {
                Ok(Some(slice)) => return self.submit(Some(job), slice),
                Ok(None) if !self.end_if_complete(job) => continue,
                Ok(None) => {}
                Err(error) => self.fail(Some(job), error),
            }
            return true;
        }
        false
    }

    fn cut(&mut self, job: u64) -> Result<Option<Slice<D>>> {
        let Some(run) = self.active.get_mut(&job) else {
            return Ok(None);
        };
        if !std::mem::replace(&mut run.has_started, true) && self.faults.strikes(Fault::OutOfMemory) {
            return Err(Error::new(ErrorKind::OutOfMemory, "the device is out of memory (simulated)"));
        }
        if !run.prepare(&mut self.device, &self.splitter, &mut self.residents)? {
            return Ok(None);
        }
        Ok(Some(cut::cut(run, &mut self.device, &mut self.splitter)?).filter(|slice| !slice.is_empty()))
    }

    fn submit(&mut self, job: Option<u64>, slice: Slice<D>) -> bool {
        self.serial += 1;
        let (mut submission, manifest) = slice.seal(self.serial);
        self.faults.damage(&mut submission);
        let is_guess = job.is_none() || self.splitter.is_guess(&manifest.load);
        let epoch = job.and_then(|job| self.active.get_mut(&job)).map_or(0, |run| {
            (run.in_flight, run.has_submitted) = (run.in_flight + 1, true);
            run.epoch
        });
        self.flights.push_back(Flight {
            job,
            epoch,
            serial: self.serial,
            submitted: self.device.now(),
            is_guess,
            manifest,
        });
        match self.device.submit(submission) {
            Ok(()) if job.is_some() && self.faults.strikes(Fault::DeviceLoss) => {
                self.lose(&Error::new(ErrorKind::DeviceLost, "the device was lost (simulated)"), None, false);
            }
            Ok(()) => {}
            Err(error) => {
                // A slice that a lost device refused did not cause the loss.
                let is_innocent = self.flights.len() > 1 && error.kind() == ErrorKind::DeviceLost;
                if error.kind() != ErrorKind::DeviceLost || is_innocent {
                    self.flights.pop_back();
                }
                self.fail(job.filter(|_| !is_innocent), error);
            }
        }
        true
    }

    fn retire(&mut self, receipt: Receipt) {
        let Some(Flight { job, epoch, serial, submitted, manifest, .. }) = self.flights.pop_front() else {
            return;
        };
        self.last_seen = self.device.now();
        let proof = manifest.check(serial, &receipt);
        let reading =
            self.stopwatch.read(submitted, self.last_seen, receipt.stamps.filter(|_| proof.is_ok()));
        let Some(job) = job else {
            return self.splitter.record_empty_slice(reading.seconds);
        };
        let is_current = self.active.get(&job).is_some_and(|run| run.epoch == epoch);
        match proof {
            Err(error) if is_current => return self.disprove(job, reading.seconds, error),
            Err(_) => return,
            Ok(()) => self.regain_confidence(reading.seconds),
        }
        log::trace!("slice {serial}: {} took {:.3} ms", manifest.describe(), reading.seconds * 1e3);
        let computed = !manifest.programs.is_empty();
        if self.splitter.record(&manifest.load, reading.seconds) && computed {
            log::warn!(
                "the smallest slice of {} takes {:.1} ms, which is over the budget of {} ms",
                manifest.describe(),
                reading.seconds * 1e3,
                self.splitter.budget() * 1e3
            );
        }
        if let Some(run) = self.active.get_mut(&job).filter(|_| is_current) {
            run.in_flight -= 1;
            run.served += reading.seconds;
            run.link.status.proved(&Proved {
                submitted,
                seen: self.last_seen,
                reading,
                computed,
                fraction: manifest.fraction,
            });
            run.deliver(manifest, receipt.reads, reading.seconds, self.last_seen);
            self.end_if_complete(job);
        }
    }

    fn end_if_complete(&mut self, job: u64) -> bool {
        match self.active.get(&job).filter(|run| run.is_complete()) {
            None => return false,
            Some(run) if run.stopping => self.end(job, Err(cancelled())),
            Some(run) if run.plan.continues => self.ask_for_more(job),
            Some(_) => self.end(job, Ok(())),
        }
        true
    }

    /// Lets go of all that a finished plan held, and keeps the job's place until the next one comes.
    fn ask_for_more(&mut self, job: u64) {
        let Some(mut run) = self.active.remove(&job) else { return };
        run.settle(true, &mut self.residents);
        run.release(&mut self.device);
        let empty = Plan::new(run.plan.name.clone());
        let mut run = run.with_plan(empty, self.settings.memory_limit);
        run.fallback = Some(Ok(()));
        run.link.post(Errand::Continue);
        self.active.insert(job, run);
    }

    fn end(&mut self, job: u64, outcome: Result<()>) {
        let Some(mut run) = self.active.remove(&job).or_else(|| self.waiting.remove(&job)) else {
            return;
        };
        run.settle(outcome.is_ok(), &mut self.residents);
        run.release(&mut self.device);
        run.link.finish(outcome.map_err(|error| error.about(&run.plan.name)));
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "cancelled")
}
