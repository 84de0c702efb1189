//! Powers and roots of floats.

use std::f64::consts::LOG2_E;

use super::exact::{Long, Whole, normalised, residual};
use super::exponential::{exp_parts, within_reach};
use super::logarithm::Parts;
use super::number::{Arithmetic, Flag, Real, by_width, two_to};
use super::polynomials::CUBE_ROOT;

/// With the special cases of C's `pow`. The error is under 1 ulp, so a result that a float can hold is exact.
#[inline(always)]
pub fn pow<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Real<A> {
    let log = Parts::of(x.abs()).long_log();
    // Any larger exponent has the same result.
    let held = y.at_most(two_to(70)).at_least(-two_to(70)).named("y_held");
    let product = Long::product(held, log.high);
    let rest = product.high.abs().lt(1000.0).select(held.mul_add(log.low, product.low), 0.0).named("rest");
    let (excess, n) = exp_parts(within_reach(product.high.named("product")), Some(rest));
    let size = n.scale((excess + 1.0).opaque()).named("size");

    let (whole, half) = (y.floor().eq(y), y * 0.5);
    let signed = (whole & half.floor().lt(half)).select(size.times_sign(x.bits()), size);
    let undefined = !whole & x.lt(0.0) & x.is_finite();
    (y.eq(0.0) | x.eq(1.0)).select(1.0, undefined.select(f64::NAN, signed))
}

/// The largest magnitude of the exponent of [`modest_pow`].
pub const MODEST_EXPONENT: f64 = 2.5;

/// Whether `x` is not zero, and so far from 1 that a modest power of it might not be a positive normal number.
#[inline(always)]
pub fn is_extreme<A: Arithmetic>(x: Real<A>) -> Flag<A> {
    let reach = by_width::<A, _>(50, 400);
    let (least, most) = (Real::from(two_to(-reach)).bits(), Real::from(two_to(reach)).bits());
    !((x.bits() - least).lt(most - least) | x.bits().eq(0))
}

/// `x^y`, where `x` is not extreme and `y` is neither zero nor large. Then an ordinary logarithm has digits enough.
#[inline(always)]
pub fn modest_pow<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Real<A> {
    let parts = Parts::of_normal(x, 0.into());
    let (f, n, (s, t), slope) = (parts.f, parts.n.named("n"), parts.shortfall(), (y * LOG2_E).named("slope"));
    let whole = Whole::nearest_product(f.mul_add(1.25, n), y);
    let r = f.mul_add(slope, -residual(whole.float(), n, y)).opaque();
    let power = (s * t).mul_add(-slope, r).named("r").quick_exp2();
    x.bits().eq(0).select(y.lt(0.0).select(f64::INFINITY, 0.0), whole.scale_normal(power))
}

/// A rough root, and Newton's steps with exact residuals.
#[inline(always)]
pub fn cbrt<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (normal, raised) = normalised(x.abs());
    let Parts { f, n } = Parts::of_normal(normal, raised);
    let third = Whole::nearest_product(n.named("n"), 1.0 / 3.0);
    let left = third.float().mul_add(-3.0, n).named("left");
    let cube = Whole::nearest(left).scale_normal(f + 1.0).named("cube");
    // For `left` of -1, 0 and 1, this parabola is `2^(left / 3)`.
    let rough = f.polynomial(&CUBE_ROOT) * left.mul_add(0.026_810_79, 0.233_110_26).mul_add(left, 1.0);
    let mut root = rough.opaque().named("rough");
    let step = Real::from(1.0 / 3.0).quick_div(root * root).named("step");
    for _ in 0..by_width::<A, _>(1, 3) {
        let square = Long::product(root, root);
        root =
            (-square.low).mul_add(root, residual(cube, square.high, root)).mul_add(step, root).opaque().named("root");
    }
    (x.is_finite() & normal.gt(0.0)).select(third.scale_normal(root).times_sign(x.bits()), x)
}

#[inline(always)]
pub fn hypot<A: Arithmetic>(x: Real<A>, y: Real<A>) -> Real<A> {
    let (low, high, shift) = by_width::<A, _>((-40, 50, 90), (-400, 400, 600));
    let sum = (x.abs() + y.abs()).named("sum");
    let (tiny, huge) = (sum.lt(two_to(low)), sum.gt(two_to(high)));
    let scale = huge.select(two_to(-shift), tiny.select(two_to(shift), 1.0)).named("scale");
    let (a, b) = ((x * scale).opaque().named("a"), (y * scale).opaque().named("b"));
    let length = a.mul_add(a, b * b).sqrt().opaque() * (Real::from(1.0).bits() * 2 - scale.bits()).as_float();
    (x.abs().eq(f64::INFINITY) | y.abs().eq(f64::INFINITY)).select(f64::INFINITY, length)
}
