//! Makes a load past a texture's edge give zero, and drops a store there. Back ends differ in both, and neither is an error.

use naga::BinaryOperator::{Less, LogicalAnd, ShiftRight};
use naga::{Expression, ImageQuery, Literal, MathFunction, RelationalFunction, ScalarKind, TypeInner};

use super::Copier;
use crate::kernel::passes::builder::{Builder, Value};

/// The original's operands that name a texel.
pub(super) struct Texel {
    pub image: Value,
    pub coordinate: Value,
    pub array_index: Option<Value>,
    pub level: Option<Value>,
    pub sample: Option<Value>,
}

impl Copier<'_> {
    pub(super) fn is_in_texture(&mut self, texel: Texel, to: &mut Builder) -> Value {
        let Texel { coordinate, array_index, sample, .. } = texel;
        let is_zero = |level: &Value| {
            matches!(
                self.original.expressions[*level],
                Expression::Literal(Literal::I32(0) | Literal::U32(0))
            )
        };
        let (level, image) =
            (texel.level.filter(|level| !is_zero(level)), self.copied(texel.image, to).value);
        let width =
            if let TypeInner::Vector { size, .. } = *self.inner(coordinate) { Some(size) } else { None };
        let splat =
            |value, to: &mut Builder| width.map_or(value, |size| to.emit(Expression::Splat { size, value }));

        let mut size = to.emit(Expression::ImageQuery { image, query: ImageQuery::Size { level: None } });
        // lavapipe would answer a query for a level's size with the first invocation's level.
        if let Some(level) = level {
            let (level, one) = (self.unsigned(level, to), to.number(1));
            let [level, one] = [level, one].map(|value| splat(value, to));
            let halved = to.binary(size, ShiftRight, level);
            size = to.math(MathFunction::Max, halved, one);
        }
        let coordinate = self.unsigned(coordinate, to);
        let mut is_inside = to.binary(coordinate, Less, size);
        if width.is_some() {
            is_inside = to.emit(Expression::Relational { fun: RelationalFunction::All, argument: is_inside });
        }
        for (index, query) in [
            (array_index, ImageQuery::NumLayers),
            (level, ImageQuery::NumLevels),
            (sample, ImageQuery::NumSamples),
        ] {
            let Some(index) = index.map(|index| self.unsigned(index, to)) else { continue };
            let count = to.emit(Expression::ImageQuery { image, query });
            let is_below = to.binary(index, Less, count);
            is_inside = to.binary(is_inside, LogicalAnd, is_below);
        }
        is_inside
    }

    /// A negative index becomes a large one.
    fn unsigned(&mut self, original: Value, to: &mut Builder) -> Value {
        let copy = self.copied(original, to).value;
        if self.inner(original).scalar_kind() == Some(ScalarKind::Sint) {
            to.bitcast(copy, ScalarKind::Uint)
        } else {
            copy
        }
    }
}
