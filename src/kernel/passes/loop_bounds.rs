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
use crate::kernel::statements::{functions, inner_blocks, typed_functions};

/// A loop with a constant number of turns may be unrolled whole, and past this many expressions and statements that does
/// harm: 1,000 turns of 16 multiplies take half as long again.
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
    is_too_long: bool,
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
                    self.is_too_long = true;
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

/// Returns false, and leaves all the loops to naga, if one of them is too long to be unrolled.
pub(in crate::kernel) fn bound_loops(module: &mut Module, info: &ModuleInfo) -> bool {
    let (mut sizes, mut chosen) = (Vec::new(), Vec::new());
    for (function, info) in typed_functions(module, info) {
        let ranges = Ranges::new(module, function, info);
        let mut chooser = Chooser { ranges, sizes: &sizes, unbounded: HashSet::new(), is_too_long: false };
        let size = chooser.block(&function.body);
        if chooser.is_too_long {
            return false;
        }
        chosen.push(chooser.unbounded);
        sizes.push(size);
    }
    let inner = TypeInner::Vector { size: VectorSize::Bi, scalar: Scalar::U32 };
    let vec2u = module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    for (function, unbounded) in functions(module).zip(chosen) {
        let mut bounder = Bounder { unbounded, vec2u, locals: &mut function.local_variables };
        bounder.block(&mut function.body, &mut function.expressions);
    }
    true
}

struct Bounder<'a> {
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
