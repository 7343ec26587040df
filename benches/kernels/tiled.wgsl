// Squares a matrix in the textbook way: a workgroup computes a tile, and an invocation one element of it.
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

const TILE = 16u;
var<workgroup> a: array<array<f32, TILE>, TILE>;
var<workgroup> b: array<array<f32, TILE>, TILE>;

@compute @workgroup_size(TILE, TILE)
fn main(
    @builtin(global_invocation_id) id: vec3u,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(num_workgroups) grid: vec3u,
) {
    let n = grid.x * TILE;
    var sum = 0.0;
    for (var start = 0u; start < n; start += TILE) {
        a[local.y][local.x] = x[id.y * n + start + local.x];
        b[local.y][local.x] = x[(start + local.y) * n + id.x];
        workgroupBarrier();
        for (var k = 0u; k < TILE; k++) {
            sum = fma(a[local.y][k], b[k][local.x], sum);
        }
        workgroupBarrier();
    }
    y[id.y * n + id.x] = sum;
}
