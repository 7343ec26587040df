//! A multiply as a job.

use super::choice::{choose, every_choice};
use super::kernels::Choice;
use super::planner;
use super::problem::Problem;
use crate::Result;
use crate::job::{Description, Operation, Output, PlanContext, PlanReason, Results};
use crate::plan::PlanBuilder;

pub(super) struct MatmulOperation<'a> {
    problem: Problem<'a>,
    /// The kernel of the last plan.
    choice: Option<Choice>,
    /// The blocks that the CPU version has yet to compute.
    #[cfg(feature = "cpu")]
    cpu_blocks: Option<std::vec::IntoIter<super::problem::Rect>>,
}

impl<'a> MatmulOperation<'a> {
    pub fn new(problem: Problem<'a>) -> Self {
        Self {
            problem,
            choice: None,
            #[cfg(feature = "cpu")]
            cpu_blocks: None,
        }
    }
}

impl<'a, O: Output> Operation<'a, O> for MatmulOperation<'a> {
    fn describe(&self) -> Description {
        self.problem.describe()
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<O>,
    ) -> Result<()> {
        let problem = &self.problem;
        let choices = match (context.reason, self.choice) {
            (PlanReason::Prepare, _) => every_choice(context, problem)?,
            // Validating another kernel would wait for the memory that this job holds.
            (PlanReason::OutOfMemory, Some(choice)) => vec![choice],
            _ => {
                let (choice, trial) = choose(context, problem, !results.has_finished_any())?;
                plan.time_for_tuning(trial);
                vec![*self.choice.insert(choice)]
            }
        };
        let memory = context.memory_left(plan).map_err(|error| error.about(problem.name()))?;
        let add = |choice| {
            planner::plan(context, problem, choice, memory, &|block| results.is_finished(block), plan)
        };
        choices.into_iter().try_for_each(add).map_err(|error| error.about(problem.name()))
    }

    #[cfg(feature = "cpu")]
    fn on_cpu(&mut self, cores: &crate::cpu::Cores, results: &mut Results<O>) -> Result<()> {
        let problem = &self.problem;
        let blocks = self.cpu_blocks.get_or_insert_with(|| super::cpu::blocks(problem).into_iter());
        let block = blocks.find(|block| !results.is_finished(&problem.output_block(block.clone())));
        for (tile, mut values) in block.iter().flat_map(|block| super::cpu::multiply(problem, block, cores)) {
            super::cpu::scale(problem, &tile, &mut values, results.output.contents());
            let strides = problem.in_callers_order([4 * tile[1].len(), 4]);
            let values = crate::plan::Strided { bytes: bytemuck::cast_slice(&values), strides };
            results.write(&problem.output_block(tile), values)?;
        }
        Ok(())
    }

    fn fingerprint(&self) -> Option<u128> {
        Some(self.problem.fingerprint())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<O>> {
        Some(&mut self.problem)
    }
}

/// Adds a multiply to a chain's plan.
pub(in crate::ops) fn add_to_chain<'a>(
    problem: &Problem<'a>,
    context: &PlanContext,
    plan: &mut PlanBuilder<'a>,
) -> Result<()> {
    let (memory, (choice, _)) = (context.memory_left(plan)?, choose(context, problem, false)?);
    planner::plan(context, problem, choice, memory, &|_| false, plan)
}
