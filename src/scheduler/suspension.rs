//! The host's part in suspending loops.
//!
//! Dispatches of a kernel with long loops are queued like any others, each with a ticket. If one stalls the job, the GPU skips
//! all that the job has queued behind it, and the host goes back to just after that dispatch. It then sends slices that only
//! resume workgroups, one at a time, until none is unfinished.

use std::ops::Range;
use std::sync::atomic::Ordering;

use crate::kernel::{Control, Program, QUANTA, Suspension, Window};
use crate::plan::{Cursor, FramePool, Stage, Unfinished};

/// The budget that a kernel's `slice_fuel` is for. Another budget gets fuel in proportion.
const FUEL_SECONDS: f64 = 0.012;
/// The most dispatches that resume the same workgroups in one slice.
const MAX_RESUMES: u64 = 256;
/// The same while workgroups keep finishing, so that more dispatches might find nothing to do.
const FEW_RESUMES: u64 = 3;

/// A dispatch that could stall its job, and what the host goes back to if it does.
pub(super) struct Ticket {
    pub number: u32,
    pub cursor: Cursor,
    /// The readbacks of its slice that come before it.
    pub reads: usize,
}

/// What a slice holds of kernels with long loops.
pub(super) enum Fueled {
    Starts(Vec<Ticket>),
    Resumes,
}

/// The window of a stage that binds the pool, for a dispatch in which so many workgroups are `active`. The dispatch
/// stops itself after about twice so many `seconds`.
pub(super) fn fueled_window(
    window: Window,
    stage: &Stage,
    pool: &FramePool,
    active: u32,
    seconds: f64,
) -> Window {
    let Some(suspension) = &stage.program.suspension else { return window };
    let total = seconds / FUEL_SECONDS
        * suspension.slice_fuel.load(Ordering::Relaxed) as f64
        * f64::from(active.clamp(1, suspension.side_by_side));
    Window {
        fuel: suspension.fuel,
        quantum: (total / f64::from(QUANTA)).clamp(1.0, f64::from(1 << 30)) as u32,
        slot_mask: stage.slots - 1,
        frames_at: pool.slots,
        frame_words: suspension.frame_words,
        ..window
    }
}

/// How many dispatches of the `unfinished` workgroups take about twice so many `seconds`.
pub(super) fn resumes(suspension: &Suspension, unfinished: &Unfinished, seconds: f64) -> u64 {
    let (active, most) = (unfinished.count, if unfinished.is_stuck { MAX_RESUMES } else { FEW_RESUMES });
    let each = f64::from(suspension.fuel) * (f64::from(active) / f64::from(suspension.side_by_side)).max(1.0);
    ((seconds / FUEL_SECONDS * suspension.slice_fuel.load(Ordering::Relaxed) as f64 / each).ceil() as u64)
        .clamp(1, most)
}

/// Corrects the fuel for a slice of each of these kernels, after one that used a `fraction` of it in a `multiple` of the budget.
pub(super) fn adjust_fuel<'p>(programs: impl Iterator<Item = &'p Program>, fraction: f64, multiple: f64) {
    let factor = match 2.0 / multiple {
        // Its time was that of something else.
        _ if fraction < 1.0 / 64.0 => return,
        ..8.0 => (fraction * 2.0 / multiple).clamp(1.0 / 16.0, 4.0),
        _ => (fraction * 8.0).clamp(1.0, 4.0),
    };
    for Suspension { slice_fuel, fuel, .. } in programs.filter_map(|program| program.suspension.as_ref()) {
        let least = f64::from((2 * fuel).max(2 * QUANTA));
        slice_fuel.store(
            (slice_fuel.load(Ordering::Relaxed) as f64 * factor).clamp(least, 1e15) as u64,
            Ordering::Relaxed,
        );
    }
}

/// Takes in what a dispatch has left unfinished. Returns whether anything is left.
pub(super) fn narrow(unfinished: &mut Unfinished, control: &Control) -> bool {
    let Range { end, .. } = unfinished.started;
    unfinished.is_stuck = control.unfinished >= unfinished.count;
    (unfinished.count, unfinished.slices) = (control.unfinished, unfinished.slices + 1);
    (unfinished.started.start, unfinished.last) =
        if control.unfinished == 0 { (end, end) } else { (!control.not_first, control.end) };
    control.unfinished > 0 || end < unfinished.end
}
