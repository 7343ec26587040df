//! Corrects what wgpu says of a Metal adapter, much of which it does not ask the GPU.

use wgpu::{AdapterInfo, Features};

/// Apple's own GPUs always run this many invocations together. wgpu says 4 to 64 of every Metal adapter.
const SUBGROUP_SIZE: u32 = 32;

/// A virtual machine's adapter is called "Apple Paravirtual device", whatever GPU is below it.
fn is_apple_silicon(info: &AdapterInfo) -> bool {
    info.backend == wgpu::Backend::Metal
        && info.name.starts_with("Apple")
        && !info.name.contains("Paravirtual")
}

/// wgpu offers cooperative matrices on the Intel and AMD GPUs of older Macs, which have none.
pub(super) fn features(info: &AdapterInfo, offered: Features) -> Features {
    match info.backend {
        wgpu::Backend::Metal if !is_apple_silicon(info) => {
            offered - Features::EXPERIMENTAL_COOPERATIVE_MATRIX
        }
        _ => offered,
    }
}

/// The least and the most invocations in a subgroup.
pub(super) fn subgroup_size(info: &AdapterInfo) -> [u32; 2] {
    if is_apple_silicon(info) { [SUBGROUP_SIZE; 2] } else { [info.subgroup_min_size, info.subgroup_max_size] }
}

#[cfg(test)]
mod tests {
    use wgpu::Backend::{Metal, Vulkan};

    use super::*;

    #[test]
    fn only_apples_own_gpus_have_cooperative_matrices_and_subgroups_of_32_on_metal() {
        for (name, backend, has_matrices, size) in [
            ("Apple M1 Pro", Metal, true, [32, 32]),
            ("Apple A17 Pro GPU", Metal, true, [32, 32]),
            ("Apple Paravirtual device", Metal, false, [4, 64]),
            ("Intel(R) Iris(TM) Plus Graphics 655", Metal, false, [4, 64]),
            ("AMD Radeon Pro 5500M", Metal, false, [4, 64]),
            ("AMD Radeon RX 7900 XT", Vulkan, true, [4, 64]),
        ] {
            let plain = AdapterInfo::new(wgpu::DeviceType::IntegratedGpu, backend);
            let info =
                AdapterInfo { name: name.into(), subgroup_min_size: 4, subgroup_max_size: 64, ..plain };
            let kept = features(&info, Features::SUBGROUP | Features::EXPERIMENTAL_COOPERATIVE_MATRIX);
            assert!(kept.contains(Features::SUBGROUP));
            assert_eq!(kept.contains(Features::EXPERIMENTAL_COOPERATIVE_MATRIX), has_matrices, "{name}");
            assert_eq!(subgroup_size(&info), size, "{name}");
        }
    }
}
