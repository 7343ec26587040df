// Stores to a matrix of two rows in a struct, in every way. An even element of `values` becomes 876521, and an odd one
// 654381.

struct Frame {
    turn: mat3x2f,
}

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

@compute @workgroup_size(2)
fn main(@builtin(local_invocation_index) index: u32) {
    var frame: Frame;
    frame.turn = mat3x2f(1.0, 2.0, 3.0, 4.0, 5.0, 6.0);
    frame.turn[1 + i32(index)] = vec2f(5.0, 6.0);
    if index == 0u {
        frame.turn[2].x = 7.0;
    }
    frame.turn[2u - 2u * index].y = 8.0;
    let digits = frame.turn * vec3f(1.0, 100.0, 10000.0);
    values[index] = u32(digits.x + 10.0 * digits.y);
}
