// Copies x's value for each entry whose column is in one window of an x that is larger than a binding. An
// invocation does one entry.

struct Gather {
    entries: u32,
    first_column: u32,
}

@group(0) @binding(0) var<uniform> gather: Gather;
@group(0) @binding(1) var<storage, read> columns: array<u32>;
@group(0) @binding(2) var<storage, read> x: array<f32>;
@group(0) @binding(3) var<storage, read_write> gathered: array<f32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if id.x < gather.entries {
        let column = columns[id.x] - gather.first_column;
        if column < arrayLength(&x) {
            gathered[id.x] = x[column];
        }
    }
}
