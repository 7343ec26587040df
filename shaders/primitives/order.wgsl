// Keys that sort as the values do. Both zeros have the same key, and so have all NaNs. They are made from the bits,
// as Metal's fast math may assume that there are no NaNs.
//
// The host defines FLOAT. `shape.flip` turns the sign bit of an i32, and every bit for a descending order.

fn keys_of(bits: vec4u) -> vec4u {
    if !FLOAT {
        return bits ^ vec4u(shape.flip);
    }
    let size = bits & vec4u(0x7fffffffu);
    let keys = select(0x80000000u + size, 0x80000000u - size, bits != size) ^ vec4u(shape.flip);
    return select(keys, vec4u(shape.nan_key), size > vec4u(0x7f800000u));
}

fn key_of(bits: u32) -> u32 {
    return keys_of(vec4u(bits)).x;
}
