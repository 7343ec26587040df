//! The host's side of a search: works through its blocks a plan at a time, and keeps the finished parts.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::candidates::{Candidates, Finding};
use super::optional_kernels::OptionalKernels;
use super::planner::Planner;
use super::problem::{Block, Problem, Rows};
use super::routes::{Hits, Routes};
use super::verdicts::Verdicts;
use super::{MatchPart, Matches};
use crate::channel::{Delivery, Staging};
use crate::checkpoint::Ledger;
use crate::job::{Demand, Operation};
use crate::ops::allowance::Allowance;
use crate::plan::Plan;
use crate::plan::PlanContext;
use crate::{Checkpoint, Result};

/// Keeps a plan quick to make, however many pairs there are.
const PLAN_TASKS: usize = 2048;
/// Queries that need a second plan are not kept waiting for more than this share of the job.
const PLAN_SHARE: f64 = 1.0 / 8.0;

/// Work that has not been planned.
#[derive(Clone)]
enum Chore {
    Search(Block),
    Collect(Block, Vec<Hits>),
}

pub(super) struct MatchOperation<'a, T> {
    pub problem: Arc<Problem<'a>>,
    allowance: Allowance,
    optional_kernels: OptionalKernels,
    /// Whether a device has had plans since the agenda was filled.
    is_on_device: bool,
    agenda: VecDeque<Chore>,
    /// The work in the current plan, and the chores that it has led to.
    planned: Vec<Chore>,
    sequels: Vec<Chore>,
    /// The weight of all the work, and of what has not been planned.
    total: f64,
    unplanned: f64,
    routes: Routes<'a>,
    /// The sink that is coming in.
    incoming: Vec<u32>,
    candidates: Candidates,
    verdicts: Verdicts,
    /// For each pair, the queries that are not final.
    open: Vec<usize>,
    pub parts: Vec<MatchPart>,
    parts_read: usize,
    /// The matches in the parts that this job has found.
    found: usize,
    ledger: Option<Ledger<'a>>,
    finish: fn(Vec<Matches>) -> T,
}

impl<'a, T> MatchOperation<'a, T> {
    pub fn new(
        problem: Problem<'a>,
        checkpoint: Option<Checkpoint>,
        finish: fn(Vec<Matches>) -> T,
    ) -> Result<Self> {
        problem.check()?;
        let (problem, mut parts) = (Arc::new(problem), Vec::new());
        let ledger = checkpoint.map(|checkpoint| resume(checkpoint, &problem, &mut parts)).transpose()?;
        let (agenda, planned, sequels, routes, incoming, candidates, verdicts, open) = Default::default();
        let mut operation = Self {
            problem,
            allowance: Allowance::default(),
            optional_kernels: OptionalKernels::default(),
            is_on_device: false,
            agenda,
            planned,
            sequels,
            total: 0.0,
            unplanned: 0.0,
            routes,
            incoming,
            candidates,
            verdicts,
            open,
            parts,
            parts_read: 0,
            found: 0,
            ledger,
            finish,
        };
        operation.fill_agenda();
        Ok(operation)
    }

    /// Lists the queries that no part holds, in place of all work in hand.
    fn fill_agenda(&mut self) {
        (self.agenda, self.sequels, self.open, self.incoming, self.candidates, self.verdicts) =
            Default::default();
        (self.total, self.unplanned, self.is_on_device) = (0.0, 0.0, false);
        let problem = Arc::clone(&self.problem);
        let mut finished = vec![Vec::new(); problem.pairs.len()];
        self.parts.iter().for_each(|part| finished[part.pair].push(part.queries.clone()));
        for (pair, ([queries, train], finished)) in problem.pairs.iter().zip(finished).enumerate() {
            let mut gaps = gaps(finished, queries.len());
            if train.is_empty() {
                self.parts.extend(gaps.drain(..).map(|queries| MatchPart {
                    pair,
                    queries,
                    matches: Matches::default(),
                }));
            }
            let block = |reverse, rows| Block { pair, reverse, rows: Rows::Run(rows) };
            let directions = if problem.cross_check { 2.0 } else { 1.0 };
            self.total += directions * problem.weight(&block(false, 0..queries.len()));
            self.open.push(gaps.iter().map(Range::len).sum());
            let reverse = (problem.cross_check && !gaps.is_empty()).then(|| block(true, 0..train.len()));
            for block in reverse.into_iter().chain(gaps.into_iter().map(|gap| block(false, gap))) {
                self.unplanned += problem.weight(&block);
                self.agenda.push_back(Chore::Search(block));
            }
        }
    }

    /// Queries that are searched again, or collected, have been counted already.
    fn weight(&self, chore: &Chore) -> f64 {
        match chore {
            Chore::Search(block @ Block { rows: Rows::Run(_), .. }) => self.problem.weight(block),
            _ => 0.0,
        }
    }

    fn plan_more(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let problem = &Arc::clone(&self.problem);
        self.is_on_device = true;
        let memory = self.allowance.bytes(context).map_err(|error| error.about(problem.name()))?;
        let optional_kernels = self.optional_kernels.clone();
        let mut planner = Planner::new(context, problem, &optional_kernels, memory, self.allowance.caches());
        let before = self.unplanned;
        self.planned.clear();
        while let Some(chore) = self.agenda.pop_front() {
            let chore = match chore {
                Chore::Search(rest) => {
                    let block = planner.search(&rest)?;
                    self.put_back(&rest, &block);
                    Chore::Search(block)
                }
                Chore::Collect(block, hits) => {
                    planner.collect(&block, &hits).map(|()| Chore::Collect(block, hits))?
                }
            };
            self.unplanned -= self.weight(&chore);
            self.planned.push(chore);
            // Only between plans can copies on the device make way for others.
            let is_overdue = planner.has_surveyed && before - self.unplanned >= PLAN_SHARE * self.total;
            if planner.has_streamed || planner.plan.tasks.len() >= PLAN_TASKS || is_overdue {
                break;
            }
        }
        let Planner { mut plan, routes, .. } = planner;
        self.routes = routes;
        (plan.skipped, plan.later) = (self.total - before, self.unplanned.max(0.0));
        plan.continues |= !self.agenda.is_empty();
        Ok(plan)
    }

    /// Returns whether any queries have become final.
    fn settle(&mut self, block: Block, finding: Finding) -> Result<bool> {
        let found = match finding {
            Finding::Rows(found) => found,
            Finding::Groups(hits) => {
                self.sequels.push(Chore::Collect(block, hits));
                return Ok(false);
            }
        };
        // A last part that has been neither read nor saved grows in place, which spares the result a copy.
        let can_grow = self.ledger.is_none() && self.parts.len() > self.parts_read;
        let mut parts = Vec::from_iter(self.parts.pop_if(|_| can_grow));
        let totals = |parts: &[MatchPart]| {
            parts.iter().fold([0; 2], |sum, part| [sum[0] + part.queries.len(), sum[1] + part.matches.len()])
        };
        let before = totals(&parts);
        let again = self.verdicts.judge(&self.problem, &block, found, &mut parts);
        self.search_again(&block, again);
        let ([queries, matches], known) = (totals(&parts), self.parts.len());
        self.parts.extend(parts);
        self.open[block.pair] -= queries - before[0];
        if self.open[block.pair] == 0 {
            self.verdicts.forget(block.pair);
        }
        self.found += matches - before[1];
        self.problem.check_count(|| self.found)?;
        if let Some(ledger) = &mut self.ledger {
            for MatchPart { pair, queries, matches } in &self.parts[known..] {
                ledger.add([*pair, queries.start, queries.end], matches.to_bytes())?;
            }
        }
        Ok(queries > before[0])
    }

    /// Each pass over a train set is dear, so the queries of one share it.
    fn search_again(&mut self, block: &Block, rows: Vec<u32>) {
        match self.sequels.last_mut() {
            _ if rows.is_empty() || self.problem.forced.is_some() => {}
            Some(Chore::Search(Block { pair, reverse, rows: Rows::Listed(earlier) }))
                if (*pair, *reverse) == (block.pair, block.reverse) =>
            {
                *earlier = earlier.iter().copied().chain(rows).collect();
            }
            _ => self.sequels.push(Chore::Search(Block { rows: Rows::Listed(rows.into()), ..*block })),
        }
    }

    /// Returns to the agenda what is left of `whole` after its `first` queries.
    fn put_back(&mut self, whole: &Block, first: &Block) {
        let rows = whole.rows.part(first.rows.len()..whole.rows.len());
        if rows.len() > 0 {
            self.agenda.push_front(Chore::Search(Block { rows, ..*whole }));
        }
    }

    fn put_first(&mut self, chores: Vec<Chore>) {
        for chore in chores.into_iter().rev() {
            self.unplanned += self.weight(&chore);
            self.agenda.push_front(chore);
        }
    }
}

/// A part is saved as its pair, its first and end query, and its matches.
fn resume<'a>(
    checkpoint: Checkpoint,
    problem: &Arc<Problem<'a>>,
    parts: &mut Vec<MatchPart>,
) -> Result<Ledger<'a>> {
    let printed = Arc::clone(problem);
    Ledger::open(
        checkpoint,
        move || printed.fingerprint(),
        |[pair, start, end], bytes| {
            let fits = start < end && end <= problem.pairs.get(pair)?[0].len();
            let matches = Matches::from_bytes(bytes);
            fits.then(|| parts.push(MatchPart { pair, queries: start..end, matches }))
        },
    )
}

/// What `finished` leaves of `0..len`.
fn gaps(mut finished: Vec<Range<usize>>, len: usize) -> Vec<Range<usize>> {
    finished.sort_unstable_by_key(|range| range.start);
    let starts = std::iter::once(0).chain(finished.iter().map(|range| range.end));
    let ends = finished.iter().map(|range| range.start).chain([len]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty()).collect()
}

impl<T> Operation for MatchOperation<'_, T> {
    type Output = T;
    type Part = MatchPart;

    fn name(&self) -> String {
        self.problem.name()
    }

    fn may_block(&self) -> bool {
        self.ledger.is_some()
    }

    fn demand(&self) -> Demand {
        self.problem.demand()
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        if self.is_on_device {
            self.fill_agenda();
        }
        self.optional_kernels = OptionalKernels::new(context, &self.problem)?;
        self.plan_more(context)
    }

    #[cfg(feature = "cpu")]
    fn compute(&mut self, cores: &crate::cpu::Cores) -> Result<crate::job::Turn> {
        use super::twin;
        if self.is_on_device {
            self.fill_agenda();
        }
        let Some(Chore::Search(rest)) = self.agenda.pop_front() else { return Ok(crate::job::Turn::DONE) };
        let block = Block { rows: rest.rows.part(0..twin::queries_a_turn(&self.problem, &rest)), ..rest };
        self.put_back(&rest, &block);
        let before = self.unplanned;
        self.unplanned = if self.agenda.is_empty() { 0.0 } else { before - self.problem.weight(&block) };
        let found = Finding::Rows(twin::search(&self.problem, &block, cores));
        let fractions = [before, self.unplanned].map(|left| 1.0 - left / self.total);
        Ok(crate::job::Turn { fractions, has_part: self.settle(block, found)? })
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        if self.ledger.is_some() { Err(crate::checkpoint::on_a_server()) } else { Ok(Some(self)) }
    }

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        self.routes.sources[source].fill(&self.problem, offset as usize, bytes as usize, staging);
    }

    fn accept(&mut self, Delivery { sink, .. }: Delivery, data: &[u8]) -> Result<bool> {
        let sink = &self.routes.sinks[sink];
        self.incoming.extend_from_slice(bytemuck::cast_slice(data));
        if 4 * self.incoming.len() < sink.bytes {
            return Ok(false);
        }
        let finding = self.candidates.add(&self.problem, sink, &self.incoming);
        self.incoming.clear();
        self.problem.check_count(|| self.found + self.candidates.count() / 2)?;
        let block = sink.block.clone();
        finding.map_or(Ok(false), |finding| self.settle(block, finding))
    }

    fn smaller_plan(&mut self, context: &Arc<PlanContext>) -> Option<Plan> {
        self.allowance.shrink(context, &self.problem.name())?;
        let planned = std::mem::take(&mut self.planned);
        self.put_first(planned);
        self.plan_more(context).ok()
    }

    fn next_plan(&mut self, context: &Arc<PlanContext>, _: Duration) -> Result<Option<Plan>> {
        let sequels = std::mem::take(&mut self.sequels);
        self.put_first(sequels);
        (!self.agenda.is_empty()).then(|| self.plan_more(context)).transpose()
    }

    fn end(&mut self, well: bool) -> Result<()> {
        self.ledger.as_mut().map_or(Ok(()), |ledger| ledger.end(well))
    }

    fn take_part(&mut self) -> Option<MatchPart> {
        let mut part = self.parts.get(self.parts_read)?.clone();
        self.parts_read += 1;
        while let Some(next) = self
            .parts
            .get(self.parts_read)
            .filter(|next| (next.pair, next.queries.start) == (part.pair, part.queries.end))
        {
            part.queries.end = next.queries.end;
            part.matches.0.extend_from_slice(&next.matches);
            self.parts_read += 1;
        }
        Some(part)
    }

    fn take_output(&mut self) -> T {
        let mut pairs = vec![Matches::default(); self.problem.pairs.len()];
        self.parts.sort_unstable_by_key(|part| part.queries.start);
        for MatchPart { pair, matches, .. } in self.parts.drain(..) {
            match &mut pairs[pair] {
                all if all.is_empty() => *all = matches,
                all => all.0.extend(matches),
            }
        }
        (self.finish)(pairs)
    }
}
