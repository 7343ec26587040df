// Keeps the best entries of a stream of keys, in a sorted list. An entry is a key and an index, and the
// lower index wins a tie. A workgroup has one list, and a step offers it 4 * INVOCATIONS keys.
//
// Each query has `lanes` lists, which share out the groups of a span. Without ROWS, the keys are minima and
// the list is the groups to measure. With ROWS, they are what was measured, and the list is the running best.
// After the k best comes the floor: the least key of any group that was left out for want of room.
//
// The host defines INVOCATIONS, CAPACITY and ROWS.

const NONE = 0xffffffffu;
const GROUP = 32u;

struct Selection {
    lanes: u32,
    // The groups of a query, and of one of its lanes.
    groups: u32,
    lane_groups: u32,
    // The groups in a list that are measured. One more follows them.
    measured_groups: u32,
    k: u32,
    // The index of the span's first row, and 1 if an earlier span has filled `best`.
    first_row: u32,
    resume: u32,
}

@group(0) @binding(0) var<uniform> selection: Selection;
@group(0) @binding(1) var<storage, read> keys: array<u32>;
@group(0) @binding(2) var<storage, read_write> chosen: array<vec2u>;
@group(0) @binding(3) var<storage, read_write> best: array<vec2u>;

// The list is in one half, and is merged into the other.
var<workgroup> lists: array<array<vec2u, CAPACITY>, 2>;
var<workgroup> offers: array<vec2u, INVOCATIONS>;
var<workgroup> offered: atomic<u32>;
var<workgroup> counted: u32;

var<private> half: u32;

fn precedes(a: vec2u, b: vec2u) -> bool {
    return a.x < b.x || (a.x == b.x && a.y < b.y);
}

fn beats_last(entry: vec2u, length: u32) -> bool {
    return entry.x != NONE && precedes(entry, lists[half][length - 1u]);
}

// What has been added to `offered`, which starts again from 0.
fn take_count(index: u32) -> u32 {
    workgroupBarrier();
    if index == 0u {
        counted = atomicExchange(&offered, 0u);
    }
    return workgroupUniformLoad(&counted);
}

// Each entry of the list and each offer goes to the place that it has among them all.
fn offer(entry: vec2u, length: u32, index: u32) {
    if beats_last(entry, length) {
        offers[atomicAdd(&offered, 1u)] = entry;
    }
    let count = take_count(index);
    if count == 0u {
        return;
    }
    for (var at = index; at < length + count; at += INVOCATIONS) {
        var own: vec2u;
        var place = at;
        if at < length {
            own = lists[half][at];
        } else {
            own = offers[at - length];
            place = 0u;
            for (var stride = 1u << firstLeadingBit(length); stride > 0u; stride /= 2u) {
                if precedes(lists[half][min(place + stride, length) - 1u], own) {
                    place += stride;
                }
            }
        }
        for (var other = 0u; other < count; other++) {
            place += u32(precedes(offers[other], own));
        }
        if place < length {
            lists[1u - half][place] = own;
        }
    }
    half = 1u - half;
    workgroupBarrier();
}

fn entry_at(list: u32, at: u32, bound: u32) -> vec2u {
    var entry = vec2u(NONE);
    if ROWS {
        let first = list * (selection.measured_groups + 1u);
        if at < selection.measured_groups * GROUP {
            let row = chosen[first + at / GROUP].y * GROUP + at % GROUP;
            entry = vec2u(keys[first * GROUP + at], selection.first_row + row);
        }
    } else {
        let group = list % selection.lanes * selection.lane_groups + at;
        if at < selection.lane_groups && group < selection.groups {
            entry = vec2u(keys[list / selection.lanes * selection.groups + group], group);
        }
    }
    return select(vec2u(NONE), entry, entry.x < bound);
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let list = workgroup.x;
    let length = select(selection.measured_groups + 1u, selection.k, ROWS);
    let in_chosen = list * (selection.measured_groups + 1u);
    let in_best = list * (selection.k + 1u);
    let resumes = steps.begin > 0u || (ROWS && selection.resume != 0u);
    for (var at = index; at < length; at += INVOCATIONS) {
        var entry = vec2u(NONE);
        if resumes && ROWS {
            entry = best[in_best + at];
        } else if resumes {
            entry = chosen[in_chosen + at];
        }
        lists[0][at] = entry;
    }
    // A later span has higher indices, so it must do better than the k-th key so far.
    var bound = NONE;
    if !ROWS && selection.resume != 0u {
        bound = best[in_best + selection.k - 1u].x;
    }
    if index == 0u {
        atomicStore(&offered, 0u);
    }
    workgroupBarrier();

    for (var step = steps.begin; step < steps.end; step++) {
        let at = 4u * step * INVOCATIONS + index;
        var entries = array(
            entry_at(list, at, bound),
            entry_at(list, at + INVOCATIONS, bound),
            entry_at(list, at + 2u * INVOCATIONS, bound),
            entry_at(list, at + 3u * INVOCATIONS, bound),
        );
        let least = min(min(entries[0].x, entries[1].x), min(entries[2].x, entries[3].x));
        if beats_last(vec2u(least, 0u), length) {
            atomicStore(&offered, 1u);
        }
        if take_count(index) != 0u {
            for (var turn = 0u; turn < 4u; turn++) {
                offer(entries[0], length, index);
                entries = array(entries[1], entries[2], entries[3], entries[3]);
            }
        }
    }

    for (var at = index; at < length; at += INVOCATIONS) {
        if ROWS {
            best[in_best + at] = lists[half][at];
        } else {
            chosen[in_chosen + at] = lists[half][at];
        }
    }
    if ROWS && index == 0u && steps.begin == 0u {
        let earlier = select(NONE, best[in_best + length].x, resumes);
        best[in_best + length] = vec2u(min(earlier, chosen[in_chosen + selection.measured_groups].x), NONE);
    }
}
