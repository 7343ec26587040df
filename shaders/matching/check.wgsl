// Finds the first row of descriptors in a `Buffer` that would spoil a distance. 2^lane_bits invocations share a row.
//
// Magnitudes sort as their bits do, with NaNs last.

struct Shape {
    rows: u32,
    width: u32,
    lane_bits: u32,
    is_f16: u32,
    // The value at which the first row starts in `source`, and that row's index.
    start: u32,
    first_row: u32,
    // The bits of the largest magnitude that is allowed, and of the least that a row's largest may have unless it is zero.
    largest: u32,
    faintest: u32,
    // 0 for queries, and 1 for a train set.
    side: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> source: array<u32>;
// For each side, the complement of the first row that is too large, and of the first that is too faint. Zero means none.
@group(0) @binding(2) var<storage, read_write> refused: array<atomic<u32>, 4>;

var<workgroup> sizes: array<atomic<u32>, INVOCATIONS>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let lanes = 1u << shape.lane_bits;
    let row = id.x >> shape.lane_bits;
    atomicStore(&sizes[index], 0u);
    workgroupBarrier();
    var size = 0u;
    for (var column = index % lanes; column < select(0u, shape.width, row < shape.rows); column += lanes) {
        let at = shape.start + row * shape.width + column;
        let word = source[at >> shape.is_f16];
        size = max(size, select(word & 0x7fffffffu, (word >> (at % 2u * 16u)) & 0x7fffu, shape.is_f16 != 0u));
    }
    atomicMax(&sizes[index >> shape.lane_bits], size);
    workgroupBarrier();
    size = atomicLoad(&sizes[index >> shape.lane_bits]);
    if index % lanes == 0u && size != 0u && (size > shape.largest || size < shape.faintest) {
        atomicMax(&refused[2u * shape.side + u32(size < shape.faintest)], ~(shape.first_row + row));
    }
}
