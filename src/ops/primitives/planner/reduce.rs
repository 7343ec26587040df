//! A level of a reduction.

use std::ops::Range;

use super::{Inputs, Planner};
use crate::Result;
use crate::ops::primitives::arrays::{Input, Target};
use crate::ops::primitives::kernels;
use crate::ops::primitives::passes::Level;
use crate::ops::primitives::problem::{Function, Spec};
use crate::util::pieces;

impl<'a> Planner<'_, 'a> {
    pub(super) fn reduce(
        &mut self,
        spec: Spec,
        level: Level,
        inputs: &Inputs<'a>,
        target: Target,
    ) -> Result<()> {
        let arrays: Vec<_> = match spec.function {
            _ if level.reads_partials => inputs.previous.iter().collect(),
            Function::Compact => inputs.y.iter().collect(),
            _ => [&inputs.x].into_iter().chain(&inputs.y).collect(),
        };
        let ([rows, columns], [words_in, words_out]) = (level.output_shape(), level.element_words());
        let most = self.most_words(arrays.iter().copied(), target);
        // A piece is whole rows of the output or a part of one, so its words follow each other there.
        let tile_rows = level.tile()[0].min(level.rows);
        let [down, across] = match most / (tile_rows * level.columns * words_in).max(columns * words_out) {
            0 if arrays.iter().any(|array| matches!(array, Input::Device(_))) && tile_rows > 1 => {
                [1, self.travelling_words / (tile_rows * words_in)]
            }
            0 => [1, most / (tile_rows * level.tile()[1] * words_in)],
            down => [down, columns],
        };
        for rows in pieces(0..rows, down) {
            for own in pieces(0..columns, across) {
                let words = (rows.start * columns + own.start) * words_out
                    ..((rows.end - 1) * columns + own.end) * words_out;
                if self.is_wanted(target, &words) {
                    self.reduce_piece(
                        (spec, level),
                        &arrays,
                        level.inputs_of([rows.clone(), own]),
                        (target, words),
                    )?;
                }
            }
        }
        Ok(())
    }

    fn reduce_piece(
        &mut self,
        (spec, level): (Spec, Level),
        arrays: &[&Input<'a>],
        [rows, columns]: [Range<usize>; 2],
        (target, words): (Target, Range<usize>),
    ) -> Result<()> {
        let [words_in, _] = level.element_words();
        let read = |(slot, array): (usize, &&Input<'a>)| {
            let rectangle = [rows.clone(), columns.start * words_in..columns.end * words_in];
            self.buffers.read_rectangle(
                self.plan,
                (array, slot),
                rectangle,
                [level.columns * words_in, self.bound_words],
            )
        };
        let bound: Vec<_> = arrays.iter().enumerate().map(read).collect();
        let (x, y, out) =
            (bound[0], bound[bound.len() - 1], self.buffers.write(self.plan, target, words.clone()));
        let is_wide = !level.is_across && !level.reads_partials && x.is_wide() && y.is_wide();

        let (lines, elements) = if level.is_across { (&columns, &rows) } else { (&rows, &columns) };
        let mut grid =
            [elements.len().div_ceil(level.segment()), lines.len().div_ceil(level.lines_in_workgroup())];
        grid.rotate_left(level.is_across.into());
        let (spec, order) = (spec.summed(), spec.order());
        let fields = [
            ("lines", lines.len()),
            ("len", elements.len()),
            ("lane_bits", level.lanes.ilog2() as usize),
            ("is_across", level.is_across.into()),
            ("x_start", x.start),
            ("x_pitch", x.pitch),
            ("y_start", y.start),
            ("y_pitch", y.pitch),
            ("first_index", elements.start.min(u32::MAX as usize - 1)),
            (
                "result",
                if level.is_last {
                    1 + usize::from(spec.function.is_extreme() && spec.function.gives_indices())
                } else {
                    0
                },
            ),
            ("out_start", out.start),
            ("most", if spec.function == Function::Compact { 1 } else { u32::MAX as usize }),
            ("flip", order.flip as usize),
            ("nan_key", order.nan_key as usize),
        ];
        let program = kernels::reduce(self.context, spec, level.reads_partials, is_wide)?;
        let buffers = [("x", x.region), ("y", y.region), ("out", out.region)];
        self.launch(program, &fields, &buffers, grid, rows.len() * columns.len() * arrays.len())?;
        target.finish(self.plan, out.region, words);
        Ok(())
    }
}
