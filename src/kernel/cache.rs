//! Keeps some entries of a table that is too large for shared memory in a group's cache there.
//!
//! The first entry to ask for a slot keeps it, which favours frequent and sorted keys. Others go straight to global memory.
//!
//! Atomics on one place there wait for one another, so a frequent key that a group fails to cache slows them all. A cache
//! that lives long is therefore selective: it gives a slot only to an entry that seems to ask a second time.

use super::keyed::Update;
use super::tally::Tally;
use super::writer::Writer;
use super::{Atomic, Memory};
use crate::ir::{Op, Ty, Val};
use crate::reducer::pairwise;

impl Writer<'_> {
    /// Adds through a cache whose slots go to the first entry that asks.
    pub(super) fn add_eagerly(&mut self, tally: &Tally, entry: Val, values: &[Val]) {
        let (slot, tag) = (self.cached_at(entry, tally.slots()), self.ir().with(Op::Add, entry, 1));
        let (tags, index) = (Memory::Shared(self.totals_array()), self.word_of(tally, tally.planes(), slot));
        let holder = self.update(Atomic::Claim, tags, index, tag);
        let (carried, was_free) = (self.carry_values("holder", &[holder]), self.ir().with(Op::Eq, holder, 0));
        // Only a second look shows that the claim held.
        self.when(was_free, |w| {
            let holder = w.update(Atomic::Claim, tags, index, tag);
            w.assign(&carried, &[vec![holder]]);
        });
        let holder = self.current(&carried)[0][0];
        let is_own = self.ir().eq(holder, tag);
        self.branch(is_own, |w| w.add_to_slot(tally, slot, values), |w| w.add_globally(tally, entry, values));
    }

    /// Adds through a selective cache. Its slots are soon all taken, so asking for one is behind one branch.
    pub(super) fn add_selectively(&mut self, tally: &Tally, updates: &[Update]) {
        let (shared, zero, mut askers) = (Memory::Shared(self.totals_array()), self.uint(0), Vec::new());
        let look = |update: &Update| {
            let slot = self.cached_at(update.entry, tally.slots());
            let index = self.word_of(tally, tally.planes(), slot);
            (slot, self.update(Atomic::Or, shared, index, zero))
        };
        let looks: Vec<(Val, Val)> = updates.iter().map(look).collect();
        for (&Update { entry, is_due, ref values }, (slot, holder)) in updates.iter().zip(looks) {
            let (tag, ir) = (self.ir().with(Op::Add, entry, 1), self.ir());
            let (is_own, is_free) = (ir.eq(holder, tag), ir.eq(holder, zero));
            askers.push((ir.and(is_due, is_free), entry, slot));
            self.when(is_due, |w| {
                w.branch(is_own, |w| w.add_to_slot(tally, slot, values), |w| w.add_globally(tally, entry, values))
            });
        }
        let any = pairwise(askers.iter().map(|it| it.0).collect(), |a, b| self.ir().or(a, b));
        self.when(any, |w| {
            askers.into_iter().for_each(|(asks, entry, slot)| w.when(asks, |w| w.ask_for_slot(tally, entry, slot)))
        });
    }

    /// Notes that an entry wants a free slot of a selective cache, and claims the slot if it seems to have asked before.
    fn ask_for_slot(&mut self, tally: &Tally, entry: Val, slot: Val) {
        let [tags, askers] = [0, 1].map(|more| self.word_of(tally, tally.planes() + more, slot));
        // The bits of the hash below those that chose the slot.
        let (shared, finer) = (Memory::Shared(self.totals_array()), self.cached_at(entry, 32 * tally.slots()));
        let (one, ir) = (self.uint(1), self.ir());
        let (place, tag) = (ir.with(Op::And, finer, 31), ir.with(Op::Add, entry, 1));
        let bit = ir.apply(Op::Shl, &[one, place]);
        let (earlier, ir) = (self.update(Atomic::Or, shared, askers, bit), self.ir());
        let has_asked = ir.and(earlier, bit);
        let has_asked = ir.cast(has_asked, Ty::Bool);
        self.when(has_asked, |w| w.send(Atomic::Claim, shared, tags, tag));
    }

    /// An entry's slot in a cache. Neighbours stay together, so that a row of a table is cached whole or not at all:
    /// an atomic in global memory costs as much for a part of it.
    fn cached_at(&mut self, entry: Val, slots: u32) -> Val {
        let together = slots.min(16);
        let block = self.ir().with(Op::Shr, entry, together.ilog2());
        let (hash, ir) = (self.hashed(block, slots), self.ir());
        let within = ir.with(Op::And, entry, together - 1);
        ir.apply(Op::Xor, &[hash, within])
    }

    /// A number under `count`, a small multiple of a power of two, by Fibonacci hashing. It spreads any arithmetic
    /// progression evenly.
    pub fn hashed(&mut self, number: Val, count: u32) -> Val {
        if count == 1 {
            return self.uint(0);
        }
        let (odd, ir) = (count >> count.trailing_zeros(), self.ir());
        let (room, fraction) = (odd.next_power_of_two().ilog2(), ir.with(Op::Mul, number, 0x9e37_79b9u32));
        let fraction = ir.with(Op::Shr, fraction, room);
        let scaled = ir.with(Op::Mul, fraction, odd);
        ir.with(Op::Shr, scaled, 32 - room - count.trailing_zeros())
    }
}
