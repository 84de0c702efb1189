//! Reducers that leave some elements out.

use super::halves::same_state;
use super::{Element, Field, Monoid, Order, Reducer, State, Tile};
use crate::ir::{Ir, Val};

/// Takes a `Bool` that says whether the element counts, and then the arguments of `.0`.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Masked(pub Reducer);

/// Takes a row's length, as [`Monoid::has_length`] says, and then the arguments of `.0`.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Ragged(Reducer);

impl Reducer {
    /// The same result of the reducer that `wrap` makes of the one that does the work.
    fn wrapped<M: Monoid>(&self, wrap: fn(Reducer) -> M) -> Reducer {
        let whole = Reducer::new(wrap(self.source().0.clone()));
        self.selects().map_or(whole.clone(), |(_, result)| whole.selecting(result))
    }

    /// This reducer with a row's length before its arguments, so that a backend may stop there.
    pub fn ragged(&self) -> Reducer {
        self.wrapped(Ragged)
    }

    /// A reducer and its arguments that give the result of this one for the elements where `counts` holds.
    pub fn masking(&self, ir: &mut Ir, counts: Val, args: &[Val]) -> (Reducer, Vec<Val>) {
        if counts == ir.bool(true) {
            return (self.clone(), args.to_vec());
        }
        if let Some(idle) = self.idle(ir, args) {
            return (self.clone(), super::choose(ir, counts, args, &idle));
        }
        (self.wrapped(Masked), [&[counts], args].concat())
    }
}

impl Monoid for Masked {
    same_state!();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let unmasked =
            |Element { args, valid }: &Element| Element { args: args[1..].to_vec(), valid: ir.and(*valid, args[0]) };
        let elements = tile.elements.iter().map(unmasked).collect();
        self.0.fold(ir, state, &Tile { elements, ascending: tile.ascending })
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.finish(ir, state)
    }
}

impl Monoid for Ragged {
    same_state!();

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        let elements =
            tile.elements.iter().map(|it| Element { args: it.args[1..].to_vec(), valid: it.valid }).collect();
        self.0.fold(ir, state, &Tile { elements, ascending: tile.ascending })
    }

    fn finish(&self, ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        self.0.finish(ir, state)
    }

    fn has_length(&self) -> bool {
        true
    }
}
