// Turns the totals of a scan's tiles into running totals. There is one workgroup, and a step takes EACH totals for each of its
// invocations. `running` carries the total so far from one step to the next, and from one binding's worth to the next.

const INVOCATIONS = 256u;
const EACH = 32u;

struct Shape {
    len: u32,
    // 1 if these are the first totals.
    is_first: u32,
    zero: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> totals: array<Total>;
@group(0) @binding(2) var<storage, read_write> carries: array<Total>;
@group(0) @binding(3) var<storage, read_write> running: Total;

var<workgroup> scanned: array<Total, INVOCATIONS>;

@compute @workgroup_size(INVOCATIONS)
fn main(@builtin(local_invocation_index) index: u32) {
    var before = select(running, Total(), shape.is_first != 0u && steps.begin == 0u);
    for (var step = steps.begin; step < steps.end; step++) {
        let first = (step * INVOCATIONS + index) * EACH;
        var own: array<Total, EACH>;
        var sum = Total();
        unrolled (j < EACH) {
            sum = add_totals(sum, select(Total(), totals[min(first + j, shape.len - 1u)], first + j < shape.len));
            own[j] = sum;
        }
        for (var gap = 1u; gap < INVOCATIONS; gap *= 2u) {
            scanned[index] = sum;
            workgroupBarrier();
            if index >= gap {
                sum = add_totals(scanned[index - gap], sum);
            }
            workgroupBarrier();
        }
        scanned[index] = sum;
        workgroupBarrier();
        let start = add_totals(before, select(Total(), scanned[max(index, 1u) - 1u], index > 0u));
        unrolled (j < EACH) {
            if first + j < shape.len {
                carries[first + j] = add_totals(start, own[j]);
            }
        }
        before = add_totals(before, scanned[INVOCATIONS - 1u]);
        workgroupBarrier();
    }
    storageBarrier();
    if index == 0u {
        running = before;
    }
}
