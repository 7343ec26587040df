// FIR convolution by uniformly partitioned overlap-save, with no delay and calls of any length.
//
// Time is cut into partitions of SIZE frames. `analyse` transforms each partition that a part of a call
// touches, together with the one before it, and with zeros for frames that have yet to come. `synthesise`
// multiplies the recent spectra by those of the response's partitions, and transforms the sum back. A
// partition that was not complete is simply done again by the next call.
//
// Workgroup (x, y) does the x-th partition that the part touches, in channel y. A spectrum of a real signal has
// SIZE complex bins: the last one, which is real, rides in the imaginary part of the first.

const SIZE = 256u;

struct Call {
    start: u32,
}

struct Part {
    // Where it lies within the call.
    offset: u32,
    frames: u32,
}

struct Shape {
    channels: u32,
    // Of the response, and from one channel's to the next: 0 if they share it.
    partitions: u32,
    response_stride: u32,
    // The spectra that are kept for a channel. It is a power of two, so that `call.start` may wrap.
    slots: u32,
}

@group(0) @binding(0) var<uniform> call: Call;
@group(0) @binding(1) var<uniform> part: Part;
@group(0) @binding(2) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read> input: array<f32>;
@group(0) @binding(4) var<storage, read_write> output: array<f32>;
// Each channel's last 2 * SIZE samples before this part, by their frames modulo that.
@group(0) @binding(5) var<storage, read_write> recent: array<f32>;
@group(0) @binding(6) var<storage, read_write> spectra: array<vec2f>;
@group(0) @binding(7) var<storage, read> response: array<vec2f>;
// exp(-i pi k / SIZE), from the host, as a GPU's own sines are not accurate enough.
@group(0) @binding(8) var<storage, read> twiddles: array<vec2f>;

var<workgroup> points: array<vec2f, 2u * SIZE>;

fn times(a: vec2f, b: vec2f) -> vec2f {
    return vec2f(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

fn put(at: u32, value: vec2f) {
    points[reverseBits(at) >> 23u] = value;
}

// Transforms what was `put`, in place.
fn transform(index: u32) {
    for (var half = 1u; half <= SIZE; half *= 2u) {
        workgroupBarrier();
        let at = 2u * index - index % half;
        let turned = times(points[at + half], twiddles[index % half * (SIZE / half)]);
        points[at + half] = points[at] - turned;
        points[at] += turned;
    }
    workgroupBarrier();
}

// The first frame of a workgroup's partition, counted from the start of the part.
fn first_frame(workgroup: vec3u) -> i32 {
    return i32(workgroup.x * SIZE) - i32((call.start + part.offset) % SIZE);
}

fn spectrum_at(workgroup: vec3u, age: u32) -> u32 {
    let number = (call.start + part.offset) / SIZE + workgroup.x - age;
    return (workgroup.y * shape.slots + (number & (shape.slots - 1u))) * SIZE;
}

fn recent_at(frame: i32, channel: u32) -> u32 {
    return channel * 2u * SIZE + (call.start + part.offset + u32(frame)) % (2u * SIZE);
}

fn sample_at(frame: i32, channel: u32) -> f32 {
    if frame < 0 {
        return recent[recent_at(frame, channel)];
    } else if u32(frame) < part.frames {
        return input[(part.offset + u32(frame)) * shape.channels + channel];
    }
    return 0.0;
}

@compute @workgroup_size(SIZE)
fn analyse(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    if first_frame(workgroup) >= i32(part.frames) {
        return;
    }
    let frame = first_frame(workgroup) + i32(index);
    put(index, vec2f(sample_at(frame - i32(SIZE), workgroup.y), 0.0));
    put(index + SIZE, vec2f(sample_at(frame, workgroup.y), 0.0));
    transform(index);
    spectra[spectrum_at(workgroup, 0u) + index] = select(points[index], vec2f(points[0].x, points[SIZE].x), index == 0u);
}

fn term(workgroup: vec3u, index: u32, age: u32) -> vec2f {
    let signal = spectra[spectrum_at(workgroup, age) + index];
    let weight = response[workgroup.y * shape.response_stride + age * SIZE + index];
    return select(times(signal, weight), signal * weight, index == 0u);
}

// The four terms that are younger than `age`.
fn four_terms(workgroup: vec3u, index: u32, age: u32) -> vec2f {
    let older = term(workgroup, index, age - 1u) + term(workgroup, index, age - 2u);
    return older + (term(workgroup, index, age - 3u) + term(workgroup, index, age - 4u));
}

@compute @workgroup_size(SIZE)
fn synthesise(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    if first_frame(workgroup) >= i32(part.frames) {
        return;
    }
    // The oldest and smallest terms come first, and many at a time, so that their loads wait together.
    var sum = vec2f();
    var age = shape.partitions;
    for (; age >= 12u; age -= 12u) {
        let older = four_terms(workgroup, index, age) + four_terms(workgroup, index, age - 4u);
        sum += older + four_terms(workgroup, index, age - 8u);
    }
    for (; age > 0u; age--) {
        sum += term(workgroup, index, age - 1u);
    }
    // The forward transform of a spectrum in reverse is the inverse. The response carries the scale.
    if index == 0u {
        put(0u, vec2f(sum.x, 0.0));
        put(SIZE, vec2f(sum.y, 0.0));
    } else {
        put(index, vec2f(sum.x, -sum.y));
        put(2u * SIZE - index, sum);
    }
    transform(index);

    let frame = first_frame(workgroup) + i32(index);
    if frame >= 0 && u32(frame) < part.frames {
        let at = (part.offset + u32(frame)) * shape.channels + workgroup.y;
        output[at] = points[SIZE + index].x;
        if part.frames - u32(frame) <= 2u * SIZE {
            recent[recent_at(frame, workgroup.y)] = input[at];
        }
    }
}
