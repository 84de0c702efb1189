//! The functions of a complex number, as formulas of its parts.
//!
//! Arithmetic is NumPy's, operation for operation, so signed zeros and with them the branch cuts fall alike. The rest
//! follows Kahan's "Branch cuts for complex elementary functions", and overflows only where the result does.

use std::f64::consts::LN_2;
use std::ops;

use super::real::{Operand, Real};
use crate::ir::{Math, Op};

#[derive(Clone, Copy)]
pub struct Complex<'a> {
    pub re: Real<'a>,
    pub im: Real<'a>,
}

impl<'a> ops::Add for Complex<'a> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Complex { re: self.re + other.re, im: self.im + other.im }
    }
}

impl<'a> ops::Sub for Complex<'a> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Complex { re: self.re - other.re, im: self.im - other.im }
    }
}

impl<'a> ops::Mul for Complex<'a> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Complex { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}

/// Smith's algorithm: both numbers are first divided by the divisor's larger part.
impl<'a> ops::Div for Complex<'a> {
    type Output = Self;

    fn div(self, divisor: Self) -> Self {
        // The sums below could double a part.
        let is_huge = self.is_huge() | divisor.is_huge();
        let [a, b] = [self, divisor].map(|z| z.unless(is_huge, z.scaled(0.5)));
        let is_flat = b.im.abs().is_at_most(b.re.abs());
        let (large, small) = (b.im.unless(is_flat, b.re), b.re.unless(is_flat, b.im));
        let ratio = small / large;
        let flat = Complex { re: a.re + a.im * ratio, im: a.im - a.re * ratio };
        let steep = Complex { re: a.re * ratio + a.im, im: a.im * ratio - a.re };
        let is_zero = divisor.is_zero();
        let size = (large + small * ratio).unless(is_zero, 0.0);
        steep.unless(is_flat, flat).unless(is_zero, a).each(|part| part / size)
    }
}

impl<'a> Complex<'a> {
    pub fn each(self, change: impl Fn(Real<'a>) -> Real<'a>) -> Self {
        Complex { re: change(self.re), im: change(self.im) }
    }

    pub fn scaled(self, factor: impl Operand<'a>) -> Self {
        self.each(|part| part * factor)
    }

    fn constant(self, re: f64, im: f64) -> Self {
        Complex { re: re.beside(self.re), im: im.beside(self.re) }
    }

    pub fn unless(self, condition: Real<'a>, replacement: Self) -> Self {
        Complex { re: self.re.unless(condition, replacement.re), im: self.im.unless(condition, replacement.im) }
    }

    /// The greater magnitude of the two parts.
    pub fn larger(self) -> Real<'a> {
        self.re.abs().max(self.im.abs())
    }

    fn is_huge(self) -> Real<'a> {
        self.larger().is_above(self.re.by_type(f32::MAX.into(), f64::MAX) / 4.0)
    }

    pub fn is_zero(self) -> Real<'a> {
        self.re.equals(0.0) & self.im.equals(0.0)
    }

    pub fn conj(self) -> Self {
        Complex { im: -self.im, ..self }
    }

    /// `z / abs(z)`. Beside an infinite part, any other counts for nothing.
    pub fn sign(self) -> Self {
        let z = self.unless(self.is_huge(), self.scaled(0.25));
        let finite = z.each(|part| part / z.re.hypot(z.im)).unless(z.is_zero(), z.constant(0.0, 0.0));
        let axis = z.each(|part| 0.0.beside(part).unless(part.is_infinite(), 1.0.beside(part).copysign(part)));
        let (re, im) = (z.re.is_infinite(), z.im.is_infinite());
        finite.unless(re | im, axis).unless(re & im, z.constant(f64::NAN, f64::NAN))
    }

    /// `along * cos(im) + i * across * sin(im)`, where the two factors are `exp`, `sinh` or `cosh` of `re`. Where those
    /// would overflow, the product may still fit, so they are taken at half of `re` and multiplied in twice.
    fn turned(self, along: Math, across: Math) -> Self {
        let growing = |re: Real<'a>| if along == Math::Exp { re } else { re.abs() };
        let is_far = growing(self.re).is_above(self.re.by_type(88.0, 709.0));
        let re = self.re.unless(is_far, self.re * 0.5);
        let again = 1.0.beside(re).unless(is_far, growing(re).math(Math::Exp));
        let part = |factor: Math, wave: Math| {
            let product = re.math(factor) * self.im.math(wave) * again;
            // C99's Annex G: an exact zero stays so beside an infinity or NaN.
            let is_nan = product.apply(Op::IsNan);
            let product = if factor == Math::Sinh { product.unless(is_nan & re.equals(0.0), re) } else { product };
            if wave == Math::Sin { product.unless(is_nan & self.im.equals(0.0), self.im) } else { product }
        };
        let has_no_angle = re.is_infinite() & self.im.apply(Op::IsFinite).apply(Op::Not);
        Complex { re: part(along, Math::Cos).unless(has_no_angle, re.math(along)), im: part(across, Math::Sin) }
    }

    pub fn exp(self) -> Self {
        // As in `exp(1j * phase)`. Adding 1 is then the exponential.
        if self.re.is_zero_or_nan() {
            let z = Complex { re: self.im.math(Math::Cos), im: self.im.math(Math::Sin) }.scaled(self.re + 1.0);
            return Complex { im: z.im.unless(self.im.equals(0.0), self.im), ..z };
        }
        let z = Complex { im: self.im.unless(self.re.equals(f64::NEG_INFINITY), 0.0), ..self };
        z.turned(Math::Exp, Math::Exp)
    }

    pub fn expm1(self) -> Self {
        let half = (self.im * 0.5).math(Math::Sin);
        let near = self.re.math(Math::Expm1) * self.im.math(Math::Cos) - half * half * 2.0;
        let exp = self.exp();
        Complex { re: near.unless(self.re.is_above(1.0), exp.re - 1.0), ..exp }
    }

    pub fn sinh(self) -> Self {
        self.turned(Math::Sinh, Math::Cosh)
    }

    pub fn cosh(self) -> Self {
        self.turned(Math::Cosh, Math::Sinh)
    }

    pub fn tanh(self) -> Self {
        // Past this, the real part is 1 and the squares below could overflow.
        const FLAT: f64 = 20.0;
        let (t, s) = (self.im.math(Math::Tan), self.re.math(Math::Sinh));
        let secant = t * t + 1.0;
        let size = secant * s * s + 1.0;
        let re = (secant * (s * s + 1.0).apply(Op::Sqrt) * s / size).unless(self.re.equals(0.0), self.re);
        let near = Complex { re, im: (t / size).unless(self.im.equals(0.0), self.im) };
        let fading = (t / secant * 4.0 * (self.re.abs() * -2.0).math(Math::Exp)).unless(self.re.is_infinite(), 0.0);
        near.unless(self.re.abs().is_above(FLAT), Complex { re: 1.0.beside(t).copysign(self.re), im: fading })
    }

    pub fn times_i(self) -> Self {
        Complex { re: -self.im, im: self.re }
    }

    pub fn over_i(self) -> Self {
        Complex { re: self.im, im: -self.re }
    }

    pub fn log(self) -> Self {
        let (large, small) = (self.larger(), self.re.abs().min(self.im.abs()));
        let halved = self.unless(self.is_huge(), self.scaled(0.5));
        let far = halved.re.hypot(halved.im).math(Math::Log) + 0.0.beside(large).unless(self.is_huge(), LN_2);
        // Near the unit circle, the magnitude would round away what its logarithm is.
        let near = ((large - 1.0) * (large + 1.0) + small * small).math(Math::Log1p) * 0.5;
        Complex { re: far.unless(large.is_above(0.5) & large.is_below(2.0), near), im: self.im.atan2(self.re) }
    }

    pub fn log1p(self) -> Self {
        let near = (self.re * (self.re + 2.0) + self.im * self.im).math(Math::Log1p) * 0.5;
        let far = Complex { re: self.re + 1.0, ..self }.log();
        Complex { re: far.re.unless(self.larger().is_below(0.5), near), ..far }
    }

    pub fn sqrt(self) -> Self {
        let (is_huge, is_tiny) = (self.is_huge(), self.larger().is_below(self.re.by_type(1e-30, 1e-290)));
        let scale = |huge: f64, tiny: f64| 1.0.beside(self.re).unless(is_huge, huge).unless(is_tiny, tiny);
        let z = self.scaled(scale(0.25, 2f64.powi(60)));
        let large = ((z.re.abs() + z.re.hypot(z.im)) * 0.5).apply(Op::Sqrt) * scale(2.0, 2f64.powi(-30));
        let small = (self.im.abs() / (large * 2.0)).unless(self.is_zero(), 0.0);
        let [large, small] = [large, small].map(|part| part.unless(self.im.is_infinite(), f64::INFINITY));
        let is_left = self.re.is_below(0.0);
        Complex { re: large.unless(is_left, small), im: small.unless(is_left, large).copysign(self.im) }
    }

    pub fn pow(self, exponent: Self) -> Self {
        let of_zero = self.constant(f64::NAN, f64::NAN).unless(exponent.re.is_above(0.0), self.constant(0.0, 0.0));
        (exponent * self.log())
            .exp()
            .unless(self.is_zero(), of_zero)
            .unless(exponent.is_zero(), self.constant(1.0, 0.0))
    }

    /// By squaring.
    pub fn whole_power(self, exponent: i32) -> Self {
        let one = self.constant(1.0, 0.0);
        let Some(highest) = exponent.unsigned_abs().checked_ilog2() else { return one };
        let step = |power: Self, bit| {
            if exponent.unsigned_abs() >> bit & 1 == 1 { power * power * self } else { power * power }
        };
        let power = (0..highest).rev().fold(self, step);
        if exponent < 0 { one / power } else { power }
    }
}
