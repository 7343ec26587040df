//! A kernel's bind group layouts, and its bind groups.

use std::num::{NonZeroU32, NonZeroU64};

use naga::{ImageClass, ScalarKind};
use wgpu::{BindingResource, BindingType, SamplerBindingType, StorageTextureAccess, TextureSampleType};

use super::formats::to_wgpu;
use super::object::Object;
use super::texture::view_dimension;
use crate::kernel::{Access, HandleType, HandleVariable, Program};
use crate::plan::Resource;
use crate::scheduler::Span;
use crate::{AddressMode, CompareFunction, Error, FilterMode, Result, SamplerDescriptor};

/// The group, binding and access of each buffer and then of the window and the proof, and whether its
/// offset is dynamic.
fn buffer_slots(program: &Program) -> impl Iterator<Item = (u32, u32, Access, bool)> {
    let [window, proof] = program.hidden;
    let variables =
        program.variables.iter().map(|variable| (variable.group, variable.binding, variable.access, false));
    variables.chain([(0, window, program.window_access, true), (0, proof, Access::ReadWrite, false)])
}

fn handle_type(handle: &HandleVariable) -> BindingType {
    let texture = match handle.ty {
        HandleType::Texture(texture) => texture,
        HandleType::Sampler { compares: true } => {
            return BindingType::Sampler(SamplerBindingType::Comparison);
        }
        _ if handle.unfilterable.is_some() => return BindingType::Sampler(SamplerBindingType::NonFiltering),
        _ => return BindingType::Sampler(SamplerBindingType::Filtering),
    };
    let view_dimension = view_dimension(texture);
    if let Some((format, access)) = texture.storage() {
        let access = match access {
            "read" => StorageTextureAccess::ReadOnly,
            "write" => StorageTextureAccess::WriteOnly,
            "atomic" => StorageTextureAccess::Atomic,
            _ => StorageTextureAccess::ReadWrite,
        };
        return BindingType::StorageTexture { access, format: to_wgpu(format), view_dimension };
    }
    let multisampled = texture.class.is_multisampled();
    let sample_type = match texture.class {
        ImageClass::Depth { .. } => TextureSampleType::Depth,
        ImageClass::Sampled { kind: ScalarKind::Uint, .. } => TextureSampleType::Uint,
        ImageClass::Sampled { kind: ScalarKind::Sint, .. } => TextureSampleType::Sint,
        _ => TextureSampleType::Float { filterable: handle.unfilterable.is_none() && !multisampled },
    };
    BindingType::Texture { sample_type, view_dimension, multisampled }
}

/// `lent` has a layout for each of the application's groups.
pub(super) fn layouts(
    device: &wgpu::Device,
    program: &Program,
    lent: &[Object],
) -> Vec<wgpu::BindGroupLayout> {
    let entry = |binding, ty, count: Option<u32>| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty,
        count: count.and_then(NonZeroU32::new),
    };
    let buffers = buffer_slots(program).map(|(group, binding, access, has_dynamic_offset)| {
        let ty = match access {
            Access::Uniform => wgpu::BufferBindingType::Uniform,
            _ => wgpu::BufferBindingType::Storage { read_only: access == Access::Read },
        };
        (group, entry(binding, BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None }, None))
    });
    let handles =
        program.handles.iter().map(|own| (own.group, entry(own.binding, handle_type(own), own.count)));
    let all: Vec<_> = buffers.chain(handles).collect();
    let layout = |index| {
        if let Some((_, Object::Layout(layout))) =
            program.app_groups.iter().zip(lent).find(|((own, _), _)| own.index == index)
        {
            return layout.clone();
        }
        let entries: Vec<_> =
            all.iter().filter_map(|&(group, entry)| (group == index).then_some(entry)).collect();
        device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
    };
    let last =
        all.iter().map(|(group, _)| *group).chain(program.app_groups.iter().map(|(own, _)| own.index)).max();
    (0..=last.unwrap_or(0)).map(layout).collect()
}

fn sampler(device: &wgpu::Device, own: &SamplerDescriptor) -> wgpu::Sampler {
    let [address_mode_u, address_mode_v, address_mode_w] = own.address_modes.map(|mode| match mode {
        AddressMode::ClampToEdge => wgpu::AddressMode::ClampToEdge,
        AddressMode::Repeat => wgpu::AddressMode::Repeat,
        AddressMode::MirrorRepeat => wgpu::AddressMode::MirrorRepeat,
    });
    let filter =
        |mode| if mode == FilterMode::Linear { wgpu::FilterMode::Linear } else { wgpu::FilterMode::Nearest };
    device.create_sampler(&wgpu::SamplerDescriptor {
        label: None,
        address_mode_u,
        address_mode_v,
        address_mode_w,
        mag_filter: filter(own.mag_filter),
        min_filter: filter(own.min_filter),
        mipmap_filter: if own.mipmap_filter == FilterMode::Linear {
            wgpu::MipmapFilterMode::Linear
        } else {
            wgpu::MipmapFilterMode::Nearest
        },
        lod_min_clamp: own.lod_min_clamp,
        lod_max_clamp: own.lod_max_clamp,
        compare: own.compare.map(|function| match function {
            CompareFunction::Never => wgpu::CompareFunction::Never,
            CompareFunction::Less => wgpu::CompareFunction::Less,
            CompareFunction::Equal => wgpu::CompareFunction::Equal,
            CompareFunction::LessEqual => wgpu::CompareFunction::LessEqual,
            CompareFunction::Greater => wgpu::CompareFunction::Greater,
            CompareFunction::NotEqual => wgpu::CompareFunction::NotEqual,
            CompareFunction::GreaterEqual => wgpu::CompareFunction::GreaterEqual,
            CompareFunction::Always => wgpu::CompareFunction::Always,
        }),
        anisotropy_clamp: own.anisotropy_clamp,
        border_color: None,
    })
}

/// The views or the samplers that are a handle's elements.
fn elements(
    device: &wgpu::Device,
    handle: &HandleVariable,
    given: &[Resource<Object>],
) -> Result<(Vec<wgpu::TextureView>, Vec<wgpu::Sampler>)> {
    let (mut views, mut samplers) = (Vec::new(), Vec::new());
    for resource in given {
        match (resource, handle.texture()) {
            (Resource::Texture(Object::Texture(texture), view), Some(ty)) => {
                views.push(texture.view(ty, view))
            }
            (Resource::Lent(Object::View(view), _), Some(_)) => views.push(view.clone()),
            (Resource::Sampler(descriptor), None) => samplers.push(sampler(device, descriptor)),
            (Resource::Lent(Object::Sampler(sampler), _), None) => samplers.push(sampler.clone()),
            _ => return Err(Error::internal(format!("`{}` cannot be given {resource:?}", handle.name))),
        }
    }
    Ok((views, samplers))
}

/// Each group, with its dynamic offsets. `buffers` end with the window and the proof.
pub(super) fn groups<'s>(
    device: &wgpu::Device,
    (program, layouts): (&Program, &[wgpu::BindGroupLayout]),
    buffers: impl Iterator<Item = &'s Span<Object>>,
    mut resources: &[Resource<Object>],
) -> Result<Vec<(wgpu::BindGroup, Vec<u32>)>> {
    let mut of_handle = |handle: &HandleVariable| {
        elements(
            device,
            handle,
            resources.split_off(..handle.count.unwrap_or(1) as usize).unwrap_or_default(),
        )
    };
    let owned = program.handles.iter().map(&mut of_handle).collect::<Result<Vec<_>>>()?;
    let borrowed: Vec<(Vec<_>, Vec<_>)> =
        owned.iter().map(|(views, samplers)| (views.iter().collect(), samplers.iter().collect())).collect();
    let mut all = Vec::new();
    for ((group, binding, ..), span) in buffer_slots(program).zip(buffers) {
        let resource = BindingResource::Buffer(wgpu::BufferBinding {
            buffer: span.buffer.buffer()?,
            offset: span.offset,
            size: NonZeroU64::new(span.bytes),
        });
        all.push((group, wgpu::BindGroupEntry { binding, resource }));
    }
    for (handle, (views, samplers)) in program.handles.iter().zip(&borrowed) {
        let resource = match (handle.count, &views[..], &samplers[..]) {
            (None, [view], _) => BindingResource::TextureView(view),
            (None, _, [sampler]) => BindingResource::Sampler(sampler),
            (_, [], _) => BindingResource::SamplerArray(samplers),
            _ => BindingResource::TextureViewArray(views),
        };
        all.push((handle.group, wgpu::BindGroupEntry { binding: handle.binding, resource }));
    }
    let group = |(index, layout): (u32, &wgpu::BindGroupLayout)| {
        if let Some((_, Resource::Lent(Object::BindGroup(group), offsets))) =
            program.app_groups.iter().zip(resources).find(|((own, _), _)| own.index == index)
        {
            return (group.clone(), offsets.clone());
        }
        let entries: Vec<_> =
            all.iter().filter(|(group, _)| *group == index).map(|(_, entry)| entry.clone()).collect();
        (
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries }),
            Vec::new(),
        )
    };
    Ok((0..).zip(layouts).map(group).collect())
}
