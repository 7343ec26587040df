//! Matches a chain's names and settings with what its kernels declare.

use std::collections::BTreeMap;

use super::Kernel;
use super::buffers::{NamedBuffer, Start};
use super::definition::Definition;
use super::stage::{StageOptions, StageWork};
use crate::kernel::{Access, Program, Source, Variable};
use crate::plan::{PlanBuilder, Region};
use crate::util::{hash, list};
use crate::{DeviceInfo, Error, Result, Value};

/// An input up to this size may well be parameters, which decide what a kernel costs.
const PARAMETER_BYTES: u64 = 4 << 10;

/// A stage's buffers.
pub(super) struct Bindings {
    pub regions: Vec<Region>,
    /// A hash of its uniforms and small inputs.
    pub parameters: u64,
}

fn has_setting(source: &Source, name: &str) -> bool {
    let mut fields = source.variables.iter().flat_map(|variable| &variable.fields);
    source.overrides().any(|(own, ..)| own == name) || fields.any(|field| field.is_in(name))
}

fn no_such_setting(source: &Source, name: &str) -> Error {
    let fields =
        source.variables.iter().flat_map(|variable| &variable.fields).map(|field| field.path.as_str());
    let names = list(source.overrides().map(|(name, ..)| name).chain(fields));
    Error::input(format!("there is no override or uniform field `{name}`; what can be set is {names}"))
        .about(&source.name)
}

impl Definition<'_> {
    pub(super) fn kernels(&self) -> impl Iterator<Item = (&Kernel, &StageOptions)> {
        self.sections.iter().flat_map(|section| &section.stages).filter_map(|stage| match &stage.work {
            StageWork::Kernel(kernel, _) => Some((kernel, &stage.options)),
            StageWork::BuiltIn(_) => None,
        })
    }

    /// Whether any kernel declares a variable for writing that could be bound to the buffer.
    pub(super) fn may_write(&self, buffer: &str) -> bool {
        self.kernels().any(|(kernel, options)| {
            let is_alias = |name: &str| options.aliases.iter().any(|(own, to)| own == name && to == buffer);
            let mut written = kernel.source().variables.iter().filter(|own| own.access == Access::ReadWrite);
            written.any(|variable| variable.name == buffer || is_alias(&variable.name))
        })
    }

    pub(super) fn name(&self) -> String {
        let first = || self.kernels().next().map_or("chain", |(kernel, _)| &kernel.source().name);
        self.name.as_deref().unwrap_or_else(first).into()
    }

    /// Sets something, if any kernel has it.
    pub(super) fn offer(&mut self, name: &str, value: impl Into<Value>) {
        if self.kernels().any(|(kernel, _)| has_setting(kernel.source(), name)) {
            self.settings.push((name.into(), value.into()));
        }
    }

    /// Refuses a name that is given twice, or that means nothing to any stage.
    pub(super) fn check_names(&self) -> Result<()> {
        let declares = |kernel: &Kernel, name: &str| {
            kernel.source().variables.iter().any(|variable| variable.name == name)
        };
        for (kernel, options) in self.kernels() {
            if let Some((variable, _)) =
                options.aliases.iter().find(|(variable, _)| !declares(kernel, variable))
            {
                return Err(kernel.no_such_buffer(variable));
            }
            options.aliases.iter().try_for_each(|(_, buffer)| self.find(buffer).map(drop))?;
            if let Some((name, _)) =
                options.settings.iter().find(|(name, _)| !has_setting(kernel.source(), name))
            {
                return Err(no_such_setting(kernel.source(), name));
            }
        }
        let first = self.kernels().next().map(|(kernel, _)| kernel);
        for (at, NamedBuffer { name, start, .. }) in self.buffers.iter().enumerate() {
            if self.buffers[..at].iter().any(|earlier| earlier.name == *name) {
                return Err(Error::input(format!("two buffers are named `{name}`")));
            }
            let binds = |(kernel, options): (&Kernel, &StageOptions)| {
                declares(kernel, name) || options.aliases.iter().any(|(_, buffer)| buffer == name)
            };
            let mut stages = self.sections.iter().flat_map(|section| &section.stages);
            let is_grid = stages.any(
                |stage| matches!(&stage.work, StageWork::Kernel(_, grid) if grid.source() == Some(name)),
            );
            // A built-in operation reaches a buffer on the device without its name.
            if let Some(kernel) =
                first.filter(|_| !matches!(start, Start::Device(_)) && !is_grid && !self.kernels().any(binds))
            {
                return Err(kernel
                    .no_such_buffer(name)
                    .with_hint(format!("no stage uses `{name}`: name it as its variable, or `bind` it")));
            }
        }
        self.check_settings()
    }

    pub(super) fn check_settings(&self) -> Result<()> {
        match self
            .settings
            .iter()
            .find(|(name, _)| !self.kernels().any(|(kernel, _)| has_setting(kernel.source(), name)))
        {
            Some((name, _)) => Err(self.kernels().next().map_or_else(
                || Error::input(format!("`{name}` is set, but the chain has no kernel")),
                |(kernel, _)| no_such_setting(kernel.source(), name),
            )),
            None => Ok(()),
        }
    }

    pub(super) fn find(&self, name: &str) -> Result<usize> {
        self.buffers.iter().position(|buffer| buffer.name == name).ok_or_else(|| {
            let names = list(self.buffers.iter().map(|buffer| &buffer.name));
            Error::input(format!("the chain has no buffer `{name}`; it has {names}"))
        })
    }

    /// The chain's settings, and then the stage's.
    fn settings<'s>(&'s self, options: &'s StageOptions) -> impl Iterator<Item = (&'s str, &'s Value)> {
        self.settings.iter().chain(&options.settings).map(|(name, value)| (name.as_str(), value))
    }

    /// The values of a source's overrides, by the keys that naga takes.
    pub(super) fn overrides(&self, source: &Source, options: &StageOptions) -> Result<BTreeMap<String, f64>> {
        let mut values = BTreeMap::new();
        for (name, key, scalar) in source.overrides() {
            match self.settings(options).filter(|(set, _)| *set == name).last().map(|(_, value)| &value.0[..])
            {
                Some(&[number]) => _ = number.fit(scalar, name).map(|_| values.insert(key, number.real()))?,
                Some(list) => {
                    return Err(Error::input(format!(
                        "`{name}` holds one value, but {} were given",
                        list.len()
                    )));
                }
                None => {}
            }
        }
        Ok(values)
    }

    /// `regions` are where the chain's buffers are in `plan`. `nest` fills the one uniform that the kernel
    /// itself does not declare.
    pub(super) fn bind(
        &self,
        (kernel, program, options): (&Kernel, &Program, &StageOptions),
        nest: Option<&Value>,
        regions: &[Region],
        (plan, device): (&mut PlanBuilder, &DeviceInfo),
    ) -> Result<Bindings> {
        let mut bindings = Bindings { regions: Vec::new(), parameters: 0 };
        for variable in program.own_variables() {
            let name = variable.name.as_str();
            let alias =
                options.aliases.iter().rfind(|(own, _)| own == name).map(|(_, buffer)| self.find(buffer));
            let is_set = |(path, _): (&str, &Value)| variable.fields.iter().any(|field| field.is_in(path));
            let (region, parameters) = match alias
                .transpose()?
                .or_else(|| self.buffers.iter().position(|b| b.name == name))
            {
                Some(_) if self.settings(options).any(is_set) => {
                    return Err(Error::input(format!(
                        "`{name}` is given as a buffer, so its fields cannot be set as well"
                    )));
                }
                Some(at) => {
                    let buffer = &self.buffers[at];
                    buffer.check(variable, device)?;
                    let small = if buffer.bytes() <= PARAMETER_BYTES && !self.is_call {
                        buffer.contents()
                    } else {
                        &[]
                    };
                    (
                        regions[at].part(0, variable.bound_bytes(regions[at].bytes)),
                        hash((buffer.len, (variable.access != Access::ReadWrite).then_some(small))),
                    )
                }
                None if variable.fields.is_empty() => return Err(self.missing(variable, program)),
                None => {
                    let ours = nest.filter(|_| kernel.source().variables.iter().all(|own| own.name != name));
                    let bytes = variable.pack(self.settings(options).chain(ours.map(|nest| (name, nest))))?;
                    // Every call starts at another frame, and would otherwise be measured afresh.
                    let parameters = hash((!self.is_call || name != "call").then_some(&bytes));
                    (plan.uniform(bytes), parameters)
                }
            };
            let writes = |variable: &Variable| variable.access == Access::ReadWrite;
            let mut earlier = program.variables.iter().zip(&bindings.regions);
            if let Some((other, _)) =
                earlier.find(|(v, r)| r.buffer == region.buffer && (writes(v) || writes(variable)))
            {
                return Err(Error::input(format!(
                    "`{}` and `{name}` are the same buffer, and one is written",
                    other.name
                )));
            }
            bindings.regions.push(region);
            bindings.parameters = hash((bindings.parameters, parameters));
        }
        Ok(bindings)
    }

    fn missing(&self, variable: &Variable, program: &Program) -> Error {
        let storage = program.own_variables().iter().filter(|variable| variable.fields.is_empty());
        let (needed, given) =
            (list(storage.map(|variable| &variable.name)), list(self.buffers.iter().map(|b| &b.name)));
        Error::input(format!(
            "no buffer was given for `{}`; `{}` needs {needed}, and has {given}",
            variable.name, program.name
        ))
    }
}
