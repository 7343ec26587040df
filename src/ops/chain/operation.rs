//! The host's side of a chain: uploads its inputs, gathers its outputs, and answers "stop?".

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::buffers::{Named, Start, Store};
use super::journal::Journal;
use super::stage::StageWork;
use super::{BufferPart, Outputs, Recipe, Twin, planner};
use crate::channel::{Delivery, Staging};
use crate::cpu::Cores;
use crate::job::{Demand, Operation, Reach, Turn};
use crate::ops::spmv::SparseSources;
use crate::plan::{Plan, PlanContext, RestorePoint};
use crate::util::{hash, place};
use crate::{Error, Result};

pub(super) type Test<'a> = Box<dyn FnMut(&[u8]) -> bool + Send + 'a>;

/// What a readback is for. Each names one of the chain's buffers.
#[derive(Clone, Copy)]
pub(super) enum Sink {
    /// The output, from a byte offset on. If `row_bytes` is set, whole rows are delivered as they come.
    Output {
        buffer: usize,
        start: u64,
        row_bytes: Option<u64>,
    },
    /// The rows that were delivered as final, read again at the end.
    Recheck {
        buffer: usize,
        row_bytes: u64,
    },
    Snapshot {
        buffer: usize,
    },
}

/// What a plan reads back, and what it uploads beyond the chain's own buffers.
#[derive(Default)]
pub(super) struct Routes {
    pub sinks: Vec<Sink>,
    pub sparse: SparseSources,
}

/// A part that has not been taken. Final rows are copied out of the output only then.
struct Unread {
    buffer: usize,
    part: BufferPart,
}

pub(super) struct ChainOperation<'a> {
    pub recipe: Recipe<'a>,
    /// Made once the chain has been found to be sound.
    pub stores: Vec<Option<Box<dyn Store>>>,
    routes: Routes,
    /// The snapshot that is coming in.
    snapshot: Vec<u8>,
    unread: VecDeque<Unread>,
    has_final_rows: bool,
    has_corrected_rows: bool,
    stopped_after: Option<u64>,
    journal: Option<Journal>,
}

impl<'a> ChainOperation<'a> {
    pub fn new(recipe: Recipe<'a>) -> Self {
        let (stores, routes, snapshot, unread, has_final_rows, has_corrected_rows, stopped_after, journal) =
            Default::default();
        Self {
            recipe,
            stores,
            routes,
            snapshot,
            unread,
            has_final_rows,
            has_corrected_rows,
            stopped_after,
            journal,
        }
    }

    pub fn run_twin(&mut self) -> Result<()> {
        self.recipe.check_names().and_then(|()| self.make_stores())?;
        let Recipe { buffers, twin, .. } = &mut self.recipe;
        let twin = twin
            .as_mut()
            .ok_or_else(|| Error::input("a kernel runs on the CPU only if it is given a twin"))?;
        let run = || twin(&mut Twin::new(buffers, &mut self.stores));
        catch_unwind(AssertUnwindSafe(run)).map_err(|_| Error::input("its CPU twin panicked"))?
    }

    pub fn make_stores(&mut self) -> Result<()> {
        let store = |named: &Named| named.new_store.map(|_| named.store()).transpose();
        self.stores = self.recipe.buffers.iter().map(store).collect::<Result<_>>()?;
        Ok(())
    }

    /// Queues a part. It takes the place of an unread snapshot of its buffer, or joins unread rows.
    pub fn queue(&mut self, buffer: usize, mut part: BufferPart) {
        let earlier = self
            .unread
            .iter()
            .position(|unread| unread.buffer == buffer && unread.part.is_final == part.is_final);
        if let Some(earlier) = earlier.and_then(|at| self.unread.remove(at)) {
            part.range =
                part.range.start.min(earlier.part.range.start)..part.range.end.max(earlier.part.range.end);
        }
        self.unread.push_back(Unread { buffer, part });
    }
}

impl Operation for ChainOperation<'_> {
    type Output = Outputs;
    type Part = BufferPart;

    fn name(&self) -> String {
        self.recipe.name()
    }

    fn may_block(&self) -> bool {
        self.recipe.checkpoint.is_some() || !self.recipe.tests.is_empty()
    }

    fn demand(&self) -> Demand {
        let Recipe { buffers, sections, twin, .. } = &self.recipe;
        let stages = || sections.iter().flat_map(|section| &section.stages);
        let is_pinned = buffers.iter().any(|buffer| matches!(buffer.start, Start::Device(_)))
            || stages().any(|stage| matches!(stage.work, StageWork::BuiltIn(_)));
        let reach = match twin {
            _ if is_pinned => Reach::Pinned,
            Some(_) if self.recipe.checkpoint.is_none() => Reach::Anywhere,
            _ => Reach::Gpus,
        };
        let kernels: Vec<_> =
            self.recipe.kernels().map(|(kernel, options)| (kernel.digest(), options.steps)).collect();
        let rounds: Vec<_> = sections.iter().map(|section| section.rounds.checked_ilog2()).collect();
        Demand {
            class: hash((kernels, rounds)),
            work: None,
            bytes: buffers.iter().map(|buffer| buffer.bytes() as f64).sum(),
            reach,
        }
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let opened = self.recipe.checkpoint.clone().map(|folder| Journal::open(folder, &self.recipe));
        let (mut journal, saved) = opened.transpose()?.unzip();
        let saved = saved.flatten();
        // A resumed chain keeps the stages that it had, whatever the device is now.
        let (band, stopped_after) =
            saved.as_ref().map_or((context.device.fill(), None), |saved| (saved.band, saved.stopped_after));
        let (mut plan, routes, regions) = planner::plan(context, &self.recipe, band)?;
        if let Some(journal) = &mut journal {
            journal.attach(&mut plan, regions, band, saved)?;
        }
        (self.routes, self.journal, self.stopped_after) = (routes, journal, stopped_after);
        self.make_stores().map(|()| plan)
    }

    /// Another device starts again, so its rows could differ from those that were called final.
    fn can_move(&self) -> bool {
        !self.has_final_rows
    }

    fn compute(&mut self, _: &Cores) -> Result<Turn> {
        self.run_twin().map(|()| Turn::DONE)
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        Ok(Some(self))
    }

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        match source.checked_sub(self.recipe.buffers.len()) {
            None => staging.copy(self.recipe.buffers[source].contents(), offset, bytes),
            Some(sparse) => self.routes.sparse.sources[sparse].fill([&[]; 2], offset, bytes, staging),
        }
    }

    fn accept(&mut self, Delivery { sink, offset, fraction }: Delivery, data: &[u8]) -> Result<bool> {
        let (buffer, range, is_final, bytes) = match self.routes.sinks[sink] {
            Sink::Output { buffer, start, row_bytes } => {
                let (start, all) = (start + offset, self.recipe.buffers[buffer].bytes());
                self.stores[buffer].iter_mut().for_each(|store| place(store.bytes_mut(), start, data));
                let Some(row) = row_bytes else { return Ok(false) };
                (buffer, start / row * row..all.min(start + data.len() as u64) / row * row, true, Vec::new())
            }
            Sink::Recheck { buffer, row_bytes: row } => {
                let Some(store) = &mut self.stores[buffer] else { return Ok(false) };
                if store.bytes()[offset as usize..].starts_with(data) {
                    return Ok(false);
                }
                place(store.bytes_mut(), offset, data);
                if !std::mem::replace(&mut self.has_corrected_rows, true) {
                    let name = &self.recipe.buffers[buffer].name;
                    log::warn!(
                        "rows of `{name}` changed after `final_rows` had them delivered, and are delivered again"
                    );
                }
                (
                    buffer,
                    offset / row * row..(offset + data.len() as u64).next_multiple_of(row),
                    true,
                    Vec::new(),
                )
            }
            Sink::Snapshot { buffer } => {
                let all = self.recipe.buffers[buffer].bytes();
                self.snapshot.truncate(offset as usize);
                self.snapshot.extend_from_slice(data);
                if (self.snapshot.len() as u64) < all {
                    return Ok(false);
                }
                self.snapshot.truncate(all as usize);
                (buffer, 0..all, false, std::mem::take(&mut self.snapshot))
            }
        };
        if range.is_empty() {
            return Ok(false);
        }
        let Named { name, element_bytes, .. } = &self.recipe.buffers[buffer];
        let range = range.start as usize / element_bytes..range.end as usize / element_bytes;
        self.has_final_rows |= is_final;
        self.queue(buffer, BufferPart { name: name.clone(), range, is_final, fraction, bytes });
        Ok(true)
    }

    fn restore_point(&mut self, restore_point: RestorePoint) -> Result<()> {
        self.journal
            .as_mut()
            .map_or(Ok(()), |journal| journal.add(restore_point, self.stopped_after, &self.recipe.buffers))
    }

    fn end(&mut self, well: bool) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.end(well, &self.recipe.buffers))
    }

    fn should_stop(&mut self, test: usize, rounds: u64, data: &[u8]) -> bool {
        let stop = self.recipe.tests[test](data);
        self.stopped_after = stop.then_some(rounds);
        stop
    }

    fn take_part(&mut self) -> Option<BufferPart> {
        let Unread { buffer, mut part } = self.unread.pop_front()?;
        if let Some(store) = self.stores[buffer].as_mut().filter(|_| part.is_final) {
            let size = self.recipe.buffers[buffer].element_bytes;
            part.bytes = store.bytes_mut()[part.range.start * size..part.range.end * size].to_vec();
        }
        Some(part)
    }

    fn take_output(&mut self) -> Outputs {
        self.unread.clear();
        let stores = self.recipe.buffers.iter().zip(&mut self.stores);
        let buffers =
            stores.filter_map(|(named, store)| Some((named.name.clone(), named.element_name, store.take()?)));
        Outputs { buffers: buffers.collect(), stopped_after: self.stopped_after }
    }
}
