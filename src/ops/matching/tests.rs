//! What a user cannot choose: the kernels for GPUs, and their screen, on any device.

use super::*;
use crate::{DeviceKind, Engine, Report, f16};

/// Plans as if for a device of this kind that has no cooperative matrices.
fn plain(kind: DeviceKind) -> Engine {
    Engine::builder().build_with(|device| (device.kind, device.fragments) = (kind, None)).unwrap()
}

fn gpu() -> Engine {
    plain(DeviceKind::Integrated)
}

/// `tests/matching.rs` holds a software driver's kernel to a float64 search.
fn software() -> Engine {
    plain(DeviceKind::Software)
}

fn rows<T: Component>(
    rows: usize,
    width: usize,
    mut value: impl FnMut(&mut fastrand::Rng) -> T,
) -> Descriptors<'static> {
    let mut rng = fastrand::Rng::with_seed(rows as u64);
    Descriptors::new((0..rows * width).map(|_| value(&mut rng)).collect::<Vec<_>>(), width).unwrap()
}

fn finish(search: Nearest<'static>) -> (Matches, Report) {
    let job = search.spawn().unwrap();
    let control = job.control();
    (job.wait().unwrap(), control.report())
}

fn ran(report: &Report, kernel: &str) -> bool {
    report.kernels.iter().any(|name| name.contains(kernel))
}

#[test]
fn every_scan_gives_the_same_bits() {
    let (gpu, software) = (gpu(), software());
    let floats = |count, width| rows(count, width, |rng| rng.f32() - 0.5);
    let halves = |count, width| rows(count, width, |rng| f16::from_f32(rng.f32()));
    let bytes = |count, width| rows(count, width, |rng| rng.u8(..));
    type Make<'a> = &'a dyn Fn(usize, usize) -> Descriptors<'static>;
    let cases: [(_, _, Make, _, _); 15] = [
        ("tiled_32x256r_l1_f32", Metric::L1, &floats, [29, 4333, 21], false),
        ("points3_squares_f32", Metric::L2, &floats, [259, 1501, 3], false),
        ("points4_squares_u8", Metric::SqEuclidean, &bytes, [70, 513, 4], false),
        ("points3_dot_f16", Metric::Dot, &halves, [70, 33, 1], false),
        ("tiled_32x128r_l1_f32", Metric::L1, &floats, [31, 333, 21], false),
        ("tiled_128x128r_squares_f32", Metric::L2, &floats, [259, 1501, 21], false),
        ("tiled_128x128_cosine_f16_masked", Metric::Cosine, &halves, [259, 1501, 32], true),
        ("tiled_128x128r_hamming_bits", Metric::Hamming, &bytes, [259, 1501, 32], false),
        ("tiled_64x64r_cosine_f32_long", Metric::Cosine, &floats, [70, 203, 531], false),
        ("tiled_64x64_l1_u8_masked", Metric::L1, &bytes, [70, 203, 61], true),
        ("tiled_64x64r_hamming2_bits_long", Metric::Hamming2, &bytes, [40, 70, 1030], false),
        ("tiled_16x128r_dot_f32", Metric::Dot, &floats, [15, 333, 1], false),
        ("tiled_16x128_squares_u8_long", Metric::SqEuclidean, &bytes, [15, 333, 300], false),
        ("thin_squares_f16", Metric::L2, &halves, [2, 70_001, 9], false),
        ("thin_cosine_f32_masked", Metric::Cosine, &floats, [1, 333, 20], true),
    ];
    for (kernel, metric, make, [queries, train, width], masked) in cases {
        let mask: Vec<_> = (0..queries * train).map(|at| u8::from(at % 7 < 3)).collect();
        let (queries, train) = (make(queries, width), make(train, width));
        let search = |engine: &Engine| {
            let search = engine.nearest(&queries, &train).metric(metric).k(3);
            finish(if masked { search.mask(mask.clone()) } else { search })
        };
        let (found, report) = search(&gpu);
        assert!(ran(&report, kernel), "{:?} is not {kernel}", report.kernels);
        assert!(found.len() == 3 * queries.len() && found == search(&software).0, "{kernel}");
    }
}

#[test]
fn a_screen_changes_no_answer_and_falls_back_where_it_cannot_prove_one() {
    let (gpu, software) = (gpu(), software());
    type Value = fn(&mut fastrand::Rng) -> f32;
    let cases: [(&str, Value, bool); 5] = [
        ("uniform", |rng| rng.f32(), false),
        ("offset by 100", |rng| 100.0 + rng.f32(), false),
        ("far clusters", |rng| f32::from(rng.bool()) * 1e4 + rng.f32(), true),
        ("many equal rows", |rng| rng.u8(..2).into(), true),
        ("underflowing", |rng| rng.f32() * 1e-18, true),
    ];
    for (name, value, falls_back) in cases {
        let (queries, train) = (rows(70, 6, value), rows(33_000, 6, value));
        for k in [2, 40] {
            let (found, report) = finish(gpu.nearest(&queries, &train).k(k));
            assert!(found == software.nearest(&queries, &train).k(k).run().unwrap(), "{name}");
            let scans =
                report.kernels.iter().filter(|name| name.contains("_tiled") || name.contains("_thin"));
            assert!(
                ran(&report, "screen") && (k > 2 || (scans.count() > 1) == falls_back),
                "{name}: {:?}",
                report.kernels
            );
        }
    }
}

#[test]
fn a_cross_check_waits_for_a_reverse_search_that_fell_back() {
    let value = |rng: &mut fastrand::Rng| rng.u8(..3);
    let (queries, train) = (rows(33_000, 5, value), rows(50, 5, value));
    let [(found, report), (expected, _)] =
        [gpu(), software()].map(|engine| finish(engine.nearest(&queries, &train).cross_check()));
    assert!(ran(&report, "screen") && found.len() > 30 && found == expected);
}

/// The nearest groups all fall to one invocation of a selection, or come last, or are all alike.
#[test]
fn groups_are_chosen_rightly_in_any_order() {
    const ROWS: usize = 150_000;
    type Value = fn(usize) -> usize;
    let orders: [Value; 3] = [|row| row / 32 % 64 * ROWS + row, |row| ROWS - row, |_| 7];
    for engine in [gpu(), software()] {
        for (value, k) in orders.into_iter().flat_map(|value| [(value, 9), (value, 256)]) {
            // Each group has one row that is near.
            let values: Vec<_> =
                (0..ROWS).map(|row| if row % 32 == 5 { value(row) as f32 } else { 1e9 }).collect();
            let mut expected: Vec<_> = (0..ROWS as u32).collect();
            expected.sort_by(|&one, &other| values[one as usize].total_cmp(&values[other as usize]));
            let (query, train) =
                (Descriptors::new(&[0.0_f32], 1).unwrap(), Descriptors::new(&values, 1).unwrap());
            let found = engine.nearest(&query, &train).metric(Metric::L1).k(k).run().unwrap();
            assert!(found.iter().map(|own| own.train).eq(expected[..k].iter().copied()));
        }
    }
}

#[test]
fn a_screen_of_long_rows_changes_no_answer() {
    let [queries, train] = [20, 33_000].map(|count| rows(count, 265, |rng| rng.u8(..)));
    let (found, report) = finish(gpu().nearest(&queries, &train).k(3));
    assert!(ran(&report, "32x256_screen"), "{:?}", report.kernels);
    assert!(found == software().nearest(&queries, &train).k(3).run().unwrap());
}
