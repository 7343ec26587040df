//! Passes a copy where a call takes a pointer to a part of a variable, and stores it back afterwards.
//!
//! SPIR-V allows only a whole variable there, and naga's writer panics at anything else. WGSL forbids a function to reach
//! the same memory in two ways if it writes it, so the function cannot tell the difference.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{
    AddressSpace, Block, Expression, Function, GlobalVariable, Handle, LocalVariable, Module, Span,
    Statement, Type, TypeInner,
};

use super::builder::Builder;
use crate::kernel::statements::{all_in, inner_blocks};

fn is_part(
    function: &Function,
    info: &FunctionInfo,
    types: &naga::UniqueArena<Type>,
    value: Handle<Expression>,
) -> bool {
    matches!(function.expressions[value], Expression::Access { .. } | Expression::AccessIndex { .. })
        && info[value].ty.inner_with(types).pointer_space().is_some()
}

pub(in crate::kernel) fn copy_pointer_arguments(module: &mut Module, info: &ModuleInfo) {
    let parameters: Vec<Vec<_>> = module
        .functions
        .iter()
        .map(|(_, function)| function.arguments.iter().map(|own| own.ty).collect())
        .collect();
    let Module { functions, global_variables, types, .. } = module;
    for (handle, function) in functions.iter_mut() {
        let calls = all_in(&function.body).filter_map(|statement| match statement {
            Statement::Call { arguments, .. } => Some(arguments),
            _ => None,
        });
        let parts: Vec<_> =
            calls.flatten().copied().filter(|&own| is_part(function, &info[handle], types, own)).collect();
        if parts.is_empty() {
            continue;
        }
        let Function { body, expressions, local_variables, .. } = function;
        let mut variable = |callee: Handle<Function>, at: usize| match types[parameters[callee.index()][at]]
            .inner
        {
            TypeInner::Pointer { base: ty, space: space @ AddressSpace::Private } => {
                let memory_decorations = Default::default();
                let copy =
                    GlobalVariable { name: None, space, binding: None, ty, init: None, memory_decorations };
                Expression::GlobalVariable(global_variables.append(copy, Span::UNDEFINED))
            }
            TypeInner::Pointer { base: ty, .. } => Expression::LocalVariable(
                local_variables.append(LocalVariable { name: None, ty, init: None }, Span::UNDEFINED),
            ),
            _ => unreachable!("a pointer is passed only for a pointer"),
        };
        let mut to = Builder::new(expressions);
        rewrite(body, &parts, &mut variable, &mut to);
        *body = to.block;
    }
}

/// `variable` makes a new variable for an argument of a function.
fn rewrite(
    block: &mut Block,
    parts: &[Handle<Expression>],
    variable: &mut impl FnMut(Handle<Function>, usize) -> Expression,
    to: &mut Builder,
) {
    for (mut statement, span) in std::mem::take(block).span_into_iter() {
        for inner in inner_blocks(&mut statement) {
            *inner = to.nested(|to| rewrite(inner, parts, variable, to));
        }
        let mut copies = Vec::new();
        if let Statement::Call { function, arguments, .. } = &mut statement {
            for (at, argument) in arguments.iter_mut().enumerate().filter(|(_, own)| parts.contains(own)) {
                let (copy, value) = (to.given(variable(*function, at)), to.load(*argument));
                to.store(copy, value);
                copies.push((std::mem::replace(argument, copy), copy));
            }
        }
        to.block.push(statement, span);
        for (part, copy) in copies {
            let value = to.load(copy);
            to.store(part, value);
        }
    }
}
