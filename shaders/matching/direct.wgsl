// Walks along rows on a software device, whose caches serve each invocation well enough, and where few invocations have a row.

fn add_stretch(old: Quad, pair: Pair, begin: u32, end: u32) -> Quad {
    let pitch = shape.quads / PACKED;
    var sums = old;
    if pair.is_wanted && pair.row < shape.rows {
        let query = (shape.first_query + pair.query) * pitch;
        for (var at = begin; at < end; at++) {
            sums = add_words(sums, queries[query + at], train[(shape.first_row + pair.row * shape.row_step) * pitch + at]);
        }
    }
    return sums;
}
