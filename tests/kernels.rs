//! A user's kernel gives the bits of one untouched dispatch, at any slice size and on any grid.

use std::sync::LazyLock;

use crate::common::raw::Raw;
use crate::common::{assert_product, engine, engine_with_slices_of, kernel, kernel_text, random, words};
use gpuslice::{Engine, Kernel, Matrix};

static ENGINES: LazyLock<Vec<Engine>> = LazyLock::new(|| {
    let whole = Engine::builder().no_split(true).build().unwrap();
    [0.001, 1.0, 12.0].map(engine_with_slices_of).into_iter().chain([whole]).collect()
});

/// Runs a file's entry points in turn, in plain wgpu and on each engine, and compares every buffer.
/// `groups` has the buffers of each bind group, in the order of their bindings.
fn assert_unchanged(
    file: &str,
    entries: &[(&str, [usize; 3])],
    groups: &[&[(&str, Vec<u32>)]],
) -> Vec<Vec<u32>> {
    let raw = Raw::open(engine().device()).unwrap();
    let buffers: Vec<Vec<_>> =
        groups.iter().map(|group| group.iter().map(|(_, words)| raw.upload(words)).collect()).collect();
    let bound: Vec<Vec<_>> = buffers.iter().map(|group| group.iter().collect()).collect();
    let bound: Vec<_> = bound.iter().map(Vec::as_slice).collect();
    // naga has subgroup operations, but not their directive.
    let text = kernel_text(file).replace("enable subgroups;", "");
    for (entry, grid) in entries {
        raw.run(&[&raw.prepare(&text, entry, &bound, grid.map(|side| side as u32))], 1).unwrap();
    }
    let expected: Vec<Vec<u32>> =
        buffers.iter().flatten().map(|buffer| raw.download(buffer).unwrap()).collect();
    assert!(
        expected.iter().zip(groups.concat()).any(|(after, (_, before))| *after != before),
        "{file} did nothing"
    );

    let (kernel, inputs) = (kernel(file), groups.concat());
    for (engine, in_order) in ENGINES.iter().flat_map(|engine| [(engine, false), (engine, true)]) {
        let stages = entries.iter().map(|(entry, grid)| kernel.workgroups(grid).entry(entry));
        let mut chain =
            engine.chain().repeat(1, stages.map(|stage| if in_order { stage.in_order() } else { stage }));
        for (name, words) in &inputs {
            chain = chain.in_out(name, bytemuck::cast_slice::<_, u8>(words));
        }
        let mut outputs = chain.run().unwrap();
        for ((name, _), expected) in inputs.iter().zip(&expected) {
            assert!(
                outputs.take::<u8>(name).unwrap() == bytemuck::cast_slice::<_, u8>(expected),
                "`{name}` of {file}"
            );
        }
    }
    expected
}

#[test]
fn a_histogram_with_atomics() {
    let after = assert_unchanged(
        "histogram",
        &[("main", [313, 1, 1])],
        &[&[("values", words(20_001)), ("bins", vec![0; 64])]],
    );
    assert_eq!(after[1].iter().sum::<u32>(), 20_001);
}

#[test]
fn a_reduction_with_barriers_an_early_return_and_built_ins_in_a_struct() {
    assert_unchanged(
        "reduction",
        &[("main", [301, 1, 1])],
        &[&[("values", words(301 * 32)), ("sums", vec![0; 301])]],
    );
}

#[test]
fn a_return_from_a_switch_in_a_loop() {
    assert_unchanged("switch_return", &[("main", [10, 1, 1])], &[&[("values", words(80))]]);
}

#[test]
fn a_prefix_sum_in_three_stages() {
    let (entries, values) =
        ([("blocks", [200, 1, 1]), ("offsets", [1, 1, 1]), ("add", [200, 1, 1])], words(200 * 64));
    let after =
        assert_unchanged("scan", &entries, &[&[("values", values.clone()), ("totals", vec![0; 200])]]);
    assert_eq!(after[0][200 * 64 - 1], values.iter().fold(0_u32, |sum, &value| sum.wrapping_add(value)));
}

#[test]
fn a_stencil_in_three_dimensions() {
    let len = 5 * 7 * 6 * 24;
    assert_unchanged(
        "stencil",
        &[("main", [5, 7, 6])],
        &[&[("values", words(len)), ("smoothed", vec![0; len])]],
    );
}

#[test]
fn a_grid_stride_loop() {
    assert_unchanged("grid_stride", &[("main", [97, 1, 1])], &[&[("values", words(50_000))]]);
}

#[test]
fn an_update_in_place() {
    assert_unchanged(
        "increment",
        &[("main", [333, 1, 1]), ("main", [333, 1, 1])],
        &[&[("values", words(333 * 64))]],
    );
}

#[test]
fn all_four_bind_groups_and_names_like_ours() {
    let len = 11 * 13 * 32;
    let groups = [
        [("proof", words(len))],
        [("window", vec![3, 5, 0, 0])],
        [("all", words(38))],
        [("atomicAdd", vec![0; len])],
    ];
    assert_unchanged("four_groups", &[("main", [11, 13, 1])], &groups.each_ref().map(|group| &group[..]));
}

#[test]
fn subgroup_operations_with_their_directive() {
    assert_unchanged("subgroups", &[("main", [150, 1, 1])], &[&[("values", words(150 * 128))]]);
}

#[test]
fn invocations_past_the_count_do_not_run() {
    let naive = format!("{} const N = 1000u;", include_str!("../benches/naive_matmul.wgsl"));
    let (a, b) = (random(1000, 1000, 1), random(1000, 1000, 2));
    let chain = engine().chain().input("a", a.values()).input("b", b.values()).output::<f32>("c", 1_000_000);
    let c = chain
        .stage(Kernel::new("naive", &naive).unwrap().count([1000, 1000]))
        .run()
        .unwrap()
        .take("c")
        .unwrap();
    assert_product(&Matrix::new(c, 1000, 1000).unwrap(), &a, &b);
}

#[test]
fn every_workgroup_of_any_grid_is_visited_exactly_once() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read_write> visits: array<atomic<u32>>;
        @compute @workgroup_size(1)
        fn main(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
            let at = (id.z * grid.y + id.y) * grid.x + id.x;
            atomicAdd(&visits[at / 4u], 1u << (at % 4u * 8u));
        }";
    let kernel = Kernel::new("visit", wgsl).unwrap();
    let small = (1..70).chain([255, 256, 257, 4097, 65_535, 65_536, 131_073]).map(|x| [x, 1, 1]);
    for grid in small.chain([[20_000_000, 1, 1], [3, 70_001, 1], [2, 3, 66_000]]) {
        let total: usize = grid.iter().product();
        let visits = engine()
            .chain()
            .output::<u8>("visits", total.next_multiple_of(4))
            .stage(kernel.workgroups(grid))
            .run();
        let visits = visits.unwrap().take::<u8>("visits").unwrap();
        assert!(visits.iter().enumerate().all(|(at, &count)| count == u8::from(at < total)), "{grid:?}");
    }
}

#[test]
fn a_long_loop_is_right_with_steps_and_without() {
    let (kernel, start) = (kernel("long_loop"), words(20));
    let advance = |&value: &u32| {
        (0..100_000).fold(value, |value: u32, turn| value.wrapping_mul(1_664_525).wrapping_add(turn))
    };
    let expected: Vec<_> = start.iter().map(advance).collect();
    let run = |engine: &Engine, stage| {
        engine.chain().in_out("values", &start).stage(stage).run()?.take::<u32>("values")
    };
    for engine in &ENGINES[1..] {
        assert_eq!(run(engine, kernel.count([20]).entry("stepped").steps(100_000)).unwrap(), expected);
    }
    assert_eq!(run(engine(), kernel.count([20]).entry("whole")).unwrap(), expected);
    // Without slices nothing is suspended, so the loop meets old lavapipe's cap.
    let unsliced = run(&Engine::builder().no_split(true).build().unwrap(), kernel.count([20]).entry("whole"));
    match engine().device().driver.contains("llvmpipe Mesa 22.") {
        true => assert!(unsliced.unwrap_err().message().contains("65,535")),
        false => assert_eq!(unsliced.unwrap(), expected),
    }
}

#[test]
fn a_loop_nest_runs_each_turn_once() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read_write> turns: array<vec4u>;
        fn body(index: vec4u, count: vec4u) {
            turns[((index[0] * count[1] + index[1]) * count[2] + index[2]) * count[3] + index[3]] += index + 1u;
        }";
    let kernel = Kernel::new("nest", wgsl).unwrap();
    for loops in [&[70][..], &[5, 3], &[2, 67, 3], &[3, 1, 5, 7]] {
        let [a, b, c, d] = std::array::from_fn(|at| *loops.get(at).unwrap_or(&1) as u32);
        let turn = |at: u32| [at / (b * c * d), at / (c * d) % b, at / d % c, at % d].map(|index| index + 1);
        let expected: Vec<_> = (0..a * b * c * d).map(turn).chain([[0; 4]; 70]).collect();
        let outputs =
            engine().chain().output::<[u32; 4]>("turns", expected.len()).stage(kernel.loops(loops)).run();
        assert_eq!(outputs.unwrap().take::<[u32; 4]>("turns").unwrap(), expected, "{loops:?}");
    }
}

#[test]
fn overrides_and_uniform_fields_are_set_by_name() {
    let wgsl = "
        struct Params { shift: i32, size: vec3f, turn: mat2x2f, table: array<vec4u, 2> }
        @group(1) @binding(7) var<uniform> params: Params;
        @group(0) @binding(1) var<uniform> scale: f32;
        @group(3) @binding(0) var<storage, read_write> out: array<f32>;
        @id(9) override width: u32;
        override negate = false;
        @compute @workgroup_size(width)
        fn main(@builtin(local_invocation_index) at: u32) {
            let value = array(f32(params.shift), params.size.z, params.turn[1].x, f32(params.table[1].y), scale)[at];
            out[at] = select(value, -value, negate);
        }";
    let stage =
        Kernel::new("set", wgsl).unwrap().workgroups([1]).set("params.size.z", 9.5).set("negate", true);
    let chain =
        engine().chain().output::<f32>("out", 6).set("width", 5).set("scale", 2).set("params.shift", -3);
    let chain = chain.set("params.size", [1.0, 2.0, 3.0]).set("params.turn", [[1, 2], [3, 4]]);
    let outputs = chain.set("params.table", [0, 1, 2, 3, 4, 5, 6, 7]).stage(stage).run();
    assert_eq!(outputs.unwrap().take::<f32>("out").unwrap(), [3.0, -9.5, -3.0, -5.0, -2.0, 0.0]);
}

#[test]
fn a_function_can_take_a_pointer_to_a_part_of_a_variable() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> y: array<u32>;
        struct Pair { first: u32, rest: array<u32, 2> }
        var<private> kept: Pair;
        fn add(to: ptr<function, u32>, value: u32) { *to += value; }
        fn double(number: ptr<private, u32>) { *number *= 2; }
        fn fill(rest: ptr<function, array<u32, 2>>, at: u32) { add(&rest[at], 3); }
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) at: u32) {
            var own: Pair;
            add(&own.first, 1);
            fill(&own.rest, at);
            kept = own;
            double(&kept.rest[1]);
            y[at] = kept.first + 10 * kept.rest[0] + 100 * kept.rest[1];
        }";
    let stage = Kernel::new("parts.wgsl", wgsl).unwrap().workgroups([1]);
    let mut outputs = engine().chain().output::<u32>("y", 2).stage(stage).run().unwrap();
    assert_eq!(outputs.take::<u32>("y").unwrap(), [31, 601]);
}
