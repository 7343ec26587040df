//! One job inside the scheduler: its buffers, its place in its plan, and what it is waiting for.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::device::{Device, SMALL_BYTES, Span};
use super::feed::{CHUNKS_AHEAD, Feed, staging_memory};
use super::marks::Marks;
use super::residents::{Kit, Needs, Residents};
use super::slice::{Manifest, Recipient, SMALL_TOTAL};
use crate::kernel::Program;
use crate::link::{Errand, Link, Readback};
use crate::plan::{BufferSpec, Cursor, Plan, Region, Stage, Task};
use crate::splitter::{Splitter, Work};
use crate::{Priority, Result};

/// The most memory that a call leaves to the next.
const KIT_BYTES: u64 = 32 << 10;

/// A small readback that the job cannot go on without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    None,
    Asked,
    Judged { stop: bool },
}

/// A buffer that stays on the device, as one job uses it.
pub(super) struct Used {
    pub id: u64,
    /// Its place in the plan that last used it.
    buffer: usize,
    pub writes: bool,
    /// What it counts against the limit, which the application's own do not.
    pub bytes: u64,
}

pub(super) struct Run<D: Device> {
    pub plan: Arc<Plan>,
    pub link: Link,
    pub paused: bool,
    /// The weighted time that it has had, counted from where the other jobs stood when it started.
    pub served: f64,
    /// Its priority's weight, or its part of that.
    pub weight: f64,
    /// Its slices in flight, and the seconds that they are expected to take.
    pub in_flight: usize,
    pub expected: f64,
    /// Whether it may be one slice that shares a submission, and the bytes that it would move there.
    pub is_small: bool,
    pub small_bytes: u64,
    pub residents: Vec<Used>,
    pub own_bytes: u64,
    pub most_staging: u64,
    /// Whether it has had a turn, and whether it has submitted anything.
    pub has_started: bool,
    pub has_submitted: bool,
    /// Set while its host side looks for another plan: how the job ends if there is none.
    pub fallback: Option<Result<()>>,
    /// Whether it has been cancelled, and only its last snapshot is left to take.
    pub stopping: bool,

    pub marks: Marks,
    /// Whether the detour ends with a snapshot.
    pub marking: bool,
    /// Counts the times that it has gone back. A slice from an earlier epoch is void.
    pub epoch: u64,
    /// Its failures since it last got further than `furthest`. While it has any, it runs alone.
    pub strikes: u32,
    furthest: f64,
    /// The tests that its host side has yet to answer, and how many of those are void.
    tests_out: (usize, usize),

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
    pub fn new(plan: Plan, link: Link, memory_limit: u64) -> Self {
        let written = plan.written();
        let used = |(buffer, spec): (usize, &BufferSpec)| {
            Some(Used {
                id: spec.resident.as_ref()?.id,
                buffer,
                bytes: if spec.is_foreign() { 0 } else { spec.bytes },
                writes: written[buffer] || plan.replayed.contains(&buffer),
            })
        };
        let moved = plan
            .tasks
            .iter()
            .filter(|task| !matches!(task, Task::Clear(_) | Task::Copy { .. }))
            .map(Task::bytes)
            .sum();
        let small_bytes = small_bytes(&plan);
        let residents = plan.buffers.iter().enumerate().filter_map(used);
        let (has_stages, total) = (plan.stages().next().is_some(), plan.weight());
        Self {
            weight: link.status.priority.weight(),
            link,
            paused: false,
            served: 0.0,
            own_bytes: plan.own_bytes(),
            most_staging: staging_memory(memory_limit, moved),
            has_started: false,
            has_submitted: false,
            fallback: None,
            stopping: false,
            marks: Marks::new(&plan),
            marking: false,
            epoch: 0,
            strikes: 0,
            furthest: 0.0,
            tests_out: (0, 0),
            in_flight: 0,
            expected: 0.0,
            is_small: small_bytes.is_some(),
            small_bytes: small_bytes.unwrap_or(0),
            residents: residents.collect(),
            cursor: plan.start.cursor.clone(),
            detour: VecDeque::new(),
            question: Question::None,
            feed: Feed::new(memory_limit, moved),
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

    pub fn priority(&self) -> Priority {
        self.link.status.priority
    }

    /// The same job, at the start of another plan.
    pub fn with_plan(self, plan: Plan, memory_limit: u64) -> Self {
        let Self { link, paused, served, mut feed, has_started, strikes, furthest, .. } = self;
        let (epoch, next) = (self.epoch + 1, Self::new(plan, link, memory_limit));
        feed.chunk_bytes = next.feed.chunk_bytes;
        Self {
            paused,
            served,
            epoch,
            feed,
            strikes,
            furthest,
            has_started: has_started && self.has_submitted,
            ..next
        }
    }

    /// Whether the two must run in the order in which they were started.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let clash =
            |own: &Used| other.residents.iter().any(|used| used.id == own.id && (used.writes || own.writes));
        self.residents.iter().any(clash)
    }

    pub fn is_complete(&self) -> bool {
        let at_end =
            if self.stopping { !self.marks.taking } else { self.cursor.task == self.plan.tasks.len() };
        at_end && self.detour.is_empty() && self.in_flight == 0 && self.fallback.is_none()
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
        self.plan.buffers.iter().map(|spec| spec.bytes).sum::<u64>() + self.staging_bytes()
    }

    pub fn staging_bytes(&self) -> u64 {
        self.feed.held_bytes + self.readback_bytes()
    }

    /// Gets the job ready for its next slice, and says whether it is.
    pub fn prepare(
        &mut self,
        device: &mut D,
        splitter: &Splitter,
        residents: &mut Residents<D>,
    ) -> Result<bool> {
        let mut ready = self.fallback.is_none();
        for program in &self.uncompiled {
            ready &= device.compile(program)?.is_ready();
        }
        if !ready {
            return Ok(false);
        }
        self.uncompiled.clear();
        if self.buffers.is_empty() {
            self.set_up(device, residents)?;
        }
        self.feed.ask(device, splitter, &self.link)?;
        Ok(self.feed.is_caught_up() || !splitter.is_off())
    }

    /// Allocates the buffers, and queues the transfers that bring them to the last mark.
    fn set_up(&mut self, device: &mut D, residents: &mut Residents<D>) -> Result<()> {
        let kit = self.kit_holder().and_then(|holder| residents.kit(holder)?.take());
        let mut kit = kit.filter(|kit| kit.fits.iter().copied().eq(self.plan.buffers.iter().map(fit)));
        let (plan, mark) = (&self.plan, &self.marks.last);
        let (mut buffers, mut tasks) = (Vec::new(), plan.restore(mark));
        for (at, spec) in plan.buffers.iter().enumerate() {
            buffers.push(match &spec.resident {
                _ if spec.bytes == 0 => None,
                None => {
                    let is_saved = mark.saved(at).is_some();
                    if spec.is_scratch
                        && spec.bytes > SMALL_BYTES
                        && !is_saved
                        && !device.has_spare(spec.bytes)
                    {
                        tasks.push(Task::Clear(plan.whole(at)));
                    }
                    let kept = kit.as_mut().and_then(|kit| kit.buffers[at].take());
                    Some(kept.map_or_else(|| device.buffer(spec.bytes), Ok)?)
                }
                Some(resident) if spec.is_foreign() => {
                    resident.foreign.as_deref().map(|own| device.import(own)).transpose()?
                }
                Some(resident) => {
                    let is_saved = mark.saved(at).is_some();
                    let (buffer, needs) = residents.claim(
                        device,
                        resident,
                        is_saved || spec.replaced || spec.source.is_some(),
                    )?;
                    match (needs, spec.source) {
                        (Needs::Filling, Some(source)) => {
                            tasks.push(Task::Upload { source, to: plan.whole(at) })
                        }
                        (Needs::Restore(bytes), _) => tasks.push(Task::Write { bytes, to: plan.whole(at) }),
                        // Otherwise wgpu would clear what a stage binds, all in one submission.
                        (Needs::Filling, _) if !is_saved && self.has_stages => {
                            tasks.push(Task::Clear(plan.whole(at)))
                        }
                        (Needs::Filling | Needs::Nothing, _) => {}
                    }
                    Some(buffer)
                }
            });
        }
        // Results that a checkpoint's snapshot holds have yet to reach this process.
        if self.marks.needs_snapshots() && self.marks.delivered.0 <= plan.start.cursor.task {
            tasks.extend(plan.tasks[..plan.start.cursor.task].iter().filter_map(|task| match *task {
                Task::Read { from, sink, .. } => Some(Task::Read { from, sink, is_final: false }),
                _ => None,
            }));
        }
        self.feed.want(tasks.iter().chain(&plan.tasks[mark.cursor.task..]));
        (self.buffers, self.detour) = (buffers, tasks.into_iter().map(|task| (task, 0)).collect());
        self.bound = kit.map(|kit| kit.bound).unwrap_or_default();
        Ok(())
    }

    /// The state of the instance, if this is a short call. Making bind groups would take most of its time.
    fn kit_holder(&self) -> Option<u64> {
        let state = self.plan.replayed.first().filter(|_| self.own_bytes <= KIT_BYTES)?;
        let is_ours = !self.plan.buffers.iter().any(BufferSpec::is_foreign);
        self.plan.buffers[*state].resident.as_ref().map(|state| state.id).filter(|_| is_ours)
    }

    /// Goes back to the last mark. Nothing that was on the device is trusted.
    pub fn rewind(&mut self, device: &mut D) {
        self.release(device);
        self.feed.abandon();
        self.marks.abandon();
        (self.detour, self.bound, self.tried, self.last_snapshot, self.marking) = Default::default();
        (self.cursor, self.question, self.uncompiled) =
            (self.marks.last.cursor.clone(), Question::None, self.plan.programs());
        (self.in_flight, self.reading_bytes, self.tests_out.1) = (0, 0, self.tests_out.0);
        (self.epoch, self.expected) = (self.epoch + 1, 0.0);
    }

    /// Counts a failure, and returns how many there have been without progress.
    pub fn strike(&mut self) -> u32 {
        self.furthest = self.link.status.progress().fraction;
        self.strikes += 1;
        self.strikes
    }

    /// The bytes of the task at the cursor that were handed over before a recovery.
    pub fn delivered_of(&self, task: &Task) -> u64 {
        match (task, self.marks.delivered) {
            (Task::Read { is_final: true, from, .. }, (at, _)) if self.cursor.task < at => from.bytes,
            (Task::Read { is_final: true, .. }, (at, offset)) if self.cursor.task == at => offset,
            _ => 0,
        }
    }

    /// Has a cancel wait for one more snapshot, if a checkpoint would keep it. Says whether it must.
    pub fn stop_after_snapshot(&mut self) -> bool {
        let worthwhile =
            self.plan.checkpoints && !self.stopping && !self.buffers.is_empty() && self.can_snapshot();
        if worthwhile {
            (self.stopping, self.paused) = (true, false);
            self.begin_snapshot();
        }
        worthwhile
    }

    fn can_snapshot(&self) -> bool {
        self.marks.needs_snapshots() && self.is_computing() && self.cursor != self.marks.last.cursor
    }

    fn begin_snapshot(&mut self) {
        if !self.marks.taking {
            self.detour.extend(self.marks.begin(&self.plan).into_iter().map(|task| (task, 0)));
            self.marking = true;
        }
    }

    /// Whether the cursor is among the stages, where the buffers hold a state worth reading.
    fn is_computing(&self) -> bool {
        matches!(self.plan.tasks.get(self.cursor.task), Some(Task::Stage(_) | Task::Repeat(_)))
    }

    /// Queues a snapshot for recovery, or the caller's, if it is due and would show something new.
    pub fn plan_detour(&mut self, now: f64, splitter: &Splitter) {
        if self.marks.is_due(&self.plan, now) && self.can_snapshot() && !splitter.is_off() {
            self.begin_snapshot();
        }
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
    pub fn deliver(&mut self, manifest: Manifest, reads: Vec<Readback>, seconds: f64, now: f64) {
        self.feed.held_bytes -= manifest.upload_bytes;
        if manifest.fraction > self.furthest {
            self.strikes = 0;
        }
        if manifest.reads.iter().any(|(recipient, _)| matches!(recipient, Recipient::Save(_))) {
            self.marks.charge(seconds);
        }
        for ((recipient, bytes), data) in manifest.reads.into_iter().zip(reads) {
            match recipient {
                Recipient::Sink(delivery) | Recipient::Final(delivery, _) => {
                    if let Recipient::Final(_, task) = recipient {
                        self.marks.delivered = (task, delivery.offset + bytes);
                    }
                    self.reading_bytes -= bytes;
                    self.draining.push_back(bytes);
                    self.link.post(Errand::Drain(delivery, data));
                }
                Recipient::Save(buffer) => {
                    self.reading_bytes -= bytes;
                    self.marks.receive(buffer, self.plan.buffers[buffer].bytes, (*data).as_ref());
                }
                Recipient::Test { test, rounds } => {
                    self.tests_out.0 += 1;
                    self.link.post(Errand::Test { test, rounds, data });
                }
                Recipient::Grid => {
                    let mut sides = (*data).as_ref().chunks_exact(4).map(bytemuck::pod_read_unaligned);
                    (self.cursor.grid, self.question) =
                        (Some([(); 3].map(|()| sides.next().unwrap_or(1))), Question::None);
                }
            }
        }
        if let Some(cursor) = manifest.mark {
            self.marks.commit(cursor, now);
            if self.plan.checkpoints {
                self.link.post(Errand::Mark(self.marks.last.clone()));
            }
        }
    }

    /// Records what a job that has ended, `well` or not, leaves in the buffers that stay on the device.
    pub fn settle(&mut self, well: bool, residents: &mut Residents<D>) {
        for used in &self.residents {
            if well {
                let backup =
                    || self.plan.buffers.get(used.buffer)?.backup.clone().or(self.marks.take(used.buffer));
                residents.settle(used.id, used.writes.then(backup));
            } else if used.writes {
                // A job queued behind this one would read half a result, or none.
                residents.spoil(used.id);
            }
        }
        let holder = self.kit_holder().filter(|_| well && !self.buffers.is_empty());
        if let Some(kit) = holder.and_then(|holder| residents.kit(holder)) {
            let (buffers, bound) = (std::mem::take(&mut self.buffers), std::mem::take(&mut self.bound));
            *kit = Some(Kit { fits: self.plan.buffers.iter().map(fit).collect(), buffers, bound });
        }
    }

    pub fn drained(&mut self) {
        self.draining.pop_front();
    }

    pub fn judged(&mut self, stop: bool) {
        let (out, void) = self.tests_out;
        self.tests_out = (out - 1, void.saturating_sub(1));
        if void == 0 {
            self.question = Question::Judged { stop };
        }
    }

    /// Gives up the buffers that were the job's own.
    pub fn release(&mut self, device: &mut D) {
        let own = self.buffers.drain(..).zip(&self.plan.buffers).filter(|(_, spec)| spec.resident.is_none());
        own.filter_map(|(buffer, _)| buffer).for_each(|buffer| device.recycle(buffer));
    }
}

fn fit(spec: &BufferSpec) -> (u64, Option<u64>) {
    (spec.bytes, spec.resident.as_ref().map(|resident| resident.id))
}

/// The bytes that a plan moves, if it is short and nothing in it can fail but the device.
fn small_bytes(plan: &Plan) -> Option<u64> {
    const MOST_TASKS: usize = 16;
    let is_small = |task: &Task| match task {
        Task::Stage(stage) => {
            stage.grid_source.is_none() && stage.steps <= stage.max_steps && !stage.program.may_be_cut_short
        }
        Task::Repeat(_) => false,
        transfer => transfer.bytes() <= SMALL_BYTES,
    };
    // A submission's readbacks come back in the order of its jobs only if each job's follow its stages.
    let mut after_read = plan.tasks.iter().skip_while(|task| !matches!(task, Task::Read { .. }));
    let reads_early =
        plan.checkpoints || plan.snapshots.is_some() || after_read.any(|task| matches!(task, Task::Stage(_)));
    let is_plain =
        plan.tasks.len() <= MOST_TASKS && !reads_early && !plan.buffers.iter().any(BufferSpec::is_foreign);
    (is_plain && plan.tasks.iter().all(is_small))
        .then(|| plan.tasks.iter().map(Task::bytes).sum())
        .filter(|&bytes| bytes <= SMALL_TOTAL)
}
