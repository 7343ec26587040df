//! The host's side of a multiply: packs panels for upload, and puts finished rows in their place.

use std::ops::Range;
use std::sync::Arc;

use super::destination::{Destination, Rects};
use super::journal::Journal;
use super::planner::{self, LEAST_MEMORY};
use super::problem::Problem;
use crate::data::Layout;
use crate::job::{Delivery, Host, Staging};
use crate::ops::Workshop;
use crate::plan::Plan;
use crate::util::runs;
use crate::{Checkpoint, Matrix, Result};

/// Short lines are gathered up to this many values before they are written to staging memory.
const BATCH: usize = 8 << 10;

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

pub(super) struct MatmulHost<'a, D> {
    workshop: Arc<Workshop>,
    /// A C with no values stands for the destination's own.
    problem: Problem<'a>,
    routes: Routes,
    /// The memory that the last plan was allowed, or less if it left most of that unused.
    memory: u64,
    destination: D,
    /// What came from a checkpoint.
    resumed: Rects,
    unread: Rects,
    journal: Option<Journal>,
}

impl<'a, D: Destination> MatmulHost<'a, D> {
    pub fn start(
        workshop: &Arc<Workshop>,
        problem: Problem<'a>,
        mut destination: D,
        checkpoint: Option<Checkpoint>,
    ) -> Result<(Plan, Self)> {
        let mut resumed = Rects::default();
        let journal = checkpoint
            .map(|folder| Journal::open(folder, &problem, &mut destination, &mut resumed))
            .transpose()?;
        let (workshop, routes, unread) = (Arc::clone(workshop), Routes::default(), resumed.clone());
        let mut host = Self { workshop, problem, routes, memory: 0, destination, resumed, unread, journal };
        Ok((host.plan(host.workshop.free_memory())?, host))
    }

    fn plan(&mut self, memory: u64) -> Result<Plan> {
        let mut plan = Plan::new(self.problem.name());
        let routes = planner::plan(&self.workshop, &self.problem, memory, &self.resumed, &mut plan);
        (self.routes, self.memory) =
            (routes.map_err(|error| error.about(&plan.name))?, memory.min(4 * plan.own_bytes()));
        Ok(plan)
    }
}

impl<D: Destination> Host for MatmulHost<'_, D> {
    type Output = D::Output;
    type Part = MatrixPart;

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        let Source { matrix, lines } = &self.routes.sources[source];
        let values =
            self.problem.operands.get(*matrix).or(self.problem.c.as_ref()).map(|view| view.data.on_host());
        let values = values.filter(|values| !values.is_empty()).unwrap_or(self.destination.values());
        let mut written = 0;
        let mut write = |values: &[f32]| {
            staging.write(written, bytemuck::cast_slice(values));
            written += size_of_val(values);
        };
        let mut batch = Vec::new();
        for (line, run) in runs(offset as usize / 4, bytes as usize / 4, lines.columns.next_multiple_of(4)) {
            let (first, real) =
                (lines.at(line, run.start), run.end.min(lines.columns).saturating_sub(run.start));
            match lines.column_stride {
                1 if real >= BATCH / 8 => {
                    write(&batch);
                    batch.clear();
                    write(&values[first..][..real]);
                }
                1 if real > 0 => batch.extend_from_slice(&values[first..][..real]),
                stride => batch.extend((0..real).map(|at| values[first + at * stride])),
            }
            batch.resize(batch.len() + run.len() - real, 0.0);
            if batch.len() >= BATCH {
                write(&batch);
                batch.clear();
            }
        }
        write(&batch);
    }

    fn accept(&mut self, Delivery { sink, offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        let Sink { rows, columns } = &self.routes.sinks[sink];
        let mut data: &[f32] = bytemuck::cast_slice(data);
        let rect = self.problem.as_asked([rows.clone(), columns.clone()]);
        let view = self.destination.window(&rect);
        let block = if self.problem.flipped { view.layout.transposed() } else { view.layout };
        let (start, pitch) = (offset as usize / 4, columns.len().next_multiple_of(4));
        let is_last = start + data.len() == rows.len() * pitch;
        for (row, run) in runs(start, data.len(), pitch) {
            let (first, real) =
                (block.at(row, run.start), &data[..run.end.min(block.columns).saturating_sub(run.start)]);
            match block.column_stride {
                1 if !real.is_empty() => view.values[first..][..real.len()].copy_from_slice(real),
                stride => (0..).zip(real).for_each(|(at, &value)| view.values[first + at * stride] = value),
            }
            data = &data[run.len()..];
        }
        if is_last {
            self.destination.commit(&rect)?;
            self.unread.add(rect.clone());
            if let Some(journal) = &mut self.journal {
                journal.add(rect, &self.problem, &mut self.destination)?;
            }
        }
        Ok(is_last)
    }

    fn smaller_plan(&mut self) -> Option<Plan> {
        let memory = Some(self.memory / 2).filter(|&memory| memory >= LEAST_MEMORY)?;
        log::warn!("the device is out of memory, so {} will use at most {memory} bytes", self.problem.name());
        self.plan(memory).ok()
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
