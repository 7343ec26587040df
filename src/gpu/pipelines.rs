//! Compiled kernels, and their bind groups.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::sync::{Arc, OnceLock, Weak};
use std::task::Poll;

use super::context::Context;
use super::holders::DeviceUser;
use crate::kernel::{Access, Program, compiler_thread};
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
    pub(super) groups: Vec<wgpu::BindGroup>,
}

/// Set by the thread that compiles.
type Slot = Arc<OnceLock<Result<Compiled>>>;

#[derive(Default)]
pub(super) struct Pipelines(HashMap<u64, (Weak<Program>, Slot)>);

impl Pipelines {
    /// Compiles on a thread of its own, which calls `wake` at the end.
    pub fn compile(
        &mut self,
        context: &Context,
        program: &Arc<Program>,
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
            move || {
                let context = &holder.context;
                let build =
                    std::panic::AssertUnwindSafe(|| context.scoped(|| build(&context.device, &program)));
                let built =
                    std::panic::catch_unwind(build).unwrap_or_else(|_| Err(Error::internal("it panicked")));
                let _ = slot.set(built.map_err(|error| match error.kind() {
                    ErrorKind::Internal => refusal(&program, error.message()),
                    _ => error,
                }));
                drop((slot, holder));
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
        spans: &[Span<wgpu::Buffer>],
        hidden: [Span<wgpu::Buffer>; 2],
    ) -> Result<Bound> {
        let Some(Ok(compiled)) = self.0.get(&program.id).and_then(|(_, slot)| slot.get()) else {
            return Err(Error::internal(format!("kernel {} is not compiled", program.name)));
        };
        let group = |(index, layout): (usize, &wgpu::BindGroupLayout)| {
            let entries: Vec<_> = slots(program)
                .zip(spans.iter().chain(&hidden))
                .filter(|((group, ..), _)| *group as usize == index)
                .map(|((_, binding, ..), span)| wgpu::BindGroupEntry {
                    binding,
                    resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                        buffer: &span.buffer,
                        offset: span.offset,
                        size: NonZeroU64::new(span.bytes),
                    }),
                })
                .collect();
            context.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            })
        };
        let groups = context.scoped(|| compiled.layouts.iter().enumerate().map(group).collect())?;
        Ok(Bound { pipeline: compiled.pipeline.clone(), groups })
    }
}

/// Why a pipeline could not be made, from wgpu's `report`.
fn refusal(program: &Program, report: &str) -> Error {
    #[cfg(windows)]
    if let Some(error) = crate::kernel::explain_hlsl_error(program, report) {
        log::debug!("{report}");
        return error;
    }
    Error::new(ErrorKind::Kernel, report)
        .about(format_args!("the driver's compiler refused kernel {}", program.name))
}

/// The group, binding and access of each variable and then of the window and the proof, and whether its
/// offset is dynamic.
fn slots(program: &Program) -> impl Iterator<Item = (u32, u32, Access, bool)> {
    let [window, proof] = program.hidden;
    let variables =
        program.variables.iter().map(|variable| (variable.group, variable.binding, variable.access, false));
    variables.chain([(0, window, program.window_access, true), (0, proof, Access::ReadWrite, false)])
}

fn layout(device: &wgpu::Device, program: &Program, index: u32) -> wgpu::BindGroupLayout {
    let entry = |(_, binding, access, has_dynamic_offset)| {
        let ty = match access {
            Access::Uniform => wgpu::BufferBindingType::Uniform,
            _ => wgpu::BufferBindingType::Storage { read_only: access == Access::Read },
        };
        let ty = wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None };
        wgpu::BindGroupLayoutEntry { binding, visibility: wgpu::ShaderStages::COMPUTE, ty, count: None }
    };
    let entries: Vec<_> = slots(program).filter(|&(group, ..)| group == index).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

fn build(device: &wgpu::Device, program: &Program) -> Compiled {
    let label = Some(program.name.as_str());
    let source = wgpu::ShaderSource::Naga(std::borrow::Cow::Owned(program.module.clone()));
    let module = shader(device, wgpu::ShaderModuleDescriptor { label, source }, program);
    let last_group = slots(program).map(|(group, ..)| group).max().unwrap_or(0);
    let layouts: Vec<_> = (0..=last_group).map(|index| layout(device, program, index)).collect();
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
        cache: None,
    });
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
