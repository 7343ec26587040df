//! Picks the preprocessor that a shader needs.

use std::path::{Path, PathBuf};

use super::settings::Settings;
use crate::formats::read_text;
use crate::kernel::tokens;
use crate::{Error, ErrorKind, Kernel, Result};

/// Loads a shader's file: plain WGSL, WESL with `import` and `@if`, or naga_oil's WGSL with `#import` and `#ifdef`.
///
/// The last two need the features `wesl` and `naga-oil`. Errors point into the file that the code comes from.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// std::fs::write(folder.path().join("data.wesl"), "@group(0) @binding(0) var<storage, read_write> x: u32;")?;
/// std::fs::write(folder.path().join("main.wesl"), "
///     import package::data::x;
///     @compute @workgroup_size(1) fn main() { @if(LUCKY) x = 7; }
/// ")?;
/// # #[cfg(feature = "wesl")] {
/// let kernel = gpuslice::Composer::new().define("LUCKY").load(folder.path().join("main.wesl"))?;
/// assert_eq!(kernel.check(None)?.bindings[0].name, "x");
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Composer(Settings);

impl Composer {
    /// Creates a composer with nothing defined, which looks for modules only beside the shader.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a flag, for `#ifdef` or `@if`.
    pub fn define(self, name: &str) -> Self {
        self.define_as(name, true)
    }

    /// Sets a boolean or a number, for `#if` and `#{NAME}`, or for `constants::NAME` and `@if`.
    pub fn define_as(mut self, name: &str, value: impl ToString) -> Self {
        self.0.defines.insert(name.into(), value.to_string());
        self
    }

    /// Adds a folder in which to look for imported modules.
    pub fn include(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.folders.push(folder.into());
        self
    }

    /// Reads a shader and all that it imports.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Kernel> {
        let (path, Self(settings)) = (path.as_ref(), self);
        let (name, text) = (path.display().to_string(), read_text(path)?);
        if let Some(folder) = settings.folders.iter().find(|folder| !folder.is_dir()) {
            return Err(Error::input("there is no such folder of modules").about(folder.display()));
        }
        for (name, value) in &settings.defines {
            let is_name = name.chars().all(|mark| mark.is_alphanumeric() || mark == '_') && !name.is_empty();
            if !is_name || value.contains(',') || value.parse::<crate::Value>().is_err() {
                return Err(Error::input(format!(
                    "`{name}={value}` does not define a name as a boolean or a number"
                )));
            }
        }
        let has = |wanted: &dyn Fn(&str, &str) -> bool| {
            tokens(&text).zip(tokens(&text).skip(1)).any(|(one, next)| wanted(one.1, next.1))
        };
        let lacks = |feature: &str| {
            let error = Error::new(
                ErrorKind::Kernel,
                format!("it needs a preprocessor, and gpuslice was built without the feature `{feature}`"),
            );
            Err(error.about(&name))
        };
        let is_wesl = |one: &str, next: &str| matches!((one, next), ("import", _) | ("@", "if") | (":", ":"));
        match (has(&|one, _| one == "#"), has(&is_wesl)) {
            (false, false) => Kernel::new(&name, &text),
            #[cfg(feature = "naga-oil")]
            (true, _) => crate::kernel::on_large_stack(|| super::oil::load(path, &text, settings)),
            #[cfg(feature = "wesl")]
            (false, true) => crate::kernel::on_large_stack(|| super::wesl::load(path, &text, settings)),
            #[allow(unreachable_patterns, reason = "it is reached without those features")]
            (has_directives, _) => lacks(if has_directives { "naga-oil" } else { "wesl" }),
        }
    }
}
