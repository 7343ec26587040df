// Appended to `slice.wgsl` for a kernel whose long loops can be suspended, and for one that runs after such a kernel.
// The entry point calls `begin`, then the kernel if that says so, and then `end`.
//
// An invocation has some fuel for each dispatch. When that runs out, it saves its state in its workgroup's frame, and the
// dispatch stalls the job: its workgroups that have not started are deferred, and its later dispatches do nothing. The host
// then dispatches the unfinished workgroups again until they are done.
//
// The host defines the other constants, `any_in_subgroup` and `active_in_subgroup`.

struct Pool {
    control: array<atomic<u32>, 16>,
    // A status for each slot, and from `window.frames_at` on, the frames. A workgroup's slot is its place in the stage's
    // order, modulo the number of slots. The invocations' words are interleaved, and workgroup memory follows them.
    words: array<u32>,
}

@group(0) @binding(2) var<storage, read_write> pool: Pool;

// The ticket of the dispatch that has stalled the job, or 0.
const STALLED_AT = 0u;
// The host zeroes the rest for each slice. This one is the fuel that has been used, in quanta.
const SPENT = 4u;
// The number of unfinished workgroups, the complement of the first one's place, and the place after the last.
const UNFINISHED = 5u;
const NOT_FIRST = 6u;
const END = 7u;
const SUSPENSIONS = 8u;

// A slot's status, which says what its workgroup has yet to do. With WAIT added, it must not do that in this dispatch.
const NOTHING = 0u;
const START = 1u;
const RESUME = 2u;
const WAIT = 4u;

// In a frame, in place of REWINDING, this marks an invocation that has ended.
const FINISHED = 3u;

// 0 while an invocation runs, and otherwise REWINDING or UNWINDING.
var<private> mode: u32;
var<private> fuel: i32;
// The same for the code around barriers. These two are equal in all of a workgroup's invocations.
var<private> group_mode: u32;
var<private> group_fuel: i32;
var<private> invocation_index: u32;

// What is needed only at the start and at the end waits in workgroup memory, and leaves the registers to the kernel.
var<workgroup> frame: u32;
var<workgroup> group: Group;

struct Group {
    action: u32,
    word: u32,
    has_run_dry: u32,
    most_used: atomic<u32>,
}

// The host writes the bodies of these two, which copy private and workgroup variables.
fn save_variables(index: u32) {}
fn restore_variables(index: u32) {}

// Whether any invocation has run dry. Once one has, the workgroup unwinds, so nothing needs to clear the flag.
fn vote() -> bool {
    if mode == UNWINDING {
        group.has_run_dry = 1u;
    }
    return workgroupUniformLoad(&group.has_run_dry) != 0u;
}

// How many of the subgroup's invocations run the kernel in this dispatch.
var<private> subgroup_invocations: u32;

fn count_subgroup() {
    subgroup_invocations = active_in_subgroup();
}

fn any_in_whole_subgroup(condition: bool) -> bool {
    return any_in_subgroup(condition) & (active_in_subgroup() == subgroup_invocations);
}

var<private> is_first_invocation: bool;

// The first invocation's value, in a form that a compiler knows to be uniform.
fn broadcast(value: u32) -> u32 {
    if is_first_invocation {
        group.word = value;
    }
    return workgroupUniformLoad(&group.word);
}

fn place_of(slot: vec3u) -> u32 {
    if window.first == WHOLE {
        return slot.x + window.extent.x * (slot.y + window.extent.y * slot.z);
    }
    return window.first + slot.y * ROW + slot.x;
}

fn choose_action(place: u32) -> u32 {
    var chosen = START;
    if window.ticket != RESUMING {
        let stalled_at = atomicLoad(&pool.control[STALLED_AT]);
        if stalled_at != 0u {
            chosen = select(NOTHING, START | WAIT, stalled_at == window.ticket);
        }
    } else {
        if place < window.started_below {
            chosen = pool.words[place & window.slot_mask];
        }
        if chosen != NOTHING && atomicLoad(&pool.control[SPENT]) >= QUANTA {
            chosen |= WAIT;
        }
    }
    return chosen;
}

// Returns whether this invocation runs the kernel.
fn begin(slot: vec3u, index: u32) -> bool {
    let place = place_of(slot);
    // FXC must not know that a lone invocation is the first. It would then see through a broadcast, and refuse the next barrier.
    is_first_invocation = index == window.one - 1u;
    invocation_index = index;
    if is_first_invocation {
        group.action = choose_action(place);
        frame = window.frames_at + (place & window.slot_mask) * window.frame_words;
        group.has_run_dry = 0u;
        atomicStore(&group.most_used, 0u);
    }
    let action = workgroupUniformLoad(&group.action);
    var runs = action == START || action == RESUME;
    if CAN_SUSPEND {
        fuel = i32(window.fuel);
        group_fuel = fuel;
        if action == RESUME {
            restore_variables(index);
            workgroupBarrier();
            if HAS_BARRIERS {
                group_mode = REWINDING;
            } else {
                mode = pool.words[frame + index];
                runs = mode != FINISHED;
            }
        }
    }
    return runs;
}

// A workgroup rarely uses a whole quantum. Rounding at random keeps the sum right, with few atomics.
fn charge(place: u32) {
    let dither = ((place + window.ticket) * 0x9e3779b1u) % window.quantum;
    let quanta = min((atomicLoad(&group.most_used) + FIXED_COST + dither) / window.quantum, QUANTA);
    if quanta > 0u && atomicAdd(&pool.control[SPENT], quanta) + quanta >= QUANTA && window.ticket != RESUMING {
        atomicStore(&pool.control[STALLED_AT], window.ticket);
    }
}

fn record(place: u32, status: u32) {
    if status != NOTHING || window.ticket == RESUMING {
        pool.words[place & window.slot_mask] = status;
    }
    if status != NOTHING && window.ticket != RESUMING {
        atomicStore(&pool.control[STALLED_AT], window.ticket);
    }
    if status != NOTHING && window.tallies != 0u {
        atomicAdd(&pool.control[UNFINISHED], 1u);
        atomicMax(&pool.control[NOT_FIRST], ~place);
        atomicMax(&pool.control[END], place + 1u);
    }
}

fn end(slot: vec3u, index: u32) {
    if CAN_SUSPEND {
        let action = workgroupUniformLoad(&group.action);
        var status = action & ~WAIT;
        if action == START || action == RESUME {
            atomicMax(&group.most_used, u32(max(2 * i32(window.fuel) - fuel - group_fuel, 0)));
            status = NOTHING;
            if vote() || group_mode == UNWINDING {
                status = RESUME;
                save_variables(index);
                pool.words[frame + index] = select(FINISHED, REWINDING, mode == UNWINDING);
                if is_first_invocation {
                    atomicAdd(&pool.control[SUSPENSIONS], 1u);
                }
            }
            if is_first_invocation {
                charge(place_of(slot));
            }
        }
        if is_first_invocation && action != NOTHING {
            record(place_of(slot), status);
        }
    }
}
