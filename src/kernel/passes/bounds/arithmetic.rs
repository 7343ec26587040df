//! Finds the functions that only compute. Their callers pass faults around them, which keeps a kernel of many small
//! functions quick to compile.

use std::collections::{BTreeSet, HashMap};

use naga::valid::FunctionInfo;
use naga::{AddressSpace, Expression, Function, Module, ScalarKind, Statement};

use crate::kernel::handles::is_handle;
use crate::kernel::operands;

/// The arguments that a function's result depends on, if it has no branch, no variable, no index to check and no way to
/// discard a value. `earlier` has the same for the functions before it.
pub(super) fn arguments_of_result(
    module: &Module,
    function: &Function,
    info: &FunctionInfo,
    earlier: &[Option<BTreeSet<u32>>],
) -> Option<BTreeSet<u32>> {
    let inner = |value: naga::Handle<Expression>| info[value].ty.inner_with(&module.types);
    let mut given = HashMap::new();
    let mut returned = None;
    for statement in function.body.iter() {
        match statement {
            Statement::Emit(_) => {}
            Statement::Return { value } => returned = *value,
            Statement::Call { function: callee, arguments, result } => {
                let passed_on = earlier[callee.index()].as_ref()?.iter().map(|&at| arguments[at as usize]);
                given.insert((*result)?, passed_on.collect::<Vec<_>>());
            }
            _ => return None,
        }
    }
    let mut sources: Vec<BTreeSet<u32>> = Vec::new();
    for (value, expression) in function.expressions.iter() {
        let mut own = BTreeSet::new();
        match *expression {
            Expression::GlobalVariable(global)
                if module.global_variables[global].space == AddressSpace::Uniform => {}
            Expression::FunctionArgument(at)
                if inner(value).pointer_space().is_none() && !is_handle(inner(value)) =>
            {
                _ = own.insert(at)
            }
            Expression::GlobalVariable(_)
            | Expression::FunctionArgument(_)
            | Expression::LocalVariable(_)
            | Expression::Access { .. }
            | Expression::Select { .. } => return None,
            Expression::AccessIndex { base, .. }
                if matches!(function.expressions[base], Expression::Compose { .. }) =>
            {
                return None;
            }
            Expression::Binary { left, .. } if inner(left).scalar_kind() == Some(ScalarKind::Bool) => {
                return None;
            }
            _ => {}
        }
        for operand in given.remove(&value).unwrap_or_else(|| operands::listed(expression)) {
            own.extend(sources.get(operand.index())?);
        }
        sources.push(own);
    }
    Some(sources.swap_remove(returned?.index()))
}
