use std::time::Duration;

use super::DeviceKind;

/// The timeout after which the system is expected to reset a busy GPU. No API reports it, so it is inferred
/// from the operating system and the driver's name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Watchdog {
    /// The longest that a submission may run.
    pub limit: Duration,
    /// True if no limit is published, so that `limit` is a cautious guess.
    pub assumed: bool,
    /// A short description of the watchdog, and of when it applies.
    pub note: &'static str,
}

impl Watchdog {
    /// `os` is as in [`std::env::consts::OS`].
    pub(crate) fn expected(os: &str, kind: DeviceKind, driver: &str) -> Self {
        let driver = driver.to_lowercase();
        let is = |names: &[&str]| names.iter().any(|name| driver.contains(name));
        let (millis, assumed, note) = match os {
            _ if kind == DeviceKind::Software => {
                (2000, true, "a software device has none; this is Windows' limit")
            }
            "windows" => (2000, false, "Windows timeout detection and recovery"),
            "macos" | "ios" => (500, true, "Apple publishes none; kills are reported from a few hundred ms"),
            _ if is(&["nvidia"]) => (5000, true, "NVIDIA, only while the card drives a display"),
            _ if is(&["radv", "amd"]) => (2000, false, "amdgpu; 10 s on older kernels"),
            _ if is(&["intel"]) => (640, false, "Intel's limit to preempt; 5 s a job on xe"),
            _ if is(&["panvk", "panfrost", "turnip", "v3dv"]) => {
                (500, false, "the kernel driver's job timeout")
            }
            _ => (500, true, "unknown driver; this is the shortest known limit"),
        };
        Self { limit: Duration::from_millis(millis), assumed, note }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_published_limits_are_stated_as_fact() {
        for (os, kind, driver, millis, assumed) in [
            ("windows", DeviceKind::Discrete, "NVIDIA 580", 2000, false),
            ("macos", DeviceKind::Integrated, "", 500, true),
            ("linux", DeviceKind::Discrete, "radv Mesa 24", 2000, false),
            ("linux", DeviceKind::Integrated, "Intel open-source Mesa driver", 640, false),
            ("linux", DeviceKind::Discrete, "NVIDIA 580", 5000, true),
            ("linux", DeviceKind::Software, "llvmpipe", 2000, true),
        ] {
            let watchdog = Watchdog::expected(os, kind, driver);
            assert_eq!((watchdog.limit.as_millis(), watchdog.assumed), (millis, assumed), "{os} {driver}");
        }
    }
}
