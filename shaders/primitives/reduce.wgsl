// One level of a reduction. A line is a row or a column of the input. A workgroup takes the same segment of some lines, and
// gives each of them 2^lane_bits invocations, which take 32 elements each. It writes a partial result for each line, which the
// next level reads, or at the last level, the result.
//
// A partial result is a `Total`, or the bits of the first extreme value and its index.
//
// The host defines OPERATION, and PARTIALS if the input is the partial results of the level before.

const SUM = 0;
const DOT = 1;
const EXTREME = 2;

const PARTIAL = 0u;
const VALUE = 1u;
const INDEX = 2u;

const INVOCATIONS = 256u;
const QUADS = 8u;
// The index of no element.
const NONE = 0xffffffffu;

struct Shape {
    lines: u32,
    len: u32,
    lane_bits: u32,
    // 1 if the lines are columns.
    is_across: u32,
    // Where each input starts, and the words from one of its rows to the next.
    x_start: u32,
    x_pitch: u32,
    y_start: u32,
    y_pitch: u32,
    // The index in its whole line of the first element here.
    first_index: u32,
    // What to write, and where.
    result: u32,
    out_start: u32,
    // 1 to count the integers that are not zero, or else the largest u32.
    most: u32,
    flip: u32,
    nan_key: u32,
    zero: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(3) var<storage, read_write> out: array<u32>;

var<workgroup> partials: array<vec2u, INVOCATIONS>;

fn nothing() -> vec2u {
    return vec2u(0u, select(0u, NONE, OPERATION == EXTREME));
}

fn combine(a: vec2u, b: vec2u) -> vec2u {
    if OPERATION != EXTREME {
        return add_totals(a, b);
    }
    let keys = keys_of(vec4u(a.x, b.x, 0u, 0u));
    let is_better = (keys.y < keys.x) | ((keys.y == keys.x) & (b.y < a.y));
    return select(a, b, (a.y == NONE) | (is_better & (b.y != NONE)));
}

// Where a line starts, and the words from one of its elements to the next.
fn line_in(start: u32, pitch: u32, line: u32) -> vec2u {
    let words = select(1u, 2u, PARTIALS);
    return select(vec2u(start + line * pitch, words), vec2u(start + line * words, pitch), shape.is_across != 0u);
}

// The invocation's quads start at `first`, and lie a `gap` apart.
fn reduce_quads(line: u32, first: u32, gap: u32) -> vec2u {
    let in_x = line_in(shape.x_start, shape.x_pitch, line);
    let in_y = line_in(shape.y_start, shape.y_pitch, line);
    var quads: array<vec4u, QUADS>;
    var others: array<vec4u, QUADS>;
    unrolled (j < QUADS) {
        quads[j] = x_quad(in_x.x, in_x.y, first + j * gap, shape.len);
        if OPERATION == DOT {
            others[j] = y_quad(in_y.x, in_y.y, first + j * gap, shape.len);
        } else if PARTIALS {
            others[j] = x_quad(in_x.x + 1u, in_x.y, first + j * gap, shape.len);
        }
    }
    var own = nothing();
    // The least key so far, its value and its index.
    var best = vec3u(key_of(quads[0].x), quads[0].x, first);
    unrolled (j < QUADS) {
        let at = first + j * gap + vec4u(0u, 1u, 2u, 3u);
        let is_real = at < vec4u(shape.len);
        if PARTIALS {
            for (var c = 0u; c < 4u; c++) {
                own = combine(own, select(nothing(), vec2u(quads[j][c], others[j][c]), is_real[c]));
            }
        } else if OPERATION == EXTREME {
            let keys = select(vec4u(NONE), keys_of(quads[j]), is_real);
            best = select(best, vec3u(keys.x, quads[j].x, at.x), keys.x < best.x);
            best = select(best, vec3u(keys.y, quads[j].y, at.y), keys.y < best.x);
            best = select(best, vec3u(keys.z, quads[j].z, at.z), keys.z < best.x);
            best = select(best, vec3u(keys.w, quads[j].w, at.w), keys.w < best.x);
        } else {
            var terms = quads[j];
            if OPERATION == DOT && FLOAT {
                terms = rounded(bitcast<vec4f>(terms) * bitcast<vec4f>(others[j]));
            } else if OPERATION == DOT {
                terms *= others[j];
            } else if !FLOAT {
                terms = min(terms, vec4u(shape.most));
            }
            quads[j] = select(vec4u(), terms, is_real);
        }
    }
    if PARTIALS {
        return own;
    }
    if OPERATION == EXTREME {
        // Only `min` and `max` take lines so long that the index stops growing.
        let index = shape.first_index + min(best.z, NONE - 1u - shape.first_index);
        return vec2u(best.y, select(NONE, index, first < shape.len));
    }
    let early = add_quads(add_quads(quads[0], quads[1]), add_quads(quads[2], quads[3]));
    let late = add_quads(add_quads(quads[4], quads[5]), add_quads(quads[6], quads[7]));
    return Total(sum_of(add_quads(early, late)), 0u);
}

@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    // Neighbouring invocations and workgroups read neighbouring words.
    let is_across = shape.is_across != 0u;
    let lanes = 1u << shape.lane_bits;
    let line_bits = 8u - shape.lane_bits;
    let lane = select(index & (lanes - 1u), index >> line_bits, is_across);
    let own_line = select(index >> shape.lane_bits, index & ((1u << line_bits) - 1u), is_across);
    let line = (select(workgroup.y, workgroup.x, is_across) << line_bits) + own_line;
    let segment = select(workgroup.x, workgroup.y, is_across);

    var own = reduce_quads(min(line, shape.lines - 1u), 4u * (segment * QUADS * lanes + lane), 4u * lanes);
    partials[index] = own;
    for (var half = lanes / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if lane < half {
            own = combine(own, partials[index + (half << select(0u, line_bits, is_across))]);
            partials[index] = own;
        }
    }

    if lane == 0u && line < shape.lines {
        let at = select(line * grid.x + segment, segment * shape.lines + line, is_across);
        if shape.result == PARTIAL {
            out[shape.out_start + 2u * at] = own.x;
            out[shape.out_start + 2u * at + 1u] = own.y;
        } else if OPERATION == EXTREME {
            out[shape.out_start + at] = select(own.x, own.y, shape.result == INDEX);
        } else {
            out[shape.out_start + at] = add(own.x, own.y);
        }
    }
}
