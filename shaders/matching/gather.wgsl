// Copies rows of descriptors from a `Buffer`, where they have no padding, to where the other kernels can read them. An invocation
// writes one word.

struct Shape {
    rows: u32,
    row_bytes: u32,
    // The words from one row to the next in `gathered`, and the first to write there.
    pitch: u32,
    out_start: u32,
    // The byte at which row 0 starts in `source`.
    start: u32,
    // 1 if the rows are those in `listed`, from `first_listed` on and less `first_row`.
    is_listed: u32,
    first_listed: u32,
    first_row: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read> listed: array<u32>;
@group(0) @binding(3) var<storage, read_write> gathered: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var row = id.x / shape.pitch;
    let within = 4u * (id.x % shape.pitch);
    if row < shape.rows {
        if shape.is_listed != 0u {
            row = listed[shape.first_listed + row] - shape.first_row;
        }
        var word = 0u;
        if within < shape.row_bytes {
            let first = shape.start + row * shape.row_bytes + within;
            let bytes = min(shape.row_bytes - within, 4u);
            let shift = 8u * (first % 4u);
            let later = (source[(first + bytes - 1u) / 4u] << 1u) << (31u - shift);
            word = ((source[first / 4u] >> shift) | later) & (0xffffffffu >> (32u - 8u * bytes));
        }
        gathered[shape.out_start + id.x] = word;
    }
}
