//! Finds a kernel that gathers a result over its range of steps, and loses what the earlier ranges gave.
//!
//! Either it starts afresh in a variable and stores that over a result which it never reads, or it clears the result
//! before it adds to it.

use std::collections::{HashMap, HashSet};

use naga::{GlobalVariable, Handle, Span};

use super::{Fact, Flow, Labels, Slot};

/// `steps.begin` and `steps.end`.
const BEGIN: Labels = 1 << 8;
const END: Labels = 1 << 9;
/// Storage that the kernel also writes, and so what an earlier range may have left.
const CARRIED: Labels = 1 << 10;
/// A variable that the steps update from itself, as a sum or a maximum is.
const GATHERED: Labels = 1 << 11;
/// A variable that only some steps set.
const SOMETIMES_SET: Labels = 1 << 12;
/// One label for each variable that the steps set. These last only until a value is stored.
const FIRST_VARIABLE: u32 = 13;
pub(super) const VARIABLES: Labels = Labels::MAX << FIRST_VARIABLE;
/// The labels that a condition passes on to what happens under it.
pub(super) const CONTROLLING: Labels = BEGIN | END | CARRIED | GATHERED | VARIABLES;

/// The same member of every struct in a storage buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Part {
    global: Handle<GlobalVariable>,
    /// The members on the way to it, from 1, in a byte each from the lowest.
    path: u64,
}

impl Part {
    pub fn whole(global: Handle<GlobalVariable>) -> Self {
        Self { global, path: 0 }
    }

    fn member(self, index: u32) -> Self {
        let depth = self.path.to_le_bytes().iter().take_while(|&&member| member > 0).count() as u32;
        let member = u64::from(index.min(254) + 1).checked_shl(8 * depth).unwrap_or(0);
        Self { path: self.path | member, ..self }
    }

    fn overlaps(self, other: Self) -> bool {
        let mut members = self.path.to_le_bytes().into_iter().zip(other.path.to_le_bytes());
        self.global == other.global && members.all(|(one, other)| one == other || one == 0 || other == 0)
    }
}

/// The outermost loop over the steps.
#[derive(Clone, Copy)]
pub(super) struct InLoop {
    /// The number of the call that it is in, and where it starts.
    place: (usize, usize),
    is_in_a_branch: bool,
}

#[derive(Default)]
pub(super) struct Steps<'a> {
    variable: Option<Handle<GlobalVariable>>,
    pub in_loop: Option<InLoop>,
    labels: HashMap<Slot, Labels>,
    written: HashSet<Part>,
    // The rest is found anew in each pass.
    read: HashSet<Part>,
    /// The variables that start from `steps.begin`, and so only count.
    counters: HashSet<Slot>,
    /// The stores of what one range has gathered.
    gathered: Vec<(Part, Span)>,
    /// The stores that every range makes before its loop, each with its target as the source spells it, and whether the
    /// loop then adds to that target.
    cleared: Vec<(Part, Span, &'a str, bool)>,
}

impl Steps<'_> {
    pub fn new(variable: Option<Handle<GlobalVariable>>) -> Self {
        Self { variable, ..Self::default() }
    }

    /// `control` is what decides whether the loop goes on. Returns `in_loop` as it is outside.
    pub fn enter_loop(&mut self, control: Labels, call: usize, start: usize) -> Option<InLoop> {
        let own = (control & BEGIN != 0).then_some(InLoop { place: (call, start), is_in_a_branch: false });
        let inside = self.in_loop.or(own);
        std::mem::replace(&mut self.in_loop, inside)
    }

    /// Returns `in_loop` as it is outside.
    pub fn enter_branch(&mut self) -> Option<InLoop> {
        let inside = self.in_loop.map(|in_loop| InLoop { is_in_a_branch: true, ..in_loop });
        std::mem::replace(&mut self.in_loop, inside)
    }

    /// The mistake that the pass has found.
    pub fn end_pass(&mut self) -> Option<(Handle<GlobalVariable>, Span)> {
        let (read, _) = (std::mem::take(&mut self.read), std::mem::take(&mut self.counters));
        let unread = self.gathered.drain(..).find(|(part, _)| !read.iter().any(|own| own.overlaps(*part)));
        let cleared = self
            .cleared
            .drain(..)
            .find_map(|(part, span, _, is_added_to)| is_added_to.then_some((part, span)));
        unread.or(cleared).map(|(part, span)| (part.global, span))
    }
}

impl<'a> Flow<'a> {
    /// A pointer to a member of the struct that another leads to.
    pub(super) fn member(&self, Fact(indices, slot): Fact, index: u32) -> Fact {
        match slot {
            Some(Slot::Global(global)) if Some(global) == self.steps.variable => {
                Fact([BEGIN, END][index as usize], slot)
            }
            Some(Slot::Storage(part)) => Fact(indices, Some(Slot::Storage(part.member(index)))),
            _ => Fact(indices, slot),
        }
    }

    pub(super) fn load(&mut self, Fact(indices, slot): Fact) -> Labels {
        let steps = &mut self.steps;
        let contents = match slot {
            Some(Slot::Storage(part)) if steps.variable.is_some() => {
                steps.read.insert(part);
                // What is read after the loop was only a place to work in.
                steps.cleared.retain(|(own, ..)| steps.in_loop.is_some() || !own.overlaps(part));
                if steps.written.iter().any(|own| own.overlaps(part)) { CARRIED } else { 0 }
            }
            Some(Slot::Global(global)) if Some(global) == steps.variable && indices == 0 => BEGIN | END,
            Some(slot) => steps.labels.get(&slot).copied().unwrap_or(0) | self.held(slot),
            None => 0,
        };
        indices | contents
    }

    /// `control` is what decides whether the store happens. `target` is what it stores to, as the source spells it.
    pub(super) fn store(
        &mut self,
        Fact(indices, slot): Fact,
        value: Labels,
        control: Labels,
        (target, span): (&'a str, Span),
    ) {
        const VARYING: Labels = BEGIN | END | CARRIED;
        let Some(slot) = slot else { return };
        let Slot::Storage(part) = slot else {
            let own = self.store_in_variable(slot, value, control);
            return self.add(slot, indices | value | control | own);
        };
        let steps = &mut self.steps;
        self.has_changed |= steps.variable.is_some() && steps.written.insert(part);
        if indices & VARYING != 0 {
            return;
        }
        let is_partial = value & GATHERED != 0 || value & SOMETIMES_SET != 0 && control & VARYING == 0;
        if is_partial && (value | control) & CARRIED == 0 {
            steps.gathered.push((part, span));
        } else if steps.in_loop.is_some() && value & CARRIED != 0 {
            steps.cleared.iter_mut().filter(|own| own.2 == target).for_each(|own| own.3 = true);
        } else if (value | control) & VARYING == 0 && !target.is_empty() && steps.variable.is_some() {
            steps.cleared.push((part, span, target, false));
        }
    }

    /// The label that a variable gains by being set in this way.
    fn store_in_variable(&mut self, slot: Slot, value: Labels, control: Labels) -> Labels {
        let steps = &mut self.steps;
        let Some(InLoop { place, is_in_a_branch }) = steps.in_loop else {
            steps.counters.extend((value & BEGIN != 0).then_some(slot));
            return 0;
        };
        if steps.counters.contains(&slot)
            || matches!(slot, Slot::Local(call, _, start) if (call, start) >= place)
        {
            return 0;
        }
        let next = (1 as Labels).checked_shl(FIRST_VARIABLE + steps.labels.len() as u32).unwrap_or(0);
        self.has_changed |= !steps.labels.contains_key(&slot);
        match (value | control) & *steps.labels.entry(slot).or_insert(next) {
            0 if is_in_a_branch => SOMETIMES_SET,
            0 => 0,
            _ => GATHERED,
        }
    }
}
