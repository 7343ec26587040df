//! What a preprocessor is told besides its file.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    /// The value of a flag is `true`.
    pub defines: BTreeMap<String, String>,
    pub folders: Vec<PathBuf>,
}

impl Settings {
    /// What a name stands for in WESL's `@if`.
    #[cfg(feature = "wesl")]
    pub fn is_on(&self, name: &str) -> bool {
        self.defines.get(name).is_some_and(|value| value != "false")
    }
}
