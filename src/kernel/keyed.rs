//! Folds by key whose totals are integer words, by atomics. Any order gives the same bits, so no lane waits for another.
//!
//! A group keeps totals in shared memory, as [`super::tally`] lays them out, and adds them to the tables in global memory
//! when it is done. A 64-bit total is two words, and the thread whose addition wraps the low one carries into the high
//! one. What is rare for a thread's neighbouring points is behind one branch for them all.

use super::tally::{Keeping, Tally, Total};
use super::writer::{Bound, Unrolling, Writer};
use super::{Atomic, Memory, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::plan::Density;
use crate::reducer::Element;

/// So many of a thread's points share their branches.
const NEIGHBOURS: usize = 4;
/// The low word of a total in shared memory starts as this, so that a sum near zero does not keep wrapping.
const MIDDLE: u32 = 1 << 31;

/// A point on its way into the totals of one entry.
#[derive(Clone)]
pub(super) struct Update {
    pub entry: Val,
    pub is_due: Val,
    pub values: Vec<Val>,
}

/// What a high word is yet to have added, and its number.
type Carry = (Val, Val);

impl Writer<'_> {
    pub(super) fn totals_array(&mut self) -> usize {
        self.shared_array("totals", self.setup.tallies.iter().map(Tally::shared_words).sum())
    }

    /// Has the group's threads share the numbers under `end`.
    pub fn share_out(&mut self, end: Val, body: impl FnOnce(&mut Self, Val)) {
        let range = (self.lane(), end, self.uint(self.kernel.local_size));
        self.repeat("slot", range, Unrolling::Never, body);
    }

    /// Where the group's section starts.
    fn first_entry(&mut self, tally: &Tally) -> Val {
        let Some(section) = self.section else { return self.uint(0) };
        let width = self.size(tally.width);
        self.ir().mul(section, width)
    }

    /// The number in the shared array of a slot's word in `plane`.
    pub(super) fn word_of(&mut self, tally: &Tally, plane: u32, slot: Val) -> Val {
        self.ir().with(Op::Add, slot, tally.first + plane * tally.slots())
    }

    /// Writes `body` between the clearing of the group's totals and their way to global memory.
    pub fn with_totals(&mut self, body: impl FnOnce(&mut Self)) {
        let kept: Vec<&Tally> = self.setup.tallies.iter().filter(|tally| tally.slots() > 0).collect();
        if kept.is_empty() {
            return body(self);
        }
        self.comment("Clear the group's totals.");
        for tally in &kept {
            let (array, end) = (self.totals_array(), self.uint(tally.slots()));
            self.share_out(end, |w, slot| {
                for plane in 0..tally.shared_words() / tally.slots() {
                    let is_low = tally.totals.iter().any(|total| total.plane == plane && total.words() == 2);
                    let (index, value) = (w.word_of(tally, plane, slot), w.uint(if is_low { MIDDLE } else { 0 }));
                    w.push(Stmt::SharedStore { array, index, value });
                }
            });
        }
        self.release_shared();
        body(self);
        self.comment("Add the group's totals to the tables.");
        self.release_shared();
        for tally in kept {
            let (end, copies) = match tally.home {
                Keeping::Whole { copies, .. } => (self.size(tally.width), copies),
                Keeping::Cache { .. } | Keeping::Global => (self.uint(tally.slots()), 1),
            };
            self.share_out(end, |w, slot| w.flush(tally, slot, copies));
        }
    }

    fn flush(&mut self, tally: &Tally, number: Val, copies: u32) {
        let (array, first) = (self.totals_array(), self.first_entry(tally));
        // The last section may reach past the end, where it has only zeros.
        let mut entry = self.ir().add(first, number);
        let load = |w: &mut Self, plane: u32, slot: Val| {
            let index = w.word_of(tally, plane, slot);
            w.load_shared("total", array, index)
        };
        if let Keeping::Cache { .. } = tally.home {
            // A slot with no tag has only zeros, which go nowhere.
            let tag = load(self, tally.planes(), number);
            entry = self.ir().with(Op::Sub, tag, 1);
        }
        let start = |total: &Total| {
            self.ir().int(Ty::of(total.to.dtype), -i128::from(MIDDLE * (total.words() - 1)) * i128::from(copies))
        };
        let starts: Vec<Val> = tally.totals.iter().map(start).collect();
        let (carried, range) = (self.carry_values("total", &starts), (self.uint(0), self.uint(copies), self.uint(1)));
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
        let sums = self.current(&carried).concat();
        self.add_globally(tally, entry, &sums);
    }

    /// Folds a thread's points. For each sink, `elements` has one for each point, in rows of this length.
    pub fn fold_by_key(&mut self, elements: &[Vec<Element>], row: usize) {
        for tally in &self.setup.tallies {
            self.comment("Fold each point into the totals of its key.");
            let (start, entries, width) = (self.first_entry(tally), self.size(tally.entries), self.size(tally.width));
            let (is_cut, ir) = (self.section.is_some(), self.ir());
            let end = ir.max(entries, start);
            let rest = ir.sub(end, start);
            let width = if is_cut { ir.min(width, rest) } else { entries };
            let update = |(at, first): (usize, &Element)| {
                let lift = |total: &Total| {
                    let own = &elements[total.sink][at + total.column * row];
                    let value = total.reducer.lift(ir, &own.args[..1])[0];
                    // Zero changes no total.
                    let zero = ir.int(ir.ty(value), 0);
                    if total.column == 0 { value } else { ir.select(own.valid, value, zero) }
                };
                let (values, entry) = (tally.totals.iter().map(lift).collect(), first.args[first.args.len() - 1]);
                let within = ir.sub(entry, start);
                let is_known = ir.lt(within, width);
                Update { entry, is_due: ir.and(is_known, first.valid), values }
            };
            let points = elements[tally.totals[0].sink].iter().enumerate();
            let updates: Vec<Update> =
                points.filter(|(at, _)| (at / row).is_multiple_of(tally.columns)).map(update).collect();
            if tally.density == Density::Once {
                updates.iter().for_each(|update| self.when(update.is_due, |w| w.scatter(tally, update)));
            } else if tally.density == Density::Few {
                updates.chunks(NEIGHBOURS).for_each(|updates| self.add_seldom(tally, updates));
            } else if let Keeping::Cache { is_selective: true, .. } = tally.home {
                updates.chunks(NEIGHBOURS).for_each(|updates| self.add_selectively(tally, updates));
            } else if row > 1 && !tally.home.is_whole() {
                updates.chunks(row).for_each(|updates| self.add_runs(tally, updates));
            } else if row > 1 {
                updates
                    .chunks(row)
                    .flat_map(|row| row.chunks(NEIGHBOURS))
                    .for_each(|updates| self.add_neighbours(tally, updates));
            } else {
                updates.chunks(NEIGHBOURS).for_each(|updates| self.add_each(tally, updates));
            }
        }
    }

    /// Neighbours that all have one key are merged first, or else sorted keys would have every lane wait for the others.
    fn add_neighbours(&mut self, tally: &Tally, updates: &[Update]) {
        let (first, ir) = (&updates[0], self.ir());
        // Processors count at full speed however many lanes have one key.
        let counts = first.values.iter().all(|&value| ir.as_constant(value).is_some());
        if updates.len() == 1 || counts || tally.home.has_every_copy() {
            return self.add_each(tally, updates);
        }
        let (mut merged, mut are_alike) = (first.clone(), first.is_due);
        for update in &updates[1..] {
            let is_same = ir.eq(update.entry, first.entry);
            are_alike = [is_same, update.is_due].into_iter().fold(are_alike, |all, it| ir.and(all, it));
            for ((sum, &value), total) in merged.values.iter_mut().zip(&update.values).zip(&tally.totals) {
                *sum = ir.apply(total.op, &[*sum, value]);
            }
        }
        merged.is_due = ir.bool(true);
        self.branch(are_alike, |w| w.add_each(tally, &[merged]), |w| w.add_each(tally, updates));
    }

    /// Merges neighbours into the first or the last of them, where they have its key. Sorted keys then leave two updates,
    /// even where a run ends among them. That repays the choices where an update has to find its slot.
    fn add_runs(&mut self, tally: &Tally, updates: &[Update]) {
        let (mut updates, ir) = (updates.to_vec(), self.ir());
        let last = updates.len() - 1;
        for (end, at) in (1..=last).map(|at| (0, at)).chain((1..last).map(|at| (last, at))) {
            let [into, from] = updates.get_disjoint_mut([end, at]).expect("they are two of the updates");
            let (is_same, are_due) = (ir.eq(into.entry, from.entry), ir.and(into.is_due, from.is_due));
            let joins = ir.and(is_same, are_due);
            for ((sum, &value), total) in into.values.iter_mut().zip(&from.values).zip(&tally.totals) {
                let merged = ir.apply(total.op, &[*sum, value]);
                *sum = ir.select(joins, merged, *sum);
            }
            let stays = ir.not(joins);
            from.is_due = ir.and(from.is_due, stays);
        }
        let ends: Vec<Update> = updates.pop().into_iter().chain(updates.drain(..last.min(1))).collect();
        self.add_each(tally, &ends);
        self.add_seldom(tally, &updates);
    }

    /// Adds updates of which few are due, behind one branch.
    fn add_seldom(&mut self, tally: &Tally, updates: &[Update]) {
        let Some(any) = updates.iter().map(|it| it.is_due).reduce(|a, b| self.ir().or(a, b)) else { return };
        self.when(any, |w| updates.iter().for_each(|update| w.add_if_due(tally, update)));
    }

    fn add_each(&mut self, tally: &Tally, updates: &[Update]) {
        let Keeping::Whole { room, copies } = tally.home else {
            return updates.iter().for_each(|update| self.add_if_due(tally, update));
        };
        // It costs less to change a spare slot of the lane's than to branch.
        let (lane, mut carries) = (self.lane(), Vec::new());
        let spare = self.ir().with(Op::And, lane, tally.slots() - room * copies - 1);
        let spare = self.ir().with(Op::Add, spare, room * copies);
        for Update { entry, is_due, values } in updates {
            let own = self.copy_of(tally, *entry, copies);
            let slot = self.ir().select(*is_due, own, spare);
            carries.extend(self.add_locally(tally, slot, values));
        }
        self.carry(carries);
    }

    /// The slot of an entry in the lane's copy of a whole table.
    fn copy_of(&mut self, tally: &Tally, entry: Val, copies: u32) -> Val {
        let (lane, start, ir) = (self.lane(), self.first_entry(tally), self.ir());
        let entry = ir.sub(entry, start);
        let (first, copy) = (ir.with(Op::Mul, entry, copies), ir.with(Op::And, lane, copies - 1));
        ir.add(first, copy)
    }

    fn add_if_due(&mut self, tally: &Tally, &Update { entry, is_due, ref values }: &Update) {
        self.when(is_due, |w| match tally.home {
            Keeping::Global => w.add_globally(tally, entry, values),
            Keeping::Whole { copies, .. } => {
                let slot = w.copy_of(tally, entry, copies);
                w.add_to_slot(tally, slot, values);
            }
            Keeping::Cache { .. } => w.add_eagerly(tally, entry, values),
        });
    }

    pub(super) fn add_to_slot(&mut self, tally: &Tally, slot: Val, values: &[Val]) {
        let carries = self.add_locally(tally, slot, values);
        self.carry(carries);
    }

    fn add_locally(&mut self, tally: &Tally, slot: Val, values: &[Val]) -> Vec<Carry> {
        let memory = Memory::Shared(self.totals_array());
        let add = |(total, &value): (&Total, &Val)| {
            let words = [0, 1].map(|word| self.word_of(tally, total.plane + word, slot));
            self.add_low(total.op, memory, words, value)
        };
        tally.totals.iter().zip(values).filter_map(add).collect()
    }

    /// Adds to high words in shared memory, behind one branch.
    fn carry(&mut self, carries: Vec<Carry>) {
        let Some(any) = carries.iter().map(|&(high, _)| high).reduce(|a, b| self.ir().or(a, b)) else { return };
        let (any, memory) = (self.ir().cast(any, Ty::Bool), Memory::Shared(self.totals_array()));
        self.when(any, |w| carries.into_iter().for_each(|(high, index)| w.send(Atomic::Add, memory, index, high)));
    }

    /// The binding of a total's table, and the numbers there of the low word of an entry and of the next.
    fn entry_words(&mut self, total: &Total, entry: Val) -> (usize, [Val; 2]) {
        let (binding, first) = (self.binding(Bound::Table(total.to.buffer)), self.size(total.to.offset as u64));
        let ir = self.ir();
        let element = ir.add(first, entry);
        let low = ir.with(Op::Mul, element, total.words());
        let low = ir.with(Op::Add, low, total.shift * total.words());
        (binding, [low, ir.with(Op::Add, low, 1)])
    }

    fn scatter(&mut self, tally: &Tally, Update { entry, values, .. }: &Update) {
        for (total, &value) in tally.totals.iter().zip(values) {
            let (binding, places) = self.entry_words(total, *entry);
            for (word, index) in self.words(value).into_iter().zip(places) {
                self.push(Stmt::Store { binding, index, words: vec![word] });
            }
        }
    }

    /// An atomic in global memory costs far more than a branch, so none is spent on a zero. It costs more than a load too,
    /// and few of a key's many points raise its greatest word or set a new bit.
    pub(super) fn add_globally(&mut self, tally: &Tally, entry: Val, values: &[Val]) {
        for (total, &value) in tally.totals.iter().zip(values) {
            let (binding, words) = self.entry_words(total, entry);
            let (memory, mut is_due) = (Memory::Binding(binding), self.ir().cast(value, Ty::Bool));
            if tally.is_crowded && matches!(total.op, Op::Max | Op::Or) {
                let carried = self.carry_values("is_due", &[is_due]);
                self.when(is_due, |w| {
                    let old = w.update(Atomic::Peek, memory, words[0], value);
                    let new = w.ir().apply(total.op, &[old, value]);
                    let changes = w.ir().apply(Op::Ne, &[old, new]);
                    w.assign(&carried, &[vec![changes]]);
                });
                is_due = self.current(&carried)[0][0];
            }
            self.when(is_due, |w| {
                if total.words() == 2 && w.setup.limits.wide_atomics {
                    return w.send(Atomic::WideAdd, memory, words[0], value);
                }
                let Some((high, index)) = w.add_low(total.op, memory, words, value) else { return };
                let is_due = w.ir().cast(high, Ty::Bool);
                w.when(is_due, |w| w.send(Atomic::Add, memory, index, high));
            });
        }
    }

    /// Applies `op` with `value` to the low word of a total, which has that and perhaps a high one `at` these places.
    fn add_low(&mut self, op: Op, memory: Memory, at: [Val; 2], value: Val) -> Option<Carry> {
        let op = match op {
            Op::Add => Atomic::Add,
            Op::Max => Atomic::Max,
            Op::Or => Atomic::Or,
            Op::Xor => Atomic::Xor,
            other => unreachable!("{other:?} is no operation on words"),
        };
        let words = self.words(value);
        if words.len() == 1 {
            self.send(op, memory, at[0], words[0]);
            return None;
        }
        let (old, ir) = (self.update(op, memory, at[0], words[0]), self.ir());
        let old = ir.cast(old, Ty::U64);
        let new = ir.add(old, value);
        Some((self.words(new)[1], at[1]))
    }
}
