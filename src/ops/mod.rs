//! Operations. Each checks its input and builds a plan, and knows nothing of wgpu, threads or clocks.

mod matmul;
mod transfer;

pub use matmul::{Matmul, MatrixPart};
