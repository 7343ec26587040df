// Counts the iterations in which each point of a picture escapes, up to a limit that is known only at run time.
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let side = grid.x * 16u;
    let c = vec2f(id.xy) * (4.0 / f32(side)) - vec2f(2.5, 2.0);
    var z = vec2f();
    var count = 0u;
    for (; count < side && fma(z.x, z.x, z.y * z.y) < 4.0; count++) {
        z = vec2f(fma(z.x, z.x, fma(-z.y, z.y, c.x)), fma(2.0 * z.x, z.y, c.y));
    }
    y[id.y * side + id.x] = f32(count) + x[0];
}
