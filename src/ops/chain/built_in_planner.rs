//! Adds the built-in stages of a chain to its plan.

use super::built_in::BuiltIn;
use super::definition::Definition;
use crate::Result;
use crate::job::PlanContext;
use crate::ops::{matching, matmul, primitives, spmv};
use crate::plan::{BufferId, PlanBuilder, Region, ReusedBuffer};

/// The tasks of a built-in stage, in a chain with a checkpoint.
pub(super) struct BuiltInTasks {
    pub tasks: std::ops::Range<usize>,
    /// Each buffer that it changes in place, and the copy that its first tasks make of that.
    pub backups: Vec<(BufferId, BufferId)>,
}

/// The buffers that the built-in stages of one chain share, and what a checkpoint needs to know of those stages.
#[derive(Default)]
pub(super) struct BuiltInPlanner {
    sparse: spmv::SparseBuffers,
    search: matching::SearchBuffers,
    primitives: primitives::PrimitiveBuffers,
    /// Set if a search has descriptors to check.
    checks: Option<matching::Checks>,
    /// Set if the chain has a checkpoint.
    backups: Option<[ReusedBuffer; 2]>,
    pub tasks: Vec<BuiltInTasks>,
}

impl BuiltInPlanner {
    /// Adds what goes before the chain's first stage.
    pub fn begin(&mut self, chain: &Definition, plan: &mut PlanBuilder) {
        let needs_checks =
            |own: &BuiltIn| matches!(own, BuiltIn::Nearest(problem) if matching::Checks::are_needed(problem));
        self.checks = chain.built_ins().any(needs_checks).then(|| matching::Checks::new(plan));
        self.backups = chain.checkpoint.is_some().then(Default::default);
    }

    pub fn add(&mut self, operation: &BuiltIn, context: &PlanContext, plan: &mut PlanBuilder) -> Result<()> {
        let Some(spares) = &mut self.backups else { return self.add_tasks(operation, context, plan) };
        let (start, [read, written], mut backups) = (plan.tasks().len(), operation.buffers(), Vec::new());
        for (buffer, spare) in
            written.into_iter().filter(|own| read.contains(own) && own.bytes > 0).zip(spares)
        {
            let from = plan.resident(buffer);
            let to = spare.scratch(plan, from.bytes as usize);
            plan.copy(from, to);
            backups.push((from.buffer, to.buffer));
        }
        self.add_tasks(operation, context, plan)?;
        let tasks = start..plan.tasks().len();
        self.tasks.extend((!tasks.is_empty()).then_some(BuiltInTasks { tasks, backups }));
        Ok(())
    }

    fn add_tasks(
        &mut self,
        operation: &BuiltIn,
        context: &PlanContext,
        plan: &mut PlanBuilder,
    ) -> Result<()> {
        match operation {
            BuiltIn::Matmul(problem) => matmul::add_to_chain(problem, context, plan),
            BuiltIn::Spmv(problem) => self.sparse.add_to_chain(problem, context, plan),
            BuiltIn::Nearest(problem) => {
                self.checks.iter().try_for_each(|checks| checks.add(problem, context, plan))?;
                matching::add_to_chain(problem, context, plan, &mut self.search)
            }
            BuiltIn::Primitive(problem) => {
                primitives::add_to_chain(problem, context, plan, &mut self.primitives)
            }
        }
    }

    /// Adds what goes after the chain's last stage.
    pub fn finish(&self, plan: &mut PlanBuilder) {
        self.checks.into_iter().for_each(|checks| checks.finish(plan));
    }

    /// The buffers that a checkpoint must hold beside the chain's `named` ones, as they outlast a stage.
    pub fn other_regions(&self, chain: &Definition, plan: &mut PlanBuilder, named: &[Region]) -> Vec<Region> {
        let used = chain.device_buffers().into_iter().map(|own| plan.resident(own));
        used.filter(|own| named.iter().all(|named| named.buffer != own.buffer))
            .chain(self.checks.map(|checks| checks.0))
            .collect()
    }
}
