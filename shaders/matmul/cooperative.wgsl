// The kernel for cooperative matrices, on operands from pack.wgsl. A workgroup passes slabs of them through workgroup
// memory, and each of its subgroups holds DOWN x ACROSS fragments of the tile.
//
// With two planes, a product is that of the high parts and the two mixed ones (Ootomo and Yokota's method). Matrix
// units round toward zero, so every RUN of K is summed from zero and then added to a total. The host then includes
// repair.wgsl, for the elements that the planes do not give well enough. With one plane it defines that file's
// `begin_step`, `add_quad` and `end_step` to do nothing special.
//
// The host defines PLANES, DEPTH, RUN, DOWN, ACROSS, SUBGROUPS_DOWN, SUBGROUPS_ACROSS, and the counts
// of the `unrolled` blocks, which it writes out.

@group(0) @binding(4) var<storage, read_write> packed_a: array<vec4u>;
@group(0) @binding(5) var<storage, read_write> packed_b: array<vec4u>;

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
var<workgroup> spill: array<Spilt, SPILL_QUADS * SPILT>;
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

fn flush_quad(flush: Flush, origin: vec2u, at: vec2u, old: vec4f, own: vec4f) {
    let sum = add_quad(flush, origin, at, old, own);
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

// The step without fragments. An invocation takes 4 x 4 at a time.
fn multiply_plainly(flush: Flush, origin: vec2u, stretch: Stretch, index: u32) {
    for (var block = index; block < TILE_M * TILE_N / 16u; block += INVOCATIONS) {
        let at = origin + 4u * vec2u(block % (TILE_N / 4u), block / (TILE_N / 4u));
        var total = mat4x4f();
        for (var run = stretch.begin; run < stretch.end; run += PLAIN_RUN) {
            var sum = mat4x4f();
            for (var k = run; k < min(run + PLAIN_RUN, stretch.end); k += 4u) {
                sum = add_product(sum, a_block(at.y, k), b_block(at.x, k));
            }
            total += sum;
        }
        flush_block(flush, at.y, at.x, total);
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
        let own = Stretch(begin, min(begin + STEP, stretch.end));
        let flush = flush_of(workgroup.z, begin);
        if has_fragments {
            let uses_planes = begin_step(origin, begin, index);
            if uses_planes {
                multiply_step(origin, place, own.begin, own.end, index);
                flush_fragments(flush, origin, place, subgroup, lane);
            }
            end_step(flush, origin, own, uses_planes, index);
        } else {
            // Without fragments this kernel is far slower than the plain one, so it fails its check with zeros.
            let scale = select(flush.scale, 0.0, shape.is_check == 1u);
            multiply_plainly(Flush(flush.plane, flush.first, scale), origin, own, index);
        }
    }
}
