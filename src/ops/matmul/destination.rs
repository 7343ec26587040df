//! Where the blocks of a result go: a new matrix, the caller's memory, or a file.

use std::ops::Range;

use crate::{Matrix, MatrixViewMut, Result};

/// Rows and columns of the result, as the caller counts them.
pub(crate) type Rect = [Range<usize>; 2];

pub(super) fn area(rect: &Rect) -> usize {
    rect[0].len() * rect[1].len()
}

/// Rectangles in the order in which they came, merged where one continues another.
#[derive(Clone, Default)]
pub(super) struct Rects(pub Vec<Rect>);

impl Rects {
    pub fn add(&mut self, mut rect: Rect) {
        let continued = |last: &Rect, rect: &Rect| {
            (0..2).find(|&s| last[s].end == rect[s].start && last[1 - s] == rect[1 - s])
        };
        while let Some((side, start)) =
            self.0.last().and_then(|last| continued(last, &rect).map(|s| (s, last[s].start)))
        {
            rect[side].start = start;
            self.0.pop();
        }
        self.0.push(rect);
    }

    /// Whether they cover all of `rect` between them.
    pub fn cover(&self, rect: Rect) -> bool {
        self.outside(rect).is_empty()
    }

    /// The parts of them that lie in `rect`.
    pub fn within(&self, rect: &Rect) -> impl Iterator<Item = Rect> {
        let shared =
            |own: &Rect| [0, 1].map(|s| own[s].start.max(rect[s].start)..own[s].end.min(rect[s].end));
        self.0.iter().map(shared).filter(|piece| area(piece) > 0)
    }

    /// The parts of `rect` that they do not cover.
    pub fn outside(&self, rect: Rect) -> Vec<Rect> {
        let mut left = vec![rect];
        for cover in &self.0 {
            let outside = |[rows, columns]: Rect| {
                let cuts = |own: &Range<usize>, other: &Range<usize>| {
                    [other.start, other.end].map(|at| at.clamp(own.start, own.end))
                };
                let ([top, bottom], [start, end]) = (cuts(&rows, &cover[0]), cuts(&columns, &cover[1]));
                let above_and_below =
                    [[rows.start..top, columns.clone()], [bottom..rows.end, columns.clone()]];
                above_and_below
                    .into_iter()
                    .chain([[top..bottom, columns.start..start], [top..bottom, end..columns.end]])
            };
            left = left.into_iter().flat_map(outside).filter(|piece| area(piece) > 0).collect();
        }
        left
    }
}

pub(crate) trait Destination {
    type Output;
    const IS_A_FILE: bool = false;

    /// What it holds, for a multiply that updates it in place.
    fn values(&self) -> &[f32] {
        &[]
    }

    /// Where to write a block. It keeps what was written until another block is asked for.
    fn window(&mut self, rect: &Rect) -> MatrixViewMut<'_>;

    /// The last window has been filled.
    fn commit(&mut self, _rect: &Rect) -> Result<()> {
        Ok(())
    }

    /// A finished rectangle, row after row.
    fn read(&mut self, rect: &Rect) -> Result<Vec<f32>> {
        let MatrixViewMut { values, layout } = self.window(rect);
        let row = |row| (0..layout.columns).map(move |column| layout.at(row, column));
        let mut read = Vec::with_capacity(area(rect));
        (0..layout.rows).for_each(|at| read.extend(row(at).map(|place| values[place])));
        Ok(read)
    }

    /// Every block has been committed.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn take(&mut self) -> Self::Output;
}

impl Destination for Matrix {
    type Output = Self;

    fn window(&mut self, [rows, columns]: &Rect) -> MatrixViewMut<'_> {
        MatrixViewMut { layout: self.layout().block(rows, columns), values: self.values_mut() }
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

impl Destination for MatrixViewMut<'_> {
    type Output = ();

    fn values(&self) -> &[f32] {
        self.values
    }

    fn window(&mut self, [rows, columns]: &Rect) -> MatrixViewMut<'_> {
        MatrixViewMut { values: self.values, layout: self.layout.block(rows, columns) }
    }

    fn take(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_covered_only_if_every_element_is() {
        let rects = Rects(vec![[0..4, 0..10], [3..8, 0..5], [4..8, 5..9]]);
        assert!(rects.cover([2..8, 1..9]) && rects.cover([0..4, 9..10]));
        assert!(!rects.cover([2..8, 1..10]) && !rects.cover([7..9, 0..1]) && !rects.cover([20..21, 20..21]));
    }
}
