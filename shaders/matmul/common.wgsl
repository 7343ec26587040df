// Shared by the kernels that multiply. Workgroup (x, y, z) adds the products of segment z of K to tile
// (y, x) of plane z of `sums`.
//
// A step is STEP of K. It is summed from zero and then added to `sums`, in every dispatch alike, which makes
// the bits independent of slicing and keeps rounding errors from growing with K.
//
// The host defines STEP. Rows of `sums` start at a multiple of 4 and are padded to one. m, n and k are not 0.

struct Shape {
    m: u32,
    n: u32,
    k: u32,
    // The length of K that goes into one plane.
    segment: u32,
    a_offset: u32,
    a_line_stride: u32,
    a_k_stride: u32,
    b_offset: u32,
    b_line_stride: u32,
    b_k_stride: u32,
    // In vec4s.
    sums_offset: u32,
    sums_pitch: u32,
    sums_plane: u32,
    // 1 if `sums` holds the start of this segment from an earlier stage.
    resume: u32,
    // Applied once, with the step that ends at k.
    alpha: f32,
    // Where B's notes start, for cooperative.wgsl.
    b_notes: u32,
    // 1 while cooperative.wgsl is being checked on a known answer.
    is_check: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read_write> sums: array<vec4f>;

// The part of K that this dispatch does for a segment.
struct Stretch {
    begin: u32,
    end: u32,
}

fn stretch_of(segment: u32) -> Stretch {
    let start = segment * shape.segment;
    return Stretch(start + steps.begin * STEP, min(start + steps.end * STEP, shape.k));
}

// Workgroups that run together take tiles from a band of a few rows, so that they share more of both operands.
fn tile_of(workgroup: vec2u, grid: vec2u) -> vec2u {
    const BAND = 8u;
    let top = workgroup.y / BAND * BAND;
    let rows = min(BAND, grid.y - top);
    let number = (workgroup.y - top) * grid.x + workgroup.x;
    return vec2u(number / rows, top + number % rows);
}

// How the step that starts at some k is added to `sums`.
struct Flush {
    plane: u32,
    first: bool,
    scale: f32,
}

fn flush_of(segment: u32, k: u32) -> Flush {
    let first = k == segment * shape.segment && shape.resume == 0u;
    return Flush(shape.sums_offset + segment * shape.sums_plane, first, select(1.0, shape.alpha, k + STEP >= shape.k));
}

// A mat4x4f holds a 4 x 4 block of the result with a row in each of its vectors.
fn flush_block(flush: Flush, row: u32, column: u32, block: mat4x4f) {
    if row >= shape.m || column >= shape.n {
        return;
    }
    let at = flush.plane + min(row + vec4u(0u, 1u, 2u, 3u), vec4u(shape.m - 1u)) * shape.sums_pitch + column / 4u;
    var sum = block;
    // All four loads come before any store, so that they wait for memory together.
    if !flush.first {
        sum += mat4x4f(sums[at.x], sums[at.y], sums[at.z], sums[at.w]);
    }
    // Rows past the edge fall on the last one, which is stored after them.
    sums[at.w] = sum[3] * flush.scale;
    sums[at.z] = sum[2] * flush.scale;
    sums[at.y] = sum[1] * flush.scale;
    sums[at.x] = sum[0] * flush.scale;
}

// Adds the products of four rows' values and four columns' values at one k.
fn add_outer(block: mat4x4f, rows: vec4f, columns: vec4f) -> mat4x4f {
    return mat4x4f(
        fma(rows.xxxx, columns, block[0]),
        fma(rows.yyyy, columns, block[1]),
        fma(rows.zzzz, columns, block[2]),
        fma(rows.wwww, columns, block[3]),
    );
}

// The same for four k in turn.
fn add_product(block: mat4x4f, rows: mat4x4f, columns: mat4x4f) -> mat4x4f {
    let half = add_outer(add_outer(block, rows[0], columns[0]), rows[1], columns[1]);
    return add_outer(add_outer(half, rows[2], columns[2]), rows[3], columns[3]);
}
