//! What a preprocessor is told besides its file.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    /// The value of a flag is `true`.
    pub defines: BTreeMap<String, String>,
    pub folders: Vec<PathBuf>,
}
