// Moves a tile's keys, and their values, to their places. The tile is first sorted by its digits in workgroup memory, so that
// neighbouring invocations write neighbouring words.
//
// It needs no subgroups. A team of 16 invocations ranks a run of the tile, 16 keys a round. The team has a word for each digit. Its low
// half has a bit for each member whose key has that digit in this round, and its high half counts those of the earlier rounds.
//
// The host defines HAS_VALUES, and CELLS, which is room for the teams' words and for a tile.

const TEAM = 16u;
const TEAMS = INVOCATIONS / TEAM;
const OWN_DIGITS = DIGITS / INVOCATIONS;

@group(0) @binding(2) var<storage, read> starts: array<u32>;
@group(0) @binding(3) var<storage, read> values: array<u32>;
@group(0) @binding(4) var<storage, read_write> sorted_keys: array<u32>;
@group(0) @binding(5) var<storage, read_write> sorted_values: array<u32>;
@group(0) @binding(6) var<storage, read> earlier: array<u32>;

var<workgroup> cells: array<atomic<u32>, CELLS>;
// From a key's place in the sorted tile to its place in the output, by its digit.
var<workgroup> offsets: array<u32, DIGITS>;
var<workgroup> scanned: array<u32, INVOCATIONS>;

fn behind(index: u32, gap: u32) -> u32 {
    return select(0u, scanned[max(index, gap) - gap], index >= gap);
}

fn total_before(own: u32, index: u32) -> u32 {
    var total = own;
    for (var gap = 1u; gap < INVOCATIONS; gap *= 4u) {
        scanned[index] = total;
        workgroupBarrier();
        total += behind(index, gap) + behind(index, 2u * gap) + behind(index, 3u * gap);
        workgroupBarrier();
    }
    return total - own;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let team_cells = index / TEAM * DIGITS;
    let bit = 1u << (index % TEAM);
    // Where the first key with each of this invocation's digits goes.
    var next: array<u32, OWN_DIGITS>;
    for (var d = 0u; d < OWN_DIGITS; d++) {
        let digit = index * OWN_DIGITS + d;
        next[d] = starts[count_place(digit, workgroup.x / shape.tiles)] + earlier[earlier_place(digit, workgroup.x)];
    }

    let tile_start = workgroup.x * TILE;
    let first = tile_start + index / TEAM * TEAM * ITEMS + index % TEAM;
    var own_keys: array<u32, ITEMS>;
    var own_values: array<u32, ITEMS>;
    unrolled (item < ITEMS) {
        own_keys[item] = keys[min(first + item * TEAM, shape.len - 1u)];
    }
    if HAS_VALUES && shape.makes_indices == 0u {
        unrolled (item < ITEMS) {
            own_values[item] = values[min(first + item * TEAM, shape.len - 1u)];
        }
    } else {
        unrolled (item < ITEMS) {
            own_values[item] = shape.first_index + first + item * TEAM;
        }
    }
    for (var at = 0u; at < TEAMS * OWN_DIGITS; at++) {
        atomicStore(&cells[at * INVOCATIONS + index], 0u);
    }
    workgroupBarrier();

    // A key's cell in the high half, and its rank there in the low half. Those past the end sort last.
    var ranks: array<u32, ITEMS>;
    unrolled (item < ITEMS) {
        let cell = team_cells + select(DIGITS - 1u, digit_of(own_keys[item]), first + item * TEAM < shape.len);
        atomicAdd(&cells[cell], bit);
        workgroupBarrier();
        let word = atomicLoad(&cells[cell]);
        workgroupBarrier();
        // The last member with the digit turns the bits into a count. That commutes with the next round's additions.
        let members = word & 0xffffu;
        if members < 2u * bit {
            atomicAdd(&cells[cell], (countOneBits(members) << 16u) - members);
        }
        ranks[item] = (cell << 16u) + (word >> 16u) + countOneBits(word & (bit - 1u));
    }
    workgroupBarrier();

    var own_total = 0u;
    for (var at = 0u; at < TEAMS * OWN_DIGITS; at++) {
        own_total += atomicLoad(&cells[at % TEAMS * DIGITS + index * OWN_DIGITS + at / TEAMS]) >> 16u;
    }
    var start = total_before(own_total, index);
    for (var d = 0u; d < OWN_DIGITS; d++) {
        let digit = index * OWN_DIGITS + d;
        offsets[digit] = next[d] - shape.first_place - start;
        for (var team = 0u; team < TEAMS; team++) {
            let count = atomicLoad(&cells[team * DIGITS + digit]) >> 16u;
            atomicStore(&cells[team * DIGITS + digit], start);
            start += count;
        }
    }
    workgroupBarrier();
    unrolled (item < ITEMS) {
        ranks[item] = (ranks[item] & 0xffffu) + atomicLoad(&cells[ranks[item] >> 16u]);
    }
    workgroupBarrier();

    unrolled (item < ITEMS) {
        atomicStore(&cells[ranks[item]], own_keys[item]);
    }
    workgroupBarrier();
    var places: array<u32, ITEMS>;
    unrolled (item < ITEMS) {
        let at = item * INVOCATIONS + index;
        let key = atomicLoad(&cells[at]);
        places[item] = select(shape.places, offsets[digit_of(key)] + at, tile_start + at < shape.len);
        if (places[item] < shape.places) & (shape.writes_keys != 0u) {
            sorted_keys[places[item]] = key;
        }
    }
    workgroupBarrier();
    if HAS_VALUES {
        unrolled (item < ITEMS) {
            atomicStore(&cells[ranks[item]], own_values[item]);
        }
        workgroupBarrier();
        unrolled (item < ITEMS) {
            let value = atomicLoad(&cells[item * INVOCATIONS + index]);
            if places[item] < shape.places {
                sorted_values[places[item]] = value;
            }
        }
    }
}
