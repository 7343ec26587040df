// Shared by the two kernels of a pass of the radix sort. The keys are cut into tiles, and `shape.tiles` of those are a partition.
//
// The first kernel counts each partition's digits, and notes for each tile how many the partition has before it. A scan of the
// partitions' counts, digit after digit, then tells where each tile's keys with each digit start. The second kernel moves them there.
//
// The host defines INVOCATIONS, which divides DIGITS, and ITEMS.

const DIGITS = 256u;
const TILE = INVOCATIONS * ITEMS;

struct Shape {
    // The keys in this binding, the index of the first among them all, and its partition.
    len: u32,
    first_index: u32,
    first_partition: u32,
    partitions: u32,
    tiles: u32,
    shift: u32,
    // The places that the outputs hold.
    first_place: u32,
    places: u32,
    // 1 if the values are the keys' indices, and 1 if the keys are written.
    makes_indices: u32,
    writes_keys: u32,
    flip: u32,
    nan_key: u32,
}

@group(0) @binding(0) var<uniform> shape: Shape;
@group(0) @binding(1) var<storage, read> keys: array<u32>;

fn digit_of(bits: u32) -> u32 {
    return (key_of(bits) >> shape.shift) % DIGITS;
}

// Where a digit's count is for one of this binding's partitions, and where its count before one of its tiles is.
fn count_place(digit: u32, own_partition: u32) -> u32 {
    return digit * shape.partitions + shape.first_partition + own_partition;
}

fn earlier_place(digit: u32, tile: u32) -> u32 {
    return tile * DIGITS + digit;
}
