//! The labels and the state with which `steps.rs` follows a kernel's steps.

use super::{Labels, Part, Slot};
use naga::{GlobalVariable, Handle, Span};
use std::collections::{HashMap, HashSet};

/// `steps.begin` and `steps.end`.
pub(super) const BEGIN: Labels = 1 << 8;
pub(super) const END: Labels = 1 << 9;
/// Storage that the kernel also writes, and so what an earlier range may have left.
pub(super) const CARRIED: Labels = 1 << 10;
/// A variable that the steps update from itself, as a sum or a maximum is.
pub(super) const GATHERED: Labels = 1 << 11;
/// A variable that only some steps set.
pub(super) const SOMETIMES_SET: Labels = 1 << 12;
/// One label for each variable that the steps set. These last only until a value is stored.
pub(super) const FIRST_VARIABLE: u32 = 13;
pub(super) const VARIABLES: Labels = Labels::MAX << FIRST_VARIABLE;
/// The labels that a condition passes on to what happens under it.
pub(super) const CONTROLLING: Labels = BEGIN | END | CARRIED | GATHERED | VARIABLES;

/// The outermost loop over the steps.
#[derive(Clone, Copy)]
pub(super) struct InLoop {
    /// The number of the call that it is in, and where it starts.
    pub place: (usize, usize),
    pub is_in_a_branch: bool,
}

#[derive(Default)]
pub(super) struct Steps<'a> {
    pub variable: Option<Handle<GlobalVariable>>,
    pub in_loop: Option<InLoop>,
    pub labels: HashMap<Slot, Labels>,
    pub written: HashSet<Part>,
    // The rest is found anew in each pass.
    pub read: HashSet<Part>,
    /// The variables that start from `steps.begin`, and so only count.
    pub counters: HashSet<Slot>,
    /// The stores of what one range has gathered.
    pub gathered: Vec<(Part, Span)>,
    /// The stores that every range makes before its loop, each with its target as the source spells it, and whether the
    /// loop then adds to that target.
    pub cleared: Vec<(Part, Span, &'a str, bool)>,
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
