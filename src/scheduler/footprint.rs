//! What a plan needs of a device, which decides when it may start and whether it may share a submission.

use super::device::SMALL_BYTES;
use super::restore_points::RestorePoints;
use super::slice::SMALL_TOTAL;
use super::uploads::{CHUNKS_AHEAD, chunk_bytes};
use crate::plan::{BufferSpec, Plan, ResidentKind, ResidentUse, Task};

/// A buffer that stays on the device, as one job uses it.
pub(super) struct Used {
    pub id: u64,
    pub writes: bool,
    /// Whether it is a cached copy, which may make way for another between two plans.
    pub is_cached: bool,
    /// What it counts against the limit, which the application's own do not.
    pub bytes: u64,
}

pub(super) struct Footprint {
    pub residents: Vec<Used>,
    pub temporary_bytes: u64,
    /// The staging memory that the job claimed when it was admitted.
    pub claimed_staging: u64,
    /// The bytes that the plan and its snapshots move, and the most of them that it holds at once.
    pub moved_bytes: u64,
    staging_limit: u64,
    /// Set if it may be one slice that shares a submission, to the bytes that it would move there.
    pub small_bytes: Option<u64>,
}

impl Footprint {
    pub fn new(plan: &Plan, points: &RestorePoints, memory_limit: u64) -> Self {
        let used = |(_, spec, own): (_, &BufferSpec, &ResidentUse)| Used {
            id: own.id,
            writes: spec.is_written || own.is_state,
            is_cached: own.cached_from.is_some(),
            bytes: if own.kind == ResidentKind::Application { 0 } else { spec.bytes },
        };
        // Nothing says what is in an application's bind group. So a job with one keeps its order with all that use anything
        // of the application's, by way of an id that no buffer has.
        let any_lent = Used {
            id: 0,
            is_cached: false,
            writes: plan.programs.iter().any(|program| !program.app_groups.is_empty()),
            bytes: 0,
        };
        let recurs =
            plan.periodic_reads.is_some() || plan.tasks.iter().any(|task| matches!(task, Task::Repeat(_)));
        let (moved, saved) =
            (plan.moved_bytes(), points.buffers.iter().map(|&buffer| plan.buffer(buffer).bytes));
        Self {
            residents: plan
                .residents()
                .map(used)
                .chain(plan.application_buffers().next().map(|_| any_lent))
                .collect(),
            temporary_bytes: plan.temporary_bytes(),
            claimed_staging: 0,
            moved_bytes: if recurs { u64::MAX } else { moved + saved.sum::<u64>() },
            staging_limit: 2 * CHUNKS_AHEAD * chunk_bytes(memory_limit, moved),
            small_bytes: small_bytes(plan),
        }
    }

    /// The most staging memory that it can hold, if it must also fill so many bytes of buffers that stay on the device.
    pub fn staging_with(&self, filling: u64) -> u64 {
        self.moved_bytes.saturating_add(filling).min(self.staging_limit)
    }

    pub fn written(&self) -> impl Iterator<Item = u64> {
        self.residents.iter().filter(|used| used.writes).map(|used| used.id)
    }

    /// Whether the two jobs must run in the order in which they were started.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let clash =
            |own: &Used| other.residents.iter().any(|used| used.id == own.id && (used.writes || own.writes));
        self.residents.iter().any(clash)
    }
}

/// The bytes that a plan moves, if it is short and nothing in it can fail but the device.
fn small_bytes(plan: &Plan) -> Option<u64> {
    const MOST_TASKS: usize = 16;
    let is_small = |task: &Task| match task {
        Task::Stage(stage) => {
            stage.grid_source.is_none() && stage.steps <= stage.max_steps && !stage.program.may_be_cut_short
        }
        Task::Repeat(_) => false,
        transfer => transfer.bytes() <= SMALL_BYTES && plan.draws(transfer) == 0,
    };
    // A submission's readbacks come back in the order of its jobs only if each job's follow its stages.
    let mut after_read = plan.tasks.iter().skip_while(|task| !matches!(task, Task::Read { .. }));
    let reads_early = plan.sends_restore_points
        || plan.periodic_reads.is_some()
        || after_read.any(|task| matches!(task, Task::Stage(_)));
    let is_plain =
        plan.tasks.len() <= MOST_TASKS && !reads_early && plan.application_buffers().next().is_none();
    (is_plain && plan.tasks.iter().all(is_small))
        .then(|| plan.tasks.iter().map(Task::bytes).sum())
        .filter(|&bytes| bytes <= SMALL_TOTAL)
}
