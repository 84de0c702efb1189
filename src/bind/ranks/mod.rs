//! Ranks: medians, quantiles, the best few, and the parts of a sort. Each selects among words that sort as values do.

mod narrowing;
mod position;
mod quantiles;
mod sorts;
mod words;

pub use self::sorts::{Sort, Sorted};
pub use self::words::Coding;
use super::Binder;
use super::reductions::Space;
use super::selection::Axes;
use crate::graph::{Collective, Ranked};
use crate::ir::Val;

/// What NaN does to a result.
#[derive(Clone, Copy, PartialEq)]
pub enum Nans {
    Spread,
    Skip,
}

/// The words of some rows.
struct Rows {
    space: Space,
    word: Val,
    bits: u32,
}

impl Binder<'_> {
    /// The word that a sort of each row would put at `rank`, or after it.
    fn word_at(&mut self, rows: &Rows, rank: Val, which: Ranked) -> Val {
        let ty = self.graph.ir.ty(rows.word);
        self.collect(&rows.space, Collective::Rank { bits: rows.bits, which }, &[rows.word, rank], ty)
    }
}

impl Space {
    /// The same, repeated along new first axes that are kept.
    fn repeated(&self, extents: &[u64]) -> Space {
        let axes = self.axes.iter().map(|axis| axis + extents.len()).collect();
        let selected = self.selected.as_ref().map(|own| Axes([&Axes::plain(extents.len()).0[..], &own.0].concat()));
        Space { shape: extents.iter().chain(&self.shape).copied().collect(), axes, selected, ..self.clone() }
    }
}
