//! Copies an expression, checks its index, and passes on the faults of its operands.

use naga::BinaryOperator::{And, InclusiveOr, LogicalAnd, LogicalOr};
use naga::proc::{IndexableLength, TypeResolution};
use naga::{
    BinaryOperator, Expression, Handle, LocalVariable, RelationalFunction, ScalarKind, Span, Statement, Type,
    TypeInner,
};

use super::fault::Fault;
use super::fault::Version;
use super::textures::Texel;
use super::{Copied, Copier};
use crate::kernel::handles::is_handle;
use crate::kernel::operands::{self, root};
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::sites::Site;
use crate::kernel::statements::all_in;

impl<'a> Copier<'a> {
    pub(super) fn inner(&self, value: Value) -> &'a TypeInner {
        self.info[value].ty.inner_with(&self.module.types)
    }

    /// The copy of an operand. Those that no statement emits, such as literals, are copied at their first use.
    pub(super) fn copied(&mut self, original: Value, to: &mut Builder) -> Copied {
        if let Some(copy) = self.copies.get(&original) {
            return Copied { read: copy.read.filter(|_| self.version != Version::Plain), ..*copy };
        }
        let copy = Copied { value: self.append(original, to).0, read: None, address: None };
        *self.copies.entry(original).or_insert(copy)
    }

    /// Adds an expression that refers to the copies of the original's operands, and returns those too.
    fn append(&mut self, original: Value, to: &mut Builder) -> (Value, Vec<Copied>) {
        let (mut expression, mut copies) = (self.original.expressions[original].clone(), Vec::new());
        for operand in operands::of_expression(&mut expression) {
            copies.push(self.copied(*operand, to));
            *operand = copies[copies.len() - 1].value;
        }
        (to.expressions.append(expression, self.original.expressions.get_span(original)), copies)
    }

    pub(super) fn expression(&mut self, original: Value, span: Span, to: &mut Builder) {
        let (value, operands) = self.append(original, to);
        to.block.push(Statement::Emit(naga::Range::new_from_bounds(value, value)), span);
        let mut copy = Copied { value, read: None, address: None };
        // The fault of a read that happens in this very expression.
        let mut own = None;
        let mut reads: Vec<_> = operands.iter().map(|operand| operand.read).collect();
        match self.original.expressions[original] {
            Expression::Access { base, .. } | Expression::AccessIndex { base, .. } => {
                let outside = self.check(original, base, to);
                if self.inner(base).pointer_space().is_some() || is_handle(self.inner(base)) {
                    copy.address = Fault::first([operands[0].address, outside], to);
                    // naga does not clamp the index of a uniform or of a binding array, and FXC refuses one that it can see to be too large.
                    let needs_clamp =
                        matches!(self.inner(base).pointer_space(), None | Some(naga::AddressSpace::Uniform));
                    if let (Some(fault), Expression::Access { index, .. }) =
                        (outside.filter(|_| needs_clamp), &self.original.expressions[original])
                    {
                        let first = to.given(Expression::ZeroValue(self.type_of(*index)));
                        let index = to.select(fault.has_failed, first, operands[1].value);
                        copy.value = to.emit(Expression::Access { base: operands[0].value, index });
                    }
                } else {
                    own = outside;
                }
                if let Some(component) = self.component(original) {
                    reads = vec![self.copied(component, to).read];
                }
            }
            Expression::Load { pointer } => {
                own = operands[0].address;
                reads.push(self.in_variable(pointer, to));
            }
            Expression::CooperativeLoad { .. } | Expression::ImageQuery { .. } => own = operands[0].address,
            Expression::ImageSample { .. } => {
                own = Fault::first([operands[0].address, operands[1].address], to)
            }
            Expression::ImageLoad { image, coordinate, array_index, sample, level } => {
                let is_inside =
                    self.is_in_texture(Texel { image, coordinate, array_index, level, sample }, to);
                let zero = to.given(Expression::ZeroValue(self.type_of(original)));
                (own, copy.value) = (operands[0].address, to.select(is_inside, value, zero));
            }
            // `false & v` and `true | v` do not depend on `v`.
            Expression::Binary { op: op @ (And | LogicalAnd | InclusiveOr | LogicalOr), left, .. }
                if *self.inner(left) == TypeInner::Scalar(naga::Scalar::BOOL) =>
            {
                let counts = |at: usize, to: &mut Builder| {
                    let (fault, other) = (operands[at].read?, operands[1 - at]);
                    let is_open =
                        if matches!(op, And | LogicalAnd) { other.value } else { to.not(other.value) };
                    let is_open =
                        other.read.map_or(is_open, |own| to.binary(is_open, LogicalOr, own.has_failed));
                    Some(fault.only_if(is_open, to))
                };
                reads = vec![counts(0, to), counts(1, to)];
            }
            Expression::Select { condition, .. } => {
                let (is_vector, condition) =
                    (matches!(self.inner(condition), TypeInner::Vector { .. }), operands[0].value);
                let mut across = |fun| match is_vector {
                    true => to.emit(Expression::Relational { fun, argument: condition }),
                    false => condition,
                };
                if reads[1].or(reads[2]).is_some() {
                    let (accepts_some, accepts_all) =
                        (across(RelationalFunction::Any), across(RelationalFunction::All));
                    let rejects_some = to.not(accepts_all);
                    reads[1] = reads[1].map(|fault| fault.only_if(accepts_some, to));
                    reads[2] = reads[2].map(|fault| fault.only_if(rejects_some, to));
                }
            }
            _ => {}
        }
        if self.settings.reports {
            self.note_read(own, to);
            copy.read = Fault::first(reads.into_iter().chain([own]), to);
        } else {
            copy.value = self.or_zero(original, copy.value, own, to);
        }
        self.copies.insert(original, copy);
    }

    /// The operand of a constructor that an expression takes out of it again.
    fn component(&self, access: Value) -> Option<Value> {
        let Expression::AccessIndex { base, index } = self.original.expressions[access] else { return None };
        self.components(base)?.get(index as usize).copied()
    }

    /// The operands of a constructor that has one for each of its parts.
    pub(super) fn components(&self, value: Value) -> Option<&'a [Value]> {
        let Expression::Compose { components, .. } = &self.original.expressions[value] else { return None };
        let has_vectors =
            matches!(*self.inner(value), TypeInner::Vector { size, .. } if size as usize != components.len());
        (!has_vectors).then_some(components)
    }

    /// Whether anything in a block can fail: an index in it, or a read through a pointer that was made outside it.
    pub(super) fn checks_an_index(&self, block: &naga::Block) -> bool {
        let expressions = &self.original.expressions;
        let may_fail = |mut value: Value| loop {
            match expressions[value] {
                Expression::Access { base, .. } | Expression::AccessIndex { base, .. }
                    if !self.needs_check(value, base) =>
                {
                    value = base
                }
                Expression::Access { .. } | Expression::AccessIndex { .. } => return true,
                Expression::Load { pointer } => value = pointer,
                Expression::ImageLoad { image, .. }
                | Expression::ImageSample { image, .. }
                | Expression::ImageQuery { image, .. } => value = image,
                Expression::FunctionArgument(_) => {
                    return self.inner(value).pointer_space().is_some() || is_handle(self.inner(value));
                }
                ref other => return matches!(other, Expression::CooperativeLoad { .. }),
            }
        };
        // A value that was loaded earlier has been checked already.
        let is_new = |value: &Value| match expressions[*value] {
            Expression::Access { base, .. } | Expression::AccessIndex { base, .. } => {
                self.needs_check(*value, base)
            }
            _ => may_fail(*value),
        };
        all_in(block).any(|statement| matches!(statement, Statement::Emit(values) if values.clone().any(|value| is_new(&value))))
    }

    fn needs_check(&self, access: Value, base: Value) -> bool {
        // A struct has no length, and a buffer that is too short for one element is refused.
        match (&self.original.expressions[access], self.inner(base).indexable_length_resolved(self.module)) {
            (&Expression::Access { index, .. }, Ok(IndexableLength::Known(length))) => {
                !self.ranges.is_below(index, length)
            }
            // Only the application knows the length of a binding array in one of its own groups.
            (_, Ok(IndexableLength::Dynamic)) if is_handle(self.inner(base)) => false,
            (&Expression::Access { index, .. }, Ok(IndexableLength::Dynamic)) => {
                !self.ranges.is_within(index, base)
            }
            (Expression::AccessIndex { index: 1.., .. }, Ok(IndexableLength::Dynamic)) => true,
            _ => false,
        }
    }

    /// Compares the index of an access with the length of its `base`, unless it is known to be less.
    fn check(&mut self, access: Value, base: Value, to: &mut Builder) -> Option<Fault> {
        if !self.needs_check(access, base) {
            return None;
        }
        let fixed_length = match self.inner(base).indexable_length_resolved(self.module).ok()? {
            IndexableLength::Known(length) => Some(length),
            IndexableLength::Dynamic => None,
        };
        let (mut index, scalar) = match self.original.expressions[access] {
            Expression::Access { index, .. } => (self.copied(index, to).value, self.inner(index).scalar()?),
            Expression::AccessIndex { index, .. } => (to.number(index), naga::Scalar::U32),
            _ => return None,
        };
        let (mut length, buffer) =
            match (fixed_length, &self.original.expressions[root(&self.original.expressions, base)]) {
                (Some(length), _) => (to.number(length), 0),
                (None, &Expression::GlobalVariable(global)) => {
                    let (array, next) = (self.copied(base, to).value, self.round.buffers.len() as u32 + 1);
                    (
                        to.emit(Expression::ArrayLength(array)),
                        *self.round.buffers.entry(global).or_insert(next),
                    )
                }
                (None, _) => return None,
            };
        let is_signed = scalar.kind == ScalarKind::Sint;
        let mut cast = |expr, kind, convert| to.emit(Expression::As { expr, kind, convert });
        if scalar.width < 4 {
            index = cast(index, scalar.kind, Some(4));
        }
        // A negative index becomes a large one.
        if is_signed {
            index = cast(index, ScalarKind::Uint, None);
        }
        let mut shown = index;
        if scalar.width > 4 {
            (shown, length) =
                (cast(index, ScalarKind::Uint, Some(4)), cast(length, ScalarKind::Uint, Some(scalar.width)));
        }
        let code = Site::code(self.round.sites.len(), buffer);
        let variable = match self.original.expressions[root(&self.original.expressions, base)] {
            Expression::GlobalVariable(global) => self.module.global_variables[global].name.clone(),
            Expression::LocalVariable(local) => self.original.local_variables[local].name.clone(),
            _ => None,
        };
        self.round.sites.push(Site {
            variable: variable.unwrap_or_else(|| "an array".into()),
            span: self.original.expressions.get_span(access),
            is_signed,
            fixed_length,
        });
        let components = vec![to.number(code), shown];
        Some(Fault {
            has_failed: to.binary(index, BinaryOperator::GreaterEqual, length),
            details: to.emit(Expression::Compose { ty: self.round.types.vec2u, components }),
        })
    }

    fn type_of(&self, original: Value) -> Handle<Type> {
        match &self.info[original].ty {
            TypeResolution::Handle(ty) => *ty,
            TypeResolution::Value(inner) => self
                .module
                .types
                .get(&Type { name: None, inner: inner.clone() })
                .expect("`add_types` has added it"),
        }
    }

    /// `value`, which is the copy of `original`, or zero if it was read from outside its array.
    pub(super) fn or_zero(
        &mut self,
        original: Value,
        value: Value,
        fault: Option<Fault>,
        to: &mut Builder,
    ) -> Value {
        let Some(fault) = fault else { return value };
        if self.inner(original).vector_size_and_scalar().is_none() {
            // `select` takes only scalars and vectors.
            return self.unless_failed(fault, original, to, |_| value);
        }
        let zero = to.given(Expression::ZeroValue(self.type_of(original)));
        to.select(fault.has_failed, zero, value)
    }

    /// What `compute` gives, which has the type of `original`. After a fault it does not run, and the result is zero.
    pub(super) fn unless_failed(
        &mut self,
        fault: Fault,
        original: Value,
        to: &mut Builder,
        compute: impl FnOnce(&mut Builder) -> Value,
    ) -> Value {
        let ty = self.type_of(original);
        let variable = self.locals.append(LocalVariable { name: None, ty, init: None }, Span::UNDEFINED);
        let (variable, zero) =
            (to.given(Expression::LocalVariable(variable)), to.given(Expression::ZeroValue(ty)));
        to.store(variable, zero);
        let is_inside = to.not(fault.has_failed);
        to.when(is_inside, |inside| {
            let value = compute(inside);
            inside.store(variable, value);
        });
        to.load(variable)
    }
}
