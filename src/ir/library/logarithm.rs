//! Logarithms, and the functions that are made of one. Each is `n log(2) + log(1 + f)` for a small `f`.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E, SQRT_2};

use super::exact::{Long, Whole, normalised, residual};
use super::exponential::ln_2;
use super::number::{Arithmetic, Real, Word, by_width, two_to};
use super::polynomials::{LOG_TAIL, LONG_LOG_TAIL, Polynomial, WIDE_LOG_TAIL};

/// The number `(1 + f) 2^n`, where `n` is whole and `1 + f` is within a factor of `sqrt(2)` of 1.
#[derive(Clone, Copy)]
pub struct Parts<A: Arithmetic> {
    pub f: Real<A>,
    pub n: Real<A>,
}

/// The bits of a positive normal `x`, moved so that their exponent field is the biased `n`.
#[inline(always)]
fn centred<A: Arithmetic>(x: Real<A>) -> Word<A> {
    (x.bits() + (Real::from(1.0).bits() - Real::from(FRAC_1_SQRT_2).bits())).named("centred")
}

/// The `n` for an `x` that is zero, negative or not finite is its logarithm.
#[inline(always)]
fn or_special<A: Arithmetic>(n: Real<A>, x: Real<A>) -> Real<A> {
    let n = x.bits().signed_lt(Real::from(f64::INFINITY).bits()).select(n, x);
    x.magnitude().eq(0).select(f64::NEG_INFINITY, x.has_sign_bit().select(f64::NAN, n)).named("n")
}

/// `s` and `t` such that `log(1 + f) = f - s t`.
///
/// That logarithm is `2 atanh(s)` for `s = f / (2 + f)`. As `2s = f - s f`, an error in `s` reaches only the small terms.
#[inline(always)]
fn shortfall<A: Arithmetic>(f: Real<A>, two_plus_f: Real<A>, tail: &Polynomial) -> (Real<A>, Real<A>) {
    let s = f.quick_div(two_plus_f).named("s");
    let square = (s * s).named("square");
    (s, (-square).mul_add(square.polynomial(tail), f))
}

impl<A: Arithmetic> Parts<A> {
    /// Of `x / 2^lowered`, for a positive normal `x`.
    #[inline(always)]
    pub fn of_normal(x: Real<A>, lowered: Word<A>) -> Self {
        let centred = centred(x);
        let f = ((centred & ((1 << A::FRACTION) - 1)) + Real::from(FRAC_1_SQRT_2).bits()).as_float() - 1.0;
        Parts {
            f: f.opaque().named("f"),
            n: Whole::of((centred >> A::FRACTION) - lowered + A::BIAS.wrapping_neg()).float(),
        }
    }

    #[inline(always)]
    pub fn of(x: Real<A>) -> Self {
        let (normal, raised) = normalised(x);
        let Parts { f, n } = Parts::of_normal(normal, raised);
        Parts { f, n: or_special(n, x) }
    }

    /// Of `1 + x`, without rounding that sum.
    #[inline(always)]
    fn of_one_plus(x: Real<A>) -> Self {
        let sum = (x + 1.0).opaque().named("sum");
        let n = (centred(sum) >> A::FRACTION) + A::BIAS.wrapping_neg();
        // `2^-n` itself is not normal at the top of the range.
        let scale = (Real::from(4.0).bits() - (n << A::FRACTION)).as_float().named("four_over_power");
        let f = (x * scale).opaque().mul_add(0.25, scale.mul_add(0.25, -1.0).opaque());
        Parts { f: f.at_most(1.0).named("f"), n: or_special(Whole::of(n).float(), sum) }
    }

    #[inline(always)]
    pub fn shortfall(self) -> (Real<A>, Real<A>) {
        shortfall(self.f, self.f + 2.0, &LOG_TAIL)
    }

    #[inline(always)]
    fn near_log(self) -> Real<A> {
        let (s, t) = self.shortfall();
        (-s).mul_add(t, self.f).opaque().named("near_log")
    }

    #[inline(always)]
    pub fn log(self) -> Real<A> {
        self.n.mul_add(LN_2, self.near_log())
    }

    /// The logarithm with about ten bits to spare. Where it is not finite, the low part is anything.
    #[inline(always)]
    pub fn long_log(self) -> Long<A> {
        let (Parts { f, n }, ln_2) = (self, ln_2::<A>());
        let inverse = Real::from(1.0).quick_div(f + 2.0).named("inverse");
        let s = (f * inverse).opaque().named("s");
        let s_low = (residual(s.mul_add(-2.0, f).opaque(), s, f) * inverse).named("s_low");

        // 2 atanh(s) = 2s + s^3 (2/3 + ...), and its slope is 2 (1 + s^2 + s^4 + ...).
        let square = Long::product(s, s);
        let (z, cube) = (square.high.named("square"), Long::product(square.high, s));
        let two_thirds = Long::constant(2.0 / 3.0, 3.700_743_415_417_188e-17);
        let factor = Long::sum(two_thirds.high, (z * z.polynomial(&LONG_LOG_TAIL)).opaque());
        let tail = Long::product(cube.high.named("cube"), factor.high.named("factor"));
        let low = square.low.mul_add(s, cube.low).mul_add(factor.high, tail.low);
        let low = cube.high.mul_add(factor.low + two_thirds.low, low);
        let low = (s_low * 2.0).mul_add(z.mul_add(z, z) + 1.0, low).named("tail_low");

        let head = Long::sum((n * ln_2.high).opaque(), s * 2.0);
        let sum = Long::sum(head.high.named("head"), tail.high.named("tail"));
        Long {
            high: sum.high.named("log_high"),
            low: n.mul_add(ln_2.low, (head.low + sum.low + low).opaque()).named("log_low"),
        }
    }
}

#[inline(always)]
pub fn log<A: Arithmetic>(x: Real<A>) -> Real<A> {
    Parts::of(x).log()
}

/// `log(1 + f)`, for an `f` from -0.5 to 1.
#[inline(always)]
pub fn near_log1p<A: Arithmetic>(f: Real<A>) -> Real<A> {
    let (s, t) = shortfall(f, f + 2.0, &WIDE_LOG_TAIL);
    (-s).mul_add(t, f).opaque().named("near_log")
}

/// Near 1 there is no exponent to take out, but the polynomial is longer.
#[inline(always)]
pub fn log_from_log2<A: Arithmetic>(x: Real<A>, rough_log2: Real<A>) -> Real<A> {
    let f = (x - 1.0).named("f");
    let (s, t) = shortfall(f, x + 1.0, &WIDE_LOG_TAIL);
    rough_log2.abs().lt(1.0).select((-s).mul_add(t, f).named("near_one"), rough_log2 * LN_2)
}

#[inline(always)]
pub fn log2<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let parts = Parts::of(x);
    parts.near_log().mul_add(LOG2_E, parts.n)
}

/// The large term is exact, so that a power of ten gives a whole number.
#[inline(always)]
pub fn log10<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let high = 9864.0 / 32768.0;
    let (parts, low) = (Parts::of(x), 4.605_038_981_195_214e-6);
    parts.n.mul_add(high, parts.near_log().mul_add(LOG10_E, parts.n * low).opaque())
}

/// `log(1 + x) + doublings * log(2)`.
#[inline(always)]
fn log1p_doubled<A: Arithmetic>(x: Real<A>, doublings: Real<A>) -> Real<A> {
    let parts = Parts::of_one_plus(x);
    Parts { n: parts.n + doublings, ..parts }.log()
}

#[inline(always)]
pub fn log1p<A: Arithmetic>(x: Real<A>) -> Real<A> {
    x.abs().lt(two_to(-60)).select(x, Parts::of_one_plus(x).log())
}

/// From here on, the inverse hyperbolic sine and cosine are both `log(2x)`.
#[inline(always)]
fn far_from_one<A: Arithmetic>() -> f64 {
    two_to(by_width::<A, _>(28, 60))
}

#[inline(always)]
pub fn asinh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let size = x.abs();
    let (far, square) = (size.gt(far_from_one::<A>()), (size * size).named("square"));
    let excess = size + square / ((square + 1.0).sqrt() + 1.0);
    let result = log1p_doubled(far.select(size, excess).named("excess"), far.select(1.0, 0.0));
    size.lt(two_to(-30)).select(x, result.times_sign(x.bits()))
}

#[inline(always)]
pub fn acosh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (far, above) = (x.gt(far_from_one::<A>()), (x - 1.0).opaque().named("above"));
    let excess = above + above.mul_add(above, above * 2.0).sqrt();
    x.lt(1.0).select(f64::NAN, log1p_doubled(far.select(x, excess).named("excess"), far.select(1.0, 0.0)))
}

#[inline(always)]
pub fn atanh<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let size = x.abs();
    let result = Parts::of_one_plus((size * 2.0 / (1.0 - size)).named("excess")).log() * 0.5;
    size.lt(two_to(-30)).select(x, result.times_sign(x.bits()))
}

/// From the odds of the rarer outcome, whose divisor is never near zero. Near a half their rounding would show, and the
/// residual, over about a half, makes up for it.
#[inline(always)]
pub fn logit<A: Arithmetic>(p: Real<A>) -> Real<A> {
    let side = (p - 0.5).opaque().named("side");
    let rarer = side.has_sign_bit().select(p, 1.0 - p).opaque().at_least(-1.0).named("rarer");
    let odds = rarer.quick_div(1.0 - rarer).opaque().named("odds");
    let missing =
        (-side.abs()).mul_add(odds, (odds.mul_add(-0.5, 0.5).opaque() - side.abs()).opaque()).named("missing");
    missing.mul_add(2.0, odds.quick_log()).abs().times_sign(side.bits())
}

/// The ratio is of significands, so it cannot overflow, and its distance from 1 is of their exact difference.
#[inline(always)]
pub fn rel_entr<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Real<A> {
    let (above, below) = (Parts::of(x), Parts::of(y));
    let (top, bottom) = ((above.f + 1.0).opaque().named("top"), (below.f + 1.0).opaque().named("bottom"));
    let doublings = top.gt(bottom * SQRT_2).select(1.0, bottom.gt(top * SQRT_2).select(-1.0, 0.0)).named("doublings");
    let bottom = Whole::nearest(doublings).scale_normal(bottom).named("near_top");
    let log = Parts { f: ((top - bottom) / bottom).named("f"), n: above.n - below.n + doublings }.log();
    let negative = x.lt(0.0) | y.lt(0.0);
    let result = (negative | y.eq(0.0) & x.gt(0.0)).select(f64::INFINITY, x.eq(0.0).select(0.0, x * log));
    (x.is_nan() | y.is_nan()).select(f64::NAN, result)
}
