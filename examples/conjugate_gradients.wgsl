// The vector half of conjugate gradients. `sums` holds a dot product's share from each workgroup.

const INVOCATIONS = 64u;

struct Scalars {
    // r . r, and the factors of the next two updates.
    residual: f32,
    step: f32,
    turn: f32,
}

@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> r: array<f32>;
@group(0) @binding(2) var<storage, read_write> p: array<f32>;
@group(0) @binding(3) var<storage, read> ap: array<f32>;
@group(0) @binding(4) var<storage, read_write> sums: array<f32>;
@group(0) @binding(5) var<storage, read_write> scalars: Scalars;

var<workgroup> terms: array<f32, INVOCATIONS>;

fn workgroup_sum(term: f32, index: u32) -> f32 {
    terms[index] = term;
    for (var half = INVOCATIONS / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if index < half {
            terms[index] += terms[index + half];
        }
    }
    return workgroupUniformLoad(&terms[0]);
}

fn share(term: f32, at: u32) {
    let sum = workgroup_sum(term, at % INVOCATIONS);
    if at % INVOCATIONS == 0u {
        sums[at / INVOCATIONS] = sum;
    }
}

fn total(index: u32) -> f32 {
    var sum = 0.0;
    for (var at = index; at < arrayLength(&sums); at += INVOCATIONS) {
        sum += sums[at];
    }
    return workgroup_sum(sum, index);
}

@compute @workgroup_size(INVOCATIONS)
fn curvature(@builtin(global_invocation_id) id: vec3u) {
    share(p[id.x] * ap[id.x], id.x);
}

@compute @workgroup_size(INVOCATIONS)
fn find_step(@builtin(local_invocation_index) index: u32) {
    let curvature = total(index);
    if index == 0u {
        scalars.step = scalars.residual / curvature;
    }
}

@compute @workgroup_size(INVOCATIONS)
fn advance(@builtin(global_invocation_id) id: vec3u) {
    x[id.x] += scalars.step * p[id.x];
    r[id.x] -= scalars.step * ap[id.x];
    share(r[id.x] * r[id.x], id.x);
}

@compute @workgroup_size(INVOCATIONS)
fn find_turn(@builtin(local_invocation_index) index: u32) {
    let residual = total(index);
    if index == 0u {
        scalars = Scalars(residual, 0.0, residual / scalars.residual);
    }
}

@compute @workgroup_size(INVOCATIONS)
fn turn(@builtin(global_invocation_id) id: vec3u) {
    p[id.x] = r[id.x] + scalars.turn * p[id.x];
}
