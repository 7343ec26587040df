//! Values as runs of words, one for each scalar, or two for one of 64 bits.

use naga::proc::TypeResolution;
use naga::{Arena, ArraySize, Expression, Handle, Literal, Module, TypeInner};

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

/// `None` unless it is made of scalars. The limits on a kernel's data keep it from overflowing.
pub(super) fn words(module: &Module, ty: &TypeResolution) -> Option<u32> {
    match (ty.inner_with(&module.types), parts(module, ty)) {
        (&TypeInner::Scalar(scalar), _) => Some(u32::from(scalar.width).div_ceil(4)),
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
    let halves = |bits: u64| [bits as u32, (bits >> 32) as u32];
    match expressions[value] {
        Expression::Literal(Literal::F64(number)) => to.extend(halves(number.to_bits())),
        Expression::Literal(Literal::I64(number)) => to.extend(halves(number as u64)),
        Expression::Literal(Literal::U64(number)) => to.extend(halves(number)),
        Expression::Literal(Literal::F16(number)) => to.push(number.to_f32().to_bits()),
        Expression::Literal(Literal::I16(number)) => to.push(number as u32),
        Expression::Literal(Literal::U16(number)) => to.push(number.into()),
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
