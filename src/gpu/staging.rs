//! Mapped buffers that carry bytes to and from the device. They are reused, as fresh memory costs more
//! than the transfer.

use std::sync::{Arc, Mutex, Weak};

use wgpu::BufferUsages;

use super::context::Context;
use super::idle::Idle;
use crate::job::Staging;
use crate::util::lock;
use crate::{Error, Result};

const SMALLEST_BYTES: u64 = 16 << 10;
/// The most idle memory that a pool keeps.
const IDLE_BYTES: u64 = 32 << 20;

/// Idle buffers for one direction. Those for uploads are kept mapped, and those for readbacks unmapped.
pub(super) struct Pool {
    usage: BufferUsages,
    idle: Arc<Mutex<Idle>>,
}

impl Pool {
    pub fn for_uploads(idle_bytes: u64) -> Self {
        Self {
            usage: BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            idle: Arc::new(Mutex::new(Idle::new(idle_bytes.min(IDLE_BYTES)))),
        }
    }

    pub fn for_readbacks(idle_bytes: u64) -> Self {
        Self {
            usage: BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            idle: Arc::new(Mutex::new(Idle::new(idle_bytes.min(IDLE_BYTES)))),
        }
    }

    /// A buffer of at least `bytes`. `prepare` is called on one that is new.
    pub fn take(
        &self,
        context: &Context,
        bytes: u64,
        prepare: impl FnOnce(&wgpu::Buffer),
    ) -> Result<wgpu::Buffer> {
        let size = bytes.next_power_of_two().max(SMALLEST_BYTES);
        let idle = lock(&self.idle).take(size);
        idle.map_or_else(|| context.buffer(size, self.usage).inspect(prepare), Ok)
    }

    pub fn put(&self, buffer: wgpu::Buffer) {
        lock(&self.idle).put(buffer);
    }
}

fn unmapped(context: &Context, cause: wgpu::MapRangeError) -> Error {
    context
        .check_alive()
        .err()
        .unwrap_or_else(|| Error::internal(format!("a staging buffer is not mapped: {cause}")))
}

/// An upload buffer, lent to whoever fills it.
pub(super) struct Outgoing {
    view: wgpu::BufferViewMut,
    buffer: wgpu::Buffer,
}

impl Outgoing {
    pub fn new(context: &Context, buffer: wgpu::Buffer) -> Result<Self> {
        Ok(Self { view: buffer.get_mapped_range_mut(..).map_err(|cause| unmapped(context, cause))?, buffer })
    }

    /// The buffer, ready for the GPU to read.
    pub fn close(self) -> wgpu::Buffer {
        drop(self.view);
        self.buffer.unmap();
        self.buffer
    }
}

impl Staging for Outgoing {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.view.slice(offset..offset + bytes.len()).copy_from_slice(bytes);
    }
}

/// A mapped readback buffer, which goes back to its pool when dropped.
pub(super) struct Incoming {
    view: Option<wgpu::BufferView>,
    buffer: wgpu::Buffer,
    home: Weak<Mutex<Idle>>,
}

impl Incoming {
    pub fn new(context: &Context, buffer: wgpu::Buffer, bytes: u64, home: &Pool) -> Result<Self> {
        let view = buffer.get_mapped_range(..bytes).map_err(|cause| unmapped(context, cause))?;
        Ok(Self { view: Some(view), buffer, home: Arc::downgrade(&home.idle) })
    }
}

impl AsRef<[u8]> for Incoming {
    fn as_ref(&self) -> &[u8] {
        self.view.as_deref().unwrap_or_default()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.view = None;
        if let Some(home) = self.home.upgrade() {
            self.buffer.unmap();
            lock(&home).put(self.buffer.clone());
        }
    }
}
