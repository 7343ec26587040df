use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use super::Kernel;
use super::built_in::BuiltIn;
use super::grid::Grid;
use crate::plan::Resident;
use crate::{OutOfBounds, Result, Value};

/// One step of a [`Chain`](crate::Chain): a [`Kernel`] with the size of its dispatch, or a built-in
/// operation.
///
/// The methods here are for kernels. A chain fails if they were used on a built-in operation.
#[derive(Clone, Debug)]
#[must_use = "a stage runs in a chain"]
pub struct Stage {
    pub(super) work: StageWork,
    pub(super) options: StageOptions,
}

#[derive(Clone, Debug)]
pub(super) enum StageWork {
    Kernel(Kernel, Grid),
    /// What is wrong with it is told when the chain starts.
    BuiltIn(Result<Box<BuiltIn>>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct StageOptions {
    pub entry: Option<String>,
    pub aliases: Vec<Alias>,
    pub app_groups: Vec<LentGroup>,
    pub settings: Vec<(String, Value)>,
    pub steps: Option<usize>,
    pub max_steps: Option<usize>,
    pub in_order: bool,
    pub out_of_bounds: OutOfBounds,
    /// A buffer, and the elements in one of its rows.
    pub rows: Option<(String, usize)>,
}

/// A variable, and what the chain has for it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Alias {
    pub variable: String,
    pub buffer: String,
    pub part: Option<Part>,
}

/// A part of a buffer or of a texture. Each range is a start and an end, which is `None` for all the rest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Part {
    Bytes((u64, Option<u64>)),
    View { mip_levels: (u64, Option<u64>), layers: (u64, Option<u64>) },
}

fn ends<T: Copy + Into<u64>>(range: impl RangeBounds<T>) -> (u64, Option<u64>) {
    let start = match range.start_bound().map(|&start| start.into()) {
        Bound::Included(start) => start,
        Bound::Excluded(start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound().map(|&end| end.into()) {
        Bound::Included(end) => Some(end.saturating_add(1)),
        Bound::Excluded(end) => Some(end),
        Bound::Unbounded => None,
    };
    (start, end)
}

/// One of the application's bind groups, as a stage sets it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct LentGroup {
    pub index: u32,
    pub group: Arc<Resident>,
    pub layout: Arc<Resident>,
    pub offsets: Vec<u32>,
}

impl StageOptions {
    pub fn check_none(&self) -> Result<()> {
        (*self == Self::default())
            .then_some(())
            .ok_or_else(|| crate::Error::input("a built-in operation takes none of a kernel's options"))
    }
}

impl Kernel {
    /// A stage that dispatches a grid of workgroups in 1 to 3 dimensions, like `dispatch_workgroups` but
    /// without its limit of 65,535.
    pub fn workgroups(&self, grid: impl AsRef<[usize]>) -> Stage {
        Stage::new(self, Grid::Workgroups(grid.as_ref().into()))
    }

    /// A stage that runs exactly `count` invocations, in 1 to 3 dimensions. The surplus invocations of the
    /// last workgroups do not run. If the kernel has barriers, the count must be a multiple of the workgroup
    /// size.
    pub fn count(&self, count: impl AsRef<[usize]>) -> Stage {
        Stage::new(self, Grid::Count(count.as_ref().into()))
    }

    /// A stage that calls the kernel's `fn body(index: vec4u, count: vec4u)` as 1 to 4 nested loops would.
    /// `counts` has the length of each loop, the outermost first. The iterations run in parallel.
    pub fn loops(&self, counts: impl AsRef<[usize]>) -> Stage {
        Stage::new(self, Grid::Loops(counts.as_ref().into()))
    }

    /// Like [`workgroups`](Self::workgroups), but indirect: the grid is read from one of the chain's buffers,
    /// of 1 to 3 `u32`s, just before the stage runs.
    pub fn workgroups_from(&self, buffer: &str) -> Stage {
        Stage::new(self, Grid::From { buffer: buffer.into(), invocations: false })
    }

    /// Like [`count`](Self::count), but indirect: the count is read from one of the chain's buffers, of 1 to
    /// 3 `u32`s, just before the stage runs.
    pub fn count_from(&self, buffer: &str) -> Stage {
        Stage::new(self, Grid::From { buffer: buffer.into(), invocations: true })
    }
}

impl Stage {
    fn new(kernel: &Kernel, grid: Grid) -> Self {
        Self { work: StageWork::Kernel(kernel.clone(), grid), options: StageOptions::default() }
    }

    pub(super) fn built_in(checked: Result<BuiltIn>) -> Self {
        Self { work: StageWork::BuiltIn(checked.map(Box::new)), options: StageOptions::default() }
    }

    /// Chooses the entry point, if the kernel has several.
    pub fn entry(mut self, name: &str) -> Self {
        self.options.entry = Some(name.into());
        self
    }

    /// Binds a variable to one of the chain's buffers, textures or samplers that has a different name. The
    /// variable may be given by its `GROUP:BINDING`, such as `0:1`.
    pub fn bind(self, variable: &str, buffer: &str) -> Self {
        self.bind_part(variable, buffer, None)
    }

    /// Binds a variable to a byte range of one of the chain's buffers. The range must start at a multiple of
    /// the device's offset alignment, which is at most 256.
    pub fn bind_range(self, variable: &str, buffer: &str, bytes: impl RangeBounds<u64>) -> Self {
        self.bind_part(variable, buffer, Some(Part::Bytes(ends(bytes))))
    }

    /// Binds a variable to some mip levels and layers of one of the chain's textures. By default a variable
    /// gets all of them, except that a storage texture gets only the first mip level.
    pub fn bind_view(
        self,
        variable: &str,
        texture: &str,
        mip_levels: impl RangeBounds<u32>,
        layers: impl RangeBounds<u32>,
    ) -> Self {
        self.bind_part(
            variable,
            texture,
            Some(Part::View { mip_levels: ends(mip_levels), layers: ends(layers) }),
        )
    }

    pub(crate) fn bind_part(mut self, variable: &str, buffer: &str, part: Option<Part>) -> Self {
        self.options.aliases.push(Alias { variable: variable.into(), buffer: buffer.into(), part });
        self
    }

    #[cfg(feature = "wgpu30")]
    pub(crate) fn with_app_group(
        mut self,
        index: u32,
        [group, layout]: [Arc<Resident>; 2],
        offsets: &[u32],
    ) -> Self {
        self.options.app_groups.retain(|other| other.index != index);
        self.options.app_groups.push(LentGroup { index, group, layout, offsets: offsets.into() });
        self
    }

    /// Like [`Chain::set`](crate::Chain::set), for this stage alone.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.options.settings.push((name.into(), value.into()));
        self
    }

    /// Splits an inner loop of `count` steps across several dispatches.
    ///
    /// Each workgroup then runs several times, on consecutive parts of `0..count`. The kernel reads the
    /// current part from `steps.begin` and `steps.end`, without declaring `steps`. It must keep its own state
    /// in a buffer between the parts.
    pub fn steps(mut self, count: usize) -> Self {
        self.options.steps = Some(count);
        self
    }

    /// The most [`steps`](Self::steps) in one dispatch. The default is 64 on lavapipe, whose older versions
    /// limit an invocation to 65,535 loop iterations, and unlimited elsewhere.
    pub fn max_steps(mut self, count: usize) -> Self {
        self.options.max_steps = Some(count);
        self
    }

    /// Dispatches workgroups in ascending order, as a look-back scan needs.
    ///
    /// By default the order is scattered, so that each slice samples the whole grid. Otherwise a slice whose
    /// size was measured on fast workgroups could run too long on slow ones.
    pub fn in_order(mut self) -> Self {
        self.options.in_order = true;
        self
    }

    /// What to do about an index outside its array. By default the job fails, and says where.
    pub fn out_of_bounds(mut self, policy: OutOfBounds) -> Self {
        self.options.out_of_bounds = policy;
        self
    }

    /// Declares that row `i` of an output, `row_len` elements long, is written only at index `i` of the
    /// grid's outermost dimension. That is the last dimension of [`workgroups`](Kernel::workgroups) or
    /// [`count`](Kernel::count), or the first of [`loops`](Kernel::loops).
    ///
    /// Finished rows are then delivered early, as final [`BufferPart`](crate::BufferPart)s. The output is
    /// right even if the declaration is wrong: the rows are read again at the end, and any that have changed
    /// are delivered again.
    pub fn final_rows(mut self, buffer: &str, row_len: usize) -> Self {
        self.options.rows = Some((buffer.into(), row_len));
        self
    }
}
