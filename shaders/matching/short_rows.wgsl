// The part of cooperative.wgsl for rows of WORDS. Each subgroup keeps its queries in registers throughout.

fn row_words() -> u32 {
    return WORDS;
}

fn begin_stretch(first_query: u32) {
    hold_queries(first_query, 0u);
}

// Shifts the least scores of the tile's groups into `old`. The tile at `next` is fetched meanwhile.
fn scan_tile(old: Quad, row: u32, next: u32, own: Invocation) -> Quad {
    workgroupBarrier();
    stash(own.index);
    workgroupBarrier();
    fetch(next, 0u, own.index);
    var least = old;
    unrolled (group < TILE_GROUPS) {
        least = Quad(least.yzw, FAR);
        unrolled (part < PARTS) {
            least.w = min(least.w, least_of(group * GROUP + part * F, own));
        }
    }
    return least;
}

fn least_of(row: u32, own: Invocation) -> f32 {
    var sums: array<Sums, ACROSS>;
    var zero: Sums;
    unrolled (x < ACROSS) {
        sums[x] = zero;
    }
    unrolled (layer < LAYERS) {
        let rows = coopLoadT<FragmentA>(&slab[(row * PITCH + layer * WIDTH) * CELLS], PITCH * CELLS);
        unrolled (x < ACROSS) {
            sums[x] = coopMultiplyAdd(rows, held[x * LAYERS + layer], sums[x]);
        }
    }
    subgroupBarrier();
    unrolled (x < ACROSS) {
        coopStoreT(sums[x], &spill[own.spill + x * F], SPILL_PITCH);
    }
    return least_spilt(row, own);
}
