//! Which of a plan's buffers the host can fill or read in place, on a device that shares its memory.

use super::{Plan, Region, Task};

/// A smaller transfer travels with its slice, which is cheaper than mapping.
const LEAST_BYTES: u64 = 256 << 10;
/// wgpu zeroes a new buffer while it maps it for writing, and the scheduler's thread waits for that.
const MOST_WRITTEN_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mapping {
    /// Whether its only upload runs once, before every stage and every other use. A snapshot can be taken only among the stages.
    pub is_written: bool,
    /// Whether its readbacks come after every stage and every other use.
    pub is_read: bool,
}

#[derive(Clone, Copy, Default)]
struct Uses {
    mapping: Mapping,
    has_been_used: bool,
    has_been_read: bool,
}

impl Plan {
    /// One for each buffer, if the plan runs from its first task.
    pub fn mappings(&self) -> Vec<Mapping> {
        let mut all = vec![Uses::default(); self.buffers.len()];
        let computes = |task: &Task| matches!(task, Task::Stage(_) | Task::Repeat(_));
        let last_computing = self.tasks.iter().rposition(computes);
        let start = |(at, task): (usize, &Task)| match task {
            Task::Repeat(repeat) => Some(repeat.start),
            _ => computes(task).then_some(at),
        };
        let first_computing = self.tasks.iter().enumerate().filter_map(start).min().unwrap_or(usize::MAX);
        for (at, task) in self.tasks.iter().enumerate() {
            for region in regions(task) {
                let Uses { mapping, has_been_used, has_been_read } = &mut all[region.buffer.index()];
                let is_read = matches!(task, Task::Read { .. });
                if matches!(task, Task::Upload { .. }) {
                    let fits = region.offset == 0 && region.bytes > 0;
                    mapping.is_written = !*has_been_used && at < first_computing && fits;
                }
                mapping.is_read =
                    is_read && Some(at) > last_computing && (mapping.is_read || !*has_been_read);
                (*has_been_used, *has_been_read) = (true, *has_been_read || is_read);
            }
        }
        let mapping = |(spec, Uses { mapping, .. }): (&super::BufferSpec, Uses)| {
            let can = spec.resident.is_none() && spec.texture.is_none() && spec.bytes > LEAST_BYTES;
            Mapping {
                is_written: can && mapping.is_written && !spec.is_scratch && spec.bytes <= MOST_WRITTEN_BYTES,
                is_read: can && mapping.is_read,
            }
        };
        self.buffers.iter().zip(all).map(mapping).collect()
    }
}

fn regions(task: &Task) -> impl Iterator<Item = Region> {
    let (bound, other) = match task {
        Task::Stage(stage) => (&stage.bindings[..], stage.grid_source.map(|source| source.region)),
        Task::Copy { from, .. } | Task::Read { from, .. } | Task::Save(from) => (&[][..], Some(*from)),
        Task::Repeat(repeat) => (&[][..], repeat.until.map(|(region, _)| region)),
        _ => (&[][..], None),
    };
    bound.iter().copied().chain(other).chain(task.writes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{PlanBuilder, Restore};

    /// A letter uploads, clears or reads the buffer, or begins or ends a repeat.
    fn mapping(tasks: &str, bytes: u64) -> [bool; 2] {
        let mut plan = PlanBuilder::new("test".into(), 0.0);
        let (buffer, mut start) = (plan.buffer(bytes, Restore::Source), plan.here());
        for task in tasks.chars() {
            match task {
                'u' => plan.upload(buffer, |_| ()),
                'c' => plan.clear(buffer),
                'r' => _ = plan.read(buffer, true),
                '(' => start = plan.here(),
                _ => plan.repeat(start, 2, None),
            }
        }
        let Mapping { is_written, is_read } = plan.finish().0.mappings()[buffer.buffer.index()];
        [is_written, is_read]
    }

    #[test]
    fn a_buffer_is_mapped_only_while_the_device_has_no_use_for_it() {
        for (tasks, expected) in [
            ("ucrr", [true, true]),
            ("u(c)r", [true, true]),
            ("cur", [false, true]),
            ("ucur", [false, true]),
            ("urc", [true, false]),
            ("urcr", [true, false]),
            ("(ur)", [false, false]),
        ] {
            assert_eq!(mapping(tasks, 1 << 20), expected, "{tasks}");
        }
        assert_eq!([mapping("ur", 1 << 10), mapping("ur", 1 << 30)], [[false; 2], [false, true]]);
    }
}
