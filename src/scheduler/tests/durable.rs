//! What it costs to keep buffers durable.

use super::*;
use crate::plan::ResidentKind;

static WRITER: LazyLock<Arc<Program>> = LazyLock::new(|| {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: u32; @compute @workgroup_size(1) fn main() { x++; }";
    let options = Options { entry: "main".into(), ..Options::default() };
    let device = DeviceInfo::baseline(DeviceKind::Discrete);
    Arc::new(Program::build(&Source::parse("k", wgsl).unwrap(), &options, &device).unwrap())
});

/// A job of `seconds` that updates the first of these buffers and reads the others. A buffer's id is its size.
fn updating(buffers: &[u64], seconds: f64) -> Plan {
    let mut plan = Plan::new("the job".into(), 0.0);
    let regions: Vec<_> =
        buffers.iter().map(|&id| plan.resident_by_id(id, id, ResidentKind::Durable, false)).collect();
    plan.stage(Stage {
        program: Arc::clone(&WRITER),
        bindings: regions[..1].into(),
        ..stage_lasting(seconds, &Traits::default())
    });
    plan
}

fn rig_with(buffers: &[u64]) -> Rig {
    let mut rig = Rig::new(Traits::default());
    buffers.iter().for_each(|&id| {
        rig.scheduler.handle(Event::Define { resident: id, bytes: id, contents: Arc::new([]) })
    });
    rig
}

/// The share of the device's time since the submission with this number that went to transfers.
fn transfer_share(rig: &Rig, since: usize) -> f64 {
    let time = |is_transfer| {
        rig.log()[since..]
            .iter()
            .filter(|ran| (ran.units == 0) == is_transfer)
            .map(|ran| ran.seconds)
            .sum::<f64>()
    };
    time(true) / time(false)
}

#[test]
fn snapshots_cost_under_a_twentieth_and_bound_a_replay() {
    const STATE: u64 = 10 << 20;
    let mut rig = rig_with(&[STATE]);
    (0..1000).for_each(|_| rig.run(updating(&[STATE], 0.01)).unwrap());
    assert!((0.002..0.05).contains(&transfer_share(&rig, 0)), "{}", transfer_share(&rig, 0));
    let before = rig.now();
    rig.scheduler.handle(Event::Inject(crate::Fault::DeviceLoss, 0));
    rig.run(updating(&[STATE], 0.01)).unwrap();
    assert!(rig.now() - before < 1.5, "{}", rig.now() - before);
}

#[test]
fn a_costly_input_does_not_bring_a_snapshot_after_every_job_that_reads_it() {
    const BUFFERS: [u64; 2] = [4 << 20, 256 << 20];
    let mut rig = rig_with(&BUFFERS);
    rig.run(updating(&BUFFERS[1..], 1.0)).unwrap();
    let since = rig.log().len();
    (0..1000).for_each(|_| rig.run(updating(&BUFFERS, 0.005)).unwrap());
    assert!(transfer_share(&rig, since) < 0.05, "{}", transfer_share(&rig, since));
}

#[test]
fn the_log_of_jobs_with_large_uploads_is_bounded() {
    const STATE: u64 = 1 << 20;
    let mut rig = rig_with(&[STATE]);
    for _ in 0..600 {
        let mut plan = updating(&[STATE], 0.0);
        let to = plan.buffer(1 << 20, Restore::Source);
        plan.upload_shared(to, Arc::new(|_| ()));
        rig.run(plan).unwrap();
        assert!(!rig.scheduler.residents.is_history_full());
    }
}

#[test]
fn beside_a_stream_a_large_buffer_travels_in_small_pieces() {
    const STATE: u64 = 64 << 20;
    let slices_of_transfers = |has_stream: bool| {
        let mut rig = rig_with(&[STATE]);
        if has_stream {
            rig.scheduler.handle(Event::Deadline { budget: std::time::Duration::from_millis(1), is: true });
        }
        let mut plan = Plan::new("the job".into(), 0.0);
        let state = plan.resident_by_id(STATE, STATE, ResidentKind::Durable, false);
        plan.save(state);
        rig.run(plan).unwrap();
        rig.log().len()
    };
    // The buffer goes to the device and back, in pieces of 512 KiB.
    assert!(slices_of_transfers(true) >= 256 && slices_of_transfers(false) < 64);
}

#[test]
fn a_job_ends_only_once_the_other_thread_has_copied_its_snapshot() {
    const STATE: u64 = 64 << 20;
    let (mut rig, (sender, copies)) = (rig_with(&[STATE]), std::sync::mpsc::channel());
    rig.scheduler.settings.helper = WorkerThread::through(move |copy| sender.send(copy).unwrap());
    let mut plan = Plan::new("the job".into(), 0.0);
    let state = plan.resident_by_id(STATE, STATE, ResidentKind::Durable, false);
    plan.save(state);
    rig.start(plan);
    let mut batches = Vec::new();
    while !rig.scheduler.active.is_empty() || batches.is_empty() {
        while rig.scheduler.step(std::time::Duration::MAX) {}
        batches.push(copies.try_iter().map(|copy| copy()).count());
    }
    // The job holds 24 MiB of staging at most, and ends at its first turn after the last chunk has been copied.
    assert!(batches.len() == 4 && batches[3] == 0, "{batches:?}");
}

#[test]
fn a_stream_with_several_buffers_keeps_only_its_last_calls() {
    for buffers in [[2 << 10, 512 << 10, 513 << 10], [1 << 10, 64 << 10, 200 << 10]] {
        let mut rig = rig_with(&buffers);
        let (alive, mut most) = (Arc::new(()), 0);
        for _ in 0..5000 {
            let mut plan = updating(&buffers[..1], 1e-5);
            for id in &buffers[1..] {
                let bindings = vec![plan.resident_by_id(*id, *id, ResidentKind::Durable, false)];
                plan.stage(Stage {
                    program: Arc::clone(&WRITER),
                    bindings,
                    ..stage_lasting(1e-5, &Traits::default())
                });
            }
            let (to, witness) = (plan.buffer(4, Restore::Source), Arc::clone(&alive));
            plan.upload_shared(to, Arc::new(move |_| _ = Arc::clone(&witness)));
            rig.start_at(Priority::RealTime, plan);
            rig.run_until(f64::INFINITY);
            assert!(rig.jobs.pop().unwrap().outcome.unwrap().is_ok());
            most = most.max(Arc::strong_count(&alive));
        }
        assert!(most < 1100, "{most} calls were kept for {buffers:?}");
    }
}
