//! Walks a job's plan, and fills a slice with what comes next.

use std::sync::Arc;

use super::device::{Command, Device, SMALL_BYTES};
use super::feed::CHUNKS_AHEAD;
use super::run::{Question, Run};
use super::slice::{Recipient, Slice, Transfer};
use crate::Result;
use crate::channel::Delivery;
use crate::plan::{Region, Repeat, Stage, Task};
use crate::splitter::{Load, Splitter};

/// A stage is short if this many of it fit in a slice.
const SHORT_STAGE: u64 = 4;

/// One slice of one job, as it is cut. Each `add` says whether it got to the end of its task.
pub(super) struct Cutter<'a, D: Device> {
    run: &'a mut Run<D>,
    device: &'a mut D,
    splitter: &'a mut Splitter,
    slice: Slice<D>,
}

/// The job's next slice, which is empty if the job is waiting for something.
pub(super) fn cut<D: Device>(
    run: &mut Run<D>,
    device: &mut D,
    splitter: &mut Splitter,
    share: f64,
) -> Result<Slice<D>> {
    run.queue_snapshots(device.now(), splitter);
    let mut cutter = Cutter { run, device, splitter, slice: Slice::new(share) };
    if cutter.add_extra_transfers()? {
        cutter.add_tasks()?;
    }
    let Cutter { run, mut slice, .. } = cutter;
    slice.manifest.fraction = run.fraction();
    run.channel.status.holds(run.device_bytes());
    Ok(slice)
}

impl<D: Device> Cutter<'_, D> {
    fn add_extra_transfers(&mut self) -> Result<bool> {
        while let Some((task, mut offset)) = self.run.extra_transfers.pop_front() {
            if !self.add_transfer(&task, &mut offset)? {
                self.run.extra_transfers.push_front((task, offset));
                return Ok(false);
            }
        }
        // A snapshot ends its slice, so that what comes back with the slice is that snapshot alone.
        if std::mem::take(&mut self.run.is_taking_snapshot) {
            self.slice.manifest.restore_point = Some(self.run.cursor.clone());
            return Ok(false);
        }
        Ok(!self.run.stopping)
    }

    fn add_tasks(&mut self) -> Result<()> {
        let plan = Arc::clone(&self.run.plan);
        while let Some(task) = plan.tasks.get(self.run.cursor.task) {
            let (next, round) = (self.run.cursor.task + 1, self.run.cursor.round);
            let onward = match task {
                Task::Stage(stage) => self.add_stage(stage)?.then_some((next, round)),
                Task::Repeat(repeat) => self
                    .end_round(repeat)
                    .map(|again| if again { (repeat.start, round + 1) } else { (next, 0) }),
                transfer => {
                    let mut offset = self.run.cursor.offset.max(self.run.delivered_of(transfer));
                    let whole = self.add_transfer(transfer, &mut offset)?;
                    self.run.transferred(offset);
                    whole.then_some((next, round))
                }
            };
            let Some((next, round)) = onward else { break };
            let after_result = matches!(task, Task::Read { is_final: true, .. });
            self.run.cursor.go_to(next, round);
            if let Task::Repeat(_) = task {
                self.run.feed.want(plan.tasks[next..].iter());
                self.run.feed.ask(self.device, self.splitter, &self.run.channel)?;
            }
            if after_result && !self.run.restore_points.needs_snapshots() {
                self.slice.manifest.restore_point = Some(self.run.cursor.clone());
            }
        }
        Ok(())
    }

    /// Whether another round follows, once that is known.
    fn end_round(&mut self, repeat: &Repeat) -> Option<bool> {
        let rounds = self.run.cursor.round + 1;
        let Some((region, test)) = repeat.until else {
            return Some(rounds < repeat.rounds);
        };
        let Question::Judged { stop } = self.run.question else {
            self.ask(region, Recipient::Test { test, rounds });
            return None;
        };
        self.run.question = Question::None;
        if stop {
            let body = self.run.plan.tasks[repeat.start..self.run.cursor.task].iter().map(Task::weight);
            self.run.cursor.done += body.sum::<f64>() * (repeat.rounds - rounds) as f64;
        }
        Some(!stop && rounds < repeat.rounds)
    }

    /// Reads a small value that the job cannot go on without.
    fn ask(&mut self, region: Region, recipient: Recipient) {
        if self.run.question == Question::None
            && self.slice.admit(self.splitter, Transfer::Read, region.bytes, false).is_some()
        {
            self.slice.read(self.run.span(region), recipient);
            self.run.question = Question::Asked;
        }
    }

    fn add_stage(&mut self, stage: &Stage) -> Result<bool> {
        match (stage.grid_source, self.run.cursor.grid) {
            (None, _) => self.add_patches(stage),
            (Some(_), Some(grid)) => self.add_patches(&stage.on_grid(grid)?),
            (Some(source), None) => {
                self.ask(source.region, Recipient::Grid);
                Ok(false)
            }
        }
    }

    fn add_patches(&mut self, stage: &Stage) -> Result<bool> {
        let extent = stage.extent();
        // New data can change what a user's loops cost.
        let may_differ = !stage.work.even
            && stage.program.has_loops
            && (stage.steps > 1 || extent.workgroups > stage.wave / 8);
        if may_differ && self.run.tried.insert(stage.work) {
            self.splitter.doubt(stage.work, extent.units());
        }
        loop {
            let (room, empty) = (self.slice.room(self.splitter, stage), self.slice.manifest.load.is_empty());
            // A short stage waits for the next slice, where it needs neither cutting nor scattering.
            let units = extent.units();
            if !empty
                && room < units
                && units <= self.splitter.room(&Load::default(), stage.work) / SHORT_STAGE
            {
                return Ok(self.run.cursor.sweep.is_done(&extent));
            }
            let Some(patch) = self.run.cursor.sweep.cut(&extent, room, empty) else {
                return Ok(self.run.cursor.sweep.is_done(&extent));
            };
            self.slice.dispatch(self.splitter, stage, &self.run.bind(stage, self.device)?, &patch);
            self.run.cursor.done += stage.weight * patch.units() as f64 / extent.units() as f64;
        }
    }

    /// Adds what fits of a transfer from `offset` on, and moves that along.
    fn add_transfer(&mut self, task: &Task, offset: &mut u64) -> Result<bool> {
        while *offset < task.bytes() {
            let Some(bytes) = self.admit(task, task.bytes() - *offset) else {
                return Ok(false);
            };
            let span = |run: &Run<D>, region: &Region| run.span(region.part(*offset, bytes));
            match task {
                Task::Upload { to, .. } => {
                    self.slice.manifest.upload_bytes += bytes;
                    let from = self.run.feed.take().expect("the chunk was ready");
                    self.slice.push(Command::Upload { from, to: span(self.run, to) });
                }
                Task::Write { bytes: from, to } if bytes <= SMALL_BYTES => {
                    self.slice.push(Command::Write {
                        from: Arc::clone(from),
                        offset: *offset,
                        to: span(self.run, to),
                    });
                }
                Task::Write { bytes: source, to } => {
                    self.run.feed.held_bytes += bytes;
                    self.slice.manifest.upload_bytes += bytes;
                    let mut from = self.device.staging(bytes)?;
                    from.copy((**source).as_ref(), *offset, bytes);
                    self.slice.push(Command::Upload { from, to: span(self.run, to) });
                }
                Task::Clear(region) => self.slice.push(Command::Clear(span(self.run, region))),
                Task::Copy { from, to } => {
                    self.slice.push(Command::Copy { from: span(self.run, from), to: span(self.run, to) })
                }
                Task::Save(region) => {
                    self.run.reading_bytes += bytes;
                    self.slice.read(span(self.run, region), Recipient::Save(region.buffer));
                }
                Task::Read { from, sink, is_final } => {
                    let delivery = Delivery { sink: *sink, offset: *offset, fraction: self.run.fraction() };
                    self.run.reading_bytes += bytes;
                    let recipient = if *is_final {
                        Recipient::Final(delivery, self.run.cursor.task)
                    } else {
                        Recipient::Sink(delivery)
                    };
                    self.slice.read(span(self.run, from), recipient);
                }
                Task::Stage(_) | Task::Repeat(_) => unreachable!("only a transfer has bytes"),
            }
            *offset += bytes;
        }
        Ok(true)
    }

    /// How many of the `left` bytes of a transfer can go into the slice now.
    fn admit(&mut self, task: &Task, left: u64) -> Option<u64> {
        let chunk = left.min(self.run.feed.chunk_bytes);
        match task {
            Task::Upload { .. } => {
                self.slice.admit(self.splitter, Transfer::Upload, self.run.feed.ready()?, false)
            }
            Task::Write { .. }
                if chunk > SMALL_BYTES
                    && self.slice.manifest.upload_bytes >= CHUNKS_AHEAD / 2 * chunk
                    && !self.splitter.is_off() =>
            {
                None
            }
            Task::Write { .. } => self.slice.admit(self.splitter, Transfer::Upload, chunk, true),
            Task::Read { .. } | Task::Save(_) if self.run.is_backed_up(chunk) && !self.splitter.is_off() => {
                None
            }
            Task::Read { .. } | Task::Save(_) => self.slice.admit(self.splitter, Transfer::Read, chunk, true),
            _ => self.slice.admit(self.splitter, Transfer::Within, left, true),
        }
    }
}
