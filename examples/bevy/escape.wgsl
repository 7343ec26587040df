// The Mandelbrot set. A pixel inside it takes all the turns, and the whole picture takes far longer than a frame.

@group(0) @binding(0) var picture: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(1) var<uniform> most_turns: u32;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let c = 3.0 * vec2f(id.xy) / vec2f(textureDimensions(picture)) - vec2f(2.2, 1.5);
    var z = c;
    var turn = 0u;
    for (; turn < most_turns && dot(z, z) < 4.0; turn++) {
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + c;
    }
    let outside = vec3f(1.0, f32(turn % 8u) / 7.0, 0.0);
    textureStore(picture, id.xy, vec4f(select(outside, vec3f(0.0, 0.0, 1.0), turn == most_turns), 1.0));
}
