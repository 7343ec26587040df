//! What a job's driver and its device share: their messages, and the job's running record.

mod inbox;
mod messages;
mod priority;
mod report;
mod status;
mod steering;
mod watchers;
mod worker;

pub(crate) use inbox::{Inbox, InboxReceiver};
pub(crate) use messages::{Answer, Delivery, Event, JobChannel, JobRequest, Readback};
pub use priority::Priority;
pub use report::{Progress, Report, Timing};
pub(crate) use status::{Proved, Status};
pub(crate) use steering::Request;
pub(crate) use watchers::Watchers;
#[cfg(feature = "server")]
pub(crate) use worker::Closure;
pub(crate) use worker::{WeakWorkerThread, WorkerThread};
