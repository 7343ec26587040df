//! An engine on the application's own wgpu 30 device.
//!
//! The device's lost callback and error handler stay the application's, the engine never waits in `poll`,
//! and WebGPU's default limits are enough. [`Embedded::buffer`] lets jobs use the application's buffers in place.
//!
//! ```
//! use std::time::Duration;
//! use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
//! use gpuslice::{Engine, MatrixView};
//!
//! let instance = wgpu::Instance::default();
//! let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
//! let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
//! let gpu = Embedded::paced(Engine::builder(), AppDevice::new(&instance, &adapter, &device, &queue))?;
//!
//! let descriptor = wgpu::BufferDescriptor { label: None, size: 16, usage: Embedded::USAGE, mapped_at_creation: false };
//! let own = gpu.buffer::<f32>(&device.create_buffer(&descriptor))?;
//! let a = MatrixView::new(vec![1.0, 2.0, 3.0, 4.0], 2, 2)?;
//! let job = gpu.engine().matmul(&a, &a).spawn_on_device(MatrixView::new(&own, 2, 2)?)?;
//! while !job.progress().ended {
//!     gpu.frame(Duration::from_millis(4));
//! }
//! assert_eq!(gpu.engine().download(&own)?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytemuck::Pod;
pub use wgpu;

use crate::channel::Event;
use crate::gpu::{Gpu, Lending, Lent};
use crate::plan::{Resident, ResidentKind};
use crate::util::lock;
use crate::{Buffer, DeviceInfo, Engine, EngineBuilder, Error, Result};

/// A kernel may load a buffer's last values as a whole `vec4`.
const SIZE_MULTIPLE: u64 = 16;

/// The handles of a device that the application has opened.
#[derive(Clone, Debug)]
pub struct AppDevice(Lent);

impl AppDevice {
    /// They must belong together. The engine uses whichever optional features the device was opened with.
    pub fn new(
        instance: &wgpu::Instance,
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Self {
        Self(Lent::new(instance, adapter, device, queue))
    }
}

/// An [`Engine`] on an application's device, and what only that application may do with it.
#[derive(Debug)]
pub struct Embedded {
    engine: Engine,
    /// The id of the device that the engine has now.
    device: Mutex<u64>,
    lending: Arc<Mutex<Lending>>,
    /// The buffers that have been wrapped. Jobs keep their order on a buffer only if they know it by one identity.
    wrapped: Mutex<Vec<Weak<Resident>>>,
}

impl Embedded {
    /// What a buffer must allow, for [`buffer`](Self::buffer). It can do without `UNIFORM` if no kernel takes it as one.
    pub const USAGE: wgpu::BufferUsages = wgpu::BufferUsages::STORAGE
        .union(wgpu::BufferUsages::UNIFORM)
        .union(wgpu::BufferUsages::COPY_SRC)
        .union(wgpu::BufferUsages::COPY_DST);

    /// An engine that submits whenever it has work, from a thread of its own. `settings` cannot choose the device.
    pub fn new(settings: EngineBuilder, device: AppDevice) -> Result<Self> {
        Self::open(settings, device, false)
    }

    /// An engine that submits only during [`frame`](Self::frame).
    ///
    /// A call that blocks still returns. On the thread that calls `frame`, it drives the engine itself. On
    /// another, it does so if no frame has come for 0.1 s.
    pub fn paced(settings: EngineBuilder, device: AppDevice) -> Result<Self> {
        Self::open(settings, device, true)
    }

    fn open(settings: EngineBuilder, AppDevice(lent): AppDevice, paced: bool) -> Result<Self> {
        let (device, lending, memory_limit) = (Mutex::new(lent.id), Arc::default(), settings.memory_limit);
        Ok(Self {
            engine: settings
                .build_on(|inbox| Gpu::borrow(lent, Arc::clone(&lending), memory_limit, inbox), paced)?,
            device,
            lending,
            wrapped: Mutex::default(),
        })
    }

    /// The engine, for starting jobs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Submits work until about `budget` of it is in flight, and returns without waiting for the GPU. Call it
    /// once a frame, after the frame's own submissions if you can.
    pub fn frame(&self, budget: Duration) {
        let (done, submitted) = channel();
        self.send(Event::Frame { budget, thread: std::thread::current().id(), done });
        let _ = submitted.recv();
    }

    /// One of the application's buffers as a [`Buffer`] of `T`, without a copy. It must allow
    /// [`USAGE`](Self::USAGE), and its size must be a multiple of 16.
    ///
    /// The host keeps nothing of it. So a job that writes it fails if the device is lost or a slice fails its
    /// proof, and after a loss, so does any job that uses it.
    pub fn buffer<T: Pod>(&self, buffer: &wgpu::Buffer) -> Result<Buffer<T>> {
        let (bytes, missing) = (buffer.size(), Self::USAGE - wgpu::BufferUsages::UNIFORM - buffer.usage());
        if !missing.is_empty() {
            return Err(Error::input(format!("the buffer was made without {missing:?}"))
                .with_hint("add `Embedded::USAGE`"));
        }
        if !bytes.is_multiple_of(SIZE_MULTIPLE)
            || !bytes.is_multiple_of(size_of::<T>() as u64)
            || size_of::<T>() == 0
        {
            let sizes = format!("{SIZE_MULTIPLE} and of its elements' {}", size_of::<T>());
            return Err(Error::input(format!(
                "the buffer has {bytes} bytes, which must be a multiple of {sizes}"
            )));
        }
        let (own, mut wrapped) = ((buffer.clone(), *lock(&self.device)), lock(&self.wrapped));
        wrapped.retain(|resident| resident.strong_count() > 0);
        let is_same = |resident: &Arc<Resident>| lock(&self.lending).buffers.get(&resident.id) == Some(&own);
        let resident = match wrapped.iter().filter_map(Weak::upgrade).find(is_same) {
            Some(known) => known,
            None => {
                let lending = Arc::clone(&self.lending);
                let release = move |id| drop(lock(&lending).buffers.remove(&id));
                let mut resident =
                    Resident::new(self.engine.gpu()?.0.engine, bytes, ResidentKind::Application, release);
                lock(&self.lending).buffers.insert(resident.id, own);
                resident.allows_uniform = buffer.usage().contains(wgpu::BufferUsages::UNIFORM);
                let resident = Arc::new(resident);
                wrapped.push(Arc::downgrade(&resident));
                resident
            }
        };
        Ok(Buffer::new(resident, bytes as usize / size_of::<T>()))
    }

    /// Hands over a new device after the old one was lost. Jobs that did not use the application's buffers go
    /// on; they wait up to 10 s for this. It must have the features and limits of the first.
    pub fn replace_device(&self, AppDevice(lent): AppDevice) -> Result<()> {
        let (old, new): (_, DeviceInfo) = (self.engine.device(), lent.describe()?);
        if old.limits != new.limits || !new.capabilities.contains(old.capabilities) {
            return Err(Error::input(format!(
                "{} does not have the features and limits of the device that it replaces",
                new.name
            ))
            .with_hint("make a new engine for it"));
        }
        let mut device = lock(&self.device);
        *device = lent.id;
        lock(&self.lending).replacement = Some(lent);
        self.send(Event::DeviceReplaced);
        Ok(())
    }

    /// A scheduler that has gone has ended all its jobs.
    fn send(&self, event: Event) {
        let _ = self.engine.gpu().map(|(_, inbox)| inbox.send(event));
    }
}
