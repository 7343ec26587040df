//! wgpu as a program would use it without gpuslice: one pass, one submission, and a wait.

use wgpu::util::DeviceExt;

use super::Outcome;

pub struct Raw {
    device: wgpu::Device,
    queue: wgpu::Queue,
}

pub struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    group: wgpu::BindGroup,
    grid: [u32; 3],
}

impl Raw {
    /// Opens the adapter that an engine has.
    pub fn open(like: &gpuslice::DeviceInfo) -> Outcome<Self> {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        let adapter =
            adapters.iter().find(|adapter| adapter.get_info().name == like.name).ok_or("no such adapter")?;
        let descriptor = wgpu::DeviceDescriptor { required_limits: adapter.limits(), ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        Ok(Self { device, queue })
    }

    pub fn upload(&self, values: &[f32]) -> wgpu::Buffer {
        let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC;
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    }

    /// `buffers` are bindings 0, 1 and so on of group 0.
    pub fn prepare(&self, wgsl: &str, buffers: &[&wgpu::Buffer], grid: [u32; 3]) -> Dispatch {
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let module = self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let entry = |(binding, buffer): (u32, &&wgpu::Buffer)| (binding, (*buffer).clone());
        let buffers: Vec<_> = (0..).zip(buffers).map(entry).collect();
        let entries: Vec<_> = buffers
            .iter()
            .map(|(binding, buffer)| wgpu::BindGroupEntry {
                binding: *binding,
                resource: buffer.as_entire_binding(),
            })
            .collect();
        let layout = pipeline.get_bind_group_layout(0);
        let group = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        Dispatch { pipeline, group, grid }
    }

    /// Runs the dispatches in turn, `times` over. State that does not change is set once.
    pub fn run(&self, dispatches: &[&Dispatch], times: usize) -> Outcome {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (turn, dispatch) in dispatches.iter().cycle().take(dispatches.len() * times).enumerate() {
            if turn == 0 || dispatches.len() > 1 {
                pass.set_pipeline(&dispatch.pipeline);
                pass.set_bind_group(0, &dispatch.group, &[]);
            }
            pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
        }
        drop(pass);
        self.finish(encoder)
    }

    pub fn download(&self, buffer: &wgpu::Buffer) -> Outcome<Vec<f32>> {
        let (size, usage) = (buffer.size(), wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST);
        let staging = self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        });
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &staging, 0, size);
        encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., drop);
        self.finish(encoder)?;
        Ok(bytemuck::cast_slice(&staging.get_mapped_range(..)?).to_vec())
    }

    fn finish(&self, encoder: wgpu::CommandEncoder) -> Outcome {
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }
}
