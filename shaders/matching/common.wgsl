// Shared by the kernels that compute distances, between a block of queries and a span of train rows.
//
// A row is padded with zeros to 16 bytes, and is read in quads: four values, or for the Hamming metrics four
// words. A distance is summed in the order of the values, in runs of RUN_QUADS that are then added up. Every
// kernel keeps to that order, so they all give the same bits.
//
// The host defines METRIC, STORED, MASKED, LONG if a row has more than one run, and Word: u32 for the Hamming
// metrics and otherwise f32. It includes floats.wgsl or bits.wgsl to match.

const SQUARES = 0;
const L1 = 1;
const COSINE = 2;
const DOT = 3;
// A lower bound on SQUARES, from dot products and norms.
const SCREEN = 4;
const HAMMING = 5;
const HAMMING2 = 6;

const F32 = 0;
const F16 = 1;
const U8 = 2;
const BITS = 3;
// The quads in 16 bytes.
const PACKED = select(select(1u, 2u, STORED == F16), 4u, STORED == U8);

// Train rows are judged in groups of 32, by the least distance in each.
const GROUP = 32u;
const RUN_QUADS = 64u;
// The key of a pair that is masked, or past the end.
const NONE = 0xffffffffu;

alias Quad = vec4<Word>;

struct Shape {
    queries: u32,
    rows: u32,
    // In a row, with its padding.
    quads: u32,
    // Where the block and the span start in their bindings, in rows.
    first_query: u32,
    first_row: u32,
    // From one train row to the next, in rows. It is 1 except in the sample for a sieve, which only some kernels take.
    row_step: u32,
    // From one query to the next in `minima` and `mask`.
    groups: u32,
    // 1 if a distance is the root of its score.
    is_root: u32,
    // For cooperative.wgsl: the k of the sample's lists if it is to sieve, or else 0.
    sieve_k: u32,
    // For pack.wgsl: 1 if the rows are queries.
    packs_queries: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
// For each query and group, a bit for each row that is allowed. Those past the last row are 0.
@group(0) @binding(3) var<storage, read> mask: array<u32>;

// Correctly rounded, which a GPU's own roots are not, so that rows tie exactly where their reported distances do.
// The root of a significand is found as a whole number, whose square is near enough to compare modulo 2^32.
fn roots(squares: vec4f) -> vec4f {
    let exponent = bitcast<vec4u>(squares) >> vec4u(23u);
    let significand = (bitcast<vec4u>(squares) & vec4u(0x7fffffu)) | vec4u(0x800000u);
    let shift = 24u - exponent % 2u;
    var root = vec4u(sqrt(vec4f(significand) * vec4f(vec4u(1u) << shift)));
    let rough = vec4f(bitcast<vec4i>((significand << shift) - root * root));
    root += bitcast<vec4u>(vec4i(round(rough / vec4f(2u * root))));
    let rest = bitcast<vec4i>((significand << shift) - root * root);
    root = root + vec4u(rest > vec4i(root)) - vec4u(rest <= -vec4i(root));
    let bits = (((exponent + 148u - shift) / 2u) << vec4u(23u)) + root;
    return select(vec4f(), bitcast<vec4f>(bits), squares >= vec4f(0x1p-126f));
}

// At most `roots`, and much cheaper.
fn lower_roots(squares: vec4f) -> vec4f {
    return select(vec4f(), sqrt(max(squares, vec4f(0x1p-120f))) * (1.0 - 0x1p-19f), squares >= vec4f(0x1p-120f));
}

// Numbers that sort as the scores do, with one for both zeros.
fn keys_of(scores: Quad) -> vec4u {
    var bits = bitcast<vec4u>(vec4f(scores));
    if METRIC == SQUARES && shape.is_root != 0u {
        bits = bitcast<vec4u>(roots(vec4f(scores)));
    } else if METRIC == SCREEN && shape.is_root != 0u {
        bits = bitcast<vec4u>(lower_roots(vec4f(scores)));
    }
    let keys = select(bits | vec4u(1u << 31u), vec4u() - bits, bits >= vec4u(1u << 31u));
    return select(keys, vec4u(NONE), scores == Quad(FAR));
}
