//! Storage buffers that the host maps, on a device that shares its memory. Their bytes need no copy to or from staging
//! memory, and so there is no transfer that could be dropped. The count of workgroups proves what they hold.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

use wgpu::{BufferUsages, MapMode};

use super::context::Context;
use super::idle::Idle;
use crate::plan::Mapping;
use crate::util::lock;
use crate::{Error, Result};

/// It goes back to its pool once the plan and every readback have let go of it.
pub(crate) struct Mappable {
    pub(super) buffer: wgpu::Buffer,
    /// Whether it is mapped, or has been asked to be.
    is_mapped: AtomicBool,
    home: Weak<Mutex<Idle>>,
    context: Context,
}

pub(super) struct MappablePool {
    idle: Arc<Mutex<Idle>>,
    context: Context,
}

fn usage(Mapping { is_written, is_read }: Mapping) -> BufferUsages {
    let mut usage =
        BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    usage.set(BufferUsages::MAP_WRITE, is_written);
    usage.set(BufferUsages::MAP_READ, is_read);
    usage
}

impl MappablePool {
    pub fn new(context: &Context, idle: Idle) -> Self {
        Self { idle: Arc::new(Mutex::new(idle)), context: context.clone() }
    }

    /// One that an earlier job has left, unless the device is still using that.
    pub fn spare(&self, bytes: u64, mapping: Mapping) -> Option<Arc<Mappable>> {
        let buffer = lock(&self.idle).take_if(bytes, |own| own.usage() == usage(mapping))?;
        self.prepare(buffer, mapping).ok()
    }

    pub fn new_buffer(&self, bytes: u64, mapping: Mapping) -> Result<Arc<Mappable>> {
        self.prepare(self.context.buffer(bytes, usage(mapping))?, mapping)
    }

    /// Maps a buffer that the host will write.
    fn prepare(&self, buffer: wgpu::Buffer, mapping: Mapping) -> Result<Arc<Mappable>> {
        if mapping.is_written {
            self.context.scoped(|| buffer.map_async(MapMode::Write, .., drop))?;
            self.context.run_callbacks();
            buffer.get_mapped_range_mut(..).map_err(|cause| unmapped(&self.context, cause))?;
        }
        let (is_mapped, home) = (mapping.is_written.into(), Arc::downgrade(&self.idle));
        Ok(Arc::new(Mappable { buffer, is_mapped, home, context: self.context.clone() }))
    }

    pub fn trim(&self, most_bytes: u64) {
        lock(&self.idle).trim(most_bytes);
    }
}

impl Mappable {
    /// Asks for it to be mapped once the submissions so far have ended.
    pub(super) fn map_for_reading(&self) {
        if !self.is_mapped.swap(true, Ordering::Relaxed) {
            self.buffer.map_async(MapMode::Read, .., drop);
        }
    }

    pub(super) fn unmap(&self) -> Result<()> {
        match self.is_mapped.swap(false, Ordering::Relaxed) {
            true => self.context.scoped(|| self.buffer.unmap()),
            false => Ok(()),
        }
    }

    pub(super) fn read(self: Arc<Self>, range: Range<u64>) -> Result<MappedRead> {
        let start = range.start / wgpu::MAP_ALIGNMENT * wgpu::MAP_ALIGNMENT;
        let view =
            self.buffer.get_mapped_range(start..range.end).map_err(|cause| unmapped(&self.context, cause))?;
        Ok(MappedRead { view, skipped: (range.start - start) as usize, _owner: self })
    }
}

impl Drop for Mappable {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade().filter(|_| self.unmap().is_ok()) {
            lock(&home).put(self.buffer.clone());
        }
    }
}

impl PartialEq for Mappable {
    fn eq(&self, other: &Self) -> bool {
        self.buffer == other.buffer
    }
}

impl std::fmt::Debug for Mappable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.buffer.fmt(f)
    }
}

/// The view is declared first, as it must go before its buffer is unmapped.
pub(super) struct MappedRead {
    view: wgpu::BufferView,
    skipped: usize,
    _owner: Arc<Mappable>,
}

impl AsRef<[u8]> for MappedRead {
    fn as_ref(&self) -> &[u8] {
        &self.view[self.skipped..]
    }
}

pub(super) fn unmapped(context: &Context, cause: wgpu::MapRangeError) -> Error {
    context.probe().err().unwrap_or_else(|| Error::internal(format!("a buffer is not mapped: {cause}")))
}
