//! Decides whether a kernel's long loops are suspended on a device.

use naga::valid::ModuleInfo;
use naga::{AddressSpace, Handle, Module, Type};

use super::passes::{Outline, Target};
use super::source::Source;
use super::suspension::{CAPPED_ITERATION_COST, CAPPED_SPARE_ITERATIONS, WORKGROUP_BYTES};
use crate::DeviceInfo;

/// What becomes of a kernel's long loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Loops {
    #[default]
    RunWhole,
    /// Tests can give an amount of `fuel`. If it `follows_suspendable` kernels, it skips its work when one of those has
    /// stalled the job.
    Suspend { fuel: Option<u32>, follows_suspendable: bool },
}

/// What a kernel has on a device, of all that suspending takes.
pub(super) struct Means {
    pub target: Target,
    pub has_room_for_pool: bool,
    can_save_values: bool,
    /// Whether invocations past a count are kept from running.
    counts: bool,
}

impl Means {
    pub fn new(
        module: &Module,
        device: &DeviceInfo,
        has_spare_binding: bool,
        can_save_values: bool,
        counts: bool,
    ) -> Self {
        let shared_bytes =
            bytes(module, globals_in(module, AddressSpace::WorkGroup)) + u64::from(WORKGROUP_BYTES);
        let target = Target {
            iteration_cost: if device.may_cap_loops() { CAPPED_ITERATION_COST } else { 0 },
            needs_uniform_conditions: device.may_use_fxc(),
        };
        let has_room_for_pool = has_spare_binding && shared_bytes <= device.limits.workgroup_bytes.into();
        Self { target, has_room_for_pool, can_save_values, counts }
    }

    /// Returns whether some loop can be suspended, and whether some long one cannot. It logs why not.
    pub fn judge(&self, source: &Source, module: &Module, info: &ModuleInfo) -> (bool, bool) {
        let outline = Outline::new(module, info, self.target);
        let obstacle = match () {
            () if !outline.has_long_loops() => return (false, false),
            () if !self.has_room_for_pool => {
                "the device has no storage binding or no workgroup memory left for that"
            }
            () if !self.can_save_values => "the kernel uses f64 on a device without 64-bit integers",
            () if self.counts && outline.is_collective() => {
                "the kernel has subgroup operations, and its grid is a count"
            }
            () => {
                for &span in &outline.unsuspended {
                    log::info!("{}:{}: this loop cannot be suspended", source.name, source.text.line(span));
                }
                return (outline.can_suspend(), !outline.unsuspended.is_empty());
            }
        };
        log::warn!("{}: no loop can be suspended, as {obstacle}", source.name);
        (false, true)
    }
}

/// Whether fuel keeps an invocation under old lavapipe's cap on iterations, with those that copy its frame.
pub(super) fn stays_under_the_cap(module: &Module, outline: &Outline) -> bool {
    let functions =
        module.functions.iter().map(|(_, function)| function).chain([&module.entry_points[0].function]);
    let locals = functions.flat_map(|function| function.local_variables.iter().map(|(_, local)| local.ty));
    let globals =
        globals_in(module, AddressSpace::Private).chain(globals_in(module, AddressSpace::WorkGroup));
    let copied_words = bytes(module, locals.chain(globals)) / 4;
    outline.unsuspended.is_empty() && outline.fixed_iterations() + copied_words <= CAPPED_SPARE_ITERATIONS
}

fn globals_in(module: &Module, space: AddressSpace) -> impl Iterator<Item = Handle<Type>> {
    module
        .global_variables
        .iter()
        .filter(move |(_, global)| global.space == space)
        .map(|(_, global)| global.ty)
}

/// Each variable is counted as if it were padded to 16 bytes.
fn bytes(module: &Module, types: impl Iterator<Item = Handle<Type>>) -> u64 {
    types.map(|ty| u64::from(module.types[ty].inner.size(module.to_ctx())).next_multiple_of(16)).sum()
}
