//! What one process learns of a device and leaves for the next: compiled pipelines, passed checks and tuning.
//!
//! An entry is a file in the folder `kernels`. Its name is a hash of its key, the device and this build. It holds a
//! checksum of that name and of its contents, and then the contents. One that does not fit its checksum counts as missing.

#[cfg(test)]
mod tests;
mod writer;

use std::any::TypeId;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs, io};

use writer::{Writer, replace};
use xxhash_rust::xxh3::Xxh3;

use crate::{Backend, DeviceInfo};

const ENTRIES: &str = "kernels";
/// The limits on the entries of all devices and builds together.
const MOST_ENTRIES: usize = 1024;
const MOST_BYTES: u64 = 64 << 20;
/// The length of an entry's name, which is hexadecimal.
const NAME_LEN: usize = 32;

/// By default it is off. Clones share one writer.
#[derive(Clone, Default)]
pub(crate) struct DiskCache {
    folder: Option<Arc<Path>>,
    /// The hash of the device and of this build. Without it, there are no entries.
    identity: Option<u128>,
    writer: Arc<Writer>,
}

fn digest(value: impl Hash) -> u128 {
    let mut hasher = Xxh3::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// The folder that the environment gives.
pub(crate) fn default_folder() -> Option<PathBuf> {
    let given = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = match env::consts::OS {
        "windows" => given("LOCALAPPDATA"),
        "macos" => given("HOME").map(|home| home.join("Library/Caches")),
        _ => given("XDG_CACHE_HOME").or(given("HOME").map(|home| home.join(".cache"))),
    };
    given("GPUSLICE_CACHE").or(caches.map(|caches| caches.join("gpuslice")))
}

impl DiskCache {
    /// `compiler` is a type of wgpu's. Its id changes with the versions of wgpu, of naga and of Rust.
    pub fn new(folder: Option<PathBuf>, device: &DeviceInfo, compiler: TypeId) -> Self {
        let DeviceInfo { name, driver, kind, limits, features, fragments, capabilities, .. } = device;
        let device_facts = format!("{:?}", (name, driver, kind, limits, features, fragments, capabilities));
        let build = (env!("GPUSLICE_SOURCE_HASH"), compiler, crate::kernel::checks_built_in_kernels());
        // On the other back ends, the shader compiler can change while the driver's version does not.
        let is_identified = device.backend == Backend::Vulkan && !driver.is_empty();
        Self {
            folder: folder.map(Arc::from),
            identity: is_identified.then(|| digest((device_facts, build))),
            writer: Arc::default(),
        }
    }

    pub fn has_entries(&self) -> bool {
        self.folder.is_some() && self.identity.is_some()
    }

    /// An entry's path and its name.
    fn locate(&self, key: impl Hash) -> Option<(PathBuf, u128)> {
        let name = digest((self.identity?, key));
        Some((self.folder.as_ref()?.join(ENTRIES).join(format!("{name:0NAME_LEN$x}")), name))
    }

    /// Exactly what this build has written under `key` for such a device, if that is still there.
    pub fn read(&self, key: impl Hash) -> Option<Vec<u8>> {
        let (path, name) = self.locate(key)?;
        let file = read_bounded(&path)?;
        let (checksum, contents) = file.split_first_chunk()?;
        (u128::from_le_bytes(*checksum) == digest((name, contents))).then(|| contents.to_vec())
    }

    /// Starts to write an entry. A failure is only logged.
    pub fn write(&self, key: impl Hash, contents: Vec<u8>) {
        let Some((path, name)) = self.locate(key) else { return };
        self.writer.run(move || {
            replace(&path, &[&digest((name, &contents[..])).to_le_bytes(), &contents[..]].concat())?;
            path.parent().map_or(Ok(()), |entries| evict(entries, MOST_ENTRIES, MOST_BYTES))
        });
    }

    /// A file beside the entries, which has no checksum and is for any build.
    pub fn read_text(&self, name: &str) -> Option<String> {
        String::from_utf8(read_bounded(&self.folder.as_ref()?.join(name))?).ok()
    }

    /// Starts to write such a file.
    pub fn write_text(&self, name: &str, text: String) {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(name)) else { return };
        self.writer.run(move || replace(&path, text.as_bytes()));
    }

    /// Waits for the writes that have been started.
    pub fn finish(&self, deadline: Instant) {
        self.writer.finish(deadline);
    }

    /// One for a made-up device.
    #[cfg(test)]
    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: Some(folder.into()), identity: Some(0), writer: Arc::default() }
    }
}

fn read_bounded(path: &Path) -> Option<Vec<u8>> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() <= MOST_BYTES)?;
    fs::read(path).ok()
}

/// Removes the entries that were written longest ago, until the rest are within the limits. Drafts that a killed process
/// has left count as entries, and files with other names are left alone.
fn evict(entries: &Path, most_entries: usize, most_bytes: u64) -> io::Result<()> {
    let describe = |entry: io::Result<fs::DirEntry>| {
        let path = entry.ok()?.path();
        let name = path.file_stem()?.to_str()?;
        let is_ours = name.len() == NAME_LEN && name.bytes().all(|digit| digit.is_ascii_hexdigit());
        let file = fs::metadata(&path).ok().filter(|_| is_ours)?;
        Some((file.modified().ok()?, file.len(), path))
    };
    let (mut files, mut bytes): (Vec<_>, u64) = (fs::read_dir(entries)?.filter_map(describe).collect(), 0);
    files.sort();
    for (newer, (_, len, path)) in files.into_iter().rev().enumerate() {
        bytes = bytes.saturating_add(len);
        if newer >= most_entries || bytes > most_bytes {
            // Another process may have removed it first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}
