//! Long loops that are suspended and resumed, with each of the engine's other features.

use std::time::Duration;

use gpuslice::{Chain, Engine, ErrorKind, Kernel, Procedure, Report, Stage};

use crate::common::{engine, kernel};

/// An engine that suspends a loop after a few iterations, in slices that are as short as can be.
fn frugal() -> gpuslice::EngineBuilder {
    Engine::builder().fuel(200).slice_budget(Duration::from_micros(500))
}

fn advanced(value: u32, turns: u32) -> u32 {
    (0..turns).fold(value, |value, turn| value.wrapping_mul(1664525).wrapping_add(turn))
}

/// What `alone` makes of zeros when it runs so many times.
fn expected(len: u32, turns: u32, times: u32) -> Vec<u32> {
    (0..len).map(|at| (0..times).fold(0, |value: u32, _| advanced(value.wrapping_add(at), turns))).collect()
}

fn alone(count: usize) -> Stage {
    kernel("suspended").count([count]).entry("alone")
}

fn chain(engine: &Engine, len: usize, turns: u32) -> Chain<'static> {
    engine.chain().output::<u32>("values", len).set("turns", turns)
}

fn finish(chain: Chain<'static>) -> (Vec<u32>, Report) {
    let job = chain.spawn().unwrap();
    let control = job.control();
    (job.wait().unwrap().take("values").unwrap(), control.report())
}

#[test]
fn a_loop_of_millions_of_iterations_is_right_by_default() {
    let (values, report) = finish(chain(engine(), 13, 3_000_000).stage(alone(13)));
    assert_eq!(values, expected(13, 3_000_000, 1));
    assert!(report.suspensions > 10, "{report:?}");
}

#[test]
fn a_long_loop_with_barriers_and_workgroup_memory_is_right_by_default() {
    let mut ring = [0; 8];
    for _ in 0..100_000 {
        ring = std::array::from_fn(|at| advanced(ring[(at + 1) % 8], (at as u32 + 1) % 8));
    }
    let (values, report) =
        finish(chain(engine(), 16, 100_000).stage(kernel("suspended").workgroups([2]).entry("together")));
    assert_eq!(values, ring.repeat(2));
    assert!(report.suspensions > 10, "{report:?}");
}

#[test]
fn a_workgroup_can_wait_for_an_earlier_one_or_a_later_one() {
    for (count, turns) in [(8, u32::MAX), (3000, u32::MAX), (8, 1), (40, 1), (300, 1)] {
        let chain = engine().chain().output::<u32>("done", count as usize).set("turns", turns);
        let mut outputs =
            chain.stage(kernel("suspended").workgroups([count as usize]).entry("waiting")).run().unwrap();
        let expected = (0..count).map(|at| if turns == 1 { count - at } else { at + 1 });
        assert!(outputs.take::<u32>("done").unwrap().into_iter().eq(expected), "{count} workgroups");
    }
}

#[test]
fn loops_with_subgroup_operations_are_suspended_a_subgroup_at_a_time() {
    let kernel = kernel("suspended_subgroups");
    for (engine, turns) in [(engine().clone(), 200_000), (Engine::builder().fuel(1).build().unwrap(), 20)] {
        for (stage, len) in [
            (kernel.workgroups([2]).entry("voting"), 101),
            (kernel.count([101]).entry("voting"), 101),
            (kernel.count([101]).entry("unproved"), 101),
            (kernel.workgroups([2]).entry("before_a_barrier"), 128),
        ] {
            let (values, report) = finish(chain(&engine, len, turns).stage(stage));
            assert_eq!(values, Vec::from_iter(turns..turns + len as u32));
            assert!(report.suspensions > 10, "{report:?}");
        }
    }
}

#[test]
fn a_counter_near_the_ends_of_its_type_keeps_its_count() {
    let wgsl = "@group(0) @binding(0) var<uniform> turns: u32;
        @group(0) @binding(1) var<storage, read_write> values: array<u32>;
        @compute @workgroup_size(1) fn main() {
            for (var at = 0xffffffffu - turns; at < 0xffffffffu; at++) { values[0]++; }
            for (var at = 0x7fffffffi - i32(turns); at < 0x7fffffffi; at++) { values[1]++; }
            for (var at = -i32(turns) / 2; at < i32(turns) / 2; at++) { values[2]++; }
            for (var at = 0xffffffffu; at < turns; at++) { values[3]++; }
        }";
    let kernel = Kernel::new("ends.wgsl", wgsl).unwrap();
    for fuel in [1, 300, u32::MAX] {
        let engine = Engine::builder().fuel(fuel).build().unwrap();
        assert_eq!(finish(chain(&engine, 4, 50).stage(kernel.workgroups([1]))).0, [50, 50, 50, 0]);
    }
}

#[test]
fn an_endless_loop_lets_other_jobs_run_and_can_be_paused_and_cancelled() {
    let engine = Engine::new().unwrap();
    let endless =
        chain(&engine, 8, 1).stage(kernel("suspended").workgroups([1]).entry("endless")).spawn().unwrap();
    let another =
        || assert_eq!(finish(chain(&engine, 8, 100_000).stage(alone(8))).0, expected(8, 100_000, 1));
    while endless.report().suspensions < 10 {
        assert!(!endless.progress().ended);
        another();
    }
    endless.pause();
    (0..2).for_each(|_| another());
    let suspensions = endless.report().suspensions;
    another();
    assert_eq!(endless.report().suspensions, suspensions);
    endless.resume();
    while endless.report().suspensions == suspensions {
        another();
    }
    endless.cancel();
    assert_eq!(endless.wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn more_workgroups_than_the_pool_has_frames_for_fit_in_a_small_memory_limit() {
    let engine = frugal().memory_limit(4 << 20).build().unwrap();
    let (values, report) = finish(chain(&engine, 40_001, 40).stage(alone(40_001)));
    assert_eq!(values, expected(40_001, 40, 1));
    assert!(report.suspensions > 5000, "{report:?}");
}

#[test]
fn later_stages_and_rounds_wait_for_the_suspended_workgroups() {
    let (engine, increment) = (frugal().build().unwrap(), kernel("increment"));
    let round = || [increment.count([50]), alone(50), increment.count([50])];
    let after =
        |rounds| (0..50).map(move |at| (0..rounds).fold(0, |value: u32, _| advanced(value + 1 + at, 90) + 1));
    assert!(finish(chain(&engine, 50, 90).repeat(20, round())).0.into_iter().eq(after(20)));

    let last = after(7).next().unwrap();
    let tested =
        chain(&engine, 50, 90).repeat_until(20, round(), "values", move |values: &[u32]| values[0] == last);
    assert!(finish(tested).0.into_iter().eq(after(7)));
}

#[test]
fn a_grid_from_a_buffer_and_final_rows_wait_for_them_too() {
    let engine = frugal().build().unwrap();
    let sized = chain(&engine, 1, 4).stage(alone(1)).output::<u32>("more", 70);
    let sized = sized
        .input("size", vec![70_u32])
        .stage(kernel("suspended").count_from("size").entry("alone").bind("values", "more"));
    assert_eq!(sized.run().unwrap().take::<u32>("more").unwrap(), expected(70, 4, 1));

    let job = chain(&engine, 4000, 100).stage(alone(4000).final_rows("values", 1)).spawn().unwrap();
    assert_eq!(job.partials().flat_map(|part| part.values()).collect::<Vec<u32>>(), expected(4000, 100, 1));
    assert!(job.report().suspensions > 0);
}

#[test]
fn an_access_out_of_bounds_after_many_suspensions_is_reported() {
    let stage = kernel("suspended").workgroups([1]).entry("overrunning");
    let error = chain(&frugal().build().unwrap(), 3, u32::MAX).stage(stage).run().unwrap_err();
    assert_eq!(
        error.out_of_bounds().map(|access| (access.array.as_str(), access.index)),
        Some(("values", 3)),
        "{error}"
    );
}

fn assert_calls_are_right(engine: &Engine) {
    let procedure = Procedure::new("advance")
        .output::<u32>("values", 1)
        .set("turns", 200_000)
        .stages_for(|frames| vec![alone(frames)]);
    let mut instance = engine.instantiate(&procedure).unwrap();
    let calls = [9, 3, 20].map(|frames| (instance.call().frames(frames).spawn().unwrap(), frames as u32));
    for (call, frames) in calls {
        let control = call.control();
        assert_eq!(call.wait().unwrap().take::<u32>("values").unwrap(), expected(frames, 200_000, 1));
        assert!(control.report().suspensions > 0);
    }
}

#[test]
fn a_procedures_calls_are_suspended() {
    assert_calls_are_right(engine());
}

#[test]
fn jobs_that_may_share_a_submission_stall_only_themselves() {
    let engine = Engine::builder().fuel(2000).build().unwrap();
    let kernel = kernel("suspended");
    let start = |turns| {
        (chain(&engine, 8, turns).repeat(2, [kernel.count([8]).entry("alone")]).spawn().unwrap(), turns)
    };
    for (job, turns) in (0..200).map(|job| start(if job % 10 == 9 { 5000 } else { 3 })).collect::<Vec<_>>() {
        assert_eq!(job.wait().unwrap().take::<u32>("values").unwrap(), expected(8, turns, 2));
    }
}

#[cfg(feature = "server")]
#[test]
fn a_clients_kernels_are_suspended() {
    let served = crate::common::server::Served::new(engine(), 1 << 30);
    assert_calls_are_right(&served.client());
    let (values, report) = finish(chain(&served.client(), 8, 500_000).stage(alone(8)));
    assert!(values == expected(8, 500_000, 1) && report.suspensions > 0);
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_checkpoint_from_a_paced_device_resumes_in_the_middle_of_a_workgroup() {
    let folder = tempfile::tempdir().unwrap();
    let settings = || Engine::builder().fuel(2000);
    let long = |engine: &Engine| {
        chain(engine, 8, 200_000).stage(alone(8)).checkpoint(gpuslice::Checkpoint::new(folder.path()).keep())
    };
    let whole = finish(chain(&settings().build().unwrap(), 8, 200_000).stage(alone(8))).1.suspensions;

    let gpu = crate::common::app::paced(settings());
    let job = long(gpu.engine()).spawn().unwrap();
    while job.report().suspensions < whole / 2 {
        assert!(!job.progress().ended);
        gpu.frame(Duration::from_millis(1));
        std::thread::sleep(Duration::from_micros(200));
    }
    job.cancel();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);

    let (values, report) = finish(long(gpu.engine()));
    assert_eq!(values, expected(8, 200_000, 1));
    assert_eq!(report.resumed_fraction, 0.0);
    assert!((1..whole * 3 / 4).contains(&report.suspensions), "{} of {whole}", report.suspensions);
}

#[test]
fn a_check_names_the_loops_that_cannot_be_suspended() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> values: array<u32>;
        @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) at: u32) {
            while values[at] > 0u { values[at] /= 2u; }
            for (var turn = 0u; turn < values[at]; turn++) { values[0] += subgroupAdd(turn); }
        }";
    let loops = Kernel::new("k.wgsl", wgsl).unwrap().check(None).unwrap().unsuspended_loops;
    assert_eq!(loops.iter().map(|own| own.line).collect::<Vec<_>>(), [4]);
    assert!(loops[0].reason.contains("subgroup"));
    for (file, entry) in [
        ("suspended", "together"),
        ("suspended_subgroups", "voting"),
        ("suspended_subgroups", "before_a_barrier"),
    ] {
        assert_eq!(kernel(file).check(Some(entry)).unwrap().unsuspended_loops, []);
    }
}

#[test]
fn a_check_names_the_loops_that_some_devices_have_no_means_to_suspend() {
    let reasons = |buffers: usize, words: usize, scalar: &str| {
        let declared: String = (0..buffers)
            .map(|at| format!("@group(0) @binding({at}) var<storage, read_write> b{at}: u32;"))
            .collect();
        let used: String = (0..buffers).map(|at| format!("tile[{at}] = b{at};")).collect();
        let wgsl = format!(
            "{declared} var<workgroup> tile: array<u32, {words}>;
            @compute @workgroup_size(1) fn main() {{ {used} while {scalar}(b0) > 1 {{ b0 = tile[b0]; }} }}"
        );
        let loops = Kernel::new("k.wgsl", &wgsl).unwrap().check(None).unwrap().unsuspended_loops;
        loops.iter().map(|own| format!("{}: {}", own.line, own.reason)).collect::<String>()
    };
    assert_eq!(reasons(6, 8000, "f32"), "");
    assert!(reasons(7, 8000, "f32").starts_with("2: that takes one more storage binding"));
    assert!(reasons(1, 8192, "f32").contains("48 more bytes of workgroup memory"));
    assert!(reasons(1, 8, "f64").contains("64-bit integers"));
}
