// 64-bit integers as vec2<u32>, low word first, for a device without them.

//@ add_u64 when pairs
fn add_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    let low = a.x + b.x;
    return vec2(low, a.y + b.y + u32(low < a.x));
}

//@ sub_u64 when pairs
fn sub_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

//@ neg_u64 when pairs
fn neg_u64(a: vec2<u32>) -> vec2<u32> {
    return sub_u64(vec2(0u), a);
}

//@ mul_u64 when pairs
fn mul_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return vec2(a.x * b.x, mul_high_u32(a.x, b.x) + a.x * b.y + a.y * b.x);
}

//@ is_negative_i64 when pairs
fn is_negative_i64(a: vec2<u32>) -> bool {
    return a.y >= 0x80000000u;
}

//@ abs_i64 when pairs
fn abs_i64(a: vec2<u32>) -> vec2<u32> {
    return select(a, neg_u64(a), is_negative_i64(a));
}

//@ lt_u64 when pairs
fn lt_u64(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

//@ lt_i64 when pairs
fn lt_i64(a: vec2<u32>, b: vec2<u32>) -> bool {
    return select(i32(a.y) < i32(b.y), a.x < b.x, a.y == b.y);
}

//@ min_$T for i64 u64 when pairs
fn min_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(b, a, lt_$T(a, b));
}

//@ max_$T for i64 u64 when pairs
fn max_$T(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    return select(a, b, lt_$T(a, b));
}

//@ shl_u64 when pairs
fn shl_u64(a: vec2<u32>, count: u32) -> vec2<u32> {
    let bits = count & 31u;
    let low = a.x << bits;
    return select(vec2(0u, low), vec2(low, (a.y << bits) | ((a.x >> 1u) >> (31u - bits))), count < 32u);
}

//@ shr_u64 when pairs
fn shr_u64(a: vec2<u32>, count: u32) -> vec2<u32> {
    let high = a.y >> (count & 31u);
    return select(vec2(high, 0u), vec2(funnel_u32(a.x, a.y, count & 31u), high), count < 32u);
}

//@ shr_i64 when pairs
fn shr_i64(a: vec2<u32>, count: u32) -> vec2<u32> {
    let signs = vec2(u32(i32(a.y) >> 31u));
    return shr_u64(a ^ signs, count) ^ signs;
}

//@ div_u64 when pairs
fn div_u64(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> {
    if (lt_u64(a, b)) {
        return vec2(0u);
    }
    if (a.y == 0u) {
        return vec2(a.x / b.x, 0u);
    }
    // Long division, from the first bit that the quotient can have.
    let gap = select(countLeadingZeros(b.y), 32u + countLeadingZeros(b.x), b.y == 0u) - countLeadingZeros(a.y);
    var divisor = shl_u64(b, gap);
    var rest = a;
    var quotient = vec2(0u);
    for (var bit = 0u; bit <= gap; bit++) {
        let fits = !lt_u64(rest, divisor);
        rest = select(rest, sub_u64(rest, divisor), fits);
        quotient = shl_u64(quotient, 1u) | vec2(u32(fits), 0u);
        divisor = shr_u64(divisor, 1u);
    }
    return quotient;
}

//@ $T_from_i32 for i64 u64 when pairs
fn $T_from_i32(a: i32) -> vec2<u32> {
    return vec2(u32(a), u32(a >> 31u));
}

//@ f32_from_u64 when pairs
// The bits under the top 32 only break ties, so that it rounds once.
fn f32_from_u64(a: vec2<u32>) -> f32 {
    let zeros = countLeadingZeros(a.y);
    let top = shl_u64(a, zeros);
    return f32(top.y | u32(top.x != 0u)) * power_of_two_f32(32 - i32(zeros));
}

//@ f32_from_i64 when pairs
fn f32_from_i64(a: vec2<u32>) -> f32 {
    let size = f32_from_u64(abs_i64(a));
    return select(size, -size, is_negative_i64(a));
}

//@ u64_from_f32 when pairs
fn u64_from_f32(x: f32) -> vec2<u32> {
    if (!lt_f32(0.0, x)) {
        return vec2(0u);
    }
    let high = floor(x * 0x1p-32);
    return select(vec2(u32(x - high * 0x1p32), u32(high)), vec2(~0u), x >= 0x1p64);
}

//@ i64_from_f32 when pairs
fn i64_from_f32(x: f32) -> vec2<u32> {
    let size = u64_from_f32(abs(x));
    let negative = is_negative_f32(x);
    let extreme = select(vec2(~0u, 0x7fffffffu), vec2(0u, 0x80000000u), negative);
    return select(select(size, neg_u64(size), negative), extreme, is_negative_i64(size));
}
