//! Textures and samplers give the same bits as in plain wgpu.

use gpuslice::{
    AddressMode, CompareFunction, Engine, FilterMode, SamplerDescriptor, TextureDescriptor, TextureDimension,
};
use wgpu::util::DeviceExt;
use wgpu::{TextureFormat as Format, TextureViewDimension as View};

use crate::common::raw::Raw;
use crate::common::{engine, kernel, kernel_text};

/// A format, how the shader sees it, a size and a number of mip levels.
#[derive(Clone, Copy)]
struct Shape(Format, View, [u32; 3], u32);

impl Shape {
    fn ours(self) -> TextureDescriptor {
        let Self(format, view, [width, height, depth], levels) = self;
        let mut own = TextureDescriptor::d2(format!("{format:?}").parse().unwrap(), width, height)
            .layers(depth)
            .mip_levels(levels);
        own.dimension = match view {
            View::D1 => TextureDimension::D1,
            View::D3 => TextureDimension::D3,
            _ => TextureDimension::D2,
        };
        own
    }

    /// Random bytes, of which none makes a float very large.
    fn texels(self) -> Vec<u8> {
        let (mut rng, mask) =
            (fastrand::Rng::with_seed(7), if format!("{:?}", self.0).contains("loat") { 0x3f } else { 0xff });
        (0..self.ours().bytes()).map(|_| rng.u8(..) & mask).collect()
    }

    fn theirs(self, raw: &Raw, usage: wgpu::TextureUsages) -> wgpu::TextureView {
        let Self(format, view, [width, height, depth_or_array_layers], mip_level_count) = self;
        let descriptor = wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width, height, depth_or_array_layers },
            mip_level_count,
            sample_count: 1,
            dimension: view.compatible_texture_dimension(),
            format,
            usage,
            view_formats: &[],
        };
        let texture = raw.device.create_texture_with_data(
            &raw.queue,
            &descriptor,
            wgpu::util::TextureDataOrder::MipMajor,
            &self.texels(),
        );
        texture.create_view(&wgpu::TextureViewDescriptor { dimension: Some(view), ..Default::default() })
    }
}

/// Runs an entry point of `textures.wgsl` both ways, with each kind of sampler if it has one. Returns the suspensions.
#[track_caller]
fn compare(engine: &Engine, raw: &Raw, entry: &str, [read, written]: [Option<Shape>; 2]) -> u64 {
    let (kernel, grid) = (kernel("textures"), if entry == "mirror_tiles" { [3, 2, 1] } else { [7, 1, 1] });
    let bindings = kernel.check(Some(entry)).unwrap().bindings;
    let sampler = bindings.iter().find(|own| own.binding == 1).map(|own| own.name == "compared");
    let samplers = [
        (
            FilterMode::Linear,
            wgpu::FilterMode::Linear,
            wgpu::MipmapFilterMode::Linear,
            AddressMode::Repeat,
            wgpu::AddressMode::Repeat,
        ),
        (
            FilterMode::Linear,
            wgpu::FilterMode::Linear,
            wgpu::MipmapFilterMode::Linear,
            AddressMode::ClampToEdge,
            wgpu::AddressMode::ClampToEdge,
        ),
        (
            FilterMode::Nearest,
            wgpu::FilterMode::Nearest,
            wgpu::MipmapFilterMode::Nearest,
            AddressMode::MirrorRepeat,
            wgpu::AddressMode::MirrorRepeat,
        ),
    ];
    let mut suspensions = 0;
    for &(filter, their_filter, mipmap_filter, mode, their_mode) in &samplers[..sampler.map_or(1, |_| 3)] {
        let mut chain = engine.chain().output::<[f32; 4]>("result", 56);
        let result = raw.upload(&[[0_f32; 4]; 56]);
        let whole =
            wgpu::BufferBinding { buffer: &result, offset: 0, size: wgpu::BufferSize::new(result.size()) };
        let mut resources = vec![(0, wgpu::BindingResource::Buffer(whole))];

        let their_sampler = raw.device.create_sampler(&wgpu::SamplerDescriptor {
            address_mode_u: their_mode,
            address_mode_v: their_mode,
            address_mode_w: their_mode,
            mag_filter: their_filter,
            min_filter: their_filter,
            mipmap_filter,
            compare: (sampler == Some(true)).then_some(wgpu::CompareFunction::LessEqual),
            ..Default::default()
        });
        if let Some(compares) = sampler {
            let own = SamplerDescriptor::new(filter).address_mode(mode);
            chain =
                chain.sampler("0:1", if compares { own.compare(CompareFunction::LessEqual) } else { own });
            resources.push((1, wgpu::BindingResource::Sampler(&their_sampler)));
        }
        let source = read.map(|shape| shape.theirs(raw, wgpu::TextureUsages::TEXTURE_BINDING));
        let target = written.map(|shape| {
            shape.theirs(raw, wgpu::TextureUsages::STORAGE_BINDING | wgpu::TextureUsages::COPY_SRC)
        });
        for (binding, view) in [(2, &source), (3, &target)] {
            resources.extend(view.as_ref().map(|view| (binding, wgpu::BindingResource::TextureView(view))));
        }
        chain = read
            .into_iter()
            .fold(chain, |chain, shape| chain.input_texture("0:2", shape.ours(), shape.texels()));
        chain = written
            .into_iter()
            .fold(chain, |chain, shape| chain.in_out_texture("0:3", shape.ours(), shape.texels()));

        raw.run(&[&raw.prepare_with(&kernel_text("textures"), entry, vec![resources], grid)], 1).unwrap();
        let job =
            chain.stage(kernel.workgroups(grid.map(|side| side as usize)).entry(entry)).spawn().unwrap();
        let control = job.control();
        let (mut outputs, about) =
            (job.wait().unwrap(), format!("{entry}, {filter:?}, {mode:?}, {:?}", read.map(|shape| shape.0)));
        let ours: Vec<u32> = bytemuck::pod_collect_to_vec(&outputs.take::<[f32; 4]>("result").unwrap());
        assert_eq!(ours, raw.download::<u32>(&result).unwrap(), "{about}");
        match target.zip(written) {
            Some((view, shape)) => {
                let ours = outputs.take::<u8>("0:3").unwrap();
                assert!(
                    ours == raw.download_texture(view.texture()).unwrap() && ours != shape.texels(),
                    "{about}"
                );
            }
            None => assert!(ours.iter().any(|&word| word != 0), "{about}"),
        }
        suspensions += control.report().suspensions;
    }
    suspensions
}

fn compare_each(cases: &[(&str, Option<Shape>, Option<Shape>)]) {
    let raw = Raw::open(engine().device()).unwrap();
    cases.iter().for_each(|&(entry, read, written)| _ = compare(engine(), &raw, entry, [read, written]));
}

#[test]
fn pictures_are_sampled_alike_in_each_kind_of_format() {
    let raw = Raw::open(engine().device()).unwrap();
    let formats = [
        Format::Rgba8Unorm,
        Format::Rgba8UnormSrgb,
        Format::Bgra8Unorm,
        Format::R8Unorm,
        Format::Rg8Snorm,
        Format::Rgba16Float,
        Format::Rgb10a2Unorm,
        Format::Rg11b10Ufloat,
        // Wine does not have this one.
        if cfg!(windows) { Format::Rg16Float } else { Format::Rgb9e5Ufloat },
        Format::Rg16Unorm,
        Format::Bc1RgbaUnorm,
        Format::Bc7RgbaUnormSrgb,
        Format::Etc2Rgb8Unorm,
    ];
    for format in
        formats.into_iter().filter(|format| raw.device.features().contains(format.required_features()))
    {
        compare(engine(), &raw, "sample_2d", [Some(Shape(format, View::D2, [68, 20, 1], 4)), None]);
    }
}

#[test]
fn arrays_and_volumes_are_read_and_written_alike() {
    compare_each(&[
        ("sample_layers", Some(Shape(Format::Rgba8Unorm, View::D2Array, [9, 7, 3], 2)), None),
        (
            "sample_volume",
            Some(Shape(Format::Rg8Unorm, View::D3, [9, 7, 5], 3)),
            Some(Shape(Format::Rgba16Float, View::D3, [5, 3, 4], 1)),
        ),
        (
            "load_integers",
            Some(Shape(Format::Rg16Uint, View::D2, [8, 7, 1], 1)),
            Some(Shape(Format::Rgba32Float, View::D2Array, [4, 4, 4], 1)),
        ),
        (
            "mirror_tiles",
            Some(Shape(Format::Rgba8Unorm, View::D2, [24, 16, 1], 1)),
            Some(Shape(Format::Rgba8Unorm, View::D2, [24, 16, 1], 1)),
        ),
    ]);
}

#[test]
fn lines_are_read_and_written_alike() {
    compare_each(&[(
        "load_line",
        Some(Shape(Format::R32Float, View::D1, [70, 1, 1], 1)),
        Some(Shape(Format::R32Sint, View::D1, [56, 1, 1], 1)),
    )]);
}

#[test]
fn cubes_are_sampled_alike() {
    compare_each(&[
        ("sample_cube", Some(Shape(Format::Rgba8Unorm, View::Cube, [8, 8, 6], 2)), None),
        ("sample_cubes", Some(Shape(Format::Rgba16Float, View::CubeArray, [5, 5, 12], 1)), None),
    ]);
}

#[test]
fn depths_are_compared_alike() {
    compare_each(&[
        ("compare_depth", Some(Shape(Format::Depth16Unorm, View::D2, [13, 9, 1], 1)), None),
        ("compare_cascades", Some(Shape(Format::Depth16Unorm, View::D2Array, [13, 9, 3], 2)), None),
    ]);
}

#[test]
fn suspended_loops_read_and_write_alike() {
    let engine = Engine::builder().fuel(200).build().unwrap();
    let raw = Raw::open(engine.device()).unwrap();
    let photo = Shape(Format::Rgba8Unorm, View::D2, [33, 17, 1], 3);
    assert!(compare(&engine, &raw, "sample_in_a_long_loop", [Some(photo), None]) > 50);

    // Under Wine, plain wgpu moves this kernel's first load past its stores. So the host gives the right values.
    let cells: Vec<u32> = (0..24 * 16).map(|at| 77 * at + 5).collect();
    let chain = engine.chain().output::<[f32; 4]>("result", 56).in_out_texture(
        "0:3",
        Shape(Format::R32Uint, View::D2, [24, 16, 1], 1).ours(),
        cells.clone(),
    );
    let job = chain.stage(kernel("textures").workgroups([3, 2]).entry("update_cells")).spawn().unwrap();
    let (control, updated) = (job.control(), job.wait().unwrap().take::<u32>("0:3").unwrap());
    let update = |&first: &u32| {
        first ^ (0..56).fold(first, |cell, turn| cell.wrapping_mul(747_796_405).wrapping_add(turn))
    };
    assert!(cells.iter().map(update).eq(updated) && control.report().suspensions > 20);
}
