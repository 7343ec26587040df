//! A job's own buffers, where their size is only known once its plan is complete.

use crate::plan::{Plan, Region, Restore, Task};

/// Grows to the largest use that is made of it.
#[derive(Default)]
pub(super) struct Scratch(Option<usize>);

impl Scratch {
    /// For stages to write. What they write must be of no more use after the next final readback.
    pub fn working(&mut self, plan: &mut Plan, bytes: usize) -> Region {
        self.grow(plan, bytes, Restore::Recompute)
    }

    /// Uploads a source.
    pub fn upload(&mut self, plan: &mut Plan, source: usize, bytes: usize) -> Region {
        let to = self.grow(plan, bytes, Restore::Source);
        plan.tasks.push(Task::Upload { source, to });
        to
    }

    fn grow(&mut self, plan: &mut Plan, bytes: usize, restore: Restore) -> Region {
        let buffer = *self.0.get_or_insert_with(|| match restore {
            Restore::Source => plan.buffer(0, restore).buffer,
            _ => plan.scratch(0).buffer,
        });
        let (bytes, spec) = (bytes as u64, &mut plan.buffers[buffer]);
        spec.bytes = spec.bytes.max(bytes);
        Region { buffer, offset: 0, bytes }
    }
}
