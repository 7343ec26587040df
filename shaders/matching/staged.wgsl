// Walks along rows on a GPU. Neighbours are a row apart, so the invocations of a group load its rows together, RANK
// words of each at a time, and take their own from workgroup memory. Every invocation of the workgroup must call.

const RANK = 8u;
const TURN_ROWS = GROUP / RANK;

// The odd word keeps rows on different memory banks.
var<workgroup> staged: array<array<vec4u, RANK + 1u>, INVOCATIONS>;

fn fetch_words(pair: Pair, at: u32, end: u32) -> array<vec4u, RANK> {
    let lane = pair.index % GROUP;
    var words: array<vec4u, RANK>;
    if pair.is_wanted && at < end {
        for (var turn = 0u; turn < RANK; turn++) {
            let row = shape.first_row + min(pair.row - lane + turn * TURN_ROWS + lane / RANK, shape.rows - 1u) * shape.row_step;
            words[turn] = train[row * (shape.quads / PACKED) + min(at + lane % RANK, end - 1u)];
        }
    }
    return words;
}

// The next words are fetched while these are summed.
fn add_stretch(old: Quad, pair: Pair, begin: u32, end: u32) -> Quad {
    let lane = pair.index % GROUP;
    let query = (shape.first_query + pair.query) * (shape.quads / PACKED);
    var sums = old;
    var words = fetch_words(pair, begin, end);
    for (var at = begin; at < end; at += RANK) {
        var own: array<vec4u, RANK>;
        workgroupBarrier();
        if pair.is_wanted {
            for (var turn = 0u; turn < RANK; turn++) {
                own[turn] = queries[query + min(at + turn, end - 1u)];
            }
            for (var turn = 0u; turn < RANK; turn++) {
                staged[pair.index - lane + turn * TURN_ROWS + lane / RANK][lane % RANK] = words[turn];
            }
        }
        words = fetch_words(pair, at + RANK, end);
        workgroupBarrier();
        if pair.is_wanted {
            for (var word = 0u; word < RANK; word++) {
                sums = select(sums, add_words(sums, own[word], staged[pair.index][word]), at + word < end);
            }
        }
    }
    return sums;
}
