//! Records a slice as one command buffer.
//!
//! The commands run in this order: the uploads that open the slice; zeroing the counters, and copying in
//! the windows and the serial number; the rest; and one copy of the counters, the serial number and the
//! timestamps to the host. So a fresh serial number there shows that the counts are this slice's own and
//! that its transfers ran.
//!
//! Small transfers travel with the windows on the way there and with the proof on the way back, as a staging
//! buffer for each would cost more than their bytes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use wgpu::BufferUsages;

use super::Gpu;
use super::context::Context;
use super::pipelines::Bound;
use super::staging::{Outgoing, Pools};
use crate::kernel::{PROOF_WORDS, Tally, Window};
use crate::link::Staging;
use crate::plan::BINDING_ALIGNMENT;
use crate::scheduler::{Command, MAX_WINDOWS, SMALL_BYTES, Span, Submission};
use crate::{Error, Result};

// The proof buffer holds the kernels' counters, the serial number and two timestamps.
const COUNTERS_BYTES: u64 = PROOF_WORDS as u64 * 4;
const SERIAL_AT: u64 = COUNTERS_BYTES.next_multiple_of(8);
const STAMPS_AT: u64 = (SERIAL_AT + 8).next_multiple_of(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
const PROOF_BYTES: u64 = STAMPS_AT + 16;

/// Where a readback will be.
pub(super) enum Return {
    Own(wgpu::Buffer, u64),
    WithProof(Range<usize>),
}

/// The staging buffers of one submission.
pub(super) struct Cargo {
    pub uploads: Vec<wgpu::Buffer>,
    pub returns: Vec<Return>,
    /// The buffer that starts with the proof, and the bytes that it carries.
    pub proof: (wgpu::Buffer, u64),
    pub timed: bool,
}

/// The serial number, the counts and the timestamps in a proof.
pub(super) fn read_proof(proof: &[u8]) -> (u64, Tally, [u64; 2]) {
    let number = |at: u64| bytemuck::pod_read_unaligned::<u64>(&proof[at as usize..][..8]);
    (number(SERIAL_AT), Tally::read(bytemuck::cast_slice(proof)), [STAMPS_AT, STAMPS_AT + 8].map(number))
}

/// Submissions run one after another, so they share these.
pub(super) struct Recorder {
    windows: wgpu::Buffer,
    proof: wgpu::Buffer,
    timestamps: Option<wgpu::QuerySet>,
}

/// A command buffer as it is recorded.
struct Recording<'a> {
    encoder: wgpu::CommandEncoder,
    pools: &'a Pools,
    /// The buffer with the small uploads, and where the next of them is.
    outgoing: (wgpu::Buffer, u64),
    cargo: Cargo,
}

impl Recorder {
    pub fn new(context: &Context) -> Result<Self> {
        let device = &context.device;
        let queries = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let timed = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let copied = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Self {
            windows: context.buffer(
                MAX_WINDOWS as u64 * BINDING_ALIGNMENT,
                BufferUsages::UNIFORM | BufferUsages::STORAGE | copied,
            )?,
            proof: context
                .buffer(PROOF_BYTES, BufferUsages::STORAGE | BufferUsages::QUERY_RESOLVE | copied)?,
            timestamps: timed.then(|| context.scoped(|| device.create_query_set(&queries)).ok()).flatten(),
        })
    }

    /// The bindings that the rewrite adds to every kernel.
    pub fn hidden(&self) -> [Span<wgpu::Buffer>; 2] {
        [(&self.windows, size_of::<Window>() as u64), (&self.proof, COUNTERS_BYTES)]
            .map(|(buffer, bytes)| Span { buffer: buffer.clone(), offset: 0, bytes })
    }

    pub fn record(&self, pools: &Pools, submission: Submission<Gpu>) -> Result<(wgpu::CommandBuffer, Cargo)> {
        let windows_bytes = submission.windows.len() as u64 * BINDING_ALIGNMENT;
        let mut recording = Recording::start(pools, &submission, windows_bytes)?;
        let is_dispatch = |command: &Command<Gpu>| matches!(command, Command::Dispatch { .. });
        let last_dispatch = submission.commands.iter().rposition(is_dispatch);
        let mut commands = submission.commands.into_iter().enumerate().peekable();
        while let Some((_, upload)) =
            commands.next_if(|(_, command)| matches!(command, Command::Upload { .. } | Command::Write { .. }))
        {
            recording.transfer(upload)?;
        }
        let Recording { encoder, outgoing: (outgoing, _), .. } = &mut recording;
        encoder.clear_buffer(&self.proof, 0, None);
        if windows_bytes > 0 {
            encoder.copy_buffer_to_buffer(outgoing, 0, &self.windows, 0, windows_bytes);
        }
        encoder.copy_buffer_to_buffer(outgoing, windows_bytes, &self.proof, SERIAL_AT, 8);

        while commands.peek().is_some() {
            let run: Vec<_> =
                std::iter::from_fn(|| commands.next_if(|(_, command)| is_dispatch(command))).collect();
            if let Some(&(at, _)) = run.last() {
                let timestamp_writes = self.timestamps.as_ref().and_then(|query_set| {
                    let (first, last) =
                        (!std::mem::replace(&mut recording.cargo.timed, true), Some(at) == last_dispatch);
                    (first || last).then_some(wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: first.then_some(0),
                        end_of_pass_write_index: last.then_some(1),
                    })
                });
                let pass = recording
                    .encoder
                    .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                dispatch(pass, run.iter().map(|(_, command)| command));
            } else if let Some((_, command)) = commands.next() {
                recording.transfer(command)?;
            }
        }
        let Recording { mut encoder, cargo, .. } = recording;
        if let Some(queries) = self.timestamps.as_ref().filter(|_| cargo.timed) {
            encoder.resolve_query_set(queries, 0..2, &self.proof, STAMPS_AT);
        }
        encoder.copy_buffer_to_buffer(&self.proof, 0, &cargo.proof.0, 0, PROOF_BYTES);
        Ok((encoder.finish(), cargo))
    }
}

impl<'a> Recording<'a> {
    /// Stages the windows, the serial number and the small uploads, in that order.
    fn start(pools: &'a Pools, submission: &Submission<Gpu>, windows_bytes: u64) -> Result<Self> {
        let (mut written, mut read) = (windows_bytes + 8, PROOF_BYTES);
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
        staging.write(windows_bytes as usize, &submission.echo.to_ne_bytes());
        let mut place = windows_bytes as usize + 8;
        for command in &submission.commands {
            if let Command::Write { from, offset, to } = command {
                staging.copy_to(place, (**from).as_ref(), *offset, to.bytes);
                place += to.bytes as usize;
            }
        }
        let outgoing = staging.close();
        let cargo = Cargo {
            uploads: vec![outgoing.clone()],
            returns: Vec::new(),
            proof: (pools.incoming(read)?, PROOF_BYTES),
            timed: false,
        };
        let encoder = pools.context.device.create_command_encoder(&Default::default());
        Ok(Self { encoder, pools, outgoing: (outgoing, windows_bytes + 8), cargo })
    }

    fn transfer(&mut self, command: Command<Gpu>) -> Result<()> {
        let Self { encoder, outgoing, cargo, .. } = self;
        match command {
            Command::Upload { from, to } => {
                let from = (from as Box<dyn Any>).downcast::<Outgoing>();
                let from = from.map_err(|_| Error::internal("staging memory of another device"))?.close();
                encoder.copy_buffer_to_buffer(&from, 0, &to.buffer, to.offset, to.bytes);
                cargo.uploads.push(from);
            }
            Command::Write { to, .. } => {
                encoder.copy_buffer_to_buffer(&outgoing.0, outgoing.1, &to.buffer, to.offset, to.bytes);
                outgoing.1 += to.bytes;
            }
            Command::Clear(span) => encoder.clear_buffer(&span.buffer, span.offset, Some(span.bytes)),
            Command::Copy { from, to } => {
                encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, to.bytes);
            }
            Command::Read(from) if from.bytes <= SMALL_BYTES => {
                let (to, place) = &mut cargo.proof;
                encoder.copy_buffer_to_buffer(&from.buffer, from.offset, to, *place, from.bytes);
                cargo.returns.push(Return::WithProof(*place as usize..(*place + from.bytes) as usize));
                *place += from.bytes;
            }
            Command::Read(from) => {
                let to = self.pools.incoming(from.bytes)?;
                encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to, 0, from.bytes);
                cargo.returns.push(Return::Own(to, from.bytes));
            }
            Command::Dispatch { .. } => unreachable!("dispatches are recorded in a pass"),
        }
        Ok(())
    }
}

fn dispatch<'a>(mut pass: wgpu::ComputePass<'_>, commands: impl Iterator<Item = &'a Command<Gpu>>) {
    let mut current: Option<(&Arc<Bound>, usize)> = None;
    for command in commands {
        let Command::Dispatch { bound, window, size } = command else { continue };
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
