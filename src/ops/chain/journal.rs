//! A chain's checkpoint: one record, with its place and a snapshot of each buffer that its stages change.
//!
//! The fields are: the workgroups that its bands were sized for; which of the plan's stages and repeats it is
//! at; the round; the sweep's four numbers; whether a grid was read, and its three sides; the progress, as the
//! bits of an f64; the rounds after which a repeat last stopped, or 0; and then for each buffer its number in
//! the chain and its bytes.

use std::sync::Arc;

use super::buffers::{Named, Start};
use super::grid::Grid;
use super::stage::StageWork;
use super::{Recipe, Section};
use crate::checkpoint::{Fields, Fingerprint, Store, input_on_device};
use crate::plan::{Bytes, Cursor, Plan, Region, RestorePoint, Task};
use crate::splitter::Sweep;
use crate::{Checkpoint, Error, Result, Value};

/// What a record holds.
pub(super) struct Saved {
    pub band: u32,
    pub stopped_after: Option<u64>,
    /// Its cursor counts only stages and repeats, and its buffers are the chain's.
    restore_point: RestorePoint,
}

pub(super) struct Journal {
    store: Store,
    /// The fingerprint of all but the buffers' contents.
    recipe: u128,
    band: u32,
    /// The plan's stages and repeats, and where the chain's buffers are in it.
    places: Vec<usize>,
    regions: Vec<Region>,
    unsaved: Option<(RestorePoint, Option<u64>)>,
}

fn recipe(chain: &Recipe) -> Result<u128> {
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
        if matches!(buffer.start, Start::Device(_)) {
            return Err(input_on_device());
        }
        print.bytes(&buffer.name);
        print.numbers([buffer.bytes()]);
    }
    for Section { stages, rounds, until } in &chain.sections {
        print.numbers([stages.len() as u64, *rounds]);
        print.bytes(until.as_ref().map_or("", |(name, _)| name));
        for stage in stages {
            let (StageWork::Kernel(kernel, grid), options) = (&stage.work, &stage.options) else {
                return Err(input_on_device());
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
    Ok(print.finish())
}

fn fingerprint(recipe: u128, buffers: &[Named]) -> u128 {
    let mut print = Fingerprint::default();
    print.bytes(recipe.to_le_bytes());
    buffers.iter().for_each(|buffer| print.bytes(buffer.contents()));
    print.finish()
}

fn read(mut fields: Fields) -> Option<Saved> {
    let [band, task, round] = fields.numbers()?;
    let sweep = Sweep::from_numbers(fields.numbers()?.map(|number| number as u32));
    let [has_grid, x, y, z, done, stopped_after] = fields.numbers()?;
    let grid = (has_grid == 1).then_some([x, y, z].map(|side| side as u32));
    let cursor = Cursor { task: task as usize, round, offset: 0, sweep, grid, done: f64::from_bits(done) };
    let mut saved = Vec::new();
    while !fields.is_empty() {
        saved.push((fields.numbers::<1>()?[0] as usize, Arc::new(fields.bytes()?.to_vec()) as Bytes));
    }
    Some(Saved {
        band: band as u32,
        stopped_after: Some(stopped_after).filter(|&rounds| rounds > 0),
        restore_point: RestorePoint { cursor, saved },
    })
}

impl Journal {
    pub fn open(checkpoint: Checkpoint, chain: &Recipe) -> Result<(Self, Option<Saved>)> {
        let (recipe, mut saved) = (recipe(chain)?, None);
        let load = |fields: Fields| Ok(read(fields).map(|read| saved = Some(read)));
        let store = Store::open(checkpoint, || fingerprint(recipe, &chain.buffers), load)?;
        Ok((Self { store, recipe, band: 0, places: Vec::new(), regions: Vec::new(), unsaved: None }, saved))
    }

    /// Has `plan` start from what was `saved`, and send its restore points here.
    pub fn attach(
        &mut self,
        plan: &mut Plan,
        regions: Vec<Region>,
        band: u32,
        saved: Option<Saved>,
    ) -> Result<()> {
        let places = plan
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| matches!(task, Task::Stage(_) | Task::Repeat(_)));
        (self.places, self.regions, self.band) = (places.map(|(at, _)| at).collect(), regions, band);
        plan.checkpoints = true;
        let Some(Saved { restore_point: RestorePoint { cursor, saved }, .. }) = saved else { return Ok(()) };
        let task = self.places.get(cursor.task).copied();
        let saved = saved
            .into_iter()
            .map(|(at, bytes)| Some((self.regions.get(at)?.buffer, bytes)))
            .collect::<Option<_>>();
        let (task, saved) =
            task.zip(saved).ok_or_else(|| Error::input("the checkpoint does not fit its job"))?;
        plan.start = RestorePoint { cursor: Cursor { task, ..cursor }, saved };
        Ok(())
    }

    /// Notes a restore point, and saves it if there is time.
    pub fn add(
        &mut self,
        restore_point: RestorePoint,
        stopped_after: Option<u64>,
        buffers: &[Named],
    ) -> Result<()> {
        let bytes: usize = restore_point.saved.iter().map(|(_, bytes)| (**bytes).as_ref().len()).sum();
        self.unsaved = Some((restore_point, stopped_after));
        if self.store.allowance() > bytes as u64 { self.save(buffers) } else { Ok(()) }
    }

    pub fn end(&mut self, well: bool, buffers: &[Named]) -> Result<()> {
        let saved = if well { Ok(()) } else { self.save(buffers) };
        self.unsaved = None;
        self.store.close(well);
        saved
    }

    fn save(&mut self, buffers: &[Named]) -> Result<()> {
        let Some((restore_point, stopped_after)) = self.unsaved.take() else { return Ok(()) };
        let Cursor { task, round, sweep, grid, done, .. } = &restore_point.cursor;
        self.store.save(
            true,
            || fingerprint(self.recipe, buffers),
            |record| {
                record.numbers([
                    self.band.into(),
                    self.places.partition_point(|place| place < task) as u64,
                    *round,
                ])?;
                let numbers = sweep
                    .numbers()
                    .into_iter()
                    .chain([grid.is_some().into()])
                    .chain(grid.unwrap_or_default());
                record.numbers(numbers.map(u64::from).chain([done.to_bits(), stopped_after.unwrap_or(0)]))?;
                let mut saved = (0..)
                    .zip(&self.regions)
                    .filter_map(|(at, region)| Some((at, restore_point.saved(region.buffer)?)));
                saved.try_for_each(|(at, bytes)| {
                    record.numbers([at]).and_then(|()| record.bytes((**bytes).as_ref()))
                })
            },
        )
    }
}
