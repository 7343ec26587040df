//! A job's running record, which the scheduler writes and any thread may read.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::steering::Steering;
use super::{Priority, Progress, Report, Timing, Watchers};
use crate::Error;
use crate::plan::Plan;
use crate::splitter::Reading;
use crate::util::{lock, unique_id};

/// The rate behind the time left looks back over about this many seconds.
const RATE_MEMORY: f64 = 3.0;

/// A slice that has been proved. Times are seconds on the scheduler's clock.
pub(crate) struct Proved {
    pub submitted: f64,
    pub seen: f64,
    pub reading: Reading,
    pub computed: bool,
    /// The seconds of the device or of its scheduler, whichever is more, that count as this job's.
    pub charge: f64,
    /// The share of the job that is done with it.
    pub fraction: f64,
}

pub(crate) struct Status {
    pub job: u64,
    pub name: Arc<str>,
    pub priority: Priority,
    /// The client of a server that it is for, or 0. One client's jobs together get the time of one.
    pub owner: u64,
    /// Whether the engine has started it by itself, to validate a kernel or to take a snapshot. Injected faults
    /// spare such a job, so that they strike the caller's.
    pub is_internal: bool,
    pub steering: Steering,
    /// Whether another device would take it over, so that it need not wait for its own to rest.
    pub can_move: AtomicBool,
    /// Whether it may outlive its engine.
    pub is_detached: AtomicBool,
    /// They are woken when its progress changes.
    pub watchers: Watchers,
    started: Instant,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    kernels: Vec<String>,
    device: usize,
    /// The time of its slices, and its part of that and of the scheduler's.
    spent: Duration,
    charged: f64,
    /// The time of the slices that ran kernels.
    computing: Duration,
    fraction: f64,
    paused: bool,
    /// The times of the last slices, how many there have been, and the longest.
    slices: VecDeque<Duration>,
    count: u64,
    longest: Duration,
    /// Compute slices timed by timestamps, less those timed by the wall clock.
    timestamp_lead: i64,
    first_submitted: Option<f64>,
    last_seen: f64,
    /// When progress was last made, unless there has been a pause since.
    last_advance: Option<f64>,
    /// Decaying sums of progress and of the time that it took.
    recent: (f64, f64),
    parts: u64,
    first_part: Option<Duration>,
    peak_bytes: u64,
    recoveries: u64,
    suspensions: u64,
    resumed: f64,
    failure: Option<Error>,
    wall: Option<Duration>,
}

impl Record {
    /// What is done before the first slice has come from a checkpoint.
    fn start_from(&mut self, fraction: f64) {
        if self.slices.is_empty() {
            (self.resumed, self.fraction) = (fraction, fraction);
        }
    }
}

impl Status {
    pub fn owned_by(self, owner: u64, is_internal: bool) -> Self {
        Self { owner, is_internal, ..self }
    }

    pub fn new(name: String, priority: Priority) -> Self {
        let (steering, can_move, is_detached, record) = Default::default();
        Self {
            job: unique_id(),
            name: name.into(),
            priority,
            owner: 0,
            is_internal: false,
            steering,
            can_move,
            is_detached,
            watchers: Watchers::default(),
            started: Instant::now(),
            record,
        }
    }

    pub fn moved_to(&self, device: usize) {
        let mut record = lock(&self.record);
        (record.device, record.last_advance) = (device, None);
    }

    pub fn spent(&self) -> Duration {
        lock(&self.record).spent
    }

    /// The time of its kernels, unless a recovery has spoilt that.
    pub fn computing(&self) -> Option<Duration> {
        let record = lock(&self.record);
        (record.recoveries == 0).then_some(record.computing)
    }

    pub fn device_time(&self) -> Duration {
        Duration::from_secs_f64(lock(&self.record).charged)
    }

    /// A turn on the CPU has just taken the job from one fraction to another.
    pub fn computed(&self, length: Duration, [before, fraction]: [f64; 2]) {
        lock(&self.record).start_from(before);
        let (seen, seconds) = (self.started.elapsed().as_secs_f64(), length.as_secs_f64());
        let reading = Reading { seconds, from_timestamps: false };
        self.proved(&Proved {
            submitted: seen - seconds,
            seen,
            reading,
            computed: true,
            charge: 0.0,
            fraction,
        });
    }

    pub fn will_run(&self, plan: &Plan) {
        let mut record = lock(&self.record);
        record.start_from(plan.progress_at(&plan.start.cursor));
        let kernels = &mut record.kernels;
        for program in &plan.programs {
            if !kernels.contains(&program.name) {
                kernels.push(program.name.clone());
            }
        }
    }

    pub fn proved(&self, slice: &Proved) {
        let mut record = lock(&self.record);
        let length = Duration::from_secs_f64(slice.reading.seconds);
        if record.slices.len() == Report::KEPT_SLICES {
            record.slices.pop_front();
        }
        record.slices.push_back(length);
        (record.count, record.longest) = (record.count + 1, record.longest.max(length));
        (record.spent, record.charged) = (record.spent + length, record.charged + slice.charge);
        // Each device has a clock of its own.
        let seen = self.started.elapsed().as_secs_f64();
        record.first_submitted.get_or_insert(seen - (slice.seen - slice.submitted));
        record.last_seen = seen;
        if slice.computed {
            record.computing += length;
            record.timestamp_lead += if slice.reading.from_timestamps { 1 } else { -1 };
        }
        if slice.fraction > record.fraction {
            // The first advance comes after uploads and a compile, and says nothing about the rate.
            if let Some(before) = record.last_advance {
                let time = slice.seen - before;
                let keep = (-time / RATE_MEMORY).exp();
                record.recent = (
                    record.recent.0 * keep + slice.fraction - record.fraction,
                    record.recent.1 * keep + time,
                );
            }
            record.last_advance = (!record.paused).then_some(slice.seen);
            record.fraction = slice.fraction.min(1.0);
            drop(record);
            self.watchers.wake();
        }
    }

    /// A server has said how far the job is.
    #[cfg(feature = "server")]
    pub fn told(&self, fraction: f64, time_left: Option<Duration>) {
        let mut record = lock(&self.record);
        record.fraction = fraction.clamp(0.0, 1.0);
        record.recent = time_left.map_or((0.0, 0.0), |left| (1.0 - record.fraction, left.as_secs_f64()));
        drop(record);
        self.watchers.wake();
    }

    /// Takes a server's report of what its device did.
    #[cfg(feature = "server")]
    pub fn adopt(&self, report: Report) {
        let record = &mut *lock(&self.record);
        (record.device, record.kernels, record.slices) =
            (report.device, report.kernels, report.slice_times.into());
        (record.count, record.longest) = (report.slices, report.longest_slice);
        (record.first_submitted, record.last_seen) = (Some(0.0), report.compute.as_secs_f64());
        (record.recoveries, record.peak_bytes) = (report.recoveries, report.peak_device_bytes);
        record.suspensions = report.suspensions;
        record.timestamp_lead = (report.timing == Timing::Timestamps).into();
    }

    pub fn holds(&self, device_bytes: u64) {
        let mut record = lock(&self.record);
        record.peak_bytes = record.peak_bytes.max(device_bytes);
    }

    pub fn set_paused(&self, paused: bool) {
        let mut record = lock(&self.record);
        (record.paused, record.last_advance) = (paused, None);
        drop(record);
        self.watchers.wake();
    }

    pub fn suspended(&self, workgroups: u32) {
        lock(&self.record).suspensions += u64::from(workgroups);
    }

    pub fn recovered(&self) {
        lock(&self.record).recoveries += 1;
    }

    pub fn fail(&self, error: Error) {
        lock(&self.record).failure = Some(error);
    }

    /// How the job's driver has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        lock(&self.record).failure.clone()
    }

    pub fn delivered(&self) {
        let mut record = lock(&self.record);
        record.parts += 1;
        record.first_part.get_or_insert_with(|| self.started.elapsed());
    }

    pub fn ended(&self, well: bool) {
        let mut record = lock(&self.record);
        record.wall = Some(self.started.elapsed());
        if well {
            record.fraction = 1.0;
            // The last part is the end.
            record.parts = record.parts.saturating_sub(1);
        }
    }

    pub fn progress(&self) -> Progress {
        let record = lock(&self.record);
        let (done, time) = record.recent;
        let estimate = Duration::try_from_secs_f64((1.0 - record.fraction) * time / done).ok();
        Progress {
            fraction: record.fraction,
            elapsed: record.wall.unwrap_or_else(|| self.started.elapsed()),
            time_left: if record.wall.is_some() { Some(Duration::ZERO) } else { estimate },
            paused: record.paused && record.wall.is_none(),
            ended: record.wall.is_some(),
        }
    }

    pub fn report(&self) -> Report {
        let record = lock(&self.record);
        let compute = record.first_submitted.map_or(0.0, |first| record.last_seen - first);
        Report {
            device: record.device,
            kernels: record.kernels.clone(),
            timing: if record.timestamp_lead > 0 { Timing::Timestamps } else { Timing::Wall },
            slices: record.count,
            slice_times: record.slices.iter().copied().collect(),
            longest_slice: record.longest,
            compute: Duration::from_secs_f64(compute.max(0.0)),
            wall: record.wall.unwrap_or_else(|| self.started.elapsed()),
            partials: record.parts,
            first_partial: record.first_part.filter(|_| record.parts > 0),
            recoveries: record.recoveries,
            suspensions: record.suspensions,
            resumed_fraction: record.resumed,
            peak_device_bytes: record.peak_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn only_the_last_slices_are_kept_but_all_are_counted() {
        let status = Status::new(String::new(), Priority::Normal);
        for seconds in std::iter::once(9.0).chain([1.0; Report::KEPT_SLICES]) {
            status.computed(Duration::from_secs_f64(seconds), [0.0; 2]);
        }
        let report = status.report();
        assert_eq!((report.slices, report.slice_quantile(1.0).as_secs()), (65_537, 9));
        assert!(report.slice_times == [Duration::from_secs(1); Report::KEPT_SLICES]);
    }

    #[test]
    fn time_left_ignores_the_compile_and_a_pause() {
        let status = Status::new(String::new(), Priority::Normal);
        let advance = |seen, fraction| {
            let reading = Reading { seconds: 0.01, from_timestamps: false };
            status.proved(&Proved { submitted: 0.0, seen, reading, computed: true, charge: 0.0, fraction });
        };
        advance(5.0, 0.1);
        assert_eq!(status.progress().time_left, None);
        advance(6.0, 0.2);
        status.set_paused(true);
        status.set_paused(false);
        advance(100.0, 0.3);
        advance(101.0, 0.4);
        assert_abs_diff_eq!(status.progress().time_left.unwrap().as_secs_f64(), 6.0, epsilon = 1e-6);
    }
}
