//! A running plan, seen from the host: the caller's handles, and the operation's side.

mod control;
mod handle;
mod operation;

pub use control::Control;
pub use handle::Job;
pub(crate) use handle::{EngineHandle, Shared};
pub(crate) use operation::{Demand, Operation, Reach, Served, Turn};
