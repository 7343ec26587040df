//! The pieces in which a job's output is finished.

use std::ops::Range;

/// A rectangle of one of a job's outputs. An output that is a list, such as a vector, has one column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    /// Which output it is in, if the job has several.
    pub output: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Block {
    pub fn rows(output: usize, rows: Range<usize>) -> Self {
        Self { output, rows, columns: 0..1 }
    }

    pub fn rectangle([rows, columns]: [Range<usize>; 2]) -> Self {
        Self { output: 0, rows, columns }
    }

    /// The number of its elements.
    pub fn area(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    pub fn contains(&self, other: &Self) -> bool {
        let within =
            |own: &Range<usize>, other: &Range<usize>| own.start <= other.start && other.end <= own.end;
        self.output == other.output
            && within(&self.rows, &other.rows)
            && within(&self.columns, &other.columns)
    }

    /// The block that the two make up, if `next` lies directly below or to the right of this one.
    pub fn joined(&self, next: &Self) -> Option<Self> {
        let is_below = self.columns == next.columns && self.rows.end == next.rows.start;
        let is_beside = self.rows == next.rows && self.columns.end == next.columns.start;
        (self.output == next.output && (is_below || is_beside)).then_some(Self {
            output: self.output,
            rows: self.rows.start..next.rows.end,
            columns: self.columns.start..next.columns.end,
        })
    }
}

/// The values of a block, which start at the first of `bytes`.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'b> {
    pub bytes: &'b [u8],
    /// The bytes from one row to the next, and from one column to the next.
    pub strides: [usize; 2],
}

impl<'b> Strided<'b> {
    /// Values that lie row after row, with no gaps.
    pub fn packed<T: bytemuck::Pod>(block: &Block, values: &'b [T]) -> Self {
        let bytes: &[u8] = bytemuck::cast_slice(values);
        Self { bytes, strides: [block.rows.len(), block.area()].map(|count| bytes.len() / count.max(1)) }
    }

    /// The values of `part`, if these are the values of `whole`.
    pub fn part(self, whole: &Block, part: &Block) -> Self {
        let skipped = (part.rows.start - whole.rows.start) * self.strides[0]
            + (part.columns.start - whole.columns.start) * self.strides[1];
        Self { bytes: &self.bytes[skipped..], ..self }
    }
}
