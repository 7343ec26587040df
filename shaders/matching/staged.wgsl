// Walks along rows on a GPU. Neighbours are a row apart, so the invocations of a group load its rows together, RANK
// words of each at a time, and take their own from workgroup memory. Every invocation of the workgroup must call.

const RANK = 8u;
const TURN_ROWS = GROUP / RANK;

// The odd word keeps rows on different memory banks.
var<workgroup> staged: array<array<vec4u, RANK + 1u>, INVOCATIONS>;

fn add_stretch(old: Quad, pair: Pair, begin: u32, end: u32) -> Quad {
    let pitch = shape.quads / PACKED;
    let lane = pair.index % GROUP;
    var sums = old;
    for (var at = begin; at < end; at += RANK) {
        var words: array<vec4u, RANK>;
        if pair.is_wanted {
            for (var turn = 0u; turn < RANK; turn++) {
                let row = min(row_of(pair, turn * TURN_ROWS + lane / RANK), shape.rows - 1u);
                words[turn] = train[(shape.first_row + row * shape.row_step) * pitch + min(at + lane % RANK, end - 1u)];
            }
        }
        workgroupBarrier();
        if pair.is_wanted {
            for (var turn = 0u; turn < RANK; turn++) {
                staged[pair.index - lane + turn * TURN_ROWS + lane / RANK][lane % RANK] = words[turn];
            }
        }
        workgroupBarrier();
        if pair.is_wanted {
            let query = (shape.first_query + pair.query) * pitch;
            for (var word = 0u; word < RANK; word++) {
                let more = add_words(sums, queries[query + min(at + word, end - 1u)], staged[pair.index][word]);
                sums = select(sums, more, at + word < end);
            }
        }
    }
    return sums;
}
