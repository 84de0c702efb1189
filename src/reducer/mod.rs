//! Reducers as data: a state, its identity, and how to lift, merge and finish it, all as scalar formulas.
//!
//! A backend only calls these methods to write formulas, so it gets every reducer, and a reducer every backend. What
//! the planner may do with one follows from what it declares, never from its name or the shape of its formulas.

mod basic;
mod exact;
mod extremum;
mod halves;
mod logsumexp;
mod masked;
pub mod moments;
mod norm;
mod product;
mod recurrence;
mod sum;
#[cfg(test)]
mod tests;
mod variance;

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::ir::{Ir, Op, Scalar, Ty, Val};
pub use basic::{Custom, Operator};
pub use exact::ExactSum;
pub use extremum::ArgExtremum;
pub use halves::{Backwards, Merging, Partial, Selected};
pub use logsumexp::LogSumExp;
pub use norm::Norm;
pub use product::{Product, UnscaledProduct};
pub use recurrence::Recurrence;
pub use sum::{FloatSum, SmallSum};
pub use variance::Variance;

/// The value of each field of a reducer's state.
pub type State = Vec<Val>;

/// One field of a reducer's state.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    /// A word of ours for a kernel's variables; never a user's text.
    pub name: &'static str,
    /// Its value for no elements.
    pub identity: Scalar,
}

impl Field {
    pub fn new(name: &'static str, identity: Scalar) -> Field {
        Field { name, identity }
    }

    pub fn zero(name: &'static str, ty: Ty) -> Field {
        Field::new(name, Scalar::int(ty, 0))
    }
}

/// How the order of the merges shows in a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Order {
    /// Not at all: any order gives the same bits.
    Free,
    /// Only in how it is rounded.
    Rounds,
    /// In its meaning: the first state of a merge must be that of the earlier elements.
    Matters,
}

/// What a reducer computes, for the rewrites that can use that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// This operation, repeated over its one argument. So its results for two parts combine by the operation too.
    Repeats(Op),
    /// The sum of squared distances from the mean, of its second argument where its first is true.
    SquaredDeviations,
    /// The root of the sum of squares of its one argument.
    EuclideanNorm,
    Other,
}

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

    /// Each element's first argument, or `idle` where it is not valid.
    fn values_or(&self, ir: &mut Ir, idle: f64) -> Vec<Val> {
        let idle = ir.float(ir.ty(self.elements[0].args[0]), idle);
        self.elements.iter().map(|element| ir.select(element.valid, element.args[0], idle)).collect()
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

/// Makes the plain reductions of [`Monoid::in_steps`], all over the same elements. Each may use the results before it.
pub trait Steps {
    fn ir(&mut self) -> &mut Ir;

    /// `op` repeated over `value`.
    fn repeat(&mut self, op: Op, value: Val) -> Val;

    /// For how many elements `condition` holds, as a `ty`.
    fn count(&mut self, condition: Val, ty: Ty) -> Val;
}

/// A state with an identity and an associative merge.
pub trait Monoid: Keyed + Debug + Send + Sync {
    /// A word of ours for `explain` and for messages; never a user's text.
    fn name(&self) -> &'static str;

    fn order(&self) -> Order;

    fn fields(&self) -> Vec<Field>;

    /// The state of one element. A reducer defines this or [`Monoid::fold`].
    fn lift(&self, ir: &mut Ir, args: &[Val]) -> State {
        let tile = Tile::single(ir, args);
        self.fold(ir, None, &tile)
    }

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

    /// A settled state in the form that any order of merges gives, but for rounding. Its fields may then come from
    /// different stages, as they do where one stage cannot store them all.
    fn canonical(&self, _ir: &mut Ir, state: &[Val]) -> State {
        state.to_vec()
    }

    fn meaning(&self) -> Meaning {
        Meaning::Other
    }

    /// Arguments like `args` that count for nothing, if there are such.
    fn idle(&self, ir: &mut Ir, args: &[Val]) -> Option<Vec<Val>> {
        let Meaning::Repeats(op) = self.meaning() else { return None };
        let identity = Operator(op, ir.ty(args[0])).field().identity;
        Some(vec![ir.constant(identity)])
    }

    /// The same results from plain reductions that visit the elements several times, if there is such a form. It is
    /// cheaper where a row stays on chip, and it needs only reducers that can be made free of order.
    fn in_steps(&self, _steps: &mut dyn Steps, _args: &[Val]) -> Option<Vec<Val>> {
        None
    }

    /// How up to [`Shortcut::LONGEST`] elements can be made into one before they are lifted, if they can.
    fn shortcut(&self) -> Option<Shortcut> {
        None
    }

    /// Whether its first argument is a `U32` that is the same along a row, from which position on no element counts.
    fn has_length(&self) -> bool {
        false
    }

    /// The reducer and the number of the result that this one merely gives, so that its siblings can share a fold.
    fn selects(&self) -> Option<(&Reducer, usize)> {
        None
    }
}

/// `Eq` and `Hash` for a trait object.
pub trait Keyed: Any {
    fn equals(&self, other: &dyn Any) -> bool;
    fn feed(&self, hasher: &mut dyn Hasher);
}

impl<T: Any + Eq + Hash> Keyed for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn feed(&self, mut hasher: &mut dyn Hasher) {
        (self.type_id(), self).hash(&mut hasher);
    }
}

/// The running `state` with a tile's `own` added, if there is one.
fn extended(monoid: &(impl Monoid + ?Sized), ir: &mut Ir, state: Option<&[Val]>, own: State) -> State {
    state.map_or_else(|| own.clone(), |state| monoid.merge(ir, state, &own))
}

/// Lifts each element and merges them as a balanced tree.
fn fold_pairwise(monoid: &(impl Monoid + ?Sized), ir: &mut Ir, state: Option<&[Val]>, tile: &Tile) -> State {
    let identity: State = monoid.fields().into_iter().map(|field| ir.constant(field.identity)).collect();
    let lift = |element: &Element| {
        let lifted = monoid.lift(ir, &element.args);
        choose(ir, element.valid, &lifted, &identity)
    };
    let lifted: Vec<State> = tile.elements.iter().map(lift).collect();
    let own = pairwise(lifted, |a, b| monoid.merge(ir, &a, &b));
    extended(monoid, ir, state, own)
}

/// One of two states.
pub fn choose(ir: &mut Ir, condition: Val, then: &[Val], otherwise: &[Val]) -> State {
    then.iter().zip(otherwise).map(|(&a, &b)| ir.select(condition, a, b)).collect()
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

/// The operations in one merge of two states.
#[derive(Clone, Copy, Default)]
pub struct MergeCost {
    pub running: usize,
    pub settled: usize,
}

/// A shared [`Monoid`] that can be compared and hashed.
#[derive(Clone, Debug)]
pub struct Reducer(Arc<dyn Monoid>);

impl Reducer {
    pub fn new(monoid: impl Monoid) -> Reducer {
        Reducer(Arc::new(monoid))
    }

    /// The reducer that repeats `op` over `count` values, with the logical counterparts for `Bool`s.
    pub fn repeating(op: Op, ty: Ty, count: u64) -> Reducer {
        match (op, ty) {
            (Op::Add, Ty::F32 | Ty::F64) => Reducer::new(FloatSum::of(ty, count)),
            (Op::Mul, Ty::F32 | Ty::F64) => Reducer::new(Product(ty)),
            (Op::Add | Op::Max, Ty::Bool) => Reducer::new(Operator(Op::Or, ty)),
            (Op::Mul | Op::Min, Ty::Bool) => Reducer::new(Operator(Op::And, ty)),
            _ => Reducer::new(Operator(op, ty)),
        }
    }

    /// The reducer that gives only result number `result` of this one.
    pub fn selecting(&self, result: usize) -> Reducer {
        Reducer::new(Selected(self.clone(), result))
    }

    /// The reducer that does the work, and which of its results this one is.
    pub fn source(&self) -> (&Reducer, usize) {
        self.selects().unwrap_or((self, 0))
    }

    /// The operation that it repeats, if that is all it does.
    pub fn operator(&self) -> Option<Op> {
        if let Meaning::Repeats(op) = self.meaning() { Some(op) } else { None }
    }

    /// The operation that it repeats, if its state is an unsigned word that starts at zero and that atomics can update.
    pub fn word_operation(&self) -> Option<Op> {
        let [Field { identity: Scalar { ty, bits: 0 }, .. }] = self.fields()[..] else { return None };
        self.operator().filter(|&op| ty == Ty::U32 || (op, ty) == (Op::Add, Ty::U64))
    }

    /// The state of no elements.
    pub fn identity(&self, ir: &mut Ir) -> State {
        self.fields().into_iter().map(|field| ir.constant(field.identity)).collect()
    }

    /// A state whose fields are the leaves from number `first`.
    fn unknown(&self, ir: &mut Ir, first: usize) -> State {
        self.fields().into_iter().zip(first..).map(|(field, leaf)| ir.input(leaf, field.identity.ty)).collect()
    }

    /// The number and the type of each field that a settled state has to store. The others are constants.
    pub fn stored_fields(&self) -> Vec<(usize, Ty)> {
        let mut ir = Ir::default();
        let state = self.unknown(&mut ir, 0);
        let settled = self.settle(&mut ir, &state).into_iter().enumerate();
        settled.filter(|&(_, field)| ir.as_constant(field).is_none()).map(|(at, field)| (at, ir.ty(field))).collect()
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_fields().into_iter().map(|(_, ty)| ty.bytes() as u64).sum()
    }

    /// A settled state, with `stored(ir, number, type)` for each of [`Reducer::stored_fields`].
    pub fn restored(&self, ir: &mut Ir, mut stored: impl FnMut(&mut Ir, usize, Ty) -> Val) -> State {
        let mut state = self.identity(ir);
        self.stored_fields().into_iter().for_each(|(at, ty)| state[at] = stored(ir, at, ty));
        state
    }

    /// The type of each result.
    pub fn results(&self) -> Vec<Ty> {
        let mut ir = Ir::default();
        let identity = self.identity(&mut ir);
        self.finish(&mut ir, &identity).into_iter().map(|result| ir.ty(result)).collect()
    }

    pub fn merge_cost(&self) -> MergeCost {
        let mut ir = Ir::default();
        let mut states = [0, self.fields().len()].map(|first| self.unknown(&mut ir, first));
        let cost = |ir: &mut Ir, [a, b]: &[State; 2]| {
            let merged = self.merge(ir, a, b);
            let given = ir.reachable(&[&a[..], b].concat());
            let own = |value: &&Val| !given.contains(value) && !ir.node(**value).args().is_empty();
            ir.reachable(&merged).iter().filter(own).count()
        };
        let running = cost(&mut ir, &states);
        states = states.map(|state| self.settle(&mut ir, &state));
        MergeCost { running, settled: cost(&mut ir, &states) }
    }
}

impl Deref for Reducer {
    type Target = dyn Monoid;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl PartialEq for Reducer {
    fn eq(&self, other: &Self) -> bool {
        (*self.0).equals(&*other.0)
    }
}

impl Eq for Reducer {}

impl Hash for Reducer {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (*self.0).feed(hasher);
    }
}
