// Heat in a square plate whose first row is held at 1 and whose other edges are held at 0.

@group(0) @binding(0) var<storage, read_write> heat: array<f32>;
// The largest change in this round. The bits of positive floats sort as the floats do.
@group(0) @binding(1) var<storage, read_write> change: atomic<u32>;
// Cells are coloured as on a chessboard. Those of one colour depend only on the other's.
@group(0) @binding(2) var<uniform> colour: u32;

override side: u32;
override overshoot: f32;

@compute @workgroup_size(1)
fn begin_round() {
    atomicStore(&change, 0u);
}

@compute @workgroup_size(8, 8)
fn relax(@builtin(global_invocation_id) id: vec3u) {
    if (id.x + id.y) % 2u != colour {
        return;
    }
    let at = (id.y + 1u) * side + id.x + 1u;
    let step = overshoot * (0.25 * (heat[at - 1u] + heat[at + 1u] + heat[at - side] + heat[at + side]) - heat[at]);
    heat[at] += step;
    atomicMax(&change, bitcast<u32>(abs(step)));
}
