//! Finds a kernel that gathers a result over its range of steps, and loses what the earlier ranges gave.
//!
//! Either it starts afresh in a variable and stores that over a result which it never reads, or it clears the result
//! before it adds to it.

use naga::Span;

use super::step_state::{BEGIN, CARRIED, END, FIRST_VARIABLE, GATHERED, InLoop, SOMETIMES_SET};
use super::{Fact, Flow, Labels, Slot};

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
