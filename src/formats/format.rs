//! The formats of files, which go by their extensions.

use crate::{Error, Result};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Npy,
    Npz,
    Mtx,
    MtxGz,
    /// With the separator that is written.
    Text(u8),
    Fvecs,
    Bvecs,
    Ivecs,
    Raw,
    Png,
    Jpeg,
}

impl Format {
    pub(super) fn of(path: &Path) -> Result<Self> {
        const KNOWN: [(&str, Format); 14] = [
            (".npy", Format::Npy),
            (".npz", Format::Npz),
            (".mtx", Format::Mtx),
            (".mtx.gz", Format::MtxGz),
            (".csv", Format::Text(b',')),
            (".tsv", Format::Text(b'\t')),
            (".txt", Format::Text(b' ')),
            (".fvecs", Format::Fvecs),
            (".bvecs", Format::Bvecs),
            (".ivecs", Format::Ivecs),
            (".bin", Format::Raw),
            (".png", Format::Png),
            (".jpg", Format::Jpeg),
            (".jpeg", Format::Jpeg),
        ];
        let name = path.to_string_lossy().to_lowercase();
        let found = KNOWN.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|(_, format)| *format).ok_or_else(|| {
            Error::input("the extension names no known format")
                .with_hint(format!("use one of {}", KNOWN.map(|(extension, _)| extension).join(", ")))
        })
    }
}
