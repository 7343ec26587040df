// An input, read four words at a time. The host puts its name and its binding into this text, and defines WIDE and `Cell`.
// A wide kernel loads whole vec4s, so its words are neighbours, start at a multiple of 4, and are padded to one.

@group(0) @binding(BINDING) var<storage, read> ARRAY: array<Cell>;

// The words from `at` on, of `len` that lie a `stride` apart. Those past the end are any that can be read.
fn ARRAY_quad(start: u32, stride: u32, at: u32, len: u32) -> vec4u {
    if WIDE {
        return vec4u(ARRAY[(start + min(at, len - 1u)) / 4u]);
    }
    let places = start + min(at + vec4u(0u, 1u, 2u, 3u), vec4u(len - 1u)) * stride;
    return vec4u(vec4u(ARRAY[places.x]).x, vec4u(ARRAY[places.y]).x, vec4u(ARRAY[places.z]).x, vec4u(ARRAY[places.w]).x);
}
