//! What Metal, DX12 or the operating system does to a job, on the simulated GPU.

use super::*;

fn ignoring(can_reopen: bool) -> Traits {
    Traits { faults: vec![(20, Fault::Ignore)], can_reopen, ..Traits::default() }
}

#[test]
fn a_queue_that_is_ignored_is_replaced_and_every_job_ends_well() {
    for count in [1, 3] {
        let mut rig = Rig::new(ignoring(true));
        (0..count).for_each(|_| _ = rig.start(lasting(1.0, &Traits::default())));
        rig.run_until(f64::INFINITY);
        assert!(rig.jobs.iter().all(|job| job.outcome == Some(Ok(()))));
        assert_eq!(rig.scheduler.device.abandoned, 1);
    }
}

#[test]
fn failed_proofs_with_good_ones_between_them_leave_the_device_open() {
    let traits = Traits { faults: (1..10).map(|at| (200 * at, Fault::Cut)).collect(), ..Traits::default() };
    let mut rig = Rig::new(traits.clone());
    let mut plan = Plan::new("the job".into(), 0.0);
    let result = plan.zeros(4, Restore::Recompute);
    for _ in 0..300 {
        plan.stage(stage_lasting(0.1, &traits));
        plan.read(result, true);
    }
    rig.run(plan).unwrap();
    assert_eq!((rig.jobs[0].status.report().recoveries, rig.scheduler.device.abandoned), (9, 0));
}

#[test]
fn an_application_whose_queue_is_ignored_keeps_its_buffers_and_is_told_what_to_do() {
    let mut rig = Rig::new(ignoring(false));
    let error = rig.run(lasting(1.0, &Traits::default())).unwrap_err();
    assert!(
        error.kind() == ErrorKind::ProofFailed && error.hint().unwrap().contains("new device"),
        "{error}"
    );
    assert_eq!(rig.scheduler.device.abandoned, 0);
}

#[test]
fn a_long_compile_in_a_first_dispatch_is_no_hang_but_a_later_hang_is() {
    let traits = Traits {
        compile: 150.0,
        watchdog: f64::INFINITY,
        faults: vec![(500, Fault::Hang)],
        ..Traits::default()
    };
    let mut rig = Rig::new(traits.clone());
    rig.scheduler.settings.first_dispatch_timeout = 3600.0;
    rig.run(lasting(1.0, &traits)).unwrap();
    assert_eq!(rig.run(lasting(20.0, &traits)).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(rig.now() < 200.0, "{}", rig.now());
}

#[test]
fn a_job_waits_for_a_long_compile_that_keeps_a_lost_device_from_reopening() {
    let traits = Traits { held_until: Some(150.0), faults: vec![(20, Fault::Vanish)], ..Traits::default() };
    let mut rig = Rig::new(traits.clone());
    rig.run(lasting(1.0, &traits)).unwrap();
    assert!(rig.now() > 150.0);
}

#[test]
fn a_stop_of_the_process_neither_fails_a_job_nor_slows_it() {
    let run = |stop| {
        let mut rig = Rig::new(Traits { stop, stamps: Stamps::Missing, ..Traits::default() });
        rig.run(lasting(5.0, &Traits::default())).unwrap();
        (rig.now() - stop.1, rig.log().len())
    };
    let (time, slices) = run((f64::INFINITY, 0.0));
    for length in [5.0, 3600.0] {
        let (own_time, own_slices) = run((1.0, length));
        assert!(own_time < time + 0.2 && own_slices < slices + 20, "{own_time} s in {own_slices} slices");
    }
}

#[test]
fn a_smallest_slice_that_metal_kills_is_not_submitted_again() {
    let traits =
        Traits { step: 1.5, faults: (1..99).map(|at| (at, Fault::Cut)).collect(), ..Traits::default() };
    let mut rig = Rig::new(traits.clone());
    let error = rig.run(lasting(1.0, &traits)).unwrap_err();
    assert!(error.hint().unwrap().contains("one workgroup of kernel idle runs too long"), "{error}");
    assert_eq!(rig.log().len(), 1);
}
