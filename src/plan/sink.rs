//! Where values leave a stage.

use super::Access;
use crate::ir::Val;
use crate::reducer::Reducer;

#[derive(Clone, Debug)]
pub struct Sink {
    pub action: Action,
    pub values: Vec<Val>,
    pub per: Per,
}

/// How often a sink takes its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    Point,
    /// Once the folds are done. Nothing of the sink changes along a reduced axis.
    Row,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Stores the one value, which has the type `Ty::of` the elements, and is rounded or wrapped to them.
    Store(Access),
    /// Reduces the values over the *kept* axes, along which its results do not move.
    Fold(Outflow),
    /// Reduces the values into a table: the spread of its results, all of which it sets. The last value is the `U32`
    /// number of the entry, and a point with a number past the end is left out.
    FoldByKey(Outflow, Density),
    /// Appends the first value, wherever the second is true, to the list that has the third for its `U32` number.
    Append(Shelving, Access),
    /// Reports the fault of this number, with the second value, anywhere that the first is false.
    Check(u32),
}

/// How many of a fold's points have an entry. It changes only the speed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Density {
    #[default]
    Most,
    Few,
    /// Exactly one for each entry. Unlike the others, this is a promise.
    Once,
}

/// A reducer whose results go straight to memory.
#[derive(Clone, Debug)]
pub struct Outflow {
    pub reducer: Reducer,
    /// The number of each result that is wanted, and where it goes.
    pub results: Vec<(usize, Access)>,
}

/// Lists in no order, as a row-major array of `rows` by `1 + depth` by `shelves` unsigned words.
///
/// A backend deals each row's words evenly to its shelves, a power of two. The low 32 bits of the word on top of a shelf
/// count those that it was given, and as many of them as fit lie below that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shelving {
    pub rows: u64,
    pub depth: u64,
    pub shelves: u64,
}

impl Outflow {
    /// The size of the table of a fold by key.
    pub fn entries(&self) -> u64 {
        self.results[0].1.spread.map_or(1, |spread| spread.length() + 1)
    }
}

impl Sink {
    /// Whether `next` stores each of its elements right after one of this, as the parts of complex numbers are.
    pub fn is_stored_just_before(&self, next: &Sink) -> bool {
        let (Action::Store(own), Action::Store(other)) = (&self.action, &next.action) else { return false };
        *other == Access { offset: own.offset + 1, ..own.clone() } && own.strides.iter().all(|stride| stride % 2 == 0)
    }

    pub fn store(value: Val, to: Access, per: Per) -> Sink {
        Sink { action: Action::Store(to), values: vec![value], per }
    }

    /// Whether it folds one word into each entry of a table, which plain stores can do.
    pub fn is_scatter(&self) -> bool {
        matches!(&self.action, Action::FoldByKey(table, Density::Once) if table.reducer.word_operation().is_some())
    }

    /// Where it writes.
    pub fn targets(&self) -> Vec<&Access> {
        match &self.action {
            Action::Store(to) | Action::Append(_, to) => vec![to],
            Action::Fold(outflow) | Action::FoldByKey(outflow, _) => outflow.results.iter().map(|(_, to)| to).collect(),
            Action::Check(_) => Vec::new(),
        }
    }

    pub(super) fn targets_mut(&mut self) -> Vec<&mut Access> {
        match &mut self.action {
            Action::Store(to) | Action::Append(_, to) => vec![to],
            Action::Fold(outflow) | Action::FoldByKey(outflow, _) => {
                outflow.results.iter_mut().map(|(_, to)| to).collect()
            }
            Action::Check(_) => Vec::new(),
        }
    }
}
