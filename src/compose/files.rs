//! What both preprocessors do with their files.

use std::path::Path;

use super::settings::Settings;
use crate::checkpoint::Fingerprint;

/// The folder that a file is in.
pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A hash of all that a kernel is composed from. `files` have a name and a text each.
pub(super) fn digest(files: &[(String, String)], settings: &Settings) -> u128 {
    let mut print = Fingerprint::default();
    let defines = settings.defines.iter().flat_map(|(name, value)| [name, value]);
    files.iter().map(|(_, text)| text).chain(defines).for_each(|text| print.bytes(text));
    print.finish()
}
