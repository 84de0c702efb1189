//! Arithmetic that loses nothing: the errors of sums and products, whole numbers in floats, and powers of two.

use super::number::{Arithmetic, Mode, Real, Word, by_width};

/// A number with about twice a float's digits: a rounded value, and what the rounding dropped.
#[derive(Clone, Copy)]
pub struct Long<A: Arithmetic> {
    pub high: Real<A>,
    pub low: Real<A>,
}

impl<A: Arithmetic> Long<A> {
    /// The constant `high + low`.
    #[inline(always)]
    pub fn constant(high: f64, low: f64) -> Self {
        Long { high: high.into(), low: by_width::<A, _>(high - f64::from(high as f32), low).into() }
    }

    /// Dekker's fast two-sum, for an `a` that is zero or the larger.
    #[inline(always)]
    pub fn sum(a: Real<A>, b: Real<A>) -> Self {
        let high = (a + b).opaque();
        Long { high, low: (b - (high - a).opaque()).opaque() }
    }

    /// With no fused multiply-add, this is Dekker's product of halves, none of which rounds.
    #[inline(always)]
    pub fn product(a: Real<A>, b: Real<A>) -> Self {
        let high = (a * b).opaque();
        if A::mode() == Mode::Fused {
            return Long { high, low: a.mul_add(b, -high) };
        }
        let (a, b) = (Long::halves(a), Long::halves(b));
        let low = a.high.mul_add(b.high, -high).opaque();
        let low = a.high.mul_add(b.low, low).opaque();
        let low = a.low.mul_add(b.high, low).opaque();
        Long { high, low: a.low.mul_add(b.low, low).opaque() }
    }

    #[inline(always)]
    fn halves(x: Real<A>) -> Self {
        let unit = 1 << (A::FRACTION / 2 + 1);
        let high = ((x.bits() + unit / 2) & !(unit - 1)).as_float();
        Long { high, low: (x - high).opaque() }
    }
}

/// `c - a * b`, where the two may cancel.
#[inline(always)]
pub fn residual<A: Arithmetic>(c: Real<A>, a: Real<A>, b: Real<A>) -> Real<A> {
    if A::mode() == Mode::Fused {
        return (-a).mul_add(b, c);
    }
    let product = Long::product(a, b);
    (c - product.high).opaque() - product.low
}

#[inline(always)]
pub fn add_error<A: Arithmetic>(a: Real<A>, b: Real<A>) -> Real<A> {
    let kept = ((a + b).opaque() - a).opaque().named("kept");
    kept.is_finite().select(b - kept, 0.0)
}

/// A whole number of under a quarter of the significand's range, held in the low bits of a float.
///
/// Rounding to one is an addition, and it reads as a float or an integer by a subtraction. Conversions are several
/// times slower on GPUs, and most processors have none for vectors of 64 bits.
#[derive(Clone, Copy)]
pub struct Whole<A: Arithmetic>(Real<A>);

impl<A: Arithmetic> Whole<A> {
    /// The nearest to `x`.
    #[inline(always)]
    pub fn nearest(x: Real<A>) -> Self {
        Whole((x + Real::<A>::ROUNDER).opaque().named("rounded"))
    }

    /// The nearest to `x * factor`.
    #[inline(always)]
    pub fn nearest_product(x: Real<A>, factor: impl Into<Real<A>>) -> Self {
        Whole(x.mul_add(factor, Real::<A>::ROUNDER).opaque().named("rounded"))
    }

    #[inline(always)]
    pub fn of(integer: Word<A>) -> Self {
        Whole((integer + Real::from(Real::<A>::ROUNDER).bits()).as_float())
    }

    #[inline(always)]
    pub fn float(self) -> Real<A> {
        (self.0 - Real::<A>::ROUNDER).opaque()
    }

    /// A word with the same twenty low bits as the number.
    #[inline(always)]
    pub fn low_bits(self) -> Word<A> {
        self.0.bits()
    }

    #[inline(always)]
    pub fn integer(self) -> Word<A> {
        self.0.bits() - Real::from(Real::<A>::ROUNDER).bits()
    }

    /// `x` times two to this power, which may be up to twice the exponent's range. Two factors reach the subnormals and
    /// infinity.
    #[inline(always)]
    pub fn scale(self, x: Real<A>) -> Real<A> {
        // Half the power, rounded down and up. The shift comes first, as a GPU then has only a high word to work on.
        let half = (self.low_bits() << (A::FRACTION - 1)).named("half_power");
        let factor = |up: u64| {
            ((half + ((2 * A::BIAS + up) << (A::FRACTION - 1))) & Real::<A>::from(f64::INFINITY).bits()).as_float()
        };
        (x * factor(0)).opaque() * factor(1)
    }

    /// `x` times two to this power, where both `x` and the result are normal.
    #[inline(always)]
    pub fn scale_normal(self, x: Real<A>) -> Real<A> {
        (x.bits() + (self.low_bits() << A::FRACTION)).as_float()
    }
}

/// A normal float with the digits of a positive `x`, and the power of two by which it is the larger.
///
/// It does no arithmetic on a subnormal, which some devices flush and some processors take a hundred cycles for.
#[inline(always)]
pub fn normalised<A: Arithmetic>(x: Real<A>) -> (Real<A>, Word<A>) {
    let subnormal = x.bits().signed_lt(1 << A::FRACTION);
    let raised = (x.bits() | Real::from(1.0).bits()).as_float().opaque() - 1.0;
    (subnormal.select(raised, x).named("normal"), subnormal.select_word(A::BIAS - 1, 0))
}
