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
    /// The objects that have been wrapped. Jobs keep their order on a buffer only if they know it by one identity.
    wrapped: Mutex<Vec<Weak<Resident>>>,
    /// The last layouts that were used. A kernel is compiled again for a layout that has lost its identity.
    pub(super) layouts: Mutex<VecDeque<Arc<Resident>>>,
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

    /// Hands over a new device after the old one was lost. Jobs that did not use the application's buffers go
    /// on; they wait up to 10 s for this. It must have the features and limits of the first.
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
