//! Finds what a chain has for each variable, and refuses names that mean nothing.

use super::Kernel;
use super::buffers::Start;
use super::definition::Definition;
use super::stage::{Part, StageOptions, StageWork};
use crate::kernel::Source;
use crate::util::list;
use crate::{Error, Result};

/// Whether a name means some variable of a kernel, or an element of one of its binding arrays.
fn declares(kernel: &Kernel, name: &str) -> bool {
    let source = kernel.source();
    let array = name.split_once('[').map(|(array, _)| array);
    source.variables.iter().any(|own| source.is_called(&own.name, name))
        || source
            .handles
            .iter()
            .any(|own| source.is_called(&own.name, array.filter(|_| own.count.is_some()).unwrap_or(name)))
}

impl Definition<'_> {
    /// Those of its buffers, its textures and its samplers.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.buffers
            .iter()
            .map(|buffer| buffer.name.as_str())
            .chain(self.samplers.iter().map(|(name, _)| name.as_str()))
    }

    /// The name of what a stage gives to a variable or to an `element` of one, and the part of it.
    pub(super) fn given<'s>(
        &'s self,
        (source, options): (&Source, &'s StageOptions),
        variable: &str,
        element: Option<u32>,
    ) -> Result<Option<(&'s str, Option<Part>)>> {
        let index = element.map_or(String::new(), |at| format!("[{at}]"));
        let is_meant =
            |name: &str| name.strip_suffix(&index).is_some_and(|name| source.is_called(variable, name));
        if let Some(alias) = options.aliases.iter().rfind(|alias| is_meant(&alias.variable)) {
            return Ok(Some((&alias.buffer, alias.part)));
        }
        let mut names = self.names().filter(|name| is_meant(name));
        match (names.next(), names.next()) {
            (Some(one), Some(other)) => {
                Err(Error::input(format!("`{one}` and `{other}` both mean the variable `{variable}`"))
                    .with_hint("`bind` it to one of them"))
            }
            (only, _) => Ok(only.map(|name| (name, None))),
        }
    }

    /// Refuses a name that is given twice, or that means nothing to any stage.
    pub(super) fn check_names(&self) -> Result<()> {
        for (kernel, options) in self.kernels() {
            for alias in &options.aliases {
                if !declares(kernel, &alias.variable) {
                    return Err(kernel.no_such_buffer(&alias.variable));
                }
                if self.samplers.iter().all(|(name, _)| *name != alias.buffer) {
                    self.find(&alias.buffer)?;
                }
            }
        }
        let first = self.kernels().next().map(|(kernel, _)| kernel);
        for (at, name) in self.names().enumerate() {
            if self.names().take(at).any(|earlier| earlier == name) {
                return Err(Error::input(format!("two buffers are named `{name}`")));
            }
            let binds = |(kernel, options): (&Kernel, &StageOptions)| {
                declares(kernel, name) || options.aliases.iter().any(|alias| alias.buffer == name)
            };
            let mut stages = self.sections.iter().flat_map(|section| &section.stages);
            let is_grid = stages.any(
                |stage| matches!(&stage.work, StageWork::Kernel(_, grid) if grid.source() == Some(name)),
            );
            // A built-in operation reaches a buffer on the device without its name.
            let is_on_device = self.buffers.get(at).is_some_and(|own| matches!(own.start, Start::Device(_)));
            if let Some(kernel) = first.filter(|_| !is_on_device && !is_grid && !self.kernels().any(binds)) {
                return Err(kernel
                    .no_such_buffer(name)
                    .with_hint(format!("no stage uses `{name}`: name it as its variable, or `bind` it")));
            }
        }
        self.check_settings()
    }

    pub(super) fn find(&self, name: &str) -> Result<usize> {
        self.buffers.iter().position(|buffer| buffer.name == name).ok_or_else(|| {
            let names = list(self.buffers.iter().map(|buffer| &buffer.name));
            Error::input(format!("the chain has no buffer `{name}`; it has {names}"))
        })
    }
}
