//! Callers' own procedures.

use std::time::Duration;

use crate::common::{assert_refused, engine};
use gpuslice::{Engine, ErrorKind, Fault, Instance, Kernel, Procedure, SavedState};

/// Mixes each input into a table in an order that matters, so a block lost, repeated or moved shows.
fn mixer(table: usize) -> Procedure {
    let wgsl = "
        struct Call { start: u32, frames: u32 }
        @group(0) @binding(0) var<uniform> call: Call;
        @group(0) @binding(1) var<uniform> factor: u32;
        @group(0) @binding(2) var<storage, read> x: array<u32>;
        @group(0) @binding(3) var<storage, read_write> y: array<vec2u>;
        @group(0) @binding(4) var<storage, read_write> table: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) {
            table[id.x] = table[id.x] * factor + x[id.x];
            y[id.x] = vec2u(table[id.x], call.start + call.frames);
        }";
    let kernel = Kernel::new("mixer.wgsl", wgsl).unwrap();
    let ports =
        Procedure::new("mixer").input::<u32>("x", 1).output::<u32>("y", 2).state("table", vec![1_u32; table]);
    ports.set("factor", 3).stages_for(move |frames| vec![kernel.count([frames])])
}

fn mix(instance: &mut Instance, x: u32) -> gpuslice::Result<Vec<u32>> {
    instance.call().input("x", &[x]).run()?.take("y")
}

#[test]
fn calls_keep_their_order_and_settings_through_any_fault_with_a_small_state_or_a_large() {
    let faults = [Fault::DeviceLoss, Fault::CutSlice, Fault::DroppedTransfer];
    for (table, fault) in [4, 100_000].into_iter().flat_map(|table| faults.map(|fault| (table, fault))) {
        let engine = Engine::new().unwrap();
        let mut instances = [(); 3].map(|()| engine.instantiate(&mixer(table)).unwrap());
        [0, 7, 60, 61, 75, 200, 330].into_iter().for_each(|after| engine.inject(fault, after));
        let (mut calls, mut expected) = (Vec::new(), [1_u32; 3]);
        for turn in 0..450_u32 {
            let (which, factor) = (turn as usize % 3, 3 + 2 * (turn % 5));
            instances[which].set("factor", factor).unwrap();
            expected[which] = expected[which].wrapping_mul(factor).wrapping_add(turn);
            calls.push((
                instances[which].call().input("x", &[turn, 0]).spawn().unwrap(),
                [expected[which], 2 * (turn / 3 + 1)],
            ));
        }
        let mut recoveries = 0;
        for (call, expected) in calls {
            let control = call.control();
            assert_eq!(call.wait().unwrap().take::<u32>("y").unwrap()[..2], expected, "{fault:?}, {table}");
            recoveries += control.report().recoveries;
        }
        assert!(recoveries > 2);
        assert_eq!(
            instances.each_mut().map(|instance| instance.save().unwrap().get::<u32>("table").unwrap()[0]),
            expected
        );
    }
}

/// The lengths are on both sides of the most that travels with a call's uniforms.
#[test]
fn a_call_sees_just_its_own_input_of_any_length_whether_or_not_a_kernel_writes_it() {
    for (access, variable, change) in
        [("read", "x", ""), ("read_write", "x", "x[at] = 0;"), ("read_write", "v", "v[at] = 0;")]
    {
        let wgsl = format!(
            "@group(0) @binding(0) var<storage, {access}> {variable}: array<u32>;
            @group(0) @binding(1) var<storage, read_write> y: array<vec2u>;
            @compute @workgroup_size(1) fn main() {{
                y[0].y = arrayLength(&{variable});
                for (var at = 0u; at < y[0].y; at++) {{ y[0].x += {variable}[at]; {change} }}
            }}"
        );
        let stage = Kernel::new("sum.wgsl", &wgsl).unwrap().workgroups([1]).bind(variable, "x");
        let procedure = Procedure::new("sum").input::<u32>("x", 1).output::<u32>("y", 2).stage(stage);
        let mut instance = engine().instantiate(&procedure).unwrap();
        for length in [1025_u32, 1024, 1023, 5, 4, 3, 1, 1] {
            let mut outputs = instance.call().input("x", &vec![3_u32; length as usize]).run().unwrap();
            assert_eq!(outputs.take::<u32>("y").unwrap()[..2], [3 * length, length], "{access}");
        }
    }
}

#[test]
fn calls_on_different_instances_share_submissions() {
    let engine = Engine::new().unwrap();
    let procedure = mixer(4);
    let mut instances = [(); 12].map(|()| engine.instantiate(&procedure).unwrap());
    engine.start_trace();
    let calls: Vec<_> =
        (0..600).map(|turn| instances[turn % 12].call().input("x", &[0_u32]).spawn().unwrap()).collect();
    calls.into_iter().for_each(|call| drop(call.wait().unwrap()));
    let mut trace = Vec::new();
    engine.stop_trace().write(&mut trace).unwrap();
    assert!(String::from_utf8(trace).unwrap().contains("small jobs"));
}

/// The larger state has a shadow on the device, and a snapshot may be on its way when it is restored.
#[test]
fn a_state_that_is_restored_in_place_survives_a_loss() {
    for table in [1, 100_000] {
        let engine = Engine::new().unwrap().priority(gpuslice::Priority::RealTime);
        let mut instance = engine.instantiate(&mixer(table)).unwrap();
        assert_eq!(mix(&mut instance, 4).unwrap(), [7, 1]);
        let saved = instance.save().unwrap();
        for loses_device in [false, true, false] {
            instance.reset().unwrap();
            assert_eq!(mix(&mut instance, 5).unwrap(), [8, 1]);
            instance.restore(&saved).unwrap();
            assert_eq!(mix(&mut instance, 1).unwrap(), [22, 2]);
            if loses_device {
                engine.inject(Fault::DeviceLoss, 0);
            }
            assert_eq!(mix(&mut instance, 2).unwrap(), [68, 3]);
        }
    }
}

#[test]
fn a_cancelled_call_fails_the_later_ones_until_a_state_is_restored() {
    let mut instance = engine().instantiate(&mixer(4)).unwrap();
    assert_eq!(mix(&mut instance, 1).unwrap(), [4, 1]);
    let mut saved = instance.save().unwrap();
    // The pause keeps a later call waiting, so that it is cancelled before its turn.
    let calls: [_; 200] = std::array::from_fn(|at| {
        let call = instance.call().input("x", &[0_u32]).spawn().unwrap();
        if at < 160 {
            call.pause();
        }
        call
    });
    calls[160].cancel();
    assert!(calls[160].ends_within(Duration::MAX));
    calls.iter().for_each(gpuslice::Job::resume);
    let kinds = calls.map(|call| call.wait().err().map(|error| error.kind()));
    assert_eq!(
        [kinds[159], kinds[160], kinds[161], kinds[199]],
        [None, Some(ErrorKind::Cancelled), Some(ErrorKind::ContentsLost), Some(ErrorKind::ContentsLost)]
    );
    saved.set("table", &[10_u32; 4]).unwrap();
    instance.restore(&saved).unwrap();
    assert_eq!(mix(&mut instance, 2).unwrap(), [32, 2]);
}

#[test]
fn bad_calls_and_states_are_refused_and_change_nothing() {
    let (engine, pairs) =
        (Engine::new().unwrap(), Procedure::biquads(&[[1.0, 0.0, 0.0, 1.0, 0.0, 0.0]], 2).unwrap());
    engine.register(mixer(4)).unwrap();
    assert_refused(engine.register(mixer(5)), "registered already");
    assert_refused(engine.procedure("other"), "there are `mixer`");
    assert_refused(engine.instantiate(&mixer(4).state("spare", vec![0_u32]).set("nothing", 1)), "`nothing`");
    let mut instance = engine.instantiate(&engine.procedure("mixer").unwrap()).unwrap();
    assert_refused(instance.call().run(), "no input `x`");
    assert_refused(instance.call().input("z", &[1_u32]).run(), "has no input `z`; it has `x`");
    assert_refused(instance.call().input("x", &[1.0_f32]).run(), "holds u32, not f32");
    assert_refused(
        engine.instantiate(&pairs).unwrap().call().input("input", &[0.0_f32; 3]).run(),
        "not 2 frames of 2",
    );
    assert_refused(instance.set("fcator", 3), "`fcator`");
    instance.set("factor", -1).unwrap();
    assert_refused(mix(&mut instance, 1), "cannot hold -1");
    instance.set("factor", 3).unwrap();

    let saved = |procedure| engine.instantiate(procedure).unwrap().save().unwrap();
    assert_refused(instance.restore(&saved(&pairs)), "saved from `biquads`, and this is `mixer`");
    let larger = mixer(5);
    assert_refused(instance.restore(&saved(&larger)), "has 20 bytes, and this instance's has 16");
    let bytes = instance.save().unwrap().to_bytes();
    assert_refused(SavedState::from_bytes(&bytes[..bytes.len() - 1]), "damaged");
    assert!(instance.call().input::<u32>("x", &[]).run().unwrap().take::<u32>("y").unwrap().is_empty());
    assert_eq!(mix(&mut instance, 1).unwrap(), [4, 1]);
}

#[cfg(feature = "cpu")]
#[test]
fn a_call_that_finds_the_queue_full_changes_nothing_on_the_cpu() {
    let engine =
        Engine::builder().device("cpu").queue_limit(1).build().unwrap().when_full(gpuslice::WhenFull::Refuse);
    let mut instance = engine.instantiate(&Procedure::fir(&[1.0], 1, 1).unwrap()).unwrap();
    let burn = engine.burn(Duration::from_secs(3600)).spawn().unwrap();
    assert_eq!(instance.call().input("input", &[1.0_f32]).spawn().unwrap_err().kind(), ErrorKind::QueueFull);
    burn.cancel();
    burn.wait().unwrap_err();
    assert_eq!(instance.save().unwrap().frames(), 0);
}

/// Calls of 100,000 bytes make a snapshot of this state due after 170 of them at most.
#[test]
fn real_time_calls_leave_a_large_snapshot_to_other_jobs_and_recover_from_it() {
    for fault in [Fault::DeviceLoss, Fault::CutSlice, Fault::DroppedTransfer] {
        let engine = Engine::new().unwrap().priority(gpuslice::Priority::RealTime);
        let procedure = mixer(100_000).input::<u8>("ballast", 100_000);
        let ballast = Kernel::new(
            "ballast.wgsl",
            "@group(0) @binding(0) var<storage> ballast: array<u32>; @compute @workgroup_size(1) fn main() {}",
        );
        let mut instance = engine.instantiate(&procedure.stage(ballast.unwrap().workgroups([1]))).unwrap();
        let (mut expected, mut recoveries, mut peaks) = (1_u32, 0, Vec::new());
        engine.start_trace();
        for turn in 0..400_u32 {
            if turn % 61 == 20 {
                engine.inject(fault, 0);
            }
            let call =
                instance.call().input("x", &[turn]).input("ballast", &[0_u8; 100_000]).spawn().unwrap();
            let control = call.control();
            expected = expected.wrapping_mul(3).wrapping_add(turn);
            assert_eq!(call.wait().unwrap().take::<u32>("y").unwrap(), [expected, turn + 1], "{fault:?}");
            let report = control.report();
            recoveries += report.recoveries;
            peaks.push(report.peak_device_bytes);
        }
        let mut trace = Vec::new();
        engine.stop_trace().write(&mut trace).unwrap();
        assert!(recoveries > 0 && String::from_utf8(trace).unwrap().matches("a snapshot").count() > 4);
        // A call that moved the state would hold it twice, and only one that restores it may.
        assert!(peaks.iter().filter(|&&bytes| bytes > 800_000).count() <= 8, "{peaks:?}");
    }
}
