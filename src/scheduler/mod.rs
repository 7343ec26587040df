//! Picks a job, submits a slice of it, checks the proof and delivers. There is one for each device.

mod cut;
mod device;
mod feed;
mod residents;
mod run;
#[cfg(test)]
mod simulated;
mod slice;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

pub(crate) use device::{Command, Device, MAX_WINDOWS, Receipt, Span, Submission};
use residents::Residents;
use run::Run;
use slice::{Manifest, Slice};

use crate::job::{Event, Proved, Request};
use crate::splitter::{Splitter, Stopwatch};
use crate::{Error, ErrorKind, Result, Watchdog};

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
}

/// A slice that has been submitted.
struct Flight {
    /// `None` for an empty slice, which only measures the round trip.
    job: Option<u64>,
    serial: u64,
    submitted: f64,
    is_guess: bool,
    manifest: Manifest,
}

pub(crate) struct Scheduler<D: Device> {
    settings: Settings,
    splitter: Splitter,
    stopwatch: Stopwatch,
    waiting: BTreeMap<u64, Run<D>>,
    active: BTreeMap<u64, Run<D>>,
    residents: Residents<D>,
    flights: VecDeque<Flight>,
    serial: u64,
    /// When the last slice was seen to end.
    last_seen: f64,
    closed: bool,
    device: D,
    /// Declared last, so that whoever waits for the close waits for the device to be dropped.
    closer: Option<Sender<()>>,
}

impl<D: Device> Scheduler<D> {
    pub fn new(device: D, settings: Settings) -> Self {
        Self {
            splitter: Splitter::new(settings.budget),
            settings,
            stopwatch: Stopwatch::default(),
            waiting: BTreeMap::new(),
            active: BTreeMap::new(),
            residents: Residents::new(),
            flights: VecDeque::new(),
            serial: 0,
            last_seen: 0.0,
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
            match inbox.recv() {
                Ok(event) => self.handle(event),
                Err(_) => return,
            }
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Start(plan, link) => drop(self.waiting.insert(link.status.job, Run::new(*plan, link))),
            Event::Filled { job, staging } => {
                if let Some(run) = self.active.get_mut(&job) {
                    run.feed.receive(staging);
                }
            }
            Event::Drained { job } => self.active.get_mut(&job).into_iter().for_each(Run::drained),
            Event::Verdict { job, stop: Ok(stop) } => {
                self.active.get_mut(&job).into_iter().for_each(|run| run.judged(stop))
            }
            Event::Verdict { job, stop: Err(error) } => self.end(job, Err(error)),
            Event::Request { job, request: Request::Cancel } => {
                self.end(job, Err(Error::new(ErrorKind::Cancelled, "cancelled")));
            }
            Event::Request { job, request } => {
                if let Some(run) = self.active.get_mut(&job).or(self.waiting.get_mut(&job)) {
                    run.paused = request == Request::Pause;
                }
            }
            Event::Release { resident } => self.residents.release(resident),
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
            Ok(None) => self.lose(&Error::new(ErrorKind::Timeout, "the GPU stopped answering")),
            Err(error) => self.lose(&error),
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
        self.admit();
        let mut turns: Vec<_> =
            self.active.iter().filter(|(_, run)| !run.paused).map(|(&job, run)| (run.served, job)).collect();
        turns.sort_by(|one, other| one.0.total_cmp(&other.0));
        if !turns.is_empty() && self.splitter.wants_empty_slice() {
            return self.flights.is_empty() && self.submit(None, Slice::new());
        }
        turns.into_iter().any(|(_, job)| match self.cut(job) {
            Ok(Some(slice)) => self.submit(Some(job), slice),
            Ok(None) => self.end_if_complete(job),
            Err(error) => {
                self.fail(Some(job), error);
                true
            }
        })
    }

    fn cut(&mut self, job: u64) -> Result<Option<Slice<D>>> {
        let Some(run) = self.active.get_mut(&job) else {
            return Ok(None);
        };
        if !run.prepare(&mut self.device, &self.splitter, &mut self.residents)? {
            return Ok(None);
        }
        Ok(Some(cut::cut(run, &mut self.device, &mut self.splitter)?).filter(|slice| !slice.is_empty()))
    }

    fn submit(&mut self, job: Option<u64>, slice: Slice<D>) -> bool {
        self.serial += 1;
        let (submission, manifest) = slice.seal(self.serial);
        let is_guess = job.is_none() || self.splitter.is_guess(&manifest.load);
        self.flights.push_back(Flight {
            job,
            serial: self.serial,
            submitted: self.device.now(),
            is_guess,
            manifest,
        });
        if let Some(run) = job.and_then(|job| self.active.get_mut(&job)) {
            run.in_flight += 1;
        }
        if let Err(error) = self.device.submit(submission) {
            if error.kind() != ErrorKind::DeviceLost {
                self.flights.pop_back();
            }
            self.fail(job, error);
        }
        true
    }

    fn retire(&mut self, receipt: Receipt) {
        let Some(Flight { job, serial, submitted, manifest, .. }) = self.flights.pop_front() else {
            return;
        };
        self.last_seen = self.device.now();
        let proof = manifest.check(serial, &receipt);
        let reading =
            self.stopwatch.read(submitted, self.last_seen, receipt.stamps.filter(|_| proof.is_ok()));
        let Some(job) = job else {
            return self.splitter.record_empty_slice(reading.seconds);
        };
        // The job's slices behind this one are void with it.
        if let Err(error) = proof {
            return self.end(job, Err(error));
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
        if let Some(run) = self.active.get_mut(&job) {
            run.in_flight -= 1;
            run.served += reading.seconds;
            run.link.status.proved(&Proved {
                submitted,
                seen: self.last_seen,
                reading,
                computed,
                fraction: manifest.fraction,
            });
            run.deliver(&manifest, receipt.reads);
            self.end_if_complete(job);
        }
    }

    fn end_if_complete(&mut self, job: u64) -> bool {
        let complete = self.active.get(&job).is_some_and(Run::is_complete);
        if complete {
            self.end(job, Ok(()));
        }
        complete
    }

    fn end(&mut self, job: u64, outcome: Result<()>) {
        let Some(mut run) = self.active.remove(&job).or_else(|| self.waiting.remove(&job)) else {
            return;
        };
        if outcome.is_err() {
            // A job queued behind this one would read half a result, or none.
            run.residents.iter().filter(|(_, writes)| *writes).for_each(|(id, _)| self.residents.spoil(*id));
        }
        run.release(&mut self.device);
        run.link.finish(outcome.map_err(|error| error.about(&run.plan.name)));
    }

    /// Ends the job that met an error, or every running job if the error is the device's.
    fn fail(&mut self, job: Option<u64>, error: Error) {
        match job {
            Some(job) if error.kind() != ErrorKind::DeviceLost => self.end(job, Err(error)),
            _ => self.lose(&error),
        }
    }

    fn lose(&mut self, cause: &Error) {
        let error = self.explain(cause);
        self.flights.clear();
        for job in self.active.keys().copied().collect::<Vec<_>>() {
            self.end(job, Err(error.clone()));
        }
        self.residents.lose_all();
        self.device.abandon(cause.kind() == ErrorKind::Timeout);
        self.stopwatch = Stopwatch::default();
    }

    /// Says what was running when the device went, and how likely the watchdog is to be the reason.
    fn explain(&self, cause: &Error) -> Error {
        let Some(flight) = self.flights.front() else {
            return cause.clone().with_hint("try again");
        };
        let ran = self.device.now() - flight.submitted.max(self.last_seen);
        let message = format!(
            "{} {:.0} ms into a submission of {}",
            cause.message(),
            ran * 1e3,
            flight.manifest.describe()
        );
        let limit = self.settings.watchdog.limit.as_millis();
        let (blame, hint) = match (cause.kind(), self.splitter.is_off()) {
            (ErrorKind::DeviceLost, true) => (
                format!("; the system's watchdog kills one that runs past about {limit} ms"),
                "turn slicing back on",
            ),
            (ErrorKind::DeviceLost, false) => (
                "; the system's watchdog or its driver reset the GPU".into(),
                "try again, with shorter slices if this job is the cause",
            ),
            _ => (String::new(), "try again once the GPU responds"),
        };
        Error::new(cause.kind(), message + &blame).with_hint(hint)
    }
}
