// Packs rows for cooperative.wgsl. WORDS invocations take a row, and each writes eight of its values at a time.
//
// A row is taken about the centre, scaled to a length of 2^14, and rounded to f16. Its note is the inverse of that scale,
// and what the row adds to a score. Rows past the last are zeros, and FAR from everything.
//
// Queries are loaded straight into fragments, so each fragment of them lies in one piece. Train rows lie one after another.
//
// A cosine distance is half the squared distance of the rows' directions, so for that metric they are normalised first.
//
// The host defines WORDS, INVOCATIONS, SCREENED and MARGIN. The buffers have room for the rows of every workgroup.

@group(0) @binding(2) var<storage, read> train: array<Stored>;
@group(0) @binding(4) var<storage, read_write> packed: array<vec4u>;
@group(0) @binding(5) var<storage, read_write> notes: array<vec2f>;
@group(0) @binding(6) var<storage, read> centre: array<Quad>;

// A row's half of what rounding in f32 can change a cosine by, here and in the exact sums.
const COSINE_MARGIN = 0x1p-14f;

var<workgroup> shares: array<f32, INVOCATIONS>;

// A quad of a row, times `factors.x`, less the centre times `factors.y`.
fn quad_of(row: u32, quad: u32, factors: vec2f) -> Quad {
    let own = min(quad, shape.quads - 1u);
    let values = widen(words_of(train[(shape.first_row + min(row, shape.rows - 1u) * shape.row_step) * shape.quads + own]));
    return select(Quad(), values * factors.x - centre[own] * factors.y, row < shape.rows && quad < shape.quads);
}

fn squares_of(row: u32, factors: vec2f, index: u32) -> f32 {
    var share = 0.0;
    for (var quad = index % WORDS * 2u; quad < shape.quads; quad += 2u * WORDS) {
        let first = quad_of(row, quad, factors);
        let second = quad_of(row, quad + 1u, factors);
        share += dot(first, first) + dot(second, second);
    }
    workgroupBarrier();
    shares[index] = share;
    workgroupBarrier();
    var squares = 0.0;
    for (var word = 0u; word < WORDS; word++) {
        squares += shares[index / WORDS * WORDS + word];
    }
    return squares;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let row = id.x / WORDS;
    var factors = vec2f(1.0, f32(SCREENED != DOT));
    if SCREENED == COSINE {
        factors.x = inverse_lengths(Quad(squares_of(row, vec2f(1.0, 0.0), index))).x;
    }
    let squares = squares_of(row, factors, index);
    // The floor is above all that underflow can have taken from the sum.
    let scale = 0x1p14f * inverseSqrt(squares + 0x1p-110f);
    let words = (shape.quads + 2u * WORDS - 1u) / (2u * WORDS) * WORDS;
    for (var word = index % WORDS; word < words; word += WORDS) {
        let first = quad_of(row, 2u * word, factors);
        let second = quad_of(row, 2u * word + 1u, factors);
        let in_fragments = ((row / F * words + word / WIDTH * WIDTH) * F + row % F * WIDTH) + word % WIDTH;
        packed[select(row * words + word, in_fragments, shape.packs_queries != 0u)] = word_of(rounded(first * scale), rounded(second * scale));
    }
    var term = norm_of(squares) - MARGIN * squares;
    if SCREENED == COSINE {
        term = term / 2.0 - COSINE_MARGIN;
    } else if SCREENED == DOT {
        term = norm_of(0.0);
    }
    if index % WORDS == 0u {
        notes[row] = vec2f(1.0 / scale, select(FAR, term, row < shape.rows));
    }
}
