//! A procedure behind an audio callback.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::thread::{self, Thread};
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};

use crate::util::{CLOSE_TIMEOUT, no_thread, thread_named};
use crate::{Error, Instance, Result};

/// Input is kept for this long while the device does not answer, which covers a recovery.
const BACKLOG: Duration = Duration::from_secs(4);
const MAX_FRAMES: usize = 1 << 20;
/// A block may wait for two slices of other jobs, and needs time of its own.
const SLICES_A_DEADLINE: u32 = 4;

/// The settings of a [`Stream`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamBuilder {
    rate: u32,
    block: usize,
    latency: usize,
}

impl StreamBuilder {
    /// The number of frames in one call of the procedure. The default is 256.
    pub fn block(self, frames: usize) -> Self {
        Self { block: frames, ..self }
    }

    /// The latency, in blocks. The default is 2: one block to collect the input, and one to compute.
    ///
    /// 1 is enough if each audio callback passes exactly one block. Callbacks that are longer than a block
    /// need as many blocks as they span, plus one.
    pub fn latency_blocks(self, blocks: usize) -> Self {
        Self { latency: blocks, ..self }
    }

    /// Opens a stream on an instance, which must have one input and one output, both of `f32`.
    pub fn open(self, mut instance: Instance) -> Result<Stream> {
        let Self { rate, block, latency } = self;
        if rate == 0
            || rate as usize > MAX_FRAMES
            || !(1..=MAX_FRAMES).contains(&block.saturating_mul(latency))
        {
            let cause = format!(
                "the rate is {rate} and the latency {latency} blocks of {block}, but each must be 1 to {MAX_FRAMES} frames"
            );
            return Err(Error::input(cause));
        }
        let [(input_name, ins), (output_name, outs)] = instance.procedure().signal()?;
        let own = instance.engine_mut().clone();
        *instance.engine_mut() = own.for_a_stream();
        let slack = Duration::from_secs_f64((block * (latency - 1).max(1)) as f64 / f64::from(rate));
        let limit = own.limit_slices(slack / SLICES_A_DEADLINE)?;
        // Once through now, so that the first block finds the state on the device and its kernels measured.
        let state = instance.save()?;
        let silence = vec![0.0_f32; block * ins];
        instance.call().input(&input_name, &silence).run()?;
        // The first snapshot, which takes memory, runs before this does.
        instance.save().and_then(|_| instance.restore(&state))?;
        instance.save()?;

        let room = block * (latency + 1) + (BACKLOG.as_secs_f64() * f64::from(rate)) as usize;
        let ((input, mut blocks), (mut results, output)) =
            (RingBuffer::new(room * ins), RingBuffer::new(2 * room * outs));
        push(&mut results, std::iter::repeat_n(0.0, block * latency * outs));
        let is_dropped = Arc::new(AtomicBool::new(false));
        let must_stop = Arc::clone(&is_dropped);
        let work = move || {
            let mut samples = silence;
            loop {
                let is_closed = blocks.is_abandoned();
                if blocks.slots() >= samples.len() && !must_stop.load(Ordering::Acquire) {
                    pop(&mut blocks, &mut samples);
                    push(
                        &mut results,
                        instance.call().input(&input_name, &samples).run()?.take(&output_name)?.into_iter(),
                    );
                } else if is_closed {
                    *instance.engine_mut() = own;
                    drop(limit);
                    return Ok(instance);
                } else {
                    thread::park();
                }
            }
        };
        let (send, outcome) = channel();
        let thread = thread_named("stream").spawn(move || drop(send.send(work()))).map_err(no_thread)?;
        Ok(Stream {
            input,
            output,
            worker: Worker { thread: thread.thread().clone(), is_dropped, outcome },
            channels: [ins, outs],
            block,
            latency: block * latency,
            played: 0,
            owed: [0; 2],
            last_late: None,
            late: LateBlocks(Arc::default()),
        })
    }
}

/// There must be room.
fn push(ring: &mut Producer<f32>, samples: impl ExactSizeIterator<Item = f32>) {
    let _ = ring.write_chunk_uninit(samples.len()).map(|chunk| chunk.fill_from_iter(samples));
}

/// There must be as many.
fn pop(ring: &mut Consumer<f32>, samples: &mut [f32]) {
    ring.read_chunk(samples.len())
        .into_iter()
        .flatten()
        .zip(samples)
        .for_each(|(sample, slot)| *slot = sample);
}

/// The thread that calls the procedure. It ends once it wakes to find its input gone.
struct Worker {
    thread: Thread,
    /// Has it skip the blocks that are left.
    is_dropped: Arc<AtomicBool>,
    outcome: Receiver<Result<Instance>>,
}

impl Worker {
    fn end(&self, timeout: Duration) -> Option<Result<Instance>> {
        self.thread.unpark();
        self.outcome.recv_timeout(timeout).ok()
    }
}

impl Drop for Worker {
    // The instance may have the last handle of an engine, which must close before the process can exit.
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Release);
        drop(self.end(CLOSE_TIMEOUT));
    }
}

/// A stream's count of late blocks, for any thread to read.
#[derive(Clone, Debug)]
pub struct LateBlocks(Arc<AtomicU64>);

impl LateBlocks {
    /// The number of blocks that were not completely ready in time. The late part was played as silence.
    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Runs an [`Instance`] from a real-time audio callback, with a fixed latency.
///
/// While a stream is open, other jobs run in shorter slices so that it can meet its deadline. Dropping it
/// waits for the block that is being computed, so do not drop it on the audio thread.
///
/// ```
/// use gpuslice::{Engine, Procedure, Stream};
///
/// let instance = Engine::new()?.instantiate(&Procedure::fir(&[0.5], 1, 2)?)?;
/// let mut stream = Stream::builder(48_000).block(128).open(instance)?;
/// assert_eq!(stream.latency(), 256);
/// let mut output = [1.0; 2 * 100];
/// assert!(stream.process(&[1.0; 2 * 100], &mut output) && output == [0.0; 2 * 100]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
pub struct Stream {
    input: Producer<f32>,
    output: Consumer<f32>,
    /// Declared after `input`, so that it wakes once that has gone.
    worker: Worker,
    /// Of the input and of the output.
    channels: [usize; 2],
    block: usize,
    latency: usize,
    /// The frames of output so far.
    played: u64,
    /// The frames that keep the latency fixed: silence for input that found no room, and output to drop for
    /// silence that was played in its place.
    owed: [usize; 2],
    last_late: Option<u64>,
    late: LateBlocks,
}

impl Stream {
    /// Starts from the default settings, for a sample rate of `rate` Hz.
    pub fn builder(rate: u32) -> StreamBuilder {
        StreamBuilder { rate, block: 256, latency: 2 }
    }

    /// The number of frames by which the output lags the input. It never changes.
    pub fn latency(&self) -> usize {
        self.latency
    }

    /// Returns a counter of late blocks, which any thread can read.
    pub fn late_blocks(&self) -> LateBlocks {
        self.late.clone()
    }

    /// Takes any number of interleaved frames from `input`, and writes as many to `output`. It never locks,
    /// allocates or waits.
    ///
    /// Returns false if some of `output` is silence. That happens if a block was late, if the procedure has
    /// failed, or if `input` and `output` do not hold the same whole number of frames. The procedure still
    /// processes every input frame after a late block, unless it falls 4 s behind.
    pub fn process(&mut self, input: &[f32], output: &mut [f32]) -> bool {
        let ([ins, outs], frames) = (self.channels, input.len() / self.channels[0]);
        if (input.len(), output.len()) != (frames * ins, frames * outs) {
            output.fill(0.0);
            return false;
        }
        let silent = self.owed[0].min(self.input.slots() / ins);
        push(&mut self.input, std::iter::repeat_n(0.0, silent * ins));
        let sent = if silent == self.owed[0] { frames.min(self.input.slots() / ins) } else { 0 };
        push(&mut self.input, input[..sent * ins].iter().copied());
        self.owed[0] += frames - sent;
        self.owed[0] -= silent;
        self.worker.thread.unpark();

        let stale = self.owed[1].min(self.output.slots() / outs);
        let _ = self.output.read_chunk(stale * outs).map(|chunk| chunk.commit_all());
        let ready = if stale == self.owed[1] { frames.min(self.output.slots() / outs) } else { 0 };
        let (sound, silence) = output.split_at_mut(ready * outs);
        pop(&mut self.output, sound);
        silence.fill(0.0);
        self.owed[1] = self.owed[1] - stale + frames - ready;

        let missed = self.played + ready as u64..self.played + frames as u64;
        self.played = missed.end;
        if !missed.is_empty() {
            let [first, last] = [missed.start, missed.end - 1].map(|frame| frame / self.block as u64);
            let counted = self.last_late.replace(last) == Some(first);
            self.late.0.fetch_add(last - first + u64::from(!counted), Ordering::Relaxed);
        }
        missed.is_empty()
    }

    /// Waits until every complete block of input has been processed, and returns the instance, or the error
    /// with which it failed. Do not call this on the audio thread.
    pub fn close(self) -> Result<Instance> {
        drop(self.input);
        self.worker.end(Duration::MAX).unwrap_or_else(|| Err(Error::internal("the stream's thread panicked")))
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream {{ latency: {}, late blocks: {} }}", self.latency, self.late.count())
    }
}
