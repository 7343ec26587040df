//! What both preprocessors do with their files and their errors.

use std::path::Path;

use super::settings::Settings;
use crate::checkpoint::Fingerprint;
use crate::{Error, ErrorKind};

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

/// A preprocessor's own report, without its colours.
pub(super) fn refusal(report: &str) -> Error {
    let mut parts = report.split("\x1b[");
    let first = parts.next().unwrap_or_default().to_owned();
    let plain = parts.fold(first, |text, part| text + part.split_once('m').map_or(part, |(_, rest)| rest));
    Error::new(ErrorKind::Kernel, plain.trim().trim_start_matches("error: "))
}
