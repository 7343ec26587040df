// Adds up the partial sums of a row that is longer than a tile. A workgroup does one row.

// The most terms in one running sum.
const RUN = 64u;

struct LongRow {
    row: u32,
    first_partial: u32,
    partials: u32,
}

@group(0) @binding(3) var<storage, read> long_rows: array<LongRow>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let own = long_rows[product.first + workgroup.x];
    let first = own.first_partial - product.first_partial;
    var total = 0.0;
    for (var run = 0u; run < own.partials; run += 4u * RUN * INVOCATIONS) {
        var sums = vec4f();
        for (var at = run + index; at < min(own.partials, run + 4u * RUN * INVOCATIONS); at += 4u * INVOCATIONS) {
            let wanted = at + INVOCATIONS * vec4u(0u, 1u, 2u, 3u);
            let real = first + min(wanted, vec4u(own.partials - 1u));
            let four = vec4f(partials[real.x], partials[real.y], partials[real.z], partials[real.w]);
            sums += select(vec4f(), four, wanted < vec4u(own.partials));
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
