//! Values as runs of words, one for each scalar.

use naga::proc::TypeResolution;
use naga::{Arena, ArraySize, Expression, Handle, Literal, Module, Scalar, TypeInner};

/// A type's parts in order, each with how often it repeats. A scalar has none.
pub(super) fn parts(module: &Module, ty: &TypeResolution) -> Vec<(TypeResolution, u32)> {
    use TypeResolution::{Handle, Value};
    match *ty.inner_with(&module.types) {
        TypeInner::Vector { size, scalar } => vec![(Value(TypeInner::Scalar(scalar)), size as u32)],
        TypeInner::Matrix { columns, rows, scalar } => {
            vec![(Value(TypeInner::Vector { size: rows, scalar }), columns as u32)]
        }
        TypeInner::Array { base, size: ArraySize::Constant(length), .. } => {
            vec![(Handle(base), length.get())]
        }
        TypeInner::Struct { ref members, .. } => {
            members.iter().map(|member| (Handle(member.ty), 1)).collect()
        }
        _ => Vec::new(),
    }
}

/// `None` unless it is made of `bool`s and 32-bit numbers. The limits on a kernel's data keep it from overflowing.
pub(super) fn words(module: &Module, ty: &TypeResolution) -> Option<u32> {
    match (ty.inner_with(&module.types), parts(module, ty)) {
        (&TypeInner::Scalar(scalar), _) => (scalar == Scalar::BOOL || scalar.width == 4).then_some(1),
        (_, parts) if parts.is_empty() => None,
        (_, parts) => parts.iter().map(|(part, count)| Some(words(module, part)? * count)).sum(),
    }
}

/// Appends the words of an expression. Returns `None` if it is not a constant.
pub(super) fn flatten(
    module: &Module,
    expressions: &Arena<Expression>,
    value: Handle<Expression>,
    to: &mut Vec<u32>,
) -> Option<()> {
    match expressions[value] {
        Expression::Literal(Literal::F32(number)) => to.push(number.to_bits()),
        Expression::Literal(Literal::I32(number)) => to.push(number as u32),
        Expression::Literal(Literal::U32(number)) => to.push(number),
        Expression::Literal(Literal::Bool(truth)) => to.push(truth.into()),
        Expression::ZeroValue(ty) => {
            to.resize(to.len() + words(module, &TypeResolution::Handle(ty))? as usize, 0)
        }
        Expression::Constant(named) => {
            flatten(module, &module.global_expressions, module.constants[named].init, to)?
        }
        Expression::Splat { size, value } => {
            (0..size as u32).try_for_each(|_| flatten(module, expressions, value, to))?
        }
        Expression::Compose { ref components, .. } => {
            components.iter().try_for_each(|&component| flatten(module, expressions, component, to))?;
        }
        _ => return None,
    }
    Some(())
}
