// The norms that tiles.wgsl reads for a cosine, with an invocation for each. The squares are summed as pair.wgsl does.

@group(0) @binding(1) var<storage, read> queries: array<Stored>;
@group(0) @binding(2) var<storage, read> train: array<Stored>;
@group(0) @binding(5) var<storage, read_write> norms: array<f32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let padded_queries = (shape.queries + 3u) / 4u * 4u;
    if id.x >= padded_queries + (shape.rows + 3u) / 4u * 4u {
        return;
    }
    let is_query = id.x < padded_queries;
    let query = shape.first_query + min(id.x, shape.queries - 1u);
    let start = select(shape.first_row + min(id.x - padded_queries, shape.rows - 1u), query, is_query) * shape.quads;
    var total = 0.0;
    for (var run = 0u; run < shape.quads; run += RUN_QUADS) {
        var sum = 0.0;
        for (var quad = run; quad < min(run + RUN_QUADS, shape.quads); quad++) {
            var values: Quad;
            if is_query {
                values = widen(words_of(queries[start + quad]));
            } else {
                values = widen(words_of(train[start + quad]));
            }
            sum = fma(values.y, values.y, fma(values.x, values.x, sum));
            sum = fma(values.w, values.w, fma(values.z, values.z, sum));
        }
        total += sum;
    }
    norms[id.x] = total;
}
