// Packs rows for cooperative.wgsl. WORDS invocations take a row, and each writes eight of its values.
//
// A row is taken about the centre, scaled by a power of two to a length of 2^13 or more, and rounded to f16. Its
// note is the inverse of that scale, and its norm. Rows past the last are zeros, and FAR from everything.
//
// The host defines WORDS and INVOCATIONS. The buffers have room for the rows of every workgroup.

@group(0) @binding(2) var<storage, read> train: array<Stored>;
@group(0) @binding(4) var<storage, read_write> packed: array<vec4u>;
@group(0) @binding(5) var<storage, read_write> notes: array<vec2f>;
@group(0) @binding(6) var<storage, read> centre: array<Quad>;

// Rounding both rows errs by 2^-10 of their norms' sum. The rest is for sums that round toward zero.
const MARGIN = 0x1.2p-10f;

var<workgroup> shares: array<f32, INVOCATIONS>;

fn centred(row: u32, quad: u32) -> Quad {
    let own = min(quad, shape.quads - 1u);
    let values = widen(words_of(train[(shape.first_row + min(row, shape.rows - 1u)) * shape.quads + own]));
    return select(Quad(), values - centre[own], row < shape.rows && quad < shape.quads);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    let row = id.x / WORDS;
    let first = centred(row, index % WORDS * 2u);
    let second = centred(row, index % WORDS * 2u + 1u);
    shares[index] = dot(first, first) + dot(second, second);
    workgroupBarrier();
    var squares = 0.0;
    for (var word = 0u; word < WORDS; word++) {
        squares += shares[index / WORDS * WORDS + word];
    }
    // The biased exponent of the length.
    let exponent = ((bitcast<u32>(max(squares, 0x1p-120f)) >> 23u) + 127u) / 2u;
    let scales = powers_of_two(vec2u(254u + 13u - exponent, exponent - 13u).xyxy);
    packed[id.x] = word_of(rounded(first * scales.x), rounded(second * scales.x));
    if index % WORDS == 0u {
        notes[row] = vec2f(scales.y, select(FAR, norm_of(squares) - MARGIN * squares, row < shape.rows));
    }
}
