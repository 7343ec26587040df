//! Bounds only the loops that may never end, or that must not be unrolled.
//!
//! A compiler may assume that every loop ends, and drop bounds checks on that ground. So naga gives each loop a 64-bit
//! count of turns. That also keeps a driver from unrolling the loops that plainly do end, in which kernels spend their time.

use std::collections::HashSet;

use naga::BinaryOperator::{Add, Equal, LogicalAnd};
use naga::valid::ModuleInfo;
use naga::{
    Arena, Block, Expression, Handle, LocalVariable, Module, Scalar, Span, Statement, Type, TypeInner,
};

use super::builder::{Builder, Value};
use crate::kernel::ranges::{Ranges, test_of};
use crate::kernel::statements::{functions, inner_blocks, typed_functions};

/// A loop with a constant number of turns may be unrolled whole. Past this many expressions and statements, that overflows
/// the instruction cache: 1,000 turns of 16 multiplies take half as long again.
const MAX_UNROLLED_SIZE: u64 = 4096;
/// A loop of more turns than this is never unrolled whole. One whose bound is not known counts as such.
const MANY_TURNS: i64 = 1 << 20;

/// Chooses the loops of one function that go without a bound.
struct Chooser<'a> {
    ranges: Ranges<'a>,
    /// The size of each function before this one, once it is inlined and unrolled.
    sizes: &'a [u64],
    /// The conditions of the chosen loops.
    unbounded: HashSet<Value>,
}

impl Chooser<'_> {
    /// Returns the size of the block, once it is inlined and unrolled.
    fn block(&mut self, block: &Block) -> u64 {
        let size = |statement: &Statement| match statement {
            Statement::Emit(values) => values.index_range().len() as u64,
            Statement::Call { function, .. } => self.sizes[function.index()],
            Statement::Block(inner) => self.block(inner),
            Statement::If { accept, reject, .. } => self.block(accept) + self.block(reject),
            Statement::Switch { cases, .. } => cases.iter().map(|case| self.block(&case.body)).sum(),
            Statement::Loop { body, continuing, .. } => {
                let once = self.block(body) + self.block(continuing);
                let Some((turns, (test, ..))) = self.ranges.most_turns(body).zip(test_of(body)) else {
                    return once;
                };
                let unrolled = if turns > MANY_TURNS { once } else { once * turns as u64 };
                if turns <= MANY_TURNS && unrolled > MAX_UNROLLED_SIZE {
                    return once;
                }
                self.unbounded.insert(test);
                unrolled
            }
            _ => 1,
        };
        block.iter().map(size).sum()
    }
}

pub(in crate::kernel) fn bound_loops(module: &mut Module, info: &ModuleInfo) {
    let (mut sizes, mut chosen) = (Vec::new(), Vec::new());
    for (function, info) in typed_functions(module, info) {
        let mut chooser =
            Chooser { ranges: Ranges::new(module, function, info), sizes: &sizes, unbounded: HashSet::new() };
        let size = chooser.block(&function.body);
        chosen.push(chooser.unbounded);
        sizes.push(size);
    }
    let word =
        module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::U32) }, Span::UNDEFINED);
    for (function, unbounded) in functions(module).zip(chosen) {
        let mut bounder = Bounder { unbounded, word, locals: &mut function.local_variables };
        bounder.block(&mut function.body, &mut function.expressions);
    }
}

struct Bounder<'a> {
    unbounded: HashSet<Value>,
    word: Handle<Type>,
    locals: &'a mut Arena<LocalVariable>,
}

impl Bounder<'_> {
    fn block(&mut self, block: &mut Block, expressions: &mut Arena<Expression>) {
        for statement in block.iter_mut() {
            inner_blocks(statement).into_iter().for_each(|inner| self.block(inner, expressions));
            if let Statement::Loop { body, .. } = statement
                && !test_of(body).is_some_and(|(test, ..)| self.unbounded.contains(&test))
            {
                let mut start = Builder::new(expressions);
                self.count_turn(&mut start);
                start.block.append(body);
                *body = start.block;
            }
        }
    }

    /// Counts in two words, and leaves the loop when both have wrapped around.
    fn count_turn(&mut self, to: &mut Builder) {
        let (mut step, mut have_wrapped) = (to.number(1), None);
        for name in ["low_turns", "high_turns"] {
            let variable = LocalVariable { name: Some(name.into()), ty: self.word, init: None };
            let variable = to.given(Expression::LocalVariable(self.locals.append(variable, Span::UNDEFINED)));
            let before = to.load(variable);
            let after = to.binary(before, Add, step);
            to.store(variable, after);
            let is_zero = to.with_constant(after, Equal, 0);
            let (one, zero) = (to.number(1), to.number(0));
            step = to.select(is_zero, one, zero);
            have_wrapped = Some(have_wrapped.map_or(is_zero, |low| to.binary(low, LogicalAnd, is_zero)));
        }
        have_wrapped
            .into_iter()
            .for_each(|condition| to.when(condition, |inner| inner.push(Statement::Break)));
    }
}
