// The screen on cooperative matrices, for rows from pack.wgsl. Workgroup (x, y) takes a query for each invocation, and
// STRETCH train rows. Tiles of TILE rows pass through workgroup memory, WORDS of each row at a time, as short_rows.wgsl or
// long_rows.wgsl has it. Like the other scans it leaves the least key of each query in each group, here as a lower bound.
//
// The host defines SCREENED, MARGIN, WORDS, TILE, STRETCH, SUBGROUPS, and the counts of the `unrolled` blocks. The queries are padded to
// whole workgroups, and the train rows to whole bundles.

@group(0) @binding(1) var<storage, read> packed_queries: array<Cell>;
@group(0) @binding(2) var<storage, read_write> packed_train: array<vec4u>;
@group(0) @binding(4) var<storage, read_write> minima: array<vec4u>;
@group(0) @binding(5) var<storage, read> query_notes: array<vec2f>;
@group(0) @binding(6) var<storage, read> train_notes: array<vec4f>;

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
var<private> fetched: array<vec4u, FETCHES>;
var<private> fetched_notes: vec4f;

struct Invocation {
    index: u32,
    lane: u32,
    // Where its subgroup's part of `spill` starts.
    spill: u32,
    // What turns its query's products into scores.
    factor: f32,
}

fn hold_queries(first: u32, word: u32) {
    unrolled (x < ACROSS) {
        unrolled (layer < LAYERS) {
            let at = ((first + x * F) * row_words() + word + layer * WIDTH) * CELLS;
            held[x * LAYERS + layer] = coopLoad<FragmentB>(&packed_queries[at], row_words() * CELLS);
        }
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

// The least score of a lane's query in the F rows of the slab that have just been spilt, without its own term.
fn least_spilt(row: u32, own: Invocation) -> f32 {
    subgroupBarrier();
    var least = vec2f(FAR);
    unrolled (pair < PAIRS) {
        let at = own.spill + 2u * pair * SPILL_PITCH + own.lane;
        let notes = slab_notes[row / 2u + pair];
        var products = vec2f(spill[at], spill[at + SPILL_PITCH]);
        // The other metrics have their margins in the rows' terms.
        if SCREENED == DOT {
            products += MARGIN * 0x1p28f;
        }
        least = min(least, fma(products * notes.xz, vec2f(own.factor), notes.yw));
    }
    return min(least.x, least.y);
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
        // The driver has picked another size of subgroup. No row beats these keys, so the queries fall back.
        for (var row = begin; row < end; row += BUNDLE) {
            store_bundle(workgroup.x * INVOCATIONS + index, row, vec4u());
        }
        return;
    }
    let first = workgroup.x * INVOCATIONS + subgroup * LANES;
    let note = query_notes[first + lane];
    let own = Invocation(index, lane, subgroup * F * SPILL_PITCH, select(-1.0, -2.0, SCREENED == SQUARES) * note.x);
    var least = Quad();
    begin_stretch(first);
    fetch(begin, 0u, index);
    for (var row = begin; row < end; row += TILE) {
        least = scan_tile(least, row, min(row + TILE, end - TILE), own);
        if (row + TILE) % BUNDLE == 0u {
            store_bundle(first + lane, row, keys_of(select(least + note.y, least, least == Quad(FAR))));
        }
    }
}
