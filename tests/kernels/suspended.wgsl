// Kernels with long loops. `turns` is how long they run.

@group(0) @binding(0) var<uniform> turns: u32;
@group(0) @binding(1) var<storage, read_write> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> done: array<atomic<u32>>;

fn advance(value: ptr<function, u32>, count: u32) {
    for (var turn = 0u; turn < count; turn++) {
        *value = *value * 1664525u + turn;
    }
}

@compute @workgroup_size(8)
fn alone(@builtin(global_invocation_id) id: vec3u) {
    var value = values[id.x] + id.x;
    advance(&value, turns);
    values[id.x] = value;
}

var<workgroup> ring: array<u32, 8>;

// In each of `turns` rounds, an invocation advances its value by its own count, and passes it on.
@compute @workgroup_size(8)
fn together(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    var value = values[id.x];
    for (var round = 0u; round < turns; round++) {
        advance(&value, index);
        ring[index] = value;
        workgroupBarrier();
        value = ring[(index + 1u) % 8u];
        workgroupBarrier();
    }
    values[id.x] = value;
}

// Each workgroup waits for the one that is `turns` after it, which may be a wrapped -1.
@compute @workgroup_size(8)
fn waiting(@builtin(workgroup_id) group: vec3u) {
    let other = group.x + turns;
    var seen = 0u;
    while seen == 0u && other < arrayLength(&done) {
        seen = atomicLoad(&done[other]);
    }
    atomicStore(&done[group.x], seen + 1u);
}

@compute @workgroup_size(8)
fn endless(@builtin(global_invocation_id) id: vec3u) {
    while turns > 0u {
        values[id.x]++;
    }
}

// It comes to the end of `values` only after many turns.
@compute @workgroup_size(1)
fn overrunning() {
    for (var turn = 0u; turn < turns; turn++) {
        values[turn / 1000u] += 1u;
    }
}
