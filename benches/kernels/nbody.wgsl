// Sums the pull of every body on each.
@group(0) @binding(0) var<storage, read> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let own = x[id.x].xyz;
    var pull = vec3f();
    for (var other = 0u; other < arrayLength(&x); other++) {
        let body = x[other];
        let apart = body.xyz - own;
        let inverse = inverseSqrt(fma(apart.x, apart.x, fma(apart.y, apart.y, fma(apart.z, apart.z, 0.01))));
        pull = fma(apart, vec3f(body.w * inverse * inverse * inverse), pull);
    }
    y[id.x] = vec4f(pull, 0.0);
}
