//! A wrong kernel or chain is refused before anything runs, in words that a person can act on.

use std::sync::LazyLock;

use crate::common::kernel;
use gpuslice::{Chain, Engine, Kernel, Result};

/// With WebGPU's default limits, so that the numbers in messages are known.
static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::builder().baseline(true).build().unwrap());

fn chain() -> Chain<'static> {
    ENGINE.chain()
}

#[track_caller]
fn assert_says<T>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.err().expect("it was accepted").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

fn run(wgsl: &str) -> Result<gpuslice::Outputs> {
    chain().stage(Kernel::new("mine.wgsl", wgsl)?.workgroups([1])).run()
}

#[test]
fn a_wgsl_error_shows_the_users_file_line_and_source() {
    assert_says(
        run("enable subgroups;\n\nfn f() { let x = steps.begin + oops; }"),
        &["mine.wgsl:3:32", "steps.begin + oops"],
    );
    assert_says(run("\nfn f() -> u32 { return 1.5f; }"), &["mine.wgsl:2:", "return 1.5f"]);
    assert_says(
        run("enable f16;\nvar<private> h: f16;\n@compute @workgroup_size(1) fn main() { h = 1.0h; }"),
        &["mine.wgsl", "f16"],
    );
}

#[test]
fn a_missing_or_misspelt_name_lists_the_names_there_are() {
    let histogram = || kernel("histogram").workgroups([1]);
    let given = || chain().input("values", vec![1_u32]);
    assert_says(given().stage(histogram()).run(), &["no buffer was given for `bins`", "`values` and `bins`"]);
    assert_says(
        given().output::<u32>("bin", 64).stage(histogram()).run(),
        &["no variable `bin`", "`values` and `bins`"],
    );
    assert_says(given().stage(histogram().bind("bins", "counts")).run(), &["no buffer `counts`", "`values`"]);
    assert_says(
        given().scratch::<u32>("values", 1).stage(histogram()).run(),
        &["two buffers are named `values`"],
    );
    assert_says(
        chain().stage(kernel("scan").count([1])).run(),
        &["choose an entry", "`blocks`, `offsets` and `add`"],
    );
    assert_says(
        chain().stage(kernel("scan").count([1]).entry("sum")).run(),
        &["no entry point `sum`", "`offsets`"],
    );
    assert_says(chain().stage(kernel("scan").loops([1])).run(), &["fn body(index: vec4u, count: vec4u)"]);
    let mut outputs = chain().output::<u32>("kept", 1).run().unwrap();
    assert_says(outputs.take::<u32>("lost"), &["`kept`"]);
    assert_says(outputs.take::<f32>("kept"), &["holds u32, not f32"]);
    assert_eq!(outputs.take::<u32>("kept").unwrap(), [0]);
}

#[test]
fn settings_are_checked() {
    let uneven =
        || chain().output::<u32>("values", 64).stage(kernel("uneven").workgroups([1])).set("costly.first", 0);
    assert_says(uneven().run(), &["`costly.last`, `costly.every` and `costly.turns` are not set"]);
    assert_says(uneven().set("costly.frist", 1).run(), &["`costly.frist`", "`costly.first`"]);
    assert_says(uneven().set("costly.last", -1).run(), &["`costly.last` has type u32, which cannot hold -1"]);
    assert_says(uneven().set("costly.last", 0.5).run(), &["cannot hold 0.5"]);
    assert_says(uneven().set("costly", [1, 2]).run(), &["holds 4 values, but 2"]);
    assert_says(uneven().input("costly", vec![0_u32; 4]).run(), &["given as a buffer"]);
    assert_says(
        run("@id(3) override n: u32; @compute @workgroup_size(n) fn main() {}"),
        &["`n` has no default"],
    );
    let long_loop = |entry| kernel("long_loop").count([1]).entry(entry);
    assert_says(chain().stage(long_loop("stepped")).run(), &["reads `steps`"]);
    assert_says(chain().stage(long_loop("whole").steps(5)).run(), &["does not read `steps.begin`"]);
}

#[test]
fn sizes_and_types_are_checked() {
    let histogram = |chain: Chain| chain.stage(kernel("histogram").workgroups([1])).run();
    let given = || chain().input("values", vec![1_u32]);
    assert_says(histogram(given().output::<u32>("bins", 63)), &["needs 256 bytes", "252 bytes"]);
    assert_says(histogram(given().output::<f32>("bins", 64)), &["holds u32", "of f32"]);
    assert_says(
        histogram(chain().scratch::<u32>("values", 0).scratch::<u32>("bins", 64)),
        &["at least one element"],
    );
    let aliased = kernel("histogram").workgroups([1]).bind("values", "bins");
    assert_says(chain().scratch::<u32>("bins", 64).stage(aliased).run(), &["the same buffer"]);
    let points = "@group(0) @binding(0) var<storage, read_write> p: array<vec3f>; fn body(i: vec4u, n: vec4u) { p[0].x = 1; }";
    let points = Kernel::new("points", points).unwrap().loops([4]);
    assert_says(
        chain().output::<[f32; 3]>("p", 4).stage(points).run(),
        &["whole elements of 16 bytes", "vec3"],
    );
}

#[test]
fn a_struct_that_is_not_laid_out_as_in_wgsl_is_refused() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C)]
    struct Eight([u32; 8]);

    let wgsl = "struct P { n: u32, drift: vec3f, turns: u32, side: u32 } struct W { at: vec2f, by: vec2f }
        @group(0) @binding(0) var<uniform> p: P;
        @group(0) @binding(1) var<storage, read_write> w: array<W>;
        @compute @workgroup_size(1) fn main() { w[1].at.x = f32(p.n); }";
    let kernel = Kernel::new("k", wgsl).unwrap();
    let with = |words| chain().input("p", vec![7_u32; words]).stage(kernel.count([1]));
    assert_says(
        with(6).output::<[f32; 4]>("w", 2).run(),
        &["needs 48 bytes", "`p.drift", "starts at byte 16"],
    );
    assert_says(with(12).output::<Eight>("w", 2).run(), &["whole elements of 16 bytes", "Eight"]);
    assert_eq!(with(12).output::<[f32; 8]>("w", 1).run().unwrap().take::<[f32; 8]>("w").unwrap()[0][4], 7.0);
}

#[test]
fn a_snapshot_of_no_buffer_is_refused_by_a_blocking_run() {
    let chain = chain().output::<u32>("values", 4).stage(kernel("increment").count([4]));
    assert_says(chain.snapshots(std::time::Duration::ZERO, &["valuez"]).run(), &["`valuez`"]);
}

#[test]
fn final_rows_that_cannot_be_final_are_refused() {
    let (values, add_one) = (|| chain().output::<u32>("values", 10), || kernel("increment").count([10]));
    assert_says(values().stage(add_one().final_rows("values", 2)).run(), &["not 10 rows of 2"]);
    assert_says(values().stage(add_one().final_rows("values", 1)).stage(add_one()).run(), &["a later stage"]);
    assert_says(values().repeat(2, [add_one().final_rows("values", 1)]).run(), &["repeats"]);
}

#[test]
fn a_limit_that_is_exceeded_gives_both_numbers() {
    let wide = kernel("reduction").workgroups([1]).set("WIDTH", 512);
    assert_says(chain().stage(wide).run(), &["needs 512 invocations", "allows 256"]);
    let greedy = "override n = 6144; var<workgroup> w: array<u32, n>; @compute @workgroup_size(1) fn main() { w[0] = 1; }";
    assert_says(run(greedy), &["24576 bytes of workgroup memory", "16384"]);
    let increment = kernel("increment");
    assert_says(
        chain().scratch::<u32>("values", 1 << 26).stage(increment.count([1])).run(),
        &["268435456", "134217728"],
    );
    assert_says(
        chain().stage(increment.workgroups([1 << 20; 3])).run(),
        &["1152921504606846976", "17592186044416"],
    );
    assert_says(chain().stage(increment.count([1; 4])).run(), &["1 to 3 dimensions, but 4"]);

    let declare = |at| format!("@group(0) @binding({at}) var<storage, read_write> b{at}: u32;");
    let (declarations, uses): (String, String) =
        (0..8).map(|at| (declare(at), format!("b{at} = 1;"))).unzip();
    let crowded = format!("{declarations} @compute @workgroup_size(1) fn main() {{ {uses} }}");
    assert_says(run(&crowded), &["9 storage bindings", "one that gpuslice adds", "allows 8"]);
}

#[test]
fn an_external_texture_is_refused_only_if_the_entry_point_uses_it() {
    let wgsl = |body| {
        format!(
            "\n@group(0) @binding(0) var photo: texture_external; @compute @workgroup_size(1) fn main() {{ {body} }}"
        )
    };
    assert_says(run(&wgsl("let size = textureDimensions(photo);")), &[":2: `photo` is an external texture"]);
    run(&wgsl("")).unwrap();
}

#[test]
fn source_that_would_overflow_the_stack_is_refused_and_merely_long_source_is_not() {
    let function =
        |body: String| Kernel::new("deep.wgsl", &format!("fn f(x: f32) -> f32 {{\n{body} return x; }}"));
    assert_says(Kernel::new("big.wgsl", &" ".repeat((4 << 20) + 1)), &["4194305", "4194304"]);
    for body in [
        format!("let y = x{};", "+x".repeat(5000)),
        format!("let y = {}x;", "- ".repeat(100_000)),
        format!("let y = {}x{};", "(".repeat(100_000), ")".repeat(100_000)),
        format!("let y = {}x{};", "(".repeat(150), format!("{})", "+x".repeat(1500)).repeat(150)),
        format!("if x > 0 {{}} {}", "else if x > 0 {} ".repeat(50_000)),
        "{".repeat(100_000),
    ] {
        assert_says(function(body), &["deep.wgsl", "line 2", "too long or too deep"]);
    }
    function(format!("let y = x{};", "+x".repeat(2000))).unwrap();
    function(format!("let y = array({});", "1.5, ".repeat(20_000))).unwrap();
    function("if x > 0 { let y = x; } ".repeat(5000)).unwrap();
}

#[test]
fn a_mistyped_binding_is_named_before_the_buffer_that_it_leaves_unused() {
    let stage = crate::common::kernel("increment").count([1]).bind("values", "bb");
    let outcome = crate::common::engine().chain().scratch::<u32>("b", 1).stage(stage).run();
    crate::common::assert_refused(outcome, "no buffer `bb`; it has `b`");
}

#[test]
fn an_invalid_kernel_is_told_in_its_own_terms() {
    let main = |body| {
        format!(
            "@group(0) @binding(0) var<storage> x: array<f32>;\n@compute @workgroup_size(1) fn main() {{ {body} }}"
        )
    };
    for (wgsl, words) in [
        (main("x[0] = 1;"), "mine.wgsl:2: this is read-only"),
        (main("_ = x[x[0]];"), "mine.wgsl:2: an index must be an integer"),
        (
            main("_ = x[0] + z;") + "\n@group(0) @binding(0) var<storage> z: f32;",
            "the same @group and @binding",
        ),
        (main("var a = array(1, 2); _ = a[k];") + "override k = 2;", "index 2 is out of bounds"),
        (main("") + "fn f(a: f32) -> f32 { if a > 0 { return a; } }", "on every path"),
    ] {
        let message = run(&wgsl).unwrap_err().to_string();
        assert!(message.contains(words) && !message.contains("naga"), "{message}");
    }
}
