// Packs an operand for cooperative.wgsl. Workgroup (x, y) takes 4 * QUADS lines over CHUNK of K.
//
// `packed` has, for each slab of DEPTH along K and then for each line, DEPTH / 8 words of each plane. K is padded
// with zeros to a multiple of RUN.
//
// With one plane, values are rounded to f16. With two, a chunk is a step: each line of it is scaled to a maximum of
// 2^14 or more and split into a high and a low part, and `notes` says how well that holds its values.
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

// Scaled values below TINY can err by more than 2^-19 of themselves. The product of two above LARGE outweighs the
// errors of two such by 2^19.
const TINY = 0x1p-5f;
const LARGE = 0x1p6f;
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

fn largest(block: mat4x4f) -> vec4u {
    return max(max(magnitudes(block[0]), magnitudes(block[1])), max(magnitudes(block[2]), magnitudes(block[3])));
}

// Counts the large values in the low half of a word, and the tiny ones in the high half.
fn count(values: vec4f, scale: vec4f) -> vec4u {
    let size = abs(values) * scale;
    return vec4u(size >= vec4f(LARGE)) + (vec4u((size < vec4f(TINY)) & (magnitudes(values) > vec4u())) << vec4u(16u));
}

fn counts(block: mat4x4f, scale: vec4f) -> vec4u {
    return count(block[0], scale) + count(block[1], scale) + count(block[2], scale) + count(block[3], scale);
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
        packed[at] = word_of(rounded(first), rounded(second));
        packed[at + DEPTH / 8u] = word_of(rounded(first - rounded(first)), rounded(second - rounded(second)));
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
            most = max(most, max(largest(a_block(line, k)), largest(a_block(line, k + 4u))));
        }
        most = combined(most, index, true);
    }
    let exponent = clamp(most >> vec4u(23u), vec4u(LEAST_EXPONENT), vec4u(MOST_EXPONENT));
    let scale = select(vec4f(1.0), powers_of_two(254u + 14u - exponent), PLANES == 2u);

    var tally = vec4u();
    for (var k = begin; k < end; k += STRIDE) {
        let first = a_block(line, k);
        let second = a_block(line, k + 4u);
        tally += counts(first, scale) + counts(second, scale);
        let left = transpose(first);
        let right = transpose(second);
        store(line, k, left[0] * scale.x, right[0] * scale.x);
        store(line + 1u, k, left[1] * scale.y, right[1] * scale.y);
        store(line + 2u, k, left[2] * scale.z, right[2] * scale.z);
        store(line + 3u, k, left[3] * scale.w, right[3] * scale.w);
    }
    if PLANES == 2u {
        tally = combined(tally, index, false);
        let length = i32(min(CHUNK, shape.k - workgroup.y * CHUNK));
        let tiny = vec4i(tally >> vec4u(16u));
        let is_out = (most >> vec4u(23u) != exponent) & (most > vec4u());
        let margin = select(2 * vec4i(tally & vec4u(0xffffu)) - tiny - length, vec4i(-32768), is_out);
        let is_lossy = (tiny > vec4i()) | is_out;
        if index < QUADS && line < shape.m {
            notes[workgroup.y * ((shape.m + 3u) / 4u) + line / 4u] =
                (bitcast<vec4u>(margin) << vec4u(16u)) | (vec4u(is_lossy) << vec4u(8u)) | (exponent - 14u);
        }
    }
}
