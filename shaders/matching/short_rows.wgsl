// The part of cooperative.wgsl for rows of WORDS. Each subgroup keeps its queries in registers throughout.

fn row_words() -> u32 {
    return WORDS;
}

fn begin_stretch(first_query: u32) {
    hold_queries(first_query);
}

// Shifts the summaries of the tile's groups into `old`. The tile at `next` is fetched meanwhile.
fn scan_tile(old: vec4u, row: u32, next: u32, own: Invocation) -> vec4u {
    workgroupBarrier();
    stash(own.index);
    workgroupBarrier();
    fetch(next, 0u, own.index);
    var summaries = old;
    unrolled (group < TILE_GROUPS) {
        summaries = vec4u(summaries.yzw, empty_summary());
        unrolled (part < PARTS) {
            summaries.w = add_part(summaries.w, group * GROUP + part * F, own);
        }
    }
    return summaries;
}

fn add_part(summary: u32, row: u32, own: Invocation) -> u32 {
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
    return add_spilt(summary, row, own);
}
