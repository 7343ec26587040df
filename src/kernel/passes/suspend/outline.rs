//! Each function's body, broken up around the sites where it can be suspended.

use std::ops::Range;

use naga::{Block, Expression, Handle, Span, Statement, SwitchCase};

use super::costs::{Counter, Facts};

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

/// Which invocations stop together, so that none is missing from a subgroup operation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stops {
    /// Each by itself, or in a loop with barriers, the whole workgroup.
    Freely,
    /// The subgroup, which is known to come here together.
    BySubgroup,
    /// The subgroup, but only when all of it turns out to be here.
    IfSubgroupIsWhole,
}

/// The site at the start of a long loop's iterations.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub site: u32,
    /// The fuel for an iteration.
    pub cost: u32,
    pub stops: Stops,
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
    /// It has a `head` if it is long.
    Loop {
        head: Option<Head>,
        original: [&'a Block; 2],
        body: Vec<Item<'a>>,
        continuing: Vec<Item<'a>>,
        break_if: Option<Value>,
    },
    /// A long loop with a counter, and with no site inside.
    Counted {
        head: Head,
        counter: Counter,
        original: [&'a Block; 2],
    },
    /// A call of a function that is rewritten.
    Call(&'a Statement),
    /// A statement in which invocations stop on their own, and the site after it, where the rest of their subgroup then stops.
    SubgroupVote {
        item: Box<Item<'a>>,
        vote: u32,
    },
    /// Code between two barriers. `vote` is the site at its end, if it has any site inside.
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
    /// Its own, and those of the functions that it calls.
    pub long_loops: Vec<Span>,
}

pub(in crate::kernel) struct Outline<'a> {
    /// The entry point comes last.
    pub(super) functions: Vec<FunctionOutline<'a>>,
    /// The long loops that cannot be suspended, or not always, each with the reason.
    pub unsuspended: Vec<(Span, &'static str)>,
    /// Whether a long loop may be waiting for another workgroup.
    pub may_wait: bool,
}

impl<'a> Outline<'a> {
    pub(super) fn entry(&self) -> &FunctionOutline<'a> {
        self.functions.last().expect("there is an entry point")
    }

    pub fn can_suspend(&self) -> bool {
        self.entry().has_sites
    }

    pub fn long_loops(&self) -> &[Span] {
        &self.entry().long_loops
    }

    /// The iterations of its short loops that an invocation runs without any fuel.
    pub fn fixed_iterations(&self) -> u64 {
        self.entry().facts.iterations
    }
}
