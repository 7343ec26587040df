//! Reductions, scans, compaction and sorting, of `f32`, `i32` and `u32`.
//!
//! They all see their values as words, and are made of passes over arrays of those. `arrays.rs` brings each piece of an
//! array to a kernel, from the host or from the device, so that the passes need not know where it is.

mod arrays;
mod builders;
#[cfg(feature = "cpu")]
mod cpu;
mod kernels;
mod operation;
mod output;
mod partition;
mod passes;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
mod scalar;
#[cfg(test)]
mod tests;
mod unstarted;
#[cfg(test)]
pub(crate) mod variants;

pub(super) use arrays::PrimitiveBuffers;
pub use builders::{Compact, Reduce, Scan, Sort, SortPairs};
pub(super) use planner::add_to_chain;
pub(crate) use problem::Problem;
#[cfg(feature = "server")]
pub(crate) use problem::{Each, Function, Spec};
pub use scalar::Scalar;
#[cfg(feature = "server")]
pub(crate) use unstarted::Unstarted;
