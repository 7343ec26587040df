//! The host's side of a multiply: packs panels for upload, and puts finished rows in their place.

use std::ops::Range;
use std::sync::Arc;

use super::choice::{Choice, choose, every_choice};
use super::destination::{Destination, Rect, Rects};
use super::journal::Journal;
use super::planner::{self, LEAST_MEMORY};
use super::problem::Problem;
use crate::channel::{Delivery, Staging};
use crate::data::{Layout, Values};
use crate::job::{Demand, Operation, Reach};
use crate::plan::{Plan, PlanContext, Trial};
use crate::util::{copy_in_parallel, hash, runs};
use crate::{Checkpoint, Matrix, Result};

/// Short lines are gathered up to this many values before they are written to staging memory.
const BATCH: usize = 8 << 10;
const LONG_LINE: usize = 256;

/// A finished rectangle of a result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MatrixPart {
    /// Its rows in the result.
    pub rows: Range<usize>,
    /// Its columns in the result.
    pub columns: Range<usize>,
    /// Its values.
    pub values: Matrix,
}

/// A part of A, B or C, uploaded as the rows of `lines`, each padded with zeros to a multiple of 4.
pub(super) struct Source {
    pub matrix: usize,
    pub lines: Layout,
}

/// A block of the result, read back as rows padded to a multiple of 4.
#[derive(Clone)]
pub(super) struct Sink {
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

/// What a plan's sources and sinks are.
#[derive(Default)]
pub(super) struct Routes {
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
}

pub(super) struct MatmulOperation<'a, D> {
    /// A C with no values stands for the destination's own.
    pub problem: Problem<'a>,
    routes: Routes,
    /// The memory that the last plan was allowed, or less if it left most of that unused.
    memory: u64,
    pub destination: D,
    /// What is final, from a checkpoint too.
    finished: Rects,
    /// Whether any of the result has been written, and the block that the CPU twin is at.
    has_written: bool,
    #[cfg(feature = "cpu")]
    turns: Option<std::vec::IntoIter<Rect>>,
    unread: Rects,
    /// What was final already of the block that is being written, which another device or plan has cut differently.
    overlap: Vec<(Rect, Vec<f32>)>,
    journal: Option<Journal>,
    /// The last plan's. A smaller one keeps it, as validating another would wait for the memory that this job holds.
    choice: Option<Choice>,
    trial: Option<(Trial, Arc<PlanContext>)>,
}

impl<'a, D: Destination> MatmulOperation<'a, D> {
    pub fn new(problem: Problem<'a>, mut destination: D, checkpoint: Option<Checkpoint>) -> Result<Self> {
        let mut finished = Rects::default();
        let journal = checkpoint
            .map(|folder| Journal::open(folder, &problem, &mut destination, &mut finished))
            .transpose()?;
        let (routes, unread) = (Routes::default(), finished.clone());
        Ok(Self {
            problem,
            routes,
            memory: 0,
            destination,
            finished,
            has_written: false,
            #[cfg(feature = "cpu")]
            turns: None,
            unread,
            overlap: Vec::new(),
            journal,
            choice: None,
            trial: None,
        })
    }

    fn plan_within(&mut self, context: &PlanContext, choice: Choice, memory: u64) -> Result<Plan> {
        let mut plan = Plan::new(self.problem.name());
        let routes = planner::plan(context, &self.problem, choice, memory, &self.finished, &mut plan);
        (self.routes, self.memory) =
            (routes.map_err(|error| error.about(&plan.name))?, memory.min(4 * plan.own_bytes()));
        Ok(plan)
    }

    /// Sets aside the final values that a block is about to write over. Parts with them may have been handed out.
    fn begin(&mut self, rect: &Rect) -> Result<()> {
        self.restore_overlap(None)?;
        let read = |piece: Rect| self.destination.read(&piece).map(|values| (piece, values));
        self.overlap = self.finished.within(rect).map(read).collect::<Result<_>>()?;
        Ok(())
    }

    /// Puts those back: into the window of `block`, or if the block was abandoned, each into a window of its own.
    fn restore_overlap(&mut self, block: Option<&Rect>) -> Result<()> {
        for (piece, values) in std::mem::take(&mut self.overlap) {
            let whole = block.unwrap_or(&piece);
            let window = self.destination.window(whole);
            let [top, left] = [0, 1].map(|side| piece[side].start - whole[side].start);
            for (at, value) in values.into_iter().enumerate() {
                window.values[window.layout.at(top + at / piece[1].len(), left + at % piece[1].len())] =
                    value;
            }
            if block.is_none() {
                self.destination.commit(&piece)?;
            }
        }
        Ok(())
    }

    /// The destination's last window has been filled.
    pub fn commit(&mut self, rect: Rect) -> Result<()> {
        self.restore_overlap(Some(&rect))?;
        self.destination.commit(&rect)?;
        for new in self.finished.outside(rect) {
            self.finished.add(new.clone());
            self.unread.add(new.clone());
            if let Some(journal) = &mut self.journal {
                journal.add(new, &self.problem, &mut self.destination)?;
            }
        }
        Ok(())
    }
}

impl<D: Destination> Operation for MatmulOperation<'_, D> {
    type Output = D::Output;
    type Part = MatrixPart;

    fn name(&self) -> String {
        self.problem.name()
    }

    fn demand(&self) -> Demand {
        let Problem { operands, c, out, .. } = &self.problem;
        let [m, n, k] = self.problem.shape().map(|side| side as f64);
        let views = || operands.iter().chain(c).chain(out);
        let sizes = views()
            .filter(|view| view.data.on_device().is_none())
            .map(|view| (view.rows() * view.columns()) as f64);
        let bytes = 4.0 * (sizes.sum::<f64>() + if out.is_some() { 0.0 } else { m * n });
        let reach =
            if views().any(|view| view.data.on_device().is_some()) { Reach::Pinned } else { Reach::Anywhere };
        // Memory limits a narrow multiply, and not arithmetic.
        Demand {
            class: hash(("matmul", (m.min(n).min(k) as u64).clamp(1, 256).ilog2(), reach == Reach::Pinned)),
            work: Some(2.0 * m * n * k),
            bytes,
            reach,
        }
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let (choice, trial) = choose(context, &self.problem, self.finished.0.is_empty())?;
        (self.choice, self.trial) = (Some(choice), trial.map(|trial| (trial, Arc::clone(context))));
        self.plan_within(context, choice, context.free_memory())
    }

    fn kernels(&mut self, context: &Arc<PlanContext>) -> Result<Vec<Arc<crate::kernel::Program>>> {
        let mut kernels = Vec::new();
        for choice in every_choice(context, &self.problem)? {
            kernels.extend(self.plan_within(context, choice, context.free_memory())?.programs());
        }
        Ok(kernels)
    }

    fn may_block(&self) -> bool {
        self.journal.is_some() || D::IS_A_FILE
    }

    /// Another device cuts other blocks, and would add to a C that has been written over once more.
    fn can_move(&self) -> bool {
        !self.has_written || self.problem.c.as_ref().is_none_or(|c| c.data.len() > 0)
    }

    #[cfg(feature = "cpu")]
    fn compute(&mut self, cores: &crate::cpu::Cores) -> Result<crate::job::Turn> {
        use super::{destination::area, twin};
        let Self { problem, finished, turns, .. } = self;
        let unfinished = |block: &Rect| !finished.cover(problem.as_asked(block.clone()));
        let turns = turns.get_or_insert_with(|| {
            twin::blocks(problem).into_iter().filter(unfinished).collect::<Vec<_>>().into_iter()
        });
        let Some(block) = turns.next() else { return Ok(crate::job::Turn::DONE) };
        let (left, [m, n, _]) = (turns.as_slice().iter().map(area).sum::<usize>(), problem.shape());
        let (tiles, rect) = (twin::multiply(problem, &block, cores), problem.as_asked(block.clone()));
        self.begin(&rect)?;
        let (problem, window) = (&self.problem, self.destination.window(&rect));
        let mut out = if problem.flipped { window.transposed() } else { window };
        tiles
            .into_iter()
            .for_each(|tile| twin::store(problem, tile, [block[0].start, block[1].start], &mut out));
        let fractions = [left + area(&block), left].map(|left| 1.0 - left as f64 / (m * n) as f64);
        self.commit(rect).map(|()| crate::job::Turn { fractions, has_part: true })
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        if self.journal.is_some() { Err(crate::checkpoint::on_a_server()) } else { Ok(Some(self)) }
    }

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        let Source { matrix, lines } = &self.routes.sources[source];
        let data = self.problem.operands.get(*matrix).or(self.problem.c.as_ref()).map(|view| &view.data);
        let values =
            data.map(Values::floats).filter(|values| !values.is_empty()).unwrap_or(self.destination.values());
        let halves = data.map_or(&[][..], Values::halves);
        let runs = runs(offset as usize / 4, bytes as usize / 4, lines.columns.next_multiple_of(4));
        let runs = runs.map(|(line, run)| {
            (lines.at(line, run.start), run.end.min(lines.columns).saturating_sub(run.start), run.len())
        });
        if halves.is_empty() && lines.column_stride == 1 && lines.columns >= LONG_LINE {
            let pieces = runs.flat_map(|(first, real, len)| {
                [values.get(first..first + real).unwrap_or_default(), &[0.0; 3][..len - real]]
            });
            return staging.gather(0, &pieces.map(bytemuck::cast_slice).collect::<Vec<_>>());
        }
        let mut written = 0;
        let mut write = |values: &[f32]| {
            staging.write(written, bytemuck::cast_slice(values));
            written += size_of_val(values);
        };
        let mut batch = Vec::new();
        for (first, real, len) in runs {
            match lines.column_stride {
                stride if !halves.is_empty() => {
                    batch.extend((0..real).map(|at| halves[first + at * stride].to_f32()))
                }
                1 if real > 0 => batch.extend_from_slice(&values[first..][..real]),
                stride => batch.extend((0..real).map(|at| values[first + at * stride])),
            }
            batch.resize(batch.len() + len - real, 0.0);
            if batch.len() >= BATCH {
                write(&batch);
                batch.clear();
            }
        }
        write(&batch);
    }

    fn accept(&mut self, Delivery { sink, offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        let Sink { rows, columns } = self.routes.sinks[sink].clone();
        let (bytes, mut data): (_, &[f32]) = (data.len(), bytemuck::cast_slice(data));
        let rect = self.problem.as_asked([rows.clone(), columns.clone()]);
        if offset == 0 {
            self.begin(&rect)?;
        }
        let view = self.destination.window(&rect);
        let block = if self.problem.flipped { view.layout.transposed() } else { view.layout };
        let (start, pitch) = (offset as usize / 4, columns.len().next_multiple_of(4));
        let is_last = start + data.len() == rows.len() * pitch;
        let runs = runs(start, data.len(), pitch).filter_map(|(row, run)| {
            let real = &data.split_off(..run.len())?[..run.end.min(block.columns).saturating_sub(run.start)];
            (!real.is_empty()).then(|| (block.at(row, run.start), real))
        });
        if block.column_stride == 1 && block.columns >= LONG_LINE {
            // No two elements of a destination share a place, so its rows follow each other.
            let (mut rest, mut passed) = (view.values, 0);
            let pairs = runs.filter_map(|(first, real)| {
                let gap = first - std::mem::replace(&mut passed, first + real.len());
                Some((&mut rest.split_off_mut(..gap + real.len())?[gap..], real))
            });
            copy_in_parallel(bytes, pairs, |(to, from)| to.copy_from_slice(from));
        } else {
            for (first, real) in runs {
                (0..)
                    .zip(real)
                    .for_each(|(at, &value)| view.values[first + at * block.column_stride] = value);
            }
        }
        self.has_written = true;
        if is_last {
            self.commit(rect)?;
        }
        Ok(is_last)
    }

    fn smaller_plan(&mut self, context: &Arc<PlanContext>) -> Option<Plan> {
        let memory = Some(self.memory / 2).filter(|&memory| memory >= LEAST_MEMORY)?;
        log::warn!("the device is out of memory, so {} will use at most {memory} bytes", self.problem.name());
        self.trial = None;
        self.plan_within(context, self.choice?, memory).ok()
    }

    fn took(&mut self, computing: std::time::Duration) {
        self.trial
            .take()
            .into_iter()
            .for_each(|(trial, context)| context.tuning.record(trial, computing.as_secs_f64()));
    }

    fn end(&mut self, well: bool) -> Result<()> {
        let finished = if well { self.destination.finish() } else { Ok(()) };
        let journal = self.journal.as_mut();
        finished.clone().and(
            journal.map_or(Ok(()), |j| j.end(well && finished.is_ok(), &self.problem, &mut self.destination)),
        )
    }

    fn take_part(&mut self) -> Option<MatrixPart> {
        let rect = (!self.unread.0.is_empty()).then(|| self.unread.0.remove(0))?;
        let values = self.destination.read(&rect).inspect_err(|error| log::warn!("{error}")).ok()?;
        let [rows, columns] = rect;
        Some(MatrixPart { values: Matrix::new(values, rows.len(), columns.len()).ok()?, rows, columns })
    }

    fn take_output(&mut self) -> D::Output {
        self.unread.0.clear();
        self.destination.take()
    }
}
