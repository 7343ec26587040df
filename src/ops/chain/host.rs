//! The host's side of a chain: uploads its inputs, gathers its outputs, and answers "stop?".

use std::collections::VecDeque;

use super::buffers::{Named, Store};
use super::journal::Journal;
use super::{Outputs, Partial};
use crate::Result;
use crate::job::{Delivery, Host, Staging};
use crate::ops::spmv::Stock;
use crate::plan::Mark;
use crate::util::place;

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
    Snapshot {
        buffer: usize,
    },
}

/// What a plan reads back, and what it uploads beyond the chain's own buffers.
#[derive(Default)]
pub(super) struct Routes {
    pub sinks: Vec<Sink>,
    pub sparse: Stock,
}

/// A part that has not been taken. Final rows are copied out of the output only then.
struct Unread {
    buffer: usize,
    part: Partial,
}

pub(super) struct ChainHost<'a> {
    buffers: Vec<Named<'a>>,
    stores: Vec<Option<Box<dyn Store>>>,
    routes: Routes,
    tests: Vec<Test<'a>>,
    /// The snapshot that is coming in.
    snapshot: Vec<u8>,
    unread: VecDeque<Unread>,
    pub stopped_after: Option<u64>,
    pub journal: Option<Journal>,
}

impl<'a> ChainHost<'a> {
    pub fn new(buffers: Vec<Named<'a>>, routes: Routes, tests: Vec<Test<'a>>) -> Result<Self> {
        let store = |named: &Named| {
            named.new_store.map(|new| new(named.len).map_err(|e| e.about(&named.name))).transpose()
        };
        let stores = buffers.iter().map(store).collect::<Result<_>>()?;
        Ok(Self {
            buffers,
            stores,
            routes,
            tests,
            snapshot: Vec::new(),
            unread: VecDeque::new(),
            stopped_after: None,
            journal: None,
        })
    }

    /// Queues a part. It takes the place of an unread snapshot of its buffer, or joins unread rows.
    fn queue(&mut self, buffer: usize, mut part: Partial) {
        let earlier = self
            .unread
            .iter()
            .position(|unread| unread.buffer == buffer && unread.part.is_final == part.is_final);
        if let Some(earlier) = earlier.and_then(|at| self.unread.remove(at)) {
            part.range.start = earlier.part.range.start;
        }
        self.unread.push_back(Unread { buffer, part });
    }
}

impl Host for ChainHost<'_> {
    type Output = Outputs;
    type Part = Partial;

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        match source.checked_sub(self.buffers.len()) {
            None => staging.copy(self.buffers[source].contents(), offset, bytes),
            Some(sparse) => self.routes.sparse.sources[sparse].fill([&[]; 2], offset, bytes, staging),
        }
    }

    fn accept(&mut self, Delivery { sink, offset, fraction }: Delivery, data: &[u8]) -> Result<bool> {
        let (buffer, range, is_final, bytes) = match self.routes.sinks[sink] {
            Sink::Output { buffer, start, row_bytes } => {
                let (start, all) = (start + offset, self.buffers[buffer].bytes());
                self.stores[buffer].iter_mut().for_each(|store| place(store.bytes_mut(), start, data));
                let Some(row) = row_bytes else { return Ok(false) };
                (buffer, start / row * row..all.min(start + data.len() as u64) / row * row, true, Vec::new())
            }
            Sink::Snapshot { buffer } => {
                let all = self.buffers[buffer].bytes();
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
        let Named { name, element_bytes, .. } = &self.buffers[buffer];
        let range = range.start as usize / element_bytes..range.end as usize / element_bytes;
        self.queue(buffer, Partial { name: name.clone(), range, is_final, fraction, bytes });
        Ok(true)
    }

    fn mark(&mut self, mark: Mark) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.add(mark, self.stopped_after, &self.buffers))
    }

    fn end(&mut self, well: bool) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.end(well, &self.buffers))
    }

    fn should_stop(&mut self, test: usize, rounds: u64, data: &[u8]) -> bool {
        let stop = self.tests[test](data);
        self.stopped_after = stop.then_some(rounds);
        stop
    }

    fn take_part(&mut self) -> Option<Partial> {
        let Unread { buffer, mut part } = self.unread.pop_front()?;
        if let Some(store) = self.stores[buffer].as_mut().filter(|_| part.is_final) {
            let size = self.buffers[buffer].element_bytes;
            part.bytes = store.bytes_mut()[part.range.start * size..part.range.end * size].to_vec();
        }
        Some(part)
    }

    fn take_output(&mut self) -> Outputs {
        self.unread.clear();
        let stores = self.buffers.iter().zip(&mut self.stores);
        let buffers =
            stores.filter_map(|(named, store)| Some((named.name.clone(), named.element_name, store.take()?)));
        Outputs { buffers: buffers.collect(), stopped_after: self.stopped_after }
    }
}
