//! A state that the host knows, and the transfers that put a device back in it.

use std::collections::HashSet;

use super::{BufferSpec, Bytes, Cursor, Plan, Restore, Task};

/// A place in a plan, with all that is needed to go on from there.
#[derive(Clone, Default)]
pub(crate) struct RestorePoint {
    pub cursor: Cursor,
    /// Snapshots, by buffer.
    pub saved: Vec<(usize, Bytes)>,
}

impl RestorePoint {
    pub fn saved(&self, buffer: usize) -> Option<&Bytes> {
        self.saved.iter().find(|(own, _)| *own == buffer).map(|(_, bytes)| bytes)
    }
}

impl Plan {
    /// Whether any task may change each buffer.
    pub fn written(&self) -> Vec<bool> {
        let mut written = vec![false; self.buffers.len()];
        self.tasks.iter().flat_map(Task::writes).for_each(|region| written[region.buffer] = true);
        written
    }

    /// Whether it changes a buffer of the application's own, and so can never go back.
    pub fn writes_foreign(&self) -> bool {
        self.buffers.iter().any(BufferSpec::is_foreign)
            && self.tasks.iter().flat_map(Task::writes).any(|region| self.buffers[region.buffer].is_foreign())
    }

    /// The buffers that a restore point must hold. With none, a restore point can follow any final readback.
    pub fn state(&self) -> Vec<usize> {
        let mut by_stages =
            self.tasks.iter().filter(|task| matches!(task, Task::Stage(_))).flat_map(Task::writes);
        if self.writes_foreign()
            || !by_stages.any(|region| self.buffers[region.buffer].restore == Restore::Snapshot)
        {
            return Vec::new();
        }
        let written = self.written();
        (0..self.buffers.len())
            .filter(|&at| written[at] && self.buffers[at].restore != Restore::Source)
            .collect()
    }

    /// The transfers that bring the job's own buffers, and any others that it has saved, to `restore_point`.
    pub fn restore(&self, restore_point: &RestorePoint) -> Vec<Task> {
        let mut seen: HashSet<_> = restore_point.saved.iter().map(|(buffer, _)| *buffer).collect();
        let mut tasks: Vec<_> = restore_point
            .saved
            .iter()
            .map(|(buffer, bytes)| Task::Write { bytes: bytes.clone(), to: self.whole(*buffer) })
            .collect();
        for task in self.tasks[..restore_point.cursor.task].iter().rev() {
            for region in task.writes() {
                let spec = &self.buffers[region.buffer];
                if spec.resident.is_none() && !spec.is_scratch && seen.insert(region.buffer) {
                    tasks.push(if spec.restore == Restore::Source {
                        task.clone()
                    } else {
                        Task::Clear(self.whole(region.buffer))
                    });
                }
            }
        }
        tasks
    }
}
