//! Zeroes workgroup memory at the start of the entry point, with all the invocations sharing the work.
//!
//! naga has one invocation assign each whole variable. FXC takes minutes to compile that for a large array, and on
//! Metal it runs slowly.

use naga::BinaryOperator::{Add, Divide, GreaterEqual, Less, Modulo};
use naga::{
    AddressSpace, ArraySize, Barrier, Binding, Block, BuiltIn, Expression, GlobalVariable, Handle,
    LocalVariable, Module, Span, Statement, Type, TypeInner,
};

use super::builder::{Builder, Value};
use crate::{Error, Result};

#[derive(Clone, Copy)]
enum Step {
    Member(u32),
    /// Any element of an array of this length.
    Element(u32),
}

/// A scalar, a vector or a matrix inside a variable, in every element of the arrays on the way to it.
struct Leaf {
    variable: Handle<GlobalVariable>,
    path: Vec<Step>,
    zero: Expression,
}

/// The entry point must take `local_invocation_index`, as ours does.
pub(in crate::kernel) fn zero_workgroup_memory(module: &mut Module) -> Result<()> {
    let mut leaves = Vec::new();
    for (variable, global) in module.global_variables.iter() {
        if global.space == AddressSpace::WorkGroup {
            find_leaves(module, variable, global.ty, Vec::new(), &mut leaves)?;
        }
    }
    if leaves.is_empty() {
        return Ok(());
    }
    let entry = &mut module.entry_points[0];
    let (invocations, function) = (entry.workgroup_size.iter().product(), &mut entry.function);
    let wanted = Some(Binding::BuiltIn(BuiltIn::LocalInvocationIndex));
    let at = function.arguments.iter().position(|argument| argument.binding == wanted);
    let at = at.ok_or_else(|| Error::internal("the entry point has no local_invocation_index"))?;
    let counter = LocalVariable { name: Some("zeroing".into()), ty: function.arguments[at].ty, init: None };
    let counter = function.local_variables.append(counter, Span::UNDEFINED);

    let mut start = Builder::new(&mut function.expressions);
    let index = start.given(Expression::FunctionArgument(at as u32));
    let counter = start.given(Expression::LocalVariable(counter));
    for leaf in &leaves {
        if leaf.count() <= invocations {
            let has_one = start.with_constant(index, Less, leaf.count());
            start.when(has_one, |inner| leaf.zero(inner, index));
            continue;
        }
        start.store(counter, index);
        let body = start.nested(|body| {
            let number = body.load(counter);
            let is_done = body.with_constant(number, GreaterEqual, leaf.count());
            body.when(is_done, |inner| inner.push(Statement::Break));
            leaf.zero(body, number);
            let next = body.with_constant(number, Add, invocations);
            body.store(counter, next);
        });
        start.push(Statement::Loop { body, continuing: Block::new(), break_if: None });
    }
    start.push(Statement::ControlBarrier(Barrier::WORK_GROUP));
    start.block.append(&mut function.body);
    function.body = start.block;
    Ok(())
}

fn find_leaves(
    module: &Module,
    variable: Handle<GlobalVariable>,
    ty: Handle<Type>,
    path: Vec<Step>,
    leaves: &mut Vec<Leaf>,
) -> Result<()> {
    let mut descend = |ty, step| find_leaves(module, variable, ty, [&path[..], &[step]].concat(), leaves);
    let zero = match module.types[ty].inner {
        TypeInner::Struct { ref members, .. } => {
            return (0..).zip(members).try_for_each(|(at, member)| descend(member.ty, Step::Member(at)));
        }
        TypeInner::Array { base, size: ArraySize::Constant(len), .. } => {
            return descend(base, Step::Element(len.get()));
        }
        TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar) => {
            naga::Literal::zero(scalar).map(Expression::Literal)
        }
        TypeInner::Vector { .. } | TypeInner::Matrix { .. } => Some(Expression::ZeroValue(ty)),
        _ => None,
    };
    let zero =
        zero.ok_or_else(|| Error::internal("a workgroup variable has a type that cannot be zeroed"))?;
    leaves.push(Leaf { variable, path, zero });
    Ok(())
}

impl Leaf {
    /// How many of it the variable holds. The limit on workgroup memory keeps this small.
    fn count(&self) -> u32 {
        self.path.iter().map(|step| if let Step::Element(len) = step { *len } else { 1 }).product()
    }

    /// Zeroes the one with a `number` below the count.
    fn zero(&self, block: &mut Builder, mut number: Value) {
        let (mut pointer, mut inside) =
            (block.given(Expression::GlobalVariable(self.variable)), self.count());
        for step in &self.path {
            pointer = match *step {
                Step::Member(at) => block.member(pointer, at),
                Step::Element(len) => {
                    inside /= len;
                    let index = block.with_constant(number, Divide, inside);
                    number = block.with_constant(number, Modulo, inside);
                    block.emit(Expression::Access { base: pointer, index })
                }
            };
        }
        let zero = block.given(self.zero.clone());
        block.store(pointer, zero);
    }
}
