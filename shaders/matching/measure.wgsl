// The exact keys of every row in the chosen groups, with an invocation for each.

struct Choice {
    count: u32,
    // The entries for one query, which end each of its lists with one that is not measured. If this is 0,
    // each entry has its query in place of a key.
    per_query: u32,
    per_list: u32,
}

@group(0) @binding(4) var<uniform> choice: Choice;
// Each a key, and a group or NONE.
@group(0) @binding(5) var<storage, read> chosen: array<vec2u>;
@group(0) @binding(6) var<storage, read_write> measured: array<u32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let at = id.x / GROUP;
    let entry = chosen[min(at, choice.count - 1u)];
    var pair = Pair(entry.x, entry.y * GROUP + index % GROUP, entry.y != NONE && at < choice.count, index);
    if choice.per_query != 0u {
        pair.query = at / choice.per_query;
        pair.is_wanted &= (at + 1u) % choice.per_list != 0u;
    }
    let key = key_of_pair(pair);
    if at < choice.count {
        measured[id.x] = key;
    }
}
