//! The buffers that stay on the device between jobs.

use rustc_hash::FxHashMap;

use super::Device;
use crate::plan::{Bytes, Region, Resident};
use crate::{Error, ErrorKind, Result};

const SPOILED: &str = "a job that was changing it ended early";

struct Stored<D: Device> {
    memory: Option<D::Buffer>,
    bytes: u64,
    /// Why the memory does not hold its contents, if it does not.
    emptied_by: Option<&'static str>,
    /// Its contents on the host, with zeros after them.
    backup: Option<Bytes>,
    /// What the last call on it left for the next, if it is an instance's state.
    cached: Option<CachedBindings<D>>,
}

/// A job's buffers, with the bind groups that it has made of them.
pub(super) struct CachedBindings<D: Device> {
    /// The size of each buffer and, if it stays on the device, its id.
    pub fits: Vec<(u64, Option<u64>)>,
    pub buffers: Vec<Option<D::Buffer>>,
    pub bound: FxHashMap<u64, FxHashMap<Vec<Region>, D::Bound>>,
}

/// What a job must do before it uses a buffer.
pub(super) enum Needs {
    Nothing,
    /// Jobs that only read may each do this, as they write the same bytes.
    Restore(Bytes),
    Filling,
}

pub(super) struct Residents<D: Device>(FxHashMap<u64, Stored<D>>);

impl<D: Device> Residents<D> {
    pub fn new() -> Self {
        Self(FxHashMap::default())
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().filter(|stored| stored.memory.is_some()).map(|stored| stored.bytes).sum()
    }

    pub fn has_memory(&self, resident: u64) -> bool {
        self.0.get(&resident).is_some_and(|stored| stored.memory.is_some())
    }

    pub fn is_filled(&self, resident: u64) -> bool {
        self.0.get(&resident).is_some_and(|stored| stored.emptied_by.is_none())
    }

    /// The buffer's memory. A job that does not need its contents (`will_fill`) may have it without them.
    pub fn claim(
        &mut self,
        device: &mut D,
        resident: &Resident,
        will_fill: bool,
    ) -> Result<(D::Buffer, Needs)> {
        let bytes = resident.bytes;
        let new = || Stored {
            memory: None,
            bytes,
            emptied_by: Some("it was never filled"),
            backup: None,
            cached: None,
        };
        let stored = self.0.entry(resident.id).or_insert_with(new);
        let needs = match (stored.emptied_by, &stored.backup) {
            (None, _) => Needs::Nothing,
            _ if will_fill => Needs::Filling,
            (_, Some(backup)) => Needs::Restore(backup.clone()),
            (Some(cause), None) => {
                let message = format!("the contents of a buffer of {bytes} bytes were lost: {cause}");
                return Err(Error::new(ErrorKind::ContentsLost, message).with_hint("write the buffer again"));
            }
        };
        let memory = stored.memory.take().map_or_else(|| device.buffer(bytes), Ok)?;
        Ok((stored.memory.insert(memory).clone(), needs))
    }

    /// A job that used the buffer has ended well. If it wrote it, `backup` replaces the old one.
    pub fn settle(&mut self, resident: u64, backup: Option<Option<Bytes>>) {
        if let Some(stored) = self.0.get_mut(&resident).filter(|stored| stored.memory.is_some()) {
            stored.emptied_by = None;
            stored.backup = backup.unwrap_or(stored.backup.take());
        }
    }

    pub fn cached(&mut self, resident: u64) -> Option<&mut Option<CachedBindings<D>>> {
        self.0.get_mut(&resident).filter(|stored| stored.memory.is_some()).map(|stored| &mut stored.cached)
    }

    /// A job that writes the buffer is going back, and what it wrote is void.
    pub fn void(&mut self, resident: u64) {
        if let Some(stored) = self.0.get_mut(&resident) {
            stored
                .emptied_by
                .get_or_insert("a slice that was changing it failed, and there was no copy on the host");
        }
    }

    pub fn spoil(&mut self, resident: u64) {
        if let Some(stored) = self.0.get_mut(&resident) {
            (stored.emptied_by, stored.backup) = (Some(SPOILED), None);
        }
    }

    pub fn is_spoiled(&self, resident: u64) -> bool {
        self.0.get(&resident).is_some_and(|stored| stored.emptied_by == Some(SPOILED))
    }

    pub fn lose_all(&mut self) {
        for stored in self.0.values_mut() {
            (stored.memory, stored.cached) = (None, None);
            stored.emptied_by.get_or_insert("the device was reset, and there was no copy on the host");
        }
    }

    pub fn release(&mut self, resident: u64, device: &mut D) {
        if let Some(memory) = self.0.remove(&resident).and_then(|stored| stored.memory) {
            device.recycle(memory);
        }
    }
}
