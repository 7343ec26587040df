enable f16;
enable wgpu_cooperative_matrix;

// Shared by the kernels that use cooperative matrices. Operands are packed beforehand into words of eight f16.
//
// The host defines F, the side of a fragment; LANES, the size of a subgroup; the fragments' types FragmentA,
// FragmentB and Sums; and Cell, the type that they are loaded from, with CELLS in a word and `cell_of`. Likewise
// Sums are stored to `spill`, an array of Spilt with SPILT in a vec4f, which `spilt_quad` reads and `set_spilt_quad` writes.
//
// Fragments need addresses that are multiples of 16 bytes, and NVIDIA's driver packs workgroup variables without regard
// to that. So the size of every one must be such a multiple, or the answers are silently wrong.

// The words in one line of a fragment.
const WIDTH = F / 8u;

// The nearest values with 11 significant bits. A cast would not do: compilers fold it away, and may truncate.
fn rounded(values: vec4f) -> vec4f {
    let bits = bitcast<vec4u>(values);
    let nearest = (bits + 0xfffu + ((bits >> vec4u(13u)) & vec4u(1u))) & vec4u(0xffffe000u);
    return bitcast<vec4f>(nearest);
}

fn word_of(first: vec4f, second: vec4f) -> vec4u {
    return vec4u(pack2x16float(first.xy), pack2x16float(first.zw), pack2x16float(second.xy), pack2x16float(second.zw));
}

fn four_halves(words: vec2u) -> vec4<f16> {
    return vec4<f16>(vec4f(unpack2x16float(words.x), unpack2x16float(words.y)));
}

// 2 to the power of these, less 127.
fn powers_of_two(exponents: vec4u) -> vec4f {
    return bitcast<vec4f>(exponents << vec4u(23u));
}
