//! Bounds only the loops that may never end.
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
use crate::kernel::statements::{all_in, functions, inner_blocks};

pub(in crate::kernel) fn bound_loops(module: &mut Module, info: &ModuleInfo) {
    let own = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    let tests_that_end = |(function, info): (&naga::Function, _)| {
        let ranges = Ranges::new(module, function, info);
        let test = |statement: &Statement| match statement {
            Statement::Loop { body, .. } => ranges.most_turns(body).and(test_of(body)).map(|(test, ..)| test),
            _ => None,
        };
        all_in(&function.body).filter_map(test).collect()
    };
    let ending: Vec<HashSet<Value>> = own
        .chain([(&module.entry_points[0].function, info.get_entry_point(0))])
        .map(tests_that_end)
        .collect();
    let word =
        module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::U32) }, Span::UNDEFINED);
    for (function, ending) in functions(module).zip(ending) {
        let mut bounder = Bounder { ending, word, locals: &mut function.local_variables };
        bounder.block(&mut function.body, &mut function.expressions);
    }
}

struct Bounder<'a> {
    /// The conditions of the loops that are known to end.
    ending: HashSet<Value>,
    word: Handle<Type>,
    locals: &'a mut Arena<LocalVariable>,
}

impl Bounder<'_> {
    fn block(&mut self, block: &mut Block, expressions: &mut Arena<Expression>) {
        for statement in block.iter_mut() {
            inner_blocks(statement).into_iter().for_each(|inner| self.block(inner, expressions));
            if let Statement::Loop { body, .. } = statement
                && !test_of(body).is_some_and(|(test, ..)| self.ending.contains(&test))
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
