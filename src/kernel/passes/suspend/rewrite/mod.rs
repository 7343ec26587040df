//! Writes the form of a function that can be suspended and resumed.
//!
//! A variable `site` is 0 while the function runs. Otherwise each run of statements is skipped: on the way out after a
//! suspension, and on the way back to the site with that number. So no side effect is repeated, and no new `return` is
//! needed, which FXC would take for non-uniform. A function with barriers has a second such variable for the workgroup.

mod loops;
mod votes;

use std::collections::BTreeSet;
use std::ops::Range;

use naga::BinaryOperator::{Equal, Less, LogicalOr, NotEqual, Subtract};
use naga::valid::FunctionInfo;
use naga::{Block, Expression, Function, Handle, Scalar, Statement, SwitchCase, SwitchValue};

use super::frames::{Frames, REWINDING, Transfer, UNWINDING};
use super::liveness::Variable;
use super::outline::{FunctionOutline, Item, Node, Target};
use super::values::Values;
use crate::kernel::passes::builder::{Builder, Value};

/// In place of a site, skips everything.
const SKIP: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Level {
    Invocation,
    Workgroup,
}

/// What a first pass through a function has found.
#[derive(Default)]
pub(super) struct Found {
    pub spilled: BTreeSet<Value>,
    /// The variables that are needed after some site.
    pub live: BTreeSet<Variable>,
}

pub(super) struct Rewriter<'a> {
    frames: &'a Frames<'a>,
    target: Target,
    /// The rewritten form of each function that has one.
    rewritten: &'a [Option<Handle<Function>>],
    values: Values<'a>,
    site_times: Vec<u32>,
    /// For each level, the variable with the site. Their words in the frame come first, and then those of the live variables.
    sites: [Variable; 2],
    first_word: u32,

    /// How the current stretch has been left, as a place in `exits` from 1, and the value that it returns.
    exit: Variable,
    result: Option<Variable>,
    exits: Vec<Statement>,
    /// For each loop whose `continuing` block has moved, whether it has iterated.
    loop_flags: Vec<Variable>,
}

impl<'a> Rewriter<'a> {
    /// Returns the function, what this pass has found, and the words of the frame that it takes from `first_word` on.
    pub fn rewrite(
        (frames, target, rewritten): (&'a Frames<'a>, Target, &'a [Option<Handle<Function>>]),
        (original, info, outline): (&'a Function, &'a FunctionInfo, &FunctionOutline),
        Found { spilled, live }: Found,
        first_word: u32,
    ) -> (Function, Found, u32) {
        let mut function = Function {
            name: original.name.clone(),
            arguments: original.arguments.clone(),
            result: original.result.clone(),
            ..Function::default()
        };
        function.arguments.iter_mut().for_each(|argument| argument.binding = None);
        let to = &mut Builder::new(&mut function.expressions);
        let mut values = Values::new(frames.module, original, info, spilled, to);
        let (sites, exit) =
            ([(); 2].map(|()| values.add_variable(frames.u32())), values.add_variable(frames.u32()));
        let result = original.result.as_ref().map(|result| values.add_variable(result.ty));
        let (site_times, exits, loop_flags) = Default::default();
        let mut rewriter = Self {
            frames,
            target,
            rewritten,
            values,
            site_times,
            sites,
            first_word,

            exit,
            result,
            exits,
            loop_flags,
        };

        let level = if outline.facts.has_barrier { Level::Workgroup } else { Level::Invocation };
        // The variables are saved and restored in one place each, as a copy for each site takes far longer to compile.
        let mut saved: Vec<_> =
            live.into_iter().filter(|variable| !matches!(variable, Variable::Added(_))).collect();
        let (head, mut words) = (std::mem::take(&mut to.block), 0);
        rewriter.block(&outline.items, level, to);
        let middle = std::mem::replace(&mut to.block, head);
        if level == Level::Workgroup {
            saved.extend(result.into_iter().chain([exit]));
        }
        saved.extend(&rewriter.loop_flags);
        if outline.has_sites {
            let is_rewinding = rewriter.mode_is(level, REWINDING, to);
            to.when(is_rewinding, |to| {
                let site = rewriter.saved_site(level, to);
                let site = if level == Level::Workgroup { rewriter.broadcast(site, to) } else { site };
                rewriter.set(rewriter.sites[level as usize], site, to);
                rewriter.transfer(&saved, false, to);
            });
        }
        to.block.extend_block(middle);
        if outline.has_sites {
            let is_unwinding = rewriter.mode_is(level, UNWINDING, to);
            to.when(is_unwinding, |to| words = rewriter.transfer(&saved, true, to));
        }
        let value = original.result.as_ref().map(|result| to.given(Expression::ZeroValue(result.ty)));
        to.push(Statement::Return { value });

        let (lifetimes, body) = (rewriter.values.liveness.lifetimes(), std::mem::take(&mut to.block));
        let is_live = |life: &Range<u32>| rewriter.site_times.iter().any(|time| life.contains(time));
        let live =
            lifetimes.into_iter().filter(|(_, life)| is_live(life)).map(|(variable, _)| variable).collect();
        (function.body, function.local_variables) = (body, rewriter.values.locals);
        (function, Found { spilled: rewriter.values.spilled, live }, words)
    }

    /// These two are for the variables that steer the rewrite, which are not saved with the others.
    fn get(&mut self, variable: Variable, to: &mut Builder) -> Value {
        let (pointer, _) = self.values.pointer(variable, to);
        to.load(pointer)
    }

    fn set(&mut self, variable: Variable, value: Value, to: &mut Builder) {
        let (pointer, _) = self.values.pointer(variable, to);
        to.store(pointer, value);
    }

    fn go_to(&mut self, level: Level, site: u32, to: &mut Builder) {
        let site = to.number(site);
        self.set(self.sites[level as usize], site, to);
    }

    fn site_is(&mut self, level: Level, site: u32, to: &mut Builder) -> Value {
        let current = self.get(self.sites[level as usize], to);
        to.with_constant(current, Equal, site)
    }

    fn site_is_among(&mut self, level: Level, sites: Range<u32>, to: &mut Builder) -> Value {
        let current = self.get(self.sites[level as usize], to);
        let offset = to.with_constant(current, Subtract, sites.start);
        to.with_constant(offset, Less, sites.len() as u32)
    }

    fn mode_is(&self, level: Level, mode: u32, to: &mut Builder) -> Value {
        let pointer = to.given(Expression::GlobalVariable(self.frames.library.modes[level as usize]));
        let current = to.load(pointer);
        to.with_constant(current, Equal, mode)
    }

    fn set_mode(&self, level: Level, mode: u32, to: &mut Builder) {
        let (pointer, mode) = (
            to.given(Expression::GlobalVariable(self.frames.library.modes[level as usize])),
            to.number(mode),
        );
        to.store(pointer, mode);
    }

    fn resume_at(&mut self, site: u32, level: Level, to: &mut Builder) {
        let is_here = self.site_is(level, site, to);
        self.when(is_here, to, |own, to| {
            own.set_mode(level, 0, to);
            own.go_to(level, 0, to);
        });
    }

    fn site_word(&self, level: Level, to: &mut Builder) -> Value {
        let index = self.frames.own_word(self.first_word + level as u32, to);
        self.frames.pointer_to(index, to)
    }

    fn saved_site(&self, level: Level, to: &mut Builder) -> Value {
        let pointer = self.site_word(level, to);
        to.load(pointer)
    }

    /// Notes where to come back to, and skips the rest of the function.
    fn unwind_from(&mut self, level: Level, site: u32, to: &mut Builder) {
        let (pointer, number) = (self.site_word(level, to), to.number(site));
        to.store(pointer, number);
        self.set_mode(level, UNWINDING, to);
        self.go_to(level, SKIP, to);
    }

    fn broadcast(&self, value: Value, to: &mut Builder) -> Value {
        to.call(self.frames.library.broadcast, vec![value])
    }

    /// A condition that is the same in all invocations, in a form in which the compiler knows that.
    fn uniform(&self, level: Level, condition: Value, to: &mut Builder) -> Value {
        if level == Level::Invocation || !self.target.needs_uniform_conditions {
            return condition;
        }
        let word = to.convert(condition, Scalar::U32);
        let word = self.broadcast(word, to);
        to.with_constant(word, NotEqual, 0)
    }

    fn mark_site(&mut self) {
        self.site_times.push(self.values.liveness.tick());
    }

    /// Saves or restores variables. Returns the words that the function takes in the frame.
    fn transfer(&mut self, variables: &[Variable], is_save: bool, to: &mut Builder) -> u32 {
        let how = Transfer { is_save, stride: self.frames.invocations, shared_by: None };
        variables.iter().fold(self.sites.len() as u32, |offset, &variable| {
            let ((pointer, ty), word) =
                (self.values.pointer(variable, to), self.frames.own_word(self.first_word + offset, to));
            self.frames.copy((pointer, &ty), word, how, &mut self.values.locals, to);
            offset + self.frames.words(&ty)
        })
    }

    fn nested(&mut self, to: &mut Builder, write: impl FnOnce(&mut Self, &mut Builder)) -> Block {
        let scope = self.values.begin_scope();
        let block = to.nested(|to| write(self, to));
        self.values.end_scope(scope);
        block
    }

    fn when(&mut self, condition: Value, to: &mut Builder, write: impl FnOnce(&mut Self, &mut Builder)) {
        let accept = self.nested(to, write);
        to.push(Statement::If { condition, accept, reject: Block::new() });
    }

    fn when_running(&mut self, level: Level, to: &mut Builder, write: impl FnOnce(&mut Self, &mut Builder)) {
        let is_running = self.site_is(level, 0, to);
        self.when(is_running, to, write);
    }

    /// A block of the original, which is only entered to run or to rewind to a site in it.
    fn block(&mut self, items: &[Item], level: Level, to: &mut Builder) {
        self.values.liveness.enter(false);
        self.items(items, level, to);
        self.values.liveness.leave();
    }

    fn items(&mut self, items: &[Item], level: Level, to: &mut Builder) {
        for run in items.chunk_by(|one, next| one.plain().is_some() && next.plain().is_some()) {
            let copy = |own: &mut Self, to: &mut Builder| {
                run.iter().filter_map(Item::plain).for_each(|statement| own.values.copy(statement, to))
            };
            match &run[0] {
                Item { node: Node::Plain(_), .. } if run.len() == items.len() => copy(self, to),
                Item { node: Node::Plain(_), .. } => self.when_running(level, to, copy),
                Item { node, sites } => {
                    let (is_running, is_inside) =
                        (self.site_is(level, 0, to), self.site_is_among(level, sites.clone(), to));
                    let enters = to.binary(is_running, LogicalOr, is_inside);
                    self.when(enters, to, |own, to| own.node(node, sites.start, level, to));
                }
            }
        }
    }

    /// What chooses a branch: the original's value while running, and otherwise the way to the site.
    fn choice(&mut self, level: Level, running: Value, rewinding: Value, to: &mut Builder) -> Value {
        let is_running = self.site_is(level, 0, to);
        to.select(is_running, running, rewinding)
    }

    fn branch(&mut self, level: Level, condition: Value, accept: &[Item], to: &mut Builder) -> Value {
        let is_inside = self.site_is_among(level, Item::sites_in(accept), to);
        let chosen = self.choice(level, condition, is_inside, to);
        self.uniform(level, chosen, to)
    }

    fn node(&mut self, node: &Node, first_site: u32, level: Level, to: &mut Builder) {
        match node {
            Node::Plain(statement) => self.values.copy(statement, to),
            Node::Exit(statement) => self.defer_exit(statement, to),
            Node::Block(items) => self.block(items, level, to),
            Node::If { condition, accept, reject } => {
                let condition = self.values.scoped(|values| values.get(*condition, to));
                let condition = self.branch(level, condition, accept, to);
                let [accept, reject] =
                    [accept, reject].map(|items| self.nested(to, |own, to| own.block(items, level, to)));
                to.push(Statement::If { condition, accept, reject });
            }
            Node::Switch { selector, cases } => self.switch(*selector, cases, level, to),
            Node::Loop { head, original, body, continuing, break_if } => {
                self.a_loop((*head, *original), [body, continuing], *break_if, level, to)
            }
            Node::Counted { head, counter, original } => self.counted_loop(*head, *counter, *original, to),
            Node::SubgroupVote { item, vote } => self.subgroup_vote(item, *vote, to),
            Node::Call(statement) => self.a_call(statement, first_site, level, to),
            Node::Stretch { items, vote, ends_function } => self.stretch(items, *vote, *ends_function, to),
        }
    }

    /// The new selector is a `u32`, with the bits of the old.
    fn switch(
        &mut self,
        selector: Value,
        cases: &[(&SwitchCase, Vec<Item>)],
        level: Level,
        to: &mut Builder,
    ) {
        let bits = |case: &SwitchCase| match case.value {
            SwitchValue::I32(value) => Some(value as u32),
            SwitchValue::U32(value) => Some(value),
            SwitchValue::Default => None,
        };
        let selector = self.values.scoped(|values| values.get(selector, to));
        let selector = to.convert(selector, Scalar::U32);
        let unlisted =
            (0..).find(|&value| cases.iter().all(|(case, _)| bits(case) != Some(value))).unwrap_or(0);
        let mut rewinding = to.number(unlisted);
        for (value, items) in cases.iter().filter_map(|(case, items)| Some((bits(case)?, items))) {
            let (is_inside, value) = (self.site_is_among(level, Item::sites_in(items), to), to.number(value));
            rewinding = to.select(is_inside, value, rewinding);
        }
        let mut selector = self.choice(level, selector, rewinding, to);
        if level == Level::Workgroup && self.target.needs_uniform_conditions {
            selector = self.broadcast(selector, to);
        }
        let case = |(case, items): &(&SwitchCase, Vec<Item>)| SwitchCase {
            value: bits(case).map_or(SwitchValue::Default, SwitchValue::U32),
            body: self.nested(to, |own, to| own.block(items, level, to)),
            fall_through: case.fall_through,
        };
        let cases = cases.iter().map(case).collect();
        to.push(Statement::Switch { selector, cases });
    }

    fn a_call(&mut self, statement: &Statement, site: u32, level: Level, to: &mut Builder) {
        let is_rewinding = self.site_is(level, site, to);
        self.when(is_rewinding, to, |own, to| {
            own.go_to(level, 0, to);
        });
        self.values.recently_used.clear();
        let (mut call, result) = self.values.with_operands(statement, to);
        if let Statement::Call { function, .. } = &mut call {
            *function = self.rewritten[function.index()].expect("a callee is rewritten before its callers");
            result.into_iter().for_each(|(_, copy)| to.expressions[copy] = Expression::CallResult(*function));
        }
        to.push(call);
        self.mark_site();
        // The call is made again on the way back, with the same arguments.
        std::mem::take(&mut self.values.recently_used)
            .into_iter()
            .for_each(|variable| self.values.liveness.note(variable, false));
        let is_unwinding = self.mode_is(level, UNWINDING, to);
        self.when(is_unwinding, to, |own, to| {
            own.unwind_from(level, site, to);
        });
        result.into_iter().for_each(|(value, copy)| self.values.define(value, copy, to));
    }
}
