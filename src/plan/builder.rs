//! Makes a plan, a buffer and a task at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{
    BINDING_ALIGNMENT, Block, BufferId, BufferSpec, FramePool, Plan, ReadbackId, Region, Repeat, Resident,
    ResidentKind, ResidentUse, Restore, RestorePoint, Source, SourceId, Stage, Task, TestId, Trial, Upload,
};
use crate::TextureDescriptor;
use crate::checkpoint::Field;
use crate::util::Bytes;

/// The first buffer of every plan holds its uniforms, and the first task fills it.
const UNIFORMS: BufferId = BufferId(0);

/// Says whether to stop repeating, after so many rounds have left these bytes. An error fails the job.
pub(crate) type StopTest<'a> = Arc<Mutex<dyn FnMut(u64, &[u8]) -> crate::Result<bool> + Send + 'a>>;

/// Turns a restore point into the fields of a checkpoint's record.
type EncodeState = Box<dyn Fn(&RestorePoint) -> Vec<Field> + Send>;

/// A place between two tasks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TaskId(usize);

/// A readback that the driver writes to the output by itself. Its bytes are lines of `pitch` bytes each.
pub(crate) struct BlockReadback {
    pub block: Block,
    pub element_bytes: usize,
    pub pitch: usize,
    /// Whether the lines are the block's columns, and not its rows.
    pub is_transposed: bool,
    /// The start of a line whose end has yet to come.
    pub partial_line: Vec<u8>,
}

/// The side of a plan that stays with the job's driver, as it may borrow the caller's data.
#[derive(Default)]
pub(crate) struct HostSide<'a> {
    pub sources: Vec<Source<'a>>,
    /// `None` for a readback that goes to the operation.
    pub readbacks: Vec<Option<BlockReadback>>,
    pub tests: Vec<StopTest<'a>>,
    pub encode_state: Option<EncodeState>,
    /// Set if tuning wants to know how long the plan's kernels take.
    pub trial: Option<Trial>,
    /// Keeps the buffers that the plan uses from being released.
    pub residents: Vec<Arc<Resident>>,
}

/// Tasks run in the order in which they are added. Each waits for what the earlier ones write.
pub(crate) struct PlanBuilder<'a> {
    plan: Plan,
    host: HostSide<'a>,
    uniforms: Vec<u8>,
    known_uniforms: HashMap<Vec<u8>, Region>,
}

impl<'a> PlanBuilder<'a> {
    /// `progress` is the share of the job that is done already.
    pub fn new(name: Arc<str>, progress: f64) -> Self {
        let (host, uniforms, known_uniforms) = Default::default();
        let plan = Plan { name, progress: progress..1.0, ..Plan::default() };
        let mut builder = Self { plan, host, uniforms, known_uniforms };
        builder.zeros(0, Restore::Source);
        builder
    }

    /// A buffer that lasts as long as the plan. A task must fill or clear whatever a stage binds of it:
    /// otherwise wgpu clears that itself, all in one submission.
    pub fn buffer(&mut self, bytes: u64, restore: Restore) -> Region {
        self.plan.buffers.push(BufferSpec {
            bytes,
            texture: None,
            restore,
            is_scratch: false,
            is_written: false,
            resident: None,
        });
        self.plan.whole(BufferId(self.plan.buffers.len() - 1))
    }

    /// Such a buffer, full of zeros.
    pub fn zeros(&mut self, bytes: u64, restore: Restore) -> Region {
        let region = self.buffer(bytes, restore);
        self.clear(region);
        region
    }

    /// A texture that lasts as long as the plan. A task must fill or clear it.
    pub fn texture(&mut self, texture: TextureDescriptor) -> Region {
        let region = self.buffer(texture.padded_bytes(), Restore::Source);
        self.plan.buffers[region.buffer.0].texture = Some(texture);
        region
    }

    /// Such a buffer, which stages write before they read it.
    pub fn scratch(&mut self, bytes: u64) -> Region {
        let region = self.buffer(bytes, Restore::Recompute);
        self.plan.buffers[region.buffer.0].is_scratch = true;
        region
    }

    pub(super) fn grow(&mut self, buffer: BufferId, bytes: u64) -> Region {
        let spec = &mut self.plan.buffers[buffer.0];
        spec.bytes = spec.bytes.max(bytes);
        Region { buffer, offset: 0, bytes }
    }

    /// A buffer that stays on the device.
    pub fn resident(&mut self, resident: &Arc<Resident>) -> Region {
        self.resident_result(resident, false)
    }

    /// A buffer that stays on the device, and that the tasks which come next may write. If it `is_replaced`, they write all of it
    /// and read none, so its old contents are not needed.
    pub fn resident_result(&mut self, resident: &Arc<Resident>, is_replaced: bool) -> Region {
        let known = self.plan.residents().find(|(.., own)| own.id == resident.id).map(|(buffer, ..)| buffer);
        known.map(|buffer| self.plan.whole(buffer)).unwrap_or_else(|| {
            self.host.residents.push(Arc::clone(resident));
            let region = self.resident_by_id(resident.id, resident.bytes, resident.kind, is_replaced);
            self.plan.buffers[region.buffer.0].texture = resident.texture;
            region
        })
    }

    /// The same for the scheduler's own plans, which must not keep a buffer alive.
    pub fn resident_by_id(&mut self, id: u64, bytes: u64, kind: ResidentKind, is_replaced: bool) -> Region {
        let region = self.buffer(bytes, Restore::Snapshot);
        self.plan.buffers[region.buffer.0].resident = Some(ResidentUse {
            id,
            kind,
            is_replaced,
            is_state: false,
            cached_from: None,
            contents_after: None,
        });
        region
    }

    /// The details of how the plan uses a buffer that stays on the device.
    pub fn resident_use(&mut self, resident: &Arc<Resident>) -> &mut ResidentUse {
        let buffer = self.resident(resident).buffer;
        self.plan.buffers[buffer.0].resident.as_mut().expect("it was added as a resident")
    }

    /// The device's copy of a source, which is uploaded only if the copy is empty.
    pub fn cached(&mut self, copy: &Arc<Resident>, source: impl Fn(Upload) + Send + Sync + 'a) -> Region {
        self.cached_from(copy, Arc::new(source), None)
    }

    /// The same for a source that borrows nothing. A job that is kept to be run again keeps it too.
    pub fn cached_shared(&mut self, copy: &Arc<Resident>, source: Source<'static>) -> Region {
        self.cached_from(copy, Arc::clone(&source), Some(source))
    }

    fn cached_from(
        &mut self,
        copy: &Arc<Resident>,
        source: Source<'a>,
        kept: Option<Source<'static>>,
    ) -> Region {
        if self.resident_use(copy).cached_from.is_none() {
            self.resident_use(copy).cached_from = Some(self.source(source, kept));
        }
        self.resident(copy)
    }

    /// A region that holds `bytes` from the start of the plan. Equal ones are the same.
    pub fn uniform(&mut self, bytes: Vec<u8>) -> Region {
        self.known_uniforms.get(&bytes).copied().unwrap_or_else(|| {
            let region = self.beside_uniforms(&bytes);
            *self.known_uniforms.entry(bytes).or_insert(region)
        })
    }

    /// A new region of that kind, which no stage may write.
    pub fn beside_uniforms(&mut self, bytes: &[u8]) -> Region {
        let offset = self.uniforms.len() as u64;
        self.uniforms.extend_from_slice(bytes);
        self.uniforms.resize(self.uniforms.len().next_multiple_of(BINDING_ALIGNMENT as usize), 0);
        self.grow(UNIFORMS, self.uniforms.len() as u64)
            .part(offset, (bytes.len() as u64).next_multiple_of(16))
    }

    fn source(&mut self, source: Source<'a>, kept: Option<Source<'static>>) -> SourceId {
        self.host.sources.push(source);
        self.plan.kept_sources.push(kept);
        SourceId(self.host.sources.len() - 1)
    }

    pub fn upload(&mut self, to: Region, source: impl Fn(Upload) + Send + Sync + 'a) {
        let source = self.source(Arc::new(source), None);
        self.plan.tasks.push(Task::Upload { source, to });
    }

    /// An upload from a source that borrows nothing, so that a job which is kept to be run again needs no copy of it.
    pub fn upload_shared(&mut self, to: Region, source: Source<'static>) {
        let source = self.source(Arc::clone(&source), Some(source));
        self.plan.kept_source_bytes += to.bytes;
        self.plan.tasks.push(Task::Upload { source, to });
    }

    pub fn clear(&mut self, region: Region) {
        self.plan.tasks.push(Task::Clear(region));
    }

    pub fn copy(&mut self, from: Region, to: Region) {
        self.plan.tasks.push(Task::Copy { from, to });
    }

    pub fn save(&mut self, region: Region) {
        self.plan.tasks.push(Task::Save(region));
    }

    /// The pool of frames, with room for so many of so many bytes. A stage binds it last, and gets all of it in the end.
    pub fn frame_pool(&mut self, frames: u32, bytes_each: u64) -> Region {
        let pool = self.plan.frame_pool.unwrap_or_else(|| FramePool {
            buffer: self.scratch(0).buffer,
            slots: 1,
            frame_bytes: 0,
        });
        let pool = FramePool {
            slots: pool.slots.max(frames),
            frame_bytes: pool.frame_bytes.max(u64::from(frames) * bytes_each),
            ..pool
        };
        self.plan.frame_pool = Some(pool);
        self.grow(pool.buffer, pool.header().bytes + pool.frame_bytes)
    }

    /// The whole pool, if any stage binds it.
    pub fn pool(&self) -> Option<Region> {
        self.plan.frame_pool.map(|pool| self.plan.whole(pool.buffer))
    }

    pub fn stage(&mut self, stage: Stage) -> &mut Stage {
        self.plan.tasks.push(Task::Stage(stage));
        let Some(Task::Stage(stage)) = self.plan.tasks.last_mut() else { unreachable!() };
        stage
    }

    fn readback(&mut self, block: Option<BlockReadback>) -> ReadbackId {
        self.host.readbacks.push(block);
        ReadbackId(self.host.readbacks.len() - 1)
    }

    /// Reads a block of the output back, which finishes it. Its rows lie one after another in `from`.
    pub fn read_block(&mut self, from: Region, block: Block, element_bytes: usize) {
        let pitch = block.columns.len() * element_bytes;
        self.read_lines(from, block, [element_bytes, pitch], false);
    }

    /// The same for rows that are padded to a pitch, or if the block `is_transposed`, for such columns.
    pub fn read_lines(
        &mut self,
        from: Region,
        block: Block,
        [element_bytes, pitch]: [usize; 2],
        is_transposed: bool,
    ) {
        let lines = BlockReadback { block, element_bytes, pitch, is_transposed, partial_line: Vec::new() };
        let readback = self.readback(Some(lines));
        self.plan.tasks.push(Task::Read { from, readback, is_final: true });
    }

    /// Reads a region back for the operation's `receive`. See [`Task::Read`] for `is_final`.
    pub fn read(&mut self, from: Region, is_final: bool) -> ReadbackId {
        let readback = self.readback(None);
        self.plan.tasks.push(Task::Read { from, readback, is_final });
        readback
    }

    /// The same, between two slices about `every` so many seconds.
    pub fn read_periodically(&mut self, from: Region, every: f64) -> ReadbackId {
        let readback = self.readback(None);
        let (reads, _) = self.plan.periodic_reads.get_or_insert((Vec::new(), every));
        reads.push(Task::Read { from, readback, is_final: false });
        readback
    }

    /// The place after the tasks so far.
    pub fn here(&self) -> TaskId {
        TaskId(self.plan.tasks.len())
    }

    pub fn tasks(&self) -> &[Task] {
        &self.plan.tasks
    }

    /// Whether a task since `start` may change a buffer.
    pub fn writes_since(&self, start: TaskId, buffer: BufferId) -> bool {
        self.plan.tasks[start.0..].iter().flat_map(Task::writes).any(|region| region.buffer == buffer)
    }

    /// Has the tasks since `start` run so many `rounds`, or until a test of a region says to stop.
    pub fn repeat(&mut self, start: TaskId, rounds: u64, until: Option<(Region, StopTest<'a>)>) {
        if rounds == 0 {
            self.plan.tasks.truncate(start.0);
            self.plan
                .buffers
                .iter_mut()
                .flat_map(|spec| &mut spec.resident)
                .for_each(|own| own.is_replaced = false);
        } else if until.is_some() || rounds > 1 && self.here() != start {
            for task in &mut self.plan.tasks[start.0..] {
                if let Task::Stage(stage) = task {
                    stage.rounds = rounds;
                }
            }
            let until = until.map(|(region, test)| {
                self.host.tests.push(test);
                (region, TestId(self.host.tests.len() - 1))
            });
            self.plan.tasks.push(Task::Repeat(Repeat { start: start.0, rounds, until }));
        }
    }

    /// Has the plan go on from here only if a small region passes a `check`. It cannot be inside a repeat.
    pub fn check(&mut self, region: Region, check: fn(&[u8]) -> crate::Result<()>) {
        let test = move |_, bytes: &[u8]| check(bytes).map(|()| false);
        self.repeat(self.here(), 1, Some((region, Arc::new(Mutex::new(test)))));
    }

    /// Has every buffer that a stage writes come back from a snapshot, for stages that change their buffers in place.
    pub fn restore_from_snapshots(&mut self) {
        let stages = self.plan.tasks.iter().filter(|task| matches!(task, Task::Stage(_)));
        stages
            .flat_map(Task::writes)
            .for_each(|region| self.plan.buffers[region.buffer.0].restore = Restore::Snapshot);
    }

    /// Starts the plan from a restore point, and has `encode` turn each later one into a checkpoint's state.
    pub fn checkpoint_from(
        &mut self,
        start: RestorePoint,
        encode: impl Fn(&RestorePoint) -> Vec<Field> + Send + 'static,
    ) {
        (self.plan.start, self.plan.sends_restore_points) = (start, true);
        self.host.encode_state = Some(Box::new(encode));
    }

    /// Has the operation asked for another plan after this one, which takes the job's progress up to `fraction`.
    pub fn continue_at(&mut self, fraction: f64) {
        (self.plan.continues, self.plan.progress.end) = (true, fraction.clamp(self.plan.progress.start, 1.0));
    }

    pub fn time_for_tuning(&mut self, trial: Option<Trial>) {
        self.host.trial = trial;
    }

    /// The size of the buffers so far that last only as long as the plan.
    pub fn temporary_bytes(&self) -> u64 {
        self.plan.temporary_bytes()
    }

    pub fn finish(self) -> (Plan, HostSide<'a>) {
        let Self { mut plan, host, uniforms, .. } = self;
        plan.tasks[0] = Task::UploadBytes { bytes: Arc::new(uniforms) as Bytes, to: plan.whole(UNIFORMS) };
        let pool = plan.frame_pool.map(|pool| plan.whole(pool.buffer));
        for task in &mut plan.tasks {
            if let (Task::Stage(stage), Some(pool)) = (&mut *task, pool) {
                stage
                    .bindings
                    .iter_mut()
                    .filter(|region| region.buffer == pool.buffer)
                    .for_each(|region| *region = pool);
            }
            task.writes().for_each(|region| plan.buffers[region.buffer.0].is_written = true);
            if let Task::Stage(Stage { program, weight, rounds, .. }) = task {
                plan.weight += *weight * *rounds as f64;
                if plan.programs.iter().all(|seen| seen.id != program.id) {
                    plan.programs.push(Arc::clone(program));
                }
            }
        }
        if !plan.has_stages() {
            plan.weight = plan.tasks.iter().map(|task| task.bytes() as f64).sum();
        }
        (plan, host)
    }
}
