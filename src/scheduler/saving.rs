//! Puts snapshots together on the host. Copying a large one would hold up real-time jobs, so another thread does it.

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::device::SMALL_BYTES;
use super::settings::Settings;
use crate::channel::{Event, Readback};
use crate::plan::BufferId;
use crate::util::lock;
use crate::{Error, ErrorKind, Result};

/// The snapshots of some of a plan's buffers, as they come in.
#[derive(Default)]
pub(super) struct Saving {
    buffers: FxHashMap<BufferId, Arc<Mutex<Vec<u8>>>>,
    /// The bytes of readbacks that the other thread has yet to copy.
    pending: Option<Arc<AtomicU64>>,
}

impl Saving {
    /// Adds the next so many `bytes` of a buffer that has `whole` bytes.
    pub fn add(
        &mut self,
        buffer: BufferId,
        [bytes, whole]: [u64; 2],
        part: Readback,
        settings: &Settings,
    ) -> Result<()> {
        if let Entry::Vacant(entry) = self.buffers.entry(buffer) {
            let mut bytes = Vec::new();
            bytes.try_reserve_exact(whole as usize).map_err(|_| {
                let message = format!("the host has no room for a snapshot of {whole} bytes");
                Error::new(ErrorKind::OutOfMemory, message)
            })?;
            entry.insert(Arc::new(Mutex::new(bytes)));
        }
        let saved = Arc::clone(&self.buffers[&buffer]);
        let copy = move || lock(&saved).extend_from_slice((*part).as_ref());
        if whole <= SMALL_BYTES {
            copy();
            return Ok(());
        }
        let (pending, inbox) = (Arc::clone(self.pending.get_or_insert_default()), settings.inbox.clone());
        pending.fetch_add(bytes, Ordering::Relaxed);
        settings.helper.run(move || {
            copy();
            pending.fetch_sub(bytes, Ordering::Release);
            inbox.send(Event::Wake);
        });
        Ok(())
    }

    pub fn pending_bytes(&self) -> u64 {
        self.pending.as_ref().map_or(0, |pending| pending.load(Ordering::Acquire))
    }

    /// The snapshots, which are whole once no bytes are pending.
    pub fn finish(self) -> FxHashMap<BufferId, Vec<u8>> {
        self.buffers.into_iter().map(|(buffer, saved)| (buffer, std::mem::take(&mut *lock(&saved)))).collect()
    }
}
