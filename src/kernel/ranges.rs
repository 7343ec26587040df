//! The least and the greatest value of a function's integer expressions, where those are plain to see.
//!
//! It knows constants, the invocation's place in its workgroup, arithmetic on those, variables that are set once, and
//! the counters of `for` loops. That covers the way in which tiled kernels index their workgroup memory.

use std::collections::HashMap;

use naga::valid::FunctionInfo;
use naga::{
    Arena, BinaryOperator, Binding, Block, BuiltIn, Expression, Function, GlobalVariable, Handle, Literal,
    LocalVariable, MathFunction, Module, Scalar, Statement, TypeInner,
};

use super::operands::root;
use super::statements::all_in;

type Value = Handle<Expression>;
type Local = Handle<LocalVariable>;
/// Both ends are included. The range of a vector covers all its components.
type Range = (i64, i64);

pub(super) struct Ranges<'a> {
    module: &'a Module,
    function: &'a Function,
    info: &'a FunctionInfo,
    known: HashMap<Value, Range>,
    /// For each variable, how many statements that may change it the walk has yet to pass.
    stores_left: HashMap<Local, usize>,
    /// What a variable starts as and what the stores so far have given it, or `None` if that is not known.
    stored: HashMap<Local, Option<Range>>,
    /// The counters of the loops that the walk is in.
    counters: HashMap<Local, Range>,
    /// Those of them that are below the length of a buffer's array, and the values that have been loaded from such counters.
    counted_buffers: HashMap<Local, Handle<GlobalVariable>>,
    indexed_buffers: HashMap<Value, Handle<GlobalVariable>>,
    /// The most turns of each loop that has a counter, by the condition that ends it.
    turns: HashMap<Value, i64>,
}

fn union(one: Range, other: Range) -> Range {
    (one.0.min(other.0), one.1.max(other.1))
}

fn constant(module: &Module, expression: &Expression) -> Option<Range> {
    match *expression {
        Expression::Literal(Literal::U32(value)) => Some((value.into(), value.into())),
        Expression::Literal(Literal::I32(value)) => Some((value.into(), value.into())),
        Expression::ZeroValue(_) => Some((0, 0)),
        Expression::Constant(named) => {
            constant(module, &module.global_expressions[module.constants[named].init])
        }
        _ => None,
    }
}

/// The place, the condition and the two arms of an `if` that has only expressions before it.
pub(super) fn first_branch(statements: &[Statement]) -> Option<(usize, Value, [&Block; 2])> {
    let at = statements.iter().position(|statement| !matches!(statement, Statement::Emit(_)))?;
    let Statement::If { condition, accept, reject } = &statements[at] else { return None };
    Some((at, *condition, [accept, reject]))
}

/// The condition under which a `for` or a `while` loop goes on, and the statements before and after its test.
pub(super) fn test_of(body: &Block) -> Option<(Value, &[Statement], &[Statement])> {
    let (at, condition, [accept, reject]) = first_branch(body)?;
    (accept.is_empty() && matches!(reject[..], [Statement::Break]))
        .then(|| (condition, &body[..at], &body[at + 1..]))
}

/// The variable that one of these statements loads `value` from. A value that was loaded anywhere else may be out of date.
pub(super) fn loaded_in(
    expressions: &Arena<Expression>,
    statements: &[Statement],
    value: Value,
) -> Option<Local> {
    let emits = |own: &Statement| matches!(own, Statement::Emit(values) if values.index_range().contains(&(value.index() as u32)));
    let Expression::Load { pointer } = expressions[value] else { return None };
    let Expression::LocalVariable(local) = expressions[pointer] else { return None };
    statements.iter().any(emits).then_some(local)
}

impl<'a> Ranges<'a> {
    pub fn new(module: &'a Module, function: &'a Function, info: &'a FunctionInfo) -> Self {
        let (known, stores_left, stored, counters, turns) = Default::default();
        let (counted_buffers, indexed_buffers) = Default::default();
        let mut ranges = Self {
            counted_buffers,
            indexed_buffers,
            module,
            function,
            info,
            known,
            stores_left,
            stored,
            counters,
            turns,
        };
        for statement in all_in(&function.body) {
            for local in ranges.changed_by(statement) {
                *ranges.stores_left.entry(local).or_default() += 1;
            }
        }
        for (local, variable) in function.local_variables.iter() {
            let start =
                variable.init.map_or(Some((0, 0)), |init| constant(module, &function.expressions[init]));
            ranges.stored.insert(local, start);
        }
        ranges.walk(&function.body);
        ranges
    }

    pub fn is_below(&self, index: Value, length: u32) -> bool {
        self.of(index).is_some_and(|(least, most)| least >= 0 && most < length.into())
    }

    /// Whether an index is the counter of a loop over all of a runtime-sized array.
    pub fn is_within(&self, index: Value, array: Value) -> bool {
        self.indexed_buffers.get(&index).is_some_and(|&buffer| self.buffer(array) == Some(buffer))
    }

    /// A buffer has at most one runtime-sized array, so it stands for that.
    fn buffer(&self, array: Value) -> Option<Handle<GlobalVariable>> {
        let expressions = &self.function.expressions;
        if let Expression::GlobalVariable(buffer) = expressions[root(expressions, array)] {
            Some(buffer)
        } else {
            None
        }
    }

    /// The most turns of the loop with this body, if its counter shows that.
    pub fn most_turns(&self, body: &Block) -> Option<i64> {
        self.turns.get(&test_of(body)?.0).copied()
    }

    fn of(&self, value: Value) -> Option<Range> {
        let expression = &self.function.expressions[value];
        let built_in = || (0..3).filter_map(|axis| self.of_built_in(value, axis)).reduce(union);
        self.known.get(&value).copied().or_else(|| constant(self.module, expression)).or_else(built_in)
    }

    /// One component of an argument of the entry point, or of a member of such an argument.
    fn of_built_in(&self, value: Value, axis: usize) -> Option<Range> {
        let argument = |value: Value| match self.function.expressions[value] {
            Expression::FunctionArgument(at) => self.function.arguments.get(at as usize),
            _ => None,
        };
        let entry =
            self.module.entry_points.iter().find(|entry| std::ptr::eq(&entry.function, self.function))?;
        let binding = match self.function.expressions[value] {
            Expression::AccessIndex { base, index } => match &self.module.types[argument(base)?.ty].inner {
                TypeInner::Struct { members, .. } => &members[index as usize].binding,
                _ => return None,
            },
            _ => &argument(value)?.binding,
        };
        let size = entry.workgroup_size.map(i64::from);
        match binding {
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationId)) => Some((0, size.get(axis)? - 1)),
            Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex)) => {
                Some((0, size.iter().product::<i64>() - 1))
            }
            _ => None,
        }
    }

    fn local(&self, pointer: Value) -> Option<Local> {
        if let Expression::LocalVariable(local) = self.function.expressions[pointer] {
            Some(local)
        } else {
            None
        }
    }

    fn changed_by(&self, statement: &Statement) -> Vec<Local> {
        let pointers = match statement {
            Statement::Store { pointer, .. } => std::slice::from_ref(pointer),
            Statement::Call { arguments, .. } => arguments,
            _ => &[],
        };
        pointers.iter().filter_map(|&pointer| self.local(root(&self.function.expressions, pointer))).collect()
    }

    fn walk(&mut self, statements: &[Statement]) {
        for statement in statements {
            for local in self.changed_by(statement) {
                let value =
                    if let Statement::Store { value, .. } = *statement { self.of(value) } else { None };
                self.stored
                    .insert(local, self.stored[&local].zip(value).map(|(before, now)| union(before, now)));
                self.stores_left.entry(local).and_modify(|left| *left -= 1);
            }
            match statement {
                Statement::Emit(values) => {
                    for value in values.clone() {
                        // A result that does not fit its type wraps around.
                        let fits = |&(least, most): &Range| {
                            self.of_type(value).is_some_and(|(low, high)| low <= least && most <= high)
                        };
                        let range = self.compute(value).filter(fits);
                        self.known.extend(range.map(|range| (value, range)));
                        if let Expression::Load { pointer } = self.function.expressions[value]
                            && let Some(&buffer) =
                                self.local(pointer).and_then(|local| self.counted_buffers.get(&local))
                        {
                            self.indexed_buffers.insert(value, buffer);
                        }
                    }
                }
                Statement::Block(inner) => self.walk(inner),
                Statement::If { accept, reject, .. } => {
                    [accept, reject].into_iter().for_each(|arm| self.walk(arm))
                }
                Statement::Switch { cases, .. } => cases.iter().for_each(|case| self.walk(&case.body)),
                Statement::Loop { body, continuing, .. } => {
                    self.walk_loop(body, continuing);
                    self.walk(continuing);
                }
                _ => {}
            }
        }
    }

    fn walk_loop(&mut self, body: &Block, continuing: &Block) {
        let Some((condition, before, after)) = test_of(body) else { return self.walk(body) };
        self.walk(before);
        let Some((counter, range)) = self.counter(condition, before, continuing) else {
            return self.walk(after);
        };
        self.turns.insert(condition, range.1 - range.0 + 1);
        self.counters.insert(counter, range);
        if let Expression::Binary { op: BinaryOperator::Less, right, .. } =
            self.function.expressions[condition]
            && let Expression::ArrayLength(array) = self.function.expressions[right]
        {
            self.counted_buffers.extend(self.buffer(array).map(|buffer| (counter, buffer)));
        }
        self.walk(after);
        self.counters.remove(&counter);
        self.counted_buffers.remove(&counter);
    }

    /// The variable that a loop compares with a bound and then counts up, and its range after the comparison.
    fn counter(&self, condition: Value, test: &[Statement], continuing: &Block) -> Option<(Local, Range)> {
        let expressions = &self.function.expressions;
        let Expression::Binary { op, left, right } = expressions[condition] else { return None };
        let bound = self.of(right).or(self.of_type(right))?.1;
        let most = match op {
            BinaryOperator::Less => bound - 1,
            BinaryOperator::LessEqual => bound,
            _ => return None,
        };
        let counter =
            loaded_in(expressions, test, left).filter(|counter| self.stores_left.get(counter) == Some(&1))?;
        let step = continuing.iter().find_map(|statement| {
            let Statement::Store { pointer, value } = *statement else { return None };
            let Expression::Binary { op: BinaryOperator::Add, left, right } = expressions[value] else {
                return None;
            };
            let counts = self.local(pointer) == Some(counter)
                && loaded_in(expressions, continuing, left) == Some(counter);
            self.of(right).filter(|_| counts)
        })?;
        let (low, high) = self.of_type(left)?;
        let least = self.stored[&counter].map_or(low, |(least, _)| least);
        (step.0 > 0 && most + step.1 <= high && least <= most).then_some((counter, (least, most)))
    }

    fn of_type(&self, value: Value) -> Option<Range> {
        match self.info[value].ty.inner_with(&self.module.types).vector_size_and_scalar()?.1 {
            Scalar::U32 => Some((0, u32::MAX.into())),
            Scalar::I32 => Some((i32::MIN.into(), i32::MAX.into())),
            _ => None,
        }
    }

    fn compute(&self, value: Value) -> Option<Range> {
        let widest = |operand| self.of_type(operand).map(|whole| self.of(operand).unwrap_or(whole));
        match self.function.expressions[value] {
            Expression::Load { pointer } => {
                let local = self.local(root(&self.function.expressions, pointer))?;
                let is_settled = self.stores_left.get(&local).is_none_or(|&left| left == 0);
                self.counters.get(&local).copied().or(self.stored[&local].filter(|_| is_settled))
            }
            Expression::AccessIndex { base, index } => {
                self.of_built_in(base, index as usize).or(self.of(base))
            }
            Expression::Swizzle { size, vector, pattern } => {
                let part = |&axis: &_| self.of_built_in(vector, axis as usize).or(self.of(vector));
                pattern[..size as usize]
                    .iter()
                    .map(part)
                    .collect::<Option<Vec<_>>>()?
                    .into_iter()
                    .reduce(union)
            }
            Expression::Compose { ref components, .. } => components
                .iter()
                .map(|&part| self.of(part))
                .collect::<Option<Vec<_>>>()?
                .into_iter()
                .reduce(union),
            Expression::Splat { value: only, .. } | Expression::As { expr: only, .. } => widest(only),
            Expression::Select { accept, reject, .. } => Some(union(widest(accept)?, widest(reject)?)),
            Expression::Math { fun: MathFunction::Min, arg, arg1: Some(other), .. } => {
                widest(arg).zip(widest(other)).map(|(one, other)| (one.0.min(other.0), one.1.min(other.1)))
            }
            Expression::Binary { op, left, right } => arithmetic(widest(left)?, op, widest(right)?),
            _ => None,
        }
    }
}

fn arithmetic(left: Range, op: BinaryOperator, right: Range) -> Option<Range> {
    let are_natural = left.0 >= 0 && right.0 >= 0;
    match op {
        BinaryOperator::Add => Some((left.0 + right.0, left.1 + right.1)),
        BinaryOperator::Subtract => Some((left.0 - right.1, left.1 - right.0)),
        _ if !are_natural => None,
        BinaryOperator::Multiply => Some((left.0.checked_mul(right.0)?, left.1.checked_mul(right.1)?)),
        BinaryOperator::Divide if right.0 > 0 => Some((left.0 / right.1, left.1 / right.0)),
        BinaryOperator::Modulo if right.0 > 0 => Some((0, left.1.min(right.1 - 1))),
        BinaryOperator::And => Some((0, left.1.min(right.1))),
        BinaryOperator::ExclusiveOr | BinaryOperator::InclusiveOr => {
            Some((0, (left.1.max(right.1) as u64 + 1).next_power_of_two() as i64 - 1))
        }
        BinaryOperator::ShiftLeft if right.1 < 32 => Some((left.0 << right.0, left.1 << right.1)),
        BinaryOperator::ShiftRight if right.1 < 32 => Some((left.0 >> right.1, left.1 >> right.0)),
        _ => None,
    }
}
