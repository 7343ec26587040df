//! Many jobs on one simulated GPU: fairness, priorities, shared submissions, frames and deadlines.

use std::time::Duration;

use super::*;

/// A job of one workgroup, with a small clear and a small readback.
fn tiny() -> Plan {
    let mut plan = Plan::new("tiny".into(), 0.0);
    let to = plan.buffer(64, Restore::Source);
    plan.clear(to);
    plan.stage(stage(1, 1, 1)).work.key = 7;
    plan.read(to, true);
    plan
}

impl Rig {
    fn seconds(&self, job: usize) -> f64 {
        self.jobs[job].status.spent().as_secs_f64()
    }

    /// The time from a new tiny job's start to its end.
    fn latency(&mut self, priority: Priority) -> f64 {
        let (job, started) = (self.start_at(priority, tiny()), self.now());
        while self.jobs[job].outcome.is_none() {
            self.run_until(self.now() + 1e-6);
        }
        self.now() - started
    }
}

#[test]
fn equal_jobs_get_equal_time_whenever_they_start_and_whatever_their_slices_cost() {
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    rig.start(lasting(1000.0, &traits));
    rig.run_until(5.0);
    for key in 1..16 {
        let mut plan = Plan::new("the job".into(), 0.0);
        // The simulated GPU multiplies a step's cost by this.
        let stage = plan.stage(stage_lasting(1000.0, &traits));
        (stage.work.key, stage.window.origin[0]) = (100 + u64::from(key), key);
        rig.start(plan);
    }
    let before = rig.seconds(0);
    rig.run_until(21.0);
    let times: Vec<_> = (0..16).map(|job| rig.seconds(job) - if job == 0 { before } else { 0.0 }).collect();
    assert!(times.iter().all(|time| (0.95..1.05).contains(time)), "{times:?}");
}

#[test]
fn priorities_share_time_by_their_weights_and_the_background_still_advances() {
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    let jobs = Priority::ALL.map(|priority| rig.start_at(priority, lasting(1000.0, &traits)));
    rig.run_until(273.0);
    let shares = jobs.map(|job| rig.seconds(job) / rig.jobs[job].status.priority.weight());
    assert!(shares.iter().all(|share| (0.9..1.1).contains(share)), "{shares:?}");
}

#[test]
fn a_flood_of_new_jobs_starves_no_background_job() {
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    let background = rig.start_at(Priority::Background, lasting(1000.0, &traits));
    let mut times = vec![0.0];
    for second in [10.0, 20.0, 30.0] {
        while rig.now() < second {
            rig.jobs.retain(|job| job.outcome.is_none());
            (rig.jobs.len()..41).for_each(|_| _ = rig.start(lasting(0.02, &traits)));
            rig.run_until(rig.now() + 0.01);
        }
        times.push(rig.seconds(background));
    }
    assert!(times.windows(2).all(|pair| (0.005..0.1).contains(&(pair[1] - pair[0]))), "{times:?}");
}

#[test]
fn a_tiny_job_waits_for_no_more_than_the_slices_in_flight() {
    for (long_jobs, priority) in [(1, Priority::Normal), (40, Priority::RealTime)] {
        let mut rig = Rig::new(Traits::default());
        (0..long_jobs).for_each(|_| _ = rig.start(lasting(1000.0, &Traits::default())));
        rig.run_until(1.0);
        let latencies: Vec<_> = (0..50).map(|_| rig.latency(priority)).collect();
        assert!(latencies.iter().all(|&latency| latency < 2.2 * BUDGET), "{latencies:?}");
    }
}

#[test]
fn small_jobs_share_submissions_within_the_budget_and_all_survive_a_failed_one() {
    for (step, faults) in [(1e-5, vec![]), (2e-3, vec![]), (1e-5, vec![(6, Fault::Cut), (200, Fault::Lose)])]
    {
        let mut rig = Rig::new(Traits { step, faults, ..Traits::default() });
        (0..2000).for_each(|_| _ = rig.start(tiny()));
        rig.run_until(f64::INFINITY);
        assert!(rig.jobs.iter().all(|job| job.outcome == Some(Ok(()))));
        assert!(
            rig.log().len() < 550 && rig.longest() < 1.1 * BUDGET,
            "{} up to {}",
            rig.log().len(),
            rig.longest()
        );
    }
}

#[test]
fn real_time_jobs_share_submissions_in_smaller_groups() {
    for (priority, most) in [(Priority::Normal, 96), (Priority::RealTime, 32)] {
        let mut rig = Rig::new(Traits { step: 1e-5, ..Traits::default() });
        (0..500).for_each(|_| _ = rig.start_at(priority, tiny()));
        rig.run_until(f64::INFINITY);
        assert_eq!(rig.log().iter().map(|ran| ran.units).max(), Some(most));
    }
}

#[test]
fn a_first_use_compile_does_not_keep_small_jobs_from_sharing() {
    let mut rig = Rig::new(Traits { step: 1e-5, compile: 3e-3, ..Traits::default() });
    (0..2000).for_each(|_| _ = rig.start(tiny()));
    rig.run_until(f64::INFINITY);
    assert!(rig.log().len() < 40, "{}", rig.log().len());
}

#[test]
fn a_job_that_waits_for_memory_is_not_overtaken_for_ever() {
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    rig.scheduler.settings.memory_limit = 4 << 20;
    let holding = |bytes| {
        let mut plan = lasting(0.05, &traits);
        plan.zeros(bytes, Restore::Recompute);
        plan
    };
    rig.start(holding(1 << 20));
    rig.run_until(0.01);
    let large = rig.start_at(Priority::Background, holding(3 << 20));
    while rig.jobs[large].outcome.is_none() {
        assert!(rig.now() < 2.0);
        rig.start(holding(1 << 20));
        rig.run_until(rig.now() + 0.02);
    }
}

#[test]
fn frames_bound_all_the_work_in_flight_and_nothing_runs_between_them() {
    const FRAME: f64 = 0.004;
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    (rig.scheduler.settings.paced, rig.scheduler.splitter) = (true, Splitter::strict(BUDGET));
    (0..3).for_each(|_| _ = rig.start(lasting(1000.0, &traits)));
    let mut loads = Vec::new();
    for _ in 0..200 {
        (0..5).for_each(|_| _ = rig.start(tiny()));
        let (before, (done, _)) = (rig.log().len(), channel());
        rig.scheduler.handle(Event::Frame {
            budget: Duration::from_secs_f64(FRAME),
            thread: std::thread::current().id(),
            done,
        });
        let submitted = rig.log().len();
        rig.run_until(f64::INFINITY);
        assert_eq!(rig.log().len(), submitted);
        loads.push(rig.log()[before..].iter().map(|ran| ran.seconds).sum::<f64>());
    }
    assert!(loads.iter().all(|&load| load < 1.15 * FRAME), "{loads:?}");
    assert!(loads[100..].iter().sum::<f64>() > 80.0 * FRAME, "{loads:?}");
}

#[test]
fn slices_shrink_while_a_stream_has_a_deadline_and_then_grow_back() {
    let (mut rig, budget) = (Rig::new(Traits::default()), Duration::from_millis(2));
    rig.start(lasting(1000.0, &Traits::default()));
    rig.run_until(1.0);
    let mut longest_after = |is, until| {
        rig.scheduler.handle(Event::Deadline { budget, is });
        let before = rig.log().len();
        rig.run_until(until);
        rig.log()[before..].iter().map(|ran| ran.seconds).fold(0.0, f64::max)
    };
    assert!(longest_after(true, 2.0) < 0.0022 && longest_after(false, 3.0) > 0.9 * BUDGET);
}

#[test]
fn a_client_with_hundreds_of_jobs_gets_no_more_time_than_one_with_one() {
    let (mut rig, traits) = (Rig::new(Traits::default()), Traits::default());
    for owner in [1; 256].into_iter().chain([2]) {
        rig.start_for(owner, Priority::Normal, lasting(1000.0, &traits));
    }
    for second in 1..10 {
        let before = rig.seconds(256);
        rig.run_until(second.into());
        assert!((0.4..0.6).contains(&(rig.seconds(256) - before)), "{}", rig.seconds(256) - before);
    }
}
