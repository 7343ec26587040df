//! What a scheduler is given when it starts.

use std::sync::Arc;

use crate::Watchdog;
use crate::channel::{Inbox, WorkerThread};
use crate::monitor::Monitor;
use crate::plan::SpareHostMemory;

pub(crate) struct Settings {
    /// Seconds a slice; infinite for no slicing.
    pub budget: f64,
    /// Seconds after which a submission is given up for hung.
    pub timeout: f64,
    /// The same for one with a kernel's first dispatch, in which a software device compiles the kernel.
    pub first_dispatch_timeout: f64,
    pub watchdog: Watchdog,
    pub memory_limit: u64,
    /// Whether it waits for an application's frames.
    pub paced: bool,
    /// Whether a blocked caller may poll. On a software device, it would take a core from the work.
    pub allows_spinning: bool,
    pub monitor: Arc<Monitor>,
    /// A thread for work that must not hold up the scheduler.
    pub helper: WorkerThread,
    /// The scheduler's own, through which that thread wakes it.
    pub inbox: Inbox,
    pub spare_host_memory: SpareHostMemory,
}
