//! The engine, its frames, and the change to another device.

use std::collections::VecDeque;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::channel::Event;
use crate::gpu::{Gpu, Lending, Lent, Object};
use crate::plan::{Resident, ResidentKind};
use crate::util::lock;
use crate::{DeviceInfo, Engine, EngineBuilder, Error, Result};

/// The handles of a device that the application has opened.
#[derive(Clone, Debug)]
pub struct AppDevice(Lent);

impl AppDevice {
    /// The device and the queue must come from `adapter`, and the adapter from `instance`. The engine uses
    /// whichever optional features the device was opened with.
    pub fn new(
        instance: &wgpu::Instance,
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Self {
        Self(Lent::new(instance, adapter, device, queue))
    }
}

/// An [`Engine`] that runs on your own wgpu device, with methods that let its jobs use your buffers,
/// textures, samplers and bind groups.
///
/// The [module's example](crate::wgpu30) paces the engine with a render loop. In this one it runs by itself:
///
/// ```
/// use gpuslice::Engine;
/// use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
///
/// let instance = wgpu::Instance::default();
/// let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
/// let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
/// let gpu = Embedded::new(Engine::builder(), AppDevice::new(&instance, &adapter, &device, &queue))?;
///
/// let own = device.create_buffer(&wgpu::BufferDescriptor {
///     label: None,
///     size: 16,
///     usage: Embedded::USAGE,
///     mapped_at_creation: false,
/// });
/// queue.write_buffer(&own, 0, bytemuck::cast_slice(&[1_u32, 2, 3, 4]));
/// assert_eq!(gpu.engine().sum(&gpu.buffer::<u32>(&own)?).run()?, 10);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Embedded {
    engine: Engine,
    /// The id of the device that the engine has now.
    device: Mutex<u64>,
    lending: Arc<Mutex<Lending>>,
    /// The objects that have been wrapped. Jobs keep their order on a buffer only if they know it by one identity.
    wrapped: Mutex<Vec<Weak<Resident>>>,
    /// The last layouts that were used. A kernel is compiled again for a layout that has lost its identity.
    pub(super) layouts: Mutex<VecDeque<Arc<Resident>>>,
}

impl Embedded {
    /// The usages that [`buffer`](Self::buffer) requires. `UNIFORM` may be left out if no kernel binds the
    /// buffer as a uniform.
    pub const USAGE: wgpu::BufferUsages = wgpu::BufferUsages::STORAGE
        .union(wgpu::BufferUsages::UNIFORM)
        .union(wgpu::BufferUsages::COPY_SRC)
        .union(wgpu::BufferUsages::COPY_DST);

    /// Creates an engine that submits from its own thread whenever it has work. The device choice in
    /// `settings` has no effect.
    pub fn new(settings: EngineBuilder, device: AppDevice) -> Result<Self> {
        Self::open(settings, device, false)
    }

    /// Creates an engine that submits only during [`frame`](Self::frame).
    ///
    /// Blocking calls such as `run` and `wait` do not deadlock. On the thread that calls `frame`, they submit
    /// the work themselves. On another thread, they do so if `frame` has not been called for 0.1 s.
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
            layouts: Mutex::default(),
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

    /// The identity by which jobs know an object of the application's. `describe` completes a new one.
    pub(super) fn wrap(&self, object: Object, describe: impl FnOnce(&mut Resident)) -> Result<Arc<Resident>> {
        let (own, mut wrapped) = ((object, *lock(&self.device)), lock(&self.wrapped));
        wrapped.retain(|resident| resident.strong_count() > 0);
        let is_same = |resident: &Arc<Resident>| lock(&self.lending).objects.get(&resident.id) == Some(&own);
        if let Some(known) = wrapped.iter().filter_map(Weak::upgrade).find(is_same) {
            return Ok(known);
        }
        let lending = Arc::clone(&self.lending);
        let release = move |id| drop(lock(&lending).objects.remove(&id));
        // A plan leaves out whatever has no bytes.
        let mut resident = Resident::new(self.engine.gpu()?.0.engine, 4, ResidentKind::Application, release);
        describe(&mut resident);
        lock(&self.lending).objects.insert(resident.id, own);
        let resident = Arc::new(resident);
        wrapped.push(Arc::downgrade(&resident));
        Ok(resident)
    }

    /// Gives the engine a new device after the old one was lost. It must have the features and limits of the
    /// first.
    ///
    /// Jobs wait up to 10 s for this call, and then continue, unless they used your own wgpu resources.
    pub fn replace_device(&self, AppDevice(lent): AppDevice) -> Result<()> {
        let (old, new): (_, DeviceInfo) = (self.engine.device(), lent.describe()?);
        if old.limits != new.limits
            || old.textures != new.textures
            || !new.capabilities.contains(old.capabilities)
        {
            return Err(Error::input(format!(
                "{} does not have the features and limits of the device that it replaces",
                new.name
            ))
            .with_hint("make a new engine for it"));
        }
        let mut device = lock(&self.device);
        *device = lent.id;
        lock(&self.layouts).clear();
        lock(&self.lending).replacement = Some(lent);
        self.send(Event::DeviceReplaced);
        Ok(())
    }

    /// A scheduler that has gone has ended all its jobs.
    fn send(&self, event: Event) {
        let _ = self.engine.gpu().map(|(_, inbox)| inbox.send(event));
    }
}
