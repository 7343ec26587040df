@group(0) @binding(0) var<storage, read> values: array<u32>;
@group(0) @binding(1) var<storage, read_write> smoothed: array<f32>;

const SIZE = vec3u(4, 2, 3);

fn place(at: vec3u, size: vec3u) -> u32 {
    return (at.z * size.y + at.y) * size.x + at.x;
}

@compute @workgroup_size(SIZE.x, SIZE.y, SIZE.z)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    let size = grid * SIZE;
    var sum = 0.0;
    for (var axis = 0; axis < 3; axis++) {
        var step = vec3u();
        step[axis] = 1u;
        sum += f32(values[place((id + step) % size, size)]) + f32(values[place((id + size - step) % size, size)]);
    }
    smoothed[place(id, size)] = sum / 6.0;
}
