// The part of cooperative.wgsl for rows of several times WORDS. Each subgroup keeps the sums of a whole tile in
// registers, and loads its queries again for each piece of the rows.

var<private> sums: array<Sums, TILE / F * ACROSS>;
var<private> first_query: u32;

fn row_words() -> u32 {
    return (shape.quads + 2u * WORDS - 1u) / (2u * WORDS) * WORDS;
}

fn begin_stretch(first: u32) {
    first_query = first;
    hold_queries(first);
}

// Shifts the summaries of the tile's groups into `old`. The start of the tile at `next` is fetched meanwhile.
fn scan_tile(old: vec4u, row: u32, next: u32, own: Invocation) -> vec4u {
    var zero: Sums;
    unrolled (y < TILE_PARTS) {
        unrolled (x < ACROSS) {
            sums[y * ACROSS + x] = zero;
        }
    }
    for (var word = 0u; word < row_words(); word += WORDS) {
        workgroupBarrier();
        stash(own.index);
        workgroupBarrier();
        let is_last = word + WORDS == row_words();
        let next_word = select(word + WORDS, 0u, is_last);
        fetch(select(row, next, is_last), next_word, own.index);
        unrolled (layer < LAYERS) {
            unrolled (y < TILE_PARTS) {
                let rows = coopLoadT<FragmentA>(&slab[(y * F * PITCH + layer * WIDTH) * CELLS], PITCH * CELLS);
                unrolled (x < ACROSS) {
                    sums[y * ACROSS + x] = coopMultiplyAdd(rows, held[x * LAYERS + layer], sums[y * ACROSS + x]);
                }
            }
            hold_layer(first_query, next_word, layer);
        }
    }
    var summaries = old;
    unrolled (group < TILE_GROUPS) {
        summaries = vec4u(summaries.yzw, empty_summary());
        unrolled (part < PARTS) {
            subgroupBarrier();
            unrolled (x < ACROSS) {
                coopStoreT(sums[(group * PARTS + part) * ACROSS + x], &spill[own.spill + x * F], SPILL_PITCH);
            }
            summaries.w = add_spilt(summaries.w, group * GROUP + part * F, own);
        }
    }
    return summaries;
}
