// Copies the chosen groups of keys, with their indices, for a top-k. An invocation writes one of each.

struct Shape {
    // The candidates in all, and the keys in a group.
    len: u32,
    group: u32,
    // The keys that are bound: the index of the first, and how many they are.
    first_index: u32,
    keys: u32,
    // Places past the last key get this one, which sorts last.
    all_keys: u32,
    last_key: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> keys: array<u32>;
@group(0) @binding(2) var<storage, read> chosen: array<u32>;
@group(0) @binding(3) var<storage, read_write> candidates: array<u32>;
@group(0) @binding(4) var<storage, read_write> indices: array<u32>;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < shape.len {
        let index = chosen[id.x / shape.group] * shape.group + id.x % shape.group;
        indices[id.x] = index;
        if index >= shape.all_keys {
            candidates[id.x] = shape.last_key;
        } else if index - shape.first_index < shape.keys {
            candidates[id.x] = keys[index - shape.first_index];
        }
    }
}
