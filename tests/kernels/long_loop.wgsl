// `whole` and `stepped` both take each value through 100,000 turns of a generator.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

fn advance(at: u32, begin: u32, end: u32) {
    var value = values[at];
    for (var turn = begin; turn < end; turn++) {
        value = value * 1664525u + turn;
    }
    values[at] = value;
}

@compute @workgroup_size(8)
fn whole(@builtin(global_invocation_id) id: vec3u) {
    advance(id.x, 0u, 100000u);
}

@compute @workgroup_size(8)
fn stepped(@builtin(global_invocation_id) id: vec3u) {
    advance(id.x, steps.begin, steps.end);
}
