// Squares a matrix. Every read is from storage, and has an index that only the run can check.
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(16, 16)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let n = grid.x * 16;
    var sum = 0.0;
    for (var k = 0u; k < n; k++) {
        sum = fma(x[id.y * n + k], x[k * n + id.x], sum);
    }
    y[id.y * n + id.x] = sum;
}
