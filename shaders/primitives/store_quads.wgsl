// A scan's output that is padded to whole vec4s. The padding is zeros.

@group(0) @binding(3) var<storage, read_write> out: array<vec4u>;

// A compaction never has such an output.
fn store_word(at: u32, value: u32) {}

fn store_quad(at: u32, quad: vec4u, is_real: vec4<bool>) {
    out[at / 4u] = select(vec4u(), quad, is_real);
}
