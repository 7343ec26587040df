// Adds up the planes of `sums`, one for each segment of K, and applies alpha and beta. An invocation does
// one element, and a step PLANES_A_STEP planes.
//
// Planes are added in groups and the groups to a total, by their numbers within all of K, so the bits do not
// depend on how K was cut into stages. `carry` holds both sums between steps and between stages.
//
// The host defines INVOCATIONS, PLANES_A_STEP, and IN_PLACE if C is `out` itself. With no planes the sum is 0.

// The planes whose loads wait for memory together.
const BATCH = 32u;

struct Fold {
    m: u32,
    n: u32,
    sums_pitch: u32,
    sums_plane: u32,
    // The segment in this stage's first plane, the planes in this stage, and the segments in all.
    first: u32,
    planes: u32,
    segments: u32,
    group: u32,
    c_offset: u32,
    c_row_stride: u32,
    c_column_stride: u32,
    out_offset: u32,
    out_row_stride: u32,
    out_column_stride: u32,
    alpha: f32,
    beta: f32,
}

@group(0) @binding(0) var<uniform> fold: Fold;
@group(0) @binding(1) var<storage, read> sums: array<f32>;
@group(0) @binding(2) var<storage, read> c: array<f32>;
@group(0) @binding(3) var<storage, read_write> carry: array<vec2f>;
@group(0) @binding(4) var<storage, read_write> out: array<f32>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let row = id.x / fold.n;
    let column = id.x % fold.n;
    if row >= fold.m {
        return;
    }
    let begin = steps.begin * PLANES_A_STEP;
    let end = min(steps.end * PLANES_A_STEP, fold.planes);
    var group_and_total = vec2f();
    if fold.first + begin > 0u {
        group_and_total = carry[id.x];
    }
    var left_in_group = fold.group - (fold.first + begin) % fold.group;
    for (var batch = begin; batch < end; batch += BATCH) {
        var terms: array<f32, BATCH>;
        for (var i = 0u; i < BATCH; i++) {
            if batch + i < end {
                terms[i] = sums[(batch + i) * fold.sums_plane + row * fold.sums_pitch + column];
            }
        }
        for (var i = 0u; i < BATCH; i++) {
            if batch + i < end {
                group_and_total.x += terms[i];
                left_in_group--;
                if left_in_group == 0u {
                    group_and_total = vec2f(0.0, group_and_total.y + group_and_total.x);
                    left_in_group = fold.group;
                }
            }
        }
    }
    if fold.first + end < fold.segments {
        carry[id.x] = group_and_total;
        return;
    }
    let at = fold.out_offset + row * fold.out_row_stride + column * fold.out_column_stride;
    var result = fold.alpha * (group_and_total.y + group_and_total.x);
    // With beta = 0, C is not read, so a NaN in it is ignored.
    if fold.beta != 0.0 {
        var old: f32;
        if IN_PLACE {
            old = out[at];
        } else {
            old = c[fold.c_offset + row * fold.c_row_stride + column * fold.c_column_stride];
        }
        result = fma(fold.beta, old, result);
    }
    out[at] = result;
}
