//! wgpu as a program would use it without gpuslice: one pass, one submission, and a wait.

use bytemuck::Pod;
use wgpu::util::DeviceExt;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub struct Raw {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
}

pub struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    groups: Vec<wgpu::BindGroup>,
    grid: [u32; 3],
}

impl Raw {
    /// Opens the adapter that an engine has.
    pub fn open(like: &gpuslice::DeviceInfo) -> Outcome<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // On DX12 a debug build's flags turn off optimisation, which changes how floats are rounded.
        descriptor.flags = wgpu::InstanceFlags::empty();
        let instance = wgpu::Instance::new(descriptor.with_env());
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all()));
        let adapter =
            adapters.iter().find(|adapter| adapter.get_info().name == like.name).ok_or("no such adapter")?;
        let descriptor = wgpu::DeviceDescriptor {
            required_limits: adapter.limits(),
            required_features: adapter.features()
                - wgpu::Features::all_experimental_mask()
                - wgpu::Features::MAPPABLE_PRIMARY_BUFFERS,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))?;
        Ok(Self { device, queue })
    }

    pub fn upload<T: Pod>(&self, values: &[T]) -> wgpu::Buffer {
        let usage = wgpu::BufferUsages::STORAGE
            | wgpu::BufferUsages::UNIFORM
            | wgpu::BufferUsages::COPY_SRC
            | wgpu::BufferUsages::COPY_DST;
        self.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents: bytemuck::cast_slice(values),
            usage,
        })
    }

    /// `groups` holds each bind group's buffers, for bindings 0, 1 and so on.
    pub fn prepare(&self, wgsl: &str, entry: &str, groups: &[&[&wgpu::Buffer]], grid: [u32; 3]) -> Dispatch {
        // Without a size, `arrayLength` on DX12 counts the padding of a buffer that can also be a uniform.
        let whole = |buffer| {
            wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: 0,
                size: wgpu::BufferSize::new(buffer.size()),
            })
        };
        let groups = groups.iter().map(|buffers| (0..).zip(buffers.iter().copied().map(whole)).collect());
        self.prepare_with(wgsl, entry, groups.collect(), grid)
    }

    pub fn prepare_with(
        &self,
        wgsl: &str,
        entry: &str,
        groups: Vec<Vec<(u32, wgpu::BindingResource)>>,
        grid: [u32; 3],
    ) -> Dispatch {
        let source = wgpu::ShaderSource::Wgsl(wgsl.into());
        let module = self.device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let pipeline = self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module: &module,
            entry_point: Some(entry),
            compilation_options: Default::default(),
            cache: None,
        });
        let group = |(index, resources): (u32, Vec<_>)| {
            let entries: Vec<_> = resources
                .into_iter()
                .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource })
                .collect();
            let layout = pipeline.get_bind_group_layout(index);
            self.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout: &layout,
                entries: &entries,
            })
        };
        Dispatch { groups: (0..).zip(groups).map(group).collect(), pipeline, grid }
    }

    /// Runs the dispatches in turn, `times` over. State that does not change is set once.
    pub fn run(&self, dispatches: &[&Dispatch], times: usize) -> Outcome {
        let mut encoder = self.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (turn, dispatch) in dispatches.iter().cycle().take(dispatches.len() * times).enumerate() {
            if turn == 0 || dispatches.len() > 1 {
                pass.set_pipeline(&dispatch.pipeline);
                (0..).zip(&dispatch.groups).for_each(|(index, group)| pass.set_bind_group(index, group, &[]));
            }
            pass.dispatch_workgroups(dispatch.grid[0], dispatch.grid[1], dispatch.grid[2]);
        }
        drop(pass);
        self.finish(encoder)
    }

    pub fn download<T: Pod>(&self, buffer: &wgpu::Buffer) -> Outcome<Vec<T>> {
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

    /// The texels of a texture's first mip level, without padding.
    pub fn download_texture(&self, texture: &wgpu::Texture) -> Outcome<Vec<u8>> {
        let (size, row) =
            (texture.size(), texture.width() * texture.format().block_copy_size(None).ok_or("no size")?);
        let pitch = row.next_multiple_of(256);
        let usage = wgpu::BufferUsages::COPY_SRC | wgpu::BufferUsages::COPY_DST;
        let bytes = (pitch * size.height * size.depth_or_array_layers).into();
        let buffer = &self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: bytes,
            usage,
            mapped_at_creation: false,
        });
        let layout = wgpu::TexelCopyBufferLayout {
            offset: 0,
            bytes_per_row: Some(pitch),
            rows_per_image: Some(size.height),
        };
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_texture_to_buffer(
            texture.as_image_copy(),
            wgpu::TexelCopyBufferInfo { buffer, layout },
            size,
        );
        self.finish(encoder)?;
        Ok(self
            .download::<u8>(buffer)?
            .chunks(pitch as usize)
            .flat_map(|padded| padded[..row as usize].to_vec())
            .collect())
    }

    fn finish(&self, encoder: wgpu::CommandEncoder) -> Outcome {
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(())
    }
}
