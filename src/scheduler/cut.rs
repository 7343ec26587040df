//! Walks a job's plan, and fills a slice with what comes next.

use std::ops::Range;
use std::sync::Arc;

use super::attempt::{Attempt, AwaitedRead, Snapshot};
use super::device::{Command, Device, SMALL_BYTES};
use super::restore_points::{RestorePoints, transfer_seconds};
use super::slice::{Recipient, Slice, Transfer};
use super::suspension::{Fueled, Ticket, fueled_window, resumes};
use super::uploads::CHUNKS_AHEAD;
use crate::channel::{Delivery, JobChannel};
use crate::kernel::{Control, RESUMING, Window};
use crate::plan::{Cursor, ReadbackId, Region, Repeat, Stage, Staging, Task, Unfinished};
use crate::splitter::{Load, Patch, Splitter};
use crate::util::hash;
use crate::{Error, Result};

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
        // What a slice that resumes workgroups should hold depends on how the last one went.
        if self.attempt.cursor.unfinished.is_some() && self.attempt.in_flight > 0 {
            return Ok(self.slice);
        }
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
        (self.slice.contents.fraction, self.slice.contents.stalls) =
            (self.attempt.fraction(), self.attempt.stalls);
        if let Some(pool) = self.attempt.plan.frame_pool.filter(|_| self.slice.contents.fueled.is_some()) {
            let (control, kept) = (pool.control(), std::mem::offset_of!(Control, spent) as u64);
            self.slice
                .push_first(Command::Clear(self.attempt.span(control.part(kept, control.bytes - kept))));
            self.slice.read(self.attempt.span(control), Recipient::Control);
            self.attempt.unconfirmed += 1;
        }
        Ok(self.slice)
    }

    fn ask_for_uploads(&mut self) -> Result<()> {
        let Attempt { id, plan, uploads, bindings, .. } = &mut *self.attempt;
        uploads.ask(self.device, self.splitter, (*id, plan, bindings), self.driver)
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
            if (self.attempt.unconfirmed > 0 || self.slice.contents.fueled.is_some())
                && !self.attempt.can_follow_a_stall(task)
            {
                return Ok(false);
            }
            let onward = match task {
                Task::Stage(stage) => self.add_stage(stage)?.then_some((next, round)),
                Task::Repeat(repeat) => self
                    .end_round(repeat)
                    .map(|again| if again { (repeat.start, round + 1) } else { (next, 0) }),
                transfer => {
                    let mut offset = self.attempt.cursor.offset.max(self.delivered_of(transfer));
                    let whole = match transfer {
                        Task::Upload { to, .. } if self.attempt.bindings.mapping(to.buffer).is_written => {
                            self.take_mapped(*to, &mut offset)?
                        }
                        &Task::Read { from, readback, is_final }
                            if self.attempt.bindings.mapping(from.buffer).is_read =>
                        {
                            self.add_mapped_read((from, readback, is_final), &mut offset)
                        }
                        _ => self.add_transfer(transfer, &mut offset)?,
                    };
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
        if self.attempt.cursor.unfinished.is_some() {
            return self.add_resumes(stage).map(|()| false);
        }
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
            self.attempt.cursor.done += stage.weight * patch.units() as f64 / extent.units() as f64;
            let (bound, most, end) = (
                self.attempt.bindings.bind(stage, self.device)?,
                stage.max_workgroups().unwrap_or(u32::MAX),
                patch.workgroups.end,
            );
            for start in patch.workgroups.clone().step_by(most as usize) {
                let part = Patch {
                    workgroups: start..end.min(start.saturating_add(most)),
                    steps: patch.steps.clone(),
                };
                let window = self.starting_window(stage, &part, end);
                self.slice.dispatch(self.splitter, stage, &bound, &part, window);
            }
        }
    }

    /// The window of a dispatch that starts workgroups. The sweep has passed those up to `end`.
    fn starting_window(&mut self, stage: &Stage, Patch { workgroups, steps }: &Patch, end: u32) -> Window {
        // A dispatch of the whole stage has no order to keep.
        let (count, attempt) = (workgroups.len() as u32, &mut *self.attempt);
        let is_plain = count == stage.window.workgroups();
        let window = stage.window_in(attempt.cursor.round, is_plain);
        let Some(pool) = attempt.plan.frame_pool.filter(|_| stage.program.suspension.is_some()) else {
            // No dispatch that can stall has this ticket.
            return Window { ticket: u32::MAX, ..window };
        };
        attempt.ticket = attempt.ticket % (u32::MAX - 1) + 1;
        let unfinished = Unfinished {
            started: workgroups.clone(),
            count: u32::MAX,
            end,
            steps: steps.clone(),
            is_plain,
            ..Unfinished::default()
        };
        let (cursor, contents) =
            (Cursor { unfinished: Some(unfinished), ..attempt.cursor.clone() }, &mut self.slice.contents);
        if let Fueled::Starts(tickets) = contents.fueled.get_or_insert(Fueled::Starts(Vec::new())) {
            tickets.push(Ticket { number: attempt.ticket, cursor, reads: contents.reads.len() });
        }
        fueled_window(
            Window { ticket: attempt.ticket, tallies: 1, ..window },
            stage,
            &pool,
            count,
            contents.share * self.splitter.budget(),
        )
    }

    /// Dispatches the unfinished workgroups again and again, with as many new ones as the pool has room for. Those keep
    /// the device busy, and one of them may be what the others are waiting for.
    fn add_resumes(&mut self, stage: &Stage) -> Result<()> {
        let fit = self.slice.room(self.splitter, stage);
        let (bound, attempt) = (self.attempt.bindings.bind(stage, self.device)?, &mut *self.attempt);
        let Cursor { unfinished, sweep, done, round, .. } = &mut attempt.cursor;
        let (Some(unfinished), Some(suspension), Some(pool)) =
            (unfinished, &stage.program.suspension, attempt.plan.frame_pool)
        else {
            return Err(Error::internal("a stage that cannot be suspended has unfinished workgroups"));
        };
        let (Range { start, end: started_below }, extent) = (unfinished.started.clone(), stage.extent());
        // Every dispatch covers the whole span, with the workgroups in it that have finished or must wait.
        let span = match suspension.is_slow_to_skip && !suspension.may_wait {
            true => fit.max(4 * u64::from(suspension.side_by_side)).min(stage.slots.into()) as u32,
            false => stage.slots,
        };
        let room = (start + span).saturating_sub(unfinished.end);
        if let Some(more) = (stage.steps == 1).then(|| sweep.cut(&extent, room.into(), true)).flatten() {
            (unfinished.end, *done) =
                (more.workgroups.end, *done + stage.weight * more.units() as f64 / extent.units() as f64);
        }
        unfinished.started.end = unfinished.end.min(start + stage.slots);
        unfinished.count += unfinished.started.end - started_below;
        let end =
            if unfinished.started.end > started_below { unfinished.started.end } else { unfinished.last };
        // A slice can be used up by workgroups that wait for later ones, so those get to go first now and then.
        let takes_turns = unfinished.is_stuck && suspension.may_wait && unfinished.slices % 2 == 1;
        let middle =
            start + if takes_turns { (hash(unfinished.slices) % u64::from(end - start)) as u32 } else { 0 };
        let (seconds, window) = (
            self.slice.contents.share * self.splitter.budget() / 2.0,
            stage.window_in(*round, unfinished.is_plain),
        );
        let window =
            fueled_window(Window { ticket: RESUMING, ..window }, stage, &pool, unfinished.count, seconds);
        let count = resumes(suspension, unfinished, seconds);
        for turn in 1..=count {
            let (started_below, tallies) =
                (if turn == 1 { started_below } else { end }, u32::from(turn == count));
            for workgroups in [middle..end, start..middle].into_iter().filter(|part| !part.is_empty()) {
                let patch = Patch { workgroups, steps: unfinished.steps.clone() };
                self.slice.dispatch(
                    self.splitter,
                    stage,
                    &bound,
                    &patch,
                    Window { started_below, tallies, ..window },
                );
            }
        }
        self.slice.contents.fueled = Some(Fueled::Resumes);
        Ok(())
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
                    let recipient = self.for_driver((readback, is_final), *offset, bytes);
                    self.slice.read(span(self.attempt, &from), recipient);
                }
                Task::Stage(_) | Task::Repeat(_) => unreachable!("only a transfer has bytes"),
            }
            *offset += bytes;
        }
        Ok(true)
    }

    /// Notes that the driver will be sent `bytes` of a readback.
    fn for_driver(&mut self, (readback, is_final): (ReadbackId, bool), offset: u64, bytes: u64) -> Recipient {
        self.attempt.reading_bytes += bytes;
        let delivery = Delivery { readback, offset, fraction: self.attempt.fraction() };
        Recipient::Driver { delivery, final_task: is_final.then_some(self.attempt.cursor.task) }
    }

    /// Passes the chunks of an upload that have been filled in place, which need no command.
    fn take_mapped(&mut self, to: Region, offset: &mut u64) -> Result<bool> {
        while *offset < to.bytes {
            let Some(bytes) = self.attempt.uploads.ready() else { return Ok(false) };
            drop(self.attempt.uploads.take());
            *offset += bytes;
            self.ask_for_uploads()?;
        }
        self.device.unmap(&self.attempt.span(to).buffer).map(|()| true)
    }

    /// Reads in place. It still goes in chunks, so that the driver's thread is free for other jobs between them.
    fn add_mapped_read(
        &mut self,
        (from, readback, is_final): (Region, ReadbackId, bool),
        offset: &mut u64,
    ) -> bool {
        while *offset < from.bytes {
            let bytes = (from.bytes - *offset).min(self.attempt.uploads.chunk_bytes);
            if self.attempt.is_backed_up(bytes) && !self.splitter.is_off() {
                return false;
            }
            let recipient = self.for_driver((readback, is_final), *offset, bytes);
            self.slice.map(self.attempt.span(from.part(*offset, bytes)), recipient);
            *offset += bytes;
        }
        true
    }

    /// How many of the `left` bytes of a transfer can go into the slice now.
    fn admit(&mut self, task: &Task, left: u64) -> Option<u64> {
        if !self.slice.admit_draws(self.attempt.plan.draws(task)) && !self.splitter.is_off() {
            return None;
        }
        let mut chunk = left.min(self.attempt.uploads.chunk_bytes);
        // The scheduler's own thread allocates the staging for these, and fills an upload's. A stream cannot wait for a large one.
        if self.splitter.has_deadline
            && matches!(task, Task::Save(_) | Task::UploadBytes { .. })
            && chunk > SMALL_BYTES
        {
            if !self.slice.contents.load.is_empty() {
                return None;
            }
            let pieces = self.splitter.budget() / 2.0 / transfer_seconds(SMALL_BYTES);
            chunk = chunk.min((pieces as u64).max(2).saturating_mul(SMALL_BYTES));
        }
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
