// The scan for very few queries, which memory bandwidth limits. Workgroup (x, y) finds the minima of query x
// in INVOCATIONS / GROUP groups, with an invocation for each row.

@group(0) @binding(4) var<storage, read_write> minima: array<u32>;

var<workgroup> least: array<atomic<u32>, INVOCATIONS / GROUP>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) index: u32) {
    let row = tile.y * INVOCATIONS + index;
    let leads = index % GROUP == 0u;
    if leads {
        atomicStore(&least[index / GROUP], NONE);
    }
    workgroupBarrier();
    atomicMin(&least[index / GROUP], key_of_pair(Pair(tile.x, row, true, index)));
    workgroupBarrier();
    if leads && row < shape.rows {
        minima[tile.x * shape.groups + row / GROUP] = atomicLoad(&least[index / GROUP]);
    }
}
