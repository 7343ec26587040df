//! What a user cannot choose: every kernel on any device, and limits small enough to cut everything.

use crate::{DeviceKind, Engine, Matrix, MatrixView};

/// Plans as if for another kind of device, with other limits and no cooperative matrices.
fn engine(kind: DeviceKind, workgroup_bytes: u32, binding_bytes: u64) -> Engine {
    let adjusted = Engine::builder().build_with(|device| {
        (device.kind, device.fragments) = (kind, None);
        device.limits.workgroup_bytes = workgroup_bytes.min(device.limits.workgroup_bytes);
        device.limits.binding_bytes = binding_bytes;
    });
    adjusted.unwrap()
}

/// Small whole numbers, whose sums are exact in any order.
fn integers(rows: usize, columns: usize, seed: u64) -> Matrix {
    let mut rng = fastrand::Rng::with_seed(seed);
    Matrix::from_fn(rows, columns, |_, _| rng.i8(-3..=3).into())
}

/// Laid out by rows, by columns or with a gap after each value, among NaNs.
fn on_device(engine: &Engine, matrix: &Matrix, layout: usize) -> MatrixView<'static> {
    let (rows, columns) = (matrix.rows(), matrix.columns());
    let strides = [[columns.next_multiple_of(4), 1], [1, rows.next_multiple_of(4)], [2 * columns, 2]][layout];
    let mut values = vec![f32::NAN; 2 * (rows + 3) * (columns + 3)];
    (0..rows * columns)
        .for_each(|at| values[at / columns * strides[0] + at % columns * strides[1]] = matrix.values()[at]);
    MatrixView::strided(engine.upload(values).unwrap(), rows, columns, strides).unwrap()
}

#[test]
fn every_kernel_is_exact_on_ragged_shapes_with_every_way_of_loading() {
    use DeviceKind::{Discrete, Integrated};
    for (kind, workgroup_bytes, kernel, [m, k, n]) in [
        (Integrated, 48 << 10, "tiled_128x128", [770, 270, 643]),
        (Integrated, 16 << 10, "tiled_64x64", [641, 35, 769]),
        (Discrete, 48 << 10, "tiled_64x64", [70, 531, 133]),
        (Discrete, 48 << 10, "tiled_32x128", [133, 270, 31]),
        (Integrated, 48 << 10, "tiled_32x128", [133, 270, 31]),
        (Discrete, 48 << 10, "tiled_16x128", [15, 270, 133]),
        (Integrated, 48 << 10, "tiled_16x128", [15, 270, 133]),
        (Integrated, 16 << 10, "thin", [3, 4201, 131]),
        (Integrated, 16 << 10, "thin", [601, 37, 1]),
        (Discrete, 16 << 10, "thin", [21, 17_001, 1]),
    ] {
        let engine = engine(kind, workgroup_bytes, 128 << 20);
        let (a, b) = (integers(m, k, 1), integers(k, n, 2));
        let exact =
            Matrix::from_fn(m, n, |row, column| (0..k).map(|at| 2.0 * a[(row, at)] * b[(at, column)]).sum());
        for layout in 0..3 {
            let job = engine
                .matmul(on_device(&engine, &a, layout), on_device(&engine, &b, layout))
                .alpha(2.0)
                .spawn()
                .unwrap();
            let kernels = job.report().kernels;
            assert!(kernels[0].contains(kernel), "{kernels:?} is not {kernel}");
            assert!(job.wait().unwrap() == exact, "{kernels:?}");
        }
    }
}

#[test]
fn tiny_bindings_change_no_bit() {
    let [roomy, cramped] =
        [128 << 20, 96 << 10].map(|binding| engine(DeviceKind::Software, 16 << 10, binding));
    let mut rng = fastrand::Rng::with_seed(1);
    for [m, k, n] in [[200, 700, 210], [9, 40_000, 10], [2, 300, 3000], [400, 5, 400]] {
        let [a, b, c] =
            [(m, k), (k, n), (m, n)].map(|(rows, columns)| Matrix::from_fn(rows, columns, |_, _| rng.f32()));
        for beta in [0.0, 0.5] {
            let expected = roomy.matmul(&a, &b).alpha(0.3).beta(beta).c(&c).run().unwrap();
            assert!(
                cramped.matmul(&a, &b).alpha(0.3).beta(beta).c(&c).run().unwrap() == expected,
                "{m} x {k} x {n}"
            );

            let out = cramped.upload(c.values()).unwrap();
            let matmul =
                cramped.matmul(on_device(&cramped, &a, 0), on_device(&cramped, &b, 0)).alpha(0.3).beta(beta);
            matmul.run_on_device(MatrixView::new(&out, m, n).unwrap()).unwrap();
            assert!(cramped.download(&out).unwrap() == expected.values(), "{m} x {k} x {n} on the device");
        }
    }
}

#[test]
fn preparing_builds_every_kernel_that_tuning_may_choose() {
    let engine = engine(DeviceKind::Discrete, 48 << 10, 128 << 20);
    let (a, (context, _)) = (Matrix::from_fn(1300, 1300, |_, _| 1.0), engine.gpu().unwrap());
    let matmul = engine.matmul(&a, &a);
    matmul.prepare().unwrap();
    let built: Vec<_> = context.take_programs().iter().map(|program| program.name.clone()).collect();
    let has = |tile: &&str| built.iter().any(|name| name.contains(tile));
    assert!(["128x128", "64x64", "32x128"].iter().all(has), "{built:?}");
}
