//! Copies a function's expressions and plain statements into its rewritten form.
//!
//! An expression is valid only inside the block that evaluates it, and the rewrite puts guards around runs of statements.
//! So a value that a later run needs is computed again there if it cannot have changed, and otherwise goes through a variable.

use std::collections::{BTreeSet, HashMap};

use naga::proc::TypeResolution;
use naga::valid::FunctionInfo;
use naga::{
    AddressSpace, Arena, Block, Expression, Function, Handle, LocalVariable, Module, Span, Statement, Type,
};

use super::liveness::{Liveness, Variable};
use crate::kernel::handles::is_handle;
use crate::kernel::operands::{listed, of_expression, of_statement, root};
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::statements::{all_in, inner_blocks};

pub(super) struct Values<'a> {
    module: &'a Module,
    original: &'a Function,
    info: &'a FunctionInfo,
    /// For each expression, whether it has the same value wherever it is evaluated.
    is_stable: Vec<bool>,
    /// The copies that are valid here, and the order in which they were made.
    copies: HashMap<Value, Value>,
    scope: Vec<Value>,
    /// The values that go through variables. The first pass finds them.
    pub spilled: BTreeSet<Value>,
    pub locals: Arena<LocalVariable>,
    variables: HashMap<Variable, Handle<LocalVariable>>,
    pub liveness: Liveness,
    /// The variables that have been read since this was last cleared.
    pub recently_used: Vec<Variable>,
}

impl<'a> Values<'a> {
    /// Every type that is spilled must have a handle in `module`.
    pub fn new(
        module: &'a Module,
        original: &'a Function,
        info: &'a FunctionInfo,
        spilled: BTreeSet<Value>,
        to: &mut Builder,
    ) -> Self {
        let mut is_stable = Vec::new();
        for (_, expression) in original.expressions.iter() {
            let is_fixed = match *expression {
                Expression::Load { pointer } => {
                    info[pointer].ty.inner_with(&module.types).pointer_space() == Some(AddressSpace::Uniform)
                }
                Expression::ImageLoad { .. }
                | Expression::ImageSample { .. }
                | Expression::CallResult(_)
                | Expression::AtomicResult { .. }
                | Expression::WorkGroupUniformLoadResult { .. }
                | Expression::SubgroupBallotResult
                | Expression::SubgroupOperationResult { .. } => false,
                _ => true,
            };
            is_stable.push(is_fixed && listed(expression).iter().all(|operand| is_stable[operand.index()]));
        }
        let (copies, scope, variables, liveness, recently_used) = Default::default();
        let locals = original.local_variables.clone();
        let mut values = Self {
            module,
            original,
            info,
            is_stable,
            copies,
            scope,
            spilled,
            locals,
            variables,
            liveness,
            recently_used,
        };
        for (handle, local) in original.local_variables.iter() {
            values.locals[handle].init = local.init.map(|init| values.constant(init, to));
        }
        values
    }

    fn constant(&self, value: Value, to: &mut Builder) -> Value {
        let mut expression = self.original.expressions[value].clone();
        of_expression(&mut expression).into_iter().for_each(|operand| *operand = self.constant(*operand, to));
        to.given(expression)
    }

    /// Forgets the copies that `work` makes, as they are inside a block.
    pub fn scoped<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.begin_scope();
        let result = work(self);
        self.end_scope(start);
        result
    }

    pub fn begin_scope(&self) -> usize {
        self.scope.len()
    }

    pub fn end_scope(&mut self, start: usize) {
        self.scope.drain(start..).for_each(|value| _ = self.copies.remove(&value));
    }

    pub fn add_variable(&mut self, ty: Handle<Type>) -> Variable {
        let local = self.locals.append(LocalVariable { name: None, ty, init: None }, Span::UNDEFINED);
        let added = self.variables.keys().filter(|variable| matches!(variable, Variable::Added(_))).count();
        self.variables.insert(Variable::Added(added as u32), local);
        Variable::Added(added as u32)
    }

    /// The pointer to a variable, and its type.
    pub fn pointer(&mut self, variable: Variable, to: &mut Builder) -> (Value, TypeResolution) {
        let local = match variable {
            Variable::Local(local) => local,
            Variable::Added(_) => self.variables[&variable],
            Variable::Spilled(value) => *self.variables.entry(variable).or_insert_with(|| {
                let (own, types) = (&self.info[value].ty, &self.module.types);
                let ty = own
                    .handle()
                    .or_else(|| types.get(&Type { name: None, inner: own.inner_with(types).clone() }));
                self.locals.append(
                    LocalVariable { name: None, ty: ty.expect("its type has been added"), init: None },
                    Span::UNDEFINED,
                )
            }),
        };
        (to.given(Expression::LocalVariable(local)), TypeResolution::Handle(self.locals[local].ty))
    }

    fn note_use(&mut self, variable: Variable) {
        self.liveness.note(variable, false);
        self.recently_used.push(variable);
    }

    pub fn read(&mut self, variable: Variable, to: &mut Builder) -> Value {
        self.note_use(variable);
        let (pointer, _) = self.pointer(variable, to);
        to.load(pointer)
    }

    pub fn write(&mut self, variable: Variable, value: Value, to: &mut Builder) {
        self.liveness.note(variable, true);
        let (pointer, _) = self.pointer(variable, to);
        to.store(pointer, value);
    }

    /// The copy of an operand.
    pub fn get(&mut self, value: Value, to: &mut Builder) -> Value {
        let is_pointer = self.is_pointer(value);
        if let (true, &Expression::LocalVariable(local)) =
            (is_pointer, &self.original.expressions[root(&self.original.expressions, value)])
        {
            self.note_use(Variable::Local(local));
        }
        if let Some(&copy) = self.copies.get(&value) {
            return copy;
        }
        if is_pointer || self.is_stable[value.index()] {
            return self.evaluate(value, to);
        }
        self.spilled.insert(value);
        self.read(Variable::Spilled(value), to)
    }

    fn evaluate(&mut self, value: Value, to: &mut Builder) -> Value {
        let mut expression = self.original.expressions[value].clone();
        of_expression(&mut expression).into_iter().for_each(|operand| *operand = self.get(*operand, to));
        let copy = if expression.needs_pre_emit() { to.given(expression) } else { to.emit(expression) };
        self.define(value, copy, to);
        copy
    }

    pub fn define(&mut self, value: Value, copy: Value, to: &mut Builder) {
        self.copies.insert(value, copy);
        self.scope.push(value);
        if self.spilled.contains(&value) {
            self.write(Variable::Spilled(value), copy, to);
        }
    }

    /// Computes again, ahead of a loop, what it needs from earlier runs. A driver may not move that out of the loop itself.
    fn hoist(&mut self, blocks: [&Block; 2], to: &mut Builder) {
        let (mut emitted, mut used, expressions) = (BTreeSet::new(), Vec::new(), &self.original.expressions);
        for statement in blocks.into_iter().flat_map(all_in) {
            match statement {
                Statement::Emit(values) => emitted.extend(values.clone()),
                Statement::If { condition: value, .. } | Statement::Switch { selector: value, .. } => {
                    used.push(*value)
                }
                Statement::Loop { .. } | Statement::Block(_) => {}
                other => used.extend(of_statement(&mut other.clone()).0.into_iter().map(|operand| *operand)),
            }
        }
        for value in emitted.iter().flat_map(|&value| listed(&expressions[value])).chain(used) {
            if self.is_stable[value.index()] && !self.is_pointer(value) && !emitted.contains(&value) {
                self.get(value, to);
            }
        }
    }

    /// Textures and samplers count as pointers, as no variable can hold those either.
    fn is_pointer(&self, value: Value) -> bool {
        let ty = self.info[value].ty.inner_with(&self.module.types);
        ty.pointer_space().is_some() || is_handle(ty)
    }

    /// A copy of a statement without its inner blocks, and the result that must be defined once that has been pushed.
    pub fn with_operands(
        &mut self,
        statement: &Statement,
        to: &mut Builder,
    ) -> (Statement, Option<(Value, Value)>) {
        let mut copy = statement.clone();
        let (operands, result) = of_statement(&mut copy);
        operands.into_iter().for_each(|operand| *operand = self.get(*operand, to));
        let result = result.map(|result| {
            (std::mem::replace(result, to.given(self.original.expressions[*result].clone())), *result)
        });
        (copy, result)
    }

    /// Copies a statement that has no site in it.
    pub fn copy(&mut self, statement: &Statement, to: &mut Builder) {
        match *statement {
            Statement::Emit(ref range) => {
                return range.clone().for_each(|value| _ = self.evaluate(value, to));
            }
            Statement::Store { pointer, value } => {
                if let Expression::LocalVariable(local) = self.original.expressions[pointer] {
                    let value = self.get(value, to);
                    return self.write(Variable::Local(local), value, to);
                }
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                let scope = self.begin_loop([body, continuing], to);
                let body = to.nested(|to| body.iter().for_each(|inner| self.copy(inner, to)));
                return self.end_loop(scope, body, continuing.iter(), break_if, to);
            }
            _ => {}
        }
        let (mut copy, result) = self.with_operands(statement, to);
        for block in inner_blocks(&mut copy) {
            self.liveness.enter(false);
            *block =
                self.scoped(|values| to.nested(|to| block.iter().for_each(|inner| values.copy(inner, to))));
            self.liveness.leave();
        }
        to.push(copy);
        result.into_iter().for_each(|(value, copy)| self.define(value, copy, to));
    }

    /// Returns the scope that `end_loop` takes.
    pub fn begin_loop(&mut self, original: [&Block; 2], to: &mut Builder) -> usize {
        self.hoist(original, to);
        self.liveness.enter(true);
        self.begin_scope()
    }

    /// Adds a loop with a new `body`, and a copy of the original's `continuing` block.
    pub fn end_loop<'s>(
        &mut self,
        scope: usize,
        body: Block,
        continuing: impl Iterator<Item = &'s Statement>,
        break_if: Option<Value>,
        to: &mut Builder,
    ) {
        // A `continue` can skip a part of the body, so whatever that part has computed again is not valid here.
        for value in self.scope[scope..].iter().filter(|value| self.is_stable[value.index()]) {
            self.copies.remove(value);
        }
        let mut last = None;
        let continuing = to.nested(|to| {
            continuing.for_each(|statement| self.copy(statement, to));
            last = break_if.map(|condition| self.get(condition, to));
        });
        self.end_scope(scope);
        self.liveness.leave();
        to.push(Statement::Loop { body, continuing, break_if: last });
    }
}
