// The kernel for rows of any length. The invocations share out a tile's entries evenly, whatever rows they
// are in, and leave the products in workgroup memory. Above the products stands a tree of sums of 4, 32 and
// 256 of them, so that an invocation then adds up even the longest row from a few dozen terms.
//
// A tile starts within its first vec4, and the host leaves room for that. Products from outside the tile are
// in no sum that a row uses.

const QUADS = TILE / 4u;
const TURNS = QUADS / INVOCATIONS;
// Where each level starts.
const FOURS = TILE;
const THIRTY_TWOS = FOURS + TILE / 4u;
const TOP = THIRTY_TWOS + TILE / 32u;

@group(0) @binding(5) var<storage, read> columns: array<vec4u>;
@group(0) @binding(6) var<storage, read> values: array<vec4f>;

var<workgroup> tree: array<f32, TOP + TILE / 256u>;

fn add_level(below: u32, level: u32, count: u32, index: u32) {
    for (var at = index; at < count; at += INVOCATIONS) {
        var sum = 0.0;
        for (var part = 0u; part < 8u; part++) {
            sum += tree[below + 8u * at + part];
        }
        tree[level + at] = sum;
    }
    workgroupBarrier();
}

fn sum_of(stretch: vec2u, has_tree: bool) -> f32 {
    var sum = 0.0;
    for (var at = stretch.x; at < stretch.y;) {
        // The largest run that starts here and fits.
        let fits = min(countTrailingZeros(at), firstLeadingBit(stretch.y - at));
        var node = select(vec2u(at, 1u), vec2u(FOURS + at / 4u, 4u), fits >= 2u);
        if has_tree && fits >= 5u {
            node = select(vec2u(THIRTY_TWOS + at / 32u, 32u), vec2u(TOP + at / 256u, 256u), fits >= 8u);
        }
        sum += tree[node.x];
        at += node.y;
    }
    return sum;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let tile = tiles[product.first + workgroup.x];
    let first_quad = (tile.entry - product.first_entry) / 4u;
    let last_quad = (tile.entry - product.first_entry + max(entries_of(tile), 1u) - 1u) / 4u;
    var stretch = stretch_of(tile, index);

    var products: array<vec4f, TURNS>;
    if tile.counts >> 29u != 0u {
        let first = tile.entry - product.first_entry;
        let first_column = columns[first_quad][first % 4u];
        for (var turn = 0u; turn < TURNS; turn++) {
            let quad = min(first_quad + turn * INVOCATIONS + index, last_quad);
            let entries = clamp(4u * quad + vec4u(0u, 1u, 2u, 3u), vec4u(first), vec4u(first + entries_of(tile) - 1u));
            products[turn] = values[quad] * x_for(entries, entries - first + first_column);
        }
    } else {
        for (var turn = 0u; turn < TURNS; turn++) {
            let quad = min(first_quad + turn * INVOCATIONS + index, last_quad);
            products[turn] = values[quad] * x_for(4u * quad + vec4u(0u, 1u, 2u, 3u), columns[quad]);
        }
    }
    for (var turn = 0u; turn < TURNS; turn++) {
        let quad = turn * INVOCATIONS + index;
        let four = products[turn];
        tree[4u * quad] = four.x;
        tree[4u * quad + 1u] = four.y;
        tree[4u * quad + 2u] = four.z;
        tree[4u * quad + 3u] = four.w;
        tree[FOURS + quad] = (four.x + four.y) + (four.z + four.w);
    }
    workgroupBarrier();
    let has_tree = (tile.counts & (1u << 28u)) != 0u;
    if has_tree {
        add_level(FOURS, THIRTY_TWOS, TILE / 32u, index);
        add_level(THIRTY_TWOS, TOP, TILE / 256u, index);
    }

    for (var row = index; row < rows_of(tile); row += INVOCATIONS) {
        let own = stretch - 4u * first_quad;
        stretch = stretch_of(tile, row + INVOCATIONS);
        store_sum(tile, row, sum_of(own, has_tree));
    }
}
