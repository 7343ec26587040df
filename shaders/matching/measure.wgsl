// The exact keys of every row in the groups that the host has chosen, with an invocation for each.

struct Choice {
    count: u32,
}

@group(0) @binding(4) var<uniform> choice: Choice;
// Each a query and a group.
@group(0) @binding(5) var<storage, read> chosen: array<vec2u>;
@group(0) @binding(6) var<storage, read_write> measured: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let at = id.x / GROUP;
    let entry = chosen[min(at, choice.count - 1u)];
    let key = key_of_pair(Pair(entry.x, entry.y * GROUP + index % GROUP, at < choice.count, index));
    if at < choice.count {
        measured[id.x] = key;
    }
}
