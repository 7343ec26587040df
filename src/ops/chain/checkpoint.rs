//! A chain's checkpoint: one record, with its place and a snapshot of each buffer that its stages change.
//!
//! The fields are: the workgroups that its bands were sized for; which of the plan's stages and repeats it is
//! at; the round; the sweep's four numbers; whether a grid was read, and its three sides; the progress, as the
//! bits of an f64; the rounds after which a repeat last stopped, or 0; and then for each buffer its number in
//! the chain and its bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::definition::{Definition, Section};
use super::grid::Grid;
use super::stage::StageWork;
use crate::checkpoint::{Field, Fields, Fingerprint};
use crate::plan::{Cursor, PlanBuilder, Region, RestorePoint, Task};
use crate::splitter::Sweep;
use crate::util::Bytes;
use crate::{Error, Result, Value};

/// What a record holds.
pub(super) struct Saved {
    pub band: u32,
    stopped_after: u64,
    /// It counts only stages and repeats.
    cursor: Cursor,
    /// Each with its buffer's number in the chain.
    snapshots: Vec<(usize, Bytes)>,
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
            let aliases = options.aliases.iter().flat_map(|(variable, buffer)| [variable.as_str(), buffer]);
            let names = [options.entry.as_deref().unwrap_or(""), grid.source().unwrap_or(""), rows];
            names.into_iter().chain(aliases).for_each(|name| print.bytes(name));
            settings(&mut print, &options.settings);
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
        let mut snapshots = Vec::new();
        while !fields.is_empty() {
            snapshots.push((fields.numbers::<1>()?[0] as usize, Arc::new(fields.bytes()?.to_vec()) as Bytes));
        }
        Some(Self { band: band as u32, stopped_after, cursor, snapshots })
    }
}

/// Has a plan start from what was `saved`, and save its restore points. `regions` are the chain's buffers in it.
pub(super) fn attach(
    plan: &mut PlanBuilder,
    regions: Vec<Region>,
    band: u32,
    saved: Option<&Saved>,
    stopped_after: &Arc<AtomicU64>,
) -> Result<()> {
    let places =
        plan.tasks().iter().enumerate().filter(|(_, task)| matches!(task, Task::Stage(_) | Task::Repeat(_)));
    let places: Vec<_> = places.map(|(at, _)| at).collect();
    let start = saved.map_or(Some(RestorePoint::default()), |saved| {
        stopped_after.store(saved.stopped_after, Ordering::Relaxed);
        let snapshot = |(at, bytes): &(usize, Bytes)| Some((regions.get(*at)?.buffer, Arc::clone(bytes)));
        let cursor = Cursor { task: *places.get(saved.cursor.task)?, ..saved.cursor.clone() };
        Some(RestorePoint { cursor, saved: saved.snapshots.iter().map(snapshot).collect::<Option<_>>()? })
    });
    let (start, stopped_after) = (
        start.ok_or_else(|| Error::input("the checkpoint does not fit its job"))?,
        Arc::clone(stopped_after),
    );
    plan.checkpoint_from(start, move |point| {
        let Cursor { task, round, sweep, grid, done, .. } = &point.cursor;
        let place = [band.into(), places.partition_point(|place| place < task) as u64, *round];
        let within =
            sweep.numbers().into_iter().chain([grid.is_some().into()]).chain(grid.unwrap_or_default());
        let numbers = place
            .into_iter()
            .chain(within.map(u64::from))
            .chain([done.to_bits(), stopped_after.load(Ordering::Relaxed)]);
        let snapshot = |(at, region): (u64, &Region)| {
            Some([Field::Number(at), Field::Bytes(Arc::clone(point.saved(region.buffer)?))])
        };
        Field::numbers(numbers).chain((0..).zip(&regions).filter_map(snapshot).flatten()).collect()
    });
    Ok(())
}
