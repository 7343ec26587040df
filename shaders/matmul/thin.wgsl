// The kernel for results of at most four rows, which memory bandwidth limits. An invocation takes four
// columns; LANES invocations share them, take turns along K, and add up their sums at the end of each step.
//
// The host defines INVOCATIONS and LANES, both powers of two, and LANES_ADJACENT if B is best read along K.

const QUADS = INVOCATIONS / LANES;
// From one lane to the next, in invocations.
const LANE_GAP = select(QUADS, 1u, LANES_ADJACENT);

var<workgroup> lane_sums: array<mat4x4f, INVOCATIONS>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) index: u32) {
    let stretch = stretch_of(tile.z);
    let lane = index / LANE_GAP % LANES;
    let column = 4u * (tile.x * QUADS + select(index % QUADS, index / LANES, LANES_ADJACENT));
    for (var step_start = stretch.begin; step_start < stretch.end; step_start += STEP) {
        var sum = mat4x4f();
        for (var k = step_start + 4u * lane; k < min(step_start + STEP, stretch.end); k += 4u * LANES) {
            sum = add_product(sum, a_block(0u, k), b_block(column, k));
        }
        for (var half = LANES / 2u; half > 0u; half /= 2u) {
            if lane >= half && lane < 2u * half {
                lane_sums[index] = sum;
            }
            workgroupBarrier();
            if lane < half {
                sum += lane_sums[index + half * LANE_GAP];
            }
        }
        if lane == 0u {
            flush_block(flush_of(tile.z, step_start), 0u, column, sum);
        }
        if LANES > 1u {
            workgroupBarrier();
        }
    }
}
