//! All that the scheduler asks of a GPU. wgpu is one side of this, and the tests' simulated GPU another.

use std::any::Any;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::Result;
use crate::channel::{Readback, Staging};
use crate::kernel::{Program, Tally, Window};
use crate::plan::Bytes;

/// The most windows in one submission.
pub(crate) const MAX_WINDOWS: usize = 1024;

/// The most compute passes in one submission. Metal loses the device at 4,096 unsubmitted command buffers, and a pass
/// takes up to three. Only a job that is not sliced has more than one pass.
pub(crate) const MAX_PASSES: usize = 1024;

/// A transfer up to this size is too short to time, and may share a slice with anything.
pub(crate) const SMALL_BYTES: u64 = 256 << 10;

/// A run of bytes in a device's buffer.
pub(crate) struct Span<B> {
    pub buffer: B,
    pub offset: u64,
    pub bytes: u64,
}

pub(crate) enum Command<D: Device + ?Sized> {
    Upload {
        from: Box<dyn Staging>,
        to: Span<D::Buffer>,
    },
    /// A small upload of `from`, from `offset`, with zeros past its end.
    Write {
        from: Bytes,
        offset: u64,
        to: Span<D::Buffer>,
    },
    Clear(Span<D::Buffer>),
    Copy {
        from: Span<D::Buffer>,
        to: Span<D::Buffer>,
    },
    /// Runs a grid of workgroups, with one of the submission's windows.
    Dispatch {
        bound: D::Bound,
        window: usize,
        size: [u32; 3],
    },
    Read(Span<D::Buffer>),
}

pub(crate) struct Submission<D: Device + ?Sized> {
    /// Larger than that of any submission before.
    pub serial: u64,
    /// What the GPU copies back after its transfers: the serial number, unless a fault is simulated.
    pub echo: u64,
    pub commands: Vec<Command<D>>,
    pub windows: Vec<Window>,
}

/// What came back from a submission. None of it is trusted until it has been checked.
pub(crate) struct Receipt {
    pub serial: u64,
    pub tally: Tally,
    /// The start and the end of the compute pass, in seconds on the GPU's clock.
    pub stamps: Option<[f64; 2]>,
    /// When it began and ended by `now`, on a queue that it shares with an application's work.
    pub observed: Option<[f64; 2]>,
    /// One for each `Command::Read`.
    pub reads: Vec<Readback>,
}

pub(crate) trait Device {
    type Buffer: Clone;
    /// A compiled kernel with its buffers.
    type Bound: Clone;

    /// Seconds on a clock that never goes back.
    fn now(&self) -> f64;

    /// Its contents may be anything.
    fn buffer(&mut self, bytes: u64) -> Result<Self::Buffer>;

    /// Whether `buffer` would give one that has been used. Binding a new one has all of it cleared at once.
    fn has_spare(&self, _bytes: u64) -> bool {
        false
    }

    /// Lets go of most of the memory that it has kept for later jobs.
    fn trim(&mut self) {}

    /// One of the application's buffers.
    fn import(&mut self, foreign: &dyn Any) -> Result<Self::Buffer>;

    /// Offers a buffer for reuse. Submissions in flight may still use it, as later ones run after them.
    fn recycle(&mut self, buffer: Self::Buffer);

    /// Sets aside staging memory for short jobs, as allocating it later could make them miss a deadline.
    fn stock_up(&mut self) {}

    fn staging(&mut self, bytes: u64) -> Result<Box<dyn Staging>>;

    /// Starts compiling if need be. The scheduler is woken when a pending compile ends.
    fn compile(&mut self, program: &Arc<Program>) -> Poll<Result<()>>;

    /// Binds a compiled program's variables, in order.
    fn bind(&mut self, program: &Program, spans: &[Span<Self::Buffer>]) -> Result<Self::Bound>;

    fn submit(&mut self, submission: Submission<Self>) -> Result<()>;

    /// Sleeps until the oldest submission ends, for at most `timeout`.
    fn wait(&mut self, timeout: Duration) -> Result<Option<Receipt>>;

    /// Fails if the device is lost, even with nothing in flight.
    fn probe(&self) -> Result<()>;

    /// False for an application's device, which stays the same one after `abandon` unless it is lost.
    fn can_reopen(&self) -> bool {
        true
    }

    /// Whether it cannot be opened again until a compile on the lost device has ended.
    fn waits_for_a_compile(&self) -> bool;

    /// Lets go of a device that is lost or `hung`, and of all in flight. The next call opens it afresh.
    fn abandon(&mut self, hung: bool);

    /// Takes an application's new device in place of one that has been abandoned.
    fn adopt(&mut self, device: Box<dyn Any + Send>);
}
