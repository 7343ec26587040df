//! The messages between a job's driver and the scheduler.
//!
//! The scheduler never touches a caller's data. It lends staging memory to whichever thread may, which
//! is how a blocking call can borrow its input.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::Duration;

use super::{Request, Status};
use crate::plan::{Plan, ReadbackId, RestorePoint, SourceId, Staging, TestId};
use crate::util::Bytes;
use crate::{Error, Fault, Result};

/// Proved bytes from the device. Dropping them frees their staging memory for reuse.
pub(crate) type Readback = Box<dyn AsRef<[u8]> + Send>;

/// Where some bytes that were read belong.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub readback: ReadbackId,
    pub offset: u64,
    /// The share of the job that was done when they were read.
    pub fraction: f64,
}

/// From the scheduler to a job's driver, which answers them in order. An `attempt` names one try at a plan, so that
/// the scheduler can ignore answers from before a recovery.
pub(crate) enum JobRequest {
    /// Write `bytes` of a source, from `offset`, and let go of the memory.
    Fill { attempt: u64, source: SourceId, offset: u64, bytes: u64, staging: Arc<Mutex<dyn Staging>> },
    /// Take in a part of a readback. After a plan's last slice there is no `attempt` that waits for an answer.
    Drain { attempt: Option<u64>, delivery: Delivery, data: Readback },
    /// Say whether to stop, after so many rounds have left `data`.
    Test { attempt: u64, test: TestId, rounds: u64, data: Readback },
    /// A state that the job could go on from.
    RestorePoint(RestorePoint),
    /// Send a plan that needs less memory, or else fail with this error.
    SmallerPlan(Error),
    /// Send the next plan.
    NextPlan,
    /// The last request from a device. It brings the plan, as freeing that would take a tenth of the scheduler's
    /// time on a short job.
    Finish(Result<()>, Option<Arc<Plan>>),
}

/// A driver's answer to a `Fill`, a `Drain` or a `Test`.
#[derive(Clone, Copy)]
pub(crate) enum Answer {
    Filled,
    Drained,
    Tested { stop: bool },
}

/// To the scheduler.
pub(crate) enum Event {
    Start(Box<Plan>, JobChannel),
    Answer {
        job: u64,
        attempt: u64,
        answer: Answer,
    },
    Request {
        job: u64,
        request: Request,
    },
    Replanned {
        job: u64,
        plan: Box<Plan>,
    },
    /// The job's driver has failed.
    Fail {
        job: u64,
        error: Error,
    },
    /// A fault, and the chances that it lets pass first.
    Inject(Fault, u64),
    /// A durable buffer, which is new or which no job is using, starts as these bytes. They are uploaded when a job first uses it.
    Define {
        resident: u64,
        bytes: u64,
        contents: Bytes,
    },
    /// A buffer that stayed on the device has no handle left.
    Release {
        resident: u64,
    },
    /// A thread has begun or ceased to wait for a job.
    Blocked {
        thread: ThreadId,
        is: bool,
    },
    /// A stream has begun or ceased to need slices no longer than this.
    #[cfg_attr(not(any(feature = "stream", feature = "server")), allow(dead_code))]
    Deadline {
        budget: Duration,
        is: bool,
    },
    /// An application's frame allows this much work in flight. The sender is dropped once that is submitted.
    #[cfg_attr(not(any(test, feature = "wgpu30")), expect(dead_code))]
    Frame {
        budget: Duration,
        thread: ThreadId,
        done: Sender<()>,
    },
    /// An application's device is lost, and it has handed over the next.
    #[cfg_attr(not(feature = "wgpu30"), expect(dead_code))]
    DeviceReplaced,
    /// The device seems to be lost, and another engine cannot open one until this one has let go.
    Probe,
    /// A kernel has been compiled.
    Wake,
    /// No more jobs will come.
    Close,
}

/// The scheduler's end of a job. However it goes, it ends the job, so no caller waits for ever.
pub(crate) struct JobChannel {
    pub status: Arc<Status>,
    send_request: Box<dyn Fn(JobRequest) + Send>,
    outcome: Option<Result<()>>,
    /// The job's last plan.
    pub remains: Option<Arc<Plan>>,
}

impl JobChannel {
    pub fn new(status: Arc<Status>, send_request: impl Fn(JobRequest) + Send + 'static) -> Self {
        Self { status, send_request: Box::new(send_request), outcome: None, remains: None }
    }

    pub fn send_request(&self, request: JobRequest) {
        (self.send_request)(request);
    }

    pub fn finish(mut self, outcome: Result<()>) {
        self.outcome = Some(outcome);
    }
}

impl Drop for JobChannel {
    fn drop(&mut self) {
        let outcome =
            self.outcome.take().unwrap_or_else(|| Err(Error::internal("the engine's thread has stopped")));
        (self.send_request)(JobRequest::Finish(outcome, self.remains.take()));
    }
}
