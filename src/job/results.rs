//! The one record of which blocks of a job's output are finished.

use std::collections::{BTreeMap, VecDeque};

use super::block_set::BlockSet;
use super::output::{Output, SavedAs};
use crate::Result;
use crate::checkpoint::Field;
use crate::plan::{Block, BlockReadback, Strided};

/// Something that a checkpoint has yet to save.
pub(super) enum Unsaved {
    Block(Block),
    /// A block that has been read from the output, or an operation's state, which `replaces` the last record.
    Fields {
        fields: Vec<Field>,
        replaces: bool,
    },
}

pub(crate) struct Results<O> {
    pub output: O,
    /// All of each output.
    outputs: Vec<Block>,
    finished: BlockSet,
    finished_elements: u128,
    total_elements: u128,
    /// The share of the job that is done.
    fraction: f64,
    /// For each output, the blocks that the caller has not taken as parts, oldest first.
    unread: BTreeMap<usize, VecDeque<Block>>,
    /// Whether that has grown since the driver last looked.
    pub(super) has_new_part: bool,
    /// `None` for a job without a checkpoint.
    pub(super) unsaved: Option<VecDeque<Unsaved>>,
}

impl<O: Output> Results<O> {
    pub(super) fn new(output: O, outputs: Vec<Block>) -> Self {
        let total_elements = outputs.iter().map(|block| block.area() as u128).sum();
        let (finished, unread) = Default::default();
        Self {
            output,
            outputs,
            finished,
            finished_elements: 0,
            total_elements,
            fraction: 0.0,
            unread,
            has_new_part: false,
            unsaved: None,
        }
    }

    /// The blocks that are not finished. A list's come in order.
    pub fn unfinished(&self) -> impl Iterator<Item = Block> {
        self.outputs.iter().flat_map(|output| self.finished.missing(output))
    }

    pub fn is_finished(&self, block: &Block) -> bool {
        self.finished.missing(block).is_empty()
    }

    pub fn has_finished_any(&self) -> bool {
        !self.finished.is_empty()
    }

    /// Writes the values of a block to the output, which finishes it. What is finished already stays as it is, since
    /// the caller may have seen it.
    pub fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        for new in self.finished.missing(block) {
            self.output.write(&new, values.part(block, &new))?;
            self.mark_finished(new);
        }
        Ok(())
    }

    /// The same for bytes from a checkpoint or a server. Returns false if they do not fit the output.
    pub fn write_checked(&mut self, block: &Block, bytes: &[u8]) -> Result<bool> {
        let whole = self.outputs.binary_search_by_key(&block.output, |whole| whole.output);
        let fits = whole.is_ok_and(|at| self.outputs[at].contains(block))
            && O::ELEMENT_BYTES.is_none_or(|element| bytes.len() == element * block.area());
        fits.then(|| self.write(block, Strided::packed(block, bytes)))
            .transpose()
            .map(|written| written.is_some())
    }

    /// Writes the whole lines among the next bytes of a readback.
    pub(super) fn write_lines(
        &mut self,
        readback: &mut BlockReadback,
        offset: usize,
        mut bytes: &[u8],
    ) -> Result<()> {
        let BlockReadback { block, element_bytes, pitch, is_transposed, partial_line } = readback;
        let (pitch, mut line) = (*pitch, offset / *pitch);
        let mut write = |bytes: &[u8]| {
            let (mut part, mut strides) = (block.clone(), [pitch, *element_bytes]);
            let side = if *is_transposed { &mut part.columns } else { &mut part.rows };
            let first = side.start + line;
            line += bytes.len() / pitch;
            *side = first..side.end.min(side.start + line);
            strides.rotate_left(usize::from(*is_transposed));
            self.write(&part, Strided { bytes, strides })
        };
        partial_line.truncate(offset % pitch);
        if !partial_line.is_empty() {
            partial_line
                .extend(bytes.split_off(..bytes.len().min(pitch - partial_line.len())).unwrap_or_default());
            if partial_line.len() == pitch {
                write(&std::mem::take(partial_line))?;
            }
        }
        partial_line.extend(&bytes[bytes.len() / pitch * pitch..]);
        write(bytes)
    }

    /// For an operation that has put a block into the output by itself.
    pub fn mark_finished(&mut self, block: Block) {
        for new in self.finished.missing(&block) {
            self.finished.insert(&new);
            self.finished_elements += new.area() as u128;
            if let Some(unsaved) = self.unsaved.as_mut().filter(|_| O::SAVED_AS != SavedAs::Snapshots) {
                unsaved.push_back(Unsaved::Block(new.clone()));
            }
            if self.output.has_parts(new.output) {
                self.deliver(new);
            }
        }
        if self.total_elements > 0 {
            self.advance_to(self.finished_elements as f64 / self.total_elements as f64);
        }
    }

    /// An output turns out to have only so many `rows`, and none after those is finished.
    pub fn truncate(&mut self, output: usize, rows: usize) {
        for whole in self.outputs.iter_mut().filter(|whole| whole.output == output) {
            self.total_elements -= whole.area() as u128;
            whole.rows.end = whole.rows.end.min(rows);
            self.total_elements += whole.area() as u128;
        }
    }

    /// Offers the caller a block whose values have changed, unless it has yet to take that block anyway.
    pub fn deliver_again(&mut self, block: Block) {
        if self
            .unread
            .get(&block.output)
            .is_none_or(|unread| unread.iter().all(|other| !other.contains(&block)))
        {
            self.deliver(block);
        }
        self.has_new_part = true;
    }

    fn deliver(&mut self, mut block: Block) {
        let unread = self.unread.entry(block.output).or_default();
        while let Some(joined) = unread.back().and_then(|last| last.joined(&block)) {
            unread.pop_back();
            block = joined;
        }
        unread.push_back(block);
        self.has_new_part = true;
    }

    /// Has a checkpoint hold a state of the operation's own, in place of all that it holds so far.
    pub fn save_state(&mut self, fields: impl FnOnce() -> Vec<Field>) {
        if let Some(unsaved) = &mut self.unsaved {
            *unsaved = [Unsaved::Fields { fields: fields(), replaces: true }].into();
        }
    }

    /// For work that finishes no block. A job with no blocks at all is complete at 1.
    pub fn advance_to(&mut self, fraction: f64) {
        self.fraction = self.fraction.max(fraction).min(1.0);
    }

    pub fn fraction(&self) -> f64 {
        self.fraction
    }

    pub(super) fn lacks_blocks(&self) -> bool {
        self.finished_elements < self.total_elements
    }

    pub(super) fn is_complete(&self) -> bool {
        if self.outputs.is_empty() { self.fraction >= 1.0 } else { !self.lacks_blocks() }
    }

    pub(super) fn take_part(&mut self) -> Option<O::Part> {
        let mut oldest = self.unread.first_entry()?;
        let block = oldest.get_mut().pop_front()?;
        if oldest.get().is_empty() {
            oldest.remove();
        }
        self.output.part(block).inspect_err(|error| log::warn!("{error}")).ok()?
    }

    pub(super) fn take_output(&mut self) -> O::Whole {
        self.unread.clear();
        self.output.take()
    }
}
