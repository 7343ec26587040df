// The Mandelbrot set, deep inside a spiral. An invocation takes one pixel through some of its iterations.
//
// At this depth f32 cannot tell neighbouring pixels apart. So each pixel follows only its small difference
// from the orbit of the centre, which the host has computed in f64.

struct View {
    width: u32,
    pixel_size: f32,
}

struct Pixel {
    difference: vec2f,
    // Its place in the centre's orbit.
    along: u32,
    iterations: u32,
}

@group(0) @binding(0) var<uniform> view: View;
@group(0) @binding(1) var<storage, read> orbit: array<vec2f>;
@group(0) @binding(2) var<storage, read_write> pixels: array<Pixel>;
// Zero until the pixel escapes.
@group(0) @binding(3) var<storage, read_write> colours: array<u32>;

const ITERATIONS_A_ROUND = 100u;

fn times(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn body(index: vec4u, count: vec4u) {
    let at = index[0] * view.width + index[1];
    if colours[at] != 0u {
        return;
    }
    let offset = (vec2f(index.yx) - 0.5 * vec2f(count.yx)) * view.pixel_size;
    var pixel = pixels[at];
    for (var turn = 0u; turn < ITERATIONS_A_ROUND; turn++) {
        pixel.difference = times(2.0 * orbit[pixel.along] + pixel.difference, pixel.difference) + offset;
        pixel.along++;
        pixel.iterations++;
        let z = orbit[pixel.along] + pixel.difference;
        if dot(z, z) > 256.0 {
            let phase = 9.0 * log(f32(pixel.iterations) - log2(log2(dot(z, z))));
            colours[at] = pack4x8unorm(vec4f(0.5 + 0.5 * cos(phase + vec3f(0.0, 0.6, 1.2)), 1.0));
            return;
        }
        // A difference larger than the point itself has lost its use, so start the orbit again.
        if dot(z, z) < dot(pixel.difference, pixel.difference) || pixel.along + 1u == arrayLength(&orbit) {
            pixel.difference = z;
            pixel.along = 0u;
        }
    }
    pixels[at] = pixel;
}
