//! The passes of a scan and of a compaction that follow the totals of their tiles, and the single pass that can replace them all.

use std::ops::Range;

use super::{Inputs, Planner};
use crate::ops::primitives::arrays::{ALIGNED_WORDS, Bound, Input, Target, scratch};
use crate::ops::primitives::kernels::{self, CARRY_STEP, FIRST_STATE};
use crate::ops::primitives::passes::{PARTIAL, TILE};
use crate::ops::primitives::problem::{Function, Spec};
use crate::ops::primitives::scalar::Kind;
use crate::plan::Launch;
use crate::{DeviceKind, Error, Result};

/// This keeps a dispatch under old lavapipe's cap on loop iterations.
const MAX_CARRY_STEPS: u32 = 128;

/// How a tile finds the total before it.
#[derive(Clone, Copy)]
enum Before {
    Carried(Bound),
    LookedUp(Bound),
}

fn travelling<'i, 'a>(inputs: &'i Inputs<'a>) -> impl Iterator<Item = &'i Input<'a>> {
    [&inputs.x].into_iter().chain(&inputs.y)
}

impl<'a> Planner<'_, 'a> {
    pub(super) fn carry(
        &mut self,
        spec: Spec,
        words: usize,
        inputs: &Inputs<'a>,
        target: Target,
    ) -> Result<()> {
        let totals = inputs.previous.as_ref().ok_or_else(|| Error::internal("a scan has no totals"))?;
        let running = scratch(&mut self.buffers.state, self.plan, PARTIAL);
        for words in self.pieces(0..words, [totals], target, PARTIAL * CARRY_STEP) {
            let from = self.buffers.read(self.plan, totals, 2, words.clone());
            let (to, len) = (self.buffers.write(self.plan, target, words.clone()), words.len() / PARTIAL);
            let launch = Launch {
                program: kernels::carries(self.context, spec.summed().kind)?,
                fields: &[("len", len), ("is_first", (words.start == 0).into()), ("zero", 0)],
                buffers: &[("totals", from.region), ("carries", to.region), ("running", running)],
                grid: [1; 3],
                steps: len.div_ceil(CARRY_STEP),
            };
            let stage = launch.add_to(self.plan, &self.context.device, ())?;
            (stage.max_steps, stage.weight) = (stage.steps.min(MAX_CARRY_STEPS), words.len() as f64);
            target.finish(self.plan, to.region, words);
        }
        Ok(())
    }

    pub(super) fn scan_tiles(&mut self, spec: Spec, inputs: &Inputs<'a>, targets: &[Target]) -> Result<()> {
        for words in self.pieces(0..spec.len, travelling(inputs), targets[0], TILE) {
            let tiles = words.start / TILE..words.end.div_ceil(TILE);
            let places = match (spec.function, targets[0], &inputs.previous) {
                (Function::Scan, ..) => vec![words.clone()],
                (_, Target::Host(_), Some(Input::Host(carries))) => {
                    let before = |tile: usize| {
                        tile.checked_sub(1).map_or(0, |last| carries.on_host()[PARTIAL * last] as usize)
                    };
                    let places = before(tiles.start)..before(tiles.end);
                    vec![places]
                }
                // The host cannot tell where the kept values go, except that none moves to a later place.
                _ => self.pieces(0..words.end, [], targets[0], ALIGNED_WORDS),
            };
            let places: Vec<_> =
                places.into_iter().filter(|places| self.is_wanted(targets[0], places)).collect();
            if places.is_empty() {
                continue;
            }
            let arrays = self.read_tiles(spec, inputs, &words);
            let carries = match &inputs.previous {
                Some(carries) => self.buffers.read(
                    self.plan,
                    carries,
                    2,
                    PARTIAL * tiles.start.saturating_sub(1)..PARTIAL * tiles.end,
                ),
                None => arrays[0],
            };
            for places in places {
                self.launch_tiles(spec, (arrays, &words), Before::Carried(carries), (targets, places))?;
            }
        }
        Ok(())
    }

    /// A single pass moves a third less, but its additions come in any order. On a software device it gains nothing.
    pub(super) fn looks_back(&self, spec: Spec, inputs: &Inputs<'a>, target: Target) -> bool {
        let device = &self.context.device;
        matches!(spec.function, Function::Scan | Function::Compact)
            && spec.summed().kind != Kind::F32
            && (TILE + 1..=self.most_words(travelling(inputs), target)).contains(&spec.len)
            && kernels::can_look_back(device)
            && self.context.validation.wants(device.kind != DeviceKind::Software)
    }

    pub(super) fn scan_in_one_pass(
        &mut self,
        spec: Spec,
        inputs: &Inputs<'a>,
        targets: &[Target],
    ) -> Result<()> {
        let (all, words) = (0..spec.len, FIRST_STATE + 2 * spec.len.div_ceil(TILE));
        let (arrays, states) =
            (self.read_tiles(spec, inputs, &all), scratch(&mut self.buffers.state, self.plan, words));
        self.clear(Target::Device(states), words)?;
        self.launch_tiles(
            spec,
            (arrays, &all),
            Before::LookedUp(Bound::within(states, 0..words)),
            (targets, 0..spec.len),
        )
    }

    /// What is scanned, and what a compaction moves.
    fn read_tiles(&mut self, spec: Spec, inputs: &Inputs<'a>, words: &Range<usize>) -> [Bound; 2] {
        let x = self.buffers.read(self.plan, &inputs.x, 0, words.clone());
        let flags = inputs.y.as_ref().filter(|_| spec.function == Function::Compact);
        [flags.map_or(x, |flags| self.buffers.read(self.plan, flags, 1, words.clone())), x]
    }

    fn launch_tiles(
        &mut self,
        spec: Spec,
        ([x, y], words): ([Bound; 2], &Range<usize>),
        before: Before,
        (targets, places): (&[Target], Range<usize>),
    ) -> Result<()> {
        let (out, tiles) =
            (self.buffers.write(self.plan, targets[0], places.clone()), words.len().div_ceil(TILE));
        let count = match targets.get(1) {
            Some(&Target::Device(count)) => count,
            _ => scratch(&mut self.buffers.unused, self.plan, 1),
        };
        let (Before::Carried(totals) | Before::LookedUp(totals)) = before;
        let fields = [
            ("len", words.len()),
            ("is_exclusive", spec.is_exclusive.into()),
            ("carry_start", totals.start),
            ("is_first", (words.start == 0).into()),
            ("first_place", places.start),
            ("places", places.len()),
            ("last_tile", if words.end == spec.len { tiles - 1 } else { tiles }),
        ];
        let buffers = [("x", x), ("y", y), ("out", out), ("carries", totals), ("states", totals)]
            .map(|(name, own)| (name, own.region));
        let is_wide = x.is_wide() && y.is_wide() && (spec.function == Function::Compact || out.is_wide());
        let program =
            kernels::tiles(self.context, spec.summed(), matches!(before, Before::LookedUp(_)), is_wide)?;
        self.launch(
            program,
            &fields,
            &[&buffers[..], &[("count", count)]].concat(),
            [tiles, 1],
            2 * words.len(),
        )?;
        targets[0].finish(self.plan, out.region, places);
        Ok(())
    }
}
