//! The expressions that an expression or a statement refers to. naga keeps its own version of this private.
//!
//! Ray queries are left out, as a kernel that uses them is refused before any pass runs.

use naga::{AtomicFunction, Expression, GatherMode, Handle, ImageQuery, SampleLevel, Statement};

type Operand<'a> = &'a mut Handle<Expression>;

pub(super) fn of_expression(expression: &mut Expression) -> Vec<Operand<'_>> {
    match expression {
        Expression::Compose { components, .. } => components.iter_mut().collect(),
        Expression::AccessIndex { base: only, .. }
        | Expression::Splat { value: only, .. }
        | Expression::Swizzle { vector: only, .. }
        | Expression::Load { pointer: only }
        | Expression::Unary { expr: only, .. }
        | Expression::Derivative { expr: only, .. }
        | Expression::Relational { argument: only, .. }
        | Expression::As { expr: only, .. }
        | Expression::ArrayLength(only) => vec![only],
        Expression::Access { base, index } => vec![base, index],
        Expression::Binary { left, right, .. } => vec![left, right],
        Expression::Select { condition, accept, reject } => vec![condition, accept, reject],
        Expression::Math { arg, arg1, arg2, arg3, .. } => {
            std::iter::once(arg).chain(arg1).chain(arg2).chain(arg3).collect()
        }
        Expression::ImageLoad { image, coordinate, array_index, sample, level } => {
            [image, coordinate].into_iter().chain(array_index).chain(sample).chain(level).collect()
        }
        Expression::ImageSample {
            image, sampler, coordinate, array_index, offset, level, depth_ref, ..
        } => {
            let level = match level {
                SampleLevel::Auto | SampleLevel::Zero => Vec::new(),
                SampleLevel::Exact(only) | SampleLevel::Bias(only) => vec![only],
                SampleLevel::Gradient { x, y } => vec![x, y],
            };
            [image, sampler, coordinate]
                .into_iter()
                .chain(array_index)
                .chain(offset)
                .chain(depth_ref)
                .chain(level)
                .collect()
        }
        Expression::ImageQuery { image, query: ImageQuery::Size { level: Some(level) } } => {
            vec![image, level]
        }
        Expression::ImageQuery { image, .. } => vec![image],
        Expression::CooperativeLoad { data, .. } => vec![&mut data.pointer, &mut data.stride],
        Expression::CooperativeMultiplyAdd { a, b, c } => vec![a, b, c],
        _ => Vec::new(),
    }
}

/// What a statement reads, and the expression that receives its result. Its inner blocks are not visited, and nor is a
/// loop's `break if`, which belongs to the end of its `continuing` block.
pub(super) fn of_statement(statement: &mut Statement) -> (Vec<Operand<'_>>, Option<Operand<'_>>) {
    match statement {
        Statement::If { condition: only, .. } | Statement::Switch { selector: only, .. } => {
            (vec![only], None)
        }
        Statement::Return { value } => (value.iter_mut().collect(), None),
        Statement::Store { pointer, value } => (vec![value, pointer], None),
        Statement::ImageStore { image, coordinate, array_index, value }
        | Statement::ImageAtomic { image, coordinate, array_index, value, .. } => {
            ([value, image, coordinate].into_iter().chain(array_index).collect(), None)
        }
        Statement::Atomic { pointer, fun, value, result } => {
            let compare =
                if let AtomicFunction::Exchange { compare } = fun { compare.as_mut() } else { None };
            (compare.into_iter().chain([value, pointer]).collect(), result.as_mut())
        }
        Statement::WorkGroupUniformLoad { pointer, result } => (vec![pointer], Some(result)),
        Statement::Call { arguments, result, .. } => (arguments.iter_mut().collect(), result.as_mut()),
        Statement::SubgroupBallot { result, predicate } => (predicate.iter_mut().collect(), Some(result)),
        Statement::SubgroupGather { mode, argument, result } => {
            let lane = match mode {
                GatherMode::BroadcastFirst | GatherMode::QuadSwap(_) => None,
                GatherMode::Broadcast(lane)
                | GatherMode::Shuffle(lane)
                | GatherMode::ShuffleDown(lane)
                | GatherMode::ShuffleUp(lane)
                | GatherMode::ShuffleXor(lane)
                | GatherMode::QuadBroadcast(lane) => Some(lane),
            };
            (std::iter::once(argument).chain(lane).collect(), Some(result))
        }
        Statement::SubgroupCollectiveOperation { argument, result, .. } => (vec![argument], Some(result)),
        Statement::CooperativeStore { target, data } => {
            (vec![target, &mut data.pointer, &mut data.stride], None)
        }
        _ => (Vec::new(), None),
    }
}

/// The operands of an expression that is only read.
pub(super) fn listed(expression: &Expression) -> Vec<Handle<Expression>> {
    of_expression(&mut expression.clone()).into_iter().map(|operand| *operand).collect()
}

/// The variable, the argument or the value at the start of a chain of indices and members.
pub(super) fn root(
    expressions: &naga::Arena<Expression>,
    mut chain: Handle<Expression>,
) -> Handle<Expression> {
    while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } = expressions[chain] {
        chain = base;
    }
    chain
}
