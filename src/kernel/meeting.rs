//! Folds by key for any reducer, with no atomics.
//!
//! Each group has a table of its own in global memory, and a later stage merges those. The threads lay one point each
//! in shared memory, and each goes through them all, merging those that have its key. The first thread with a key then
//! updates its entry. That is much work for each point, but no data makes it more.

use super::Stmt;
use super::writer::{Bound, Unrolling, Writer};
use crate::ir::{Op, Val};
use crate::plan::Access;
use crate::reducer::{Element, Reducer};

impl<'a> Writer<'a> {
    /// Folds one point of each thread. `fields` has the first table of each stored field, and `split` is the group's.
    pub fn meet(&mut self, reducer: &'a Reducer, (fields, entries): (&[Access], u64), split: Val, element: &Element) {
        self.comment("Merge the group's points that have one key, and update its entry.");
        let (lane, local, none, ir) = (self.lane(), self.kernel.local_size, self.uint(u32::MAX), self.ir());
        let Some((&entry, args)) = element.args.split_last() else { return };
        let (entry, state) = (ir.select(element.valid, entry, none), reducer.lift(ir, args));
        let own = [self.held(reducer, state)];
        let words: Vec<Val> = std::iter::once(entry).chain(self.words_of(&own)).collect();
        let array = self.shared_array("points", local * words.len() as u32);
        for (&value, word) in words.iter().zip(0..) {
            let index = self.ir().with(Op::Add, lane, word * local);
            self.push(Stmt::SharedStore { array, index, value });
        }
        self.release_shared();

        let (merged, is_first) = (self.carry_settled(&own), self.ir().bool(true));
        let (first, range) =
            (self.carry_values("is_first", &[is_first]), (self.uint(0), self.uint(local), self.uint(1)));
        self.repeat("other", range, Unrolling::Allowed, |w, other| {
            let load = |w: &mut Self, word: u32| {
                let index = w.ir().with(Op::Add, other, word * local);
                w.load_shared("point", array, index)
            };
            let (its_entry, ir) = (load(w, 0), w.ir());
            let (is_same, is_other) = (ir.eq(its_entry, entry), ir.apply(Op::Ne, &[other, lane]));
            let meets = ir.and(is_same, is_other);
            w.when(meets, |w| {
                let (its, so_far) = (w.with_words(&own, |w, word| load(w, 1 + word)), w.current(&merged));
                let (was_first, ir) = (w.current(&first)[0][0], w.ir());
                let (both, is_later) = (reducer.merge(ir, &so_far[0], &its[0].1), ir.lt(lane, other));
                let is_first = ir.and(was_first, is_later);
                w.assign(&merged, &[both]);
                w.assign(&first, &[vec![is_first]]);
            });
        });

        let (merged, is_first, entries) =
            (self.current(&merged).remove(0), self.current(&first)[0][0], self.size(entries));
        let ir = self.ir();
        let (is_known, earlier) = (ir.lt(entry, entries), ir.mul(split, entries));
        let (updates, element) = (ir.and(is_first, is_known), ir.add(earlier, entry));
        self.when(updates, |w| {
            let binding = w.binding(Bound::Private(fields[0].buffer));
            let places = |field: &Access| {
                let (first, words, ir) = (w.size(field.offset as u64), field.dtype.size() as u32 / 4, w.ir());
                let element = ir.add(first, element);
                let low = ir.with(Op::Mul, element, words);
                (0..words).map(|word| ir.with(Op::Add, low, word)).collect::<Vec<_>>()
            };
            let places: Vec<Val> = fields.iter().flat_map(places).collect();
            let old = w.with_words(&own, |w, word| {
                w.load_word("entry", Bound::Private(fields[0].buffer), places[word as usize])
            });
            let new = reducer.merge(w.ir(), &old[0].1, &merged);
            let new = [w.held(reducer, new)];
            for (word, index) in w.words_of(&new).into_iter().zip(places) {
                w.push(Stmt::Store { binding, index, words: vec![word] });
            }
        });
        self.release_shared();
    }
}
