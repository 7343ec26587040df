//! The scheduler and the splitter together, against the simulated GPU.

mod durable;
mod platforms;
mod sharing;

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::health::Health;
use super::simulated::{Fault, Ran, Simulated, Stamps, Traits};
use super::*;
use crate::channel::{Answer, Event, JobChannel, JobRequest, Request, Status, WorkerThread};
use crate::kernel::{Options, Program, Source, Window};
use crate::monitor::Monitor;
use crate::plan::{PlanBuilder, Restore, Stage};
use crate::splitter::{Splitter, Work};
use crate::{DeviceInfo, DeviceKind, ErrorKind, Priority, Result, Timing, Watchdog};

type Plan = PlanBuilder<'static>;

const BUDGET: f64 = 0.012;
const STEPS: u32 = 50;

static KERNEL: LazyLock<Arc<Program>> = LazyLock::new(|| {
    let source = Source::parse("idle.wgsl", "@compute @workgroup_size(1) fn main() {}").unwrap();
    let options = Options { name: "idle".into(), entry: "main".into(), ..Options::default() };
    Arc::new(Program::build(&source, &options, &DeviceInfo::baseline(DeviceKind::Discrete)).unwrap())
});

fn stage(workgroups: u32, steps: u32, wave: u32) -> Stage {
    let (window, work) = (Window::whole([workgroups, 1, 1]), Work::new(99, true));
    Stage { wave, weight: 1.0, ..Stage::new(Arc::clone(&KERNEL), Vec::new(), window, steps, work) }
}

/// A stage that takes about `seconds` at best.
fn stage_lasting(seconds: f64, traits: &Traits) -> Stage {
    let rounds = (seconds / traits.step / f64::from(STEPS)).ceil();
    stage(rounds as u32 * traits.width, STEPS, 4 * traits.width)
}

fn lasting(seconds: f64, traits: &Traits) -> Plan {
    let mut plan = Plan::new("the job".into(), 0.0);
    plan.stage(stage_lasting(seconds, traits));
    plan
}

struct Started {
    status: Arc<Status>,
    requests: Receiver<JobRequest>,
    outcome: Option<Result<()>>,
}

/// A scheduler, and the driver of its jobs.
struct Rig {
    scheduler: Scheduler<Simulated>,
    jobs: Vec<Started>,
}

impl Rig {
    fn new(traits: Traits) -> Self {
        let settings = Settings {
            budget: BUDGET,
            timeout: 30.0,
            first_dispatch_timeout: 30.0,
            memory_limit: 1 << 40,
            paced: false,
            allows_spinning: false,
            helper: WorkerThread::through(|closure| closure()),
            inbox: crate::channel::Inbox::new().0,
            spare_host_memory: Default::default(),
            monitor: Arc::new(Monitor::new(0, &Arc::default(), None, None)),
            watchdog: Watchdog::expected("windows", DeviceKind::Discrete, ""),
        };
        Self { scheduler: Scheduler::new(Simulated::new(traits), settings), jobs: Vec::new() }
    }

    fn start(&mut self, plan: Plan) -> usize {
        self.start_at(Priority::Normal, plan)
    }

    fn start_at(&mut self, priority: Priority, plan: Plan) -> usize {
        self.start_for(0, priority, plan)
    }

    fn start_for(&mut self, owner: u64, priority: Priority, plan: Plan) -> usize {
        let (plan, _) = plan.finish();
        let (status, (send_request, requests)) =
            (Arc::new(Status::new(plan.name.to_string(), priority).owned_by(owner, false)), channel());
        let channel = JobChannel::new(Arc::clone(&status), move |request| drop(send_request.send(request)));
        self.scheduler.handle(Event::Start(Box::new(plan), channel));
        self.jobs.push(Started { status, requests, outcome: None });
        self.jobs.len() - 1
    }

    fn request(&mut self, job: usize, request: Request) {
        self.scheduler.handle(Event::Request { job: self.jobs[job].status.job, request });
    }

    /// Runs until nothing is left to do, or until the simulated clock reaches `deadline`.
    fn run_until(&mut self, deadline: f64) {
        let mut busy = true;
        while busy && self.now() < deadline {
            busy = self.scheduler.step(std::time::Duration::from_millis(20))
                || self.scheduler.rest().map(|rest| self.scheduler.device.sleep(rest)).is_some();
            for started in &mut self.jobs {
                let job = started.status.job;
                for request in started.requests.try_iter() {
                    busy = true;
                    let (attempt, answer) = match request {
                        JobRequest::Fill { attempt, staging, .. } => {
                            drop(staging);
                            (Some(attempt), Answer::Filled)
                        }
                        JobRequest::Test { attempt, .. } => (Some(attempt), Answer::Tested { stop: false }),
                        JobRequest::Drain { attempt, .. } => (attempt, Answer::Drained),
                        JobRequest::Finish(outcome, _) => {
                            started.outcome = Some(outcome);
                            continue;
                        }
                        _ => unreachable!(),
                    };
                    attempt
                        .into_iter()
                        .for_each(|attempt| self.scheduler.handle(Event::Answer { job, attempt, answer }));
                }
            }
        }
    }

    fn run(&mut self, plan: Plan) -> Result<()> {
        let job = self.start(plan);
        self.run_until(f64::INFINITY);
        self.jobs[job].outcome.clone().expect("the job never ended")
    }

    fn now(&self) -> f64 {
        self.scheduler.device.now()
    }

    fn log(&self) -> &[Ran] {
        &self.scheduler.device.log
    }

    fn longest(&self) -> f64 {
        self.log().iter().map(|ran| ran.seconds).fold(0.0, f64::max)
    }

    fn fraction(&self, job: usize) -> f64 {
        self.jobs[job].status.progress().fraction
    }
}

/// Runs a job of 30 s, and checks the two promises of the splitter against the time of one giant dispatch.
fn assert_safe_and_fast(traits: Traits) -> Rig {
    assert_safe_and_reaches(0.9, traits)
}

fn assert_safe_and_reaches(throughput: f64, traits: Traits) -> Rig {
    let mut rig = Rig::new(traits.clone());
    rig.run(lasting(30.0, &traits)).unwrap();
    let best = rig.log().iter().map(|ran| ran.useful).sum::<f64>() + traits.fixed + traits.compile;
    assert!(rig.longest() < 0.25, "a slice of {} s with {traits:?}", rig.longest());
    assert!(
        best / rig.now() >= throughput,
        "{} of the possible throughput with {traits:?}",
        best / rig.now()
    );
    rig
}

#[test]
fn slices_keep_to_the_budget_over_a_ten_thousandfold_range_of_speeds() {
    for step in [3e-3, 3e-4, 3e-5, 3e-6, 3e-7] {
        let rig = assert_safe_and_fast(Traits { step, width: 8, ..Traits::default() });
        let median = rig.jobs[0].status.report().slice_quantile(0.5).as_secs_f64();
        assert!(
            (0.7..1.1).contains(&(median / BUDGET)) && rig.longest() < 1.5 * BUDGET,
            "{median} s at {step}"
        );
    }
}

#[test]
fn a_device_that_slows_fivefold_overruns_only_the_slices_in_flight() {
    let rig = assert_safe_and_fast(Traits { slowdown: (15.0, 5.0), ..Traits::default() });
    assert_eq!(rig.log().iter().filter(|ran| ran.seconds > 1.5 * BUDGET).count(), 2);
}

#[test]
fn a_fixed_cost_above_the_budget_is_amortised() {
    for stamps in [Stamps::Honest, Stamps::Missing] {
        assert_safe_and_fast(Traits { fixed: 0.015, stamps, ..Traits::default() });
    }
}

#[test]
fn slow_work_is_not_mistaken_for_a_slow_round_trip() {
    let rig = assert_safe_and_fast(Traits { step: 0.015, width: 1, ..Traits::default() });
    assert!(rig.longest() < 0.05, "{}", rig.longest());
}

#[test]
fn false_timestamps_give_way_to_the_wall_clock() {
    for stamps in
        [Stamps::Honest, Stamps::Missing, Stamps::Zero, Stamps::Backwards, Stamps::Stale, Stamps::Misscaled]
    {
        let rig = assert_safe_and_fast(Traits { stamps, ..Traits::default() });
        assert!(rig.longest() < 1.5 * BUDGET, "{stamps:?}");
        assert_eq!(rig.jobs[0].status.report().timing == Timing::Timestamps, stamps == Stamps::Honest);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_device_is_sliced_safely_and_kept_busy(
        (step, width, compile) in (-6.0..-2.0_f64, 1..500_u32, 0.0..0.2_f64),
        (fixed, slowdown) in prop_oneof![(0.0..0.001, (1.0..25.0, 1.0..5.0_f64)), (0.008..0.015, Just((f64::INFINITY, 1.0)))],
        stamps in prop::sample::select(vec![Stamps::Honest, Stamps::Missing, Stamps::Zero, Stamps::Backwards]),
    ) {
        // Several handicaps at once cost more than any one.
        assert_safe_and_reaches(0.85, Traits { step: 10_f64.powf(step), width, fixed, compile, slowdown, stamps, ..Traits::default() });
    }
}

#[test]
fn two_slices_are_in_flight_but_none_behind_a_guess() {
    let rig = assert_safe_and_fast(Traits::default());
    let log = rig.log();
    assert_eq!(
        log[..4].iter().map(|ran| (ran.units, ran.behind)).collect::<Vec<_>>(),
        [(1, 0), (4, 0), (16, 0), (64, 0)]
    );
    assert!(log[20..].iter().all(|ran| ran.behind == 1));
}

#[test]
fn the_next_job_starts_from_what_was_learnt() {
    let mut rig = assert_safe_and_fast(Traits::default());
    let before = rig.log().len();
    rig.run(lasting(1.0, &Traits::default())).unwrap();
    assert!(rig.log()[before].seconds > BUDGET / 2.0);
}

#[test]
fn transfers_are_cut_like_any_work() {
    let mut plan = Plan::new("copying".into(), 0.0);
    let [from, to] = [(); 2].map(|()| plan.zeros(1 << 30, Restore::Recompute));
    plan.upload(from, |_| ());
    plan.copy(from, to);
    plan.read(to, true);
    let mut rig = Rig::new(Traits::default());
    rig.run(plan).unwrap();
    assert!(rig.longest() < 1.2 * BUDGET, "{}", rig.longest());
    assert!((2.68..2.9).contains(&rig.now()), "5 GiB at 2 GB/s took {} s", rig.now());
}

#[test]
fn a_paused_job_rests_while_another_runs_and_a_cancelled_one_ends_at_once() {
    let mut rig = Rig::new(Traits::default());
    let [first, second] = [(); 2].map(|()| rig.start(lasting(10.0, &Traits::default())));
    rig.run_until(2.0);
    assert!((rig.fraction(first) / rig.fraction(second) - 1.0).abs() < 0.05);
    rig.request(first, Request::Pause);
    rig.run_until(2.1);
    let paused_at = rig.fraction(first);
    rig.run_until(4.0);
    assert_eq!(rig.fraction(first), paused_at);
    rig.request(second, Request::Cancel);
    rig.run_until(f64::INFINITY);
    assert!(rig.now() < 4.0 + 4.0 * BUDGET);
    assert_eq!(rig.jobs[second].outcome.clone().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    rig.request(first, Request::Resume);
    rig.run_until(f64::INFINITY);
    assert_eq!(rig.jobs[first].outcome, Some(Ok(())));
}

#[test]
fn a_job_survives_a_loss_a_cut_or_a_drop_and_its_budget_grows_back() {
    for fault in [Fault::Lose, Fault::Cut, Fault::Drop] {
        let traits = Traits { faults: vec![(30, fault), (33, fault)], ..Traits::default() };
        let mut rig = Rig::new(traits.clone());
        rig.run(lasting(10.0, &traits)).unwrap();
        assert_eq!(rig.jobs[0].status.report().recoveries, 2);
        assert!(
            rig.log()[60].seconds < 0.3 * BUDGET && rig.log()[rig.log().len() - 3].seconds > 0.9 * BUDGET
        );
    }
}

#[test]
fn a_fault_that_never_stops_is_a_typed_error_and_the_next_job_runs() {
    for (fault, kind, words, tries) in [
        (Fault::Lose, ErrorKind::DeviceLost, "3 losses in a minute", 3),
        (Fault::Cut, ErrorKind::ProofFailed, "5 attempts", 5),
        (Fault::Drop, ErrorKind::ProofFailed, "never finished", 5),
        (Fault::Hang, ErrorKind::Timeout, "stopped answering", 1),
    ] {
        let traits = Traits { faults: (3..3 + tries).map(|at| (at, fault)).collect(), ..Traits::default() };
        let mut rig = Rig::new(traits.clone());
        let error = rig.run(lasting(1.0, &traits)).unwrap_err();
        assert_eq!((error.kind(), rig.log().len()), (kind, 2 + tries));
        assert!(["the job", "idle", words].iter().all(|word| error.message().contains(word)), "{error}");
        rig.run(lasting(1.0, &traits)).unwrap();
        assert_eq!(rig.now() > 60.0, fault == Fault::Lose, "only real losses call for a rest");
    }
}

/// A slow round trip calls for a slice with no work in it, which the faults must strike too.
#[test]
fn every_job_ends_on_a_device_that_fails_for_ever() {
    let faults = [
        (Fault::Lose, ErrorKind::DeviceLost),
        (Fault::Drop, ErrorKind::ProofFailed),
        (Fault::Hang, ErrorKind::Timeout),
        (Fault::Vanish, ErrorKind::NoDevice),
    ];
    for ((fault, kind), first) in faults.into_iter().flat_map(|fault| (1..6).map(move |first| (fault, first)))
    {
        for (fixed, count) in [(50e-6, 1), (50e-6, 3), (0.015, 1), (0.015, 3)] {
            let traits =
                Traits { fixed, faults: (first..100).map(|at| (at, fault)).collect(), ..Traits::default() };
            let mut rig = Rig::new(traits.clone());
            (0..count).for_each(|_| _ = rig.start(lasting(1.0, &traits)));
            rig.run_until(61.0 * f64::from(count) - 30.0);
            let ends: Vec<_> =
                rig.jobs.iter().map(|job| Some(job.outcome.clone()?.unwrap_err().kind())).collect();
            assert_eq!(
                ends,
                vec![Some(kind); count as usize],
                "{fault:?} from {first} on, at {fixed} s a trip"
            );
        }
    }
}

#[test]
fn only_the_job_whose_smallest_slice_is_killed_fails() {
    let mut rig = Rig::new(Traits::default());
    let innocent = rig.start(lasting(5.0, &Traits::default()));
    rig.run_until(1.0);
    let mut plan = Plan::new("the culprit".into(), 0.0);
    let (mut window, work) = (Window::whole([1; 3]), Work::new(7, false));
    // The simulated GPU multiplies a workgroup's time by its origin.
    window.origin[0] = 1_000_000;
    plan.stage(Stage::new(Arc::clone(&KERNEL), Vec::new(), window, 1, work));
    let error = rig.run(plan).unwrap_err();
    assert!(
        error.message().contains("the culprit") && error.hint().unwrap().contains("runs too long"),
        "{error}"
    );
    assert_eq!(rig.jobs[innocent].outcome, Some(Ok(())));
    assert_eq!(rig.log().iter().filter(|ran| ran.seconds > 2.0).count(), 1);
}

#[test]
fn snapshots_take_a_twentieth_of_the_time_at_most_and_bound_what_a_loss_costs() {
    let source = Source::parse(
        "k",
        "@group(0) @binding(0) var<storage, read_write> x: u32; @compute @workgroup_size(1) fn main() { x++; }",
    );
    let options = Options { entry: "main".into(), ..Options::default() };
    let program = Arc::new(
        Program::build(&source.unwrap(), &options, &DeviceInfo::baseline(DeviceKind::Discrete)).unwrap(),
    );
    let time = |faults| {
        let (mut plan, stage) = (Plan::new("the job".into(), 0.0), stage_lasting(60.0, &Traits::default()));
        let bindings = vec![plan.zeros(100 << 20, Restore::Snapshot)];
        plan.stage(Stage { program: Arc::clone(&program), bindings, ..stage });
        let mut rig = Rig::new(Traits { faults, ..Traits::default() });
        rig.run(plan).map(|()| rig.now()).unwrap()
    };
    let clean = time(Vec::new());
    assert!((60.5..63.0).contains(&clean), "{clean}");
    assert!(time(vec![(4000, Fault::Lose)]) < clean + 5.0);
}

#[test]
fn a_job_that_is_not_sliced_keeps_under_metals_limit_on_command_buffers() {
    let (mut rig, mut plan) = (Rig::new(Traits::default()), Plan::new("the job".into(), 0.0));
    (rig.scheduler.splitter, rig.scheduler.health) =
        (Splitter::new(f64::INFINITY), Health::new(f64::INFINITY));
    let between = plan.buffer(4, Restore::Recompute);
    for _ in 0..2500 {
        plan.stage(stage(1, 1, 1));
        plan.clear(between);
    }
    let job = rig.start(plan);
    rig.run_until(f64::INFINITY);
    assert_eq!((&rig.jobs[job].outcome, rig.jobs[job].status.report().slice_times.len()), (&Some(Ok(())), 3));
}
