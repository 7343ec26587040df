// FIR convolution by overlap-save in partitions that are too long for workgroup memory, with no delay.
//
// A window is a partition of `shape.size` frames and the one before it, as the imaginary and the real parts of one
// polynomial modulo t^size - i. A product of those is a negacyclic convolution, whose imaginary part has not wrapped.
// So a real signal takes a complex transform of half its length, and its spectra are multiplied point by point.
//
// The transform walks down a tree, in place. A node is a remainder modulo t^n - c. With r^4 = c, it splits into those modulo
// t^(n/4) - r i^j. The root is node 1, and node k has the children 4k + j. The leaves are the spectrum, in no useful order.
//
// A part of a call runs `load_windows`, `split_nodes` for every two levels, `sum_products`, `join_nodes` for every two levels, and
// `store_samples`. Workgroup (x, y, z) does some points of the y-th partition that the part touches, in channel z of a group.
// A partition that was not complete is done again by the next part. `size` is a power of 4, and at least 1024.

const POINTS_A_WORKGROUP = 256u;
// These take 16 points each.
const SPLITTERS = 64u;

struct Part {
    // Where it lies within the call.
    offset: u32,
    frames: u32,
    // That of its group.
    first_channel: u32,
    // For a split or a join: the upper of its levels, and whether it has one or two.
    level: u32,
    levels: u32,
}

struct Shape {
    channels: u32,
    size: u32,
    // Of the response, and from one channel's to the next: 0 if they share it.
    partitions: u32,
    response_stride: u32,
    // The spectra that are kept for a channel. It is a power of two, so that `call.start` may wrap.
    slots: u32,
    // The most partitions that a part touches.
    touched: u32,
}

// Each channel's last two partitions of samples before this part, by their frames modulo that length.
@group(0) @binding(5) var<storage, read_write> recent: array<f32>;
@group(0) @binding(6) var<storage, read_write> spectra: array<vec2f>;
// It carries the scale of the inverse transform.
@group(0) @binding(7) var<storage, read> response: array<vec2f>;
// Nothing in it is read by a later part.
@group(0) @binding(8) var<storage, read_write> sums: array<vec2f>;
// Each node's r, from the host, as a GPU's own sines are not accurate enough.
@group(0) @binding(9) var<storage, read> roots: array<vec2f>;

// Multiplies point m by r^m.
fn turned(points: mat4x2f, r: vec2f) -> mat4x2f {
    let square = times(r, r);
    return mat4x2f(points[0], times(points[1], r), times(points[2], square), times(points[3], times(square, r)));
}

// The transform of four points by the powers of i, or of -i if `sign` is -1.
fn butterfly(points: mat4x2f, sign: f32) -> mat4x2f {
    let even = mat2x2f(points[0] + points[2], points[0] - points[2]);
    let odd = mat2x2f(points[1] + points[3], (points[1] - points[3]).yx * vec2f(-sign, sign));
    return mat4x2f(even[0] + odd[0], even[1] + odd[1], even[0] - odd[0], even[1] - odd[1]);
}

fn split(quarters: mat4x2f, r: vec2f) -> mat4x2f {
    return butterfly(turned(quarters, r), 1.0);
}

// The inverse of `split`, times 4.
fn join(children: mat4x2f, r: vec2f) -> mat4x2f {
    return turned(butterfly(children, -1.0), vec2f(r.x, -r.y));
}

// The first frame of an invocation's partition, counted from the start of the part.
fn first_frame(id: vec3u) -> i32 {
    return i32(id.y * shape.size) - i32((call.start + part.offset) & (shape.size - 1u));
}

fn is_touched(id: vec3u) -> bool {
    return first_frame(id) < i32(part.frames);
}

fn partition_number(id: vec3u) -> u32 {
    return ((call.start + part.offset) >> firstTrailingBit(shape.size)) + id.y;
}

fn spectrum_at(id: vec3u, number: u32) -> u32 {
    return (id.z * shape.slots + (number & (shape.slots - 1u))) * shape.size;
}

fn sum_at(id: vec3u) -> u32 {
    return (id.z * shape.touched + id.y) * shape.size;
}

fn recent_at(id: vec3u, frame: i32) -> u32 {
    return id.z * 2u * shape.size + ((call.start + part.offset + u32(frame)) & (2u * shape.size - 1u));
}

fn signal_at(id: vec3u, frame: i32) -> u32 {
    return (part.offset + u32(frame)) * shape.channels + part.first_channel + id.z;
}

fn sample_at(id: vec3u, frame: i32) -> f32 {
    if frame < 0 {
        return recent[recent_at(id, frame)];
    } else if u32(frame) < part.frames {
        return input[signal_at(id, frame)];
    }
    return 0.0;
}

// An invocation's 16 points, which are `stride` apart in one node.
struct Share {
    node: u32,
    first: u32,
    stride: u32,
}

fn share_of(id: vec3u, start: u32) -> Share {
    let stride = shape.size >> (2u * part.level + 4u);
    let place = id.x >> firstTrailingBit(stride);
    return Share((1u << (2u * part.level)) + place, start + 16u * stride * place + (id.x & (stride - 1u)), stride);
}

// One point from each quarter of the node.
fn split_quarters(share: Share, column: u32, r: vec2f) -> mat4x2f {
    let at = share.first + share.stride * (column + vec4u(0u, 4u, 8u, 12u));
    return split(mat4x2f(spectra[at.x], spectra[at.y], spectra[at.z], spectra[at.w]), r);
}

fn split_child(share: Share, child: u32, quarters: mat4x2f) {
    var points = quarters;
    if part.levels == 2u {
        points = split(quarters, roots[4u * share.node + child]);
    }
    let at = share.first + share.stride * (4u * child + vec4u(0u, 1u, 2u, 3u));
    spectra[at.x] = points[0];
    spectra[at.y] = points[1];
    spectra[at.z] = points[2];
    spectra[at.w] = points[3];
}

fn join_child(share: Share, child: u32) -> mat4x2f {
    let at = share.first + share.stride * (4u * child + vec4u(0u, 1u, 2u, 3u));
    var points = mat4x2f(sums[at.x], sums[at.y], sums[at.z], sums[at.w]);
    if part.levels == 2u {
        points = join(points, roots[4u * share.node + child]);
    }
    return points;
}

fn join_quarters(share: Share, column: u32, children: mat4x2f, r: vec2f) {
    let at = share.first + share.stride * (column + vec4u(0u, 4u, 8u, 12u));
    let points = join(children, r);
    sums[at.x] = points[0];
    sums[at.y] = points[1];
    sums[at.z] = points[2];
    sums[at.w] = points[3];
}

@compute @workgroup_size(POINTS_A_WORKGROUP)
fn load_windows(@builtin(global_invocation_id) id: vec3u) {
    if is_touched(id) {
        let frame = first_frame(id) + i32(id.x);
        spectra[spectrum_at(id, partition_number(id)) + id.x] = vec2f(sample_at(id, frame - i32(shape.size)), sample_at(id, frame));
    }
}

@compute @workgroup_size(SPLITTERS)
fn split_nodes(@builtin(global_invocation_id) id: vec3u) {
    if is_touched(id) {
        let share = share_of(id, spectrum_at(id, partition_number(id)));
        let r = roots[share.node];
        let a = split_quarters(share, 0u, r);
        let b = split_quarters(share, 1u, r);
        let c = split_quarters(share, 2u, r);
        let d = split_quarters(share, 3u, r);
        split_child(share, 0u, mat4x2f(a[0], b[0], c[0], d[0]));
        split_child(share, 1u, mat4x2f(a[1], b[1], c[1], d[1]));
        split_child(share, 2u, mat4x2f(a[2], b[2], c[2], d[2]));
        split_child(share, 3u, mat4x2f(a[3], b[3], c[3], d[3]));
    }
}

@compute @workgroup_size(POINTS_A_WORKGROUP)
fn sum_products(@builtin(global_invocation_id) id: vec3u) {
    if is_touched(id) {
        let number = partition_number(id);
        let weights = id.z * shape.response_stride + id.x;
        let size = shape.size;
        var sum = vec2f();
        // The oldest terms are usually the smallest, so they come first.
        for (var left = shape.partitions; left > 0u; left--) {
            let age = left - 1u;
            sum += times(spectra[spectrum_at(id, number - age) + id.x], response[weights + age * size]);
        }
        sums[sum_at(id) + id.x] = sum;
    }
}

@compute @workgroup_size(SPLITTERS)
fn join_nodes(@builtin(global_invocation_id) id: vec3u) {
    if is_touched(id) {
        let share = share_of(id, sum_at(id));
        let r = roots[share.node];
        let a = join_child(share, 0u);
        let b = join_child(share, 1u);
        let c = join_child(share, 2u);
        let d = join_child(share, 3u);
        join_quarters(share, 0u, mat4x2f(a[0], b[0], c[0], d[0]), r);
        join_quarters(share, 1u, mat4x2f(a[1], b[1], c[1], d[1]), r);
        join_quarters(share, 2u, mat4x2f(a[2], b[2], c[2], d[2]), r);
        join_quarters(share, 3u, mat4x2f(a[3], b[3], c[3], d[3]), r);
    }
}

@compute @workgroup_size(POINTS_A_WORKGROUP)
fn store_samples(@builtin(global_invocation_id) id: vec3u) {
    let frame = first_frame(id) + i32(id.x);
    if frame >= 0 && u32(frame) < part.frames {
        let at = signal_at(id, frame);
        output[at] = sums[sum_at(id) + id.x].y;
        if part.frames - u32(frame) <= 2u * shape.size {
            recent[recent_at(id, frame)] = input[at];
        }
    }
}
