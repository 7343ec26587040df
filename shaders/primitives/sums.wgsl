// Sums of values that are held as their bits. Integers wrap.
//
// The host defines FLOAT. `shape.zero` is always 0, which the compiler cannot know.

// A running total. That of floats is the sum of two f32s, so that adding to it loses almost nothing.
alias Total = vec2u;

// The compiler cannot see through this, so it can neither reorder nor fuse the arithmetic around it. Every variant of a
// kernel then gives the same bits.
fn rounded(values: vec4f) -> vec4u {
    return bitcast<vec4u>(values) ^ vec4u(shape.zero);
}

fn add_quads(a: vec4u, b: vec4u) -> vec4u {
    if FLOAT {
        return rounded(bitcast<vec4f>(a) + bitcast<vec4f>(b));
    }
    return a + b;
}

fn add(a: u32, b: u32) -> u32 {
    return add_quads(vec4u(a), vec4u(b)).x;
}

fn subtract(a: u32, b: u32) -> u32 {
    return rounded(vec4f(bitcast<f32>(a) - bitcast<f32>(b))).x;
}

fn sum_of(quad: vec4u) -> u32 {
    return add(add(quad.x, quad.y), add(quad.z, quad.w));
}

// Knuth's two-sum finds the rounding error of the larger parts. An infinity or a NaN has none.
fn add_totals(a: Total, b: Total) -> Total {
    let sum = add(a.x, b.x);
    if !FLOAT {
        return Total(sum, 0u);
    }
    let from_b = subtract(sum, a.x);
    let error = add(subtract(a.x, subtract(sum, from_b)), subtract(b.x, from_b));
    let rest = add(error, add(a.y, b.y));
    return Total(sum, select(rest, 0u, (rest & 0x7f800000u) == 0x7f800000u));
}
