//! The CPU twins, and the balance between them and a GPU.
#![cfg(feature = "cpu")]

use std::sync::LazyLock;
use std::time::Duration;

use crate::common;
use crate::common::mixed::{increment_twin, run_checked};
use crate::common::search::{Kind, Table, assert_nearest, score};
use crate::common::sparse::{assert_sparse_product, sparse};
use crate::common::{
    ERROR_BOUND, assert_product, assert_refused, engine, kernel, random, transposed, worst_error,
};
use gpuslice::{DeviceChoice, DeviceKind, Engine, ErrorKind, Fault, Matrix, MatrixView, Metric, Nearest};

fn cpu() -> &'static Engine {
    static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::builder().device("cpu").build().unwrap());
    &ENGINE
}

#[test]
fn the_multiply_is_within_its_bound_at_any_shape_and_stride() {
    for [m, k, n] in
        [[1, 1, 1], [0, 3, 4], [3, 0, 4], [700, 300, 515], [900, 40, 3], [2, 40_000, 5], [300, 17_000, 1]]
    {
        let (a, b, c) = (random(m, k, 1), random(k, n, 2), random(m, n, 3));
        let (turned_a, mut turned_c) = (transposed(&a), transposed(&c));
        assert_product(&cpu().matmul(&a, &b).run().unwrap(), &a, &b);
        let matmul = cpu().matmul(&turned_a, &b).transpose_a().alpha(-2.0).beta(0.5);
        matmul.clone().run_into(turned_c.view_mut().transposed()).unwrap();
        assert!(
            worst_error(&transposed(&turned_c), (-2.0, &a, &b), Some((0.5, &c))) <= ERROR_BOUND,
            "{m} x {k} x {n}"
        );
        assert!(matmul.c(&c).run().unwrap() == transposed(&turned_c));
    }
    let same = |value: f32, rows, columns| MatrixView::strided(vec![value], rows, columns, [0, 0]).unwrap();
    let sum = cpu().matmul(same(0.1, 1, 4_000_000), same(0.7, 4_000_000, 1)).run().unwrap()[(0, 0)];
    assert!((f64::from(sum) / 280_000.0 - 1.0).abs() <= ERROR_BOUND, "{sum}");
}

#[test]
fn the_search_agrees_with_a_float64_one_and_with_the_gpus_tests() {
    use Metric::{Cosine, Dot, Hamming, Hamming2, L1, L2, SqEuclidean};
    let numbers = [L2, SqEuclidean, L1, Cosine, Dot]
        .into_iter()
        .flat_map(|metric| [Kind::F32, Kind::F16, Kind::U8].map(|kind| (metric, kind)));
    for (seed, (metric, kind)) in (0..).zip(numbers.chain([(Hamming, Kind::U8), (Hamming2, Kind::U8)])) {
        let [count, rows, width] =
            [[70, 900, 37], [1, 40_000, 33], [3, 20, 16_384]][(seed as usize + seed as usize / 3) % 3];
        let tables =
            [(count, seed), (rows, !seed)].map(|(rows, seed)| Table::random(rows, width, kind, 999, seed));
        let [queries, train] = tables.each_ref().map(|table| table.descriptors(kind));
        let mask: Vec<_> = (0..count * rows).map(|at| u8::from(at % 7 > 1)).collect();
        let search = || cpu().nearest(&queries, &train).metric(metric).mask(&mask);
        let nearest = search().k(9).run().unwrap();
        let radius = nearest[4].distance;
        for (found, k, radius) in
            [(nearest, 9, None), (search().radius(radius).run().unwrap(), usize::MAX, Some(radius))]
        {
            for (at, (query, mask)) in tables[0].rows().zip(mask.chunks(rows)).enumerate() {
                let scores = tables[1]
                    .rows()
                    .zip(mask)
                    .map(|(row, &allowed)| (allowed != 0).then(|| score(metric, query, row)));
                assert_nearest(metric, found.of(at), &scores.collect::<Vec<_>>(), k, radius);
            }
        }
    }
    // Small whole numbers have exact sums, and many ties.
    let [a, b] =
        [500, 700].map(|rows| Table::random(rows, 20, Kind::U8, 4, rows as u64).descriptors(Kind::U8));
    let cases: [fn(Nearest<'static, Vec<_>>) -> _; 2] =
        [|search| search.k(300), |search| search.ratio(0.95).cross_check()];
    for options in cases {
        let [twin, gpu] = [cpu(), engine()]
            .map(|engine| options(engine.nearest_pairs([(&a, &b), (&b, &a)])).run().unwrap());
        assert!(twin[1].len() > 50 && twin == gpu);
    }
}

#[test]
fn the_sparse_product_is_within_its_bound_with_any_row() {
    let a = sparse((0..300_000).map(|row| if row == 77 { 2_000_000 } else { row % 41 / 3 }), 300_000);
    let (x, y) = (vec![0.7; 300_000], random(300_000, 1, 1).into_values());
    let mut result = y.clone();
    cpu().spmv(&a, &x).alpha(2.0).beta(-1.0).run_into(&mut result).unwrap();
    assert_sparse_product(&result, (2.0, a.triplets(), &x), Some((-1.0, &y)));
    let twice = cpu().spmv(&a, cpu().spmv(&a, &x).run().unwrap()).run().unwrap();
    assert!(cpu().spmv(&a, &x).iterations(2).run().unwrap() == twice);
}

#[test]
fn a_job_on_the_cpu_has_parts_pauses_cancels_and_resumes() {
    let ones = |rows, columns| MatrixView::strided(vec![1.0], rows, columns, [0, 0]).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let matmul = cpu().matmul(ones(1 << 15, 4096), ones(4096, 256)).checkpoint(folder.path());
    let job = matmul.clone().spawn().unwrap();
    job.pause();
    assert!(!job.ends_within(Duration::from_millis(300)));
    job.resume();
    assert!(job.partials().next().unwrap().values.values().iter().all(|&sum| sum == 4096.0));
    job.pause();
    job.cancel();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    let job = matmul.spawn().unwrap();
    let control = job.control();
    assert!(job.wait().unwrap() == Matrix::from_fn(1 << 15, 256, |_, _| 4096.0));
    assert!(control.report().resumed_fraction > 0.0 && control.progress().fraction == 1.0);
}

#[test]
fn jobs_in_the_background_on_every_core_do_not_starve_a_blocking_call() {
    let engine = Engine::builder().device("cpu").build().unwrap();
    let _burns = [(); 64].map(|()| engine.burn(Duration::from_secs(3600)).spawn().unwrap());
    let a = random(600, 600, 1);
    assert_product(&engine.matmul(&a, &a).run().unwrap(), &a, &a);
}

#[test]
fn a_kernel_runs_on_the_cpu_only_with_a_twin() {
    let increment = kernel("increment");
    let chain = |engine: &Engine| engine.chain().in_out("values", &[1_u32, 2]).stage(increment.count([2]));
    assert_eq!(chain(cpu()).twin(increment_twin).run().unwrap().take::<u32>("values").unwrap(), [2, 3]);
    assert_refused(chain(cpu()).run(), "no CPU version was given");
    assert_refused(
        chain(cpu()).twin(|twin| twin.input::<f32>("values").map(drop)).run(),
        "holds u32, not f32",
    );
    assert_refused(chain(cpu()).twin(|_| panic!("a twin")).spawn().unwrap().wait(), "`twin` panicked");
    assert_refused(cpu().upload(&[1.0_f32]), "only the CPU");
    chain(engine()).twin(|_| unreachable!("nothing falls back unasked")).run().unwrap();
}

#[test]
fn mixed_jobs_are_right_on_the_cpu_and_on_all_devices() {
    let all = Engine::builder().device(DeviceChoice::All).build().unwrap();
    assert!(all.devices().len() > 1 && all.devices().last().unwrap().kind == DeviceKind::Cpu);
    for engine in [cpu(), &all] {
        std::thread::scope(|scope| {
            (0..8).for_each(|thread| {
                drop(scope.spawn(move || (0..50).for_each(|job| run_checked(engine, 51 * thread + job))))
            });
        });
    }
    let buffer = all.upload(&[3.0_f32]).unwrap();
    let job = all
        .matmul(MatrixView::new(&buffer, 1, 1).unwrap(), Matrix::from_fn(1, 1, |_, _| 2.0))
        .spawn()
        .unwrap();
    assert_eq!((job.report().device, job.wait().unwrap().values()), (0, &[6.0][..]));
}

#[cfg(feature = "cli")]
#[test]
fn the_command_line_computes_on_the_cpu_without_a_driver() {
    let folder = common::command::Folder::new().with("a.csv", "1,2\n3,4\n").with("x.csv", "1,1");
    for device in ["cpu", "all"] {
        for (command, expected) in [
            ("matmul a.csv a.csv", "7,10\n15,22\n"),
            ("spmv a.csv x.csv", "3\n7\n"),
            ("match x.csv a.csv -k 1", "query,train,distance\n0,0,1\n"),
        ] {
            let mut command = folder.command(&format!("{command} --device {device} --report r.json"));
            let output = command.env("WGPU_BACKEND", "noop").output().unwrap();
            assert_eq!(
                (common::command::stdout(&output).as_str(), &folder.json("r.json")["backend"]),
                (expected, &"cpu".into())
            );
        }
    }
    folder.succeed("demo --device cpu --seconds 1");
}

/// Runs a job on a GPU that fails for good after some slices. Its CPU is busy meanwhile, so the job starts on the GPU.
fn after_a_failure<T, P>(slices: u64, start: impl Fn(&Engine) -> gpuslice::Job<T, P>) -> T {
    let engine = Engine::builder().device("all").memory_limit(4 << 20).build().unwrap();
    // The CPU takes a job without any transfer, which then weighs on its account although it is paused.
    let burn = engine.burn(Duration::from_secs(3600)).spawn().unwrap();
    burn.pause();
    assert_eq!(burn.report().device, engine.devices().len() - 1);
    (0..99).for_each(|later| engine.inject(Fault::CutSlice, slices + later));
    let job = start(&engine);
    let control = job.control();
    let result = job.wait().unwrap();
    assert!(control.report().recoveries > 0 && control.report().device != 0);
    result
}

#[test]
fn a_device_that_fails_for_good_hands_its_jobs_to_the_rest() {
    let (a, b) = (random(3000, 300, 1), random(300, 200, 2));
    let sparse = sparse((0..900_000).map(|row| row % 4), 5000);
    let (x, y) = (random(5000, 1, 1).into_values(), random(900_000, 1, 2).into_values());
    let [queries, train] =
        [900, 2000].map(|rows| Table::random(rows, 20, Kind::U8, 9, rows as u64).descriptors(Kind::U8));
    let search = |engine: &Engine| engine.nearest(&queries, &train).cross_check();
    for slices in [0, 9] {
        assert_product(
            &after_a_failure(slices, |engine| engine.matmul(a.clone(), b.clone()).spawn().unwrap()),
            &a,
            &b,
        );
        let product = after_a_failure(slices, |engine| {
            engine.spmv(&sparse, x.clone()).beta(1.0).y(y.clone()).spawn().unwrap()
        });
        assert_sparse_product(&product, (1.0, sparse.triplets(), &x), Some((1.0, &y)));
        assert!(
            after_a_failure(slices, |engine| search(engine).spawn().unwrap()) == search(cpu()).run().unwrap()
        );
    }
}
