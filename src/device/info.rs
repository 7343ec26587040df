use super::DeviceKind;
use super::Watchdog;
use crate::texture::TextureSupport;

/// The optional features that a device is listed with.
pub(crate) const FEATURES: [&str; 6] =
    ["timestamps", "subgroups", "f16", "f64", "i64", "cooperative-matrices"];

/// The graphics API that a device is used through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Apple's Metal.
    Metal,
    /// Vulkan, on Linux, Android and Windows.
    Vulkan,
    /// Direct3D 12, on Windows.
    Dx12,
    /// No graphics API: the CPU versions of the operations.
    Cpu,
    /// A back end that this release does not know, reported by a newer server.
    Unknown,
}

impl Backend {
    /// The name in reports and in `WGPU_BACKEND`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::Vulkan => "vulkan",
            Self::Dx12 => "dx12",
            Self::Cpu => "cpu",
            Self::Unknown => "unknown",
        }
    }
}

/// A device's limits. Built-in operations work around them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The size of the largest buffer.
    pub buffer_bytes: u64,
    /// The size of the largest storage buffer binding.
    pub binding_bytes: u64,
    /// The size of the largest uniform buffer binding.
    pub uniform_bytes: u64,
    /// The most storage buffer bindings in one kernel.
    pub storage_bindings: u32,
    /// The most uniform buffer bindings in one kernel.
    pub uniform_bindings: u32,
    /// The most bind groups in one kernel.
    pub bind_groups: u32,
    /// The most workgroup memory in one kernel.
    pub workgroup_bytes: u32,
    /// The most invocations in one workgroup.
    pub workgroup_invocations: u32,
    /// The largest `@workgroup_size` in x, y and z.
    pub workgroup_size: [u32; 3],
    /// The smallest and the largest subgroup size.
    pub subgroup_size: [u32; 2],
}

/// A device's cooperative matrices, which multiply squares of f16 into f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fragments {
    pub side: usize,
    /// The size that its subgroups are expected to have.
    pub lanes: usize,
    /// Whether they can be loaded from an array of vectors, which Metal's cannot.
    pub in_vectors: bool,
    /// Whether they are a software device's, whose compiler takes minutes over more than a few.
    pub are_emulated: bool,
}

/// A device as [`devices`](crate::devices) lists it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its index in the list, for [`DeviceChoice::Index`](crate::DeviceChoice::Index).
    pub index: usize,
    /// The name that its driver gives.
    pub name: String,
    /// The graphics API that it is used through.
    pub backend: Backend,
    /// The sort of hardware.
    pub kind: DeviceKind,
    /// The driver's name and version.
    pub driver: String,
    /// Its limits.
    pub limits: Limits,
    /// The optional features that it has, out of `timestamps`, `subgroups`, `f16`, `f64`, `i64` and
    /// `cooperative-matrices`.
    pub features: Vec<&'static str>,
    /// The size of its memory, if the driver reports that.
    pub memory_bytes: Option<u64>,
    /// How long a submission may be expected to run before the system kills it.
    pub watchdog: Watchdog,
    /// How much of its memory this process may use, where the driver tells.
    pub(crate) budget_bytes: Option<u64>,
    /// Storage and uniform bindings together in one kernel, which Metal limits besides each kind.
    pub(crate) buffer_bindings: u32,
    pub(crate) fragments: Option<Fragments>,
    /// What the offsets of uniform and of storage bindings must be multiples of.
    pub(crate) offset_alignments: [u32; 2],
    pub(crate) textures: TextureSupport,
    /// What naga may accept in a shader for it.
    pub(crate) capabilities: naga::valid::Capabilities,
}

impl DeviceInfo {
    /// A number of workgroups that keeps all of such a device busy, with little lost at the end.
    pub(crate) fn saturating_workgroups(&self) -> u32 {
        match self.kind {
            DeviceKind::Discrete => 1024,
            DeviceKind::Software => (crate::util::cores() as u32 * 16).next_power_of_two(),
            _ => 256,
        }
    }

    pub(crate) fn check_texture(&self, texture: &crate::TextureDescriptor) -> crate::Result<()> {
        self.textures.check(texture, &self.name, self.limits.buffer_bytes)
    }

    /// Whether every subgroup has exactly `size` invocations.
    pub(crate) fn has_subgroups_of(&self, size: u32) -> bool {
        self.features.contains(&"subgroups") && self.limits.subgroup_size == [size; 2]
    }

    /// Whether the driver may end a shader's loops early without a word, as old lavapipe does.
    pub(crate) fn may_cap_loops(&self) -> bool {
        self.driver.starts_with("llvmpipe")
    }

    /// Whether a whole copy of a large array can give wrong values or lose the device, as with NVIDIA's driver 580.
    pub(crate) fn miscompiles_large_values(&self) -> bool {
        self.backend == Backend::Vulkan && self.driver.starts_with("NVIDIA")
    }

    /// Whether a kernel's first dispatch includes compiling it. Under Wine, lavapipe passes for an integrated GPU.
    pub(crate) fn compiles_in_first_dispatch(&self) -> bool {
        self.kind == DeviceKind::Software || self.name.starts_with("llvmpipe")
    }

    /// Whether its shaders may go through FXC, whose time grows with about the square of a kernel's length.
    pub(crate) fn may_use_fxc(&self) -> bool {
        self.backend == Backend::Dx12 && !self.features.contains(&"subgroups")
    }

    /// The CPU versions. Limits mean nothing to them.
    pub(crate) fn cpu() -> Self {
        let name = format!("CPU ({} threads)", crate::util::cores());
        Self { name, backend: Backend::Cpu, driver: String::new(), ..Self::baseline(DeviceKind::Cpu) }
    }

    /// A device with WebGPU's default limits and no optional feature.
    pub(crate) fn baseline(kind: DeviceKind) -> Self {
        Self {
            index: 0,
            name: "simulated".into(),
            backend: Backend::Vulkan,
            kind,
            driver: "simulated".into(),
            limits: Limits {
                buffer_bytes: 256 << 20,
                binding_bytes: 128 << 20,
                uniform_bytes: 64 << 10,
                storage_bindings: 8,
                uniform_bindings: 12,
                bind_groups: 4,
                workgroup_bytes: 16 << 10,
                workgroup_invocations: 256,
                workgroup_size: [256, 256, 64],
                subgroup_size: [4, 128],
            },
            features: Vec::new(),
            memory_bytes: None,
            budget_bytes: None,
            buffer_bindings: 28,
            fragments: None,
            offset_alignments: [256; 2],
            textures: TextureSupport::baseline(),
            watchdog: Watchdog::expected("linux", kind, ""),
            capabilities: naga::valid::Capabilities::default(),
        }
    }
}
