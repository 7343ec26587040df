//! Runs compute shaders of any length without a GPU timeout (TDR on Windows, the watchdog on macOS) or a lost device.
//!
//! An [`Engine`] cuts each job into short submissions, checks that each one ran, and recovers if the device is lost. A [`Kernel`] is your own
//! WGSL, unchanged, and a [`Chain`] binds buffers to it and runs it on a grid of any size.
//!
//! ```
//! use gpuslice::{Engine, Kernel};
//!
//! let kernel = Kernel::new("square.wgsl", "
//!     @group(0) @binding(0) var<storage, read_write> x: array<f32>;
//!     @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= x[id.x]; }
//! ")?;
//! let mut outputs = Engine::new()?.chain().in_out("x", &[2.0_f32, 3.0]).stage(kernel.count([2])).run()?;
//! assert_eq!(outputs.take::<f32>("x")?, [4.0, 9.0]);
//! # Ok::<(), gpuslice::Error>(())
//! ```
//!
//! `run` blocks and can borrow its input. `spawn` takes owned or shared input and returns a [`Job`], which you can await, watch, pause and cancel.
//!
//! | To | Start from |
//! |---|---|
//! | multiply matrices | [`Engine::matmul`] |
//! | find nearest neighbours | [`Engine::nearest`] |
//! | multiply by a sparse matrix | [`Engine::spmv`] |
//! | reduce, scan or sort | [`Engine::sum`], [`Engine::scan`], [`Engine::sort`] |
//! | run your own WGSL | [`Kernel`], [`Engine::chain`] |
//! | filter audio, or keep a state between calls | [`Procedure`] |
//!
//! | Feature | Adds |
//! |---|---|
//! | `cpu` | the operations on the CPU, for [`DeviceChoice::Cpu`] and [`DeviceChoice::All`] |
//! | `wgpu30` | the module `wgpu30`: an engine on your application's device |
//! | `stream` | `Stream`: a procedure behind an audio callback |
//! | `server` | `Server`, and `Engine::connect` for its clients |
//! | `formats` | the module `formats`: arrays, matrices and sound in files |
//! | `naga-oil`, `wesl`, both defaults | those two preprocessors, for `Composer` |
//! | `futures`, a default | partial results and progress as a `futures_core::Stream` |
//! | `ndarray`, `nalgebra`, `faer`, `sprs` | conversions from and to the matrices of those crates |
//! | `cli`, a default | the `gpuslice` command, with `cpu`, `server` and `formats` |

/// For the helpers that the unit tests share with `tests/`.
#[cfg(test)]
extern crate self as gpuslice;

mod channel;
mod checkpoint;
#[cfg(feature = "server")]
mod client;
#[cfg(feature = "formats")]
mod compose;
mod cpu;
mod data;
mod device;
mod disk_cache;
mod engine;
mod error;
mod fault;
#[cfg(feature = "formats")]
pub mod formats;
mod gpu;
mod job;
mod kernel;
mod memo;
mod monitor;
mod ops;
mod out_of_bounds;
mod plan;
#[cfg(test)]
mod portability;
#[cfg(feature = "server")]
mod protocol;
mod scheduler;
#[cfg(feature = "server")]
mod server;
mod splitter;
#[cfg(feature = "stream")]
mod stream;
mod texture;
mod util;
#[cfg(feature = "wgpu30")]
pub mod wgpu30;

pub use channel::{Priority, Progress, Report, Timing};
pub use checkpoint::Checkpoint;
#[cfg(feature = "formats")]
pub use compose::Composer;
pub use data::{Buffer, Data, Matrix, MatrixView, MatrixViewMut, Sampler, Texture};
pub use device::{Backend, DeviceChoice, DeviceInfo, DeviceKind, Limits, Watchdog};
pub use engine::{Engine, EngineBuilder, WhenFull, devices};
#[doc(hidden)]
pub use error::printable;
pub use error::{Error, ErrorKind, Result};
pub use fault::Fault;
pub use half::f16;
pub use job::{Control, Job, VectorPart};
pub use kernel::Value;
pub use monitor::{Load, Trace};
pub use ops::{
    Binding, BufferPart, Burn, Call, Chain, Compact, Component, Declaration, Descriptors, EntryPoint,
    Instance, Kernel, Match, MatchPart, Matches, Matmul, MatrixPart, Metric, Nearest, Outputs, Precision,
    Procedure, Reduce, Requirements, SavedState, Scalar, Scan, Sort, SortPairs, SparseMatrix, Spmv,
    SpmvKernel, Stage, TextureDeclaration, Twin, UnsuspendedLoop,
};
pub use out_of_bounds::{AccessKind, OutOfBounds, OutOfBoundsAccess};
#[cfg(feature = "server")]
pub use server::{Server, ServerBuilder};
#[cfg(feature = "stream")]
pub use stream::{LateBlocks, Stream, StreamBuilder};
pub use texture::{
    AddressMode, CompareFunction, FilterMode, SamplerDescriptor, TextureDescriptor, TextureDimension,
    TextureFormat,
};

#[cfg(all(
    doctest,
    feature = "cli",
    feature = "futures",
    feature = "stream",
    feature = "wgpu30",
    feature = "ndarray",
    feature = "nalgebra"
))]
mod manual;

/// For `.fuzz/`.
#[cfg(fuzzing)]
pub fn decode_requests(bytes: &[u8]) -> usize {
    protocol::decode(bytes).len()
}
