//! Appends to lists in global memory. A thread takes room for all its words of a row with one atomic, on a shelf that its
//! place picks, so any stretch of the row is spread over all the shelves.

use super::memory::Place;
use super::writer::{Bound, Writer};
use super::{Atomic, Memory, Stmt};
use crate::ir::{Op, Ty, Val};
use crate::plan::AxisRole::Reduced;
use crate::plan::{Access, Shelving};
use crate::reducer::{Element, pairwise};

impl Writer<'_> {
    /// Appends those of one row's `elements` that are wanted.
    pub fn append(&mut self, (shelving, to): (&Shelving, &Access), place: &Place, elements: &[Element]) {
        let (setup, words, zero) = (self.setup, to.dtype.size() as u32 / 4, self.uint(0));
        let position = self.affine(zero, &place.start, &setup.stage.dense(Reduced), |_| false);
        let (shelf, ir) = (self.hashed(position, shelving.shelves as u32), self.ir());
        let wanted: Vec<Val> = elements.iter().map(|element| ir.and(element.args[1], element.valid)).collect();
        let each: Vec<Val> = wanted.iter().map(|&wanted| ir.cast(wanted, Ty::U32)).collect();
        let count = pairwise(each.clone(), |a, b| ir.add(a, b));
        let any = ir.cast(count, Ty::Bool);
        self.when(any, |w| {
            let (binding, depth) = (w.binding(Bound::Table(to.buffer)), w.size(shelving.depth));
            let (pitch, ir) = (w.size((shelving.depth + 1) * shelving.shelves), w.ir());
            let row = ir.mul(elements[0].args[2], pitch);
            let top = ir.add(row, shelf);
            let counter = ir.with(Op::Mul, top, words);
            let filled = w.update(Atomic::Add, Memory::Binding(binding), counter, count);
            let put = |w: &mut Self, slot: Val, wanted: Val, value: Val| {
                let ir = w.ir();
                let (fits, below) = (ir.le(slot, depth), ir.with(Op::Mul, slot, shelving.shelves * u64::from(words)));
                let (is_due, first) = (ir.and(wanted, fits), ir.add(counter, below));
                w.when(is_due, |w| {
                    for (word, at) in w.words(value).into_iter().zip(0..) {
                        let index = w.ir().with(Op::Add, first, at);
                        w.push(Stmt::Store { binding, index, words: vec![word] });
                    }
                });
            };
            // A thread seldom has more than one word.
            let (ir, mut last) = (w.ir(), elements[0].args[0]);
            elements.iter().zip(&wanted).skip(1).for_each(|(it, &wanted)| last = ir.select(wanted, it.args[0], last));
            let (is_alone, next, always) = (ir.with(Op::Eq, count, 1), ir.with(Op::Add, filled, 1), ir.bool(true));
            let put_each = |w: &mut Self| {
                let mut slot = filled;
                for ((element, wanted), one) in elements.iter().zip(wanted).zip(each) {
                    slot = w.ir().add(slot, one);
                    put(w, slot, wanted, element.args[0]);
                }
            };
            w.branch(is_alone, |w| put(w, next, always, last), put_each);
        });
    }
}
