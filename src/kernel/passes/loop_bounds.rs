//! Bounds only the loops that may never end.
//!
//! A compiler may assume that every loop ends, and drop bounds checks on that ground. So naga gives each loop a 64-bit
//! count of turns. That also keeps a driver from unrolling the loops that plainly do end, in which kernels spend their time.

use std::collections::HashSet;

use naga::BinaryOperator::{Equal, Subtract};
use naga::valid::ModuleInfo;
use naga::{
    Arena, Block, Expression, Handle, LocalVariable, Module, RelationalFunction, Scalar, Span, Statement,
    Type, TypeInner, VectorSize,
};

use super::builder::{Builder, Value};
use crate::kernel::ranges::{Ranges, test_of};
use crate::kernel::statements::{all_in, functions, inner_blocks, typed_functions};

pub(in crate::kernel) fn bound_loops(module: &mut Module, info: &ModuleInfo) {
    let conditions_that_end = |(function, info): (&naga::Function, _)| {
        let ranges = Ranges::new(module, function, info);
        let condition = |statement: &Statement| match statement {
            Statement::Loop { body, .. } => {
                ranges.most_turns(body).and(test_of(body)).map(|(condition, ..)| condition)
            }
            _ => None,
        };
        all_in(&function.body).filter_map(condition).collect()
    };
    let chosen: Vec<HashSet<Value>> = typed_functions(module, info).map(conditions_that_end).collect();
    let inner = TypeInner::Vector { size: VectorSize::Bi, scalar: Scalar::U32 };
    let vec2u = module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    for (function, unbounded) in functions(module).zip(chosen) {
        let mut bounder = Bounder { unbounded, vec2u, locals: &mut function.local_variables };
        bounder.block(&mut function.body, &mut function.expressions);
    }
}

struct Bounder<'a> {
    /// The conditions of the loops that are known to end.
    unbounded: HashSet<Value>,
    vec2u: Handle<Type>,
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

    /// Counts down in a high and a low word. Counting up hangs some of Intel's drivers (gfx-rs/wgpu#7319).
    fn count_turn(&mut self, to: &mut Builder) {
        let (ty, [most, one, zero]) = (self.vec2u, [u32::MAX, 1, 0].map(|number| to.number(number)));
        let init = Some(to.emit(Expression::Splat { size: VectorSize::Bi, value: most }));
        let variable =
            self.locals.append(LocalVariable { name: Some("turns_left".into()), ty, init }, Span::UNDEFINED);
        let (variable, none) =
            (to.given(Expression::LocalVariable(variable)), to.given(Expression::ZeroValue(ty)));
        let left = to.load(variable);
        let are_zero = to.binary(left, Equal, none);
        let has_none = to.emit(Expression::Relational { fun: RelationalFunction::All, argument: are_zero });
        to.when(has_none, |inner| inner.push(Statement::Break));
        let borrows = to.member(are_zero, 1);
        let components = vec![to.select(borrows, one, zero), one];
        let step = to.emit(Expression::Compose { ty, components });
        let left = to.binary(left, Subtract, step);
        to.store(variable, left);
    }
}
