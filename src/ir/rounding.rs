//! Correctly rounded floats from integer arithmetic, which every device does alike.
//!
//! One rule covers what devices disagree on near zero: a magnitude up to the least normal number is `+0`. That number
//! is included because a product that rounds up to it is flushed by some devices and kept by others.

use super::{Ir, Op, Ty, Val};

/// The encoding of a float type.
#[derive(Clone, Copy)]
pub struct Format {
    pub float: Ty,
    /// The unsigned type of the same size.
    pub bits: Ty,
    pub signed: Ty,
    /// The width of the fraction field.
    pub fraction: i128,
    pub bias: i128,
}

/// A device's estimate of a quotient or a root is within two to this power of the truth, in halves of the last place.
const SLACK_BITS: u32 = 4;

impl Format {
    pub const fn of(float: Ty) -> Format {
        let (bits, signed, fraction, bias) =
            if matches!(float, Ty::F32) { (Ty::U32, Ty::I32, 23, 127) } else { (Ty::U64, Ty::I64, 52, 1023) };
        Format { float, bits, signed, fraction, bias }
    }

    /// The number of bits.
    pub const fn width(self) -> u32 {
        if matches!(self.float, Ty::F32) { 32 } else { 64 }
    }

    pub fn infinity(self) -> i128 {
        (2 * self.bias + 1) << self.fraction
    }

    pub fn sign_bit(self) -> i128 {
        1 << (8 * self.bits.bytes() - 1)
    }

    /// The one NaN that results have.
    pub fn nan(self) -> i128 {
        self.infinity() | 1 << (self.fraction - 1)
    }

    /// The bits of `|x|`, which order as magnitudes do, with NaN last.
    pub fn magnitude(self, ir: &mut Ir, x: Val) -> Val {
        let bits = ir.bitcast(x, self.bits);
        ir.with(Op::And, bits, self.sign_bit() - 1)
    }

    /// The biased exponent of a magnitude, as an `I32`.
    pub fn exponent(self, ir: &mut Ir, magnitude: Val) -> Val {
        let field = ir.with(Op::Shr, magnitude, self.fraction);
        ir.cast(field, Ty::I32)
    }

    /// The bits of two to the power of a biased `exponent`.
    pub fn power(self, ir: &mut Ir, exponent: Val) -> Val {
        let wide = ir.cast(exponent, self.bits);
        ir.with(Op::Shl, wide, self.fraction)
    }

    /// `x` under the rule for zero.
    pub fn flush(self, ir: &mut Ir, x: Val) -> Val {
        let magnitude = self.magnitude(ir, x);
        let (tiny, zero) = (ir.with(Op::Le, magnitude, 1i128 << self.fraction), ir.int(self.float, 0));
        ir.select(tiny, zero, x)
    }

    /// `x`, or the float with the bits of the first of `cases` whose condition holds.
    pub fn unless(self, ir: &mut Ir, x: Val, cases: &[(Val, i128)]) -> Val {
        let ordinary = ir.bitcast(x, self.bits);
        let bits = cases.iter().rev().fold(ordinary, |otherwise, &(condition, bits)| {
            let special = ir.int(self.bits, bits);
            ir.select(condition, special, otherwise)
        });
        ir.bitcast(bits, self.float)
    }

    /// The positive float nearest to a number with this biased `exponent`. `significand` has one bit more than the
    /// float's, with the top one set, and `inexact` says whether the number has any bits below those.
    pub fn round(self, ir: &mut Ir, exponent: Val, significand: Val, inexact: Val) -> Val {
        let (kept, inexact) = (ir.with(Op::Shr, significand, 1), ir.cast(inexact, self.bits));
        let tips = ir.or(kept, inexact);
        let up = ir.and(significand, tips);
        let up = ir.with(Op::And, up, 1);
        // The leading bit adds one to the exponent, as does a carry out of the fraction.
        let below = ir.with(Op::Sub, exponent, 1);
        let (power, rounded) = (self.power(ir, below), ir.add(kept, up));
        let bits = ir.add(power, rounded);
        let (small, large) = (ir.with(Op::Le, exponent, 0), ir.with(Op::Lt, below, 2 * self.bias));
        let large = ir.not(large);
        let value = ir.bitcast(bits, self.float);
        self.unless(ir, value, &[(small, 0), (large, self.infinity())])
    }

    /// `magnitude` with a sign, and then under the rule for zero.
    pub fn signed(self, ir: &mut Ir, magnitude: Val, negative: Val) -> Val {
        let (bits, sign, none) =
            (ir.bitcast(magnitude, self.bits), ir.int(self.bits, self.sign_bit()), ir.int(self.bits, 0));
        let sign = ir.select(negative, sign, none);
        let bits = ir.or(bits, sign);
        let value = ir.bitcast(bits, self.float);
        self.flush(ir, value)
    }

    fn parts(self, ir: &mut Ir, x: Val) -> Parts {
        let (bits, magnitude) = (ir.bitcast(x, self.bits), self.magnitude(ir, x));
        let fraction = ir.with(Op::And, magnitude, (1i128 << self.fraction) - 1);
        Parts {
            negative: ir.apply(Op::Ne, &[bits, magnitude]),
            zero: ir.with(Op::Eq, magnitude, 0),
            infinite: ir.with(Op::Eq, magnitude, self.infinity()),
            nan: ir.is_nan(x),
            exponent: self.exponent(ir, magnitude),
            significand: ir.with(Op::Or, fraction, 1i128 << self.fraction),
        }
    }

    /// A significand, doubled if `doubled` is 1: as an integer, and as a float from 1 to 4.
    fn scaled(self, ir: &mut Ir, significand: Val, doubled: Val) -> (Val, Val) {
        let (count, exponent) = (ir.cast(doubled, self.bits), ir.with(Op::Add, doubled, self.bias - 1));
        let power = self.power(ir, exponent);
        let bits = ir.add(power, significand);
        (ir.apply(Op::Shl, &[significand, count]), ir.bitcast(bits, self.float))
    }

    /// Rounds the solution of `product(q) = target`, given an `estimate` of it from 1 to 2, by long division over the
    /// estimate's last bits. Both sides wrap, but their difference is small and so exact.
    fn solve(
        self,
        ir: &mut Ir,
        exponent: Val,
        estimate: Val,
        target: Val,
        product: impl Fn(&mut Ir, Val) -> Val,
    ) -> Val {
        let bits = ir.bitcast(estimate, self.bits);
        let significand = ir.with(Op::Sub, bits, ((self.bias - 1) << self.fraction) + (1 << (SLACK_BITS - 1)));
        let mut solution = ir.add(significand, significand);
        let rest = |ir: &mut Ir, solution| {
            let made = product(ir, solution);
            ir.sub(target, made)
        };
        for bit in (0..=SLACK_BITS).rev() {
            let larger = ir.with(Op::Add, solution, 1 << bit);
            let left = rest(ir, larger);
            let fits = ir.with(Op::Lt, left, self.sign_bit());
            solution = ir.select(fits, larger, solution);
        }
        let left = rest(ir, solution);
        let inexact = ir.with(Op::Ne, left, 0);
        self.round(ir, exponent, solution, inexact)
    }

    /// `a / b`, of flushed floats.
    pub fn divide(self, ir: &mut Ir, a: Val, b: Val) -> Val {
        let (a, b, no) = (self.parts(ir, a), self.parts(ir, b), ir.int(Ty::I32, 0));
        let smaller = ir.lt(a.significand, b.significand);
        let doubled = ir.cast(smaller, Ty::I32);
        let (top, bottom) = (self.scaled(ir, a.significand, doubled), self.scaled(ir, b.significand, no));
        let (estimate, target) = (ir.div(top.1, bottom.1), ir.with(Op::Shl, top.0, self.fraction + 1));
        let (gap, bias) = (ir.sub(a.exponent, b.exponent), ir.with(Op::Sub, doubled, self.bias));
        let exponent = ir.sub(gap, bias);
        let quotient = self.solve(ir, exponent, estimate, target, |ir, quotient| ir.mul(quotient, bottom.0));
        let (infinite, zero) = (ir.or(a.infinite, b.zero), ir.or(a.zero, b.infinite));
        let quotient = self.unless(ir, quotient, &[(infinite, self.infinity()), (zero, 0)]);
        let negative = ir.apply(Op::Xor, &[a.negative, b.negative]);
        let (given, made, quotient) =
            (ir.or(a.nan, b.nan), ir.and(infinite, zero), self.signed(ir, quotient, negative));
        self.unless(ir, quotient, &[(given, self.nan()), (made, self.nan())])
    }

    /// The square root of a flushed float.
    pub fn root(self, ir: &mut Ir, x: Val) -> Val {
        let x = self.parts(ir, x);
        let twice_biased = ir.with(Op::Add, x.exponent, self.bias);
        let (exponent, odd) = (ir.with(Op::Shr, twice_biased, 1), ir.with(Op::And, twice_biased, 1));
        let square = self.scaled(ir, x.significand, odd);
        let (estimate, target) = (ir.apply(Op::Sqrt, &[square.1]), ir.with(Op::Shl, square.0, self.fraction + 2));
        let root = self.solve(ir, exponent, estimate, target, |ir, root| ir.mul(root, root));
        let nan = ir.or(x.nan, x.negative);
        self.unless(ir, root, &[(nan, self.nan()), (x.zero, 0), (x.infinite, self.infinity())])
    }
}

/// A float taken apart.
struct Parts {
    negative: Val,
    zero: Val,
    infinite: Val,
    nan: Val,
    exponent: Val,
    significand: Val,
}
