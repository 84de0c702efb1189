//! Folds by key whose totals are integer words, by atomics. Any order gives the same bits, so no lane waits for another.
//!
//! A group keeps totals in shared memory, and adds them to the table in global memory when it is done. A table that fits
//! is there whole, and in several copies if it is small, so that lanes seldom meet. Of a larger one, shared memory is a
//! cache: the first key to ask for a slot keeps it, which favours frequent keys, and the others go straight to global
//! memory. A thread's neighbouring points with one key are merged in registers first.

use indexmap::IndexMap;

use super::setup::Setup;
use super::writer::{Bound, Unrolling, Writer};
use super::{Atomic, Memory, Step, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::{Kept, Reduced};
use crate::plan::{Access, Outflow};
use crate::reducer::{Element, Reducer, pairwise};
use crate::schedule::AxisTile;

/// With a copy for each bank of shared memory, no two lanes of a subgroup ever meet. Copies may take this many words.
const MOST_COPIES: u32 = 32;
const COPIED_WORDS: u32 = 8192;

/// The sinks that have the same keys, and so share their slots.
pub struct Tally<'a> {
    totals: Vec<Total<'a>>,
    entries: u64,
    home: Home,
    /// Where it starts in the shared array. Each word of a total has a plane there, with an element for each slot.
    first: u32,
}

struct Total<'a> {
    sink: usize,
    reducer: &'a Reducer,
    op: Op,
    to: &'a Access,
    /// Its first plane.
    plane: u32,
}

#[derive(Clone, Copy)]
enum Home {
    /// Entry `e` has the slots from `e * copies`.
    Whole { room: u32, copies: u32 },
    /// One more plane has each slot's tag: its entry plus one.
    Cache { slots: u32 },
    /// Only in global memory, as keys will hardly recur.
    Global,
}

impl Total<'_> {
    fn words(&self) -> u32 {
        self.to.dtype.size() as u32 / 4
    }
}

impl Tally<'_> {
    fn planes(&self) -> u32 {
        self.totals.iter().map(Total::words).sum()
    }

    fn slots(&self) -> u32 {
        match self.home {
            Home::Whole { room, copies } => room * copies,
            Home::Cache { slots } => slots,
            Home::Global => 0,
        }
    }

    fn shared_words(&self) -> u32 {
        self.slots() * (self.planes() + u32::from(matches!(self.home, Home::Cache { .. })))
    }

    /// The number in the shared array of a slot's word in `plane`.
    fn word(&self, w: &mut Writer<'_>, plane: u32, slot: Val) -> Val {
        w.ir().with(Op::Add, slot, self.first + plane * self.slots())
    }
}

/// The stage's folds by key that atomics can do, with their shares of shared memory.
pub fn tallies<'a>(setup: &Setup<'a>) -> Vec<Tally<'a>> {
    let (stage, tiling) = (setup.stage, setup.tiling);
    let mut by_keys: IndexMap<(Val, u64), Vec<(usize, &Outflow, Op)>> = IndexMap::new();
    for (sink, outflow) in stage.keyed_folds() {
        let keys = (stage.sinks[sink].values[stage.sinks[sink].values.len() - 1], outflow.entries());
        outflow
            .reducer
            .word_operation()
            .into_iter()
            .for_each(|op| by_keys.entry(keys).or_default().push((sink, outflow, op)));
    }
    by_keys.sort_by_key(|&(_, entries), _| entries);
    // The merges of folds and scans may take the rest.
    let all = setup.limits.shared_bytes / if stage.folds.is_empty() && stage.line().is_none() { 4 } else { 16 };
    let (mut first, count) = (0, by_keys.len() as u32);
    let tally = |(((_, entries), sinks), number): ((_, Vec<(usize, &'a Outflow, Op)>), u32)| {
        let mut tally = Tally { totals: Vec::new(), entries, home: Home::Global, first };
        for (sink, Outflow { reducer, results }, op) in sinks {
            tally.totals.push(Total { sink, reducer, op, to: &results[0].1, plane: tally.planes() });
        }
        let (share, planes) = ((all - first) / (count - number), tally.planes());
        // A group sees the keys of its own rows alone, and should not take longer over its slots than over its points.
        let (rows, keys) = (tiling.product(stage, Kept, AxisTile::size), entries.div_ceil(stage.count(Kept)));
        let points = rows.saturating_mul(stage.count(Reduced)) / u64::from(tiling.splits);
        let (room, useful) =
            (entries.next_multiple_of(entries.next_power_of_two().div_ceil(8)), rows.saturating_mul(keys));
        if room * u64::from(planes) <= share.into() && room <= points.max(useful) {
            let most = u64::from(share.min(COPIED_WORDS / count) / planes).min(points / 4) / room;
            tally.home = Home::Whole { room: room as u32, copies: (1 << most.max(1).ilog2()).min(MOST_COPIES) };
        } else if let Some(bits) =
            u64::from(share / (planes + 1)).min(4 * useful).min(points / 2).checked_ilog2().filter(|&bits| bits > 0)
        {
            tally.home = Home::Cache { slots: 1 << bits };
        }
        first += tally.shared_words();
        tally
    };
    by_keys.into_iter().zip(0..).map(tally).collect()
}

impl Writer<'_> {
    fn totals_array(&mut self) -> usize {
        self.shared_array("totals", self.setup.tallies.iter().map(Tally::shared_words).sum())
    }

    /// Has the group's threads share the numbers under `end`.
    fn share_out(&mut self, hint: &str, end: Val, body: impl FnOnce(&mut Self, Val)) {
        let range = (self.lane(), end, Step::Add(self.uint(self.kernel.local_size)));
        self.repeat(hint, range, Unrolling::Never, body);
    }

    /// Writes `body` between the clearing of the group's totals and their way to global memory.
    pub fn with_totals(&mut self, body: impl FnOnce(&mut Self)) {
        let words: u32 = self.setup.tallies.iter().map(Tally::shared_words).sum();
        if words == 0 {
            return body(self);
        }
        self.comment("Clear the group's totals.");
        let (array, value, end) = (self.totals_array(), self.uint(0), self.uint(words));
        self.share_out("word", end, |w, index| w.push(Stmt::SharedStore { array, index, value }));
        self.release_shared();
        body(self);
        self.comment("Add the group's totals to the tables.");
        self.release_shared();
        for tally in &self.setup.tallies {
            let (end, copies) = match tally.home {
                Home::Whole { copies, .. } => (self.size(tally.entries), copies),
                Home::Cache { slots } => (self.uint(slots), 1),
                Home::Global => continue,
            };
            self.share_out("slot", end, |w, slot| w.flush(tally, slot, copies));
        }
    }

    fn flush(&mut self, tally: &Tally, number: Val, copies: u32) {
        let (array, mut entry) = (self.totals_array(), number);
        let load = |w: &mut Self, plane: u32, slot: Val| {
            let index = tally.word(w, plane, slot);
            w.load_shared("total", array, index)
        };
        if let Home::Cache { .. } = tally.home {
            // A slot with no tag has only zeros, which go nowhere.
            let tag = load(self, tally.planes(), number);
            entry = self.ir().with(Op::Sub, tag, 1);
        }
        let zeros: Vec<Val> = tally.totals.iter().map(|total| self.ir().int(Ty::of(total.to.dtype), 0)).collect();
        let (carried, range) =
            (self.carry_values("total", &zeros), (self.uint(0), self.uint(copies), Step::Add(self.uint(1))));
        self.repeat("copy", range, Unrolling::Never, |w, copy| {
            let (sums, first) = (w.current(&carried).concat(), w.ir().with(Op::Mul, number, copies));
            let slot = w.ir().add(first, copy);
            let more = |(total, sum): (&Total, Val)| {
                let words: Vec<Val> = (0..total.words()).map(|word| load(w, total.plane + word, slot)).collect();
                let own = w.value_of(&words, w.kernel.ir.ty(sum));
                w.ir().apply(total.op, &[sum, own])
            };
            let sums = tally.totals.iter().zip(sums).map(more).collect();
            w.assign(&carried, &[sums]);
        });
        for (total, sum) in tally.totals.iter().zip(self.current(&carried).concat()) {
            self.add_globally(total, entry, sum);
        }
    }

    /// Folds a thread's points. For each sink, `elements` has one for each point, in rows of this length.
    pub fn fold_by_key(&mut self, elements: &[Vec<Element>], row: usize) {
        for tally in &self.setup.tallies {
            self.comment("Fold each point into the totals of its key.");
            let (entries, ir) = (self.size(tally.entries), self.ir());
            let point = |(at, first): (usize, &Element)| {
                let (entry, none) = (first.args[first.args.len() - 1], ir.int(Ty::U32, -1));
                let lift = |total: &Total| total.reducer.lift(ir, &elements[total.sink][at].args[..1])[0];
                let values: Vec<Val> = tally.totals.iter().map(lift).collect();
                let entry = ir.select(first.valid, entry, none);
                (entry, ir.lt(entry, entries), values)
            };
            let mut points: Vec<(Val, Val, Vec<Val>)> =
                elements[tally.totals[0].sink].iter().enumerate().map(point).collect();
            // Processors count at full speed however many lanes have one key.
            let counts = points[0].2.iter().all(|&value| ir.as_constant(value).is_some());
            if !matches!(tally.home, Home::Whole { copies, .. } if copies == MOST_COPIES || counts) {
                for at in (1..points.len()).filter(|at| at % row != 0) {
                    let is_same = ir.eq(points[at - 1].0, points[at].0);
                    let ends_run = ir.not(is_same);
                    points[at - 1].1 = ir.and(points[at - 1].1, ends_run);
                    for (number, total) in tally.totals.iter().enumerate() {
                        let (earlier, own) = (points[at - 1].2[number], points[at].2[number]);
                        let zero = ir.int(ir.ty(own), 0);
                        let earlier = ir.select(is_same, earlier, zero);
                        points[at].2[number] = ir.apply(total.op, &[own, earlier]);
                    }
                }
            }
            points
                .into_iter()
                .for_each(|(entry, is_due, values)| self.when(is_due, |w| w.add_point(tally, entry, &values)));
        }
    }

    fn add_point(&mut self, tally: &Tally, entry: Val, values: &[Val]) {
        let all = || tally.totals.iter().zip(values.iter().copied());
        let globally = |w: &mut Self| all().for_each(|(total, value)| w.add_globally(total, entry, value));
        let locally = |w: &mut Self, slot: Val| {
            for (total, value) in all() {
                let (memory, words) =
                    (Memory::Shared(w.totals_array()), [0, 1].map(|word| tally.word(w, total.plane + word, slot)));
                w.add_words(total.op, memory, words, value);
            }
        };
        match tally.home {
            Home::Global => globally(self),
            Home::Whole { copies, .. } => {
                let (lane, ir) = (self.lane(), self.ir());
                let (first, copy) = (ir.with(Op::Mul, entry, copies), ir.with(Op::And, lane, copies - 1));
                let slot = ir.add(first, copy);
                locally(self, slot);
            }
            Home::Cache { slots } => {
                let (slot, tag) = (self.hashed(entry, slots), self.ir().with(Op::Add, entry, 1));
                let (tags, index) = (Memory::Shared(self.totals_array()), tally.word(self, tally.planes(), slot));
                // The point that claims a slot cannot be sure that it has, so it goes to global memory itself.
                let holder = self.update(Atomic::Claim, tags, index, tag);
                let is_own = self.ir().eq(holder, tag);
                self.branch(is_own, |w| locally(w, slot), globally);
            }
        }
    }

    /// A number under `count`, a power of two, by Fibonacci hashing. It spreads any arithmetic progression evenly.
    pub fn hashed(&mut self, number: Val, count: u32) -> Val {
        let product = self.ir().with(Op::Mul, number, 0x9e37_79b9u32);
        if count == 1 { self.uint(0) } else { self.ir().with(Op::Shr, product, 32 - count.ilog2()) }
    }

    fn add_globally(&mut self, total: &Total, entry: Val, value: Val) {
        let (memory, first) =
            (Memory::Binding(self.binding(Bound::Table(total.to.buffer))), self.size(total.to.offset as u64));
        let ir = self.ir();
        let element = ir.add(first, entry);
        let low = ir.with(Op::Mul, element, total.words());
        let words = [low, ir.with(Op::Add, low, 1)];
        self.add_words(total.op, memory, words, value);
    }

    /// Applies `op` with `value`, unless that is zero, to a total that has its low and perhaps its high word `at` these
    /// places. The thread whose addition wraps the low word carries into the high one.
    fn add_words(&mut self, op: Op, memory: Memory, at: [Val; 2], value: Val) {
        let op = match op {
            Op::Add => Atomic::Add,
            Op::Max => Atomic::Max,
            Op::Or => Atomic::Or,
            Op::Xor => Atomic::Xor,
            other => unreachable!("{other:?} is no operation on words"),
        };
        let (words, ir) = (self.words(value), self.ir());
        let any = pairwise(words.clone(), |a, b| ir.or(a, b));
        let is_due = ir.cast(any, Ty::Bool);
        self.when(is_due, |w| {
            let &[low, high] = &words[..] else { return w.send(op, memory, at[0], words[0]) };
            let (old, ir) = (w.update(op, memory, at[0], low), w.ir());
            let new = ir.add(old, low);
            let wraps = ir.lt(new, old);
            let carry = ir.cast(wraps, Ty::U32);
            let high = ir.add(high, carry);
            let is_due = ir.cast(high, Ty::Bool);
            w.when(is_due, |w| w.send(op, memory, at[1], high));
        });
    }
}
