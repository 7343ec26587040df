//! One job inside the scheduler: its buffers, its place in its plan, and what it is waiting for.

mod buffers;
mod rewind;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::device::{Device, SMALL_BYTES};
use super::feed::{CHUNKS_AHEAD, Feed};
use super::restore_points::RestorePoints;
use super::slice::{Manifest, Recipient, SMALL_TOTAL};
use crate::channel::{JobChannel, JobRequest, Readback};
use crate::kernel::Program;
use crate::plan::{BufferSpec, Cursor, Plan, Region, Task};
use crate::splitter::Work;
use crate::{Priority, Result};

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
    pub channel: JobChannel,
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
    /// The staging memory that it claimed when its plan was admitted.
    pub most_staging: u64,
    /// The bytes that its plan and its snapshots move.
    pub to_move: u64,

    /// Whether it has had a turn, and whether it has submitted anything.
    pub has_started: bool,
    pub has_submitted: bool,
    /// Whether an earlier plan of the job has.
    has_run_before: bool,
    /// Set while its operation looks for another plan: how the job ends if there is none.
    pub fallback: Option<Result<()>>,
    /// Whether it has been cancelled, and only its last snapshot is left to take.
    pub stopping: bool,

    pub restore_points: RestorePoints,
    /// Whether the extra transfers end with a snapshot.
    pub is_taking_snapshot: bool,
    /// Counts the times that it has gone back. A slice from an earlier epoch is void.
    pub epoch: u64,
    /// Its failures since it last got further than `furthest`. While it has any, it runs alone.
    pub strikes: u32,
    furthest: f64,
    /// The tests that its operation has yet to answer, and how many of those are void.
    tests_out: (usize, usize),

    /// The next work to cut.
    pub cursor: Cursor,
    /// Transfers that come before that, each with the bytes of it that have been cut.
    pub extra_transfers: VecDeque<(Task, u64)>,
    pub question: Question,
    pub feed: Feed,
    /// The bytes of readbacks in flight.
    pub reading_bytes: u64,
    /// The sizes of the readbacks that the operation has yet to take in.
    draining: VecDeque<u64>,
    /// The work that this job has run some of.
    pub tried: FxHashSet<Work>,
    /// The time and the progress of the last snapshot for the caller.
    last_snapshot: Option<(f64, f64)>,

    /// The weight of the stages, or of the transfers in a plan without any.
    total: f64,
    has_stages: bool,
    uncompiled: Vec<Arc<Program>>,
    buffers: Vec<Option<D::Buffer>>,
    bound: FxHashMap<u64, FxHashMap<Vec<Region>, D::Bound>>,
}

impl<D: Device> Run<D> {
    pub fn new(plan: Plan, channel: JobChannel, memory_limit: u64) -> Self {
        let written = plan.written();
        let used = |(buffer, spec): (usize, &BufferSpec)| {
            Some(Used {
                id: spec.resident.as_ref()?.id,
                buffer,
                bytes: if spec.is_foreign() { 0 } else { spec.bytes },
                writes: written[buffer] || plan.replayed.contains(&buffer),
            })
        };
        let moved: u64 = plan
            .tasks
            .iter()
            .filter(|task| !matches!(task, Task::Clear(_) | Task::Copy { .. }))
            .map(Task::bytes)
            .sum();
        let recurs =
            plan.snapshots.is_some() || plan.tasks.iter().any(|task| matches!(task, Task::Repeat(_)));
        let restore_points = RestorePoints::new(&plan);
        let saved: u64 = restore_points.state.iter().map(|&buffer| plan.buffers[buffer].bytes).sum();
        let small_bytes = small_bytes(&plan);
        let residents = plan.buffers.iter().enumerate().filter_map(used);
        let (has_stages, total) = (plan.stages().next().is_some(), plan.weight());
        Self {
            weight: channel.status.priority.weight(),
            channel,
            paused: false,
            served: 0.0,
            own_bytes: plan.own_bytes(),
            most_staging: 0,
            to_move: if recurs { u64::MAX } else { moved + saved },
            has_started: false,
            has_submitted: false,
            has_run_before: false,
            fallback: None,
            stopping: false,
            restore_points,
            is_taking_snapshot: false,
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
            extra_transfers: VecDeque::new(),
            question: Question::None,
            feed: Feed::new(memory_limit, moved),
            reading_bytes: 0,
            draining: VecDeque::new(),
            tried: FxHashSet::default(),
            last_snapshot: None,
            total,
            has_stages,
            uncompiled: plan.programs(),
            buffers: Vec::new(),
            bound: FxHashMap::default(),
            plan: Arc::new(plan),
        }
    }

    pub fn priority(&self) -> Priority {
        self.channel.status.priority
    }

    pub fn is_urgent(&self) -> bool {
        self.is_small && self.priority() == Priority::RealTime
    }

    /// The same job, at the start of another plan.
    pub fn with_plan(self, plan: Plan, memory_limit: u64) -> Self {
        let Self { channel, paused, served, mut feed, has_started, strikes, furthest, .. } = self;
        let (epoch, next) = (self.epoch + 1, Self::new(plan, channel, memory_limit));
        feed.chunk_bytes = next.feed.chunk_bytes;
        Self {
            paused,
            served,
            epoch,
            feed,
            strikes,
            furthest,
            has_started: has_started && self.has_submitted,
            has_run_before: self.has_run_before || self.has_submitted,
            ..next
        }
    }

    /// Whether ending now would leave the buffers that it writes without contents. A job that has not run leaves them as
    /// they were, unless it is a call, which the later calls on its state cannot do without.
    pub fn would_spoil(&self) -> bool {
        self.has_submitted || self.has_run_before || !self.plan.replayed.is_empty()
    }

    /// Whether the two must run in the order in which they were started.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let clash =
            |own: &Used| other.residents.iter().any(|used| used.id == own.id && (used.writes || own.writes));
        self.residents.iter().any(clash)
    }

    pub fn is_complete(&self) -> bool {
        let at_end = if self.stopping {
            !self.restore_points.taking
        } else {
            self.cursor.task == self.plan.tasks.len()
        };
        at_end && self.extra_transfers.is_empty() && self.in_flight == 0 && self.fallback.is_none()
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

    /// The most staging memory that it can hold, if it must also fill so many bytes of buffers that stay on the device.
    pub fn staging_with(&self, filling: u64) -> u64 {
        self.to_move.saturating_add(filling).min(2 * CHUNKS_AHEAD * self.feed.chunk_bytes)
    }

    pub fn staging_bytes(&self) -> u64 {
        self.feed.held_bytes + self.readback_bytes()
    }

    /// Hands over what a proved slice read.
    pub fn deliver(&mut self, manifest: Manifest, reads: Vec<Readback>, seconds: f64, now: f64) {
        self.feed.held_bytes -= manifest.upload_bytes;
        if manifest.fraction > self.furthest {
            self.strikes = 0;
        }
        if manifest.reads.iter().any(|(recipient, _)| matches!(recipient, Recipient::Save(_))) {
            self.restore_points.charge(seconds);
        }
        for ((recipient, bytes), data) in manifest.reads.into_iter().zip(reads) {
            match recipient {
                Recipient::Sink(delivery) | Recipient::Final(delivery, _) => {
                    if let Recipient::Final(_, task) = recipient {
                        self.restore_points.delivered = (task, delivery.offset + bytes);
                    }
                    self.reading_bytes -= bytes;
                    self.draining.push_back(bytes);
                    self.channel.send_request(JobRequest::Drain {
                        delivery,
                        data,
                        is_awaited: !self.is_complete(),
                    });
                }
                Recipient::Save(buffer) => {
                    self.reading_bytes -= bytes;
                    self.restore_points.receive(buffer, self.plan.buffers[buffer].bytes, (*data).as_ref());
                }
                Recipient::Test { test, rounds } => {
                    self.tests_out.0 += 1;
                    self.channel.send_request(JobRequest::Test { test, rounds, data });
                }
                Recipient::Grid => {
                    let mut sides = (*data).as_ref().chunks_exact(4).map(bytemuck::pod_read_unaligned);
                    (self.cursor.grid, self.question) =
                        (Some([(); 3].map(|()| sides.next().unwrap_or(1))), Question::None);
                }
            }
        }
        if let Some(cursor) = manifest.restore_point {
            self.restore_points.commit(cursor, now);
            if self.plan.checkpoints {
                self.channel.send_request(JobRequest::RestorePoint(self.restore_points.last.clone()));
            }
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
