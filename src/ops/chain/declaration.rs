//! How a kernel declares a variable, for a program that must make its data fit.

use naga::{ImageClass, ImageDimension, ScalarKind};

use super::Kernel;
use crate::kernel::{Access, HandleVariable, TextureType};
use crate::{Result, TextureDimension, TextureFormat};

/// How a [`Kernel`] declares one of its buffers, textures or samplers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Declaration {
    /// The WGSL type of its scalars, such as `f32`, unless it holds structs.
    pub scalar: Option<String>,
    /// Whether it is made of groups of three scalars that are padded to four, as `vec3`s are.
    pub in_threes: bool,
    /// The number of components in each vector, if it is made of vectors.
    pub vector_width: Option<usize>,
    /// Its size, unless it has a runtime-sized array.
    pub fixed_bytes: Option<u64>,
    /// Whether the kernel can write it.
    pub writable: bool,
    /// The texture's type, if the variable is a texture.
    pub texture: Option<TextureDeclaration>,
    /// Whether it is a sampler.
    pub is_sampler: bool,
}

/// The type of a texture variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextureDeclaration {
    /// The dimension of the textures that can be bound to it.
    pub dimension: TextureDimension,
    /// Whether it has layers, as an array and a cube do.
    pub has_layers: bool,
    /// Whether it is multisampled.
    pub is_multisampled: bool,
    /// Whether it is a depth texture.
    pub is_depth: bool,
    /// The format of a storage texture.
    pub format: Option<TextureFormat>,
}

impl Kernel {
    /// Describes how the kernel declares a variable, which is given by its name or its `GROUP:BINDING`.
    ///
    /// If several variables share a `GROUP:BINDING`, a writable one is preferred. The error for an unknown
    /// name lists the kernel's variables.
    pub fn declaration(&self, variable: &str) -> Result<Declaration> {
        let source = self.source();
        let is_meant = |own: &&HandleVariable| {
            source.is_called(
                &own.name,
                variable.split('[').next().filter(|_| own.count.is_some()).unwrap_or(variable),
            )
        };
        if let Some(handle) = source.handles.iter().filter(is_meant).min_by_key(|own| !own.is_written()) {
            return Ok(handle
                .texture()
                .map_or(Declaration { is_sampler: true, ..Declaration::default() }, of_texture));
        }
        let found = source
            .variables
            .iter()
            .filter(|own| source.is_called(&own.name, variable))
            .min_by_key(|own| own.access != Access::ReadWrite);
        let found = found.ok_or_else(|| self.no_such_buffer(variable))?;
        Ok(Declaration {
            scalar: found.scalar.clone(),
            in_threes: found.in_threes,
            vector_width: found.vector_width,
            fixed_bytes: found.stride.is_none().then_some(found.least_bytes),
            writable: found.access == Access::ReadWrite,
            ..Declaration::default()
        })
    }
}

fn of_texture(ty: TextureType) -> Declaration {
    let scalar = match ty.class {
        ImageClass::Sampled { kind, .. } => kind,
        ImageClass::Storage { format, .. } => naga::Scalar::from(format).kind,
        _ => ScalarKind::Float,
    };
    let texture = TextureDeclaration {
        dimension: ty.texture_dimension(),
        has_layers: ty.is_array || ty.dimension == ImageDimension::Cube,
        is_multisampled: ty.class.is_multisampled(),
        is_depth: ty.class.is_depth(),
        format: ty.storage().map(|(format, _)| format),
    };
    let scalar = match scalar {
        ScalarKind::Uint => "u32",
        ScalarKind::Sint => "i32",
        _ => "f32",
    };
    Declaration {
        scalar: Some(scalar.into()),
        writable: ty.is_written(),
        texture: Some(texture),
        ..Declaration::default()
    }
}
