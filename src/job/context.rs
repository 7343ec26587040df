//! What an operation may know and use while it makes a plan.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::engine::{Devices, Engine};
use crate::plan::{DeviceContext, PlanBuilder};

/// Less than this would cut a job into uselessly small pieces.
const LEAST_MEMORY: u64 = 512 << 10;

/// Why an operation is asked for a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PlanReason {
    /// The job has come to this device.
    Start,
    /// The last plan has run, and said that it continues.
    Continue,
    /// The device had no memory for the last plan, of which nothing has run.
    OutOfMemory,
    /// The plan's kernels will be compiled, and nothing will run.
    Prepare,
}

/// It dereferences to the device's context.
pub(crate) struct PlanContext<'d> {
    pub(super) device_context: &'d Arc<DeviceContext>,
    /// The engine's devices, and the place of this one among them.
    pub(super) devices: (&'d Arc<Devices>, usize),
    pub reason: PlanReason,
    /// The time that the job's slices have taken so far.
    pub spent: Duration,
    /// Set once the device has run out of memory.
    pub(super) memory_cap: Option<u64>,
    /// The memory that the operation was last told it could use. One that never asks cannot do with less.
    pub(super) allowed: Cell<Option<u64>>,
}

impl Deref for PlanContext<'_> {
    type Target = Arc<DeviceContext>;

    fn deref(&self) -> &Arc<DeviceContext> {
        self.device_context
    }
}

impl PlanContext<'_> {
    /// The most memory for the buffers that are yet to be added to a plan.
    pub fn memory_left(&self, plan: &PlanBuilder) -> Result<u64> {
        self.check_room(LEAST_MEMORY)?;
        let free = self.free_memory().saturating_sub(plan.temporary_bytes());
        Ok(self.allow(self.memory_cap.map_or(free, |cap| cap.min(free)).max(LEAST_MEMORY)))
    }

    /// The same for an operation whose input the device may cache. It takes few different values, so that input which
    /// was cut to fit it can be used again.
    pub fn memory_beside_cache(&self) -> Result<u64> {
        let mut bytes = self.memory_cap.unwrap_or(self.working_memory());
        while !self.make_room(bytes) && bytes > LEAST_MEMORY {
            bytes = LEAST_MEMORY.max(bytes / 2);
        }
        self.check_room(bytes).map(|()| self.allow(bytes))
    }

    fn allow(&self, bytes: u64) -> u64 {
        self.allowed.set(Some(bytes));
        bytes
    }

    /// Whether input may stay on the device for later jobs.
    pub fn may_cache(&self) -> bool {
        self.memory_cap.is_none()
    }

    /// The cap for the next plan, if the device has no room for this one of `bytes`. `None` if there can be no smaller.
    pub(super) fn smaller_cap(&self, bytes: u64) -> Option<u64> {
        let allowed = self.allowed.get().filter(|&allowed| allowed > LEAST_MEMORY)?;
        Some(1 << (allowed / 2).min(2 * bytes).max(LEAST_MEMORY).ilog2())
    }

    /// Whether a kernel has passed its `check` on this device. The first time, this waits for jobs that the check runs.
    pub fn validate_kernel(&self, name: &str, check: impl FnOnce(&Engine) -> Result<bool>) -> Result<bool> {
        let (devices, at) = self.devices;
        self.validation.passes(name, || check(&Engine::validating_on(devices, at)))
    }
}
