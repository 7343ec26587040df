// Has each form that the bounds checks take, so that every back end's compiler sees them.
struct Pair { first: u32, rest: vec2u }
@group(0) @binding(0) var<storage, read> starts: array<u32>;
@group(0) @binding(1) var<storage, read_write> counts: array<atomic<u32>>;
@group(0) @binding(2) var<storage, read_write> pairs: array<Pair>;
var<workgroup> seen: array<u32, 8>;
var<private> last: u32;

fn start(at: i32) -> u32 {
    last = starts[at + 1];
    return starts[at];
}

fn raise(number: ptr<function, u32>, by: u32) {
    *number += by;
}

@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    var own: array<u32, 4>;
    // The bounds of this loop come from checked reads, and its barrier must stay uniform.
    for (var at = start(i32(group.x)); at < last; at++) {
        seen[at] = select(0u, starts[at + index], index > 0u);
        workgroupBarrier();
        raise(&own[at], seen[index]);
    }
    let pair = pairs[index];
    pairs[group.x + index].rest[1] = atomicAdd(&counts[pair.first], own[index]);
}
