//! Walks over the functions and the statements of a module.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{Block, Function, Module, Statement, Type, UniqueArena};

/// The entry points come last.
pub(super) fn functions(module: &mut Module) -> impl Iterator<Item = &mut Function> {
    let entries = module.entry_points.iter_mut().map(|entry| &mut entry.function);
    module.functions.iter_mut().map(|(_, function)| function).chain(entries)
}

/// The functions of a module with one entry point, which comes last, each with the types of its expressions.
pub(super) fn typed_functions<'a>(
    module: &'a Module,
    info: &'a ModuleInfo,
) -> impl Iterator<Item = (&'a Function, &'a FunctionInfo)> {
    let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
    functions.chain([(&module.entry_points[0].function, info.get_entry_point(0))])
}

/// Lets `rewrite` change each function. It also gets the types that the function's expressions had before.
pub(super) fn rewrite_functions(
    module: &mut Module,
    info: &ModuleInfo,
    rewrite: impl Fn(&mut Function, &FunctionInfo, &UniqueArena<Type>),
) {
    for (handle, function) in module.functions.iter_mut() {
        rewrite(function, &info[handle], &module.types);
    }
    for (at, entry) in module.entry_points.iter_mut().enumerate() {
        rewrite(&mut entry.function, info.get_entry_point(at), &module.types);
    }
}

/// The blocks directly inside a statement.
pub(super) fn inner_blocks(statement: &mut Statement) -> Vec<&mut Block> {
    match statement {
        Statement::Block(inner) => vec![inner],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter_mut().map(|case| &mut case.body).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn blocks_in(statement: &Statement) -> Vec<&Block> {
    match statement {
        Statement::Block(inner) => vec![inner],
        Statement::If { accept, reject, .. } => vec![accept, reject],
        Statement::Loop { body, continuing, .. } => vec![body, continuing],
        Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
        _ => Vec::new(),
    }
}

/// Visits the statements of a block and of all the blocks inside it, in no particular order.
pub(super) fn for_each_in(block: &mut Block, mut visit: impl FnMut(&mut Statement)) {
    let mut blocks = vec![block];
    while let Some(block) = blocks.pop() {
        for statement in block.iter_mut() {
            visit(statement);
            blocks.extend(inner_blocks(statement));
        }
    }
}

pub(super) fn for_each(module: &mut Module, mut visit: impl FnMut(&mut Statement)) {
    functions(module).for_each(|function| for_each_in(&mut function.body, &mut visit));
}

pub(super) fn contains(module: &mut Module, wanted: fn(&Statement) -> bool) -> bool {
    let mut is_found = false;
    for_each(module, |statement| is_found |= wanted(statement));
    is_found
}

/// The statements of a block and of all the blocks inside it, in no particular order.
pub(super) fn all_in(block: &Block) -> impl Iterator<Item = &Statement> {
    let mut blocks = vec![block.iter()];
    std::iter::from_fn(move || {
        loop {
            let Some(statement) = blocks.last_mut()?.next() else {
                blocks.pop();
                continue;
            };
            match statement {
                Statement::Block(inner) => blocks.push(inner.iter()),
                Statement::If { accept: one, reject: other, .. }
                | Statement::Loop { body: one, continuing: other, .. } => {
                    blocks.extend([one.iter(), other.iter()])
                }
                Statement::Switch { cases, .. } => blocks.extend(cases.iter().map(|case| case.body.iter())),
                _ => {}
            }
            return Some(statement);
        }
    })
}
