// The Mandelbrot set near its edge. A step adds one sample to each pixel, so the picture sharpens as it runs.

const SIDE = 768u;
const MOST_TURNS = 900u;

@group(0) @binding(0) var<storage, read_write> pixels: array<u32>;
@group(0) @binding(1) var<storage, read_write> sums: array<vec4f>;

fn shade(c: vec2f) -> vec3f {
    var z = c;
    for (var turn = 0u; turn < MOST_TURNS; turn++) {
        if dot(z, z) > 256.0 {
            let smoothed = f32(turn) + 4.0 - log2(log2(dot(z, z)));
            return 0.5 + 0.5 * cos(0.5 * sqrt(smoothed) + vec3f(0.0, 0.7, 1.4));
        }
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + c;
    }
    return vec3f();
}

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let at = id.y * SIDE + id.x;
    var sum = sums[at];
    for (var sample = steps.begin; sample < steps.end; sample++) {
        let place = (vec2f(id.xy) + fract(f32(sample) * vec2f(0.7548777, 0.5698403))) / f32(SIDE) - 0.5;
        sum += vec4f(shade(vec2f(-0.7453, 0.1127) + 0.008 * place), 1.0);
    }
    sums[at] = sum;
    pixels[at] = pack4x8unorm(sum / sum.w);
}
