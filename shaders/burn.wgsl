// Does nothing but take time. Every workgroup takes the same.
//
// The host defines INVOCATIONS and TURNS.

@group(0) @binding(0) var<storage, read_write> ash: array<f32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(local_invocation_index) index: u32) {
    var embers = vec4f(0.1, 0.2, 0.3, 0.4) + ash[0] + f32(index) / f32(2u * INVOCATIONS);
    for (var turn = 0u; turn < TURNS; turn++) {
        embers = 3.9 * embers * (1.0 - embers);
    }
    // The logistic map never leaves 0 to 1, but no compiler knows that.
    if dot(embers, embers) > 5.0 {
        ash[0] = embers.x;
    }
}
