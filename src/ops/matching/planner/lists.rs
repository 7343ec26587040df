//! The stages that keep each query's best rows in lists on the device.

use std::ops::Range;
use std::sync::Arc;

use super::{Placed, Planner, Tile};
use crate::kernel::Program;
use crate::ops::matching::kernels::{self, GROUP, LIST_INVOCATIONS, LOOKS, screened_groups};
use crate::ops::matching::method::Method;
use crate::ops::matching::problem::Queries;
use crate::ops::matching::transfers::Contents;
use crate::plan::{Launch, Region};
use crate::{DeviceKind, Result};

/// The keys that an invocation takes in a step of a selection.
const SELECT_ROUNDS: usize = 256;
/// These keep a dispatch under old lavapipe's cap on loop iterations.
const CAPPED_SELECT_ROUNDS: usize = 16;
const CAPPED_STEPS: u32 = 4;
/// A step that measures rows reads about so many bytes, in at most so many rounds.
const STEP_BYTES: usize = 256 << 10;
const MAX_STEP_ROUNDS: usize = 16;
/// A slice has at most so many of those steps for each workgroup that the device can run at once. Most steps find nothing
/// left to do, so their measured time says little of the next.
const STEPS_A_SLICE: u32 = 64;
const SOFTWARE_STEPS_A_SLICE: u32 = 16;
/// A sieve's sample has one row in so many. It is a prime, as rows often repeat with a round period.
const SAMPLE_STEP: usize = 17;
/// The direct scan is faster than a sieve that passes more than one row in so many.
const SIEVED_SHARE: usize = 16;
const LEAST_SIEVED_ROWS: usize = 8192;

/// The lists of a block's queries.
#[derive(Clone, Copy)]
struct Lists {
    region: Region,
    /// How many each query has.
    lanes: usize,
    k: usize,
}

impl Planner<'_, '_> {
    pub(super) fn list(&mut self, block: &Queries, spans: &[Range<usize>], k: usize) -> Result<()> {
        let (blocking, cooperative) =
            (self.blocking(block), self.optional_kernels.screen(self.context, self.problem, block));
        let screened = cooperative.is_some() || blocking.screens(self.problem, block);
        let (queries, sieves) = (block.rows.len(), cooperative.is_some() && block.method == Method::Sieve);
        let lanes =
            if sieves || self.problem.out.is_some() { 1 } else { blocking.lanes(queries, spans[0].len(), k) };
        let bytes = queries * lanes * (k + 1) * 8;
        let best = Lists { region: self.buffers.best.scratch(self.plan, bytes), lanes, k };
        let mut start = self.start(block, self.problem.mask.is_some(), screened)?;
        if let Some(own) = cooperative {
            start.options.cooperative = cooperative;
            start.packed = self.pack(own, start, 0, queries.next_multiple_of(own.tile()[0]))?;
        } else if blocking.scans_points(self.problem, block) {
            start.options.point_width = Some(self.problem.sides(block)[1].width());
        }
        if sieves {
            let sample = Lists { region: self.buffers.sample.scratch(self.plan, bytes), ..best };
            for span in spans {
                let mut tile = self.tile(start, block, span)?;
                tile.train =
                    Placed { len: span.len().div_ceil(SAMPLE_STEP), step: SAMPLE_STEP, ..tile.train };
                self.choose_and_refine(block, (tile, span), sample, k)?;
            }
            start.sieve = Some((sample.region, k));
        }
        for span in spans {
            let tile = self.tile(start, block, span)?;
            if sieves {
                self.sieve(block, (tile, span), best)?;
            } else {
                self.choose_and_refine(
                    block,
                    (tile, span),
                    best,
                    if screened { screened_groups(k) } else { k },
                )?;
            }
        }
        if let Some(out) = &self.problem.out {
            return self.store(block, (best.region, k), out);
        }
        self.leaves_queries_waiting |= self.problem.reverses_only_matches(block.pair);
        self.may_need_follow_ups |= screened || self.leaves_queries_waiting;
        self.read(best.region, block, Contents::Lists { lanes, screened }, true);
        Ok(())
    }

    /// Scans a span, and measures up to `most_chosen` of its groups for each list.
    fn choose_and_refine(
        &mut self,
        block: &Queries,
        (tile, span): (Tile, &Range<usize>),
        best: Lists,
        most_chosen: usize,
    ) -> Result<()> {
        let (device, minima) = (&self.context.device, self.scan(block, tile)?);
        let (lists, lane_groups) = (tile.queries.len * best.lanes, tile.groups().div_ceil(best.lanes));
        let measured_groups = most_chosen.min(lane_groups);
        let chosen = self.buffers.chosen.scratch(self.plan, lists * (measured_groups + 1) * 8);
        let buffers = [("minima", minima), ("chosen", chosen), ("best", best.region)];
        let sizes = [lane_groups, measured_groups];

        let rounds = lane_groups.div_ceil(LIST_INVOCATIONS);
        let step_rounds = if device.may_cap_loops() { CAPPED_SELECT_ROUNDS } else { SELECT_ROUNDS };
        let fields = fields((tile, span), best, sizes, [rounds, step_rounds]);
        let (program, steps) =
            (kernels::select(self.context, measured_groups + 1)?, rounds.div_ceil(step_rounds));
        let launch = Launch { program, fields: &fields, buffers: &buffers, grid: [lists, 1, 1], steps };
        let cost = (best.k.ilog2(), rounds.ilog2(), span.start > 0);
        let stage = launch.add_to(self.plan, device, cost)?;
        stage.max_steps = if device.may_cap_loops() { CAPPED_STEPS } else { stage.steps };

        let rounds = (measured_groups * GROUP).div_ceil(LIST_INVOCATIONS);
        let program = tile.options.refine(self.context, best.k)?;
        self.measure_in_rounds((program, &buffers), (tile, span), best, sizes, rounds)
    }

    /// Flags a span's rows, and measures those.
    fn sieve(&mut self, block: &Queries, (tile, span): (Tile, &Range<usize>), best: Lists) -> Result<()> {
        let flags = self.scan(block, tile)?;
        let cursors = self.buffers.chosen.scratch(self.plan, tile.queries.len * LIST_INVOCATIONS * 4);
        let rounds = (span.len() / SIEVED_SHARE).max(LEAST_SIEVED_ROWS) / LIST_INVOCATIONS
            + tile.groups() / (4 * LIST_INVOCATIONS * LOOKS);
        let buffers = [("flags", flags), ("cursors", cursors), ("best", best.region)];
        let program = tile.options.sieve(self.context, best.k)?;
        self.measure_in_rounds((program, &buffers), (tile, span), best, [0; 2], rounds)
    }

    /// Adds a stage that measures rows, with a workgroup for each list.
    fn measure_in_rounds(
        &mut self,
        (program, buffers): (Arc<Program>, &[(&str, Region)]),
        (tile, span): (Tile, &Range<usize>),
        best: Lists,
        sizes: [usize; 2],
        rounds: usize,
    ) -> Result<()> {
        let device = &self.context.device;
        let round_bytes = 16 * tile.options.quads * LIST_INVOCATIONS;
        let step_rounds = (STEP_BYTES / round_bytes).clamp(1, MAX_STEP_ROUNDS);
        let fields = fields((tile, span), best, sizes, [rounds, step_rounds]);
        let (grid, steps) = ([tile.queries.len * best.lanes, 1, 1], rounds.div_ceil(step_rounds));
        let launch = Launch { program, fields: &fields, buffers, grid, steps };
        let stage = self.launch(launch, tile, (best.k.ilog2(), span.start > 0))?;
        stage.max_steps = if device.may_cap_loops() { CAPPED_STEPS } else { stage.steps };
        let each = if device.kind == DeviceKind::Software { SOFTWARE_STEPS_A_SLICE } else { STEPS_A_SLICE };
        stage.work.most = device.saturating_workgroups() * each / round_bytes.div_ceil(STEP_BYTES) as u32;
        Ok(())
    }
}

/// The `Selection` of `list.wgsl`.
fn fields(
    (tile, span): (Tile, &Range<usize>),
    best: Lists,
    [lane_groups, measured_groups]: [usize; 2],
    [rounds, step_rounds]: [usize; 2],
) -> [(&'static str, usize); 9] {
    [
        ("lanes", best.lanes),
        ("groups", tile.groups()),
        ("lane_groups", lane_groups),
        ("measured_groups", measured_groups),
        ("k", best.k),
        ("span_start", span.start),
        ("resume", (span.start > 0).into()),
        ("rounds", rounds),
        ("step_rounds", step_rounds),
    ]
}
