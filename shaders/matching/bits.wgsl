// The Hamming metrics, with the functions that floats.wgsl describes.

const FAR = 0xffffffffu;

fn add_terms(sums: Quad, a: Quad, b: Quad) -> Quad {
    var differences = a ^ b;
    if METRIC == HAMMING2 {
        differences = (differences | (differences >> Quad(1u))) & Quad(0x55555555u);
    }
    return sums + countOneBits(differences);
}

fn norm_of(squares: u32) -> u32 {
    return squares;
}

fn scores_of(sums: Quad, query_norms: Quad, row_norms: Quad) -> Quad {
    return sums;
}

fn widen(words: vec4u) -> Quad {
    return words;
}
