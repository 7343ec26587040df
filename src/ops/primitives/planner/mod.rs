//! The plans of the primitives. A pass is cut into pieces that fit a binding, and the memory if they travel. Every cut is
//! between two tiles, so that none changes a bit of the result.

mod reduce;
mod scan;
mod sort;

use std::ops::Range;
use std::sync::Arc;

use super::arrays::{ALIGNED_WORDS, Input, PrimitiveBuffers, Target, scratch};
use super::kernels;
use super::passes::{Pass, Work, passes};
use super::problem::{Function, Problem, Spec};
use crate::job::PlanContext;
use crate::kernel::Program;
use crate::plan::{Block, Launch, PlanBuilder, Region};
use crate::util::pieces;
use crate::{Data, DeviceKind, Result};

/// No piece that travels takes more than this part of the job's memory.
const PIECES_IN_MEMORY: u64 = 4;
/// Larger ones would be no faster, and results would come less often.
const MAX_TRAVELLING_WORDS: usize = 16 << 20;
const MAX_SOFTWARE_TRAVELLING_WORDS: usize = 1 << 20;
const MAX_BOUND_WORDS: usize = 1 << 29;

pub(super) struct Planner<'p, 'a> {
    context: &'p PlanContext<'p>,
    pub plan: &'p mut PlanBuilder<'a>,
    buffers: &'p mut PrimitiveBuffers,
    /// The blocks of the outputs on the host that are still wanted.
    unfinished: &'p [Block],
    /// The most words in a piece of an array on the device, and in one that travels.
    bound_words: usize,
    travelling_words: usize,
}

/// What a pass may read.
#[derive(Clone)]
pub(super) struct Inputs<'a> {
    pub x: Input<'a>,
    pub y: Option<Input<'a>>,
    pub previous: Option<Input<'a>>,
}

/// Adds a primitive whose results stay on the device to a chain's plan.
pub(in crate::ops) fn add_to_chain<'a>(
    problem: &Problem<'a>,
    context: &PlanContext,
    plan: &mut PlanBuilder<'a>,
    buffers: &mut PrimitiveBuffers,
) -> Result<()> {
    Planner::new(context, plan, buffers, &[])?.whole(problem)
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(
        context: &'p PlanContext,
        plan: &'p mut PlanBuilder<'a>,
        buffers: &'p mut PrimitiveBuffers,
        unfinished: &'p [Block],
    ) -> Result<Self> {
        let device = &context.device;
        // A binding may start before its piece.
        let bound_words = (device.limits.binding_bytes as usize / 4).min(MAX_BOUND_WORDS) - 2 * ALIGNED_WORDS;
        let most = if device.kind == DeviceKind::Software {
            MAX_SOFTWARE_TRAVELLING_WORDS
        } else {
            MAX_TRAVELLING_WORDS
        };
        let travelling_words =
            ((context.memory_left(plan)? / PIECES_IN_MEMORY / 4) as usize).min(most).min(bound_words);
        Ok(Self { context, plan, buffers, unfinished, bound_words, travelling_words })
    }

    pub fn inputs(&mut self, problem: &Problem<'a>) -> Inputs<'a> {
        let mut input = |slot: usize, data: &Data<'a, u32>| {
            let Some(buffer) = data.on_device() else { return Input::Host(data.clone()) };
            let region = self.plan.resident(&buffer.resident);
            // A kernel cannot bind one buffer as its input and as its output. A sort's first pass writes to scratch anyway.
            if problem.spec.function.is_sort()
                || problem.out.iter().all(|out| out.resident != buffer.resident)
            {
                return Input::Device(region);
            }
            let copy = self.buffers.copies[slot].scratch(self.plan, region.bytes as usize);
            self.plan.copy(region, copy);
            Input::Device(copy)
        };
        Inputs { x: input(0, &problem.x), y: problem.y.as_ref().map(|y| input(1, y)), previous: None }
    }

    /// Plans all of a problem, with the arrays between its passes on the device.
    pub fn whole(&mut self, problem: &Problem<'a>) -> Result<()> {
        let (spec, inputs) = (problem.spec, self.inputs(problem));
        // A compaction leaves the rest of its destination as it is.
        let is_replaced = |at| at > 0 || spec.function != Function::Compact;
        let targets: Vec<_> = match &problem.out[..] {
            [] => (0..problem.results()).map(Target::Host).collect(),
            out => (0..)
                .zip(out)
                .map(|(at, out)| Target::Device(self.plan.resident_result(&out.resident, is_replaced(at))))
                .collect(),
        };
        if spec.function.is_sort() {
            return self.sort(spec, [Some(inputs.x), inputs.y], &targets, 0);
        }
        if let (0, Some(&count)) = (spec.len, targets.get(1)) {
            return self.clear(count, 1);
        }
        self.passes(spec, inputs, &targets)
    }

    /// Plans enough to have every kernel of a job whose `passes` each have a plan of their own, or if it has none, of the whole problem.
    pub fn prepare(&mut self, problem: &Problem<'a>, passes: &[Pass]) -> Result<()> {
        if passes.is_empty() && !problem.is_on_host() {
            return self.whole(problem);
        }
        let (mut inputs, mut spec) = (self.inputs(problem), problem.spec);
        let anywhere = [Target::Device(
            self.plan.scratch(4 * spec.len.max(spec.result_len()).next_multiple_of(4) as u64),
        ); 2];
        if spec.function.is_sort() {
            spec.len = spec.len.min(self.sort_capacity(problem.has_values())?);
            spec.kept = spec.kept.min(spec.len);
            return self.sort(spec, [Some(inputs.x), inputs.y], &anywhere[..problem.results()], 0);
        }
        inputs.previous = Some(inputs.x.clone());
        passes.iter().try_for_each(|&pass| self.pass(spec, pass, &inputs, &anywhere[..1]))
    }

    fn passes(&mut self, spec: Spec, mut inputs: Inputs<'a>, targets: &[Target]) -> Result<()> {
        if self.looks_back(spec, &inputs, targets[0]) {
            return self.scan_in_one_pass(spec, &inputs, targets);
        }
        for pass in passes(spec, false) {
            if pass.output == 0 {
                return self.pass(spec, pass, &inputs, targets);
            }
            let region = scratch(&mut self.buffers.intermediates[pass.output % 2], self.plan, pass.words);
            self.pass(spec, pass, &inputs, &[Target::Device(region)])?;
            inputs.previous = Some(Input::Device(region));
        }
        Ok(())
    }

    pub fn pass(&mut self, spec: Spec, pass: Pass, inputs: &Inputs<'a>, targets: &[Target]) -> Result<()> {
        match pass.work {
            Work::Clear => self.clear(targets[0], pass.words),
            Work::Reduce(level) => self.reduce(spec, level, inputs, targets[0]),
            Work::Carry => self.carry(spec, pass.words, inputs, targets[0]),
            Work::Tiles => self.scan_tiles(spec, inputs, targets),
        }
    }

    fn clear(&mut self, target: Target, words: usize) -> Result<()> {
        for words in self.pieces(0..words, [], target, ALIGNED_WORDS) {
            let (out, len) = (self.buffers.write(self.plan, target, words.clone()).region, words.len());
            self.launch(
                kernels::clear(self.context)?,
                &[("len", len)],
                &[("out", out)],
                [len.div_ceil(256), 1],
                len,
            )?;
            target.finish(self.plan, out, words);
        }
        Ok(())
    }

    /// The most words in a piece of a pass.
    fn most_words<'i>(&self, inputs: impl IntoIterator<Item = &'i Input<'i>>, target: Target) -> usize {
        let travels = matches!(target, Target::Host(_))
            || inputs.into_iter().any(|input| matches!(input, Input::Host(_)));
        if travels { self.travelling_words } else { self.bound_words }
    }

    /// Pieces of a vector, which start at multiples of a `grain`.
    fn pieces<'i>(
        &self,
        words: Range<usize>,
        inputs: impl IntoIterator<Item = &'i Input<'i>>,
        target: Target,
        grain: usize,
    ) -> Vec<Range<usize>> {
        pieces(words, (self.most_words(inputs, target) / grain).max(1) * grain).collect()
    }

    fn is_wanted(&self, target: Target, words: &Range<usize>) -> bool {
        let Target::Host(output) = target else { return true };
        self.unfinished.iter().any(|block| {
            block.output == output && block.rows.start.max(words.start) < block.rows.end.min(words.end)
        })
    }

    /// Adds a stage of one step, which takes about as long as moving so many `words`.
    fn launch(
        &mut self,
        program: Arc<Program>,
        fields: &[(&str, usize)],
        buffers: &[(&str, Region)],
        [x, y]: [usize; 2],
        words: usize,
    ) -> Result<()> {
        let launch = Launch {
            program,
            fields: &[fields, &[("zero", 0)]].concat(),
            buffers,
            grid: [x, y, 1],
            steps: 1,
        };
        let cost = (words / (x * y)).next_power_of_two();
        launch.add_to(self.plan, &self.context.device, cost).map(|stage| stage.weight = words as f64)
    }
}
