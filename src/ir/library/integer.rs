//! Division and powers of integers, and the bits of half floats.

use super::number::{Arithmetic, Flag, Real, Word, two_to};

/// How an integer's top bit is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// The high word of the whole product, from the products of halves.
#[inline(always)]
pub fn mul_high<A: Arithmetic>(a: Word<A>, b: Word<A>) -> Word<A> {
    let (half, mask) = (A::BITS / 2, (1 << (A::BITS / 2)) - 1);
    let first = ((a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half)).named("first");
    let second = ((a & mask) * (b >> half) + (first & mask)).named("second");
    (a >> half) * (b >> half) + (first >> half) + (second >> half)
}

/// All ones if `x` is negative, and else zero.
#[inline(always)]
fn sign_mask<A: Arithmetic>(sign: Sign, x: Word<A>) -> Word<A> {
    if sign == Sign::Signed { x.signed_shr(A::BITS - 1) } else { 0.into() }
}

/// `|y|`, or 1 in place of 0.
#[inline(always)]
fn divisor<A: Arithmetic>(sign: Sign, y: Word<A>) -> Word<A> {
    let flip = sign_mask(sign, y);
    y.eq(0).select_word(1, (y ^ flip) - flip).named("divisor")
}

#[inline(always)]
pub fn reciprocal<A: Arithmetic>(sign: Sign, y: Word<A>) -> Word<A> {
    u64::MAX / divisor(sign, y)
}

/// NumPy's `x // y` and `x % y`, which are both 0 for a zero divisor.
///
/// The floor of a negative quotient is the complement of the quotient of the dividend's complement.
#[inline(always)]
pub fn divide<A: Arithmetic>(sign: Sign, x: Word<A>, y: Word<A>) -> (Word<A>, Word<A>) {
    // Both change sign if `y` is negative.
    let flip = sign_mask(sign, y).named("flip");
    let moved = (x ^ flip) - flip;
    let negative = sign_mask(sign, moved & (x ^ flip)).named("negative");
    let quotient = (((moved ^ negative) / divisor(sign, y)) ^ negative).named("quotient");
    (y.eq(0).select_word(0, quotient), y.eq(0).select_word(0, x - quotient * y))
}

#[inline(always)]
pub fn is_not_positive<A: Arithmetic>(sign: Sign, y: Word<A>) -> Flag<A> {
    if sign == Sign::Signed { y.signed_lt(1) } else { y.eq(0) }
}

/// The same for a positive `y`. The product with its [`reciprocal`] is at most 1 short of the quotient (Barrett).
#[inline(always)]
pub fn divide_by<A: Arithmetic>(sign: Sign, x: Word<A>, y: Word<A>, reciprocal: Word<A>) -> (Word<A>, Word<A>) {
    let negative = sign_mask(sign, x).named("negative");
    let rough = (x ^ negative).named("dividend").mul_high(reciprocal).named("rough");
    let rest = ((x ^ negative) - rough * y).named("rest");
    let (quotient, rest) = (rest.lt(y).select_word(rough, rough + 1), rest.lt(y).select_word(rest, rest - y));
    (quotient ^ negative, (rest ^ negative) + (y & negative))
}

/// An exponent with more bits than this overflows for every base but 0, 1 and -1.
const SHORT_EXPONENT: u32 = 7;

#[inline(always)]
pub fn is_long_exponent<A: Arithmetic>(y: Word<A>) -> Flag<A> {
    !(y >> SHORT_EXPONENT).eq(0)
}

/// `x` to the power of the lowest `count` bits of `y`, by squaring.
#[inline(always)]
fn power_by_low_bits<A: Arithmetic>(x: Word<A>, y: Word<A>, count: u32) -> Word<A> {
    let [power, ..] = A::repeat(
        count,
        ["power", "square", "bits"],
        [1.into(), x, y],
        #[inline(always)]
        |[power, square, bits]| [bits.has_bit(0).select_word(power * square, power), square * square, bits >> 1],
    );
    power
}

#[inline(always)]
pub fn short_pow<A: Arithmetic>(x: Word<A>, y: Word<A>) -> Word<A> {
    power_by_low_bits(x, y, SHORT_EXPONENT)
}

/// A negative exponent gives the truncated result.
#[inline(always)]
pub fn long_pow<A: Arithmetic>(sign: Sign, x: Word<A>, y: Word<A>) -> Word<A> {
    let power = power_by_low_bits(x, y, A::BITS);
    (sign_mask(sign, y).eq(0) | (x + 1).lt(3) & !x.eq(0)).select_word(power, 0)
}

/// `bits` without its lowest `count`, rounded to nearest, ties to even.
#[inline(always)]
fn round_off<A: Arithmetic>(bits: Word<A>, count: u32) -> Word<A> {
    (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count
}

/// The `float16` nearest to a `float32`.
#[inline(always)]
pub fn float16_bits<A: Arithmetic>(x: Real<A>) -> Word<A> {
    let size = x.magnitude().named("size");
    // Beside one half, a float32's last place is that of a subnormal float16, so the addition rounds.
    let subnormal = ((x.abs() + 0.5).bits() - Real::from(0.5).bits()).named("subnormal");
    let normal = (round_off(size, 13) - (112 << 10)).named("normal");
    let finite = size
        .signed_lt(Real::from(two_to(-14)).bits())
        .select_word(subnormal, normal.lt(0x7c00).select_word(normal, 0x7c00));
    x.is_nan().select_word(0x7e00, finite) | ((x.bits() >> 16) & 0x8000)
}

/// The `bfloat16` nearest to a `float32`.
#[inline(always)]
pub fn bfloat16_bits<A: Arithmetic>(x: Real<A>) -> Word<A> {
    x.is_nan().select_word(0x7fc0, round_off(x.bits(), 16))
}
