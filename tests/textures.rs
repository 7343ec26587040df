//! Textures in chains and on the device: transfers, edges, views, partial results, checkpoints and mistakes.

use std::time::Duration;

use gpuslice::TextureFormat::{
    Depth16Unorm, Depth24Plus, Depth32Float, R8Unorm, R32Float, R32Uint, Rgba8Unorm, Rgba32Float,
};
use gpuslice::{
    CompareFunction, Engine, ErrorKind, Fault, FilterMode, Kernel, OutOfBounds, SamplerDescriptor,
    TextureDescriptor, TextureFormat,
};

use crate::common::{assert_refused, cramped, engine, kernel, words};

/// A kernel with `y`, an array of `vec4f`, whose body knows its invocation as `i`.
fn reader(declarations: &str, body: &str) -> Kernel {
    let wgsl = format!(
        "{declarations} @group(1) @binding(0) var<storage, read_write> y: array<vec4f>;
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {{ let i = id.x; _ = y[0]; {body} }}"
    );
    Kernel::new("k.wgsl", &wgsl).unwrap()
}

fn bytes(len: u64) -> Vec<u8> {
    bytemuck::cast_slice(&words(len.div_ceil(4) as usize))[..len as usize].into()
}

pub fn check_round_trips(engine: &Engine) {
    for descriptor in [
        TextureDescriptor::d1(Rgba32Float, 1000),
        TextureDescriptor::d2(R8Unorm, 1, 1),
        TextureDescriptor::d2(R8Unorm, 1001, 703).mip_levels(10),
        TextureDescriptor::d2(Rgba8Unorm, 512, 300),
        TextureDescriptor::d2(TextureFormat::Rgba32Uint, 333, 41).layers(5).mip_levels(2),
        TextureDescriptor::d3(TextureFormat::Rg8Uint, 37, 41, 43).mip_levels(3),
        TextureDescriptor::d2(Depth16Unorm, 301, 100).layers(3).mip_levels(2),
    ] {
        let texels = bytes(descriptor.bytes());
        let texture = engine.create_texture(descriptor).unwrap();
        assert!(engine.download_texture::<u8>(&texture).unwrap() == vec![0; texels.len()], "{descriptor}");
        engine.write_texture(&texture, &texels).unwrap();
        assert!(engine.download_texture::<u8>(&texture).unwrap() == texels, "{descriptor}");
    }
}

#[test]
fn texels_come_back_as_they_went_in_slices_of_any_size() {
    [engine(), cramped()].into_iter().for_each(check_round_trips);
}

#[test]
fn past_the_edge_a_load_gives_zero_and_a_store_is_dropped() {
    let texels: Vec<_> = (1..=2 * (4 * 4 + 2 * 2)).map(|at| at as f32).collect();
    let descriptor = TextureDescriptor::d2(R32Float, 4, 4).layers(2).mip_levels(2);
    let loads = reader(
        "@group(0) @binding(0) var t: texture_2d_array<f32>;",
        "let at = array(vec4(3, 3, 1, 0), vec4(1, 1, 1, 1), vec4(4, 0, 0, 0), vec4(0, -1, 0, 0), vec4(0, 0, 2, 0), vec4(0, 0, 0, 2), vec4(2, 0, 0, 1), vec4(0, 0, 0, -1))[i];
        y[i] = textureLoad(t, at.xy, at.z, at.w);",
    );
    let chain = engine().chain().input_texture("t", descriptor, texels).output::<[f32; 4]>("y", 8);
    let loaded = chain.stage(loads.count([8])).run().unwrap().take::<[f32; 4]>("y").unwrap();
    assert_eq!(loaded[..2], [[32.0, 0.0, 0.0, 1.0], [40.0, 0.0, 0.0, 1.0]]);
    assert_eq!(loaded[2..], [[0.0; 4]; 6]);

    // What a dropped store would have written is not used, so reading it past the end of `x` is no error either.
    let stores = reader(
        "@group(0) @binding(0) var t: texture_storage_2d<r32uint, write>; @group(0) @binding(1) var<storage> x: array<u32>;",
        "textureStore(t, vec2(i32(i) - 2, 0), vec4(x[i - 2])); textureStore(t, vec2(0, 1 + i), vec4(9u));",
    );
    let run = |x: Vec<u32>| {
        let chain =
            engine().chain().output_texture::<u32>("t", TextureDescriptor::d2(R32Uint, 3, 1)).input("x", x);
        chain.scratch::<[f32; 4]>("y", 1).stage(stores.count([8])).run()?.take::<u32>("t")
    };
    assert_eq!(run(vec![5, 6, 7]).unwrap(), [5, 6, 7]);
    assert_eq!(run(vec![5, 6]).unwrap_err().kind(), ErrorKind::OutOfBounds);

    let layers = reader(
        "@group(0) @binding(0) var t: texture_storage_2d_array<r32uint, write>;",
        "textureStore(t, vec2(0), i32(i) - 2, vec4(i));",
    );
    let chain = engine()
        .chain()
        .output_texture::<u32>("t", TextureDescriptor::d2(R32Uint, 1, 1).layers(3))
        .scratch::<[f32; 4]>("y", 1);
    assert_eq!(chain.stage(layers.count([8])).run().unwrap().take::<u32>("t").unwrap(), [2, 3, 4]);
}

#[test]
fn depth_textures_hold_the_depths_that_they_are_given() {
    let loads = reader(
        "@group(0) @binding(0) var t: texture_depth_2d;",
        "y[i].x = textureLoad(t, vec2(i % 300, i / 300), 0);",
    );
    let depths: Vec<_> = words(300 * 200).iter().map(|&word| (word >> 8) as f32 / (1 << 24) as f32).collect();
    for (format, error) in [(Depth32Float, 0.0), (Depth24Plus, 2e-7)] {
        let chain = cramped().chain().input_texture("t", TextureDescriptor::d2(format, 300, 200), &depths);
        let loaded = chain
            .output::<[f32; 4]>("y", 60_000)
            .stage(loads.count([60_000]))
            .run()
            .unwrap()
            .take::<[f32; 4]>("y")
            .unwrap();
        assert!(loaded.iter().zip(&depths).all(|(got, wanted)| (got[0] - wanted).abs() <= error), "{format}");
    }
    assert_refused(
        engine().upload_texture(TextureDescriptor::d2(Depth32Float, 1, 1), &[1.5_f32]),
        "from 0 to 1",
    );
}

#[test]
fn a_multisampled_texture_holds_each_sample() {
    let loads = reader(
        "@group(0) @binding(0) var t: texture_multisampled_2d<f32>;",
        "y[i] = 255 * textureLoad(t, vec2(i % 3, i / 3 % 2), i / 6);",
    );
    let texels: Vec<_> = (0..24).map(|at| [at, 100 + at, 0, 255_u8]).collect();
    let chain =
        engine().chain().input_texture("t", TextureDescriptor::d2(Rgba8Unorm, 3, 2).samples(4), &texels);
    let loaded = chain
        .output::<[f32; 4]>("y", 25)
        .stage(loads.count([25]))
        .run()
        .unwrap()
        .take::<[f32; 4]>("y")
        .unwrap();
    let loaded: Vec<_> = loaded.iter().map(|texel| texel.map(|value| value.round() as u8)).collect();
    assert_eq!(loaded, [&texels[..], &[[0; 4]]].concat());
}

pub fn check_a_mip_pyramid(engine: &Engine) {
    let halve = Kernel::new(
        "halve.wgsl",
        "@group(0) @binding(0) var fine: texture_2d<f32>;
        @group(0) @binding(1) var nearest: sampler;
        @group(0) @binding(2) var coarse: texture_storage_2d<r32float, write>;
        @compute @workgroup_size(4, 4) fn main(@builtin(global_invocation_id) id: vec3u) {
            let four = textureGather(0, fine, nearest, vec2f(2 * id.xy + 1) / vec2f(textureDimensions(fine)));
            textureStore(coarse, id.xy, vec4(dot(four, vec4(1.0))));
        }",
    )
    .unwrap();
    let descriptor = TextureDescriptor::d2(R32Float, 8, 8).mip_levels(4);
    let texture = engine.upload_texture(descriptor, vec![1.0_f32; 85]).unwrap();
    let level = |at: u32| {
        halve.workgroups([1]).bind_view("fine", "pyramid", at..=at, ..).bind_view(
            "0:2",
            "pyramid",
            at + 1..at + 2,
            ..,
        )
    };
    let chain =
        || engine.chain().texture("pyramid", &texture).sampler("nearest", SamplerDescriptor::default());
    chain().repeat(1, (0..3).map(level)).run().unwrap();
    assert_eq!(
        engine.download_texture::<f32>(&texture).unwrap(),
        [&[1.0; 64][..], &[4.0; 16], &[16.0; 4], &[64.0]].concat()
    );
    assert_refused(chain().stage(level(0).bind("fine", "pyramid")).run(), "the same texture");
    assert_refused(chain().stage(level(3)).run(), "no mip levels 4..5");
}

#[test]
fn a_stage_samples_the_mip_level_that_the_last_has_written() {
    check_a_mip_pyramid(engine());
}

#[cfg(feature = "server")]
#[test]
fn a_server_has_textures_views_and_samplers() {
    let folder = tempfile::tempdir().unwrap();
    let socket = crate::common::server::socket_in(folder.path());
    let _server = gpuslice::Server::builder().socket(&socket).start(engine()).unwrap();
    let engine = Engine::connect(socket).unwrap();
    check_round_trips(&engine);
    check_a_mip_pyramid(&engine);
    check_final_rows(&engine);
    crate::bindings::check_ranges(&engine);
}

fn update(engine: &Engine, [width, height]: [u32; 2], rounds: u64) -> gpuslice::Chain<'static> {
    let stage = kernel("textures").count([width as usize, height as usize]).entry("update_cells");
    let (texels, descriptor) =
        (words((width * height) as usize), TextureDescriptor::d2(R32Uint, width, height));
    engine
        .chain()
        .in_out_texture("cells", descriptor, texels)
        .scratch::<[f32; 4]>("result", 3)
        .repeat(rounds, [stage])
}

fn updated(mut texels: Vec<u32>, rounds: u64) -> Vec<u32> {
    let round = |first: u32| {
        (0..3).fold(first, |cell, turn| cell.wrapping_mul(747_796_405).wrapping_add(turn)) ^ first
    };
    (0..rounds).for_each(|_| texels.iter_mut().for_each(|cell| *cell = round(*cell)));
    texels
}

fn check_final_rows(engine: &Engine) {
    let descriptor = TextureDescriptor::d2(R32Uint, 301, 900);
    let stage = kernel("textures").count([301, 900]).entry("update_cells").final_rows("cells", 301);
    let chain =
        engine.chain().in_out_texture("cells", descriptor, words(301 * 900)).scratch::<[f32; 4]>("result", 3);
    let (job, expected) = (chain.stage(stage).spawn().unwrap(), updated(words(301 * 900), 1));
    assert!(job.partials().flat_map(|part| part.values::<u32>()).eq(expected.iter().copied()));
    assert!(job.wait().unwrap().take::<u32>("cells").unwrap() == expected);
}

#[test]
fn final_rows_of_a_texture_arrive_without_padding() {
    check_final_rows(engine());
}

#[test]
fn a_snapshot_of_a_texture_has_each_texel_after_some_round() {
    let job = update(engine(), [13, 8], 1 << 40).snapshots(Duration::ZERO, &["cells"]).spawn().unwrap();
    let texels = job.partials().next().unwrap().values::<u32>();
    job.cancel();
    assert_eq!(texels.len(), 13 * 8);
    for (start, texel) in words(13 * 8).into_iter().zip(texels) {
        let mut states = std::iter::successors(Some(start), |&cell| Some(updated(vec![cell], 1)[0]));
        assert!(states.by_ref().take(1 << 20).any(|state| state == texel));
    }
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_checkpoint_holds_a_texture_and_knows_its_shape() {
    let folder = tempfile::tempdir().unwrap();
    let start = |engine: &Engine, size| update(engine, size, 400).checkpoint(folder.path()).spawn();
    let error =
        crate::common::app::interrupt(Engine::builder(), 0.1, |engine| start(engine, [99, 80]).unwrap());
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    let job = start(engine(), [99, 80]).unwrap();
    let control = job.control();
    assert!(job.wait().unwrap().take::<u32>("cells").unwrap() == updated(words(99 * 80), 400));
    assert!(control.report().resumed_fraction > 0.1);
}

#[test]
fn a_texture_on_the_device_keeps_its_bits_through_a_loss_unless_it_is_not_durable() {
    let (engine, descriptor) = (Engine::new().unwrap(), TextureDescriptor::d2(R32Uint, 301, 300));
    let [durable, volatile] = [true, false]
        .map(|is| engine.durable_buffers(is).upload_texture(descriptor, words(301 * 300)).unwrap());
    let stage = kernel("textures").count([301, 300]).entry("update_cells");
    for round in 0..6 {
        engine.inject(Fault::DeviceLoss, round % 3);
        engine
            .chain()
            .texture("cells", &durable)
            .scratch::<[f32; 4]>("result", 3)
            .stage(stage.clone())
            .run()
            .unwrap();
    }
    engine.inject(Fault::DeviceLoss, 0);
    assert!(engine.download_texture::<u32>(&durable).unwrap() == updated(words(301 * 300), 6));
    assert_eq!(engine.download_texture::<u32>(&volatile).unwrap_err().kind(), ErrorKind::ContentsLost);
}

#[test]
fn textures_count_against_the_memory_limit() {
    let engine = Engine::builder().memory_limit(4 << 20).build().unwrap();
    let descriptor = TextureDescriptor::d2(R32Uint, 1024, 512);
    let first = engine.create_texture(descriptor).unwrap();
    assert_eq!(engine.create_texture(descriptor).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(update(&engine, [1024, 512], 1).run().unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(first);
    update(&engine, [1024, 512], 1).run().unwrap();
}

#[test]
fn atomics_on_a_texture_count_every_invocation_within_it() {
    let counts = reader(
        "@group(0) @binding(0) var t: texture_storage_2d<r32uint, atomic>;",
        "textureAtomicAdd(t, vec2(i % 4, 0), 1u);",
    );
    assert_eq!(counts.check(None).unwrap().features, ["TEXTURE_ATOMIC"]);
    let chain = engine()
        .chain()
        .output_texture::<u32>("t", TextureDescriptor::d2(R32Uint, 3, 1))
        .scratch::<[f32; 4]>("y", 1);
    assert_eq!(chain.stage(counts.count([4000])).run().unwrap().take::<u32>("t").unwrap(), [1000; 3]);
}

#[test]
#[ignore = "needs binding arrays, which Mesa 22 lacks"]
fn a_binding_array_has_a_texture_for_each_element_and_checks_its_index() {
    for ty in ["binding_array<texture_2d<f32>, 3>", "binding_array<texture_2d<f32>>"] {
        let declarations = format!(
            "enable wgpu_binding_array; @group(0) @binding(0) var all: {ty};
            fn first(t: texture_2d<f32>) -> vec4f {{ return textureLoad(t, vec2(0), 0); }}"
        );
        let (loads, one) = (
            reader(&declarations, "y[i] = textureLoad(all[i], vec2(0), 0);"),
            TextureDescriptor::d2(R32Float, 1, 1),
        );
        let run = |count, policy| {
            let chain =
                engine().chain().input_texture("all", one, &[5_f32]).input_texture("all[2]", one, &[7_f32]);
            let texels = chain
                .output::<[f32; 4]>("y", count)
                .stage(loads.count([count]).out_of_bounds(policy))
                .run()?
                .take::<[f32; 4]>("y");
            texels.map(|texels| texels.iter().map(|texel| texel[0]).collect::<Vec<_>>())
        };
        let passes = engine()
            .chain()
            .scratch_texture("all", one)
            .scratch::<[f32; 4]>("y", 1)
            .stage(reader(&declarations, "y[i] = first(all[i]);").count([1]));
        assert!(passes.run().unwrap_err().message().contains("cannot pass an element of a binding array"));
        assert_eq!(run(3, OutOfBounds::Error).unwrap(), [5.0, 5.0, 7.0]);
        assert_eq!(run(4, OutOfBounds::Ignore).unwrap(), [5.0, 5.0, 7.0, 0.0]);
        assert!(
            run(4, OutOfBounds::Error).unwrap_err().message().contains("read all[3], but all has 3 elements")
        );
    }
}

#[test]
fn steps_that_overwrite_a_texture_are_refused() {
    let sums = reader(
        "@group(0) @binding(0) var t: texture_storage_2d<r32float, read_write>;",
        "var sum = 0.0; for (var at = steps.begin; at < steps.end; at++) { sum += f32(at); } textureStore(t, id.xy, vec4(sum));",
    );
    let chain = engine()
        .chain()
        .scratch_texture("t", TextureDescriptor::d2(R32Float, 1, 1))
        .scratch::<[f32; 4]>("y", 1);
    assert_refused(chain.stage(sums.count([1]).steps(100)).run(), "overwrites `t`");
}

#[test]
fn a_texture_or_a_sampler_that_does_not_fit_is_refused_with_the_cause() {
    let (picture, nearest) = (TextureDescriptor::d2(Rgba8Unorm, 4, 4), SamplerDescriptor::default());
    let run = |entry, texture, sampler| {
        let chain = engine()
            .chain()
            .scratch::<[f32; 4]>("result", 8)
            .scratch_texture("0:2", texture)
            .sampler("0:1", sampler);
        chain.stage(kernel("textures").count([8]).entry(entry)).run()
    };
    for (entry, texture, sampler, cause) in [
        ("sample_2d", TextureDescriptor::d2(R32Uint, 4, 4), nearest, "does not match the variable"),
        ("sample_2d", TextureDescriptor::d3(Rgba8Unorm, 4, 4, 4), nearest, "dimensions differ"),
        ("sample_2d", picture.layers(2), nearest, "takes one layer"),
        ("sample_2d", picture.mip_levels(4), nearest, "1 to 3 mip levels"),
        ("sample_2d", picture.layers(0), nearest, "no texels"),
        (
            "sample_2d",
            TextureDescriptor::d3(Rgba32Float, u32::MAX, u32::MAX, u32::MAX),
            nearest,
            "limit for a side",
        ),
        ("sample_2d", TextureDescriptor::d2(TextureFormat::Bc1RgbaUnorm, 6, 4), nearest, "whole blocks"),
        ("sample_2d", TextureDescriptor::d2(TextureFormat::AstcUnorm([0, 3]), 6, 6), nearest, "whole blocks"),
        (
            "sample_2d",
            TextureDescriptor::d2(Depth32Float, 4, 4),
            SamplerDescriptor::new(FilterMode::Linear),
            "cannot filter the format of `photo`",
        ),
        ("sample_2d", picture, nearest.compare(CompareFunction::Less), "has a `compare` function"),
        ("sample_cube", picture.layers(5), nearest, "6 layers"),
        ("compare_depth", picture, nearest.compare(CompareFunction::Less), "does not match the variable"),
        (
            "sample_volume",
            TextureDescriptor::d3(Rgba8Unorm, 4, 4, 4),
            nearest,
            "no texture was given for `field`",
        ),
    ] {
        assert_refused(run(entry, texture, sampler), cause);
    }
    assert_refused(engine().upload_texture(picture, &[0_f32; 16]), "are u8, and not f32");
    assert_refused(engine().upload_texture(picture, &[0_u8; 48]), "has 64 bytes, and not 48");
    let on_device = engine().upload(&[0_u8; 64]).unwrap();
    assert_refused(engine().upload_texture(picture, &on_device), "not from a buffer");
    let stage = || kernel("textures").count([8, 8]).entry("update_cells");
    let chain = || engine().chain().scratch::<[f32; 4]>("result", 8);
    assert_refused(chain().scratch::<u32>("cells", 64).stage(stage()).run(), "is not a texture");
    assert_refused(chain().scratch_texture("cells", picture).stage(stage()).run(), "formats differ");
    assert_refused(
        chain().input_texture("cells", picture, &on_device).stage(stage()).run(),
        "not from a buffer",
    );
    assert_refused(
        chain().scratch_texture("cells", picture).stage(stage().bind("result", "cells")).run(),
        "`cells` is a texture",
    );
}
