//! Keeps NVIDIA's driver for Linux mapped. A thread that has used it calls it again when it ends, and crashes if the last
//! Vulkan instance has unloaded the driver meanwhile.

/// Marks those of its libraries that are loaded now.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn keep_driver_mapped() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let code = maps.lines().filter(|line| line.contains(" r-xp "));
    let paths: Vec<_> = code.filter_map(|line| Some(&line[line.find('/')?..])).collect();
    let has = |path: &str, word| {
        path.rsplit('/').next().is_some_and(|name| name.starts_with("lib") && name.contains(word))
    };
    if !paths.iter().any(|path| has(path, "nvidia")) {
        return;
    }
    let own = paths
        .into_iter()
        .filter(|path| ["nvidia", "libEGL", "libGL"].into_iter().any(|word| has(path, word)));
    for path in own.filter_map(|path| std::ffi::CString::new(path).ok()) {
        // SAFETY: with `RTLD_NOLOAD`, nothing is loaded and no initialiser runs.
        unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn keep_driver_mapped() {}
