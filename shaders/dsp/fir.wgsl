// FIR convolution by uniformly partitioned overlap-save, with no delay and calls of any length.
//
// Time is cut into partitions of SIZE frames. `analyse` transforms each partition that a part of a call
// touches, together with the one before it, and with zeros for frames that have yet to come. `synthesise`
// multiplies the recent spectra by those of the response's partitions, and transforms the sum back. A
// partition that was not complete is simply done again by the next call.
//
// Workgroup (x, y) does the x-th partition that the part touches, in channel y of a group, to which `spectra` and
// `response` belong. For a short call, `both` does it all in one dispatch.
//
// A spectrum of a real signal has SIZE complex bins, two in a vec4: the last one, which is real, rides in the
// imaginary part of the first.

const SIZE = 256u;
const PAIRS = SIZE / 2u;

struct Part {
    // Where it lies within the call.
    offset: u32,
    frames: u32,
    // That of its group.
    first_channel: u32,
}

struct Shape {
    channels: u32,
    // Of the response, and from one channel's to the next: 0 if they share it.
    partitions: u32,
    response_stride: u32,
    // The spectra that are kept for a channel. It is a power of two, so that `call.start` may wrap.
    slots: u32,
}

// Each channel's last 2 * SIZE samples before this part, by their frames modulo that.
@group(0) @binding(5) var<storage, read_write> recent: array<f32>;
@group(0) @binding(6) var<storage, read_write> spectra: array<vec4f>;
@group(0) @binding(7) var<storage, read> response: array<vec4f>;
// exp(-i pi k / SIZE), from the host, as a GPU's own sines are not accurate enough.
@group(0) @binding(8) var<storage, read> twiddles: array<vec2f>;

var<workgroup> points: array<vec2f, 2u * SIZE>;
var<workgroup> turns: array<vec2f, SIZE>;
var<workgroup> partial_sums: array<vec4f, SIZE>;

fn put(at: u32, value: vec2f) {
    points[reverseBits(at) >> 23u] = value;
}

// Transforms what was `put`, in place.
fn transform(index: u32) {
    for (var level = 0u; level <= 8u; level++) {
        workgroupBarrier();
        let half = 1u << level;
        let at = 2u * index - (index & (half - 1u));
        let turned = times(points[at + half], turns[(index << (8u - level)) % SIZE]);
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
    return (workgroup.y * shape.slots + (number & (shape.slots - 1u))) * PAIRS;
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

fn analyse_one(workgroup: vec3u, index: u32) {
    let frame = first_frame(workgroup) + i32(index);
    let channel = part.first_channel + workgroup.y;
    put(index, vec2f(sample_at(frame - i32(SIZE), channel), 0.0));
    put(index + SIZE, vec2f(sample_at(frame, channel), 0.0));
    transform(index);
    if index < PAIRS {
        let even = select(points[2u * index], vec2f(points[0].x, points[SIZE].x), index == 0u);
        spectra[spectrum_at(workgroup, 0u) + index] = vec4f(even, points[2u * index + 1u]);
    }
}

// Two bins of a product. Past the oldest partition it is zero, with no branch around the loads.
fn term(workgroup: vec3u, pair: u32, age: u32) -> vec4f {
    let real = min(age, shape.partitions - 1u);
    let signal = spectra[spectrum_at(workgroup, real) + pair];
    let weight = response[workgroup.y * shape.response_stride + real * PAIRS + pair];
    let even = select(times(signal.xy, weight.xy), signal.xy * weight.xy, pair == 0u);
    return vec4f(even, times(signal.zw, weight.zw)) * f32(age == real);
}

fn four_terms(workgroup: vec3u, pair: u32, age: u32) -> vec4f {
    let older = term(workgroup, pair, age + 6u) + term(workgroup, pair, age + 4u);
    return older + (term(workgroup, pair, age + 2u) + term(workgroup, pair, age));
}

fn synthesise_one(workgroup: vec3u, index: u32) {
    // Half of the invocations take the even ages, and half the odd. The oldest and smallest terms come first, and
    // many at a time, so that their loads wait together.
    let pair = index % PAIRS;
    var sum = vec4f();
    for (var end = (shape.partitions + 15u) / 16u * 16u; end > 0u; end -= 16u) {
        let age = end - 16u + index / PAIRS;
        sum += four_terms(workgroup, pair, age + 8u) + four_terms(workgroup, pair, age);
    }
    partial_sums[index] = sum;
    workgroupBarrier();
    let two = partial_sums[index / 2u] + partial_sums[PAIRS + index / 2u];
    let bin = select(two.xy, two.zw, index % 2u == 1u);
    // The forward transform of a spectrum in reverse is the inverse. The response carries the scale.
    if index == 0u {
        put(0u, vec2f(bin.x, 0.0));
        put(SIZE, vec2f(bin.y, 0.0));
    } else {
        put(index, vec2f(bin.x, -bin.y));
        put(2u * SIZE - index, bin);
    }
    transform(index);

    let frame = first_frame(workgroup) + i32(index);
    if frame >= 0 && u32(frame) < part.frames {
        let channel = part.first_channel + workgroup.y;
        let at = (part.offset + u32(frame)) * shape.channels + channel;
        output[at] = points[SIZE + index].x;
        if part.frames - u32(frame) <= 2u * SIZE {
            recent[recent_at(frame, channel)] = input[at];
        }
    }
}

fn is_touched(workgroup: vec3u) -> bool {
    return first_frame(workgroup) < i32(part.frames);
}

@compute @workgroup_size(SIZE)
fn analyse(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    turns[index] = twiddles[index];
    if is_touched(workgroup) {
        analyse_one(workgroup, index);
    }
}

@compute @workgroup_size(SIZE)
fn synthesise(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    turns[index] = twiddles[index];
    if is_touched(workgroup) {
        synthesise_one(workgroup, index);
    }
}

@compute @workgroup_size(SIZE)
fn both(@builtin(workgroup_id) first: vec3u, @builtin(local_invocation_index) index: u32) {
    turns[index] = twiddles[index];
    for (var workgroup = first; is_touched(workgroup); workgroup.x++) {
        analyse_one(workgroup, index);
        workgroupBarrier();
        storageBarrier();
    }
    for (var workgroup = first; is_touched(workgroup); workgroup.x++) {
        synthesise_one(workgroup, index);
    }
}
