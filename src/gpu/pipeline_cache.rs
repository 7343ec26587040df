//! The driver's compiled code for one built-in kernel, on its way from and to the disk cache.

use super::context::Context;
use crate::disk_cache::DiskCache;
use crate::kernel::Program;

pub(super) struct PipelineCache {
    pub cache: wgpu::PipelineCache,
    key: (&'static str, u128),
    /// What the disk had.
    stored: Option<Vec<u8>>,
}

impl PipelineCache {
    /// `None` for a user's kernel, and where there is no such cache.
    #[allow(unsafe_code)]
    pub fn open(context: &Context, disk: &DiskCache, program: &Program) -> Option<Self> {
        if !disk.has_entries() || !context.device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            return None;
        }
        let key = ("pipeline", program.digest?);
        let stored = disk.read(key);
        let descriptor =
            wgpu::PipelineCacheDescriptor { label: None, data: stored.as_deref(), fallback: true };
        // SAFETY: the entry's checksum shows that it is what `get_data` gave for this adapter and driver.
        let cache = context.scoped(|| unsafe { context.device.create_pipeline_cache(&descriptor) }).ok()?;
        Some(Self { cache, key, stored })
    }

    pub fn was_stored(&self) -> bool {
        self.stored.is_some()
    }

    /// Starts to write it, if the driver has added to it.
    pub fn store(self, disk: &DiskCache) {
        if let Some(data) = self.cache.get_data().filter(|data| self.stored.as_ref() != Some(data)) {
            disk.write(self.key, data);
        }
    }
}
