//! Decides whether a kernel's long loops are suspended on a device.

use naga::valid::ModuleInfo;
use naga::{AddressSpace, Module};

use super::limits::{bytes, globals_in, workgroup_bytes};
use super::passes::{Outline, Target};
use super::suspension::{CAPPED_ITERATION_COST, CAPPED_SPARE_ITERATIONS, WORKGROUP_BYTES};
use super::text::Text;
use crate::DeviceInfo;
use crate::DeviceKind;

/// What becomes of a kernel's long loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Loops {
    #[default]
    RunWhole,
    /// Tests can give an amount of `fuel`. If it `follows_suspendable` kernels, it skips its work when one of those has
    /// stalled the job.
    Suspend { fuel: Option<u32>, follows_suspendable: bool },
}

/// A long loop that cannot always be suspended.
pub(crate) struct Unsuspended {
    pub file: String,
    pub line: u32,
    pub reason: &'static str,
}

/// What a kernel has on a device, of all that suspending takes.
pub(super) struct Means {
    pub target: Target,
    pub has_room_for_pool: bool,
    /// Why none of its loops can be suspended.
    obstacle: Option<&'static str>,
}

impl Means {
    pub fn new(module: &Module, device: &DeviceInfo, has_spare_binding: bool, can_save_values: bool) -> Self {
        let has_spare_memory =
            workgroup_bytes(module) + u64::from(WORKGROUP_BYTES) <= device.limits.workgroup_bytes.into();
        let target = Target {
            iteration_cost: if device.may_cap_loops() { CAPPED_ITERATION_COST } else { 0 },
            needs_uniform_conditions: device.may_use_fxc(),
        };
        let obstacles = [
            (has_spare_binding, "that takes one more storage binding, which some devices do not have"),
            (
                has_spare_memory,
                "that takes 48 more bytes of workgroup memory, which some devices do not have",
            ),
            (can_save_values, "saving an f64 takes 64-bit integers, which some devices do not have"),
        ];
        let obstacle = obstacles.into_iter().find(|(has, _)| !has).map(|(_, reason)| reason);
        Self { target, has_room_for_pool: has_spare_binding && has_spare_memory, obstacle }
    }

    /// On the least device with common limits that can run the kernel at all.
    pub fn at_worst(module: &Module, storage_bindings: usize, uses_f64: bool) -> Self {
        let mut device = DeviceInfo::baseline(DeviceKind::Discrete);
        let usual = u64::from(device.limits.workgroup_bytes);
        device.limits.workgroup_bytes = workgroup_bytes(module).max(1).next_multiple_of(usual) as u32;
        // The proof takes one binding.
        Self::new(module, &device, storage_bindings + 1 != device.limits.storage_bindings as usize, !uses_f64)
    }

    /// Returns whether some loop can be suspended, and the long ones that cannot.
    pub fn judge(&self, text: &Text, module: &Module, info: &ModuleInfo) -> (bool, Vec<Unsuspended>) {
        let outline = Outline::new(module, info, self.target);
        let at = |span, reason| Unsuspended {
            file: text.place(span).file.into(),
            line: text.place(span).line(),
            reason,
        };
        match self.obstacle {
            Some(reason) => (false, outline.long_loops().iter().map(|&span| at(span, reason)).collect()),
            None => (
                outline.can_suspend(),
                outline.unsuspended.iter().map(|&(span, reason)| at(span, reason)).collect(),
            ),
        }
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
