//! The memory for the own buffers of a job whose input an engine may cache.

use crate::Result;
use crate::plan::PlanContext;

/// Less than this would cut a job into uselessly small pieces.
const LEAST_BYTES: u64 = 512 << 10;
/// The most that a job asks for again after the device has run out.
const RETRY_BYTES: u64 = 1 << 30;

/// It is only set once the device has refused a plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Allowance(Option<u64>);

impl Allowance {
    /// It takes few different values, so that what was cut to fit it can be used again.
    pub fn bytes(self, context: &PlanContext) -> Result<u64> {
        let mut bytes = self.0.unwrap_or(context.working_memory());
        while !context.make_room(bytes) && bytes > LEAST_BYTES {
            bytes = LEAST_BYTES.max(bytes / 2);
        }
        context.check_room(bytes).map(|()| bytes)
    }

    /// Whether input may stay on the device.
    pub fn caches(self) -> bool {
        self.0.is_none()
    }

    /// Makes it smaller after a refusal, unless it is as small as it gets.
    pub fn shrink(&mut self, context: &PlanContext, job: &str) -> Option<()> {
        let bytes = self.0.map_or(context.working_memory().min(RETRY_BYTES), |bytes| bytes / 4);
        self.0 = Some(Some(bytes).filter(|&bytes| bytes >= LEAST_BYTES)?);
        log::warn!("the device is out of memory, so {job} will use at most {bytes} bytes");
        Some(())
    }
}
