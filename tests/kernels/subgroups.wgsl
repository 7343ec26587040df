enable subgroups;

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) size: u32) {
    let value = values[id.x];
    values[id.x] = subgroupAdd(value) + subgroupShuffle(value, (lane + 1u) % size) + lane;
}
