//! A primitive as a job.
//!
//! If all its arrays are on the host, so are those between its passes. They are outputs of the job, which a checkpoint saves and another
//! device can go on from, and each pass has a plan of its own. Otherwise one plan has all the passes.

use std::ops::Range;

use super::arrays::{Input, PrimitiveBuffers, Target};
use super::output::Words;
use super::partition::{Partition, TURN};
use super::passes::{PARTIAL, Pass, Work, passes};
use super::planner::{Inputs, Planner};
use super::problem::{Function, Problem, Spec};
use crate::Result;
use crate::engine::{RunsOn, Workload};
use crate::job::{Description, Operation, PlanContext, PlanReason, Results};
use crate::plan::{Block, PlanBuilder};

/// Keeps a plan quick to make, however many buckets a sort has.
const PLAN_TASKS: usize = 1024;
/// A sort saves nothing until a bucket is finished. With a checkpoint, one has this many keys for each workgroup that fills the device.
const CHECKPOINTED_KEYS: usize = 1 << 15;

pub(super) struct PrimitiveOperation<'a> {
    problem: Problem<'a>,
    /// The passes whose outputs come to the host.
    passes: Vec<Pass>,
    has_checkpoint: bool,
    /// For a sort on the host, with the size of its buckets.
    partition: Option<(Partition<'a>, usize)>,
}

fn is_wanted(unfinished: &[Block]) -> impl Fn(Range<usize>) -> bool + Copy {
    move |ranks| {
        unfinished.iter().any(|block| block.rows.start.max(ranks.start) < block.rows.end.min(ranks.end))
    }
}

impl<'a> PrimitiveOperation<'a> {
    /// A job that `is_remote` leaves its passes to the server.
    pub fn new(problem: Problem<'a>, has_checkpoint: bool, is_remote: bool) -> Self {
        let needs_count = problem.spec.function == Function::Compact && problem.out.is_empty();
        let has_passes_here = (problem.is_on_host() || needs_count) && !is_remote;
        let passes = if has_passes_here { passes(problem.spec, needs_count) } else { Vec::new() };
        Self { problem, passes, has_checkpoint, partition: None }
    }

    pub fn outputs(&self) -> Vec<Block> {
        let results = 0..if self.problem.out.is_empty() { self.problem.results() } else { 0 };
        let intermediates = self
            .passes
            .iter()
            .filter(|pass| pass.output > 0)
            .map(|pass| Block::rows(pass.output, 0..pass.words));
        results
            .map(|output| Block::rows(output, 0..self.problem.spec.result_len()))
            .chain(intermediates)
            .collect()
    }

    /// The place of the first pass with work left, and the output of the one before. Once a compaction has counted its flags,
    /// this also cuts its result to that length.
    fn next_pass<R, P>(&self, results: &mut Results<Words<R, P>>) -> Option<(usize, Option<usize>)> {
        let at = self
            .passes
            .iter()
            .position(|pass| results.unfinished().any(|block| block.output == pass.output))?;
        let previous = at.checked_sub(1).map(|before| self.passes[before].output);
        if let (Function::Compact, Work::Tiles, Some(carries)) =
            (self.problem.spec.function, self.passes[at].work, previous)
        {
            let count = results.output.arrays[carries]
                .iter()
                .nth_back(PARTIAL - 1)
                .map_or(0, |&count| count as usize);
            results.output.arrays[0].truncate(count);
            results.truncate(0, count);
        }
        Some((at, previous))
    }

    fn partition(&mut self, capacity: usize) -> &mut (Partition<'a>, usize) {
        let Problem { spec, x, y, .. } = &self.problem;
        self.partition.get_or_insert_with(|| {
            (Partition::new(x.clone(), y.clone(), spec.order(), spec.function.gives_indices()), capacity)
        })
    }

    /// Plans the buckets that are ready, after a turn at making more.
    fn plan_buckets(
        &mut self,
        context: &PlanContext,
        planner: &mut Planner<'_, 'a>,
        unfinished: &[Block],
    ) -> Result<()> {
        let (spec, targets) = (self.problem.spec, [0, 1].map(Target::Host));
        let (targets, is_wanted) = (&targets[..self.problem.results()], is_wanted(unfinished));
        let most = if self.has_checkpoint {
            context.device.saturating_workgroups() as usize * CHECKPOINTED_KEYS
        } else {
            usize::MAX
        };
        let capacity = planner.sort_capacity(self.problem.has_values())?.min(most);
        let ((partition, capacity), mut planned) = (self.partition(capacity), 0);
        // The first plan is made on the caller's thread, which a spawned job must not keep.
        if context.reason == PlanReason::Continue {
            partition.advance(*capacity, is_wanted)?;
        }
        while planner.plan.tasks().len() < PLAN_TASKS
            && let Some(bucket) = partition.next_bucket(*capacity, is_wanted)
        {
            let (ranks, len) = (bucket.ranks(), bucket.keys.len());
            let own = Spec { len, kept: len.min(spec.kept - ranks.start), ..spec };
            planner.sort(
                own,
                [Some(bucket.keys), bucket.values].map(|data| data.map(Input::Host)),
                targets,
                ranks.start,
            )?;
            planned = ranks.end;
        }
        if !partition.is_done() {
            planner.plan.continue_at(planned as f64 / spec.kept as f64);
        }
        Ok(())
    }
}

impl<'a, R, P> Operation<'a, Words<R, P>> for PrimitiveOperation<'a> {
    fn describe(&self) -> Description {
        /// About how many times its bytes the work of a sort is.
        const SORT_WORK: f64 = 100.0;
        let Problem { spec, .. } = self.problem;
        let runs_on = if self.problem.is_on_host() { RunsOn::AnyDevice } else { RunsOn::BufferDevice };
        let mut workload = Workload::of_bytes(
            &spec.function.to_string(),
            4 * (spec.len * self.problem.inputs().count() + spec.result_len()),
            runs_on,
        );
        workload.work =
            workload.work.map(|work| work * if spec.function.is_sort() { SORT_WORK } else { 1.0 });
        let may_block = spec.function.is_sort() && self.problem.is_on_host() && spec.len > TURN;
        Description { may_block, ..Description::new(self.problem.name(), self.outputs(), workload) }
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<Words<R, P>>,
    ) -> Result<()> {
        self.partition.take_if(|_| context.reason != PlanReason::Continue);
        let (spec, next) = (self.problem.spec, self.next_pass(results));
        let (unfinished, mut buffers) =
            (results.unfinished().collect::<Vec<_>>(), PrimitiveBuffers::default());
        let mut planner = Planner::new(context, plan, &mut buffers, &unfinished)?;
        match next {
            _ if context.reason == PlanReason::Prepare => {
                return planner.prepare(&self.problem, &self.passes);
            }
            Some((at, previous)) => {
                let previous =
                    previous.map(|output| Input::Host(results.output.arrays[output].clone().into()));
                let (pass, inputs) = (self.passes[at], Inputs { previous, ..planner.inputs(&self.problem) });
                planner.pass(spec, pass, &inputs, &[Target::Host(pass.output)])?;
                if pass.output > 0 {
                    plan.continue_at(if spec.function.is_reduction() { 1.0 } else { 0.25 });
                }
            }
            None if !self.passes.is_empty() => {}
            None if spec.function.is_sort() && self.problem.is_on_host() => {
                self.plan_buckets(context, &mut planner, &unfinished)?;
            }
            None => planner.whole(&self.problem)?,
        }
        // Only the pieces of these passes are independent. Anywhere else, scratch is still needed after a final readback.
        if !next.is_some_and(|(at, _)| matches!(self.passes[at].work, Work::Reduce(_) | Work::Tiles)) {
            plan.restore_from_snapshots();
        }
        context.check_room(plan.temporary_bytes()).map_err(|error| error.about(self.problem.name()))
    }

    #[cfg(feature = "cpu")]
    fn on_cpu(&mut self, cores: &crate::cpu::Cores, results: &mut Results<Words<R, P>>) -> Result<()> {
        use super::cpu;
        let (spec, next) = (self.problem.spec, self.next_pass(results));
        let unfinished: Vec<_> = results.unfinished().collect();
        let blocks = match next {
            Some((at, previous)) => {
                let (pass, previous) =
                    (self.passes[at], previous.map_or(&[][..], |output| &results.output.arrays[output]));
                let words = unfinished
                    .iter()
                    .find(|block| block.output == pass.output)
                    .map_or(0..0, |block| block.rows.clone());
                cpu::pass(&self.problem, pass, previous, words, cores)
            }
            None => {
                self.partition.take_if(|(_, capacity)| *capacity != cpu::BUCKET);
                cpu::sort(spec, &mut self.partition(cpu::BUCKET).0, is_wanted(&unfinished), cores)?
            }
        };
        for (output, start, words) in blocks {
            let block = Block::rows(output, start..start + words.len());
            results.write(&block, crate::plan::Strided::packed(&block, &words))?;
        }
        Ok(())
    }

    fn fingerprint(&self) -> Option<u128> {
        Some(self.problem.fingerprint())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<Words<R, P>>> {
        Some(&mut self.problem)
    }
}
