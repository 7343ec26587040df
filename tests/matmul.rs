//! What a multiply promises: accuracy at any shape and stride, NaNs, the same bits, and clear refusals.

use crate::common::{
    ERROR_BOUND, assert_product, bits, engine, engine_with_slices_of, random, transposed, worst_error,
};
use gpuslice::{Engine, ErrorKind, Matrix, MatrixView, MatrixViewMut, f16};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[test]
fn rows_and_columns_past_the_last_tile_are_computed() {
    for [m, k, n] in
        [[1, 1, 1], [63, 255, 65], [64, 256, 64], [129, 257, 127], [5, 700, 300], [300, 3, 2], [3, 2100, 50]]
    {
        let (a, b) = (random(m, k, 1), random(k, n, 2));
        assert_product(&engine().matmul(&a, &b).run().unwrap(), &a, &b);
    }
}

#[test]
fn long_sums_of_equal_terms_stay_within_the_bound() {
    for [m, k, n] in [[1, 4_000_000, 1], [70, 3000, 70], [20, 300_000, 20]] {
        let (a, b) = (Matrix::from_fn(m, k, |_, _| 0.1), Matrix::from_fn(k, n, |_, _| 0.1));
        assert_product(&engine().matmul(&a, &b).run().unwrap(), &a, &b);
    }
}

#[test]
fn empty_shapes_give_an_empty_result_or_beta_c() {
    for [m, k, n] in [[0, 3, 2], [2, 3, 0], [0, 0, 0], [2, 0, 3]] {
        let (a, b, c) = (random(m, k, 1), random(k, n, 2), random(m, n, 3));
        assert_eq!(engine().matmul(&a, &b).run().unwrap(), Matrix::zeros(m, n).unwrap());
        let doubled = Matrix::from_fn(m, n, |row, column| 2.0 * c[(row, column)]);
        assert_eq!(engine().matmul(&a, &b).beta(2.0).c(&c).run().unwrap(), doubled);
    }
}

#[test]
fn with_beta_zero_nans_in_c_are_ignored() {
    for [m, k, n] in [[40, 30, 52], [3, 5000, 3], [4, 0, 4]] {
        let (a, b, mut c) = (random(m, k, 1), random(k, n, 2), Matrix::from_fn(m, n, |_, _| f32::NAN));
        let on_device = engine().upload(c.values()).unwrap();
        engine().matmul(&a, &b).run_on_device(MatrixView::new(&on_device, m, n).unwrap()).unwrap();
        engine().matmul(&a, &b).run_into(&mut c).unwrap();
        assert_product(&c, &a, &b);
        assert_eq!(engine().download(&on_device).unwrap(), c.values());
    }
}

#[test]
fn a_nan_reaches_its_row_or_column_and_no_other_element() {
    for [m, k, n] in [[70, 301, 67], [3, 301, 67], [70, 5001, 2]] {
        let (mut a, mut b) = (random(m, k, 1), random(k, n, 2));
        a.values_mut()[m * k - 1] = f32::NAN;
        b.values_mut()[5 * n] = f32::NAN;
        a.values_mut()[k - 1] = f32::INFINITY;
        let c = engine().matmul(&a, &b).run().unwrap();
        for (at, value) in c.values().iter().enumerate() {
            let poisoned = at / n == m - 1 || at % n == 0;
            assert_eq!(
                (value.is_nan(), value.is_infinite()),
                (poisoned, !poisoned && at < n),
                "{at} of {m} x {n}"
            );
        }
    }
}

#[test]
fn the_bits_do_not_depend_on_the_slices() {
    let mut engines = vec![Engine::builder().no_split(true).build().unwrap()];
    engines.extend([0.01, 1.0, 12.0, 200.0].map(engine_with_slices_of));
    for [m, k, n] in [[333, 1500, 401], [30, 40_000, 40], [2, 100_000, 3]] {
        let (a, b, c) = (random(m, k, 1), random(k, n, 2), random(m, n, 3));
        for beta in [0.0, 0.3] {
            let results: Vec<_> =
                engines.iter().map(|e| e.matmul(&a, &b).alpha(0.7).beta(beta).c(&c).run().unwrap()).collect();
            assert!(
                results.iter().all(|result| bits(result.values()) == bits(results[0].values())),
                "{m} x {k} x {n}"
            );
        }
    }
}

#[test]
fn an_operand_larger_than_a_binding_works_from_the_host_and_on_the_device() {
    let engine = Engine::builder().baseline(true).build().unwrap();
    let (a, b) = (random(36_000, 1000, 1), random(1000, 2, 2));
    assert!(size_of_val(a.values()) as u64 > engine.device().limits.binding_bytes);
    let from_host = engine.matmul(&a, &b).run().unwrap();
    assert_product(&from_host, &a, &b);
    let on_device = MatrixView::new(engine.upload(a.values()).unwrap(), 36_000, 1000).unwrap();
    assert_eq!(engine.matmul(on_device, &b).run().unwrap(), from_host);
}

#[test]
fn transposes_and_repeated_rows_need_no_copy() {
    let (a, b) = (random(50, 37, 1), random(45, 50, 2));
    let c = engine().matmul(&a, &b).transpose_a().transpose_b().run().unwrap();
    assert_product(&c, &transposed(&a), &transposed(&b));
    let repeated = MatrixView::strided(&a.values()[..50], 9, 50, [0, 1]).unwrap();
    let c = engine().matmul(repeated, &a).run().unwrap();
    assert_product(&c, &Matrix::from_fn(9, 50, |_, column| a.values()[column]), &a);
}

#[test]
fn a_wrong_request_is_refused_with_its_cause() {
    let (wide, square) = (random(2, 3, 1), random(3, 3, 2));
    let buffer = engine().upload(square.values()).unwrap();
    let on_device = MatrixView::new(&buffer, 3, 3).unwrap();
    let overlapping = MatrixView::strided(&buffer, 3, 3, [1, 1]).unwrap();
    let squared = || engine().matmul(&square, &square);
    for (outcome, cause) in [
        (
            engine().matmul(&wide, &wide).run().map(drop),
            "A is 2 x 3 and B is 2 x 3: the inner sizes must be equal",
        ),
        (squared().beta(1.0).c(&wide).run().map(drop), "C is 2 x 3, but the product is 3 x 3"),
        (squared().beta(1.0).run().map(drop), "there is no C"),
        (squared().run_into(&mut wide.clone()), "the destination is 2 x 3"),
        (squared().run_on_device(&square), "not on the device"),
        (squared().run_on_device(overlapping), "would overlap"),
        (engine().matmul(&square, &on_device).run_on_device(&on_device), "B is in the same buffer"),
        (Engine::new().unwrap().matmul(&on_device, &square).run().map(drop), "another engine"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.message().contains(cause), "{error}");
    }
    assert_eq!(engine().download(&buffer).unwrap(), square.values());
}

#[test]
fn a_result_too_large_for_the_host_is_an_error_and_no_abort() {
    let tall = MatrixView::strided(&[1.0], 1 << 31, 1, [0, 0]).unwrap();
    assert_eq!(engine().matmul(&tall, &tall).transpose_b().run().unwrap_err().kind(), ErrorKind::OutOfMemory);
}

/// How a matrix lies in a larger array, whose other values are NaN.
#[derive(Clone, Copy, Debug)]
struct Placement {
    by_rows: bool,
    step: usize,
    padding: usize,
    corner: usize,
    on_device: bool,
}

impl Placement {
    fn any() -> impl Strategy<Value = Self> {
        let parts = (
            any::<bool>(),
            prop_oneof![3 => Just(1), 1 => 2..4_usize],
            0..5_usize,
            0..5_usize,
            any::<bool>(),
        );
        parts.prop_map(|(by_rows, step, padding, corner, on_device)| Self {
            by_rows,
            step,
            padding,
            corner,
            on_device,
        })
    }

    /// The array, and the shape and the strides of the view whose last block is the matrix.
    fn lay(&self, matrix: &Matrix) -> (Vec<f32>, [usize; 2], [usize; 2]) {
        let shape = [matrix.rows() + self.corner, matrix.columns() + self.corner];
        let pitch = shape[usize::from(self.by_rows)] * self.step + self.padding;
        let strides = if self.by_rows { [pitch, self.step] } else { [self.step, pitch] };
        let mut values = vec![f32::NAN; pitch * shape[usize::from(!self.by_rows)]];
        for (at, &value) in matrix.values().iter().enumerate() {
            values[self.at(at / matrix.columns(), at % matrix.columns(), strides)] = value;
        }
        (values, shape, strides)
    }

    fn at(&self, row: usize, column: usize, strides: [usize; 2]) -> usize {
        (row + self.corner) * strides[0] + (column + self.corner) * strides[1]
    }

    fn view(&self, matrix: &Matrix) -> MatrixView<'static> {
        let (values, [rows, columns], strides) = self.lay(matrix);
        let data: gpuslice::Data<f32> =
            if self.on_device { engine().upload(values).unwrap().into() } else { values.into() };
        MatrixView::strided(data, rows, columns, strides)
            .unwrap()
            .block(self.corner..rows, self.corner..columns)
            .unwrap()
    }
}

fn side() -> impl Strategy<Value = usize> {
    prop_oneof![1 => 0..6_usize, 1 => 6..40_usize, 2 => 40..150_usize]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_shape_and_strides_meet_the_bound_and_write_only_the_result(
        (m, k, n) in (side(), prop_oneof![side(), 200..1500_usize], side()),
        (alpha, beta) in (-2.0..2.0_f32, prop_oneof![Just(0.0), -2.0..2.0_f32]),
        [a_place, b_place, c_place, out_place] in [Placement::any(), Placement::any(), Placement::any(), Placement::any()],
        in_place: bool,
    ) {
        let (a, b, c) = (random(m, k, 1), random(k, n, 2), random(m, n, 3));
        let matmul = engine().matmul(a_place.view(&a), b_place.view(&b)).alpha(alpha).beta(beta);
        let matmul = if in_place { matmul } else { matmul.c(c_place.view(&c)) };
        let (mut values, [rows, columns], strides) = out_place.lay(&if in_place { c.clone() } else { random(m, n, 4) });
        let corner = out_place.corner;
        if out_place.on_device {
            let buffer = engine().upload(&values)?;
            matmul.run_on_device(MatrixView::strided(&buffer, rows, columns, strides)?.block(corner..rows, corner..columns)?)?;
            values = engine().download(&buffer)?;
        } else {
            matmul.run_into(MatrixViewMut::strided(&mut values, rows, columns, strides)?.block(corner..rows, corner..columns)?)?;
        }
        let got = Matrix::from_fn(m, n, |row, column| values[out_place.at(row, column, strides)]);
        prop_assert!(worst_error(&got, (alpha, &a, &b), Some((beta, &c))) <= ERROR_BOUND);
        prop_assert_eq!(values.iter().filter(|value| !value.is_nan()).count(), m * n);
    }
}

#[test]
fn f16_operands_are_read_at_any_stride_on_the_host_and_the_device() {
    for [m, k, n] in [[40, 300, 36], [3, 301, 67]] {
        let [a, b] = [(m, k), (k, n)].map(|(rows, columns)| {
            Matrix::from_fn(rows, columns, |row, column| ((row * 31 + column * 17) % 64) as f32 / 32.0 - 1.0)
        });
        let halves =
            |matrix: &Matrix| matrix.values().iter().map(|&value| f16::from_f32(value)).collect::<Vec<_>>();
        let on_host = MatrixView::strided_f16(halves(&transposed(&a)), m, k, [1, m]).unwrap();
        let on_device = MatrixView::strided_f16(engine().upload(halves(&b)).unwrap(), k, n, [n, 1]).unwrap();
        for matmul in [engine().matmul(&on_host, &on_device), engine().matmul(&a, &on_device)] {
            assert_product(&matmul.run().unwrap(), &a, &b);
        }
    }
}

#[test]
fn large_transfers_arrive_whole_from_every_thread() {
    let (a, b) = (random(70_001, 257, 1), Matrix::from_fn(257, 1, |_, _| 1.0));
    assert_product(&engine().matmul(&a, &b).run().unwrap(), &a, &b);
    let values = a.values().repeat(2);
    let (buffer, mut back) = (engine().upload(&values).unwrap(), vec![0.0; values.len()]);
    engine().download_into(&buffer, &mut back).unwrap();
    assert!(back == values);
    crate::common::assert_refused(
        engine().download_into(&buffer, &mut back[1..]),
        "35980514 values into 35980513",
    );
}
