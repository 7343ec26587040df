// The total before a tile, found in the same pass from what the earlier tiles have published. It is only for integers, as the order
// of the additions depends on timing.
//
// No workgroup depends on another's progress. It polls a few times, and then adds up a silent tile itself. The method is Smith,
// Levien and Owens's "Decoupled Fallback".
//
// The host zeroes `states`, and defines SILENT_TILES, which in tests keeps every third tile from publishing.

// The tiles that are looked at together, and how often each is polled.
const WINDOW = 32u;
const POLLS = 64u;

const EMPTY = 0u;
const OWN_TOTAL = 1u;
const RUNNING_TOTAL = 2u;

// The next tile to claim, and from FIRST_STATE on, two words for each tile. Each has a status, and 16 bits of the total. A word is
// written atomically, but WGSL cannot order two of them, so they count only if their statuses agree.
@group(0) @binding(4) var<storage, read_write> states: array<atomic<u32>>;
const FIRST_STATE = 32u;

var<workgroup> agreed: u32;
var<workgroup> own_total: atomic<u32>;
var<workgroup> found: atomic<u32>;
// Twice the distance to the nearest tile with a running total, or that and 1 for a silent one.
var<workgroup> nearest: atomic<u32>;

// Tiles are claimed in order, so every earlier one has at least been started.
fn claim_tile(workgroup: u32, index: u32) -> u32 {
    if index == 0u {
        agreed = atomicAdd(&states[0], 1u);
        atomicStore(&own_total, 0u);
        atomicStore(&found, 0u);
        atomicStore(&nearest, 2u * WINDOW);
    }
    return workgroupUniformLoad(&agreed);
}

fn publish(tile: u32, status: u32, total: u32, index: u32) {
    if index < 2u && !(SILENT_TILES && tile % 3u == 1u) {
        atomicStore(&states[FIRST_STATE + 2u * tile + index], (status << 16u) | ((total >> (16u * index)) & 0xffffu));
    }
}

// A tile's status and its total.
fn poll(tile: u32) -> vec2u {
    var state = vec2u(EMPTY, 0u);
    for (var polls = 0u; polls < POLLS && state.x == EMPTY; polls++) {
        let low = atomicLoad(&states[FIRST_STATE + 2u * tile]);
        let high = atomicLoad(&states[FIRST_STATE + 2u * tile + 1u]);
        state = vec2u(select(EMPTY, low >> 16u, (low >> 16u) == (high >> 16u)), (low & 0xffffu) | (high << 16u));
    }
    return state;
}

// Later tiles wait for this, so it comes before the tile's own scan.
fn announce(tile: u32, share: u32, index: u32) {
    atomicAdd(&own_total, share);
    workgroupBarrier();
    publish(tile, OWN_TOTAL, atomicLoad(&own_total), index);
}

fn total_before(tile: u32, index: u32) -> Total {
    // The tiles from here to this one have been added to `found`.
    var end = tile;
    while end > 0u {
        var state = vec2u(RUNNING_TOTAL, 0u);
        if index < WINDOW {
            if index < end {
                state = poll(end - 1u - index);
            }
            if state.x != OWN_TOTAL {
                atomicMin(&nearest, 2u * index + u32(state.x == EMPTY));
            }
        }
        workgroupBarrier();
        if index == 0u {
            agreed = atomicExchange(&nearest, 2u * WINDOW);
        }
        let stop = workgroupUniformLoad(&agreed);
        let distance = stop / 2u;
        var share = select(0u, state.y, index <= distance && state.x != EMPTY);
        if stop % 2u == 1u {
            for (var stripe = 0u; stripe < QUADS; stripe++) {
                share += sum_of(terms(quad_start(end - 1u - distance, stripe, index)));
            }
            end -= distance + 1u;
        } else {
            end = select(0u, end - WINDOW, distance == WINDOW);
        }
        if share != 0u {
            atomicAdd(&found, share);
        }
    }
    workgroupBarrier();
    let total = atomicLoad(&found);
    publish(tile, RUNNING_TOTAL, total + atomicLoad(&own_total), index);
    return Total(total, 0u);
}
