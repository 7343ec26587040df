// The entry point of a loop nest, added to a source that defines `body`. An invocation does one turn.
//
// The host packs the loops into the grid's three axes, the innermost first, and runs no invocation past the
// last turn. It replaces the placeholders with a name and a binding number that the source does not use.

struct HIDDEN_Nest {
    count: vec4u,
    // The axis that each loop is packed into, and the invocations along it from one turn to the next.
    axis: vec4u,
    stride: vec4u,
}

@group(0) @binding(BINDING) var<uniform> HIDDEN_nest: HIDDEN_Nest;

@compute @workgroup_size(64)
fn HIDDEN(@builtin(global_invocation_id) id: vec3u) {
    let nest = HIDDEN_nest;
    let along = vec4u(id[nest.axis.x], id[nest.axis.y], id[nest.axis.z], id[nest.axis.w]);
    body(along / nest.stride % nest.count, nest.count);
}
