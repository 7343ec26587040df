//! The host's side of a multiply: packs panels for upload, and puts finished rows in their place.

use std::collections::VecDeque;
use std::ops::Range;

use super::problem::Problem;
use crate::data::Layout;
use crate::job::{Delivery, Host, Staging};
use crate::{Data, Matrix, MatrixViewMut};

/// Short lines are gathered up to this many values before they are written to staging memory.
const BATCH: usize = 8 << 10;

/// A finished rectangle of a result.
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

/// A part of A, B or C, uploaded as the rows of `lines`, each padded with zeros to a multiple of 4.
pub(super) struct Source {
    pub matrix: usize,
    pub lines: Layout,
}

/// A block of the result, read back as rows padded to a multiple of 4.
pub(super) struct Sink {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// What a plan's sources and sinks are.
#[derive(Default)]
pub(super) struct Routes {
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
}

/// Where a result goes.
pub(super) trait Destination {
    type Output;
    fn values(&self) -> &[f32];
    fn view(&mut self) -> MatrixViewMut<'_>;
    fn take(&mut self) -> Self::Output;
}

impl Destination for Matrix {
    type Output = Self;

    fn values(&self) -> &[f32] {
        self.values()
    }

    fn view(&mut self) -> MatrixViewMut<'_> {
        self.view_mut()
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

    fn view(&mut self) -> MatrixViewMut<'_> {
        MatrixViewMut { values: self.values, layout: self.layout }
    }

    fn take(&mut self) {}
}

pub(super) struct MatmulHost<'a, D> {
    /// A, B and C. Without C, that source reads the destination.
    matrices: Vec<Data<'a, f32>>,
    routes: Routes,
    flipped: bool,
    destination: D,
    /// The rows and columns, as the caller counts them, of the parts not yet taken.
    unread: VecDeque<[Range<usize>; 2]>,
}

impl<'a, D> MatmulHost<'a, D> {
    pub fn new(problem: Problem<'a>, routes: Routes, destination: D) -> Self {
        let matrices = problem.operands.into_iter().chain(problem.c).map(|view| view.data).collect();
        Self { matrices, routes, flipped: problem.flipped, destination, unread: VecDeque::new() }
    }

    fn finished(&mut self, mut part: [Range<usize>; 2]) {
        while let Some(merged) = self.unread.back().and_then(|last| merge(last, &part)) {
            self.unread.pop_back();
            part = merged;
        }
        self.unread.push_back(part);
    }
}

/// The rectangle that two make, if the second continues the first.
fn merge(first: &[Range<usize>; 2], second: &[Range<usize>; 2]) -> Option<[Range<usize>; 2]> {
    let side =
        (0..2).find(|&side| first[side].end == second[side].start && first[1 - side] == second[1 - side])?;
    let mut merged = first.clone();
    merged[side].end = second[side].end;
    Some(merged)
}

/// The row and the columns of each piece of a run of `len` values from `start`, in rows of `pitch`.
fn runs(start: usize, len: usize, pitch: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let end = start + len;
    (start / pitch..end.div_ceil(pitch))
        .map(move |row| (row, start.saturating_sub(row * pitch)..pitch.min(end - row * pitch)))
}

impl<D: Destination> Host for MatmulHost<'_, D> {
    type Output = D::Output;
    type Part = MatrixPart;

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        let Source { matrix, lines } = &self.routes.sources[source];
        let values = self.matrices.get(*matrix).map_or(self.destination.values(), Data::on_host);
        let mut written = 0;
        let mut write = |values: &[f32]| {
            staging.write(written, bytemuck::cast_slice(values));
            written += size_of_val(values);
        };
        let mut batch = Vec::new();
        for (line, run) in runs(offset as usize / 4, bytes as usize / 4, lines.columns.next_multiple_of(4)) {
            let (first, real) =
                (lines.at(line, run.start), run.end.min(lines.columns).saturating_sub(run.start));
            match lines.column_stride {
                1 if real >= BATCH / 8 => {
                    write(&batch);
                    batch.clear();
                    write(&values[first..][..real]);
                }
                1 if real > 0 => batch.extend_from_slice(&values[first..][..real]),
                stride => batch.extend((0..real).map(|at| values[first + at * stride])),
            }
            batch.resize(batch.len() + run.len() - real, 0.0);
            if batch.len() >= BATCH {
                write(&batch);
                batch.clear();
            }
        }
        write(&batch);
    }

    fn accept(&mut self, Delivery { sink, offset, .. }: Delivery, data: &[u8]) -> bool {
        let Sink { rows, columns } = &self.routes.sinks[sink];
        let mut data: &[f32] = bytemuck::cast_slice(data);
        let view = self.destination.view();
        let block = if self.flipped { view.layout.transposed() } else { view.layout }.block(rows, columns);
        let (start, pitch) = (offset as usize / 4, columns.len().next_multiple_of(4));
        let whole_rows = rows.start + start / pitch..rows.start + (start + data.len()) / pitch;
        for (row, run) in runs(start, data.len(), pitch) {
            let (first, real) =
                (block.at(row, run.start), &data[..run.end.min(block.columns).saturating_sub(run.start)]);
            match block.column_stride {
                1 if !real.is_empty() => view.values[first..][..real.len()].copy_from_slice(real),
                stride => (0..).zip(real).for_each(|(at, &value)| view.values[first + at * stride] = value),
            }
            data = &data[run.len()..];
        }
        if whole_rows.is_empty() {
            return false;
        }
        self.finished(if self.flipped {
            [columns.clone(), whole_rows]
        } else {
            [whole_rows, columns.clone()]
        });
        true
    }

    fn take_part(&mut self) -> Option<MatrixPart> {
        let [rows, columns] = self.unread.pop_front()?;
        let view = self.destination.view();
        let mut values = Vec::with_capacity(rows.len() * columns.len());
        // Only a matrix of our own, stored by rows, can be in a job with a handle.
        for row in rows.clone() {
            values.extend_from_slice(&view.values[view.layout.at(row, columns.start)..][..columns.len()]);
        }
        Some(MatrixPart { values: Matrix::new(values, rows.len(), columns.len()).ok()?, rows, columns })
    }

    fn take_output(&mut self) -> D::Output {
        self.unread.clear();
        self.destination.take()
    }
}
