// Packs an operand for cooperative.wgsl. Workgroup (x, y) takes 4 * QUADS lines over CHUNK of K.
//
// `packed` has, for each slab of DEPTH along K and then for each line, DEPTH / 8 words of each plane. K is padded
// with zeros to a multiple of RUN.
//
// With one plane, values are rounded to f16. With two, a chunk is a step: each line of it is scaled to a maximum of
// 2^14 or more and split into a high and a low part, and `notes` has two words for it. The first has the biased
// exponent that undoes the scale, the flags IS_OUT_OF_RANGE and IS_MOSTLY_TINY, and in its high half the place of the
// largest value. The second has the high halves of two floats: above, the line's length, and below, 2^17 times the length
// of what its tiny values have lost. Those are summed as integers, so that the order does not matter.
//
// The host defines PLANES, DEPTH, RUN, CHUNK, QUADS and INVOCATIONS, and includes operand.wgsl as `a`.

struct Shape {
    m: u32,
    k: u32,
    a_offset: u32,
    a_line_stride: u32,
    a_k_stride: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(2) var<storage, read_write> packed: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> notes: array<vec4u>;

// Scaled values below this can err by more than 2^-20 of themselves.
const TINY = 0x1p-5f;
// Between these biased exponents, no scale and no product of two overflows.
const LEAST_EXPONENT = 127u - 56u;
const MOST_EXPONENT = 127u + 56u;
const STRIDE = 8u * INVOCATIONS / QUADS;
const LEADERS = min(32u, INVOCATIONS);

var<workgroup> shares: array<vec4u, INVOCATIONS>;
var<workgroup> leads: array<vec4u, LEADERS>;

// The maximum or the sum over the invocations that have the same lines.
fn combined(own: vec4u, index: u32, is_max: bool) -> vec4u {
    shares[index] = own;
    workgroupBarrier();
    if index < LEADERS {
        var lead = vec4u();
        for (var at = index; at < INVOCATIONS; at += LEADERS) {
            lead = select(lead + shares[at], max(lead, shares[at]), is_max);
        }
        leads[index] = lead;
    }
    workgroupBarrier();
    var all = vec4u();
    for (var at = index % QUADS; at < LEADERS; at += QUADS) {
        all = select(all + leads[at], max(all, leads[at]), is_max);
    }
    return all;
}

// These sort as the magnitudes do, with infinities and NaNs last.
fn magnitudes(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values) & vec4u(0x7fffffffu);
}

// The largest magnitude of each line, with its place in the chunk for its last 12 bits.
fn largest(block: mat4x4f, k: u32) -> vec4u {
    var most = vec4u();
    unrolled (i < FOUR) {
        most = max(most, (magnitudes(block[i]) & vec4u(0xfffff000u)) | vec4u((k + i) % CHUNK));
    }
    return most;
}

// The nearest values that f16 has, subnormal ones included.
fn representable(values: vec4f) -> vec4f {
    return round(rounded(values) * 0x1p24f) * 0x1p-24f;
}

// Upper bounds on the squares of the values in units of 2^12, and of what the tiny ones lose in units of 2^-68, and a
// count of those that are not tiny.
struct Tally {
    squares: vec4u,
    lost: vec4u,
    large: vec4u,
}

fn tallied(old: Tally, block: mat4x4f, scale: vec4f) -> Tally {
    var tally = old;
    unrolled (i < FOUR) {
        let own = block[i] * scale;
        let is_tiny = abs(own) < vec4f(TINY);
        tally.squares += vec4u(ceil(own * own * 0x1p-12f));
        tally.large += vec4u(!is_tiny);
        let loses = is_tiny & (magnitudes(block[i]) > vec4u());
        if any(loses) {
            let rest = own - representable(own);
            let lost = (rest - representable(rest)) * 0x1p34f;
            tally.lost += select(vec4u(), vec4u(lost * lost) + 1u, loses);
        }
    }
    return tally;
}

// The high half of a float, rounded up.
fn high_half(values: vec4f) -> vec4u {
    return (bitcast<vec4u>(values) + 0xffffu) >> vec4u(16u);
}

// Packing leaves the result open for values that f16 cannot hold.
fn halves_of(values: vec4f) -> vec4u {
    let size = magnitudes(values);
    let near = rounded(values);
    let beyond = select(vec4u(0x7c00u), vec4u(0x7e00u), size > vec4u(0x7f800000u))
        | ((bitcast<vec4u>(values) >> vec4u(16u)) & vec4u(0x8000u));
    let pairs = vec2u(pack2x16float(near.xy), pack2x16float(near.zw));
    let within = (pairs.xxyy >> vec4u(0u, 16u, 0u, 16u)) & vec4u(0xffffu);
    return select(within, beyond, size >= vec4u(bitcast<u32>(65520.0f)));
}

fn store(line: u32, k: u32, first: vec4f, second: vec4f) {
    if line >= shape.m {
        return;
    }
    let at = (k / DEPTH * shape.m + line) * (PLANES * DEPTH / 8u) + k % DEPTH / 8u;
    if PLANES == 2u {
        let high = array(representable(first), representable(second));
        packed[at] = word_of(high[0], high[1]);
        packed[at + DEPTH / 8u] = word_of(representable(first - high[0]), representable(second - high[1]));
    } else {
        let low = halves_of(first);
        let high = halves_of(second);
        packed[at] = vec4u(low.xz, high.xz) | (vec4u(low.yw, high.yw) << vec4u(16u));
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let line = 4u * (workgroup.x * QUADS + index % QUADS);
    let begin = workgroup.y * CHUNK + index / QUADS * 8u;
    let end = min((workgroup.y + 1u) * CHUNK, (shape.k + RUN - 1u) / RUN * RUN);
    var most = vec4u();
    if PLANES == 2u {
        for (var k = begin; k < end; k += STRIDE) {
            most = max(most, max(largest(a_block(line, k), k), largest(a_block(line, k + 4u), k + 4u)));
        }
        most = combined(most, index, true);
    }
    let exponent = clamp(most >> vec4u(23u), vec4u(LEAST_EXPONENT), vec4u(MOST_EXPONENT));
    let scale = select(vec4f(1.0), powers_of_two(254u + 14u - exponent), PLANES == 2u);

    var tally: Tally;
    for (var k = begin; k < end; k += STRIDE) {
        let first = a_block(line, k);
        let second = a_block(line, k + 4u);
        if PLANES == 2u {
            tally = tallied(tallied(tally, first, scale), second, scale);
        }
        let left = transpose(first);
        let right = transpose(second);
        store(line, k, left[0] * scale.x, right[0] * scale.x);
        store(line + 1u, k, left[1] * scale.y, right[1] * scale.y);
        store(line + 2u, k, left[2] * scale.z, right[2] * scale.z);
        store(line + 3u, k, left[3] * scale.w, right[3] * scale.w);
    }
    if PLANES == 2u {
        let length = sqrt(vec4f(combined(tally.squares, index, false))) * 0x1p6f;
        let lost = sqrt(vec4f(combined(tally.lost, index, false))) * 0x1p-17f;
        let is_mostly_tiny = 4u * combined(tally.large, index, false) < vec4u(3u * min(CHUNK, shape.k - workgroup.y * CHUNK));
        let is_out = (most >> vec4u(23u) != exponent) & (most >= vec4u(CHUNK));
        let flags = vec4u(is_out) * IS_OUT_OF_RANGE + vec4u(is_mostly_tiny) * IS_MOSTLY_TINY;
        if index < QUADS && line < shape.m {
            let at = 2u * (workgroup.y * ((shape.m + 3u) / 4u) + line / 4u);
            notes[at] = ((most % CHUNK) << vec4u(16u)) | flags | (exponent - 14u);
            notes[at + 1u] = (high_half(length) << vec4u(16u)) | high_half(lost);
        }
    }
}
