// The kernel for drivers that run on the CPU. There a load costs as much as a hundred multiplications,
// workgroup memory is no faster than storage, and a long kernel takes seconds to compile.
//
// A workgroup of 8 computes a 32 x 64 tile, each invocation 8 columns of it, one k at a time. Each loads four
// of A's 32 values. The host defines `four_rows`, which gets the others by a shuffle where the workgroup is
// one subgroup, and otherwise loads them too. Both operands are bound as scalars.

// Four rows by eight columns.
struct Strip {
    left: mat4x4f,
    right: mat4x4f,
}

fn add_strip(strip: Strip, rows: vec4f, left: vec4f, right: vec4f) -> Strip {
    return Strip(add_outer(strip.left, rows, left), add_outer(strip.right, rows, right));
}

@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) lane: u32) {
    let stretch = stretch_of(tile.z);
    let row = 32u * tile.y;
    let column = 64u * tile.x + 8u * lane;
    for (var step_start = stretch.begin; step_start < stretch.end; step_start += STEP) {
        var strips = array<Strip, 8>();
        for (var k = step_start; k < min(step_start + STEP, stretch.end); k++) {
            let own = a_quad(row + 4u * lane, k);
            let left = b_quad(column, k);
            let right = b_quad(column + 4u, k);
            if UNROLLS {
                strips[0] = add_strip(strips[0], four_rows(own, 0u, row, k), left, right);
                strips[1] = add_strip(strips[1], four_rows(own, 1u, row, k), left, right);
                strips[2] = add_strip(strips[2], four_rows(own, 2u, row, k), left, right);
                strips[3] = add_strip(strips[3], four_rows(own, 3u, row, k), left, right);
                strips[4] = add_strip(strips[4], four_rows(own, 4u, row, k), left, right);
                strips[5] = add_strip(strips[5], four_rows(own, 5u, row, k), left, right);
                strips[6] = add_strip(strips[6], four_rows(own, 6u, row, k), left, right);
                strips[7] = add_strip(strips[7], four_rows(own, 7u, row, k), left, right);
            } else {
                for (var turn = 0u; turn < 8u; turn++) {
                    strips[turn] = add_strip(strips[turn], four_rows(own, turn, row, k), left, right);
                }
            }
        }
        // The strips move up one place a turn, as a variable index would put them in slow memory.
        let flush = flush_of(tile.z, step_start);
        for (var turn = 0u; turn < 8u; turn++) {
            flush_block(flush, row + 4u * turn, column, strips[0].left);
            flush_block(flush, row + 4u * turn, column + 4u, strips[0].right);
            strips = array(strips[1], strips[2], strips[3], strips[4], strips[5], strips[6], strips[7], strips[7]);
        }
    }
}
