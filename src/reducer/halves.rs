//! Reducers made from another: the half that makes states, the half that merges them, and one result alone, and
//! the same with its merges the other way round.

use super::{Field, Monoid, Order, Reducer, Shortcut, State, Steps, Tile};
use crate::ir::{Ir, Val};

/// The first half of a reducer: its results are the fields of the settled state.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Partial(pub Reducer);

/// The second half of a reducer: its arguments are the fields of states.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Merging(pub Reducer);

/// A reducer with only one of its results.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Selected(pub Reducer, pub usize);

/// A reducer that is given its elements from the last to the first.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Backwards(pub Reducer);

/// The methods of a reducer whose state is that of `self.0`.
macro_rules! same_state {
    () => {
        fn order(&self) -> Order {
            self.0.order()
        }

        fn fields(&self) -> Vec<Field> {
            self.0.fields()
        }

        fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
            self.0.merge(ir, a, b)
        }

        fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
            self.0.settle(ir, state)
        }

        fn canonical(&self, ir: &mut Ir, state: &[Val]) -> State {
            self.0.canonical(ir, state)
        }
    };
}
pub(super) use same_state;

impl Monoid for Partial {
    same_state!();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        self.0.fold(ir, state, tile)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.canonical(ir, state)
    }

    fn shortcut(&self) -> Option<Shortcut> {
        self.0.shortcut()
    }
}

impl Monoid for Merging {
    same_state!();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        self.0.settle(ir, args)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.finish(ir, state)
    }
}

impl Monoid for Selected {
    same_state!();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        self.0.fold(ir, state, tile)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        vec![self.0.finish(ir, state)[self.1]]
    }

    fn idle(&self, ir: &mut Ir, args: &[Val]) -> Option<Vec<Val>> {
        self.0.idle(ir, args)
    }

    fn in_steps(&self, steps: &mut dyn Steps, args: &[Val]) -> Option<Vec<Val>> {
        Some(vec![self.0.in_steps(steps, args)?[self.1]])
    }

    fn has_length(&self) -> bool {
        self.0.has_length()
    }

    fn selects(&self) -> Option<(&Reducer, usize)> {
        Some((&self.0, self.1))
    }
}

impl Monoid for Backwards {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn order(&self) -> Order {
        self.0.order()
    }

    fn fields(&self) -> Vec<Field> {
        self.0.fields()
    }

    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        self.0.lift(ir, args)
    }

    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State {
        self.0.merge(ir, b, a)
    }

    fn settle(&self, ir: &mut Ir, state: &[Val]) -> State {
        self.0.settle(ir, state)
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.finish(ir, state)
    }
}
