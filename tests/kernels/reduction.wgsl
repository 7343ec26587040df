@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<f32>;

override WIDTH = 32u;
var<workgroup> partial: array<f32, WIDTH>;

struct Ids {
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_id) local: vec3u,
    @builtin(global_invocation_id) global: vec3u,
}

@compute @workgroup_size(WIDTH)
fn main(ids: Ids) {
    partial[ids.local.x] = 1.0 / f32(values[ids.global.x] % 1000u + 1u);
    for (var half = WIDTH / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if ids.local.x < half {
            partial[ids.local.x] += partial[ids.local.x + half];
        }
    }
    if ids.local.x != 0u {
        return;
    }
    sums[ids.group.x] = partial[0];
}
