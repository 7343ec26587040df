//! Which device will finish a job first. This is pure: the caller tells the time, in seconds.
//!
//! A job's time on a device starts as a guess from its work and its bytes. Each job that ends corrects the
//! guess for its class and size. A device's parts work side by side, and it may share cores with another, so
//! a second correction makes the times of its jobs add up to the time for which it was busy.

use std::collections::HashMap;

use crate::DeviceKind;
use crate::util::{cores, hash};

/// A job leaves the device that is fastest for it only for one that promises to end this much sooner, as a
/// wrong guess about a slow device costs more than a right one gains.
const CAUTION: f64 = 1.3;
/// The most that one job moves a guess. The first of its kind may have waited for a compiler.
const MOST_CORRECTION: f64 = 4.0;
/// The second correction looks back over about this much busy time.
const MEMORY: f64 = 2.0;
/// How long a device that has failed is passed over.
const AVOID_SECONDS: f64 = 60.0;
const MAX_CLASSES: usize = 1 << 12;

/// Where a job can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunsOn {
    /// It uses a buffer that is on one device.
    BufferDevice,
    /// It has no CPU version.
    AnyGpu,
    AnyDevice,
}

/// What a job asks of a device, for the choice among several.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workload {
    /// The same for jobs whose time is the same function of their size.
    pub class: u64,
    /// About as many floating-point operations as take the time of its work, if that is known.
    pub work: Option<f64>,
    /// What must travel to a GPU and back.
    pub bytes: f64,
    pub runs_on: RunsOn,
}

impl Workload {
    /// For a job that should go to the device which is fastest for large work.
    pub const FASTEST_DEVICE: Self =
        Self { class: 0, work: Some(1e11), bytes: 0.0, runs_on: RunsOn::AnyDevice };

    /// For an operation whose time is that of moving its bytes.
    pub fn of_bytes(operation: &str, bytes: usize, runs_on: RunsOn) -> Self {
        Self { class: hash(operation), work: Some(bytes as f64), bytes: bytes as f64, runs_on }
    }
}

/// A job's share of a device's backlog.
#[derive(Clone, Copy, Debug)]
pub(super) struct Booking {
    class: (u64, i32),
    guess: f64,
    seconds: f64,
}

pub(super) struct Account {
    /// The first guess: seconds a job, an operation and a byte, and the delay of a trip to the device.
    costs: [f64; 3],
    latency: f64,
    /// For each class and size, what its guesses are multiplied by.
    factors: HashMap<(u64, i32), f64>,
    /// The jobs that have not ended, and their times.
    jobs: usize,
    backlog: f64,
    /// Decaying sums of the time for which it was busy, and of the times of the jobs that it ended then.
    busy: f64,
    served: f64,
    /// When the first of those sums was brought up to date.
    since: f64,
    failed_at: f64,
}

impl Account {
    pub fn new(kind: DeviceKind) -> Self {
        let cores = cores() as f64;
        let (costs, latency) = match kind {
            DeviceKind::Cpu => ([1e-6, 1.0 / (40e9 * cores), 0.0], 0.0),
            DeviceKind::Software => ([1e-3, 1.0 / (3e9 * cores), 1.0 / 2e9], 1e-3),
            DeviceKind::Discrete => ([40e-6, 1.0 / 10e12, 1.0 / 4e9], 300e-6),
            _ => ([40e-6, 1.0 / 1e12, 1.0 / 4e9], 1e-3),
        };
        Self {
            costs,
            latency,
            factors: HashMap::new(),
            jobs: 0,
            backlog: 0.0,
            busy: 0.0,
            served: 0.0,
            since: 0.0,
            failed_at: f64::NEG_INFINITY,
        }
    }

    pub fn quote(&self, workload: &Workload, now: f64) -> Quote {
        let work = workload.work.unwrap_or(workload.bytes);
        let class = (workload.class, (2.0 * work.max(1.0).log2()) as i32);
        let guess = self.costs[0] + self.costs[1] * work + self.costs[2] * workload.bytes;
        let factor = self.factors.get(&class).copied();
        let seconds = guess * factor.unwrap_or(1.0);
        let pace = if self.served > 0.0 { (self.busy / self.served).clamp(0.25, 4.0) } else { 1.0 };
        Quote {
            booking: Booking { class, guess, seconds },
            alone: self.latency + pace * seconds,
            wait: pace * self.backlog,
            is_trial: workload.work.is_none() && factor.is_none() && self.jobs == 0,
            has_failed: now - self.failed_at < AVOID_SECONDS,
        }
    }

    pub fn book(&mut self, booking: Booking, now: f64) {
        if self.jobs == 0 {
            self.since = now;
        }
        (self.jobs, self.backlog) = (self.jobs + 1, self.backlog + booking.seconds);
    }

    /// A job has left the device. If it ran from start to end there, it took `seconds` of its time.
    pub fn settle(&mut self, booking: Booking, seconds: Option<f64>, now: f64) {
        self.jobs -= 1;
        self.backlog = if self.jobs == 0 { 0.0 } else { self.backlog - booking.seconds };
        let busy = now - std::mem::replace(&mut self.since, now);
        let Some(seconds) = seconds.filter(|&seconds| seconds > 0.0) else { return };
        // A lone job's time is mostly the trip, which is counted apart.
        let busy = if self.jobs == 0 { busy.min(2.0 * seconds) } else { busy };
        let keep = (-busy / MEMORY).exp();
        (self.busy, self.served) = (keep * self.busy + busy, keep * self.served + seconds);
        if self.factors.len() >= MAX_CLASSES {
            self.factors.clear();
        }
        let factor = self.factors.entry(booking.class).or_insert(1.0);
        *factor *=
            (seconds / booking.guess / *factor).sqrt().clamp(1.0 / MOST_CORRECTION, MOST_CORRECTION.sqrt());
    }

    pub fn fail(&mut self, now: f64) {
        self.failed_at = now;
    }
}

/// What a device expects of a job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Quote {
    pub booking: Booking,
    alone: f64,
    wait: f64,
    /// Whether the only way to know is to try.
    is_trial: bool,
    has_failed: bool,
}

/// The best of some devices' quotes.
pub(super) fn best(quotes: &[(usize, Quote)]) -> Option<(usize, Quote)> {
    let fastest =
        quotes.iter().filter(|(_, quote)| !quote.has_failed).map(|(_, quote)| quote.alone).reduce(f64::min);
    let end =
        |quote: &Quote| (quote.wait + quote.alone) * if Some(quote.alone) == fastest { 1.0 } else { CAUTION };
    let rank = |quote: &Quote| (quote.has_failed, !quote.is_trial);
    quotes
        .iter()
        .copied()
        .min_by(|(_, one), (_, other)| rank(one).cmp(&rank(other)).then(end(one).total_cmp(&end(other))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Books jobs of some `works` at once, on a GPU and a CPU whose real times are `real(device, work)`, and
    /// lets each end its own in turn. Returns when each was done.
    fn round(accounts: &mut [Account; 2], works: &[f64], real: fn(usize, f64) -> f64) -> [f64; 2] {
        let mut booked = Vec::new();
        for &work in works {
            let workload =
                Workload { class: 1, work: Some(work), bytes: work / 1e3, runs_on: RunsOn::AnyDevice };
            let (device, quote) = best(&[0, 1].map(|at| (at, accounts[at].quote(&workload, 0.0)))).unwrap();
            accounts[device].book(quote.booking, 0.0);
            booked.push((device, quote.booking, real(device, work)));
        }
        let mut ends = [0.0; 2];
        for (device, booking, seconds) in booked {
            ends[device] += seconds;
            accounts[device].settle(booking, Some(seconds), ends[device]);
        }
        ends
    }

    #[test]
    fn jobs_go_where_they_were_measured_to_be_fast_and_fill_both_devices() {
        type Real = fn(usize, f64) -> f64;
        let usual: Real = |device, work| [1e-4 + work / 2e12, work / 1e11][device];
        let weak_gpu: Real = |device, work| [1e-4 + work / 1e10, work / 1e11][device];
        let mixed: Vec<_> = (0..2000).map(|at| if at % 50 == 0 { 1e10 } else { 1e6 }).collect();
        for (real, works, most) in [
            (usual, &mixed[..], 0.7),
            (usual, &[1e11; 8], 1.0),
            (usual, &[1e5; 999], 1.0),
            (weak_gpu, &mixed, 1.0),
        ] {
            let mut accounts = [DeviceKind::Discrete, DeviceKind::Cpu].map(Account::new);
            let [gpu, cpu] = (0..4).map(|_| round(&mut accounts, works, real)).last().unwrap();
            let [gpu_alone, cpu_alone] =
                [0, 1].map(|device| works.iter().map(|&work| real(device, work)).sum::<f64>());
            assert!(
                gpu.max(cpu) <= most * gpu_alone.min(cpu_alone),
                "{gpu} and {cpu}, against {gpu_alone} or {cpu_alone}"
            );
        }
    }

    #[test]
    fn a_device_that_has_failed_is_passed_over_for_a_while() {
        let [mut gpu, cpu] = [DeviceKind::Discrete, DeviceKind::Cpu].map(Account::new);
        let workload = Workload { class: 1, work: Some(1e15), bytes: 0.0, runs_on: RunsOn::AnyDevice };
        gpu.fail(100.0);
        let chosen = |now| best(&[(0, gpu.quote(&workload, now)), (1, cpu.quote(&workload, now))]).unwrap().0;
        assert_eq!([101.0, 161.0].map(chosen), [1, 0]);
    }
}
