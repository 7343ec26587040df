// Shared by the kernels that multiply. A workgroup does one tile: whole rows with at most TILE entries
// between them, or at most that many entries of one long row. So all workgroups cost about the same.
//
// The host defines TILE, INVOCATIONS, and GATHERED if `x` has a value for each entry and not for each column.

const WHOLE_ROWS = 0xffffffffu;

struct Tile {
    row: u32,
    entry: u32,
    // From the lowest bit: 14 bits of entries, 14 of rows, 1 if any row is long enough to need a tree, and 1 if the columns follow
    // each other, as in a dense row.
    counts: u32,
    // Where its sum goes, or WHOLE_ROWS.
    partial: u32,
}

@group(0) @binding(3) var<storage, read> tiles: array<Tile>;
@group(0) @binding(4) var<storage, read> pointers: array<u32>;
@group(0) @binding(7) var<storage, read> x: array<f32>;

fn entries_of(tile: Tile) -> u32 {
    return tile.counts & 0x3fffu;
}

fn rows_of(tile: Tile) -> u32 {
    return (tile.counts >> 14u) & 0x3fffu;
}

// Where one of a tile's rows starts and ends within the bindings. Past its last row, that is empty.
fn stretch_of(tile: Tile, row: u32) -> vec2u {
    let at = tile.row - product.first_pointer + min(row, rows_of(tile) - 1u);
    let ends = clamp(vec2u(pointers[at], pointers[at + 1u]), vec2u(tile.entry), vec2u(tile.entry + entries_of(tile)));
    return select(ends.yy, ends, row < rows_of(tile)) - product.first_entry;
}

// The values of x for four entries, which are in these columns.
fn x_for(entries: vec4u, columns: vec4u) -> vec4f {
    let at = select(columns, entries, GATHERED);
    return vec4f(x[at.x], x[at.y], x[at.z], x[at.w]);
}

fn store_sum(tile: Tile, row: u32, sum: f32) {
    if tile.partial == WHOLE_ROWS {
        finish_row(tile.row + row, sum);
    } else {
        partials[tile.partial - product.first_partial] = sum;
    }
}
