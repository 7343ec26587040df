//! What a chain gives back.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;

use super::buffers::{NamedBuffer, Store};
use crate::job::{Output, SavedAs};
use crate::plan::Block;
use crate::util::list;
use crate::{Error, Result};

/// The buffers that a [`Chain`](crate::Chain) returns: its `output`s and its `in_out`s.
#[derive(Default)]
pub struct Outputs {
    /// Each with its name, and the name of its elements' type.
    pub(super) buffers: Vec<(String, &'static str, Box<dyn Store>)>,
    pub(super) stopped_after: Option<u64>,
}

impl Outputs {
    /// Removes one buffer and returns its values. `T` must be the type with which it was added to the chain.
    pub fn take<T: Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let Some(at) = self.buffers.iter().position(|(own, ..)| own == name) else {
            let names = list(self.buffers.iter().map(|(name, ..)| name));
            return Err(Error::input(format!("there is no output `{name}`; the outputs left are {names}")));
        };
        let (_, element, store) = &mut self.buffers[at];
        let values = (store.as_mut() as &mut dyn Any).downcast_mut().map(std::mem::take);
        let values = values
            .ok_or_else(|| Error::input(format!("`{name}` holds {element}, not {}", type_name::<T>())))?;
        self.buffers.remove(at);
        Ok(values)
    }

    /// Each with its name, and the name of its elements' type.
    #[cfg(feature = "server")]
    pub(crate) fn into_bytes(self) -> impl Iterator<Item = (String, &'static str, impl AsRef<[u8]> + Send)> {
        self.buffers
            .into_iter()
            .map(|(name, element, store)| (name, element, super::buffers::StoreBytes(store.into())))
    }

    /// The number of rounds after which the last [`repeat_until`](crate::Chain::repeat_until) was stopped by
    /// its closure, or `None` if it reached `most_rounds` without being stopped.
    pub fn stopped_after(&self) -> Option<u64> {
        self.stopped_after
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.buffers.iter().map(|(name, element, _)| (name, element))).finish()
    }
}

/// A partial result of a running chain: either a [snapshot](crate::Chain::snapshots) of a whole buffer, or
/// some [final rows](crate::Stage::final_rows) of it.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct BufferPart {
    /// The buffer's name.
    pub name: String,
    /// The range of the buffer's elements that this part holds.
    pub range: Range<usize>,
    /// True if these elements will not change again.
    pub is_final: bool,
    /// The fraction of the job that was done when the elements were read.
    pub fraction: f64,
    bytes: Vec<u8>,
}

impl BufferPart {
    /// The elements, read as `T`.
    pub fn values<T: Pod>(&self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes)
    }
}

impl fmt::Debug for BufferPart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, range, is_final, fraction, .. } = self;
        write!(f, "BufferPart {{ {name}[{range:?}], is_final: {is_final}, fraction: {fraction} }}")
    }
}

/// A chain's buffers on the host, as they come in. Each has two outputs, whose rows are its elements: an even one for
/// its final rows, and an odd one for its snapshots.
pub(super) struct ChainOutput<P> {
    /// For each buffer: its name, the name of its elements' type, and their size.
    labels: Vec<(String, &'static str, usize)>,
    /// For each buffer that is returned.
    pub stores: Vec<Option<Box<dyn Store>>>,
    /// For each output: the job's progress when it was last read, and for a snapshot, its bytes.
    latest: HashMap<usize, (f64, Vec<u8>)>,
    stopped_after: Arc<AtomicU64>,
    /// Turns a part into what the caller gets.
    to_part: fn(BufferPart) -> Option<P>,
    /// Turns the stores into what the caller gets at the end, if that is something else.
    pub convert: Option<Box<dyn FnOnce(Outputs) -> Outputs + Send>>,
}

impl<P> ChainOutput<P> {
    pub fn new(stopped_after: Arc<AtomicU64>, to_part: fn(BufferPart) -> Option<P>) -> Self {
        let (labels, stores, latest) = Default::default();
        Self { labels, stores, latest, stopped_after, to_part, convert: None }
    }

    /// It is called once the chain has been found to be sound, so that a wrong one takes no memory.
    pub fn allocate(&mut self, buffers: &[NamedBuffer]) -> Result<()> {
        self.labels = buffers
            .iter()
            .map(|named| (named.name.clone(), named.element_name, named.element_bytes))
            .collect();
        self.stores = buffers
            .iter()
            .map(|named| named.new_store.map(|_| named.store()).transpose())
            .collect::<Result<_>>()?;
        Ok(())
    }

    /// The block for some bytes of a buffer's store.
    pub fn final_rows(&mut self, buffer: usize, bytes: Range<u64>, fraction: f64) -> Block {
        self.latest.insert(2 * buffer, (fraction, Vec::new()));
        let element_bytes = self.labels[buffer].2;
        Block::rows(2 * buffer, bytes.start as usize / element_bytes..bytes.end as usize / element_bytes)
    }

    /// Keeps a snapshot in place of the last, and returns its block.
    pub fn snapshot(&mut self, buffer: usize, bytes: Vec<u8>, fraction: f64) -> Block {
        let len = bytes.len() / self.labels[buffer].2.max(1);
        self.latest.insert(2 * buffer + 1, (fraction, bytes));
        Block::rows(2 * buffer + 1, 0..len)
    }
}

impl<P> Output for ChainOutput<P> {
    type Whole = Outputs;
    type Part = P;
    const SAVED_AS: SavedAs = SavedAs::Snapshots;

    fn part(&mut self, Block { output, rows: range, .. }: Block) -> Result<Option<P>> {
        let (buffer, is_final, (fraction, snapshot)) =
            (output / 2, output % 2 == 0, self.latest.entry(output).or_default());
        let (name, _, size) = self.labels[buffer].clone();
        let bytes = match &self.stores[buffer] {
            Some(store) if is_final => store.bytes()[range.start * size..range.end * size].to_vec(),
            _ => std::mem::take(snapshot),
        };
        Ok((self.to_part)(BufferPart { name, range, is_final, fraction: *fraction, bytes }))
    }

    fn take(&mut self) -> Outputs {
        let stores = self.labels.drain(..).zip(self.stores.drain(..));
        let buffers =
            stores.filter_map(|((name, element, _), store)| Some((name, element, store?))).collect();
        let stopped_after = Some(self.stopped_after.load(Ordering::Relaxed)).filter(|&rounds| rounds > 0);
        self.convert
            .take()
            .into_iter()
            .fold(Outputs { buffers, stopped_after }, |outputs, convert| convert(outputs))
    }
}
