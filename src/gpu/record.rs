//! Records a slice.
//!
//! wgpu makes a command buffer of each compute pass, and of each run of transfers before, between and after them.
//! Metal can kill any one of those and run the next, so each has its own proof:
//!
//! - A pass counts its workgroups.
//! - The first run of transfers also zeroes the counters and copies in the windows. It and every later run end with a
//!   copy of the submission's serial number, each to its own place in the proof.
//! - The last run ends with the copy of the proof to the host, which is otherwise left with an older one.
//!
//! Small transfers travel with the windows on the way there and with the proof on the way back, as a staging
//! buffer for each would cost more than their bytes.

use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages;

use super::context::Context;
use super::pipelines::Bound;
use super::staging::{Outgoing, Pools};
use super::timestamps::Timestamps;
use crate::kernel::{PROOF_WORDS, Tally, Window};
use crate::plan::{BINDING_ALIGNMENT, Staging};
use crate::scheduler::{self, MAX_PASSES, MAX_WINDOWS, SMALL_BYTES, Span};
use crate::{Backend, Result};

pub(super) type Command = scheduler::Command<wgpu::Buffer, Arc<Bound>, Outgoing>;
pub(super) type Submission = scheduler::Submission<wgpu::Buffer, Arc<Bound>, Outgoing>;

// The proof buffer holds the kernels' counters, two timestamps, and the serial numbers.
const COUNTERS_BYTES: u64 = PROOF_WORDS as u64 * 4;
const STAMPS_AT: u64 = COUNTERS_BYTES.next_multiple_of(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
const SERIALS_AT: u64 = STAMPS_AT + 16;
const SERIAL_BYTES: u64 = 8;

/// Staging memory may hold an earlier job's results, in which small numbers are common. So a serial number travels
/// with these bits flipped.
const SERIAL_MASK: u64 = 0x9e37_79b9_7f4a_7c15;

/// Where a readback will be.
pub(super) enum Return {
    Own(wgpu::Buffer, u64),
    WithProof(Range<usize>),
}

/// The staging buffers of one submission.
pub(super) struct StagingBuffers {
    pub uploads: Vec<wgpu::Buffer>,
    pub returns: Vec<Return>,
    /// The buffer that starts with the proof, and the bytes that it carries.
    pub proof: (wgpu::Buffer, u64),
    /// How many serial numbers the proof has.
    pub serials: u64,
    pub timed: bool,
}

/// The serial number, the counts and the timestamps in a proof. If its `serials` differ, the serial number is 0.
pub(super) fn read_proof(proof: &[u8], serials: u64) -> (u64, Tally, [u64; 2]) {
    let number = |at: u64| bytemuck::pod_read_unaligned::<u64>(&proof[at as usize..][..8]);
    let first = number(SERIALS_AT);
    let agree = (1..serials).all(|at| number(SERIALS_AT + at * SERIAL_BYTES) == first);
    let serial = if agree { first ^ SERIAL_MASK } else { 0 };
    (serial, Tally::read(bytemuck::cast_slice(proof)), [STAMPS_AT, STAMPS_AT + 8].map(number))
}

pub(super) struct Dispatch {
    bound: Arc<Bound>,
    window: usize,
    size: [u32; 3],
}

/// One call on the command encoder.
pub(super) enum Encoded {
    Copy {
        from: wgpu::Buffer,
        offset: u64,
        to: Span<wgpu::Buffer>,
    },
    Clear(Span<wgpu::Buffer>),
    /// The submission's first pass writes the timestamp for its start, and the last one that for its end.
    Pass {
        dispatches: Vec<Dispatch>,
        is_first: bool,
        is_last: bool,
    },
    ResolveTimestamps,
}

/// Submissions run one after another, so they share these.
pub(super) struct Recorder {
    windows: wgpu::Buffer,
    proof: wgpu::Buffer,
    timestamps: Option<Timestamps>,
}

/// A submission as it is listed.
struct Recording<'a> {
    calls: Vec<Encoded>,
    pools: &'a Pools,
    /// The buffer with the small uploads, and where the next of them is.
    outgoing: (wgpu::Buffer, u64),
    staged: StagingBuffers,
}

fn span(buffer: &wgpu::Buffer, offset: u64, bytes: u64) -> Span<wgpu::Buffer> {
    Span { buffer: buffer.clone(), offset, bytes }
}

fn is_dispatch(command: &Command) -> bool {
    matches!(command, Command::Dispatch { .. })
}

impl Recorder {
    pub fn new(context: &Context, backend: Backend) -> Result<Self> {
        let copied = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Self {
            windows: context.buffer(
                MAX_WINDOWS as u64 * BINDING_ALIGNMENT,
                BufferUsages::UNIFORM | BufferUsages::STORAGE | copied,
            )?,
            proof: context.buffer(
                SERIALS_AT + MAX_PASSES as u64 * SERIAL_BYTES,
                BufferUsages::STORAGE | BufferUsages::QUERY_RESOLVE | copied,
            )?,
            timestamps: Timestamps::new(context, backend),
        })
    }

    /// The bindings that the rewrite adds to every kernel.
    pub fn hidden(&self) -> [Span<wgpu::Buffer>; 2] {
        [span(&self.windows, 0, size_of::<Window>() as u64), span(&self.proof, 0, COUNTERS_BYTES)]
    }

    /// Stages a submission's small uploads, and lists its calls.
    pub fn list(&self, pools: &Pools, submission: Submission) -> Result<(Vec<Encoded>, StagingBuffers)> {
        let runs = submission.commands.chunk_by(|one, next| is_dispatch(one) == is_dispatch(next));
        let passes = runs.filter(|run| is_dispatch(&run[0])).count() as u64;
        // The run of transfers before each pass has a serial number. So has the only run, if there is no pass.
        let (serials, windows_bytes) = (passes.max(1), submission.windows.len() as u64 * BINDING_ALIGNMENT);
        let proof_bytes = SERIALS_AT + serials * SERIAL_BYTES;
        let mut recording = Recording::start(pools, &submission, [windows_bytes, proof_bytes], serials)?;
        let (outgoing, mut commands) =
            (recording.outgoing.0.clone(), submission.commands.into_iter().peekable());

        recording.calls.push(Encoded::Clear(span(&self.proof, 0, proof_bytes)));
        if windows_bytes > 0 {
            recording.copy(&outgoing, 0, span(&self.windows, 0, windows_bytes));
        }
        for run in 0..serials {
            while let Some(transfer) = commands.next_if(|command| !is_dispatch(command)) {
                recording.transfer(transfer)?;
            }
            recording.copy(
                &outgoing,
                windows_bytes,
                span(&self.proof, SERIALS_AT + run * SERIAL_BYTES, SERIAL_BYTES),
            );
            let mut dispatches = Vec::new();
            while let Some(Command::Dispatch { bound, window, size }) = commands.next_if(is_dispatch) {
                dispatches.push(Dispatch { bound, window, size });
            }
            if passes > 0 {
                recording.calls.push(Encoded::Pass {
                    dispatches,
                    is_first: run == 0,
                    is_last: run + 1 == passes,
                });
            }
        }
        commands.try_for_each(|transfer| recording.transfer(transfer))?;
        recording.staged.timed = passes > 0 && self.timestamps.is_some();
        if recording.staged.timed {
            recording.calls.push(Encoded::ResolveTimestamps);
        }
        recording.copy(&self.proof, 0, span(&recording.staged.proof.0, 0, proof_bytes));
        Ok((recording.calls, recording.staged))
    }

    pub fn encode(&self, device: &wgpu::Device, calls: &[Encoded]) -> wgpu::CommandBuffer {
        let mut encoder = device.create_command_encoder(&Default::default());
        let query_set = self.timestamps.as_ref().map(|timestamps| &timestamps.query_set);
        for call in calls {
            match *call {
                Encoded::Copy { ref from, offset, ref to } => {
                    encoder.copy_buffer_to_buffer(from, offset, &to.buffer, to.offset, to.bytes);
                }
                Encoded::Clear(ref span) => encoder.clear_buffer(&span.buffer, span.offset, Some(span.bytes)),
                Encoded::Pass { ref dispatches, is_first, is_last } => {
                    let timestamp_writes = query_set.filter(|_| is_first || is_last).map(|query_set| {
                        wgpu::ComputePassTimestampWrites {
                            query_set,
                            beginning_of_pass_write_index: is_first.then_some(0),
                            end_of_pass_write_index: is_last.then_some(1),
                        }
                    });
                    let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
                    dispatch(encoder.begin_compute_pass(&descriptor), dispatches);
                }
                Encoded::ResolveTimestamps => {
                    query_set
                        .into_iter()
                        .for_each(|set| encoder.resolve_query_set(set, 0..2, &self.proof, STAMPS_AT));
                }
            }
        }
        encoder.finish()
    }
}

impl<'a> Recording<'a> {
    /// Stages the windows, the serial number and the small uploads, in that order.
    fn start(
        pools: &'a Pools,
        submission: &Submission,
        [windows_bytes, proof_bytes]: [u64; 2],
        serials: u64,
    ) -> Result<Self> {
        let uploads_at = windows_bytes + SERIAL_BYTES;
        let (mut written, mut read) = (uploads_at, proof_bytes);
        for command in &submission.commands {
            match command {
                Command::Write { to, .. } => written += to.bytes,
                Command::Read(from) if from.bytes <= SMALL_BYTES => read += from.bytes,
                _ => {}
            }
        }
        let mut staging = pools.outgoing(written)?;
        for (at, window) in submission.windows.iter().enumerate() {
            staging.write(at * BINDING_ALIGNMENT as usize, bytemuck::bytes_of(window));
        }
        staging.write(windows_bytes as usize, &(submission.echo ^ SERIAL_MASK).to_ne_bytes());
        let mut place = uploads_at as usize;
        for command in &submission.commands {
            if let Command::Write { from, offset, to } = command {
                staging.copy_to(place, (**from).as_ref(), *offset as usize, to.bytes as usize);
                place += to.bytes as usize;
            }
        }
        let outgoing = staging.close();
        let staged = StagingBuffers {
            uploads: vec![outgoing.clone()],
            returns: Vec::new(),
            proof: (pools.incoming(read)?, proof_bytes),
            serials,
            timed: false,
        };
        Ok(Self { calls: Vec::with_capacity(16), pools, outgoing: (outgoing, uploads_at), staged })
    }

    fn copy(&mut self, from: &wgpu::Buffer, offset: u64, to: Span<wgpu::Buffer>) {
        self.calls.push(Encoded::Copy { from: from.clone(), offset, to });
    }

    fn transfer(&mut self, command: Command) -> Result<()> {
        let Self { outgoing, staged, .. } = self;
        let (from, offset, to) = match command {
            Command::Upload { from, to } => {
                let from = from.close();
                staged.uploads.push(from.clone());
                (from, 0, to)
            }
            Command::Write { to, .. } => {
                outgoing.1 += to.bytes;
                (outgoing.0.clone(), outgoing.1 - to.bytes, to)
            }
            Command::Clear(span) => {
                self.calls.push(Encoded::Clear(span));
                return Ok(());
            }
            Command::Copy { from, to } => (from.buffer, from.offset, to),
            Command::Read(from) if from.bytes <= SMALL_BYTES => {
                let to = span(&staged.proof.0, staged.proof.1, from.bytes);
                staged.proof.1 += from.bytes;
                staged.returns.push(Return::WithProof(to.offset as usize..staged.proof.1 as usize));
                (from.buffer, from.offset, to)
            }
            Command::Read(from) => {
                let to = self.pools.incoming(from.bytes)?;
                staged.returns.push(Return::Own(to.clone(), from.bytes));
                (from.buffer, from.offset, Span { buffer: to, offset: 0, bytes: from.bytes })
            }
            Command::Dispatch { .. } => unreachable!("dispatches are recorded in a pass"),
        };
        self.calls.push(Encoded::Copy { from, offset, to });
        Ok(())
    }
}

fn dispatch(mut pass: wgpu::ComputePass<'_>, dispatches: &[Dispatch]) {
    let mut current: Option<(&Arc<Bound>, usize)> = None;
    for Dispatch { bound, window, size } in dispatches {
        let same_kernel = current.is_some_and(|(before, _)| Arc::ptr_eq(before, bound));
        if !same_kernel {
            pass.set_pipeline(&bound.pipeline);
            (1..).zip(&bound.groups[1..]).for_each(|(index, group)| pass.set_bind_group(index, group, &[]));
        }
        if !same_kernel || current.is_some_and(|(_, before)| before != *window) {
            pass.set_bind_group(0, &bound.groups[0], &[(*window as u64 * BINDING_ALIGNMENT) as u32]);
        }
        pass.dispatch_workgroups(size[0], size[1], size[2]);
        current = Some((bound, *window));
    }
}
