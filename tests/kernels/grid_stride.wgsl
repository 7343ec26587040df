@group(0) @binding(0) var<storage, read_write> values: array<u32>;

@compute @workgroup_size(16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    for (var at = id.x; at < arrayLength(&values); at += 16u * grid.x) {
        values[at] = values[at] * 3u + id.x;
    }
}
