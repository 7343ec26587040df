use std::cmp::Reverse;

use super::{DeviceInfo, DeviceKind};
use crate::{Error, ErrorKind, Result};

/// Which device an engine opens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The fastest hardware GPU, judged by its kind and then its memory. If there is none, a software device.
    Fastest,
    /// An integrated GPU if there is one, and otherwise the fastest.
    LowPower,
    /// A software device, such as lavapipe or WARP.
    Software,
    /// The CPU versions of the built-in operations, which need no driver. An engine never falls back to them.
    Cpu,
    /// Every GPU and the CPU versions. Each job runs on the device where it is expected to finish first, so
    /// results agree within their error bounds but not bit for bit.
    All,
    /// An index into the list that [`devices`](crate::devices) returns.
    Index(usize),
    /// A substring of a device's name, in any letter case. It must match exactly one device.
    Name(String),
}

/// Parses an index, `fastest`, `low-power`, `software`, `cpu` or `all`. Anything else is taken as a
/// [`Name`](DeviceChoice::Name).
impl From<&str> for DeviceChoice {
    fn from(text: &str) -> Self {
        match text.trim().to_lowercase().as_str() {
            "fastest" => Self::Fastest,
            "low-power" => Self::LowPower,
            "software" => Self::Software,
            "cpu" => Self::Cpu,
            "all" => Self::All,
            other => other.parse().map_or_else(|_| Self::Name(text.trim().into()), Self::Index),
        }
    }
}

impl DeviceChoice {
    /// The default choice, from the first of the environment variables `GPUSLICE_DEVICE`, `WGPU_ADAPTER_NAME`
    /// and `WGPU_POWER_PREF` that is set. Without them it is [`Fastest`](Self::Fastest).
    pub fn from_env() -> Self {
        let set = |name| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        if let Some(device) = set("GPUSLICE_DEVICE") {
            device.as_str().into()
        } else if let Some(name) = set("WGPU_ADAPTER_NAME") {
            Self::Name(name)
        } else if set("WGPU_POWER_PREF").is_some_and(|power| power.eq_ignore_ascii_case("low")) {
            Self::LowPower
        } else {
            Self::Fastest
        }
    }

    /// Each GPU once, the fastest first. A software device would only compete with them for the CPU, so
    /// it counts only where nothing else could run a caller's kernel.
    pub(crate) fn each_gpu(devices: &[DeviceInfo]) -> Vec<Self> {
        let has_gpu = devices.iter().any(|device| device.kind != DeviceKind::Software);
        let is_twice = |device: &DeviceInfo| {
            devices.iter().any(|other| other.name == device.name && other.backend < device.backend)
        };
        let mut wanted: Vec<_> = devices
            .iter()
            .filter(|device| !is_twice(device) && has_gpu == (device.kind != DeviceKind::Software))
            .collect();
        wanted.sort_by_key(|device| (device.kind, Reverse(device.memory_bytes)));
        wanted.into_iter().map(|device| Self::Index(device.index)).collect()
    }

    /// Finds the chosen device in a list that [`devices`](crate::devices) returned.
    pub fn pick<'a>(&self, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo> {
        let fastest = |among: &dyn Fn(&DeviceInfo) -> bool| {
            devices.iter().filter(|d| among(d)).min_by_key(|d| (d.kind, Reverse(d.memory_bytes), d.backend))
        };
        let refuse = |cause: String| {
            let list: Vec<_> = devices.iter().map(|d| format!("{} ({})", d.index, d.name)).collect();
            Error::input(cause).with_hint(format!("the devices are {}", list.join(", ")))
        };
        let best = fastest(&|_| true).ok_or_else(no_device)?;
        match self {
            Self::Fastest | Self::All => Ok(best),
            Self::Cpu => Err(refuse("the CPU versions are not among the listed devices".into())),
            Self::LowPower => Ok(fastest(&|d| d.kind == DeviceKind::Integrated).unwrap_or(best)),
            Self::Software => fastest(&|d| d.kind == DeviceKind::Software)
                .ok_or_else(|| refuse("there is no software device".into())),
            Self::Index(index) => {
                devices.get(*index).ok_or_else(|| refuse(format!("there is no device {index}")))
            }
            Self::Name(part) => {
                let named = |d: &DeviceInfo| d.name.to_lowercase().contains(&part.to_lowercase());
                let found =
                    fastest(&named).ok_or_else(|| refuse(format!("no device's name contains \"{part}\"")))?;
                // One GPU appears once for each back end, which is no ambiguity.
                if fastest(&|d| {
                    named(d) && (d.name != found.name || d.backend == found.backend && d != found)
                })
                .is_some()
                {
                    return Err(refuse(format!("more than one device's name contains \"{part}\"")));
                }
                Ok(found)
            }
        }
    }
}

fn no_device() -> Error {
    let cure = match std::env::consts::OS {
        "windows" => "install the graphics driver from the maker of your GPU",
        "macos" | "ios" => "gpuslice needs Metal, which some virtual machines lack",
        _ => {
            "install a Vulkan driver: `sudo apt-get install mesa-vulkan-drivers libvulkan1` on Debian or Ubuntu, \
             `sudo dnf install mesa-vulkan-drivers` on Fedora; both include lavapipe, which needs no GPU"
        }
    };
    let hint = match std::env::var("WGPU_BACKEND") {
        Ok(backends) => format!("WGPU_BACKEND allows only \"{backends}\"; unset it, or {cure}"),
        Err(_) => cure.into(),
    };
    Error::new(ErrorKind::NoDevice, "no GPU or software device was found").with_hint(hint)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Backend;

    fn devices() -> Vec<DeviceInfo> {
        let machine = [
            ("llvmpipe", DeviceKind::Software, Backend::Vulkan, 64),
            ("Intel UHD 770", DeviceKind::Integrated, Backend::Vulkan, 32),
            ("GeForce 3050", DeviceKind::Discrete, Backend::Vulkan, 4),
            ("GeForce 4090", DeviceKind::Discrete, Backend::Dx12, 24),
            ("GeForce 4090", DeviceKind::Discrete, Backend::Vulkan, 24),
        ];
        let describe = |(index, (name, kind, backend, gib)): (usize, (&str, _, _, u64))| DeviceInfo {
            index,
            name: name.into(),
            backend,
            memory_bytes: Some(gib << 30),
            ..DeviceInfo::baseline(kind)
        };
        machine.into_iter().enumerate().map(describe).collect()
    }

    fn pick(choice: &str) -> Result<usize> {
        DeviceChoice::from(choice).pick(&devices()).map(|device| device.index)
    }

    #[test]
    fn all_takes_each_real_gpu_once_and_software_only_without_one() {
        assert_eq!(DeviceChoice::each_gpu(&devices()), [4, 2, 1].map(DeviceChoice::Index));
        assert_eq!(DeviceChoice::each_gpu(&devices()[..1]), [DeviceChoice::Index(0)]);
    }

    #[test]
    fn devices_are_chosen_by_preference_index_or_name() {
        for (choice, index) in
            [("fastest", 4), ("low-power", 1), ("software", 0), ("2", 2), ("uhd", 1), ("force 40", 4)]
        {
            assert_eq!(pick(choice), Ok(index), "{choice}");
        }
    }

    #[test]
    fn a_choice_that_fits_none_or_several_lists_the_devices() {
        for (choice, cause) in
            [("geforce", "more than one"), ("radeon", "no device's name"), ("5", "no device 5")]
        {
            let error = pick(choice).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
            assert!(error.hint().unwrap().contains("1 (Intel UHD 770)"), "{error}");
        }
    }

    #[test]
    fn no_device_at_all_is_its_own_kind_of_error() {
        assert_eq!(DeviceChoice::Fastest.pick(&[]).unwrap_err().kind(), ErrorKind::NoDevice);
    }
}
