use std::fmt;
use std::ops::Index;

use super::{Data, Place, Values};
use super::{Layout, MatrixView, MatrixViewMut};
use crate::Result;
use crate::util::zeroed;
use std::sync::Arc;

/// A dense matrix of `f32` that owns its values, in row-major order.
#[derive(Clone, Default, PartialEq)]
pub struct Matrix {
    values: Vec<f32>,
    rows: usize,
    columns: usize,
}

impl Matrix {
    /// Takes exactly `rows * columns` values, row after row.
    pub fn new(values: Vec<f32>, rows: usize, columns: usize) -> Result<Self> {
        Layout::dense(values.len(), rows, columns)?;
        Ok(Self { values, rows, columns })
    }

    /// A matrix of zeros, or an error if the host has too little memory for it.
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        let values = zeroed(rows.saturating_mul(columns));
        Ok(Self {
            values: values.map_err(|error| error.about(format_args!("a {rows} x {columns} matrix")))?,
            rows,
            columns,
        })
    }

    /// Calls `value(row, column)` for each element, row after row.
    pub fn from_fn(rows: usize, columns: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        let values = (0..rows.saturating_mul(columns)).map(|at| value(at / columns, at % columns)).collect();
        Self { values, rows, columns }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The values, row after row.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The values, row after row.
    pub fn values_mut(&mut self) -> &mut [f32] {
        &mut self.values
    }

    /// The values, row after row.
    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    /// Borrows the matrix as a view, which can be transposed or narrowed to a block.
    pub fn view(&self) -> MatrixView<'_> {
        self.into()
    }

    /// Borrows the matrix as a view that a result can be written to.
    pub fn view_mut(&mut self) -> MatrixViewMut<'_> {
        self.into()
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::row_major(self.rows, self.columns)
    }
}

impl AsRef<[f32]> for Matrix {
    fn as_ref(&self) -> &[f32] {
        &self.values
    }
}

/// Indexed by `(row, column)`. Like a slice, it panics outside its bounds.
impl Index<(usize, usize)> for Matrix {
    type Output = f32;

    fn index(&self, (row, column): (usize, usize)) -> &f32 {
        &self.values[row * self.columns..][..self.columns][column]
    }
}

impl fmt::Debug for Matrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 64;
        write!(
            f,
            "Matrix {} x {} {:?}",
            self.rows,
            self.columns,
            &self.values[..self.values.len().min(SHOWN)]
        )?;
        f.write_str(if self.values.len() > SHOWN { "..." } else { "" })
    }
}

impl<'a> From<&'a Matrix> for MatrixView<'a> {
    fn from(matrix: &'a Matrix) -> Self {
        Self { data: Values::F32(matrix.values().into()), layout: matrix.layout() }
    }
}

impl From<Matrix> for MatrixView<'_> {
    fn from(matrix: Matrix) -> Self {
        Arc::new(matrix).into()
    }
}

impl From<Arc<Matrix>> for MatrixView<'_> {
    fn from(matrix: Arc<Matrix>) -> Self {
        Self { layout: matrix.layout(), data: Values::F32(Data(Place::Shared(matrix))) }
    }
}

impl<'a> From<&'a mut Matrix> for MatrixViewMut<'a> {
    fn from(matrix: &'a mut Matrix) -> Self {
        Self { layout: matrix.layout(), values: matrix.values_mut() }
    }
}
