//! The sum of squared deviations from the mean: in one pass by Chan's merges, or by the corrected two-pass formula.

use super::halves::same_state;
use super::moments::{Anchor, Moments, Powers, Statistic};
use super::{Field, Meaning, Monoid, Order, State, Steps, Tile};
use crate::ir::{Format, Ir, Op, Ty, Val};

/// Takes a `Bool` that says whether the element counts, and its value.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Variance(Moments);

impl Variance {
    pub fn new(ty: Ty) -> Variance {
        let results = (0..=2).map(|power| Statistic::Sum(Powers::of([0].repeat(power)))).collect();
        Variance(Moments::new(ty, vec![Anchor::Mean], results))
    }

    /// The state that has these sums of the powers 0, 1 and 2 of the distances from `centre`, which is near the mean.
    pub fn state(&self, ir: &mut Ir, centre: Val, sums: [Val; 3]) -> State {
        self.0.joined(ir, vec![centre], &sums)
    }

    /// The centre and the sums of a settled state.
    pub fn parts(&self, ir: &mut Ir, state: &[Val]) -> (Val, [Val; 3]) {
        let (references, sums) = self.0.split(ir, state);
        (references[0], [sums[0], sums[1], sums[2]])
    }

    /// The result, from the sums of the powers 0, 1 and 2 of the distances from anything near the mean.
    pub fn from_sums(ir: &mut Ir, [count, drift, squares]: [Val; 3]) -> Val {
        let count = ir.with(Op::Max, count, 1);
        let shift = ir.div(drift, count);
        let excess = ir.mul(drift, shift);
        let corrected = ir.sub(squares, excess);
        let corrected = ir.with(Op::Max, corrected, 0);
        // Finite data whose squares overflow gives an infinity, and any other NaN.
        let [infinity, nan] = [f64::INFINITY, f64::NAN].map(|value| ir.float(ir.ty(squares), value));
        let (finite_data, finite) = (ir.is_finite(drift), ir.is_finite(squares));
        let beyond = ir.select(finite_data, infinity, nan);
        ir.select(finite, corrected, beyond)
    }
}

impl Monoid for Variance {
    same_state!();

    fn name(&self) -> &'static str {
        "variance"
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        self.0.fold(ir, state, tile)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let sums = self.0.finish(ir, state);
        vec![Variance::from_sums(ir, [sums[0], sums[1], sums[2]])]
    }

    fn meaning(&self) -> Meaning {
        Meaning::SquaredDeviations
    }

    fn idle(&self, ir: &mut Ir, args: &[Val]) -> Option<Vec<Val>> {
        Some(vec![ir.bool(false), args[1]])
    }

    fn in_steps(&self, steps: &mut dyn Steps, args: &[Val]) -> Option<Vec<Val>> {
        let (&[counts, value], ty) = (args, self.0.ty) else { unreachable!("a variance takes two arguments") };
        let [zero, one] = [0, 1].map(|number| steps.ir().int(ty, number));
        let counted = steps.ir().select(counts, value, zero);
        let (sum, count) = (steps.repeat(Op::Add, counted), steps.count(counts, ty));
        let ir = steps.ir();
        let mean = ir.div(sum, count);
        // Beside a huge mean, the square of its own rounding error would overflow, even for constant data.
        let root = 2f64.powi(Format::of(ty).bias as i32 / 2);
        let [huge, shrink] = [root, root.recip()].map(|number| ir.float(ty, number));
        let magnitude = ir.abs(mean);
        let is_huge = ir.lt(huge, magnitude);
        let (unit, inverse) = (ir.select(is_huge, huge, one), ir.select(is_huge, shrink, one));
        let centre = ir.mul(mean, inverse);
        let centre = ir.neg(centre);
        let deviation = ir.fma(value, inverse, centre);
        let deviation = ir.select(counts, deviation, zero);
        let square = ir.mul(deviation, deviation);
        let (drift, squares) = (steps.repeat(Op::Add, deviation), steps.repeat(Op::Add, square));
        let ir = steps.ir();
        let in_units = Variance::from_sums(ir, [count, drift, squares]);
        let scaled = ir.mul(in_units, unit);
        Some(vec![ir.mul(scaled, unit)])
    }
}
