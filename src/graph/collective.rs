//! The sources in which many elements meet, other than plain reductions. The planner spells each out in simpler tasks.

use super::Shape;
use crate::reducer::Reducer;

/// What is done with the arguments along the reduced axes. The points that share their kept coordinates are a *row*.
/// Every result is row-major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// The reduction of the elements of a row that have each key under `size`. The arguments are the reducer's, and then
    /// the key, of any integer type. An element with another key, such as -1, is left out. The keys take the place of
    /// the first reduced axis, and there is one.
    ByKey { reducer: Reducer, size: u64 },
    /// For each point, the reduction of the elements up to it, itself included. One axis is reduced.
    Scan(Reducer),
    /// The word that a sort of the row would put at a rank, from 0. The arguments are a `U32` or `U64` with no more than
    /// its low `bits` set, and the rank: an integer under the row's length, and the same all along it. No row is empty.
    Rank { bits: u32, which: Ranked },
    /// The positions, as `I64`, of this many least words of the one argument, in the order of a stable sort. One axis is
    /// reduced, which is at least as long. The words are as for a rank.
    Least { bits: u32, count: u64 },
}

/// An interpolated quantile needs two neighbours in sorted order, and they share most of the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ranked {
    AtRank,
    /// At the next rank. After the last, it is any word.
    AfterRank,
}

impl Collective {
    /// The most that [`Collective::Least`] keeps.
    pub const MOST_KEPT: u64 = 2048;
    /// A row this short is sorted in registers, so that all its ranks together take one read.
    pub const LONGEST_SORTED: u64 = 32;
    /// The most results of [`Collective::ByKey`] in all rows together.
    pub const MOST_KEYED: u64 = 1 << 30;

    /// The shape of its result, with as many axes as its arguments have.
    pub fn result(&self, shape: &[u64], reduced: &[bool]) -> Shape {
        let first = reduced.iter().position(|&reduced| reduced);
        let extent = |axis: usize| match *self {
            _ if !reduced[axis] => shape[axis],
            Collective::Scan(_) => shape[axis],
            Collective::ByKey { size: count, .. } | Collective::Least { count, .. } if Some(axis) == first => count,
            _ => 1,
        };
        (0..shape.len()).map(extent).collect()
    }
}
