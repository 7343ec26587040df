//! One try at running a plan: its buffers and bind groups, its place, and what it is waiting for. A recovery drops all
//! of this, and starts another attempt from the last restore point.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::bindings::Bindings;
use super::device::{Device, SMALL_BYTES, Span};
use super::restore_points::RestorePoints;
use super::saving::Saving;
use super::settings::Settings;
use super::slice::{Recipient, SliceContents};
use super::suspension::{Fueled, narrow};
use super::uploads::{CHUNKS_AHEAD, Uploads, chunk_bytes};
use crate::Result;
use crate::channel::{Answer, JobChannel, JobRequest, Readback};
use crate::kernel::Control;
use crate::plan::{BufferId, BufferSpec, Cursor, Mapping, Plan, Region, ResidentUse, RestorePoint, Task};
use crate::splitter::Work;
use crate::util::{Bytes, unique_id};

/// What an attempt must do before it uses a buffer that stays on the device.
pub(super) enum Needs {
    Nothing,
    /// Jobs that only read may each do this, as they write the same bytes.
    Restore(Bytes),
    Filling,
}

/// A small readback that the plan cannot go on without: a grid, or what a test is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AwaitedRead {
    None,
    Sent,
    Tested { stop: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Snapshot {
    None,
    /// The extra transfers end with one.
    Queued,
    InFlight,
}

/// What an attempt that has reached its end leaves for the history of the buffers that it used.
pub(super) struct Outcome {
    pub saved: FxHashMap<BufferId, Vec<u8>>,
    pub stopped: Vec<(usize, u64)>,
    pub retained_bytes: u64,
}

pub(super) struct Attempt<D: Device> {
    pub id: u64,
    pub plan: Arc<Plan>,
    pub bindings: Bindings<D>,
    /// The next work to cut.
    pub cursor: Cursor,
    /// Transfers that come before that, each with the bytes of it that have been cut.
    pub extra_transfers: VecDeque<(Task, u64)>,
    /// Whether the cursor has reached the end, and the last snapshots have joined those transfers.
    pub is_ending: bool,
    pub awaited: AwaitedRead,
    pub snapshot: Snapshot,
    /// The work that it has run some of.
    pub tried: FxHashSet<Work>,
    /// The time and the progress of the last periodic reads.
    last_periodic_read: Option<(f64, f64)>,

    /// How often its job has stalled, the last ticket that a dispatch got, and the slices in flight that could stall it.
    pub stalls: u64,
    pub ticket: u32,
    pub unconfirmed: usize,

    /// Its slices in flight, and the seconds that they are expected to take.
    pub in_flight: usize,
    pub expected: f64,
    pub uploads: Uploads<D>,
    /// The bytes of readbacks in flight, and the sizes of those that the driver has yet to take in.
    pub reading_bytes: u64,
    draining: VecDeque<u64>,
    /// Snapshots as they come in.
    saving: Saving,
    /// Those of a restore point that has been proved, until the last of them has been copied.
    proved: Option<(Cursor, Saving)>,
    /// About the size of the kernels that it was the first to use. Logging it keeps them alive.
    pub retained_bytes: u64,
}

impl<D: Device> Attempt<D> {
    /// Allocates the buffers, and queues the transfers that bring them to `start`. `claim` gives those that stay on
    /// the device. `reused` may be left by an earlier plan.
    pub fn new(
        plan: &Arc<Plan>,
        start: &RestorePoint,
        memory_limit: u64,
        device: &mut D,
        reused: Option<Bindings<D>>,
        mut claim: impl FnMut(&mut D, BufferId, &BufferSpec, &ResidentUse) -> Result<(D::Buffer, Needs)>,
    ) -> Result<Self> {
        let mut bindings = Bindings::new(plan, reused);
        let mut tasks = plan.transfers_to(start);
        // A procedure keeps its buffers for its next call, and a plan that starts midway has other uploads.
        let is_whole = start.cursor == Cursor::default() && start.saved.is_empty();
        if device.maps_buffers() && is_whole && !plan.residents().any(|(.., used)| used.is_state) {
            bindings.mappings = plan.mappings();
        }
        for (buffer, spec) in plan.each_buffer().filter(|(_, spec)| spec.bytes > 0) {
            let (mapping, memory) = (bindings.mapping(buffer), &mut bindings.buffers[buffer.index()]);
            // Without a clear of ours, wgpu would clear what a stage binds of a new buffer, all in one submission.
            let (to, needs_clear) = (plan.whole(buffer), start.saved(buffer).is_none() && plan.has_stages());
            let Some(used) = &spec.resident else {
                let (own, is_new) = match memory.take() {
                    _ if mapping != Mapping::default() => device.mappable_buffer(spec.bytes, mapping)?,
                    Some(own) => (own, false),
                    None => {
                        let is_new = !device.has_spare(spec.bytes);
                        (device.allocate(spec.bytes, spec.texture)?, is_new)
                    }
                };
                *memory = Some(own);
                let is_new_scratch = is_new && spec.is_scratch && spec.bytes > SMALL_BYTES;
                tasks.extend((is_new_scratch && needs_clear).then_some(Task::Clear(to)));
                continue;
            };
            let (claimed, needs) = claim(device, buffer, spec, used)?;
            *memory = Some(claimed);
            tasks.extend(match (needs, used.cached_from) {
                (Needs::Nothing, _) => None,
                (Needs::Restore(bytes), _) => Some(Task::UploadBytes { bytes, to }),
                (Needs::Filling, None) => needs_clear.then_some(Task::Clear(to)),
                (Needs::Filling, Some(source)) => Some(Task::Upload { source, to }),
            });
        }
        tasks.extend(
            plan.frame_pool
                .filter(|pool| start.saved(pool.buffer).is_none())
                .map(|pool| Task::Clear(pool.header())),
        );
        let mut uploads = Uploads::new(chunk_bytes(memory_limit, plan.moved_bytes()));
        uploads.want(tasks.iter().chain(&plan.tasks[start.cursor.task..]));
        Ok(Self {
            id: unique_id(),
            plan: Arc::clone(plan),
            bindings,
            cursor: start.cursor.clone(),
            extra_transfers: tasks.into_iter().map(|task| (task, 0)).collect(),
            is_ending: false,
            awaited: AwaitedRead::None,
            snapshot: Snapshot::None,
            tried: FxHashSet::default(),
            last_periodic_read: None,
            stalls: 0,
            ticket: 0,
            unconfirmed: 0,
            in_flight: 0,
            expected: 0.0,
            uploads,
            reading_bytes: 0,
            draining: VecDeque::new(),
            saving: Saving::default(),
            proved: None,
            retained_bytes: 0,
        })
    }

    pub fn span(&self, region: Region) -> Span<D::Buffer> {
        self.bindings.span(region)
    }

    /// Gives up the buffers that were the plan's own.
    pub fn release(&mut self, device: &mut D) {
        let temporary = self
            .bindings
            .buffers
            .drain(..)
            .zip(&self.plan.buffers)
            .filter(|(_, spec)| spec.resident.is_none());
        temporary.filter_map(|(buffer, _)| buffer).for_each(|buffer| device.recycle(buffer));
    }

    /// For an attempt that has reached its end. Its bindings are released unless it is asked to `keep` them.
    pub fn finish(mut self, device: &mut D, keep: bool) -> (Outcome, Option<Bindings<D>>) {
        if !keep {
            self.release(device);
        }
        let Self { saving, cursor, retained_bytes, bindings, .. } = self;
        (
            Outcome { saved: saving.finish(), stopped: cursor.stopped, retained_bytes },
            keep.then_some(bindings),
        )
    }

    /// Whether nothing is in flight, and only the plan's own tasks are left to cut.
    pub fn is_idle(&self) -> bool {
        self.extra_transfers.is_empty() && self.in_flight == 0 && self.saving.pending_bytes() == 0
    }

    pub fn is_complete(&self) -> bool {
        self.is_ending && self.is_idle()
    }

    /// The share of the job that has been cut.
    pub fn fraction(&self) -> f64 {
        self.plan.progress_at(&self.cursor)
    }

    /// Whether a task may be queued behind a dispatch that could stall the job. It must then either do nothing, or only read.
    pub fn can_follow_a_stall(&self, task: &Task) -> bool {
        match task {
            Task::Stage(stage) => stage.program.binds_pool,
            // Going on from here asks the driver for the next uploads, which cannot be taken back.
            Task::Repeat(repeat) => {
                !self.plan.tasks[repeat.start..].iter().any(|task| matches!(task, Task::Upload { .. }))
            }
            // The stalled stage could not go on with a buffer that is mapped.
            Task::Read { from, .. } => !self.bindings.mapping(from.buffer).is_read,
            other => other.writes().next().is_none(),
        }
    }

    /// Takes in what a proved slice says of suspended workgroups, and takes the readbacks that are void out of it. Returns
    /// the control words, if it has any that count.
    pub fn check_for_stall(
        &mut self,
        contents: &mut SliceContents,
        reads: &mut Vec<Readback>,
    ) -> Option<Control> {
        let control = contents.fueled.as_ref().and_then(|_| {
            (self.unconfirmed, _) = (self.unconfirmed - 1, contents.reads.pop());
            bytemuck::try_pod_read_unaligned::<Control>((*reads.pop()?).as_ref()).ok()
        });
        let control = control.filter(|_| contents.stalls == self.stalls);
        let valid_reads = match (&mut contents.fueled, control) {
            _ if contents.stalls != self.stalls => 0,
            (Some(Fueled::Resumes), Some(_)) => reads.len(),
            (Some(Fueled::Starts(tickets)), Some(Control { stalled_at: number @ 1.., .. })) => {
                let ticket = tickets.drain(..).find(|ticket| ticket.number == number)?;
                (self.cursor, self.stalls, self.is_ending) = (ticket.cursor, self.stalls + 1, false);
                (self.awaited, self.snapshot) = (AwaitedRead::None, Snapshot::None);
                self.extra_transfers.clear();
                (self.saving, self.proved) = Default::default();
                ticket.reads
            }
            _ => return control,
        };
        for (recipient, bytes) in contents.reads.drain(valid_reads..) {
            self.reading_bytes -=
                if matches!(recipient, Recipient::Driver { .. } | Recipient::Save(_)) { bytes } else { 0 };
        }
        if let Some((control, pool)) = control.zip(self.plan.frame_pool)
            && self.cursor.unfinished.take_if(|unfinished| !narrow(unfinished, &control)).is_some()
        {
            self.extra_transfers.push_front((Task::Clear(pool.control()), 0));
        }
        (contents.restore_point, contents.fraction) = (None, control.map_or(0.0, |_| self.fraction()));
        control
    }

    /// The pool of frames, if a snapshot now would have to hold it.
    pub fn pool_in_use(&self) -> Option<Region> {
        self.plan
            .frame_pool
            .filter(|_| self.cursor.unfinished.is_some())
            .map(|pool| self.plan.whole(pool.buffer))
    }

    fn readback_bytes(&self) -> u64 {
        self.reading_bytes + self.draining.iter().sum::<u64>() + self.saving.pending_bytes()
    }

    /// Whether reading `bytes` more would hold too much staging memory.
    pub fn is_backed_up(&self, bytes: u64) -> bool {
        self.readback_bytes() + bytes > CHUNKS_AHEAD * self.uploads.chunk_bytes
    }

    pub fn staging_bytes(&self) -> u64 {
        self.uploads.held_bytes + self.readback_bytes()
    }

    /// Whether the cursor is among the stages, where the buffers hold a state worth reading.
    fn is_computing(&self) -> bool {
        matches!(self.plan.tasks.get(self.cursor.task), Some(Task::Stage(_) | Task::Repeat(_)))
    }

    /// Queues a snapshot for a restore point, if it would hold something new. Says whether one is on its way.
    pub fn begin_snapshot(&mut self, points: &mut RestorePoints) -> bool {
        let is_useful = points.needs_snapshots() && self.is_computing() && self.cursor != points.last.cursor;
        if is_useful && self.snapshot == Snapshot::None {
            self.extra_transfers
                .extend(points.buffers.iter().map(|&buffer| (Task::Save(self.plan.whole(buffer)), 0)));
            self.extra_transfers.extend(self.pool_in_use().map(|pool| (Task::Save(pool), 0)));
            (self.snapshot, points.device_cost) = (Snapshot::Queued, 0.0);
        }
        is_useful
    }

    /// Queues the plan's periodic reads, if they are due and would show something new.
    pub fn queue_periodic_reads(&mut self, now: f64) {
        let Some((reads, every)) = &self.plan.periodic_reads else { return };
        let (time, done) = *self.last_periodic_read.get_or_insert((now, self.cursor.done));
        if now - time >= *every
            && self.cursor.done > done
            && self.extra_transfers.is_empty()
            && self.is_computing()
        {
            self.extra_transfers.extend(reads.iter().map(|read| (read.clone(), 0)));
            self.last_periodic_read = Some((now, self.cursor.done));
        }
    }

    /// Hands over what a slice has read. It took `seconds`, and has been proved `now`.
    pub fn deliver(
        &mut self,
        (contents, reads): (SliceContents, Vec<Readback>),
        [seconds, now]: [f64; 2],
        points: &mut RestorePoints,
        channel: &JobChannel,
        settings: &Settings,
    ) -> Result<()> {
        self.uploads.held_bytes -= contents.upload_bytes;
        if contents.reads.iter().any(|(recipient, _)| matches!(recipient, Recipient::Save(_))) {
            points.device_cost += seconds;
        }
        for ((recipient, bytes), data) in contents.reads.into_iter().zip(reads) {
            match recipient {
                Recipient::Driver { delivery, final_task } => {
                    points.delivered =
                        final_task.map_or(points.delivered, |task| (task, delivery.offset + bytes));
                    self.reading_bytes -= bytes;
                    self.draining.push_back(bytes);
                    let attempt = (!self.is_complete()).then_some(self.id);
                    channel.send_request(JobRequest::Drain { attempt, delivery, data });
                }
                Recipient::Save(buffer) => {
                    self.reading_bytes -= bytes;
                    self.saving.add(buffer, [bytes, self.plan.buffer(buffer).bytes], data, settings)?;
                }
                Recipient::Test { test, rounds } => {
                    channel.send_request(JobRequest::Test { attempt: self.id, test, rounds, data });
                }
                Recipient::Control => {}
                Recipient::Grid => {
                    let mut sides = (*data).as_ref().chunks_exact(4).map(bytemuck::pod_read_unaligned);
                    self.cursor.grid = Some([(); 3].map(|()| sides.next().unwrap_or(1)));
                    self.awaited = AwaitedRead::None;
                }
            }
        }
        if let Some(cursor) = contents.restore_point {
            self.proved = Some((cursor, std::mem::take(&mut self.saving)));
        }
        self.commit_restore_point(now, points, channel, settings);
        Ok(())
    }

    /// Makes a proved restore point the last one, if its snapshots are whole.
    pub fn commit_restore_point(
        &mut self,
        now: f64,
        points: &mut RestorePoints,
        channel: &JobChannel,
        settings: &Settings,
    ) {
        let Some((cursor, saving)) = self.proved.take_if(|(_, saving)| saving.pending_bytes() == 0) else {
            return;
        };
        let pool = self.plan.frame_pool.filter(|_| cursor.unfinished.is_some()).map(|pool| pool.buffer);
        let mut saved = saving.finish();
        let take = |&buffer: &BufferId| Some((buffer, Arc::new(saved.remove(&buffer)?) as Bytes));
        let saved = points.buffers.iter().chain(&pool).filter_map(take).collect();
        let replaced = points.commit(RestorePoint { cursor, saved }, now);
        // Freeing a large snapshot can take longer than a real-time job may wait.
        if !replaced.saved.is_empty() {
            settings.helper.run(move || drop(replaced));
        }
        self.snapshot = Snapshot::None;
        if self.plan.sends_restore_points {
            channel.send_request(JobRequest::RestorePoint(points.last.clone()));
        }
    }

    pub fn answered(&mut self, answer: Answer) {
        match answer {
            Answer::Filled => self.uploads.filled += 1,
            Answer::Drained => drop(self.draining.pop_front()),
            Answer::Tested { stop } => self.awaited = AwaitedRead::Tested { stop },
        }
    }
}
