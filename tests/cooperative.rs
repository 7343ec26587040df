//! The kernels for cooperative matrices. They need a device that has those, such as Mesa 26's lavapipe, and
//! `GPUSLICE_OPTIONAL_KERNELS=always`. The other tests of matmul, matching and faults are run that way too.

use gpuslice::{Descriptors, Engine, Job, Matmul, Matrix, MatrixView, Metric, Precision, f16};

use crate::common::{assert_product, engine, engine_with_slices_of, random, worst_error};

/// The result, and how many of the job's kernels have each of some words in their names.
fn finish<T, P, const N: usize>(job: gpuslice::Result<Job<T, P>>, words: [&str; N]) -> (T, [usize; N]) {
    let job = job.unwrap();
    let control = job.control();
    let (result, kernels) = (job.wait().unwrap(), control.report().kernels);
    (result, words.map(|word| kernels.iter().filter(|name| name.contains(word)).count()))
}

#[track_caller]
fn multiply(matmul: Matmul<'static>, kernel: &str) -> Matrix {
    let (product, [count]) = finish(matmul.spawn(), [kernel]);
    assert!(count > 0, "{kernel} did not run");
    product
}

fn plain() -> Engine {
    Engine::builder().optional_kernels(false).build().unwrap()
}

#[test]
#[ignore = "needs cooperative matrices"]
fn badly_scaled_operands_meet_the_bound() {
    let [m, k, n] = [70, 600, 45];
    let (a, b) = (random(m, k, 1), random(k, n, 2));
    type Scale = fn(usize, usize) -> [i32; 2];
    // From a line and a place along K, the powers of two for A and for B.
    let scales: [Scale; 8] = [
        |_, _| [0, 0],
        |_, at| [1, -1].map(|sign| sign * ((at * 11 % 49) as i32 - 24)),
        |_, at| [1, -1].map(|sign| sign * ((at * 11 % 25) as i32 - 12)),
        |_, at| [(at * 11 % 49) as i32 - 24; 2],
        |line, _| [(line * 11 % 49) as i32 - 24; 2],
        |line, at| if line % 9 == 0 && at == 300 { [30, -30] } else { [0, 0] },
        |_, _| [100, -100],
        |_, _| [-50, -50],
    ];
    for scale in scales {
        let a = Matrix::from_fn(m, k, |row, at| a[(row, at)] * 2_f32.powi(scale(row, at)[0]));
        let b = Matrix::from_fn(k, n, |at, column| b[(at, column)] * 2_f32.powi(scale(column, at)[1]));
        assert_product(&multiply(engine().matmul(a.clone(), b.clone()), "split"), &a, &b);
    }
}

/// Operands with tiny values beside large ones. In turn, none, a few, many and all of the elements need repair.
fn awkward([m, k, n]: [usize; 3]) -> Vec<[Matrix; 2]> {
    let (a, b) = (random(m, k, 1), random(k, n, 2));
    let of_a = |value: &dyn Fn(usize, usize) -> f32| Matrix::from_fn(m, k, value);
    let of_b = |value: &dyn Fn(usize, usize) -> f32| Matrix::from_fn(k, n, value);
    let peaked = of_a(&|row, at| if at == row * 7 % k { 1.0 } else { 1e-9 * a[(row, at)] });
    let holes = |every: usize| {
        of_b(&|at, column| if (at * 31 + column * 17) % every == 0 { 0.0 } else { b[(at, column)] })
    };
    let bell = |one: usize, other: usize| (-(one as f32 - other as f32).powi(2) / 60.0).exp().max(1e-15);
    let unit = |at: usize| 2_f32.powi((at * 11 % 49) as i32 - 24);
    vec![
        [of_a(&|row, at| f32::from(row == at)), b.clone()],
        [of_a(&|row, at| (20.0 * a[(row, at)]).exp()), b.clone()],
        [peaked.clone(), holes(101)],
        [peaked, holes(3)],
        [of_a(&bell), of_b(&bell)],
        [
            of_a(&|row, at| (18.0 * a[(row, at)]).exp() * a[(row, at / 2)]),
            of_b(&|at, column| (18.0 * b[(at, column)]).exp()),
        ],
        [of_a(&|row, at| a[(row, at)] * unit(at)), of_b(&|at, column| b[(at, column)] / unit(at))],
    ]
}

#[test]
#[ignore = "needs cooperative matrices"]
fn elements_that_the_split_cannot_give_are_repaired() {
    let transposed =
        |own: &Matrix| Matrix::from_fn(own.columns(), own.rows(), |row, column| own[(column, row)]);
    for [a, b] in awkward([150, 4400, 139]) {
        let product = multiply(engine().matmul(a.clone(), b.clone()), "split");
        assert_product(&product, &a, &b);
        let turned = engine().matmul(transposed(&a), transposed(&b)).transpose_a().transpose_b().alpha(-2.0);
        assert!(
            multiply(turned, "split")
                .values()
                .iter()
                .zip(product.values())
                .all(|(&own, other)| own == -2.0 * other)
        );
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn a_repair_has_the_same_bits_alone_and_among_many() {
    for [a, b] in awkward([150, 250, 139]) {
        let whole = multiply(engine().matmul(a.clone(), b.clone()), "split");
        for row in [0, 77] {
            let alone =
                multiply(engine().matmul(Matrix::from_fn(1, 250, |_, at| a[(row, at)]), b.clone()), "split");
            assert_eq!(alone.values(), &whole.values()[row * 139..][..139]);
        }
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn optional_kernels_can_be_turned_off() {
    let a = random(70, 70, 1);
    let (product, counts) = finish(plain().matmul(a.clone(), a.clone()).spawn(), ["split", "pack"]);
    assert_product(&product, &a, &a);
    assert_eq!(counts, [0, 0]);
}

#[test]
#[ignore = "needs cooperative matrices"]
fn half_precision_rounds_the_operands_and_no_more() {
    let [m, k, n] = [67, 531, 90];
    let (a, b) = (random(m, k, 1), random(k, n, 2));
    let halves =
        |matrix: &Matrix| matrix.values().iter().map(|&value| f16::from_f32(value)).collect::<Vec<_>>();
    let rounded = |matrix: &Matrix| {
        Matrix::from_fn(matrix.rows(), matrix.columns(), |row, column| {
            f16::from_f32(matrix[(row, column)]).into()
        })
    };
    let product = multiply(engine().matmul(a.clone(), b.clone()).precision(Precision::F16), "half");
    assert!((1e-5..1.2e-3).contains(&worst_error(&product, (1.0, &a, &b), None)));
    assert_product(&product, &rounded(&a), &rounded(&b));

    let sliced = engine_with_slices_of(0.01);
    let [left, right] = [&a, &b].map(|own| {
        let values = sliced.upload(halves(own)).unwrap();
        MatrixView::strided_f16(values, own.rows(), own.columns(), [own.columns(), 1]).unwrap()
    });
    assert!(multiply(sliced.matmul(left, right), "half") == product);

    let beyond =
        Matrix::from_fn(m, k, |row, at| if at == 3 { [7e4, -7e4, f32::NAN, 1.0][row.min(3)] } else { 0.0 });
    let ones = Matrix::from_fn(k, n, |_, _| 1.0);
    let product = multiply(engine().matmul(beyond, ones).precision(Precision::F16), "half");
    assert_eq!(format!("{:?}", [0, 1, 2, 3].map(|row| product[(row, 0)])), "[inf, -inf, NaN, 1.0]");
}

#[test]
#[ignore = "needs cooperative matrices"]
fn the_screen_gives_the_plain_answers_and_falls_back_where_it_cannot_prove_them() {
    type Value = fn(&mut fastrand::Rng, usize) -> f32;
    let cases: [(&str, Value, usize, bool); 8] = [
        ("uniform", |rng, _| rng.f32(), 128, false),
        ("offset", |rng, _| 1000.0 + rng.f32(), 61, false),
        ("huge", |rng, _| 1e15 * rng.f32(), 20, false),
        ("wide", |rng, _| rng.u8(..).into(), 200, false),
        ("a few long rows", |rng, row| rng.f32() * if row % 1000 == 999 { 30.0 } else { 1.0 }, 20, false),
        ("far clusters", |rng, row| (row % 2) as f32 * 1e4 + rng.f32(), 20, true),
        ("many equal rows", |rng, _| rng.u8(..2).into(), 5, true),
        ("underflowing", |rng, _| rng.f32() * 1e-18, 20, true),
    ];
    let plain = plain();
    for (name, value, width, falls_back) in cases {
        let mut rng = fastrand::Rng::with_seed(1);
        let [queries, train] = [71, 4301].map(|rows| {
            let values: Vec<_> = (0..rows * width).map(|at| value(&mut rng, at / width)).collect();
            Descriptors::new(values, width).unwrap()
        });
        for k in [2, 40] {
            let search = engine().nearest(&queries, &train).k(k).spawn();
            let (found, [screens, scans @ ..]) =
                finish(search, ["cooperative", "sieve", "tiled", "software", "thin"]);
            assert!(found == plain.nearest(&queries, &train).k(k).run().unwrap(), "{name}");
            assert!(screens == 1 && (k > 2 || (scans != [0; 4]) == falls_back), "{name}: {scans:?}");
        }
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn cosines_dot_products_and_long_rows_are_screened() {
    type Value = fn(&mut fastrand::Rng, usize) -> f32;
    let cases: [(&str, Value, usize, bool); 5] = [
        ("centred", |rng, _| rng.f32() - 0.5, 100, true),
        ("long", |rng, _| rng.f32() - 0.4, 389, true),
        ("of any length", |rng, row| (rng.f32() - 0.5) * 10_f32.powi(row as i32 % 27 - 12), 300, false),
        (
            "with zeros",
            |rng, row| if row % 5 == 0 { 0.0 } else { rng.f32() * if row < 71 { 1.0 } else { -1.0 } },
            100,
            false,
        ),
        ("nearly parallel", |rng, _| 1000.0 + rng.f32(), 100, false),
    ];
    let plain = plain();
    for (name, value, width, is_settled) in cases {
        let mut rng = fastrand::Rng::with_seed(1);
        let [queries, train] = [71, 2301].map(|rows| {
            let values: Vec<_> = (0..rows * width).map(|at| value(&mut rng, at / width)).collect();
            Descriptors::new(values, width).unwrap()
        });
        for metric in [Metric::Cosine, Metric::Dot, Metric::L2] {
            let search = |engine: &Engine| engine.nearest(&queries, &train).metric(metric).k(4).spawn();
            let (found, [screens, scans @ ..]) =
                finish(search(engine()), ["cooperative", "sieve", "tiled", "software", "thin"]);
            assert!(found == search(&plain).unwrap().wait().unwrap(), "{name}, {metric}");
            assert!(screens == 1 && (!is_settled || scans == [0; 4]), "{name}, {metric}: {scans:?}");
        }
    }
}

#[test]
#[ignore = "needs cooperative matrices"]
fn tight_clusters_are_sieved_and_one_that_is_too_large_is_scanned() {
    type ClusterOf = fn(usize) -> usize;
    let cases: [(ClusterOf, bool); 3] =
        [(|row| row % 10, false), (|row| row / 2000, false), (|row| row % 2, true)];
    let plain = plain();
    for (cluster_of, is_scanned) in cases {
        let mut rng = fastrand::Rng::with_seed(1);
        let centres = random(11, 20, 1);
        let [queries, train] = [(41, 487), (20_011, 1)].map(|(rows, stride)| {
            let value = |at: usize| centres[(cluster_of(at / 20 * stride), at % 20)] + 1e-3 * rng.f32();
            Descriptors::new((0..rows * 20).map(value).collect::<Vec<_>>(), 20).unwrap()
        });
        for metric in [Metric::L2, Metric::SqEuclidean, Metric::Cosine, Metric::Dot] {
            let search = |engine: &Engine| engine.nearest(&queries, &train).metric(metric).k(5).spawn();
            let (found, [sieves, tiled, software]) = finish(search(engine()), ["sieve", "tiled", "software"]);
            let scans = tiled + software;
            assert!(found == search(&plain).unwrap().wait().unwrap(), "{metric}");
            assert!(
                metric == Metric::Dot || (sieves, scans) == (1, is_scanned.into()),
                "{metric}: {sieves}, {scans}"
            );
        }
    }
}
