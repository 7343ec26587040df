use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::kernel::{Options, Program, Source};
use crate::util::{lock, unique_id};
use crate::{DeviceInfo, Result};

/// What planning needs of an engine. A job can hold this without keeping the engine open.
pub(crate) struct Workshop {
    pub engine: u64,
    pub device: DeviceInfo,
    pub memory_limit: u64,
    /// The size of all the buffers that stay on the device.
    pub resident_bytes: AtomicU64,
    built_in: Mutex<HashMap<String, Arc<Program>>>,
}

impl Workshop {
    pub fn new(device: DeviceInfo, memory_limit: u64) -> Self {
        Self {
            engine: unique_id(),
            device,
            memory_limit,
            resident_bytes: AtomicU64::new(0),
            built_in: Mutex::default(),
        }
    }

    /// The device memory left for new buffers.
    pub fn free_memory(&self) -> u64 {
        crate::plan::buffer_memory(self.memory_limit)
            .saturating_sub(self.resident_bytes.load(Ordering::Relaxed))
    }

    /// Refuses buffers of `bytes` if the limit has no room for them.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        let (free, limit) = (self.free_memory(), self.memory_limit);
        if bytes <= free {
            return Ok(());
        }
        let message =
            format!("{bytes} bytes are needed on the device, and the memory limit of {limit} leaves {free}");
        Err(crate::Error::new(crate::ErrorKind::OutOfMemory, message)
            .with_hint("raise the limit, or use less memory"))
    }

    /// A built-in kernel, made once. Its `name` must tell it from every other variant.
    pub fn built_in(&self, name: String, wgsl: impl FnOnce() -> String) -> Result<Arc<Program>> {
        let mut known = lock(&self.built_in);
        if let Some(program) = known.get(&name) {
            return Ok(Arc::clone(program));
        }
        let options =
            Options { name: name.clone(), entry: "main".into(), built_in: true, ..Options::default() };
        let program = Arc::new(Program::build(&Source::parse(&name, &wgsl())?, &options, &self.device)?);
        Ok(Arc::clone(known.entry(name).or_insert(program)))
    }
}
