//! A failed access as the shader holds it, and the shadow variables in which it waits until its value is used.

use naga::{AddressSpace, BinaryOperator, Expression, GlobalVariable, Handle, LocalVariable, Span};

use super::Copier;
use crate::AccessKind;
use crate::kernel::operands::root;
use crate::kernel::passes::builder::{Builder, Value};

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fault {
    /// A `bool`.
    pub has_failed: Value,
    /// A `vec2u` of the site's code and the index. It means nothing unless the access has failed.
    pub details: Value,
}

/// What a shadow holds the fault of. Functions go by their place in the module.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shadowed {
    Local(usize, Handle<LocalVariable>),
    Private(Handle<GlobalVariable>),
    Argument(usize, u32),
    /// The indices in an argument that is a pointer.
    Address(usize, u32),
    Result(usize),
    /// The first fault that counts.
    Invocation,
}

impl Fault {
    pub fn load(shadow: [Value; 2], to: &mut Builder) -> Self {
        Self { has_failed: to.load(shadow[0]), details: to.load(shadow[1]) }
    }

    /// The first of several that has failed.
    pub fn first(faults: impl IntoIterator<Item = Option<Self>>, to: &mut Builder) -> Option<Self> {
        faults.into_iter().flatten().reduce(|one, other| match one == other {
            true => one,
            false => Self {
                has_failed: to.binary(one.has_failed, BinaryOperator::LogicalOr, other.has_failed),
                details: to.select(one.has_failed, one.details, other.details),
            },
        })
    }

    pub fn only_if(self, condition: Value, to: &mut Builder) -> Self {
        Self { has_failed: to.binary(self.has_failed, BinaryOperator::LogicalAnd, condition), ..self }
    }
}

impl Copier<'_> {
    /// The fault of an address, once it is known what is done there. A site's code says "read" until then.
    pub(super) fn of_kind(
        &self,
        address: Option<Fault>,
        kind: AccessKind,
        to: &mut Builder,
    ) -> Option<Fault> {
        let Fault { has_failed, details } = address?;
        let components = vec![to.number(kind as u32), to.number(0)];
        let kind = to.emit(Expression::Compose { ty: self.round.types.vec2u, components });
        Some(Fault { has_failed, details: to.binary(details, BinaryOperator::Add, kind) })
    }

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

    /// Pointers to the two halves of a shadow, if it needs one.
    fn shadow(&mut self, of: Shadowed, to: &mut Builder) -> Option<[Value; 2]> {
        if of != Shadowed::Invocation
            && self.round.shadowed.as_ref().is_some_and(|known| !known.contains(&of))
        {
            return None;
        }
        let Shadowed::Local(..) = of else { return Some(self.round.global_shadow(of, to)) };
        let variables = *self.local_shadows.entry(of).or_insert_with(|| {
            [("has_failed", self.round.types.bool), ("fault", self.round.types.vec2u)].map(|(name, ty)| {
                self.locals.append(LocalVariable { name: Some(name.into()), ty, init: None }, Span::UNDEFINED)
            })
        });
        Some(variables.map(|variable| to.given(Expression::LocalVariable(variable))))
    }

    pub(super) fn recall(&mut self, of: Shadowed, to: &mut Builder) -> Option<Fault> {
        self.shadow(of, to).map(|shadow| Fault::load(shadow, to))
    }

    /// Replaces what a shadow holds.
    pub(super) fn remember(&mut self, of: Shadowed, fault: Option<Fault>, to: &mut Builder) {
        self.round.shadowed.iter_mut().for_each(|known| known.extend(fault.map(|_| of)));
        let Some([has_failed, details]) = self.shadow(of, to) else { return };
        let no = to.given(Expression::Literal(naga::Literal::Bool(false)));
        to.store(has_failed, fault.map_or(no, |fault| fault.has_failed));
        fault.into_iter().for_each(|fault| to.store(details, fault.details));
    }

    /// Puts a fault in a shadow, unless that holds an earlier one.
    pub(super) fn add(&mut self, of: Shadowed, fault: Option<Fault>, to: &mut Builder) {
        if fault.is_some() {
            let first = Fault::first([self.recall(of, to), fault], to);
            self.remember(of, first, to);
        }
    }

    /// Makes faults count, as something is about to depend on them.
    pub(super) fn report(&mut self, faults: impl IntoIterator<Item = Option<Fault>>, to: &mut Builder) {
        if self.settings.reports {
            let fault = Fault::first(faults, to);
            self.reports += usize::from(fault.is_some());
            self.add(Shadowed::Invocation, fault, to);
        }
    }
}
