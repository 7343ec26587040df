//! The host's side of `shaders/common/suspend.wgsl`: how much fuel a kernel gets, and what its dispatches report.

use std::sync::atomic::AtomicU64;

use bytemuck::{Pod, Zeroable};

use crate::{DeviceInfo, DeviceKind};

/// A slice stops itself once its workgroups have used this many quanta of fuel.
pub(crate) const QUANTA: u32 = 4096;
/// In place of a ticket, says that a dispatch resumes the workgroups which another has left unfinished.
pub(crate) const RESUMING: u32 = 0;
/// The workgroup memory that the library takes.
pub(super) const WORKGROUP_BYTES: u32 = 48;

/// Old lavapipe ends all of an invocation's loops after 65,535 iterations. Up to 16 lanes share that count, so each lane's
/// fuel must last for no more than a sixteenth of it.
pub(super) const CAPPED_ITERATION_COST: u64 = 32;
const CAPPED_FUEL: u32 = 3000 * CAPPED_ITERATION_COST as u32;
/// The most iterations of short loops and of the loops that copy a frame, together, that fit beside those.
pub(super) const CAPPED_SPARE_ITERATIONS: u64 = 1000;

/// The first words of a pool of frames.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Control {
    /// The ticket of the dispatch that has stalled the job, or 0.
    pub stalled_at: u32,
    _unused: [u32; 3],
    /// The rest is about one slice.
    pub spent: u32,
    pub unfinished: u32,
    pub not_first: u32,
    pub end: u32,
    pub suspensions: u32,
    _padding: [u32; 7],
}

/// What the host must know of a kernel whose loops can be suspended.
pub(crate) struct Suspension {
    pub frame_words: u32,
    /// What an invocation may use in one dispatch. It lasts a millisecond or two on a full device.
    pub fuel: u32,
    /// About how many workgroups run side by side without slowing each other.
    pub side_by_side: u32,
    /// The fuel that so many workgroups may each use in a slice. The scheduler keeps it at twice what fits in the usual budget.
    pub slice_fuel: AtomicU64,
    /// Whether a workgroup may wait for an earlier one, so that they must start in plain order.
    pub may_wait: bool,
    /// Whether a workgroup that has nothing to do takes about as long as a short one. Old lavapipe runs both sides of every branch.
    pub is_slow_to_skip: bool,
}

impl Suspension {
    /// Tests can give an amount of `fuel`.
    pub(super) fn new(
        device: &DeviceInfo,
        invocations: u32,
        frame_words: u32,
        may_wait: bool,
        fuel: Option<u32>,
    ) -> Self {
        let (usual, side_by_side, dispatches) = match device.kind {
            DeviceKind::Software => ((16 << 20) / invocations.max(32), crate::util::cores() as u32, 8),
            DeviceKind::Discrete => (400_000, (32 << 10) / invocations.max(32), 32),
            _ => (200_000, (4 << 10) / invocations.max(32), 16),
        };
        let usual = if device.may_cap_loops() { usual.min(CAPPED_FUEL) } else { usual };
        let slice_fuel = AtomicU64::new(u64::from(usual) * dispatches);
        Self {
            frame_words,
            fuel: fuel.unwrap_or(usual).clamp(1, usual),
            side_by_side,
            slice_fuel,
            may_wait,
            is_slow_to_skip: device.kind == DeviceKind::Software,
        }
    }

    pub fn frame_bytes(&self) -> u64 {
        4 * u64::from(self.frame_words)
    }
}
