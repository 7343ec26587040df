// A workgroup's sorted list of the best entries that it has been offered. An entry is a key and an index, and the lower
// index wins a tie.
//
// Each query has `lanes` lists, which share out the groups of a span. A list in `best` has the k best rows so far, and then
// the floor: the least key of any row that was left out for want of room.
//
// The host defines INVOCATIONS and CAPACITY.

struct Selection {
    lanes: u32,
    // The groups of a query, and of one of its lanes.
    groups: u32,
    lane_groups: u32,
    // The most groups in a list of `chosen` that are measured. One more follows them.
    measured_groups: u32,
    k: u32,
    // The index of the span's first row, and 1 if an earlier span has filled `best`.
    span_start: u32,
    resume: u32,
    // A round gives each invocation one key or one row.
    rounds: u32,
    step_rounds: u32,
}

@group(0) @binding(4) var<uniform> selection: Selection;
@group(0) @binding(5) var<storage, read_write> best: array<vec2u>;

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

// Each entry of the list and each offer goes to the place that it has among them all. Returns whether any offer beat the last entry.
fn offer(entry: vec2u, length: u32, index: u32) -> bool {
    if beats_last(entry, length) {
        offers[atomicAdd(&offered, 1u)] = entry;
    }
    let count = take_count(index);
    if count == 0u {
        return false;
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
    return true;
}

// Starts the workgroup's list from its place in `best`.
fn load_best(list: u32, resumes: bool, index: u32) {
    for (var at = index; at < selection.k; at += INVOCATIONS) {
        lists[0][at] = select(vec2u(NONE), best[list * (selection.k + 1u) + at], resumes);
    }
    if index == 0u {
        atomicStore(&offered, 0u);
    }
    workgroupBarrier();
}

fn store_best(list: u32, index: u32) {
    for (var at = index; at < selection.k; at += INVOCATIONS) {
        best[list * (selection.k + 1u) + at] = lists[half][at];
    }
}

fn lower_floor(list: u32, key: u32, resumes: bool) {
    let at = list * (selection.k + 1u) + selection.k;
    best[at] = vec2u(min(key, select(NONE, best[at].x, resumes)), NONE);
}

// Whether it is true for any invocation.
fn is_any(own: bool, index: u32) -> bool {
    if own {
        atomicStore(&offered, 1u);
    }
    return take_count(index) != 0u;
}
