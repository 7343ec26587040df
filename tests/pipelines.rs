//! Searches on buffers, and chains in which built-in stages and kernels work together.

use gpuslice::{Buffer, Chain, Component, Descriptors, Engine, Kernel, MatrixView, Metric, Nearest, f16};

use crate::common::{assert_refused, cramped, engine, random, words};

/// The queries and the train set, on the host and in buffers.
fn sets<T: Component>(
    engine: &Engine,
    [queries, rows, width]: [usize; 3],
    value: fn(f32) -> T,
) -> [[Descriptors<'static>; 2]; 2] {
    let values = [(queries, 1), (rows, 2)].map(|(rows, seed)| {
        random(rows, width, seed).into_values().into_iter().map(value).collect::<Vec<_>>()
    });
    [
        values.clone().map(|own| Descriptors::new(own, width).unwrap()),
        values.map(|own| Descriptors::new(engine.upload(own).unwrap(), width).unwrap()),
    ]
}

#[test]
fn descriptors_in_buffers_match_as_those_on_the_host_do() {
    type Options = fn(Nearest<'static>) -> Nearest<'static>;
    let cases: [(_, Options); 5] = [
        (sets(engine(), [70, 900, 32], |value| value), |search| search.k(3)),
        (sets(engine(), [9, 900, 3], |value| value), |search| search.cross_check()),
        (sets(engine(), [9, 300, 3], |value| value), |search| search.radius(0.5)),
        (sets(engine(), [9, 300, 5], f16::from_f32), |search| search.metric(Metric::Cosine)),
        (sets(engine(), [9, 900, 61], |value| (100.0 * value + 100.0) as u8), |search| {
            search.metric(Metric::Hamming).cross_check()
        }),
    ];
    for ([[queries, train], [own_queries, own_train]], options) in cases {
        let expected = options(engine().nearest(&queries, &train)).run().unwrap();
        assert!(!expected.is_empty());
        for (queries, train) in [(&own_queries, &own_train), (&queries, &own_train), (&own_queries, &train)] {
            assert_eq!(options(engine().nearest(queries, train)).run().unwrap(), expected);
        }
    }
}

fn results(engine: &Engine, search: Nearest, len: usize) -> Vec<(u32, f32)> {
    let (indices, distances) = (engine.zeros(len).unwrap(), engine.zeros(len).unwrap());
    search.run_on_device(&indices, &distances).unwrap();
    engine.download(&indices).unwrap().into_iter().zip(engine.download(&distances).unwrap()).collect()
}

fn check_results_on_the_device(engine: &Engine, shape: [usize; 3]) {
    let [[queries, train], [own_queries, own_train]] = sets(engine, shape, |value| value);
    for (metric, radius, missing) in [(Metric::L2, 0.4, f32::INFINITY), (Metric::Dot, 1.2, f32::NEG_INFINITY)]
    {
        let search = |queries, train| engine.nearest(queries, train).metric(metric).k(4).radius(radius);
        let matches = search(&queries, &train).run().unwrap();
        let padded = |query| {
            matches
                .of(query)
                .iter()
                .map(|found| (found.train, found.distance))
                .chain([(u32::MAX, missing); 4])
                .take(4)
        };
        let expected: Vec<_> = (0..shape[0]).flat_map(|query| padded(query as _)).collect();
        assert!(!matches.is_empty());
        for search in [search(&own_queries, &own_train), search(&queries, &train)] {
            assert!(results(engine, search, 4 * shape[0]) == expected, "{metric} at {shape:?}");
        }
    }
}

#[test]
fn results_on_the_device_are_those_on_the_host() {
    check_results_on_the_device(engine(), [300, 3, 4]);
    check_results_on_the_device(cramped(), [700, 30_000, 3]);
    #[cfg(feature = "server")]
    check_results_on_the_device(
        &crate::common::server::Served::new(engine(), 1 << 30).client(),
        [30, 300, 3],
    );
}

#[test]
fn a_value_in_a_buffer_that_would_spoil_a_distance_fails_the_search() {
    let (engine, mut values) = (engine(), vec![1.0_f32; 300 * 5]);
    let (buffer, plain) = (engine.upload(&values).unwrap(), Descriptors::new(values.clone(), 5).unwrap());
    let (set, indices, distances) =
        (Descriptors::new(&buffer, 5).unwrap(), engine.zeros(300).unwrap(), engine.zeros(300).unwrap());
    assert_eq!(engine.nearest(&set, &set).run().unwrap().len(), 300);
    values[5 * 200..5 * 201].fill(1e-20);
    engine.write(&buffer, &values).unwrap();
    assert_refused(
        engine.nearest(&set, &plain).metric(Metric::Cosine).run(),
        "row 200 (counting from 0) of the query set is not zero but",
    );
    (values[5 * 77 + 4], values[5 * 299]) = (f32::NAN, 2e16);
    engine.write(&buffer, &values).unwrap();
    let cause = "row 77 (counting from 0) of the train set has a NaN";
    assert_refused(engine.nearest(&plain, &set).run(), cause);
    assert_refused(
        engine.chain().repeat(3, [engine.nearest(&plain, &set).stage(&indices, &distances)]).run(),
        cause,
    );
    assert_eq!(engine.download(&indices).unwrap_err().kind(), gpuslice::ErrorKind::ContentsLost);

    assert_refused(
        engine.nearest(&plain, &plain).cross_check().run_on_device(&indices, &distances),
        "cannot have a ratio test",
    );
    assert_refused(
        engine.nearest(&plain, &plain).k(2).run_on_device(&indices, &distances),
        "300 queries with a k of 2 need 600",
    );
    assert_refused(plain.clone().add(&set), "cannot be joined");
}

#[test]
fn a_kernel_reads_the_index_of_its_round_even_in_a_long_loop() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> seen: array<u32>;
        @group(0) @binding(1) var<uniform> turns: u32;
        @compute @workgroup_size(1) fn main() {
            for (var turn = 0u; turn < turns; turn++) { seen[round_index] += round_index + 1u; }
        }";
    let stage = Kernel::new("rounds.wgsl", wgsl).unwrap().workgroups([1]);
    for (rounds, turns) in [(3000, 1), (3, 200_000)] {
        let chain = engine().chain().output::<u32>("seen", rounds).set("turns", turns);
        let seen = chain
            .stage(stage.clone())
            .repeat(rounds as u64, [stage.clone()])
            .run()
            .unwrap()
            .take::<u32>("seen")
            .unwrap();
        assert!(seen.into_iter().eq([2].into_iter().chain(2..=rounds as u32).map(|count| count * turns)));
    }
}

#[test]
fn a_compaction_gives_the_next_kernel_its_count() {
    let (engine, values) = (engine(), words(20_000));
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> flags: array<u32>;
        @compute @workgroup_size(64) fn flag(@builtin(global_invocation_id) id: vec3u) { flags[id.x] = x[id.x] % 2u; }
        @compute @workgroup_size(64) fn halve(@builtin(global_invocation_id) id: vec3u) { x[id.x] /= 2u; }";
    let kernel = Kernel::new("odd.wgsl", wgsl).unwrap();
    let (x, flags, count) =
        (engine.upload(&values).unwrap(), engine.zeros(values.len()).unwrap(), engine.zeros(1).unwrap());
    let stages = [
        kernel.count([values.len()]).entry("flag"),
        engine.compact(&x, &flags).stage(&x, &count),
        kernel.count_from("count").entry("halve"),
    ];
    engine
        .chain()
        .input("x", &x)
        .input("flags", &flags)
        .input("count", &count)
        .repeat(1, stages)
        .run()
        .unwrap();
    let odd: Vec<_> = values.iter().filter(|&value| value % 2 == 1).map(|value| value / 2).collect();
    assert!(engine.download(&x).unwrap() == [&odd, &values[odd.len()..]].concat());
}

/// Every kind of built-in stage, most of them in place. Only `seed` decides what its buffers start as.
pub fn mixed_chain(
    engine: &Engine,
    rounds: u64,
    seed: u64,
) -> (Chain<'static>, impl Fn() -> Vec<u32> + use<>) {
    const SIDE: usize = 96;
    let upload = |rows, seed| engine.upload(random(rows, SIDE, seed).into_values()).unwrap();
    let (a, c, keys) = (upload(SIDE, 1), upload(SIDE, seed), engine.upload(words(20_000)).unwrap());
    let (labels, distances, sums) = (engine.zeros(SIDE).unwrap(), engine.zeros(SIDE).unwrap(), upload(1, 3));
    let (view, rows) = (
        |own: &Buffer<f32>| MatrixView::new(own, SIDE, SIDE).unwrap(),
        |own: &Buffer<f32>| Descriptors::new(own, SIDE).unwrap(),
    );
    let wgsl = "@group(0) @binding(0) var<storage, read_write> history: array<u32>;
        @group(0) @binding(1) var<storage, read> labels: array<u32>;
        fn body(index: vec4u, count: vec4u) { history[index.x] = 31u * history[index.x] + labels[index.x] + round_index; }";
    let round = [
        engine.matmul(view(&a), view(&a)).alpha(0.01).beta(0.99).stage(view(&c)),
        engine.nearest(&rows(&c), &rows(&a)).stage(&labels, &distances),
        Kernel::new("history.wgsl", wgsl).unwrap().loops([SIDE]),
        engine.spmv(&crate::common::sparse::sparse([3; SIDE], SIDE), &distances).beta(0.5).stage(&sums),
        engine.scan(&keys).stage(&keys),
        engine.sort(&keys).stage(&keys),
    ];
    let (history, own) = (engine.zeros::<u32>(SIDE).unwrap(), engine.clone());
    let chain = engine.chain().input("history", &history).input("labels", &labels).repeat(rounds, round);
    let floats =
        move |engine: &Engine| [&c, &sums].map(|own| bytemuck::cast_vec(engine.download(own).unwrap()));
    (chain, move || {
        [[&keys, &history].map(|buffer| own.download(buffer).unwrap()), floats(&own)].concat().concat()
    })
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_chain_of_built_in_stages_resumes_again_and_again_to_the_same_bits() {
    use crate::common::app::interrupt;

    // The device on which it is interrupted has no optional features, and those change a multiply's last bits.
    let engine = Engine::builder().optional_kernels(false).build().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (chain, results) = mixed_chain(&engine, 24, 2);
    let clean = chain.run().map(|_| results()).unwrap();
    let start = |engine: &Engine, rounds, seed| {
        let (chain, results) = mixed_chain(engine, rounds, seed);
        chain.checkpoint(folder.path()).spawn().map(|job| (job, results))
    };
    for fraction in [0.1, 0.3, 0.5] {
        assert_eq!(
            interrupt(Engine::builder(), fraction, |engine| start(engine, 24, 2).unwrap().0).kind(),
            gpuslice::ErrorKind::Cancelled
        );
    }
    assert_refused(start(&engine, 24, 3).map(drop), "another job");
    let (job, results) = start(&engine, 24, 2).unwrap();
    assert!(job.report().resumed_fraction > 0.45);
    job.wait().unwrap();
    // What a resumed chain leaves on the device is durable too.
    engine.inject(gpuslice::Fault::DeviceLoss, 0);
    assert!(results() == clean);
}
