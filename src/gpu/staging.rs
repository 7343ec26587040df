//! Mapped buffers that carry bytes to and from the device. They are reused, as fresh memory costs more
//! than the transfer.

use std::sync::{Arc, Mutex, Weak};

use wgpu::{BufferUsages, WriteOnly};

use super::context::Context;
use super::guard::DeviceGuard;
use super::idle::Idle;
use super::mapped::{Mappable, MappablePool, unmapped};
use crate::Result;
use crate::plan::Staging;
use crate::util::{COPY_SHARE, copy_in_parallel, lock};

const MAP_PATIENCE: std::time::Duration = std::time::Duration::from_secs(1);
const SMALLEST_BYTES: u64 = 16 << 10;
/// The most unused memory that a pool keeps while the device is busy, and once it is idle.
const BUSY_BYTES: u64 = 256 << 20;
const IDLE_BYTES: u64 = 32 << 20;
/// A stock has this many buffers of each size: up to 1 MiB for readbacks, and of the smallest few for uploads.
const STOCK: usize = 5;
const STOCK_DOUBLINGS: u32 = 6;

/// Idle buffers for each direction. Those for uploads are kept mapped, and those for readbacks unmapped.
pub(super) struct Pools {
    pub context: Context,
    uploads: Mutex<Idle>,
    readbacks: Arc<Mutex<Idle>>,
    pub mappable: MappablePool,
}

impl Pools {
    pub fn new(context: &Context, idle_bytes: u64) -> Self {
        let idle = || Idle::new(idle_bytes.min(BUSY_BYTES));
        Self {
            context: context.clone(),
            uploads: Mutex::new(idle()),
            readbacks: Arc::new(Mutex::new(idle())),
            mappable: MappablePool::new(context, idle()),
        }
    }

    /// Memory for an upload of at least `bytes`.
    pub fn outgoing(&self, bytes: u64) -> Result<Outgoing> {
        let (context, size) = (&self.context, rounded(bytes));
        let new = || {
            let buffer = context.buffer(size, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?;
            let (mapped, answer) = std::sync::mpsc::channel();
            context.scoped(|| buffer.map_async(wgpu::MapMode::Write, .., move |_| _ = mapped.send(())))?;
            context.run_callbacks();
            // On a lent device, another thread may have taken the callback and be about to run it.
            let _ = answer.recv_timeout(MAP_PATIENCE);
            Ok(buffer)
        };
        let buffer = lock(&self.uploads).take(size).map_or_else(new, Ok)?;
        Ok(Outgoing {
            view: buffer.get_mapped_range_mut(..).map_err(|cause| unmapped(context, cause))?,
            buffer,
            _owner: None,
            _guard: context.guard.clone(),
        })
    }

    pub fn trim(&self) {
        [&self.uploads, &*self.readbacks].into_iter().for_each(|pool| lock(pool).trim(IDLE_BYTES));
        self.mappable.trim(IDLE_BYTES);
    }

    pub fn stock_up(&self) -> Result<()> {
        let sizes = || (0..=STOCK_DOUBLINGS).flat_map(|doublings| [SMALLEST_BYTES << doublings; STOCK]);
        let readbacks: Vec<_> = sizes().map(|bytes| self.incoming(bytes)).collect::<Result<_>>()?;
        readbacks.into_iter().for_each(|buffer| _ = lock(&self.readbacks).put(buffer));
        let uploads = sizes().take(STOCK * STOCK).map(|bytes| self.outgoing(bytes).map(|own| own.buffer));
        uploads.collect::<Result<Vec<_>>>().map(|all| all.into_iter().for_each(|buffer| self.reuse(buffer)))
    }

    /// Takes back an upload's buffer that is mapped again.
    pub fn reuse(&self, buffer: wgpu::Buffer) {
        lock(&self.uploads).put(buffer);
    }

    /// A buffer for a readback of at least `bytes`.
    pub fn incoming(&self, bytes: u64) -> Result<wgpu::Buffer> {
        let idle = lock(&self.readbacks).take(rounded(bytes));
        idle.map_or_else(
            || self.context.buffer(rounded(bytes), BufferUsages::MAP_READ | BufferUsages::COPY_DST),
            Ok,
        )
    }

    /// The first `bytes` of such a buffer, once it is mapped.
    pub fn open(&self, buffer: wgpu::Buffer, bytes: u64) -> Result<Incoming> {
        let view = buffer.get_mapped_range(..bytes).map_err(|cause| unmapped(&self.context, cause))?;
        Ok(Incoming {
            view: Some(view),
            buffer,
            home: Arc::downgrade(&self.readbacks),
            context: self.context.clone(),
        })
    }
}

fn rounded(bytes: u64) -> u64 {
    bytes.next_power_of_two().max(SMALLEST_BYTES)
}

/// An upload buffer, lent to whoever fills it.
pub(crate) struct Outgoing {
    view: wgpu::BufferViewMut,
    buffer: wgpu::Buffer,
    /// Set if it is a part of a plan's own buffer, which must stay mapped meanwhile.
    _owner: Option<Arc<Mappable>>,
    _guard: DeviceGuard,
}

impl Outgoing {
    pub(super) fn within(
        context: &Context,
        owner: &Arc<Mappable>,
        range: std::ops::Range<u64>,
    ) -> Result<Self> {
        Ok(Self {
            view: owner.buffer.get_mapped_range_mut(range).map_err(|cause| unmapped(context, cause))?,
            buffer: owner.buffer.clone(),
            _owner: Some(Arc::clone(owner)),
            _guard: context.guard.clone(),
        })
    }

    /// The buffer, ready for the GPU to read.
    pub(super) fn close(self) -> wgpu::Buffer {
        drop(self.view);
        self.buffer.unmap();
        self.buffer
    }
}

impl Staging for Outgoing {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        match bytes.len() {
            len @ ..COPY_SHARE => self.view.slice(offset..offset + len).copy_from_slice(bytes),
            _ => self.gather(offset, &[bytes]),
        }
    }

    fn gather(&mut self, offset: usize, pieces: &[&[u8]]) {
        let (mut starts, mut len) = (Vec::with_capacity(pieces.len()), 0);
        for piece in pieces {
            starts.push(len);
            len += piece.len();
        }
        let fill = |mut at: usize, mut to: WriteOnly<[u8]>| {
            let mut index = starts.partition_point(|&start| start <= at).saturating_sub(1);
            while !to.is_empty() {
                let piece = &pieces[index][at - starts[index]..];
                let own = piece.len().min(to.len());
                let (mut head, rest) = to.split_at(own);
                head.copy_from_slice(&piece[..own]);
                (to, at, index) = (rest, at + own, index + 1);
            }
        };
        // Only memory of a fixed size can be sent to another thread.
        let (shares, rest) = self.view.slice(offset..offset + len).into_chunks::<COPY_SHARE>();
        fill(len - rest.len(), rest);
        copy_in_parallel(len, (0..).step_by(COPY_SHARE).zip(shares), |(at, share)| fill(at, share.into()));
    }
}

/// A mapped readback buffer, which goes back to its pool when dropped.
pub(super) struct Incoming {
    view: Option<wgpu::BufferView>,
    buffer: wgpu::Buffer,
    home: Weak<Mutex<Idle>>,
    context: Context,
}

impl AsRef<[u8]> for Incoming {
    fn as_ref(&self) -> &[u8] {
        self.view.as_deref().unwrap_or_default()
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.view = None;
        // Outside a scope, the error from a lost device would go to the application's handler.
        if let Some(home) =
            self.home.upgrade().filter(|_| self.context.scoped(|| self.buffer.unmap()).is_ok())
        {
            lock(&home).put(self.buffer.clone());
        }
    }
}
