//! The devices that wgpu can see, described in our own terms.

use wgpu::Features;

use super::{apple, formats, holders, vulkan};
use crate::device::{FEATURES, Fragments};
use crate::{Backend, DeviceInfo, DeviceKind, Limits, Result, Watchdog};

/// Kernels index with `u32`, and some drivers with `i32`.
const MAX_BINDING_BYTES: u64 = 1 << 31;

/// In the order of their names.
const NAMED_FEATURES: [Features; FEATURES.len()] = [
    Features::TIMESTAMP_QUERY,
    Features::SUBGROUP,
    Features::SHADER_F16,
    Features::SHADER_F64,
    Features::SHADER_INT64,
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
];

/// The optional features that a compute kernel can use, and those that serve to time it and to compile it.
const WANTED: Features = Features::TIMESTAMP_QUERY
    .union(Features::PIPELINE_CACHE)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER)
    .union(Features::SHADER_F16)
    .union(Features::SHADER_F64)
    .union(Features::SHADER_INT64)
    .union(Features::SHADER_INT64_ATOMIC_MIN_MAX)
    .union(Features::SHADER_INT64_ATOMIC_ALL_OPS)
    .union(Features::SHADER_FLOAT32_ATOMIC)
    .union(Features::SHADER_I16)
    .union(Features::MEMORY_DECORATION_COHERENT)
    .union(Features::MEMORY_DECORATION_VOLATILE)
    .union(Features::TEXTURE_ATOMIC)
    .union(Features::TEXTURE_INT64_ATOMIC)
    .union(Features::TEXTURE_ADAPTER_SPECIFIC_FORMAT_FEATURES)
    .union(Features::TEXTURE_FORMAT_16BIT_NORM)
    .union(Features::FLOAT32_FILTERABLE)
    .union(Features::BGRA8UNORM_STORAGE)
    .union(Features::TEXTURE_COMPRESSION_BC)
    .union(Features::TEXTURE_COMPRESSION_ETC2)
    .union(Features::TEXTURE_COMPRESSION_ASTC)
    .union(Features::TEXTURE_COMPRESSION_ASTC_HDR)
    .union(Features::TEXTURE_BINDING_ARRAY)
    .union(Features::STORAGE_RESOURCE_BINDING_ARRAY)
    .union(Features::SAMPLED_TEXTURE_AND_STORAGE_BUFFER_ARRAY_NON_UNIFORM_INDEXING)
    .union(Features::STORAGE_TEXTURE_ARRAY_NON_UNIFORM_INDEXING)
    .union(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);

const FOR_FRAGMENTS: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX
    .union(Features::SHADER_F16)
    .union(Features::SUBGROUP)
    .union(Features::SUBGROUP_BARRIER);

/// The features and limits to open an adapter with.
pub(super) fn demands(adapter: &wgpu::Adapter, baseline: bool) -> (Features, wgpu::Limits) {
    if baseline {
        (Features::empty(), wgpu::Limits::default().or_worse_values_from(&adapter.limits()))
    } else {
        let info = adapter.get_info();
        let mut features = apple::features(&info, adapter.features()) & WANTED;
        // wgpu offers them wherever the driver has the extension, and panics if it then lacks the feature, as lavapipe
        // does with subgroups of 4.
        if fragments(adapter, &info).is_none() {
            features.remove(Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
        }
        // On a discrete GPU, a kernel would reach such a buffer through the bus.
        if matches!(info.device_type, wgpu::DeviceType::IntegratedGpu | wgpu::DeviceType::Cpu) {
            features |= adapter.features() & Features::MAPPABLE_PRIMARY_BUFFERS;
        }
        (features, adapter.limits())
    }
}

/// Tells this build of wgpu, and of the naga in it, from others.
pub(crate) fn compiler_id() -> std::any::TypeId {
    std::any::TypeId::of::<(wgpu::Device, naga::Module)>()
}

pub(crate) fn list() -> Vec<DeviceInfo> {
    enumerate(&instance(), false).1
}

pub(super) fn find(
    pick: impl FnOnce(&[DeviceInfo]) -> Result<&DeviceInfo>,
    baseline: bool,
) -> Result<(wgpu::Instance, wgpu::Adapter, DeviceInfo)> {
    let instance = instance();
    let (mut adapters, devices) = enumerate(&instance, baseline);
    let info = pick(&devices)?.clone();
    Ok((instance, adapters.swap_remove(info.index), info))
}

fn instance() -> wgpu::Instance {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    // wgpu's default in a debug build turns off shader optimisation on DX12.
    descriptor.flags = wgpu::InstanceFlags::empty();
    wgpu::Instance::new(descriptor.with_env())
}

fn enumerate(instance: &wgpu::Instance, baseline: bool) -> (Vec<wgpu::Adapter>, Vec<DeviceInfo>) {
    holders::release_lost_devices();
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
    super::nvidia::keep_driver_mapped();
    let (mut usable, mut devices) = (Vec::new(), Vec::new());
    for adapter in adapters {
        let demands = demands(&adapter, baseline);
        let listed = if baseline { demands.0 } else { adapter.features() };
        if let Some(info) = describe(devices.len(), &adapter, demands, listed) {
            usable.push(adapter);
            devices.push(info);
        }
    }
    (usable, devices)
}

/// A device with some features and limits, of which `features` are shown. `None` on another back end.
pub(super) fn describe(
    index: usize,
    adapter: &wgpu::Adapter,
    (opened_with, limits): (Features, wgpu::Limits),
    features: Features,
) -> Option<DeviceInfo> {
    let info = adapter.get_info();
    let [opened_with, features] = [opened_with, features].map(|offered| apple::features(&info, offered));
    let backend = match info.backend {
        wgpu::Backend::Vulkan => Backend::Vulkan,
        wgpu::Backend::Metal => Backend::Metal,
        wgpu::Backend::Dx12 => Backend::Dx12,
        _ => return None,
    };
    let kind = match info.device_type {
        wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
        wgpu::DeviceType::IntegratedGpu => DeviceKind::Integrated,
        wgpu::DeviceType::VirtualGpu => DeviceKind::Virtual,
        wgpu::DeviceType::Cpu => DeviceKind::Software,
        wgpu::DeviceType::Other => DeviceKind::Unknown,
    };
    let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
    let (memory_bytes, budget_bytes) = vulkan::memory(adapter).unzip();
    Some(DeviceInfo {
        index,
        backend,
        kind,
        limits: Limits {
            buffer_bytes: limits.max_buffer_size,
            binding_bytes: limits
                .max_storage_buffer_binding_size
                .min(limits.max_buffer_size)
                .min(MAX_BINDING_BYTES),
            uniform_bytes: limits.max_uniform_buffer_binding_size,
            storage_bindings: limits.max_storage_buffers_per_shader_stage,
            uniform_bindings: limits.max_uniform_buffers_per_shader_stage,
            bind_groups: limits.max_bind_groups,
            workgroup_bytes: limits.max_compute_workgroup_storage_size,
            workgroup_invocations: limits.max_compute_invocations_per_workgroup,
            workgroup_size: [
                limits.max_compute_workgroup_size_x,
                limits.max_compute_workgroup_size_y,
                limits.max_compute_workgroup_size_z,
            ],
            subgroup_size: apple::subgroup_size(&info),
        },
        features: NAMED_FEATURES
            .into_iter()
            .zip(FEATURES)
            .filter_map(|(flag, name)| features.contains(flag).then_some(name))
            .collect(),
        memory_bytes,
        budget_bytes: budget_bytes.flatten(),
        buffer_bindings: limits.max_buffers_and_acceleration_structures_per_shader_stage,
        fragments: fragments(adapter, &info).filter(|_| opened_with.contains(FOR_FRAGMENTS)),
        offset_alignments: [
            limits.min_uniform_buffer_offset_alignment,
            limits.min_storage_buffer_offset_alignment,
        ],
        textures: formats::support(adapter, opened_with, &limits),
        watchdog: Watchdog::expected(std::env::consts::OS, kind, &driver),
        capabilities: wgpu_naga_bridge::features_to_naga_capabilities(
            opened_with,
            adapter.get_downlevel_capabilities().flags,
        ),
        name: info.name,
        driver,
    })
}

fn fragments(adapter: &wgpu::Adapter, info: &wgpu::AdapterInfo) -> Option<Fragments> {
    use wgpu::CooperativeScalarType::{F16, F32};
    let offers = adapter.cooperative_matrix_properties();
    let has = |&side: &u32| {
        offers.iter().any(|one| {
            ([one.m_size, one.n_size, one.k_size], one.ab_type, one.cr_type) == ([side; 3], F16, F32)
        })
    };
    let is_metal = info.backend == wgpu::Backend::Metal;
    let lanes = apple::subgroup_size(info)[1] as usize;
    let side = [16, 8].into_iter().find(has)? as usize;
    matches!((side, lanes), (16, 32 | 64) | (8, 8 | 32)).then_some(Fragments {
        side,
        lanes,
        in_vectors: !is_metal,
        are_emulated: info.device_type == wgpu::DeviceType::Cpu,
    })
}

#[cfg(feature = "wgpu30")]
impl super::lent::Lent {
    pub fn describe(&self) -> Result<DeviceInfo> {
        let (features, backend) = (self.device.features(), self.adapter.get_info().backend);
        describe(0, &self.adapter, (features, self.device.limits()), features).ok_or_else(|| {
            crate::Error::new(
                crate::ErrorKind::NoDevice,
                format!("the device is on {backend}, and gpuslice needs Vulkan, Metal or DX12"),
            )
        })
    }
}
