// Linked into a kernel whose large arrays are moved to arrays of words. A scalar takes one word there, or two if it has 64 bits,
// with no padding.
//
// The host moves the bindings to free numbers.

// The contents of the kernel's constant arrays.
@group(0) @binding(0) var<storage, read> tables: array<u32>;
// A frame for each invocation of a dispatch, which holds its variables. The host may make this one private frame.
@group(0) @binding(1) var<storage, read_write> frames: array<u32>;
// Where this invocation's frame starts.
var<private> frame: u32;

fn clear_four(at: u32) {
    frames[at] = 0u;
    frames[at + 1u] = 0u;
    frames[at + 2u] = 0u;
    frames[at + 3u] = 0u;
}

// It takes 16 words a turn, as old lavapipe caps the turns that an invocation may take.
fn clear(start: u32, count: u32) {
    var at = start;
    for (; at + 16u <= start + count; at += 16u) {
        clear_four(at);
        clear_four(at + 4u);
        clear_four(at + 8u);
        clear_four(at + 12u);
    }
    for (; at < start + count; at++) {
        frames[at] = 0u;
    }
}

fn copy_table(start: u32, count: u32, source: u32) {
    for (var at = 0u; at < count; at++) {
        frames[start + at] = tables[source + at];
    }
}

fn copy_variable(start: u32, count: u32, source: u32) {
    for (var at = 0u; at < count; at++) {
        frames[start + at] = frames[source + at];
    }
}
