//! Devices as their makers describe them, to plan for without having one.

use naga::valid::Capabilities;

use crate::device::Fragments;
use crate::{Backend, DeviceInfo, DeviceKind};

fn least(kind: DeviceKind) -> DeviceInfo {
    let device = DeviceInfo::baseline(kind);
    DeviceInfo { capabilities: device.capabilities | Capabilities::SHADER_FLOAT16_IN_FLOAT32, ..device }
}

fn with_subgroups(kind: DeviceKind, subgroup_size: [u32; 2], workgroup_bytes: u32) -> DeviceInfo {
    let mut device = least(kind);
    let limits = &mut device.limits;
    (limits.subgroup_size, limits.workgroup_bytes) = (subgroup_size, workgroup_bytes);
    (limits.workgroup_invocations, limits.workgroup_size) = (1024, [1024; 3]);
    device.features.push("subgroups");
    device.capabilities |= Capabilities::SUBGROUP;
    device
}

fn lavapipe() -> DeviceInfo {
    DeviceInfo { driver: "llvmpipe".into(), ..with_subgroups(DeviceKind::Software, [8; 2], 32 << 10) }
}

/// With WebGPU's default limits and no optional feature.
pub(super) fn baseline() -> [DeviceInfo; 2] {
    [DeviceKind::Integrated, DeviceKind::Software].map(least)
}

/// With subgroups and more workgroup memory.
pub(super) fn roomy() -> [DeviceInfo; 3] {
    let [discrete, integrated] = [DeviceKind::Discrete, DeviceKind::Integrated];
    [with_subgroups(discrete, [32; 2], 48 << 10), with_subgroups(integrated, [8, 32], 32 << 10), lavapipe()]
}

/// NVIDIA, AMD, Apple and Mesa 26's lavapipe.
pub(super) fn cooperative() -> [DeviceInfo; 4] {
    let devices = [
        (with_subgroups(DeviceKind::Discrete, [32; 2], 48 << 10), 16, 32, true),
        (with_subgroups(DeviceKind::Discrete, [32, 64], 64 << 10), 16, 64, true),
        (with_subgroups(DeviceKind::Integrated, [32; 2], 32 << 10), 8, 32, false),
        (lavapipe(), 8, 8, true),
    ];
    let more =
        Capabilities::COOPERATIVE_MATRIX | Capabilities::SHADER_FLOAT16 | Capabilities::SUBGROUP_BARRIER;
    devices.map(|(device, side, lanes, in_vectors)| DeviceInfo {
        fragments: Some(Fragments {
            side,
            lanes,
            in_vectors,
            are_emulated: device.kind == DeviceKind::Software,
        }),
        capabilities: device.capabilities | more,
        ..device
    })
}

fn on(backend: Backend, mut device: DeviceInfo) -> DeviceInfo {
    if device.capabilities.contains(Capabilities::SUBGROUP) {
        device.capabilities |= Capabilities::SHADER_FLOAT16;
    }
    DeviceInfo { backend, driver: String::new(), ..device }
}

/// An Apple GPU with its cooperative matrices and without, an older Mac's, and a software device.
pub(super) fn metal() -> [DeviceInfo; 4] {
    let ([_, _, apple, _], [_, software]) = (cooperative(), baseline());
    let older = with_subgroups(DeviceKind::Discrete, [4, 64], 32 << 10);
    [DeviceInfo { fragments: None, ..apple.clone() }, apple, older, software]
        .map(|device| on(Backend::Metal, device))
}

/// Three kinds of device as FXC leaves them, and then with the subgroups and the f16 that DXC allows.
#[cfg(windows)]
pub(super) fn dx12() -> Vec<DeviceInfo> {
    let kinds =
        [(DeviceKind::Discrete, [32; 2]), (DeviceKind::Integrated, [8, 32]), (DeviceKind::Software, [8; 2])];
    let newer = kinds.map(|(kind, sizes)| with_subgroups(kind, sizes, 32 << 10));
    let older = newer.clone().map(|device| DeviceInfo { limits: device.limits, ..least(device.kind) });
    older.into_iter().chain(newer).map(|device| on(Backend::Dx12, device)).collect()
}
