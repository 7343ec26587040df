//! The sparse product on the CPU. Eight sums run side by side in f32, and every few dozen terms they are added
//! to one in f64.

use std::ops::Range;

use super::csr::Csr;
use crate::cpu::Cores;
use crate::util::{cores, pieces};

const LANES: usize = 8;
const RUN: usize = 32 * LANES;
/// The entries and rows that a thread takes at a time, and how many times it does so in a turn.
const SHARE: usize = 1 << 17;
const SHARES_A_TURN: usize = 32;

/// The rows from `start` with about `work` entries and rows between them.
fn rows_from(csr: &Csr, start: usize, work: usize) -> Range<usize> {
    let ends = &csr.pointers[start + 1..csr.pointers.len().min(start + 1 + work)];
    start..start + ends.partition_point(|&end| ((end - csr.pointers[start]) as usize) < work).max(1)
}

/// A turn's rows of A x, from `start` on.
pub(super) fn multiply(csr: &Csr, x: &[f32], start: usize, cores_to_use: &Cores) -> Vec<f32> {
    let next = |rows: &Range<usize>| (rows.end < csr.shape[0]).then(|| rows_from(csr, rows.end, SHARE));
    let shares = std::iter::successors(next(&(start..start)), next).take(cores() * SHARES_A_TURN).collect();
    let row = |row: usize| match csr.row(row) {
        short if short.len() <= SHARE => sum(csr, x, short),
        long => cores_to_use.map(pieces(long, SHARE).collect(), |part| sum(csr, x, part)).into_iter().sum(),
    };
    cores_to_use.map(shares, |rows| rows.map(|at| row(at) as f32).collect::<Vec<_>>()).concat()
}

#[inline]
fn sum(csr: &Csr, x: &[f32], entries: Range<usize>) -> f64 {
    let runs = csr.values[entries.clone()].chunks(RUN).zip(csr.columns[entries].chunks(RUN));
    let run = |(values, columns): (&[f32], &[u32])| {
        let ((values, last_values), (columns, last_columns)) =
            (values.as_chunks::<LANES>(), columns.as_chunks::<LANES>());
        let mut sums = [0.0; LANES];
        for (values, columns) in values.iter().zip(columns) {
            sums = std::array::from_fn(|lane| sums[lane] + values[lane] * x[columns[lane] as usize]);
        }
        let rest = last_values.iter().zip(last_columns).map(|(value, &column)| value * x[column as usize]);
        f64::from(sums.into_iter().chain(rest).sum::<f32>())
    };
    runs.map(run).fold(0.0, |total, run| total + run)
}
