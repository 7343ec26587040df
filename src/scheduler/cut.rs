//! Walks a job's plan, and fills a slice with what comes next.

use std::sync::Arc;

use super::attempt::{Attempt, AwaitedRead, Snapshot};
use super::device::{Command, Device, SMALL_BYTES};
use super::restore_points::RestorePoints;
use super::slice::{Recipient, Slice, Transfer};
use super::uploads::CHUNKS_AHEAD;
use crate::Result;
use crate::channel::{Delivery, JobChannel};
use crate::plan::{Region, Repeat, Stage, Staging, Task};
use crate::splitter::{Load, Splitter};

/// A stage is short if this many of it fit in a slice.
const SHORT_STAGE: u64 = 4;

/// One slice of one job, as it is cut. Each `add` says whether it got to the end of its task.
pub(super) struct Cutter<'a, D: Device> {
    pub attempt: &'a mut Attempt<D>,
    pub device: &'a mut D,
    pub splitter: &'a mut Splitter,
    pub restore_points: &'a RestorePoints,
    /// `None` for a logged job that is run again.
    pub driver: Option<&'a JobChannel>,
    pub slice: Slice<D>,
}

impl<D: Device> Cutter<'_, D> {
    /// The slice is empty if the job is waiting for something. `final_saves` gives the transfers that follow the
    /// plan's last task. Without it, only the extra transfers are cut, and no task.
    pub fn cut(mut self, final_saves: Option<&dyn Fn() -> Vec<Task>>) -> Result<Slice<D>> {
        self.ask_for_uploads()?;
        // A job that is not sliced must have all its uploads in its one submission.
        let is_ready = self.attempt.uploads.is_caught_up() || !self.splitter.is_off();
        if is_ready
            && self.add_extra_transfers()?
            && let Some(final_saves) = final_saves
            && self.add_tasks()?
            && !std::mem::replace(&mut self.attempt.is_ending, true)
        {
            self.attempt.extra_transfers.extend(final_saves().into_iter().map(|task| (task, 0)));
            self.add_extra_transfers()?;
        }
        self.slice.contents.fraction = self.attempt.fraction();
        Ok(self.slice)
    }

    fn ask_for_uploads(&mut self) -> Result<()> {
        let Attempt { id, plan, uploads, .. } = &mut *self.attempt;
        uploads.ask(self.device, self.splitter, (*id, plan), self.driver)
    }

    /// The bytes of the task at the cursor that were handed over before a recovery.
    fn delivered_of(&self, task: &Task) -> u64 {
        match (task, self.restore_points.delivered) {
            (Task::Read { is_final: true, from, .. }, (at, _)) if self.attempt.cursor.task < at => from.bytes,
            (Task::Read { is_final: true, .. }, (at, offset)) if self.attempt.cursor.task == at => offset,
            _ => 0,
        }
    }

    fn add_extra_transfers(&mut self) -> Result<bool> {
        while let Some((task, mut offset)) = self.attempt.extra_transfers.pop_front() {
            if !self.add_transfer(&task, &mut offset)? {
                self.attempt.extra_transfers.push_front((task, offset));
                return Ok(false);
            }
        }
        // A snapshot ends its slice, so that what comes back with the slice is that snapshot alone.
        if self.attempt.snapshot == Snapshot::Queued {
            self.attempt.snapshot = Snapshot::InFlight;
            self.slice.contents.restore_point = Some(self.attempt.cursor.clone());
            return Ok(false);
        }
        Ok(true)
    }

    fn add_tasks(&mut self) -> Result<bool> {
        let plan = Arc::clone(&self.attempt.plan);
        while let Some(task) = plan.tasks.get(self.attempt.cursor.task) {
            let (next, round) = (self.attempt.cursor.task + 1, self.attempt.cursor.round);
            let onward = match task {
                Task::Stage(stage) => self.add_stage(stage)?.then_some((next, round)),
                Task::Repeat(repeat) => self
                    .end_round(repeat)
                    .map(|again| if again { (repeat.start, round + 1) } else { (next, 0) }),
                transfer => {
                    let mut offset = self.attempt.cursor.offset.max(self.delivered_of(transfer));
                    let whole = self.add_transfer(transfer, &mut offset)?;
                    let cursor = &mut self.attempt.cursor;
                    cursor.done += if plan.has_stages() { 0.0 } else { (offset - cursor.offset) as f64 };
                    cursor.offset = offset;
                    whole.then_some((next, round))
                }
            };
            let Some((next, round)) = onward else { return Ok(false) };
            let after_result = matches!(task, Task::Read { is_final: true, .. });
            self.attempt.cursor.go_to(next, round);
            if let Task::Repeat(_) = task {
                self.attempt.uploads.want(plan.tasks[next..].iter());
                self.ask_for_uploads()?;
            }
            if after_result && !self.restore_points.needs_snapshots() {
                self.slice.contents.restore_point = Some(self.attempt.cursor.clone());
            }
        }
        Ok(true)
    }

    /// Whether another round follows, once that is known.
    fn end_round(&mut self, repeat: &Repeat) -> Option<bool> {
        let rounds = self.attempt.cursor.round + 1;
        let Some((region, test)) = repeat.until else {
            return Some(rounds < repeat.rounds);
        };
        let AwaitedRead::Tested { stop } = self.attempt.awaited else {
            self.ask(region, Recipient::Test { test, rounds });
            return None;
        };
        self.attempt.awaited = AwaitedRead::None;
        if stop {
            let body =
                self.attempt.plan.tasks[repeat.start..self.attempt.cursor.task].iter().map(Task::weight);
            self.attempt.cursor.done += body.sum::<f64>() * (repeat.rounds - rounds) as f64;
            self.attempt.cursor.stopped.push((self.attempt.cursor.task, rounds));
        }
        Some(!stop && rounds < repeat.rounds)
    }

    /// Reads a small value that the job cannot go on without.
    fn ask(&mut self, region: Region, recipient: Recipient) {
        if self.attempt.awaited == AwaitedRead::None
            && self.slice.admit(self.splitter, Transfer::Read, region.bytes, false).is_some()
        {
            self.slice.read(self.attempt.span(region), recipient);
            self.attempt.awaited = AwaitedRead::Sent;
        }
    }

    fn add_stage(&mut self, stage: &Stage) -> Result<bool> {
        match (stage.grid_source, self.attempt.cursor.grid) {
            (None, _) => self.add_dispatches(stage),
            (Some(_), Some(grid)) => self.add_dispatches(&stage.on_grid(grid)?),
            (Some(source), None) => {
                self.ask(source.region, Recipient::Grid);
                Ok(false)
            }
        }
    }

    fn add_dispatches(&mut self, stage: &Stage) -> Result<bool> {
        let extent = stage.extent();
        // New data can change what a user's loops cost.
        let may_differ = !stage.work.even
            && stage.program.has_loops
            && (stage.steps > 1 || extent.workgroups > stage.wave / 8);
        if may_differ && self.attempt.tried.insert(stage.work) {
            self.splitter.doubt(stage.work, extent.units());
        }
        loop {
            let (room, empty) = (self.slice.room(self.splitter, stage), self.slice.contents.load.is_empty());
            // A short stage waits for the next slice, where it needs neither cutting nor scattering.
            let units = extent.units();
            if !empty
                && room < units
                && units <= self.splitter.room(&Load::default(), stage.work) / SHORT_STAGE
            {
                return Ok(self.attempt.cursor.sweep.is_done(&extent));
            }
            let Some(patch) = self.attempt.cursor.sweep.cut(&extent, room, empty) else {
                return Ok(self.attempt.cursor.sweep.is_done(&extent));
            };
            self.slice.dispatch(self.splitter, stage, &self.attempt.bind(stage, self.device)?, &patch);
            self.attempt.cursor.done += stage.weight * patch.units() as f64 / extent.units() as f64;
        }
    }

    /// Adds what fits of a transfer from `offset` on, and moves that along.
    fn add_transfer(&mut self, task: &Task, offset: &mut u64) -> Result<bool> {
        while *offset < task.bytes() {
            let Some(bytes) = self.admit(task, task.bytes() - *offset) else {
                return Ok(false);
            };
            let span = |attempt: &Attempt<D>, region: &Region| attempt.span(region.part(*offset, bytes));
            match task {
                Task::Upload { to, .. } => {
                    self.slice.contents.upload_bytes += bytes;
                    let from = self.attempt.uploads.take().expect("the chunk was ready");
                    self.slice.push(Command::Upload { from, to: span(self.attempt, to) });
                }
                Task::UploadBytes { bytes: from, to } if bytes <= SMALL_BYTES => {
                    self.slice.push(Command::Write {
                        from: Arc::clone(from),
                        offset: *offset,
                        to: span(self.attempt, to),
                    });
                }
                Task::UploadBytes { bytes: source, to } => {
                    self.attempt.uploads.held_bytes += bytes;
                    self.slice.contents.upload_bytes += bytes;
                    let mut from = self.device.staging(bytes)?;
                    from.copy_to(0, (**source).as_ref(), *offset as usize, bytes as usize);
                    self.slice.push(Command::Upload { from, to: span(self.attempt, to) });
                }
                Task::Clear(region) => self.slice.push(Command::Clear(span(self.attempt, region))),
                Task::Copy { from, to } => self
                    .slice
                    .push(Command::Copy { from: span(self.attempt, from), to: span(self.attempt, to) }),
                Task::Save(region) => {
                    self.attempt.reading_bytes += bytes;
                    self.slice.read(span(self.attempt, region), Recipient::Save(region.buffer));
                }
                &Task::Read { from, readback, is_final } => {
                    let delivery = Delivery { readback, offset: *offset, fraction: self.attempt.fraction() };
                    self.attempt.reading_bytes += bytes;
                    let final_task = is_final.then_some(self.attempt.cursor.task);
                    self.slice.read(span(self.attempt, &from), Recipient::Driver { delivery, final_task });
                }
                Task::Stage(_) | Task::Repeat(_) => unreachable!("only a transfer has bytes"),
            }
            *offset += bytes;
        }
        Ok(true)
    }

    /// How many of the `left` bytes of a transfer can go into the slice now.
    fn admit(&mut self, task: &Task, left: u64) -> Option<u64> {
        let chunk = left.min(self.attempt.uploads.chunk_bytes);
        match task {
            Task::Upload { .. } => {
                self.slice.admit(self.splitter, Transfer::Upload, self.attempt.uploads.ready()?, false)
            }
            Task::UploadBytes { .. }
                if chunk > SMALL_BYTES
                    && self.slice.contents.upload_bytes >= CHUNKS_AHEAD / 2 * chunk
                    && !self.splitter.is_off() =>
            {
                None
            }
            Task::UploadBytes { .. } => self.slice.admit(self.splitter, Transfer::Upload, chunk, true),
            Task::Read { .. } | Task::Save(_)
                if self.attempt.is_backed_up(chunk) && !self.splitter.is_off() =>
            {
                None
            }
            Task::Read { .. } | Task::Save(_) => self.slice.admit(self.splitter, Transfer::Read, chunk, true),
            _ => self.slice.admit(self.splitter, Transfer::Within, left, true),
        }
    }
}
