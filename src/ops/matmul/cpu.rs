//! The multiply on the CPU. No running sum is long here either: gemm sums a step of K from zero and adds it to
//! a segment's sum, and segments are added in f64.

use std::borrow::Cow;
use std::ops::Range;

use super::problem::{Problem, Rect};
use crate::cpu::Cores;
use crate::data::Values;
use crate::util::{cores, even, pieces};

const STEP: usize = 512;
const SEGMENT: usize = 32 * STEP;
/// The side of the tile that one thread computes.
const TILE: usize = 256;
/// The multiplications that a thread does in a turn, unless one tile has more.
const TURN_WORK: usize = 1 << 28;

/// The blocks of the result, each a turn's work, in order.
pub(super) fn blocks(problem: &Problem) -> Vec<Rect> {
    let [m, n, k] = problem.shape();
    if m == 0 || n == 0 {
        return Vec::new();
    }
    let tiles = cores() * (TURN_WORK / (TILE.min(m) * TILE.min(n) * k.max(TILE))).max(1);
    let across = even(n.div_ceil(TILE), tiles);
    let down = even(m.div_ceil(TILE), tiles / across);
    pieces(0..m, down * TILE)
        .flat_map(|rows| pieces(0..n, across * TILE).map(move |columns| [rows.clone(), columns]))
        .collect()
}

/// The products of a block, as tiles, each row after row.
pub(super) fn multiply(problem: &Problem, [rows, columns]: &Rect, cores: &Cores) -> Vec<(Rect, Vec<f32>)> {
    let tiles = pieces(rows.clone(), TILE)
        .flat_map(|rows| pieces(columns.clone(), TILE).map(move |columns| [rows.clone(), columns]));
    let segments: Vec<_> = pieces(0..problem.shape()[2], SEGMENT).collect();
    cores.map(tiles.collect(), |tile| {
        if let [only] = &segments[..] {
            let sums = segment(problem, &tile, only.clone());
            return (tile, sums);
        }
        let mut totals = vec![0.0; tile[0].len() * tile[1].len()];
        for some in segments.chunks(crate::util::cores()) {
            for sums in cores.map(some.to_vec(), |ks| segment(problem, &tile, ks)) {
                totals.iter_mut().zip(sums).for_each(|(total, sum)| *total += f64::from(sum));
            }
        }
        (tile, totals.into_iter().map(|total| total as f32).collect())
    })
}

#[allow(unsafe_code)]
fn segment(problem: &Problem, [rows, columns]: &Rect, ks: Range<usize>) -> Vec<f32> {
    let mut sums = vec![0.0_f32; rows.len() * columns.len()];
    for step in pieces(ks, STEP) {
        let [(a, a_strides), (b, b_strides)] = [(0, rows), (1, columns)].map(|(side, lines)| {
            let operand = &problem.operands[side];
            let block = operand.layout.block(lines, &step);
            if operand.data.floats().is_empty() {
                let (mut copy, is_by_rows) =
                    (Vec::with_capacity(lines.len() * step.len()), block.is_by_rows());
                let runs = if is_by_rows { block } else { block.transposed() };
                (0..runs.rows).for_each(|run| {
                    operand.data.append_to(&mut copy, runs.at(run, 0), runs.column_stride, runs.columns)
                });
                return (
                    copy.into(),
                    if is_by_rows { [step.len() as isize, 1] } else { [1, lines.len() as isize] },
                );
            }
            (
                Cow::Borrowed(&operand.data.floats()[block.offset..][..block.span()]),
                [block.row_stride, block.column_stride].map(|stride| stride as isize),
            )
        });
        // gemm writes columns, so it computes the transpose of our rows. A single column is one already.
        let mut sides = [(columns.len(), b.as_ptr(), b_strides), (rows.len(), a.as_ptr(), a_strides)];
        sides.rotate_left(usize::from(columns.len() == 1));
        let [(m, left, [left_line, left_k]), (n, right, [right_line, right_k])] = sides;
        let (gemm, to, alone) =
            (gemm_f32::gemm::f32::get_gemm_fn(), sums.as_mut_ptr(), gemm_common::Parallelism::None);
        // SAFETY: `a` and `b` span every element that their strides reach, and `sums` is n columns of m.
        unsafe {
            gemm(
                m,
                n,
                step.len(),
                to,
                m as isize,
                1,
                true,
                left,
                left_k,
                left_line,
                right,
                right_line,
                right_k,
                1.0,
                1.0,
                false,
                false,
                false,
                alone,
            );
        }
    }
    sums
}

/// Applies alpha and beta to a tile's sums. `output` is the caller's memory, which may stand for C.
pub(super) fn scale(
    Problem { alpha, beta, c, .. }: &Problem,
    [rows, columns]: &Rect,
    sums: &mut [f32],
    output: &[f32],
) {
    let Some(c) = c else { return sums.iter_mut().for_each(|sum| *sum *= alpha) };
    let (data, mut old) = (if c.data.len() == 0 { &Values::F32(output.into()) } else { &c.data }, Vec::new());
    for (row, sums) in rows.clone().zip(sums.chunks_mut(columns.len())) {
        data.append_to(&mut old, c.layout.at(row, columns.start), c.layout.column_stride, columns.len());
        sums.iter_mut().zip(old.drain(..)).for_each(|(sum, old)| *sum = alpha * *sum + beta * old);
    }
}
