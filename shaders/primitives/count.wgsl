// Counts the digits in a partition.

@group(0) @binding(2) var<storage, read_write> counts: array<u32>;
@group(0) @binding(3) var<storage, read_write> earlier: array<u32>;

var<workgroup> tallies: array<atomic<u32>, DIGITS>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    for (var digit = index; digit < DIGITS; digit += INVOCATIONS) {
        atomicStore(&tallies[digit], 0u);
    }
    for (var tile = 0u; tile < shape.tiles; tile++) {
        let first = (workgroup.x * shape.tiles + tile) * TILE + index;
        var own: array<u32, ITEMS>;
        unrolled (item < ITEMS) {
            own[item] = keys[min(first + item * INVOCATIONS, shape.len - 1u)];
        }
        workgroupBarrier();
        for (var digit = index; digit < DIGITS; digit += INVOCATIONS) {
            earlier[earlier_place(digit, workgroup.x * shape.tiles + tile)] = atomicLoad(&tallies[digit]);
        }
        workgroupBarrier();
        unrolled (item < ITEMS) {
            if first + item * INVOCATIONS < shape.len {
                atomicAdd(&tallies[digit_of(own[item])], 1u);
            }
        }
    }
    workgroupBarrier();
    for (var digit = index; digit < DIGITS; digit += INVOCATIONS) {
        counts[count_place(digit, workgroup.x)] = atomicLoad(&tallies[digit]);
    }
}
