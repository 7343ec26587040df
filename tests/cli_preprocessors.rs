//! `run` and `check` on shaders that are spread over files, in naga_oil's way and in WESL's.
#![cfg(all(feature = "cli", feature = "naga-oil", feature = "wesl"))]

use crate::common::command::{Folder, stdout};

const RUN: &str = "--include lib --count 3 --shape y=3 --out y=- --in table=table.csv --set params.bias=100";

fn folder(files: &[(&str, &str)]) -> Folder {
    files.iter().fold(Folder::new().with("table.csv", "1\n2\n3\n"), |folder, (name, text)| {
        std::fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.with(name, text)
    })
}

fn oil() -> Folder {
    let data = "#define_import_path game::data
struct Params { bias: u32 }
@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> table: array<u32>;";
    let look = "#import game::data::table
#ifdef NEVER
#import nowhere::thing
#endif

fn look(at: u32) -> u32 {
#ifdef AHEAD
    return #{AHEAD} * game::data::table[at + 1];
#else
    return table[at];
#endif
}
";
    let main = "#import game::data
#import \"look.wgsl\"::look
@group(0) @binding(2) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {
#if SCALE == 2
    y[id.x] = 2 * look(id.x) + data::params.bias;
#else
    y[id.x + data::params.bias] = look(id.x);
#endif
}";
    folder(&[
        ("lib/deep/anything.wgsl", data),
        ("look.wgsl", &look.replace('\n', "\r\n")),
        ("main.wgsl", &format!("\u{feff}{main}")),
    ])
}

fn wesl() -> Folder {
    let data = "struct Params { bias: u32 }
@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var<storage> table: array<u32>;";
    let look = "import package::data::table;

fn look(at: u32) -> u32 {
    @if(!AHEAD)
    return table[at];
    @if(AHEAD && !NEVER)
    return constants::AHEAD *
        package::data::table[at + 1];
}
";
    let main = "import game::{data, look::look};
@if(NEVER) import nowhere::thing;
@group(0) @binding(2) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(4) fn main(@builtin(global_invocation_id) id: vec3u) {
    @if(SCALE)
    y[id.x] = 2 * look(id.x) + data::params.bias;
    @else
    y[id.x + data::params.bias] = look(id.x);
}
@fragment fn paint() { missing::function(); }";
    folder(&[
        ("lib/game/data.wesl", data),
        ("lib/game/look.wesl", &look.replace('\n', "\r\n")),
        ("main.wgsl", &format!("\u{feff}{main}")),
    ])
}

#[test]
fn imports_and_conditions_give_the_result_and_errors_point_into_the_right_file() {
    for (folder, look) in [(oil(), "look.wgsl"), (wesl(), "look.wesl")] {
        assert_eq!(
            stdout(&folder.succeed(&format!("run main.wgsl {RUN} --define SCALE=2"))),
            "102\n104\n106\n"
        );
        folder.fail(
            &format!("run main.wgsl {RUN} --define SCALE=2 --define AHEAD=5"),
            2,
            &format!("{look}:8: read "),
        );
        folder.fail(
            &format!("run main.wgsl {RUN} --define SCALE=2 --define AHEAD=5"),
            2,
            "::data::table[3], but",
        );
        let scale = if look.ends_with("wesl") { "false" } else { "1" };
        let excerpt = "main.wgsl:8: wrote y[100], but y has 3 elements\n 8 |     y[id.x + data::params.bias] = look(id.x);\n   |     ^^^^^^^^^^^^^^^^^^^^^^^^^^^\n";
        folder.fail(&format!("run main.wgsl {RUN} --define SCALE={scale}"), 2, excerpt);
        let listed = stdout(&folder.succeed("check main.wgsl --include lib --define SCALE=2"));
        assert!(listed.contains("var<uniform> params: Params\n"), "{listed}");
    }
}

#[test]
fn mistakes_name_their_file_and_line() {
    for (folder, look, line) in [(oil(), "look.wgsl", 10), (wesl(), "lib/game/look.wesl", 5)] {
        let check = "check main.wgsl --include lib --define SCALE=2";
        folder.fail("check main.wgsl --define SCALE=2", 2, "nclude the folder that has it");
        folder.fail("check main.wgsl --include nowhere", 2, "no such folder");
        folder.fail(&format!("{check} --define X=yes"), 2, "boolean or a number");
        let text = String::from_utf8(folder.read(look)).unwrap();
        for mistake in ["return table[at] +;", "return tabel[at];", "table[at] = 1; return 0;"] {
            std::fs::write(folder.path(look), text.replace("return table[at];", mistake)).unwrap();
            folder.fail(check, 2, &format!("{}:{line}", look.rsplit('/').next().unwrap()));
        }
    }
}

#[test]
fn modules_that_import_each_other_or_share_a_path_are_refused_for_naga_oil() {
    let module =
        |own, other| format!("#define_import_path {own}\n#import {other}\nfn f() {{ {other}::f(); }}");
    let files = folder(&[
        ("a.wgsl", &module("a", "b")),
        ("b.wgsl", &module("b", "a")),
        ("main.wgsl", &module("main", "a")),
    ]);
    files.fail("check main.wgsl", 2, "in a circle");
    files.with("c.wgsl", module("b", "a")).fail("check main.wgsl", 2, "the same import path");
}

#[test]
fn a_composed_kernel_runs_on_a_server_with_its_own_names() {
    for folder in [oil(), wesl()] {
        let _server =
            gpuslice::Server::builder().socket(folder.socket()).start(crate::common::engine()).unwrap();
        let arguments =
            format!("run main.wgsl {RUN} --define SCALE=2 --server {}", folder.socket().display());
        assert_eq!(stdout(&folder.succeed(&arguments)), "102\n104\n106\n");
    }
}

#[test]
fn a_condition_on_a_block_makes_no_scope() {
    let data = "@if(WIDE) {
    const STEP = 10u;
    @if(!NEVER) { @group(0) @binding(0) var<storage, read_write> y: array<u32>; }
} @elif(NARROW && !(WIDE || false))
    const STEP = 2u;
@else { const STEP = 1u; }
@if(!WIDE) { @group(0) @binding(0) var<storage, read_write> y: array<u32>; }
struct Pair { @if(WIDE) a: u32, @else a: i32, b: u32 }";
    let main = "import my_3d::data::{STEP, Pair, y};
@compute @workgroup_size(1) fn main() {
    @if(WIDE) { let base = 100u; /* } */ }
    @else { let base = 200u; }
    @if(NARROW) if base > 1 { y[0] = 5; } else { y[0] = 6; }
    @else {
        y[0] = Pair(1, 7).b;
        @if(PAST) { y[base] = 1; }
    }
    y[1] = base + STEP;
}";
    let files = folder(&[("my-3d-0.8.0/shaders/data.wesl", data), ("main.wesl", main)]);
    let run = "run main.wesl --include my-3d-0.8.0/shaders --count 1 --shape y=2 --out y=-";
    for (flags, expected) in
        [("", "7\n201\n"), ("--define WIDE", "7\n110\n"), ("--define NARROW", "5\n202\n")]
    {
        assert_eq!(stdout(&files.succeed(format!("{run} {flags}").trim())), expected);
    }
    files.fail(&format!("{run} --define PAST"), 2, "main.wesl:8: wrote y[200]");
    for mistake in ["@if(1 + 2) { }", "@if(WIDE) {", "@if"] {
        std::fs::write(files.path("main.wesl"), format!("{main}\n{mistake}")).unwrap();
        files.fail(run, 2, "main.wesl:12");
    }
}

#[test]
fn wesl_keeps_the_value_of_every_kind_of_number() {
    let numbers = "0x1p2 0x1.8p1 0X1.P+1 0x.8 0x1p-2f 0x1.fffffep127f -0x1p-126 0xa.bp-3f 0x1e+1 0xFFu 0x7fffffffi 0xffffffff \
        1e-7 1.e2f .5 5. 3.4028234e38f 1.17549435e-38 0.1f 16777217 1e20 2f 4294967295u -2147483647i 0.30000001192092896";
    let values: Vec<_> = numbers.split_whitespace().map(|number| format!("f32({number})")).collect();
    let constant = format!("const ALL = array({});", values.join(", "));
    let main = format!(
        "@group(0) @binding(0) var<storage, read_write> y: array<f32, {}>;
        @compute @workgroup_size(1) fn main() {{ y = ALL; }}",
        values.len()
    );
    let files = folder(&[
        ("plain.wgsl", &format!("{constant}{main}")),
        ("numbers.wesl", &constant),
        ("main.wesl", &format!("import package::numbers::ALL; {main}")),
    ]);
    let [plain, composed] = ["plain.wgsl", "main.wesl"]
        .map(|file| stdout(&files.succeed(&format!("run {file} --count 1 --out y=-"))));
    assert!(plain.starts_with("4") && composed == plain, "{composed}");
}

#[test]
fn a_name_in_the_shader_hides_no_built_in_from_a_module() {
    let main = "import package::shape::shape;
@group(0) @binding(0) var<storage, read_write> max: f32;
override min: f32;
fn saturate(x: f32) -> f32 { return x; }
@compute @workgroup_size(1) fn step() { max = shape(5) + saturate(10) + min; }";
    let shape = "fn shape(x: f32) -> f32 { return saturate(x) + step(1.0, x) + min(x, max(1.0, 2.0)); }";
    let (files, run) = (
        folder(&[("main.wesl", main), ("shape.wesl", shape)]),
        "run main.wesl --entry step --count 1 --set min=100 --out max=-",
    );
    assert_eq!(stdout(&files.succeed(run)).trim().parse(), Ok(114.0));
    files.with("shape.wesl", format!("{shape}\nconst_assert 1 > 2;")).fail(
        run,
        2,
        "shape.wesl:2: `const_assert`",
    );
}
