// A cascade of biquads in state-variable form, which keeps its precision at low frequencies. An invocation
// does one channel, and a step takes RUN frames through one section, in place in `output`.

const RUN = 512u;

struct Call {
    frames: u32,
}

struct Section {
    // The integrators' gain, the damping plus that gain, and 1 / (1 + their product).
    gain: f32,
    feedback: f32,
    scale: f32,
    // What the output takes of the high-pass, the band-pass and the low-pass.
    high: f32,
    band: f32,
    low: f32,
}

@group(0) @binding(0) var<uniform> call: Call;
@group(0) @binding(1) var<storage, read> input: array<f32>;
@group(0) @binding(2) var<storage, read_write> output: array<f32>;
@group(0) @binding(3) var<storage, read> sections: array<Section>;
// For each channel and section.
@group(0) @binding(4) var<storage, read_write> integrators: array<vec2f>;

var<private> section: Section;
var<private> state: vec2f;

fn advance(sample: f32) -> f32 {
    let high = (sample - section.feedback * state.x - state.y) * section.scale;
    let band = state.x + section.gain * high;
    let low = state.y + section.gain * band;
    state += 2.0 * section.gain * vec2f(high, band);
    return section.high * high + section.band * band + section.low * low;
}

fn load(at: u32, is_first: bool) -> f32 {
    if is_first {
        return input[at];
    }
    return output[at];
}

@compute @workgroup_size(32)
fn biquads(@builtin(global_invocation_id) id: vec3u) {
    let count = arrayLength(&sections);
    let channels = arrayLength(&integrators) / count;
    for (var step = steps.begin; step < steps.end; step++) {
        let which = step % count;
        section = sections[which];
        state = integrators[id.x * count + which];
        let end = min(call.frames, (step / count + 1u) * RUN);
        var frame = step / count * RUN;
        // Four loads come before any store, so that they wait for memory together.
        for (; frame + 4u <= end; frame += 4u) {
            let at = (frame + vec4u(0u, 1u, 2u, 3u)) * channels + id.x;
            let four = vec4f(load(at.x, which == 0u), load(at.y, which == 0u), load(at.z, which == 0u), load(at.w, which == 0u));
            output[at.x] = advance(four.x);
            output[at.y] = advance(four.y);
            output[at.z] = advance(four.z);
            output[at.w] = advance(four.w);
        }
        for (; frame < end; frame++) {
            output[frame * channels + id.x] = advance(load(frame * channels + id.x, which == 0u));
        }
        integrators[id.x * count + which] = state;
    }
}
