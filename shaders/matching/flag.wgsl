// Shrinks the minima to a bit each, which says whether the group has a row within the radius. An invocation
// does one word.

struct Radius {
    count: u32,
    // The largest key within it.
    key: u32,
}

@group(0) @binding(0) var<uniform> radius: Radius;
@group(0) @binding(1) var<storage, read> minima: array<u32>;
@group(0) @binding(2) var<storage, read_write> flags: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let first = 32u * id.x;
    if first >= radius.count {
        return;
    }
    var word = 0u;
    for (var bit = 0u; bit < min(32u, radius.count - first); bit++) {
        word |= u32(minima[first + bit] <= radius.key) << bit;
    }
    flags[id.x] = word;
}
