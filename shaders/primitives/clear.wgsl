// Zeroes an array. Unlike a transfer, a kernel can share a slice with the stages around it.

struct Shape { len: u32 }

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read_write> out: array<u32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.len {
        out[id.x] = 0u;
    }
}
