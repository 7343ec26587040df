// Returns early from every kind of statement, and has barriers that depend on what was returned.

@group(0) @binding(0) var<storage, read_write> values: array<u32>;

var<workgroup> passed: array<u32, 8>;

// The first `10 * outer + inner` whose product is `wanted`, with `inner` not 2, or else 99.
fn factors(wanted: u32) -> u32 {
    for (var outer = 1u; outer < 6u; outer++) {
        for (var inner = 1u; inner < 6u; inner++) {
            switch inner {
                case 2u: {
                    continue;
                }
                default: {
                    if outer * inner == wanted {
                        return 10u * outer + inner;
                    }
                }
            }
        }
    }
    return 99u;
}

fn rounds(workgroup: u32) -> u32 {
    switch workgroup % 3u {
        case 0u: {
            return 1u;
        }
        case 1u: {
            if workgroup > 5u {
                return 2u;
            }
        }
        default: {}
    }
    return 3u;
}

// In three workgroups out of four, each value moves `rounds` places down and is replaced by its `factors`.
@compute @workgroup_size(8)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) index: u32) {
    if workgroup.x % 4u == 3u {
        return;
    }
    var value = values[8u * workgroup.x + index];
    for (var round = 0u; round < rounds(workgroup.x); round++) {
        passed[index] = value;
        workgroupBarrier();
        value = passed[(index + 1u) % 8u];
        workgroupBarrier();
    }
    if value == 0u {
        return;
    }
    values[8u * workgroup.x + index] = factors(value);
}
