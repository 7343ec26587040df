//! Which variables must be saved at a site. A first pass through a function notes when each is used, and the rule here
//! errs on the side of saving.

use std::collections::BTreeMap;
use std::ops::Range;

use naga::{Expression, Handle, LocalVariable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Variable {
    Local(Handle<LocalVariable>),
    /// A value that is used beyond the guard in which it is computed, and so goes through a variable.
    Spilled(Handle<Expression>),
    /// One that the pass has added, by its number.
    Added(u32),
}

struct Uses {
    times: Vec<u32>,
    /// The block in which it is first set whole, if that comes before any other use.
    set_in: Option<usize>,
}

#[derive(Default)]
pub(super) struct Liveness {
    now: u32,
    uses: BTreeMap<Variable, Uses>,
    /// The times of each block of the original, and whether it is a loop.
    blocks: Vec<(Range<u32>, bool)>,
    open: Vec<usize>,
}

impl Liveness {
    pub fn tick(&mut self) -> u32 {
        self.now += 1;
        self.now
    }

    pub fn enter(&mut self, is_loop: bool) {
        let start = self.tick();
        self.open.push(self.blocks.len());
        self.blocks.push((start..u32::MAX, is_loop));
    }

    pub fn leave(&mut self) {
        let (end, block) = (self.tick(), self.open.pop().expect("a block is open"));
        self.blocks[block].0.end = end;
    }

    pub fn note(&mut self, variable: Variable, is_set_whole: bool) {
        let (now, set_in) = (self.tick(), self.open.last().copied().filter(|_| is_set_whole));
        self.uses.entry(variable).or_insert(Uses { times: Vec::new(), set_in }).times.push(now);
    }

    /// For each variable, the times at which its value may still be needed.
    pub fn lifetimes(&self) -> Vec<(Variable, Range<u32>)> {
        let lifetime = |Uses { times, set_in }: &Uses| {
            let mut life = times[0]..times[times.len() - 1];
            // Unless every use follows the first store in the same iteration, a value can come round a loop.
            let is_fresh = set_in.is_some_and(|block| self.blocks[block].0.end > life.end);
            for (span, _) in
                self.blocks.iter().filter(|(span, is_loop)| *is_loop && !(is_fresh && span.start < times[0]))
            {
                if times
                    .get(times.partition_point(|&time| time < span.start))
                    .is_some_and(|time| span.contains(time))
                {
                    life = life.start.min(span.start)..life.end.max(span.end);
                }
            }
            life
        };
        self.uses.iter().map(|(&variable, uses)| (variable, lifetime(uses))).collect()
    }
}
