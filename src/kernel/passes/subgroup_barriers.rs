//! In SPIR-V, naga's `subgroupBarrier` orders no memory that Vulkan knows of. With both flags it orders workgroup
//! memory, as it does on Metal, and still waits only for the subgroup.

use naga::{Barrier, Module, Statement};

use crate::kernel::statements::for_each;

pub(in crate::kernel) fn mend_subgroup_barriers(module: &mut Module) {
    for_each(module, |statement| {
        if let Statement::ControlBarrier(flags @ Barrier::SUB_GROUP) = statement {
            flags.insert(Barrier::WORK_GROUP);
        }
    });
}
