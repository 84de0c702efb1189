//! `argmin` and `argmax`: NaN first, then the value, then the lowest logical index.

use super::{Field, Monoid, Operator, Order, Shortcut, State, Tile, extended, fold_pairwise, pairwise};
use crate::ir::{Ir, Op, Scalar, Ty, Val};

/// Takes a value and its logical index, and gives the index of the `Op::Min` or the `Op::Max`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ArgExtremum {
    pub op: Op,
    pub value: Ty,
    /// `U32` where every index is under its maximum, else `U64`.
    pub index: Ty,
}

impl ArgExtremum {
    /// Whether `value` is `best`, the extremum of some values that include it.
    fn attains(&self, ir: &mut Ir, value: Val, best: Val) -> Val {
        let same = ir.eq(value, best);
        let nan = if self.value.is_float() { ir.is_nan(value) } else { ir.bool(false) };
        ir.or(same, nan)
    }
}

impl Monoid for ArgExtremum {
    fn name(&self) -> &'static str {
        if self.op == Op::Min { "argmin" } else { "argmax" }
    }

    fn order(&self) -> Order {
        Order::Free
    }

    /// The highest index makes an idle lane lose every tie.
    fn fields(&self) -> Vec<Field> {
        vec![Operator(self.op, self.value).field(), Field::new("index", Scalar::int(self.index, -1))]
    }

    fn lift(&self, _: &mut Ir, args: &[Val]) -> State {
        args.to_vec()
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let best = ir.apply(self.op, &[a[0], b[0]]);
        let none = ir.int(self.index, -1);
        let [first, second] = [a, b].map(|state| {
            let attains = self.attains(ir, state[0], best);
            ir.select(attains, state[1], none)
        });
        vec![best, ir.min(first, second)]
    }

    fn finish(&self, _: &mut Ir, state: &[Val]) -> Vec<Val> {
        vec![state[1]]
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Pick(self.op))
    }

    /// Finds the tile's extremum first, which a sibling `min` or `max` shares, and then the first element that has it.
    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        if !tile.ascending {
            return fold_pairwise(self, ir, state, tile);
        }
        let idle = self.fields().into_iter().map(|field| ir.constant(field.identity)).collect::<State>();
        let values = tile.elements.iter().map(|element| ir.select(element.valid, element.args[0], idle[0])).collect();
        let best = pairwise(values, |a, b| ir.apply(self.op, &[a, b]));
        let index = tile.elements.iter().rev().fold(idle[1], |later, element| {
            let attains = self.attains(ir, element.args[0], best);
            let found = ir.and(attains, element.valid);
            ir.select(found, element.args[1], later)
        });
        extended(self, ir, state, vec![best, index])
    }
}
