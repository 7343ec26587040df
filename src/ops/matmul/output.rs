//! A matrix on the host as the output of a job.

use std::ops::Range;

use crate::job::{Output, SavedAs};
use crate::plan::{Block, Strided};
use crate::util::copy_in_parallel;
use crate::{Matrix, MatrixViewMut, Result};

/// A partial result: a finished rectangle of a matrix.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MatrixPart {
    /// Its rows in the result.
    pub rows: Range<usize>,
    /// Its columns in the result.
    pub columns: Range<usize>,
    /// Its values.
    pub values: Matrix,
}

/// Fills all of a view.
pub(crate) fn copy_block(Strided { bytes, mut strides }: Strided, mut to: MatrixViewMut) {
    if strides[0] < strides[1] {
        (strides, to) = ([strides[1], strides[0]], to.transposed());
    }
    let (MatrixViewMut { values, layout }, [row_stride, column_stride]) = (to, strides);
    if layout.column_stride != 1 || column_stride != 4 {
        for (row, column) in
            (0..layout.rows).flat_map(|row| (0..layout.columns).map(move |column| (row, column)))
        {
            let from = row * row_stride + column * column_stride;
            values[layout.at(row, column)] = bytemuck::pod_read_unaligned(&bytes[from..from + 4]);
        }
        return;
    }
    // No two elements of a destination share a place, so its rows follow each other in memory.
    let (mut rest, mut passed, len) = (values, 0, layout.columns);
    let rows = (0..layout.rows).filter_map(|row| {
        let gap = layout.at(row, 0) - std::mem::replace(&mut passed, layout.at(row, len));
        Some((&mut rest.split_off_mut(..gap + len)?[gap..], &bytes[row * row_stride..][..4 * len]))
    });
    // Short rows are not worth handing to other threads.
    let parallel_bytes = if len >= 256 { 4 * layout.rows * len } else { 0 };
    copy_in_parallel(parallel_bytes, rows, |(to, from)| bytemuck::cast_slice_mut(to).copy_from_slice(from));
}

impl Matrix {
    fn block_values(&self, block: &Block) -> Vec<f32> {
        let row = |row| &self.values()[row * self.columns()..][block.columns.clone()];
        block.rows.clone().map(row).collect::<Vec<_>>().concat()
    }
}

impl Output for Matrix {
    type Whole = Self;
    type Part = MatrixPart;
    const SAVED_AS: SavedAs = SavedAs::Rectangles;

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        self.view_mut().write(block, values)
    }

    fn read(&mut self, block: &Block) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.block_values(block)).to_vec())
    }

    fn part(&mut self, block: Block) -> Result<Option<MatrixPart>> {
        let values = Self::new(self.block_values(&block), block.rows.len(), block.columns.len())?;
        Ok(Some(MatrixPart { rows: block.rows, columns: block.columns, values }))
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

impl Output for MatrixViewMut<'_> {
    type Whole = ();
    type Part = ();

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        copy_block(
            values,
            MatrixViewMut { values: self.values, layout: self.layout.block(&block.rows, &block.columns) },
        );
        Ok(())
    }

    fn contents(&self) -> &[f32] {
        self.values
    }

    fn take(&mut self) {}
}
