//! Copies a statement: drops it if it writes out of bounds, and reports the faults of the values that it uses.

use naga::{BinaryOperator, Block, Expression, Function, Handle, Span, Statement, SwitchCase};

use super::fault::{Fault, Shadowed};
use super::textures::Texel;
use super::{Copied, Copier};
use crate::AccessKind;
use crate::kernel::operands;
use crate::kernel::passes::builder::{Builder, Value};

/// Whether a block ends by leaving the loop that it is in.
fn leaves(block: &Block) -> bool {
    match block.last() {
        Some(Statement::Block(inner)) => leaves(inner),
        last => matches!(last, Some(Statement::Break | Statement::Return { .. })),
    }
}

impl Copier<'_> {
    pub(super) fn block(&mut self, block: &Block, to: &mut Builder) {
        block.span_iter().for_each(|(statement, span)| self.statement(statement, *span, to));
    }

    fn nested(&mut self, block: &Block, to: &mut Builder) -> Block {
        to.nested(|inner| self.block(block, inner))
    }

    fn statement(&mut self, statement: &Statement, span: Span, to: &mut Builder) {
        let copy = match *statement {
            Statement::Emit(ref values) => {
                return values.clone().for_each(|value| self.expression(value, span, to));
            }
            Statement::Store { pointer, value } => return self.store(pointer, value, span, to),
            Statement::Call { function, ref arguments, result } => {
                return self.call(function, arguments, result, span, to);
            }
            Statement::Block(ref inner) => Statement::Block(self.nested(inner, to)),
            Statement::If { condition, ref accept, ref reject } => {
                let leaves_if = [(true, accept), (false, reject)].into_iter().find(|(_, arm)| leaves(arm));
                let condition = self.condition(condition, leaves_if.map(|(outcome, _)| outcome), to);
                Statement::If { condition, accept: self.nested(accept, to), reject: self.nested(reject, to) }
            }
            Statement::Switch { selector, ref cases } => {
                let selector = self.condition(selector, None, to);
                let case = |case: &SwitchCase| SwitchCase { body: self.nested(&case.body, to), ..*case };
                Statement::Switch { selector, cases: cases.iter().map(case).collect() }
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                return self.repeat(body, continuing, break_if, span, to);
            }
            Statement::Return { value: Some(value) } => {
                let value = self.copied(value, to);
                self.remember(Shadowed::Result(self.number), value.read, to);
                Statement::Return { value: Some(value.value) }
            }
            Statement::ImageStore { image, coordinate, array_index, .. }
            | Statement::ImageAtomic { image, coordinate, array_index, .. } => {
                let is_dropped = self.settings.drops_stores_past_layers
                    && matches!(statement, Statement::ImageStore { .. });
                let texel = Texel {
                    image,
                    coordinate,
                    array_index: array_index.filter(|_| !is_dropped),
                    level: None,
                    sample: None,
                };
                let is_inside = self.is_in_texture(texel, to);
                let faults: Vec<_> = [image, coordinate]
                    .into_iter()
                    .chain(array_index)
                    .map(|own| self.copied(own, to).read)
                    .collect();
                self.report(faults, to);
                // The other operands are copied out here, where later statements can use them too.
                operands::of_statement(&mut statement.clone())
                    .0
                    .into_iter()
                    .for_each(|own| _ = self.copied(*own, to));
                return to.when(is_inside, |inside| self.other(statement.clone(), span, inside));
            }
            _ => return self.other(statement.clone(), span, to),
        };
        to.block.push(copy, span);
    }

    /// A value that decides a branch. `leaves_if` is the outcome that leaves the loop, if one does.
    ///
    /// With barriers, invocations must not leave a loop just because they have a fault. But a search that has run off the
    /// end of its array can end, as the fault of a uniform condition is uniform too.
    pub(super) fn condition(&mut self, original: Value, leaves_if: Option<bool>, to: &mut Builder) -> Value {
        let Copied { value, read, .. } = self.copied(original, to);
        self.report([read], to);
        match read.zip(leaves_if).filter(|_| self.settings.has_barriers && self.loop_depth > 0) {
            Some((fault, true)) => to.binary(value, BinaryOperator::LogicalOr, fault.has_failed),
            Some((fault, false)) => {
                let is_sound = to.not(fault.has_failed);
                to.binary(value, BinaryOperator::LogicalAnd, is_sound)
            }
            None => value,
        }
    }

    fn store(&mut self, original: Value, stored: Value, span: Span, to: &mut Builder) {
        let (pointer, value) = (self.copied(original, to), self.copied(stored, to));
        let (write, expressions) =
            (self.of_kind(pointer.address, AccessKind::Write, to), &self.original.expressions);
        match self.variable(original) {
            Some(variable) => {
                self.report([pointer.read, write], to);
                self.set_variable(variable, original, stored, to);
            }
            None => {
                // `y[i] += 1` reads first, but is better told as a write.
                let is_update = matches!(expressions[stored], Expression::Binary { left, .. }
                    if expressions[left] == Expression::Load { pointer: original });
                let faults = if is_update {
                    [pointer.read, write, value.read]
                } else {
                    [pointer.read, value.read, write]
                };
                self.report(faults, to);
            }
        }
        push_unless(
            pointer.address,
            Statement::Store { pointer: pointer.value, value: value.value },
            span,
            to,
        );
    }

    fn call(
        &mut self,
        function: Handle<Function>,
        originals: &[Value],
        result: Option<Value>,
        span: Span,
        to: &mut Builder,
    ) {
        let (callee, mut arguments) = (function.index(), Vec::new());
        if let Some((used, result)) = self.arithmetic[callee].as_ref().zip(result) {
            let copies: Vec<_> = originals.iter().map(|&original| self.copied(original, to)).collect();
            let (arguments, value) =
                (copies.iter().map(|copy| copy.value).collect(), self.copied(result, to).value);
            to.block.push(Statement::Call { function, arguments, result: Some(value) }, span);
            let read = Fault::first(used.iter().map(|&at| copies[at as usize].read), to);
            self.copies.insert(result, Copied { value, read, address: None });
            return;
        }
        for (at, &original) in (0..).zip(originals) {
            let argument = self.copied(original, to);
            // The callee cannot tell which variable's shadow a pointer goes with.
            let pointee = self.in_variable(original, to);
            self.report([pointee], to);
            self.remember(Shadowed::Argument(callee, at), argument.read, to);
            self.remember(Shadowed::Address(callee, at), argument.address, to);
            arguments.push(argument.value);
        }
        self.reports += usize::from(self.round.may_report[callee]);
        let value = result.map(|result| self.copied(result, to).value);
        to.block.push(Statement::Call { function, arguments, result: value }, span);
        if let Some((result, value)) = result.zip(value) {
            let read = self.recall(Shadowed::Result(callee), to);
            self.copies.insert(result, Copied { value, read, address: None });
        }
    }

    /// An atomic, a subgroup operation, or any other statement without blocks. It uses all its operands.
    fn other(&mut self, mut statement: Statement, span: Span, to: &mut Builder) {
        let kind = match statement {
            Statement::Atomic { .. } | Statement::ImageAtomic { .. } => AccessKind::Atomic,
            Statement::CooperativeStore { .. } | Statement::ImageStore { .. } => AccessKind::Write,
            _ => AccessKind::Read,
        };
        let ((operands, result), mut faults, mut address) =
            (operands::of_statement(&mut statement), Vec::new(), None);
        for operand in operands {
            let copy = self.copied(*operand, to);
            (*operand, address) = (copy.value, address.or(copy.address));
            faults.push(copy.read);
        }
        let result = result.map(|result| {
            let value = self.copied(*result, to).value;
            (std::mem::replace(result, value), value)
        });
        faults.push(self.of_kind(address, kind, to));
        self.report(faults, to);
        // The other statements with pointers must be run by all invocations together.
        let (original, value) = match (
            address
                .filter(|_| kind == AccessKind::Atomic || matches!(statement, Statement::ImageStore { .. })),
            result,
        ) {
            (dropped_after, None) => return push_unless(dropped_after, statement, span, to),
            (Some(fault), Some((original, value))) => {
                let run = |inside: &mut Builder| {
                    inside.block.push(statement, span);
                    value
                };
                (original, self.unless_failed(fault, original, to, run))
            }
            (None, Some((original, value))) => {
                to.block.push(statement, span);
                (original, self.or_zero(original, value, address.filter(|_| !self.settings.reports), to))
            }
        };
        self.copies.insert(original, Copied { value, read: None, address: None });
    }
}

fn push_unless(fault: Option<Fault>, statement: Statement, span: Span, to: &mut Builder) {
    let Some(fault) = fault else { return to.block.push(statement, span) };
    let is_inside = to.not(fault.has_failed);
    to.when(is_inside, |inside| inside.block.push(statement, span));
}
