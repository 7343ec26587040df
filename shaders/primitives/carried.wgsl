// The total before a tile, which earlier passes have found.

@group(0) @binding(4) var<storage, read> carries: array<u32>;

fn claim_tile(workgroup: u32, index: u32) -> u32 {
    return workgroup;
}

fn announce(tile: u32, share: u32, index: u32) {}

fn total_before(tile: u32, index: u32) -> Total {
    var total = Total();
    if tile >= shape.is_first {
        let at = shape.carry_start + 2u * (tile - shape.is_first);
        total = Total(carries[at], carries[at + 1u]);
    }
    return total;
}
