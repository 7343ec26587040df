// Gravity between all pairs of bodies. A body is its position and, in w, its mass.

@group(0) @binding(0) var<storage, read_write> bodies: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> velocities: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> pulls: array<vec4f>;

override time_step: f32;
const SOFTENING = 0.01;

// A step is one other body. The sum so far waits in `pulls` between dispatches.
@compute @workgroup_size(64)
fn attract(@builtin(global_invocation_id) id: vec3u) {
    let own = bodies[id.x].xyz;
    var pull = select(pulls[id.x].xyz, vec3f(), steps.begin == 0u);
    for (var other = steps.begin; other < steps.end; other++) {
        let apart = bodies[other].xyz - own;
        let closeness = inverseSqrt(dot(apart, apart) + SOFTENING);
        pull += apart * bodies[other].w * closeness * closeness * closeness;
    }
    pulls[id.x] = vec4f(pull, 0.0);
}

@compute @workgroup_size(64)
fn advance(@builtin(global_invocation_id) id: vec3u) {
    velocities[id.x] += pulls[id.x] * time_step;
    bodies[id.x] += velocities[id.x] * time_step;
}
