// Long loops around subgroup operations. A result is wrong if any operation has missed an invocation.

@group(0) @binding(0) var<uniform> turns: u32;
@group(0) @binding(1) var<storage, read_write> values: array<u32>;

// 0 if the whole subgroup is here.
fn missing(whole: u32) -> u32 {
    return whole - subgroupAdd(1u);
}

// The subgroups leave at different times, and in each turn, their invocations have loops of different lengths.
@compute @workgroup_size(64)
fn voting(@builtin(global_invocation_id) id: vec3u) {
    if id.x >= arrayLength(&values) {
        return;
    }
    let whole = subgroupAdd(1u);
    var done = 0u;
    var misses = 0u;
    while subgroupAny(done < turns + id.x) {
        for (var step = 0u; step <= id.x % 3u && done < turns + id.x; step++) {
            done++;
        }
        misses += missing(whole);
    }
    values[id.x] = done + misses;
}

// Nothing shows that a subgroup's invocations have the same number of turns, but they do.
@compute @workgroup_size(64)
fn unproved(@builtin(global_invocation_id) id: vec3u) {
    let whole = subgroupAdd(1u);
    var done = id.x;
    for (var turn = id.x / 4096u; turn < turns; turn++) {
        done += 1u + missing(whole);
    }
    values[id.x] = done;
}

var<workgroup> last: atomic<u32>;

// Each subgroup has its own number of turns before the barrier.
@compute @workgroup_size(64)
fn before_a_barrier(@builtin(global_invocation_id) id: vec3u, @builtin(subgroup_id) subgroup: u32) {
    let whole = subgroupAdd(1u);
    var done = 0u;
    for (var turn = subgroup; turn < turns; turn++) {
        done += 1u + missing(whole);
    }
    atomicMax(&last, done + subgroup);
    workgroupBarrier();
    values[id.x] = atomicLoad(&last) + id.x;
}
