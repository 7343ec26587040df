//! The check of descriptors that are in a buffer. The host cannot see their values, so a kernel looks at them.

use std::collections::HashSet;

use half::f16;

use super::blocking::pieces_of;
use super::problem::Problem;
use super::values::{FAINTEST, Kind, LARGEST};
use super::{Metric, kernels};
use crate::plan::{DeviceContext, Launch, PlanBuilder, Region, Restore};
use crate::{Error, Result};

const MAX_LANES: usize = 32;

/// The words in which the checks of one plan note the rows that they refuse.
#[derive(Clone, Copy)]
pub(in crate::ops) struct Checks(pub Region);

impl Checks {
    pub fn new(plan: &mut PlanBuilder) -> Self {
        Self(plan.zeros(16, Restore::Source))
    }

    /// Checks all that a search needs checked, before it goes on.
    pub(super) fn of(problem: &Problem, context: &DeviceContext, plan: &mut PlanBuilder) -> Result<()> {
        let Some(checks) = Self::are_needed(problem).then(|| Self::new(plan)) else { return Ok(()) };
        checks.add(problem, context, plan).map(|()| checks.finish(plan))
    }

    pub fn are_needed(problem: &Problem) -> bool {
        problem.pairs.iter().flatten().any(|set| set.buffer().is_some() && set.kind != Kind::U8)
    }

    pub fn add(self, problem: &Problem, context: &DeviceContext, plan: &mut PlanBuilder) -> Result<()> {
        let mut seen = HashSet::new();
        for (side, set) in problem.pairs.iter().flat_map(|pair| pair.iter().enumerate()) {
            let Some(buffer) = set
                .buffer()
                .filter(|_| set.kind != Kind::U8 && !set.is_empty() && seen.insert(set.identity()))
            else {
                continue;
            };
            let (whole, is_f16) = (plan.resident(buffer), set.kind == Kind::F16);
            let largest = if is_f16 { f16::MAX.to_bits().into() } else { LARGEST.to_bits() };
            let faintest = if problem.metric == Metric::Cosine && !is_f16 { FAINTEST.to_bits() } else { 0 };
            let invocations = kernels::invocations(&context.device);
            let lanes = set.width().div_ceil(4).next_power_of_two().min(MAX_LANES).min(invocations);
            for rows in pieces_of(set, context).into_iter().map(|piece| piece.rows) {
                let (source, start) = whole.window(rows.start * set.row_bytes()..rows.end * set.row_bytes());
                let fields = [
                    ("rows", rows.len()),
                    ("width", set.width()),
                    ("lane_bits", lanes.ilog2() as usize),
                    ("is_f16", is_f16.into()),
                    ("start", start / set.kind.bytes()),
                    ("first_row", rows.start),
                    ("largest", largest as usize),
                    ("faintest", faintest as usize),
                    ("side", side),
                ];
                let (buffers, grid) = (
                    [("source", source), ("refused", self.0)],
                    [(rows.len() * lanes).div_ceil(invocations), 1, 1],
                );
                let launch = Launch {
                    program: kernels::check(context)?,
                    fields: &fields,
                    buffers: &buffers,
                    grid,
                    steps: 1,
                };
                launch.add_to(plan, &context.device, set.width())?;
            }
        }
        Ok(())
    }

    /// Has the job fail here if any check so far has refused a row.
    pub fn finish(self, plan: &mut PlanBuilder) {
        plan.check(self.0, |bytes| {
            let words = bytes.chunks_exact(4).map(bytemuck::pod_read_unaligned::<u32>);
            let Some((at, word)) = words.enumerate().find(|(_, word)| *word != 0) else { return Ok(()) };
            let what = match at % 2 {
                0 => format!("has a NaN, an infinity or a value beyond {LARGEST:e}"),
                _ => format!("is not zero but below {FAINTEST:e}, too small for a cosine"),
            };
            let set = ["the query set", "the train set"][at / 2];
            Err(Error::input(format!("row {} (counting from 0) of {set} {what}", !word)))
        });
    }
}
