//! The rewrites of a kernel's naga module, one in each file. `build.rs` says which run, and in what order.

mod aliases;
mod bindings;
mod bounds;
mod builder;
mod dividends;
mod early_returns;
mod large_arrays;
mod link;
mod loop_bounds;
mod matrix_stores;
mod pointer_arguments;
mod slice;
mod subgroup_barriers;
mod suspend;
mod switches;
mod words;
mod workgroup_memory;

pub(super) use aliases::merge_aliases;
pub(super) use bindings::lay_out_bindings;
pub(crate) use bindings::{AppGroup, Resources};
pub(super) use bounds::{BoundsChecks, Checked};
pub(super) use dividends::hide_dividends;
pub(super) use early_returns::remove_early_returns;
pub(crate) use large_arrays::LargeArrays;
pub(super) use large_arrays::{copies_large_values, has_large_arrays, move_large_arrays};
pub(super) use loop_bounds::bound_loops;
pub(super) use matrix_stores::store_matrices_by_columns;
pub(super) use pointer_arguments::copy_pointer_arguments;
pub(super) use slice::{ENTRY, Pooled, Rewrite};
pub(super) use subgroup_barriers::mend_subgroup_barriers;
pub(super) use suspend::{Outline, Suspendable, Target};
pub(super) use switches::replace_switches;
pub(super) use workgroup_memory::zero_workgroup_memory;
