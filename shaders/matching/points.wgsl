// The scan for rows of one quad, such as points in space. Workgroup (x, y) takes four queries for each invocation, and
// STRETCH train rows. The minima are padded to whole bundles.
//
// The host defines INVOCATIONS, STRETCH, and HAS_FOURTH if a row's last value is not padding.

@group(0) @binding(1) var<storage, read> queries: array<Stored>;
@group(0) @binding(2) var<storage, read> train: array<Stored>;
@group(0) @binding(4) var<storage, read_write> minima: array<vec4u>;

var<workgroup> rows: array<array<Quad, GROUP>, STRETCH / GROUP>;

// Past the last row or query, these repeat it, which changes no minimum.
fn query_at(query: u32) -> Quad {
    return widen(words_of(queries[(shape.first_query + min(query, shape.queries - 1u)) * shape.quads]));
}

fn row_at(row: u32) -> Quad {
    return widen(words_of(train[(shape.first_row + min(row, shape.rows - 1u)) * shape.quads]));
}

// `own` has one value of the four queries in each vector.
fn least_keys(own: mat4x4f, first_row: u32, group: u32) -> vec4u {
    var least = Quad(FAR);
    for (var at = 0u; at < GROUP; at++) {
        let row = rows[group][at];
        var sums = add_terms(add_terms(add_terms(Quad(), own[0], row.xxxx), own[1], row.yyyy), own[2], row.zzzz);
        if HAS_FOURTH {
            sums = add_terms(sums, own[3], row.wwww);
        }
        least = min(least, scores_of(sums, Quad(), Quad()));
    }
    return select(vec4u(NONE), keys_of(least), first_row + group * GROUP < shape.rows);
}

fn store_bundle(query: u32, group: u32, keys: vec4u) {
    if query < shape.queries {
        minima[(query * shape.groups + group) / 4u] = keys;
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) index: u32) {
    let first_row = tile.y * STRETCH;
    for (var at = index; at < STRETCH; at += INVOCATIONS) {
        rows[at / GROUP][at % GROUP] = row_at(first_row + at);
    }
    let query = 4u * (tile.x * INVOCATIONS + index);
    let own = transpose(mat4x4f(query_at(query), query_at(query + 1u), query_at(query + 2u), query_at(query + 3u)));
    workgroupBarrier();
    let first_group = first_row / GROUP;
    for (var group = 0u; group < min(STRETCH / GROUP, shape.groups - first_group); group += 4u) {
        let a = least_keys(own, first_row, group);
        let b = least_keys(own, first_row, group + 1u);
        let c = least_keys(own, first_row, group + 2u);
        let d = least_keys(own, first_row, group + 3u);
        store_bundle(query, first_group + group, vec4u(a.x, b.x, c.x, d.x));
        store_bundle(query + 1u, first_group + group, vec4u(a.y, b.y, c.y, d.y));
        store_bundle(query + 2u, first_group + group, vec4u(a.z, b.z, c.z, d.z));
        store_bundle(query + 3u, first_group + group, vec4u(a.w, b.w, c.w, d.w));
    }
}
