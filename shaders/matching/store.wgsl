// Writes a block's lists to the caller's buffers, as indices and distances. An invocation writes one of each.

const NONE = 0xffffffffu;

struct Shape {
    queries: u32,
    // The results for a query, and how many of those its list has.
    k: u32,
    listed: u32,
    out_start: u32,
    // The largest key that counts, and the bits of the distance where there is no match.
    most: u32,
    no_distance: u32,
    is_dot: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> best: array<vec2u>;
@group(0) @binding(2) var<storage, read_write> indices: array<u32>;
@group(0) @binding(3) var<storage, read_write> distances: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let query = id.x / shape.k;
    let place = id.x % shape.k;
    if query < shape.queries {
        let entry = best[query * (shape.listed + 1u) + min(place, shape.listed)];
        // This undoes `keys_of` in common.wgsl. A dot product's score is its negative.
        var bits = select(0u - entry.x, entry.x & 0x7fffffffu, entry.x >= 0x80000000u);
        bits ^= select(0u, 0x80000000u, shape.is_dot != 0u && bits != 0u);
        let is_found = place < shape.listed && entry.x <= shape.most;
        indices[shape.out_start + id.x] = select(NONE, entry.y, is_found);
        distances[shape.out_start + id.x] = select(shape.no_distance, bits, is_found);
    }
}
