//! Trigonometry, for angles of any size, and its inverses.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, PI};

use super::exact::{Long, Whole, residual};
use super::number::{Arithmetic, Flag, Real, Word, by_width, two_to};
use super::polynomials::{ASIN_TAIL, ATAN_TAIL, COS_TAIL, SIN_TAIL};

/// The bits of `2 / pi`, after 64 zeros.
const TWO_OVER_PI: [u64; 20] = [
    0x0000000000000000,
    0xa2f9836e4e441529,
    0xfc2757d1f534ddc0,
    0xdb6295993c439041,
    0xfe5163abdebbc561,
    0xb7246e3a424dd2e0,
    0x06492eea09d1921c,
    0xfe1deb1cb129a73e,
    0xe88235f52ebb4484,
    0xe99c7026b45f7e41,
    0x3991d639835339f4,
    0x9c845f8bbdf9283b,
    0x1ff897ffde05980f,
    0xef2f118b5a0a6d1f,
    0x6d367ecf27cb09b7,
    0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b,
    0x3d0739f78a5292ea,
    0x6bfb5fb11f8d5d08,
    0x56033046fc7b6bab,
];

/// An angle of size `r + quarters * pi / 2`, with `|r|` up to about `pi / 4`.
#[derive(Clone, Copy)]
pub struct Angle<A: Arithmetic> {
    r: Real<A>,
    /// Only the two lowest bits count.
    quarters: Word<A>,
    /// Only the top bit counts.
    sign: Word<A>,
}

/// Whether `x` is too large for [`Angle::of`].
#[inline(always)]
pub fn is_wide<A: Arithmetic>(x: Real<A>) -> Flag<A> {
    x.abs().gt(two_to(by_width::<A, _>(16, 31)))
}

impl<A: Arithmetic> Angle<A> {
    /// Cody and Waite's reduction, with `pi / 2` in three pieces.
    #[inline(always)]
    pub fn of(x: Real<A>) -> Self {
        let [second, third] = by_width::<A, _>(
            [-4.371_139e-8, -1.715_124_5e-15],
            [6.123_233_995_736_766e-17, -1.497_384_904_859_169_8e-33],
        );
        let quarters = Whole::nearest_product(x.abs(), FRAC_2_PI);
        let n = quarters.float().named("n");
        let r = residual(x.abs(), n, FRAC_PI_2.into()).opaque();
        let r = residual(r, n, second.into()).opaque();
        Angle { r: n.mul_add(-third, r).opaque().named("r"), quarters: quarters.low_bits(), sign: x.bits() }
    }

    /// Payne and Hanek's reduction: it multiplies by only those bits of `2 / pi` that do not give whole turns.
    #[inline(always)]
    pub fn of_wide(x: Real<A>) -> Self {
        let digits = ((x.bits() & ((1 << A::FRACTION) - 1)) | (1 << A::FRACTION)).named("digits");
        let skipped = (x.magnitude() >> A::FRACTION) - (A::BIAS + u64::from(A::FRACTION + 2) - u64::from(A::BITS));
        let [top, middle, bottom] = two_over_pi(skipped.named("skipped"));
        let carried = digits.mul_high(bottom).named("carried");
        let low = (digits * middle + carried).named("low");
        let high = (digits * top + digits.mul_high(middle) + low.lt(carried).select_word(1, 0)).named("high");

        // Two bits count quarter turns. From half of one on, the fraction is taken from the next.
        let fraction = ((high << 2) | (low >> (A::BITS - 2))).named("fraction");
        let flip = fraction.signed_shr(A::BITS - 1).named("flip");
        let unit = two_to(-(A::BITS as i32));
        let (upper, lower) = (fraction ^ flip, (low << 2) ^ flip);
        let spare = (1 << (A::BITS - A::FRACTION - 1)) - 1;
        let rest = lower.to_float().mul_add(unit, (upper & spare).to_float()).opaque();
        let (turn, right_angle) =
            (Long::sum((upper & !spare).to_float(), rest), Long::constant(FRAC_PI_2, 6.123_233_995_736_766e-17));
        let size = turn
            .high
            .mul_add(right_angle.high, turn.high.mul_add(right_angle.low, turn.low * right_angle.high).opaque());
        let r = x.is_finite().select(size.opaque() * unit, f64::NAN).times_sign(flip).named("r");
        Angle { r, quarters: ((high >> (A::BITS - 2)) - flip).named("quarters"), sign: x.bits() }
    }

    /// The angle of `x` half turns, which needs no approximate reduction.
    #[inline(always)]
    pub fn of_half_turns(x: Real<A>) -> Self {
        let within = (x.abs() * 0.5).floor().mul_add(-2.0, x.abs()).opaque().named("within_turn");
        let quarters = Whole::nearest_product(within, 2.0);
        let r = (quarters.float().mul_add(-0.5, within).opaque() * PI).named("r");
        Angle { r, quarters: quarters.low_bits(), sign: x.bits() }
    }

    /// The sine and the cosine of `r`.
    #[inline(always)]
    fn near(self) -> (Real<A>, Real<A>) {
        let square = self.r * self.r;
        (self.r.odd_series(&SIN_TAIL).named("sine"), square.mul_add(square.polynomial(&COS_TAIL), 1.0).named("cosine"))
    }

    #[inline(always)]
    pub fn sin(self) -> Real<A> {
        let (sin, cos) = self.near();
        self.quarters.has_bit(0).select(cos, sin).times_sign((self.quarters << (A::BITS - 2)) ^ self.sign)
    }

    #[inline(always)]
    pub fn cos(self) -> Real<A> {
        Angle { r: self.r, quarters: self.quarters + 1, sign: 0.into() }.sin()
    }

    #[inline(always)]
    pub fn tan(self) -> Real<A> {
        let ((sin, cos), steep) = (self.near(), self.quarters.has_bit(0));
        (steep.select(-cos, sin) / steep.select(sin, cos)).times_sign(self.sign)
    }
}

/// Three words of the bits of `2 / pi`, which start with a word of zeros, after skipping some.
///
/// The table moves down by each bit of the count in turn. That needs no memory, which a vector of lanes would gather.
#[inline(always)]
fn two_over_pi<A: Arithmetic>(skipped: Word<A>) -> [Word<A>; 3] {
    let mut words = [Word::from(0); 35];
    for at in 0..by_width::<A, _>(8, 20) {
        words[at] = if A::BITS == 32 { TWO_OVER_PI[at.div_ceil(2)] >> (at % 2 * 32) } else { TWO_OVER_PI[at] }.into();
    }
    macro_rules! skip {
        ($($count:literal)+) => {$(
            if $count < by_width::<A, usize>(8, 20) {
                let moves = skipped.has_bit(($count * A::BITS).ilog2());
                for at in 0..$count + 3 {
                    words[at] = moves.select_word(words[at + $count], words[at]);
                }
            }
        )+};
    }
    skip!(16 8 4 2 1);
    let (shift, mut window) = (skipped & u64::from(A::BITS - 1), [words[0]; 3]);
    for at in 0..3 {
        window[at] =
            (words[at].shl_by(shift) | (words[at + 1] >> 1).shr_by(shift ^ u64::from(A::BITS - 1))).named("window");
    }
    window
}

/// Whether `|x|` is over a half, and its inverse sine if not, or else half of its inverse cosine.
#[inline(always)]
fn small_arc<A: Arithmetic>(x: Real<A>) -> (Flag<A>, Real<A>) {
    let size = x.abs();
    let (far, half_gap) = (size.gt(0.5), size.mul_add(-0.5, 0.5).opaque());
    let (sine, square) =
        (far.select(half_gap.sqrt(), size).named("sine"), far.select(half_gap, size * size).named("square"));
    (far, (sine * square).mul_add(square.polynomial(&ASIN_TAIL), sine).opaque().named("arc"))
}

#[inline(always)]
pub fn asin<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (far, arc) = small_arc(x);
    far.select(arc.mul_add(-2.0, FRAC_PI_2), arc).times_sign(x.bits())
}

#[inline(always)]
pub fn acos<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (far, arc) = small_arc(x);
    let arc = arc.times_sign(x.bits());
    far.select(arc.mul_add(2.0, x.has_sign_bit().select(PI, 0.0)), FRAC_PI_2 - arc)
}

/// The angle in the first quadrant with this tangent of at most 1, or with this cotangent if it is `steep`.
#[inline(always)]
fn first_quadrant<A: Arithmetic>(ratio: Real<A>, steep: Flag<A>) -> Real<A> {
    let angle = ratio.named("ratio").odd_series(&ATAN_TAIL).opaque().named("angle");
    steep.select(FRAC_PI_2 - angle, angle).opaque()
}

#[inline(always)]
pub fn atan<A: Arithmetic>(x: Real<A>) -> Real<A> {
    let (size, steep) = (x.abs(), x.abs().gt(1.0));
    first_quadrant(steep.select(1.0 / size, size), steep).times_sign(x.bits())
}

#[inline(always)]
pub fn atan2<A: Arithmetic>(y: Real<A>, x: Real<A>) -> Real<A> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.gt(run);
    // Two zeros make no angle, and two infinities a diagonal.
    let level = run.eq(0.0).select(0.0, 1.0);
    let ratio = rise.eq(run).select(level, steep.select(run, rise) / steep.select(rise, run));
    let angle = first_quadrant(ratio, steep);
    x.has_sign_bit().select(PI - angle, angle).times_sign(y.bits())
}
