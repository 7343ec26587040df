//! The kinds of device.

/// The sort of hardware, from what is usually fastest to what is usually slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the host's memory.
    Integrated,
    /// A virtual machine's GPU.
    Virtual,
    /// The driver does not say.
    Unknown,
    /// A driver that runs on the CPU, such as lavapipe or WARP.
    Software,
    /// The CPU itself, which needs no driver and runs no WGSL.
    Cpu,
}

impl DeviceKind {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Discrete => "discrete",
            Self::Integrated => "integrated",
            Self::Virtual => "virtual",
            Self::Unknown => "unknown",
            Self::Software => "software",
            Self::Cpu => "cpu",
        }
    }
}
