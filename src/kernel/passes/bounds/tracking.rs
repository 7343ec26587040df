//! Follows a read's fault through the values that come from it.

use super::Copier;
use super::fault::{Fault, Shadowed, Version};
use crate::AccessKind;
use crate::kernel::passes::builder::{Builder, Value};
use naga::{BinaryOperator, Expression, LocalVariable, Span};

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

    /// Pointers to the two halves of a shadow, if it needs one.
    pub(super) fn shadow(&mut self, of: Shadowed, to: &mut Builder) -> Option<[Value; 2]> {
        let is_moot =
            self.version == Version::Plain && !matches!(of, Shadowed::Invocation | Shadowed::Address(..));
        if is_moot
            || of != Shadowed::Invocation
                && self.round.shadowed.as_ref().is_some_and(|known| !known.contains(&of))
        {
            return None;
        }
        let types = self.round.types;
        let flags = if self.parts_of(of).is_some() { types.u32 } else { types.bool };
        let Shadowed::Local(..) = of else { return Some(self.round.global_shadow(of, flags, to)) };
        let variables = *self.local_shadows.entry(of).or_insert_with(|| {
            [("has_failed", flags), ("fault", types.vec2u)].map(|(name, ty)| {
                self.locals.append(LocalVariable { name: Some(name.into()), ty, init: None }, Span::UNDEFINED)
            })
        });
        Some(variables.map(|variable| to.given(Expression::LocalVariable(variable))))
    }

    /// The same, for a shadow that is about to be given a fault or none.
    pub(super) fn shadow_for(
        &mut self,
        of: Shadowed,
        fault: Option<Fault>,
        to: &mut Builder,
    ) -> Option<[Value; 2]> {
        self.round.shadowed.iter_mut().for_each(|known| known.extend(fault.map(|_| of)));
        self.shadow(of, to).inspect(|_| self.shadow_stores += 1)
    }

    /// Notes a read that has just been checked.
    pub(super) fn note_read(&mut self, fault: Option<Fault>, to: &mut Builder) {
        let fault = fault.filter(|_| self.settings.splits_loops);
        if let Some((fault, [has_failed, _])) =
            fault.and_then(|own| Some((own, self.shadow_for(Shadowed::AnyRead, fault, to)?)))
        {
            let before = to.load(has_failed);
            let now = to.binary(before, BinaryOperator::LogicalOr, fault.has_failed);
            to.store(has_failed, now);
        }
    }

    pub(super) fn recall(&mut self, of: Shadowed, to: &mut Builder) -> Option<Fault> {
        self.shadow(of, to).map(|shadow| Fault::load(shadow, to))
    }

    /// Replaces what a shadow holds.
    pub(super) fn remember(&mut self, of: Shadowed, fault: Option<Fault>, to: &mut Builder) {
        let Some([has_failed, details]) = self.shadow_for(of, fault, to) else { return };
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
