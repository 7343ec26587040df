@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> bins: array<atomic<u32>, 64>;

var<workgroup> local_bins: array<atomic<u32>, 64>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    if id.x < arrayLength(&values) {
        atomicAdd(&local_bins[values[id.x] % 64u], 1u);
    }
    workgroupBarrier();
    atomicAdd(&bins[index], atomicLoad(&local_bins[index]));
}
