// The distance of one pair, for kernels in which an invocation walks along a whole row.

@group(0) @binding(1) var<storage, read> queries: array<vec4u>;
@group(0) @binding(2) var<storage, read> train: array<vec4u>;

// `sums` has the metric's own sum in x. For COSINE it has the squares of the query in y, and the row's in z.
fn add_values(sums: Quad, a: Word, b: Word) -> Quad {
    if METRIC == COSINE {
        return add_terms(sums, Quad(a, a, b, 0), Quad(b, a, b, 0));
    }
    return add_terms(sums, Quad(a), Quad(b));
}

fn add_quads(sums: Quad, a_words: vec4u, b_words: vec4u) -> Quad {
    let a = widen(a_words);
    let b = widen(b_words);
    return add_values(add_values(add_values(add_values(sums, a.x, b.x), a.y, b.y), a.z, b.z), a.w, b.w);
}

fn add_words(sums: Quad, a: vec4u, b: vec4u) -> Quad {
    let first = add_quads(sums, a, b);
    if PACKED == 2u {
        return add_quads(first, a.zwzw, b.zwzw);
    } else if PACKED == 4u {
        return add_quads(add_quads(add_quads(first, a.yyyy, b.yyyy), a.zzzz, b.zzzz), a.wwww, b.wwww);
    }
    return first;
}

fn key_of_pair(query: u32, row: u32) -> u32 {
    if row >= shape.rows {
        return NONE;
    }
    if MASKED && ((mask[query * shape.groups + row / GROUP] >> (row % GROUP)) & 1u) == 0u {
        return NONE;
    }
    let pitch = shape.quads / PACKED;
    let a = (shape.first_query + query) * pitch;
    let b = (shape.first_row + row) * pitch;
    var totals = Quad();
    for (var run = 0u; run < pitch; run += RUN_QUADS / PACKED) {
        let end = min(run + RUN_QUADS / PACKED, pitch);
        var sums = Quad();
        var at = run;
        // Neighbours are a row apart, so each takes in half a cache line while it is there.
        for (; at + 4u <= end; at += 4u) {
            let words = array(train[b + at], train[b + at + 1u], train[b + at + 2u], train[b + at + 3u]);
            sums = add_words(add_words(sums, queries[a + at], words[0]), queries[a + at + 1u], words[1]);
            sums = add_words(add_words(sums, queries[a + at + 2u], words[2]), queries[a + at + 3u], words[3]);
        }
        for (; at < end; at++) {
            sums = add_words(sums, queries[a + at], train[b + at]);
        }
        totals += sums;
    }
    return keys_of(scores_of(totals.xxxx, Quad(norm_of(totals.y)), Quad(norm_of(totals.z)))).x;
}
