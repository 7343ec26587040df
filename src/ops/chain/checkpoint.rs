//! A chain's checkpoint: one record, with its place and a snapshot of each buffer that its stages change.
//!
//! The fields are: the workgroups that its bands were sized for; which of the plan's stages and repeats it is
//! at; the round; the sweep's four numbers; whether a grid was read, and its three sides; the progress, as the
//! bits of an f64; the rounds after which a repeat last stopped, or 0; and then for each buffer its number in
//! the chain and its bytes.
//!
//! If workgroups were suspended, `SUSPENDED` follows in place of a buffer's number. Then come a hash of the frames' layout, the
//! eight numbers of the unfinished workgroups, and a second state like the first, whose last buffer is the pool of frames. Only
//! the same kernels on the same kind of device can use that. Any other goes on from the first state, which has nothing suspended.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::definition::{Definition, Section};
use super::grid::Grid;
use super::stage::{Part, StageWork};
use crate::checkpoint::{Field, Fields, Fingerprint};
use crate::data::SamplerSource;
use crate::plan::{Cursor, PlanBuilder, Region, RestorePoint, Task, Unfinished};
use crate::splitter::Sweep;
use crate::util::{Bytes, lock};
use crate::{Error, Result, TextureDescriptor, Value};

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

/// `None` for a chain with a built-in stage, whose buffers are on the device.
pub(super) fn fingerprint(chain: &Definition) -> Option<u128> {
    let mut print = Fingerprint::default();
    let settings = |print: &mut Fingerprint, settings: &[(String, Value)]| {
        print.numbers([settings.len() as u64]);
        for (name, value) in settings {
            print.bytes(name);
            print.numbers(value.0.iter().flat_map(|number| number.identity()));
        }
    };
    print.bytes("chain");
    settings(&mut print, &chain.settings);
    for buffer in &chain.buffers {
        print.bytes(&buffer.name);
        print.numbers([buffer.bytes()]);
        if let Some(TextureDescriptor { format, dimension, size, mip_level_count, sample_count }) =
            buffer.texture
        {
            print.bytes(format.to_string());
            print.numbers(
                size.into_iter().chain([dimension as u32, mip_level_count, sample_count]).map(u64::from),
            );
        }
    }
    for (name, sampler) in &chain.samplers {
        let SamplerSource::Described(own) = sampler else { return None };
        let modes = own
            .address_modes
            .map(|mode| mode as u32)
            .into_iter()
            .chain(own.filters().map(|filter| filter as u32));
        let compare = own.compare.map_or(0, |function| function as u32 + 1);
        print.bytes(name);
        print.numbers(
            modes
                .chain([
                    own.lod_min_clamp.to_bits(),
                    own.lod_max_clamp.to_bits(),
                    compare,
                    own.anisotropy_clamp.into(),
                ])
                .map(u64::from),
        );
    }
    for Section { stages, rounds, until } in &chain.sections {
        print.numbers([stages.len() as u64, *rounds]);
        print.bytes(until.as_ref().map_or("", |(tested, _)| &tested.name));
        for stage in stages {
            let (StageWork::Kernel(kernel, grid), options) = (&stage.work, &stage.options) else {
                return None;
            };
            let (kind, sides) = match grid {
                Grid::Workgroups(sides) => (0, &sides[..]),
                Grid::Count(sides) => (1, &sides[..]),
                Grid::Loops(sides) => (2, &sides[..]),
                Grid::From { invocations, .. } => (3 + usize::from(*invocations), &[][..]),
            };
            let (rows, row_len) = options.rows.as_ref().map_or(("", 0), |(name, len)| (name, *len));
            let sizes =
                [kind, options.steps.unwrap_or(0), options.in_order.into(), row_len, options.aliases.len()];
            print.numbers(sizes.iter().chain(sides).map(|&size| size as u64));
            print.bytes(kernel.digest().to_le_bytes());
            let aliases = options.aliases.iter().flat_map(|alias| [alias.variable.as_str(), &alias.buffer]);
            let names = [options.entry.as_deref().unwrap_or(""), grid.source().unwrap_or(""), rows];
            names.into_iter().chain(aliases).for_each(|name| print.bytes(name));
            settings(&mut print, &options.settings);
            for (at, alias) in (0..).zip(&options.aliases) {
                let ranges = match alias.part {
                    None => continue,
                    Some(Part::Bytes(bytes)) => vec![bytes],
                    Some(Part::View { mip_levels, layers }) => vec![mip_levels, layers],
                };
                print.numbers(
                    ranges.into_iter().flat_map(|(start, end)| [at, start, end.unwrap_or(u64::MAX)]),
                );
            }
        }
    }
    let mut with_contents = Fingerprint::default();
    with_contents.bytes(print.finish().to_le_bytes());
    chain.buffers.iter().for_each(|buffer| with_contents.bytes(buffer.contents()));
    Some(with_contents.finish())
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
    /// The tasks that are stages or repeats.
    tasks: Vec<usize>,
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
        let Cursor { task, round, sweep, grid, done, .. } = &point.cursor;
        let place = if *task == 0 { START } else { self.tasks.partition_point(|place| place < task) as u64 };
        let within =
            sweep.numbers().into_iter().chain([grid.is_some().into()]).chain(grid.unwrap_or_default());
        let numbers = [self.band.into(), place, *round]
            .into_iter()
            .chain(within.map(u64::from))
            .chain([done.to_bits(), stopped_after]);
        let snapshot = |(at, region): (u64, &Region)| {
            Some([Field::Number(at), Field::Bytes(Arc::clone(point.saved(region.buffer)?))])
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

/// Has a plan start from what was `saved`, and save its restore points. `regions` are the chain's buffers in it.
pub(super) fn attach(
    plan: &mut PlanBuilder,
    mut regions: Vec<Region>,
    band: u32,
    saved: Option<&Saved>,
    stopped_after: &Arc<AtomicU64>,
) -> Result<()> {
    let tasks =
        plan.tasks().iter().enumerate().filter(|(_, task)| matches!(task, Task::Stage(_) | Task::Repeat(_)));
    regions.extend(plan.pool());
    let (places, layout) =
        (Places { band, tasks: tasks.map(|(at, _)| at).collect(), regions }, frame_layout(plan));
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
            "the checkpoint's suspended workgroups are for another device or version, so the job goes on from before them"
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
