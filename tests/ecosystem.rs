//! The matrices of ndarray, nalgebra, faer and sprs.
#![cfg(all(feature = "ndarray", feature = "nalgebra", feature = "faer", feature = "sprs", feature = "cli"))]

use gpuslice::{DeviceChoice, Engine, Matrix, MatrixView, MatrixViewMut, SparseMatrix};
use nalgebra::{DMatrix, DVector};
use ndarray::{Array2, ShapeBuilder, s};

use crate::common::{assert_product, assert_refused, engine, random, worst_error};

/// Multiplies with the view as each operand, on every kind of engine.
fn assert_view(engines: &[&Engine], view: MatrixView, element: impl Fn(usize, usize) -> f32) {
    let a = Matrix::from_fn(view.rows(), view.columns(), element);
    let (right, left) = (random(a.columns(), a.columns(), 1), random(5, a.rows(), 2));
    for engine in engines {
        let sum = engine.matmul(&view, &right).beta(2.0).c(&view).run().unwrap();
        assert!(worst_error(&sum, (1.0, &a, &right), Some((2.0, &a))) < 2e-5);
        assert_product(&engine.matmul(&left, &view).run().unwrap(), &left, &a);
    }
}

#[test]
fn views_with_any_strides_are_multiplied_where_they_are() {
    let (cpu, served) = (
        Engine::builder().device(DeviceChoice::Cpu).build().unwrap(),
        crate::common::server::Served::new(engine(), 1 << 30),
    );
    let (engines, values) = ([engine(), &cpu, &served.client()], random(301, 299, 3));
    let array = Array2::from(values.clone());
    let (first_row, empty) = (array.row(0), array.slice(s![..0, ..4]));
    let views = [
        array.view(),
        array.t(),
        array.slice(s![3..9, 5..]),
        array.slice(s![..;-7, ..;3]),
        first_row.broadcast((4, 299)).unwrap(),
        empty,
    ];
    views.into_iter().for_each(|view| assert_view(&engines, view.into(), |row, column| view[(row, column)]));
    let matrix = DMatrix::from(values.clone());
    assert_view(&engines, (&matrix.view((2, 1), (280, 9))).into(), |row, column| {
        values[(row + 2, column + 1)]
    });
    let padded = faer::Mat::from(values.clone());
    assert_view(&engines, (&padded).into(), |row, column| values[(row, column)]);
    assert_view(&engines, padded.as_ref().reverse_rows().into(), |row, column| values[(300 - row, column)]);
}

#[test]
fn owned_matrices_are_spawned_and_results_are_written_in_place() {
    let (a, b) = (random(7, 5, 1), random(5, 3, 2));
    let exact = engine().matmul(&a, &b).run().unwrap();
    let jobs = [
        engine().matmul(Array2::from(a.clone()), DMatrix::from(b.clone())).spawn(),
        engine().matmul(faer::Mat::from(a.clone()), b.clone()).spawn(),
    ];
    jobs.into_iter().for_each(|job| assert_product(&job.unwrap().wait().unwrap(), &a, &b));
    let (mut matrix, mut array) = (DMatrix::zeros(7, 3), Array2::zeros((7, 3).f()));
    engine().matmul(&a, &b).run_into(&mut matrix).unwrap();
    engine().matmul(&a, &b).run_into(MatrixViewMut::try_from(array.view_mut()).unwrap()).unwrap();
    assert!(matrix == DMatrix::from(exact.clone()) && array == Array2::from(exact));
    assert_refused(MatrixViewMut::try_from(array.slice_mut(s![..;2, ..])), "gaps");
}

#[test]
fn vectors_and_sparse_matrices_keep_their_elements() {
    let array = ndarray::array![[1.0_f32, 2.0], [3.0, 4.0]];
    assert_eq!(engine().scan(array.t()).run().unwrap(), [1.0, 4.0, 6.0, 10.0]);
    assert_eq!(
        engine()
            .dot(&DVector::from_vec(vec![2.0_f32, 3.0]), &faer::Col::from_fn(2, |at| at as f32))
            .run()
            .unwrap(),
        3.0
    );
    let by_rows = sprs::CsMat::new((3, 3), vec![0, 1, 3, 3], vec![2, 0, 1], vec![5.0_f32, 6.0, 7.0]);
    let expected = [(0, 2, 5.0), (1, 0, 6.0), (1, 1, 7.0)];
    for matrix in [SparseMatrix::try_from(&by_rows), SparseMatrix::try_from(&by_rows.to_csc())] {
        assert!(matrix.unwrap().triplets().eq(expected));
    }
    assert!(
        SparseMatrix::try_from(&by_rows.slice_outer(1..3)).unwrap().triplets().eq([(0, 0, 6.0), (0, 1, 7.0)])
    );
}
