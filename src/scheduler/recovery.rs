//! What the scheduler does when a slice fails or the device goes: go back, shrink, rest, or give up.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::device::Device;
use super::flight::InFlight;
use super::health::{Health, MAX_LOSSES, SUSPECT_SECONDS};
use super::job::{Phase, Submitted};
use super::state::Scheduler;
use crate::channel::JobRequest;
use crate::monitor::{Activity, Span};
use crate::splitter::Stopwatch;
use crate::{Error, ErrorKind};

/// A job that fails this often without getting any further is given up.
const MAX_FAILURES: u32 = 5;
/// After repeated faults, Metal ignores a queue and reports success for all that is sent to it. So after this many
/// failed proofs in a row the device is opened again, which gives it a new queue.
const MAX_FAILED_PROOFS: u32 = 3;
/// The budget doubles again in about this much time on the device.
const REGROWTH_SECONDS: f64 = 3.0;
/// How often, and for how long, a device that has not come back is looked for.
const REOPEN_INTERVAL: f64 = 0.5;
const REOPEN_PATIENCE: f64 = 10.0;

pub(super) fn workgroup_is_too_long(flight: &InFlight) -> String {
    format!(
        "one workgroup of {} runs too long; `gpuslice check` names the loops that cannot be suspended",
        flight.describe()
    )
}

impl<D: Device> Scheduler<D> {
    /// The job whose slice has failed after `seconds`, if the watchdog has clearly killed it and it cannot be made
    /// smaller. Submitting it again would only cause another reset.
    pub(super) fn killed_for_its_length(&self, flight: &InFlight, seconds: f64) -> Option<u64> {
        let [only] = &flight.parts[..] else { return None };
        // No step of a built-in kernel is long, so its time was that of a compile or of another program's hang.
        let is_a_users = only.contents.programs.iter().any(|program| !program.built_in);
        let is_long = seconds >= SUSPECT_SECONDS.max(self.settings.watchdog.limit.as_secs_f64() / 4.0);
        (is_a_users && is_long && only.contents.is_smallest()).then_some(only.job)
    }

    /// A slice that took `seconds` has been proved.
    pub(super) fn regain_confidence(&mut self, seconds: f64) {
        (self.health.missing_since, self.health.failed_proofs) = (None, 0);
        let grown = self.splitter.budget() * (seconds / REGROWTH_SECONDS).exp2();
        self.splitter.set_budget(grown.min(self.health.ceiling).min(self.health.frame));
    }

    /// No slice is to be longer than `frame`. A budget that has shrunk after a failure stays so.
    pub(super) fn limit_budget(&mut self, frame: f64) {
        let Health { ceiling, frame: before, .. } = self.health;
        if frame != before && !self.splitter.is_off() {
            self.splitter.set_budget(self.splitter.budget() / ceiling.min(before) * ceiling.min(frame));
            self.health.frame = frame;
        }
    }

    /// The application has a new device, which it may have needed before we noticed.
    pub(super) fn replace_device(&mut self) {
        self.lose(&Error::new(ErrorKind::DeviceLost, "the device was replaced"), None, false);
        self.device.take_replacement();
        if self.health.missing_since.take().is_some() && self.health.losses.len() < MAX_LOSSES {
            self.health.rest_until = 0.0;
        }
    }

    /// A slice has failed after it ran for `seconds`.
    fn lose_confidence(&mut self, seconds: f64) {
        if self.splitter.is_off() {
            return;
        }
        if seconds > SUSPECT_SECONDS {
            let limit = self.settings.watchdog.limit.as_secs_f64();
            self.health.ceiling = self.health.ceiling.min(seconds / 2.0).min(limit / 4.0);
        }
        let most = self.health.ceiling.min(self.health.frame);
        self.splitter.set_budget((self.splitter.budget() / 2.0).clamp(most / 16.0, most));
        self.splitter.forget();
    }

    /// Deals with an error that a call for `job` returned.
    pub(super) fn fail(&mut self, job: u64, error: Error) {
        match error.kind() {
            ErrorKind::DeviceLost => self.lose(&error, Some(job), true),
            ErrorKind::NoDevice => {
                let now = self.device.now();
                self.health.missing_since.take_if(|_| self.device.waits_for_a_compile());
                if now - *self.health.missing_since.get_or_insert(now) < REOPEN_PATIENCE {
                    self.health.rest_until = now + REOPEN_INTERVAL;
                } else {
                    self.end(job, Err(error.with_hint("try again once the device is available")));
                }
            }
            kind => match self.active.get_mut(&job) {
                Some(run)
                    if kind == ErrorKind::OutOfMemory
                        && run.submitted != Submitted::ThisPlan
                        && run.snapshot_of.is_none() =>
                {
                    run.rewind(&mut self.device);
                    run.phase = Phase::Planning;
                    run.channel.send_request(JobRequest::SmallerPlan(error));
                }
                _ => self.end(job, Err(error)),
            },
        }
    }

    /// A slice of some `jobs` failed its proof on a device that lives.
    pub(super) fn disprove(&mut self, jobs: &[u64], seconds: f64, error: &Error) {
        if error.kind() != ErrorKind::ProofFailed || jobs.is_empty() {
            return jobs.iter().for_each(|&job| self.end(job, Err(error.clone())));
        }
        self.lose_confidence(seconds);
        self.health.failed_proofs += 1;
        let seems_ignored = self.health.failed_proofs >= MAX_FAILED_PROOFS;
        let error = &match seems_ignored && !self.device.can_reopen() {
            true => {
                error.clone().with_hint("after repeated faults Metal ignores a queue: pass a new device to `Embedded::replace_device`")
            }
            false => error.clone(),
        };
        if self.splitter.is_off() {
            jobs.iter().for_each(|&job| self.end(job, Err(error.clone())));
        }
        if seems_ignored && self.device.can_reopen() {
            log::warn!(
                "{MAX_FAILED_PROOFS} submissions in a row did not run completely, so the device is reopened"
            );
            self.forget_device();
            for job in self.active.keys().copied().collect::<Vec<_>>() {
                self.go_back(job, error, jobs.contains(&job));
            }
            self.device.abandon(false);
        } else {
            jobs.iter().for_each(|&job| self.go_back(job, error, true));
        }
    }

    /// Voids all that was on the device, which is about to be abandoned.
    fn forget_device(&mut self) {
        self.flights.clear();
        self.dispatched.clear();
        self.residents.lose_all();
        (self.stopwatch, self.health.failed_proofs) = (Stopwatch::default(), 0);
    }

    /// The device is gone, or hung. `caller` is the job whose call found that out.
    pub(super) fn lose(&mut self, cause: &Error, caller: Option<u64>, real: bool) {
        let now = self.device.now();
        let ran = self.flights.front().map_or(0.0, |flight| now - flight.submitted.max(self.last_seen));
        let mut error = self.explain(cause, ran, real);
        // Of jobs that share a submission, running alone will show which one hangs.
        let is_shared = self.flights.front().is_some_and(|flight| flight.parts.len() > 1);
        let suspects: Vec<_> = self.flights.iter().flat_map(InFlight::jobs).chain(caller).collect();
        // A simulated loss strikes the slice that has just been submitted.
        let running = if real { self.flights.front() } else { self.flights.back() };
        running.into_iter().for_each(|flight| self.bans.blame(flight, now));
        let culprit =
            self.flights.front().filter(|_| real).and_then(|flight| self.killed_for_its_length(flight, ran));
        self.forget_device();
        let hung = cause.kind() == ErrorKind::Timeout;
        let too_many = real && self.health.count_loss(now);
        if too_many {
            let rest = self.health.rest_until - now;
            error = error.followed_by(format_args!(
                ". That is {MAX_LOSSES} losses in a minute, so the engine submits nothing for {rest:.0} s"
            ));
        }
        self.lose_confidence(if real { ran } else { 0.0 });
        for job in self.active.keys().copied().collect::<Vec<_>>() {
            match suspects.contains(&job) {
                true if hung && !is_shared || too_many || culprit == Some(job) || self.splitter.is_off() => {
                    self.end(job, Err(error.clone()))
                }
                suspect => self.go_back(job, &error, suspect),
            }
        }
        if too_many || hung {
            let runs = self.active.values().chain(self.waiting.values());
            let leaving: Vec<_> = runs
                .filter(|run| run.channel.status.can_move.load(Ordering::Relaxed))
                .map(|run| run.channel.status.job)
                .collect();
            leaving.into_iter().for_each(|job| self.end(job, Err(error.clone())));
        }
        self.device.abandon(hung);
    }

    /// Takes a job back to the last state that the host knows, or ends it if that has not helped before.
    pub(super) fn go_back(&mut self, job: u64, error: &Error, suspect: bool) {
        let Some(run) = self.active.get_mut(&job) else { return };
        if suspect {
            (run.furthest, run.failures) = (run.channel.status.progress().fraction, run.failures + 1);
        }
        if suspect && run.failures >= MAX_FAILURES {
            let error =
                error.clone().followed_by(format_args!(", and {MAX_FAILURES} attempts made no progress"));
            return self.end(job, Err(error));
        }
        let has_submitted = run.submitted == Submitted::ThisPlan;
        if has_submitted && run.plan.writes_application_buffer() {
            let cause = format!(
                "{}, while the job was changing one of the application's own buffers or textures",
                error.message()
            );
            return self.end(
                job,
                Err(Error::new(ErrorKind::ContentsLost, cause)
                    .with_hint("fill the buffer and start the job again")),
            );
        }
        if has_submitted || matches!(run.phase, Phase::Restoring(_)) {
            let jobs = || vec![(job, Arc::clone(&run.channel.status.name))];
            self.settings.monitor.record(Duration::ZERO, || Span {
                activity: Activity::Recovery,
                name: format!("recovery: {}", error.message()),
                jobs: jobs(),
            });
            log::warn!("{}: {}; recovering", run.plan.name, error.message());
            run.channel.status.recovered();
        }
        if has_submitted {
            run.footprint.written().for_each(|id| self.residents.discard_device_copy(id, &mut self.device));
        }
        run.rewind(&mut self.device);
    }

    /// Says what was running when the device went, and how likely the watchdog is to be the reason.
    fn explain(&self, cause: &Error, ran: f64, real: bool) -> Error {
        let Some(flight) = self.flights.front() else {
            return cause.clone().with_hint("try again");
        };
        let (work, limit) = (flight.describe(), self.settings.watchdog.limit.as_millis());
        let message = format!("{} {:.0} ms into a submission of {work}", cause.message(), ran * 1e3);
        let watchdog = format!("; the system's watchdog kills one that runs past about {limit} ms");
        let (blame, hint) = if !real {
            (String::new(), "try again".into())
        } else if self.splitter.is_off() && cause.kind() == ErrorKind::DeviceLost {
            (watchdog, "turn slicing back on".into())
        } else if ran > SUSPECT_SECONDS && matches!(&flight.parts[..], [only] if only.contents.is_smallest())
        {
            (watchdog, workgroup_is_too_long(flight))
        } else if cause.kind() == ErrorKind::DeviceLost {
            (
                "; the system's watchdog or its driver reset the GPU".into(),
                "try again once the GPU is stable".into(),
            )
        } else {
            (String::new(), "try again once the GPU responds".to_owned())
        };
        Error::new(cause.kind(), message + &blame).with_hint(hint)
    }
}
