//! A search as a job. What the device finds for a block of queries can call for more work on them, so the search goes
//! through a list of pending work, a plan at a time.

use std::borrow::Cow;
use std::collections::VecDeque;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::candidates::{Candidates, Finding};
use super::checks::Checks;
use super::filter::{FollowUps, MatchFilter};
use super::method::Method;
use super::optional_kernels::OptionalKernels;
use super::output::Found;
use super::planner::{Planner, SearchBuffers};
use super::problem::{Problem, Queries, Rows};
use super::sample::first_method;
use super::transfers::{Hits, Readback};
use crate::Result;
use crate::channel::Delivery;
use crate::job::{Description, Operation, PlanContext, PlanReason, Results};
use crate::plan::{Block, PlanBuilder, ReadbackId};

/// Keeps a plan quick to make, however many pairs there are.
const PLAN_TASKS: usize = 2048;
/// Queries that need a second plan are not kept waiting for more than this share of the job.
const PLAN_SHARE: f64 = 1.0 / 8.0;

enum Work {
    Search(Queries),
    /// Measure the groups of train rows that a first pass has chosen.
    Collect(Queries, Vec<Hits>),
}

/// A search from where its finished queries leave it. It starts again there whenever a plan is abandoned.
#[derive(Default)]
struct Progress {
    pending: VecDeque<Work>,
    /// The work that the current plan has led to, which comes first in the next.
    follow_ups: Vec<Work>,
    /// The weight of all the searches, and of those that have not been planned.
    total: f64,
    unplanned: f64,
    readbacks: FxHashMap<ReadbackId, Readback>,
    /// The words of the readback that is coming in.
    incoming: Vec<u32>,
    candidates: Candidates,
    filter: MatchFilter,
}

pub(super) struct MatchOperation<'a> {
    problem: Arc<Problem<'a>>,
    optional_kernels: OptionalKernels,
    progress: Progress,
    #[cfg(feature = "cpu")]
    is_on_cpu: bool,
    /// The number of matches that this job has found.
    found: usize,
}

/// Each pass over a train set is costly, so the rows that need another share it.
fn add_search(
    follow_ups: &mut Vec<Work>,
    (pair, reverse, method): (usize, bool, Method),
    mut rows: Vec<u32>,
) {
    if rows.is_empty() {
        return;
    }
    let is_alike = |work: &Work| matches!(work, Work::Search(other) if (other.pair, other.reverse, other.method) == (pair, reverse, method));
    if let Some(Work::Search(earlier)) = follow_ups.iter().rposition(is_alike).map(|at| follow_ups.remove(at))
    {
        rows.extend((0..earlier.rows.len()).map(|at| earlier.rows.get(at) as u32));
    }
    rows.sort_unstable();
    follow_ups.push(Work::Search(Queries { pair, reverse, rows: Rows::Listed(rows.into()), method }));
}

impl Progress {
    fn take_up_follow_ups(&mut self) {
        self.follow_ups.drain(..).rev().for_each(|work| self.pending.push_front(work));
    }
}

impl<'a> MatchOperation<'a> {
    pub fn new(problem: Problem<'a>) -> Result<Self> {
        problem.check()?;
        Ok(Self {
            problem: Arc::new(problem),
            optional_kernels: OptionalKernels::default(),
            progress: Progress::default(),
            #[cfg(feature = "cpu")]
            is_on_cpu: false,
            found: 0,
        })
    }

    fn restart<T>(&mut self, results: &mut Results<Found<T>>) {
        let (problem, mut progress, mut last_pair) = (&self.problem, Progress::default(), None);
        let reverses_all = |pair| problem.cross_check && !problem.reverses_only_matches(pair);
        let run =
            |pair, reverse, rows| Queries { pair, reverse, rows: Rows::Run(rows), method: Method::Screen };
        for (pair, [queries, _]) in problem.pairs.iter().enumerate() {
            progress.total += if reverses_all(pair) { 2.0 } else { 1.0 }
                * problem.weight(&run(pair, false, 0..queries.len()));
        }
        for block in results.unfinished().collect::<Vec<_>>() {
            let (pair, train_rows) = (block.output, problem.pairs[block.output][1].len());
            if train_rows == 0 {
                results.mark_finished(block);
                continue;
            }
            let is_first = last_pair.replace(pair) != Some(pair);
            let reverse = (reverses_all(pair) && is_first).then(|| run(pair, true, 0..train_rows));
            for queries in reverse.into_iter().chain([run(pair, false, block.rows)]) {
                progress.unplanned += problem.weight(&queries);
                progress
                    .pending
                    .push_back(Work::Search(Queries { method: first_method(problem, &queries), ..queries }));
            }
        }
        self.progress = progress;
    }

    /// The `first` queries of `whole` have been taken, and the rest are still pending.
    fn take_first(&mut self, whole: Queries, first: &Queries) {
        // Listed queries are being searched again, and have been counted already.
        if let Rows::Run(_) = first.rows {
            self.progress.unplanned -= self.problem.weight(first);
        }
        let rows = whole.rows.part(first.rows.len()..whole.rows.len());
        if rows.len() > 0 {
            self.progress.pending.push_front(Work::Search(Queries { rows, ..whole }));
        }
    }

    fn planned_fraction(&self) -> f64 {
        1.0 - self.progress.unplanned / self.progress.total
    }

    /// Finishes the queries that a finding settles, and notes the work that the others need.
    fn settle<T>(
        &mut self,
        queries: Queries,
        finding: Finding,
        results: &mut Results<Found<T>>,
    ) -> Result<()> {
        let Progress { follow_ups, filter, .. } = &mut self.progress;
        let nearest = match finding {
            Finding::Rows(nearest) => nearest,
            Finding::Groups(hits) => {
                follow_ups.push(Work::Collect(queries, hits));
                return Ok(());
            }
        };
        let (pair, mut called_for) = (queries.pair, FollowUps::default());
        let (finished, count) = results.output.add(pair, self.problem.certain_matches(pair), |runs| {
            called_for = filter.apply(&self.problem, &queries, &nearest, runs);
        });
        let FollowUps { again, awaited } = called_for;
        self.found += count;
        finished.into_iter().for_each(|rows| results.mark_finished(Block::rows(pair, rows)));
        if self.problem.cross_check
            && results.is_finished(&Block::rows(pair, 0..self.problem.pairs[pair][0].len()))
        {
            filter.forget(pair);
        }
        if self.problem.forced.is_some() && !again.is_empty() {
            return Err(crate::Error::internal("a screen has had to fall back"));
        }
        add_search(follow_ups, (pair, queries.reverse, queries.method.fallback()), again);
        if self.problem.reverses_only_matches(pair) {
            add_search(follow_ups, (pair, true, Method::Direct), awaited);
        }
        self.problem.check_count(|| self.found)
    }
}

impl<'a, T> Operation<'a, Found<T>> for MatchOperation<'a> {
    fn describe(&self) -> Description {
        let pairs = self
            .problem
            .pairs
            .iter()
            .enumerate()
            .map(|(pair, [queries, _])| Block::rows(pair, 0..queries.len()));
        Description::new(self.problem.name(), pairs, self.problem.workload())
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<Found<T>>,
    ) -> Result<()> {
        if context.reason == PlanReason::Continue {
            self.progress.take_up_follow_ups();
        } else {
            self.restart(results);
            self.optional_kernels = OptionalKernels::new(context, &self.problem)?;
            Checks::of(&self.problem, context, plan)?;
        }
        if self.progress.pending.is_empty() {
            return Ok(());
        }
        let (problem, optional_kernels, before) =
            (Arc::clone(&self.problem), self.optional_kernels.clone(), self.progress.unplanned);
        let mut buffers = SearchBuffers::default();
        let mut planner = Planner::new(context, &problem, &optional_kernels, (plan, &mut buffers))
            .map_err(|error| error.about(problem.name()))?;
        while let Some(work) = self.progress.pending.pop_front() {
            match work {
                Work::Search(rest) => planner.search(&rest).map(|first| self.take_first(rest, &first))?,
                Work::Collect(queries, hits) => planner.collect(&queries, &hits)?,
            }
            // Only between plans can copies on the device make way for others.
            let is_overdue = planner.leaves_queries_waiting
                && before - self.progress.unplanned >= PLAN_SHARE * self.progress.total;
            if planner.has_streamed || planner.plan.tasks().len() >= PLAN_TASKS || is_overdue {
                break;
            }
        }
        self.progress.readbacks = planner.readbacks;
        if planner.may_need_follow_ups || !self.progress.pending.is_empty() {
            plan.continue_at(self.planned_fraction());
        }
        // Gathered queries are still needed after a final readback.
        if problem.device_inputs().next().is_some() {
            plan.restore_from_snapshots();
        }
        Ok(())
    }

    fn receive(&mut self, delivery: Delivery, bytes: &[u8], results: &mut Results<Found<T>>) -> Result<()> {
        let Progress { readbacks, incoming, candidates, .. } = &mut self.progress;
        let readback = &readbacks[&delivery.readback];
        let mut words = Cow::Borrowed(bytemuck::cast_slice(bytes));
        if bytes.len() < readback.bytes {
            incoming.extend_from_slice(&words);
            if 4 * incoming.len() < readback.bytes {
                return Ok(());
            }
            words = std::mem::take(incoming).into();
        }
        let (finding, queries) = (candidates.add(&self.problem, readback, &words), readback.block.clone());
        self.problem.check_count(|| self.found + candidates.count() / 2)?;
        finding.map_or(Ok(()), |finding| self.settle(queries, finding, results))
    }

    #[cfg(feature = "cpu")]
    fn on_cpu(&mut self, cores: &crate::cpu::Cores, results: &mut Results<Found<T>>) -> Result<()> {
        if !std::mem::replace(&mut self.is_on_cpu, true) {
            self.restart(results);
        }
        self.progress.take_up_follow_ups();
        let Some(Work::Search(rest)) = self.progress.pending.pop_front() else {
            results.advance_to(1.0);
            return Ok(());
        };
        let first =
            Queries { rows: rest.rows.part(0..super::cpu::queries_a_turn(&self.problem, &rest)), ..rest };
        self.take_first(rest, &first);
        results.advance_to(self.planned_fraction());
        let nearest = super::cpu::search(&self.problem, &first, cores);
        self.settle(first, Finding::Rows(nearest), results)
    }

    fn fingerprint(&self) -> Option<u128> {
        Some(self.problem.fingerprint())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<Found<T>>> {
        Some(&mut self.problem)
    }
}
