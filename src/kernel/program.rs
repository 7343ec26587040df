//! One entry point, made ready for one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use naga::Module;

use super::flow::Findings;
use super::handles::HandleVariable;
use super::loops::Loops;
use super::passes::{AppGroup, ENTRY, LargeArrays, Resources};
use super::reflect::{Access, Variable};
use super::sites::Site;
use super::suspension::Suspension;
use super::text::Text;
use crate::OutOfBounds;

/// Which entry point of a source to run, and how.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// What reports and messages call it.
    pub name: String,
    pub entry: String,
    pub overrides: BTreeMap<String, f64>,
    /// Whether the entry point is ours, and calls the `body` of a loop nest.
    pub is_loop_nest: bool,
    /// Whether invocations past a stage's count are kept from running.
    pub guard: bool,
    pub out_of_bounds: OutOfBounds,
    pub loops: Loops,
    pub resources: Resources,
    /// Whether it is one of ours, which end their loops, and write workgroup memory before they read it.
    pub built_in: bool,
    /// Whether it also stays within its arrays, whatever its data.
    pub is_trusted: bool,
    /// The hash of its text, if it is to be barred once it keeps losing the device.
    pub on_probation: Option<u128>,
}

/// A kernel that can run a part of its grid and prove it.
pub(crate) struct Program {
    pub id: u64,
    pub name: String,
    /// A hash of its text and options. Only a built-in kernel has one, as only those go into the disk cache.
    pub digest: Option<u128>,
    pub module: Module,
    /// The WGSL that the module's spans point into.
    pub(super) text: Arc<Text>,
    /// The places where it checks an index.
    pub(super) sites: Vec<Site>,
    pub(super) findings: Findings,
    /// Set if its large arrays have been moved.
    pub large_arrays: Option<LargeArrays>,
    /// Set if its long loops can be suspended.
    pub suspension: Option<Suspension>,
    /// Whether its last binding is its job's pool of frames.
    pub binds_pool: bool,
    /// The buffers that the kernel uses. A stage binds them in this order.
    pub variables: Vec<Variable>,
    /// Its textures and samplers, and the groups that the application binds, each with whether the kernel writes to it.
    /// Neither the buffers nor the handles include what is in those groups.
    pub handles: Vec<HandleVariable>,
    pub app_groups: Vec<(AppGroup, bool)>,
    /// The binding numbers, in group 0, of the window and the proof.
    pub hidden: [u32; 2],
    pub window_access: Access,
    pub built_in: bool,
    pub is_trusted: bool,
    /// Whether wgpu has yet to make it zero its workgroup memory.
    pub needs_zeroing: bool,
    /// Whether wgpu has yet to keep its loops from running for ever.
    pub needs_loop_bounding: bool,
    /// Whether it is the `body` of a loop nest, which knows nothing of invocations.
    pub(super) is_loop_nest: bool,
    pub on_probation: Option<u128>,
    pub workgroup_size: [u32; 3],
    pub has_steps: bool,
    pub reads_round: bool,
    /// Whether its invocations wait for each other, so that whole workgroups must run.
    pub has_barriers: bool,
    /// Whether it has loops, without which its cost is bounded whatever its data.
    pub has_loops: bool,
    /// Whether it uses what an atomic operation returns, so that its result can depend on the order of its invocations.
    pub depends_on_order: bool,
    /// Whether the driver may end one of them early.
    pub may_be_cut_short: bool,
}

impl Program {
    pub const ENTRY: &str = ENTRY;

    /// Whether wgpu is to clamp its indices.
    pub fn has_bounds_checks(&self) -> bool {
        !self.is_trusted || checks_built_in_kernels()
    }

    /// The variables that the kernel itself declares. Those for its large arrays and the pool come after them.
    pub fn own_variables(&self) -> &[Variable] {
        &self.variables[..self.variables.len()
            - usize::from(self.binds_pool)
            - self.large_arrays.as_ref().map_or(0, |own| 1 + usize::from(own.frames.is_some()))]
    }

    /// The most workgroups in a dispatch, if there is a limit.
    pub fn max_workgroups(&self) -> Option<u32> {
        Some(self.large_arrays.as_ref()?.frames?.max_workgroups)
    }
}

/// Tests are debug builds, so every shape that they cover has run with its indices checked. `GPUSLICE_AS_RELEASED` has
/// them run the same kernels as a release build.
pub(crate) fn checks_built_in_kernels() -> bool {
    cfg!(debug_assertions) && std::env::var_os("GPUSLICE_AS_RELEASED").is_none()
}
