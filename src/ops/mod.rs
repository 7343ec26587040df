//! Operations. Each checks its input and builds a plan, and knows nothing of wgpu, threads or clocks.

pub(crate) mod burn;
mod chain;
pub(crate) mod dsp;
#[cfg(test)]
mod example;
pub(crate) mod matching;
pub(crate) mod matmul;
mod optional;
pub(crate) mod primitives;
pub(crate) mod spmv;
mod textures;
mod transfer;
mod unroll;

pub use burn::Burn;
#[cfg(feature = "server")]
pub(crate) use chain::BoundPart;
pub use chain::{
    Binding, BufferPart, Call, Chain, Declaration, EntryPoint, Instance, Kernel, Outputs, Procedure,
    Requirements, SavedState, Stage, TextureDeclaration, Twin, UnsuspendedLoop,
};
pub use matching::{Component, Descriptors, Match, MatchPart, Matches, Metric, Nearest};
pub use matmul::{Matmul, MatrixPart, Precision};
pub use primitives::{Compact, Reduce, Scalar, Scan, Sort, SortPairs};
pub use spmv::{SparseMatrix, Spmv, SpmvKernel};
