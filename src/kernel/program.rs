//! One entry point, made ready for one device.

use std::collections::BTreeMap;
use std::sync::Arc;

use naga::valid::{Capabilities, ModuleInfo};
use naga::{Module, Statement};

use super::flow::{Findings, examine};
use super::limits::check_device;
use super::loops::{Loops, Means, stays_under_the_cap};
use super::passes::{self, BoundsChecks, Checked, ENTRY, LargeArrays, Outline, Pooled, Rewrite, Suspendable};
use super::reflect::{Access, Variable, variables};
use super::sites::Site;
use super::source::{STEPS, Source, free_bindings, on_large_stack};
use super::statements::{all_in, contains, typed_functions};
use super::suspension::Suspension;
use super::text::Text;
use crate::util::unique_id;
use crate::{Backend, DeviceInfo, Error, OutOfBounds, Result};

/// The widest vectors in which lavapipe runs the invocations along x.
const MOST_LANES: u32 = 16;

/// Which entry point of a source to run, and how.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// What reports and messages call it.
    pub name: String,
    pub entry: String,
    pub overrides: BTreeMap<String, f64>,
    /// Whether invocations past a stage's count are kept from running.
    pub guard: bool,
    pub out_of_bounds: OutOfBounds,
    pub loops: Loops,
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
    pub(super) text: Arc<Text>,
    /// The places where it checks an index.
    pub(super) sites: Vec<Site>,
    pub(super) findings: Findings,
    /// Set if its large arrays have been moved.
    pub large_arrays: Option<LargeArrays>,
    /// Set if its long loops can be suspended.
    pub suspension: Option<Suspension>,
    /// Whether its last binding is its job's pool of frames.
    pub binds_pool: bool,
    /// The buffers that the kernel uses. A stage binds them in this order.
    pub variables: Vec<Variable>,
    /// The binding numbers, in group 0, of the window and the proof.
    pub hidden: [u32; 2],
    pub window_access: Access,
    pub built_in: bool,
    pub is_trusted: bool,
    /// Whether wgpu has yet to make it zero its workgroup memory.
    pub needs_zeroing: bool,
    /// Whether wgpu has yet to keep its loops from running for ever.
    pub needs_loop_bounding: bool,
    /// Whether it is the `body` of a loop nest, which knows nothing of invocations.
    pub(super) is_loop_nest: bool,
    pub on_probation: Option<u128>,
    pub workgroup_size: [u32; 3],
    pub has_steps: bool,
    /// Whether its invocations wait for each other, so that whole workgroups must run.
    pub has_barriers: bool,
    /// Whether it has loops, without which its cost is bounded whatever its data.
    pub has_loops: bool,
    /// Whether it uses what an atomic operation returns, so that its result can depend on the order of its invocations.
    pub depends_on_order: bool,
    /// Whether the driver may end one of them early.
    pub may_be_cut_short: bool,
}

impl Program {
    pub const ENTRY: &str = ENTRY;

    /// Whether wgpu is to clamp its indices.
    pub fn has_bounds_checks(&self) -> bool {
        !self.is_trusted || checks_built_in_kernels()
    }

    /// The variables that the kernel itself declares. Those for its large arrays and the pool come after them.
    pub fn own_variables(&self) -> &[Variable] {
        &self.variables[..self.variables.len()
            - usize::from(self.binds_pool)
            - self.large_arrays.as_ref().map_or(0, |own| 1 + usize::from(own.frames.is_some()))]
    }

    /// The most workgroups in a dispatch, if there is a limit.
    pub fn max_workgroups(&self) -> Option<u32> {
        Some(self.large_arrays.as_ref()?.frames?.max_workgroups)
    }

    pub fn build(source: &Source, options: &Options, device: &DeviceInfo) -> Result<Self> {
        on_large_stack(|| Self::build_here(source, options, device))
    }

    fn build_here(source: &Source, options: &Options, device: &DeviceInfo) -> Result<Self> {
        let is_a_users = !options.built_in;
        if is_a_users {
            source.checked_entry(&options.entry)?;
        }
        let mut module = source.specialised(&options.entry, &options.overrides)?;
        let lacking = |error: Error| {
            error.about(format_args!("{} needs a feature that {} lacks", source.name, device.name))
        };
        // Bounds checks cover only the first element of a cooperative matrix.
        let mut capabilities = device.capabilities;
        if is_a_users {
            capabilities.remove(Capabilities::COOPERATIVE_MATRIX);
        }
        let mut info = source.validate(&module, capabilities).map_err(lacking)?;
        let validate = |module: &Module| source.validate(module, device.capabilities);
        let mut variables = variables(&module);
        check_device(&module, &variables, device).map_err(|error| error.about(&source.name))?;

        let is_steps =
            |global: &naga::GlobalVariable| source.has_steps && global.name.as_deref() == Some(STEPS);
        let steps = module.global_variables.fetch_if(is_steps);
        let findings =
            if is_a_users { examine(&module, &info, &source.text, steps) } else { Findings::default() };
        let has_loops = contains(&mut module, |statement| matches!(statement, Statement::Loop { .. }));
        let has_barriers = contains(&mut module, |statement| {
            use Statement::{ControlBarrier, CooperativeStore, WorkGroupUniformLoad};
            matches!(statement, ControlBarrier(_) | WorkGroupUniformLoad { .. } | CooperativeStore { .. })
        });
        let depends_on_order = is_a_users && uses_atomic_results(&module, &info);
        // FXC and lavapipe would take much longer to compile the loops that they could then unroll.
        let bounds_own_loops =
            is_a_users && device.backend == Backend::Vulkan && !device.compiles_in_first_dispatch();
        let uniforms = variables.iter().filter(|variable| variable.access == Access::Uniform).count();
        // The proof takes one storage binding.
        let mut spare_bindings = device.limits.storage_bindings as usize - (variables.len() - uniforms + 1);
        let counts = options.guard && !has_barriers;
        // Mesa 22's lavapipe overruns its stack if a fourth uniform steers a branch, as the window does. It
        // also leaks memory with each new window in a uniform, if that keeps invocations from running.
        let window_in_storage =
            device.may_cap_loops() && (uniforms >= 3 || is_a_users || counts) && spare_bindings >= 1;
        // An f64 becomes words by way of a u64.
        let can_save_values = || {
            device.capabilities.contains(Capabilities::SHADER_INT64)
                || source.validate(&module, capabilities - Capabilities::FLOAT64).is_ok()
        };
        let can_save_values = is_a_users && can_save_values();
        let means = Means::new(
            &module,
            device,
            spare_bindings > usize::from(window_in_storage),
            can_save_values,
            counts,
        );
        let (suspends, has_unfueled_loops) = match has_loops && options.loops != Loops::RunWhole {
            true => means.judge(source, &module, &info),
            false => (false, has_loops),
        };
        if bounds_own_loops && has_unfueled_loops {
            passes::bound_loops(&mut module, &info);
            info = validate(&module)?;
        }
        let is_checked = is_a_users || checks_built_in_kernels() && device.may_cap_loops();
        let checks = BoundsChecks {
            reports: options.out_of_bounds == OutOfBounds::Error,
            has_barriers,
            splits_loops: is_a_users && device.backend != Backend::Dx12,
        };
        let Checked { sites, first_fault } =
            if is_checked { checks.apply(&mut module, &info) } else { Checked::default() };

        let checked = suspends.then(|| Ok::<_, Error>((module.clone(), validate(&module)?))).transpose()?;
        let outline = checked
            .as_ref()
            .map(|(module, info)| Outline::new(module, info, means.target))
            .filter(Outline::can_suspend);
        let follows_suspendable = matches!(options.loops, Loops::Suspend { follows_suspendable: true, .. });
        let binds_pool = outline.is_some() || follows_suspendable && means.has_room_for_pool;
        spare_bindings -= usize::from(binds_pool);
        let [window, proof, tables, frames, pool] = free_bindings(&module);
        let frames = device.compiles_in_first_dispatch().then_some(frames);
        let wants_to_move_arrays = match frames {
            _ if !is_a_users => false,
            Some(_) => spare_bindings >= 3 && passes::has_large_arrays(&module, &validate(&module)?),
            None => {
                device.miscompiles_large_values() && passes::copies_large_values(&module, &validate(&module)?)
            }
        };
        let moves_arrays = wants_to_move_arrays && can_save_values;
        if moves_arrays && spare_bindings == 0 {
            return Err(source.error(
                "the kernel copies a large array, which on this device takes one more storage binding",
            ));
        }
        let is_fueled = outline.as_ref().is_some_and(|outline| stays_under_the_cap(&module, outline));
        let check_loops = device.may_cap_loops() && (has_loops && !is_fueled || moves_arrays);
        let has_idle_lanes = !module.entry_points[0].workgroup_size[0].is_multiple_of(MOST_LANES);
        let skips_idle_lanes = is_a_users
            && device.may_cap_loops()
            && (has_loops || moves_arrays)
            && window_in_storage
            && has_idle_lanes;
        let hidden = [window, proof];
        let suspendable = checked
            .as_ref()
            .zip(outline.as_ref())
            .map(|((module, info), outline)| Suspendable { module, info, outline, target: means.target });
        let frame_words = Rewrite {
            pooled: binds_pool.then_some(Pooled { binding: pool, suspendable }),
            bindings: hidden,
            window_in_storage,
            counts,
            skips_idle_lanes,
            steps,
            check_loops,
            first_fault,
        }
        .apply(&mut module)?;
        let large_arrays = match moves_arrays {
            true => passes::move_large_arrays(&mut module, (tables, frames), validate)?,
            false => None,
        };
        if large_arrays.is_some() {
            let is_added = |variable: &Variable| {
                variable.group == 0 && [Some(tables), frames].contains(&Some(variable.binding))
            };
            variables.extend(super::reflect::variables(&module).into_iter().filter(is_added));
        }
        let is_pool = |variable: &Variable| binds_pool && (variable.group, variable.binding) == (0, pool);
        variables.extend(super::reflect::variables(&module).into_iter().filter(is_pool));
        let suspension = frame_words.map(|words| {
            let (invocations, may_wait) = (
                module.entry_points[0].workgroup_size.iter().product(),
                outline.is_some_and(|own| own.may_wait),
            );
            let fuel = if let Loops::Suspend { fuel, .. } = options.loops { fuel } else { None };
            Suspension::new(device, invocations, u32::try_from(words).unwrap_or(u32::MAX), may_wait, fuel)
        });

        if suspension.is_some() && device.may_use_fxc() {
            passes::replace_switches(&mut module);
        }
        adapt_to_backend(&mut module, device, is_a_users, has_barriers, validate)?;
        Ok(Self {
            id: unique_id(),
            name: options.name.clone(),
            built_in: options.built_in,
            is_trusted: options.is_trusted,
            needs_zeroing: device.backend == Backend::Vulkan && is_a_users,
            needs_loop_bounding: is_a_users && !bounds_own_loops,
            is_loop_nest: options.name == "body" && options.entry != options.name,
            text: Arc::clone(&source.text),
            sites,
            findings,
            large_arrays,
            suspension,
            binds_pool,
            on_probation: options.on_probation,
            has_steps: steps.is_some(),
            workgroup_size: module.entry_points[0].workgroup_size,
            module,
            variables,
            hidden,
            window_access: if window_in_storage { Access::Read } else { Access::Uniform },
            has_barriers,
            has_loops,
            depends_on_order,
            may_be_cut_short: check_loops && is_a_users,
        })
    }
}

fn uses_atomic_results(module: &Module, info: &ModuleInfo) -> bool {
    typed_functions(module, info).any(|(function, info)| {
        let is_used = |statement: &Statement| matches!(*statement, Statement::Atomic { result: Some(result), .. } if info[result].ref_count > 0);
        all_in(&function.body).any(is_used)
    })
}

/// Works around the faults of naga's writer for a back end, and of that back end's compiler.
fn adapt_to_backend(
    module: &mut Module,
    device: &DeviceInfo,
    is_a_users: bool,
    has_barriers: bool,
    validate: impl Fn(&Module) -> Result<ModuleInfo>,
) -> Result<()> {
    passes::merge_aliases(module);
    // Vulkan's drivers can zero workgroup memory themselves.
    if device.backend == Backend::Vulkan {
        passes::mend_subgroup_barriers(module);
        if is_a_users {
            let info = validate(module)?;
            passes::copy_pointer_arguments(module, &info);
        }
    } else if is_a_users {
        passes::zero_workgroup_memory(module)?;
    }
    if device.backend == Backend::Dx12 {
        let info = validate(module)?;
        passes::store_matrices_by_columns(module, &info);
        passes::remove_early_returns(module, has_barriers);
    }
    validate(module).map(drop)
}

/// Tests are debug builds, so every shape that they cover has run with its indices checked. `GPUSLICE_AS_RELEASED` has
/// them run the same kernels as a release build.
fn checks_built_in_kernels() -> bool {
    cfg!(debug_assertions) && std::env::var_os("GPUSLICE_AS_RELEASED").is_none()
}
