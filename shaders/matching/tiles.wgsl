// Shared by the scans that compute whole tiles of pairs. They leave only the least key of each query in
// each group.
//
// The host defines Stored, the words of one quad, and `words_of`, which makes a vec4u of them. The scan defines `screen_norms`.

@group(0) @binding(1) var<storage, read> queries: array<Stored>;
@group(0) @binding(2) var<storage, read> train: array<Stored>;
@group(0) @binding(4) var<storage, read_write> minima: array<u32>;
// From norms.wgsl: the queries', and then the train rows', each padded to a multiple of 4.
@group(0) @binding(5) var<storage, read> norms: array<Quad>;

// Four vectors. In a block of sums, each is one train row against four queries.
alias Block = array<Quad, 4>;

fn transposed(block: Block) -> Block {
    return Block(
        Quad(block[0].x, block[1].x, block[2].x, block[3].x),
        Quad(block[0].y, block[1].y, block[2].y, block[3].y),
        Quad(block[0].z, block[1].z, block[2].z, block[3].z),
        Quad(block[0].w, block[1].w, block[2].w, block[3].w),
    );
}

// Adds the terms of one value of four queries, and of four rows.
fn add_outer(sums: Block, queries: Quad, rows: Quad) -> Block {
    return Block(
        add_terms(sums[0], queries, rows.xxxx),
        add_terms(sums[1], queries, rows.yyyy),
        add_terms(sums[2], queries, rows.zzzz),
        add_terms(sums[3], queries, rows.wwww),
    );
}

fn add_blocks(a: Block, b: Block) -> Block {
    return Block(a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]);
}

// Four lines from `first`. Past the last they repeat it, which changes no minimum.
fn lines_from(first: u32, count: u32) -> vec4u {
    return min(first + vec4u(0u, 1u, 2u, 3u), vec4u(count - 1u));
}

// A screen finds its own norms, as their rounding does not matter.
fn query_norms(query: u32) -> Quad {
    if METRIC == SCREEN {
        return screen_norms(true, query);
    }
    return norms[min(query, shape.queries - 1u) / 4u];
}

fn row_norms(row: u32) -> Quad {
    if METRIC == SCREEN {
        return screen_norms(false, row);
    }
    return norms[(shape.queries + 3u) / 4u + row / 4u];
}

fn allowed(scores: Quad, bits: vec4u, bit: u32) -> Quad {
    return select(scores, Quad(FAR), vec4(MASKED) & ((bits & vec4u(bit)) == vec4u()));
}

// The least scores of four queries in four rows. Both start at a multiple of 4.
fn least_of(sums: Block, query: u32, row: u32) -> Quad {
    if row >= shape.rows {
        return Quad(FAR);
    }
    var of_queries: Quad;
    var of_rows: Quad;
    if METRIC == COSINE || METRIC == SCREEN {
        of_queries = query_norms(query);
        of_rows = row_norms(row);
    }
    var bits: vec4u;
    if MASKED {
        let at = lines_from(query, shape.queries) * shape.groups + row / GROUP;
        bits = vec4u(mask[at.x], mask[at.y], mask[at.z], mask[at.w]) >> vec4u(row % GROUP);
    }
    return min(
        min(
            allowed(scores_of(sums[0], of_queries, of_rows.xxxx), bits, 1u),
            allowed(scores_of(sums[1], of_queries, of_rows.yyyy), bits, 2u),
        ),
        min(
            allowed(scores_of(sums[2], of_queries, of_rows.zzzz), bits, 4u),
            allowed(scores_of(sums[3], of_queries, of_rows.wwww), bits, 8u),
        ),
    );
}

fn store_minima(query: u32, group: u32, least: Quad) {
    if query >= shape.queries || group >= shape.groups {
        return;
    }
    var scores = least;
    if METRIC == SCREEN {
        scores = select(least + query_norms(query), least, least == Quad(FAR));
    }
    let keys = keys_of(scores);
    // Queries past the edge fall on the last one, which is stored after them.
    let at = lines_from(query, shape.queries) * shape.groups + group;
    minima[at.w] = keys.w;
    minima[at.z] = keys.z;
    minima[at.y] = keys.y;
    minima[at.x] = keys.x;
}
