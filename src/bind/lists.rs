//! Arrays made of the items of a list.

use super::Binder;
use super::promotion::promote;
use super::value::{Term, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Placement;
use crate::ir::{Op, Val};
use crate::layout::{Shape, check_shape, row_major};

/// Nested lists, taken apart.
pub struct Nest {
    /// The lengths of the lists, outermost first.
    outer: Shape,
    /// The numbers or arrays within, in order.
    leaves: Vec<Value>,
    pub shape: Shape,
    pub dtype: DType,
}

impl Binder<'_> {
    /// `lists` as `np.array` would read it.
    pub(super) fn nest(&self, lists: &Value) -> Checked<Nest> {
        lists.walk(&mut |_| ())?;
        let ragged = || mistake!(Shape, "the items of this list differ in shape, so it is no array");
        let (mut outer, mut leaves) = (Shape::new(), vec![lists.clone()]);
        while !leaves.is_empty() && leaves.iter().all(|item| item.listing().is_some()) {
            let rows: Vec<Vec<Value>> = leaves.iter().map(Value::items).collect();
            if rows.iter().any(|row| row.len() != rows[0].len()) {
                return Err(ragged());
            }
            outer.push(rows[0].len() as u64);
            leaves = rows.concat();
        }
        let (mut inner, mut types) = (None, Vec::new());
        for leaf in &leaves {
            let (shape, dtype) = match leaf.listing() {
                Some(_) => self.nest(leaf).map(|nest| (nest.shape, nest.dtype))?,
                None => (self.shape_of(leaf)?, self.own_type(leaf)?),
            };
            if *inner.get_or_insert_with(|| shape.clone()) != shape {
                return Err(ragged());
            }
            types.push(dtype);
        }
        let shape: Shape = outer.iter().chain(inner.iter().flatten()).copied().collect();
        check_shape(&shape)?;
        let dtype = types.iter().copied().reduce(promote).unwrap_or(DType::F64);
        Ok(Nest { outer, leaves, shape, dtype: self.settled(dtype, types) })
    }

    /// The elements of nested lists. They take no memory: the formula selects among them by position.
    pub(super) fn listed(&mut self, lists: &Value, dtype: DType) -> Checked<Term> {
        let Nest { outer, leaves, shape, .. } = self.nest(lists)?;
        self.spend(leaves.len())?;
        let leaf = |leaf| self.term_as(leaf, dtype).map(|term| term.val);
        let choices = leaves.iter().map(leaf).collect::<Checked<Vec<_>>>()?;
        let val = if choices.is_empty() {
            self.term_as(&Value::int(0), dtype)?.val
        } else {
            let strides: Vec<i64> =
                row_major(&outer).into_iter().chain(std::iter::repeat(0)).take(shape.len()).collect();
            let position = self.index(Placement::new(0, &shape, &strides), choices.len() as u64);
            self.chosen(position, 0, &choices)
        };
        Ok(Term { val, dtype, shape })
    }

    /// `choices[position - first]`, by bisection.
    fn chosen(&mut self, position: Val, first: u64, choices: &[Val]) -> Val {
        let (low @ [_, ..], high) = choices.split_at(choices.len() / 2) else { return choices[0] };
        let middle = first + low.len() as u64;
        let (low, high) = (self.chosen(position, first, low), self.chosen(position, middle, high));
        let is_low = self.graph.ir.with(Op::Lt, position, middle);
        self.graph.ir.select(is_low, low, high)
    }
}
