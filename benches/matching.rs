//! Matching beside torch and OpenCV. The parts are `nearest`, `embeddings`, `cross_check`, `hamming`, `one` and `pairs`.
//!
//! It needs a large GPU, and a `python3` with numpy, torch for CUDA, and opencv-python.

mod common;

use common::peer::{Peer, row};
use common::{Outcome, race_timed, selected, timed};
use gpuslice::{Descriptors, Engine, Match, Metric};

const WIDTH: usize = 128;

fn normal(rows: usize, seed: u64) -> Vec<f32> {
    common::normal(rows * WIDTH, seed)
}

/// Whole numbers up to 255 and mostly small, as SIFT's are.
fn sift_like(rows: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..rows * WIDTH).map(|_| (-30.0 * (1.0 - rng.f32()).ln()).min(255.0).floor()).collect()
}

fn squares(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| (f64::from(a) - f64::from(b)).powi(2)).sum()
}

/// Checks a query's matches against its distance from every row.
fn check(found: &[Match], k: usize, distances: impl Iterator<Item = f64>) {
    let distances: Vec<_> = distances.collect();
    let mut sorted = distances.clone();
    sorted.sort_by(f64::total_cmp);
    assert_eq!(found.len(), k);
    for (found, exact) in found.iter().zip(sorted) {
        let errors =
            [f64::from(found.distance), distances[found.train as usize]].map(|own| (own - exact).abs());
        assert!(errors.iter().all(|&error| error <= 1e-6 * exact), "{found:?} should be at {exact}");
    }
}

fn check_l2(found: &[Match], k: usize, query: &[f32], train: &[f32]) {
    check(found, k, train.chunks(WIDTH).map(|row| squares(query, row).sqrt()));
}

fn nearest(engine: &Engine) -> Outcome {
    for (name, data) in [("normal", normal as fn(_, _) -> _), ("SIFT-like", sift_like)] {
        let values = [data(10_000, 1), data(1_000_000, 2)];
        let (queries, train) = (Descriptors::new(&values[0], WIDTH)?, Descriptors::new(&values[1], WIDTH)?);
        let inputs =
            [("queries", bytemuck::cast_slice(&values[0])), ("train", bytemuck::cast_slice(&values[1]))];
        for k in [2, 100] {
            let search = || engine.nearest(&queries, &train).k(k).run();
            let (found, mut torch) = (search()?, Peer::start("torch_nearest", &[WIDTH, k], &inputs)?);
            for query in [0, 4321, 9999] {
                check_l2(found.of(query), k, &values[0][query * WIDTH..][..WIDTH], &values[1]);
            }
            // torch's own rounding reorders a few, so only the rows at each rank are held to the same distance.
            for (own, other) in found.iter().zip(torch.result::<u32>()?) {
                let square = squares(
                    &values[0][own.query as usize * WIDTH..][..WIDTH],
                    &values[1][other as usize * WIDTH..],
                );
                assert!(
                    (square.sqrt() / f64::from(own.distance) - 1.0).abs() < 1e-5,
                    "{own:?}: torch has {other}"
                );
            }
            let times = race_timed(7, [&mut || timed(search), &mut || torch.run()])?;
            row(&format!("{k} nearest, 10,000 x 1M x 128, {name}"), "torch f32", times, "");
        }
    }
    Ok(())
}

/// The metrics and the widths of embeddings, beside the scan that has no screen.
fn embeddings(engine: &Engine) -> Outcome {
    let (plain, values) =
        (Engine::builder().optional_kernels(false).build()?, common::random(384_000_000, 1));
    for (metric, rows, width) in [
        (Metric::Cosine, 1_000_000, 128),
        (Metric::Cosine, 1_000_000, 384),
        (Metric::Dot, 500_000, 768),
        (Metric::Cosine, 250_000, 1536),
    ] {
        let queries = Descriptors::new(common::random(10_000 * width, 2), width)?;
        let train = Descriptors::new(&values[..rows * width], width)?;
        let search = |engine: &Engine| engine.nearest(&queries, &train).metric(metric).k(10).run();
        assert!(search(engine)? == search(&plain)?);
        let times = race_timed(3, [&mut || timed(|| search(engine)), &mut || timed(|| search(&plain))])?;
        let [ours, unscreened] = times.map(|seconds| seconds * 1e3);
        println!(
            "{metric}, 10 nearest, 10,000 x {rows} x {width}: {ours:.1} ms; without the screen {unscreened:.1} ms"
        );
    }
    Ok(())
}

/// It runs on lavapipe too.
fn cross_check(engine: &Engine) -> Outcome {
    let (queries, train) =
        (Descriptors::new(sift_like(64, 1), WIDTH)?, Descriptors::new(sift_like(200_000, 2), WIDTH)?);
    let search = || engine.nearest(&queries, &train);
    let back = engine.nearest(&train, &queries).run()?;
    let mutual = search().run()?.into_iter().filter(|own| back[own.train as usize].train == own.query);
    assert!(mutual.eq(search().cross_check().run()?));
    let [checked, plain] =
        race_timed(5, [&mut || timed(|| search().cross_check().run()), &mut || timed(|| search().run())])?;
    println!(
        "64 x 200,000 x 128: {:.1} ms, and {:.2} times that with a cross-check",
        plain * 1e3,
        checked / plain
    );
    Ok(())
}

fn hamming(engine: &Engine) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(1);
    let values = [100_000, 1_000_000].map(|rows| (0..32 * rows).map(|_| rng.u8(..)).collect::<Vec<_>>());
    let (queries, train) = (Descriptors::new(&values[0], 32)?, Descriptors::new(&values[1], 32)?);
    let search = || engine.nearest(&queries, &train).metric(Metric::Hamming).k(2).run();
    let found = search()?;
    for (at, query) in values[0].chunks(32).enumerate().step_by(9_999) {
        let bits = |row: &[u8]| query.iter().zip(row).map(|(a, b)| f64::from((a ^ b).count_ones())).sum();
        check(found.of(at), 2, values[1].chunks(32).map(bits));
    }
    let [seconds] = race_timed(5, [&mut || timed(search)])?;
    println!(
        "Hamming, 100,000 x 1M x 32 bytes: {:.0} ms, {:.0} G distances/s",
        seconds * 1e3,
        100.0 / seconds
    );
    Ok(())
}

fn one(engine: &Engine) -> Outcome {
    let values = [common::random(WIDTH, 1), common::random(10_000_000 * WIDTH, 2)];
    let (query, train) = (Descriptors::new(&values[0], WIDTH)?, Descriptors::new(&values[1], WIDTH)?);
    let search = || engine.nearest(&query, &train).k(2).run();
    check_l2(&search()?, 2, &values[0], &values[1]);
    let bytes = size_of_val(&values[1][..]);
    let mut torch = Peer::start("torch_copy", &[bytes], &[])?;
    let [ours, copy] = race_timed(21, [&mut || timed(search), &mut || torch.run()])?;
    // A copy moves each byte twice.
    let note = format!("{:.0} GB/s", bytes as f64 / ours / 1e9);
    row("one query, 10M x 128", "a copy's bandwidth", [ours, copy / 2.0], &note);
    Ok(())
}

/// Every image has a noisy copy of a quarter of one scene.
fn pairs(engine: &Engine) -> Outcome {
    const ROWS: usize = 8000;
    const SAMPLE: usize = 5;
    let (scene, mut values) = (sift_like(ROWS, 0), sift_like(100 * ROWS, 1));
    for (at, value) in values.iter_mut().enumerate().filter(|(at, _)| (at / WIDTH).is_multiple_of(4)) {
        *value = (scene[at % scene.len()] + *value / 4.0).floor();
    }
    // New descriptors each time, so that checking and uploading them counts.
    let search = || {
        let images = values.chunks(ROWS * WIDTH).map(|image| Descriptors::new(image, WIDTH));
        let images = images.collect::<Result<Vec<_>, _>>()?;
        let pairs = (0..100).flat_map(|a| (a + 1..100).map(move |b| (a, b)));
        engine.nearest_pairs(pairs.map(|(a, b)| (&images[a], &images[b]))).ratio(0.8).run()
    };
    let sample = bytemuck::cast_slice(&values[..(SAMPLE + 1) * ROWS * WIDTH]);
    let (found, mut opencv) =
        (search()?, Peer::start("opencv_pairs", &[ROWS, SAMPLE], &[("images", sample)])?);
    let sampled: Vec<_> = found[..SAMPLE].iter().flatten().map(|found| [found.query, found.train]).collect();
    assert!(sampled.len() >= SAMPLE * ROWS / 4 && sampled == opencv.result::<[u32; 2]>()?);
    let [ours, theirs] = race_timed(3, [&mut || timed(search), &mut || opencv.run()])?;
    let each = [ours / found.len() as f64, theirs / SAMPLE as f64].map(|seconds| seconds * 1e3);
    println!(
        "4,950 pairs of 8,000 x 128 from the host: {ours:.2} s, {:.2} ms a pair; OpenCV {:.0} ms",
        each[0], each[1]
    );
    Ok(())
}

fn main() -> Outcome {
    env_logger::init();
    let engine = Engine::new()?;
    println!("{}", engine.device().name);
    type Part = fn(&Engine) -> Outcome;
    let parts: [(_, Part); 6] = [
        ("nearest", nearest),
        ("embeddings", embeddings),
        ("cross_check", cross_check),
        ("hamming", hamming),
        ("one", one),
        ("pairs", pairs),
    ];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part(&engine))
}
