//! An index outside its array fails its job, or is ignored in the same way on every back end.

use gpuslice::{AccessKind, Engine, Error, ErrorKind, Kernel, OutOfBounds, Result};

use crate::common::engine;

fn kernel(declarations: &str, body: &str) -> Kernel {
    let wgsl = format!(
        "@group(0) @binding(0) var<storage, read> x: array<u32>;
        @group(0) @binding(1) var<storage, read_write> y: array<u32>;
        {declarations}
        @compute @workgroup_size(8) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let i = id.x; _ = x[0]; {body}
        }}"
    );
    Kernel::new("k.wgsl", &wgsl).unwrap()
}

/// Eight invocations, with six values in `x` and room for eight in `y`.
fn run(declarations: &str, body: &str, policy: OutOfBounds) -> Result<Vec<u32>> {
    let stage = kernel(declarations, body).workgroups([1]).out_of_bounds(policy);
    engine().chain().input("x", &[1_u32, 2, 3, 4, 5, 6]).output::<u32>("y", 8).stage(stage).run()?.take("y")
}

#[track_caller]
fn assert_fails(declarations: &str, body: &str, words: &str) {
    let error = run(declarations, body, OutOfBounds::Error).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfBounds && error.message().contains(words), "{body}: {error}");
}

fn fill() -> Kernel {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    y[id.x] = 1.0;
}";
    Kernel::new("fill.wgsl", wgsl).unwrap()
}

#[track_caller]
fn assert_is_the_write_past_3000(error: &Error) {
    let expected = "fill.wgsl:4: wrote y[3000], but y has 3000 elements
 4 |     y[id.x] = 1.0;
   |     ^^^^^^^
note: in the invocation with global id (3000, 0, 0)
hint: guard the index, or use `count([3000])`, which runs no invocation past the end";
    assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::OutOfBounds, expected));
    let access = error.out_of_bounds().unwrap();
    assert_eq!(
        (access.kind, &*access.array, access.index, access.length),
        (AccessKind::Write, "y", 3000, 3000)
    );
    assert_eq!(
        (&*access.file, access.line, access.column, access.invocation),
        ("fill.wgsl", 4, 5, [3000, 0, 0])
    );
}

fn check_a_write_past_the_end(engine: &Engine) {
    let chain = |stage| engine.chain().output::<f32>("y", 3000).stage(stage);
    let job = chain(fill().workgroups([47])).spawn().unwrap();
    assert_eq!(job.partials().count(), 0);
    assert_eq!(job.report().recoveries, 0);
    assert_is_the_write_past_3000(&job.wait().unwrap_err());
    for stage in [fill().count([3000]), fill().workgroups([47]).out_of_bounds(OutOfBounds::Ignore)] {
        assert_eq!(chain(stage).run().unwrap().take::<f32>("y").unwrap(), [1.0; 3000]);
    }
}

#[test]
fn a_write_past_the_end_names_its_place_and_is_not_retried() {
    check_a_write_past_the_end(engine());
}

#[cfg(feature = "server")]
#[test]
fn a_server_reports_the_same_access() {
    let served = crate::common::server::Served::new(engine(), 1 << 28);
    check_a_write_past_the_end(&served.client());
}

#[test]
fn every_kind_of_index_is_checked() {
    let pointer = "fn set_to(p: ptr<function, u32>) { *p = 1; } fn at(p: ptr<function, array<u32, 3>>, i: u32) -> u32 { return p[i]; }";
    for (declarations, body, words) in [
        ("", "y[i] = x[i32(i) - 1];", "read x[-1], but x has 6 elements"),
        ("", "y[i] = x[i - 1];", "read x[4294967295]"),
        ("fn twice(v: u32) -> u32 { return 2 * v; }", "y[i] = twice(twice(x[i]) + x[0]);", "read x[6]"),
        (
            "",
            "var a = x[i]; var b = 0u; for (var k = 0; k < 3; k++) { b += a; a = 0; } y[i] = b;",
            "read x[6]",
        ),
        ("", "let v = x[i]; var n = 0u; while n < v { n++; } y[i] = 1;", "read x[6]"),
        ("", "let p = &x[i]; var n = 0u; for (var k = 0; k < 3; k++) { n += *p; } y[i] = n;", "read x[6]"),
        ("", "let p = &y[i + 1]; var n = x[0]; for (var k = 0; k < 3; k++) { n++; *p = n; }", "wrote y[8]"),
        ("", "y[i] = x[6];", "read x[6]"),
        ("", "y[i + 1] += 1;", "wrote y[8]"),
        ("", "y[x[i]] = 1;", "read x[6]"),
        ("", "y[i] = x[x[min(i, 5)]];", "read x[6]"),
        ("", "if x[i] == 0 { return; } y[i] = 1;", "read x[6]"),
        ("", "switch x[i] { case 1 { y[i] = 1; } default {} }", "read x[6]"),
        ("", "let v = vec3u(i); y[i] = v[i];", "read v[3], but v has 3 elements"),
        ("", "var m = mat2x2f(); y[i] = u32(m[i / 4][i]);", "read m[i / 4][2], but m[i / 4] has 2"),
        ("", "var a: array<u32, 2>; a[1] = x[i]; y[i] = a[1];", "read x[6]"),
        ("", "var a: array<vec2u, 2>; a[i % 2].x = x[i]; a[i % 2].y = 1; y[i] = a[i % 2].x;", "read x[6]"),
        ("", "var a = vec2(x[i], x[i + 9]); a.y = 0; let b = a; y[i] = b.x;", "read x[6]"),
        ("", "var a: array<u32, 40>; a[i] = x[i]; a[39] = 1; y[i] = a[i];", "read x[6]"),
        ("", "y[i] = u32((x[i] == 77) & (x[i] == 78));", "read x[6]"),
        ("", "y[i] = select(vec2u(x[i]), vec2u(), vec2(true, false)).y;", "read x[6]"),
        ("var<private> p: u32; fn keep(i: u32) { p = x[i]; }", "keep(i); y[i] = p;", "read x[6]"),
        ("var<workgroup> w: array<u32, 7>;", "w[i] = 1; y[i] = 1;", "wrote w[7], but w has 7"),
        ("var<workgroup> w: array<u32, 7>;", "y[i] = workgroupUniformLoad(&w[x[5] + 1]);", "read w[7]"),
        (
            "var<workgroup> w: array<atomic<u32>, 1>;",
            "y[i] = atomicLoad(&w[i]);",
            "read w[1], but w has 1 element\n",
        ),
        (
            "var<workgroup> w: array<atomic<u32>, 7>;",
            "atomicMax(&w[i], 1u); y[i] = 1;",
            "an atomic operation on w[7]",
        ),
        (pointer, "var a: array<u32, 3>; set_to(&a[i]); y[i] = a[0];", "wrote a[3]"),
        (pointer, "var a: array<u32, 3>; y[i] = at(&a, i);", "read p[3]"),
    ] {
        assert_fails(declarations, body, words);
    }
}

#[test]
fn a_value_that_is_read_and_discarded_is_no_error() {
    let functions =
        "fn get_x(i: u32) -> u32 { return x[i]; } fn put(i: u32, v: u32) { if i < 6 { y[i] = v; } }
        fn first(a: u32, b: u32) -> u32 { return a * 1; } fn second(a: u32, b: u32) -> u32 { return first(b, a); }
        fn maybe(p: ptr<function, u32>, is: bool) { if is { *p = 1; } }";
    for body in [
        "y[i] = select(0, x[i], i < 6);",
        "y[i] = select(vec2u(x[i]), vec2u(), vec2(i >= 6)).x;",
        "let v = x[i] * 1; if i < 6 { y[i] = v; }",
        "let pair = vec2(x[i], x[i + 9]); if i < 6 { y[i] = pair.x; }",
        "var sum = 0u; for (var k = 0u; k < x[0]; k++) { sum += x[i]; } if i >= 6 { return; } y[i] = sum;",
        "for (var k = 0; k < 2; k++) { var v: u32; if k == 0 { v = x[i + 9]; } else { y[i] = v; } } put(i, x[i]);",
        "put(i, get_x(i));",
        "var a = x[i + 9]; var b = x[i]; for (var k = 0; k < 2; k++) { a = b; } put(i, a);",
        "put(i, second(x[i + 9], x[i]));",
        "var near: array<u32, 3>; for (var k = 0u; k < 3; k++) { near[k] = x[i + 9 * k]; } put(i, near[x[0] - 1]);",
        "var pair = vec2(x[i], x[i + 9]); put(i, pair.x);",
        "var pair = vec2u(x[i + 9]); pair.x = x[i]; pair.y = 0; put(i, dot(pair, vec2(1u)));",
        "if (i < 6) & (x[i] > 0) { y[i] = x[i]; }",
        "if (x[i] == 0) | (i >= 6) { return; } y[i] = x[i];",
        "if i < 6 && x[i] > 0 { y[i] = x[i]; }",
        "let p = &y[i + 9]; var a: array<u32, 2>; maybe(&a[i], i < 2); put(i, x[i]);",
    ] {
        let outcome = run(functions, body, OutOfBounds::Error);
        assert_eq!(outcome, Ok(vec![1, 2, 3, 4, 5, 6, 0, 0]), "{body}");
    }
}

#[test]
fn ignored_reads_of_any_type_give_zero() {
    let declarations = "struct Pair { a: u32, b: vec2u } var<workgroup> w: array<atomic<u32>, 6>;";
    for body in [
        "var pairs: array<Pair, 6>; pairs[i].b.y = i + 1; let pair = pairs[i]; y[i] = pair.b.y;",
        "let rows = array(array(1u), array(2u), array(3u), array(4u), array(5u), array(x[5])); y[i] = rows[i][0];",
        "atomicStore(&w[i], i + 1); y[i] = atomicCompareExchangeWeak(&w[i], 99u, 0u).old_value;",
    ] {
        assert_eq!(run(declarations, body, OutOfBounds::Ignore), Ok(vec![1, 2, 3, 4, 5, 6, 0, 0]), "{body}");
    }
}

#[test]
fn a_loop_that_runs_off_the_end_stops() {
    assert_fails("", "var at = i; while x[at] != 9 { at++; } y[i] = at;", "read x[6]");
    assert_fails("", "var at = i; while x[at] != 9 { at++; } workgroupBarrier(); y[i] = at;", "read x[6]");
    assert_fails("", "for (var at = 0u; at < x[0] - 2; at++) { y[at] = 1; }", "wrote y[8]");
}

#[test]
fn of_jobs_that_share_a_submission_only_the_guilty_ones_fail() {
    let (engine, kernel) = (Engine::new().unwrap(), fill());
    let start = |len| engine.chain().output::<f32>("y", len).stage(kernel.workgroups([1])).spawn().unwrap();
    // Jobs share only once their cost is known.
    (0..4).for_each(|_| drop(start(64).wait().unwrap()));
    let lengths: Vec<_> = (0..300).map(|job| if job % 3 == 1 { 1 + job % 63 } else { 64 }).collect();
    let jobs: Vec<_> = lengths.iter().map(|&len| start(len)).collect();
    for (job, len) in jobs.into_iter().zip(lengths) {
        match job.wait() {
            Ok(mut outputs) => assert_eq!((len, outputs.take::<f32>("y").unwrap()), (64, vec![1.0; 64])),
            Err(error) => {
                assert_eq!(error.out_of_bounds().map(|access| access.length), Some(len as u32), "{error}")
            }
        }
    }
}

#[test]
fn the_stage_that_went_wrong_is_named_and_no_later_round_runs() {
    let next = kernel("", "y[y[0] + i / 8] = 1; workgroupBarrier(); if i == 0 { y[i]++; }");
    let stages = [fill().count([1]).bind("y", "z"), next.workgroups([1])];
    let chain = engine().chain().input("x", &[0_u32]).in_out("y", &[2_u32; 8]).scratch::<f32>("z", 1);
    let error = chain.repeat(u64::MAX, stages).run().unwrap_err();
    assert!(error.message().contains("k.wgsl:5: wrote y[8]"), "{error}");
}

#[test]
fn a_loop_over_a_whole_array_vouches_only_for_its_own_counter_in_that_array() {
    let over =
        |array, index| format!("for (var k = 0u; k < arrayLength(&{array}); k++) {{ y[i] += {index}; }}");
    assert_eq!(run("", &over("x", "x[k]"), OutOfBounds::Error).unwrap(), [21; 8]);
    assert_fails("", &over("y", "x[k]"), "read x[6]");
    assert_fails("", &over("x", "x[k + 1]"), "read x[6]");
    assert_fails("", &over("x", "x[k]").replace('<', "<="), "read x[6]");
    assert_fails("", &over("x", "x[k]").replace("{ y", "{ k += 6; y"), "read x[6]");
    assert_fails("", "var k = 0u; for (; k < arrayLength(&x); k++) {} y[i] = x[k];", "read x[6]");
}
