//! Turns each `switch` into a run of `if`s.
//!
//! FXC can fail with "argument pulled into unrelated predicate" at a `switch` under a condition in a loop, which is where
//! suspending puts all of a loop's code. A `switch` with only a default stays around the `if`s, so that `break` means the same.

use naga::BinaryOperator::{Equal, LogicalOr};
use naga::{Block, Expression, Literal, Module, Statement, SwitchCase, SwitchValue};

use super::builder::{Builder, Value};
use crate::kernel::statements::{for_each_in, functions};

pub(in crate::kernel) fn replace_switches(module: &mut Module) {
    for function in functions(module) {
        let to = &mut Builder::new(&mut function.expressions);
        for_each_in(&mut function.body, |statement| {
            if let Statement::Switch { selector, cases } = statement
                // WGSL falls through only from one selector of a case to the next.
                && cases.iter().all(|case| !case.fall_through || case.body.is_empty())
            {
                let body = to.nested(|to| write_ifs(*selector, std::mem::take(cases), to));
                *cases = vec![SwitchCase { value: SwitchValue::Default, body, fall_through: false }];
            }
        });
    }
}

fn write_ifs(selector: Value, mut cases: Vec<SwitchCase>, to: &mut Builder) {
    let mut default = Block::new();
    for group in cases.split_inclusive_mut(|case| !case.fall_through) {
        let mut body = group.last_mut().map(|case| std::mem::take(&mut case.body)).unwrap_or_default();
        let literal = |case: &SwitchCase| match case.value {
            SwitchValue::I32(value) => Some(Literal::I32(value)),
            SwitchValue::U32(value) => Some(Literal::U32(value)),
            SwitchValue::Default => None,
        };
        let Some(literals) = group.iter().map(literal).collect::<Option<Vec<_>>>() else {
            default = body;
            continue;
        };
        let mut condition = to.given(Expression::Literal(Literal::Bool(false)));
        for literal in literals {
            let value = to.given(Expression::Literal(literal));
            let matches = to.binary(selector, Equal, value);
            condition = to.binary(condition, LogicalOr, matches);
        }
        if !body.last().is_some_and(Statement::is_terminator) {
            body.push(Statement::Break, naga::Span::UNDEFINED);
        }
        to.push(Statement::If { condition, accept: body, reject: Block::new() });
    }
    to.block.extend_block(default);
}
