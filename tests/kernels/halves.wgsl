enable f16;

@group(0) @binding(0) var<storage, read_write> values: array<vec2h>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    values[id.x] = values[id.x].yx * 2.0h;
}
