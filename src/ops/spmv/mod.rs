//! y = alpha A x + beta y for a sparse A, in f32, at any size.

mod builder;
#[cfg(feature = "cpu")]
mod cpu;
mod csr;
mod diagonals;
mod kernels;
mod matrix;
mod operation;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
#[cfg(test)]
mod tests;
mod tiling;
#[cfg(test)]
pub(crate) mod variants;

pub use builder::Spmv;
pub use kernels::SpmvKernel;
pub use matrix::SparseMatrix;
pub(super) use planner::SparseBuffers;
pub(super) use problem::Problem;
