//! A device of the server's, as its clients are told of it.

use serde::{Deserialize, Serialize};

use crate::{Backend, DeviceInfo, DeviceKind, Limits, Watchdog};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Device {
    index: usize,
    name: String,
    #[serde(with = "BackendName")]
    backend: Backend,
    #[serde(with = "KindName")]
    kind: DeviceKind,
    driver: String,
    features: Vec<String>,
    memory_bytes: Option<u64>,
    #[serde(with = "LimitFields")]
    limits: Limits,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Backend", rename_all = "snake_case")]
enum BackendName {
    Metal,
    Vulkan,
    Dx12,
    Cpu,
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "DeviceKind", rename_all = "snake_case")]
enum KindName {
    Discrete,
    Integrated,
    Virtual,
    Software,
    Cpu,
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Limits")]
struct LimitFields {
    buffer_bytes: u64,
    binding_bytes: u64,
    uniform_bytes: u64,
    storage_bindings: u32,
    uniform_bindings: u32,
    bind_groups: u32,
    workgroup_bytes: u32,
    workgroup_invocations: u32,
    workgroup_size: [u32; 3],
    subgroup_size: [u32; 2],
}

impl From<DeviceInfo> for Device {
    fn from(
        DeviceInfo { index, name, backend, kind, driver, features, memory_bytes, limits, .. }: DeviceInfo,
    ) -> Self {
        let features = features.into_iter().map(Into::into).collect();
        Self { index, name, backend, kind, driver, features, memory_bytes, limits }
    }
}

impl From<Device> for DeviceInfo {
    fn from(Device { index, name, backend, kind, driver, features, memory_bytes, limits }: Device) -> Self {
        let features =
            crate::device::FEATURES.into_iter().filter(|known| features.iter().any(|own| own == known));
        let (features, watchdog) =
            (features.collect(), Watchdog::expected(std::env::consts::OS, kind, &driver));
        Self {
            index,
            name,
            backend,
            driver,
            features,
            memory_bytes,
            limits,
            watchdog,
            ..Self::baseline(kind)
        }
    }
}
