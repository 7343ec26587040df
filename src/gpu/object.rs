//! What a plan's buffer is on a device.

use std::sync::Arc;

use super::mapped::Mappable;
use super::texture::Texture;
use crate::{Error, Result};

/// Only an application lends the last four.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(feature = "wgpu30"), allow(dead_code))]
pub(crate) enum Object {
    Buffer(wgpu::Buffer),
    Mappable(Arc<Mappable>),
    Texture(Arc<Texture>),
    View(wgpu::TextureView),
    Sampler(wgpu::Sampler),
    BindGroup(wgpu::BindGroup),
    Layout(wgpu::BindGroupLayout),
}

impl Object {
    pub(super) fn buffer(&self) -> Result<&wgpu::Buffer> {
        match self {
            Self::Buffer(buffer) => Ok(buffer),
            Self::Mappable(own) => Ok(&own.buffer),
            _ => Err(self.is_misplaced()),
        }
    }

    pub(super) fn mappable(&self) -> Result<&Arc<Mappable>> {
        if let Self::Mappable(own) = self { Ok(own) } else { Err(self.is_misplaced()) }
    }

    pub(super) fn is_misplaced(&self) -> Error {
        Error::internal(format!("a plan has {self:?} where it needs something else"))
    }
}
