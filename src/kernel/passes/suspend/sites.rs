//! Decides where each function can be suspended.
//!
//! An invocation can stop by itself at the head of a long loop, or in a call that leads to one. Around barriers the whole
//! workgroup must stop together. So a stretch of code between two barriers ends with a vote, and a loop that contains
//! barriers counts its own fuel, which is the same in every invocation. Around subgroup operations, a subgroup votes.

use std::collections::HashSet;
use std::ops::Range;

use naga::valid::ModuleInfo;
use naga::{Block, Function, Module, Span, Statement};

use super::costs::{Costs, Facts};
use super::divergence::{Scope, divergent_statements};
use super::outline::{FunctionOutline, Head, Item, Node, Outline, Stops, Target};
use crate::kernel::statements::{blocks_in, typed_functions};

const SPLIT_WORKGROUP: &str =
    "a barrier in it or near it may be reached by only some of the workgroup's invocations";
const SPLIT_SUBGROUP: &str =
    "a subgroup operation in it or near it may be reached by only some of the subgroup's invocations";

impl<'a> Outline<'a> {
    pub fn new(module: &'a Module, info: &'a ModuleInfo, target: Target) -> Self {
        let mut outline = Self { functions: Vec::new(), unsuspended: Vec::new(), may_wait: false };
        for (at, (function, info)) in typed_functions(module, info).enumerate() {
            let callees: Vec<_> = outline.functions.iter().map(|callee| callee.facts).collect();
            let costs = Costs::new(module, function, info, &callees);
            let (facts, is_entry) = (costs.of_all(&function.body), at == module.functions.len());
            let divergent = |matters: bool, scope| {
                if matters { divergent_statements(module, function, &costs, scope) } else { HashSet::new() }
            };
            let finder = SiteFinder {
                costs: &costs,
                splits_workgroup: divergent(facts.has_barrier, Scope::Workgroup),
                splits_subgroup: divergent(facts.has_subgroup_operation, Scope::Subgroup { is_entry }),
                is_entry,
                target,
                outline: &mut outline,
                next_site: 1,
            };
            let own = finder.function(function, facts);
            outline.functions.push(own);
        }
        outline.unsuspended.sort_by_key(|(span, _)| span.to_range().map(|range| range.start));
        outline.unsuspended.dedup_by_key(|(span, _)| *span);
        outline
    }
}

/// The statements that would leave the code which is being broken up.
#[derive(Clone, Copy)]
struct Escapes {
    by_break: bool,
    by_continue: bool,
    by_return: bool,
}

impl Escapes {
    const ALL: Self = Self { by_break: true, by_continue: true, by_return: true };

    fn inside(self, statement: &Statement) -> Self {
        match statement {
            Statement::Loop { .. } => Self { by_break: false, by_continue: false, ..self },
            Statement::Switch { .. } => Self { by_break: false, ..self },
            _ => self,
        }
    }

    fn found_in(self, statement: &Statement) -> bool {
        match statement {
            Statement::Return { .. } => self.by_return,
            Statement::Break => self.by_break,
            Statement::Continue => self.by_continue,
            _ => {
                blocks_in(statement).into_iter().flatten().any(|inner| self.inside(statement).found_in(inner))
            }
        }
    }
}

/// How the blocks inside a statement are broken up.
#[derive(Clone, Copy)]
enum Level {
    /// With the exits that must wait for the end of a stretch.
    Invocation(Option<Escapes>, Stops),
    Workgroup,
}

struct SiteFinder<'a, 'b> {
    costs: &'b Costs<'b>,
    /// The statements that only a part of the workgroup may reach, and the same for a subgroup.
    splits_workgroup: HashSet<*const Statement>,
    splits_subgroup: HashSet<*const Statement>,
    is_entry: bool,
    target: Target,
    outline: &'b mut Outline<'a>,
    next_site: u32,
}

fn plain(statement: &Statement) -> Item<'_> {
    Item { node: Node::Plain(statement), sites: 0..0 }
}

fn stops_for(facts: Facts) -> Stops {
    if facts.has_subgroup_operation { Stops::BySubgroup } else { Stops::Freely }
}

/// Whether a statement is among these, or is a loop whose iterations are.
fn is_among(statements: &HashSet<*const Statement>, statement: &Statement) -> bool {
    let start = match statement {
        Statement::Loop { body, continuing, .. } => body.first().or(continuing.first()),
        _ => None,
    };
    start.into_iter().chain([statement]).any(|own| statements.contains(&(own as _)))
}

impl<'a> SiteFinder<'a, '_> {
    fn function(mut self, function: &'a Function, facts: Facts) -> FunctionOutline<'a> {
        let level =
            if facts.has_barrier { Level::Workgroup } else { Level::Invocation(None, stops_for(facts)) };
        let mut items = self.block(&function.body, level, true);
        if let Some(Item { node: Node::Stretch { ends_function, .. }, .. }) = items.last_mut() {
            *ends_function = true;
        }
        let long_loops = self.long_loops_in(&function.body, 0..function.body.len());
        FunctionOutline { items, facts, has_sites: self.next_site > 1, long_loops }
    }

    fn site(&mut self) -> u32 {
        self.next_site += 1;
        self.next_site - 1
    }

    fn give_up(&mut self, loops: impl IntoIterator<Item = Span>, reason: &'static str) {
        self.outline.unsuspended.extend(loops.into_iter().map(|span| (span, reason)));
    }

    fn long_loops_in(&self, block: &Block, range: Range<usize>) -> Vec<Span> {
        let mut spans = Vec::new();
        let statements = block.span_iter().take(range.end).skip(range.start);
        for (statement, &span) in statements.filter(|(statement, _)| self.costs.of(statement).has_long_loop) {
            match statement {
                Statement::Call { function, .. } => {
                    spans.extend(&self.outline.functions[function.index()].long_loops)
                }
                Statement::Loop { body, continuing, .. } => {
                    spans.extend(self.costs.long_iteration(body, continuing).map(|_| span))
                }
                _ => {}
            }
            spans.extend(
                blocks_in(statement).into_iter().flat_map(|inner| self.long_loops_in(inner, 0..inner.len())),
            );
        }
        spans.sort_by_key(|span| span.to_range().map(|range| range.start));
        spans.dedup();
        spans
    }

    fn block(&mut self, block: &'a Block, level: Level, is_body: bool) -> Vec<Item<'a>> {
        if let Level::Invocation(escapes, stops) = level {
            return block.span_iter().map(|own| self.without_barrier(own, escapes, stops)).collect();
        }
        let (mut items, mut start, costs) = (Vec::new(), 0, self.costs);
        for statements in
            block.chunk_by(|one, next| !costs.of(one).has_barrier && !costs.of(next).has_barrier)
        {
            let (facts, range) = (costs.of_all(statements), start..start + statements.len());
            let spanned = block.span_iter().take(range.end).skip(range.start);
            start = range.end;
            let is_last = is_body && range.end == block.len();
            let needs_conditions = self.target.needs_uniform_conditions
                && (facts.has_barrier || !is_last && statements.iter().any(|own| Escapes::ALL.found_in(own)));
            if !facts.has_long_loop && !needs_conditions {
                items.extend(statements.iter().map(plain));
            } else if self.splits_workgroup.contains(&(&statements[0] as _)) {
                self.give_up(self.long_loops_in(block, range), SPLIT_WORKGROUP);
                items.extend(statements.iter().map(plain));
            } else if facts.has_barrier {
                items.extend(spanned.map(|own| self.broken_up(own, Level::Workgroup)));
            } else {
                let first = self.next_site;
                let inner = spanned
                    .map(|own| self.without_barrier(own, Some(Escapes::ALL), stops_for(facts)))
                    .collect();
                let vote = (self.next_site > first).then(|| self.site());
                // The workgroup is only ever at the vote.
                let sites = vote.map_or(0..0, |vote| vote..vote + 1);
                items.push(Item { node: Node::Stretch { items: inner, vote, ends_function: false }, sites });
            }
        }
        items
    }

    fn without_barrier(
        &mut self,
        (statement, span): (&'a Statement, &Span),
        escapes: Option<Escapes>,
        stops: Stops,
    ) -> Item<'a> {
        let (facts, first) = (self.costs.of(statement), self.next_site);
        if !facts.has_long_loop && !escapes.is_some_and(|escapes| escapes.found_in(statement)) {
            return plain(statement);
        }
        // An invocation that left the statement early would miss the vote, which matters unless it has ended.
        let can_vote = stops == Stops::BySubgroup
            && facts.has_long_loop
            && !facts.has_subgroup_operation
            && !self.splits_subgroup.contains(&(statement as _))
            && !Escapes { by_return: !self.is_entry, ..Escapes::ALL }.found_in(statement);
        let inner_stops = match stops {
            _ if can_vote => Stops::Freely,
            Stops::BySubgroup if is_among(&self.splits_subgroup, statement) => Stops::IfSubgroupIsWhole,
            same => same,
        };
        let level = Level::Invocation(escapes.map(|escapes| escapes.inside(statement)), inner_stops);
        let item = self.broken_up((statement, span), level);
        match can_vote {
            true => Item {
                node: Node::SubgroupVote { item: Box::new(item), vote: self.site() },
                sites: first..self.next_site,
            },
            false => item,
        }
    }

    fn broken_up(&mut self, (statement, &span): (&'a Statement, &Span), level: Level) -> Item<'a> {
        let first = self.next_site;
        let node = match statement {
            Statement::Block(inner) => Node::Block(self.block(inner, level, false)),
            Statement::If { condition, accept, reject } => Node::If {
                condition: *condition,
                accept: self.block(accept, level, false),
                reject: self.block(reject, level, false),
            },
            Statement::Switch { selector, cases } => Node::Switch {
                selector: *selector,
                cases: cases.iter().map(|case| (case, self.block(&case.body, level, false))).collect(),
            },
            Statement::Loop { body, continuing, break_if } => {
                let (long, original) = (self.costs.long_iteration(body, continuing), [body, continuing]);
                let is_split =
                    matches!(level, Level::Workgroup) && is_among(&self.splits_workgroup, statement);
                self.give_up(long.filter(|_| is_split).map(|_| span), SPLIT_WORKGROUP);
                self.outline.may_wait |= long.is_some_and(|iteration| iteration.reads_atomic);
                let head = long.filter(|_| !is_split).map(|iteration| self.head(iteration, span, level));
                let (body, continuing) =
                    (self.block(body, level, false), self.block(continuing, level, false));
                let is_plain = matches!(level, Level::Invocation(_, Stops::Freely))
                    && break_if.is_none()
                    && body.iter().chain(&continuing).all(|item| item.plain().is_some());
                match head.zip(self.costs.counter(original[0], original[1])).filter(|_| is_plain) {
                    _ if is_split => return plain(statement),
                    Some((head, counter)) => Node::Counted { head, counter, original },
                    None => Node::Loop { head, original, body, continuing, break_if: *break_if },
                }
            }
            Statement::Call { function, .. } => {
                let callee = &self.outline.functions[function.index()];
                if let Level::Invocation(_, Stops::IfSubgroupIsWhole) = level {
                    self.give_up(callee.long_loops.clone(), SPLIT_SUBGROUP);
                    return plain(statement);
                }
                match (callee.has_sites, self.target.needs_uniform_conditions && callee.facts.has_barrier) {
                    (true, _) => drop(self.site()),
                    (false, false) => return plain(statement),
                    (false, true) => {}
                }
                Node::Call(statement)
            }
            Statement::Return { .. } | Statement::Break | Statement::Continue => Node::Exit(statement),
            _ => return plain(statement),
        };
        Item { node, sites: first..self.next_site }
    }

    fn head(&mut self, iteration: Facts, span: Span, level: Level) -> Head {
        let stops = if let Level::Invocation(_, stops) = level { stops } else { Stops::Freely };
        self.give_up((stops == Stops::IfSubgroupIsWhole).then_some(span), SPLIT_SUBGROUP);
        let cost =
            iteration.cost.saturating_add(iteration.iterations.saturating_mul(self.target.iteration_cost));
        Head { site: self.site(), cost: cost.min(1 << 24) as u32, stops }
    }
}
