//! All that the scheduler asks of a GPU. wgpu is one side of this, and the tests' simulated GPU another.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::channel::Readback;
use crate::kernel::{Program, Tally, Window};
use crate::plan::{Mapping, Resource, Staging};
use crate::util::Bytes;
use crate::{Error, Result, TextureDescriptor};

/// The most windows in one submission.
pub(crate) const MAX_WINDOWS: usize = 1024;

/// The most passes in one submission. Metal loses the device at 4,096 unsubmitted command buffers, and a pass
/// takes up to three. Only a job that is not sliced has more than one, but for the render passes that fill some textures.
pub(crate) const MAX_PASSES: usize = 1024;

/// A transfer up to this size is too short to time, and may share a slice with anything.
pub(crate) const SMALL_BYTES: u64 = 256 << 10;

/// A run of bytes in a device's buffer.
pub(crate) struct Span<B> {
    pub buffer: B,
    pub offset: u64,
    pub bytes: u64,
}

/// `B`, `G` and `S` are a device's buffers, bound kernels and staging memory.
pub(crate) enum Command<B, G, S> {
    Upload {
        from: S,
        to: Span<B>,
    },
    /// A small upload of `from`, from `offset`, with zeros past its end.
    Write {
        from: Bytes,
        offset: u64,
        to: Span<B>,
    },
    Clear(Span<B>),
    Copy {
        from: Span<B>,
        to: Span<B>,
    },
    /// Runs a grid of workgroups, with one of the submission's windows.
    Dispatch {
        bound: G,
        window: usize,
        size: [u32; 3],
    },
    Read(Span<B>),
    /// Reads a mappable buffer where it is. No later command may use that buffer, except for more of these.
    Map(Span<B>),
}

pub(crate) struct Submission<B, G, S> {
    /// Larger than that of any submission before.
    pub serial: u64,
    /// What the GPU copies back after its transfers: the serial number, unless a fault is simulated.
    pub echo: u64,
    pub commands: Vec<Command<B, G, S>>,
    pub windows: Vec<Window>,
    /// Whether it should have timestamps, where the device has them.
    pub is_timed: bool,
}

/// What came back from a submission. None of it is trusted until it has been checked.
pub(crate) struct Receipt {
    pub serial: u64,
    pub tally: Tally,
    /// The start and the end of the compute pass, in seconds on the GPU's clock.
    pub stamps: Option<[f64; 2]>,
    /// When it began and ended by `now`, on a queue that it shares with an application's work.
    pub observed: Option<[f64; 2]>,
    /// One for each `Command::Read` and `Command::Map`.
    pub reads: Vec<Readback>,
}

pub(super) type CommandTo<D> = Command<<D as Device>::Buffer, <D as Device>::Bound, <D as Device>::Staging>;
pub(super) type SubmissionTo<D> =
    Submission<<D as Device>::Buffer, <D as Device>::Bound, <D as Device>::Staging>;

/// Starts to compile all of these kernels, and says whether they are ready.
pub(super) fn are_compiled(device: &mut impl Device, programs: &[Arc<Program>]) -> Result<bool> {
    programs.iter().try_fold(true, |ready, program| Ok(device.compile(program)?.is_ready() && ready))
}

pub(crate) trait Device {
    type Buffer: Clone;
    /// A compiled kernel with its buffers.
    type Bound: Clone;
    type Staging: Staging + 'static;

    /// Seconds on a clock that never goes back.
    fn now(&self) -> f64;

    /// Its contents may be anything.
    fn buffer(&mut self, bytes: u64) -> Result<Self::Buffer>;

    /// Transfers reach it by its padded bytes.
    fn texture(&mut self, texture: &TextureDescriptor) -> Result<Self::Buffer>;

    fn allocate(&mut self, bytes: u64, texture: Option<TextureDescriptor>) -> Result<Self::Buffer> {
        match texture {
            Some(texture) => self.texture(&texture),
            None => self.buffer(bytes),
        }
    }

    /// Whether the host can reach its buffers in place. Only then are the next three called.
    fn maps_buffers(&self) -> bool {
        false
    }

    /// A buffer for that, and whether it is new. One that the host is to write comes mapped.
    fn mappable_buffer(&mut self, _bytes: u64, _mapping: Mapping) -> Result<(Self::Buffer, bool)> {
        Err(Error::internal("the device maps no buffers"))
    }

    /// A part of a mapped buffer, for the host to fill. It must be dropped before the buffer is unmapped.
    fn mapped_range(&mut self, span: &Span<Self::Buffer>) -> Result<Self::Staging> {
        self.staging(span.bytes)
    }

    fn unmap(&mut self, _buffer: &Self::Buffer) -> Result<()> {
        Ok(())
    }

    /// Whether `buffer` would give one that has been used. Binding a new one has all of it cleared at once.
    fn has_spare(&self, _bytes: u64) -> bool {
        false
    }

    /// Lets go of most of the memory that it has kept for later jobs.
    fn trim(&mut self) {}

    /// One of the application's objects.
    fn import(&mut self, resident: u64) -> Result<Self::Buffer>;

    /// Offers a buffer for reuse. Submissions in flight may still use it, as later ones run after them.
    fn recycle(&mut self, buffer: Self::Buffer);

    /// Sets aside staging memory for short jobs, as allocating it later could make them miss a deadline.
    fn stock_up(&mut self) {}

    fn staging(&mut self, bytes: u64) -> Result<Self::Staging>;

    /// Starts compiling if need be. The scheduler is woken when a pending compile ends.
    fn compile(&mut self, program: &Arc<Program>) -> Poll<Result<()>>;

    /// Binds a compiled program's variables, in order.
    fn bind(
        &mut self,
        program: &Program,
        spans: &[Span<Self::Buffer>],
        resources: &[Resource<Self::Buffer>],
    ) -> Result<Self::Bound>;

    fn submit(&mut self, submission: SubmissionTo<Self>) -> Result<()>;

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

    /// Takes the device that an application has handed over, in place of one that has been abandoned.
    fn take_replacement(&mut self) {}
}
