//! Records a slice.
//!
//! wgpu makes a command buffer of each pass, and of each run of transfers before, between and after them.
//! Metal can kill any one of those and run the next, so each has its own proof:
//!
//! - A compute pass counts its workgroups, and a render pass its texels.
//! - Every run of transfers ends with a copy of the submission's serial number, each to its own place in the proof. The
//!   first run also copies in the windows, and its copy of the serial number brings zeros for the rest of the proof.
//! - The last run ends with the copy of the proof to the host, which is otherwise left with an older one.
//!
//! Small transfers travel with the windows on the way there and with the proof on the way back, as a staging
//! buffer for each would cost more than their bytes.

use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages;

use super::context::Context;
use super::draw::{Draw, Painter, drawn_rows};
use super::mapped::Mappable;
use super::object::Object;
use super::pipelines::Bound;
use super::staging::{Outgoing, Pools};
use super::texture::{TexelCopy, Texture};
use super::timestamps::Timestamps;
use crate::kernel::{PROOF_WORDS, Tally, Window};
use crate::plan::{BINDING_ALIGNMENT, Staging};
use crate::scheduler::{self, MAX_PASSES, MAX_WINDOWS, SMALL_BYTES, Span};
use crate::{Backend, Result};

pub(super) type Command = scheduler::Command<Object, Arc<Bound>, Outgoing>;
pub(super) type Submission = scheduler::Submission<Object, Arc<Bound>, Outgoing>;

// The proof buffer holds the kernels' counters, two timestamps, and the serial numbers.
const COUNTERS_BYTES: u64 = PROOF_WORDS as u64 * 4;
const STAMPS_AT: u64 = COUNTERS_BYTES.next_multiple_of(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
const SERIALS_AT: u64 = STAMPS_AT + 16;
const SERIAL_BYTES: u64 = 8;

/// Staging memory may hold an earlier job's results, in which small numbers are common. So a serial number travels
/// with these bits flipped.
const SERIAL_MASK: u64 = 0x9e37_79b9_7f4a_7c15;

/// A texture is cleared by copies of this many zeros.
const ZEROS_BYTES: u64 = 256 << 10;

/// Where a readback will be.
pub(super) enum Return {
    Own(wgpu::Buffer, u64),
    WithProof(Range<usize>),
    InPlace(Arc<Mappable>, Range<u64>),
}

/// The staging buffers of one submission.
pub(super) struct StagingBuffers {
    pub uploads: Vec<wgpu::Buffer>,
    pub returns: Vec<Return>,
    /// The buffer that starts with the proof, and the bytes that it carries.
    pub proof: (wgpu::Buffer, u64),
    /// How many serial numbers the proof has.
    pub serials: u64,
    /// What its render passes add to the count of workgroups.
    pub drawn_texels: u64,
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
    ToTexture(TexelCopy),
    FromTexture(TexelCopy),
    Draw(Draw),
    /// A timed submission's first pass writes the timestamp for its start, and the last one that for its end.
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
    painter: Painter,
    /// Made when a texture is first cleared.
    zeros: Option<wgpu::Buffer>,
}

/// A submission as it is listed.
struct Recording<'a> {
    calls: Vec<Encoded>,
    pools: &'a Pools,
    recorder: &'a mut Recorder,
    /// Where a fresh proof is in `outgoing`, and the runs of transfers that have ended with a copy of its serial number.
    fresh_proof: Range<u64>,
    runs: u64,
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

/// The render passes of a transfer.
fn draws(command: &Command) -> usize {
    match command {
        Command::Upload { to, .. }
        | Command::Write { to, .. }
        | Command::Clear(to)
        | Command::Copy { to, .. } => match &to.buffer {
            Object::Texture(texture) => drawn_rows(texture, to.offset..to.offset + to.bytes).count(),
            _ => 0,
        },
        _ => 0,
    }
}

/// Whether a transfer travels with the windows or with the proof. A texture's needs an offset that is better aligned.
fn is_shared(span: &Span<Object>) -> bool {
    span.bytes <= SMALL_BYTES && !matches!(span.buffer, Object::Texture(_))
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
            painter: Painter::default(),
            zeros: None,
        })
    }

    /// The bindings that the rewrite adds to every kernel.
    pub fn hidden(&self) -> [Span<Object>; 2] {
        let start_of =
            |buffer: &wgpu::Buffer, bytes| Span { buffer: Object::Buffer(buffer.clone()), offset: 0, bytes };
        [start_of(&self.windows, size_of::<Window>() as u64), start_of(&self.proof, COUNTERS_BYTES)]
    }

    /// Stages a submission's small uploads, and lists its calls.
    pub fn list(&mut self, pools: &Pools, submission: Submission) -> Result<(Vec<Encoded>, StagingBuffers)> {
        let runs = submission.commands.chunk_by(|one, next| is_dispatch(one) == is_dispatch(next));
        let passes = runs.filter(|run| is_dispatch(&run[0])).count();
        // The run of transfers before each pass has a serial number. So has the only run, if there is no pass.
        let serials = (passes + submission.commands.iter().map(draws).sum::<usize>()).max(1) as u64;
        let (windows_bytes, proof_bytes) =
            (submission.windows.len() as u64 * BINDING_ALIGNMENT, SERIALS_AT + serials * SERIAL_BYTES);
        let (proof, windows, timed) = (
            self.proof.clone(),
            self.windows.clone(),
            passes > 0 && submission.is_timed && self.timestamps.is_some(),
        );
        let mut recording =
            Recording::start(self, pools, &submission, [windows_bytes, proof_bytes], serials)?;
        let (outgoing, mut commands) =
            (recording.outgoing.0.clone(), submission.commands.into_iter().peekable());

        if windows_bytes > 0 {
            recording.copy(&outgoing, 0, span(&windows, 0, windows_bytes));
        }
        for pass in 0..passes {
            while let Some(transfer) = commands.next_if(|command| !is_dispatch(command)) {
                recording.transfer(transfer)?;
            }
            recording.end_run();
            let mut dispatches = Vec::new();
            while let Some(Command::Dispatch { bound, window, size }) = commands.next_if(is_dispatch) {
                dispatches.push(Dispatch { bound, window, size });
            }
            recording.calls.push(Encoded::Pass {
                dispatches,
                is_first: timed && pass == 0,
                is_last: timed && pass + 1 == passes,
            });
        }
        commands.try_for_each(|transfer| recording.transfer(transfer))?;
        if recording.runs == 0 {
            recording.end_run();
        }
        recording.staged.timed = timed;
        recording.calls.extend(timed.then_some(Encoded::ResolveTimestamps));
        recording.copy(&proof, 0, span(&recording.staged.proof.0, 0, proof_bytes));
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
                Encoded::ToTexture(ref copy) => copy.encode(&mut encoder, true),
                Encoded::FromTexture(ref copy) => copy.encode(&mut encoder, false),
                Encoded::Draw(ref draw) => draw.encode(&mut encoder),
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
    /// Stages the windows, a fresh proof and the small uploads, in that order.
    fn start(
        recorder: &'a mut Recorder,
        pools: &'a Pools,
        submission: &Submission,
        [windows_bytes, proof_bytes]: [u64; 2],
        serials: u64,
    ) -> Result<Self> {
        let uploads_at = windows_bytes + proof_bytes;
        let (mut written, mut read) = (uploads_at, proof_bytes);
        for command in &submission.commands {
            match command {
                Command::Write { to, .. } if is_shared(to) => written += to.bytes,
                Command::Read(from) if is_shared(from) => read += from.bytes,
                _ => {}
            }
        }
        let mut staging = pools.outgoing(written)?;
        for (at, window) in submission.windows.iter().enumerate() {
            staging.write(at * BINDING_ALIGNMENT as usize, bytemuck::bytes_of(window));
        }
        staging.copy_to(windows_bytes as usize, &[], 0, proof_bytes as usize);
        staging.write((windows_bytes + SERIALS_AT) as usize, &(submission.echo ^ SERIAL_MASK).to_ne_bytes());
        let mut place = uploads_at as usize;
        for command in &submission.commands {
            if let Command::Write { from, offset, to } = command
                && is_shared(to)
            {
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
            drawn_texels: 0,
            timed: false,
        };
        Ok(Self {
            calls: Vec::with_capacity(16),
            pools,
            recorder,
            fresh_proof: windows_bytes..uploads_at,
            runs: 0,
            outgoing: (outgoing, uploads_at),
            staged,
        })
    }

    fn copy(&mut self, from: &wgpu::Buffer, offset: u64, to: Span<wgpu::Buffer>) {
        self.calls.push(Encoded::Copy { from: from.clone(), offset, to });
    }

    fn end_run(&mut self) {
        let (Range { start, end }, proof) = (self.fresh_proof.clone(), &self.recorder.proof);
        let (offset, to) = match self.runs {
            0 => (start, span(proof, 0, end - start)),
            runs => (start + SERIALS_AT, span(proof, SERIALS_AT + runs * SERIAL_BYTES, SERIAL_BYTES)),
        };
        self.calls.push(Encoded::Copy { from: self.outgoing.0.clone(), offset, to });
        self.runs += 1;
    }

    fn transfer(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Upload { from, to } => self.upload(from, &to),
            Command::Write { to, .. } if is_shared(&to) => {
                self.outgoing.1 += to.bytes;
                self.write(&self.outgoing.0.clone(), self.outgoing.1 - to.bytes, &to)
            }
            Command::Write { from, offset, to } => {
                let mut staging = self.pools.outgoing(to.bytes)?;
                staging.copy_to(0, (*from).as_ref(), offset as usize, to.bytes as usize);
                self.upload(staging, &to)
            }
            Command::Clear(to) => self.clear(&to),
            Command::Copy { from, to } => self.read(&from, span(to.buffer.buffer()?, to.offset, to.bytes)),
            Command::Read(from) if is_shared(&from) => {
                let staged = &mut self.staged;
                let to = span(&staged.proof.0, staged.proof.1, from.bytes);
                staged.proof.1 += from.bytes;
                staged.returns.push(Return::WithProof(to.offset as usize..staged.proof.1 as usize));
                self.read(&from, to)
            }
            Command::Read(from) => {
                let to = self.pools.incoming(from.bytes)?;
                self.staged.returns.push(Return::Own(to.clone(), from.bytes));
                self.read(&from, span(&to, 0, from.bytes))
            }
            Command::Map(Span { buffer, offset, bytes }) => {
                self.staged
                    .returns
                    .push(Return::InPlace(Arc::clone(buffer.mappable()?), offset..offset + bytes));
                Ok(())
            }
            Command::Dispatch { .. } => unreachable!("dispatches are recorded in a pass"),
        }
    }

    fn upload(&mut self, from: Outgoing, to: &Span<Object>) -> Result<()> {
        let from = from.close();
        self.staged.uploads.push(from.clone());
        self.write(&from, 0, to)
    }

    fn write(&mut self, from: &wgpu::Buffer, offset: u64, to: &Span<Object>) -> Result<()> {
        let Object::Texture(texture) = &to.buffer else {
            return to
                .buffer
                .buffer()
                .map(|buffer| self.copy(from, offset, span(buffer, to.offset, to.bytes)));
        };
        let range = to.offset..to.offset + to.bytes;
        self.calls.extend(texture.copies(range.clone(), from, offset).into_iter().map(Encoded::ToTexture));
        self.draw(texture, range);
        Ok(())
    }

    fn clear(&mut self, to: &Span<Object>) -> Result<()> {
        let Object::Texture(texture) = &to.buffer else {
            return to
                .buffer
                .buffer()
                .map(|buffer| self.calls.push(Encoded::Clear(span(buffer, to.offset, to.bytes))));
        };
        let new = || self.pools.context.buffer(ZEROS_BYTES, BufferUsages::COPY_SRC | BufferUsages::COPY_DST);
        let (zeros, end) = (self.recorder.zeros.take().map_or_else(new, Ok)?, to.offset + to.bytes);
        // wgpu would clear it only once, in a command buffer that has no proof.
        self.calls.push(Encoded::Clear(span(&zeros, 0, ZEROS_BYTES)));
        for start in (to.offset..end).step_by(ZEROS_BYTES as usize) {
            self.calls.extend(
                texture
                    .copies(start..end.min(start + ZEROS_BYTES), &zeros, 0)
                    .into_iter()
                    .map(Encoded::ToTexture),
            );
        }
        self.recorder.zeros = Some(zeros);
        self.draw(texture, to.offset..end);
        Ok(())
    }

    fn draw(&mut self, texture: &Texture, range: Range<u64>) {
        for rows in drawn_rows(texture, range) {
            self.end_run();
            let draw =
                self.recorder.painter.draw(&self.pools.context.device, &self.recorder.proof, texture, rows);
            self.staged.drawn_texels += draw.texels();
            self.calls.push(Encoded::Draw(draw));
        }
    }

    fn read(&mut self, from: &Span<Object>, to: Span<wgpu::Buffer>) -> Result<()> {
        let Object::Texture(texture) = &from.buffer else {
            return from.buffer.buffer().map(|buffer| self.copy(buffer, from.offset, to));
        };
        let copies = texture.copies(from.offset..from.offset + from.bytes, &to.buffer, to.offset);
        // The padding would otherwise carry an earlier job's bytes into a checkpoint.
        self.calls.extend(
            (texture.descriptor.bytes() != texture.descriptor.padded_bytes()).then_some(Encoded::Clear(to)),
        );
        self.calls.extend(copies.into_iter().map(Encoded::FromTexture));
        Ok(())
    }
}

fn dispatch(mut pass: wgpu::ComputePass<'_>, dispatches: &[Dispatch]) {
    let mut current: Option<(&Arc<Bound>, usize)> = None;
    for Dispatch { bound, window, size } in dispatches {
        let same_kernel = current.is_some_and(|(before, _)| Arc::ptr_eq(before, bound));
        if !same_kernel {
            pass.set_pipeline(&bound.pipeline);
            (1..)
                .zip(&bound.groups[1..])
                .for_each(|(index, (group, offsets))| pass.set_bind_group(index, group, offsets));
        }
        if !same_kernel || current.is_some_and(|(_, before)| before != *window) {
            pass.set_bind_group(0, &bound.groups[0].0, &[(*window as u64 * BINDING_ALIGNMENT) as u32]);
        }
        pass.dispatch_workgroups(size[0], size[1], size[2]);
        current = Some((bound, *window));
    }
}
