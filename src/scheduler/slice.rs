//! One submission as it is filled: what may share it, and what it must prove.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::device::{
    Command, CommandTo, Device, MAX_PASSES, MAX_WINDOWS, SMALL_BYTES, Span, Submission, SubmissionTo,
};
use super::suspension::Fueled;
use crate::channel::Delivery;
use crate::kernel::{COUNTERS, Program, ROW, WHOLE, Window};
use crate::plan::{BufferId, Cursor, Stage, TestId};
use crate::splitter::{Load, Patch, Splitter, Work};

/// The most small transfers in a slice, each counted as at least `COMMAND_BYTES`.
pub(super) const SMALL_TOTAL: u64 = 1 << 20;
const COMMAND_BYTES: u64 = 4 << 10;
/// Transfers are cut at multiples of this.
const GRAIN: u64 = 64 << 10;
/// A run of tiny stages is cut here, so that the GPU starts on it while the rest is recorded.
const MAX_DISPATCHES: usize = 1024;
/// Every device allows this many workgroups in each dimension of a dispatch.
const MAX_DISPATCH_SIDE: u32 = 65_535;

#[derive(Clone, Copy)]
pub(super) enum Transfer {
    Upload,
    Within,
    Read,
}

impl Transfer {
    fn work(self) -> Work {
        Work { first: 1 << 20, ..Work::new(self as u64, true) }
    }

    /// The most bytes of it in a slice that holds nothing yet.
    pub fn most(self, splitter: &Splitter, empty: &Load) -> u64 {
        (splitter.room(empty, self.work()) / GRAIN).max(1) * GRAIN
    }
}

/// Whom a readback is for.
#[derive(Clone, Copy)]
pub(super) enum Recipient {
    /// The job's driver. If the readback is final, this has the task that reads it.
    Driver { delivery: Delivery, final_task: Option<usize> },
    /// The scheduler's own copy of a buffer.
    Save(BufferId),
    /// The operation's test, after so many rounds.
    Test { test: TestId, rounds: u64 },
    /// The stage that is waiting for its grid.
    Grid,
    /// The attempt, which learns from the pool's control words whether its job has stalled.
    Control,
}

/// What a slice holds, kept while it is in flight.
#[derive(Default)]
pub(super) struct SliceContents {
    /// The attempt that it is a part of.
    pub attempt: u64,
    /// How often that attempt had stalled when it was cut. A slice from before the last time has done nothing.
    pub stalls: u64,
    pub fueled: Option<Fueled>,
    /// The part of the budget that it may take.
    pub share: f64,
    pub load: Load,
    pub programs: Vec<Arc<Program>>,
    pub workgroups: u64,
    pub invocations: u64,
    /// Each readback, with its size.
    pub reads: Vec<(Recipient, u64)>,
    /// The staging memory that its uploads hold.
    pub upload_bytes: u64,
    /// The share of its job that is done with it.
    pub fraction: f64,
    /// Where the job can go back to, once this is proved.
    pub restore_point: Option<Cursor>,
}

pub(super) struct Slice<D: Device> {
    commands: Vec<CommandTo<D>>,
    windows: Vec<Window>,
    window_places: FxHashMap<Window, usize>,
    small_bytes: u64,
    dispatches: usize,
    passes: usize,
    pub contents: SliceContents,
}

impl<D: Device> Slice<D> {
    /// It will take up to a `share` of the budget.
    pub fn new(attempt: u64, share: f64) -> Self {
        let (windows, window_places) = Default::default();
        Self {
            commands: Vec::with_capacity(8),
            windows,
            window_places,
            small_bytes: 0,
            dispatches: 0,
            passes: 0,
            contents: SliceContents { attempt, share, load: Load::within(share), ..SliceContents::default() },
        }
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn windows(&self) -> usize {
        self.windows.len()
    }

    /// Makes room for a transfer of `bytes`, or for a start of it if it is `divisible`. Returns how much.
    pub fn admit(
        &mut self,
        splitter: &Splitter,
        transfer: Transfer,
        bytes: u64,
        divisible: bool,
    ) -> Option<u64> {
        if splitter.is_off() {
            return Some(bytes);
        }
        if bytes <= SMALL_BYTES {
            self.small_bytes += bytes.max(COMMAND_BYTES);
            return (self.small_bytes <= SMALL_TOTAL).then_some(bytes);
        }
        // Timestamps cover the compute pass alone, so a transfer worth timing keeps out of its slice.
        if self.dispatches > 0 {
            return None;
        }
        let load = &mut self.contents.load;
        let room = match (load.is_empty(), divisible) {
            (true, true) => transfer.most(splitter, load),
            (true, false) => bytes,
            (false, _) => splitter.room(load, transfer.work()),
        };
        // Only a slice's first transfer is cut.
        let bytes =
            if load.is_empty() { bytes.min(room) } else { Some(bytes).filter(|&bytes| bytes <= room)? };
        splitter.add(load, transfer.work(), bytes);
        Some(bytes)
    }

    /// Makes room for the render passes of a transfer. Says whether there is any.
    pub fn admit_draws(&mut self, draws: u64) -> bool {
        self.passes += draws as usize;
        self.passes <= MAX_PASSES / 2
    }

    pub fn push(&mut self, transfer: CommandTo<D>) {
        self.commands.push(transfer);
    }

    /// Adds a transfer that comes before all else.
    pub fn push_first(&mut self, transfer: CommandTo<D>) {
        self.commands.insert(0, transfer);
    }

    pub fn read(&mut self, from: Span<D::Buffer>, recipient: Recipient) {
        self.contents.reads.push((recipient, from.bytes));
        self.commands.push(Command::Read(from));
    }

    pub fn map(&mut self, from: Span<D::Buffer>, recipient: Recipient) {
        self.contents.reads.push((recipient, from.bytes));
        self.commands.push(Command::Map(from));
    }

    fn is_in_pass(&self) -> bool {
        matches!(self.commands.last(), Some(Command::Dispatch { .. }))
    }

    /// How many units of `stage` fit.
    pub fn room(&self, splitter: &Splitter, stage: &Stage) -> u64 {
        let open = if self.dispatches == 0 { self.contents.load.is_empty() } else { self.is_in_pass() };
        let allowed = if splitter.is_off() {
            self.passes < MAX_PASSES
        } else {
            open && self.dispatches < MAX_DISPATCHES
        };
        if !allowed || self.windows.len() + 2 > MAX_WINDOWS {
            return 0;
        }
        let dispatches = (MAX_WINDOWS - 1 - self.windows.len()) as u64;
        let most = stage.max_workgroups().map_or(u64::MAX, |most| dispatches * u64::from(most));
        splitter.room(&self.contents.load, stage.work).min(most)
    }

    /// `window` has the order of the workgroups, and whatever else is particular to this dispatch.
    pub fn dispatch(
        &mut self,
        splitter: &Splitter,
        stage: &Stage,
        bound: &D::Bound,
        patch: &Patch,
        mut window: Window,
    ) {
        self.passes += usize::from(!self.is_in_pass());
        let count = patch.workgroups.len() as u32;
        let whole = count == window.workgroups() && !window.is_scattered();
        (window.step_begin, window.step_end) = (patch.steps.start, patch.steps.end);
        let programs = &mut self.contents.programs;
        window.kernel =
            programs.iter().position(|program| program.id == stage.program.id).unwrap_or_else(|| {
                programs.push(Arc::clone(&stage.program));
                programs.len() - 1
            }) as u32;
        let (start, rows) =
            (patch.workgroups.start, if count <= MAX_DISPATCH_SIDE { 0 } else { count / ROW });
        // Workgroups pick their counter by x, so a narrow grid is reshaped too.
        let fits = window.extent.iter().all(|&side| side <= MAX_DISPATCH_SIDE);
        let parts = if whole && fits && window.extent[0] >= count.min(COUNTERS as u32) {
            [(WHOLE, window.extent), (0, [0; 3])]
        } else {
            [(start, [ROW, rows, 1]), (start + rows * ROW, [count - rows * ROW, 1, 1])]
        };
        for (first, size) in parts {
            if !size.contains(&0) {
                window.first = first;
                let window = *self.window_places.entry(window).or_insert_with(|| {
                    self.windows.push(window);
                    self.windows.len() - 1
                });
                self.commands.push(Command::Dispatch { bound: bound.clone(), window, size });
                self.dispatches += 1;
            }
        }
        let contents = &mut self.contents;
        splitter.add(&mut contents.load, stage.work, patch.units());
        contents.workgroups += u64::from(count);
        contents.invocations +=
            u64::from(count) * u64::from(stage.program.workgroup_size.iter().product::<u32>());
    }

    /// One submission for the slices of jobs that share no buffer which one writes. Their first transfers
    /// come first and their last ones last, so that they have one compute pass between them.
    pub fn seal(slices: Vec<Self>, serial: u64) -> (SubmissionTo<D>, Vec<SliceContents>) {
        let commands = slices.iter().map(|slice| slice.commands.len()).sum();
        let (mut phases, mut windows, mut all_contents) = (
            [commands, slices.len(), slices.len()].map(Vec::with_capacity),
            Vec::new(),
            Vec::with_capacity(slices.len()),
        );
        let jobs = slices.len();
        for (job, slice) in slices.into_iter().enumerate() {
            let is_dispatch = |command: &CommandTo<D>| matches!(command, Command::Dispatch { .. });
            // Readbacks keep the order of their jobs.
            let first = slice.commands.iter().position(|command| {
                is_dispatch(command) || matches!(command, Command::Read(_) | Command::Map(_))
            });
            let (first, last) = (first.unwrap_or(usize::MAX), slice.commands.iter().rposition(is_dispatch));
            for (at, mut command) in slice.commands.into_iter().enumerate() {
                if let Command::Dispatch { window, .. } = &mut command {
                    *window += windows.len();
                }
                phases[if at < first { 0 } else { 1 + usize::from(Some(at) > last) }].push(command);
            }
            windows.extend(slice.windows.into_iter().map(|window| window.of_job(job, jobs)));
            all_contents.push(slice.contents);
        }
        let [mut commands, middle, last] = phases;
        commands.extend(middle.into_iter().chain(last));
        (Submission { serial, echo: serial, commands, windows, is_timed: true }, all_contents)
    }
}

impl SliceContents {
    /// Whether it is one step of one workgroup.
    pub fn is_smallest(&self) -> bool {
        self.workgroups == 1 && self.load.units() == 1
    }

    /// Its work, for a message.
    pub fn describe(&self) -> String {
        let names: Vec<_> = self.programs.iter().map(|program| program.name.as_str()).collect();
        if names.is_empty() { "a transfer".into() } else { format!("kernel {}", names.join(" and ")) }
    }
}
