//! Leaves each function one `return`, at its end.
//!
//! FXC takes whatever follows an early `return` in a called function for non-uniform, even under a uniform
//! condition, and then refuses any barrier that depends on it. It also runs on after a `return` from a `switch` in a loop, and so
//! gives wrong results. It follows a flag correctly.

use naga::{
    Block, Expression, Function, Handle, Literal, LocalVariable, Module, Scalar, Span, Statement, Type,
    TypeInner,
};

use super::builder::{Builder, Value};
use crate::kernel::statements::{all_in, blocks_in, for_each_in, functions, inner_blocks};

/// Each early `return` nests the rest of its block in one more `if`, and FXC allows 64 levels. A function with more
/// than this, such as a table written as a run of `if`s, is left as it is, unless it returns from a `switch`.
const MAX_RETURNS: usize = 24;

pub(in crate::kernel) fn remove_early_returns(module: &mut Module, has_barriers: bool) {
    let flag =
        module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::BOOL) }, Span::UNDEFINED);
    for function in functions(module) {
        let is_return = |statement: &Statement| matches!(statement, Statement::Return { .. });
        let mut count = 0;
        for_each_in(&mut function.body, |statement| count += usize::from(is_return(statement)));
        let early = count - usize::from(function.body.last().is_some_and(is_return));
        let has_inside = |statement: &Statement, is_wanted: &dyn Fn(&Statement) -> bool| {
            blocks_in(statement).into_iter().any(|block| all_in(block).any(is_wanted))
        };
        let is_a_switch_that_returns =
            |own: &Statement| matches!(own, Statement::Switch { .. }) && has_inside(own, &is_return);
        // The loop may be in a caller, as FXC inlines every call.
        if has_barriers && (1..=MAX_RETURNS).contains(&early)
            || all_in(&function.body).any(is_a_switch_that_returns)
        {
            rewrite(function, flag);
        }
    }
}

fn rewrite(function: &mut Function, flag: Handle<Type>) {
    let mut body = Builder::new(&mut function.expressions);
    let mut local = |name: &str, ty| {
        let variable = LocalVariable { name: Some(name.into()), ty, init: None };
        body.given(Expression::LocalVariable(function.local_variables.append(variable, Span::UNDEFINED)))
    };
    let exit = Exit {
        has_returned: local("has_returned", flag),
        result: function.result.as_ref().map(|result| local("result", result.ty)),
    };
    exit.copy(&mut std::mem::take(&mut function.body), &mut body, false);
    let value = exit.result.map(|result| body.load(result));
    body.push(Statement::Return { value });
    function.body = body.block;
}

/// The variables that stand in for a function's returns.
struct Exit {
    has_returned: Value,
    result: Option<Value>,
}

impl Exit {
    /// Moves the statements of a block to `to`, and says whether one of them may return. Inside a loop or a `switch`
    /// the rest is skipped by a `break`, and elsewhere by an `if`.
    fn copy(&self, from: &mut Block, to: &mut Builder, can_break: bool) -> bool {
        self.copy_rest(&mut std::mem::take(from).span_into_iter(), to, can_break)
    }

    fn copy_rest(
        &self,
        rest: &mut dyn Iterator<Item = (Statement, Span)>,
        to: &mut Builder,
        can_break: bool,
    ) -> bool {
        let mut may_return = false;
        while let Some((statement, span)) = rest.next() {
            if self.copy_one(statement, span, to, can_break) {
                may_return = true;
                if !can_break {
                    self.unless_returned(rest, to);
                    break;
                }
            }
        }
        may_return
    }

    fn copy_one(&self, mut statement: Statement, span: Span, to: &mut Builder, can_break: bool) -> bool {
        if let Statement::Return { value } = statement {
            self.result.zip(value).into_iter().for_each(|(result, value)| to.store(result, value));
            let yes = to.given(Expression::Literal(Literal::Bool(true)));
            to.store(self.has_returned, yes);
            if can_break {
                to.push(Statement::Break);
            }
            return true;
        }
        let catches_breaks = matches!(statement, Statement::Loop { .. } | Statement::Switch { .. });
        let mut may_return = false;
        for block in inner_blocks(&mut statement) {
            *block = to.nested(|inner| may_return |= self.copy(block, inner, can_break || catches_breaks));
        }
        to.block.push(statement, span);
        if may_return && catches_breaks && can_break {
            let has_returned = to.load(self.has_returned);
            to.when(has_returned, |inner| inner.push(Statement::Break));
        }
        may_return
    }

    fn unless_returned(&self, rest: &mut dyn Iterator<Item = (Statement, Span)>, to: &mut Builder) {
        let accept = to.nested(|inner| _ = self.copy_rest(rest, inner, false));
        if !accept.is_empty() {
            let has_returned = to.load(self.has_returned);
            let condition = to.not(has_returned);
            to.push(Statement::If { condition, accept, reject: Block::new() });
        }
    }
}
