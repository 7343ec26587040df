//! Compiled kernels.

use std::collections::HashMap;

use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;
use std::time::Instant;

use super::bindings;
use super::context::Context;
use super::holders::DeviceUser;
use super::object::Object;
use super::pipeline_cache::PipelineCache;
use crate::disk_cache::DiskCache;
use crate::kernel::{Program, compiler_thread};
use crate::plan::Resource;
use crate::scheduler::Span;
use crate::util::no_thread;
use crate::{Error, ErrorKind, Result};

struct Compiled {
    pipeline: wgpu::ComputePipeline,
    layouts: Vec<wgpu::BindGroupLayout>,
}

/// A kernel with its buffers. The first group takes the window's offset.
pub(crate) struct Bound {
    pub(super) pipeline: wgpu::ComputePipeline,
    pub(super) groups: Vec<(wgpu::BindGroup, Vec<u32>)>,
    /// Whether it has a view, a sampler or a bind group of the application's, which only wgpu can check.
    pub(super) is_unchecked: bool,
}

/// Set by the thread that compiles.
type Slot = Arc<OnceLock<Result<Compiled>>>;

#[derive(Default)]
pub(super) struct Pipelines(HashMap<u64, (Weak<Program>, Slot)>);

impl Pipelines {
    /// Compiles on a thread of its own, which calls `wake` at the end. `layouts` are those of the application's groups.
    pub fn compile(
        &mut self,
        (context, disk): (&Context, &DiskCache),
        program: &Arc<Program>,
        layouts: Vec<Object>,
        wake: impl FnOnce() + Send + 'static,
    ) -> Poll<Result<()>> {
        if let Some((_, slot)) = self.0.get(&program.id) {
            return slot
                .get()
                .map_or(Poll::Pending, |done| Poll::Ready(done.as_ref().map(drop).map_err(Error::clone)));
        }
        self.0.retain(|_, (program, _)| program.strong_count() > 0);
        let slot = Slot::default();
        let work = {
            let (holder, program, slot) =
                (DeviceUser::new(context, None), Arc::clone(program), Arc::clone(&slot));
            let disk = disk.clone();
            move || {
                let build =
                    std::panic::AssertUnwindSafe(|| compile(&holder.context, &disk, &program, &layouts));
                let built =
                    std::panic::catch_unwind(build).unwrap_or_else(|_| Err(Error::internal("it panicked")));
                let _ = slot.set(built.map_err(|error| match error.kind() {
                    ErrorKind::Internal => refusal(&program, error.message()),
                    _ => error,
                }));
                drop((slot, layouts, holder));
                wake();
            }
        };
        compiler_thread().spawn(work).map_err(no_thread)?;
        self.0.insert(program.id, (Arc::downgrade(program), slot));
        Poll::Pending
    }

    /// `hidden` are the window and the proof.
    pub fn bind(
        &self,
        context: &Context,
        program: &Program,
        (spans, resources): (&[Span<Object>], &[Resource<Object>]),
        hidden: [Span<Object>; 2],
    ) -> Result<Bound> {
        let Some(Ok(compiled)) = self.0.get(&program.id).and_then(|(_, slot)| slot.get()) else {
            return Err(Error::internal(format!("kernel {} is not compiled", program.name)));
        };
        let groups = context.scoped(|| {
            bindings::groups(
                &context.device,
                (program, &compiled.layouts),
                spans.iter().chain(&hidden),
                resources,
            )
        });
        let groups = groups.map_err(|error| if resources.is_empty() { error } else { misfit(&error) })??;
        let is_unchecked = resources.iter().any(|resource| matches!(resource, Resource::Lent(..)));
        Ok(Bound { pipeline: compiled.pipeline.clone(), groups, is_unchecked })
    }
}

/// wgpu's complaint about what the user has bound, which is then no fault of ours.
pub(super) fn misfit(error: &Error) -> Error {
    match error.kind() {
        ErrorKind::Internal => {
            Error::input(format!("wgpu refuses the kernel's bindings: {}", error.message()))
        }
        _ => error.clone(),
    }
}

/// Why a pipeline could not be made, from wgpu's `report`.
fn refusal(program: &Program, report: &str) -> Error {
    #[cfg(windows)]
    if let Some(error) = crate::kernel::explain_hlsl_error(program, report) {
        log::debug!("{report}");
        return error;
    }
    if !program.app_groups.is_empty() {
        return Error::input(format!(
            "kernel {} does not fit the application's layouts: {report}",
            program.name
        ))
        .with_hint("make each layout with `create_bind_group_layout`, visible to `ShaderStages::COMPUTE`");
    }
    Error::new(ErrorKind::Kernel, report)
        .about(format_args!("the driver's compiler refused kernel {}", program.name))
}

fn compile(context: &Context, disk: &DiskCache, program: &Program, lent: &[Object]) -> Result<Compiled> {
    let (started, cache) = (Instant::now(), PipelineCache::open(context, disk, program));
    if cache.as_ref().is_some_and(PipelineCache::was_stored) {
        log::debug!("{}: read its pipeline from the disk cache in {:.1?}", program.name, started.elapsed());
    }
    let compiled =
        context.scoped(|| build(&context.device, program, lent, cache.as_ref().map(|own| &own.cache)))?;
    cache.into_iter().for_each(|cache| cache.store(disk));
    Ok(compiled)
}

fn build(
    device: &wgpu::Device,
    program: &Program,
    lent: &[Object],
    cache: Option<&wgpu::PipelineCache>,
) -> Compiled {
    let (label, started) = (Some(program.name.as_str()), Instant::now());
    let source = wgpu::ShaderSource::Naga(std::borrow::Cow::Owned(program.module.clone()));
    let module = shader(device, wgpu::ShaderModuleDescriptor { label, source }, program);
    let for_module = started.elapsed();
    let layouts = bindings::layouts(device, program, lent);
    let bind_group_layouts: Vec<_> = layouts.iter().map(Some).collect();
    let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label,
        bind_group_layouts: &bind_group_layouts,
        immediate_size: 0,
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module: &module,
        entry_point: Some(Program::ENTRY),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: program.needs_zeroing,
        },
        cache,
    });
    let for_pipeline = started.elapsed() - for_module;
    log::debug!(
        "{}: made its shader module in {for_module:.1?}, and its pipeline in {for_pipeline:.1?}",
        program.name
    );
    Compiled { pipeline, layouts }
}

#[allow(unsafe_code)]
fn shader(
    device: &wgpu::Device,
    descriptor: wgpu::ShaderModuleDescriptor<'_>,
    program: &Program,
) -> wgpu::ShaderModule {
    let checks = match program.has_bounds_checks() {
        false => wgpu::ShaderRuntimeChecks::unchecked(),
        true => wgpu::ShaderRuntimeChecks {
            force_loop_bounding: program.needs_loop_bounding,
            ..wgpu::ShaderRuntimeChecks::checked()
        },
    };
    // SAFETY: every loop in a built-in kernel counts up to a bound, and `bound_loops` makes that so in a user's. A
    // trusted one's indices and divisors come from shapes that the host has checked, and never from data.
    unsafe { device.create_shader_module_trusted(descriptor, checks) }
}
