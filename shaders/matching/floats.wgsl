// The metrics on numbers. A score is least for the best match.
//
// The host defines `two_halves`, and only for f16 as unpack2x16float, which some drivers lack.

// Beyond every real score, as the host refuses values large enough to come near it.
const FAR = 3.0e38f;

fn add_terms(sums: Quad, a: Quad, b: Quad) -> Quad {
    if METRIC == SQUARES {
        return fma(a - b, a - b, sums);
    } else if METRIC == L1 {
        return sums + abs(a - b);
    }
    return fma(a, b, sums);
}

// What a row with this sum of squares brings to `scores_of`.
fn norm_of(squares: f32) -> f32 {
    if METRIC == SCREEN {
        // Rounding in the screen and in the exact sum together errs by less than (4d + 20) units in the last
        // place of the two norms' sum, and underflow by less than the constant.
        return squares * (1.0 - f32(16u * shape.quads + 32u) * 0x1p-23f) - 0x1p-100f;
    }
    return squares;
}

fn inverse_lengths(squares: Quad) -> Quad {
    return select(Quad(), inverseSqrt(max(squares, Quad(0x1p-120f))), squares > Quad());
}

// A screen's score still lacks the query's norm, which changes no order within a group.
fn scores_of(sums: Quad, query_norms: Quad, row_norms: Quad) -> Quad {
    if METRIC == COSINE {
        let scales = inverse_lengths(query_norms) * inverse_lengths(row_norms);
        // Against itself, a row has the same three sums, but its roots are rounded.
        let is_same = (sums == query_norms) & (sums == row_norms) & (sums > Quad());
        return select(clamp(fma(-sums, scales, Quad(1.0)), Quad(0.0), Quad(2.0)), Quad(), is_same);
    } else if METRIC == DOT {
        return -sums;
    } else if METRIC == SCREEN {
        return fma(Quad(-2.0), sums, row_norms);
    }
    return sums;
}

// The quad in one or two words, or in all four.
fn widen(words: vec4u) -> Quad {
    if STORED == F16 {
        return Quad(two_halves(words.x), two_halves(words.y));
    } else if STORED == U8 {
        return Quad((words.xxxx >> vec4u(0u, 8u, 16u, 24u)) & vec4u(255u));
    }
    return bitcast<Quad>(words);
}
