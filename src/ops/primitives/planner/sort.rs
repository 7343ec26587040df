//! A radix sort of keys that fit on the device, a byte a pass from the lowest.

use std::ops::Range;

use super::{Inputs, Planner};
use crate::ops::primitives::arrays::{ALIGNED_WORDS, Bound, Input, Target, scratch};
use crate::ops::primitives::kernels::{self, DIGITS, SortTile};
use crate::ops::primitives::passes::{Level, TILE};
use crate::ops::primitives::problem::{Function, Spec};
use crate::ops::primitives::scalar::Kind;
use crate::plan::Region;
use crate::util::pieces;
use crate::{Error, ErrorKind, Result};

const PASSES: usize = 4;
/// A partition has up to this many tiles, which makes the counts few.
const MAX_TILES: usize = 8;
/// The bytes that an element takes on the device in each array: where it is uploaded, two places between passes, and its share
/// of the counts.
const SORTING_BYTES: u64 = 14;
/// A top-k of this many keys first chooses among groups of at least so many.
const LEAST_GROUPED: usize = 1 << 16;
const LEAST_GROUP: usize = 32;

/// One pass. The first of each pair is for the keys, and the second for the values.
struct Move {
    shift: usize,
    /// Without values to read, it makes the keys' indices.
    from: (Region, Option<Region>),
    to: [Option<Region>; 2],
    /// How many of the first places are written.
    kept: usize,
}

impl<'a> Planner<'_, 'a> {
    /// The most elements from the host that can be sorted at once, with or without values.
    pub fn sort_capacity(&self, has_values: bool) -> Result<usize> {
        let bytes = SORTING_BYTES * (1 + u64::from(has_values));
        Ok(((self.context.memory_left(self.plan)? / bytes) as usize).min(self.bound_words))
    }

    /// `targets` are those of the function's results. On the host, they are written from `first_rank` on.
    pub fn sort(
        &mut self,
        mut spec: Spec,
        inputs: [Option<Input<'a>>; 2],
        targets: &[Target],
        first_rank: usize,
    ) -> Result<()> {
        let (len, device) = (spec.len, &self.context.device);
        if spec.kept == 0 {
            return Ok(());
        }
        if len > u32::MAX as usize - TILE || 4 * len as u64 > device.limits.buffer_bytes {
            let message = format!("{len} values are too many to sort in one buffer on {}", device.name);
            return Err(Error::new(ErrorKind::OutOfMemory, message)
                .with_hint("with its input and its result on the host, a sort has no limit"));
        }
        let targets = match spec.function {
            Function::ArgSort => [None, Some(targets[0])],
            _ => [Some(targets[0]), targets.get(1).copied()],
        };
        let mut place = |slot: usize| match inputs[slot].as_ref()? {
            Input::Device(region) => Some(*region),
            host => Some(self.buffers.read(self.plan, host, slot, 0..len).region),
        };
        let mut from = (place(0).ok_or_else(|| Error::internal("a sort has no keys"))?, place(1));
        if let Some(group) = self.group_for(spec).filter(|_| from.1.is_none()) {
            let (candidates, [keys, indices]) = self.candidates(spec, from.0, group)?;
            (spec, from) = (candidates, (keys, Some(indices)));
        }
        let len = spec.len;
        for pass in 0..PASSES {
            let is_last = pass + 1 == PASSES;
            // A destination with room for all the elements also holds them after the second pass.
            let to = [0, 1].map(|side| match targets[side] {
                None if side == 1 || is_last => None,
                Some(Target::Device(region)) if is_last || pass == 1 && spec.kept == len => Some(region),
                _ => Some(scratch(&mut self.buffers.sorted[side][pass % 2], self.plan, len)),
            });
            self.sort_pass(
                spec,
                &Move { shift: 8 * pass, from, to, kept: if is_last { spec.kept } else { len } },
            )?;
            from = (to[0].unwrap_or(from.0), to[1]);
        }
        for (target, sorted) in
            targets.into_iter().zip([Some(from.0), from.1]).filter_map(|(target, sorted)| target.zip(sorted))
        {
            target.finish(self.plan, sorted, first_rank..first_rank + spec.kept);
        }
        Ok(())
    }

    /// The size of the groups with which a top-k has the least to sort, if that is much less than all its keys.
    fn group_for(&self, Spec { function, len, kept, .. }: Spec) -> Option<usize> {
        let group = (len / kept).isqrt().next_power_of_two().clamp(LEAST_GROUP, TILE);
        (function == Function::TopK
            && len >= LEAST_GROUPED
            && kept * group <= (len / 2).min(self.bound_words))
        .then_some(group)
    }

    /// The k first keys lie in the k groups whose best keys come first. Returns those groups' keys in their old order, and their indices.
    fn candidates(&mut self, spec: Spec, keys: Region, group: usize) -> Result<(Spec, [Region; 2])> {
        let (groups, len) = (spec.len.div_ceil(group), spec.kept * group);
        let mut room = |at: usize, words| scratch(&mut self.buffers.selected[at], self.plan, words);
        let [best, chosen, candidates, indices] =
            [room(0, groups), room(1, spec.kept), room(2, len), room(3, len)];
        let inputs = Inputs { x: Input::Device(keys), y: None, previous: None };
        self.reduce(spec, Level::of_groups(spec.len, group), &inputs, Target::Device(best))?;
        let to_chosen = [Target::Device(chosen)];
        self.sort(
            Spec { function: Function::ArgSort, len: groups, ..spec },
            [Some(Input::Device(best)), None],
            &to_chosen,
            0,
        )?;
        self.sort(
            Spec::new(Function::Sort, Kind::U32, spec.kept),
            [Some(Input::Device(chosen)), None],
            &to_chosen,
            0,
        )?;
        for words in pieces(0..spec.len, self.bound_words / ALIGNED_WORDS * ALIGNED_WORDS) {
            let fields = [
                ("len", len),
                ("group", group),
                ("first_index", words.start),
                ("keys", words.len()),
                ("all_keys", spec.len),
                ("last_key", spec.order().last() as usize),
            ];
            let buffers = [
                ("keys", Bound::within(keys, words).region),
                ("chosen", chosen),
                ("candidates", candidates),
                ("indices", indices),
            ];
            self.launch(kernels::gather(self.context)?, &fields, &buffers, [len.div_ceil(256), 1], 3 * len)?;
        }
        Ok((Spec { len, ..spec }, [candidates, indices]))
    }

    fn sort_pass(
        &mut self,
        spec: Spec,
        &Move { shift, from: (keys, values), to, kept }: &Move,
    ) -> Result<()> {
        let (device, order) = (&self.context.device, spec.order());
        let tile = SortTile::of(device);
        let tiles = (spec.len / (tile.len() * device.saturating_workgroups() as usize)).clamp(1, MAX_TILES);
        let partition = tiles * tile.len();
        let partitions = spec.len.div_ceil(partition);
        let mut counts = |at: usize, each: usize| {
            scratch(&mut self.buffers.counts[at], self.plan, DIGITS * partitions * each)
        };
        let [counts, starts, earlier] = [counts(0, 1), counts(1, 1), counts(2, tiles)];
        let earlier = |words: &Range<usize>| {
            Bound::within(
                earlier,
                words.start / tile.len() * DIGITS..words.end.div_ceil(partition) * tiles * DIGITS,
            )
            .region
        };
        let windows: Vec<_> =
            pieces(0..spec.len, (self.bound_words / partition).max(1) * partition).collect();
        let fields = |words: &Range<usize>, places: &Range<usize>| {
            [
                ("len", words.len()),
                ("first_index", words.start),
                ("first_partition", words.start / partition),
                ("partitions", partitions),
                ("tiles", tiles),
                ("shift", shift),
                ("first_place", places.start),
                ("places", places.len()),
                ("makes_indices", values.is_none().into()),
                ("writes_keys", to[0].is_some().into()),
                ("flip", order.flip as usize),
                ("nan_key", order.nan_key as usize),
            ]
        };
        for words in &windows {
            let buffers = [
                ("keys", Bound::within(keys, words.clone()).region),
                ("counts", counts),
                ("earlier", earlier(words)),
            ];
            let grid = [words.len().div_ceil(partition), 1];
            self.launch(
                tile.count(self.context, spec.kind)?,
                &fields(words, words),
                &buffers,
                grid,
                words.len(),
            )?;
        }

        let scan = Spec { is_exclusive: true, ..Spec::new(Function::Scan, Kind::U32, DIGITS * partitions) };
        self.passes(
            scan,
            Inputs { x: Input::Device(counts), y: None, previous: None },
            &[Target::Device(starts)],
        )?;

        // A key can go anywhere, so a binding's worth of them is moved once for each binding's worth of places.
        let unused = scratch(&mut self.buffers.unused, self.plan, 1);
        for places in pieces(0..kept, self.bound_words / ALIGNED_WORDS * ALIGNED_WORDS) {
            let [sorted_keys, sorted_values] =
                to.map(|to| to.map_or(unused, |to| Bound::within(to, places.clone()).region));
            for words in &windows {
                let [keys, values] =
                    [keys, values.unwrap_or(keys)].map(|from| Bound::within(from, words.clone()).region);
                let buffers = [
                    ("keys", keys),
                    ("values", values),
                    ("starts", starts),
                    ("earlier", earlier(words)),
                    ("sorted_keys", sorted_keys),
                    ("sorted_values", sorted_values),
                ];
                let (program, grid) = (
                    tile.scatter(self.context, spec.kind, to[1].is_some())?,
                    [words.len().div_ceil(tile.len()), 1],
                );
                self.launch(program, &fields(words, &places), &buffers, grid, 4 * words.len())?;
            }
        }
        Ok(())
    }
}
