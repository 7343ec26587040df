//! `gpuslice run`.
#![cfg(feature = "cli")]

use crate::common::command::{Folder, stdout};
use crate::common::kernel_text;
use gpuslice::formats::read_array;

fn with_kernel(name: &str) -> Folder {
    Folder::new().with("k.wgsl", kernel_text(name))
}

#[test]
fn a_variable_changes_in_place_and_integers_stay_exact() {
    let folder = with_kernel("increment").with("v.csv", "4000000001,2.0\n0,16777217\n");
    let output = folder.succeed("run k.wgsl --count 3 --repeat 10 --in values=v.csv --out values=-");
    assert_eq!(stdout(&output), "4000000011,12\n10,16777217\n");
    folder.succeed("run k.wgsl --count 4 --in values=v.csv --out values=v.npy --shape values=1,2,2");
    let array = read_array::<u32>(folder.path("v.npy")).unwrap();
    assert_eq!((array.shape, array.values), (vec![1, 2, 2], vec![4_000_000_002, 3, 1, 16_777_218]));
}

#[test]
fn entries_run_in_order_over_their_own_workgroups() {
    let folder = with_kernel("scan").with("v.txt", "1\n".repeat(128));
    let entries = "--workgroups 2 --entry blocks --entry offsets:1 --entry add";
    let output =
        folder.succeed(&format!("run k.wgsl {entries} --in values=v.txt --shape totals=2 --out values=-"));
    assert_eq!(stdout(&output), (1..=128).map(|sum| format!("{sum}\n")).collect::<String>());
}

#[test]
fn a_count_that_cuts_a_workgroup_with_barriers_is_refused_with_both_sizes() {
    let folder = with_kernel("histogram").with("v.csv", "3\n".repeat(100));
    folder.fail(
        "run k.wgsl --count 100 --in values=v.csv --out bins=-",
        2,
        "128 invocations, and not the count of 100",
    );
    assert!(
        stdout(&folder.succeed("run k.wgsl --count 128 --in values=v.csv --out bins=-"))
            .starts_with("0\n0\n0\n100\n0\n")
    );
}

#[test]
fn loops_steps_settings_and_vec3s_work_together() {
    let wgsl = "
        struct Params { push: vec3f }
        @group(0) @binding(0) var<uniform> params: Params;
        @group(0) @binding(1) var<storage, read_write> points: array<vec3f>;
        override gain = 1.0;
        fn body(index: vec4u, count: vec4u) { points[index[0]] += params.push * gain * f32(steps.end - steps.begin); }";
    let folder = Folder::new().with("k.wgsl", wgsl).with("p.csv", "x,y,z\n1,2,3\n4,5,6\n");
    let flags = "--loops 2 --steps 1000 --set params.push=1,0,-1 --set gain=0.5 --in points=p.csv";
    assert_eq!(
        stdout(&folder.succeed(&format!("run k.wgsl {flags} --out points=-"))),
        "501,2,-497\n504,5,-494\n"
    );
    folder.succeed(&format!("run k.wgsl {flags} --out points=p.bin"));
    assert_eq!(
        bytemuck::pod_collect_to_vec::<u8, f32>(&folder.read("p.bin")),
        [501., 2., -497., 0., 504., 5., -494., 0.]
    );
}

#[test]
fn structs_travel_as_raw_files() {
    let wgsl = "
        struct Item { weight: f32, count: u32 }
        @group(0) @binding(0) var<storage, read_write> items: array<Item>;
        fn body(index: vec4u, count: vec4u) { items[index[0]].count = u32(items[index[0]].weight); }";
    let item = |count: u32| [7.5_f32.to_le_bytes(), count.to_le_bytes()].concat();
    let folder = Folder::new().with("k.wgsl", wgsl).with("i.bin", item(0));
    folder.succeed("run k.wgsl --loops 1 --in items=i.bin --out items=i.bin");
    assert_eq!(folder.read("i.bin"), item(7));
    folder.fail("run k.wgsl --loops 1 --in items=i.bin --out items=i.npy", 2, "raw .bin");
}

#[test]
fn a_png_output_is_a_picture() {
    let wgsl = "
        @group(0) @binding(0) var<storage, read_write> image: array<f32>;
        override top = 1.0;
        fn body(index: vec4u, count: vec4u) { image[index[0]] = top * f32(index[0]) / f32(count[0] - 1u); }";
    let folder = Folder::new().with("k.wgsl", wgsl);
    for (flags, size, pixels) in [
        ("--shape image=2,3", (3, 2), [0, 51, 102, 153, 204, 255]),
        ("--shape image=2,3 --set top=900 --stretch", (3, 2), [0, 51, 102, 153, 204, 255]),
        ("--shape image=1,2,3 --set top=2", (2, 1), [0, 102, 204, 255, 255, 255]),
    ] {
        folder.succeed(&format!("run k.wgsl --loops 6 --out image=i.PNG {flags}"));
        let mut reader = png::Decoder::new(std::io::Cursor::new(folder.read("i.PNG"))).read_info().unwrap();
        let mut read = [0; 6];
        let frame = reader.next_frame(&mut read).unwrap();
        assert_eq!(((frame.width, frame.height), read), (size, pixels), "{flags}");
    }
    folder.fail("run k.wgsl --loops 6 --out image=i.png --shape image=6", 2, "height,width");
}

#[test]
fn wrong_arguments_exit_2_with_the_cause() {
    let folder = with_kernel("histogram")
        .with("v.csv", "1\n-2\n")
        .with("ok.csv", "1\n")
        .with("bad.wgsl", "\nfn f( {}");
    for (arguments, cause) in [
        (
            "k.wgsl --workgroups 1 --in values=v.csv --out bins=b.npy",
            "line 2, column 1: -2 is not a whole number that u32",
        ),
        ("k.wgsl --workgroups 1 --in value=ok.csv", "its variables are `values` and `bins`"),
        ("k.wgsl --workgroups 1 --out bins=b.npy", "no buffer was given for `values`"),
        ("k.wgsl --workgroups 1 --in values=ok.csv --shape values=2", "has 2 values, but its file has 1"),
        ("k.wgsl --workgroups 1 --in values=ok.csv --in values=v.csv", "--in names `values` twice"),
        ("k.wgsl --workgroups 1 --out values=b.npy", "can only read"),
        ("k.wgsl --workgroups 1 --count 1", "cannot be used with"),
        ("k.wgsl --workgroups 1x2", "is not a count"),
        ("k.wgsl", "there is no grid"),
        ("bad.wgsl --workgroups 1", "bad.wgsl:2:"),
    ] {
        folder.fail(&format!("run {arguments}"), 2, cause);
    }
    assert!(!folder.path("b.npy").exists());
}

#[test]
fn a_write_past_the_end_exits_2_with_its_line_unless_it_is_ignored() {
    let folder = with_kernel("increment").with("v.csv", "1\n2\n3\n");
    let run = "run k.wgsl --count 5 --in values=v.csv --out values=o.csv --report r.json";
    folder.fail(run, 2, "error: k.wgsl:5: wrote values[3], but values has 3 elements\n 5 |");
    folder.fail(run, 2, "hint: guard the index, or use `--count 3`");
    assert!(folder.json("r.json")["error"]["kind"] == "out_of_bounds" && !folder.path("o.csv").exists());
    folder.succeed(&format!("{run} --out-of-bounds ignore"));
    assert_eq!(folder.read("o.csv"), b"2\n3\n4\n");
}

#[test]
fn a_raw_file_of_vec3s_has_their_padding_but_for_the_last_of_a_fixed_size() {
    let wgsl = "@group(0) @binding(0) var<uniform> size: vec3u;
        @group(0) @binding(1) var<storage> points: array<vec3u>;
        @group(0) @binding(2) var<storage, read_write> y: u32;
        @compute @workgroup_size(1) fn main() { y = size.z + points[1].z; }";
    let words = |words: &[u32]| bytemuck::cast_slice(words).to_vec();
    let folder = (Folder::new()
        .with("k.wgsl", wgsl)
        .with("12.bin", words(&[1, 2, 3]))
        .with("256.bin", words(&[3; 64])))
    .with("padded.bin", words(&[1, 2, 3, 0, 4, 5, 6, 0]))
    .with("flat.bin", words(&(0..12).collect::<Vec<_>>()));
    let run = |size, points| {
        format!("run k.wgsl --workgroups 1 --in size={size}.bin --in points={points}.bin --out y=-")
    };
    assert_eq!(["12", "256"].map(|size| stdout(&folder.succeed(&run(size, "padded")))), ["9\n", "9\n"]);
    folder.fail(&run("12", "flat"), 2, "`points` needs a fourth value after each x, y and z");
}

#[test]
fn a_writable_variable_of_fixed_size_needs_no_option() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> spare: array<u32, 4>;
        @group(0) @binding(1) var<storage, read_write> y: u32;
        @compute @workgroup_size(1) fn main() { spare[3] += 2; y = spare[3]; }";
    let folder = Folder::new().with("k.wgsl", wgsl);
    assert_eq!(stdout(&folder.succeed("run k.wgsl --count 1 --repeat 3 --out y=-")), "6\n");
}
