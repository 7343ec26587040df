// An inclusive prefix sum: within each block, over the blocks' totals, and then adding those back.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> totals: array<u32>;

var<workgroup> block: array<u32, 64>;

@compute @workgroup_size(64)
fn blocks(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    var sum = values[id.x];
    for (var gap = 1u; gap < 64u; gap *= 2u) {
        block[index] = sum;
        workgroupBarrier();
        if index >= gap {
            sum += block[index - gap];
        }
        workgroupBarrier();
    }
    values[id.x] = sum;
    if index == 63u {
        totals[id.x / 64u] = sum;
    }
}

@compute @workgroup_size(1)
fn offsets() {
    var sum = 0u;
    for (var at = 0u; at < arrayLength(&values) / 64u; at++) {
        let total = totals[at];
        totals[at] = sum;
        sum += total;
    }
}

@compute @workgroup_size(64)
fn add(@builtin(global_invocation_id) id: vec3u, @builtin(workgroup_id) group: vec3u) {
    values[id.x] += totals[group.x];
}
