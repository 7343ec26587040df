use std::fmt;
use std::sync::Arc;

use crate::channel::{Progress, Report, Request, Status};

/// Watches and steers a [`Job`](crate::Job) from any thread. Dropping it does nothing to the job.
#[derive(Clone)]
pub struct Control {
    pub(crate) status: Arc<Status>,
}

impl Control {
    /// How far the job has come.
    pub fn progress(&self) -> Progress {
        self.status.progress()
    }

    /// What the job has done so far. It is complete once the job has ended, well or badly.
    pub fn report(&self) -> Report {
        self.status.report()
    }

    /// Submits no more of the job until [`resume`](Self::resume). The slices in flight finish.
    pub fn pause(&self) {
        self.status.set_paused(true);
        self.request(Request::Pause);
    }

    /// Goes on after a pause.
    pub fn resume(&self) {
        self.status.set_paused(false);
        self.request(Request::Resume);
    }

    /// Ends the job with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), unless it has ended
    /// already. The parts that it finished stay readable.
    pub fn cancel(&self) {
        self.request(Request::Cancel);
    }

    fn request(&self, request: Request) {
        self.status.steering.request(request);
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.progress()).finish()
    }
}
