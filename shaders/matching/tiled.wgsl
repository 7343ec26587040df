// The scan for GPUs. Workgroup (x, y) takes TILE_Q queries and TILE_T train rows through workgroup memory,
// in slabs four quads deep. Each invocation holds 4 x 4 sums in registers, or if WIDE 8 x 8. The next slab is
// fetched while this one is used.
//
// The host defines TILE_Q, TILE_T, WIDE (never with LONG), and RAGGED if a row is not whole slabs.

const LAYERS = 4u;
const HALVES = select(1u, 2u, WIDE);
const ACROSS = TILE_T / 4u / HALVES;
const DOWN = TILE_Q / 4u / HALVES;
// A slab has one block for each of its lines, and an invocation fetches at most one.
const INVOCATIONS = max(ACROSS * DOWN, TILE_Q + TILE_T);
// The invocations that share a group.
const SHARERS = GROUP / 4u / HALVES;

// A screen takes this from every row, so that an offset common to them all costs no precision.
@group(0) @binding(6) var<storage, read> centre: array<Quad>;

// One quad, with four lines in each vector. The arrays nest so that every index but the last is a constant
// where it is read, and needs no bounds check.
struct Layer {
    queries: array<array<array<Quad, DOWN + 1u>, HALVES>, 4>,
    rows: array<array<array<Quad, ACROSS + 1u>, HALVES>, 4>,
    // With the spare vector in each line, puts the invocations that store a block on different memory banks.
    skew: array<Quad, 2>,
}

var<workgroup> slab: array<Layer, LAYERS>;
var<workgroup> least: array<array<Quad, ACROSS + 1u>, TILE_Q / 4u>;

// For a screen, each invocation that fetches sums the squares of its four lines, and leaves them in the slab at the end.
var<private> own_squares: Quad;

fn stash_squares(is_query: bool, place: u32, layer: u32) {
    if is_query {
        slab[layer].queries[0][place % HALVES][place / HALVES] = own_squares;
    } else {
        slab[layer].rows[0][place % HALVES][place / HALVES] = own_squares;
    }
}

fn squares_at(is_query: bool, place: u32, layer: u32) -> Quad {
    if is_query {
        return slab[layer].queries[0][place % HALVES][place / HALVES];
    }
    return slab[layer].rows[0][place % HALVES][place / HALVES];
}

fn screen_norms(is_query: bool, line: u32) -> Quad {
    let place = line % select(TILE_T, TILE_Q, is_query) / 4u;
    let half = squares_at(is_query, place, 0u) + squares_at(is_query, place, 1u);
    let sums = half + (squares_at(is_query, place, 2u) + squares_at(is_query, place, 3u));
    return Quad(norm_of(sums.x), norm_of(sums.y), norm_of(sums.z), norm_of(sums.w));
}

// The first four queries or the second, by the first four rows or the second.
var<private> top_left: Block;
var<private> top_right: Block;
var<private> bottom_left: Block;
var<private> bottom_right: Block;

// One quad of four lines, and for a screen that of the centre.
struct Fetched {
    lines: array<Stored, 4>,
    offset: Quad,
}

fn fetch(is_query: bool, line: u32, wanted_quad: u32) -> Fetched {
    let quad = min(wanted_quad, shape.quads - 1u);
    var offset = Quad();
    if METRIC == SCREEN {
        offset = centre[quad];
    }
    if is_query {
        let at = (shape.first_query + lines_from(line, shape.queries)) * shape.quads + quad;
        return Fetched(array(queries[at.x], queries[at.y], queries[at.z], queries[at.w]), offset);
    }
    let at = (shape.first_row + lines_from(line, shape.rows)) * shape.quads + quad;
    return Fetched(array(train[at.x], train[at.y], train[at.z], train[at.w]), offset);
}

// `place` counts the tile's queries or rows in fours.
fn stash(is_query: bool, place: u32, quad: u32, fetched: Fetched) {
    let block = transposed(Block(
        widen(words_of(fetched.lines[0])) - fetched.offset,
        widen(words_of(fetched.lines[1])) - fetched.offset,
        widen(words_of(fetched.lines[2])) - fetched.offset,
        widen(words_of(fetched.lines[3])) - fetched.offset,
    ));
    if METRIC == SCREEN && quad < shape.quads {
        own_squares += (block[0] * block[0] + block[1] * block[1]) + (block[2] * block[2] + block[3] * block[3]);
    }
    let layer = quad % LAYERS;
    let half = place % HALVES;
    if is_query {
        slab[layer].queries[0][half][place / HALVES] = block[0];
        slab[layer].queries[1][half][place / HALVES] = block[1];
        slab[layer].queries[2][half][place / HALVES] = block[2];
        slab[layer].queries[3][half][place / HALVES] = block[3];
    } else {
        slab[layer].rows[0][half][place / HALVES] = block[0];
        slab[layer].rows[1][half][place / HALVES] = block[1];
        slab[layer].rows[2][half][place / HALVES] = block[2];
        slab[layer].rows[3][half][place / HALVES] = block[3];
    }
}

fn add_value(x: u32, y: u32, layer: u32, value: u32) {
    let top = slab[layer].queries[value][0][y];
    let left = slab[layer].rows[value][0][x];
    top_left = add_outer(top_left, top, left);
    if WIDE {
        let bottom = slab[layer].queries[value][HALVES - 1u][y];
        let right = slab[layer].rows[value][HALVES - 1u][x];
        top_right = add_outer(top_right, top, right);
        bottom_right = add_outer(bottom_right, bottom, right);
        bottom_left = add_outer(bottom_left, bottom, left);
    }
}

fn add_layer(x: u32, y: u32, quad: u32, layer: u32) {
    if !RAGGED || quad + layer < shape.quads {
        add_value(x, y, layer, 0u);
        add_value(x, y, layer, 1u);
        add_value(x, y, layer, 2u);
        add_value(x, y, layer, 3u);
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) index: u32) {
    // 32 neighbours cover 4 x 8 places, so that they read few different values.
    let x = index % 8u + index / (8u * DOWN) * 8u;
    let y = index / 8u % DOWN;
    let computes = INVOCATIONS == ACROSS * DOWN || index < ACROSS * DOWN;

    let fetches = INVOCATIONS == TILE_Q + TILE_T || index < TILE_Q + TILE_T;
    let is_query = index >= TILE_T;
    let place = index % TILE_T / LAYERS;
    let line = select(tile.y * TILE_T, tile.x * TILE_Q, is_query) + 4u * place;
    var fetched: Fetched;
    if fetches {
        fetched = fetch(is_query, line, index % LAYERS);
    }

    var totals: Block;
    for (var quad = 0u; quad < shape.quads; quad += LAYERS) {
        workgroupBarrier();
        if fetches {
            stash(is_query, place, quad + index % LAYERS, fetched);
            fetched = fetch(is_query, line, quad + index % LAYERS + LAYERS);
        }
        workgroupBarrier();
        if LONG && quad % RUN_QUADS == 0u {
            totals = add_blocks(totals, top_left);
            top_left = Block();
        }
        if !UNROLLS && computes {
            for (var layer = 0u; layer < LAYERS; layer++) {
                add_layer(x, y, quad, layer);
            }
        } else if UNROLLS && computes {
            add_layer(x, y, quad, 0u);
            add_layer(x, y, quad, 1u);
            add_layer(x, y, quad, 2u);
            add_layer(x, y, quad, 3u);
        }
    }

    if METRIC == SCREEN {
        workgroupBarrier();
        if fetches {
            stash_squares(is_query, place, index % LAYERS);
        }
        workgroupBarrier();
    }
    let query = tile.x * TILE_Q + 4u * HALVES * y;
    let row = tile.y * TILE_T + 4u * HALVES * x;
    if LONG {
        top_left = add_blocks(totals, top_left);
    }
    if WIDE && computes {
        least[2u * y][x] = min(least_of(top_left, query, row), least_of(top_right, query, row + 4u));
        least[2u * y + 1u][x] =
            min(least_of(bottom_left, query + 4u, row), least_of(bottom_right, query + 4u, row + 4u));
    } else if computes {
        least[y][x] = least_of(top_left, query, row);
    }
    workgroupBarrier();

    const GROUPS = TILE_T / GROUP;
    if index < TILE_Q / 4u * GROUPS {
        var scores = Quad(FAR);
        for (var sharer = 0u; sharer < SHARERS; sharer++) {
            scores = min(scores, least[index / GROUPS][index % GROUPS * SHARERS + sharer]);
        }
        store_minima(tile.x * TILE_Q + index / GROUPS * 4u, tile.y * GROUPS + index % GROUPS, scores);
    }
}
