//! Sums that stay accurate at any length: a tile is added as a tree, and tiles into a compensated accumulator.

use super::{Monoid, Shortcut, State, Tile, pairwise};
use crate::ir::{Ir, Op, Scalar, Ty, Val};

/// A running float sum, and the part of it that rounding dropped. That part is a constant zero once settled.
#[derive(Clone, Copy)]
pub(super) struct Compensated(pub Val, pub Val);

impl Compensated {
    pub fn settled(ir: &mut Ir, value: Val) -> Compensated {
        Compensated(value, ir.int(ir.ty(value), 0))
    }

    pub fn is_settled(self, ir: &Ir) -> bool {
        ir.as_constant(self.1).is_some()
    }

    /// Kahan's step. The dropped part is forgotten beside an infinity, where it would be NaN.
    pub fn add(self, ir: &mut Ir, term: Val) -> Compensated {
        if self.is_settled(ir) {
            return Compensated(ir.add(self.0, term), self.1);
        }
        let opaque_sum = |ir: &mut Ir, a, b| {
            let sum = ir.add(a, b);
            ir.apply(Op::Opaque, &[sum])
        };
        let term = opaque_sum(ir, term, self.1);
        Compensated(opaque_sum(ir, self.0, term), ir.apply(Op::AddError, &[self.0, term]))
    }

    pub fn scale(self, ir: &mut Ir, factor: Val) -> Compensated {
        Compensated(ir.mul(self.0, factor), if self.is_settled(ir) { self.1 } else { ir.mul(self.1, factor) })
    }

    pub fn value(self, ir: &mut Ir) -> Val {
        if self.is_settled(ir) { self.0 } else { ir.add(self.0, self.1) }
    }

    pub fn settle(self, ir: &mut Ir) -> Compensated {
        let value = self.value(ir);
        Compensated::settled(ir, value)
    }
}

/// The sum of some floats. Products go in by multiply-add, in chains short enough to be as accurate as a tree.
pub(super) fn add_up(ir: &mut Ir, terms: &[Val]) -> Val {
    let products = terms.iter().all(|&term| ir.node(term).op == Op::Mul);
    let chain = |chain: &[Val]| {
        chain[1..].iter().fold(chain[0], |sum, &term| {
            let product = ir.node(term);
            ir.fma(product.args()[0], product.args()[1], sum)
        })
    };
    let sums = if products { terms.chunks(4).map(chain).collect() } else { terms.to_vec() };
    pairwise(sums, |a, b| ir.add(a, b))
}

/// Each element's first argument, or zero where it is not valid.
pub(super) fn or_zero(ir: &mut Ir, tile: &Tile) -> Vec<Val> {
    let zero = ir.int(ir.ty(tile.elements[0].args[0]), 0);
    tile.elements.iter().map(|element| ir.select(element.valid, element.args[0], zero)).collect()
}

/// The sum of `F32` or `F64` values.
#[derive(Debug)]
pub struct FloatSum(pub Ty);

impl Monoid for FloatSum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn identity(&self) -> Vec<Scalar> {
        vec![Scalar::int(self.0, 0); 2]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        vec![args[0], ir.int(self.0, 0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let term = Compensated(b[0], b[1]).value(ir);
        let sum = Compensated(a[0], a[1]).add(ir, term);
        vec![sum.0, sum.1]
    }

    fn finish(&self, _: &mut Ir, state: &[Val]) -> Vec<Val> {
        vec![state[0]]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let terms = or_zero(ir, tile);
        let sum = add_up(ir, &terms);
        let sum = self.lift(ir, &[sum]);
        state.map_or_else(|| sum.clone(), |state| self.merge(ir, state, &sum))
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let sum = Compensated(state[0], state[1]).settle(ir);
        vec![sum.0, sum.1]
    }

    fn operator(&self) -> Option<Op> {
        Some(Op::Add)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(Op::Add))
    }
}

/// The sum, in this wider type, of `I32` values that fit 16 bits. A tile is added in 32 bits, which is far cheaper.
#[derive(Debug)]
pub struct SmallSum(pub Ty);

impl Monoid for SmallSum {
    fn name(&self) -> &'static str {
        "sum"
    }

    fn identity(&self) -> Vec<Scalar> {
        vec![Scalar::int(self.0, 0)]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        vec![ir.cast(args[0], self.0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        vec![ir.add(a[0], b[0])]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let terms = or_zero(ir, tile);
        let sum = pairwise(terms, |a, b| ir.add(a, b));
        let sum = self.lift(ir, &[sum]);
        state.map_or_else(|| sum.clone(), |state| self.merge(ir, state, &sum))
    }

    fn operator(&self) -> Option<Op> {
        Some(Op::Add)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(Op::Add))
    }
}

/// Powers of two of this float type, as units that keep a sum in range. Scaling by one is exact.
pub(super) struct Unit(pub Ty);

impl Unit {
    /// The unsigned type of the same size, the width of the fraction, and the exponent's bias.
    fn format(&self) -> (Ty, i128, i128) {
        if self.0 == Ty::F32 { (Ty::U32, 23, 127) } else { (Ty::U64, 52, 1023) }
    }

    pub fn least(&self) -> Scalar {
        Scalar { ty: self.0, bits: 1 << self.format().1 }
    }

    /// The unit at or below `magnitude`, kept where both it and its inverse are normal.
    pub fn below(&self, ir: &mut Ir, magnitude: Val) -> Val {
        let (bits, fraction, bias) = self.format();
        let value = ir.bitcast(magnitude, bits);
        let power = ir.with(Op::And, value, (2 * bias + 1) << fraction);
        let power = ir.with(Op::Max, power, 1i128 << fraction);
        let power = ir.with(Op::Min, power, (2 * bias - 1) << fraction);
        ir.bitcast(power, self.0)
    }

    /// From `1 / value` up to an eighth more, for any positive `value`, at the cost of one subtraction.
    pub fn rough_inverse(&self, ir: &mut Ir, value: Val) -> Val {
        let least = ir.constant(self.least());
        let value = ir.add(value, least);
        self.inverse(ir, value)
    }

    pub fn inverse(&self, ir: &mut Ir, unit: Val) -> Val {
        let (bits, fraction, bias) = self.format();
        let (twice_one, unit) = (ir.int(bits, (2 * bias) << fraction), ir.bitcast(unit, bits));
        let inverse = ir.sub(twice_one, unit);
        ir.bitcast(inverse, self.0)
    }
}

/// The Euclidean norm, free of overflow and underflow. The state is a [`Unit`] near the largest magnitude, and the
/// compensated sum of squares in that unit.
#[derive(Debug)]
pub struct Norm(pub Ty);

impl Monoid for Norm {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn identity(&self) -> Vec<Scalar> {
        let zero = Scalar::int(self.0, 0);
        vec![Unit(self.0).least(), zero, zero]
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        let tile = Tile::single(ir, args);
        self.fold(ir, None, &tile)
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let unit = ir.max(a[0], b[0]);
        let inverse = Unit(self.0).inverse(ir, unit);
        let [a, b] = [a, b].map(|state| {
            let ratio = ir.mul(state[0], inverse);
            let factor = ir.mul(ratio, ratio);
            Compensated(state[1], state[2]).scale(ir, factor)
        });
        let term = b.value(ir);
        let sum = a.add(ir, term);
        vec![unit, sum.0, sum.1]
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let root = ir.apply(Op::Sqrt, &[state[1]]);
        vec![ir.mul(root, state[0])]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let values = or_zero(ir, tile);
        let magnitudes = values.iter().map(|&value| ir.abs(value)).collect();
        let largest = pairwise(magnitudes, |a, b| ir.max(a, b));
        let unit = Unit(self.0).below(ir, largest);
        let inverse = Unit(self.0).inverse(ir, unit);
        let square = |&value: &Val| {
            let scaled = ir.mul(value, inverse);
            ir.mul(scaled, scaled)
        };
        let squares: Vec<Val> = values.iter().map(square).collect();
        let own = vec![unit, add_up(ir, &squares), ir.int(self.0, 0)];
        state.map_or_else(|| own.clone(), |state| self.merge(ir, state, &own))
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let sum = Compensated(state[1], state[2]).settle(ir);
        vec![state[0], sum.0, sum.1]
    }
}
