//! A running plan, seen from the host: its handle, its progress, and the copying that it needs done.

mod control;
mod handle;
mod host;
mod inbox;
mod lane;
mod link;
mod priority;
mod report;
mod status;
mod steering;

pub use control::Control;
pub use handle::Job;
pub(crate) use handle::{Home, Shared};
pub(crate) use host::{Demand, Host, Reach, Served, Turn};
pub(crate) use inbox::{Inbox, Mail};
pub(crate) use lane::Lane;
pub(crate) use link::{Delivery, Errand, Event, Link, Post, Readback, Request, Staging};
pub use priority::Priority;
pub use report::{Progress, Report, Timing};
pub(crate) use status::{Proved, Status};
