//! Matches a chain's buffers and settings with what its kernels declare.

use std::collections::BTreeMap;

use super::Kernel;

use super::definition::Definition;
use super::stage::{Part, StageOptions, StageWork};
use crate::kernel::{Access, Program, Source, Variable};
use crate::plan::{BufferId, PlanBuilder, Region, Resource};
use crate::util::{hash, list};
use crate::{DeviceInfo, Error, Result, Value};

/// An input up to this size may well be parameters, which decide what a kernel costs.
const PARAMETER_BYTES: u64 = 4 << 10;

/// What a stage binds.
#[derive(Default)]
pub(super) struct Bindings {
    pub regions: Vec<Region>,
    pub resources: Vec<Resource<BufferId>>,
    pub written_resources: Vec<Region>,
    /// A hash of its uniforms and small inputs.
    pub parameters: u64,
}

/// The bytes that a variable is given, of a buffer that has so many.
pub(super) fn byte_range(variable: &str, part: Option<Part>, bytes: u64) -> Result<std::ops::Range<u64>> {
    match part {
        None => Ok(0..bytes),
        Some(Part::Bytes((start, end))) => Ok(start..end.unwrap_or(bytes)),
        Some(Part::View { .. }) => Err(Error::input(format!("`{variable}` is a buffer, so it has no view"))
            .with_hint("use `bind_range`")),
    }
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
            let source = kernel.source();
            let mut written = source.variables.iter().filter(|own| own.access == Access::ReadWrite);
            written.any(|own| {
                self.given((source, options), &own.name, None)
                    .is_ok_and(|given| given.is_some_and(|(name, _)| name == buffer))
            })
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

    pub(super) fn check_settings(&self) -> Result<()> {
        for (kernel, options) in self.kernels() {
            if let Some((name, _)) =
                options.settings.iter().find(|(name, _)| !has_setting(kernel.source(), name))
            {
                return Err(no_such_setting(kernel.source(), name));
            }
        }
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

    /// The chain's settings, and then the stage's.
    pub(super) fn settings<'s>(
        &'s self,
        options: &'s StageOptions,
    ) -> impl Iterator<Item = (&'s str, &'s Value)> {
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
        let mut bindings = Bindings::default();
        for variable in program.own_variables() {
            let name = variable.name.as_str();
            let given = self.given((kernel.source(), options), name, None)?;
            let is_set = |(path, _): (&str, &Value)| variable.fields.iter().any(|field| field.is_in(path));
            let (region, parameters) = match given {
                Some(_) if self.settings(options).any(is_set) => {
                    return Err(Error::input(format!(
                        "`{name}` is given as a buffer, so its fields cannot be set as well"
                    )));
                }
                Some((given, part)) => {
                    let at = self.find(given)?;
                    let buffer = &self.buffers[at];
                    let range = byte_range(name, part, buffer.bytes())?;
                    buffer.check(variable, range.clone(), device)?;
                    let bytes = variable.bound_bytes((range.end - range.start).next_multiple_of(4));
                    let small = if buffer.bytes() <= PARAMETER_BYTES && !self.is_call {
                        buffer.contents()
                    } else {
                        &[]
                    };
                    (
                        regions[at].part(range.start, bytes),
                        hash((range, (variable.access != Access::ReadWrite).then_some(small))),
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
            // wgpu tracks a buffer as a whole, so its parts can be written together, but not read-only beside that.
            let are_apart = |other: &Region| {
                other.offset >= region.offset + region.bytes || region.offset >= other.offset + other.bytes
            };
            let clashes = |(other, place): &(&Variable, &Region)| match (writes(other), writes(variable)) {
                _ if place.buffer != region.buffer => false,
                (true, true) => !are_apart(place),
                (one, other) => one || other,
            };
            if let Some((other, _)) = earlier.find(clashes) {
                return Err(Error::input(format!(
                    "`{}` and `{name}` are the same buffer, and one is written",
                    other.name
                ))
                .with_hint(
                    "ranges of one buffer must not overlap, and must all be `read_write` or all be read-only",
                ));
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
