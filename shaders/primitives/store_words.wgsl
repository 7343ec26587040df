// A scan's output, written a word at a time.

@group(0) @binding(3) var<storage, read_write> out: array<u32>;

fn store_word(at: u32, value: u32) {
    out[at] = value;
}

fn store_quad(at: u32, quad: vec4u, is_real: vec4<bool>) {
    for (var c = 0u; c < 4u; c++) {
        if is_real[c] {
            out[at + c] = quad[c];
        }
    }
}
