//! What a job's host side and its device share: their messages, and the job's running record.

mod inbox;
mod lane;
mod messages;
mod priority;
mod report;
mod status;
mod steering;

pub(crate) use inbox::{Inbox, Mail};
#[cfg(feature = "server")]
pub(crate) use lane::Chore;
pub(crate) use lane::{Lane, WeakLane};
pub(crate) use messages::{Delivery, Errand, Event, Link, Post, Readback, Request, Staging};
pub use priority::Priority;
pub use report::{Progress, Report, Timing};
pub(crate) use status::{Proved, Status};
