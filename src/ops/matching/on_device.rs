//! A search whose results stay on the device. The host sees nothing that it finds, so it is one plan, with the direct scan.

use std::sync::Arc;

use super::checks::Checks;
use super::method::Method;
use super::optional_kernels::OptionalKernels;
use super::planner::{Planner, SearchBuffers};
use super::problem::{Problem, Queries, Rows};
use crate::Result;
use crate::job::{Description, NoOutput, Operation, PlanContext, Results};
use crate::plan::PlanBuilder;

/// Adds such a search to a plan, without its checks.
pub(in crate::ops) fn add_to_chain<'a>(
    problem: &Arc<Problem<'a>>,
    context: &PlanContext,
    plan: &mut PlanBuilder<'a>,
    buffers: &mut SearchBuffers,
) -> Result<()> {
    let (optional_kernels, mut rows) =
        (OptionalKernels::new(context, problem)?, 0..problem.pairs[0][0].len());
    let mut planner = Planner::new(context, problem, &optional_kernels, (plan, buffers))?;
    while !rows.is_empty() {
        let rest = Queries { pair: 0, reverse: false, rows: Rows::Run(rows.clone()), method: Method::Direct };
        rows.start += planner.search(&rest)?.rows.len();
    }
    Ok(())
}

pub(super) struct SearchOnDevice<'a>(pub Arc<Problem<'a>>);

impl<'a, P> Operation<'a, NoOutput<P>> for SearchOnDevice<'a> {
    fn describe(&self) -> Description {
        Description::new(self.0.name(), None, self.0.workload())
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        _: &mut Results<NoOutput<P>>,
    ) -> Result<()> {
        Checks::of(&self.0, context, plan)?;
        add_to_chain(&self.0, context, plan, &mut SearchBuffers::default())
            .map_err(|error| error.about(self.0.name()))
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<NoOutput<P>>> {
        Some(&mut self.0)
    }
}
