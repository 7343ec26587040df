//! Matching beside FlashLib, torch and OpenCV. The parts are `flashlib`, `sentences`, `nearest`, `cross_check`, `hamming`, `one` and `pairs`.
//!
//! It needs a large GPU, and a `python3` with numpy, torch for CUDA, flashlib, sentence-transformers and opencv-python.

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
    common::generate(rows * WIDTH, seed, |rng| (-30.0 * (1.0 - rng.f32()).ln()).min(255.0).floor())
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
        assert!(
            errors.iter().all(|&error| error <= 2e-6 * exact.abs().max(1.0)),
            "{found:?} should be at {exact}"
        );
    }
}

fn check_l2(found: &[Match], k: usize, query: &[f32], train: &[f32]) {
    check(found, k, train.chunks(WIDTH).map(|row| squares(query, row).sqrt()));
}

fn nearest(engine: &Engine) -> Outcome {
    for (name, data, k) in [("normal", normal as fn(_, _) -> _, 2), ("SIFT-like", sift_like, 100)] {
        let values = [data(10_000, 1), data(1_000_000, 2)];
        let (queries, train) = (Descriptors::new(&values[0], WIDTH)?, Descriptors::new(&values[1], WIDTH)?);
        let inputs =
            [("queries", bytemuck::cast_slice(&values[0])), ("train", bytemuck::cast_slice(&values[1]))];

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
    Ok(())
}

fn distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
    match metric {
        Metric::Cosine => 1.0 - dot(a, b) / (dot(a, a) * dot(b, b)).sqrt(),
        Metric::Dot => -dot(a, b),
        _ => squares(a, b).sqrt(),
    }
}

/// FlashLib has only L2, in f16 here. For a cosine it is given the rows' directions. The rows of a dot product have one length.
fn race_flashlib(
    engine: &Engine,
    work: &str,
    values: [&[f32]; 2],
    (width, metric, k): (usize, Metric, usize),
) -> Outcome {
    let (queries, train) = (Descriptors::new(values[0], width)?, Descriptors::new(values[1], width)?);
    let search = || engine.nearest(&queries, &train).metric(metric).k(k).run();
    let found = search()?;
    for query in [0, queries.len() - 1] {
        let mut own = found.of(query).to_vec();
        own.iter_mut().filter(|_| metric == Metric::Dot).for_each(|own| own.distance = -own.distance);
        check(
            &own,
            k,
            values[1].chunks(width).map(|row| distance(metric, &values[0][query * width..][..width], row)),
        );
    }
    let inputs = [("queries", bytemuck::cast_slice(values[0])), ("train", bytemuck::cast_slice(values[1]))];
    let mut peer = Peer::start("flashlib_nearest", &[width, k, (metric == Metric::Cosine).into()], &inputs)?;
    let theirs = peer.result::<u32>()?;
    let recalled =
        found.iter().filter(|own| theirs[own.query as usize * k..][..k].contains(&own.train)).count();
    let rounds = if queries.len() * train.len() > 1 << 30 { 7 } else { 31 };
    let times = race_timed(rounds, [&mut || timed(search), &mut || peer.run()])?;
    row(
        work,
        "FlashLib f16",
        times,
        &format!("exact, against a recall of {:.3}", recalled as f64 / found.len() as f64),
    );
    Ok(())
}

fn flashlib(engine: &Engine) -> Outcome {
    use Metric::{Cosine, Dot, L2};
    let mut values = [common::normal(10_000 * 1536, 1), common::normal(384_000_000, 2)];
    let race = |values: &[Vec<f32>; 2], [queries, rows, width]: [usize; 3], metric, k, name: &str| {
        let count = |count: usize| match count {
            1_000_000 => "1M".into(),
            1000.. => format!("{},{:03}", count / 1000, count % 1000),
            _ => count.to_string(),
        };
        let work = format!("{k} nearest by {metric}, {} x {} x {width}{name}", count(queries), count(rows));
        race_flashlib(
            engine,
            &work,
            [&values[0][..queries * width], &values[1][..rows * width]],
            (width, metric, k),
        )
    };
    for (shape, metric, k) in [
        ([10_000, 1_000_000, 128], L2, 2),
        ([100_000, 1_000_000, 3], L2, 8),
        ([8000, 8000, 128], L2, 2),
        ([32, 1_000_000, 384], L2, 10),
        ([10_000, 1_000_000, 128], Cosine, 10),
        ([10_000, 1_000_000, 384], Cosine, 10),
        ([10_000, 250_000, 1536], Cosine, 10),
    ] {
        race(&values, shape, metric, k, "")?;
    }
    for row in values.iter_mut().flat_map(|own| own.chunks_exact_mut(768)) {
        let length = row.iter().map(|value| value * value).sum::<f32>().sqrt();
        row.iter_mut().for_each(|value| *value /= length);
    }
    race(&values, [10_000, 500_000, 768], Dot, 10, "")?;
    // The rows now differ by about 0.04 in each value, and the centres by 1.
    let (centres, mut rng) = (normal(100, 3), fastrand::Rng::with_seed(4));
    for row in values.iter_mut().flat_map(|own| own.chunks_exact_mut(WIDTH).take(1_000_000)) {
        row.iter_mut().zip(&centres[rng.usize(..100) * WIDTH..]).for_each(|(value, centre)| *value += centre);
    }
    race(&values, [10_000, 1_000_000, 128], L2, 2, ", in 100 tight clusters")
}

/// Real embeddings, from all-MiniLM-L6-v2.
fn sentences(engine: &Engine) -> Outcome {
    const SHAPE: [usize; 3] = [10_000, 200_000, 384];
    let values = Peer::start("sentence_embeddings", &[SHAPE[0] + SHAPE[1]], &[])?.result::<f32>()?;
    let (queries, train) = values.split_at(SHAPE[0] * SHAPE[2]);
    let work = &format!(
        "10 nearest by cosine, 10,000 x {},000 x 384, sentence embeddings",
        train.len() / SHAPE[2] / 1000
    );
    race_flashlib(engine, work, [queries, train], (SHAPE[2], Metric::Cosine, 10))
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
    let parts: [(_, Part); 7] = [
        ("flashlib", flashlib),
        ("sentences", sentences),
        ("nearest", nearest),
        ("cross_check", cross_check),
        ("hamming", hamming),
        ("one", one),
        ("pairs", pairs),
    ];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part(&engine))
}
