//! Shaders as projects keep them: in several files, with imports and conditions.

#[cfg(any(feature = "naga-oil", feature = "wesl"))]
mod align;
#[cfg(feature = "wesl")]
mod blocks;
mod composer;
#[cfg(any(feature = "naga-oil", feature = "wesl"))]
mod files;
#[cfg(feature = "wesl")]
mod hex_floats;
#[cfg(feature = "naga-oil")]
mod oil;
mod settings;
#[cfg(feature = "wesl")]
mod wesl;

pub use composer::Composer;
