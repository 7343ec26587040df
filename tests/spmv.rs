//! Sparse products, through the library.

use crate::common::sparse::{KERNELS, assert_sparse_product, sparse, triplets};
use crate::common::{assert_refused, bits, cramped, engine, engine_with_slices_of, random};
use gpuslice::{Engine, ErrorKind, SparseMatrix};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn vector(len: usize) -> Vec<f32> {
    random(len, 1, len as u64).into_values()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mix_of_rows_is_within_the_bound_with_every_kernel(
        stretches in prop::collection::vec(prop_oneof![(Just(0_usize), 1..3000_usize), (1..30_usize, 1..300_usize), (30..1100_usize, 1..4_usize), (1015..9000_usize, 1..3_usize)], 1..7),
        columns in prop_oneof![1..9_usize, 9..200_000_usize],
        (alpha, beta) in (-2.0..2.0_f32, prop_oneof![Just(0.0), -2.0..2.0_f32]),
        transpose: bool,
    ) {
        let lengths: Vec<_> = stretches.into_iter().flat_map(|(len, rows)| std::iter::repeat_n(len, rows)).collect();
        let (rows, mut entries) = (lengths.len(), triplets(lengths, columns));
        let a = SparseMatrix::from_triplets([rows, columns], &entries)?;
        let [x, y] = if transpose { [rows, columns] } else { [columns, rows] }.map(vector);
        if transpose {
            entries.iter_mut().for_each(|(row, column, _)| std::mem::swap(row, column));
        }
        for kernel in KERNELS {
            let product = |engine: &Engine| {
                let product = engine.spmv(&a, &x).kernel(kernel).alpha(alpha).beta(beta);
                if transpose { product.transpose() } else { product }
            };
            let result = product(engine()).y(&y).run()?;
            assert_sparse_product(&result, (alpha, entries.iter().copied(), &x), Some((beta, &y)));
            let mut in_place = y.clone();
            product(cramped()).run_into(&mut in_place)?;
            prop_assert_eq!(bits(&in_place), bits(&result));
        }
    }
}

#[test]
fn empty_rows_give_beta_y_and_never_a_stale_value() {
    let full = |row: usize| (3000..3010).contains(&row) || row == 6000;
    let a = sparse((0..9000).map(|row| if full(row) { 1500 } else { 0 }), 5000);
    for kernel in KERNELS {
        for (beta, old, expected) in [(0.0, f32::NAN, 0.0), (0.5, 6.0, 3.0)] {
            let y = engine().upload(vec![old; 9000]).unwrap();
            engine().spmv(&a, vec![1.0; 5000]).kernel(kernel).beta(beta).run_on_device(&y).unwrap();
            let y = engine().download(&y).unwrap();
            assert!(
                (0..9000).all(|row| if full(row) { y[row] > 100.0 } else { y[row] == expected }),
                "{kernel:?}"
            );
        }
    }
}

#[test]
fn a_matrix_without_entries_rows_or_columns_works() {
    for [rows, columns] in [[5, 4], [0, 4], [5, 0], [0, 0]] {
        let a = SparseMatrix::from_triplets::<u32>([rows, columns], &[]).unwrap();
        for kernel in KERNELS {
            let product = engine().spmv(&a, vec![f32::NAN; columns]).kernel(kernel);
            assert_eq!(product.clone().beta(2.0).y(vec![1.5; rows]).run().unwrap(), vec![3.0; rows]);
            let [x, y] = [columns, rows].map(|len| engine().upload(vec![7.0; len]).unwrap());
            engine().chain().stage(engine().spmv(&a, x).kernel(kernel).stage(&y)).run().unwrap();
            assert_eq!(engine().download(&y).unwrap(), vec![0.0; rows]);
        }
    }
}

#[test]
fn a_row_with_every_entry_is_within_the_bound_and_is_cut_into_slices() {
    const ENTRIES: usize = 3_000_000;
    let columns: Vec<_> = (0..ENTRIES).collect();
    let a = SparseMatrix::from_csr([3, ENTRIES], &[0, 0, ENTRIES, ENTRIES], &columns, &vec![0.1; ENTRIES])
        .unwrap();
    let (x, finely) = (vec![0.7; ENTRIES], engine_with_slices_of(2.0));
    for kernel in KERNELS {
        let result = engine().spmv(&a, &x).kernel(kernel).run().unwrap();
        println!("{kernel:?}: {:.1e}", assert_sparse_product(&result, (1.0, a.triplets(), &x), None));
        assert!(
            [&finely, cramped()]
                .iter()
                .all(|engine| engine.spmv(&a, &x).kernel(kernel).run().unwrap() == result)
        );
    }
}

#[test]
fn runs_of_columns_in_a_long_row_meet_the_right_values_of_x() {
    let columns: Vec<_> = [5, 9, 11].into_iter().chain(7..3000).chain(3001..9002).collect();
    let a =
        SparseMatrix::from_csr([2, 9002], &[0, 3, columns.len()], &columns, &vector(columns.len())).unwrap();
    let x = vector(9002);
    for engine in [engine(), cramped()] {
        assert_sparse_product(&engine.spmv(&a, &x).run().unwrap(), (1.0, a.triplets(), &x), None);
    }
}

#[test]
fn a_nan_in_x_reaches_only_the_rows_that_use_it() {
    let (a, mut x) = (sparse((0..2000).map(|row| row % 9), 50), vector(50));
    (x[0], x[49]) = (f32::NAN, f32::NAN);
    let mut expected = vec![false; 2000];
    a.triplets().for_each(|(row, column, _)| expected[row] |= x[column].is_nan());
    for kernel in KERNELS {
        assert!(
            engine()
                .spmv(&a, &x)
                .kernel(kernel)
                .run()
                .unwrap()
                .into_iter()
                .map(f32::is_nan)
                .eq(expected.clone())
        );
    }
}

#[test]
fn the_lengths_of_the_rows_choose_the_kernel() {
    for (lengths, kernel) in [
        ([3; 100], "spmv_rows"),
        ([90; 100], "spmv_lanes"),
        (std::array::from_fn(|row| 900 / (row + 1).pow(2)), "spmv_balanced"),
    ] {
        // Neighbouring rows have neighbouring columns, as a GPU takes the balanced kernel for any others.
        let band = |row: usize| (0..lengths[row]).map(move |at| (row, row + at, 1.0));
        let a =
            SparseMatrix::from_triplets([100, 9999], &(0..100).flat_map(band).collect::<Vec<_>>()).unwrap();
        let job = engine().spmv(&a, vector(9999)).spawn().unwrap();
        assert!(job.report().kernels[0].starts_with(kernel), "{:?}", job.report().kernels);
    }
}

#[test]
fn a_matrix_and_vectors_larger_than_the_device_arrive_in_ranges() {
    let a = sparse((0..1_200_000).map(|row| row % 3), 1_100_000);
    let x = vector(a.columns());
    let job = cramped().spmv(&a, x.clone()).spawn().unwrap();
    let (mut values, control) = (Vec::new(), job.control());
    for part in job.partials() {
        assert_eq!(part.rows, values.len()..values.len() + part.values.len());
        values.extend(part.values);
    }
    assert_sparse_product(&values, (1.0, a.triplets(), &x), None);
    assert!(job.wait().unwrap() == values && values == engine().spmv(&a, &x).run().unwrap());
    assert!(control.report().partials > 10 && control.report().peak_device_bytes <= 4 << 20);
}

#[test]
fn iterations_and_a_chain_equal_products_one_by_one() {
    for (engine, rows, len) in [(engine(), 500, 2), (cramped(), 1000, 400), (cramped(), 50_000, 2)] {
        let (a, x, y) = (sparse(vec![len; rows], rows), vector(rows), vec![1.0; rows]);
        let powers: Vec<_> =
            std::iter::successors(Some(x.clone()), |x| engine.spmv(&a, x).run().ok()).take(7).collect();
        for count in [0, 1, 2, 5] {
            let result = engine.spmv(&a, &x).iterations(count).alpha(2.0).beta(1.0).y(&y).run().unwrap();
            assert!(
                result.into_iter().eq(powers[count as usize].iter().map(|value| 2.0 * value + 1.0)),
                "{count}"
            );
        }
        let (even, odd) = (engine.upload(&x).unwrap(), engine.zeros(rows).unwrap());
        let round = [engine.spmv(&a, &even).stage(&odd), engine.spmv(&a, &odd).stage(&even)];
        engine.chain().repeat(3, round).run().unwrap();
        assert!(engine.download(&even).unwrap() == powers[6]);
    }
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_cancelled_product_or_power_resumes_from_its_checkpoint() {
    const ROWS: usize = 400_000;
    let shift = SparseMatrix::from_triplets(
        [ROWS; 2],
        &(0..ROWS).map(|row| (row, (row + 1) % ROWS, 1.0)).collect::<Vec<_>>(),
    )
    .unwrap();
    let (x, folder) = (vector(ROWS), tempfile::tempdir().unwrap());
    for count in [1, 6] {
        let on = |engine: &Engine| engine.spmv(&shift, x.clone()).iterations(count).checkpoint(folder.path());
        let (product, settings) = (on(cramped()), Engine::builder().memory_limit(4 << 20));
        let error = crate::common::app::interrupt(settings, 0.4, |engine| on(engine).spawn().unwrap());
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        assert_refused(product.clone().alpha(2.0).run(), "another job");
        let job = product.spawn().unwrap();
        assert!(job.report().resumed_fraction > 0.2);
        assert!(job.wait().unwrap().iter().eq(x.iter().cycle().skip(count as usize).take(ROWS)));
    }
}

#[test]
fn duplicates_that_cancel_are_summed_before_they_meet_x() {
    let a = SparseMatrix::from_csr([2, 3], &[0_i64, 4, 5], &[2_i32, 0, 2, 2, 1], &[1e9, 5.0, 1.0, -1e9, 7.0])
        .unwrap();
    assert!(a.triplets().eq([(0, 0, 5.0), (0, 2, 1.0), (1, 1, 7.0)]));
}

#[test]
fn bad_input_is_refused_with_its_position() {
    let csr =
        |pointers: &[i32], columns: &[i32]| SparseMatrix::from_csr([3, 4], pointers, columns, &[1.0; 3]);
    assert_refused(csr(&[0, 1, 3], &[0, 1, 2]), "3 rows need 4 row pointers, not 3");
    assert_refused(csr(&[1, 1, 2, 3], &[0, 1, 2]), "row pointer 0 is 1, but the first must be 0");
    assert_refused(csr(&[0, 2, 1, 3], &[0, 1, 2]), "row pointer 2 is 1, but the one before it is 2");
    assert_refused(csr(&[0, -1, 2, 3], &[0, 1, 2]), "row pointer 1 is -1");
    assert_refused(
        csr(&[0, 1, 2, 2], &[0, 1, 2]),
        "row pointer 3 is 2, but the last must be the number of values, 3",
    );
    assert_refused(
        csr(&[0, 1, 1, 3], &[0, 4, 2]),
        "entry 1, in row 2, has column 4, but there are 4 columns",
    );
    assert_refused(csr(&[0, 1, 1, 3], &[0, 1]), "2 column indices, but 3 values");
    assert_refused(
        SparseMatrix::from_triplets([3, 4], &[(0, 0, 1.0), (-1, 2, 1.0)]),
        "triplet 1 is at (-1, 2), outside a 3 x 4",
    );
    assert_refused(SparseMatrix::from_triplets::<u8>([usize::MAX, 1], &[]), "at most");

    let (a, square, x) = (sparse([1; 3], 4), sparse([1; 4], 4), engine().zeros::<f32>(4).unwrap());
    assert_refused(engine().spmv(&a, &[0.0; 3]).run(), "x has 3 values, but a 3 x 4 matrix needs 4");
    assert_refused(engine().spmv(&a, &[0.0; 4]).transpose().run(), "the transpose of a 3 x 4 matrix needs 3");
    assert_refused(engine().spmv(&a, &x).run_into(&mut [0.0; 4]), "the destination has 4");
    assert_refused(engine().spmv(&a, &x).beta(1.0).run(), "there is no y");
    assert_refused(engine().spmv(&a, &[0.0; 4]).iterations(2).run(), "square");
    assert_refused(engine().spmv(&square, &x).run_on_device(&x), "same buffer");
    assert_refused(
        engine().chain().stage(engine().spmv(&square, vec![0.0; 4]).stage(&x)).run(),
        "on the device",
    );
}
