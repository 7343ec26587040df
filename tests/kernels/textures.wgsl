// Each entry point uses textures in one of the ways that real shaders do. All have `result` and perhaps `filtered`.

@group(0) @binding(0) var<storage, read_write> result: array<vec4f>;
@group(0) @binding(1) var filtered: sampler;
@group(0) @binding(1) var compared: sampler_comparison;
@group(0) @binding(2) var ramp: texture_1d<f32>;
@group(0) @binding(2) var photo: texture_2d<f32>;
@group(0) @binding(2) var layers: texture_2d_array<f32>;
@group(0) @binding(2) var volume: texture_3d<f32>;
@group(0) @binding(2) var sky: texture_cube<f32>;
@group(0) @binding(2) var skies: texture_cube_array<f32>;
@group(0) @binding(2) var shadow: texture_depth_2d;
@group(0) @binding(2) var cascades: texture_depth_2d_array;
@group(0) @binding(2) var labels: texture_2d<u32>;
@group(0) @binding(3) var picture: texture_storage_2d<rgba8unorm, write>;
@group(0) @binding(3) var cells: texture_storage_2d<r32uint, read_write>;
@group(0) @binding(3) var field: texture_storage_3d<rgba16float, write>;
@group(0) @binding(3) var strip: texture_storage_1d<r32sint, read_write>;
@group(0) @binding(3) var stack: texture_storage_2d_array<rgba32float, write>;

fn place(at: u32) -> vec3f {
    return vec3f(vec3u(at * 37u, at * 11u, at * 23u) % 64u) / 32.0 - 0.5;
}

fn blurred(source: texture_2d<f32>, how: sampler, uv: vec2f, turns: u32) -> vec4f {
    var sum = vec4f();
    for (var turn = 0u; turn < turns; turn++) {
        sum += textureSampleLevel(source, how, uv + f32(turn) / 128.0, f32(turn % 5u) / 2.0);
    }
    return sum;
}

@compute @workgroup_size(8)
fn sample_2d(@builtin(global_invocation_id) id: vec3u) {
    let uv = place(id.x).xy;
    switch id.x % 5u {
        case 0u: { result[id.x] = textureSampleLevel(photo, filtered, uv, 1.25, vec2(-2, 3)); }
        case 1u: { result[id.x] = textureSampleGrad(photo, filtered, uv, vec2(0.1, 0.0), vec2(0.0, 0.1)); }
        case 2u: { result[id.x] = textureGather(1, photo, filtered, uv); }
        case 3u: { result[id.x] = textureSampleBaseClampToEdge(photo, filtered, uv); }
        default: { result[id.x] = vec4f(vec4u(textureDimensions(photo, 1), textureNumLevels(photo), 0)); }
    }
}

@compute @workgroup_size(8)
fn sample_in_a_long_loop(@builtin(global_invocation_id) id: vec3u) {
    let first = textureLoad(photo, vec2u(id.x % 4u, 1), id.x % 3u);
    result[id.x] = first + blurred(photo, filtered, place(id.x).xy, 3u * arrayLength(&result));
}

@compute @workgroup_size(8)
fn sample_layers(@builtin(global_invocation_id) id: vec3u) {
    let layer = id.x % textureNumLayers(layers);
    result[id.x] = textureSampleLevel(layers, filtered, place(id.x).xy, layer, 0.5) + textureLoad(layers, vec2(1, 2), layer, 1);
}

@compute @workgroup_size(8)
fn sample_volume(@builtin(global_invocation_id) id: vec3u) {
    let value = textureSampleLevel(volume, filtered, place(id.x), 0.5);
    result[id.x] = value;
    textureStore(field, vec3u(id.x, id.x / 5u, id.x / 15u) % textureDimensions(field), value);
}

@compute @workgroup_size(8)
fn sample_cube(@builtin(global_invocation_id) id: vec3u) {
    result[id.x] = textureSampleLevel(sky, filtered, place(id.x) - 0.4, 0.0);
}

@compute @workgroup_size(8)
fn sample_cubes(@builtin(global_invocation_id) id: vec3u) {
    result[id.x] = textureSampleLevel(skies, filtered, place(id.x) - 0.4, id.x % 2u, 0.0);
}

@compute @workgroup_size(8)
fn compare_depth(@builtin(global_invocation_id) id: vec3u) {
    let lit = textureSampleCompareLevel(shadow, compared, place(id.x).xy, 0.5);
    result[id.x] = vec4f(lit, textureLoad(shadow, vec2u(id.x % 7u, id.x % 5u), 0), 0.0, 0.0);
}

@compute @workgroup_size(8)
fn compare_cascades(@builtin(global_invocation_id) id: vec3u) {
    result[id.x] = textureGatherCompare(cascades, compared, place(id.x).xy, id.x % 3u, 0.5);
}

@compute @workgroup_size(8)
fn load_line(@builtin(global_invocation_id) id: vec3u) {
    result[id.x] = textureLoad(ramp, id.x, 0);
    textureStore(strip, id.x, textureLoad(strip, id.x) / -3 + i32(textureDimensions(ramp)));
}

@compute @workgroup_size(8)
fn load_integers(@builtin(global_invocation_id) id: vec3u) {
    let label = textureLoad(labels, vec2u(id.x % 8u, id.x / 8u), 0);
    result[id.x] = vec4f(label);
    textureStore(stack, vec2u(id.x % 4u, id.x / 4u % 4u), id.x / 16u, vec4f(label) / 4.0);
}

var<workgroup> tile: array<vec4f, 64>;

@compute @workgroup_size(8, 8)
fn mirror_tiles(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) index: u32) {
    tile[index] = textureLoad(photo, id.xy, 0);
    workgroupBarrier();
    textureStore(picture, id.xy, tile[63u - index]);
    _ = result[0];
}

// It reads its cell before a long loop changes that.
@compute @workgroup_size(8, 8)
fn update_cells(@builtin(global_invocation_id) id: vec3u) {
    let first = textureLoad(cells, id.xy).x;
    for (var turn = 0u; turn < arrayLength(&result); turn++) {
        textureStore(cells, id.xy, vec4u(textureLoad(cells, id.xy).x * 747796405u + turn));
    }
    textureStore(cells, id.xy, textureLoad(cells, id.xy) ^ vec4u(first));
}
