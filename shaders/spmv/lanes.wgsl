// The kernel for rows of like length. LANES invocations take turns along a row, each with four running
// sums. With one lane, that is an invocation for each row.
//
// The host defines LANES, a power of two, CODED, and `from_partner`: exchange.wgsl's, or a subgroup's shuffle.

@group(0) @binding(5) var<storage, read> columns: array<u32>;
@group(0) @binding(6) var<storage, read> values: array<f32>;

// If the columns are CODED, they are a table of diagonals and then a byte for each entry.
fn columns_of(at: vec4u, row: u32) -> vec4u {
    const TABLE = 256u;
    if CODED {
        let words = TABLE + at / 4u;
        let fours = vec4u(columns[words.x], columns[words.y], columns[words.z], columns[words.w]);
        let codes = (fours >> (at % 4u * 8u)) & vec4u(255u);
        return row + vec4u(columns[codes.x], columns[codes.y], columns[codes.z], columns[codes.w]);
    }
    return vec4u(columns[at.x], columns[at.y], columns[at.z], columns[at.w]);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let tile = tiles[product.first + workgroup.x];
    for (var first = 0u; first < rows_of(tile); first += INVOCATIONS / LANES) {
        let row = first + index / LANES;
        let stretch = stretch_of(tile, row);
        var sums = vec4f();
        for (var entry = stretch.x + index % LANES; entry < stretch.y; entry += 4u * LANES) {
            // Past the end, the first entry is loaded again, so that all four loads wait together.
            let wanted = entry + LANES * vec4u(0u, 1u, 2u, 3u);
            let is_real = wanted < vec4u(stretch.y);
            let at = select(vec4u(entry), wanted, is_real);
            let factors = vec4f(values[at.x], values[at.y], values[at.z], values[at.w]);
            let xs = x_for(at, columns_of(at, tile.row + row));
            sums = select(sums, fma(factors, xs, sums), is_real);
        }
        var sum = (sums.x + sums.y) + (sums.z + sums.w);
        for (var gap = LANES / 2u; gap > 0u; gap /= 2u) {
            sum += from_partner(sum, index, gap);
        }
        if index % LANES == 0u && row < rows_of(tile) {
            store_sum(tile, row, sum);
        }
    }
}
