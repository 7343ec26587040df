// A subgroup's shuffle, for a device that has none, or whose subgroups may be narrower than the lanes.

var<workgroup> exchanged: array<f32, INVOCATIONS>;

fn from_partner(value: f32, index: u32, gap: u32) -> f32 {
    workgroupBarrier();
    exchanged[index] = value;
    workgroupBarrier();
    return exchanged[index ^ gap];
}
