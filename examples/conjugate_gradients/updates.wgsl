// The vector updates of conjugate gradients. The matrix product and the dot products are built-in stages.

@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> r: array<f32>;
@group(0) @binding(2) var<storage, read_write> p: array<f32>;
@group(0) @binding(3) var<storage, read> ap: array<f32>;
// r . r now and before the last step, and p . Ap.
@group(0) @binding(4) var<storage, read> squared: f32;
@group(0) @binding(5) var<storage, read_write> previous: f32;
@group(0) @binding(6) var<storage, read> curvature: f32;
@group(0) @binding(7) var<storage, read> b: array<f32>;

@compute @workgroup_size(256)
fn start(@builtin(global_invocation_id) id: vec3u) {
    x[id.x] = 0.0;
    r[id.x] = b[id.x];
    p[id.x] = b[id.x];
}

// A solve that has become exact stays where it is.
fn ratio(a: f32, b: f32) -> f32 {
    return select(a / b, 0.0, b == 0.0);
}

@compute @workgroup_size(256)
fn advance(@builtin(global_invocation_id) id: vec3u) {
    let step = ratio(squared, curvature);
    x[id.x] += step * p[id.x];
    r[id.x] -= step * ap[id.x];
    if id.x == 0u {
        previous = squared;
    }
}

@compute @workgroup_size(256)
fn turn(@builtin(global_invocation_id) id: vec3u) {
    p[id.x] = r[id.x] + ratio(squared, previous) * p[id.x];
}
