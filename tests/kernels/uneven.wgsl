// Rows from `first` to `last`, every `every`th of them, cost 1,000 times the others.

struct Costly {
    first: u32,
    last: u32,
    every: u32,
    turns: u32,
}

@group(0) @binding(0) var<uniform> costly: Costly;
@group(0) @binding(1) var<storage, read_write> values: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let dear = id.y >= costly.first && id.y <= costly.last && id.y % costly.every == 0u;
    var value = id.x;
    for (var turn = 0u; turn < costly.turns * select(1u, 1000u, dear); turn++) {
        value = (value * 1664525u + turn) ^ (value >> 13u);
    }
    values[id.y * grid.x * 64u + id.x] = value;
}
