//! A sum of floats whose bits do not depend on the order of its terms.
//!
//! Every term is cut into signed digits at fixed binary positions, each rounded from what the higher ones left. So a
//! term's digit at a position depends on nothing else, and digits add as integers. The state keeps the totals at the
//! highest position that any term reaches and at a few below it, and the result is their sum, rounded once.

use super::sum::add_up;
use super::{Field, Meaning, Monoid, Order, State, Tile, pairwise};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};

/// The bits from one position to the next. A digit is at most 2^20 in magnitude, so an `I64` holds 2^42 with room to spare.
const WIDTH: i128 = 21;
/// The most digits that are added in 32 bits.
const BATCH: usize = 1024;

/// The sum of `F32` or `F64` values. Each term is kept to within 2^-42 of the largest one, or 2^-84 in `F64`.
///
/// The state is the top position, a plain sum, and the totals from the top down. The plain sum is of scaled terms, so
/// it is finite unless a term is not, and only then is it used.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ExactSum(pub Ty);

impl ExactSum {
    /// The most terms that the totals are sure to hold.
    pub const LONGEST: u64 = 1 << 42;

    fn digits(&self) -> usize {
        if self.0 == Ty::F32 { 3 } else { 5 }
    }

    /// The totals of `state`, as they are when the top position is `top`, which is no lower than its own.
    fn aligned(&self, ir: &mut Ir, state: &[Val], top: Val) -> Vec<Val> {
        let (rise, zero) = (ir.sub(top, state[0]), ir.int(Ty::I64, 0));
        let total = |digit: usize| {
            (0..=digit).rev().fold(zero, |otherwise, by| {
                let rose = ir.with(Op::Eq, rise, by as u64);
                ir.select(rose, state[2 + digit - by], otherwise)
            })
        };
        (0..self.digits()).map(total).collect()
    }

    /// The totals of the digits of `terms`, which are in units of the top position.
    fn cut(&self, ir: &mut Ir, mut terms: Vec<Val>) -> Vec<Val> {
        let format = Format::of(self.0);
        let total = |digit: usize| {
            // Adding this rounds to a multiple of the position's unit, and leaves the digit in the low bits.
            let rounder = Scalar::float(self.0, libm::ldexp(1.5, (format.fraction - WIDTH * digit as i128) as i32));
            let (bias, rounder) = (rounder.bits as u32, ir.constant(rounder));
            let take = |term: &mut Val| {
                let rounded = exact_plus(ir, *term, rounder);
                // A compiler that regrouped any of these steps would change the digits.
                let hidden = ir.apply(Op::Opaque, &[rounded]);
                let untaken = ir.sub(rounder, hidden);
                let untaken = ir.apply(Op::Opaque, &[untaken]);
                let rest = exact_plus(ir, *term, untaken);
                *term = ir.apply(Op::Opaque, &[rest]);
                let bits = ir.bitcast(rounded, format.bits);
                ir.cast(bits, Ty::I32)
            };
            let digits: Vec<Val> = terms.iter_mut().map(take).collect();
            let batch = |digits: &[Val]| {
                let biased = pairwise(digits.to_vec(), |a, b| ir.add(a, b));
                let sum = ir.with(Op::Sub, biased, i128::from(bias) * digits.len() as i128);
                ir.cast(sum, Ty::I64)
            };
            pairwise(digits.chunks(BATCH).map(batch).collect(), |a, b| ir.add(a, b))
        };
        (0..self.digits()).map(total).collect()
    }
}

/// `term + more`. A term that is a product is an exact one, so it makes no difference whether a device fuses the two.
fn exact_plus(ir: &mut Ir, term: Val, more: Val) -> Val {
    let node = ir.node(term);
    if node.op == Op::Mul { ir.fma(node.args()[0], node.args()[1], more) } else { ir.add(term, more) }
}

/// `totals` with carries made, so that all but the first are from 0 up to 2^`WIDTH`.
fn carried(ir: &mut Ir, mut totals: Vec<Val>) -> Vec<Val> {
    for digit in (1..totals.len()).rev() {
        let carry = ir.with(Op::Shr, totals[digit], WIDTH);
        totals[digit] = ir.with(Op::And, totals[digit], (1 << WIDTH) - 1);
        totals[digit - 1] = ir.add(totals[digit - 1], carry);
    }
    totals
}

/// The leading bits of a number in carried `digits`, none negative, with the first at bit 62; the power of two that
/// they are in units of, relative to the first digit; and whether any bit was left out.
fn leading_bits(ir: &mut Ir, digits: &[Val]) -> (Val, Val, Val) {
    let zero = ir.int(Ty::I64, 0);
    let (mut head, mut power) = (digits[0], ir.int(Ty::I32, 0));
    // Whole digits go in while there is room. `next` is the first that did not.
    let (mut next, mut had_room, mut dropped) = (zero, ir.bool(true), zero);
    let mut shift = |ir: &mut Ir, head: &mut Val, by: i128, filling: Val| {
        let room = ir.with(Op::Lt, *head, 1i128 << (63 - by));
        let (raised, lowered) = (ir.with(Op::Shl, *head, by), ir.with(Op::Sub, power, by));
        let filled = ir.or(raised, filling);
        (*head, power) = (ir.select(room, filled, *head), ir.select(room, lowered, power));
        room
    };
    for &digit in &digits[1..] {
        let room = shift(ir, &mut head, WIDTH, digit);
        let (spare, lost) = (ir.select(room, zero, digit), ir.select(had_room, zero, digit));
        (next, dropped, had_room) = (ir.select(had_room, spare, next), ir.or(dropped, lost), room);
    }
    // Where a digit is waiting, fewer than its width of bits are missing, so it never leaves its own field.
    for by in [32, 16, 8, 4, 2, 1] {
        let raised = ir.with(Op::Shl, next, by);
        let (filling, rest) = (ir.with(Op::Shr, raised, WIDTH), ir.with(Op::And, raised, (1 << WIDTH) - 1));
        let room = shift(ir, &mut head, by, filling);
        next = ir.select(room, rest, next);
    }
    (head, power, ir.or(dropped, next))
}

impl Monoid for ExactSum {
    fn name(&self) -> &'static str {
        "exact_sum"
    }

    fn order(&self) -> Order {
        Order::Free
    }

    fn fields(&self) -> Vec<Field> {
        let totals = vec![Field::zero("digits", Ty::I64); self.digits()];
        [vec![Field::zero("top", Ty::I32), Field::zero("plain_sum", self.0)], totals].concat()
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let (top, plain) = (ir.max(a[0], b[0]), ir.add(a[1], b[1]));
        let (a, b) = (self.aligned(ir, a, top), self.aligned(ir, b, top));
        [top, plain].into_iter().chain(a.into_iter().zip(b).map(|(a, b)| ir.add(a, b))).collect()
    }

    /// Finds the top position first, so that the whole tile is cut there and aligned once.
    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let (format, terms) = (Format::of(self.0), tile.values_or(ir, 0.0));
        let high_word = |&term: &Val| {
            let magnitude = format.magnitude(ir, term);
            let high = ir.with(Op::Shr, magnitude, 8 * self.0.bytes() as i128 - 32);
            ir.cast(high, Ty::I32)
        };
        let largest = pairwise(terms.iter().map(high_word).collect(), |a, b| ir.max(a, b));
        let exponent = ir.with(Op::Shr, largest, format.fraction % 32);
        // The exponent over `WIDTH`, by a product that is exact for eleven bits.
        let product = ir.with(Op::Mul, exponent, (1 << 16) / WIDTH + 1);
        let own = ir.with(Op::Shr, product, 16);
        let top = state.map_or(own, |state| ir.max(state[0], own));

        let lowered = ir.with(Op::Mul, top, -WIDTH);
        let exponent = ir.with(Op::Add, lowered, 2 * format.bias - 1);
        let scale = format.power(ir, exponent);
        let scale = ir.bitcast(scale, self.0);
        let scaled = |&term: &Val| {
            let term = format.flush(ir, term);
            ir.mul(term, scale)
        };
        let terms: Vec<Val> = terms.iter().map(scaled).collect();
        let (plain, totals) = (add_up(ir, &terms), self.cut(ir, terms));
        let Some(state) = state else { return [vec![top, plain], totals].concat() };
        let (plain, earlier) = (ir.add(state[1], plain), self.aligned(ir, state, top));
        [top, plain].into_iter().chain(earlier.into_iter().zip(totals).map(|(a, b)| ir.add(a, b))).collect()
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let (format, totals) = (Format::of(self.0), &state[2..]);
        let first = carried(ir, totals.to_vec())[0];
        let negative = ir.with(Op::Lt, first, 0);
        let magnitude = |&total: &Val| {
            let opposite = ir.neg(total);
            ir.select(negative, opposite, total)
        };
        let magnitudes = totals.iter().map(magnitude).collect();
        let digits = carried(ir, magnitudes);
        let (head, power, dropped) = leading_bits(ir, &digits);

        let spare = 61 - format.fraction;
        let (kept, below) = (ir.with(Op::Shr, head, spare), ir.with(Op::And, head, (1i128 << spare) - 1));
        let (significand, dropped) = (ir.cast(kept, format.bits), ir.or(dropped, below));
        let (inexact, unit) = (ir.with(Op::Ne, dropped, 0), ir.with(Op::Mul, state[0], WIDTH));
        let exponent = ir.add(unit, power);
        let exponent = ir.with(Op::Add, exponent, 63);
        let (rounded, zero) = (format.round(ir, exponent, significand, inexact), ir.with(Op::Eq, head, 0));
        let rounded = format.unless(ir, rounded, &[(zero, 0)]);
        let sum = format.signed(ir, rounded, negative);
        let (finite, nan) = (ir.is_finite(state[1]), ir.is_nan(state[1]));
        let sum = ir.select(finite, sum, state[1]);
        vec![format.unless(ir, sum, &[(nan, format.nan())])]
    }

    fn meaning(&self) -> Meaning {
        Meaning::Repeats(Op::Add)
    }
}
