//! What each statement costs and contains, which decides the loops that get fuel.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Add;

use naga::valid::FunctionInfo;
use naga::{
    AddressSpace, BinaryOperator, Block, Expression, Function, Handle, Literal, LocalVariable, Module,
    Statement, TypeInner,
};

use crate::kernel::operands::root;
use crate::kernel::passes::builder::Value;
use crate::kernel::ranges::{Ranges, first_branch, loaded_in};
use crate::kernel::statements::{all_in, blocks_in};

/// A loop whose iterations are known, and cost no more than this together, needs no fuel.
const SHORT_LOOP: u64 = 1 << 14;

/// A unit of cost is about one arithmetic instruction.
const MATH: u64 = 4;
const STORAGE_ACCESS: u64 = 16;
const SAMPLE: u64 = 32;
const ATOMIC: u64 = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Facts {
    /// The cost and the loop iterations of one pass through it. A long loop counts once.
    pub cost: u64,
    pub iterations: u64,
    pub has_long_loop: bool,
    pub has_barrier: bool,
    pub has_subgroup_operation: bool,
    /// Whether it reads an atomic in a storage buffer, as a loop that waits for another workgroup does.
    pub reads_atomic: bool,
}

impl Facts {
    fn costing(cost: u64) -> Self {
        Self { cost, ..Self::default() }
    }
}

impl Add for Facts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cost: self.cost.saturating_add(other.cost),
            iterations: self.iterations.saturating_add(other.iterations),
            has_long_loop: self.has_long_loop || other.has_long_loop,
            has_barrier: self.has_barrier || other.has_barrier,
            has_subgroup_operation: self.has_subgroup_operation || other.has_subgroup_operation,
            reads_atomic: self.reads_atomic || other.reads_atomic,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub local: Handle<LocalVariable>,
    pub is_signed: bool,
    /// The comparison, its two sides, and the place in the body of the branch on it.
    pub condition: Value,
    pub value: Value,
    pub bound: Value,
    pub test: usize,
}

pub(super) struct Costs<'a> {
    module: &'a Module,
    function: &'a Function,
    info: &'a FunctionInfo,
    ranges: Ranges<'a>,
    /// The facts of the functions that it can call.
    callees: &'a [Facts],
    known: RefCell<HashMap<*const Statement, Facts>>,
}

impl<'a> Costs<'a> {
    pub fn new(
        module: &'a Module,
        function: &'a Function,
        info: &'a FunctionInfo,
        callees: &'a [Facts],
    ) -> Self {
        Self {
            module,
            function,
            info,
            ranges: Ranges::new(module, function, info),
            callees,
            known: RefCell::default(),
        }
    }

    pub fn of_all(&self, statements: &[Statement]) -> Facts {
        statements.iter().map(|statement| self.of(statement)).fold(Facts::default(), Add::add)
    }

    pub fn of(&self, statement: &Statement) -> Facts {
        let known = self.known.borrow().get(&(statement as _)).copied();
        known.unwrap_or_else(|| {
            let facts = self.work_out(statement);
            *self.known.borrow_mut().entry(statement).or_insert(facts)
        })
    }

    /// The facts of one iteration of a loop, if the loop needs fuel.
    pub fn long_iteration(&self, body: &Block, continuing: &Block) -> Option<Facts> {
        let (iteration, count) = self.iteration(body, continuing);
        count.is_none().then_some(iteration)
    }

    /// The variable of a loop that starts with the test `counter < bound` or `counter < bound && more`, and changes it only by a final `counter++`.
    pub fn counter(&self, body: &Block, continuing: &Block) -> Option<Counter> {
        let (expressions, (at, condition, [_, reject])) = (&self.function.expressions, first_branch(body)?);
        // `&&` becomes a branch that sets a flag either way, and a second branch on that flag, which has no other use.
        let leaves = match (&reject[..], first_branch(&body[at + 1..])) {
            (&[Statement::Store { pointer, value }], Some((_, flag, [_, reject]))) => {
                let is_flag = |value: Value| expressions[value] == expressions[pointer];
                let uses = expressions.iter().filter(|(value, _)| is_flag(*value));
                matches!(expressions[pointer], Expression::LocalVariable(_))
                    && uses.map(|(value, _)| self.info[value].ref_count).sum::<usize>() == 3
                    && expressions[value] == Expression::Literal(Literal::Bool(false))
                    && matches!(expressions[flag], Expression::Load { pointer } if is_flag(pointer))
                    && matches!(&body[at + 1], Statement::Emit(values) if values.clone().any(|value| value == flag))
                    && matches!(reject[..], [Statement::Break])
            }
            (reject, _) => matches!(reject, [Statement::Break]),
        };
        let test = leaves.then_some(&body[..at])?;
        let Expression::Binary { op: BinaryOperator::Less, left, right: bound } = expressions[condition]
        else {
            return None;
        };
        let local = loaded_in(expressions, test, left)?;
        let is_counter =
            |&pointer: &Value| expressions[root(expressions, pointer)] == Expression::LocalVariable(local);
        let changes = |statement: &&Statement| match statement {
            Statement::Store { pointer, .. } => is_counter(pointer),
            Statement::Call { arguments, .. } => arguments.iter().any(is_counter),
            _ => false,
        };
        let Statement::Store { value, .. } = continuing.iter().find(changes)? else { return None };
        let Expression::Binary { op: BinaryOperator::Add, left: old, right: step } = expressions[*value]
        else {
            return None;
        };
        let is_signed = match expressions[step] {
            Expression::Literal(Literal::U32(1)) => false,
            Expression::Literal(Literal::I32(1)) => true,
            _ => return None,
        };
        let counts = loaded_in(expressions, continuing, old) == Some(local)
            && all_in(body).chain(all_in(continuing)).filter(changes).count() == 1;
        // A `return` would skip the payment for the iterations.
        let returns = all_in(body).any(|statement| matches!(statement, Statement::Return { .. }));
        (counts && !returns && self.info[condition].ref_count == 1).then_some(Counter {
            local,
            is_signed,
            condition,
            value: left,
            bound,
            test: test.len(),
        })
    }

    /// One iteration, and how many there are if the loop is short.
    fn iteration(&self, body: &Block, continuing: &Block) -> (Facts, Option<u64>) {
        let one = self.of_all(body) + self.of_all(continuing) + Facts { iterations: 1, ..Facts::costing(2) };
        let count = self.ranges.most_turns(body).map(|count| count.max(0) as u64 + 1);
        (one, count.filter(|count| count.saturating_mul(one.cost) <= SHORT_LOOP))
    }

    fn access(&self, pointer: Value) -> Facts {
        let pointer = self.info[pointer].ty.inner_with(&self.module.types);
        let is_atomic = pointer.is_atomic_pointer(&self.module.types);
        match *pointer {
            TypeInner::Pointer { space: AddressSpace::Storage { .. }, .. }
            | TypeInner::ValuePointer { space: AddressSpace::Storage { .. }, .. } => Facts {
                reads_atomic: is_atomic,
                ..Facts::costing(if is_atomic { ATOMIC } else { STORAGE_ACCESS })
            },
            _ => Facts::costing(1),
        }
    }

    fn work_out(&self, statement: &Statement) -> Facts {
        match *statement {
            Statement::Emit(ref range) => {
                let one = |value| match self.function.expressions[value] {
                    Expression::Load { pointer } => self.access(pointer),
                    Expression::ImageLoad { .. } => Facts::costing(STORAGE_ACCESS),
                    Expression::ImageSample { .. } => Facts::costing(SAMPLE),
                    Expression::Math { .. }
                    | Expression::Binary { op: BinaryOperator::Divide | BinaryOperator::Modulo, .. } => {
                        Facts::costing(MATH)
                    }
                    Expression::AccessIndex { .. } | Expression::Swizzle { .. } => Facts::default(),
                    _ => Facts::costing(1),
                };
                range.clone().map(one).fold(Facts::default(), Add::add)
            }
            Statement::Loop { ref body, ref continuing, .. } => match self.iteration(body, continuing) {
                (one, Some(count)) => {
                    Facts { cost: count * one.cost, iterations: count * one.iterations, ..one }
                }
                (one, None) => Facts { has_long_loop: true, ..one },
            },
            Statement::Call { function, .. } => self.callees[function.index()],
            Statement::Store { pointer, .. } => Facts { reads_atomic: false, ..self.access(pointer) },
            Statement::ImageStore { .. } => Facts::costing(STORAGE_ACCESS),
            Statement::ImageAtomic { .. } => Facts::costing(ATOMIC),
            Statement::Atomic { pointer, result, .. } => {
                let access = self.access(pointer);
                Facts {
                    reads_atomic: access.reads_atomic
                        && result.is_some_and(|own| self.info[own].ref_count > 0),
                    ..access
                }
            }
            Statement::ControlBarrier(barrier) if barrier == naga::Barrier::SUB_GROUP => {
                Facts { has_subgroup_operation: true, ..Facts::costing(MATH) }
            }
            Statement::ControlBarrier(_) | Statement::WorkGroupUniformLoad { .. } => {
                Facts { has_barrier: true, ..Facts::costing(STORAGE_ACCESS) }
            }
            Statement::SubgroupBallot { .. }
            | Statement::SubgroupGather { .. }
            | Statement::SubgroupCollectiveOperation { .. } => {
                Facts { has_subgroup_operation: true, ..Facts::costing(MATH) }
            }
            _ => blocks_in(statement)
                .into_iter()
                .map(|block| self.of_all(block))
                .fold(Facts::costing(1), Add::add),
        }
    }
}
