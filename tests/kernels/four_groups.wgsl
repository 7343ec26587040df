// Uses every bind group, and takes names that gpuslice's own code uses or calls.

struct Window {
    scale: u32,
    shift: u32,
    unused: vec2u,
}

struct Place {
    first: u32,
    rest: array<u32>,
}

@group(0) @binding(0) var<storage, read> proof: array<u32>;
@group(1) @binding(0) var<uniform> window: Window;
@group(2) @binding(0) var<storage, read> all: Place;
@group(3) @binding(0) var<storage, read_write> atomicAdd: array<u32>;

const ROW = 7u;

fn min(enter: u32, leave: u32) -> u32 {
    return enter ^ leave;
}

@compute @workgroup_size(8, 4)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) index: u32) {
    let at = (group.y * grid.x + group.x) * 32u + index;
    atomicAdd[at] = min(proof[at] * window.scale + window.shift, all.first + all.rest[at % arrayLength(&all.rest)]) + ROW;
}
