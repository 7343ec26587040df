//! A submission, from the choice of its jobs to the delivery of what it read.

use std::sync::Arc;
use std::time::Duration;

use super::recovery::{SUSPECT_SECONDS, needs_steps};
use super::slice::{Manifest, Slice};
use super::{Device, MAX_WINDOWS, Receipt, Scheduler, cut};
use crate::channel::Proved;
use crate::kernel::{FAULT_RECORDS, Tally};
use crate::monitor::{Activity, Span};
use crate::{Error, ErrorKind, Fault, Result};

/// The most jobs in one submission. Recording more would leave the GPU idle meanwhile.
const MAX_SHARERS: usize = 96;
const _: () = assert!(MAX_SHARERS <= FAULT_RECORDS);
/// Real-time jobs go in smaller groups, so that the first are on their way back while the last are recorded.
const MAX_URGENT_SHARERS: usize = 32;
/// Their transfers are not timed, so they are bounded together: by this, and by a part of the memory limit.
const MAX_SHARED_BYTES: u64 = 8 << 20;
const SHARED_IN_MEMORY: u64 = 16;

/// One job's part of a submission.
pub(super) struct Part {
    pub job: u64,
    /// The job's epoch when it was cut.
    epoch: u64,
    pub manifest: Manifest,
    expected: f64,
}

/// A slice that has been submitted. With no parts, it only measures the round trip.
pub(super) struct Flight {
    pub parts: Vec<Part>,
    /// The job whose turn it was. Every submission is charged to one job, so that repeated device losses always fail some job.
    turn: u64,
    serial: u64,
    pub submitted: f64,
    /// When its end was first waited for.
    pub looked: Option<f64>,
    /// How long it has been waited for since, and when last. Time in which the process was stopped does not count.
    pub watched: (f64, f64),
    pub is_guess: bool,
    pub has_first_dispatch: bool,
    /// The scheduler's own time on it so far.
    effort: f64,
}

impl Flight {
    pub fn jobs(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| part.job).chain(self.parts.is_empty().then_some(self.turn))
    }

    pub fn expected(&self) -> f64 {
        self.parts.iter().map(|part| part.expected).sum()
    }

    /// Its work, for a message.
    pub fn describe(&self) -> String {
        match &self.parts[..] {
            [only] => only.manifest.describe(),
            [] => "no work".into(),
            parts => format!("{} small jobs", parts.len()),
        }
    }

    /// The jobs whose kernels went out of bounds, each with its error.
    fn faults(&self, tally: &Tally) -> Vec<(&Part, Error)> {
        let fault = |(at, part): (usize, _)| {
            let (Part { manifest, .. }, record): (&Part, _) = (part, tally.fault_of(at, self.parts.len())?);
            let kernel = manifest.programs.get(record.kernel as usize);
            let unknown = || Error::internal("a fault was reported by a kernel that did not run");
            Some((part, kernel.map_or_else(unknown, |kernel| kernel.out_of_bounds(record))))
        };
        self.parts.iter().enumerate().filter_map(fault).collect()
    }

    /// Metal reports a killed command buffer as finished, so only what the GPU itself wrote is evidence.
    fn check(&self, receipt: &Receipt) -> Result<()> {
        let (ran, sent) =
            (receipt.tally.workgroups, self.parts.iter().map(|part| part.manifest.workgroups).sum::<u64>());
        let cause = if receipt.serial != self.serial {
            format!("the GPU reported success for {}, but never finished it", self.describe())
        } else if ran != sent {
            format!(
                "the GPU reported success for {}, but ran {ran} of its {sent} workgroups",
                self.describe()
            )
        } else if receipt.tally.loops_cut_short {
            let message = format!(
                "the driver ended a loop in {} early: this lavapipe has a cap of 65,535 loop iterations an invocation",
                self.describe()
            );
            return Err(Error::new(ErrorKind::Kernel, message).with_hint(
                "split the loop into steps (and if it has them, allow fewer a dispatch), or update Mesa",
            ));
        } else {
            return Ok(());
        };
        let hint = "the system's watchdog may have killed it without a word; if one workgroup runs long, it needs steps";
        Err(Error::new(ErrorKind::ProofFailed, cause).with_hint(hint))
    }
}

impl<D: Device> Scheduler<D> {
    /// Submits up to a `share` of the budget for the job whose turn it is, or ends a job. Returns false if
    /// there was nothing to do.
    pub(super) fn submit_next(&mut self, share: f64) -> bool {
        let began = self.device.now();
        self.is_resting = began < self.health.rest_until;
        if self.is_resting || self.flights.iter().any(|flight| flight.is_guess) {
            return false;
        }
        self.admit();
        self.share_out();
        let turns = self.turns();
        let could_share = || turns.iter().filter(|job| self.active[job].is_small).count() > 1;
        if let Some(&job) = turns.first().filter(|_| self.splitter.wants_empty_slice(could_share)) {
            return self.flights.is_empty() && self.submit(job, Vec::new(), began);
        }
        let suspects: Vec<_> =
            self.active.iter().filter(|(_, run)| run.strikes > 0).map(|(&job, _)| job).collect();
        for (at, &job) in turns.iter().enumerate() {
            // A job that was in flight at a failure runs alone, so that the guilty one shows.
            let is_apart = |other| other != job && (suspects.contains(&other) || suspects.contains(&job));
            if !suspects.is_empty() && self.flights.iter().flat_map(Flight::jobs).any(is_apart) {
                return false;
            }
            let alone = self.small_cost(job);
            match self.cut(job, share) {
                Ok(Some(slice)) => {
                    let left = alone.map_or(0.0, |_| {
                        share * self.splitter.budget() - self.splitter.expected(&slice.manifest.load)
                    });
                    let mut slices = vec![(job, slice)];
                    return self.add_sharers(&mut slices, &turns[at + 1..], left)
                        && self.submit(job, slices, began);
                }
                Ok(None) if !self.end_if_complete(job) => continue,
                Ok(None) => {}
                Err(error) => self.fail(job, error),
            }
            return true;
        }
        false
    }

    /// What all of a small job is known to add to a submission, if it may share one.
    fn small_cost(&self, job: u64) -> Option<f64> {
        let run =
            self.active.get(&job).filter(|run| run.is_small && run.strikes == 0 && !run.has_submitted)?;
        // A stage in many dispatches could take more than its share of the windows.
        let cost = |stage: &crate::plan::Stage| {
            let is_one_dispatch =
                stage.program.max_workgroups().is_none_or(|most| stage.window.workgroups() <= most);
            self.splitter.known_cost(stage.work, stage.extent().units()).filter(|_| is_one_dispatch)
        };
        run.plan.stages().map(cost).sum()
    }

    /// Adds small jobs while their times fit in `left`. Returns false if a failure has made them all void.
    fn add_sharers(&mut self, slices: &mut Vec<(u64, Slice<D>)>, others: &[u64], mut left: f64) -> bool {
        let mut bytes_left = MAX_SHARED_BYTES.min(self.settings.memory_limit / SHARED_IN_MEMORY);
        let most = if self.active[&slices[0].0].is_urgent() { MAX_URGENT_SHARERS } else { MAX_SHARERS };
        let has_room = |slices: &[(u64, Slice<D>)]| {
            slices.len() < most
                && slices.iter().map(|(_, slice)| slice.windows()).sum::<usize>() < MAX_WINDOWS / 2
        };
        for &job in others {
            let Some(cost) = self.small_cost(job).filter(|&cost| cost < left) else { continue };
            let Some(rest) =
                bytes_left.checked_sub(self.active[&job].small_bytes).filter(|_| has_room(slices))
            else {
                break;
            };
            match self.cut(job, left / self.splitter.budget()) {
                Ok(None) => continue,
                Ok(Some(slice)) => {
                    // It may have begun with more than its plan shows: a buffer to restore, or a copy to cache.
                    left -= if slice.manifest.upload_bytes > 0 {
                        self.splitter.expected(&slice.manifest.load)
                    } else {
                        cost
                    };
                    slices.push((job, slice));
                }
                Err(error) => {
                    let is_loss = error.kind() == ErrorKind::DeviceLost;
                    self.fail(job, error);
                    if is_loss {
                        return false;
                    }
                }
            }
            bytes_left = rest;
        }
        true
    }

    fn cut(&mut self, job: u64, share: f64) -> Result<Option<Slice<D>>> {
        let Some(run) = self.active.get_mut(&job).filter(|run| !(run.stopping && run.is_complete())) else {
            return Ok(None);
        };
        self.probation.check(run.plan.stages().map(|stage| &stage.program))?;
        if !std::mem::replace(&mut run.has_started, true)
            && run.channel.status.validating_on.is_none()
            && self.faults.strikes(Fault::OutOfMemory)
        {
            return Err(Error::new(ErrorKind::OutOfMemory, "the device is out of memory (simulated)"));
        }
        if !run.prepare(&mut self.device, &self.splitter, &mut self.residents)? {
            return Ok(None);
        }
        Ok(Some(cut::cut(run, &mut self.device, &mut self.splitter, share)?)
            .filter(|slice| !slice.is_empty()))
    }

    fn submit(&mut self, turn: u64, slices: Vec<(u64, Slice<D>)>, began: f64) -> bool {
        self.serial += 1;
        let (jobs, slices): (Vec<_>, Vec<_>) = slices.into_iter().unzip();
        let (mut submission, manifests) = Slice::seal(slices, self.serial);
        let is_exposed = jobs.iter().any(|job| self.active[job].channel.status.validating_on.is_none());
        if is_exposed {
            self.faults.damage(&mut submission);
        }
        let is_guess =
            jobs.is_empty() || manifests.iter().any(|manifest| self.splitter.is_guess(&manifest.load));
        let has_first_dispatch = self.note_dispatched(&manifests);
        let part = |(&job, manifest): (&u64, Manifest)| {
            let (run, expected) = (self.active.get_mut(&job)?, self.splitter.expected(&manifest.load));
            (run.in_flight, run.expected, run.has_submitted) =
                (run.in_flight + 1, run.expected + expected, true);
            Some(Part { job, epoch: run.epoch, manifest, expected })
        };
        let parts = jobs.iter().zip(manifests).filter_map(part).collect();
        let mut flight = Flight {
            parts,
            turn,
            serial: self.serial,
            submitted: self.device.now(),
            looked: None,
            watched: (0.0, 0.0),
            is_guess,
            has_first_dispatch,
            effort: 0.0,
        };
        let submitted = self.device.submit(submission);
        flight.effort = self.device.now() - began;
        match submitted {
            Ok(()) => {
                self.flights.push_back(flight);
                if is_exposed && self.faults.strikes(Fault::DeviceLoss) {
                    self.lose(
                        &Error::new(ErrorKind::DeviceLost, "the device was lost (simulated)"),
                        None,
                        false,
                    );
                }
            }
            Err(error) if error.kind() == ErrorKind::DeviceLost => {
                // A slice that a lost device refused did not cause the loss, if another could have.
                self.flights.extend(self.flights.is_empty().then_some(flight));
                self.lose(&error, None, true);
            }
            Err(error) if error.kind() == ErrorKind::NoDevice && jobs.is_empty() => self.fail(turn, error),
            Err(error) if jobs.len() > 1 => jobs.into_iter().for_each(|job| self.go_back(job, &error, true)),
            Err(error) => self.end(turn, Err(error)),
        }
        true
    }

    /// Says whether any of their kernels is new to the device.
    fn note_dispatched(&mut self, manifests: &[Manifest]) -> bool {
        let mut is_new = false;
        for program in manifests.iter().flat_map(|manifest| &manifest.programs) {
            if !self.dispatched.contains_key(&program.id) {
                self.dispatched.retain(|_, known| known.strong_count() > 0);
                self.dispatched.insert(program.id, Arc::downgrade(program));
                is_new = true;
            }
        }
        is_new
    }

    pub(super) fn retire(&mut self, receipt: Receipt) {
        let Some(flight) = self.flights.pop_front() else {
            return;
        };
        self.last_seen = self.device.now();
        let (proof, submitted) = (flight.check(&receipt), flight.submitted);
        let times = match receipt.observed {
            Some([began, ended]) => [began.max(submitted), submitted, ended],
            None => [submitted, flight.looked.unwrap_or(submitted), self.last_seen],
        };
        let reading = self.stopwatch.read(times, receipt.stamps.filter(|_| proof.is_ok()));
        if flight.parts.is_empty() {
            return self.splitter.record_empty_slice(reading.seconds);
        }
        // The device has done nothing wrong, so these jobs are not tried again. The others' work stands.
        if !proof.as_ref().is_err_and(|error| error.kind() == ErrorKind::ProofFailed) {
            for (part, error) in flight.faults(&receipt.tally) {
                if self.active.get(&part.job).is_some_and(|run| run.epoch == part.epoch) {
                    self.end(part.job, Err(error));
                }
            }
        }
        let is_current = |part: &&Part| self.active.get(&part.job).is_some_and(|run| run.epoch == part.epoch);
        let current: Vec<_> = flight.parts.iter().filter(is_current).map(|part| part.job).collect();
        if let Err(error) = proof {
            // On Metal, this is how a watchdog's kill looks.
            if error.kind() == ErrorKind::ProofFailed && reading.seconds > SUSPECT_SECONDS {
                self.probation.blame(&flight, self.last_seen);
            }
            if let Some(job) = self.killed_for_its_length(&flight, reading.seconds)
                && error.kind() == ErrorKind::ProofFailed
            {
                self.end(job, Err(error.clone().with_hint(needs_steps(&flight))));
            }
            return self.disprove(&current, reading.seconds, &error);
        }
        self.regain_confidence(reading.seconds);
        self.learn(&flight, reading.seconds);
        self.charge(&current, reading.seconds);
        self.trace(&flight, reading.seconds);

        let (charge, mut reads) =
            (reading.seconds.max(flight.effort) / flight.parts.len() as f64, receipt.reads.into_iter());
        let with_reads = |part: Part| (reads.by_ref().take(part.manifest.reads.len()).collect(), part);
        let mut parts: Vec<(Vec<_>, _)> = flight.parts.into_iter().map(with_reads).collect();
        // A client's jobs end together, so that its thread is woken once.
        parts.sort_by_cached_key(|(_, part)| self.active.get(&part.job).map(|run| run.channel.status.owner));
        for (reads, Part { job, manifest, expected, .. }) in parts {
            if let Some(run) = self.active.get_mut(&job).filter(|_| current.contains(&job)) {
                (run.in_flight, run.expected) = (run.in_flight - 1, run.expected - expected);
                let (computed, fraction) = (!manifest.programs.is_empty(), manifest.fraction);
                run.channel.status.proved(&Proved {
                    submitted,
                    seen: self.last_seen,
                    reading,
                    computed,
                    charge,
                    fraction,
                });
                run.deliver(manifest, reads, reading.seconds, self.last_seen);
                self.end_if_complete(job);
            }
        }
    }

    fn learn(&mut self, flight: &Flight, seconds: f64) {
        log::trace!("slice {}: {} took {:.3} ms", flight.serial, flight.describe(), seconds * 1e3);
        // The process may have been stopped, or the slice may have been slow. Starting small again is right for both.
        if seconds - flight.watched.0 > SUSPECT_SECONDS.max(seconds / 2.0) && !flight.has_first_dispatch {
            return flight.parts.iter().for_each(|part| self.splitter.forget_about(&part.manifest.load));
        }
        let [Part { manifest, .. }] = &flight.parts[..] else {
            return self.splitter.record_shared(flight.parts.iter().map(|part| &part.manifest.load), seconds);
        };
        if self.splitter.record(&manifest.load, seconds) && !manifest.programs.is_empty() {
            log::warn!(
                "the smallest slice of {} takes {:.1} ms, which is over the budget of {:.2} ms",
                manifest.describe(),
                seconds * 1e3,
                self.splitter.budget() * 1e3
            );
        }
    }

    fn trace(&self, flight: &Flight, seconds: f64) {
        self.settings.monitor.record(Duration::from_secs_f64(seconds), || {
            let computes = flight.parts.iter().any(|part| !part.manifest.programs.is_empty());
            let named = |job| Some((job, Arc::clone(&self.active.get(&job)?.channel.status.name)));
            let activity = if computes { Activity::Slice } else { Activity::Transfer };
            Span { activity, name: flight.describe(), jobs: flight.jobs().filter_map(named).collect() }
        });
    }

    /// Tells whoever asks what the device is doing now.
    pub(super) fn publish(&self) {
        let manifests = || self.flights.iter().flat_map(|flight| &flight.parts).map(|part| &part.manifest);
        let running = self.active.values().filter(|run| !run.paused).count();
        let own: u64 = self.active.values().map(|run| run.own_bytes + run.staging_bytes()).sum();
        let rest = (self.health.rest_until - self.device.now()).max(0.0);
        let wait = rest
            + self.flights.iter().map(Flight::expected).sum::<f64>()
            + self.waiting.len() as f64 * self.turnover;
        self.settings.monitor.publish(self.flights.len().min(1) as f64, |load| {
            (load.running, load.queued) = (running, self.waiting.len() + self.active.len() - running);
            load.workgroups = manifests().map(|manifest| manifest.workgroups).sum();
            load.invocations = manifests().map(|manifest| manifest.invocations).sum();
            (load.expected_wait, load.memory_used) =
                (Duration::from_secs_f64(wait), own + self.residents.bytes());
        });
    }
}
