//! Exponentials, and the functions that are made of one. Each takes a power of two out of its argument (Cody and Waite).

use std::f64::consts::{LN_2, LOG2_E};

use super::exact::{Long, Whole};
use super::logarithm::near_log1p;
use super::number::{Arithmetic, Real, by_width, two_to};
use super::polynomials::{EXP_TAIL, EXP2_SLOPE, SINH_TAIL, TANH_TAIL};

/// `log(2)`, with a high part that is short enough to multiply any exponent exactly.
#[inline(always)]
pub fn ln_2<A: Arithmetic>() -> Long<A> {
    let (high, low) =
        by_width::<A, _>((45426.0 / 65536.0, 1.428_606_8e-6), (0.693_147_180_559_663, 2.823_529_056_303_157_7e-13));
    Long { high: high.into(), low: low.into() }
}

/// Past this power of two, in either direction, every result is zero or infinite.
#[inline(always)]
fn reach<A: Arithmetic>() -> f64 {
    (A::BIAS + u64::from(A::FRACTION) + 4) as f64
}

/// `x`, or the nearest number that has the same exponential and is small enough for [`Whole::scale`].
#[inline(always)]
pub fn within_reach<A: Arithmetic>(x: Real<A>) -> Real<A> {
    x.within(reach::<A>() * LN_2).named("held")
}

/// `p` and `n` such that `e^(x + rest) = (1 + p) 2^n`, for an `x` within reach and a far smaller `rest`.
#[inline(always)]
pub fn exp_parts<A: Arithmetic>(x: Real<A>, rest: Option<Real<A>>) -> (Real<A>, Whole<A>) {
    let (whole, ln_2) = (Whole::nearest_product(x, LOG2_E), ln_2::<A>());
    let n = whole.float().named("n");
    let high = n.mul_add(-ln_2.high, x).opaque().named("high");
    let low = match rest {
        Some(rest) => n.mul_add(-ln_2.low, rest),
        None => n * -ln_2.low,
    };
    let r = (high + low.named("low")).named("r");
    ((high + (r * r).mul_add(r.polynomial(&EXP_TAIL), low).opaque()).opaque().named("excess"), whole)
}

/// `e^x / 2^n` and `n`, for an `x` within reach. It is a little quicker and rougher than [`exp_parts`].
#[inline(always)]
fn exp_unscaled<A: Arithmetic>(x: Real<A>) -> (Real<A>, Whole<A>) {
    let (whole, ln_2) = (Whole::nearest_product(x, LOG2_E), ln_2::<A>());
    let n = whole.float().named("n");
    let r = n.mul_add(-ln_2.low, n.mul_add(-ln_2.high, x).opaque()).named("r");
    (r.polynomial(&EXP_TAIL).mul_add(r, 1.0).mul_add(r, 1.0).named("power"), whole)
}

#[inline(always)]
pub fn exp<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (power, n) = exp_unscaled(within_reach(x));
    n.scale(power)
}

/// Two to a power of at most a half.
#[inline(always)]
fn near_exp2<A: Arithmetic>(r: Real<A>) -> Real<A> {
    r.polynomial(&EXP2_SLOPE).mul_add(r.named("r"), 1.0).named("power")
}

#[inline(always)]
pub fn exp2<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let x = x.within(reach::<A>()).named("held");
    let n = Whole::nearest(x);
    n.scale(near_exp2(x - n.float()))
}

/// Takes one factor for the power of two. Above the range, the polynomial grows until the product overflows.
#[inline(always)]
pub fn exp2_flush<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (bias, rounder) = (A::BIAS as f64, Real::<A>::ROUNDER + A::BIAS as f64);
    let x = x.at_least(-bias).named("held");
    let biased = (x.at_most(bias) + rounder).opaque().named("biased");
    near_exp2(x - (biased - rounder).opaque()) * (biased.bits() << A::FRACTION).as_float()
}

#[inline(always)]
pub fn expm1<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (excess, n) = exp_parts(x.at_most(by_width::<A, _>(89.0, 710.0)).at_least(-40.0).named("held"), None);
    // `2^n` itself may overflow where the result does not.
    let half = n.scale_normal(0.5.into()).named("half_power");
    let result = half.mul_add(excess, (half - 0.5).opaque()).opaque() * 2.0;
    x.abs().lt(two_to(-60)).select(x, result)
}

/// `e^|x| / 2` and `e^-|x| / 2`. The second is only good enough to add to the first.
#[inline(always)]
fn rising_and_falling<A: Arithmetic>(x: Real<A>) -> (Real<A>, Real<A>) {
    let (power, n) = exp_unscaled(x.abs().at_most(reach::<A>() * LN_2).named("held"));
    let rising = n.scale((power * 0.5).opaque()).opaque().named("rising");
    (rising, Real::from(0.25).quick_div(rising.at_most(two_to(60))).named("falling"))
}

#[inline(always)]
pub fn sinh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (size, (rising, falling)) = (x.abs(), rising_and_falling(x));
    size.lt(1.0).select(size.odd_series(&SINH_TAIL), rising - falling).times_sign(x.bits())
}

#[inline(always)]
pub fn cosh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (rising, falling) = rising_and_falling(x);
    (rising + falling).at_least(1.0)
}

#[inline(always)]
pub fn tanh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let size = x.abs();
    let held = by_width::<A, _>(size, size.at_most(20.0));
    let grown = (held * (2.0 * LOG2_E)).quick_exp2().named("grown");
    let far = Real::from(1.0).quick_div(grown + 1.0).mul_add(-2.0, 1.0).named("far_out");
    size.lt(0.6).select(size.odd_series(&TANH_TAIL).named("near_zero"), far).times_sign(x.bits())
}

/// `power * 2^n` for an `n` that is not positive, where one of the two factors can be a constant.
#[inline(always)]
fn small_power<A: Arithmetic>(power: Real<A>, n: Whole<A>) -> Real<A> {
    ((power * n.scale_normal(two_to(64).into())).opaque() * two_to(-64)).opaque()
}

#[inline(always)]
pub fn expit<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (power, n) = exp_unscaled((-x.abs()).at_least(-reach::<A>() * LN_2).named("held"));
    let odds = small_power(power, n).named("odds");
    x.has_sign_bit().select(odds, 1.0).quick_div(odds + 1.0)
}

#[inline(always)]
pub fn logaddexp<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Real<A> {
    let rises = x.lt(y);
    let (high, low) = (rises.select(y, x).named("larger"), rises.select(x, y).named("smaller"));
    // The gap's rounding shows only where the result is tiny, and then the smaller number is the larger in size.
    let gap = Long::sum(low, -high);
    let (counts, ln_2) = (gap.high.gt(-reach::<A>() * LN_2), ln_2::<A>());
    let (held, rest) = (counts.select(gap.high, -reach::<A>() * LN_2).named("held"), counts.select(gap.low, 0.0));
    let n = Whole::nearest_product(held, LOG2_E);
    let high_part = n.float().mul_add(-ln_2.high, held).opaque();
    let r = (high_part + n.float().mul_add(-ln_2.low, rest).opaque()).named("r");
    let power = r.polynomial(&EXP_TAIL).mul_add(r, 1.0).mul_add(r, 1.0).named("power");
    let ratio = small_power(power, n).flushed_if_pinned().named("ratio");
    let sum = high + near_log1p(ratio);
    // A gap of NaN is that of equal infinities, or of a NaN.
    gap.high.is_nan().select(x + y, sum)
}
