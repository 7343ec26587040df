//! The tasks of a plan, and the handles by which they name things.

use std::sync::Arc;

use crate::kernel::{Access, MAX_WORKGROUPS, Program, Window};
use crate::splitter::{Extent, Work};
use crate::texture::Subresources;
use crate::util::{Bytes, hash};
use crate::{Error, Result, SamplerDescriptor};

/// Every device accepts a binding that starts at a multiple of this.
pub(crate) const BINDING_ALIGNMENT: u64 = 256;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) struct $name(pub(super) usize);

        impl $name {
            pub fn index(self) -> usize {
                self.0
            }
        }
    )*};
}

handles! {
    /// One of a plan's buffers.
    BufferId,
    /// One of the functions that supply a plan's uploads.
    SourceId,
    /// One of a plan's readbacks.
    ReadbackId,
    /// One of the functions that say when a repeat should stop.
    TestId,
}

/// A run of bytes in one of a plan's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    pub buffer: BufferId,
    pub offset: u64,
    pub bytes: u64,
}

impl Region {
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        Self { offset: self.offset + offset, bytes, ..self }
    }

    /// The smallest binding of a whole buffer that holds some bytes of it, and as far as there is room, the rest of their last
    /// `vec4`. Also returns where those bytes start in the binding.
    pub fn window(self, bytes: std::ops::Range<usize>) -> (Self, usize) {
        let (start, end) = (
            bytes.start as u64 / BINDING_ALIGNMENT * BINDING_ALIGNMENT,
            bytes.end.next_multiple_of(16) as u64,
        );
        (self.part(start, end.min(self.bytes) - start), bytes.start - start as usize)
    }
}

/// What a stage binds besides buffers. `B` names a buffer of a plan, or is its memory on a device.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resource<B> {
    Texture(B, Subresources),
    Sampler(SamplerDescriptor),
    /// The application's view, sampler or bind group, the last with its dynamic offsets.
    Lent(B, Vec<u32>),
}

impl Resource<BufferId> {
    pub fn on_device<B>(&self, memory: impl Fn(BufferId) -> B) -> Resource<B> {
        match self {
            Self::Texture(texture, view) => Resource::Texture(memory(*texture), view.clone()),
            Self::Sampler(sampler) => Resource::Sampler(*sampler),
            Self::Lent(object, offsets) => Resource::Lent(memory(*object), offsets.clone()),
        }
    }
}

/// One kernel with its bindings, over a grid of workgroups and a range of steps.
#[derive(Clone)]
pub(crate) struct Stage {
    pub program: Arc<Program>,
    /// One for each of the program's variables.
    pub bindings: Vec<Region>,
    /// One for each element of each of its handles, and then one for each of the application's groups.
    pub resources: Vec<Resource<BufferId>>,
    /// What it may change through those.
    pub written_resources: Vec<Region>,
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
    /// If it can be suspended, the most workgroups that may be unfinished at once. It is a power of two.
    pub slots: u32,
    /// Set if its grid is read from a buffer when its turn comes. `window` then gives only the order.
    pub grid_source: Option<GridSource>,
}

/// One to three `u32`s that count workgroups or invocations.
#[derive(Clone, Copy)]
pub(crate) struct GridSource {
    pub region: Region,
    pub invocations: bool,
}

impl Stage {
    /// A stage that runs once, whose workgroups all take their steps together.
    pub fn new(program: Arc<Program>, bindings: Vec<Region>, window: Window, steps: u32, work: Work) -> Self {
        let wave = window.workgroups();
        Self {
            program,
            bindings,
            resources: Vec::new(),
            written_resources: Vec::new(),
            window,
            steps,
            max_steps: steps,
            wave,
            work,
            weight: 0.0,
            rounds: 1,
            slots: 1,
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

    /// Its window in a round. Rounds that the kernel cannot tell apart share one, so that more of them fit in a slice.
    pub fn window_in(&self, round: u64, is_plain: bool) -> Window {
        let round = if self.program.reads_round { round as u32 } else { 0 };
        Window { round, ..if is_plain { self.window.plain() } else { self.window } }
    }

    /// The most workgroups in a dispatch, if there is a limit.
    pub fn max_workgroups(&self) -> Option<u32> {
        self.program.suspension.as_ref().map(|_| self.slots).or(self.program.max_workgroups())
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

/// The end of a round, which goes back to the task at `start`. Rounds do not nest.
#[derive(Clone)]
pub(crate) struct Repeat {
    pub start: usize,
    pub rounds: u64,
    /// What is read after each round, and the test that is given it.
    pub until: Option<(Region, TestId)>,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "most tasks are stages")]
pub(crate) enum Task {
    /// Fills a region from a source, on the thread of the job's driver.
    Upload {
        source: SourceId,
        to: Region,
    },
    /// Fills a region with bytes that the scheduler itself may read, and zeros after them.
    UploadBytes {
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
    /// Hands a region to the job's driver. A final one is never handed over twice. Any other is read again
    /// after a recovery, so that outputs all come from one run.
    Read {
        from: Region,
        readback: ReadbackId,
        is_final: bool,
    },
    /// Copies a region to the scheduler, for a snapshot. A buffer's regions are saved in order.
    Save(Region),
}

impl Task {
    pub fn weight(&self) -> f64 {
        if let Self::Stage(stage) = self { stage.weight } else { 0.0 }
    }

    /// The size of a transfer, or 0 for any other task.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Upload { to, .. }
            | Self::UploadBytes { to, .. }
            | Self::Clear(to)
            | Self::Copy { to, .. } => to.bytes,
            Self::Read { from, .. } | Self::Save(from) => from.bytes,
            Self::Stage(_) | Self::Repeat(_) => 0,
        }
    }

    /// The regions that it may change.
    pub fn writes(&self) -> impl Iterator<Item = Region> {
        let (transfer, stage) = match self {
            Self::Upload { to, .. }
            | Self::UploadBytes { to, .. }
            | Self::Clear(to)
            | Self::Copy { to, .. } => (Some(*to), None),
            Self::Stage(stage) => (None, Some(stage)),
            Self::Read { .. } | Self::Save(_) | Self::Repeat(_) => (None, None),
        };
        let bound =
            stage.into_iter().flat_map(|stage| stage.program.own_variables().iter().zip(&stage.bindings));
        transfer
            .into_iter()
            .chain(bound.filter(|(v, _)| v.access == Access::ReadWrite).map(|(_, region)| *region))
            .chain(stage.into_iter().flat_map(|stage| stage.written_resources.iter().copied()))
    }
}
