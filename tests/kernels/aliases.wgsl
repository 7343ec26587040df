// Names types through aliases and directly. Each element of `values` becomes itself plus its index.

alias Quad = vec4u;
alias Pair = array<Quad, 2>;
alias Count = u32;

struct Held {
    named: Pair,
    plain: array<vec4u, 2>,
}

@group(0) @binding(0) var<storage, read_write> values: array<Count>;

var<workgroup> shared_pair: Pair;

fn total(held: Held) -> Count {
    return held.named[0].x + held.plain[1].y;
}

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var named = Pair();
    var plain = array<vec4u, 2>();
    named = Pair(Quad() + values[id.x], named[id.x % 2u]);
    plain = array<vec4u, 2>(plain[id.x % 2u], vec4u() + id.x);
    values[id.x] = total(Held(named, plain)) + shared_pair[id.x % 2u].x + Count();
}
