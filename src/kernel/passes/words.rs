//! Values as runs of words, one for each scalar, or two for one of 64 bits.

use naga::BinaryOperator::{InclusiveOr, NotEqual, ShiftLeft, ShiftRight};
use naga::proc::{IndexableLength, TypeResolution};
use naga::{Arena, Expression, Handle, Literal, Module, Scalar, ScalarKind, TypeInner};

use super::builder::{Builder, Value};

/// A type's parts in order, each with how often it repeats. A scalar has none.
pub(super) fn parts(module: &Module, ty: &TypeResolution) -> Vec<(TypeResolution, u32)> {
    use TypeResolution::{Handle, Value};
    match *ty.inner_with(&module.types) {
        TypeInner::Vector { size, scalar } => vec![(Value(TypeInner::Scalar(scalar)), size as u32)],
        TypeInner::Matrix { columns, rows, scalar } => {
            vec![(Value(TypeInner::Vector { size: rows, scalar }), columns as u32)]
        }
        TypeInner::Array { base, size, .. } => match size.resolve(module.to_ctx()) {
            Ok(IndexableLength::Known(length)) => vec![(Handle(base), length)],
            _ => Vec::new(),
        },
        TypeInner::Struct { ref members, .. } => {
            members.iter().map(|member| (Handle(member.ty), 1)).collect()
        }
        _ => Vec::new(),
    }
}

/// `None` unless it is made of scalars. The limits on a kernel's data keep it from overflowing.
pub(super) fn words(module: &Module, ty: &TypeResolution) -> Option<u32> {
    match (ty.inner_with(&module.types), parts(module, ty)) {
        (&TypeInner::Scalar(scalar) | &TypeInner::Atomic(scalar), _) => {
            Some(u32::from(scalar.width).div_ceil(4))
        }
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

/// A scalar from the words that `pointer` gives the pointers to, one after another.
pub(super) fn from_words(
    scalar: Scalar,
    mut pointer: impl FnMut(&mut Builder) -> Value,
    to: &mut Builder,
) -> Value {
    let mut next = |to: &mut Builder| {
        let pointer = pointer(to);
        to.load(pointer)
    };
    let word = next(to);
    match scalar.width {
        _ if scalar == Scalar::BOOL => to.with_constant(word, NotEqual, 0),
        8 => {
            let [low, high] = [word, next(to)].map(|half| to.convert(half, Scalar::U64));
            let high = to.with_constant(high, ShiftLeft, 32);
            let bits = to.binary(low, InclusiveOr, high);
            to.bitcast(bits, scalar.kind)
        }
        4 => to.bitcast(word, scalar.kind),
        _ => {
            let widened = to.bitcast(word, scalar.kind);
            to.convert(widened, scalar)
        }
    }
}

pub(super) fn to_words(value: Value, scalar: Scalar, to: &mut Builder) -> Vec<Value> {
    match scalar.width {
        _ if scalar == Scalar::BOOL => vec![to.convert(value, Scalar::U32)],
        8 => {
            let bits = to.bitcast(value, ScalarKind::Uint);
            [bits, to.with_constant(bits, ShiftRight, 32)].map(|half| to.convert(half, Scalar::U32)).into()
        }
        4 => vec![to.bitcast(value, ScalarKind::Uint)],
        _ => {
            let widened = to.convert(value, Scalar { width: 4, ..scalar });
            vec![to.bitcast(widened, ScalarKind::Uint)]
        }
    }
}
