// The distance of one pair, for kernels in which an invocation walks along a whole row. The host includes
// staged.wgsl or direct.wgsl for the walk.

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

// For staged.wgsl, the invocations of a group have its rows in order, and agree on whether it is wanted.
struct Pair {
    query: u32,
    row: u32,
    is_wanted: bool,
    // The invocation's, in its workgroup.
    index: u32,
}

fn key_of_pair(pair: Pair) -> u32 {
    let pitch = shape.quads / PACKED;
    var totals = Quad();
    for (var run = 0u; run < pitch; run += RUN_QUADS / PACKED) {
        totals += add_stretch(Quad(), pair, run, min(run + RUN_QUADS / PACKED, pitch));
    }
    if !pair.is_wanted || pair.row >= shape.rows {
        return NONE;
    }
    if MASKED && ((mask[pair.query * shape.groups + pair.row / GROUP] >> (pair.row % GROUP)) & 1u) == 0u {
        return NONE;
    }
    return keys_of(scores_of(totals.xxxx, Quad(norm_of(totals.y)), Quad(norm_of(totals.z)))).x;
}
