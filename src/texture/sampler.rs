//! How a sampler reads a texture.

use crate::{Error, Result};

/// What a sampler reads past a texture's edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum AddressMode {
    /// Repeats the texel at the edge.
    #[default]
    ClampToEdge,
    /// Tiles the texture.
    Repeat,
    /// Tiles the texture, and mirrors every other tile.
    MirrorRepeat,
}

/// How a sampler mixes texels, or mip levels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum FilterMode {
    /// Takes the nearest texel or mip level.
    #[default]
    Nearest,
    /// Interpolates linearly.
    Linear,
}

/// How a `sampler_comparison` compares the reference with a texel's depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[allow(missing_docs, reason = "the names say it all")]
pub enum CompareFunction {
    Never,
    Less,
    Equal,
    LessEqual,
    Greater,
    NotEqual,
    GreaterEqual,
    Always,
}

/// A sampler, with wgpu's fields and defaults.
///
/// ```
/// use gpuslice::{AddressMode, FilterMode, SamplerDescriptor};
///
/// let tiled = SamplerDescriptor::new(FilterMode::Linear).address_mode(AddressMode::Repeat);
/// assert_eq!(tiled.address_modes, [AddressMode::Repeat; 3]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(default, deny_unknown_fields)
)]
#[non_exhaustive]
#[must_use]
pub struct SamplerDescriptor {
    /// The modes along u, v and w.
    pub address_modes: [AddressMode; 3],
    /// The filter where the texture is magnified.
    pub mag_filter: FilterMode,
    /// The filter where it is minified.
    pub min_filter: FilterMode,
    /// The filter between mip levels.
    pub mipmap_filter: FilterMode,
    /// The lowest level of detail that it uses.
    pub lod_min_clamp: f32,
    /// The highest level of detail that it uses.
    pub lod_max_clamp: f32,
    /// The comparison function of a `sampler_comparison`, or `None` for an ordinary sampler.
    pub compare: Option<CompareFunction>,
    /// The maximum anisotropy. If it is above 1, all three filters must be linear.
    pub anisotropy_clamp: u16,
}

impl Default for SamplerDescriptor {
    fn default() -> Self {
        Self::new(FilterMode::Nearest)
    }
}

impl SamplerDescriptor {
    /// A sampler that uses `filter` for magnification, minification and mip levels, and clamps to the edge.
    pub fn new(filter: FilterMode) -> Self {
        Self {
            address_modes: Default::default(),
            mag_filter: filter,
            min_filter: filter,
            mipmap_filter: filter,
            lod_min_clamp: 0.0,
            lod_max_clamp: 32.0,
            compare: None,
            anisotropy_clamp: 1,
        }
    }

    /// Sets the address mode of all three axes.
    pub fn address_mode(self, mode: AddressMode) -> Self {
        Self { address_modes: [mode; 3], ..self }
    }

    /// Makes it a `sampler_comparison`.
    pub fn compare(self, function: CompareFunction) -> Self {
        Self { compare: Some(function), ..self }
    }

    pub(crate) fn filters(&self) -> [FilterMode; 3] {
        [self.mag_filter, self.min_filter, self.mipmap_filter]
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(0.0..=self.lod_max_clamp).contains(&self.lod_min_clamp) {
            return Err(Error::input("`lod_min_clamp` must be from 0 to `lod_max_clamp`"));
        }
        if self.anisotropy_clamp == 0
            || self.anisotropy_clamp > 1 && self.filters().contains(&FilterMode::Nearest)
        {
            return Err(Error::input("`anisotropy_clamp` must be 1, or more with three linear filters"));
        }
        Ok(())
    }
}
