// The scan for drivers that run on the CPU, where a load costs as much as a hundred multiplications.
//
// Workgroup (x, y) is 8 invocations, each with 8 queries of its own, and group y. Each loads four of the
// group's rows. The host defines `four_rows`, which gets the others by a shuffle where the workgroup is one
// subgroup, and otherwise loads them too.

// Eight queries by four rows.
struct Strip {
    top: Block,
    bottom: Block,
}

fn widened(a: Stored, b: Stored, c: Stored, d: Stored) -> Block {
    return transposed(Block(widen(words_of(a)), widen(words_of(b)), widen(words_of(c)), widen(words_of(d))));
}

// One quad of four queries, with a value of each in every vector.
fn query_block(query: u32, quad: u32) -> Block {
    let at = (shape.first_query + lines_from(query, shape.queries)) * shape.quads + quad;
    return widened(queries[at.x], queries[at.y], queries[at.z], queries[at.w]);
}

fn row_block(row: u32, quad: u32) -> Block {
    let at = (shape.first_row + lines_from(row, shape.rows)) * shape.quads + quad;
    return widened(train[at.x], train[at.y], train[at.z], train[at.w]);
}

fn add_strip(strip: Strip, top: Quad, bottom: Quad, rows: Quad) -> Strip {
    return Strip(add_outer(strip.top, top, rows), add_outer(strip.bottom, bottom, rows));
}

// A variable index would put an array in slow memory, so its elements move up one place a turn instead.
fn moved_up(block: Block) -> Block {
    return Block(block[1], block[2], block[3], block[0]);
}

fn rotated(strips: array<Strip, 8>, last: Strip) -> array<Strip, 8> {
    return array(strips[1], strips[2], strips[3], strips[4], strips[5], strips[6], strips[7], last);
}

@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) lane: u32) {
    let query = 64u * tile.x + 8u * lane;
    let row = GROUP * tile.y;
    var totals: array<Strip, 8>;
    var least_top = Quad(FAR);
    var least_bottom = Quad(FAR);
    for (var run = 0u; run < shape.quads; run += RUN_QUADS) {
        let end = min(run + RUN_QUADS, shape.quads);
        var strips = array<Strip, 8>();
        for (var quad = run; quad < end; quad++) {
            var own = row_block(row + 4u * lane, quad);
            var top = query_block(query, quad);
            var bottom = query_block(query + 4u, quad);
            for (var value = 0u; value < 4u; value++) {
                if UNROLLS {
                    strips[0] = add_strip(strips[0], top[0], bottom[0], four_rows(own[0], 0u, row, quad, value));
                    strips[1] = add_strip(strips[1], top[0], bottom[0], four_rows(own[0], 1u, row, quad, value));
                    strips[2] = add_strip(strips[2], top[0], bottom[0], four_rows(own[0], 2u, row, quad, value));
                    strips[3] = add_strip(strips[3], top[0], bottom[0], four_rows(own[0], 3u, row, quad, value));
                    strips[4] = add_strip(strips[4], top[0], bottom[0], four_rows(own[0], 4u, row, quad, value));
                    strips[5] = add_strip(strips[5], top[0], bottom[0], four_rows(own[0], 5u, row, quad, value));
                    strips[6] = add_strip(strips[6], top[0], bottom[0], four_rows(own[0], 6u, row, quad, value));
                    strips[7] = add_strip(strips[7], top[0], bottom[0], four_rows(own[0], 7u, row, quad, value));
                } else {
                    for (var turn = 0u; turn < 8u; turn++) {
                        strips[turn] = add_strip(strips[turn], top[0], bottom[0], four_rows(own[0], turn, row, quad, value));
                    }
                }
                own = moved_up(own);
                top = moved_up(top);
                bottom = moved_up(bottom);
            }
        }
        for (var turn = 0u; turn < 8u; turn++) {
            var sums = strips[0];
            strips = rotated(strips, sums);
            if LONG {
                sums = Strip(add_blocks(totals[turn].top, sums.top), add_blocks(totals[turn].bottom, sums.bottom));
                totals[turn] = sums;
            }
            if end == shape.quads {
                least_top = min(least_top, least_of(sums.top, query, row + 4u * turn));
                least_bottom = min(least_bottom, least_of(sums.bottom, query + 4u, row + 4u * turn));
            }
        }
    }
    store_minima(query, tile.y, least_top);
    store_minima(query + 4u, tile.y, least_bottom);
}

// A software device has no screen.
fn screen_norms(is_query: bool, line: u32) -> Quad {
    return Quad();
}
