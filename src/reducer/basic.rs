//! The reducers with no arithmetic of their own: a repeated operation, and a user's formulas.

use super::sum::add_up;
use super::{Field, Meaning, Monoid, Order, Shortcut, State, Tile, extended, fold_pairwise};
use crate::ir::{Formula, Ir, Op, Scalar, Ty, Val};

/// Repeats `Min`, `Max`, `And`, `Or`, `Xor`, `Add` or `Mul`. A sum of floats is not compensated, nor a product scaled.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Operator(pub Op, pub Ty);

impl Operator {
    pub fn field(&self) -> Field {
        match self.0 {
            Op::Min => Field::new("min", Scalar::float(self.1, f64::INFINITY)),
            Op::Max => Field::new("max", Scalar::float(self.1, f64::NEG_INFINITY)),
            Op::And => Field::new("all", Scalar::int(self.1, -1)),
            Op::Or => Field::zero("any", self.1),
            Op::Xor => Field::zero("parity", self.1),
            Op::Add => Field::zero("sum", self.1),
            Op::Mul => Field::new("product", Scalar::int(self.1, 1)),
            other => unreachable!("{other:?} is not associative"),
        }
    }
}

impl Monoid for Operator {
    fn name(&self) -> &'static str {
        self.field().name
    }

    fn order(&self) -> Order {
        if matches!(self.0, Op::Add | Op::Mul) && self.1.is_float() { Order::Rounds } else { Order::Free }
    }

    fn fields(&self) -> Vec<Field> {
        vec![self.field()]
    }

    fn lift(&self, _: &mut Ir, args: &[Val]) -> State {
        args.to_vec()
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        vec![ir.apply(self.0, &[a[0], b[0]])]
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        if self.0 != Op::Add || !self.1.is_float() {
            return fold_pairwise(self, ir, state, tile);
        }
        let terms = tile.values_or(ir, 0.0);
        let own = vec![add_up(ir, &terms)];
        extended(self, ir, state, own)
    }

    fn meaning(&self) -> Meaning {
        Meaning::Repeats(self.0)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(self.0))
    }
}

/// A user's reducer. The leaves of `lift` are its arguments, of `merge` two states in a row, and of `finish` one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Custom {
    pub order: Order,
    pub identity: Vec<Scalar>,
    pub lift: Formula,
    pub merge: Formula,
    pub finish: Formula,
}

impl Monoid for Custom {
    fn name(&self) -> &'static str {
        "Reducer"
    }

    fn order(&self) -> Order {
        self.order
    }

    fn fields(&self) -> Vec<Field> {
        self.identity.iter().map(|&identity| Field::new("field", identity)).collect()
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        ir.inline(&self.lift, |_, number, _| args[number])
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        let both = [a, b].concat();
        ir.inline(&self.merge, |_, number, _| both[number])
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        ir.inline(&self.finish, |_, number, _| state[number])
    }
}
