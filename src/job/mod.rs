//! A running plan, seen from the host: the caller's handles, and the operation's side.

mod control;
mod handle;
mod host;

pub use control::Control;
pub use handle::Job;
pub(crate) use handle::{Home, Shared};
pub(crate) use host::{Demand, Host, Reach, Served, Turn};
