//! The messages between a job's driver and the scheduler.
//!
//! The scheduler never touches a caller's data. It lends staging memory to whichever thread may, which
//! is how a blocking call can borrow its input.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::ThreadId;
use std::time::Duration;

use super::Status;
use crate::cpu::Cpu;
use crate::plan::{Plan, RestorePoint};
use crate::{Error, Fault, Result};

/// Memory on its way to the device.
pub(crate) trait Staging: Any + Send {
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// Writes pieces one after another.
    fn gather(&mut self, mut offset: usize, pieces: &[&[u8]]) {
        for piece in pieces {
            self.write(offset, piece);
            offset += piece.len();
        }
    }

    /// Writes `bytes` of `source`, from `offset`, with zeros for any that lie past its end.
    fn copy(&mut self, source: &[u8], offset: u64, bytes: u64) {
        self.copy_to(0, source, offset, bytes);
    }

    /// The same, at a `place` other than the start.
    fn copy_to(&mut self, place: usize, source: &[u8], offset: u64, bytes: u64) {
        let rest = source.get(offset as usize..).unwrap_or_default();
        let real = rest.len().min(bytes as usize);
        self.write(place, &rest[..real]);
        self.write(place + real, &vec![0; bytes as usize - real]);
    }
}

impl Staging for Vec<u8> {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// Proved bytes from the device. Dropping them frees their staging memory for reuse.
pub(crate) type Readback = Box<dyn AsRef<[u8]> + Send>;

/// Where some bytes that were read belong.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Delivery {
    pub sink: usize,
    pub offset: u64,
    /// The share of the job that was done when they were read.
    pub fraction: f64,
}

/// From the scheduler to a job's driver, which answers them in order.
pub(crate) enum JobRequest {
    /// Write `bytes` of a source, from `offset`, and send the memory back.
    Fill { source: usize, offset: u64, bytes: u64, staging: Box<dyn Staging> },
    /// Take in a part of a sink, and say so if that `is_awaited`. After a plan's last slice it is not.
    Drain { delivery: Delivery, data: Readback, is_awaited: bool },
    /// Say whether to stop, after so many rounds have left `data`.
    Test { test: usize, rounds: u64, data: Readback },
    /// A state that the job could go on from.
    RestorePoint(RestorePoint),
    /// Send a plan that needs less memory, if there is one.
    Replan,
    /// Send a plan that refills the buffers which the last one has found empty.
    Restore,
    /// Send the next plan, if there is one.
    Continue,
    /// Take a turn on the CPU, once other jobs there have had so much time.
    Compute { cpu: Cpu, after: Duration },
    /// Take in an `Arrival` from a server.
    #[cfg(feature = "server")]
    Receive(Box<dyn Any + Send>),
    /// The last request from a device. It brings the plan, as freeing that would take a tenth of the scheduler's
    /// time on a short job.
    Finish(Result<()>, Option<Arc<Plan>>),
}

/// Sends a request to whichever thread answers those of the job.
pub(crate) type RequestSender = Arc<dyn Fn(JobRequest) + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Pause,
    Resume,
    Cancel,
}

/// To the scheduler.
pub(crate) enum Event {
    Start(Box<Plan>, JobChannel),
    Filled {
        job: u64,
        staging: Box<dyn Staging>,
    },
    Drained {
        job: u64,
    },
    Request {
        job: u64,
        request: Request,
    },
    /// Whether to stop repeating.
    Verdict {
        job: u64,
        stop: bool,
    },
    Replanned {
        job: u64,
        plan: Option<Box<Plan>>,
    },
    /// The job's driver has failed.
    Fail {
        job: u64,
        error: Error,
    },
    /// A fault, and the chances that it lets pass first.
    Inject(Fault, u64),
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
    /// An application's device is lost, and this is the next.
    #[cfg_attr(not(feature = "wgpu30"), expect(dead_code))]
    Adopt(Box<dyn Any + Send>),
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
