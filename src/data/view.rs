//! Matrices with strides, checked once when they are made.

use std::ops::Range;

use super::{Data, Values};
use crate::{Error, Result};

/// Where a matrix's elements are in an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub rows: usize,
    pub columns: usize,
    pub offset: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

impl Layout {
    pub fn row_major(rows: usize, columns: usize) -> Self {
        Self { rows, columns, offset: 0, row_stride: columns, column_stride: 1 }
    }

    pub fn dense(len: usize, rows: usize, columns: usize) -> Result<Self> {
        let needed = rows as u128 * columns as u128;
        if needed != len as u128 {
            return Err(Error::input(format!(
                "a {rows} x {columns} matrix has {needed} values, but {len} were given"
            )));
        }
        Ok(Self::row_major(rows, columns))
    }

    fn strided(
        len: usize,
        rows: usize,
        columns: usize,
        [row_stride, column_stride]: [usize; 2],
    ) -> Result<Self> {
        let reach = |count: usize, stride: usize| count.saturating_sub(1) as u128 * stride as u128;
        let needed = reach(rows, row_stride).saturating_add(reach(columns, column_stride) + 1);
        if rows > 0 && columns > 0 && needed > len as u128 {
            return Err(Error::input(format!(
                "a {rows} x {columns} matrix with strides {row_stride} and {column_stride} spans {needed} values, \
                 but {len} were given"
            )));
        }
        // A stride that is never taken may be anything, and must not overflow later sums.
        let taken =
            |count: usize, stride: usize| if count > 1 && rows > 0 && columns > 0 { stride } else { 0 };
        Ok(Self {
            rows,
            columns,
            offset: 0,
            row_stride: taken(rows, row_stride),
            column_stride: taken(columns, column_stride),
        })
    }

    pub fn at(&self, row: usize, column: usize) -> usize {
        self.offset + row * self.row_stride + column * self.column_stride
    }

    /// The elements from its first to its last.
    pub fn span(&self) -> usize {
        if self.rows == 0 || self.columns == 0 {
            0
        } else {
            self.at(self.rows - 1, self.columns - 1) - self.offset + 1
        }
    }

    /// Whether going along a row is the shorter way through memory.
    pub fn is_by_rows(&self) -> bool {
        self.rows == 1 || self.columns > 1 && self.column_stride <= self.row_stride
    }

    pub fn transposed(self) -> Self {
        Self {
            rows: self.columns,
            columns: self.rows,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    /// A block that lies within it.
    pub fn block(self, rows: &Range<usize>, columns: &Range<usize>) -> Self {
        Self { rows: rows.len(), columns: columns.len(), offset: self.at(rows.start, columns.start), ..self }
    }

    fn checked_block(self, rows: &Range<usize>, columns: &Range<usize>) -> Result<Self> {
        let within = |range: &Range<usize>, count| range.start <= range.end && range.end <= count;
        if !within(rows, self.rows) || !within(columns, self.columns) {
            let shape = format!("{} x {}", self.rows, self.columns);
            return Err(Error::input(format!(
                "rows {rows:?} and columns {columns:?} are not within a {shape} matrix"
            )));
        }
        Ok(self.block(rows, columns))
    }

    /// Refuses a layout in which two elements share a place, as a result cannot be written to it.
    pub fn check_distinct(&self) -> Result<()> {
        let (mut divisor, mut rest) = (self.row_stride, self.column_stride);
        while rest > 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        // The nearest two elements that meet are this many rows and columns apart.
        let meet = match divisor {
            0 => self.rows > 1 || self.columns > 1,
            _ => self.column_stride / divisor < self.rows && self.row_stride / divisor < self.columns,
        };
        if meet && self.span() > 0 {
            let Self { rows, columns, row_stride, column_stride, .. } = self;
            return Err(Error::input(format!(
                "with strides {row_stride} and {column_stride}, elements of a {rows} x {columns} result would overlap"
            )));
        }
        Ok(())
    }
}

/// A view of any [`Data`] as a matrix, on the host or on the device.
///
/// ```
/// use gpuslice::MatrixView;
///
/// let values = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let by_columns = MatrixView::strided(&values, 2, 3, [1, 2])?;
/// assert_eq!(by_columns.transposed().block(1..3, 0..2)?.rows(), 2);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MatrixView<'a> {
    pub(crate) data: Values<'a>,
    pub(crate) layout: Layout,
}

impl<'a> MatrixView<'a> {
    /// Takes exactly `rows * columns` values, row after row.
    pub fn new(data: impl Into<Data<'a, f32>>, rows: usize, columns: usize) -> Result<Self> {
        let data = Values::F32(data.into());
        Ok(Self { layout: Layout::dense(data.len(), rows, columns)?, data })
    }

    /// A view whose element `(row, column)` is at index `row * strides[0] + column * strides[1]`. A stride of
    /// zero repeats a row or a column.
    pub fn strided(
        data: impl Into<Data<'a, f32>>,
        rows: usize,
        columns: usize,
        strides: [usize; 2],
    ) -> Result<Self> {
        let data = Values::F32(data.into());
        Ok(Self { layout: Layout::strided(data.len(), rows, columns, strides)?, data })
    }

    /// Like [`strided`](Self::strided), for `f16` values. Only A and B of a multiply can be `f16`.
    pub fn strided_f16(
        data: impl Into<Data<'a, crate::f16>>,
        rows: usize,
        columns: usize,
        strides: [usize; 2],
    ) -> Result<Self> {
        let data = Values::F16(data.into());
        Ok(Self { layout: Layout::strided(data.len(), rows, columns, strides)?, data })
    }

    /// Either, from `offset` on.
    #[cfg(feature = "server")]
    pub(crate) fn strided_from(
        data: Values<'a>,
        offset: usize,
        [rows, columns]: [usize; 2],
        strides: [usize; 2],
    ) -> Result<Self> {
        let layout = Layout::strided(data.len().saturating_sub(offset), rows, columns, strides)?;
        Ok(Self { layout: Layout { offset: offset.min(data.len()), ..layout }, data })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// The transposed view. No values are copied.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// A view of some of the rows and columns. No values are copied.
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        Ok(Self { layout: self.layout.checked_block(&rows, &columns)?, ..self })
    }
}

impl<'a> From<&MatrixView<'a>> for MatrixView<'a> {
    fn from(view: &MatrixView<'a>) -> Self {
        view.clone()
    }
}

/// A view of your own memory as a matrix that a result can be written to. No two elements may overlap.
#[derive(Debug)]
pub struct MatrixViewMut<'a> {
    pub(crate) values: &'a mut [f32],
    pub(crate) layout: Layout,
}

impl<'a> MatrixViewMut<'a> {
    /// See [`MatrixView::new`].
    pub fn new(values: &'a mut [f32], rows: usize, columns: usize) -> Result<Self> {
        Ok(Self { layout: Layout::dense(values.len(), rows, columns)?, values })
    }

    /// See [`MatrixView::strided`].
    pub fn strided(values: &'a mut [f32], rows: usize, columns: usize, strides: [usize; 2]) -> Result<Self> {
        let layout = Layout::strided(values.len(), rows, columns, strides)?;
        layout.check_distinct().map(|()| Self { values, layout })
    }

    /// The transposed view. No values are copied.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// A view of some of the rows and columns. No values are copied.
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        Ok(Self { layout: self.layout.checked_block(&rows, &columns)?, ..self })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_result_is_refused_exactly_when_its_elements_overlap() {
        let mut values = [0.0; 100];
        for code in 0..5 * 5 * 7 * 7 {
            let (rows, columns, strides) = (code % 5, code / 5 % 5, [code / 25 % 7, code / 175]);
            let places: HashSet<_> =
                (0..rows * columns).map(|at| at / columns * strides[0] + at % columns * strides[1]).collect();
            let accepted = MatrixViewMut::strided(&mut values, rows, columns, strides).is_ok();
            assert_eq!(accepted, places.len() == rows * columns, "{rows} x {columns}, {strides:?}");
        }
    }

    #[test]
    fn a_view_past_its_data_is_refused_with_both_sizes() {
        let values = [0.0; 10];
        let message = |view: Result<MatrixView>| view.unwrap_err().message().to_owned();
        assert!(message(MatrixView::new(&values, 3, 4)).contains("12 values, but 10"));
        assert!(message(MatrixView::strided(&values, 3, 3, [4, 1])).contains("11 values, but 10"));
        assert!(
            message(MatrixView::strided(&values, usize::MAX, usize::MAX, [usize::MAX; 2])).contains("but 10")
        );
        assert!(message(MatrixView::new(&values, 2, 5).unwrap().block(0..3, 0..1)).contains("2 x 5"));
    }
}
