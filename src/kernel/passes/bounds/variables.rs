//! The shadows of private and local variables. That of a small array, struct or vector has a bit for each of its parts, so
//! that a stencil can read all its neighbours first and use only those that exist.

use naga::BinaryOperator::{And, ExclusiveOr, InclusiveOr, LogicalAnd, NotEqual, ShiftLeft};
use naga::{AddressSpace, ArraySize, Expression, ScalarKind, TypeInner};

use super::Copier;
use super::fault::{Fault, Shadowed};
use crate::kernel::operands::root;
use crate::kernel::passes::builder::{Builder, Value};

impl Copier<'_> {
    /// The variable that a pointer of the original function leads into, if that can have a shadow.
    pub(super) fn variable(&self, pointer: Value) -> Option<Shadowed> {
        match self.original.expressions[root(&self.original.expressions, pointer)] {
            Expression::LocalVariable(local) => Some(Shadowed::Local(self.number, local)),
            Expression::GlobalVariable(global)
                if self.module.global_variables[global].space == AddressSpace::Private =>
            {
                Some(Shadowed::Private(global))
            }
            _ => None,
        }
    }

    /// The number of a variable's parts, if its shadow has a bit for each.
    pub(super) fn parts_of(&self, variable: Shadowed) -> Option<u32> {
        let ty = match *self.round.set_in_parts.get(&variable)? {
            Shadowed::Local(_, local) => self.original.local_variables[local].ty,
            Shadowed::Private(global) => self.module.global_variables[global].ty,
            _ => return None,
        };
        let parts = match self.module.types[ty].inner {
            TypeInner::Vector { size, .. } | TypeInner::Matrix { columns: size, .. } => size as u32,
            TypeInner::Array { size: ArraySize::Constant(length), .. } => length.get(),
            TypeInner::Struct { ref members, .. } => members.len() as u32,
            _ => return None,
        };
        (2..=u32::BITS).contains(&parts).then_some(parts)
    }

    /// How many accesses lead from its variable to a pointer, and the bits of the parts that it leads to or into.
    fn bits(&mut self, mut pointer: Value, parts: u32, to: &mut Builder) -> (usize, Value) {
        let (mut depth, mut first) = (0, pointer);
        while let Expression::Access { base, .. } | Expression::AccessIndex { base, .. } =
            self.original.expressions[pointer]
        {
            (depth, first, pointer) = (depth + 1, pointer, base);
        }
        let bits = match self.original.expressions[first] {
            Expression::AccessIndex { index, .. } => to.number(1 << index),
            Expression::Access { index, .. } => {
                let expr = self.copied(index, to).value;
                let (one, index) = (
                    to.number(1),
                    to.emit(Expression::As { expr, kind: ScalarKind::Uint, convert: Some(4) }),
                );
                to.binary(one, ShiftLeft, index)
            }
            _ => to.number(u32::MAX >> (u32::BITS - parts)),
        };
        (depth, bits)
    }

    /// The fault of what a pointer leads to, if that is in a variable.
    pub(super) fn in_variable(&mut self, pointer: Value, to: &mut Builder) -> Option<Fault> {
        let variable = self.variable(pointer)?;
        let Some(parts) = self.parts_of(variable) else { return self.recall(variable, to) };
        let [flags, details] = self.shadow(variable, to)?.map(|half| to.load(half));
        let (_, bits) = self.bits(pointer, parts, to);
        let own = to.binary(flags, And, bits);
        Some(Fault { has_failed: to.with_constant(own, NotEqual, 0), details })
    }

    /// Passes on the fault of a value that is stored through a pointer into a variable.
    pub(super) fn set_variable(
        &mut self,
        variable: Shadowed,
        pointer: Value,
        value: Value,
        to: &mut Builder,
    ) {
        let (fault, is_whole) =
            (self.copied(value, to).read, root(&self.original.expressions, pointer) == pointer);
        let Some(parts) = self.parts_of(variable) else {
            return if is_whole { self.remember(variable, fault, to) } else { self.add(variable, fault, to) };
        };
        let Some(shadow) = self.shadow_for(variable, fault, to) else { return };
        let Some(components) = self.components(value).filter(|_| is_whole) else {
            let (depth, bits) = self.bits(pointer, parts, to);
            return set_bits(shadow, bits, fault, depth <= 1, to);
        };
        let none = to.number(0);
        to.store(shadow[0], none);
        for (at, &component) in components.iter().enumerate() {
            let (bit, fault) = (to.number(1 << at), self.copied(component, to).read);
            set_bits(shadow, bit, fault, false, to);
        }
    }
}

/// A store that `replaces` its parts also ends their old faults. The shadow keeps the details of its oldest fault.
fn set_bits(
    [flags, details]: [Value; 2],
    bits: Value,
    fault: Option<Fault>,
    replaces: bool,
    to: &mut Builder,
) {
    let mut kept = to.load(flags);
    if replaces {
        let ended = to.binary(kept, And, bits);
        kept = to.binary(kept, ExclusiveOr, ended);
    }
    let Some(fault) = fault else { return to.store(flags, kept) };
    let has_none = to.with_constant(kept, naga::BinaryOperator::Equal, 0);
    let (is_first, old) = (to.binary(has_none, LogicalAnd, fault.has_failed), to.load(details));
    let (oldest, with_new) = (to.select(is_first, fault.details, old), to.binary(kept, InclusiveOr, bits));
    let now = to.select(fault.has_failed, with_new, kept);
    to.store(flags, now);
    to.store(details, oldest);
}
