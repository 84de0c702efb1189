//! The Euclidean norm, free of overflow and underflow: squares are summed in a power of two near the largest magnitude.

use super::sum::{Compensated, add_up};
use super::{Field, Meaning, Monoid, Order, State, Steps, Tile, extended, pairwise};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};

/// Powers of two of this float type, as units that keep a sum in range. Scaling by one is exact.
pub(super) struct Unit(pub Ty);

impl Unit {
    fn least(&self) -> Scalar {
        Scalar { ty: self.0, bits: 1 << Format::of(self.0).fraction }
    }

    /// The unit at or below `magnitude`, kept where both it and its inverse are normal.
    fn below(&self, ir: &mut Ir, magnitude: Val) -> Val {
        let format @ Format { bits, fraction, bias, .. } = Format::of(self.0);
        let value = ir.bitcast(magnitude, bits);
        let power = ir.with(Op::And, value, format.infinity());
        let power = ir.with(Op::Max, power, 1i128 << fraction);
        let power = ir.with(Op::Min, power, (2 * bias - 1) << fraction);
        ir.bitcast(power, self.0)
    }

    /// From `1 / value` up to an eighth more, for a positive `value` with a normal inverse, by one subtraction.
    pub fn rough_inverse(&self, ir: &mut Ir, value: Val) -> Val {
        let least = ir.constant(self.least());
        let value = ir.add(value, least);
        self.inverse(ir, value)
    }

    fn inverse(&self, ir: &mut Ir, unit: Val) -> Val {
        let Format { bits, fraction, bias, .. } = Format::of(self.0);
        let (twice_one, unit) = (ir.int(bits, (2 * bias) << fraction), ir.bitcast(unit, bits));
        let inverse = ir.sub(twice_one, unit);
        ir.bitcast(inverse, self.0)
    }

    /// The square of `value` in `unit`.
    fn square(&self, ir: &mut Ir, value: Val, unit: Val) -> Val {
        let inverse = self.inverse(ir, unit);
        let scaled = ir.mul(value, inverse);
        ir.mul(scaled, scaled)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Norm(pub Ty);

impl Monoid for Norm {
    fn name(&self) -> &'static str {
        "norm"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        let unit = Field::new("unit", Unit(self.0).least());
        vec![unit, Field::zero("squares", self.0), Field::zero("compensation", self.0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let unit = ir.max(a[0], b[0]);
        let [a, b] = [a, b].map(|state| {
            let factor = Unit(self.0).square(ir, state[0], unit);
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
        let values = tile.values_or(ir, 0.0);
        let magnitudes = values.iter().map(|&value| ir.abs(value)).collect();
        let largest = pairwise(magnitudes, |a, b| ir.max(a, b));
        let unit = Unit(self.0).below(ir, largest);
        let squares: Vec<Val> = values.iter().map(|&value| Unit(self.0).square(ir, value, unit)).collect();
        let own = vec![unit, add_up(ir, &squares), ir.int(self.0, 0)];
        extended(self, ir, state, own)
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let sum = Compensated(state[1], state[2]).settle(ir);
        vec![state[0], sum.0, sum.1]
    }

    fn meaning(&self) -> Meaning {
        Meaning::EuclideanNorm
    }

    fn idle(&self, ir: &mut Ir, _: &[Val]) -> Option<Vec<Val>> {
        Some(vec![ir.int(self.0, 0)])
    }

    fn in_steps(&self, steps: &mut dyn Steps, args: &[Val]) -> Option<Vec<Val>> {
        let magnitude = steps.ir().abs(args[0]);
        let largest = steps.repeat(Op::Max, magnitude);
        let unit = Unit(self.0).below(steps.ir(), largest);
        let square = Unit(self.0).square(steps.ir(), args[0], unit);
        let squares = steps.repeat(Op::Add, square);
        Some(self.finish(steps.ir(), &[unit, squares]))
    }
}
