//! Our texture formats as wgpu's, and what a device can do with each.

use std::sync::Arc;

use wgpu::{AstcBlock, AstcChannel, Features, TextureFormatFeatureFlags as Flags, TextureUsages};

use crate::TextureFormat;
use crate::texture::{ASTC_BLOCKS, FormatSupport, TextureSupport, with_formats};

macro_rules! define_to_wgpu {
    ($($name:ident $facts:tt)*) => {
        pub(super) fn to_wgpu(format: TextureFormat) -> wgpu::TextureFormat {
            match format {
                $(TextureFormat::$name => wgpu::TextureFormat::$name,)*
                TextureFormat::AstcUnorm(block) => astc(block, AstcChannel::Unorm),
                TextureFormat::AstcUnormSrgb(block) => astc(block, AstcChannel::UnormSrgb),
                TextureFormat::AstcHdr(block) => astc(block, AstcChannel::Hdr),
            }
        }
    };
}
with_formats!(define_to_wgpu);

/// No device is said to have a format with any other block, so none gets here.
fn astc(block: [u8; 2], channel: AstcChannel) -> wgpu::TextureFormat {
    use AstcBlock::*;
    let blocks =
        [B4x4, B5x4, B5x5, B6x5, B6x6, B8x5, B8x6, B8x8, B10x5, B10x6, B10x8, B10x10, B12x10, B12x12];
    wgpu::TextureFormat::Astc {
        block: blocks[ASTC_BLOCKS.iter().position(|own| *own == block).unwrap_or(0)],
        channel,
    }
}

/// For a device that has been opened with these `features` and `limits`.
pub(super) fn support(adapter: &wgpu::Adapter, features: Features, limits: &wgpu::Limits) -> TextureSupport {
    let asks_adapter = features.contains(Features::TEXTURE_ADAPTER_SPECIFIC_FORMAT_FEATURES)
        || !adapter
            .get_downlevel_capabilities()
            .flags
            .contains(wgpu::DownlevelFlags::WEBGPU_TEXTURE_FORMAT_SUPPORT);
    let of_format = |own: TextureFormat| {
        let format = Some(to_wgpu(own)).filter(|format| features.contains(format.required_features()))?;
        // This one can only be sampled. Wine does not know it, and wgpu panics when it is asked about such a format.
        let asks_adapter = asks_adapter && own != TextureFormat::Rgb9e5Ufloat;
        let wgpu::TextureFormatFeatures { allowed_usages: usages, flags } = if asks_adapter {
            adapter.get_texture_format_features(format)
        } else {
            format.guaranteed_format_features(features)
        };
        let accesses = [
            ("read", flags.contains(Flags::STORAGE_READ_ONLY)),
            ("write", flags.contains(Flags::STORAGE_WRITE_ONLY)),
            ("read_write", flags.contains(Flags::STORAGE_READ_WRITE)),
            (
                "atomic",
                usages.contains(TextureUsages::STORAGE_ATOMIC) && features.contains(Features::TEXTURE_ATOMIC),
            ),
        ];
        let is_storage = usages.contains(TextureUsages::STORAGE_BINDING);
        let support = FormatSupport {
            is_filterable: flags.contains(Flags::FILTERABLE)
                && !format.is_depth_stencil_format()
                && (own.value_type() != "f32" || features.contains(Features::FLOAT32_FILTERABLE)),
            storage: accesses
                .into_iter()
                .filter_map(|(access, has)| (has && is_storage).then_some(access))
                .collect(),
            sample_counts: if usages.contains(TextureUsages::RENDER_ATTACHMENT) {
                flags.supported_sample_counts()
            } else {
                vec![1]
            },
        };
        (!usages.is_empty()).then_some((own, support))
    };
    TextureSupport {
        sides: [
            limits.max_texture_dimension_1d,
            limits.max_texture_dimension_2d,
            limits.max_texture_dimension_3d,
        ],
        layers: limits.max_texture_array_layers,
        sampled_bindings: limits.max_sampled_textures_per_shader_stage,
        storage_bindings: limits.max_storage_textures_per_shader_stage,
        sampler_bindings: limits.max_samplers_per_shader_stage,
        array_elements: limits.max_binding_array_elements_per_shader_stage,
        formats: Arc::new(TextureFormat::all().filter_map(of_format).collect()),
    }
}

#[test]
fn every_format_has_the_size_and_the_name_that_wgpu_gives_it() {
    for own in TextureFormat::all() {
        let (format, [width, height]) = (to_wgpu(own), own.block_dimensions());
        assert_eq!(format.block_dimensions(), (width, height), "{own}");
        assert!(format.block_copy_size(None).is_none_or(|bytes| bytes == own.block_bytes()), "{own}");
        assert_eq!(own.to_string().parse(), Ok(own));
        if let Some(format) = wgpu_naga_bridge::map_storage_format_to_naga(format) {
            assert_eq!(format!("{format:?}").parse(), Ok(own));
        }
    }
}
