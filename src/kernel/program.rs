//! One entry point, made ready for one device.

use std::collections::BTreeMap;

use naga::back::pipeline_constants::process_overrides;
use naga::compact::{KeepUnused, compact};
use naga::{AddressSpace, Module, ShaderStage};

use super::reflect::{Access, Variable, variables};
use super::rewrite::{ENTRY, Rewrite};
use super::source::{Source, on_large_stack};
use crate::util::unique_id;
use crate::{DeviceInfo, Error, ErrorKind, Result};

/// Which entry point of a source to run, and how.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// What reports and messages call it.
    pub name: String,
    pub entry: String,
    pub overrides: BTreeMap<String, f64>,
    /// Whether invocations past a stage's count are kept from running.
    pub guard: bool,
    /// Whether it is one of ours, which end their loops, and write workgroup memory before they read it.
    pub built_in: bool,
}

/// A kernel that can run a part of its grid and prove it.
pub(crate) struct Program {
    pub id: u64,
    pub name: String,
    pub module: Module,
    /// The buffers that the kernel uses. A stage binds them in this order.
    pub variables: Vec<Variable>,
    /// The binding numbers, in group 0, of the window and the proof.
    pub hidden: [u32; 2],
    pub built_in: bool,
}

impl Program {
    pub const ENTRY: &str = ENTRY;

    pub fn build(source: &Source, options: &Options, device: &DeviceInfo) -> Result<Self> {
        on_large_stack(|| {
            let entry = Some((ShaderStage::Compute, options.entry.as_str()));
            let overrides = options.overrides.iter().map(|(name, &value)| (name.clone(), value)).collect();
            let (module, _) = process_overrides(&source.module, &source.info, entry, &overrides)
                .map_err(|error| Error::new(ErrorKind::Kernel, error.to_string()).about(&source.name))?;
            let mut module = module.into_owned();
            compact(&mut module, KeepUnused::No);
            source.validate(&module, device.capabilities)?;
            let variables = variables(&module).map_err(|error| error.about(&source.name))?;
            check_limits(&module, &variables, device).map_err(|error| error.about(&source.name))?;

            let mut free =
                (0..).filter(|&number| !variables.iter().any(|v| (v.group, v.binding) == (0, number)));
            let hidden = [(); 2].map(|()| free.next().unwrap_or_default());
            let (guard, has_steps) = (options.guard, source.has_steps);
            Rewrite { bindings: hidden, guard, has_steps, check_loops: device.may_cap_loops() }
                .apply(&mut module)?;
            source.validate(&module, device.capabilities)?;
            let (name, built_in) = (options.name.clone(), options.built_in);
            Ok(Self { id: unique_id(), name, module, variables, hidden, built_in })
        })
    }
}

/// wgpu lets some of these pass when they come from an override.
fn check_limits(module: &Module, variables: &[Variable], device: &DeviceInfo) -> Result<()> {
    let limits = &device.limits;
    let size = module.entry_points[0].workgroup_size.map(u64::from);
    let workgroup_bytes = (module.global_variables.iter())
        .filter(|(_, global)| global.space == AddressSpace::WorkGroup)
        .map(|(_, global)| {
            u64::from(module.types[global.ty].inner.size(module.to_ctx())).next_multiple_of(16)
        })
        .sum();
    let uniforms = variables.iter().filter(|variable| variable.access == Access::Uniform).count() as u64;
    let groups = variables.iter().map(|variable| u64::from(variable.group) + 1).max().unwrap_or(0);
    let checks = [
        (size[0], limits.workgroup_size[0], "invocations a workgroup in x"),
        (size[1], limits.workgroup_size[1], "invocations a workgroup in y"),
        (size[2], limits.workgroup_size[2], "invocations a workgroup in z"),
        (size.iter().product(), limits.workgroup_invocations, "invocations a workgroup"),
        (workgroup_bytes, limits.workgroup_bytes, "bytes of workgroup memory"),
        (groups, limits.bind_groups, "bind groups"),
        (
            variables.len() as u64 - uniforms + 1,
            limits.storage_bindings,
            "storage bindings, one of them for the proof that it ran",
        ),
        (uniforms + 1, limits.uniform_bindings, "uniform bindings, one of them for the slice's offset"),
    ];
    match checks.into_iter().find(|&(needed, limit, _)| needed > limit.into()) {
        Some((needed, limit, what)) => Err(Error::new(
            ErrorKind::Kernel,
            format!("the kernel needs {needed} {what}, and {} allows {limit}", device.name),
        )),
        None => Ok(()),
    }
}
