//! Finds the statements that only some of the invocations of a workgroup, or of a subgroup, may reach.
//!
//! The pass adds barriers, which all invocations must reach. Wherever the kernel has a barrier of its own, a valid kernel
//! is uniform, even if it branches on what it has read. Elsewhere a value is uniform only if that can be proved.

use std::collections::HashSet;

use naga::{
    AddressSpace, Binding, Block, BuiltIn, CollectiveOperation, Expression, Function, GatherMode, Handle,
    Module, Statement, StorageAccess, TypeInner,
};

use super::costs::Costs;
use crate::kernel::handles::HandleVariable;
use crate::kernel::operands::{listed, root};

type Value = Handle<Expression>;

/// The ways out of a statement that only some invocations may take.
#[derive(Clone, Copy, Default, PartialEq)]
struct Exits {
    breaks: bool,
    continues: bool,
    returns: bool,
}

/// The invocations that must come to a statement together.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Workgroup,
    /// Those that have returned from the entry point do not count.
    Subgroup {
        is_entry: bool,
    },
}

struct Analysis<'a> {
    scope: Scope,
    module: &'a Module,
    function: &'a Function,
    costs: &'a Costs<'a>,
    /// Whether it looks for what may differ, and not only for what follows from an invocation's id.
    is_strict: bool,
    /// Values, and the pointers that local variables are, which differ among invocations.
    varying: HashSet<Value>,
    divergent: HashSet<*const Statement>,
}

pub(super) fn divergent_statements(
    module: &Module,
    function: &Function,
    costs: &Costs,
    scope: Scope,
) -> HashSet<*const Statement> {
    let analyse = |is_strict| {
        let (varying, divergent) = Default::default();
        let mut analysis = Analysis { scope, module, function, costs, is_strict, varying, divergent };
        let mut known = None;
        while known.replace(analysis.size()) != Some(analysis.size()) {
            analysis.block(&function.body, false, false);
        }
        analysis.divergent
    };
    [false, true].into_iter().flat_map(analyse).collect()
}

impl Analysis<'_> {
    fn size(&self) -> usize {
        self.varying.len() + self.divergent.len()
    }

    fn is_an_id(&self, binding: &Option<Binding>) -> bool {
        use BuiltIn::{NumSubgroups, NumWorkGroups, SubgroupSize, WorkGroupId, WorkGroupSize};
        matches!(binding, Some(Binding::BuiltIn(own)) if ![NumSubgroups, NumWorkGroups, SubgroupSize, WorkGroupId, WorkGroupSize].contains(own))
            && (self.scope == Scope::Workgroup || *binding != Some(Binding::BuiltIn(BuiltIn::SubgroupId)))
    }

    fn varies(&self, value: Value) -> bool {
        match self.function.expressions[value] {
            Expression::FunctionArgument(at) => {
                let argument = &self.function.arguments[at as usize];
                self.is_an_id(&argument.binding) || self.is_strict && argument.binding.is_none()
            }
            Expression::GlobalVariable(global) => {
                let global = &self.module.global_variables[global];
                let is_constant =
                    [AddressSpace::Uniform, AddressSpace::Storage { access: StorageAccess::LOAD }]
                        .contains(&global.space)
                        || HandleVariable::of(self.module, global).is_some_and(|handle| !handle.is_written());
                self.is_strict && !is_constant
            }
            Expression::CallResult(_) | Expression::AtomicResult { .. } => self.is_strict,
            Expression::SubgroupBallotResult | Expression::SubgroupOperationResult { .. }
                if self.scope == Scope::Workgroup =>
            {
                self.is_strict
            }
            _ => {
                self.varying.contains(&value)
                    || self.variable(value).is_some_and(|local| self.varying.contains(&local))
            }
        }
    }

    /// One expression that stands for a local variable, if `pointer` is that variable.
    fn variable(&self, pointer: Value) -> Option<Value> {
        let variable @ Expression::LocalVariable(_) = &self.function.expressions[pointer] else {
            return None;
        };
        self.function.expressions.fetch_if(|other| other == variable)
    }

    fn emit(&mut self, value: Value) {
        let expressions = &self.function.expressions;
        let member = match expressions[value] {
            Expression::AccessIndex { base, index } => match expressions[base] {
                Expression::FunctionArgument(at) => {
                    match &self.module.types[self.function.arguments[at as usize].ty].inner {
                        TypeInner::Struct { members, .. } => members[index as usize].binding.clone(),
                        _ => None,
                    }
                }
                _ => None,
            },
            _ => None,
        };
        let varies = match expressions[value] {
            _ if member.is_some() => self.is_an_id(&member),
            Expression::ArrayLength(_) => false,
            ref other => listed(other).into_iter().any(|operand| self.varies(operand)),
        };
        self.varying.extend(varies.then_some(value));
    }

    fn store(&mut self, pointer: Value) {
        self.varying.extend(self.variable(root(&self.function.expressions, pointer)));
    }

    /// `barrier_follows` says that a barrier comes after the block, which its exits must not keep anyone from.
    fn block(&mut self, block: &Block, mut is_divergent: bool, barrier_follows: bool) -> Exits {
        let last_barrier = block.iter().rposition(|statement| self.costs.of(statement).has_barrier);
        let mut exits = Exits::default();
        for (at, statement) in block.iter().enumerate() {
            is_divergent &= !(self.is_strict && Some(at) <= last_barrier);
            let barrier_follows = barrier_follows || Some(at) < last_barrier;
            self.divergent.extend(is_divergent.then_some(statement as *const _));
            let own = self.statement(statement, is_divergent, barrier_follows);
            if !(self.is_strict && barrier_follows) {
                exits = exits.or(own);
                is_divergent |= own != Exits::default();
            }
        }
        exits
    }

    fn statement(&mut self, statement: &Statement, is_divergent: bool, barrier_follows: bool) -> Exits {
        let is_vouched_for = self.is_strict && self.costs.of(statement).has_barrier;
        let (none, barrier_follows) = (Exits::default(), barrier_follows && is_vouched_for);
        let splits_on = |own: &Self, value| is_divergent || own.varies(value) && !is_vouched_for;
        match *statement {
            Statement::Emit(ref range) => range.clone().for_each(|value| self.emit(value)),
            Statement::Store { pointer, value }
                if is_divergent || self.varies(value) || self.varies(pointer) =>
            {
                self.store(pointer)
            }
            Statement::Call { ref arguments, .. } if self.is_strict => {
                arguments.iter().for_each(|&argument| self.store(argument))
            }
            Statement::Break => return Exits { breaks: is_divergent, ..none },
            Statement::Continue => return Exits { continues: is_divergent, ..none },
            Statement::Return { .. } if self.scope != (Scope::Subgroup { is_entry: true }) => {
                return Exits { returns: is_divergent, ..none };
            }
            Statement::SubgroupCollectiveOperation { collective_op: CollectiveOperation::Reduce, .. }
            | Statement::SubgroupGather {
                mode: GatherMode::BroadcastFirst | GatherMode::Broadcast(_), ..
            } => {}
            Statement::SubgroupCollectiveOperation { result, .. }
            | Statement::SubgroupGather { result, .. }
                if self.is_strict =>
            {
                _ = self.varying.insert(result)
            }
            Statement::Block(ref inner) => return self.block(inner, is_divergent, barrier_follows),
            Statement::If { condition, ref accept, ref reject } => {
                let splits = splits_on(self, condition);
                return self.block(accept, splits, barrier_follows).or(self.block(
                    reject,
                    splits,
                    barrier_follows,
                ));
            }
            Statement::Switch { selector, ref cases } => {
                let splits = splits_on(self, selector);
                let exits = cases
                    .iter()
                    .fold(none, |all, case| all.or(self.block(&case.body, splits, barrier_follows)));
                return Exits { breaks: false, ..exits };
            }
            Statement::Loop { ref body, ref continuing, break_if } => {
                // A loop that some leave early is divergent from its start, which the next round of the analysis sees.
                let start = body.first().or(continuing.first()).map(|first| first as *const _);
                let splits = is_divergent || start.is_some_and(|start| self.divergent.contains(&start));
                let exits = self.block(body, splits, is_vouched_for).or(self.block(
                    continuing,
                    splits,
                    is_vouched_for,
                ));
                if exits != none || break_if.is_some_and(|last| splits_on(self, last)) {
                    self.divergent.extend(start);
                }
                return Exits { returns: exits.returns, ..none };
            }
            _ => {}
        }
        none
    }
}

impl Exits {
    fn or(self, other: Self) -> Self {
        Self {
            breaks: self.breaks || other.breaks,
            continues: self.continues || other.continues,
            returns: self.returns || other.returns,
        }
    }
}
