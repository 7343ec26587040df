//! A job as plain data: its buffers, and the tasks that fill them, compute on them and read them.
//!
//! Tasks run in order. An output is final once the task that reads it has been proved.

mod context;
mod cursor;
mod resident;
mod restore;
mod tuning;
mod validation;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use context::{Cached, PlanContext};
pub(crate) use cursor::Cursor;
pub(crate) use resident::{Resident, foreign_buffer};
pub(crate) use restore::RestorePoint;
pub(crate) use tuning::{Trial, Tuning};
pub(crate) use validation::{KernelValidation, Optional};

use crate::kernel::{Access, MAX_WORKGROUPS, Program, Window};
use crate::splitter::{Extent, Work};
use crate::util::hash;
use crate::{Error, Result};

/// Every device accepts a binding that starts at a multiple of this.
pub(crate) const BINDING_ALIGNMENT: u64 = 256;

/// A buffer that stays on the device is copied to the host by each job that changes it, up to this size.
const KEPT_BYTES: u64 = 256 << 10;

/// The part of a memory limit that is for buffers. The rest is for staging.
pub(crate) fn buffer_memory(limit: u64) -> u64 {
    limit / 4 * 3
}

pub(crate) type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// How a buffer gets its contents back after the device is lost.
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
    pub restore: Restore,
    /// Set if it outlives the job.
    pub resident: Option<Arc<Resident>>,
    /// Whether the job replaces all of such a buffer without reading it.
    pub replaced: bool,
    /// What such a buffer holds after the job, if the host has that anyway.
    pub backup: Option<Bytes>,
    /// The source that fills such a buffer whenever it is found empty, if it is only a cached copy.
    pub source: Option<usize>,
    /// Whether stages write it before they read it.
    pub is_scratch: bool,
}

impl BufferSpec {
    fn new(bytes: u64, restore: Restore, resident: Option<Arc<Resident>>) -> Self {
        Self { bytes, restore, resident, replaced: false, backup: None, source: None, is_scratch: false }
    }

    /// Whether it is the application's own, of which the host keeps nothing.
    pub fn is_foreign(&self) -> bool {
        self.resident.as_ref().is_some_and(|resident| resident.foreign.is_some())
    }
}

/// A run of bytes in one of a plan's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub buffer: usize,
    pub offset: u64,
    pub bytes: u64,
}

impl Region {
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        Self { offset: self.offset + offset, bytes, ..self }
    }
}

/// One kernel with its bindings, over a grid of workgroups and a range of steps.
#[derive(Clone)]
pub(crate) struct Stage {
    pub program: Arc<Program>,
    /// One for each of the program's variables.
    pub bindings: Vec<Region>,
    /// Its workgroups, and their order.
    pub window: Window,
    pub steps: u32,
    /// The most steps in one dispatch.
    pub max_steps: u32,
    /// How many workgroups take their steps together.
    pub wave: u32,
    pub work: Work,
    /// What one run of it adds to the job's progress.
    pub weight: f64,
    /// The most times that it runs.
    pub rounds: u64,
    /// Set if its grid is read from a buffer when its turn comes. `window` then gives only the order.
    pub grid_source: Option<GridSource>,
}

/// One to three `u32`s that count workgroups or invocations.
#[derive(Clone, Copy)]
pub(crate) struct GridSource {
    pub region: Region,
    pub invocations: bool,
}

/// The end of a round, which goes back to the task at `start`. Rounds do not nest.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub start: usize,
    pub rounds: u64,
    /// What is read after each round, and which of the operation's tests says whether to stop.
    pub until: Option<(Region, usize)>,
}

/// Readbacks that are slipped in between slices, `every` so many seconds.
pub(crate) struct Snapshots {
    pub every: f64,
    pub reads: Vec<Task>,
}

impl Stage {
    /// A stage that runs once, whose workgroups all take their steps together.
    pub fn new(program: Arc<Program>, bindings: Vec<Region>, window: Window, steps: u32, work: Work) -> Self {
        let wave = window.workgroups();
        Self {
            program,
            bindings,
            window,
            steps,
            max_steps: steps,
            wave,
            work,
            weight: 0.0,
            rounds: 1,
            grid_source: None,
        }
    }

    /// The stage on the grid that was read from its `grid_source`.
    pub fn on_grid(&self, sides: [u32; 3]) -> Result<Self> {
        let counted = self.grid_source.is_some_and(|source| source.invocations);
        if counted {
            self.program.check_count(sides)?;
        }
        let window =
            if counted { Window::counted(sides, self.program.workgroup_size)? } else { Window::whole(sides) };
        if window.workgroups() > MAX_WORKGROUPS {
            let (name, grid) = (&self.program.name, window.grid);
            return Err(Error::input(format!(
                "the grid read for `{name}` is {grid:?} workgroups, and the limit is {MAX_WORKGROUPS}"
            )));
        }
        // Workgroups cost less each where there are enough of them to fill the device.
        let key = hash((self.work.key, window.workgroups().min(self.wave).next_power_of_two()));
        let window = if self.window.is_scattered() { window.scattered() } else { window };
        Ok(Self { window, work: Work { key, ..self.work }, ..self.clone() })
    }

    pub fn extent(&self) -> Extent {
        Extent {
            workgroups: self.window.workgroups(),
            steps: self.steps,
            max_steps: self.max_steps,
            wave: self.wave,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Task {
    /// Fills a region from one of the job's sources on the host.
    Upload {
        source: usize,
        to: Region,
    },
    /// Fills a region with bytes that the scheduler itself may read, and zeros after them.
    Write {
        bytes: Bytes,
        to: Region,
    },
    Clear(Region),
    Copy {
        from: Region,
        to: Region,
    },
    Stage(Stage),
    Repeat(Repeat),
    /// Hands a region to one of the job's sinks on the host. A final one is never handed over twice. Any
    /// other is read again after a recovery, so that outputs all come from one run.
    Read {
        from: Region,
        sink: usize,
        is_final: bool,
    },
    /// Copies a whole buffer to the scheduler.
    Save(Region),
}

pub(crate) struct Plan {
    /// What errors call the job.
    pub name: String,
    pub buffers: Vec<BufferSpec>,
    pub tasks: Vec<Task>,
    pub snapshots: Option<Snapshots>,
    /// Where the job starts, which is not the beginning if it resumes a checkpoint.
    pub start: RestorePoint,
    /// The weight of the work that a checkpoint held, or that earlier plans of the job did.
    pub skipped: f64,
    /// Whether the operation is asked for another plan after this one, and the weight of what is left then.
    pub continues: bool,
    pub later: f64,
    /// Buffers on the device that the operation brings back by itself. The job counts as writing them.
    pub replayed: Vec<usize>,
    /// Kernels to compile although no stage runs them.
    pub ahead: Vec<Arc<Program>>,
    /// Whether the operation is sent each restore point.
    pub checkpoints: bool,
    /// The contents of the first buffer.
    uniforms: Vec<u8>,
    known_uniforms: HashMap<Vec<u8>, Region>,
}

impl Plan {
    pub fn new(name: String) -> Self {
        let buffers = vec![BufferSpec::new(0, Restore::Source, None)];
        Self {
            name,
            buffers,
            tasks: vec![Task::Clear(Region { buffer: 0, offset: 0, bytes: 0 })],
            snapshots: None,
            start: RestorePoint::default(),
            skipped: 0.0,
            continues: false,
            later: 0.0,
            replayed: Vec::new(),
            ahead: Vec::new(),
            checkpoints: false,
            uniforms: Vec::new(),
            known_uniforms: HashMap::new(),
        }
    }

    /// A buffer that lasts as long as the job. A task must fill or clear whatever a stage binds of it:
    /// otherwise wgpu clears that itself, all in one submission.
    pub fn buffer(&mut self, bytes: u64, restore: Restore) -> Region {
        self.buffers.push(BufferSpec::new(bytes, restore, None));
        self.whole(self.buffers.len() - 1)
    }

    /// A buffer of zeros that lasts as long as the job.
    pub fn zeros(&mut self, bytes: u64, restore: Restore) -> Region {
        let region = self.buffer(bytes, restore);
        self.tasks.push(Task::Clear(region));
        region
    }

    /// A buffer that stages write before they read it. It may grow until the plan is sealed.
    pub fn scratch(&mut self, bytes: u64) -> Region {
        let region = self.buffer(bytes, Restore::Recompute);
        self.buffers[region.buffer].is_scratch = true;
        region
    }

    /// A cached copy of a source. `source` is called the first time that the plan uses it.
    pub fn cached(&mut self, resident: &Arc<Resident>, source: impl FnOnce() -> usize) -> Region {
        let region = self.resident(resident);
        self.buffers[region.buffer].source.get_or_insert_with(source);
        region
    }

    /// A buffer that stays on the device.
    pub fn resident(&mut self, resident: &Arc<Resident>) -> Region {
        let is_it =
            |spec: &BufferSpec| spec.resident.as_ref().is_some_and(|other| Arc::ptr_eq(other, resident));
        let buffer = self.buffers.iter().position(is_it).unwrap_or_else(|| {
            let resident = Arc::clone(resident);
            self.buffers.push(BufferSpec::new(resident.bytes, Restore::Snapshot, Some(resident)));
            self.buffers.len() - 1
        });
        self.whole(buffer)
    }

    /// A region that holds `bytes` from the start of the job. Equal ones are the same.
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
        self.buffers[0].bytes = self.uniforms.len() as u64;
        Region { buffer: 0, offset, bytes: (bytes.len() as u64).next_multiple_of(16) }
    }

    /// Ends the planning: the first task now writes the uniforms, and the last ones keep small results.
    pub fn seal(&mut self) {
        self.known_uniforms = HashMap::new();
        self.tasks[0] =
            Task::Write { bytes: Arc::new(std::mem::take(&mut self.uniforms)), to: self.whole(0) };
        self.start.cursor.done += self.skipped;
        for (buffer, written) in self.written().into_iter().enumerate() {
            let spec = &self.buffers[buffer];
            if written
                && spec.resident.is_some()
                && !spec.is_foreign()
                && !self.replayed.contains(&buffer)
                && spec.backup.is_none()
                && spec.bytes <= KEPT_BYTES
            {
                self.tasks.push(Task::Save(self.whole(buffer)));
            }
        }
    }

    /// The weight of all its work: that of the stages, or the bytes in a plan that only moves them.
    pub fn weight(&self) -> f64 {
        match self.stages().map(|stage| stage.weight * stage.rounds as f64).reduce(|sum, weight| sum + weight)
        {
            Some(stages) => stages + self.skipped + self.later,
            None if self.skipped > 0.0 => self.skipped + self.later,
            None => self.tasks.iter().map(|task| task.bytes() as f64).sum(),
        }
    }

    /// The size of the buffers that last only as long as the job.
    pub fn own_bytes(&self) -> u64 {
        self.buffers.iter().filter(|spec| spec.resident.is_none()).map(|spec| spec.bytes).sum()
    }

    pub fn whole(&self, buffer: usize) -> Region {
        Region { buffer, offset: 0, bytes: self.buffers[buffer].bytes }
    }

    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.tasks.iter().filter_map(|task| if let Task::Stage(stage) = task { Some(stage) } else { None })
    }

    /// Each kernel that the plan runs, once.
    pub fn programs(&self) -> Vec<Arc<Program>> {
        let mut programs = self.ahead.clone();
        for stage in self.stages() {
            if programs.iter().all(|seen| seen.id != stage.program.id) {
                programs.push(Arc::clone(&stage.program));
            }
        }
        programs
    }
}

impl Task {
    pub fn weight(&self) -> f64 {
        if let Self::Stage(stage) = self { stage.weight } else { 0.0 }
    }

    /// The size of a transfer, or 0 for any other task.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Upload { to, .. } | Self::Write { to, .. } | Self::Clear(to) | Self::Copy { to, .. } => {
                to.bytes
            }
            Self::Read { from, .. } | Self::Save(from) => from.bytes,
            Self::Stage(_) | Self::Repeat(_) => 0,
        }
    }

    /// The regions that it may change.
    pub fn writes(&self) -> impl Iterator<Item = Region> {
        let (transfer, stage) = match self {
            Self::Upload { to, .. } | Self::Write { to, .. } | Self::Clear(to) | Self::Copy { to, .. } => {
                (Some(*to), None)
            }
            Self::Stage(stage) => (None, Some(stage)),
            Self::Read { .. } | Self::Save(_) | Self::Repeat(_) => (None, None),
        };
        let bound =
            stage.into_iter().flat_map(|stage| stage.program.own_variables().iter().zip(&stage.bindings));
        transfer
            .into_iter()
            .chain(bound.filter(|(v, _)| v.access == Access::ReadWrite).map(|(_, region)| *region))
    }
}
