//! What a user cannot choose: the kernels for GPUs on any device, and bindings small enough to cut everything.

use super::*;
use crate::{DeviceKind, Engine};

const KERNELS: [SpmvKernel; 3] = [SpmvKernel::Rows, SpmvKernel::Lanes, SpmvKernel::Balanced];

fn engine(subgroups: bool, binding_bytes: u64) -> Engine {
    let adjusted = Engine::builder().build_with(|device| {
        (device.kind, device.limits.binding_bytes) = (DeviceKind::Integrated, binding_bytes);
        device.features.retain(|&feature| subgroups || feature != "subgroups");
    });
    adjusted.unwrap()
}

/// Rows of about `mean` entries, with an empty stretch and some long ones.
fn matrix(rows: usize, columns: usize, mean: usize, value: fn(&mut fastrand::Rng) -> f32) -> SparseMatrix {
    let (mut rng, mut triplets) = (fastrand::Rng::with_seed(mean as u64), Vec::new());
    for row in 0..rows {
        let len = match row {
            7 => 30_000,
            8..40 => 0,
            40..50 => 2040 + row - 36,
            _ => rng.usize(..=2 * mean),
        };
        triplets.extend((0..len).map(|_| (row, rng.usize(..columns), value(&mut rng))));
    }
    SparseMatrix::from_triplets([rows, columns], &triplets).unwrap()
}

#[test]
fn every_kernel_is_exact_with_subgroups_and_without() {
    let x: Vec<f32> = (0..90_000).map(|column| (column % 5) as f32 - 1.0).collect();
    for engine in [true, false].map(|subgroups| engine(subgroups, 128 << 20)) {
        for (rows, mean) in [(30_000, 1), (5000, 10), (300, 300)] {
            let a = matrix(rows, x.len(), mean, |rng| rng.i8(-3..=3).into());
            let mut exact = vec![0.0; rows];
            a.triplets().for_each(|(row, column, value)| exact[row] += value * x[column]);
            for kernel in KERNELS {
                assert!(engine.spmv(&a, &x).kernel(kernel).run().unwrap() == exact, "{kernel:?} at {mean}");
            }
        }
    }
}

#[test]
fn vectors_and_rows_larger_than_a_binding_change_no_bit() {
    let [roomy, cramped] = [128 << 20, 96 << 10].map(|binding| engine(true, binding));
    let (a, mut rng) = (matrix(60_001, 70_001, 3, fastrand::Rng::f32), fastrand::Rng::with_seed(1));
    let [x, y] = [a.columns(), a.rows()].map(|len| (0..len).map(|_| rng.f32()).collect::<Vec<_>>());
    for kernel in KERNELS {
        let expected = roomy.spmv(&a, &x).kernel(kernel).beta(0.5).y(&y).run().unwrap();
        assert!(cramped.spmv(&a, &x).kernel(kernel).beta(0.5).y(&y).run().unwrap() == expected, "{kernel:?}");
        let [x, y] = [&x, &y].map(|values| cramped.upload(values).unwrap());
        cramped.spmv(&a, x).kernel(kernel).beta(0.5).run_on_device(&y).unwrap();
        assert!(cramped.download(&y).unwrap() == expected, "{kernel:?} on the device");
    }
}

#[test]
fn a_matrix_with_few_diagonals_is_read_by_them() {
    let (engine, mut rng) = (engine(true, 96 << 10), fastrand::Rng::with_seed(1));
    let x: Vec<f32> = (0..3000).map(|column| (column % 5) as f32 - 1.0).collect();
    for diagonals in [1, 7, 255, 256] {
        let places = (0..2500).flat_map(|row| (0..diagonals).map(move |at| (row, row + 3 * at - 400)));
        let places = places.filter(|(row, column)| *column >= 0 && (row + column) % 11 != 0);
        let triplets: Vec<(i32, _, _)> =
            places.map(|(row, column)| (row, column, rng.i8(1..4).into())).collect();
        let (a, mut exact) = (SparseMatrix::from_triplets([2500, 3000], &triplets).unwrap(), vec![0.0; 2500]);
        a.triplets().for_each(|(row, column, value)| exact[row] += value * x[column]);
        for kernel in [SpmvKernel::Rows, SpmvKernel::Lanes] {
            let job = engine.spmv(&a, x.clone()).kernel(kernel).spawn().unwrap();
            assert_eq!(job.report().kernels[0].contains("diagonals"), diagonals < 256);
            assert!(job.wait().unwrap() == exact, "{kernel:?} with {diagonals}");
        }
    }
}
