//! Stages in a row: repeats, grids from buffers, built-in operations, and partial results.

use std::time::Duration;

use crate::common;
use crate::common::{engine, kernel};
use gpuslice::{ErrorKind, Kernel, MatrixView};

#[test]
fn ten_thousand_tiny_stages_share_submissions() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read> from_: u32;
        @group(0) @binding(1) var<storage, read_write> to: u32;
        @group(0) @binding(2) var<uniform> added: u32;
        @compute @workgroup_size(1) fn main() { to = from_ * 3u + added; }";
    let kernel = Kernel::new("tiny", wgsl).unwrap();
    let stage = |at: u32| {
        let [from, to] = if at.is_multiple_of(2) { ["ping", "pong"] } else { ["pong", "ping"] };
        kernel.workgroups([1]).bind("from_", from).bind("to", to).set("added", at)
    };
    let chain =
        engine().chain().output::<u32>("ping", 1).scratch::<u32>("pong", 1).repeat(1, (0..10_000).map(stage));
    let job = chain.spawn().unwrap();
    let control = job.control();
    let expected = (0..10_000).fold(0_u32, |value, at| value.wrapping_mul(3).wrapping_add(at));
    assert_eq!(job.wait().unwrap().take::<u32>("ping").unwrap(), [expected]);
    assert!(control.report().slice_times.len() < 2500);
}

#[test]
fn sections_repeat_a_number_of_times_or_until_told_to_stop() {
    let add_one = || [kernel("increment").count([1])];
    let run = |most_rounds, limit| {
        let chain = engine().chain().output::<u32>("values", 1).repeat(0, add_one()).repeat(100, add_one());
        let chain = chain.repeat_until(most_rounds, add_one(), "values", |values: &[u32]| values[0] >= limit);
        let mut outputs = chain.repeat(u64::MAX, []).repeat(2, add_one()).run().unwrap();
        (outputs.take::<u32>("values").unwrap()[0], outputs.stopped_after())
    };
    assert_eq!(run(50, 107), (109, Some(7)));
    assert_eq!(run(7, 107), (109, Some(7)));
    assert_eq!(run(5, 107), (107, None));
}

#[test]
fn a_test_that_panics_fails_only_its_job() {
    let chain = engine().chain().output::<u32>("values", 1);
    let panics = |_: &[u32]| std::panic::resume_unwind(Box::new(()));
    let error = chain
        .repeat_until(5, [kernel("increment").count([1])], "values", panics)
        .spawn()
        .unwrap()
        .wait()
        .unwrap_err();
    assert!(error.message().contains("panicked"), "{error}");
}

#[test]
fn a_grid_can_come_from_an_earlier_stage() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read_write> size: u32;
        @compute @workgroup_size(1) fn main() { size = (size * 5u + 3u) % 8u; }";
    let resize = Kernel::new("resize", wgsl).unwrap().workgroups([1]);
    // The sizes are 3, 2, 5, 4, 7, 6, 1 and 0.
    for (stage, scale) in
        [(kernel("increment").count_from("size"), 1), (kernel("increment").workgroups_from("size"), 64)]
    {
        let chain = engine().chain().scratch::<u32>("size", 1).output::<u32>("values", 8 * 64);
        let values = chain.repeat(8, [resize.clone(), stage]).run().unwrap().take::<u32>("values").unwrap();
        assert_eq!(values, (0..8 * 64_u32).map(|at| 7_u32.saturating_sub(at / scale)).collect::<Vec<_>>());
    }
    let chain = engine().chain().input("size", &[70_000_u32, 70_000]).output::<u32>("values", 64);
    let error = chain.stage(kernel("increment").workgroups_from("size")).run().unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidInput && error.message().contains("[70000, 70000, 1]"),
        "{error}"
    );
}

#[test]
fn a_matmul_runs_between_kernels_with_no_readback() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read> product: array<f32>;
        @group(0) @binding(1) var<storage, read_write> pair: array<f32>;
        fn body(index: vec4u, count: vec4u) { pair[index[0]] = product[index[0]]; }";
    let [pair, product] = [[1.0_f32, 0.0]; 2].map(|values| engine().upload(&values).unwrap());
    let column = |buffer| MatrixView::new(buffer, 2, 1).unwrap();
    let fibonacci = MatrixView::new(engine().upload(&[1.0, 1.0, 1.0, 0.0]).unwrap(), 2, 2).unwrap();
    let round = [
        engine().matmul(fibonacci, column(&pair)).stage(column(&product)),
        Kernel::new("copy", wgsl).unwrap().loops([2]),
    ];
    engine().chain().input("pair", &pair).input("product", &product).repeat(20, round).run().unwrap();
    assert_eq!(engine().download(&pair).unwrap(), [10946.0, 6765.0]);
}

#[test]
fn snapshots_show_one_moment_and_the_share_done() {
    let (increment, len) = (kernel("increment"), 1000);
    let round = [increment.count([len]), increment.count([len]).bind("values", "twin")];
    let chain = engine().chain().scratch::<u32>("values", len).scratch::<u32>("twin", len);
    let job = chain.repeat(1 << 30, round).snapshots(Duration::ZERO, &["values"]).spawn().unwrap();
    let snapshots: Vec<_> = job.partials().take(20).collect();
    for (snapshot, next) in snapshots.iter().zip(&snapshots[1..]) {
        let (values, rounds) = (snapshot.values::<u32>(), snapshot.fraction * f64::from(1 << 30));
        assert!(snapshot.range == (0..len) && !snapshot.is_final && snapshot.fraction < next.fraction);
        assert!(
            values.len() == len && values.iter().all(|&value| (f64::from(value) - rounds).abs() <= 1.0),
            "{rounds}"
        );
    }
}

#[test]
fn rows_arrive_as_final_and_cover_the_output() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read_write> image: array<u32>;
        fn body(index: vec4u, count: vec4u) { image[index[0] * count[1] + index[1]] += index[0] * count[1] + index[1]; }
        @compute @workgroup_size(8, 8)
        fn main(@builtin(global_invocation_id) id: vec3u) { body(vec4u(id.y, id.x, 0u, 0u), vec4u(0u, 501u, 0u, 0u)); }";
    let kernel = Kernel::new("rows", wgsl).unwrap();
    for stage in [kernel.count([501, 999]), kernel.loops([999, 501])] {
        let job = engine()
            .chain()
            .output::<u32>("image", 501 * 999)
            .stage(stage.final_rows("image", 501))
            .spawn()
            .unwrap();
        let mut delivered = Vec::new();
        for part in job.partials() {
            assert!(
                part.is_final && part.range.start == delivered.len() && part.range.end % 501 == 0,
                "{part:?}"
            );
            delivered.extend(part.values::<u32>());
        }
        assert!(job.report().partials > 2 && delivered.iter().copied().eq(0..501 * 999));
        assert!(job.wait().unwrap().take::<u32>("image").unwrap() == delivered);
    }
}

#[test]
fn an_empty_grid_runs_nothing() {
    let chain = engine().chain().in_out("values", Vec::<u32>::new()).stage(kernel("increment").count([0]));
    assert!(chain.run().unwrap().take::<u32>("values").unwrap().is_empty());
}

#[test]
fn a_kernel_with_any_number_of_uniforms_runs() {
    for count in 1..7 {
        let declared = (0..count).map(|at| format!("@group(0) @binding({at}) var<uniform> u{at}: u32;\n"));
        let sum: String = (0..count).map(|at| format!(" + u{at}")).collect();
        let main = format!(
            "@group(1) @binding(0) var<storage, read_write> out: array<u32>;
            @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {{ out[id.x] = id.x{sum}; }}"
        );
        let kernel =
            gpuslice::Kernel::new("uniforms.wgsl", &declared.chain([main]).collect::<String>()).unwrap();
        let chain = (0..count).fold(common::engine().chain(), |chain, at| chain.set(&format!("u{at}"), 10));
        let mut outputs = chain.output::<u32>("out", 3).stage(kernel.workgroups([3])).run().unwrap();
        assert_eq!(outputs.take::<u32>("out").unwrap(), [0, 1, 2].map(|id| id + 10 * count));
    }
}

#[test]
fn a_test_for_stopping_can_wait_for_another_job() {
    let engine = gpuslice::Engine::new().unwrap();
    let start = |engine: &gpuslice::Engine| {
        engine.chain().output::<u32>("values", 1).stage(kernel("increment").count([1]))
    };
    let inner = engine.clone();
    let stop = move |values: &[u32]| {
        let other = start(&inner).spawn().unwrap().wait_timeout(std::time::Duration::from_secs(60));
        values[0]
            > other.expect("the other job is stuck behind this one").unwrap().take::<u32>("values").unwrap()
                [0]
                + 2
    };
    let job =
        start(&engine).repeat_until(9, [kernel("increment").count([1])], "values", stop).spawn().unwrap();
    assert_eq!(job.wait().unwrap().stopped_after(), Some(3));
}
