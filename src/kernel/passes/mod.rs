//! The rewrites of a kernel's naga module, one in each file. `Program::build` says which run, and in what order.

mod aliases;
mod builder;
mod early_returns;
mod link;
mod matrix_stores;
mod slice;
mod subgroup_barriers;
mod workgroup_memory;

pub(super) use aliases::merge_aliases;
pub(super) use early_returns::remove_early_returns;
pub(super) use matrix_stores::store_matrices_by_columns;
pub(super) use slice::{ENTRY, Rewrite};
pub(super) use subgroup_barriers::mend_subgroup_barriers;
pub(super) use workgroup_memory::zero_workgroup_memory;
