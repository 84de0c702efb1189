//! Between places in the whole and *ranks*, which are places among the selected elements.
//!
//! In general that takes a running count of the mask, which is stored. The first and the last element, and the result
//! of an `argmax`, take only a reduction.

use super::{Mask, needs_length};
use crate::bind::Binder;
use crate::bind::grids::index_type;
use crate::bind::indexing::{Item, Outside, at_axis};
use crate::bind::rules::formula;
use crate::bind::space::Space;
use crate::bind::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Fault, Placement};
use crate::ir::{Op, Ty};
use crate::layout::Shape;

impl Binder<'_> {
    /// For each place of `mask` in row-major order, how many elements up to it are selected, itself included.
    fn running_count(&mut self, mask: &Mask) -> Checked<Value> {
        let flat = formula!(self, Ravel((self.truths(Some(mask.val), &mask.shape))));
        self.running_sum(&flat, index_type(mask.size()))
    }

    /// An array of the shape of `mask`, which has the rank of each element that is selected.
    pub(in crate::bind) fn ranks_in(&mut self, mask: &Mask) -> Checked<Value> {
        Ok(formula!(self, Reshape(Subtract((self.running_count(mask)?), 1), (Value::sizes(mask.shape.clone())))))
    }

    /// `value`, whose `axis` has an element for each that `mask` selects, with those put in their places in the whole.
    pub(super) fn expanded(&mut self, value: &Value, axis: usize, mask: &Mask) -> Checked<Value> {
        let (extent, count) = (self.shape_of(value)?[axis], self.selected_count(mask));
        let mismatch = |count: &str| {
            let error = mistake!(Shape, "a selection of {count} elements does not broadcast with an axis of {extent}");
            error.with_hint("select from the other array with the same mask")
        };
        if extent > mask.size() {
            return Err(mismatch(&format!("at most {}", mask.size())));
        }
        let fits = formula!(self, Equal(count, (Value::size(extent))));
        let count = self.require(&fits, &count, &|| mismatch(Fault::VALUE))?;
        if extent == 0 {
            let shape = self.shape_of(value)?;
            let shape = [&shape[..axis], &mask.shape, &shape[axis + 1..]].concat();
            return Ok(formula!(self, Full((Value::sizes(shape)), count, (Value::dtype(self.own_type(value)?)))));
        }
        let ranks = formula!(self, Minimum((self.ranks_in(mask)?), count));
        Ok(formula!(
            self,
            Take(value, ranks, (Value::size(axis as u64)), (Value::NONE), (Value::String("clip".into())))
        ))
    }

    /// A selection as a plain array, which gathers each element by its rank. The data is asked for its lengths.
    pub(in crate::bind) fn by_rank(&mut self, selection: &Value) -> Checked<Value> {
        let mut listed = selection.clone();
        for (axis, mask) in self.axes_of(selection)?.0.iter().enumerate() {
            let Some(mask) = mask else { continue };
            let count = self.selected_count(mask);
            // A guess at it may be too long.
            let length = mask.size().min(self.ask(&count, needs_length)? as u64);
            let ranks = self.positions(length, index_type(length), 1)?;
            listed = self.advanced(&listed, &at_axis(axis, Item::Integers(ranks)), Outside::Raise)?;
        }
        self.stand_in_for_view(&listed, &selection.whole());
        Ok(listed)
    }

    /// Whether the lengths of a selection are known with no question.
    pub(in crate::bind) fn is_counted(&mut self, selection: &Value) -> Checked<bool> {
        for mask in self.axes_of(selection)?.0.iter().flatten() {
            let count = self.selected_count(mask);
            if self.term(&count).map(|count| self.known_scalar(count.val))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The coordinates in the whole of the elements that have these ranks, which may count from the end.
    pub(in crate::bind) fn places_of(&mut self, ranks: &Value, mask: &Mask) -> Checked<Vec<Value>> {
        let (count, term) = (self.selected_count(mask), self.term_as(&ranks.whole(), DType::I64)?);
        let place = match self.found.get(&term.val).filter(|(own, _)| own == mask && term.shape.is_empty()) {
            Some(&(_, val)) => self.computed(Term { val, ..term }),
            None => {
                let is_inside = formula!(self, LogicalAnd(Less(ranks, count), GreaterEqual(ranks, Negative(count))));
                let outside = || mistake!(Index, "index {} is out of bounds for this selection", Fault::VALUE);
                let (known, ranks) = (self.known(ranks), self.cast(ranks, DType::I64)?);
                let ranks = self.require(&is_inside, &ranks, &outside)?;
                match known {
                    Some(0.0) => formula!(self, Add((self.end_of(mask, Op::Min)), ranks)),
                    Some(-1.0) => formula!(self, Add((self.end_of(mask, Op::Max)), Add(ranks, 1))),
                    _ => {
                        let ranks = formula!(self, Where(Less(ranks, 0), Add(ranks, count), ranks));
                        formula!(
                            self,
                            Searchsorted((self.running_count(mask)?), ranks, (Value::String("right".into())))
                        )
                    }
                }
            }
        };
        let inside = formula!(self, Clip(place, 0, (Value::size(mask.size().max(1) - 1))));
        self.unravelled(&inside, &mask.shape)
    }

    /// The row-major place of the first (`Min`) or the last (`Max`) element that is selected.
    fn end_of(&mut self, mask: &Mask, op: Op) -> Value {
        let place = self.index(Placement::contiguous(&mask.shape), mask.size());
        let end = self.repeat(&Space { taken: Some(mask.val), ..Space::whole(&mask.shape) }, op, place);
        let val = self.graph.ir.cast(end, Ty::I64);
        self.computed(Term { val, dtype: DType::I64, shape: Shape::new() })
    }
}
