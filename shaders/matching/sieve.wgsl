// Measures the rows that a sieve has flagged, into the running best. A workgroup has one query, and its invocations take the
// bundles of flags in turn. In a round, each measures its next flagged row, or else passes LOOKS bundles that have none.
// Most rows need only an estimate.
//
// A query with more rows than the rounds can take gets a floor of 0, which leaves it unsettled.

@group(0) @binding(6) var<storage, read> flags: array<vec4u>;
// For each invocation, the first row that it has yet to look at.
@group(0) @binding(7) var<storage, read_write> cursors: array<u32>;

const BUNDLE = 4u * GROUP;

// The invocations that share a row while it is estimated, and the rows that are estimated together.
const SHARERS = 8u;
const TURN_ROWS = INVOCATIONS / SHARERS;

var<workgroup> flagged_rows: array<u32, INVOCATIONS>;
// The odd word keeps rows on different memory banks.
var<workgroup> shares: array<array<vec2f, SHARERS + 1u>, INVOCATIONS>;

// The metric's own sum, and then for a cosine the row's squares, or for a dot product the sizes of its terms.
fn estimate_quads(a_words: vec4u, b_words: vec4u) -> vec2f {
    let a = widen(a_words);
    let b = widen(b_words);
    if METRIC == SQUARES {
        return vec2f(dot(a - b, a - b), 0.0);
    }
    return vec2f(dot(a, b), select(dot(abs(a), abs(b)), dot(b, b), METRIC == COSINE));
}

fn estimate_words(a: vec4u, b: vec4u) -> vec2f {
    let first = estimate_quads(a, b);
    if PACKED == 2u {
        return first + estimate_quads(a.zwzw, b.zwzw);
    } else if PACKED == 4u {
        return first + estimate_quads(a.yyyy, b.yyyy) + estimate_quads(a.zzzz, b.zzzz) + estimate_quads(a.wwww, b.wwww);
    }
    return first;
}

// A lower bound on the key of an invocation's flagged row. It is summed in any order, so that neighbours read neighbouring memory.
fn least_key(query: u32, query_squares: f32, index: u32) -> u32 {
    let pitch = shape.quads / PACKED;
    var starts: array<u32, SHARERS>;
    for (var turn = 0u; turn < SHARERS; turn++) {
        starts[turn] = (shape.first_row + min(flagged_rows[turn * TURN_ROWS + index / SHARERS], shape.rows - 1u)) * pitch;
    }
    var sums = array<vec2f, SHARERS>();
    for (var word = index % SHARERS; word < pitch; word += SHARERS) {
        let own = queries[(shape.first_query + query) * pitch + word];
        for (var turn = 0u; turn < SHARERS; turn++) {
            sums[turn] += estimate_words(own, train[starts[turn] + word]);
        }
    }
    for (var turn = 0u; turn < SHARERS; turn++) {
        shares[turn * TURN_ROWS + index / SHARERS][index % SHARERS] = sums[turn];
    }
    workgroupBarrier();
    var total = vec2f();
    for (var sharer = 0u; sharer < SHARERS; sharer++) {
        total += shares[index][sharer];
    }
    // More than rounding can change this sum and the exact one by, as a share of the sizes of their terms.
    let margin = f32(shape.quads + 8u) * 0x1p-20f;
    var score = total.x * (1.0 - margin);
    if METRIC == COSINE {
        score = 1.0 - total.x * (inverse_lengths(Quad(query_squares)) * inverse_lengths(Quad(total.y))).x - 2.0 * margin;
    } else if METRIC == DOT {
        score = -total.x - margin * total.y;
    }
    return keys_of(Quad(score - 0x1p-100f)).x;
}

fn squares_of(query: u32) -> f32 {
    let pitch = shape.quads / PACKED;
    var squares = 0.0;
    for (var word = 0u; METRIC == COSINE && word < pitch; word++) {
        let own = queries[(shape.first_query + query) * pitch + word];
        squares += estimate_words(own, own).x;
    }
    return squares;
}

// The first flagged row of a bundle from `cursor` on, or NONE.
fn next_flagged(query: u32, cursor: u32) -> u32 {
    let starts = cursor / BUNDLE * BUNDLE + GROUP * vec4u(0u, 1u, 2u, 3u);
    let passed = max(vec4u(cursor), starts) - starts;
    let bits = flags[query * shape.groups / 4u + cursor / BUNDLE] & (vec4u(NONE) << (passed % GROUP));
    let rows = select(vec4u(NONE), starts + firstTrailingBit(bits), (bits != vec4u()) & (passed < vec4u(GROUP)));
    return min(min(rows.x, rows.y), min(rows.z, rows.w));
}

// At least the rounds that an invocation needs.
fn rounds_needed(query: u32, index: u32) -> u32 {
    var rows = vec4u();
    for (var bundle = index; bundle < shape.groups / 4u; bundle += INVOCATIONS) {
        rows += countOneBits(flags[query * shape.groups / 4u + bundle]);
    }
    return dot(rows, vec4u(1u)) + shape.groups / (4u * INVOCATIONS * LOOKS) + 1u;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let query = workgroup.x;
    let resumes = steps.begin > 0u || selection.resume != 0u;
    load_best(query, resumes, index);
    var cursor = cursors[query * INVOCATIONS + index];
    if steps.begin == 0u {
        let has_too_many = is_any(rounds_needed(query, index) > selection.rounds, index);
        cursor = select(index * BUNDLE, NONE, has_too_many);
        if index == 0u {
            lower_floor(query, select(NONE, 0u, has_too_many), resumes);
        }
    }
    let query_squares = squares_of(query);
    for (var round = steps.begin * selection.step_rounds; round < steps.end * selection.step_rounds; round++) {
        var row = NONE;
        for (var look = 0u; look < LOOKS && row == NONE && cursor < shape.rows; look++) {
            row = next_flagged(query, cursor);
            cursor = select(row + 1u, (cursor / BUNDLE + INVOCATIONS) * BUNDLE, (row + 1u) % BUNDLE == 0u);
        }
        flagged_rows[index] = row;
        if !is_any(row != NONE || cursor < shape.rows, index) {
            break;
        }
        let may_be_better = beats_last(vec2u(least_key(query, query_squares, index), 0u), selection.k);
        let key = key_of_pair(Pair(query, row, may_be_better, index));
        offer(vec2u(key, selection.span_start + row), selection.k, index);
    }
    cursors[query * INVOCATIONS + index] = cursor;
    store_best(query, index);
}
