//! Walks over every statement of a module.

use naga::{Barrier, Module, Statement};

fn for_each(module: &mut Module, mut visit: impl FnMut(&mut Statement)) {
    let functions = module.functions.iter_mut().map(|(_, function)| function);
    let entries = module.entry_points.iter_mut().map(|entry| &mut entry.function);
    let mut blocks: Vec<_> = functions.chain(entries).map(|function| &mut function.body).collect();
    while let Some(block) = blocks.pop() {
        for statement in block.iter_mut() {
            visit(statement);
            match statement {
                Statement::Block(inner) => blocks.push(inner),
                Statement::If { accept, reject, .. } => blocks.extend([accept, reject]),
                Statement::Loop { body, continuing, .. } => blocks.extend([body, continuing]),
                Statement::Switch { cases, .. } => blocks.extend(cases.iter_mut().map(|case| &mut case.body)),
                _ => {}
            }
        }
    }
}

pub(super) fn contains(module: &mut Module, wanted: fn(&Statement) -> bool) -> bool {
    let mut is_found = false;
    for_each(module, |statement| is_found |= wanted(statement));
    is_found
}

/// In SPIR-V, naga's `subgroupBarrier` orders no memory that Vulkan knows of. With both flags it orders workgroup
/// memory, as it does on Metal, and still waits only for the subgroup.
pub(super) fn mend_subgroup_barriers(module: &mut Module) {
    for_each(module, |statement| {
        if let Statement::ControlBarrier(flags @ Barrier::SUB_GROUP) = statement {
            flags.insert(Barrier::WORK_GROUP);
        }
    });
}
