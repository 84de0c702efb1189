//! `logsumexp` in one pass, by online softmax, with the largest term left out of the sum so that small ones survive.
//!
//! The results are the peak and the rest, `sum(exp(x - peak))` over every element but one at the peak. So
//! `logsumexp(x)` is `peak + log1p(rest)`. The rest is 0 where the peak is not finite.

use super::moments::{Peak, weigh};
use super::sum::{Compensated, add_up};
use super::{Field, Monoid, Order, State, Steps, Tile, extended, pairwise};
use crate::ir::{Ir, Math, Op, Scalar, Ty, Val};

/// The state keeps the rest relative to a reference, which follows the peak as a [`Peak`] does.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct LogSumExp(pub Ty);

impl LogSumExp {
    fn rate(&self, ir: &mut Ir) -> Val {
        ir.float(self.0, std::f64::consts::LOG2_E)
    }

    fn results(&self, ir: &mut Ir, peak: Val, rest: Val) -> Vec<Val> {
        let (finite, zero) = (ir.is_finite(peak), ir.int(self.0, 0));
        vec![peak, ir.select(finite, rest, zero)]
    }
}

impl Monoid for LogSumExp {
    fn name(&self) -> &'static str {
        "logsumexp"
    }

    fn order(&self) -> Order {
        Order::Rounds
    }

    fn fields(&self) -> Vec<Field> {
        let peak = Field::new("peak", Scalar::float(self.0, f64::NEG_INFINITY));
        let reference = Field::new("reference", Peak(self.0).lowest());
        vec![peak, reference, Field::zero("rest", self.0), Field::zero("compensation", self.0)]
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let rate = self.rate(ir);
        let reference = Peak(self.0).follow(ir, [a[1], b[1]], rate);
        let (peak, overtaken) = (ir.max(a[0], b[0]), ir.min(a[0], b[0]));
        let [a, b] = [a, b].map(|state| {
            let factor = weigh(ir, state[1], reference, rate);
            Compensated(state[2], state[3]).scale(ir, factor)
        });
        let (rest, overtaken) = (b.value(ir), weigh(ir, overtaken, reference, rate));
        let term = ir.add(rest, overtaken);
        let sum = a.add(ir, term);
        vec![peak, reference, sum.0, sum.1]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let (values, zero, rate) = (tile.values_or(ir, f64::NEG_INFINITY), ir.int(self.0, 0), self.rate(ir));
        // In a knockout, every element but one at the peak loses once.
        let mut losers = Vec::new();
        let peak = pairwise(values, |a, b| {
            losers.push(ir.min(a, b));
            ir.max(a, b)
        });
        let reference = Peak(self.0).clamp(ir, peak);
        let terms: Vec<Val> = losers.into_iter().map(|loser| weigh(ir, loser, reference, rate)).collect();
        let rest = if terms.is_empty() { zero } else { add_up(ir, &terms) };
        extended(self, ir, state, vec![peak, reference, rest, zero])
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        let rate = self.rate(ir);
        let factor = weigh(ir, state[1], state[0], rate);
        let rest = ir.mul(state[2], factor);
        self.results(ir, state[0], rest)
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        let sum = Compensated(state[2], state[3]).settle(ir);
        vec![state[0], state[1], sum.0, sum.1]
    }

    fn canonical(&self, ir: &mut Ir, state: &[Val]) -> State {
        let (rate, reference) = (self.rate(ir), Peak(self.0).clamp(ir, state[0]));
        let factor = weigh(ir, state[1], reference, rate);
        vec![state[0], reference, ir.mul(state[2], factor), state[3]]
    }

    fn idle(&self, ir: &mut Ir, _: &[Val]) -> Option<Vec<Val>> {
        Some(vec![ir.float(self.0, f64::NEG_INFINITY)])
    }

    /// A later step may compute the elements with other roundings, as it does a scan, so none need equal the peak.
    fn in_steps(&self, steps: &mut dyn Steps, args: &[Val]) -> Option<Vec<Val>> {
        let peak = steps.repeat(Op::Max, args[0]);
        let ir = steps.ir();
        let (gap, zero) = (ir.sub(args[0], peak), ir.int(self.0, 0));
        let (term, is_below, is_tie) =
            (ir.apply(Op::Math(Math::Exp), &[gap]), ir.lt(args[0], peak), ir.le(peak, args[0]));
        let lower = ir.select(is_below, term, zero);
        let (below, ties) = (steps.repeat(Op::Add, lower), steps.count(is_tie, self.0));
        let ir = steps.ir();
        let others = ir.with(Op::Sub, ties, 1);
        let rest = ir.add(below, others);
        let rest = ir.with(Op::Max, rest, 0);
        Some(self.results(ir, peak, rest))
    }
}
