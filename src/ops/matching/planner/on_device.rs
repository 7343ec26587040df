//! The stages that read descriptors from the caller's buffers, and that write results to such buffers.

use std::ops::Range;
use std::sync::Arc;

use super::{Placed, Planner};
use crate::ops::matching::blocking::{ALIGNED_ROWS, pieces_of};
use crate::ops::matching::metric::NONE;
use crate::ops::matching::problem::{Queries, Rows};
use crate::ops::matching::{Descriptors, Metric, kernels};
use crate::plan::{Launch, Region, Resident, float};
use crate::{Buffer, Result};

impl<'a> Planner<'_, 'a> {
    /// Binds rows where they are, or if they need padding or are not a run, gathers them.
    pub(super) fn place_from_buffer(
        &mut self,
        (set, buffer): (&Descriptors, &Arc<Resident>),
        rows: Rows,
        side: usize,
    ) -> Result<Placed> {
        let (whole, len, row_bytes) = (self.plan.resident(buffer), rows.len(), set.row_bytes());
        let window = |rows: Range<usize>| whole.window(rows.start * row_bytes..rows.end * row_bytes);
        if let (Rows::Run(run), true) = (&rows, row_bytes == set.pitch()) {
            let first = run.start % ALIGNED_ROWS;
            return Ok(Placed { region: window(run.start - first..run.end).0, first, len, step: 1 });
        }
        let gathered = self.buffers.gathered[side].scratch(self.plan, len * set.pitch());
        // Each part has the rows that one binding reaches: their places in `rows`, and the range that they are in.
        let (listed, parts): (_, Vec<_>) = match &rows {
            Rows::Run(run) => (None, vec![(0..len, run.clone())]),
            Rows::Listed(list) => {
                let (before, own) =
                    (|row| list.partition_point(|&listed| (listed as usize) < row), Arc::clone(list));
                let pieces = pieces_of(set, self.context)
                    .into_iter()
                    .map(|piece| (before(piece.rows.start)..before(piece.rows.end), piece.rows));
                (
                    Some(
                        self.buffers.listed.upload(self.plan, 4 * len, move |upload| upload.copy_from(&own)),
                    ),
                    pieces.collect(),
                )
            }
        };
        for (places, rows) in parts.into_iter().filter(|(places, _)| !places.is_empty()) {
            let ((source, start), pitch) = (window(rows.clone()), set.pitch() / 4);
            let fields = [
                ("rows", places.len()),
                ("row_bytes", row_bytes),
                ("pitch", pitch),
                ("out_start", places.start * pitch),
                ("start", start),
                ("is_listed", listed.is_some().into()),
                ("first_listed", places.start),
                ("first_row", rows.start),
            ];
            let buffers = [("source", source), ("listed", listed.unwrap_or(source)), ("gathered", gathered)];
            let (program, grid) = (kernels::gather(self.context)?, self.grid(places.len() * pitch));
            Launch { program, fields: &fields, buffers: &buffers, grid, steps: 1 }.add_to(
                self.plan,
                &self.context.device,
                (),
            )?;
        }
        Ok(Placed { region: gathered, first: 0, len, step: 1 })
    }

    /// Writes a block's lists, which have `listed` entries each, to the destinations.
    pub(super) fn store(
        &mut self,
        block: &Queries,
        (best, listed): (Region, usize),
        out: &[Buffer<u32>; 2],
    ) -> Result<()> {
        let (problem, queries) = (self.problem, block.rows.len());
        let (k, is_dot) = (problem.k.unwrap_or(1), problem.metric == Metric::Dot);
        let bytes = 4 * k * block.rows.get(0)..4 * k * (block.rows.get(0) + queries);
        let [(indices, start), (distances, _)] =
            out.each_ref().map(|out| self.plan.resident_result(&out.resident, true).window(bytes.clone()));
        let fields = [
            ("queries", queries),
            ("k", k),
            ("listed", listed),
            ("out_start", start / 4),
            ("most", problem.radius.map_or(NONE - 1, |radius| problem.metric.key_within(radius)) as usize),
            ("no_distance", float(if is_dot { f32::NEG_INFINITY } else { f32::INFINITY })),
            ("is_dot", is_dot.into()),
        ];
        let buffers = [("best", best), ("indices", indices), ("distances", distances)];
        let launch = Launch {
            program: kernels::store(self.context)?,
            fields: &fields,
            buffers: &buffers,
            grid: self.grid(queries * k),
            steps: 1,
        };
        launch.add_to(self.plan, &self.context.device, ()).map(drop)
    }
}
