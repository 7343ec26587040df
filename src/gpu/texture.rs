//! A texture on the device: its views, and the copies that move a range of its padded bytes.

use std::ops::Range;

use wgpu::{TextureUsages, TextureViewDimension};

use super::context::Context;
use super::formats::to_wgpu;
use crate::kernel::TextureType;
use crate::texture::{FormatSupport, Level, Subresources};
use crate::{Result, TextureDescriptor, TextureDimension, TextureFormat};

#[derive(Debug, PartialEq)]
pub(crate) struct Texture {
    pub(super) descriptor: TextureDescriptor,
    pub(super) raw: wgpu::Texture,
    /// If it is filled by drawing, the plain texture that transfers use, with a layer for each sample.
    pub(super) staged: Option<wgpu::Texture>,
}

/// A box of texels, and where its bytes are.
pub(super) struct TexelCopy {
    texture: wgpu::Texture,
    mip_level: u32,
    origin: wgpu::Origin3d,
    size: wgpu::Extent3d,
    buffer: wgpu::Buffer,
    layout: wgpu::TexelCopyBufferLayout,
}

impl TexelCopy {
    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder, is_upload: bool) {
        let &Self { ref texture, mip_level, origin, size, ref buffer, layout } = self;
        let texture =
            wgpu::TexelCopyTextureInfo { texture, mip_level, origin, aspect: wgpu::TextureAspect::All };
        let buffer = wgpu::TexelCopyBufferInfo { buffer, layout };
        if is_upload {
            encoder.copy_buffer_to_texture(buffer, texture, size)
        } else {
            encoder.copy_texture_to_buffer(texture, buffer, size)
        }
    }
}

fn create(context: &Context, texture: &TextureDescriptor, usage: TextureUsages) -> Result<wgpu::Texture> {
    let [width, height, depth_or_array_layers] = texture.size;
    let descriptor = wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width, height, depth_or_array_layers },
        mip_level_count: texture.mip_level_count,
        sample_count: texture.sample_count,
        dimension: [wgpu::TextureDimension::D1, wgpu::TextureDimension::D2, wgpu::TextureDimension::D3]
            [texture.dimension as usize],
        format: to_wgpu(texture.format),
        usage,
        view_formats: &[],
    };
    context.scoped(|| context.device.create_texture(&descriptor)).map_err(|error| match error.kind() {
        crate::ErrorKind::OutOfMemory => error.about(format_args!("cannot allocate a {texture}")),
        _ => error,
    })
}

impl Texture {
    pub(super) fn new(
        context: &Context,
        descriptor: TextureDescriptor,
        format: &FormatSupport,
    ) -> Result<Self> {
        let mut usage = TextureUsages::COPY_SRC | TextureUsages::COPY_DST | TextureUsages::TEXTURE_BINDING;
        if descriptor.drawn_images() == 0 {
            usage.set(TextureUsages::STORAGE_BINDING, !format.storage.is_empty());
            usage.set(TextureUsages::STORAGE_ATOMIC, format.storage.contains(&"atomic"));
            // wgpu has 64-bit textures only as storage.
            usage.set(TextureUsages::TEXTURE_BINDING, descriptor.format != TextureFormat::R64Uint);
            return Ok(Self { descriptor, raw: create(context, &descriptor, usage)?, staged: None });
        }
        let format = match descriptor.format {
            TextureFormat::Depth16Unorm => TextureFormat::R16Uint,
            TextureFormat::Depth24Plus | TextureFormat::Depth32Float => TextureFormat::R32Float,
            colour => colour,
        };
        let staged = TextureDescriptor { format, ..descriptor }
            .layers(descriptor.size[2] * descriptor.sample_count)
            .samples(1);
        let raw =
            create(context, &descriptor, TextureUsages::TEXTURE_BINDING | TextureUsages::RENDER_ATTACHMENT)?;
        Ok(Self { descriptor, raw, staged: Some(create(context, &staged, usage)?) })
    }

    #[cfg(feature = "wgpu30")]
    pub fn lent(raw: &wgpu::Texture) -> Result<(Self, TextureDescriptor)> {
        let format = TextureFormat::all().find(|&format| to_wgpu(format) == raw.format());
        let descriptor = TextureDescriptor {
            format: format.ok_or_else(|| {
                crate::Error::input(format!(
                    "{:?} has several planes; bind it in a bind group of your own",
                    raw.format()
                ))
            })?,
            dimension: match raw.dimension() {
                wgpu::TextureDimension::D1 => TextureDimension::D1,
                wgpu::TextureDimension::D2 => TextureDimension::D2,
                wgpu::TextureDimension::D3 => TextureDimension::D3,
            },
            size: [raw.width(), raw.height(), raw.depth_or_array_layers()],
            mip_level_count: raw.mip_level_count(),
            sample_count: raw.sample_count(),
        };
        Ok((Self { descriptor, raw: raw.clone(), staged: None }, descriptor))
    }

    pub(super) fn view(
        &self,
        ty: TextureType,
        Subresources { mip_levels, layers }: &Subresources,
    ) -> wgpu::TextureView {
        let aspect = match ty.class {
            _ if !self.raw.format().is_combined_depth_stencil_format() => wgpu::TextureAspect::All,
            naga::ImageClass::Sampled { kind: naga::ScalarKind::Uint, .. } => {
                wgpu::TextureAspect::StencilOnly
            }
            _ => wgpu::TextureAspect::DepthOnly,
        };
        self.raw.create_view(&wgpu::TextureViewDescriptor {
            dimension: Some(view_dimension(ty)),
            aspect,
            base_mip_level: mip_levels.start,
            mip_level_count: Some(mip_levels.len() as u32),
            base_array_layer: layers.start,
            array_layer_count: Some(layers.len() as u32),
            ..Default::default()
        })
    }

    /// The copies between a `range` of its padded bytes and those from `offset` on in a buffer.
    pub(super) fn copies(&self, range: Range<u64>, buffer: &wgpu::Buffer, offset: u64) -> Vec<TexelCopy> {
        let (format, mut copies) = (self.descriptor.format, Vec::new());
        let ([block_width, block_height], block_bytes) =
            (format.block_dimensions(), u64::from(format.block_bytes()));
        for level in self.descriptor.levels() {
            let (Range { start: mut at, end }, Level { pitch, rows, row_bytes, .. }) =
                (level.part_of(&range), level);
            while at < end {
                let (column, row, image, left) = (at % pitch, at / pitch % rows, at / pitch / rows, end - at);
                // A part of a row, whole rows of one image, or whole images.
                let [bytes, height, depth] = match (column, row) {
                    (0, 0) if left >= pitch * rows => [pitch, rows, left / (pitch * rows)],
                    (0, _) if left >= pitch => [pitch, (left / pitch).min(rows - row), 1],
                    _ => [left.min(pitch - column), 1, 1],
                };
                let width = bytes.min(row_bytes - column) / block_bytes;
                copies.push(TexelCopy {
                    texture: self.staged.as_ref().unwrap_or(&self.raw).clone(),
                    mip_level: level.number,
                    origin: wgpu::Origin3d {
                        x: (column / block_bytes) as u32 * block_width,
                        y: row as u32 * block_height,
                        z: image as u32,
                    },
                    size: wgpu::Extent3d {
                        width: width as u32 * block_width,
                        height: height as u32 * block_height,
                        depth_or_array_layers: depth as u32,
                    },
                    buffer: buffer.clone(),
                    layout: wgpu::TexelCopyBufferLayout {
                        offset: offset + level.start + at - range.start,
                        bytes_per_row: Some(pitch as u32),
                        rows_per_image: Some(rows as u32),
                    },
                });
                at += bytes * height * depth;
            }
        }
        copies
    }
}

pub(super) fn view_dimension(ty: TextureType) -> TextureViewDimension {
    match (ty.texture_dimension(), ty.dimension == naga::ImageDimension::Cube, ty.is_array) {
        (TextureDimension::D1, ..) => TextureViewDimension::D1,
        (TextureDimension::D3, ..) => TextureViewDimension::D3,
        (_, false, false) => TextureViewDimension::D2,
        (_, false, true) => TextureViewDimension::D2Array,
        (_, true, false) => TextureViewDimension::Cube,
        (_, true, true) => TextureViewDimension::CubeArray,
    }
}
