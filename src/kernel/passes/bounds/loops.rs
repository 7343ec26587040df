//! Copies a loop, so that it ends soon after a fault and costs little before one.

use naga::{Block, Span, Statement};

use super::Copier;
use super::fault::{Shadowed, Version};
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::statements::all_in;

/// A loop of up to this many turns is left to finish after a fault. A second exit would keep it from being unrolled.
const SHORT_LOOP: i64 = 256;

impl Copier<'_> {
    /// Whether a block involves no other invocation, and calls only functions that do not and that check no index.
    pub(super) fn is_self_contained(&self, block: &Block) -> bool {
        use Statement::*;
        all_in(block).all(|statement| match statement {
            Call { function, .. } => self.round.is_self_contained[function.index()],
            Emit(_)
            | Block(_)
            | If { .. }
            | Switch { .. }
            | Loop { .. }
            | Break
            | Continue
            | Return { .. } => true,
            other => matches!(other, Store { .. } | Atomic { .. } | ImageStore { .. } | ImageAtomic { .. }),
        })
    }

    /// A loop that checks no index only passes old faults among its variables, which can take as long as its own work. So
    /// it gets a second copy without that, for the invocations that have no fault to pass.
    pub(super) fn repeat(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Value>,
        span: Span,
        to: &mut Builder,
    ) {
        let may_split = self.settings.splits_loops
            && self.version == Version::Only
            && [body, continuing]
                .iter()
                .all(|block| self.is_self_contained(block) && !self.checks_an_index(block));
        if !may_split {
            let only = self.copy_loop(body, continuing, break_if, to);
            return to.block.push(only, span);
        }
        let before = self.copies.clone();
        let (shadow_stores, mut version) = (self.shadow_stores, Version::Following);
        let mut copy = |own: &mut Self, to: &mut Builder| {
            (own.version, own.copies) = (std::mem::replace(&mut version, Version::Plain), before.clone());
            let block = to.nested(|inner| own.repeat(body, continuing, break_if, span, inner));
            own.version = Version::Only;
            block
        };
        let accept = copy(self, to);
        let passes_faults = self.shadow_stores > shadow_stores;
        let statement = match passes_faults.then(|| self.recall(Shadowed::AnyRead, to)).flatten() {
            Some(any) => Statement::If { condition: any.has_failed, accept, reject: copy(self, to) },
            None => Statement::Block(accept),
        };
        to.block.push(statement, span);
    }

    /// A wrong bound can make a loop take billions of turns, so one that can report a fault ends at the first.
    fn copy_loop(
        &mut self,
        body: &Block,
        continuing: &Block,
        break_if: Option<Value>,
        to: &mut Builder,
    ) -> Statement {
        let (reports, is_short) =
            (self.reports, self.ranges.most_turns(body).is_some_and(|turns| turns <= SHORT_LOOP));
        self.loop_depth += 1;
        let (mut body, mut last) = (to.nested(|inner| self.block(body, inner)), None);
        let continuing = to.nested(|inner| {
            self.block(continuing, inner);
            last = break_if.map(|condition| self.condition(condition, Some(true), inner));
        });
        self.loop_depth -= 1;
        if self.reports > reports && !is_short && !self.settings.has_barriers {
            body = to.nested(|start| {
                if let Some(fault) = self.recall(Shadowed::Invocation, start) {
                    start.when(fault.has_failed, |inner| inner.push(Statement::Break));
                }
                start.block.append(&mut body);
            });
        }
        Statement::Loop { body, continuing, break_if: last }
    }
}
