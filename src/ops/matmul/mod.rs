//! C = alpha A B + beta C, in f32, at any size.
//!
//! `builder.rs` is what the caller sees. It makes a `Problem` (`problem.rs`), which `operation.rs` hands to the driver.
//! `choice.rs` picks a kernel, `blocking.rs` the sizes of the pieces, and `planner.rs` turns those into a plan.

mod blocking;
mod builder;
mod choice;
mod cooperative;
#[cfg(feature = "cpu")]
mod cpu;
mod kernels;
mod operand;
mod operation;
mod output;
mod panels;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
#[cfg(test)]
mod tests;
#[cfg(test)]
pub(crate) mod variants;

pub use builder::Matmul;
pub(super) use operation::add_to_chain;
pub use output::MatrixPart;
#[cfg(feature = "formats")]
pub(crate) use output::copy_block;
pub use problem::Precision;
pub(super) use problem::Problem;
