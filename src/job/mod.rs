//! Runs an [`Operation`] as a job. The operation says how to compute blocks of its [`Output`], and the driver does the
//! rest: it records which blocks are finished, and from that record come partial results, progress, checkpoints,
//! replanning in less memory and moving to another device.

mod block_set;
mod checkpoint;
mod context;
mod control;
mod driver;
mod handle;
mod operation;
mod output;
mod planning;
mod results;
mod start;

pub(crate) use context::{PlanContext, PlanReason};
pub use control::Control;
pub use handle::Job;
#[cfg(feature = "server")]
pub(crate) use operation::Remote;
pub(crate) use operation::{Description, Operation};
pub use output::VectorPart;
pub(crate) use output::{NoOutput, Output, SavedAs};
pub(crate) use results::Results;
