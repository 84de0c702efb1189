// Helpers for the integers that WGSL has.

//@ funnel_u32
// The low word of (high, low) >> count.
fn funnel_u32(low: u32, high: u32, count: u32) -> u32 {
    return (low >> count) | ((high << 1u) << (31u - count));
}

//@ opaque_$T for i64 u64
// x itself, which the compiler cannot know. The zero fills both words, so that it is no widened integer.
fn opaque_$T(x: $T) -> $T {
    return x ^ ($T(hidden_zero) | ($T(hidden_zero) << 32u));
}

//@ shuffle_$T for i64 u64 f64
// Not every device can shuffle 64 bits at once.
fn shuffle_$T(value: $T, mask: u32) -> $T {
    let bits = bitcast<u64>(value);
    let theirs = subgroupShuffleXor(vec2(u32(bits), u32(bits >> 32u)), mask);
    return bitcast<$T>(u64(theirs.x) | (u64(theirs.y) << 32u));
}
