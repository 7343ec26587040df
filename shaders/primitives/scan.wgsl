// Scans a tile of `x` in each workgroup. A tile is QUADS stripes, and each invocation has one quad of each stripe.
//
// To compact, `x` holds the flags. Their scan is then the place to which each flagged element of `y` goes.
//
// The host defines COMPACTS. It adds store_words.wgsl or store_quads.wgsl, and one of two ways to find the total before a tile:
// carried.wgsl or look_back.wgsl.

const INVOCATIONS = 256u;
const QUADS = 8u;
const TILE = 4u * QUADS * INVOCATIONS;

struct Shape {
    len: u32,
    is_exclusive: u32,
    // For carried.wgsl: where the carry of the first tile here is, and 1 if no tile comes before that.
    carry_start: u32,
    is_first: u32,
    // To compact: the places that `out` holds, and the tile that writes their count, if any does.
    first_place: u32,
    places: u32,
    last_tile: u32,
    zero: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(5) var<storage, read_write> count: u32;

// For each invocation, a sum for each of the first four stripes, and for each of the last four.
var<workgroup> scanned: array<array<vec4u, INVOCATIONS>, 2>;
// A stripe's kept values are put side by side here, so that neighbouring invocations write neighbouring words.
var<workgroup> kept: array<u32, select(1u, 4u * INVOCATIONS, COMPACTS)>;

// Where an invocation's quad in a stripe starts.
fn quad_start(tile: u32, stripe: u32, index: u32) -> u32 {
    return tile * TILE + 4u * (stripe * INVOCATIONS + index);
}

fn terms(at: u32) -> vec4u {
    let quad = select(vec4u(), x_quad(0u, 1u, at, shape.len), at + vec4u(0u, 1u, 2u, 3u) < vec4u(shape.len));
    return select(quad, min(quad, vec4u(1u)), COMPACTS);
}

// What the invocation `gap` places back has left in `scanned`.
fn behind(half: u32, index: u32, gap: u32) -> vec4u {
    return select(vec4u(), scanned[half][max(index, gap) - gap], index >= gap);
}

fn with_three_behind(own: vec4u, half: u32, index: u32, gap: u32) -> vec4u {
    let far = add_quads(behind(half, index, 3u * gap), behind(half, index, 2u * gap));
    return add_quads(far, add_quads(behind(half, index, gap), own));
}

fn keep(value: u32, place: u32, flag: u32) {
    if flag != 0u {
        kept[place] = value;
    }
}

// Writes the flagged values of a stripe, which has `total` of them, from the place `first` on.
fn compact(values: vec4u, flags: vec4u, places: vec4u, first: u32, total: u32, index: u32) {
    workgroupBarrier();
    keep(values.x, places.x, flags.x);
    keep(values.y, places.y, flags.y);
    keep(values.z, places.z, flags.z);
    keep(values.w, places.w, flags.w);
    workgroupBarrier();
    for (var c = 0u; c < 4u; c++) {
        let at = c * INVOCATIONS + index;
        let place = first + at - shape.first_place;
        let value = kept[at];
        if (at < total) & (place < shape.places) {
            store_word(place, value);
        }
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let tile = claim_tile(workgroup.x, index);
    var quads: array<vec4u, QUADS>;
    unrolled (j < QUADS) {
        quads[j] = terms(quad_start(tile, j, index));
    }
    var early = vec4u(sum_of(quads[0]), sum_of(quads[1]), sum_of(quads[2]), sum_of(quads[3]));
    var late = vec4u(sum_of(quads[4]), sum_of(quads[5]), sum_of(quads[6]), sum_of(quads[7]));
    announce(tile, sum_of(add_quads(early, late)), index);
    // The flags shrink to a bit each, which leaves their registers to the values.
    var flag_bits = shape.zero;
    if COMPACTS {
        unrolled (j < QUADS) {
            flag_bits ^= dot(quads[j], vec4u(1u, 2u, 4u, 8u)) << (4u * j);
            quads[j] = y_quad(0u, 1u, quad_start(tile, j, index), shape.len);
        }
    }
    for (var gap = 1u; gap < INVOCATIONS; gap *= 4u) {
        scanned[0][index] = early;
        scanned[1][index] = late;
        workgroupBarrier();
        early = with_three_behind(early, 0u, index, gap);
        late = with_three_behind(late, 1u, index, gap);
        workgroupBarrier();
    }
    scanned[0][index] = early;
    scanned[1][index] = late;
    workgroupBarrier();

    var carry = total_before(tile, index);
    var befores = array(behind(0u, index, 1u), behind(1u, index, 1u));
    var stripes = array(scanned[0][INVOCATIONS - 1u], scanned[1][INVOCATIONS - 1u]);
    unrolled (j < QUADS) {
        let at = quad_start(tile, j, index);
        let quad = select(quads[j], (vec4u(flag_bits >> (4u * j)) >> vec4u(0u, 1u, 2u, 3u)) & vec4u(1u), COMPACTS);
        let pair = add(quad.x, quad.y);
        let inclusive = vec4u(quad.x, pair, add(pair, quad.z), add(pair, add(quad.z, quad.w)));
        let within = select(inclusive, vec4u(0u, inclusive.xyz), COMPACTS || shape.is_exclusive != 0u);
        // The small parts are added first.
        let small = add_quads(add_quads(within, vec4u(befores[j / 4u][j % 4u])), vec4u(carry.y));
        if COMPACTS {
            compact(quads[j], quad, small, carry.x, stripes[j / 4u][j % 4u], index);
        } else if at < shape.len {
            store_quad(at, add_quads(small, vec4u(carry.x)), at + vec4u(0u, 1u, 2u, 3u) < vec4u(shape.len));
        }
        carry = add_totals(carry, Total(stripes[j / 4u][j % 4u], 0u));
    }
    if COMPACTS && tile == shape.last_tile && index == 0u {
        count = carry.x;
    }
}
