//! What plans need to know of one device: its limits, its free memory and the kernels that have been built for it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use super::{KernelValidation, Resident, ResidentKind, SpareHostMemory, Tuning};
use crate::kernel::{Loops, Options, Program, Source};
use crate::memo::Memo;
use crate::util::{lock, unique_id};
use crate::{DeviceInfo, Error, ErrorKind, Result, TextureDescriptor};

/// The part of a memory limit that is for buffers. The rest is for staging.
pub(crate) fn buffer_memory(limit: u64) -> u64 {
    limit / 4 * 3
}

/// The copies that devices hold of some unchanging data on the host, one for each engine at most.
#[derive(Default)]
pub(crate) struct Cached(Mutex<Vec<Arc<Resident>>>);

impl Cached {
    pub fn is_on_a_device(&self) -> bool {
        !lock(&self.0).is_empty()
    }

    #[cfg(feature = "server")]
    pub fn get_or_make(
        &self,
        engine: u64,
        make: impl FnOnce() -> Result<Arc<Resident>>,
    ) -> Result<Arc<Resident>> {
        let mut copies = lock(&self.0);
        let known = copies.iter().find(|copy| copy.engine == engine).cloned();
        known.map_or_else(|| make().inspect(|copy| copies.push(Arc::clone(copy))), Ok)
    }
}

/// A job can hold this without keeping the engine open.
pub(crate) struct DeviceContext {
    pub engine: u64,
    pub device: DeviceInfo,
    pub memory_limit: u64,
    /// The size of all the buffers that stay on the device.
    resident_bytes: AtomicU64,
    /// Tells the scheduler that one of them has no handle left.
    release: Box<dyn Fn(u64) + Send + Sync>,
    /// What has a copy here, the oldest first.
    cache: Mutex<VecDeque<Weak<Cached>>>,
    built_in: Memo<String, Arc<Program>>,
    /// The workgroups of the burning kernel that last ran in a second, or 0.
    pub burn_rate: AtomicU64,
    /// What becomes of the long loops in users' kernels.
    pub loops: Loops,
    pub validation: KernelValidation,
    pub tuning: Tuning,
    pub spare_host_memory: SpareHostMemory,
}

impl DeviceContext {
    pub fn new(device: DeviceInfo, memory_limit: u64, release: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self {
            engine: unique_id(),
            device,
            memory_limit,
            resident_bytes: AtomicU64::new(0),
            release: Box::new(release),
            cache: Mutex::default(),
            built_in: Memo::default(),
            burn_rate: AtomicU64::new(0),
            loops: Loops::Suspend { fuel: None, follows_suspendable: false },
            validation: KernelValidation::default(),
            tuning: Tuning::default(),
            spare_host_memory: SpareHostMemory::default(),
        }
    }

    pub fn with(self, validation: KernelValidation, tuning: Tuning) -> Self {
        Self { validation, tuning, ..self }
    }

    /// The device memory left for new buffers.
    pub fn free_memory(&self) -> u64 {
        buffer_memory(self.memory_limit).saturating_sub(self.resident_bytes.load(Ordering::Relaxed))
    }

    /// The memory that cached copies leave to the jobs which use them.
    pub fn working_memory(&self) -> u64 {
        buffer_memory(self.memory_limit) / 4
    }

    /// Drops cached copies that no job is using, until `bytes` are free. Says whether they are.
    pub fn make_room(&self, bytes: u64) -> bool {
        if self.free_memory() < bytes {
            let is_idle =
                |copy: &mut Arc<Resident>| copy.engine == self.engine && Arc::strong_count(copy) == 1;
            lock(&self.cache).retain(|cached| {
                cached.upgrade().is_some_and(|cached| {
                    self.free_memory() >= bytes || lock(&cached.0).extract_if(.., is_idle).count() == 0
                })
            });
        }
        self.free_memory() >= bytes
    }

    /// Refuses buffers of `bytes` if the limit has no room for them.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        if self.make_room(bytes) {
            return Ok(());
        }
        let (free, limit) = (self.free_memory(), self.memory_limit);
        let message =
            format!("{bytes} bytes are needed on the device, and the memory limit of {limit} leaves {free}");
        Err(Error::new(ErrorKind::OutOfMemory, message).with_hint("raise the limit, or use less memory"))
    }

    /// Names a new buffer that will stay on the device.
    pub fn resident(self: &Arc<Self>, bytes: u64, kind: ResidentKind) -> Result<Arc<Resident>> {
        self.reserve(bytes, kind).map(Arc::new)
    }

    /// The same for a texture.
    pub fn resident_texture(
        self: &Arc<Self>,
        texture: TextureDescriptor,
        kind: ResidentKind,
    ) -> Result<Arc<Resident>> {
        self.device.check_texture(&texture)?;
        let mut resident = self.reserve(texture.device_bytes(), kind)?;
        (resident.bytes, resident.texture) = (texture.padded_bytes(), Some(texture));
        Ok(Arc::new(resident))
    }

    fn reserve(self: &Arc<Self>, bytes: u64, kind: ResidentKind) -> Result<Resident> {
        self.check_room(bytes)?;
        self.resident_bytes.fetch_add(bytes, Ordering::Relaxed);
        let context = Arc::clone(self);
        Ok(Resident::new(self.engine, bytes, kind, move |resident| {
            context.resident_bytes.fetch_sub(bytes, Ordering::Relaxed);
            (context.release)(resident);
        }))
    }

    /// The buffer for this device's copy of something, or `None` if there is no room and it must stream.
    pub fn copy_of(self: &Arc<Self>, cached: &Arc<Cached>, bytes: u64) -> Option<Arc<Resident>> {
        let find = |copies: &[Arc<Resident>]| copies.iter().find(|copy| copy.engine == self.engine).cloned();
        if let Some(copy) = find(&lock(&cached.0)) {
            return Some(copy);
        }
        let new = self
            .make_room(bytes + self.working_memory())
            .then(|| self.resident(bytes, ResidentKind::Volatile))?
            .ok()?;
        let (mut cache, mut copies) = (lock(&self.cache), lock(&cached.0));
        find(&copies).or_else(|| {
            if cache.len() == cache.capacity() {
                cache.retain(|cached| cached.strong_count() > 0);
            }
            cache.push_back(Arc::downgrade(cached));
            copies.push(Arc::clone(&new));
            Some(new)
        })
    }

    /// A built-in kernel, made once. Its `name` must tell it from every other variant. It may read the constant
    /// `UNROLLS`, which is false where writing a loop out would take the compiler many seconds.
    pub fn built_in(&self, name: String, wgsl: impl FnOnce() -> String) -> Result<Arc<Program>> {
        self.make(name, false, wgsl)
    }

    /// The same for one whose indices depend on shapes alone, and which can do without bounds checks.
    pub fn trusted(&self, name: String, wgsl: impl FnOnce() -> String) -> Result<Arc<Program>> {
        self.make(name, true, wgsl)
    }

    /// The built-in kernels that have been made since the last call.
    #[cfg(test)]
    pub fn take_programs(&self) -> Vec<Arc<Program>> {
        self.built_in.take()
    }

    fn make(&self, name: String, is_trusted: bool, wgsl: impl FnOnce() -> String) -> Result<Arc<Program>> {
        self.built_in.get_or_make(name.clone(), || {
            let started = Instant::now();
            let wgsl = format!("{} const UNROLLS = {};", wgsl(), !self.device.may_use_fxc());
            let (bytes, source) = (wgsl.len(), Source::parse_built_in(&name, wgsl)?);
            let parsing = started.elapsed();
            let options =
                Options { name, entry: "main".into(), built_in: true, is_trusted, ..Options::default() };
            let program = Program::build(&source, &options, &self.device)?;
            let (name, rewriting) = (&program.name, started.elapsed() - parsing);
            log::debug!(
                "{name}: parsed {bytes} bytes of WGSL in {parsing:.1?}, and rewrote them in {rewriting:.1?}"
            );
            Ok(Arc::new(program))
        })
    }
}
