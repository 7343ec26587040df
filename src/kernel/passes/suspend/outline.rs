//! Decides where each function can be suspended, and breaks its body up around those sites.
//!
//! An invocation can stop by itself at the head of a long loop, or in a call that leads to one. Around barriers and subgroup
//! operations the whole workgroup must stop together. So a stretch of code between two of them ends with a vote, and a loop
//! that contains them counts its own fuel, which is the same in every invocation.

use std::collections::HashSet;
use std::ops::Range;

use naga::valid::ModuleInfo;
use naga::{Block, Expression, Function, Handle, Module, Span, Statement, SwitchCase};

use super::costs::{Costs, Counter, Facts};
use super::divergence::divergent_statements;
use crate::kernel::statements::{blocks_in, typed_functions};

type Value = Handle<Expression>;

/// What the device needs of the outline.
#[derive(Clone, Copy, Default)]
pub(in crate::kernel) struct Target {
    /// The cost of an iteration beyond that of its code, on a driver that caps the iterations of an invocation.
    pub iteration_cost: u64,
    /// Whether the compiler refuses a barrier under a condition that has been restored from a buffer, as FXC does. Such
    /// conditions then pass through workgroup memory.
    pub needs_uniform_conditions: bool,
}

/// A statement, and the numbers of the sites inside it.
pub(super) struct Item<'a> {
    pub node: Node<'a>,
    pub sites: Range<u32>,
}

impl<'a> Item<'a> {
    pub fn plain(&self) -> Option<&'a Statement> {
        if let Node::Plain(statement) = self.node { Some(statement) } else { None }
    }

    /// A range that has all their sites, and none of any other statement.
    pub fn sites_in(items: &[Self]) -> Range<u32> {
        let ranges = items.iter().map(|item| item.sites.clone()).filter(|sites| !sites.is_empty());
        ranges.reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }
}

pub(super) enum Node<'a> {
    /// It is copied whole.
    Plain(&'a Statement),
    /// A `break`, `continue` or `return` out of a stretch, which waits until the stretch has ended.
    Exit(&'a Statement),
    Block(Vec<Item<'a>>),
    If {
        condition: Value,
        accept: Vec<Item<'a>>,
        reject: Vec<Item<'a>>,
    },
    Switch {
        selector: Value,
        cases: Vec<(&'a SwitchCase, Vec<Item<'a>>)>,
    },
    /// `head` is its own site and the cost of an iteration, if it is long.
    Loop {
        head: Option<(u32, u32)>,
        body: Vec<Item<'a>>,
        continuing: Vec<Item<'a>>,
        break_if: Option<Value>,
    },
    /// A long loop with a counter, and with no site inside. It has the cost of an iteration.
    Counted {
        counter: Counter,
        cost: u32,
        body: &'a Block,
        continuing: &'a Block,
    },
    /// A call of a function that is rewritten.
    Call(&'a Statement),
    /// Code between two collective statements. `vote` is the site at its end, if it has any site inside.
    Stretch {
        items: Vec<Item<'a>>,
        vote: Option<u32>,
        ends_function: bool,
    },
}

pub(super) struct FunctionOutline<'a> {
    pub items: Vec<Item<'a>>,
    pub facts: Facts,
    pub has_sites: bool,
}

pub(in crate::kernel) struct Outline<'a> {
    /// The entry point comes last.
    pub(super) functions: Vec<FunctionOutline<'a>>,
    /// The long loops that cannot be suspended, as only some invocations reach a barrier or a subgroup operation in or near them.
    pub unsuspended: Vec<Span>,
    /// Whether a long loop may be waiting for another workgroup.
    pub may_wait: bool,
}

impl<'a> Outline<'a> {
    pub fn new(module: &'a Module, info: &'a ModuleInfo, target: Target) -> Self {
        let mut outline = Self { functions: Vec::new(), unsuspended: Vec::new(), may_wait: false };
        let mut long_loops = Vec::new();
        for (function, info) in typed_functions(module, info) {
            let callees: Vec<_> = outline.functions.iter().map(|callee| callee.facts).collect();
            let costs = Costs::new(module, function, info, &callees);
            let facts = costs.of_all(&function.body);
            let divergent = if facts.is_collective() {
                divergent_statements(module, function, &costs)
            } else {
                HashSet::new()
            };
            let mut builder = Builder {
                costs: &costs,
                divergent,
                target,
                outline: &mut outline,
                long_loops: &long_loops,
                next_site: 1,
            };
            let items = builder.function(function, facts);
            let (has_sites, own_loops) =
                (builder.next_site > 1, builder.long_loops_in(&function.body, 0..function.body.len()));
            long_loops.push(own_loops);
            outline.functions.push(FunctionOutline { items, facts, has_sites });
        }
        outline.unsuspended.sort_by_key(|span| span.to_range().map(|range| range.start));
        outline.unsuspended.dedup();
        outline
    }

    pub(super) fn entry(&self) -> &FunctionOutline<'a> {
        self.functions.last().expect("there is an entry point")
    }

    pub fn can_suspend(&self) -> bool {
        self.entry().has_sites
    }

    pub fn has_long_loops(&self) -> bool {
        self.entry().facts.has_long_loop
    }

    pub fn is_collective(&self) -> bool {
        self.entry().facts.is_collective()
    }

    /// The iterations of its short loops that an invocation runs without any fuel.
    pub fn fixed_iterations(&self) -> u64 {
        self.entry().facts.iterations
    }
}

/// Which of `break` and `continue` would leave the stretch that is being broken up.
#[derive(Clone, Copy)]
struct Escapes {
    by_break: bool,
    by_continue: bool,
}

impl Escapes {
    const ALL: Self = Self { by_break: true, by_continue: true };

    fn inside(self, statement: &Statement) -> Self {
        match statement {
            Statement::Loop { .. } => Self { by_break: false, by_continue: false },
            Statement::Switch { .. } => Self { by_break: false, ..self },
            _ => self,
        }
    }

    fn found_in(self, statement: &Statement) -> bool {
        match statement {
            Statement::Return { .. } => true,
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
    Invocation(Option<Escapes>),
    Workgroup,
}

struct Builder<'a, 'b> {
    costs: &'b Costs<'b>,
    divergent: HashSet<*const Statement>,
    target: Target,
    outline: &'b mut Outline<'a>,
    /// Those of each earlier function, with those of the functions that it calls.
    long_loops: &'b [Vec<Span>],
    next_site: u32,
}

fn plain(statement: &Statement) -> Item<'_> {
    Item { node: Node::Plain(statement), sites: 0..0 }
}

impl<'a> Builder<'a, '_> {
    fn function(&mut self, function: &'a Function, facts: Facts) -> Vec<Item<'a>> {
        let mut items = self.block(
            &function.body,
            if facts.is_collective() { Level::Workgroup } else { Level::Invocation(None) },
            true,
        );
        if let Some(Item { node: Node::Stretch { ends_function, .. }, .. }) = items.last_mut() {
            *ends_function = true;
        }
        items
    }

    fn site(&mut self) -> u32 {
        self.next_site += 1;
        self.next_site - 1
    }

    fn long_loops_in(&self, block: &Block, range: Range<usize>) -> Vec<Span> {
        let mut spans = Vec::new();
        let statements = block.span_iter().take(range.end).skip(range.start);
        for (statement, &span) in statements.filter(|(statement, _)| self.costs.of(statement).has_long_loop) {
            match statement {
                Statement::Call { function, .. } => spans.extend(&self.long_loops[function.index()]),
                Statement::Loop { body, continuing, .. } => {
                    spans.extend(self.costs.long_iteration(body, continuing).map(|_| span))
                }
                _ => {}
            }
            spans.extend(
                blocks_in(statement).into_iter().flat_map(|inner| self.long_loops_in(inner, 0..inner.len())),
            );
        }
        spans.dedup();
        spans
    }

    fn block(&mut self, block: &'a Block, level: Level, is_body: bool) -> Vec<Item<'a>> {
        if let Level::Invocation(escapes) = level {
            return block.iter().map(|statement| self.alone(statement, escapes)).collect();
        }
        let (mut items, mut start) = (Vec::new(), 0);
        let is_collective = |statement: &Statement| self.costs.of(statement).is_collective();
        for statements in
            block.chunk_by(|one, next| !is_collective(one) && !is_collective(next)).collect::<Vec<_>>()
        {
            let (facts, range) = (self.costs.of_all(statements), start..start + statements.len());
            start = range.end;
            let is_last = is_body && range.end == block.len();
            let needs_conditions = self.target.needs_uniform_conditions
                && (facts.has_barrier || !is_last && statements.iter().any(|own| Escapes::ALL.found_in(own)));
            if !facts.has_long_loop && !needs_conditions {
                items.extend(statements.iter().map(plain));
            } else if self.divergent.contains(&(&statements[0] as _)) {
                self.outline.unsuspended.extend(self.long_loops_in(block, range));
                items.extend(statements.iter().map(plain));
            } else if facts.is_collective() {
                let span = block.span_iter().nth(range.start).map(|(_, span)| *span);
                items.push(self.broken_up(&statements[0], Level::Workgroup, span));
            } else {
                let first = self.next_site;
                let inner =
                    statements.iter().map(|statement| self.alone(statement, Some(Escapes::ALL))).collect();
                let vote = (self.next_site > first).then(|| self.site());
                // The workgroup is only ever at the vote.
                let sites = vote.map_or(0..0, |vote| vote..vote + 1);
                items.push(Item { node: Node::Stretch { items: inner, vote, ends_function: false }, sites });
            }
        }
        items
    }

    /// A statement that involves no other invocation.
    fn alone(&mut self, statement: &'a Statement, escapes: Option<Escapes>) -> Item<'a> {
        match self.costs.of(statement).has_long_loop
            || escapes.is_some_and(|escapes| escapes.found_in(statement))
        {
            true => self.broken_up(
                statement,
                Level::Invocation(escapes.map(|escapes| escapes.inside(statement))),
                None,
            ),
            false => plain(statement),
        }
    }

    fn broken_up(&mut self, statement: &'a Statement, level: Level, span: Option<Span>) -> Item<'a> {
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
                let long = self.costs.long_iteration(body, continuing);
                let is_divergent = matches!(level, Level::Workgroup)
                    && body
                        .first()
                        .or(continuing.first())
                        .is_some_and(|start| self.divergent.contains(&(start as _)));
                self.outline.unsuspended.extend(span.filter(|_| is_divergent && long.is_some()));
                self.outline.may_wait |= long.is_some_and(|iteration| iteration.reads_atomic);
                let head = long.filter(|_| !is_divergent).map(|iteration| {
                    let cost = iteration
                        .cost
                        .saturating_add(iteration.iterations.saturating_mul(self.target.iteration_cost));
                    (self.site(), cost.min(1 << 24) as u32)
                });
                let (body_items, last_items) =
                    (self.block(body, level, false), self.block(continuing, level, false));
                if is_divergent {
                    return plain(statement);
                }
                let is_plain = matches!(level, Level::Invocation(_))
                    && break_if.is_none()
                    && body_items.iter().chain(&last_items).all(|item| item.plain().is_some());
                match head.zip(self.costs.counter(body, continuing)).filter(|_| is_plain) {
                    Some(((_, cost), counter)) => Node::Counted { counter, cost, body, continuing },
                    None => {
                        Node::Loop { head, body: body_items, continuing: last_items, break_if: *break_if }
                    }
                }
            }
            Statement::Call { function, .. } => {
                let callee = &self.outline.functions[function.index()];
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
}
