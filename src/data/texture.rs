//! Textures that stay on the device, and samplers.

use std::fmt;
use std::sync::Arc;

use super::Buffer;
use crate::plan::Resident;
use crate::{SamplerDescriptor, TextureDescriptor};

/// A texture that stays on the device between jobs, made by
/// [`Engine::create_texture`](crate::Engine::create_texture) or
/// [`Engine::upload_texture`](crate::Engine::upload_texture).
///
/// It behaves like a [`Buffer`]: clones share it, jobs that write it run in the order in which they were
/// started, and its contents survive a lost device.
#[derive(Clone)]
pub struct Texture {
    /// Its length is that of the host's bytes.
    pub(crate) texels: Buffer<u8>,
    descriptor: TextureDescriptor,
    /// The application's own view, which is then what stages bind.
    pub(crate) view: Option<Arc<Resident>>,
}

impl Texture {
    pub(crate) fn new(resident: Arc<Resident>, descriptor: TextureDescriptor) -> Self {
        Self { texels: Buffer::new(resident, descriptor.bytes() as usize), descriptor, view: None }
    }

    /// Its shape and its format.
    pub fn descriptor(&self) -> TextureDescriptor {
        self.descriptor
    }
}

impl fmt::Debug for Texture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Texture({})", self.descriptor)
    }
}

/// A sampler for [`Chain::sampler`](crate::Chain::sampler). It is made from a [`SamplerDescriptor`], or from
/// your own `wgpu::Sampler` by `wgpu30::Embedded::sampler`.
#[derive(Clone, Debug)]
pub struct Sampler(pub(crate) SamplerSource);

#[derive(Clone, Debug)]
pub(crate) enum SamplerSource {
    Described(SamplerDescriptor),
    #[cfg_attr(not(feature = "wgpu30"), allow(dead_code))]
    Lent(Arc<Resident>),
}

impl From<SamplerDescriptor> for Sampler {
    fn from(descriptor: SamplerDescriptor) -> Self {
        Self(SamplerSource::Described(descriptor))
    }
}

impl From<&Sampler> for Sampler {
    fn from(sampler: &Sampler) -> Self {
        sampler.clone()
    }
}
