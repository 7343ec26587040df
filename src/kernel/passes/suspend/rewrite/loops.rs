//! Writes a loop that can be resumed, and that pays for its iterations if it is long.

use naga::BinaryOperator::{Add, Divide, Equal, Less, LessEqual, Multiply, NotEqual, Subtract};
use naga::MathFunction::{Max, Min};
use naga::{Block, Expression, Literal, ScalarKind, Statement};

use super::{Level, Rewriter};
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::passes::suspend::costs::Counter;
use crate::kernel::passes::suspend::liveness::Variable;
use crate::kernel::passes::suspend::outline::{Head, Item, Stops};

impl Rewriter<'_> {
    pub(super) fn a_loop(
        &mut self,
        (head, original): (Option<Head>, [&Block; 2]),
        [body, continuing]: [&[Item]; 2],
        break_if: Option<Value>,
        level: Level,
        to: &mut Builder,
    ) {
        // Nothing may leave a `continuing` block, so one that is broken up moves to the start of the next iteration.
        let is_broken_up = |items: &[Item]| items.iter().any(|item| item.plain().is_none());
        let has_condition =
            level == Level::Workgroup && self.target.needs_uniform_conditions && break_if.is_some();
        let has_iterated =
            (is_broken_up(continuing) || has_condition).then(|| self.values.add_variable(self.frames.u32()));
        self.loop_flags.extend(has_iterated);
        let set_has_iterated = |own: &mut Self, value: u32, to: &mut Builder| {
            let Some(variable) = has_iterated else { return };
            own.when_running(level, to, |own, to| own.values.write(variable, to.number(value), to));
        };
        set_has_iterated(self, 0, to);
        head.into_iter().for_each(|head| self.resume_at(head.site, level, to));
        let (scope, is_guarded) =
            (self.values.begin_loop(original, to), has_iterated.is_some() || is_broken_up(body));
        let new_body = to.nested(|to| {
            match head {
                Some(head) if is_guarded => {
                    self.when_running(level, to, |own, to| own.burn_fuel(head, level, to))
                }
                Some(head) => self.burn_fuel(head, level, to),
                None => {}
            }
            if let Some(variable) = has_iterated {
                let flag = self.values.read(variable, to);
                let flag = to.with_constant(flag, NotEqual, 0);
                let enters = self.branch(level, flag, continuing, to);
                self.when(enters, to, |own, to| {
                    own.items(continuing, level, to);
                    own.when_running(level, to, |own, to| {
                        let Some(condition) = break_if.map(|condition| own.values.get(condition, to)) else {
                            return;
                        };
                        let condition = own.uniform(level, condition, to);
                        to.when(condition, |to| to.push(Statement::Break));
                    });
                });
                set_has_iterated(self, 1, to);
            }
            match has_iterated.is_some() && !is_broken_up(body) {
                true => self.when_running(level, to, |own, to| own.items(body, level, to)),
                false => self.items(body, level, to),
            }
            if is_guarded {
                let is_running = self.site_is(level, 0, to);
                let has_stopped = to.not(is_running);
                to.when(has_stopped, |to| to.push(Statement::Break));
            }
        });
        match has_iterated {
            Some(_) => self.values.end_loop(scope, new_body, std::iter::empty(), None, to),
            None => {
                self.values.end_loop(scope, new_body, continuing.iter().filter_map(Item::plain), break_if, to)
            }
        }
    }

    /// The fuel lowers the loop's bound, and is paid afterwards. So an iteration costs nothing more, and a driver can unroll it.
    pub(super) fn counted_loop(
        &mut self,
        Head { site, cost, .. }: Head,
        counter: Counter,
        [body, continuing]: [&Block; 2],
        to: &mut Builder,
    ) {
        let (level, variable) = (Level::Invocation, Variable::Local(counter.local));
        let (kind, highest) = if counter.is_signed {
            (ScalarKind::Sint, i32::MAX as u32)
        } else {
            (ScalarKind::Uint, u32::MAX)
        };
        self.resume_at(site, level, to);
        let tank = to.given(Expression::GlobalVariable(self.frames.library.fuels[level as usize]));
        let (fuel, zero) = (to.load(tank), to.given(Expression::Literal(Literal::I32(0))));
        let fuel = to.math(Max, fuel, zero);
        let (fuel, one) = (to.bitcast(fuel, ScalarKind::Uint), to.number(1));
        // Any fuel at all pays for one iteration.
        let (whole, least) = (to.with_constant(fuel, Divide, cost), to.math(Min, fuel, one));
        let (iterations, start) = (to.math(Max, whole, least), self.values.read(variable, to));
        let (start, highest) = (to.bitcast(start, ScalarKind::Uint), to.number(highest));
        // `stop` may wrap around, and then the counter never gets there.
        let (stop, room) = (to.binary(start, Add, iterations), to.binary(highest, Subtract, start));
        let iterations = to.math(Min, iterations, room);
        let reach = to.binary(start, Add, iterations);
        let reach = to.bitcast(reach, kind);

        let scope = self.values.begin_loop([body, continuing], to);
        let new_body = to.nested(|to| {
            self.mark_site();
            body[..counter.test].iter().for_each(|statement| self.values.copy(statement, to));
            let [value, bound] = [counter.value, counter.bound].map(|side| self.values.get(side, to));
            let lowered = to.math(Min, bound, reach);
            let condition = to.binary(value, Less, lowered);
            self.values.define(counter.condition, condition, to);
            body[counter.test..].iter().for_each(|statement| self.values.copy(statement, to));
        });
        self.values.end_loop(scope, new_body, continuing.iter(), None, to);

        // The fuel that is left follows from `stop` alone, so the loop keeps no other register for it.
        let end = self.values.read(variable, to);
        let end = to.bitcast(end, ScalarKind::Uint);
        let unused = to.binary(stop, Subtract, end);
        let left = to.with_constant(unused, Multiply, cost);
        let left = to.bitcast(left, ScalarKind::Sint);
        to.store(tank, left);
        // No iteration starts with the counter at `stop`, so only the test can have ended the loop there.
        let is_dry = to.with_constant(unused, Equal, 0);
        self.when(is_dry, to, |own, to| own.unwind_from(level, site, to));
    }

    /// An invocation that resumes has fuel again, so it always gets through an iteration.
    fn burn_fuel(&mut self, Head { site, cost, stops }: Head, level: Level, to: &mut Builder) {
        self.mark_site();
        let library = self.frames.library;
        let tank = to.given(Expression::GlobalVariable(library.fuels[level as usize]));
        let [zero, cost] = [0, cost as i32].map(|number| to.given(Expression::Literal(Literal::I32(number))));
        let fuel = to.load(tank);
        let is_dry = to.binary(fuel, LessEqual, zero);
        let (must_stop, fuel) = match stops {
            Stops::Freely => (is_dry, fuel),
            Stops::BySubgroup => (to.call(library.any_in_subgroup, vec![is_dry]), fuel),
            Stops::IfSubgroupIsWhole => {
                (to.call(library.any_in_whole_subgroup, vec![is_dry]), to.math(Max, fuel, zero))
            }
        };
        self.when(must_stop, to, |own, to| {
            own.unwind_from(level, site, to);
            to.push(Statement::Break);
        });
        let left = to.binary(fuel, Subtract, cost);
        to.store(tank, left);
    }
}
