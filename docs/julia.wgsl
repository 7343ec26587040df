struct Params { c: vec2f, turns: u32 }

@group(0) @binding(0) var<uniform> params: Params;
@group(0) @binding(1) var picture: texture_storage_2d<rgba8unorm, write>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    var z = 3.0 * vec2f(id.xy) / vec2f(textureDimensions(picture)) - 1.5;
    var turn = 0u;
    while turn < params.turns && dot(z, z) < 4.0 {
        z = vec2f(z.x * z.x - z.y * z.y, 2.0 * z.x * z.y) + params.c;
        turn++;
    }
    textureStore(picture, id.xy, vec4f(vec3f(f32(turn) / f32(params.turns)), 1.0));
}
