//! What one device can do with textures.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::descriptor::{TextureDescriptor, TextureDimension};
use super::format::TextureFormat;
use super::layout::MAX_DRAWN_IMAGES;
use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FormatSupport {
    pub is_filterable: bool,
    /// How a storage texture can be accessed, in WGSL's words.
    pub storage: Vec<&'static str>,
    pub sample_counts: Vec<u32>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct TextureSupport {
    /// The longest side in 1D, 2D and 3D.
    pub sides: [u32; 3],
    pub layers: u32,
    /// The bindings of each kind in one kernel, and the elements of all its binding arrays.
    pub sampled_bindings: u32,
    pub storage_bindings: u32,
    pub sampler_bindings: u32,
    pub array_elements: u32,
    pub formats: Arc<HashMap<TextureFormat, FormatSupport>>,
}

impl TextureSupport {
    /// WebGPU's default limits, without any format.
    pub fn baseline() -> Self {
        Self {
            sides: [8192, 8192, 2048],
            layers: 256,
            sampled_bindings: 16,
            storage_bindings: 4,
            sampler_bindings: 16,
            array_elements: 0,
            formats: Arc::default(),
        }
    }

    /// Refuses a texture that the device with this `name` cannot make, or that is larger than `most_bytes`.
    pub fn check(&self, texture: &TextureDescriptor, name: &str, most_bytes: u64) -> Result<()> {
        texture.check()?;
        let side = self.sides[texture.dimension as usize];
        let sides = &texture.size[..if texture.dimension == TextureDimension::D3 { 3 } else { 2 }];
        let cause = match self.formats.get(&texture.format) {
            None => "it does not have that format".into(),
            Some(format)
                if texture.sample_count > 1 && !format.sample_counts.contains(&texture.sample_count) =>
            {
                format!("its sample counts in that format are {:?}", format.sample_counts)
            }
            _ if sides.iter().any(|&own| own > side) => format!("the limit for a side is {side}"),
            _ if texture.layer_count() > self.layers => format!("the limit is {} layers", self.layers),
            _ if texture.padded_bytes() > most_bytes => {
                format!("it takes {} bytes, and the limit is {most_bytes}", texture.padded_bytes())
            }
            _ if texture.drawn_images() > MAX_DRAWN_IMAGES => {
                format!("a depth texture can have {MAX_DRAWN_IMAGES} layers in all its mip levels together")
            }
            _ => return Ok(()),
        };
        Err(Error::input(format!("{name} cannot make a {texture}: {cause}")))
    }
}

impl fmt::Debug for TextureSupport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} formats, with sides up to {:?}", self.formats.len(), self.sides)
    }
}
