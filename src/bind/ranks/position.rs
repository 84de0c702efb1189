//! Where a quantile lies among the sorted elements, by each of NumPy's methods (Hyndman and Fan, 1996).
//!
//! NumPy rounds `(n - 1) * q` to a float, and that rounding can choose the element. Here the product is exact, in fixed
//! point, and is then rounded in the same way. So a device without float64 finds the same rank, at any length.

use crate::ir::{Ir, Op, Ty, Val};

const HALF: u64 = 1 << 63;

/// What is taken for a position between two elements.
#[derive(Clone, Copy, PartialEq)]
pub enum Between {
    Lower,
    Higher,
    /// With ties to even.
    Nearest,
    Midpoint,
    Linear,
    /// The higher one; and for a position on an element, the midpoint of that and the next.
    Averaged,
}

/// The position is `(n + stretch) * q + shift`, where the least element is at `first`.
#[derive(Clone, Copy)]
pub struct Method {
    stretch: f64,
    shift: f64,
    first: u8,
    pub between: Between,
}

const fn from_zero(between: Between) -> Method {
    Method { stretch: -1.0, shift: 0.0, first: 0, between }
}

const fn from_one(stretch: f64, shift: f64, between: Between) -> Method {
    Method { stretch, shift, first: 1, between }
}

/// The first is the default.
pub const METHODS: [(&str, Method); 13] = [
    ("linear", from_zero(Between::Linear)),
    ("lower", from_zero(Between::Lower)),
    ("higher", from_zero(Between::Higher)),
    ("nearest", from_zero(Between::Nearest)),
    ("midpoint", from_zero(Between::Midpoint)),
    ("inverted_cdf", from_one(0.0, 0.0, Between::Higher)),
    ("averaged_inverted_cdf", from_one(0.0, 0.0, Between::Averaged)),
    ("closest_observation", from_one(0.0, 0.0, Between::Nearest)),
    ("interpolated_inverted_cdf", from_one(0.0, 0.0, Between::Linear)),
    ("hazen", from_one(0.0, 0.5, Between::Linear)),
    ("weibull", from_one(1.0, 0.0, Between::Linear)),
    ("median_unbiased", from_one(1.0 / 3.0, 1.0 / 3.0, Between::Linear)),
    ("normal_unbiased", from_one(0.25, 0.375, Between::Linear)),
];

/// `whole + fraction / 2^64`, in two `U64`s.
#[derive(Clone, Copy)]
struct Fixed {
    whole: Val,
    fraction: Val,
}

impl Fixed {
    /// With another fraction added.
    fn plus(self, ir: &mut Ir, more: Val) -> Fixed {
        if ir.as_constant(more).is_some_and(|more| more.bits == 0) {
            return self;
        }
        let fraction = ir.add(self.fraction, more);
        let carries = ir.lt(fraction, more);
        Fixed { whole: counted(ir, self.whole, carries), fraction }
    }

    /// To the nearest float with this many digits, if it is at least a half and that has a fraction.
    fn rounded(self, ir: &mut Ir, digits: u32) -> Fixed {
        let (doubled, high) = (ir.with(Op::Shl, self.whole, 1), ir.with(Op::Shr, self.fraction, 63));
        let halves = ir.or(doubled, high);
        let ones = [1, 2, 4, 8, 16, 32].into_iter().fold(halves, |ones, by| {
            let lower = ir.with(Op::Shr, ones, by);
            ir.or(ones, lower)
        });
        let is_large = ir.with(Op::Min, ones, 1);
        let power = ir.add(ones, is_large);
        let last_place = ir.with(Op::Shl, power, 63 - digits);
        let (rounds, last) = (ir.with(Op::Min, last_place, 1), ir.and(self.fraction, last_place));
        let (dropped, is_odd) = (ir.sub(last_place, rounds), ir.with(Op::Min, last, 1));
        let under_half = ir.with(Op::Shr, dropped, 1);
        let nudge = ir.add(under_half, is_odd);
        let (nudged, kept) = (self.plus(ir, nudge), ir.not(dropped));
        Fixed { fraction: ir.and(nudged.fraction, kept), ..nudged }
    }
}

/// `count`, and one more where `condition` holds.
fn counted(ir: &mut Ir, count: Val, condition: Val) -> Val {
    let one = ir.cast(condition, Ty::U64);
    ir.add(count, one)
}

/// A float from 0 to 1 as the bits of two `I64`s, in units of `2^-63` and of `2^-127`.
pub fn in_fixed_point(ir: &mut Ir, q: Val) -> [Val; 2] {
    let [high_units, low_units] = [63, 64].map(|bits| ir.float(ir.ty(q), 2f64.powi(bits)));
    let scaled = ir.mul(q, high_units);
    let high = ir.apply(Op::Floor, &[scaled]);
    let rest = ir.sub(scaled, high);
    let rest = ir.mul(rest, low_units);
    [high, ir.apply(Op::Ceil, &[rest])].map(|part| {
        let part = ir.cast(part, Ty::U64);
        ir.cast(part, Ty::I64)
    })
}

impl Method {
    pub fn interpolates(self) -> bool {
        matches!(self.between, Between::Midpoint | Between::Linear | Between::Averaged)
    }

    /// The same, with another rule between elements.
    pub fn taking(self, between: Between) -> Method {
        Method { between, ..self }
    }

    /// For a `q` [`in_fixed_point`] that had this many `digits`, and then the count, all as `I64`: a rank, whether the
    /// next one takes part, and a weight in units of `2^-64`. A negative weight goes back from the next.
    pub fn locate(self, ir: &mut Ir, operands: &[Val], digits: u32) -> [Val; 3] {
        let count = ir.with(Op::Max, operands[2], 1);
        let [high, low, unsigned] = [operands[0], operands[1], count].map(|operand| ir.cast(operand, Ty::U64));
        let stretched = ir.with(Op::Add, unsigned, self.stretch.floor() as i64);
        let factor = ir.with(Op::Shl, stretched, 1);
        let product = Fixed { whole: ir.apply(Op::MulHigh, &[factor, high]), fraction: ir.mul(factor, high) };
        let (lower, lowest) = (ir.apply(Op::MulHigh, &[factor, low]), ir.mul(factor, low));
        let (product, is_inexact) = (product.plus(ir, lower), ir.with(Op::Min, lowest, 1));
        let mut position = Fixed { fraction: ir.or(product.fraction, is_inexact), ..product }.rounded(ir, digits);

        let [stretch, shift] = [self.stretch, self.shift].map(|number| (number.fract() * 2f64.powi(64)) as u64);
        if stretch > 0 {
            let more = ir.with(Op::MulHigh, high, 2 * stretch);
            position = position.plus(ir, more);
        }
        let shift = ir.int(Ty::U64, shift);
        let Fixed { whole, fraction } = position.plus(ir, shift);

        let (zero, half) = (ir.int(Ty::U64, 0), ir.int(Ty::U64, HALF));
        let (is_on, is_past, is_odd) = (ir.eq(fraction, zero), ir.lt(zero, fraction), ir.with(Op::And, whole, 1));
        let (rises, weight, blends) = match self.between {
            Between::Lower => (ir.bool(false), zero, ir.bool(false)),
            Between::Higher => (is_past, zero, ir.bool(false)),
            Between::Nearest => {
                let limit = ir.sub(half, is_odd);
                (ir.lt(limit, fraction), zero, ir.bool(false))
            }
            Between::Midpoint => (ir.bool(false), ir.select(is_on, zero, half), ir.bool(true)),
            Between::Linear => (ir.bool(false), fraction, ir.bool(true)),
            Between::Averaged => (is_past, half, is_on),
        };
        let place = counted(ir, whole, rises);
        let place = ir.cast(place, Ty::I64);
        let (rank, last) = (ir.with(Op::Sub, place, self.first), ir.with(Op::Sub, count, 1));
        let inside = ir.with(Op::Max, rank, 0);
        let (is_inside, has_next) = (ir.eq(inside, rank), ir.lt(rank, last));
        let has_next = ir.and(is_inside, has_next);
        [ir.min(inside, last), ir.and(blends, has_next), ir.cast(weight, Ty::I64)]
    }
}
