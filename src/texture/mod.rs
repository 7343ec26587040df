//! Descriptions of textures and samplers, as plain data with wgpu's names.

mod descriptor;
mod format;
mod layout;
mod sampler;
mod support;

pub(crate) use descriptor::Subresources;
pub use descriptor::{TextureDescriptor, TextureDimension};
pub use format::TextureFormat;
pub(crate) use format::{ASTC_BLOCKS, Encoding, with_formats};
pub(crate) use layout::Level;
pub use sampler::{AddressMode, CompareFunction, FilterMode, SamplerDescriptor};
pub(crate) use support::{FormatSupport, TextureSupport};
