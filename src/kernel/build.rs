//! Takes an entry point through the passes that it needs on a device.

use std::sync::Arc;

use naga::valid::{Capabilities, ModuleInfo};
use naga::{Handle, Module, Statement};
use xxhash_rust::xxh3::xxh3_128;

use super::flow::{Findings, examine};
use super::handles::{call_with_an_element, handles_with_filters};
use super::limits::check_device;
use super::loops::{Loops, Means, Unsuspended, stays_under_the_cap};
use super::passes::{self, AppGroup, BoundsChecks, Checked, Outline, Pooled, Rewrite, Suspendable};
use super::program::{Options, Program, checks_built_in_kernels};
use super::reflect::{Access, free_bindings, variables};
use super::source::{ROUND_INDEX, STEPS, Source, on_large_stack};
use super::statements::{all_in, contains, typed_functions};
use super::suspension::Suspension;
use crate::util::unique_id;
use crate::{Backend, DeviceInfo, Error, OutOfBounds, Result};

/// The widest vectors in which lavapipe runs the invocations along x.
const MOST_LANES: u32 = 16;

impl Program {
    pub fn build(source: &Source, options: &Options, device: &DeviceInfo) -> Result<Self> {
        on_large_stack(|| {
            let (mut build, info) = Build::start(source, options, device)?;
            let (means, suspends) = build.check_loops_and_indices(info)?;
            build.wrap_entry_point(&means, suspends)?;
            build.adapt_to_backend()?;
            Ok(build.program)
        })
    }
}

/// A program, as one pass after another changes it.
struct Build<'a> {
    source: &'a Source,
    options: &'a Options,
    device: &'a DeviceInfo,
    program: Program,
    /// The storage bindings that are left for the passes.
    spare_bindings: usize,
    /// Whether all of its values can be kept in words. An f64 becomes words by way of a u64.
    can_save_values: bool,
    steps: Option<Handle<naga::GlobalVariable>>,
    round_index: Option<Handle<naga::GlobalVariable>>,
    first_fault: Option<Handle<naga::Function>>,
}

impl<'a> Build<'a> {
    /// Checks the entry point against the device, and notes what it does.
    fn start(source: &'a Source, options: &'a Options, device: &'a DeviceInfo) -> Result<(Self, ModuleInfo)> {
        let (is_a_users, mut capabilities) = (!options.built_in, device.capabilities);
        if is_a_users {
            source.checked_entry(&options.entry)?;
            // Bounds checks cover only the first element of a cooperative matrix.
            capabilities.remove(Capabilities::COOPERATIVE_MATRIX | Capabilities::RAY_QUERY);
        }
        let mut module = source.specialised(&options.entry, &options.overrides)?;
        let immediates = variables(&module).into_iter().find(|own| own.is_immediate);
        let nest = options.is_loop_nest.then(|| format!("{}_nest", options.entry));
        let app_groups = passes::lay_out_bindings(&mut module, &options.resources, nest.as_deref());
        let lacking = |error: Error| {
            error.about(format_args!("{} needs a feature that {} lacks", source.name, device.name))
        };
        let (info, mut variables) =
            (source.validate(&module, capabilities).map_err(lacking)?, variables(&module));
        let mut handles =
            handles_with_filters(&module, info.get_entry_point(0), &options.resources.unfilterable);
        check_device(&module, device).map_err(|error| error.about(&source.name))?;
        if let Some(span) = call_with_an_element(&module, &info).filter(|_| device.backend == Backend::Vulkan)
        {
            let error = source.text.error(
                crate::ErrorKind::Kernel,
                span,
                "on Vulkan, wgpu cannot pass an element of a binding array to a function",
            );
            return Err(error.with_hint("pass its index instead"));
        }

        let [steps, round_index] = [STEPS, ROUND_INDEX].map(|name| source.declared_variable(&module, name));
        let has_barriers = contains(&mut module, |statement| {
            use Statement::{ControlBarrier, CooperativeStore, WorkGroupUniformLoad};
            matches!(statement, ControlBarrier(_) | WorkGroupUniformLoad { .. } | CooperativeStore { .. })
        });
        let uniforms = variables.iter().filter(|variable| variable.access == Access::Uniform).count();
        // The proof takes one storage binding.
        let spare_bindings = device.limits.storage_bindings as usize - (variables.len() - uniforms + 1);
        // Mesa 22's lavapipe overruns its stack if a fourth uniform steers a branch, as the window does. It
        // also leaks memory with each new window in a uniform, if that keeps invocations from running.
        let window_in_storage = device.may_cap_loops()
            && (uniforms >= 3 || is_a_users || options.guard && !has_barriers)
            && spare_bindings >= 1;
        let can_save_values = is_a_users
            && (capabilities.contains(Capabilities::SHADER_INT64)
                || source.validate(&module, capabilities - Capabilities::FLOAT64).is_ok());
        if let Some(immediates) = immediates {
            variables
                .iter_mut()
                .filter(|own| own.name == immediates.name)
                .for_each(|own| own.fields.clone_from(&immediates.fields));
        }
        let take_group = |group: AppGroup| {
            let buffers = variables
                .extract_if(.., |own| own.group == group.index)
                .filter(|own| own.access == Access::ReadWrite);
            let textures =
                handles.extract_if(.., |own| own.group == group.index).filter(|own| own.is_written());
            (group, buffers.count() + textures.count() > 0)
        };
        let app_groups = app_groups.into_iter().map(take_group).collect();
        let program = Program {
            handles,
            app_groups,
            id: unique_id(),
            name: options.name.clone(),
            digest: options.built_in.then(|| xxh3_128(format!("{options:?}{}", source.text.wgsl).as_bytes())),
            text: Arc::clone(&source.text),
            sites: Vec::new(),
            findings: if is_a_users {
                examine(&module, &info, &source.text, steps)
            } else {
                Findings::default()
            },
            large_arrays: None,
            suspension: None,
            binds_pool: false,
            variables,
            hidden: free_bindings(&module),
            window_access: if window_in_storage { Access::Read } else { Access::Uniform },
            built_in: options.built_in,
            is_trusted: options.is_trusted,
            needs_zeroing: device.backend == Backend::Vulkan && is_a_users,
            // FXC and lavapipe would take much longer to compile the loops that they could unroll without wgpu's guard.
            needs_loop_bounding: is_a_users
                && (device.backend != Backend::Vulkan || device.compiles_in_first_dispatch()),
            is_loop_nest: options.is_loop_nest,
            on_probation: options.on_probation,
            workgroup_size: module.entry_points[0].workgroup_size,
            has_steps: steps.is_some(),
            reads_round: round_index.is_some(),
            has_barriers,
            has_loops: contains(&mut module, |statement| matches!(statement, Statement::Loop { .. })),
            depends_on_order: is_a_users && uses_atomic_results(&module, &info),
            may_be_cut_short: false,
            module,
        };
        let spare_bindings = spare_bindings - usize::from(window_in_storage);
        Ok((
            Self {
                source,
                options,
                device,
                program,
                spare_bindings,
                can_save_values,
                steps,
                round_index,
                first_fault: None,
            },
            info,
        ))
    }

    fn validate(&self) -> Result<ModuleInfo> {
        self.source.validate(&self.program.module, self.device.capabilities)
    }

    /// Bounds the loops that get no fuel, and adds the bounds checks. Also says whether any loop gets fuel.
    fn check_loops_and_indices(&mut self, mut info: ModuleInfo) -> Result<(Means, bool)> {
        let Self { source, options, device, .. } = *self;
        let is_a_users = !options.built_in;
        let means = Means::new(&self.program.module, device, self.spare_bindings > 0, self.can_save_values);
        let (mut suspends, mut has_unfueled_loops) = (false, self.program.has_loops);
        if self.program.has_loops && options.loops != Loops::RunWhole {
            let (can_suspend, unsuspended) = means.judge(&source.text, &self.program.module, &info);
            for Unsuspended { file, line, reason } in &unsuspended {
                log::warn!("{file}:{line}: this loop cannot always be suspended, as {reason}");
            }
            (suspends, has_unfueled_loops) = (can_suspend, !unsuspended.is_empty());
        }
        if is_a_users && !self.program.needs_loop_bounding && has_unfueled_loops {
            passes::bound_loops(&mut self.program.module, &info);
            info = self.validate()?;
        }
        if is_a_users || checks_built_in_kernels() && device.may_cap_loops() {
            let checks = BoundsChecks {
                reports: options.out_of_bounds == OutOfBounds::Error,
                has_barriers: self.program.has_barriers,
                splits_loops: is_a_users && device.backend != Backend::Dx12,
                drops_stores_past_layers: device.backend == Backend::Vulkan,
            };
            Checked { sites: self.program.sites, first_fault: self.first_fault } =
                checks.apply(&mut self.program.module, &info);
        }
        Ok((means, suspends))
    }

    /// Adds the entry point that runs a slice, rewrites the long loops if it `suspends` them, and moves large arrays.
    fn wrap_entry_point(&mut self, means: &Means, suspends: bool) -> Result<()> {
        let Self { source, options, device, .. } = *self;
        let checked =
            suspends.then(|| self.validate().map(|info| (self.program.module.clone(), info))).transpose()?;
        let outline = checked
            .as_ref()
            .map(|(module, info)| Outline::new(module, info, means.target))
            .filter(Outline::can_suspend);
        let follows_suspendable = matches!(options.loops, Loops::Suspend { follows_suspendable: true, .. });
        self.program.binds_pool = outline.is_some() || follows_suspendable && means.has_room_for_pool;
        self.spare_bindings -= usize::from(self.program.binds_pool);

        let (moves_arrays, program) = (self.moves_large_arrays()?, &mut self.program);
        let [_, _, tables, frames, pool] = free_bindings(&program.module);
        let is_fueled = outline.as_ref().is_some_and(|outline| stays_under_the_cap(&program.module, outline));
        let check_loops = device.may_cap_loops() && (program.has_loops && !is_fueled || moves_arrays);
        program.may_be_cut_short = check_loops && !options.built_in;
        let window_in_storage = program.window_access == Access::Read;
        let has_idle_lanes =
            !options.built_in && window_in_storage && !program.workgroup_size[0].is_multiple_of(MOST_LANES);
        let suspendable = checked.as_ref().zip(outline.as_ref());
        let suspendable = suspendable.map(|((module, info), outline)| Suspendable {
            module,
            info,
            outline,
            target: means.target,
        });
        let rewrite = Rewrite {
            pooled: program.binds_pool.then_some(Pooled { binding: pool, suspendable }),
            bindings: program.hidden,
            window_in_storage,
            counts: options.guard && !program.has_barriers,
            skips_idle_lanes: has_idle_lanes && (program.has_loops || moves_arrays),
            steps: self.steps,
            round_index: self.round_index,
            check_loops,
            first_fault: self.first_fault,
        };
        if let (Some(words), Some(outline), Loops::Suspend { fuel, .. }) =
            (rewrite.apply(&mut program.module)?, &outline, options.loops)
        {
            let (invocations, words) =
                (program.workgroup_size.iter().product(), words.try_into().unwrap_or(u32::MAX));
            program.suspension = Some(Suspension::new(device, invocations, words, outline.may_wait, fuel));
        }
        if moves_arrays {
            let bindings = (tables, device.compiles_in_first_dispatch().then_some(frames));
            let validate = |module: &Module| source.validate(module, device.capabilities);
            program.large_arrays = passes::move_large_arrays(&mut program.module, bindings, validate)?;
        }
        let mut added = variables(&program.module);
        added.retain(|own| own.group == 0 && [tables, frames, pool].contains(&own.binding));
        added.sort_by_key(|own| own.binding);
        program.variables.extend(added);
        Ok(())
    }

    fn moves_large_arrays(&self) -> Result<bool> {
        let (module, device) = (&self.program.module, self.device);
        let moves = self.can_save_values
            && match device.compiles_in_first_dispatch() {
                true => self.spare_bindings >= 2 && passes::has_large_arrays(module, &self.validate()?),
                false => {
                    device.miscompiles_large_values()
                        && passes::copies_large_values(module, &self.validate()?)
                }
            };
        if moves && self.spare_bindings == 0 {
            return Err(self.source.error(
                "the kernel copies a large array, which on this device takes one more storage binding",
            ));
        }
        Ok(moves)
    }

    /// Works around the faults of naga's writer for a back end, and of that back end's compiler.
    fn adapt_to_backend(&mut self) -> Result<()> {
        let (source, device, is_a_users) = (self.source, self.device, !self.options.built_in);
        let (module, validate) =
            (&mut self.program.module, |module: &Module| source.validate(module, device.capabilities));
        if self.program.suspension.is_some() && device.may_use_fxc() {
            passes::replace_switches(module);
        }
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
            passes::remove_early_returns(module, self.program.has_barriers);
        }
        if device.may_use_fxc() {
            let info = validate(module)?;
            passes::hide_dividends(module, &info);
        }
        // wgpu validates it too, so this is only for an error that quotes the source.
        if is_a_users || cfg!(debug_assertions) { validate(module).map(drop) } else { Ok(()) }
    }
}

fn uses_atomic_results(module: &Module, info: &ModuleInfo) -> bool {
    typed_functions(module, info).any(|(function, info)| {
        let is_used = |statement: &Statement| matches!(*statement, Statement::Atomic { result: Some(result), .. } if info[result].ref_count > 0);
        all_in(&function.body).any(is_used)
    })
}
