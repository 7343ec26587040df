// The kernel for GPUs. A workgroup computes a TILE_M x TILE_N tile from slabs of the operands, DEPTH of K deep,
// that it passes through workgroup memory. Each invocation holds 4 x 4 results in registers, or if WIDE
// 8 x 8, as four blocks half a tile apart. The next slab is fetched while this one is multiplied.
//
// The host defines TILE_M, TILE_N, WIDE and DEPTH, a multiple of 16.

const LAYERS = DEPTH / 4u;
const HALVES = select(1u, 2u, WIDE);
const ACROSS = TILE_N / 4u / HALVES;
const DOWN = TILE_M / 4u / HALVES;
// An invocation fetches at most one 4 x 4 block of a slab.
const A_BLOCKS = TILE_M / 4u * LAYERS;
const B_BLOCKS = TILE_N / 4u * LAYERS;
const INVOCATIONS = max(ACROSS * DOWN, A_BLOCKS + B_BLOCKS);

// Four of K, with four lines in each vec4. The arrays nest so that every index but the last is a constant
// where it is read, and needs no bounds check.
struct Layer {
    a: array<array<array<vec4f, DOWN>, HALVES>, 4>,
    b: array<array<array<vec4f, ACROSS>, HALVES>, 4>,
    // Puts the invocations that store a transposed block on different memory banks.
    skew: array<vec4f, max(1u, 8u / LAYERS)>,
}

var<workgroup> slab: array<Layer, LAYERS>;

var<private> top_left: mat4x4f;
var<private> top_right: mat4x4f;
var<private> bottom_left: mat4x4f;
var<private> bottom_right: mat4x4f;

// The block of a slab that an invocation fetches. Neighbours fetch neighbouring memory.
struct Share {
    quad: u32,
    layer: u32,
}

fn share_of(index: u32, quads: u32, along_k: bool) -> Share {
    return Share(select(index % quads, index / LAYERS, along_k), select(index / quads, index % LAYERS, along_k));
}

fn stash_a(share: Share, block: mat4x4f) {
    slab[share.layer].a[0][share.quad / DOWN][share.quad % DOWN] = block[0];
    slab[share.layer].a[1][share.quad / DOWN][share.quad % DOWN] = block[1];
    slab[share.layer].a[2][share.quad / DOWN][share.quad % DOWN] = block[2];
    slab[share.layer].a[3][share.quad / DOWN][share.quad % DOWN] = block[3];
}

fn stash_b(share: Share, block: mat4x4f) {
    slab[share.layer].b[0][share.quad / ACROSS][share.quad % ACROSS] = block[0];
    slab[share.layer].b[1][share.quad / ACROSS][share.quad % ACROSS] = block[1];
    slab[share.layer].b[2][share.quad / ACROSS][share.quad % ACROSS] = block[2];
    slab[share.layer].b[3][share.quad / ACROSS][share.quad % ACROSS] = block[3];
}

fn multiply_one(x: u32, y: u32, layer: u32, k: u32) {
    let top = slab[layer].a[k][0][y];
    let left = slab[layer].b[k][0][x];
    top_left = add_outer(top_left, top, left);
    if WIDE {
        let bottom = slab[layer].a[k][HALVES - 1u][y];
        let right = slab[layer].b[k][HALVES - 1u][x];
        top_right = add_outer(top_right, top, right);
        bottom_right = add_outer(bottom_right, bottom, right);
        bottom_left = add_outer(bottom_left, bottom, left);
    }
}

fn multiply_layer(x: u32, y: u32, layer: u32) {
    multiply_one(x, y, layer, 0u);
    multiply_one(x, y, layer, 1u);
    multiply_one(x, y, layer, 2u);
    multiply_one(x, y, layer, 3u);
}

fn flush_tile(flush: Flush, row: u32, column: u32) {
    flush_block(flush, row, column, top_left);
    top_left = mat4x4f();
    if WIDE {
        flush_block(flush, row, column + TILE_N / 2u, top_right);
        flush_block(flush, row + TILE_M / 2u, column, bottom_left);
        flush_block(flush, row + TILE_M / 2u, column + TILE_N / 2u, bottom_right);
        top_right = mat4x4f();
        bottom_left = mat4x4f();
        bottom_right = mat4x4f();
    }
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) tile: vec3u, @builtin(local_invocation_index) index: u32) {
    let stretch = stretch_of(tile.z);
    // 32 neighbours cover 4 x 8 places, so that they read few different values.
    let x = index % 8u + index / (8u * DOWN) * 8u;
    let y = index / 8u % DOWN;
    let computes = INVOCATIONS == ACROSS * DOWN || index < ACROSS * DOWN;

    let fetches_a = index < A_BLOCKS;
    let fetches_b = index >= INVOCATIONS - B_BLOCKS;
    var share = share_of(index % B_BLOCKS, TILE_N / 4u, b_ALONG_K);
    var line = tile.x * TILE_N + 4u * share.quad;
    var fetched: mat4x4f;
    if fetches_a {
        share = share_of(index, TILE_M / 4u, a_ALONG_K);
        line = tile.y * TILE_M + 4u * share.quad;
        fetched = a_fetch(line, stretch.begin + 4u * share.layer);
    } else if fetches_b {
        fetched = b_fetch(line, stretch.begin + 4u * share.layer);
    }

    for (var step_start = stretch.begin; step_start < stretch.end; step_start += STEP) {
        for (var k = step_start; k < min(step_start + STEP, stretch.end); k += DEPTH) {
            let own_k = k + 4u * share.layer;
            workgroupBarrier();
            if fetches_a {
                stash_a(share, a_arrange(fetched, own_k));
                fetched = a_fetch(line, own_k + DEPTH);
            } else if fetches_b {
                stash_b(share, b_arrange(fetched, own_k));
                fetched = b_fetch(line, own_k + DEPTH);
            }
            workgroupBarrier();
            if !UNROLLS && computes {
                for (var pair = 0u; pair < 2u * LAYERS; pair++) {
                    multiply_one(x, y, pair / 2u, pair % 2u * 2u);
                    multiply_one(x, y, pair / 2u, pair % 2u * 2u + 1u);
                }
            } else if UNROLLS && computes {
                for (var layer = 0u; layer < LAYERS; layer += 4u) {
                    multiply_layer(x, y, layer);
                    multiply_layer(x, y, layer + 1u);
                    multiply_layer(x, y, layer + 2u);
                    multiply_layer(x, y, layer + 3u);
                }
            }
        }
        if computes {
            flush_tile(flush_of(tile.z, step_start), tile.y * TILE_M + 4u * y, tile.x * TILE_N + 4u * x);
        }
    }
}
