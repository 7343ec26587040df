@group(0) @binding(0) var photo: texture_2d<f32>;
@group(0) @binding(1) var bilinear: sampler;
@group(0) @binding(2) var small: texture_storage_2d<rgba8unorm, write>;

@compute @workgroup_size(8, 8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let place = (vec2f(id.xy) + 0.5) / vec2f(textureDimensions(small));
    textureStore(small, id.xy, textureSampleLevel(photo, bilinear, place, 0.0));
}
