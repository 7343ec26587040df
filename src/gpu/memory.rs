//! How much of a device's memory to use, when the caller does not say.

use crate::{DeviceInfo, DeviceKind};

const UNKNOWN_BYTES: u64 = 1 << 30;

pub(super) fn default_limit(device: &DeviceInfo) -> u64 {
    match (device.budget_bytes, device.kind) {
        // A software device's budget is the whole of the host's memory.
        (Some(budget), kind) if kind != DeviceKind::Software => budget / 5 * 4,
        (_, DeviceKind::Integrated | DeviceKind::Software) => {
            ram_bytes().map_or(UNKNOWN_BYTES, |ram| ram / 4)
        }
        _ => UNKNOWN_BYTES,
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn ram_bytes() -> Option<u64> {
    // SAFETY: `sysconf` takes any name, and touches no memory of ours.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| u64::try_from(unsafe { libc::sysconf(name) }));
    pages.ok()?.checked_mul(size.ok()?)
}

#[cfg(windows)]
#[allow(unsafe_code)]
fn ram_bytes() -> Option<u64> {
    #[link(name = "kernel32")]
    unsafe extern "system" {
        // SAFETY: this is its documented signature, and it only writes through the pointer.
        safe fn GetPhysicallyInstalledSystemMemory(kibibytes: &mut u64) -> i32;
    }
    let mut kibibytes = 0;
    (GetPhysicallyInstalledSystemMemory(&mut kibibytes) != 0).then_some(kibibytes << 10)
}
