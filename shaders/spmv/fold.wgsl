// Adds up the partial sums of a row that is longer than a tile. A workgroup does one row.

// The most terms in one running sum.
const RUN = 64u;

struct LongRow {
    row: u32,
    first_partial: u32,
    partials: u32,
}

@group(0) @binding(3) var<storage, read> long_rows: array<LongRow>;

// Past the row's last, they are zeros.
fn four_partials(own: LongRow, at: u32) -> vec4f {
    let wanted = at + INVOCATIONS * vec4u(0u, 1u, 2u, 3u);
    let real = own.first_partial - product.first_partial + min(wanted, vec4u(own.partials - 1u));
    let four = vec4f(partials[real.x], partials[real.y], partials[real.z], partials[real.w]);
    return select(vec4f(), four, wanted < vec4u(own.partials));
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let own = long_rows[product.first + workgroup.x];
    var total = 0.0;
    for (var run = 0u; run < own.partials; run += 4u * RUN * INVOCATIONS) {
        var sums = vec4f();
        for (var at = run + index; at < min(own.partials, run + 4u * RUN * INVOCATIONS); at += 16u * INVOCATIONS) {
            // All sixteen loads wait for memory together.
            let fours = mat4x4f(
                four_partials(own, at),
                four_partials(own, at + 4u * INVOCATIONS),
                four_partials(own, at + 8u * INVOCATIONS),
                four_partials(own, at + 12u * INVOCATIONS),
            );
            sums = sums + fours[0] + fours[1] + fours[2] + fours[3];
        }
        total += (sums.x + sums.y) + (sums.z + sums.w);
    }
    for (var gap = INVOCATIONS / 2u; gap > 0u; gap /= 2u) {
        total += from_partner(total, index, gap);
    }
    if index == 0u {
        finish_row(own.row, total);
    }
}
