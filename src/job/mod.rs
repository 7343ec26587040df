//! A running plan, seen from the host: its handle, its progress, and the copying that it needs done.

mod control;
mod handle;
mod host;
mod lane;
mod link;
mod report;
mod status;

pub use control::Control;
pub use handle::Job;
pub(crate) use handle::Shared;
pub(crate) use host::{Host, Served, serve};
pub(crate) use lane::Lane;
pub(crate) use link::{Delivery, Errand, Event, Link, Readback, Request, Staging};
pub use report::{Progress, Report, Timing};
pub(crate) use status::{Proved, Status};
