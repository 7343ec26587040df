//! Hides from FXC where the left side of an integer `/` or `%` comes from.
//!
//! FXC turns a division by a power of two into a shift, and merges that with a mask and a shift before it into one bit field.
//! It can forget to narrow the field, so that `x % 128 / 4 / 2` gives `x / 8 % 32`. It does not see through two calls of
//! `reverseBits`, and it can still compute them for a constant, which the index of a store to a vector must be.

use naga::BinaryOperator::{Divide, Modulo};
use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Expression, Function, MathFunction, Module, Range, Scalar, Statement, Type, UniqueArena};

use super::builder::Value;
use crate::kernel::operands;
use crate::kernel::statements::{for_each_in, rewrite_functions};

/// `info` must be that of the module as it is now.
pub(in crate::kernel) fn hide_dividends(module: &mut Module, info: &ModuleInfo) {
    rewrite_functions(module, info, rewrite);
}

/// An expression must come after its operands, so all of them are copied to make room for the new ones.
fn rewrite(function: &mut Function, info: &FunctionInfo, types: &UniqueArena<Type>) {
    // For each old expression, the first and the last of those that replace it.
    let mut copies: Vec<[Value; 2]> = Vec::new();
    for (old, mut expression, span) in function.expressions.take().drain() {
        operands::of_expression(&mut expression).into_iter().for_each(|own| *own = copies[own.index()][1]);
        let mut first = None;
        if let Expression::Binary { op: Divide | Modulo, left, .. } = &mut expression
            && matches!(info[old].ty.inner_with(types).scalar(), Some(Scalar::U32 | Scalar::I32))
        {
            for _ in 0..2 {
                let fun = MathFunction::ReverseBits;
                let reversed = Expression::Math { fun, arg: *left, arg1: None, arg2: None, arg3: None };
                *left = function.expressions.append(reversed, span);
                first.get_or_insert(*left);
            }
        }
        let last = function.expressions.append(expression, span);
        copies.push([first.unwrap_or(last), last]);
    }

    let renumber = |value: &mut Value| *value = copies[value.index()][1];
    for_each_in(&mut function.body, |statement| match statement {
        Statement::Emit(range) => {
            if let Some((first, last)) = range.first_and_last() {
                *range = Range::new_from_bounds(copies[first.index()][0], copies[last.index()][1]);
            }
        }
        Statement::Loop { break_if, .. } => break_if.iter_mut().for_each(renumber),
        _ => {
            let (read, result) = operands::of_statement(statement);
            read.into_iter().chain(result).for_each(renumber);
        }
    });
    function.local_variables.iter_mut().flat_map(|(_, local)| &mut local.init).for_each(renumber);
    let names = std::mem::take(&mut function.named_expressions);
    function
        .named_expressions
        .extend(names.into_iter().map(|(value, name)| (copies[value.index()][1], name)));
}
