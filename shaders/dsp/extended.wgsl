// The cascade of biquads.wgsl, with each value held as the sum of two f32s (Dekker's method), for designs that f32
// alone cannot compute. An invocation does one channel, and a step takes a few frames through every section.

// About how many times a step goes through a section.
const RUN = 128u;

struct Call {
    frames: u32,
}

// The larger part and the remainder.
alias Pair = vec2f;

// As in biquads.wgsl, but a negative gain marks a mirrored section, whose integrators change sign at each frame.
struct Section {
    gain: Pair,
    feedback: Pair,
    scale: Pair,
    high: Pair,
    band: Pair,
    low: Pair,
}

@group(0) @binding(0) var<uniform> call: Call;
@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<storage, read> sections: array<Section>;
// The two parts of both integrators, for each channel and section.
@group(0) @binding(4) var<storage, read_write> integrators: array<vec2f>;
@group(0) @binding(5) var<storage, read_write> remainders: array<vec2f>;
// Always 0, which the compiler cannot know.
@group(0) @binding(6) var<uniform> zero: u32;

// Fast math would simplify each rounding error below to nothing. It cannot see through this.
fn rounded(value: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(value) ^ zero);
}

// `small` must not be larger than `large`.
fn normalised(large: f32, small: f32) -> Pair {
    let sum = rounded(large + rounded(small));
    return Pair(sum, rounded(rounded(small) - rounded(sum - large)));
}

fn add(a: Pair, b: Pair) -> Pair {
    let sum = rounded(a.x + b.x);
    let of_b = rounded(sum - a.x);
    let error = rounded(a.x - rounded(sum - of_b)) + rounded(b.x - of_b);
    return normalised(sum, error + (a.y + b.y));
}

// Halves of 12 bits, whose products are exact. Not every device has a fused multiply-add.
fn halves(value: f32) -> vec2f {
    let upper = bitcast<f32>(bitcast<u32>(value) & 0xfffff000u);
    return vec2f(upper, rounded(value - upper));
}

fn times(a: Pair, b: Pair) -> Pair {
    let product = rounded(a.x * b.x);
    let p = halves(a.x);
    let q = halves(b.x);
    let error = rounded(rounded(rounded(p.x * q.x - product) + p.x * q.y) + p.y * q.x);
    return normalised(product, error + (p.y * q.y + (a.x * b.y + a.y * b.x)));
}

fn advance(sample: Pair, section: Section, at: u32) -> Pair {
    let first = Pair(integrators[at].x, remainders[at].x);
    let second = Pair(integrators[at].y, remainders[at].y);
    let high = times(add(sample, -add(times(section.feedback, first), second)), section.scale);
    let turn = select(1.0, -1.0, section.gain.x < 0.0);
    let gain = turn * section.gain;
    let to_first = times(gain, high);
    let band = add(first, to_first);
    let to_second = times(gain, band);
    let low = add(second, to_second);
    let next_first = turn * add(band, to_first);
    let next_second = turn * add(low, to_second);
    integrators[at] = vec2f(next_first.x, next_second.x);
    remainders[at] = vec2f(next_first.y, next_second.y);
    return add(add(times(section.high, high), times(section.band, band)), times(section.low, low));
}

@compute @workgroup_size(32)
fn extended_biquads(@builtin(global_invocation_id) id: vec3u) {
    let count = arrayLength(&sections);
    let channels = arrayLength(&integrators) / count;
    let run = (RUN + count - 1u) / count;
    for (var frame = steps.begin * run; frame < min(steps.end * run, call.frames); frame++) {
        var value = Pair(input[frame * channels + id.x], 0.0);
        for (var which = 0u; which < count; which++) {
            value = advance(value, sections[which], id.x * count + which);
        }
        output[frame * channels + id.x] = value.x;
    }
}
