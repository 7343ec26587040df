//! Ways of running a valid kernel that would give a wrong result are refused, and their right neighbours are not.

use gpuslice::{Kernel, Result, Stage};

use crate::common::{assert_refused, engine};

fn kernel(declarations: &str, body: &str) -> Kernel {
    let wgsl = format!(
        "@group(0) @binding(0) var<storage, read_write> y: array<u32>;
        {declarations}
        @compute @workgroup_size(8)
        fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {{ {body} }}"
    );
    Kernel::new("k.wgsl", &wgsl).unwrap()
}

fn run(stage: Stage, len: usize) -> Result<Vec<u32>> {
    engine().chain().output::<u32>("y", len).stage(stage).run()?.take("y")
}

#[test]
fn a_count_that_cuts_a_workgroup_of_a_grid_stride_loop_is_refused() {
    let function =
        "fn fill(first: u32, stride: u32) { var at = first; while at < 40 { y[at] = 1; at += stride; } }";
    for body in [
        "for (var at = id.x; at < 40; at += grid.x * 8) { y[at] = 1; }",
        "for (var k = 0u; k < 3; k++) { let at = k * (grid * 8).x + id.x; if at < 40 { y[at] = 1; } }",
        "fill(id.x, grid.x * 8);",
        "let run = 39 / (grid.x * 8) + 1; for (var at = id.x * run; at < min(40, (id.x + 1) * run); at++) { y[at] = 1; }",
    ] {
        let kernel = kernel(function, body);
        assert_refused(run(kernel.count([10]), 40), "covers 16 invocations, so a count of 10");
        assert_eq!(run(kernel.count([16]), 40).unwrap(), [1; 40], "{body}");
    }
}

#[test]
fn other_uses_of_the_grids_size_go_with_any_count() {
    for (body, value) in [
        ("let at = id.x + id.y * grid.x * 8; for (var k = 0u; k < 3; k++) { y[at] += 1; }", 3),
        ("y[id.x] = id.x + grid.x - id.x;", 2),
        (
            "var seed = id.x; for (var k = 0; k < 3; k++) { seed = seed * 77 + grid.x; y[id.x] += u32(seed % 5 < 9); }",
            3,
        ),
        ("for (var row = id.y; row < 1; row += grid.y) { y[row * 10 + id.x] = 1; }", 1),
    ] {
        assert_eq!(run(kernel("", body).count([10]), 10).unwrap(), [value; 10], "{body}");
    }
}

const EACH_STEP: &str = "for (var s = steps.begin; s < steps.end; s++)";

#[test]
fn steps_that_overwrite_their_result_are_refused() {
    let function = format!("fn total() -> u32 {{ var sum = 0u; {EACH_STEP} {{ sum += s; }} return sum; }}");
    for body in [
        format!("var sum = 0u; {EACH_STEP} {{ sum += 1; }} y[id.x] = sum;"),
        format!(
            "var most = 0u; {EACH_STEP} {{ if s % 7 > most {{ most = s % 7; }} }} if id.x < 8 {{ y[id.x] = most; }}"
        ),
        format!("var sum = 0u; {EACH_STEP} {{ sum += s; y[id.x] = sum; }}"),
        format!("var sum = 0u; {EACH_STEP} {{ sum += s; }} if steps.end == 200 {{ y[id.x] = sum; }}"),
        format!("var found = 0u; {EACH_STEP} {{ if s == id.x {{ found = s; }} }} y[id.x] = found;"),
        format!("y[id.x] = 0; {EACH_STEP} {{ y[id.x] += s; }}"),
        "var s = steps.begin; var sum = 0u; while s < steps.end { sum += s; s++; } y[id.x] = sum;".into(),
        "y[id.x] = total();".into(),
    ] {
        assert_refused(run(kernel(&function, &body).count([8]).steps(200), 16), "overwrites `y`");
    }
}

#[test]
fn reading_one_member_of_a_struct_does_not_carry_another() {
    let declarations = "struct Body { place: f32, force: f32 } @group(0) @binding(1) var<storage, read_write> bodies: array<Body>;";
    let body =
        format!("var force = 0.0; {EACH_STEP} {{ force += bodies[s].place; }} bodies[id.x].force = force;");
    let stage = kernel(declarations, &body).count([8]).steps(8);
    assert_refused(engine().chain().scratch::<u8>("bodies", 64).stage(stage).run(), "overwrites `bodies`");
}

#[test]
fn steps_that_carry_their_state_or_write_their_own_places_run() {
    for (body, expected) in [
        (format!("var sum = y[0]; {EACH_STEP} {{ sum++; }} y[0] = sum;"), [3, 0, 0]),
        (
            format!("var sum = 0u; {EACH_STEP} {{ sum++; }} y[0] += sum; y[1] = steps.end; y[2] = y[0];"),
            [3, 3, 3],
        ),
        (
            format!(
                "var sum = 0u; if steps.begin > 0 {{ sum = y[0]; }} {EACH_STEP} {{ sum++; }} y[0] = sum;"
            ),
            [3, 0, 0],
        ),
        (format!("{EACH_STEP} {{ y[s] = s; }}"), [0, 1, 2]),
        (format!("var last = 0u; {EACH_STEP} {{ last = s; }} y[0] = last;"), [2, 0, 0]),
        ("var s = steps.begin; while s < steps.end { s++; } y[0] = s;".into(), [3, 0, 0]),
        (format!("{EACH_STEP} {{ if s == 1 {{ var own = s; own *= 5; y[0] = own; }} }}"), [5, 0, 0]),
        (format!("y[1] = 0; {EACH_STEP} {{ y[1] += 1; }} y[0] += y[1];"), [3, 1, 0]),
        (
            format!(
                "var n = 0u; {EACH_STEP} {{ n++; }} if steps.begin == 0 {{ y[0] = n; }} else {{ y[0] += n; }}"
            ),
            [3, 0, 0],
        ),
        (format!("{EACH_STEP} {{ if s == 1 {{ y[0] = s; }} }}"), [1, 0, 0]),
        (
            format!(
                "var found = 9u; {EACH_STEP} {{ if s == 1 {{ found = s; }} }} if found == 9 {{ return; }} y[0] = found;"
            ),
            [1, 0, 0],
        ),
    ] {
        assert_eq!(run(kernel("", &body).count([1]).steps(3).max_steps(1), 3).unwrap(), expected, "{body}");
    }
}

#[test]
fn rows_that_were_not_final_are_right_in_the_result_and_are_delivered_again() {
    const LEN: usize = 1 << 18;
    let reversed = kernel("", &format!("y[{LEN} - 1 - id.x] = id.x + 1;"));
    let stage = reversed.count([LEN]).final_rows("y", 1);
    let job = engine().chain().output::<u32>("y", LEN).stage(stage).spawn().unwrap();
    let (expected, mut assembled): (Vec<_>, _) = ((1..=LEN as u32).rev().collect(), vec![0; LEN]);
    for part in job.partials() {
        assembled[part.range.clone()].copy_from_slice(&part.values::<u32>());
    }
    assert!(assembled == expected && job.wait().unwrap().take::<u32>("y").unwrap() == expected);
}

#[test]
fn flat_coordinates_are_refused_for_vec3s_and_padded_ones_are_not() {
    let kernel = kernel("@group(0) @binding(1) var<storage> p: array<vec3u>;", "y[id.x] = p[id.x].z;");
    let run = |values: Vec<u32>| {
        engine().chain().input("p", values).output::<u32>("y", 3).stage(kernel.count([3])).run()
    };
    for points in [4, 5, 8] {
        let error = run((0..3 * points).collect()).unwrap_err().to_string();
        assert!(error.contains("`p` needs") && error.contains("a vec3 takes the room of a vec4"), "{error}");
    }
    for padding in [0, 1] {
        let padded = (0..3).flat_map(|point| [1, 2, point, padding]).collect();
        assert_eq!(run(padded).unwrap().take::<u32>("y").unwrap(), [0, 1, 2]);
    }
}

#[test]
fn a_buffer_may_have_the_sizes_that_wgpu_binds() {
    let run = |declaration: &str, read: &str, words: Vec<u32>| {
        let kernel = kernel(
            &format!("struct List {{ head: vec4u, items: array<u32> }} @group(0) @binding(1) {declaration};"),
            &format!("y[0] = {read};"),
        );
        engine()
            .chain()
            .input("b", words)
            .output::<u32>("y", 1)
            .stage(kernel.count([1]))
            .run()?
            .take::<u32>("y")
    };
    assert_refused(run("var<storage> b: List", "b.items[0]", vec![1; 5]), "`b` needs at least 32 bytes");
    assert_eq!(run("var<storage> b: List", "arrayLength(&b.items)", vec![1; 9]), Ok(vec![5]));
    for words in [3, 4, 64, 100_000] {
        assert_eq!(run("var<uniform> b: vec3u", "b.z", vec![7; words]), Ok(vec![7]));
    }
    assert_eq!(run("var<storage> b: array<u32, 4>", "b[3]", [vec![7; 4], vec![0; 60]].concat()), Ok(vec![7]));
    assert_refused(run("var<storage> b: array<u32, 4>", "b[3]", vec![7; 8]), "`b` needs 16 bytes");
}

#[test]
fn lanes_without_an_invocation_do_not_meet_the_drivers_loop_cap() {
    for size in [1, 4, 10] {
        let wgsl = format!(
            "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
            @compute @workgroup_size({size}) fn main(@builtin(local_invocation_index) index: u32) {{
                var at = 1u;
                while x[at % 4] != 9 {{ at++; }}
                if index == 0 {{ x[0] = at; }}
            }}"
        );
        let stage = Kernel::new("search.wgsl", &wgsl).unwrap().workgroups([1]);
        let mut outputs = engine().chain().in_out("x", &[0_u32, 1, 4, 9]).stage(stage).run().unwrap();
        assert_eq!(outputs.take::<u32>("x").unwrap(), [3, 1, 4, 9]);
    }
}
