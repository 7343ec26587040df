// The two steps of k-means that are not built in.

@group(0) @binding(0) var<storage, read> points: array<f32>;
@group(0) @binding(1) var<storage, read_write> centres: array<f32>;
@group(0) @binding(2) var<storage, read> labels: array<u32>;
@group(0) @binding(3) var<storage, read_write> previous: array<u32>;
@group(0) @binding(4) var<storage, read_write> has_moved: array<u32>;
// The points' indices, sorted by their labels.
@group(0) @binding(5) var<storage, read> order: array<u32>;

override width: u32;

@compute @workgroup_size(64)
fn compare(@builtin(global_invocation_id) id: vec3u) {
    has_moved[id.x] = u32(round_index == 0u || labels[id.x] != previous[id.x]);
    previous[id.x] = labels[id.x];
}

// The first place in `order` whose point has this label or a later one.
fn first_of(label: u32) -> u32 {
    var low = 0u;
    var high = arrayLength(&order);
    while low < high {
        let middle = low + (high - low) / 2u;
        if labels[order[middle]] < label {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    return low;
}

// An invocation has one value of one centre. It adds its points in the order of their indices, so every run gives the same bits.
@compute @workgroup_size(64)
fn average(@builtin(global_invocation_id) id: vec3u) {
    let begin = first_of(id.y);
    let end = first_of(id.y + 1u);
    let old = centres[id.y * width + id.x];
    var sum = 0.0;
    for (var at = begin; at < end; at++) {
        sum += points[order[at] * width + id.x];
    }
    centres[id.y * width + id.x] = select(sum / f32(end - begin), old, begin == end);
}
