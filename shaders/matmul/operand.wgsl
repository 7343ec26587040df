// Loads 4 x 4 blocks of one operand: four lines (rows of A, or columns of B) at four k. The host includes
// this once for each operand, with its name in place of OPERAND.
//
// The host defines OPERAND_BINDING, OPERAND_lines(), and how the operand lies. If OPERAND_ALONG_K or
// OPERAND_ALONG_LINES, that direction has stride 1, every line in it starts at a multiple of 4, the binding
// is padded to one, and OPERAND_load gives the four values from a place. Otherwise the strides are anything,
// and it gives one, four times.

@group(0) @binding(OPERAND_BINDING) var<storage, read> OPERAND: array<OPERAND_word>;

// The four values at `start + along`, from four places or from one vec4.
fn OPERAND_gather(start: u32, along: vec4u) -> vec4f {
    if OPERAND_ALONG_K || OPERAND_ALONG_LINES {
        return OPERAND_load(start + along.x);
    }
    let at = start + along;
    return vec4f(OPERAND_load(at.x).x, OPERAND_load(at.y).x, OPERAND_load(at.z).x, OPERAND_load(at.w).x);
}

// A block as it lies in memory. Past an edge it repeats values from inside, so no load is out of bounds.
fn OPERAND_fetch(line: u32, k: u32) -> mat4x4f {
    let lines = min(line + vec4u(0u, 1u, 2u, 3u), vec4u(OPERAND_lines() - 1u));
    let ks = min(k + vec4u(0u, 1u, 2u, 3u), vec4u(shape.k - 1u));
    var across = ks * shape.OPERAND_k_stride;
    var along = lines * shape.OPERAND_line_stride;
    if OPERAND_ALONG_K {
        across = lines * shape.OPERAND_line_stride;
        along = ks;
    } else if OPERAND_ALONG_LINES {
        along = lines;
    }
    let starts = shape.OPERAND_offset + across;
    return mat4x4f(
        OPERAND_gather(starts.x, along),
        OPERAND_gather(starts.y, along),
        OPERAND_gather(starts.z, along),
        OPERAND_gather(starts.w, along),
    );
}

// A fetched block with one k in each vector. Past the end of K it is zero in both operands, so that a NaN
// in the padding reaches nothing. Lines past the edge feed only results that are never stored.
fn OPERAND_arrange(fetched: mat4x4f, k: u32) -> mat4x4f {
    var block = fetched;
    if OPERAND_ALONG_K {
        block = transpose(fetched);
    }
    if k + 4u > shape.k {
        let zero = vec4f();
        block = mat4x4f(
            select(zero, block[0], k < shape.k),
            select(zero, block[1], k + 1u < shape.k),
            select(zero, block[2], k + 2u < shape.k),
            zero,
        );
    }
    return block;
}

fn OPERAND_block(line: u32, k: u32) -> mat4x4f {
    return OPERAND_arrange(OPERAND_fetch(line, k), k);
}

// Four lines at one k, from an operand that is bound as scalars.
fn OPERAND_quad(line: u32, k: u32) -> vec4f {
    let lines = min(line + vec4u(0u, 1u, 2u, 3u), vec4u(OPERAND_lines() - 1u));
    return OPERAND_gather(shape.OPERAND_offset + k * shape.OPERAND_k_stride, lines * shape.OPERAND_line_stride);
}

fn OPERAND_value(line: u32, k: u32) -> f32 {
    let at = shape.OPERAND_offset + line * shape.OPERAND_line_stride + k * shape.OPERAND_k_stride;
    let four = OPERAND_load(at);
    let two = select(four.xy, four.zw, at % 4u >= 2u);
    return select(two.x, two.y, at % 2u == 1u);
}

// One line at four k, from a multiple of 4. Past the end of K it is zero.
fn OPERAND_values(line: u32, k: u32) -> vec4f {
    let ks = k + vec4u(0u, 1u, 2u, 3u);
    let own = min(ks, vec4u(shape.k - 1u));
    var values: vec4f;
    if OPERAND_ALONG_K {
        values = OPERAND_load(shape.OPERAND_offset + line * shape.OPERAND_line_stride + own.x);
    } else {
        values = vec4f(OPERAND_value(line, own.x), OPERAND_value(line, own.y), OPERAND_value(line, own.z), OPERAND_value(line, own.w));
    }
    return select(vec4f(), values, ks == own);
}
