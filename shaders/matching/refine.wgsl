// Measures the rows of the chosen groups, least first, into the running best. A workgroup has one list. It stops at the first
// group that cannot hold a better row, so the spare groups that a screen passes on cost little.

@group(0) @binding(6) var<storage, read> chosen: array<vec2u>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    let list = workgroup.x;
    let in_chosen = list * (selection.measured_groups + 1u);
    let resumes = steps.begin > 0u || selection.resume != 0u;
    load_best(list, resumes, index);
    let end = min(steps.end * selection.step_rounds, selection.rounds);
    for (var round = steps.begin * selection.step_rounds; round < end; round++) {
        let at = (round * INVOCATIONS + index) / GROUP;
        let group = chosen[in_chosen + min(at, selection.measured_groups)];
        let is_wanted = at < selection.measured_groups && beats_last(vec2u(group.x, 0u), selection.k);
        if !is_any(is_wanted, index) {
            break;
        }
        let row = group.y * GROUP + index % GROUP;
        let key = key_of_pair(Pair(list / selection.lanes, row, is_wanted, index));
        offer(vec2u(key, selection.span_start + row), selection.k, index);
    }
    store_best(list, index);
    if index == 0u && steps.begin == 0u {
        lower_floor(list, chosen[in_chosen + selection.measured_groups].x, resumes);
    }
}
