//! An application's own textures, views, samplers and bind groups.
#![cfg(feature = "wgpu30")]

use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
use gpuslice::{Engine, ErrorKind, Fault, Kernel};
use wgpu::TextureUsages as Usage;
use wgpu::util::DeviceExt;

use crate::common::assert_refused;
use crate::common::raw::Raw;

/// With WebGPU's default limits, and no optional feature.
fn open() -> (Embedded, Raw) {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    let gpu =
        Embedded::new(Engine::builder().fuel(100), AppDevice::new(&instance, &adapter, &device, &queue))
            .unwrap();
    (gpu, Raw { device, queue })
}

fn texture(app: &Raw, texels: &[f32], usage: Usage) -> wgpu::Texture {
    let descriptor = wgpu::TextureDescriptor {
        label: Some("canvas"),
        size: wgpu::Extent3d { width: 2, height: 1, depth_or_array_layers: texels.len() as u32 / 2 },
        mip_level_count: 1,
        sample_count: 1,
        dimension: wgpu::TextureDimension::D2,
        format: wgpu::TextureFormat::R32Float,
        usage,
        view_formats: &[],
    };
    app.device.create_texture_with_data(
        &app.queue,
        &descriptor,
        Default::default(),
        bytemuck::cast_slice(texels),
    )
}

#[test]
fn textures_views_and_samplers_are_bound_in_place() {
    let (gpu, app) = open();
    let wgsl = "@group(0) @binding(0) var source: texture_2d<f32>;
        @group(0) @binding(1) var how: sampler;
        @group(0) @binding(2) var canvas: texture_storage_2d<r32float, write>;
        @compute @workgroup_size(2) fn main(@builtin(local_invocation_index) i: u32) {
            textureStore(canvas, vec2(i, 0), textureSampleLevel(source, how, vec2(0.75 + f32(i) / 2, 0.5), 0));
        }";
    let kernel = Kernel::new("k.wgsl", wgsl).unwrap();
    let source = texture(&app, &[1.0, 2.0, 3.0, 4.0], Usage::TEXTURE_BINDING);
    let view = source.create_view(&wgpu::TextureViewDescriptor {
        dimension: Some(wgpu::TextureViewDimension::D2),
        base_array_layer: 1,
        ..Default::default()
    });
    let sampler = app.device.create_sampler(&wgpu::SamplerDescriptor {
        address_mode_u: wgpu::AddressMode::Repeat,
        ..Default::default()
    });
    let run = |canvas: &wgpu::Texture| {
        let chain = gpu
            .engine()
            .chain()
            .texture("source", &gpu.texture_view(&view)?)
            .texture("canvas", &gpu.texture(canvas)?);
        chain.sampler("how", gpu.sampler(&sampler)?).stage(kernel.count([2])).run()
    };
    let canvas = texture(&app, &[0.0; 2], Usage::STORAGE_BINDING | Usage::COPY_SRC);
    run(&canvas).unwrap();
    assert_eq!(app.download_texture(&canvas).unwrap(), bytemuck::cast_slice::<f32, u8>(&[4.0, 3.0]));
    assert_eq!(gpu.engine().download_texture::<f32>(&gpu.texture(&canvas).unwrap()).unwrap(), [4.0, 3.0]);

    assert_refused(gpu.engine().download_texture::<f32>(&gpu.texture(&source).unwrap()), "cannot be read");
    assert_refused(run(&texture(&app, &[0.0; 2], Usage::TEXTURE_BINDING)), "STORAGE_BINDING");
    gpu.engine().inject(Fault::CutSlice, 0);
    assert_eq!(run(&canvas).unwrap_err().kind(), ErrorKind::ContentsLost);
    canvas.destroy();
    assert_refused(run(&canvas), "texture `canvas` has been destroyed");
}

#[test]
fn a_pass_keeps_its_own_bind_groups_and_layouts() {
    let (gpu, app) = open();
    let wgsl = "@group(0) @binding(0) var<uniform> turns: u32;
        @group(0) @binding(1) var<storage, read_write> sums: array<u32>;
        @group(1) @binding(0) var<storage, read> steps_of: array<u32>;
        @compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {
            for (var turn = 0u; turn < turns; turn++) { sums[id.x] += steps_of[id.x % 4]; }
        }";
    let kernel = Kernel::new("k.wgsl", wgsl).unwrap();
    let (turns, sums) = (app.upload(&(0..128).collect::<Vec<u32>>()), app.upload(&[0_u32; 8]));
    let group_for = |visibility| {
        let entry = |binding, ty, has_dynamic_offset| wgpu::BindGroupLayoutEntry {
            binding,
            visibility,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset, min_binding_size: None },
            count: None,
        };
        let entries = [
            entry(0, wgpu::BufferBindingType::Uniform, true),
            entry(1, wgpu::BufferBindingType::Storage { read_only: false }, false),
        ];
        let layout = &app
            .device
            .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
        let entries = [(0, &turns, 4), (1, &sums, 32)].map(|(binding, buffer, size)| wgpu::BindGroupEntry {
            binding,
            resource: wgpu::BindingResource::Buffer(wgpu::BufferBinding {
                buffer,
                offset: 0,
                size: wgpu::BufferSize::new(size),
            }),
        });
        gpu.bind_group(
            layout,
            &app.device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: None,
                layout,
                entries: &entries,
            }),
        )
        .unwrap()
    };
    let group = group_for(wgpu::ShaderStages::COMPUTE);
    let chain = |group, count, offsets: &[u32]| {
        gpu.engine()
            .chain()
            .input("steps_of", vec![1_u32, 2, 3, 4])
            .stage(kernel.count([count]).bind_group(0, group, offsets))
    };
    let jobs = [(); 3].map(|()| chain(&group, 8, &[256]).spawn().unwrap());
    // Nothing but the order of jobs makes this wait for those.
    let reader = Kernel::new("copy.wgsl", "@group(0) @binding(0) var<storage> x: array<u32, 8>; @group(0) @binding(1) var<storage, read_write> y: array<u32, 8>;
        @compute @workgroup_size(1) fn main() { y = x; }").unwrap();
    let copy = gpu
        .engine()
        .chain()
        .input("x", gpu.buffer::<u32>(&sums).unwrap())
        .output::<u32>("y", 8)
        .stage(reader.count([1]));
    assert_eq!(
        copy.run().unwrap().take::<u32>("y").unwrap(),
        [1, 2, 3, 4, 1, 2, 3, 4].map(|step| 3 * 64 * step)
    );
    assert!(jobs.iter().all(|job| job.report().suspensions > 0));

    assert_eq!(chain(&group, 9, &[256]).run().unwrap_err().kind(), ErrorKind::OutOfBounds);
    assert_refused(chain(&group, 8, &[]).run(), "dynamic offset");
    assert_refused(chain(&group, 8, &[256]).output::<u32>("sums", 8).run(), "bind group 0 already binds it");
    let hidden = group_for(wgpu::ShaderStages::FRAGMENT);
    assert_refused(chain(&hidden, 8, &[0]).run(), "does not fit the application's layouts");
    gpu.engine().inject(Fault::CutSlice, 0);
    assert_eq!(chain(&group, 8, &[256]).run().unwrap_err().kind(), ErrorKind::ContentsLost);
}

#[test]
fn the_padding_of_a_buffer_changes_no_result() -> gpuslice::Result<()> {
    let (gpu, app) = open();
    let raw = |values: &[f32]| {
        let padded: Vec<_> =
            values.iter().copied().chain([f32::NAN; 3]).take(values.len().next_multiple_of(4)).collect();
        let contents = bytemuck::cast_slice(&padded);
        app.device.create_buffer_init(&wgpu::util::BufferInitDescriptor {
            label: None,
            contents,
            usage: Embedded::USAGE,
        })
    };
    let own = |values: &[f32]| gpu.padded_buffer::<f32>(&raw(values), values.len()).unwrap();
    let (engine, values) = (gpu.engine(), [9.0, 1.0, 8.0, 2.0, 7.0, 3.0, 6.0, 4.0, 5.0]);
    let (x, one, three, nine) = (own(&values), own(&[0.0]), own(&[1.0; 3]), own(&[0.0; 9]));

    engine.sum(&x).run_on_device(&one)?;
    assert_eq!(engine.download(&one)?, [45.0]);
    assert_eq!((engine.max(&x).run()?, engine.dot(&x, &x).run()?), (9.0, 285.0));
    assert_eq!(engine.scan(&x).run()?[8], 45.0);
    engine.sort(&x).run_on_device(&nine)?;
    assert!(engine.download(&nine)?.into_iter().eq((1..10).map(|at| at as f32)));

    let a = gpuslice::MatrixView::new(&x, 3, 3)?;
    assert_eq!(engine.matmul(a.clone(), a).run()?.into_values()[6..], [92.0, 54.0, 85.0]);
    let row = gpuslice::SparseMatrix::from_triplets([1, 3], &[(0, 0, 2.0), (0, 2, 3.0)])?;
    assert_eq!(engine.spmv(&row, &three).run()?, [5.0]);
    let points = gpuslice::Descriptors::new(x.clone(), 3)?;
    assert!(engine.nearest(&points, &points).run()?.iter().map(|found| found.train).eq(0..3));

    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<f32>;
        @compute @workgroup_size(1) fn main() { x[0] = f32(arrayLength(&x)); }";
    engine.chain().input("x", &x).stage(Kernel::new("k", wgsl)?.count([1])).run()?;
    assert_eq!(engine.download(&x)?[..2], [9.0, 1.0]);
    assert_refused(gpu.padded_buffer::<f32>(&raw(&values), 4), "48 bytes, but 4 elements of 4 bytes need 16");
    Ok(())
}
