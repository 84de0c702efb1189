//! The reducers with no arithmetic of their own: a repeated operation, a user's formulas, and the two halves of another.

use super::{Monoid, Reducer, Shortcut, State, Tile};
use crate::ir::{Formula, Ir, Op, Scalar, Ty, Val};

/// Repeats `Mul`, `Min`, `Max`, `And`, `Or`, or `Add` on integers.
#[derive(Debug)]
pub struct Operator(pub Op, pub Ty);

impl Monoid for Operator {
    fn name(&self) -> &'static str {
        match self.0 {
            Op::Mul => "product",
            Op::Min => "min",
            Op::Max => "max",
            Op::And => "all",
            Op::Or => "any",
            _ => "sum",
        }
    }

    fn identity(&self) -> Vec<Scalar> {
        vec![match self.0 {
            Op::Mul => Scalar::int(self.1, 1),
            Op::Min => Scalar::float(self.1, f64::INFINITY),
            Op::Max => Scalar::float(self.1, f64::NEG_INFINITY),
            Op::And => Scalar::int(self.1, -1),
            _ => Scalar::int(self.1, 0),
        }]
    }

    fn lift(&self, _: &mut Ir, args: &[Val]) -> State {
        args.to_vec()
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        vec![ir.apply(self.0, &[a[0], b[0]])]
    }

    fn operator(&self) -> Option<Op> {
        Some(self.0)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        Some(Shortcut::Repeat(self.0))
    }
}

/// A user's reducer. The leaves of `lift` are its arguments, of `merge` two states in a row, and of `finish` one.
#[derive(Debug)]
pub struct Custom {
    pub identity: Vec<Scalar>,
    pub lift: Formula,
    pub merge: Formula,
    pub finish: Formula,
}

impl Monoid for Custom {
    fn name(&self) -> &'static str {
        "custom"
    }

    fn identity(&self) -> Vec<Scalar> {
        self.identity.clone()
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

/// The first half of a reducer: its results are the fields of the settled state.
#[derive(Debug)]
pub struct Partial(pub Reducer);

/// The second half of a reducer: its arguments are the fields of states.
#[derive(Debug)]
pub struct Merging(pub Reducer);

/// A reducer with only one of its results.
#[derive(Debug)]
pub struct Selected(pub Reducer, pub usize);

macro_rules! same_state {
    () => {
        fn name(&self) -> &'static str {
            self.0.name()
        }

        fn identity(&self) -> Vec<Scalar> {
            self.0.identity()
        }

        fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
            self.0.merge(ir, a, b)
        }

        fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
            self.0.settle(ir, state)
        }
    };
}

impl Monoid for Partial {
    same_state!();

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        self.0.lift(ir, args)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        self.0.shortcut()
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        self.0.fold(ir, state, tile)
    }
}

impl Monoid for Merging {
    same_state!();

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        self.0.settle(ir, args)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.finish(ir, state)
    }
}

impl Monoid for Selected {
    same_state!();

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        self.0.lift(ir, args)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        vec![self.0.finish(ir, state)[self.1]]
    }

    fn selects(&self) -> Option<(&Reducer, usize)> {
        Some((&self.0, self.1))
    }
}
