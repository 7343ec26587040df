// Draws a depth or multisampled texture from the plain one that uploads go to. The host defines `Value`, the counters'
// constants and the fragment entry point, which calls `fetch`.

@group(0) @binding(0) var staged: texture_2d_array<Value>;
@group(0) @binding(1) var<storage, read_write> proof: array<atomic<u32>, COUNTERS * COUNTER_STRIDE>;

// One triangle covers the whole target.
@vertex
fn cover(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
    return vec4f(vec2f(vec2u(corner & 1u, corner >> 1u)) * 4.0 - 1.0, 0.0, 1.0);
}

// Each texel counts itself, as a workgroup does.
fn fetch(position: vec4f, layer: u32) -> vec4<Value> {
    let texel = vec2u(position.xy);
    if layer == 0u {
        atomicAdd(&proof[texel.x % COUNTERS * COUNTER_STRIDE], 1u);
    }
    return textureLoad(staged, texel, layer, 0);
}
