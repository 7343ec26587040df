// Adds all of its workgroup memory to its element of `values`, and then fills that memory for the next workgroup to find.

struct Cell {
    count: atomic<u32>,
    corners: array<vec3f, 3>,
    turn: mat2x2f,
}

override CELLS = 37u;

@group(0) @binding(0) var<storage, read_write> values: array<atomic<u32>>;

var<workgroup> cells: array<Cell, CELLS>;
var<workgroup> table: array<array<u32, 50>, 60>;
var<workgroup> few: array<i32, 5>;
var<workgroup> is_set: bool;

@compute @workgroup_size(4, 3)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    var found = u32(is_set) + u32(few[index % 5u]);
    for (var at = index; at < CELLS; at += 12u) {
        let corners = cells[at].corners[0] + cells[at].corners[1] + cells[at].corners[2];
        found += atomicExchange(&cells[at].count, 1u) + u32(corners.x + corners.z + cells[at].turn[1].y);
        cells[at].corners = array(vec3f(1.0), vec3f(1.0), vec3f(1.0));
        cells[at].turn = mat2x2f(1.0, 1.0, 1.0, 1.0);
    }
    for (var at = index; at < 3000u; at += 12u) {
        found += table[at / 50u][at % 50u];
        table[at / 50u][at % 50u] = 1u;
    }
    workgroupBarrier();
    if index < 5u {
        few[index] = 1;
    }
    if index == 0u {
        is_set = true;
    }
    workgroupBarrier();
    atomicAdd(&values[workgroup.x], found + u32(is_set) * u32(few[index % 5u]) * table[index][index]);
}
