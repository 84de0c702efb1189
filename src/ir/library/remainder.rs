//! NumPy's `//` and `%` of floats. The quotient comes from the exact remainder, so that the two agree.

use super::exact::{Whole, normalised, residual};
use super::number::{Arithmetic, Flag, Real, Word, by_width, two_to};

/// `x // y` and `x % y`.
#[derive(Clone, Copy)]
pub struct Division<A: Arithmetic> {
    pub floor: Real<A>,
    pub modulo: Real<A>,
}

/// Whether [`Division::short`] would round its quotient or leave the range, or an operand is not finite.
#[inline(always)]
pub fn is_long<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Flag<A> {
    let (reach, divisor) = (by_width::<A, _>(60, 900), y.abs());
    let moderate = divisor.gt(two_to(-reach)) & divisor.lt(two_to(reach));
    !(moderate & x.abs().lt(divisor * two_to(A::FRACTION as i32 - 3)))
}

impl<A: Arithmetic> Division<A> {
    /// The remainder from the nearest quotient is exact, as it is smaller than the divisor.
    #[inline(always)]
    pub fn short(x: Real<A>, y: Real<A>) -> Self {
        let (top, bottom) = (x.abs(), y.abs());
        let nearest = top.lt(bottom).select(0.0, Whole::nearest(top.quick_div(bottom)).float()).named("nearest");
        let rest = residual(top, nearest, bottom).opaque().named("signed_rest");
        let over = rest.lt(0.0);
        let (quotient, rest) = (over.select(nearest - 1.0, nearest), over.select(rest + bottom, rest).named("rest"));
        let away = (x.has_sign_bit() ^ y.has_sign_bit()) & rest.gt(0.0);
        Division::signed(x, y, away.select(quotient + 1.0, quotient), away.select(bottom - rest, rest))
    }

    /// In whole significands, the remainder is `top * 2^gap mod bottom`. That power comes by squaring, in as many steps as
    /// the gap has bits.
    #[inline(always)]
    pub fn long(x: Real<A>, y: Real<A>) -> Self {
        let ((top, top_exponent), (bottom, exponent)) = (significand(x), significand(y));
        let inverse = Real::from(1.0).quick_div(bottom.signed_to_float()).named("inverse");
        let steps = by_width::<A, _>(9, 12);
        let [power, _] = A::repeat(
            steps,
            ["power", "gap"],
            [1.into(), (top_exponent - exponent) << (A::BITS - steps)],
            #[inline(always)]
            |[power, gap]| [product_modulo(power, power.shl_by(gap >> (A::BITS - 1)), bottom, inverse), gap << 1],
        );
        let rest = product_modulo(power, top, bottom, inverse).named("signed_rest");
        let rest = rest.signed_lt(0).select_word(rest + bottom, rest).named("rest");

        // Rounding down moves away from zero where the signs differ, unless nothing is left.
        let smaller = x.magnitude().lt(y.magnitude());
        let away = (x.has_sign_bit() ^ y.has_sign_bit()) & !smaller.select_word(x.magnitude(), rest).eq(0);
        let quotient = (x.abs() / y.abs() - rest.signed_to_float() * inverse).round();
        let quotient = smaller.select(0.0, quotient.abs()).named("quotient");
        let left = away.select_word(bottom - rest, rest).signed_to_float() * two_to(-(A::FRACTION as i32));
        let left = smaller.select(away.select(y.abs() - x.abs(), x.abs()), Whole::of(exponent).scale(left.opaque()));
        // A zero divisor leaves no remainder, but has a quotient.
        let (defined, by_zero) = (x.is_finite() & !y.is_nan(), y.magnitude().eq(0));
        let floor = (defined | by_zero).select(away.select(quotient + 1.0, quotient), f64::NAN);
        Division::signed(x, y, floor, (defined & !by_zero).select(left.named("left"), f64::NAN))
    }

    /// Given the magnitudes of the two results.
    #[inline(always)]
    fn signed(x: Real<A>, y: Real<A>, floor: Real<A>, modulo: Real<A>) -> Self {
        Division { floor: floor.times_sign(x.bits() ^ y.bits()), modulo: modulo.abs().times_sign(y.bits()) }
    }
}

/// The digits of `|x|` as a whole number with its leading bit, and the power of two of that bit.
#[inline(always)]
fn significand<A: Arithmetic>(x: Real<A>) -> (Word<A>, Word<A>) {
    let ((normal, raised), unit) = (normalised(x.abs()), 1 << A::FRACTION);
    (
        ((normal.bits() & (unit - 1)) | unit).named("digits"),
        ((normal.bits() >> A::FRACTION) - raised - A::BIAS).named("exponent"),
    )
}

/// `a * b` less the multiple of `modulus` that leaves about the least, for signed numbers of about its size.
///
/// Floats estimate the quotient. The products wrap, but their difference is small and so exact.
#[inline(always)]
fn product_modulo<A: Arithmetic>(a: Word<A>, b: Word<A>, modulus: Word<A>, inverse: Real<A>) -> Word<A> {
    let sixteenths = Whole::nearest_product(a.signed_to_float() * b.signed_to_float(), inverse * 0.0625);
    let rough = (a * b - (sixteenths.integer() << 4) * modulus).named("rough");
    rough - Whole::nearest_product(rough.signed_to_float(), inverse).integer() * modulus
}
