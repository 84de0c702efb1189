//! The error functions, and the logarithm of the gamma function.

use std::f64::consts::PI;

use super::circular::Angle;
use super::exact::Long;
use super::exponential::exp_parts;
use super::logarithm::log;
use super::number::{Arithmetic, Real, by_width, two_to};
use super::polynomials::{ERF_TAIL, ERFC_FACTOR, GAMMA_BOTTOM, GAMMA_TOP, LOG2_ERFC, STIRLING};

#[inline(always)]
pub fn erf<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let t = x.abs().at_most(by_width::<A, _>(4.0, 6.0)).named("t");
    let near = t * ((t * t).named("square").polynomial(&ERF_TAIL) + 1.0).opaque();
    let far = 1.0 - (t - 1.0).opaque().named("above").polynomial(&LOG2_ERFC).quick_exp2();
    t.lt(1.0).select(near.named("near_zero"), far.named("far_out")).times_sign(x.bits())
}

/// Shepherd and Laframboise's form (1981), in which one polynomial serves the whole range.
#[inline(always)]
pub fn erfc<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let t = x.abs().at_most(by_width::<A, _>(10.1, 27.3)).named("t");
    let excess = ((t - 3.0) / (t + 3.0)).named("mapped").polynomial(&ERFC_FACTOR);
    let factor = ((excess + 1.0) / t.mul_add(2.0, 1.0)).named("factor");
    let square = Long::product(-t, t);
    let (excess, n) = exp_parts(square.high.named("minus_square"), Some(square.low));
    let tail = n.scale(excess.mul_add(factor, factor).opaque()).named("tail");
    x.has_sign_bit().select(2.0 - tail, tail)
}

/// For an `x` that is not negative. Its zeros at 1 and 2 are factors, so that it keeps its digits near them.
#[inline(always)]
pub fn gammaln<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (log, small, large) = (log(x).opaque().named("log"), x.lt(0.5), x.gt(8.0));
    // gamma(x) = gamma(x + 1) / x.
    let t = small.select(x + 1.0, x).named("t");
    let ratio =
        (large.select(1.0, t.polynomial(&GAMMA_TOP)) / large.select(x, t.polynomial(&GAMMA_BOTTOM))).named("ratio");
    let zeros = ((x - 1.0).opaque() * small.select(x, x - 2.0)).opaque().named("zeros");
    let middle = zeros.mul_add(ratio, small.select(-log, 0.0)).named("middle");
    // Stirling's series, whose constant is (log(2 pi) - 1) / 2.
    let series = ratio.mul_add((ratio * ratio).polynomial(&STIRLING), 0.418_938_533_204_672_7).named("series");
    large.select((x - 0.5).opaque().mul_add((log - 1.0).opaque(), series), middle)
}

/// For a negative `x`, by Euler's reflection: `gamma(x) gamma(1 - x) = pi / sin(pi x)`.
#[inline(always)]
pub fn reflected_gammaln<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let size = x.abs();
    let wave = size.lt(two_to(-30)).select(size, Angle::of_half_turns(size).sin().abs() * (1.0 / PI)).named("wave");
    // The other term may overflow at a pole, and SciPy gives `-inf` for `-inf`.
    x.is_finite().select(wave.eq(0.0).select(f64::INFINITY, -log(wave) - gammaln(size + 1.0)), x)
}
