// Finds the elements of a step that two planes of f16 do not give well enough, and computes those in plain f32. It is a
// part of cooperative.wgsl.
//
// The planes lose a little of each tiny value. By the Cauchy-Schwarz inequality, that changes a product by at most the
// length of what one line has lost times the length of the other. An element stands if it outweighs that by 2^17.
//
// Whether an element is repaired depends on its two lines alone, and both ways of repairing sum in the same order. So
// the size of a tile changes no bit.
//
// The host defines PLAIN_DOWN and PLAIN_ACROSS, the blocks of 4 x 4 that an invocation holds, their PLAIN_ROWS, and
// PLAIN_FETCHES.

// For each step and four lines, the two words that pack.wgsl describes. A's come first.
@group(0) @binding(6) var<storage, read> notes: array<Notes>;

struct Notes {
    facts: vec4u,
    lengths: vec4u,
}

const ROW_QUADS = TILE_M / 4u;
const COLUMN_QUADS = TILE_N / 4u;
const LINE_QUADS = ROW_QUADS + COLUMN_QUADS;

var<workgroup> tile_notes: array<Notes, LINE_QUADS>;
// A bit for each element of the tile that needs repair.
var<workgroup> marks: array<atomic<u32>, TILE_M * TILE_N / 32u>;
// How many are marked, and how many of those are in `listed`.
var<workgroup> counts: array<atomic<u32>, 4>;
var<workgroup> counted: vec4u;
var<workgroup> listed: array<u32, INVOCATIONS>;
var<workgroup> partial_sums: array<f32, INVOCATIONS>;

// The four marks from a place in the tile.
fn marks_at(at: vec2u) -> vec4<bool> {
    let bit = at.y * TILE_N + at.x;
    return (vec4u(atomicLoad(&marks[bit / 32u]) >> (bit % 32u)) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
}

fn mark(origin: vec2u, at: vec2u, wanted: vec4<bool>) {
    let inside = vec4(origin.y + at.y < shape.m) & (origin.x + at.x + vec4u(0u, 1u, 2u, 3u) < vec4u(shape.n));
    let bits = dot(vec4u(wanted & inside), vec4u(1u, 2u, 4u, 8u));
    if bits != 0u {
        let bit = at.y * TILE_N + at.x;
        atomicOr(&marks[bit / 32u], bits << (bit % 32u));
        atomicAdd(&counts[0], countOneBits(bits));
    }
}

fn count_marks(index: u32) -> u32 {
    workgroupBarrier();
    if index == 0u {
        counted.x = atomicLoad(&counts[0]);
    }
    return workgroupUniformLoad(&counted).x;
}

// The least sizes at which four elements stand, in the scale of the planes.
fn thresholds(at: vec2u) -> vec4f {
    let row = tile_notes[at.y / 4u].lengths[at.y % 4u];
    let columns = tile_notes[ROW_QUADS + at.x / 4u].lengths;
    return bitcast<f32>(row << 16u) * bitcast<vec4f>(columns & vec4u(0xffff0000u))
        + bitcast<f32>(row & 0xffff0000u) * bitcast<vec4f>(columns << vec4u(16u));
}

// Whether two lines that are mostly tiny have nothing to speak of where the other has its peak.
fn is_hopeless(at: vec2u, facts: vec2u, threshold: f32, begin: u32) -> bool {
    let scales = powers_of_two((254u - (facts & vec2u(255u))).xyxy);
    let peaks = min(begin + (facts >> vec2u(16u)), vec2u(shape.k - 1u));
    let least = threshold * 0x1p-22f;
    return all(abs(vec2f(b_value(at.x, peaks.y), a_value(at.y, peaks.x))) * scales.xy < vec2f(least));
}

// Marks the elements that will clearly not stand. Returns whether any is left for the planes.
fn begin_step(origin: vec2u, begin: u32, index: u32) -> bool {
    let quads = (vec2u(shape.n, shape.m) + 3u) / 4u;
    workgroupBarrier();
    for (var at = index; at < LINE_QUADS; at += INVOCATIONS) {
        let of_a = begin / STEP * quads.y + min(origin.y / 4u + at, quads.y - 1u);
        let of_b = shape.b_notes + begin / STEP * quads.x + min(origin.x / 4u + at - ROW_QUADS, quads.x - 1u);
        tile_notes[at] = notes[select(of_b, of_a, at < ROW_QUADS)];
    }
    for (var at = index; at < TILE_M * TILE_N / 32u; at += INVOCATIONS) {
        atomicStore(&marks[at], 0u);
    }
    if index < 2u {
        atomicStore(&counts[index], 0u);
    }
    workgroupBarrier();
    for (var quad = index; quad < TILE_M * COLUMN_QUADS; quad += INVOCATIONS) {
        let at = vec2u(quad % COLUMN_QUADS * 4u, quad / COLUMN_QUADS);
        let row = tile_notes[at.y / 4u].facts[at.y % 4u];
        let columns = tile_notes[ROW_QUADS + at.x / 4u].facts;
        var wanted = ((vec4u(row) | columns) & vec4u(IS_OUT_OF_RANGE)) != vec4u();
        let are_tiny = (vec4u(row) & columns & vec4u(IS_MOSTLY_TINY)) != vec4u();
        if any(are_tiny) {
            let limits = thresholds(at);
            unrolled (i < FOUR) {
                let own = min(origin + at + vec2u(i, 0u), vec2u(shape.n, shape.m) - 1u);
                wanted[i] |= are_tiny[i] & is_hopeless(own, vec2u(columns[i], row), limits[i], begin);
            }
        }
        mark(origin, at, wanted);
    }
    let inside = min(vec2u(TILE_N, TILE_M), vec2u(shape.n, shape.m) - origin);
    return count_marks(index) < inside.x * inside.y;
}

// The new sums of four elements. One that does not stand is marked, and keeps its old sum.
fn add_quad(flush: Flush, origin: vec2u, at: vec2u, old: vec4f, own: vec4f) -> vec4f {
    let row = tile_notes[at.y / 4u].facts[at.y % 4u];
    let columns = tile_notes[ROW_QUADS + at.x / 4u].facts;
    let was_marked = marks_at(at);
    let fails = abs(own) < thresholds(at);
    if any(fails) {
        mark(origin, at, fails & !was_marked);
    }
    let sum = fma(own * powers_of_two(vec4u(row & 255u)), powers_of_two(columns & vec4u(255u)), old);
    return select(sum * flush.scale, old, was_marked | fails);
}

// An invocation sums one run of one element. `count` is at most INVOCATIONS.
fn repair_few(flush: Flush, origin: vec2u, stretch: Stretch, count: u32, index: u32) {
    const RUNS = STEP / PLAIN_RUN;
    for (var word = index; word < TILE_M * TILE_N / 32u; word += INVOCATIONS) {
        for (var bits = atomicLoad(&marks[word]); bits != 0u; bits &= bits - 1u) {
            listed[atomicAdd(&counts[1], 1u)] = 32u * word + firstTrailingBit(bits);
        }
    }
    for (var first = 0u; first < count; first += INVOCATIONS / RUNS) {
        workgroupBarrier();
        let bit = listed[min(first + index / RUNS, count - 1u)];
        let at = origin + vec2u(bit % TILE_N, bit / TILE_N);
        let is_wanted = first + index / RUNS < count;
        let run = stretch.begin + index % RUNS * PLAIN_RUN;
        var sum = 0.0;
        for (var k = run; is_wanted && k < min(run + PLAIN_RUN, stretch.end); k += 16u) {
            unrolled (i < FOUR) {
                let left = a_values(at.y, k + 4u * i);
                let right = b_values(at.x, k + 4u * i);
                sum = fma(left.w, right.w, fma(left.z, right.z, fma(left.y, right.y, fma(left.x, right.x, sum))));
            }
        }
        partial_sums[index] = sum;
        workgroupBarrier();
        if is_wanted && index % RUNS == 0u {
            var total = 0.0;
            for (var other = 0u; other < RUNS; other++) {
                total += partial_sums[index + other];
            }
            let place = place_in_sums(flush, at);
            sums[place][at.x % 4u] = (select(sums[place][at.x % 4u], 0.0, flush.first) + total) * flush.scale;
        }
    }
}

// A slab of 8 along K is in `spill`, with a vector for each k and four lines. It is fetched in blocks of 4 x 4, two slabs ahead.
const SLAB_BLOCKS = 2u * LINE_QUADS;

var<private> plain_fetched: array<mat4x4f, PLAIN_FETCHES>;
// A vector for each row of each block that an invocation holds.
var<private> plain_sums: array<vec4f, PLAIN_ROWS>;
var<private> plain_totals: array<vec4f, PLAIN_ROWS>;

fn stash_block(block: u32, values: mat4x4f) {
    unrolled (i < FOUR) {
        set_spilt_quad((block % 2u * 4u + i) * LINE_QUADS + block / 2u, values[i]);
    }
}

// Stashes the slab at `k` if it `has_come`, and fetches the one at `next` in its place.
fn exchange_slab(origin: vec2u, k: u32, next: u32, has_come: bool, index: u32) {
    unrolled (i < PLAIN_FETCHES) {
        let block = index + i * INVOCATIONS - next / 8u % 2u * SLAB_BLOCKS;
        if block < 2u * ROW_QUADS {
            if has_come {
                stash_block(block, a_arrange(plain_fetched[i], k + block % 2u * 4u));
            }
            plain_fetched[i] = a_fetch(origin.y + block / 2u * 4u, next + block % 2u * 4u);
        } else if block < SLAB_BLOCKS {
            if has_come {
                stash_block(block, b_arrange(plain_fetched[i], k + block % 2u * 4u));
            }
            plain_fetched[i] = b_fetch(origin.x + (block / 2u - ROW_QUADS) * 4u, next + block % 2u * 4u);
        }
    }
}

const WIDE = COLUMN_QUADS / PLAIN_ACROSS;
const HIGH = ROW_QUADS / PLAIN_DOWN;

fn multiply_layer(own: vec2u, layer: u32) {
    unrolled (y < PLAIN_DOWN) {
        let rows = spilt_quad(layer * LINE_QUADS + own.y + y * HIGH);
        unrolled (x < PLAIN_ACROSS) {
            let columns = spilt_quad(layer * LINE_QUADS + ROW_QUADS + own.x + x * WIDE);
            unrolled (i < FOUR) {
                let at = 4u * (y * PLAIN_ACROSS + x) + i;
                plain_sums[at] = fma(vec4f(rows[i]), columns, plain_sums[at]);
            }
        }
    }
}

// Multiplies the whole tile, as tiled.wgsl does, and keeps the marked elements.
fn repair_many(flush: Flush, origin: vec2u, stretch: Stretch, index: u32) {
    let own = vec2u(index % WIDE, index / WIDE % HIGH);
    unrolled (i < PLAIN_FETCHES) {
        plain_fetched[i] = mat4x4f();
    }
    exchange_slab(origin, 0u, stretch.begin, false, index);
    exchange_slab(origin, 0u, stretch.begin + 8u, false, index);
    unrolled (i < PLAIN_ROWS) {
        plain_totals[i] = vec4f();
    }
    for (var run = stretch.begin; run < stretch.end; run += PLAIN_RUN) {
        unrolled (i < PLAIN_ROWS) {
            plain_sums[i] = vec4f();
        }
        for (var k = run; k < min(run + PLAIN_RUN, stretch.end); k += 8u) {
            workgroupBarrier();
            exchange_slab(origin, k, k + 16u, true, index);
            workgroupBarrier();
            unrolled (i < FOUR) {
                multiply_layer(own, 2u * i);
                multiply_layer(own, 2u * i + 1u);
            }
        }
        unrolled (i < PLAIN_ROWS) {
            plain_totals[i] += plain_sums[i];
        }
    }
    unrolled (y < PLAIN_DOWN) {
        unrolled (x < PLAIN_ACROSS) {
            unrolled (i < FOUR) {
                let at = 4u * (own + vec2u(x * WIDE, y * HIGH)) + vec2u(0u, i);
                if index < WIDE * HIGH && is_inside(origin + at) {
                    let place = place_in_sums(flush, origin + at);
                    let old = select(sums[place], vec4f(), flush.first);
                    sums[place] = select(old, (old + plain_totals[4u * (y * PLAIN_ACROSS + x) + i]) * flush.scale, marks_at(at));
                }
            }
        }
    }
}

// Repairs what is marked. If the planes `have_run`, all of the tile's sums have been written.
fn end_step(given: Flush, origin: vec2u, stretch: Stretch, have_run: bool, index: u32) {
    let flush = Flush(given.plane, given.first && !have_run, given.scale);
    storageBarrier();
    let count = count_marks(index);
    if count > INVOCATIONS || !have_run {
        repair_many(flush, origin, stretch, index);
    } else if count > 0u {
        repair_few(flush, origin, stretch, count, index);
    }
    storageBarrier();
}
