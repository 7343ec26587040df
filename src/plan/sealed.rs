//! A finished plan, as the scheduler runs it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::{
    BufferId, Cursor, Region, ResidentKind, RestorePoint, Source, SourceId, Stage, Task, Unfinished,
};
use crate::TextureDescriptor;
use crate::kernel::{Control, Program};
use crate::util::Bytes;

/// How a buffer gets its contents back if the device is lost in the middle of the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Restore {
    /// By running again the transfers that filled it. No stage writes it.
    Source,
    /// By running again the stages whose results have not been read yet.
    Recompute,
    /// From a copy on the host, as it changes in place or came from an earlier job.
    Snapshot,
}

#[derive(Clone)]
pub(crate) struct BufferSpec {
    pub bytes: u64,
    /// Set if it is a texture. Its bytes are then the padded ones.
    pub texture: Option<TextureDescriptor>,
    pub restore: Restore,
    /// Whether stages write it before they read it.
    pub is_scratch: bool,
    /// Whether any task may change it.
    pub is_written: bool,
    /// Set if it outlives the job.
    pub resident: Option<ResidentUse>,
}

/// How a plan uses a buffer that stays on the device.
#[derive(Clone)]
pub(crate) struct ResidentUse {
    pub id: u64,
    pub kind: ResidentKind,
    /// Whether the job replaces all of it without reading it.
    pub is_replaced: bool,
    /// Whether it is a procedure's state, which later calls cannot use unless this one has run.
    pub is_state: bool,
    /// If it is a cached copy, the source that fills it whenever it is found empty.
    pub cached_from: Option<SourceId>,
    /// What it holds after the job, if the host has that anyway. Zeros follow these bytes.
    pub contents_after: Option<Bytes>,
}

impl ResidentUse {
    /// Whether the job depends on what earlier jobs have left in it.
    pub fn is_input(&self) -> bool {
        !self.is_replaced && self.cached_from.is_none()
    }
}

/// The buffer in which a job's suspended workgroups keep their state. Only one stage uses it at a time.
#[derive(Clone, Copy)]
pub(crate) struct FramePool {
    pub buffer: BufferId,
    /// The most statuses and the most bytes of frames that any stage needs.
    pub slots: u32,
    pub frame_bytes: u64,
}

impl FramePool {
    pub fn control(self) -> Region {
        Region { buffer: self.buffer, offset: 0, bytes: size_of::<Control>() as u64 }
    }

    /// The part that starts as zeros: the control words and the statuses.
    pub fn header(self) -> Region {
        self.control().part(0, self.control().bytes + 4 * u64::from(self.slots))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Plan {
    /// What errors call the job.
    pub name: Arc<str>,
    pub buffers: Vec<BufferSpec>,
    pub tasks: Vec<Task>,
    pub frame_pool: Option<FramePool>,
    /// Each kernel that must be compiled, once.
    pub programs: Vec<Arc<Program>>,
    /// Readbacks that are slipped in between slices, and the seconds from one time to the next.
    pub periodic_reads: Option<(Vec<Task>, f64)>,
    /// Where the job starts, which is not the beginning if it resumes a checkpoint.
    pub start: RestorePoint,
    /// The job's progress before this plan and after it.
    pub progress: Range<f64>,
    /// The weight of all its work: that of the stages, or the bytes in a plan that only moves them.
    pub weight: f64,
    /// Whether the job has another plan after this one.
    pub continues: bool,
    /// Whether the driver is sent each restore point, for a checkpoint.
    pub sends_restore_points: bool,
    /// The sources that may outlive the job, by their ids, and the size of those that are uploaded each time.
    pub kept_sources: Vec<Option<Source<'static>>>,
    pub kept_source_bytes: u64,
}

impl Plan {
    pub fn buffer(&self, buffer: BufferId) -> &BufferSpec {
        &self.buffers[buffer.0]
    }

    pub fn each_buffer(&self) -> impl Iterator<Item = (BufferId, &BufferSpec)> {
        self.buffers.iter().enumerate().map(|(at, spec)| (BufferId(at), spec))
    }

    pub fn residents(&self) -> impl Iterator<Item = (BufferId, &BufferSpec, &ResidentUse)> {
        self.each_buffer().filter_map(|(buffer, spec)| Some((buffer, spec, spec.resident.as_ref()?)))
    }

    pub fn whole(&self, buffer: BufferId) -> Region {
        Region { buffer, offset: 0, bytes: self.buffer(buffer).bytes }
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.tasks.iter().filter_map(|task| if let Task::Stage(stage) = task { Some(stage) } else { None })
    }

    pub fn has_stages(&self) -> bool {
        !self.programs.is_empty()
    }

    /// The job's progress at a cursor. Workgroups that are suspended do not count.
    pub fn progress_at(&self, cursor: &Cursor) -> f64 {
        let left = match (&cursor.unfinished, self.tasks.get(cursor.task)) {
            (Some(Unfinished { count, started, end, steps, .. }), Some(Task::Stage(stage)))
                if stage.grid_source.is_none() =>
            {
                stage.weight * f64::from(count + end - started.end) * steps.len() as f64
                    / stage.extent().units() as f64
            }
            _ => 0.0,
        };
        let done = (cursor.done - left).max(0.0);
        let share = if self.weight > 0.0 { (done / self.weight).min(1.0) } else { 0.0 };
        self.progress.start + share * (self.progress.end - self.progress.start)
    }

    /// The size of the buffers that last only as long as the job.
    pub fn temporary_bytes(&self) -> u64 {
        self.buffers
            .iter()
            .filter(|spec| spec.resident.is_none())
            .map(|spec| spec.texture.map_or(spec.bytes, |own| own.device_bytes()))
            .sum()
    }

    /// The most render passes that a transfer takes.
    pub fn draws(&self, task: &Task) -> u64 {
        let target = task.writes().next().filter(|_| task.bytes() > 0);
        target.and_then(|to| self.buffer(to.buffer).texture).map_or(0, |texture| texture.drawn_images())
    }

    /// The bytes that travel between the host and the device.
    pub fn moved_bytes(&self) -> u64 {
        let travels = |task: &&Task| !matches!(task, Task::Clear(_) | Task::Copy { .. });
        self.tasks.iter().filter(travels).map(Task::bytes).sum()
    }

    /// The bytes of uploads that the plan itself holds.
    pub fn kept_bytes(&self) -> u64 {
        self.kept_source_bytes
            + self
                .tasks
                .iter()
                .filter(|task| matches!(task, Task::UploadBytes { .. }))
                .map(Task::bytes)
                .sum::<u64>()
    }

    pub fn application_buffers(&self) -> impl Iterator<Item = &BufferSpec> {
        self.residents().filter(|(.., own)| own.kind == ResidentKind::Application).map(|(_, spec, _)| spec)
    }

    /// Whether it changes a buffer of the application's own, and so can never go back.
    pub fn writes_application_buffer(&self) -> bool {
        self.application_buffers().any(|spec| spec.is_written)
    }

    /// The durable buffers that it leaves with contents which the host does not have.
    pub fn durable_results(&self) -> impl Iterator<Item = Region> {
        self.residents()
            .filter(|(_, spec, own)| {
                spec.is_written && own.kind == ResidentKind::Durable && own.contents_after.is_none()
            })
            .map(|(buffer, ..)| self.whole(buffer))
    }

    /// The sources that end with the job, each with its size.
    pub fn borrowed_sources(&self) -> impl Iterator<Item = (SourceId, u64)> {
        let uploads = self.tasks.iter().filter_map(|task| match task {
            Task::Upload { source, to } => Some((*source, to.bytes)),
            _ => None,
        });
        let cached = self.residents().filter_map(|(_, spec, own)| Some((own.cached_from?, spec.bytes)));
        uploads.chain(cached).filter(|(source, _)| self.kept_sources[source.0].is_none())
    }

    /// Whether running it again after a loss would give the same bits, if it had its sources. One that resumes a checkpoint would not.
    pub fn is_repeatable(&self) -> bool {
        self.start.saved.is_empty()
            && self.programs.iter().all(|program| !program.depends_on_order)
            && self.residents().all(|(.., used)| !used.is_input() || used.kind == ResidentKind::Durable)
    }

    pub fn can_replay(&self) -> bool {
        self.is_repeatable() && self.borrowed_sources().next().is_none()
    }

    /// The buffers that a restore point must hold. With none, a restore point can follow any final readback.
    pub fn snapshot_buffers(&self) -> Vec<BufferId> {
        let mut by_stages =
            self.tasks.iter().filter(|task| matches!(task, Task::Stage(_))).flat_map(Task::writes);
        if self.writes_application_buffer()
            || !by_stages.any(|region| self.buffer(region.buffer).restore == Restore::Snapshot)
        {
            return Vec::new();
        }
        let changes = |(_, spec): &(_, &BufferSpec)| spec.is_written && spec.restore != Restore::Source;
        self.each_buffer().filter(changes).map(|(buffer, _)| buffer).collect()
    }

    /// The transfers that bring the job's own buffers, and any others that it has saved, to a restore point.
    pub fn transfers_to(&self, point: &RestorePoint) -> Vec<Task> {
        let mut seen: HashSet<_> = point.saved.iter().map(|(buffer, _)| *buffer).collect();
        let write = |(buffer, bytes): &(_, Bytes)| Task::UploadBytes {
            bytes: bytes.clone(),
            to: self.whole(*buffer),
        };
        let mut tasks: Vec<_> = point.saved.iter().map(write).collect();
        for task in self.tasks[..point.cursor.task].iter().rev() {
            for Region { buffer, .. } in task.writes() {
                let spec = self.buffer(buffer);
                if spec.resident.is_none() && !spec.is_scratch && seen.insert(buffer) {
                    let is_input = spec.restore == Restore::Source;
                    tasks.push(if is_input { task.clone() } else { Task::Clear(self.whole(buffer)) });
                }
            }
        }
        tasks
    }
}
