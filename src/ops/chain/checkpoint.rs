//! A chain's checkpoint: one record, with its place and a snapshot of each buffer that its stages change.
//!
//! The fields are: the workgroups that its bands were sized for; which of the plan's stages and repeats it is
//! at; the round; the sweep's four numbers; whether a grid was read, and its three sides; the progress, as the
//! bits of an f64; the rounds after which a repeat last stopped, or 0; and then for each buffer its number in
//! the chain and its bytes.
//!
//! A built-in operation counts as one stage, as its tasks depend on the device. A chain that is within one is saved as at its start.
//! The buffers that only such operations use are numbered after the chain's own.
//!
//! If workgroups were suspended, `SUSPENDED` follows in place of a buffer's number. Then come a hash of the frames' layout, the
//! eight numbers of the unfinished workgroups, and a second state like the first, whose last buffer is the pool of frames. Only
//! the same kernels on the same kind of device can use that. Any other goes on from the first state, which has nothing suspended.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::built_in_planner::BuiltInTasks;
use super::planner::Planned;
use crate::checkpoint::{Field, Fields, Fingerprint};
use crate::plan::{Cursor, PlanBuilder, Region, RestorePoint, Task, Unfinished};
use crate::splitter::Sweep;
use crate::util::{Bytes, lock};
use crate::{Error, Result};

const SUSPENDED: u64 = u64::MAX;
/// In place of a stage, stands for the start of the job.
const START: u64 = u64::MAX;

/// What a record holds.
pub(super) struct Saved {
    pub band: u32,
    stopped_after: u64,
    /// It counts only stages and repeats.
    cursor: Cursor,
    /// Each with its buffer's number in the chain.
    snapshots: Vec<(usize, Bytes)>,
    /// A later state with suspended workgroups, and the hash of its layout.
    suspended: Option<(u64, Box<Self>)>,
}

impl Saved {
    pub fn read(fields: &mut Fields) -> Option<Self> {
        let [band, task, round] = fields.numbers()?;
        let sweep = Sweep::from_numbers(fields.numbers()?.map(|number| number as u32));
        let [has_grid, x, y, z, done, stopped_after] = fields.numbers()?;
        let grid = (has_grid == 1).then_some([x, y, z].map(|side| side as u32));
        let cursor = Cursor {
            task: task as usize,
            round,
            sweep,
            grid,
            done: f64::from_bits(done),
            ..Cursor::default()
        };
        let mut saved =
            Self { band: band as u32, stopped_after, cursor, snapshots: Vec::new(), suspended: None };
        while !fields.is_empty() {
            match fields.numbers()? {
                [SUSPENDED] => {
                    let ([layout], numbers) =
                        (fields.numbers()?, fields.numbers()?.map(|number| number as u32));
                    let ([first, started, count, last, end, step_begin, step_end, is_plain], mut later) =
                        (numbers, Self::read(fields)?);
                    let (started, steps, is_plain) = (first..started, step_begin..step_end, is_plain == 1);
                    later.cursor.unfinished = Some(Unfinished {
                        started,
                        count,
                        last,
                        end,
                        steps,
                        is_plain,
                        ..Unfinished::default()
                    });
                    saved.suspended = Some((layout, Box::new(later)));
                }
                [buffer] => saved.snapshots.push((buffer as usize, Arc::new(fields.bytes()?.to_vec()))),
            }
        }
        Some(saved)
    }
}

/// Where a chain's stages and buffers are in its plan.
struct Places {
    band: u32,
    /// The tasks that are kernels or repeats, and the first of each built-in operation.
    tasks: Vec<usize>,
    built_ins: Vec<BuiltInTasks>,
    /// The chain's buffers, and then any pool of frames.
    regions: Vec<Region>,
}

impl Places {
    fn restore_point(&self, saved: &Saved) -> Option<RestorePoint> {
        if saved.cursor.task == START as usize {
            return Some(RestorePoint::default());
        }
        let snapshot =
            |(at, bytes): &(usize, Bytes)| Some((self.regions.get(*at)?.buffer, Arc::clone(bytes)));
        let cursor = Cursor { task: *self.tasks.get(saved.cursor.task)?, ..saved.cursor.clone() };
        Some(RestorePoint { cursor, saved: saved.snapshots.iter().map(snapshot).collect::<Option<_>>()? })
    }

    fn fields(&self, point: &RestorePoint, stopped_after: u64) -> Vec<Field> {
        let within = self.built_ins.iter().find(|own| own.tasks.contains(&point.cursor.task));
        let start = within.map(|own| Cursor {
            task: own.tasks.start,
            round: point.cursor.round,
            done: point.cursor.done,
            ..Cursor::default()
        });
        // What the operation changes in place was copied before it began.
        let as_at_start = |buffer| {
            within
                .and_then(|own| own.backups.iter().find(|(of, _)| *of == buffer))
                .map_or(buffer, |(_, backup)| *backup)
        };
        let Cursor { task, round, sweep, grid, done, .. } = start.as_ref().unwrap_or(&point.cursor);
        let place = if *task == 0 { START } else { self.tasks.partition_point(|place| place < task) as u64 };
        let within =
            sweep.numbers().into_iter().chain([grid.is_some().into()]).chain(grid.unwrap_or_default());
        let numbers = [self.band.into(), place, *round]
            .into_iter()
            .chain(within.map(u64::from))
            .chain([done.to_bits(), stopped_after]);
        let snapshot = |(at, region): (u64, &Region)| {
            Some([Field::Number(at), Field::Bytes(Arc::clone(point.saved(as_at_start(region.buffer))?))])
        };
        Field::numbers(numbers).chain((0..).zip(&self.regions).filter_map(snapshot).flatten()).collect()
    }
}

/// A hash of all that decides what the words in a plan's pool of frames mean.
fn frame_layout(plan: &PlanBuilder) -> u64 {
    let (mut print, mut seen) = (Fingerprint::default(), std::collections::HashSet::new());
    print.numbers(plan.pool().map(|pool| pool.bytes));
    for task in plan.tasks() {
        if let Task::Stage(stage) = task
            && stage.program.suspension.is_some()
        {
            print.numbers([stage.slots.into(), stage.window.is_scattered().into()]);
            if seen.insert(stage.program.id) {
                let functions = stage.program.module.functions.iter();
                functions.for_each(|(_, own)| {
                    print.bytes(format!("{:?}{:?}{:?}", own.local_variables, own.expressions, own.body))
                });
            }
        }
    }
    print.finish() as u64
}

/// Has a plan start from what was `saved`, and save its restore points.
pub(super) fn attach(
    plan: &mut PlanBuilder,
    Planned { mut regions, built_ins, .. }: Planned,
    band: u32,
    saved: Option<&Saved>,
    stopped_after: &Arc<AtomicU64>,
) -> Result<()> {
    let is_place = |(at, task): &(usize, &Task)| match built_ins
        .get(built_ins.partition_point(|own| own.tasks.end <= *at))
    {
        Some(own) if own.tasks.contains(at) => own.tasks.start == *at,
        _ => matches!(task, Task::Stage(_) | Task::Repeat(_)),
    };
    let tasks = plan.tasks().iter().enumerate().filter(is_place).map(|(at, _)| at).collect();
    regions.extend(plan.pool());
    let (places, layout) = (Places { band, tasks, built_ins, regions }, frame_layout(plan));
    let state = |saved: Option<&Saved>| {
        let point = saved.map_or(Some(RestorePoint::default()), |saved| places.restore_point(saved));
        point
            .zip(Some(saved.map_or(0, |saved| saved.stopped_after)))
            .ok_or_else(|| Error::input("the checkpoint does not fit its job"))
    };
    let suspended = saved.and_then(|saved| saved.suspended.as_ref());
    let later = suspended.filter(|(own, _)| *own == layout).map(|(_, later)| &**later);
    if suspended.is_some() && later.is_none() {
        log::warn!(
            "the checkpoint's unfinished workgroups were saved on another device or by another version, so the job resumes from an earlier state"
        );
    }
    let ((unsuspended, stopped_before), (start, stopped)) = (state(saved)?, state(later.or(saved))?);
    stopped_after.store(stopped, Ordering::Relaxed);
    let (unsuspended, stopped_after) =
        (Mutex::new(places.fields(&unsuspended, stopped_before)), Arc::clone(stopped_after));
    plan.checkpoint_from(start, move |point| {
        let (fields, mut unsuspended) =
            (places.fields(point, stopped_after.load(Ordering::Relaxed)), lock(&unsuspended));
        let Some(Unfinished { started, count, last, end, steps, is_plain, .. }) =
            point.cursor.unfinished.clone()
        else {
            unsuspended.clone_from(&fields);
            return fields;
        };
        let numbers = [started.start, started.end, count, last, end, steps.start, steps.end, is_plain.into()]
            .map(u64::from);
        unsuspended
            .iter()
            .cloned()
            .chain(Field::numbers([SUSPENDED, layout].into_iter().chain(numbers)))
            .chain(fields)
            .collect()
    });
    Ok(())
}
