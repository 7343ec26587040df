//! `run` with textures, samplers, pictures and immediates.
#![cfg(feature = "cli")]

use gpuslice::formats::{holds, read_array, write_array};
use image::ImageEncoder;

use crate::common::command::{Folder, stdout};

const COPY: &str = "
@group(0) @binding(0) var photo: texture_2d<f32>;
@group(0) @binding(1) var how: sampler;
@group(0) @binding(2) var canvas: texture_storage_2d<FORMAT, write>;
struct Push { shift: f32 }
var<immediate> push: Push;
@compute @workgroup_size(8, 8) fn main(@builtin(global_invocation_id) id: vec3u) {
    let uv = (vec2f(id.xy) + vec2(0.5 + push.shift, 0.5)) / vec2f(textureDimensions(canvas));
    textureStore(canvas, id.xy, textureSampleLevel(photo, how, uv, 0));
}";
const RUN: &str = "run copy.wgsl --workgroups 1 --set push.shift=0 --sampler how=nearest --shape canvas=2,3";

fn copier(format: &str) -> Folder {
    Folder::new().with("copy.wgsl", COPY.replace("FORMAT", format))
}

#[test]
fn every_kind_of_picture_and_array_gives_its_own_colours() {
    let (folder, levels): (_, Vec<u8>) = (copier("rgba8unorm"), (0..24).map(|at| at * 11).collect());
    let colours = |channels: usize| -> Vec<u8> {
        let colour = |pixel: &[u8]| match *pixel {
            [grey] => [grey, grey, grey, 255],
            [grey, alpha] => [grey, grey, grey, alpha],
            [red, green, blue] => [red, green, blue, 255],
            _ => pixel.try_into().unwrap(),
        };
        levels[..6 * channels].chunks(channels).flat_map(colour).collect()
    };
    let wide: Vec<u8> = levels.iter().flat_map(|&level| [level, level]).collect();
    let types = [
        image::ColorType::L8,
        image::ColorType::La8,
        image::ColorType::Rgb8,
        image::ColorType::Rgba8,
        image::ColorType::Rgb16,
    ];
    let mut files = Vec::new();
    for (at, ty) in types.into_iter().enumerate() {
        let (name, bytes) =
            (format!("{at}.PNG"), if ty == image::ColorType::Rgb16 { &wide } else { &levels });
        image::save_buffer(folder.path(&name), &bytes[..6 * usize::from(ty.bytes_per_pixel())], 3, 2, ty)
            .unwrap();
        files.push((name, usize::from(ty.channel_count())));
    }
    write_array(folder.path("bytes.npy"), &[2, 3, 4], &levels).unwrap();
    write_array(
        folder.path("floats.npy"),
        &[2, 3, 3],
        &levels[..18].iter().map(|&level| f64::from(level) / 255.0).collect::<Vec<_>>(),
    )
    .unwrap();
    std::fs::copy(folder.path("3.PNG"), folder.path("misnamed.jpg")).unwrap();
    files.extend([("bytes.npy".into(), 4), ("floats.npy".into(), 3), ("misnamed.jpg".into(), 4)]);
    for (at, (name, channels)) in files.into_iter().enumerate() {
        let out = ["out.png", "out.npy"][at % 2];
        folder.succeed(&format!("{RUN} --in 0:0={name} --out 0:2={out}"));
        let written = read_array::<u8>(folder.path(out)).unwrap();
        assert!(holds::<u8>(folder.path(out)).unwrap());
        assert_eq!((written.shape, written.values), (vec![2, 3, 4], colours(channels)), "{name}");
    }
}

#[test]
fn a_photo_is_turned_as_its_camera_says() {
    let pixels: Vec<_> = (0..16 * 8).map(|at| if at % 16 < 8 { 20 } else { 220 }).collect();
    let (folder, mut jpeg) = (Folder::new(), Vec::new());
    let mut encoder = image::codecs::jpeg::JpegEncoder::new_with_quality(&mut jpeg, 100);
    // One tag, which says to turn the picture a quarter clockwise.
    encoder
        .set_exif_metadata(b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".into())
        .unwrap();
    encoder.write_image(&pixels, 16, 8, image::ExtendedColorType::L8).unwrap();
    let folder = folder.with("photo.JPEG", &jpeg).with("cut.jpg", &jpeg[..40]);
    let photo = read_array::<u8>(folder.path("photo.JPEG")).unwrap();
    assert_eq!((photo.shape, photo.values), (vec![16, 8], [[20; 64], [220; 64]].concat()));
    assert!(
        read_array::<u8>(folder.path("cut.jpg")).unwrap_err().message().contains("cut.jpg: cannot be read")
    );
}

#[test]
fn samplers_filter_and_wrap_as_they_are_told() {
    let folder = copier("r32float").with("row.csv", "0,4,8\n0,4,8\n");
    let run = |sampler, shift| {
        let arguments = format!(
            "run copy.wgsl --count 3,2 --in photo=row.csv --format photo=r16float --shape canvas=2,3 --out canvas=- --sampler 0:1={sampler} --set push.shift={shift}"
        );
        let text = stdout(&folder.succeed(&arguments));
        text.lines()
            .next()
            .unwrap()
            .split(',')
            .map(|value| value.parse::<f32>().unwrap().round())
            .collect::<Vec<_>>()
    };
    assert_eq!(run("linear", 0.5), [2.0, 6.0, 8.0]);
    assert_eq!(run("linear,repeat", 0.5), [2.0, 6.0, 4.0]);
    assert_eq!(run("nearest,mirror", 2.0), [8.0, 8.0, 4.0]);
}

#[test]
fn one_entry_point_reads_the_volume_that_another_has_written() {
    let wgsl = "@group(0) @binding(0) var written: texture_storage_3d<r32sint, write>;
        @group(0) @binding(1) var volume: texture_3d<i32>;
        @group(0) @binding(2) var<storage, read_write> corner: i32;
        @compute @workgroup_size(4, 3, 2) fn fill(@builtin(global_invocation_id) id: vec3u) { textureStore(written, id, vec4(-i32(dot(id, vec3(1u, 10, 100))))); }
        @compute @workgroup_size(1) fn look() { corner = textureLoad(volume, textureDimensions(volume) - 1, 0).x; }";
    let folder = Folder::new().with("k.wgsl", wgsl);
    let arguments = "run k.wgsl --entry fill:1 --entry look:1 --shape written=2,3,4 --bind volume=0:0 --out corner=- --out written=v.npy";
    assert_eq!(stdout(&folder.succeed(arguments)), "-123\n");
    let volume = read_array::<i32>(folder.path("v.npy")).unwrap();
    assert_eq!((volume.shape, volume.values[4 + 2]), (vec![2, 3, 4], -12));
    let reversed = "run k.wgsl --entry fill:1 --entry look:1 --shape volume=2,3,4 --bind written=volume --out volume=w.npy";
    folder.succeed(reversed);
    assert_eq!(folder.read("w.npy"), folder.read("v.npy"));
}

#[test]
fn a_picture_fills_a_buffer_of_colours_or_of_packed_pixels() {
    let kernel = |ty, value| {
        format!("@group(0) @binding(0) var<storage> x: array<{ty}>; @group(0) @binding(1) var<storage, read_write> y: vec4f;
        @compute @workgroup_size(1) fn main() {{ y = round(255 * {value}); }}")
    };
    let folder = Folder::new()
        .with("colours.wgsl", kernel("vec4f", "x[1]"))
        .with("packed.wgsl", kernel("u32", "unpack4x8unorm(x[1])"));
    write_array(folder.path("p.png"), &[1, 2, 3], &[1_u8, 2, 3, 4, 5, 6]).unwrap();
    for kernel in ["colours.wgsl", "packed.wgsl --packed-pixels"] {
        assert_eq!(
            stdout(&folder.succeed(&format!("run {kernel} --count 1 --in x=p.png --out y=-"))),
            "4\n5\n6\n255\n"
        );
    }
}

#[test]
fn what_is_missing_or_wrong_is_named() {
    let folder = copier("rgba8unorm").with("row.csv", "0,4,8\n0,4,8\n");
    write_array(folder.path("bright.npy"), &[2, 3, 4], &[2.0_f32; 24]).unwrap();
    let start = "run copy.wgsl --workgroups 1 --set push.shift=0";
    for (arguments, cause) in [
        (format!("{start} --in photo=row.csv --shape canvas=2,3"), "--sampler how=linear"),
        (format!("{start} --in photo=row.csv --sampler how=nearest"), "--shape canvas=height,width"),
        (format!("{start} --sampler how=cubic"), "`nearest` or `linear`"),
        (RUN.into(), "no --in fills it"),
        (format!("{RUN} --in photo=row.csv --shape photo=6"), "height,width[,channels]"),
        (format!("{RUN} --in photo=row.csv --shape photo=4,4"), "has 6 values"),
        (format!("{RUN} --in photo=row.csv --in canvas=row.csv"), "has 1 values a texel"),
        (format!("{RUN} --in photo=row.csv --in canvas=bright.npy"), "from 0 to 1"),
        (format!("{RUN} --in photo=row.csv --out canvas=out.jpg"), "JPEG is only read"),
        (format!("{RUN} --in photo=row.csv --in 0:0=row.csv"), "names `photo` twice"),
    ] {
        folder.fail(&arguments, 2, cause);
    }
}
