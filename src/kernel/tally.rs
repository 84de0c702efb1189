//! How a group's shared memory is dealt out to the folds by key that atomics do.
//!
//! A table that fits is there whole, and in several copies if it is small, so that lanes seldom meet. Of a larger one,
//! shared memory is a [cache](super::cache). Where a thread has several columns of a row that has one key, they share a slot.

use indexmap::IndexMap;

use crate::ir::{Op, Val};
use crate::limits::Limits;
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Action, Density, Outflow, Stage};
use crate::reducer::Reducer;
use crate::schedule::{AxisTile, Tiling, table_bytes};

/// With a copy of a table for each bank of shared memory, no two lanes of a subgroup ever meet.
const BANKS: u32 = 32;
/// The most words that copies may take; and the most slots of a cache for the few points that have something to add.
const COPIED_WORDS: u32 = 8192;
const FEW_SLOTS: u64 = 256;
/// A cache lives long if its group has so many points for each of its words.
const LONG_LIFE: u64 = 16;
/// Of so many values in random order, a fifth are greater than all before them.
const CROWD: u64 = 16;

/// The sinks that have the same keys, and so share their slots.
pub struct Tally<'a> {
    pub totals: Vec<Total<'a>>,
    pub entries: u64,
    /// The most of them in one section.
    pub width: u64,
    pub density: Density,
    /// Whether an entry has many points, each of which would be an atomic of its own. Neighbouring columns share one.
    pub is_crowded: bool,
    pub home: Keeping,
    /// How many of a thread's kept points share a slot. Each has totals of its own there.
    pub columns: usize,
    /// Where it starts in the shared array. Each word of a total has a plane there, with an element for each slot.
    pub first: u32,
}

#[derive(Clone, Copy)]
pub struct Total<'a> {
    pub sink: usize,
    /// Which of the points that share a slot it is for, and how far its entry is past that of the first.
    pub column: usize,
    pub shift: u32,
    pub reducer: &'a Reducer,
    pub op: Op,
    pub to: &'a Access,
    /// Its first plane.
    pub plane: u32,
}

#[derive(Clone, Copy)]
pub enum Keeping {
    /// Entry `e` of the group's section has the slots from `e * copies`. After all that there is `room` for, each bank has a spare one.
    Whole { room: u32, copies: u32 },
    /// One more plane has each slot's tag: its entry plus one. If the cache is selective, a last one has a bit for each
    /// hash of the entries that have asked for the slot.
    Cache { slots: u32, is_selective: bool },
    /// Only in global memory, as keys will hardly recur, or never do.
    Global,
}

impl Keeping {
    pub fn is_whole(self) -> bool {
        matches!(self, Keeping::Whole { .. })
    }

    pub fn has_every_copy(self) -> bool {
        matches!(self, Keeping::Whole { copies: BANKS, .. })
    }
}

impl Total<'_> {
    pub fn words(&self) -> u32 {
        self.to.dtype.size() as u32 / 4
    }
}

impl Tally<'_> {
    /// Has a slot take all of a thread's points along an axis.
    fn widen(&mut self, tile: &AxisTile) {
        let of_one = std::mem::take(&mut self.totals);
        for (column, shift) in tile.places().enumerate() {
            for &total in &of_one {
                self.totals.push(Total { column, shift, plane: self.planes(), ..total });
            }
        }
        self.columns = tile.places().count();
    }

    pub fn planes(&self) -> u32 {
        self.totals.iter().map(Total::words).sum()
    }

    pub fn slots(&self) -> u32 {
        match self.home {
            Keeping::Whole { room, copies } => room * copies + BANKS,
            Keeping::Cache { slots, .. } => slots,
            Keeping::Global => 0,
        }
    }

    pub fn shared_words(&self) -> u32 {
        let more = if let Keeping::Cache { is_selective, .. } = self.home { 1 + u32::from(is_selective) } else { 0 };
        self.slots() * (self.planes() + more)
    }
}

/// The stage's folds by key that atomics can do, with their shares of shared memory.
pub fn tallies<'a>(stage: &'a Stage, tiling: &Tiling, limits: &Limits) -> Vec<Tally<'a>> {
    let mut by_keys: IndexMap<(Density, u64, Val), Tally> = IndexMap::new();
    let has_columns = stage.axes.last().is_some_and(|axis| !axis.is_reduced());
    for (number, sink) in stage.sinks.iter().enumerate() {
        let Action::FoldByKey(outflow @ Outflow { reducer, results }, density) = &sink.action else { continue };
        let Some(op) = reducer.word_operation() else { continue };
        let (entries, density) = (outflow.entries(), *density);
        let new = Tally {
            totals: Vec::new(),
            entries,
            width: entries.div_ceil(tiling.sections.into()),
            density,
            is_crowded: density == Density::Most && stage.points() / CROWD >= entries && !has_columns,
            home: Keeping::Global,
            columns: 1,
            first: 0,
        };
        let tally = by_keys.entry((density, entries, sink.values[sink.values.len() - 1])).or_insert(new);
        let (to, plane) = (&results[0].1, tally.planes());
        tally.totals.push(Total { sink: number, column: 0, shift: 0, reducer, op, to, plane });
    }
    by_keys.sort_by_key(|&(density, entries, _), tally| (density, entries * u64::from(tally.planes())));
    let (mut tallies, all, mut first): (Vec<Tally>, _, _) =
        (by_keys.into_values().collect(), table_bytes(stage, limits) / 4, 0);
    for at in 0..tallies.len() {
        let peers = tallies[at..].iter().filter(|other| other.density == tallies[at].density).count() as u32;
        let (tally, share) = (&mut tallies[at], (all - first) / peers);
        // A group sees the keys of its own rows alone, and should not take longer over its slots than over its points.
        let (rows, keys) = (tiling.product(stage, Kept, AxisTile::size), tally.entries.div_ceil(stage.count(Kept)));
        let (points, useful) =
            (rows.saturating_mul(stage.count(Reduced)) / u64::from(tiling.splits), rows.saturating_mul(keys));
        let room = tally.width.next_multiple_of(tally.width.next_power_of_two().div_ceil(8));
        let whole = u64::from((share / tally.planes()).saturating_sub(BANKS));
        let is_dense = tally.density == Density::Most;
        if tally.density == Density::Once {
            continue;
        }
        if room <= whole.min(points.max(useful)) && (is_dense || room <= FEW_SLOTS) {
            let most = if is_dense {
                whole.min(u64::from(COPIED_WORDS.saturating_sub(first) / peers / tally.planes())).min(points / 4) / room
            } else {
                1
            };
            tally.home = Keeping::Whole { room: room as u32, copies: (1 << most.max(1).ilog2()).min(BANKS) };
        } else {
            let entry = *stage.sinks[tally.totals[0].sink].values.last().expect("the last value is the entry");
            // A skewed tile's first point may lie outside the row.
            if let Some(tile) = tiling.axes.last().filter(|tile| tile.slack == 0 && stage.has_keyed_rows(entry)) {
                tally.widen(tile);
            }
            let entries = (4 * useful).min(if is_dense { points / 2 } else { FEW_SLOTS });
            let is_selective = is_dense && points >= LONG_LIFE * u64::from(share);
            let slots = u64::from(share / (tally.planes() + 1 + u32::from(is_selective)));
            let most = slots.min(entries / tally.columns as u64);
            if let Some(bits @ 1..) = most.checked_ilog2() {
                // One that lives long repays more slots. Steps of an eighth keep the kernels few.
                let step = 1 << if is_selective && bits >= 7 { bits - 3 } else { bits };
                tally.home = Keeping::Cache { slots: (most - most % step) as u32, is_selective };
            }
        }
        tally.first = first;
        first += tally.shared_words();
    }
    tallies
}
