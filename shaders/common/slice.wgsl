// Linked into every kernel, so that it can run a part of its grid and prove that it did. The new entry
// point calls `enter`, then the original, then `report` if its indices are checked, then `leave`. This file is parsed on its own, so no name in it
// can meet one of the kernel's.
//
// The host defines the constants, and moves the bindings to free numbers.

// One dispatch's part of a stage. The stage covers `extent` workgroups from `origin`, in a grid of `grid`.
struct Window {
    origin: vec3u,
    // The place of this dispatch's first workgroup in the stage's order, or WHOLE if the dispatch has the
    // stage's own shape.
    first: u32,
    extent: vec3u,
    step_begin: u32,
    grid: vec3u,
    step_end: u32,
    // Invocations from here on do not run.
    count: vec3u,
    // Always 2, which the compiler cannot know.
    two: u32,
    // The number of blocks to visit in scattered order, or 0 for plain order.
    blocks: u32,
    // A block is 2^block_bits workgroups.
    block_bits: u32,
    // The blocks form a table of 2^column_bits columns and `rows` rows, the last perhaps short.
    column_bits: u32,
    rows: u32,
    // The fault records that belong to this job: a power of two of them, from the first.
    first_record: u32,
    record_mask: u32,
    // Which of the job's kernels in this submission it is.
    kernel: u32,
    // Always 1.
    one: u32,
    // The rest is for `suspend.wgsl`. The ticket tells this dispatch from the job's others, unless it is RESUMING.
    ticket: u32,
    // The fuel of an invocation, and the amount in which a slice counts what its workgroups have used.
    fuel: u32,
    quantum: u32,
    slot_mask: u32,
    frames_at: u32,
    frame_words: u32,
    // In a dispatch that resumes, the workgroups from this place on are new.
    started_below: u32,
    // Whether it counts the workgroups that it leaves unfinished.
    tallies: u32,
    // The round of the stage's repeat, if the kernel reads it.
    round: u32,
}

// What an invocation would be told by one dispatch of the whole grid.
struct Place {
    workgroup: vec3u,
    invocation: vec3u,
    grid: vec3u,
    may_run: bool,
    step_begin: u32,
    step_end: u32,
    round: u32,
}

@group(0) @binding(0) var<uniform> window: Window;
// COUNTERS counts of finished workgroups, COUNTER_STRIDE apart, and then a flag for loops cut short. Each counter is
// followed by two fault records.
@group(0) @binding(1) var<storage, read_write> proof: array<atomic<u32>, COUNTERS * COUNTER_STRIDE + 1>;

// 16 well-mixed bits.
fn stir(value: u32, salt: u32) -> u32 {
    let once = (value + salt) * 0x9e3779b1u;
    return ((once ^ (once >> 15u)) * 0x85ebca6bu) >> 16u;
}

// A fixed permutation of the stage's workgroups. Moving a block along its row by an amount that depends on
// the row, or along its column likewise, is one to one. A block that lands past the end goes round again.
fn scatter(turn: u32) -> u32 {
    var block = turn >> window.block_bits;
    if block >= window.blocks {
        return turn;
    }
    let mask = (1u << window.column_bits) - 1u;
    loop {
        var row = block >> window.column_bits;
        var column = (block + stir(row, 1u)) & mask;
        row += (stir(column, 0x3c6eu) * window.rows) >> 16u;
        row = min(row, row - window.rows);
        column = (column + stir(row, 0xa54fu)) & mask;
        block = (row << window.column_bits) | column;
        if block < window.blocks {
            break;
        }
    }
    return (block << window.block_bits) | (turn & ((1u << window.block_bits) - 1u));
}

// Which of the stage's workgroups runs in a slot of this dispatch.
fn locate(slot: vec3u) -> vec3u {
    if window.first == WHOLE {
        return slot;
    }
    let at = scatter(window.first + slot.y * ROW + slot.x);
    let row = at / window.extent.x;
    return vec3u(at % window.extent.x, row % window.extent.y, row / window.extent.y);
}

fn enter(slot: vec3u, local: vec3u) -> Place {
    let workgroup = window.origin + locate(slot);
    let invocation = workgroup * WORKGROUP_SIZE + local;
    var may_run = true;
    if COUNTS {
        may_run = all(invocation < window.count);
    }
    // Old lavapipe also runs the SIMD lanes past the end of a workgroup, which may then spin in a loop until they meet its
    // cap. Inside a branch, such a lane loads zeros from storage.
    if SKIPS_IDLE_LANES {
        if may_run & (window.two == 2u) {
            may_run = window.one == 1u;
        }
    }
    return Place(workgroup, invocation, window.grid, may_run, window.step_begin, window.step_end, window.round);
}

// Tells the host of an invocation's first out-of-bounds access: its code, or 0 for none, its index and its length.
fn report(slot: vec3u, local: vec3u, fault: vec3u) {
    if fault.x != 0u {
        let id = enter(slot, local).invocation;
        // Neighbours take different records, so that the host can name the first invocation that went too far.
        let record = window.first_record + (id.x & window.record_mask);
        let at = record / 2u * COUNTER_STRIDE + (record % 2u + 1u) * RECORD_WORDS;
        if atomicExchange(&proof[at], 1u) == 0u {
            atomicStore(&proof[at + 1u], window.kernel);
            atomicStore(&proof[at + 2u], fault.x);
            atomicStore(&proof[at + 3u], fault.y);
            atomicStore(&proof[at + 4u], fault.z);
            atomicStore(&proof[at + 5u], id.x);
            atomicStore(&proof[at + 6u], id.y);
            atomicStore(&proof[at + 7u], id.z);
        }
    }
}

fn leave(slot: vec3u, index: u32) {
    if CHECK_LOOPS {
        // Once old lavapipe has ended one loop early, it runs every later loop only once.
        var turns = 0u;
        loop {
            turns += 1u;
            if turns >= window.two {
                break;
            }
        }
        if turns != 2u {
            atomicStore(&proof[COUNTERS * COUNTER_STRIDE], 1u);
        }
    }
    workgroupBarrier();
    if index == 0u {
        // Only x: keeping y and z alive to the end costs the tiled matmul registers, and a tenth of its speed.
        atomicAdd(&proof[slot.x % COUNTERS * COUNTER_STRIDE], 1u);
    }
}
