// Squares a matrix. A workgroup computes a tile of 64 x 64, and an invocation 4 x 4 elements of it.
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

var<workgroup> a: array<f32, 64 * 16>;
var<workgroup> b: array<f32, 16 * 64>;

@compute @workgroup_size(16, 16)
fn main(
    @builtin(workgroup_id) tile: vec3u,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(local_invocation_index) index: u32,
    @builtin(num_workgroups) grid: vec3u,
) {
    let n = grid.x * 64;
    var sums: array<vec4f, 4>;
    for (var start = 0u; start < n; start += 16) {
        for (var turn = 0u; turn < 4; turn++) {
            let at = turn * 256 + index;
            a[at] = x[(tile.y * 64 + at / 16) * n + start + at % 16];
            b[at] = x[(start + at / 64) * n + tile.x * 64 + at % 64];
        }
        workgroupBarrier();
        for (var k = 0u; k < 16; k++) {
            let first = k * 64 + local.x * 4;
            let columns = vec4f(b[first], b[first + 1], b[first + 2], b[first + 3]);
            for (var row = 0u; row < 4; row++) {
                sums[row] = fma(vec4f(a[(local.y * 4 + row) * 16 + k]), columns, sums[row]);
            }
        }
        workgroupBarrier();
    }
    for (var row = 0u; row < 4; row++) {
        for (var column = 0u; column < 4; column++) {
            y[(tile.y * 64 + local.y * 4 + row) * n + tile.x * 64 + local.x * 4 + column] = sums[row][column];
        }
    }
}
