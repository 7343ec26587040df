//! A submission, from the choice of its jobs to the delivery of what it read.

use std::sync::Arc;
use std::time::Duration;

use super::device::{Device, MAX_WINDOWS, Receipt};
use super::flight::{InFlight, Part};
use super::health::SUSPECT_SECONDS;
use super::job::{Phase, ScheduledJob, Submitted};
use super::recovery::workgroup_is_too_long;
use super::slice::{Slice, SliceContents};
use super::state::Scheduler;
use super::suspension::{Fueled, adjust_fuel};
use crate::channel::{Proved, Readback};
use crate::kernel::{FAULT_RECORDS, QUANTA};
use crate::monitor::{Activity, Span};
use crate::{Error, ErrorKind, Fault, Priority, Result};

/// About the host memory that a compiled kernel takes.
const KERNEL_BYTES: u64 = 1 << 20;
/// The most jobs in one submission. Recording more would leave the GPU idle meanwhile.
const MAX_SHARERS: usize = 96;
const _: () = assert!(MAX_SHARERS <= FAULT_RECORDS);
/// Real-time jobs go in smaller groups, so that the first are on their way back while the last are recorded.
const MAX_URGENT_SHARERS: usize = 32;
/// Their transfers are not timed, so they are bounded together: by this, and by a part of the memory limit.
const MAX_SHARED_BYTES: u64 = 8 << 20;
const SHARED_IN_MEMORY: u64 = 16;
/// Timestamps would add noticeably to a slice that is shorter than this.
const UNTIMED_SECONDS: f64 = 500e-6;

impl<D: Device> Scheduler<D> {
    /// Submits up to a `share` of the budget for the job whose turn it is, or ends a job. Returns false if
    /// there was nothing to do.
    pub(super) fn submit_next(&mut self, share: f64) -> bool {
        let began = self.device.now();
        self.is_resting = began < self.health.rest_until;
        if self.is_resting || self.flights.iter().any(|flight| flight.has_unmeasured_cost) {
            return false;
        }
        self.admit();
        self.share_out();
        let turns = self.turns();
        let could_share = || turns.iter().filter(|job| self.active[job].is_small()).count() > 1;
        if let Some(&job) = turns.first().filter(|_| self.splitter.wants_empty_slice(could_share)) {
            return self.flights.is_empty() && self.submit(job, Vec::new(), began);
        }
        let suspects: Vec<_> =
            self.active.iter().filter(|(_, run)| run.failures > 0).map(|(&job, _)| job).collect();
        for (at, &job) in turns.iter().enumerate() {
            // A job that was in flight at a failure runs alone, so that the guilty one shows.
            let is_apart = |other| other != job && (suspects.contains(&other) || suspects.contains(&job));
            if !suspects.is_empty() && self.flights.iter().flat_map(InFlight::jobs).any(is_apart) {
                return false;
            }
            let alone = self.small_cost(job);
            match self.cut(job, share) {
                Ok(Some(slice)) => {
                    let left = alone.map_or(0.0, |_| {
                        share * self.splitter.budget() - self.splitter.expected(&slice.contents.load)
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
        let is_fresh = |run: &ScheduledJob<D>| run.failures == 0 && run.submitted != Submitted::ThisPlan;
        let run = self.active.get(&job).filter(|run| run.is_small() && is_fresh(run))?;
        if !self.residents.to_replay(&run.plan, &run.restore_points.last).is_empty() {
            return None;
        }
        // A stage in many dispatches could take more than its share of the windows.
        let cost = |stage: &crate::plan::Stage| {
            let is_one_dispatch = stage.max_workgroups().is_none_or(|most| stage.window.workgroups() <= most);
            self.splitter.known_cost(stage.work, stage.extent().units()).filter(|_| is_one_dispatch)
        };
        run.plan.stages().map(cost).sum()
    }

    /// Adds small jobs while their times fit in `left`. Returns false if a failure has made them all void.
    fn add_sharers(&mut self, slices: &mut Vec<(u64, Slice<D>)>, others: &[u64], mut left: f64) -> bool {
        let mut bytes_left = MAX_SHARED_BYTES.min(self.settings.memory_limit / SHARED_IN_MEMORY);
        let most = if self.active[&slices[0].0].priority() == Priority::RealTime {
            MAX_URGENT_SHARERS
        } else {
            MAX_SHARERS
        };
        let has_room = |slices: &[(u64, Slice<D>)]| {
            slices.len() < most
                && slices.iter().map(|(_, slice)| slice.windows()).sum::<usize>() < MAX_WINDOWS / 2
        };
        for &job in others {
            let Some(cost) = self.small_cost(job).filter(|&cost| cost < left) else { continue };
            let Some(rest) = bytes_left
                .checked_sub(self.active[&job].footprint.small_bytes.unwrap_or(0))
                .filter(|_| has_room(slices))
            else {
                break;
            };
            match self.cut(job, left / self.splitter.budget()) {
                Ok(None) => continue,
                Ok(Some(slice)) => {
                    // It may have begun with more than its plan shows: a buffer to restore, or a copy to cache.
                    left -= if slice.contents.upload_bytes > 0 {
                        self.splitter.expected(&slice.contents.load)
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
        let is_waiting = self.waits_for_a_replay(job);
        let Some(run) = self.active.get_mut(&job).filter(|run| !is_waiting && !run.is_complete()) else {
            return Ok(None);
        };
        self.bans.check(&run.plan.programs)?;
        if matches!((&run.phase, run.submitted), (Phase::Queued, Submitted::Nothing))
            && !run.channel.status.is_internal
            && self.faults.strikes(Fault::OutOfMemory)
        {
            return Err(Error::new(ErrorKind::OutOfMemory, "the device is out of memory (simulated)"));
        }
        let limits = (share, &self.settings);
        let slice = run.next_slice(&mut self.device, &mut self.splitter, &mut self.residents, limits)?;
        slice.iter().try_for_each(|slice| self.bans.check(&slice.contents.programs)).map(|()| slice)
    }

    /// Whether another job is already bringing back a lost buffer that this one needs.
    fn waits_for_a_replay(&self, job: u64) -> bool {
        let Some(run) = self.active.get(&job).filter(|run| run.is_starting()) else { return false };
        self.residents.to_replay(&run.plan, &run.restore_points.last).iter().any(|(lost, _)| {
            let mut running = self.active.values().filter(|other| !other.is_paused);
            running
                .any(|other| matches!(&other.phase, Phase::Restoring(replay) if replay.wanted.contains(lost)))
        })
    }

    fn submit(&mut self, turn: u64, slices: Vec<(u64, Slice<D>)>, began: f64) -> bool {
        self.serial += 1;
        let (jobs, slices): (Vec<_>, Vec<_>) = slices.into_iter().unzip();
        let (mut submission, all_contents) = Slice::seal(slices, self.serial);
        let accepts_injected_faults = jobs.iter().any(|job| !self.active[job].channel.status.is_internal);
        if accepts_injected_faults {
            self.faults.damage(&mut submission);
        }
        let has_unmeasured_cost = jobs.is_empty()
            || all_contents.iter().any(|contents| {
                !matches!(contents.fueled, Some(Fueled::Resumes))
                    && self.splitter.has_unmeasured_cost(&contents.load)
            });
        let has_first_dispatch = self.note_dispatched(&all_contents);
        let part = |(&job, contents): (&u64, SliceContents)| {
            let resumes = matches!(contents.fueled, Some(Fueled::Resumes));
            let expected = if resumes {
                contents.share * self.splitter.budget()
            } else {
                self.splitter.expected(&contents.load)
            };
            let run = self.active.get_mut(&job)?;
            if !matches!(run.phase, Phase::Restoring(_)) {
                run.submitted = Submitted::ThisPlan;
            }
            let (attempt, ..) = run.attempt_mut(contents.attempt)?;
            (attempt.in_flight, attempt.expected) = (attempt.in_flight + 1, attempt.expected + expected);
            attempt.retained_bytes += if has_first_dispatch { KERNEL_BYTES } else { 0 };
            Some(Part { job, contents, expected })
        };
        let parts = jobs.iter().zip(all_contents).filter_map(part).collect();
        let mut flight = InFlight {
            parts,
            turn,
            serial: self.serial,
            submitted: self.device.now(),
            looked: None,
            watched: (0.0, 0.0),
            has_unmeasured_cost,
            has_first_dispatch,
            effort: 0.0,
        };
        // A caller that polls for its last slice sees the end at once, so the wall clock will do.
        let is_last = || {
            self.active.len() == 1
                && self.active.values().all(|run| run.attempt().is_some_and(|own| own.is_ending))
        };
        submission.is_timed =
            !(self.may_spin && self.flights.is_empty() && flight.expected() < UNTIMED_SECONDS && is_last());
        let submitted = self.device.submit(submission);
        flight.effort = self.device.now() - began;
        match submitted {
            Ok(()) => {
                self.flights.push_back(flight);
                if accepts_injected_faults && self.faults.strikes(Fault::DeviceLoss) {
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
    fn note_dispatched(&mut self, all_contents: &[SliceContents]) -> bool {
        let mut is_new = false;
        for program in all_contents.iter().flat_map(|contents| &contents.programs) {
            if !self.dispatched.contains_key(&program.id) {
                self.dispatched.retain(|_, known| known.strong_count() > 0);
                self.dispatched.insert(program.id, Arc::downgrade(program));
                is_new = true;
            }
        }
        is_new
    }

    /// False if the part's job has ended or gone back since it was cut.
    fn is_current(&self, part: &Part) -> bool {
        self.active
            .get(&part.job)
            .and_then(|run| run.attempt())
            .is_some_and(|own| own.id == part.contents.attempt)
    }

    pub(super) fn retire(&mut self, receipt: Receipt) {
        let Some(mut flight) = self.flights.pop_front() else {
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
                if self.is_current(part) {
                    self.end(part.job, Err(error));
                }
            }
        }
        let current: Vec<_> =
            flight.parts.iter().filter(|part| self.is_current(part)).map(|part| part.job).collect();
        if let Err(error) = proof {
            // On Metal, this is how a watchdog's kill looks.
            if error.kind() == ErrorKind::ProofFailed && reading.seconds > SUSPECT_SECONDS {
                self.bans.blame(&flight, self.last_seen);
            }
            if let Some(job) = self.killed_for_its_length(&flight, reading.seconds)
                && error.kind() == ErrorKind::ProofFailed
            {
                self.end(job, Err(error.clone().with_hint(workgroup_is_too_long(&flight))));
            }
            return self.disprove(&current, reading.seconds, &error);
        }
        self.regain_confidence(reading.seconds);
        log::trace!("slice {}: {} took {:.3} ms", flight.serial, flight.describe(), reading.seconds * 1e3);
        self.charge(&current, reading.seconds);
        self.trace(&flight, reading.seconds);

        let (charge, mut reads) =
            (reading.seconds.max(flight.effort) / flight.parts.len() as f64, receipt.reads.into_iter());
        let with_reads = |part: Part| (reads.by_ref().take(part.contents.reads.len()).collect(), part);
        let mut parts: Vec<(Vec<_>, _)> = flight.parts.drain(..).map(with_reads).collect();
        // A client's jobs end together, so that its thread is woken once.
        parts.sort_by_cached_key(|(_, part)| self.active.get(&part.job).map(|run| run.channel.status.owner));
        let mut has_stalled = false;
        for (reads, part) in parts.iter_mut().filter(|(_, part)| current.contains(&part.job)) {
            has_stalled |=
                self.check_for_stall(part, reads, (!flight.has_first_dispatch).then_some(reading.seconds));
        }
        // A slice that stopped itself says nothing of how long its work takes.
        if !has_stalled {
            self.learn(&flight, &parts, reading.seconds);
        }
        for (reads, Part { job, contents, expected }) in parts {
            let Some(run) = self.active.get_mut(&job).filter(|_| current.contains(&job)) else { continue };
            let (computed, fraction, seen) =
                (!contents.programs.is_empty(), contents.fraction, self.last_seen);
            run.channel.status.proved(&Proved { submitted, seen, reading, computed, charge, fraction });
            if fraction > run.furthest
                || contents.restore_point.as_ref().is_some_and(|point| point.unfinished.is_some())
            {
                run.failures = 0;
            }
            if let Some((attempt, restore_points, channel)) = run.attempt_mut(contents.attempt) {
                (attempt.in_flight, attempt.expected) = (attempt.in_flight - 1, attempt.expected - expected);
                let delivered = attempt.deliver(
                    (contents, reads),
                    [reading.seconds, seen],
                    restore_points,
                    channel,
                    &self.settings,
                );
                if let Err(error) = delivered {
                    self.end(job, Err(error));
                }
            }
            self.end_if_complete(job);
        }
    }

    /// Says whether a job's part of a slice stopped itself, resumed workgroups or was skipped. The slice took `seconds`,
    /// if that tells anything.
    fn check_for_stall(&mut self, part: &mut Part, reads: &mut Vec<Readback>, seconds: Option<f64>) -> bool {
        let Some(run) = self.active.get_mut(&part.job) else { return false };
        let (is_cancelled, contents) = (run.is_cancelled(), &mut part.contents);
        let Some((attempt, restore_points, channel)) = run.attempt_mut(contents.attempt) else {
            return false;
        };
        let resumes = matches!(contents.fueled, Some(Fueled::Resumes));
        if let Some(control) = attempt.check_for_stall(contents, reads) {
            channel.status.suspended(control.suspensions);
            let fraction = f64::from(control.spent) / f64::from(QUANTA) * contents.share
                / if resumes { 2.0 } else { 1.0 };
            let programs = contents.programs.iter().map(Arc::as_ref);
            seconds.into_iter().for_each(|seconds| {
                adjust_fuel(programs.clone(), fraction, seconds / self.splitter.budget())
            });
            if is_cancelled {
                attempt.begin_snapshot(restore_points);
            }
        }
        resumes || contents.stalls != attempt.stalls
    }

    fn learn(&mut self, flight: &InFlight, parts: &[(Vec<Readback>, Part)], seconds: f64) {
        // The process may have been stopped, or the slice may have been slow. Starting small again is right for both.
        if seconds - flight.watched.0 > SUSPECT_SECONDS.max(seconds / 2.0) && !flight.has_first_dispatch {
            return parts.iter().for_each(|(_, part)| self.splitter.forget_about(&part.contents.load));
        }
        let [(_, Part { contents, .. })] = parts else {
            return self.splitter.record_shared(parts.iter().map(|(_, part)| &part.contents.load), seconds);
        };
        if self.splitter.record(&contents.load, seconds) && !contents.programs.is_empty() {
            log::warn!(
                "the smallest slice of {} takes {:.1} ms, which is over the budget of {:.2} ms",
                contents.describe(),
                seconds * 1e3,
                self.splitter.budget() * 1e3
            );
        }
    }

    fn trace(&self, flight: &InFlight, seconds: f64) {
        self.settings.monitor.record(Duration::from_secs_f64(seconds), || {
            let computes = flight.parts.iter().any(|part| !part.contents.programs.is_empty());
            let named = |job| Some((job, Arc::clone(&self.active.get(&job)?.channel.status.name)));
            let activity = if computes { Activity::Slice } else { Activity::Transfer };
            Span { activity, name: flight.describe(), jobs: flight.jobs().filter_map(named).collect() }
        });
    }

    /// Tells whoever asks what the device is doing now.
    pub(super) fn publish(&self) {
        let all_contents = || self.flights.iter().flat_map(|flight| &flight.parts).map(|part| &part.contents);
        let running = self.active.values().filter(|run| !run.is_paused).count();
        let own: u64 = self
            .active
            .values()
            .map(|run| {
                run.footprint.temporary_bytes + run.attempt().map_or(0, |attempt| attempt.staging_bytes())
            })
            .sum();
        let rest = (self.health.rest_until - self.device.now()).max(0.0);
        let wait = rest
            + self.flights.iter().map(InFlight::expected).sum::<f64>()
            + self.waiting.len() as f64 * self.turnover;
        self.settings.monitor.publish(self.flights.len().min(1) as f64, |load| {
            (load.running, load.queued) = (running, self.waiting.len() + self.active.len() - running);
            load.workgroups = all_contents().map(|contents| contents.workgroups).sum();
            load.invocations = all_contents().map(|contents| contents.invocations).sum();
            (load.expected_wait, load.memory_used) =
                (Duration::from_secs_f64(wait), own + self.residents.bytes());
        });
    }
}
