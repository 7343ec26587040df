//! What a chain gives back.

use std::any::{Any, type_name};
use std::fmt;
use std::ops::Range;

use bytemuck::Pod;

use super::buffers::Store;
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
    /// Takes out one buffer, as the type that it was given as.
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

    /// The rounds after which the last [`repeat_until`](crate::Chain::repeat_until) said stop, or `None`
    /// if it used them all up without.
    pub fn stopped_after(&self) -> Option<u64> {
        self.stopped_after
    }
}

impl fmt::Debug for Outputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.buffers.iter().map(|(name, element, _)| (name, element))).finish()
    }
}

/// Some of a buffer, from a chain that is still running: a snapshot of all of it, or rows that are final.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct BufferPart {
    /// The buffer's name.
    pub name: String,
    /// Which of its elements these are.
    pub range: Range<usize>,
    /// Whether they will not change again.
    pub is_final: bool,
    /// The share of the job that was done when they were read.
    pub fraction: f64,
    pub(super) bytes: Vec<u8>,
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
