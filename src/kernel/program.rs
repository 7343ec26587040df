//! One entry point, made ready for one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use naga::compact::{KeepUnused, compact};
use naga::{AddressSpace, Module, ShaderStage, Statement, TypeInner};

use super::passes::{self, ENTRY, Rewrite};
use super::reflect::{Access, Variable, variables};
use super::source::{STEPS, Source, Text, free_bindings, on_large_stack};
use super::statements::contains;
use crate::util::unique_id;
use crate::{Backend, DeviceInfo, Error, ErrorKind, Result};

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
    /// Whether it also stays within its arrays, whatever its data.
    pub is_trusted: bool,
    /// The hash of its text, if it is to be barred once it keeps losing the device.
    pub on_probation: Option<u128>,
}

/// A kernel that can run a part of its grid and prove it.
pub(crate) struct Program {
    pub id: u64,
    pub name: String,
    pub module: Module,
    /// The WGSL that the module's spans point into.
    #[cfg_attr(not(any(windows, test)), expect(dead_code))]
    pub(super) text: Arc<Text>,
    /// The buffers that the kernel uses. A stage binds them in this order.
    pub variables: Vec<Variable>,
    /// The binding numbers, in group 0, of the window and the proof.
    pub hidden: [u32; 2],
    pub window_access: Access,
    pub built_in: bool,
    pub is_trusted: bool,
    /// Whether wgpu has yet to make it zero its workgroup memory.
    pub needs_zeroing: bool,
    pub on_probation: Option<u128>,
    pub workgroup_size: [u32; 3],
    pub has_steps: bool,
    /// Whether its invocations wait for each other, so that whole workgroups must run.
    pub has_barriers: bool,
    /// Whether it has loops, without which its cost is bounded whatever its data.
    pub has_loops: bool,
    /// Whether the driver may end one of them early.
    pub may_be_cut_short: bool,
}

impl Program {
    pub const ENTRY: &str = ENTRY;

    /// Tests are debug builds, so every shape that they cover has run with the checks on. `GPUSLICE_AS_RELEASED` has
    /// them run the same kernels as a release build.
    pub fn has_bounds_checks(&self) -> bool {
        !self.is_trusted || cfg!(debug_assertions) && std::env::var_os("GPUSLICE_AS_RELEASED").is_none()
    }

    /// Refuses a count of invocations that would cut a workgroup whose invocations wait for each other.
    pub fn check_count(&self, count: [u32; 3]) -> Result<()> {
        let count = count.map(u64::from);
        let whole: [u64; 3] =
            std::array::from_fn(|axis| count[axis].next_multiple_of(self.workgroup_size[axis].into()));
        if !self.has_barriers || whole == count || count.contains(&0) {
            return Ok(());
        }
        let shown = whole.iter().rposition(|&side| side > 1).map_or(1, |axis| axis + 1);
        let [whole, count] =
            [whole, count].map(|sides| sides.map(|side| side.to_string())[..shown].join(" x "));
        Err(Error::input(format!(
            "`{}` has barriers, so whole workgroups must run: {whole} invocations, and not the count of {count}",
            self.name
        ))
        .with_hint("give the grid in workgroups, and have the kernel itself skip the invocations past the end"))
    }

    pub fn build(source: &Source, options: &Options, device: &DeviceInfo) -> Result<Self> {
        on_large_stack(|| {
            let entry = Some((ShaderStage::Compute, options.entry.as_str()));
            let overrides = options.overrides.iter().map(|(name, &value)| (name.clone(), value)).collect();
            let (module, _) = process_overrides(&source.module, &source.info, entry, &overrides)
                .map_err(|error| override_error(source, error))?;
            let mut module = module.into_owned();
            compact(&mut module, KeepUnused::No);
            refuse_other_resources(source, &module)?;
            let lacking = |error: Error| {
                error.about(format_args!("{} needs a feature that {} lacks", source.name, device.name))
            };
            // Bounds checks cover only the first element of a cooperative matrix.
            let mut capabilities = device.capabilities;
            if !options.built_in {
                capabilities.remove(naga::valid::Capabilities::COOPERATIVE_MATRIX);
            }
            source.validate(&module, capabilities).map_err(lacking)?;
            let variables = variables(&module);
            check_limits(&module, &variables, device).map_err(|error| error.about(&source.name))?;

            let is_steps =
                |global: &naga::GlobalVariable| source.has_steps && global.name.as_deref() == Some(STEPS);
            let steps = module.global_variables.fetch_if(is_steps);
            let has_loops = contains(&mut module, |statement| matches!(statement, Statement::Loop { .. }));
            let has_barriers = contains(&mut module, |statement| {
                use Statement::{ControlBarrier, CooperativeStore, WorkGroupUniformLoad};
                matches!(statement, ControlBarrier(_) | WorkGroupUniformLoad { .. } | CooperativeStore { .. })
            });
            let (hidden, workgroup_size) = (free_bindings(&module), module.entry_points[0].workgroup_size);
            let (guard, check_loops) = (options.guard && !has_barriers, has_loops && device.may_cap_loops());
            // Mesa 22's lavapipe overruns its stack if a fourth uniform steers a branch, as the window does. It
            // also leaks memory with each new window in a uniform, if that keeps invocations from running.
            let uniforms = variables.iter().filter(|variable| variable.access == Access::Uniform).count();
            let has_room = variables.len() - uniforms + 2 <= device.limits.storage_bindings as usize;
            let window_in_storage =
                device.may_cap_loops() && (uniforms >= 3 || !options.built_in || guard) && has_room;
            Rewrite { bindings: hidden, window_in_storage, guard, steps, check_loops }.apply(&mut module)?;
            passes::merge_aliases(&mut module);
            // Vulkan's drivers can zero workgroup memory themselves.
            let is_vulkan = device.backend == Backend::Vulkan;
            if is_vulkan {
                passes::mend_subgroup_barriers(&mut module);
            } else if !options.built_in {
                passes::zero_workgroup_memory(&mut module)?;
            }
            if device.backend == Backend::Dx12 {
                let info = source.validate(&module, device.capabilities)?;
                passes::store_matrices_by_columns(&mut module, &info);
                if has_barriers {
                    passes::remove_early_returns(&mut module);
                }
            }
            source.validate(&module, device.capabilities)?;
            Ok(Self {
                id: unique_id(),
                name: options.name.clone(),
                built_in: options.built_in,
                is_trusted: options.is_trusted,
                needs_zeroing: is_vulkan && !options.built_in,
                text: Arc::clone(&source.text),
                on_probation: options.on_probation,
                has_steps: steps.is_some(),
                module,
                variables,
                hidden,
                window_access: if window_in_storage { Access::Read } else { Access::Uniform },
                workgroup_size,
                has_barriers,
                has_loops,
                may_be_cut_short: check_loops && !options.built_in,
            })
        })
    }
}

fn override_error(source: &Source, error: PipelineConstantError) -> Error {
    match error {
        PipelineConstantError::MissingValue(key) => {
            let name =
                source.overrides().find(|(_, own, _)| *own == key).map_or(key.as_str(), |(name, ..)| name);
            Error::input(format!("the override `{name}` has no default, and is not set")).about(&source.name)
        }
        PipelineConstantError::ValidationError(invalid) => source.quote(&invalid),
        other => source.error(format!("with these overrides: {other}")),
    }
}

fn refuse_other_resources(source: &Source, module: &Module) -> Result<()> {
    for (handle, global) in module.global_variables.iter() {
        let what = match (global.space, &module.types[global.ty].inner) {
            (AddressSpace::Private | AddressSpace::WorkGroup, _) => continue,
            _ if Variable::of(module, global).is_some() => continue,
            (_, TypeInner::Image { .. }) => "a texture",
            (_, TypeInner::Sampler { .. }) => "a texture's sampler",
            (AddressSpace::Immediate, _) => "an immediate",
            _ => "not a plain buffer",
        };
        let (line, name) =
            (source.line_of(module.global_variables.get_span(handle)), global.name.as_deref().unwrap_or("_"));
        return Err(source.error(format!(
            "line {line}: `{name}` is {what}, and only storage and uniform buffers can be bound"
        )));
    }
    Ok(())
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
        (
            variables.len() as u64 + 2,
            device.buffer_bindings,
            "storage and uniform bindings together, two of them for the proof and the slice's offset",
        ),
    ];
    match checks.into_iter().find(|&(needed, limit, _)| needed > limit.into()) {
        Some((needed, limit, what)) => Err(Error::new(
            ErrorKind::Kernel,
            format!("the kernel needs {needed} {what}, and {} allows {limit}", device.name),
        )),
        None => Ok(()),
    }
}
