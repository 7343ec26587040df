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
fn main(@builtin(global_invocation_id) id: vec3u) {
    let at = id.x / GROUP;
    if at >= choice.count {
        return;
    }
    let entry = chosen[at];
    var query = entry.x;
    var wanted = entry.y != NONE;
    if choice.per_query != 0u {
        query = at / choice.per_query;
        wanted &= (at + 1u) % choice.per_list != 0u;
    }
    var key = NONE;
    if wanted {
        key = key_of_pair(query, entry.y * GROUP + id.x % GROUP);
    }
    measured[id.x] = key;
}
