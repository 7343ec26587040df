//! The shape and the format of a texture.

use std::fmt;
use std::ops::Range;

use super::format::{Encoding, TextureFormat};
use crate::{Error, Result};

/// Whether a texture is 1D, 2D or 3D. Arrays and cubes are 2D textures with layers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "lowercase"))]
#[allow(missing_docs, reason = "the names say it all")]
pub enum TextureDimension {
    #[cfg_attr(feature = "server", serde(rename = "1d"))]
    D1,
    #[cfg_attr(feature = "server", serde(rename = "2d"))]
    D2,
    #[cfg_attr(feature = "server", serde(rename = "3d"))]
    D3,
}

/// The shape and the format of a texture.
///
/// In host memory, texels are stored row after row, with no padding. All the layers, depth slices or samples
/// of one mip level come one after another, followed by the next mip level.
///
/// ```
/// use gpuslice::{TextureDescriptor, TextureFormat};
///
/// let cube = TextureDescriptor::d2(TextureFormat::Rgba8Unorm, 2, 2).layers(6).mip_levels(2);
/// assert_eq!(cube.bytes(), 6 * (4 + 1) * 4);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize), serde(deny_unknown_fields))]
#[non_exhaustive]
#[must_use]
pub struct TextureDescriptor {
    /// The format of its texels.
    pub format: TextureFormat,
    /// Whether it is 1D, 2D or 3D.
    pub dimension: TextureDimension,
    /// Its width, its height, and its depth or its layers.
    pub size: [u32; 3],
    /// The number of its mip levels.
    #[cfg_attr(feature = "server", serde(default = "one"))]
    pub mip_level_count: u32,
    /// The samples in each texel.
    #[cfg_attr(feature = "server", serde(default = "one"))]
    pub sample_count: u32,
}

#[cfg(feature = "server")]
fn one() -> u32 {
    1
}

/// Some of a texture's mip levels and layers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Subresources {
    pub mip_levels: Range<u32>,
    pub layers: Range<u32>,
}

impl Subresources {
    pub fn overlaps(&self, other: &Self) -> bool {
        let meet = |one: &Range<u32>, other: &Range<u32>| one.start < other.end && other.start < one.end;
        meet(&self.mip_levels, &other.mip_levels) && meet(&self.layers, &other.layers)
    }
}

impl TextureDescriptor {
    /// A 1D texture.
    pub fn d1(format: TextureFormat, width: u32) -> Self {
        Self { dimension: TextureDimension::D1, ..Self::d2(format, width, 1) }
    }

    /// A 2D texture.
    pub fn d2(format: TextureFormat, width: u32, height: u32) -> Self {
        Self {
            format,
            dimension: TextureDimension::D2,
            size: [width, height, 1],
            mip_level_count: 1,
            sample_count: 1,
        }
    }

    /// A 3D texture.
    pub fn d3(format: TextureFormat, width: u32, height: u32, depth: u32) -> Self {
        Self { dimension: TextureDimension::D3, ..Self::d2(format, width, height).layers(depth) }
    }

    /// Makes a 2D texture an array of `count` layers. A cube has six.
    pub fn layers(self, count: u32) -> Self {
        Self { size: [self.size[0], self.size[1], count], ..self }
    }

    /// Gives it mip levels, each half as large as the last.
    pub fn mip_levels(self, mip_level_count: u32) -> Self {
        Self { mip_level_count, ..self }
    }

    /// Makes a 2D texture multisampled.
    pub fn samples(self, sample_count: u32) -> Self {
        Self { sample_count, ..self }
    }

    /// The width, the height, and the depth or the layers of a mip level.
    pub fn mip_level_size(&self, level: u32) -> [u32; 3] {
        let [width, height, depth] = self.size.map(|side| side.checked_shr(level).unwrap_or(0).max(1));
        [width, height, if self.dimension == TextureDimension::D3 { depth } else { self.size[2] }]
    }

    pub(crate) fn layer_count(&self) -> u32 {
        if self.dimension == TextureDimension::D3 { 1 } else { self.size[2] }
    }

    /// Refuses a texture that no device could make.
    pub(crate) fn check(&self) -> Result<()> {
        let ([width, height, depth], [block_width, block_height]) =
            (self.size, self.format.block_dimensions());
        let is_2d = self.dimension == TextureDimension::D2;
        let most_levels = match self.dimension {
            TextureDimension::D1 => 1,
            TextureDimension::D2 => width.max(height).max(1).ilog2() + 1,
            TextureDimension::D3 => width.max(height).max(depth).max(1).ilog2() + 1,
        };
        let cause = match self.format.encoding() {
            _ if self.size.contains(&0) || self.sample_count == 0 => "has no texels".into(),
            _ if self.dimension == TextureDimension::D1 && [height, depth] != [1, 1] => {
                "cannot have layers".into()
            }
            _ if !(1..=most_levels).contains(&self.mip_level_count) => {
                format!("can have 1 to {most_levels} mip levels, and not {}", self.mip_level_count)
            }
            _ if self.sample_count > 1 && (!is_2d || depth > 1 || self.mip_level_count > 1) => {
                "can be multisampled only in 2D, without layers and mip levels".into()
            }
            Encoding::Stencil => "has a stencil, which only an application's own texture can have".into(),
            Encoding::Depth | Encoding::Compressed if !is_2d => "must be 2D in this format".into(),
            _ if width.checked_rem(block_width) != Some(0) || height.checked_rem(block_height) != Some(0) => {
                format!("must be whole blocks of {block_width} x {block_height}")
            }
            _ => return Ok(()),
        };
        Err(Error::input(format!("a {self} {cause}")))
    }
}

impl fmt::Display for TextureDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, size: [width, height, depth], .. } = self;
        match self.dimension {
            TextureDimension::D1 => write!(f, "1D {format} texture of {width}")?,
            TextureDimension::D2 => write!(f, "2D {format} texture of {width} x {height}")?,
            TextureDimension::D3 => write!(f, "3D {format} texture of {width} x {height} x {depth}")?,
        }
        let counts = [
            (self.layer_count(), "layers"),
            (self.mip_level_count, "mip levels"),
            (self.sample_count, "samples"),
        ];
        counts
            .iter()
            .filter(|(count, _)| *count > 1)
            .try_for_each(|(count, what)| write!(f, " with {count} {what}"))
    }
}
