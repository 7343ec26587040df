//! Fills depth and multisampled textures by drawing, as wgpu copies into no part of one.

use std::collections::HashMap;
use std::ops::Range;

use super::formats::to_wgpu;
use super::texture::Texture;
use crate::kernel::{COUNTER_STRIDE, COUNTERS};
use crate::texture::Encoding;
use crate::{TextureDescriptor, TextureFormat};

/// A render pass over some rows of one image.
pub(super) struct Draw {
    pipeline: wgpu::RenderPipeline,
    group: wgpu::BindGroup,
    target: wgpu::TextureView,
    width: u32,
    rows: Range<u32>,
}

/// A pipeline for each format and number of samples.
#[derive(Default)]
pub(super) struct Painter(HashMap<(TextureFormat, u32), wgpu::RenderPipeline>);

/// The mip level, the image and the rows of each pass for a `range` of a texture's padded bytes.
pub(super) fn drawn_rows(
    texture: &Texture,
    range: Range<u64>,
) -> impl Iterator<Item = (u32, u32, Range<u32>)> {
    texture.descriptor.levels().filter(|_| texture.staged.is_some()).flat_map(move |level| {
        let part = level.part_of(&range);
        let (first, end) = ((part.start / level.pitch) as usize, part.end.div_ceil(level.pitch) as usize);
        let images = crate::util::runs(first, end - first, level.rows as usize);
        images.map(move |(image, rows)| (level.number, image as u32, rows.start as u32..rows.end as u32))
    })
}

impl Painter {
    pub fn draw(
        &mut self,
        device: &wgpu::Device,
        proof: &wgpu::Buffer,
        texture: &Texture,
        (level, image, rows): (u32, u32, Range<u32>),
    ) -> Draw {
        let TextureDescriptor { format, sample_count, .. } = texture.descriptor;
        let pipeline = self
            .0
            .entry((format, sample_count))
            .or_insert_with(|| pipeline(device, format, sample_count))
            .clone();
        let view = |texture: &wgpu::Texture, dimension, layers| {
            texture.create_view(&wgpu::TextureViewDescriptor {
                dimension: Some(dimension),
                base_mip_level: level,
                mip_level_count: Some(1),
                base_array_layer: image / sample_count,
                array_layer_count: Some(layers),
                ..Default::default()
            })
        };
        let staged = view(
            texture.staged.as_ref().unwrap_or(&texture.raw),
            wgpu::TextureViewDimension::D2Array,
            sample_count,
        );
        let entries = [
            wgpu::BindGroupEntry { binding: 0, resource: wgpu::BindingResource::TextureView(&staged) },
            wgpu::BindGroupEntry { binding: 1, resource: proof.as_entire_binding() },
        ];
        let layout = &pipeline.get_bind_group_layout(0);
        let group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        let (target, [width, ..]) =
            (view(&texture.raw, wgpu::TextureViewDimension::D2, 1), texture.descriptor.mip_level_size(level));
        Draw { pipeline, group, target, width, rows }
    }
}

fn pipeline(device: &wgpu::Device, format: TextureFormat, samples: u32) -> wgpu::RenderPipeline {
    let (value, output, result) = match (format, format.encoding()) {
        (TextureFormat::Depth16Unorm, _) => ("u32", "@builtin(frag_depth) f32", "f32(texel.x) / 65535.0"),
        (_, Encoding::Depth) => ("f32", "@builtin(frag_depth) f32", "texel.x"),
        (_, Encoding::Uint) => ("u32", "@location(0) vec4u", "texel"),
        (_, Encoding::Sint) => ("i32", "@location(0) vec4i", "texel"),
        _ => ("f32", "@location(0) vec4f", "texel"),
    };
    let (argument, layer) =
        if samples > 1 { ("@builtin(sample_index) layer: u32", "layer") } else { ("", "0u") };
    let wgsl = format!(
        "{} alias Value = {value}; const COUNTERS = {COUNTERS}u; const COUNTER_STRIDE = {COUNTER_STRIDE}u;
        @fragment fn fill(@builtin(position) position: vec4f, {argument}) -> {output} {{
            let texel = fetch(position, {layer});
            return {result};
        }}",
        include_str!("../../shaders/common/draw.wgsl")
    );
    let module = &device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(wgsl.into()),
    });
    let (is_depth, format) = (format.encoding() == Encoding::Depth, to_wgpu(format));
    let targets = [Some(format.into())];
    device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
        label: None,
        layout: None,
        vertex: wgpu::VertexState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            buffers: &[],
        },
        primitive: Default::default(),
        depth_stencil: is_depth.then(|| wgpu::DepthStencilState {
            format,
            depth_write_enabled: Some(true),
            depth_compare: Some(wgpu::CompareFunction::Always),
            stencil: Default::default(),
            bias: Default::default(),
        }),
        multisample: wgpu::MultisampleState { count: samples, ..Default::default() },
        fragment: Some(wgpu::FragmentState {
            module,
            entry_point: None,
            compilation_options: Default::default(),
            targets: if is_depth { &[] } else { &targets },
        }),
        multiview_mask: None,
        cache: None,
    })
}

impl Draw {
    /// What it adds to the proof's counters.
    pub fn texels(&self) -> u64 {
        u64::from(self.width) * self.rows.len() as u64
    }

    pub fn encode(&self, encoder: &mut wgpu::CommandEncoder) {
        let (view, store) = (&self.target, wgpu::StoreOp::Store);
        let is_depth = view.texture().format().has_depth_aspect();
        let colour = [Some(wgpu::RenderPassColorAttachment {
            view,
            depth_slice: None,
            resolve_target: None,
            ops: wgpu::Operations { load: wgpu::LoadOp::Load, store },
        })];
        let depth = wgpu::RenderPassDepthStencilAttachment {
            view,
            depth_ops: Some(wgpu::Operations { load: wgpu::LoadOp::Load, store }),
            stencil_ops: None,
        };
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: if is_depth { &[] } else { &colour },
            depth_stencil_attachment: is_depth.then_some(depth),
            ..Default::default()
        });
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.group, &[]);
        pass.set_scissor_rect(0, self.rows.start, self.width, self.rows.len() as u32);
        pass.draw(0..3, 0..1);
    }
}
