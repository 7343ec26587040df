//! The matrices and vectors of ndarray, nalgebra and faer.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::strided::StridedValues;
use super::{Layout, MatrixView, Values};

/// # Safety
///
/// As for [`StridedValues::new`], with rows for lines.
unsafe fn view<'a>(
    first: *const f32,
    mut shape: [usize; 2],
    mut strides: [isize; 2],
    owner: Option<Arc<dyn Send + Sync>>,
) -> MatrixView<'a> {
    // The lines run the shorter way through memory.
    let is_turned = shape[0] > 1 && (shape[1] == 1 || strides[0].unsigned_abs() < strides[1].unsigned_abs());
    if is_turned {
        shape.reverse();
        strides.reverse();
    }
    // SAFETY: these are the caller's elements, in either order.
    let data = Values::Strided(unsafe { StridedValues::new(first, shape, strides, owner) });
    let lines = MatrixView { data, layout: Layout::row_major(shape[0], shape[1]) };
    if is_turned { lines.transposed() } else { lines }
}

#[cfg(feature = "ndarray")]
mod with_ndarray {
    use std::sync::Arc;

    use bytemuck::Pod;
    use ndarray::{Array, Array2, ArrayBase, ArrayView, ArrayView2, ArrayViewMut2, Dimension, Ix2};

    use super::super::{Data, Matrix, MatrixView, MatrixViewMut};
    use super::view;
    use crate::{Error, Result};

    impl<'a> From<ArrayView2<'a, f32>> for MatrixView<'a> {
        fn from(array: ArrayView2<'a, f32>) -> Self {
            // SAFETY: a view's elements are shared for its lifetime.
            unsafe {
                view(array.as_ptr(), array.dim().into(), [0, 1].map(|axis| array.strides()[axis]), None)
            }
        }
    }

    impl<'a, S: ndarray::Data<Elem = f32>> From<&'a ArrayBase<S, Ix2>> for MatrixView<'a> {
        fn from(array: &'a ArrayBase<S, Ix2>) -> Self {
            array.view().into()
        }
    }

    impl From<Array2<f32>> for MatrixView<'_> {
        fn from(array: Array2<f32>) -> Self {
            let array = Arc::new(array);
            // SAFETY: the owner keeps its elements, and no one else can reach it.
            unsafe {
                view(
                    array.as_ptr(),
                    array.dim().into(),
                    [0, 1].map(|axis| array.strides()[axis]),
                    Some(array),
                )
            }
        }
    }

    /// The array must have no gaps, and no axis that runs backwards.
    impl<'a> TryFrom<ArrayViewMut2<'a, f32>> for MatrixViewMut<'a> {
        type Error = Error;

        fn try_from(array: ArrayViewMut2<'a, f32>) -> Result<Self> {
            let ((rows, columns), is_by_rows) = (array.dim(), array.is_standard_layout());
            let values = if is_by_rows { array } else { array.reversed_axes() }.into_slice();
            let values = values.ok_or_else(|| {
                Error::input("a result cannot be written to an array with gaps or a reversed axis")
            })?;
            Self::strided(values, rows, columns, if is_by_rows { [columns, 1] } else { [1, rows] })
        }
    }

    impl From<Matrix> for Array2<f32> {
        fn from(matrix: Matrix) -> Self {
            let shape = (matrix.rows(), matrix.columns());
            Self::from_shape_vec(shape, matrix.into_values()).expect("a matrix has the values of its shape")
        }
    }

    /// The elements in their logical order. An array that is not in standard layout is copied.
    impl<'a, T: Pod + Send + Sync, D: Dimension> From<ArrayView<'a, T, D>> for Data<'a, T> {
        fn from(array: ArrayView<'a, T, D>) -> Self {
            array.to_slice().map_or_else(|| array.iter().copied().collect::<Vec<_>>().into(), Self::from)
        }
    }

    impl<'a, T: Pod + Send + Sync, D: Dimension> From<&'a Array<T, D>> for Data<'a, T> {
        fn from(array: &'a Array<T, D>) -> Self {
            array.view().into()
        }
    }
}

#[cfg(feature = "nalgebra")]
mod with_nalgebra {
    use std::sync::Arc;

    use nalgebra::{DMatrix, DVector, Dim, Storage};

    use super::super::{Data, Layout, Matrix, MatrixView, MatrixViewMut};
    use super::view;

    impl<'a, R: Dim, C: Dim, S: Storage<f32, R, C>> From<&'a nalgebra::Matrix<f32, R, C, S>> for MatrixView<'a> {
        fn from(matrix: &'a nalgebra::Matrix<f32, R, C, S>) -> Self {
            let strides = <[usize; 2]>::from(matrix.strides()).map(|stride| stride as isize);
            // SAFETY: a `Storage`'s elements are initialised, and they are shared as long as the matrix is.
            unsafe { view(matrix.as_ptr(), matrix.shape().into(), strides, None) }
        }
    }

    impl From<DMatrix<f32>> for MatrixView<'_> {
        fn from(matrix: DMatrix<f32>) -> Self {
            let matrix = Arc::new(matrix);
            // SAFETY: the owner keeps its columns one after another, and no one else can reach it.
            unsafe {
                view(matrix.as_ptr(), matrix.shape().into(), [1, matrix.nrows() as isize], Some(matrix))
            }
        }
    }

    impl<'a> From<&'a mut DMatrix<f32>> for MatrixViewMut<'a> {
        fn from(matrix: &'a mut DMatrix<f32>) -> Self {
            Self {
                layout: Layout::row_major(matrix.ncols(), matrix.nrows()).transposed(),
                values: matrix.as_mut_slice(),
            }
        }
    }

    /// This copies, because nalgebra is column-major. `run_into` writes to a `DMatrix` directly.
    impl From<Matrix> for DMatrix<f32> {
        fn from(matrix: Matrix) -> Self {
            Self::from_row_slice(matrix.rows(), matrix.columns(), matrix.values())
        }
    }

    impl<'a, T> From<&'a DVector<T>> for Data<'a, T> {
        fn from(vector: &'a DVector<T>) -> Self {
            vector.as_slice().into()
        }
    }
}

#[cfg(feature = "faer")]
mod with_faer {
    use std::sync::Arc;

    use faer::{Col, Mat, MatRef};

    use super::super::{Data, Matrix, MatrixView};
    use super::view;

    impl<'a> From<MatRef<'a, f32>> for MatrixView<'a> {
        fn from(matrix: MatRef<'a, f32>) -> Self {
            // SAFETY: a view's elements are shared for its lifetime.
            unsafe {
                view(matrix.as_ptr(), matrix.shape().into(), [matrix.row_stride(), matrix.col_stride()], None)
            }
        }
    }

    impl<'a> From<&'a Mat<f32>> for MatrixView<'a> {
        fn from(matrix: &'a Mat<f32>) -> Self {
            matrix.as_ref().into()
        }
    }

    impl From<Mat<f32>> for MatrixView<'_> {
        fn from(matrix: Mat<f32>) -> Self {
            let owner = Arc::new(matrix);
            let matrix = Mat::as_ref(&owner);
            // SAFETY: the owner keeps its elements, and no one else can reach it.
            unsafe {
                view(
                    matrix.as_ptr(),
                    matrix.shape().into(),
                    [matrix.row_stride(), matrix.col_stride()],
                    Some(owner),
                )
            }
        }
    }

    /// This copies, because faer is column-major and pads its columns.
    impl From<Matrix> for Mat<f32> {
        fn from(matrix: Matrix) -> Self {
            Self::from_fn(matrix.rows(), matrix.columns(), |row, column| matrix[(row, column)])
        }
    }

    impl<'a, T> From<&'a Col<T>> for Data<'a, T> {
        fn from(vector: &'a Col<T>) -> Self {
            vector.as_ref().try_as_col_major().expect("an owned column has no gaps").as_slice().into()
        }
    }
}
