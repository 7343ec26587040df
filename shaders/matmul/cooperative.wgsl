// The kernel for cooperative matrices, on operands from pack.wgsl. A workgroup passes slabs of them through workgroup
// memory, and each of its subgroups holds DOWN x ACROSS fragments of the tile.
//
// With two planes, a product is that of the high parts and the two mixed ones (Ootomo and Yokota's method). Matrix
// units round toward zero, so every RUN of K is summed from zero and then added to a total. An element whose two
// lines the planes do not hold well enough takes that step in plain f32 instead.
//
// The host defines PLANES, DEPTH, RUN, DOWN, ACROSS, SUBGROUPS_DOWN, SUBGROUPS_ACROSS, and the counts
// of the `unrolled` blocks, which it writes out.

@group(0) @binding(4) var<storage, read_write> packed_a: array<vec4u>;
@group(0) @binding(5) var<storage, read_write> packed_b: array<vec4u>;
// For each step and line: a biased exponent, a bit for tiny values, and in the high half a margin. A's come first.
@group(0) @binding(6) var<storage, read> notes: array<vec4u>;

const SUBGROUPS = SUBGROUPS_DOWN * SUBGROUPS_ACROSS;
const INVOCATIONS = SUBGROUPS * LANES;
const TILE_M = SUBGROUPS_DOWN * DOWN * F;
const TILE_N = SUBGROUPS_ACROSS * ACROSS * F;
const LINE_WORDS = PLANES * DEPTH / 8u;
// A row of the slab has one line of every fragment. The odd word keeps rows on different memory banks.
const PITCH = (TILE_M + TILE_N) / F * LINE_WORDS + 1u;
const FRAGMENT_QUADS = F * F / 4u;
const PLAIN_RUN = 64u;

var<workgroup> slab: array<Cell, F * PITCH * CELLS>;
// A fragment has no elements to index, so it leaves through here.
var<workgroup> spill: array<Spilt, SUBGROUPS * FRAGMENT_QUADS * SPILT>;
var<workgroup> tile_notes: array<vec4u, (TILE_M + TILE_N) / 4u>;
var<workgroup> is_expected: vec4u;

var<private> run_sums: array<Sums, DOWN * ACROSS>;
var<private> totals: array<Sums, DOWN * ACROSS>;
var<private> fetched: array<vec4u, A_WORDS + B_WORDS>;

// The line of the tile that has a word of the slab. Lines that are stored together lie on different banks.
fn line_of(word: u32) -> u32 {
    let line = word / LINE_WORDS;
    return select(line, (line & ~7u) | (line % 8u / 2u) | (line % 2u * 4u), LINE_WORDS == 4u);
}

// Past the last line, it repeats that one.
fn fetch(origin: vec2u, k: u32, index: u32) {
    unrolled (i < A_WORDS) {
        let line = min(origin.y + line_of(index + i * INVOCATIONS), shape.m - 1u);
        fetched[i] = packed_a[(k / DEPTH * shape.m + line) * LINE_WORDS + index % LINE_WORDS];
    }
    unrolled (i < B_WORDS) {
        let line = min(origin.x + line_of(index + i * INVOCATIONS), shape.n - 1u);
        fetched[A_WORDS + i] = packed_b[(k / DEPTH * shape.n + line) * LINE_WORDS + index % LINE_WORDS];
    }
}

fn stash_word(word: u32, value: vec4u) {
    let at = line_of(word) % F * PITCH + line_of(word) / F * LINE_WORDS + word % LINE_WORDS;
    unrolled (cell < CELLS) {
        slab[at * CELLS + cell] = cell_of(value, cell);
    }
}

fn stash(index: u32) {
    unrolled (i < A_WORDS) {
        stash_word(index + i * INVOCATIONS, fetched[i]);
    }
    unrolled (i < B_WORDS) {
        stash_word(index + (A_WORDS + i) * INVOCATIONS, fetched[A_WORDS + i]);
    }
}

// `place` is that of the subgroup's first fragment in the tile.
fn multiply_slab(place: vec2u) {
    const LOW = (PLANES - 1u) * DEPTH / 8u * CELLS;
    unrolled (layer < LAYERS) {
        var high_b: array<FragmentB, ACROSS>;
        var low_b: array<FragmentB, ACROSS>;
        unrolled (x < ACROSS) {
            let at = ((TILE_M / F + place.x + x) * LINE_WORDS + layer * WIDTH) * CELLS;
            high_b[x] = coopLoad<FragmentB>(&slab[at], PITCH * CELLS);
            if PLANES == 2u {
                low_b[x] = coopLoad<FragmentB>(&slab[at + LOW], PITCH * CELLS);
            }
        }
        unrolled (y < DOWN) {
            let at = ((place.y + y) * LINE_WORDS + layer * WIDTH) * CELLS;
            let high_a = coopLoadT<FragmentA>(&slab[at], PITCH * CELLS);
            if PLANES == 2u {
                let low_a = coopLoadT<FragmentA>(&slab[at + LOW], PITCH * CELLS);
                unrolled (x < ACROSS) {
                    run_sums[y * ACROSS + x] = coopMultiplyAdd(low_a, high_b[x], run_sums[y * ACROSS + x]);
                }
                unrolled (x < ACROSS) {
                    run_sums[y * ACROSS + x] = coopMultiplyAdd(high_a, low_b[x], run_sums[y * ACROSS + x]);
                }
            }
            unrolled (x < ACROSS) {
                run_sums[y * ACROSS + x] = coopMultiplyAdd(high_a, high_b[x], run_sums[y * ACROSS + x]);
            }
        }
    }
}

fn multiply_step(origin: vec2u, place: vec2u, begin: u32, end: u32, index: u32) {
    var zero: Sums;
    unrolled (i < FRAGMENTS) {
        run_sums[i] = zero;
        totals[i] = zero;
    }
    fetch(origin, begin, index);
    for (var run = begin; run < end; run += RUN) {
        unrolled (i < SLABS) {
            workgroupBarrier();
            stash(index);
            workgroupBarrier();
            fetch(origin, min(run + (i + 1u) * DEPTH, (end - 1u) | (RUN - 1u)), index);
            multiply_slab(place);
        }
        unrolled (i < TOTALLED) {
            totals[i] = totals[i] + run_sums[i];
            run_sums[i] = zero;
        }
    }
}

// Whether the planes hold a row's products with four columns to 2^-18 of their magnitudes' sum: neither line has
// a tiny value, or they have large ones at the same k at least half as often.
fn are_fit(row: u32, columns: vec4u) -> vec4<bool> {
    let margins = (bitcast<i32>(row) >> 16u) + (bitcast<vec4i>(columns) >> vec4u(16u));
    return vec4(PLANES == 1u) | (((vec4u(row) | columns) & vec4u(256u)) == vec4u()) | (margins >= vec4i());
}

fn is_inside(at: vec2u) -> bool {
    return at.y < shape.m && at.x < shape.n;
}

fn place_in_sums(flush: Flush, at: vec2u) -> u32 {
    return flush.plane + min(at.y, shape.m - 1u) * shape.sums_pitch + min(at.x, shape.n - 1u) / 4u;
}

// Where a lane's i-th four elements of a fragment are in the tile.
fn within_tile(fragment: vec2u, lane: u32, i: u32) -> vec2u {
    let quad = lane + i * LANES;
    return fragment * F + vec2u(quad % (F / 4u) * 4u, quad / (F / 4u));
}

// An element that is not fit keeps its sum, for `multiply_plainly`.
fn flush_quad(flush: Flush, origin: vec2u, at: vec2u, old: vec4f, own: vec4f) {
    var sum = (old + own) * flush.scale;
    if PLANES == 2u {
        let row = tile_notes[at.y / 4u][at.y % 4u];
        let columns = tile_notes[(TILE_M + at.x) / 4u];
        let unscaled = own * powers_of_two(vec4u(row & 255u));
        sum = select(old, fma(unscaled, powers_of_two(columns & vec4u(255u)), old) * flush.scale, are_fit(row, columns));
    }
    if is_inside(origin + at) {
        sums[place_in_sums(flush, origin + at)] = sum;
    }
}

fn flush_fragments(flush: Flush, origin: vec2u, place: vec2u, subgroup: u32, lane: u32) {
    unrolled (y < DOWN) {
        // The loads for a row of fragments wait for memory together.
        var old = array<vec4f, ACROSS * LANE_QUADS>();
        if !flush.first {
            unrolled (x < ACROSS) {
                unrolled (i < LANE_QUADS) {
                    old[x * LANE_QUADS + i] = sums[place_in_sums(flush, origin + within_tile(place + vec2u(x, y), lane, i))];
                }
            }
        }
        unrolled (x < ACROSS) {
            subgroupBarrier();
            if PLANES == 2u {
                coopStoreT(totals[y * ACROSS + x], &spill[subgroup * FRAGMENT_QUADS * SPILT], F / 4u * SPILT);
            } else {
                coopStoreT(run_sums[y * ACROSS + x], &spill[subgroup * FRAGMENT_QUADS * SPILT], F / 4u * SPILT);
            }
            subgroupBarrier();
            unrolled (i < LANE_QUADS) {
                // On Apple's GPUs a subgroup has 32 lanes, and a fragment only 16 quads.
                if LANES <= FRAGMENT_QUADS || lane < FRAGMENT_QUADS {
                    let own = spilt_quad(subgroup * FRAGMENT_QUADS + lane + i * LANES);
                    flush_quad(flush, origin, within_tile(place + vec2u(x, y), lane, i), old[x * LANE_QUADS + i], own);
                }
            }
        }
    }
}

fn flush_plain_row(flush: Flush, at: vec2u, own: vec4f, is_done: vec4<bool>, is_fresh: bool) {
    if is_inside(at) {
        let old = select(sums[place_in_sums(flush, at)], vec4f(), is_fresh);
        sums[place_in_sums(flush, at)] = select((old + own) * flush.scale, old, is_done);
    }
}

// The step for the elements that are not fit, or unless the fragments `have_run`, for all. An invocation takes
// 4 x 4 at a time.
fn multiply_plainly(flush: Flush, origin: vec2u, begin: u32, end: u32, index: u32, have_run: bool) {
    for (var block = index; block < TILE_M * TILE_N / 16u; block += INVOCATIONS) {
        let quads = vec2u(block % (TILE_N / 4u), block / (TILE_N / 4u));
        let rows = tile_notes[quads.y];
        let columns = tile_notes[TILE_M / 4u + quads.x];
        let ran = vec4(have_run);
        let done = array(
            ran & are_fit(rows.x, columns),
            ran & are_fit(rows.y, columns),
            ran & are_fit(rows.z, columns),
            ran & are_fit(rows.w, columns),
        );
        let at = origin + 4u * quads;
        if !is_inside(at) || all(done[0] & done[1] & done[2] & done[3]) {
            continue;
        }
        var total = mat4x4f();
        for (var run = begin; run < end; run += PLAIN_RUN) {
            var sum = mat4x4f();
            for (var k = run; k < min(run + PLAIN_RUN, end); k += 8u) {
                sum = add_product(sum, a_block(at.y, k), b_block(at.x, k));
                sum = add_product(sum, a_block(at.y, k + 4u), b_block(at.x, k + 4u));
            }
            total += sum;
        }
        let is_fresh = flush.first && !have_run;
        flush_plain_row(flush, at, total[0], done[0], is_fresh);
        flush_plain_row(flush, at + vec2u(0u, 1u), total[1], done[1], is_fresh);
        flush_plain_row(flush, at + vec2u(0u, 2u), total[2], done[2], is_fresh);
        flush_plain_row(flush, at + vec2u(0u, 3u), total[3], done[3], is_fresh);
    }
}

fn fetch_notes(origin: vec2u, step: u32, index: u32) {
    let quads = (vec2u(shape.n, shape.m) + 3u) / 4u;
    for (var at = index; at < (TILE_M + TILE_N) / 4u; at += INVOCATIONS) {
        let of_a = step * quads.y + min(origin.y / 4u + at, quads.y - 1u);
        let of_b = shape.b_notes + step * quads.x + min(origin.x / 4u + at - TILE_M / 4u, quads.x - 1u);
        tile_notes[at] = notes[select(of_b, of_a, at < TILE_M / 4u)];
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(
    @builtin(workgroup_id) workgroup: vec3u,
    @builtin(num_workgroups) grid: vec3u,
    @builtin(local_invocation_index) index: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
) {
    let origin = tile_of(workgroup.xy, grid.xy) * vec2u(TILE_N, TILE_M);
    let place = vec2u(subgroup % SUBGROUPS_ACROSS * ACROSS, subgroup / SUBGROUPS_ACROSS * DOWN);
    let stretch = stretch_of(workgroup.z);
    // A driver may pick another size of subgroup than the one that the host expects.
    if index == 0u {
        is_expected.x = u32(subgroups == SUBGROUPS);
    }
    let has_fragments = workgroupUniformLoad(&is_expected).x == 1u;
    for (var begin = stretch.begin; begin < stretch.end; begin += STEP) {
        let end = min(begin + STEP, stretch.end);
        let flush = flush_of(workgroup.z, begin);
        if PLANES == 2u {
            fetch_notes(origin, begin / STEP, index);
        }
        if has_fragments {
            multiply_step(origin, place, begin, end, index);
            flush_fragments(flush, origin, place, subgroup, lane);
        }
        if PLANES == 2u || !has_fragments {
            workgroupBarrier();
            storageBarrier();
            // Without fragments this kernel is far slower than the plain one, so it fails its check with zeros.
            let scale = select(flush.scale, 0.0, !has_fragments && shape.is_check == 1u);
            multiply_plainly(Flush(flush.plane, flush.first, scale), origin, begin, end, index, has_fragments);
            workgroupBarrier();
            storageBarrier();
        }
    }
}
