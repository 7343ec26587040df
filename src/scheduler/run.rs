//! One job inside the scheduler: its buffers, its place in its plan, and what it is waiting for.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::Poll;

use super::device::{Device, Span};
use super::feed::{CHUNKS_AHEAD, Feed};
use super::residents::Residents;
use super::slice::{Manifest, Recipient};
use crate::Result;
use crate::job::{Errand, Link, Readback};
use crate::kernel::Program;
use crate::plan::{BufferSpec, Cursor, Plan, Region, Stage, Task};
use crate::splitter::{Splitter, Work};

/// A small readback that the job cannot go on without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    None,
    Asked,
    Judged { stop: bool },
}

pub(super) struct Run<D: Device> {
    pub plan: Arc<Plan>,
    pub link: Link,
    pub paused: bool,
    /// The GPU time that it has had, counted from where the other jobs stood when it started.
    pub served: f64,
    pub in_flight: usize,
    /// The buffers that stay on the device which it uses, and whether it writes each.
    pub residents: Vec<(u64, bool)>,

    /// The next work to cut.
    pub cursor: Cursor,
    /// Transfers that come before that, each with the bytes of it that have been cut.
    pub detour: VecDeque<(Task, u64)>,
    pub question: Question,
    pub feed: Feed,
    /// The bytes of readbacks in flight.
    pub reading_bytes: u64,
    /// The sizes of the readbacks that the host side has yet to take in.
    draining: VecDeque<u64>,
    /// The work that this job has run some of.
    pub tried: HashSet<Work>,
    /// The time and the progress of the last snapshot for the caller.
    last_snapshot: Option<(f64, f64)>,

    /// The weight of the stages, or of the transfers in a plan without any.
    total: f64,
    has_stages: bool,
    uncompiled: Vec<Arc<Program>>,
    buffers: Vec<Option<D::Buffer>>,
    bound: HashMap<u64, HashMap<Vec<Region>, D::Bound>>,
}

impl<D: Device> Run<D> {
    pub fn new(plan: Plan, link: Link) -> Self {
        let mut written = vec![false; plan.buffers.len()];
        plan.tasks.iter().flat_map(Task::writes).for_each(|region| written[region.buffer] = true);
        let residents =
            plan.buffers.iter().zip(written).filter_map(|(spec, w)| Some((spec.resident.as_ref()?.id, w)));
        let has_stages = plan.stages().next().is_some();
        let total = if has_stages {
            plan.stages().map(|stage| stage.weight * stage.rounds as f64).sum()
        } else {
            plan.tasks.iter().map(|task| task.bytes() as f64).sum()
        };
        Self {
            link,
            paused: false,
            served: 0.0,
            in_flight: 0,
            residents: residents.collect(),
            cursor: Cursor::default(),
            detour: VecDeque::new(),
            question: Question::None,
            feed: Feed::new(plan.tasks.iter()),
            reading_bytes: 0,
            draining: VecDeque::new(),
            tried: HashSet::new(),
            last_snapshot: None,
            total,
            has_stages,
            uncompiled: plan.programs(),
            buffers: Vec::new(),
            bound: HashMap::new(),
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
        self.cursor.task == self.plan.tasks.len() && self.detour.is_empty() && self.in_flight == 0
    }

    /// The share of the job that has been cut.
    pub fn fraction(&self) -> f64 {
        if self.total > 0.0 { (self.cursor.done / self.total).min(1.0) } else { 0.0 }
    }

    /// Moves the cursor along its transfer.
    pub fn transferred(&mut self, offset: u64) {
        if !self.has_stages {
            self.cursor.done += (offset - self.cursor.offset) as f64;
        }
        self.cursor.offset = offset;
    }

    fn readback_bytes(&self) -> u64 {
        self.reading_bytes + self.draining.iter().sum::<u64>()
    }

    /// Whether reading `bytes` more would hold too much staging memory.
    pub fn is_backed_up(&self, bytes: u64) -> bool {
        self.readback_bytes() + bytes > CHUNKS_AHEAD * self.feed.chunk_bytes
    }

    pub fn device_bytes(&self) -> u64 {
        self.plan.buffers.iter().map(|spec| spec.bytes).sum::<u64>()
            + self.feed.held_bytes
            + self.readback_bytes()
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

    /// Whether the cursor is among the stages, where the buffers hold a state worth reading.
    fn is_computing(&self) -> bool {
        matches!(self.plan.tasks.get(self.cursor.task), Some(Task::Stage(_) | Task::Repeat(_)))
    }

    /// Queues the caller's snapshots, if they are due and would show something new.
    pub fn plan_detour(&mut self, now: f64) {
        let Some(snapshots) = &self.plan.snapshots else { return };
        let (time, done) = *self.last_snapshot.get_or_insert((now, self.cursor.done));
        if now - time >= snapshots.every
            && self.cursor.done > done
            && self.detour.is_empty()
            && self.is_computing()
        {
            self.detour.extend(snapshots.reads.iter().map(|read| (read.clone(), 0)));
            self.last_snapshot = Some((now, self.cursor.done));
        }
    }

    pub fn bind(&mut self, stage: &Stage, device: &mut D) -> Result<D::Bound> {
        if let Some(bound) = self.bound.get(&stage.program.id).and_then(|known| known.get(&stage.bindings)) {
            return Ok(bound.clone());
        }
        let spans: Vec<_> = stage.bindings.iter().map(|&region| self.span(region)).collect();
        let bound = device.bind(&stage.program, &spans)?;
        self.bound.entry(stage.program.id).or_default().insert(stage.bindings.clone(), bound.clone());
        Ok(bound)
    }

    pub fn span(&self, region: Region) -> Span<D::Buffer> {
        let buffer = self.buffers[region.buffer].clone().expect("an empty buffer has no region in use");
        Span { buffer, offset: region.offset, bytes: region.bytes }
    }

    /// Hands over what a proved slice read.
    pub fn deliver(&mut self, manifest: &Manifest, reads: Vec<Readback>) {
        self.feed.held_bytes -= manifest.upload_bytes;
        for (&(recipient, bytes), data) in manifest.reads.iter().zip(reads) {
            match recipient {
                Recipient::Sink(delivery) => {
                    self.reading_bytes -= bytes;
                    self.draining.push_back(bytes);
                    self.link.post(Errand::Drain(delivery, data));
                }
                Recipient::Test { test, rounds } => self.link.post(Errand::Test { test, rounds, data }),
                Recipient::Grid => {
                    let mut sides = (*data).as_ref().chunks_exact(4).map(bytemuck::pod_read_unaligned);
                    (self.cursor.grid, self.question) =
                        (Some([(); 3].map(|()| sides.next().unwrap_or(1))), Question::None);
                }
            }
        }
    }

    pub fn drained(&mut self) {
        self.draining.pop_front();
    }

    pub fn judged(&mut self, stop: bool) {
        self.question = Question::Judged { stop };
    }

    /// Gives up the buffers that were the job's own.
    pub fn release(&mut self, device: &mut D) {
        let own = self.buffers.drain(..).zip(&self.plan.buffers).filter(|(_, spec)| spec.resident.is_none());
        own.filter_map(|(buffer, _)| buffer).for_each(|buffer| device.recycle(buffer));
    }
}
