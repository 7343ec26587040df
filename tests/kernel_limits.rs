//! A kernel that would exhaust a compiler is refused, and one that is merely large runs.

use gpuslice::{ErrorKind, Kernel, Result};

use crate::common::engine;

const COUNT: u32 = 5000;

fn run(declarations: &str, body: &str) -> Result<Vec<u32>> {
    let wgsl = format!(
        "{declarations}
        @group(0) @binding(0) var<storage, read_write> y: array<u32>;
        @compute @workgroup_size(8, 2) fn main(@builtin(global_invocation_id) id: vec3u) {{
            let i = id.y * {COUNT} / 4 + id.x; {body}
        }}"
    );
    let stage = Kernel::new("k.wgsl", &wgsl)?.count([COUNT as usize / 4, 4]);
    engine().chain().output::<u32>("y", COUNT as usize).stage(stage).run()?.take("y")
}

#[test]
fn what_would_exhaust_memory_is_refused_with_its_name_and_the_limit() {
    let doubled = |line: fn(usize) -> String| (1..=40).map(line).collect::<String>();
    let calls = doubled(|at| format!("fn f{at}(x: u32) -> u32 {{ return f{0}(x) + f{0}(x + 1); }}", at - 1));
    let constants = doubled(|at| format!("const c{at} = array(c{0}, c{0});", at - 1));
    for (declarations, body, words) in [
        (
            "var<private> w: array<u32, 100000000>;",
            "y[i] = w[i];",
            ["k.wgsl:1: `w` takes 400000000 bytes", "131072"],
        ),
        ("", "var a: array<u32, 20000>; var b = a; y[i] = b[i];", ["variables take 160000", "131072"]),
        ("const c = array<u32, 100000000>();", "y[i] = c[i];", ["`c` takes 400000000 bytes", "1048576"]),
        ("", "y[i] = array<u32, 100000000>()[i];", ["a value takes 400000000 bytes", "1048576"]),
        (
            &format!("fn f0(x: u32) -> u32 {{ return x; }} {calls}"),
            "y[i] = f40(i);",
            ["inlined, `main`", "262144"],
        ),
        (&format!("{constants} const c0 = 1u;"), "_ = c40[0];", ["`c40`", "4194304"]),
        (
            "@group(0) @binding(1000) var<uniform> far: u32;",
            "y[i] = far;",
            ["`far` is at @binding(1000)", "999"],
        ),
    ] {
        let error = run(declarations, body).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Kernel && words.iter().all(|own| error.message().contains(own)),
            "{error}"
        );
    }
}

#[track_caller]
fn assert_gives(declarations: &str, body: &str, expected: fn(u32) -> u32) {
    assert!(run(declarations, body).unwrap() == (0..COUNT).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn a_large_private_array_starts_as_zeros_in_every_invocation() {
    let body = "w[i % 1025] += f32(i); w[(i + 1) % 1025] += 1; y[i] = u32(w[i % 1025] + w[(i + 1) % 1025] + w[(i + 7) % 1025]);";
    assert_gives("var<private> w: array<f32, 1025>;", body, |i| i + 1);
}

#[test]
fn a_large_stack_of_structs_can_be_passed_by_pointer_and_copied() {
    let declarations = "
        struct Item { is_set: bool, place: vec3f, turn: mat2x2f, depth: i32 }
        struct Stack { top: u32, items: array<Item, 110> }
        fn push(stack: ptr<function, Stack>, item: Item) { stack.items[stack.top] = item; bump(&stack.top); }
        fn bump(number: ptr<function, u32>) { *number += 1; }
        fn depth(i: u32) -> u32 {
            var stack: Stack;
            for (var k = 0u; k <= i % 5; k++) { push(&stack, Item(k > 0, vec3f(f32(k)), mat2x2f(1, 2, 3, f32(i)), -1)); }
            var copy = stack;
            stack = Stack();
            let last = copy.items[copy.top - 1];
            return u32(last.is_set) + u32(last.place[i % 3] + last.turn[1].y) + u32(-last.depth) + stack.top;
        }";
    let body = "var small = 5u; bump(&small); y[i] = depth(i) + depth(0) + small;";
    assert_gives(declarations, body, |i| u32::from(i % 5 > 0) + i % 5 + i + 1 + 1 + 6);
}

#[test]
fn a_large_array_can_hold_numbers_of_16_and_64_bits() {
    let declarations = "enable f16;
        struct Item { half: f16, turn: mat2x2<f16>, double: f64, long: i64 }
        var<private> items: array<Item, 1025>;";
    let body = "items[i % 1025] = Item(f16(i % 9) / -4, mat2x2<f16>(1, 2, 3, 4), f64(i) + 1e12lf, -(i64(i) << 33));
        let item = items[i % 1025];
        let unset = items[(i + 1) % 1025].double;
        y[i] = u32(item.half * -4 + item.turn[1].x) + u32(f32(item.double - 1e12lf + unset)) + u32(-item.long >> 33);";
    assert_gives(declarations, body, |i| i % 9 + 3 + 2 * i);

    let table: String = (0..600_u64).map(|at| format!("{}lu,", at << 40 | 7)).collect();
    let body = "y[i] = u32(table[i % 600] >> 40) + u32(table[i % 600]);";
    assert_gives(&format!("const table = array({table});"), body, |i| i % 600 + 7);
}

#[test]
fn a_large_table_can_be_indexed_and_can_fill_a_variable() {
    let pairs: String = (0..600).map(|at| format!("vec2({at}, {}),", 2 * at)).collect();
    let declarations = format!("const table = array({pairs}); var<private> own: array<vec2i, 600> = table;");
    let body = "own[i % 600].x += 1; y[i] = u32(table[i % 600].y + own[i % 600].x + own[(i + 1) % 600][0]);";
    assert_gives(&declarations, body, |i| 3 * (i % 600) + 1 + (i + 1) % 600);
}

#[test]
fn a_large_array_can_be_passed_returned_and_kept_by_value() {
    let declarations = "alias Row = array<u32, 600>;
        fn marked(at: u32, value: u32) -> Row { var row: Row; row[at] = value; return row; }
        fn pick(row: Row, at: u32) -> u32 { return row[at]; }
        fn same(row: Row) -> Row { return row; }
        fn both(one: Row, other: Row, at: u32) -> u32 { return 10 * one[at] + other[at]; }";
    let body = "let at = i % 600; var own = marked(at, i); let before = own; own[at] = 0;
        y[i] = before[at] + pick(own, at) + pick(Row(), at) + 1000 * both(same(marked(at, 1)), marked(at, 2), at);";
    assert_gives(declarations, body, |i| i + 12_000);
}

#[test]
fn large_arrays_can_be_swapped_and_can_come_from_and_go_to_other_memory() {
    let declarations = "struct Block { count: u32, rows: array<array<vec2u, 30>, 10> }
        var<workgroup> shared_block: Block;
        var<private> one: Block;
        var<private> other: Block;";
    let body = "one.count = 5; one.rows[i % 10][i % 30].y = i;
        let spare = one; one = other; other = spare;
        let zeros = shared_block;
        if zeros.count == 1 { shared_block = other; }
        y[i] = other.rows[i % 10][i % 30].y + other.count + one.count + zeros.rows[i % 10][i % 30].x;";
    assert_gives(declarations, body, |i| i + 5);

    let wgsl = "struct Row { head: vec2u, values: array<u32, 300> }
        @group(0) @binding(0) var<storage, read_write> rows: array<Row>;
        fn body(index: vec4u, count: vec4u) { var row = rows[index.x]; row.values[index.x] = 0; rows[index.x] = row; }";
    let (start, stage): (Vec<u32>, _) =
        ((0..3020).collect(), Kernel::new("rows.wgsl", wgsl).unwrap().loops([10]));
    let expected: Vec<_> = start.iter().map(|&at| if at % 302 == 2 + at / 302 { 0 } else { at }).collect();
    assert_eq!(engine().chain().in_out("rows", start).stage(stage).run().unwrap().take("rows"), Ok(expected));
}
