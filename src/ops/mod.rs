//! Operations. Each checks its input and builds a plan, and knows nothing of wgpu, threads or clocks.

mod chain;
mod matmul;
mod transfer;
mod workshop;

pub use chain::{Chain, Declaration, EntryPoint, Kernel, Outputs, Partial, Stage};
pub use matmul::{Matmul, MatrixPart};
pub(crate) use workshop::Workshop;
