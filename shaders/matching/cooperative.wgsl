// The screen on cooperative matrices, for rows from pack.wgsl. Workgroup (x, y) takes a query for each invocation, and
// STRETCH train rows. Tiles of TILE rows pass through workgroup memory, WORDS of each row at a time. Each subgroup keeps the sums of a whole
// tile in registers, and those WORDS of its queries. If a row IS_LONG, it loads the next ones as it is done with each layer.
// Like the other scans it leaves the least key of each query in each group, here as a lower bound.
//
// As a sieve, it leaves a bit for each row instead, which is set unless the row is farther than the query's k-th in `sample`.
//
// The host defines SCREENED, MARGIN, IS_LONG, WORDS, TILE, STRETCH, SUBGROUPS, and the counts of the `unrolled` blocks. The queries are padded to
// whole workgroups, and the train rows to whole bundles.

@group(0) @binding(1) var<storage, read> packed_queries: array<Cell>;
@group(0) @binding(2) var<storage, read_write> packed_train: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> minima: array<vec4u>;
@group(0) @binding(5) var<storage, read> query_notes: array<vec2f>;
@group(0) @binding(6) var<storage, read> train_notes: array<vec4f>;
@group(0) @binding(7) var<storage, read> sample: array<vec2u>;

const INVOCATIONS = SUBGROUPS * LANES;
// The rows whose minima are stored together.
const BUNDLE = 4u * GROUP;
// Both pitches keep neighbouring rows on different memory banks.
const PITCH = WORDS + 1u;
const SPILL_PITCH = LANES + 8u;

var<workgroup> slab: array<Cell, TILE * PITCH * CELLS>;
var<workgroup> slab_notes: array<vec4f, TILE / 2u>;
// A fragment has no elements to index, so it leaves through here: F train rows by a subgroup's queries.
var<workgroup> spill: array<f32, SUBGROUPS * F * SPILL_PITCH>;
var<workgroup> is_expected: vec4u;

var<private> held: array<FragmentB, ACROSS * LAYERS>;
var<private> sums: array<Sums, TILE / F * ACROSS>;
var<private> fetched: array<vec4u, FETCHES>;
var<private> fetched_notes: vec4f;

struct Invocation {
    index: u32,
    lane: u32,
    // Its subgroup's.
    first_query: u32,
    // Where its subgroup's part of `spill` starts.
    spill: u32,
    // What turns its query's products into scores.
    factor: f32,
    // The largest score that passes the sieve.
    limit: f32,
}

fn row_words() -> u32 {
    return select(WORDS, (shape.quads + 2u * WORDS - 1u) / (2u * WORDS) * WORDS, IS_LONG);
}

fn hold_layer(first: u32, word: u32, layer: u32) {
    unrolled (x < ACROSS) {
        let at = ((first + x * F) * row_words() + (word + layer * WIDTH) * F) * CELLS;
        held[x * LAYERS + layer] = coopLoad<FragmentB>(&packed_queries[at], WIDTH * CELLS);
    }
}

fn hold_queries(first: u32) {
    unrolled (layer < LAYERS) {
        hold_layer(first, 0u, layer);
    }
}

fn fetch(row: u32, word: u32, index: u32) {
    unrolled (i < FETCHES) {
        fetched[i] = packed_train[(row + (index + i * INVOCATIONS) / WORDS) * row_words() + word + index % WORDS];
    }
    fetched_notes = train_notes[row / 2u + index % (TILE / 2u)];
}

fn stash(index: u32) {
    unrolled (i < FETCHES) {
        let word = index + i * INVOCATIONS;
        unrolled (cell < CELLS) {
            slab[(word / WORDS * PITCH + word % WORDS) * CELLS + cell] = cell_of(fetched[i], cell);
        }
    }
    if index < TILE / 2u {
        slab_notes[index] = fetched_notes;
    }
}

// The scores of a lane's query, without its own term, in a pair of the F rows of the slab that have just been spilt.
fn spilt_scores(row: u32, pair: u32, own: Invocation) -> vec2f {
    let at = own.spill + 2u * pair * SPILL_PITCH + own.lane;
    let notes = slab_notes[row / 2u + pair];
    var products = vec2f(spill[at], spill[at + SPILL_PITCH]);
    // The other metrics have their margins in the rows' terms.
    if SCREENED == DOT {
        products += MARGIN * 0x1p28f;
    }
    return fma(products * notes.xz, vec2f(own.factor), notes.yw);
}

// A group's summary is the bits of its least score, or in a sieve its flags.
fn empty_summary() -> u32 {
    return select(0u, bitcast<u32>(FAR), shape.sieve_k == 0u);
}

fn add_spilt(summary: u32, row: u32, own: Invocation) -> u32 {
    subgroupBarrier();
    if shape.sieve_k != 0u {
        var flags = 0u;
        unrolled (pair < PAIRS) {
            let bits = select(vec2u(), vec2u(1u, 2u) << vec2u(2u * pair), spilt_scores(row, pair, own) <= vec2f(own.limit));
            flags |= bits.x | bits.y;
        }
        return summary | (flags << (row % GROUP));
    }
    var least = vec2f(bitcast<f32>(summary));
    unrolled (pair < PAIRS) {
        least = min(least, spilt_scores(row, pair, own));
    }
    return bitcast<u32>(min(least.x, least.y));
}

// Undoes `keys_of`, takes the query's own term off, and adds more than rounding can have taken.
fn limit_of(query: u32, term: f32) -> f32 {
    if shape.sieve_k == 0u {
        return 0.0;
    }
    let key = sample[min(query, shape.queries - 1u) * (shape.sieve_k + 1u) + shape.sieve_k - 1u].x;
    if key == NONE {
        return FAR / 2.0;
    }
    var score = bitcast<f32>(select(0u - key, key ^ (1u << 31u), key >= 1u << 31u));
    score *= select(1.0, score, shape.is_root != 0u);
    return score - term + (abs(score) + abs(term)) * 0x1p-20f + 0x1p-100f;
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
            if IS_LONG {
                hold_layer(own.first_query, next_word, layer);
            }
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

fn store_bundle(query: u32, row: u32, keys: vec4u) {
    if query < shape.queries {
        minima[(query * shape.groups + row / GROUP) / 4u] = keys;
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(local_invocation_index) index: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let begin = workgroup.y * STRETCH;
    let end = min(begin + STRETCH, shape.groups * GROUP);
    if index == 0u {
        is_expected.x = u32(subgroups == SUBGROUPS);
    }
    if workgroupUniformLoad(&is_expected).x == 0u {
        // The driver has picked another size of subgroup. No row beats these keys, and every row passes the sieve.
        for (var row = begin; row < end; row += BUNDLE) {
            store_bundle(workgroup.x * INVOCATIONS + index, row, vec4u(select(NONE, 0u, shape.sieve_k == 0u)));
        }
        return;
    }
    let first = workgroup.x * INVOCATIONS + subgroup * LANES;
    let note = query_notes[first + lane];
    let factor = select(-1.0, -2.0, SCREENED == SQUARES) * note.x;
    let own = Invocation(index, lane, first, subgroup * F * SPILL_PITCH, factor, limit_of(first + lane, note.y));
    var summaries = vec4u();
    hold_queries(first);
    fetch(begin, 0u, index);
    for (var row = begin; row < end; row += TILE) {
        summaries = scan_tile(summaries, row, min(row + TILE, end - TILE), own);
        if (row + TILE) % BUNDLE == 0u {
            var words = summaries;
            if shape.sieve_k == 0u {
                let least = bitcast<Quad>(summaries);
                words = keys_of(select(least + note.y, least, least == Quad(FAR)));
            }
            store_bundle(first + lane, row, words);
        }
    }
}
