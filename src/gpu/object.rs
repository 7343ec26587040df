//! What a plan's buffer is on a device.

use std::sync::Arc;

use super::texture::Texture;
use crate::{Error, Result};

/// Only an application lends the last four.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(feature = "wgpu30"), allow(dead_code))]
pub(crate) enum Object {
    Buffer(wgpu::Buffer),
    Texture(Arc<Texture>),
    View(wgpu::TextureView),
    Sampler(wgpu::Sampler),
    BindGroup(wgpu::BindGroup),
    Layout(wgpu::BindGroupLayout),
}

impl Object {
    pub(super) fn buffer(&self) -> Result<&wgpu::Buffer> {
        if let Self::Buffer(buffer) = self { Ok(buffer) } else { Err(self.is_misplaced()) }
    }

    pub(super) fn is_misplaced(&self) -> Error {
        Error::internal(format!("a plan has {self:?} where it needs something else"))
    }
}
