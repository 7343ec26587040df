// Measures the rows that a sieve has flagged, into the running best. A workgroup has one query, and its invocations take the
// bundles of flags in turn. In a round, each measures its next flagged row, or else passes LOOKS bundles that have none.
//
// A query with more rows than the rounds can take gets a floor of 0, which leaves it unsettled.

@group(0) @binding(6) var<storage, read> flags: array<vec4u>;
// For each invocation, the first row that it has yet to look at.
@group(0) @binding(7) var<storage, read_write> cursors: array<u32>;

const BUNDLE = 4u * GROUP;

var<workgroup> flagged_rows: array<u32, INVOCATIONS>;

fn row_of(pair: Pair, lane: u32) -> u32 {
    return flagged_rows[pair.index / GROUP * GROUP + lane];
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
        let key = key_of_pair(Pair(query, row, true, index));
        offer(vec2u(key, selection.span_start + row), selection.k, index);
    }
    cursors[query * INVOCATIONS + index] = cursor;
    store_best(query, index);
}
