//! Writes the places where a workgroup or a subgroup finds out that one of its invocations has stopped, and follows.

use naga::BinaryOperator::{Equal, NotEqual};
use naga::Statement;

use super::{Level, Rewriter, SKIP};
use crate::kernel::passes::builder::Builder;
use crate::kernel::passes::suspend::frames::{REWINDING, UNWINDING};
use crate::kernel::passes::suspend::outline::Item;

impl Rewriter<'_> {
    pub(super) fn subgroup_vote(&mut self, item: &Item, site: u32, to: &mut Builder) {
        let level = Level::Invocation;
        self.items(std::slice::from_ref(item), level, to);
        self.resume_at(site, level, to);
        self.mark_site();
        let has_stopped = self.mode_is(level, UNWINDING, to);
        let has_any_stopped = to.call(self.frames.library.any_in_subgroup, vec![has_stopped]);
        self.when(has_any_stopped, to, |own, to| {
            own.when_running(level, to, |own, to| own.unwind_from(level, site, to))
        });
    }

    pub(super) fn defer_exit(&mut self, statement: &Statement, to: &mut Builder) {
        if let (&Statement::Return { value: Some(value) }, Some(result)) = (statement, self.result) {
            let value = self.values.get(value, to);
            self.set(result, value, to);
        }
        let is_same = |other: &Statement| std::mem::discriminant(other) == std::mem::discriminant(statement);
        let known = self.exits.iter().position(is_same).unwrap_or_else(|| {
            self.exits.push(statement.clone());
            self.exits.len() - 1
        });
        let code = to.number(known as u32 + 1);
        self.set(self.exit, code, to);
        self.go_to(Level::Invocation, SKIP, to);
    }

    /// If any invocation runs dry, those that have come to the end of the stretch resume there.
    pub(super) fn stretch(
        &mut self,
        items: &[Item],
        vote: Option<u32>,
        ends_function: bool,
        to: &mut Builder,
    ) {
        use Level::{Invocation, Workgroup};
        self.when_running(Workgroup, to, |own, to| own.set(own.exit, to.number(0), to));
        if let Some(site) = vote {
            let is_here = self.site_is(Workgroup, site, to);
            self.when(is_here, to, |own, to| {
                own.set_mode(Workgroup, 0, to);
                own.go_to(Workgroup, 0, to);
                let saved = own.saved_site(Invocation, to);
                own.set(own.sites[Invocation as usize], saved, to);
                let is_inside = to.with_constant(saved, NotEqual, SKIP);
                to.when(is_inside, |to| own.set_mode(Invocation, REWINDING, to));
            });
        }
        self.items(items, Invocation, to);
        self.go_to(Invocation, 0, to);
        if let Some(site) = vote {
            self.mark_site();
            let has_any_run_dry = to.call(self.frames.library.vote, Vec::new());
            self.when(has_any_run_dry, to, |own, to| {
                let is_dry = own.mode_is(Invocation, UNWINDING, to);
                let is_through = to.not(is_dry);
                own.when(is_through, to, |own, to| {
                    let (pointer, skip) = (own.site_word(Invocation, to), to.number(SKIP));
                    to.store(pointer, skip);
                });
                own.unwind_from(Workgroup, site, to);
            });
        }
        let exits = std::mem::take(&mut self.exits);
        if !exits.is_empty() {
            self.when_running(Workgroup, to, |own, to| own.take_exit(exits, ends_function, to));
        }
    }

    fn take_exit(&mut self, exits: Vec<Statement>, ends_function: bool, to: &mut Builder) {
        let mut taken = self.get(self.exit, to);
        if self.target.needs_uniform_conditions && !ends_function {
            taken = self.broadcast(taken, to);
        }
        for (code, mut exit) in (1..).zip(exits) {
            if let (Statement::Return { value }, Some(result)) = (&mut exit, self.result) {
                *value = Some(self.get(result, to));
            }
            let is_taken = to.with_constant(taken, Equal, code);
            to.when(is_taken, |to| to.push(exit));
        }
    }
}
