//! A buffer that one block after another uses.

use super::{BufferId, PlanBuilder, Region, Restore, Upload};

/// It is made at its first use, and grows to the largest.
#[derive(Default)]
pub(crate) struct ReusedBuffer(Option<BufferId>);

impl ReusedBuffer {
    /// Room for stages to write. What they write must be of no more use after the next final readback.
    pub fn scratch(&mut self, plan: &mut PlanBuilder, bytes: usize) -> Region {
        let buffer = *self.0.get_or_insert_with(|| plan.scratch(0).buffer);
        plan.grow(buffer, bytes as u64)
    }

    /// Room for an upload, which stages only read.
    pub fn input(&mut self, plan: &mut PlanBuilder, bytes: usize) -> Region {
        let buffer = *self.0.get_or_insert_with(|| plan.buffer(0, Restore::Source).buffer);
        plan.grow(buffer, bytes as u64)
    }

    /// Uploads so many bytes of a source.
    pub fn upload<'a>(
        &mut self,
        plan: &mut PlanBuilder<'a>,
        bytes: usize,
        source: impl Fn(Upload) + Send + Sync + 'a,
    ) -> Region {
        let to = self.input(plan, bytes);
        plan.upload(to, source);
        to
    }
}
