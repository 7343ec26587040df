// Chooses the groups with the least minima. A workgroup has one list, and a step gives each invocation `step_rounds` keys.
//
// An invocation offers only its four least. If all four rounds of offers change the list, it looks for its next four.

const NONE = 0xffffffffu;

@group(0) @binding(1) var<storage, read> minima: array<u32>;
@group(0) @binding(6) var<storage, read_write> chosen: array<vec2u>;

// Four entries in order.
struct Least {
    keys: vec4u,
    groups: vec4u,
}

// `group` is higher than those in `old`, so it loses a tie. An entry before `first` has been offered already.
fn inserted(old: Least, key: u32, group: u32, first: vec2u) -> Least {
    let moves = (old.keys > vec4u(key)) & vec4(!precedes(vec2u(key, group), first));
    let follows = vec4(false, moves.xyz);
    return Least(
        select(old.keys, select(vec4u(key), old.keys.xxyz, follows), moves),
        select(old.groups, select(vec4u(group), old.groups.xxyz, follows), moves),
    );
}

fn four_keys(start: u32, groups: vec4u, end: u32, limit: u32) -> vec4u {
    let at = start + min(groups, vec4u(end - 1u));
    let keys = vec4u(minima[at.x], minima[at.y], minima[at.z], minima[at.w]);
    return select(vec4u(NONE), keys, (groups < vec4u(end)) & (keys < vec4u(limit)));
}

fn with_four(old: Least, keys: vec4u, groups: vec4u, first: vec2u) -> Least {
    if all(keys >= old.keys.wwww) {
        return old;
    }
    let two = inserted(inserted(old, keys.x, groups.x, first), keys.y, groups.y, first);
    return inserted(inserted(two, keys.z, groups.z, first), keys.w, groups.w, first);
}

// Of an invocation's groups from `begin` to `end`, those from `first` on whose keys are below `limit`.
fn least_of(start: u32, begin: u32, end: u32, first: vec2u, limit: u32) -> Least {
    var least = Least(vec4u(NONE), vec4u(NONE));
    for (var group = begin; group < end; group += 8u * INVOCATIONS) {
        let early = group + INVOCATIONS * vec4u(0u, 1u, 2u, 3u);
        let late = early + 4u * INVOCATIONS;
        let keys = array(four_keys(start, early, end, limit), four_keys(start, late, end, limit));
        least = with_four(with_four(least, keys[0], early, first), keys[1], late, first);
    }
    return least;
}

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let list = workgroup.x;
    let length = selection.measured_groups + 1u;
    for (var at = index; at < length; at += INVOCATIONS) {
        lists[0][at] = select(vec2u(NONE), chosen[list * length + at], steps.begin > 0u);
    }
    // A later span has higher indices, so it must do better than the k-th key so far.
    let bound = select(NONE, best[list * (selection.k + 1u) + selection.k - 1u].x, selection.resume != 0u);
    if index == 0u {
        atomicStore(&offered, 0u);
    }
    workgroupBarrier();

    let start = list / selection.lanes * selection.groups;
    let lane_begin = list % selection.lanes * selection.lane_groups;
    let lane_end = min(lane_begin + selection.lane_groups, selection.groups);
    for (var step = steps.begin; step < steps.end; step++) {
        let begin = lane_begin + step * selection.step_rounds * INVOCATIONS;
        let end = min(begin + selection.step_rounds * INVOCATIONS, lane_end);
        // So does a later step.
        let limit = min(bound, lists[half][length - 1u].x);
        var first = vec2u();
        var least: Least;
        for (var turn = 0u; turn < selection.step_rounds; turn++) {
            if turn % 4u == 0u {
                least = least_of(start, select(end, begin + index, beats_last(first, length)), end, first, limit);
            }
            first = vec2u(least.keys.x, least.groups.x);
            if !offer(first, length, index) {
                break;
            }
            first.y += 1u;
            least = Least(least.keys.yzwx, least.groups.yzwx);
        }
    }

    for (var at = index; at < length; at += INVOCATIONS) {
        chosen[list * length + at] = lists[half][at];
    }
}
