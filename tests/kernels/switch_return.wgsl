// Returns from a `switch` in a loop, and has no barrier.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let start = values[id.x];
    var sum = 1u;
    for (var turn = 0u; turn < start % 7u; turn++) {
        switch (start / 8u + turn) % 3u {
            case 0u: {
                sum *= 5u;
                if (start / 32u + turn) % 2u == 1u {
                    values[id.x] += sum;
                    return;
                }
            }
            case 1u: {
                continue;
            }
            default: {
                sum += turn;
            }
        }
    }
    values[id.x] ^= sum;
}
