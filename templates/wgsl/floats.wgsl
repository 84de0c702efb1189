// Floats as IEEE 754 has them, on compilers that assume no NaN and rearrange arithmetic. Nothing here needs `fma` to
// round once, unless it is marked `fused`. GPUs add and multiply floats twice as fast as they mask, compare or choose,
// so the tests on hot paths do what they can by arithmetic.

//@ hidden_zero
// Zero, which the compiler cannot know.
var<private> hidden_zero: u32;

//@ opaque_f32
// x itself, rounded here and now: the compiler cannot merge the operations on either side.
fn opaque_f32(x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(x) + hidden_zero);
}

//@ opaque_f64
// x itself, hidden from the compiler. A sum would take two instructions, and two exclusive ors would undo each other.
fn opaque_f64(x: f64) -> f64 {
    return bitcast<f64>(bitcast<u64>(x) | u64(hidden_zero));
}

//@ distinct_$T for f32 f64
// x itself, hidden by another operation than an opaque x is, so that the two do not cancel.
fn distinct_$T(x: $T) -> $T {
    return bitcast<$T>(bitcast<$U>(x) $[- hidden_zero * 3u|+ u64(hidden_zero)]);
}

//@ rounded_$T for f32 f64 when as_written
// A product, rounded here and now. The compiler may fuse it with this zero, at no cost, but with nothing later.
fn rounded_$T(product: $T) -> $T {
    return product + bitcast<$T>($[0x80000000u ^ hidden_zero|0x8000000000000000lu ^ u64(hidden_zero)]);
}

//@ rounded_$T for f32 f64
fn rounded_$T(product: $T) -> $T {
    return opaque_$T(product);
}

//@ bits_$T for f32 f64 when as_written
fn bits_$T(x: $T) -> $U {
    return bitcast<$U>(x);
}

//@ bits_$T for f32 f64
// The bits of x, which the compiler cannot trace back to it. Under fast math, as in Metal, it would turn a test of them
// into a comparison of floats, and that takes NaN for any number.
fn bits_$T(x: $T) -> $U {
    return bitcast<$U>(x) ^ $[hidden_zero|u64(hidden_zero)];
}

//@ from_bits_$T for f32 f64 when as_written
fn from_bits_$T(bits: $U) -> $T {
    return bitcast<$T>(bits);
}

//@ from_bits_$T for f32 f64
// The float with these bits. A compiler that could see a NaN or an infinity among them would leave it out.
fn from_bits_$T(bits: $U) -> $T {
    return bitcast<$T>(bits ^ $[hidden_zero|u64(hidden_zero)]);
}

//@ INF_BITS_$T for f32 f64
const INF_BITS_$T = $[0x7f800000u|0x7ff0000000000000lu];

//@ inf_$T for f32 f64
// WGSL allows no infinite constant.
fn inf_$T() -> $T {
    return bitcast<$T>(INF_BITS_$T ^ $[hidden_zero|u64(hidden_zero)]);
}

//@ nan_$T for f32 f64
fn nan_$T() -> $T {
    return bitcast<$T>($[0x7fc00000u|0x7ff8000000000000lu] ^ $[hidden_zero|u64(hidden_zero)]);
}

//@ magnitude_$T for f32 f64
// The bits of |x|. They order as magnitudes do, with NaN above infinity.
fn magnitude_$T(x: $T) -> $U {
    return bits_$T(x) & $[0x7fffffffu|0x7ffffffffffffffflu];
}

//@ no_nan_$T for f32 f64
// Whether a sum of magnitudes has no NaN among its terms.
fn no_nan_$T(sum: $T) -> bool {
    return bits_$T(sum) <= INF_BITS_$T;
}

//@ is_nan_f32 when as_written
fn is_nan_f32(x: f32) -> bool {
    return !no_nan_f32(abs(x) + abs(x));
}

//@ is_nan_$T for f32 f64
fn is_nan_$T(x: $T) -> bool {
    return magnitude_$T(x) > INF_BITS_$T;
}

//@ unpack_halves when as_written
fn unpack_halves(word: u32) -> vec2<f32> {
    return unpack2x16float(word);
}

//@ unpack_halves
// The builtin may flush a subnormal float16, which is anything under 6.1e-5.
fn unpack_halves(word: u32) -> vec2<f32> {
    let halves = vec2(word & 0xffffu, word >> 16u);
    let small = bitcast<vec2<u32>>(vec2<f32>(halves & vec2(0x3ffu)) * 0x1p-24f) | ((halves >> vec2(15u)) << vec2(31u));
    return select(unpack2x16float(word), bitcast<vec2<f32>>(small), (halves & vec2(0x7c00u)) == vec2(0u));
}

//@ is_finite_f32
fn is_finite_f32(x: f32) -> bool {
    return bits_f32(x) * 2u < INF_BITS_f32 * 2u;
}

//@ is_finite_f64
fn is_finite_f64(x: f64) -> bool {
    return u32(magnitude_f64(x) >> 32u) < 0x7ff00000u;
}

//@ is_negative_$T for f32 f64
// Whether the sign bit is set.
fn is_negative_$T(x: $T) -> bool {
    return bitcast<$[i32|i64]>(bits_$T(x)) < 0;
}

//@ with_sign_$T for f32 f64
fn with_sign_$T(x: $T, negative: bool) -> $T {
    return bitcast<$T>(magnitude_$T(x) | ($U(u32(negative)) << $[31u|63u]));
}

//@ trunc_f64
// Mesa's own loses the sign of a zero, and leaves numbers over 2^24 as they are. So does its round.
fn trunc_f64(x: f64) -> f64 {
    return with_sign_f64(floor(abs(x)), is_negative_f64(x));
}

//@ round_f64
// A float64 of 2^52 or more has no fraction, so the sum rounds.
fn round_f64(x: f64) -> f64 {
    let rounded = opaque_f64(abs(x) + 0x1p52) - 0x1p52;
    return with_sign_f64(select(rounded, x, abs(x) >= 0x1p52), is_negative_f64(x));
}

//@ ordered_$T for f32 f64
fn ordered_$T(a: $T, b: $T) -> bool {
    return no_nan_$T(abs(a) + abs(b));
}

//@ eq_$T for f32 f64
fn eq_$T(a: $T, b: $T) -> bool {
    return (a == b) & ordered_$T(a, b);
}

//@ nan_or_eq_$T for f32 f64
// Whether a is NaN, or else equals b.
fn nan_or_eq_$T(a: $T, b: $T) -> bool {
    return ((a == b) & !is_nan_$T(b)) | is_nan_$T(a);
}

//@ lt_$T for f32 f64
fn lt_$T(a: $T, b: $T) -> bool {
    return (a < b) & ordered_$T(a, b);
}

//@ le_$T for f32 f64
fn le_$T(a: $T, b: $T) -> bool {
    return (a <= b) & ordered_$T(a, b);
}

//@ max_$T for f32 f64
fn max_$T(a: $T, b: $T) -> $T {
    return select(nan_$T(), max(a, b), ordered_$T(a, b));
}

//@ min_$T for f32 f64
fn min_$T(a: $T, b: $T) -> $T {
    return select(nan_$T(), min(a, b), ordered_$T(a, b));
}

//@ size4_$T for f32 f64
fn size4_$T(a: $T, b: $T, c: $T, d: $T) -> $T {
    return abs(a) + abs(b) + (abs(c) + abs(d));
}

//@ max4_$T for f32 f64
fn max4_$T(a: $T, b: $T, c: $T, d: $T) -> $T {
    return select(nan_$T(), max(max(a, b), max(c, d)), no_nan_$T(size4_$T(a, b, c, d)));
}

//@ max8_$T for f32 f64
fn max8_$T(a: $T, b: $T, c: $T, d: $T, e: $T, f: $T, g: $T, h: $T) -> $T {
    let extreme = max(max(max(a, b), max(c, d)), max(max(e, f), max(g, h)));
    return select(nan_$T(), extreme, no_nan_$T(size4_$T(a, b, c, d) + size4_$T(e, f, g, h)));
}

//@ min4_$T for f32 f64
fn min4_$T(a: $T, b: $T, c: $T, d: $T) -> $T {
    return select(nan_$T(), min(min(a, b), min(c, d)), no_nan_$T(size4_$T(a, b, c, d)));
}

//@ min8_$T for f32 f64
fn min8_$T(a: $T, b: $T, c: $T, d: $T, e: $T, f: $T, g: $T, h: $T) -> $T {
    let extreme = min(min(min(a, b), min(c, d)), min(min(e, f), min(g, h)));
    return select(nan_$T(), extreme, no_nan_$T(size4_$T(a, b, c, d) + size4_$T(e, f, g, h)));
}

//@ power_of_two_$T for f32 f64
// 2^n, where that is normal.
fn power_of_two_$T(n: i32) -> $T {
    return bitcast<$T>($U(u32(n + $[127|1023])) << $[23u|52u]);
}

//@ residual_$T for f32 f64 when fused
// c - a * b, where the two nearly cancel.
fn residual_$T(c: $T, a: $T, b: $T) -> $T {
    return fma(-a, b, c);
}

//@ residual_$T for f32 f64
// c - a * b, where the two nearly cancel. The factors are cut in halves, whose products need no rounding.
fn residual_$T(c: $T, a: $T, b: $T) -> $T {
    const HIGH = $[0xfffff000u|0xfffffffff8000000lu];
    let a_high = bitcast<$T>(bitcast<$U>(a) & HIGH);
    let b_high = bitcast<$T>(bitcast<$U>(b) & HIGH);
    let a_low = a - a_high;
    let b_low = b - b_high;
    let rough = opaque_$T(fma(-a_high, b_high, c));
    return fma(-a_low, b_low, fma(-a_low, b_high, opaque_$T(fma(-a_high, b_low, rough))));
}

//@ div_f32 when fused
// a / b by a reciprocal in two parts, which the compiler shares between divisions by b. It is so close that a
// representable quotient is exact, unless it is under 2^-100 and the low part's share is flushed. Both parts have one sign,
// so an infinite or zero a needs no test.
fn div_f32(a: f32, b: f32) -> f32 {
    let scale = range_scale_f32(b);
    let top = rounded_f32(a * scale);
    let bottom = rounded_f32(b * scale);
    let near = opaque_f32(1.0 / bottom);
    let lack = fma(-near, bottom, 1.0);
    let is_usual = is_finite_f32(lack);
    let high = from_bits_f32(bits_f32(near) - u32(is_usual & (lack < 0.0)));
    let low = high * select(1.0, max(fma(-high, bottom, 1.0), 0x1p-48), is_usual);
    return fma(top, high, rounded_f32(top * opaque_f32(low)));
}

//@ div_$T for f32 f64
// a / b by a reciprocal, which the compiler shares between divisions by b, and a correction that makes a
// representable quotient exact.
fn div_$T(a: $T, b: $T) -> $T {
    let scale = range_scale_$T(b);
    let top = rounded_$T(a * scale);
    let bottom = rounded_$T(b * scale);
    let inverse = opaque_$T(1.0 / bottom);
    let rough = opaque_$T(top * inverse);
    let corrected = fma(residual_$T(top, rough, bottom), inverse, rough);
    return select(rough, corrected, is_corrected_$T(top, corrected));
}

//@ is_corrected_$T for f32 f64 when fused
// Whether a correction by the residual of x gave a good value: one that is finite, and not a zero with a lost sign.
fn is_corrected_$T(x: $T, value: $T) -> bool {
    return bits_$T(value) * 2 - 2 < INF_BITS_$T * 2 - 2;
}

//@ is_corrected_$T for f32 f64
// Whether a correction by the residual of x gave a good value. If either is tiny, parts of that may be flushed to zero.
fn is_corrected_$T(x: $T, value: $T) -> bool {
    return (min(abs(x), abs(value)) > $[0x1p-100|0x1p-960]) & is_finite_$T(value);
}

//@ half_inverse_f32
fn half_inverse_f32(x: f32) -> f32 {
    return 0.5 / x;
}

//@ half_inverse_f64
// 0.5 / x to five digits, far quicker than a division: a guess from the bits, and two Newton steps.
fn half_inverse_f64(x: f64) -> f64 {
    let guess = bitcast<f64>(0x7fce623822fc16e6lu - bitcast<u64>(x));
    let better = guess * fma(-2.0 * x, guess, 2.0);
    return better * fma(-2.0 * x, better, 2.0);
}

//@ range_scale_$T for f32 f64
// A power of two that keeps the reciprocal of x normal, and leaves a large x above 1 and a small one below.
fn range_scale_$T(x: $T) -> $T {
    let up = select($T(1), $T($[0x1p40|0x1p400]), abs(x) < $[0x1p-40|0x1p-400]);
    return select(up, $T(0x1p-64), abs(x) > $[0x1p64|0x1p900]);
}

//@ sqrt_$T for f32 f64
// One Newton step makes a representable root exact.
fn sqrt_$T(x: $T) -> $T {
    let rough = opaque_$T(sqrt(x));
    let corrected = fma(residual_$T(x, rough, rough), half_inverse_$T(rough), rough);
    return select(rough, corrected, is_corrected_$T(x, corrected));
}

//@ exp_f32
// Good to 4 + 2|x| ulp.
fn exp_f32(x: f32) -> f32 {
    return exp2(x * 1.442695);
}

//@ rsqrt_$T for f32 f64 when as_written
fn rsqrt_$T(x: $T) -> $T {
    return inverseSqrt(x);
}

//@ nudged_f32
// Bits whose high half is the nearest bfloat16, ties to even. A computed NaN is quiet, so its high half is a NaN too.
fn nudged_f32(computed: f32) -> u32 {
    let bits = bits_f32(computed);
    return select(bits, bits + 0x8000u, ((bits & 0x17fffu) != 0u) & !is_nan_f32(computed));
}

//@ pack_computed_bfloat16
fn pack_computed_bfloat16(low: f32, high: f32) -> u32 {
    return (nudged_f32(low) >> 16u) | (nudged_f32(high) & 0xffff0000u);
}

//@ pack_bfloat16
fn pack_bfloat16(low: f32, high: f32) -> u32 {
    return bfloat16_bits_f32(low) | (bfloat16_bits_f32(high) << 16u);
}

//@ pack_float16
// pack2x16float may truncate, and need not overflow to infinity.
fn pack_float16(low: f32, high: f32) -> u32 {
    return float16_bits_f32(low) | (float16_bits_f32(high) << 16u);
}
