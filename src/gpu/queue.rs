//! Records a slice as one command buffer, and reads back its proof.
//!
//! The commands run in this order: the uploads that open the slice; zeroing the counters, and copying in
//! the windows and the serial number; the rest; and one copy of the counters, the serial number and the
//! timestamps to the host. So a fresh serial number there shows that the counts are this slice's own and
//! that its transfers ran.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use wgpu::{BufferUsages, MapMode};

use super::Gpu;
use super::context::{Context, lost};
use super::pipelines::Bound;
use super::staging::{Incoming, Outgoing, Pool};
use super::wait::{Ticket, Waiter};
use crate::job::{Readback, Staging};
use crate::kernel::{PROOF_WORDS, Tally, Window};
use crate::plan::BINDING_ALIGNMENT;
use crate::scheduler::{Command, MAX_WINDOWS, Receipt, Span, Submission};
use crate::{Error, Result};

// The proof buffer holds the kernels' counters, the serial number and two timestamps.
const COUNTERS_BYTES: u64 = PROOF_WORDS as u64 * 4;
const SERIAL_AT: u64 = COUNTERS_BYTES.next_multiple_of(8);
const STAMPS_AT: u64 = (SERIAL_AT + 8).next_multiple_of(wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT);
const PROOF_BYTES: u64 = STAMPS_AT + 16;

/// The staging buffers of one submission.
#[derive(Default)]
struct Cargo {
    uploads: Vec<wgpu::Buffer>,
    /// Each with the bytes that it carries. The last is the proof.
    readbacks: Vec<(wgpu::Buffer, u64)>,
    timed: bool,
}

struct Flight {
    ticket: Ticket,
    cargo: Cargo,
    /// Whether the proof could be mapped, once that is known.
    landed: Arc<OnceLock<bool>>,
}

pub(super) struct Queue {
    flights: VecDeque<Flight>,
    uploads: Pool,
    readbacks: Pool,
    // Submissions run one after another, so they share these.
    windows: wgpu::Buffer,
    proof: wgpu::Buffer,
    timestamps: Option<wgpu::QuerySet>,
    waiter: Waiter,
    queue: wgpu::Queue,
    context: Context,
}

impl Queue {
    pub fn new(
        instance: wgpu::Instance,
        context: &Context,
        queue: wgpu::Queue,
        idle_bytes: u64,
    ) -> Result<Self> {
        let device = &context.device;
        let queries = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let timed = device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        let copied = BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Self {
            flights: VecDeque::new(),
            uploads: Pool::for_uploads(idle_bytes),
            readbacks: Pool::for_readbacks(idle_bytes),
            windows: context
                .buffer(MAX_WINDOWS as u64 * BINDING_ALIGNMENT, BufferUsages::UNIFORM | copied)?,
            proof: context
                .buffer(PROOF_BYTES, BufferUsages::STORAGE | BufferUsages::QUERY_RESOLVE | copied)?,
            timestamps: timed.then(|| context.scoped(|| device.create_query_set(&queries)).ok()).flatten(),
            waiter: Waiter::new(instance, device, &queue),
            queue,
            context: context.clone(),
        })
    }

    /// The bindings that the rewrite adds to every kernel.
    pub fn hidden(&self) -> [Span<wgpu::Buffer>; 2] {
        [(&self.windows, size_of::<Window>() as u64), (&self.proof, COUNTERS_BYTES)]
            .map(|(buffer, bytes)| Span { buffer: buffer.clone(), offset: 0, bytes })
    }

    pub fn staging(&self, bytes: u64) -> Result<Outgoing> {
        let buffer = self.uploads.take(&self.context, bytes, |new| {
            new.map_async(MapMode::Write, .., drop);
            self.waiter.run_callbacks();
        })?;
        Outgoing::new(&self.context, buffer)
    }

    pub fn submit(&mut self, submission: Submission<Gpu>) -> Result<()> {
        let landed = Arc::new(OnceLock::new());
        let serial = submission.serial;
        let (commands, cargo) = self.context.scoped(|| self.record(submission))??;
        let ticket = self.context.scoped(|| {
            let ticket = self.waiter.submit(serial, || self.queue.submit([commands]));
            cargo.uploads.iter().for_each(|buffer| buffer.map_async(MapMode::Write, .., drop));
            // wgpu maps a submission's buffers together, so the last one speaks for all.
            for (at, (buffer, bytes)) in cargo.readbacks.iter().enumerate() {
                let landed = (at + 1 == cargo.readbacks.len()).then(|| Arc::clone(&landed));
                buffer.map_async(MapMode::Read, ..*bytes, move |mapped| {
                    _ = landed.map(|cell| cell.set(mapped.is_ok()))
                });
            }
            ticket
        })?;
        self.flights.push_back(Flight { ticket, cargo, landed });
        Ok(())
    }

    fn record(&self, submission: Submission<Gpu>) -> Result<(wgpu::CommandBuffer, Cargo)> {
        let mut encoder = self.context.device.create_command_encoder(&Default::default());
        let mut cargo = Cargo::default();
        let is_dispatch = |command: &Command<Gpu>| matches!(command, Command::Dispatch { .. });
        let last_dispatch = submission.commands.iter().rposition(is_dispatch);
        let mut commands = submission.commands.into_iter().enumerate().peekable();
        while let Some((_, upload)) =
            commands.next_if(|(_, command)| matches!(command, Command::Upload { .. }))
        {
            self.transfer(&mut encoder, upload, &mut cargo)?;
        }
        cargo.uploads.push(self.open_proof(&mut encoder, submission.echo, &submission.windows)?);
        while commands.peek().is_some() {
            let run: Vec<_> =
                std::iter::from_fn(|| commands.next_if(|(_, command)| is_dispatch(command))).collect();
            if let Some(&(at, _)) = run.last() {
                let timestamp_writes = self.timestamps.as_ref().and_then(|query_set| {
                    let (first, last) =
                        (!std::mem::replace(&mut cargo.timed, true), Some(at) == last_dispatch);
                    (first || last).then_some(wgpu::ComputePassTimestampWrites {
                        query_set,
                        beginning_of_pass_write_index: first.then_some(0),
                        end_of_pass_write_index: last.then_some(1),
                    })
                });
                let pass = encoder
                    .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
                dispatch(pass, run.iter().map(|(_, command)| command));
            } else if let Some((_, command)) = commands.next() {
                self.transfer(&mut encoder, command, &mut cargo)?;
            }
        }
        if let Some(queries) = self.timestamps.as_ref().filter(|_| cargo.timed) {
            encoder.resolve_query_set(queries, 0..2, &self.proof, STAMPS_AT);
        }
        let proof = Span { buffer: self.proof.clone(), offset: 0, bytes: PROOF_BYTES };
        self.transfer(&mut encoder, Command::Read(proof), &mut cargo)?;
        Ok((encoder.finish(), cargo))
    }

    /// Returns the staging buffer that it used.
    fn open_proof(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        serial: u64,
        windows: &[Window],
    ) -> Result<wgpu::Buffer> {
        let windows_bytes = windows.len() as u64 * BINDING_ALIGNMENT;
        let mut staging = self.staging(windows_bytes + 8)?;
        for (at, window) in windows.iter().enumerate() {
            staging.write(at * BINDING_ALIGNMENT as usize, bytemuck::bytes_of(window));
        }
        staging.write(windows_bytes as usize, &serial.to_ne_bytes());
        let staging = staging.close();
        encoder.clear_buffer(&self.proof, 0, None);
        if windows_bytes > 0 {
            encoder.copy_buffer_to_buffer(&staging, 0, &self.windows, 0, windows_bytes);
        }
        encoder.copy_buffer_to_buffer(&staging, windows_bytes, &self.proof, SERIAL_AT, 8);
        Ok(staging)
    }

    fn transfer(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        command: Command<Gpu>,
        cargo: &mut Cargo,
    ) -> Result<()> {
        match command {
            Command::Upload { from, to } => {
                let from = (from as Box<dyn Any>).downcast::<Outgoing>();
                let from = from.map_err(|_| Error::internal("staging memory of another device"))?.close();
                encoder.copy_buffer_to_buffer(&from, 0, &to.buffer, to.offset, to.bytes);
                cargo.uploads.push(from);
            }
            Command::Clear(span) => encoder.clear_buffer(&span.buffer, span.offset, Some(span.bytes)),
            Command::Copy { from, to } => {
                encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to.buffer, to.offset, to.bytes);
            }
            Command::Read(from) => {
                let to = self.readbacks.take(&self.context, from.bytes, |_| ())?;
                encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to, 0, from.bytes);
                cargo.readbacks.push((to, from.bytes));
            }
            Command::Dispatch { .. } => unreachable!("dispatches are recorded in a pass"),
        }
        Ok(())
    }

    pub fn wait(&mut self, timeout: Duration) -> Result<Option<Receipt>> {
        if let Some(oldest) = self.flights.front().filter(|flight| flight.landed.get().is_none()) {
            self.waiter.wait(&oldest.ticket, timeout)?;
        }
        // After a loss, a map can still succeed.
        self.context.check_alive()?;
        match self.flights.front().and_then(|flight| flight.landed.get()) {
            Some(true) => self.flights.pop_front().map(|flight| self.unload(flight.cargo)).transpose(),
            Some(false) => Err(lost()),
            None => Ok(None),
        }
    }

    fn unload(&self, cargo: Cargo) -> Result<Receipt> {
        cargo.uploads.into_iter().for_each(|buffer| self.uploads.put(buffer));
        let open = |(buffer, bytes)| {
            Ok(Box::new(Incoming::new(&self.context, buffer, bytes, &self.readbacks)?) as Readback)
        };
        let mut reads = cargo.readbacks.into_iter().map(open).collect::<Result<Vec<_>>>()?;
        let proof = reads.pop().ok_or_else(|| Error::internal("a submission without a proof"))?;
        let proof = (*proof).as_ref();
        let number = |at: u64| bytemuck::pod_read_unaligned::<u64>(&proof[at as usize..][..8]);
        let tick = f64::from(self.queue.get_timestamp_period()) * 1e-9;
        Ok(Receipt {
            serial: number(SERIAL_AT),
            tally: Tally::read(bytemuck::cast_slice(proof)),
            stamps: cargo.timed.then(|| [STAMPS_AT, STAMPS_AT + 8].map(|at| number(at) as f64 * tick)),
            reads,
        })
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
