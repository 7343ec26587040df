//! One job inside the scheduler: how far its plan has been cut into slices.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Poll;

use super::device::{Command, Device, Span};
use super::feed::{CHUNK_BYTES, CHUNKS_AHEAD, Feed};
use super::residents::Residents;
use super::slice::{Manifest, Slice, Transfer};
use crate::Result;
use crate::job::{Errand, Link, Readback};
use crate::kernel::Program;
use crate::plan::{BufferSpec, Plan, Region, Stage, Task};
use crate::splitter::{Splitter, Sweep};

/// A place in a plan.
#[derive(Clone, Default)]
struct Cursor {
    task: usize,
    /// The bytes of a transfer that are behind it.
    offset: u64,
    sweep: Sweep,
    /// The weight of all that is behind it.
    done: f64,
}

pub(super) struct Run<D: Device> {
    pub plan: Arc<Plan>,
    pub link: Link,
    pub paused: bool,
    /// The GPU time that it has had, counted from where the other jobs stood when it started.
    pub served: f64,
    pub in_flight: usize,
    pub feed: Feed,
    /// The buffers that stay on the device which it uses, and whether it writes each.
    pub residents: Vec<(u64, bool)>,
    cursor: Cursor,
    /// The weight of the stages, or of the transfers in a plan without any.
    total: f64,
    has_stages: bool,
    uncompiled: Vec<Arc<Program>>,
    buffers: Vec<Option<D::Buffer>>,
    bound: HashMap<u64, HashMap<Vec<Region>, D::Bound>>,
    /// The sizes of the readbacks that the host side has yet to take in.
    draining: VecDeque<u64>,
}

impl<D: Device> Run<D> {
    pub fn new(plan: Plan, link: Link) -> Self {
        let mut written = vec![false; plan.buffers.len()];
        plan.tasks.iter().flat_map(Task::writes).for_each(|region| written[region.buffer] = true);
        let residents =
            plan.buffers.iter().zip(written).filter_map(|(spec, w)| Some((spec.resident.as_ref()?.id, w)));
        let has_stages = plan.stages().next().is_some();
        let total = if has_stages {
            plan.stages().map(|stage| stage.weight).sum()
        } else {
            plan.tasks.iter().map(|task| task.bytes() as f64).sum()
        };
        Self {
            link,
            paused: false,
            served: 0.0,
            in_flight: 0,
            feed: Feed::new(plan.tasks.iter()),
            residents: residents.collect(),
            cursor: Cursor::default(),
            total,
            has_stages,
            uncompiled: plan.programs(),
            buffers: Vec::new(),
            bound: HashMap::new(),
            draining: VecDeque::new(),
            plan: Arc::new(plan),
        }
    }

    /// Whether the two must run in the order in which they were started.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let clash =
            |&(id, writes): &(u64, bool)| other.residents.iter().any(|&(o, w)| o == id && (w || writes));
        self.residents.iter().any(clash)
    }

    pub fn is_complete(&self) -> bool {
        self.cursor.task == self.plan.tasks.len() && self.in_flight == 0
    }

    /// Gets the job ready for its next slice, and says whether it is.
    pub fn prepare(
        &mut self,
        device: &mut D,
        splitter: &Splitter,
        residents: &mut Residents<D>,
    ) -> Result<bool> {
        let mut pending = Vec::new();
        for program in self.uncompiled.drain(..) {
            match device.compile(&program) {
                Poll::Pending => pending.push(program),
                Poll::Ready(compiled) => compiled?,
            }
        }
        self.uncompiled = pending;
        if self.uncompiled.is_empty() && self.buffers.is_empty() {
            let allocate = |(index, spec): (usize, &BufferSpec)| match &spec.resident {
                _ if spec.bytes == 0 => Ok(None),
                Some(resident) => residents.claim(device, resident, self.plan.overwrites(index)).map(Some),
                None => device.buffer(spec.bytes).map(Some),
            };
            self.buffers = self.plan.buffers.iter().enumerate().map(allocate).collect::<Result<_>>()?;
        }
        self.feed.ask(device, splitter, &self.link)?;
        Ok(self.uncompiled.is_empty() && (self.feed.is_caught_up() || !splitter.is_off()))
    }

    /// Cuts the next slice, which is empty if the job is waiting for something.
    pub fn cut(&mut self, device: &mut D, splitter: &Splitter) -> Result<Slice<D>> {
        let (plan, mut slice) = (Arc::clone(&self.plan), Slice::new());
        while let Some(task) = plan.tasks.get(self.cursor.task) {
            let whole = match task {
                Task::Stage(stage) => self.cut_stage(stage, &mut slice, device, splitter)?,
                transfer => self.cut_transfer(transfer, &mut slice, device, splitter)?,
            };
            if !whole {
                break;
            }
            self.cursor = Cursor { task: self.cursor.task + 1, done: self.cursor.done, ..Cursor::default() };
        }
        slice.manifest.fraction = self.cursor.done / self.total;
        let buffers: u64 = plan.buffers.iter().map(|spec| spec.bytes).sum();
        self.link.status.holds(buffers + self.feed.held_bytes + self.draining.iter().sum::<u64>());
        Ok(slice)
    }

    /// Adds what fits of a stage, and says whether that was the end of it.
    fn cut_stage(
        &mut self,
        stage: &Stage,
        slice: &mut Slice<D>,
        device: &mut D,
        splitter: &Splitter,
    ) -> Result<bool> {
        let extent = stage.extent();
        while let Some(patch) =
            self.cursor.sweep.cut(&extent, slice.room(splitter, stage), slice.manifest.load.is_empty())
        {
            slice.dispatch(splitter, stage, &self.bind(stage, device)?, &patch);
            self.cursor.done += stage.weight * patch.units() as f64 / extent.units() as f64;
        }
        Ok(self.cursor.sweep.is_done(&extent))
    }

    fn bind(&mut self, stage: &Stage, device: &mut D) -> Result<D::Bound> {
        if let Some(bound) = self.bound.get(&stage.program.id).and_then(|known| known.get(&stage.bindings)) {
            return Ok(bound.clone());
        }
        let spans: Vec<_> = stage.bindings.iter().map(|&region| self.span(region)).collect();
        let bound = device.bind(&stage.program, &spans)?;
        self.bound.entry(stage.program.id).or_default().insert(stage.bindings.clone(), bound.clone());
        Ok(bound)
    }

    /// Adds what fits of a transfer, and says whether that was the end of it.
    fn cut_transfer(
        &mut self,
        task: &Task,
        slice: &mut Slice<D>,
        device: &mut D,
        splitter: &Splitter,
    ) -> Result<bool> {
        while self.cursor.offset < task.bytes() {
            let offset = self.cursor.offset;
            let Some(bytes) = self.admit(task, task.bytes() - offset, slice, splitter) else {
                return Ok(false);
            };
            let part = |region: &Region| region.part(offset, bytes);
            let command = match task {
                Task::Upload { to, .. } => {
                    slice.manifest.upload_bytes += bytes;
                    let from = self.feed.take().expect("the chunk was ready");
                    Command::Upload { from, to: self.span(part(to)) }
                }
                Task::Write { bytes: source, to } => {
                    let mut from = device.staging(bytes)?;
                    from.copy((**source).as_ref(), offset, bytes);
                    Command::Upload { from, to: self.span(part(to)) }
                }
                Task::Clear(region) => Command::Clear(self.span(part(region))),
                Task::Copy { from, to } => {
                    Command::Copy { from: self.span(part(from)), to: self.span(part(to)) }
                }
                Task::Read { from, sink } => {
                    self.draining.push_back(bytes);
                    slice.manifest.reads.push((*sink, offset));
                    Command::Read(self.span(part(from)))
                }
                Task::Stage(_) => unreachable!("a stage has no bytes"),
            };
            slice.push(command);
            self.cursor.offset += bytes;
            if !self.has_stages {
                self.cursor.done += bytes as f64;
            }
        }
        Ok(true)
    }

    /// How many of the `left` bytes of a transfer can go into the slice now.
    fn admit(&self, task: &Task, left: u64, slice: &mut Slice<D>, splitter: &Splitter) -> Option<u64> {
        let chunk = left.min(CHUNK_BYTES);
        match task {
            Task::Upload { .. } => slice.admit(splitter, Transfer::Upload, self.feed.ready()?, false),
            Task::Write { .. } => slice.admit(splitter, Transfer::Upload, chunk, true),
            Task::Read { .. } => {
                let backed_up = self.draining.iter().sum::<u64>() + chunk > CHUNKS_AHEAD * CHUNK_BYTES;
                if backed_up && !splitter.is_off() {
                    None
                } else {
                    slice.admit(splitter, Transfer::Read, chunk, true)
                }
            }
            _ => slice.admit(splitter, Transfer::Within, left, true),
        }
    }

    fn span(&self, region: Region) -> Span<D::Buffer> {
        let buffer = self.buffers[region.buffer].clone().expect("an empty buffer has no region in use");
        Span { buffer, offset: region.offset, bytes: region.bytes }
    }

    /// Hands over what a proved slice read.
    pub fn deliver(&mut self, manifest: &Manifest, reads: Vec<Readback>) {
        self.feed.held_bytes -= manifest.upload_bytes;
        for (&(sink, offset), data) in manifest.reads.iter().zip(reads) {
            self.link.post(Errand::Drain { sink, offset, data });
        }
    }

    /// Gives up the buffers that were the job's own.
    pub fn release(&mut self, device: &mut D) {
        let own = self.buffers.drain(..).zip(&self.plan.buffers).filter(|(_, spec)| spec.resident.is_none());
        own.filter_map(|(buffer, _)| buffer).for_each(|buffer| device.recycle(buffer));
    }

    pub fn drained(&mut self) {
        self.draining.pop_front();
    }
}
