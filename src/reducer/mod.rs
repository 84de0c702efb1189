//! Reducers as data: a state, its identity, and how to lift, merge and finish it, all as scalar formulas.
//!
//! A backend only calls these methods to write formulas, so it gets every reducer, and a reducer every backend.

mod basic;
mod exact;
mod extremum;
pub mod moments;
mod sum;

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::ir::{Ir, Op, Scalar, Ty, Val};

pub use basic::{Custom, Merging, Operator, Partial, Selected};
pub use exact::ExactSum;
pub use extremum::ArgExtremum;
pub use sum::{FloatSum, Norm, SmallSum};

/// The fields of a reducer's state.
pub type State = Vec<Val>;

/// One element on its way into a reducer.
#[derive(Clone, Debug)]
pub struct Element {
    pub args: Vec<Val>,
    /// False for a place past the end of the data, whose arguments hold anything at all.
    pub valid: Val,
}

/// The elements, at least one, that a thread holds at once for one result.
#[derive(Clone, Debug)]
pub struct Tile {
    pub elements: Vec<Element>,
    /// Whether the elements are known to come in the order of their logical index.
    pub ascending: bool,
}

impl Tile {
    pub fn single(ir: &mut Ir, args: &[Val]) -> Tile {
        Tile { elements: vec![Element { args: args.to_vec(), valid: ir.bool(true) }], ascending: true }
    }
}

/// A way to replace a run of elements by one, with plain operations in the arguments' own types.
#[derive(Clone, Copy, Debug)]
pub enum Shortcut {
    /// Repeating this operation over the one argument.
    Repeat(Op),
    /// Taking the first element whose first argument is the `Op::Min` or the `Op::Max`. The second is its index.
    Pick(Op),
}

impl Shortcut {
    pub const LONGEST: usize = 1 << 14;
}

/// A commutative monoid. The `Debug` form must tell any two that differ apart.
pub trait Monoid: Debug + Send + Sync {
    /// A word of ours for variable names and `explain`; never a user's text.
    fn name(&self) -> &'static str;

    fn identity(&self) -> Vec<Scalar>;

    /// The state of one element.
    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State;

    /// The state of both. In a long chain of merges, `a` is the running state, and its compensation keeps the chain
    /// accurate. Settled states skip that work, and are for trees.
    fn merge(&self, ir: &mut Ir, a: &[Val], b: &[Val]) -> State;

    /// The results, from a settled state.
    fn finish(&self, _ir: &mut Ir, state: &[Val]) -> Vec<Val> {
        state.to_vec()
    }

    /// The running `state` with a whole tile added; or with none, the tile's own settled state.
    fn fold(&self, ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
        fold_pairwise(self, ir, state, tile)
    }

    /// The same state with its compensation applied. Those fields become constants, and stay so in merges.
    fn settle(&self, _ir: &mut Ir, state: &[Val]) -> State {
        state.to_vec()
    }

    /// The operation that this reducer repeats over its one argument, if that is all it does. Rewrites ask.
    fn operator(&self) -> Option<Op> {
        None
    }

    /// How up to [`Shortcut::LONGEST`] elements can be made into one before they are lifted, if they can.
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }

    /// The reducer and the number of the result that this one merely gives, so that its siblings can share a fold.
    fn selects(&self) -> Option<(&Reducer, usize)> {
        None
    }
}

/// Lifts each element and merges them as a balanced tree.
fn fold_pairwise(monoid: &(impl Monoid + ?Sized), ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
    let identity = constants(ir, &monoid.identity());
    let lift = |element: &Element| {
        let lifted = monoid.lift(ir, &element.args);
        lifted.iter().zip(&identity).map(|(&field, &idle)| ir.select(element.valid, field, idle)).collect()
    };
    let lifted: Vec<State> = tile.elements.iter().map(lift).collect();
    let merged = pairwise(lifted, |a, b| monoid.merge(ir, &a, &b));
    state.map_or_else(|| merged.clone(), |state| monoid.merge(ir, state, &merged))
}

/// Combines `items`, at least one, as a balanced tree: rounding errors grow with its depth.
pub fn pairwise<T>(mut items: Vec<T>, mut combine: impl FnMut(T, T) -> T) -> T {
    while items.len() > 1 {
        let mut level = std::mem::take(&mut items).into_iter();
        while let Some(a) = level.next() {
            items.push(match level.next() {
                Some(b) => combine(a, b),
                None => a,
            });
        }
    }
    items.pop().expect("a tile has an element")
}

pub fn constants(ir: &mut Ir, values: &[Scalar]) -> State {
    values.iter().map(|&value| ir.constant(value)).collect()
}

/// A shared [`Monoid`] that can be compared and hashed.
#[derive(Clone)]
pub struct Reducer {
    monoid: Arc<dyn Monoid>,
    key: Arc<str>,
}

impl Reducer {
    pub fn new(monoid: impl Monoid + 'static) -> Reducer {
        Reducer { key: format!("{monoid:?}").into(), monoid: Arc::new(monoid) }
    }

    /// For each field of a settled state, whether it has to be stored. The others are constants.
    pub fn stored_fields(&self) -> Vec<bool> {
        let mut ir = Ir::default();
        let state: State = self.identity().iter().enumerate().map(|(at, field)| ir.input(at, field.ty)).collect();
        self.settle(&mut ir, &state).into_iter().map(|field| ir.as_constant(field).is_none()).collect()
    }

    pub fn stored_bytes(&self) -> u64 {
        let stored = self.identity().into_iter().zip(self.stored_fields()).filter(|(_, stored)| *stored);
        stored.map(|(field, _)| field.ty.bytes() as u64).sum()
    }

    /// The type of the first result.
    pub fn result(&self) -> Ty {
        let mut ir = Ir::default();
        let identity = constants(&mut ir, &self.identity());
        let results = self.finish(&mut ir, &identity);
        ir.ty(results[0])
    }
}

impl Deref for Reducer {
    type Target = dyn Monoid;

    fn deref(&self) -> &Self::Target {
        &*self.monoid
    }
}

impl Debug for Reducer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.key)
    }
}

impl PartialEq for Reducer {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Reducer {}

impl Hash for Reducer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key.hash(hasher);
    }
}
