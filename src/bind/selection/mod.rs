//! Selections: `x[mask]`, which is never compacted.
//!
//! A selection is the *whole* array together with its masks. Where NumPy's result has one axis of selected elements,
//! the whole has every axis of the mask. Formulas work on the wholes, and a reduction leaves out what is not selected.
//! A function that knows nothing of selections fails when it asks for one's shape or elements. The data is then
//! asked for the length, and the function is called again on a gather by rank.

mod order;
mod views;

use std::ops::Range;
use std::rc::Rc;

use super::Binder;
use super::args::Args;
use super::rules::formula;
use super::space::Space;
use super::value::{Term, Value};
use crate::diagnostic::{Checked, Diagnostic, Lack, mistake};
use crate::dtype::DType;
use crate::graph::{Leaf, Placement, Source};
use crate::ir::{Ty, Val};
use crate::layout::{Index, Shape, Strides, tuple};

/// Which elements are selected. Equal formulas are one mask, however often they are written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mask {
    pub val: Val,
    /// It has an axis at least.
    pub shape: Shape,
}

impl Mask {
    pub fn size(&self) -> u64 {
        self.shape.iter().product()
    }
}

/// The axes that NumPy's array would have, each with its mask if it is one of selected elements.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Axes(pub Vec<Option<Mask>>);

#[derive(Debug)]
pub struct Selection {
    /// A real array.
    pub whole: Value,
    pub axes: Axes,
}

impl Axes {
    pub fn plain(rank: usize) -> Axes {
        Axes(vec![None; rank])
    }

    pub fn has_masks(&self) -> bool {
        self.0.iter().any(Option::is_some)
    }

    /// The axes of the whole that stand for each of these.
    pub fn spans(&self) -> Vec<Range<usize>> {
        let mut end = 0;
        let span = |mask: &Option<Mask>| {
            let start = end;
            end += mask.as_ref().map_or(1, |mask| mask.shape.len());
            start..end
        };
        self.0.iter().map(span).collect()
    }

    /// The rank of the whole.
    pub fn width(&self) -> usize {
        self.spans().last().map_or(0, |span| span.end)
    }

    /// The selection from `whole`, or that itself if there are no masks.
    pub fn closed(&self, whole: Value) -> Value {
        let part = |whole: &Value| Value::Selection(Rc::new(Selection { whole: whole.clone(), axes: self.clone() }));
        match &whole {
            _ if !self.has_masks() => whole,
            Value::Complex(parts) => Value::Complex(Rc::new(parts.each_ref().map(part))),
            _ => part(&whole),
        }
    }
}

impl Value {
    pub fn selection(&self) -> Option<&Selection> {
        if let Value::Selection(selection) = self.leading() { Some(selection) } else { None }
    }

    /// The whole of a selection, and any other value as it is.
    pub fn whole(&self) -> Value {
        match self {
            Value::Selection(selection) => selection.whole.clone(),
            Value::Complex(parts) => Value::Complex(Rc::new(parts.each_ref().map(Value::whole))),
            _ => self.clone(),
        }
    }
}

pub fn needs_length() -> Diagnostic {
    let error = mistake!(Shape, "this needs the length of a selection by a mask").lacking(Lack::Lengths);
    error.with_hint("a selection feeds formulas and reductions; `where(mask, x, 0)` keeps every element in its place")
}

pub fn different_masks() -> Diagnostic {
    let error = mistake!(Shape, "these are selections under different masks, so their elements do not pair up");
    error.with_hint("select both with one mask, such as `m = (x > 0) & (y > 0)`").lacking(Lack::OneMask)
}

impl Binder<'_> {
    pub(in crate::bind) fn axes_of(&self, value: &Value) -> Checked<Axes> {
        value.selection().map_or_else(|| self.rank(value).map(Axes::plain), |selection| Ok(selection.axes.clone()))
    }

    /// Its shape, if each mask were true throughout.
    pub(in crate::bind) fn extents(&self, value: &Value) -> Checked<Shape> {
        let shape = self.shape_of(&value.whole())?;
        let Some(selection) = value.selection() else { return Ok(shape) };
        Ok(selection.axes.spans().into_iter().map(|span| shape[span].iter().product()).collect())
    }

    /// `change`, which keeps the shape, of an array or of the whole of a selection.
    pub(in crate::bind) fn within(
        &mut self,
        value: &Value,
        change: impl FnOnce(&mut Self, &Value) -> Checked<Value>,
    ) -> Checked<Value> {
        let changed = change(self, &value.whole())?;
        Ok(value.selection().map_or(changed.clone(), |selection| selection.axes.closed(changed)))
    }

    /// Plain arrays that broadcast against one another as `values` do, and the axes of what they broadcast to.
    pub(in crate::bind) fn aligned(&mut self, values: &[Value]) -> Checked<(Vec<Value>, Axes)> {
        let all = values.iter().map(|value| self.axes_of(value)).collect::<Checked<Vec<_>>>()?;
        let mut common = Axes::plain(all.iter().map(|axes| axes.0.len()).max().unwrap_or(0));
        for axes in all {
            for (common, own) in common.0.iter_mut().rev().zip(axes.0.into_iter().rev()) {
                *common = common.take().or(own);
            }
        }
        let wholes = values.iter().map(|value| self.arranged(value, &common)).collect::<Checked<_>>()?;
        Ok((wholes, common))
    }

    pub(in crate::bind) fn aligned_array<const N: usize>(
        &mut self,
        values: [&Value; N],
    ) -> Checked<([Value; N], Axes)> {
        let (wholes, axes) = self.aligned(&values.map(Value::clone))?;
        Ok((std::array::from_fn(|at| wholes[at].clone()), axes))
    }

    /// `value` as a plain array that broadcasts against the whole of one with these `axes`.
    pub(in crate::bind) fn arranged(&mut self, value: &Value, axes: &Axes) -> Checked<Value> {
        if value.selection().is_none() && (!axes.has_masks() || self.rank(value)? == 0) {
            return Ok(value.clone());
        }
        let (own, extents, mut whole) = (self.axes_of(value)?, self.extents(value)?, value.whole());
        for (back, (at, span)) in own.spans().into_iter().enumerate().rev().enumerate() {
            whole = match (&own.0[at], axes.0.iter().rev().nth(back).and_then(Option::as_ref)) {
                (own, wanted) if own.as_ref() == wanted => whole,
                (None, Some(mask)) if extents[at] == 1 => {
                    let items = [vec![Index::ALL; span.start], vec![Index::NewAxis; mask.shape.len() - 1]].concat();
                    self.sliced(&whole, &items)?
                }
                (None, Some(mask)) => self.expanded(&whole, span.start, mask)?,
                (_, Some(_)) => return Err(different_masks()),
                (_, None) => return Err(needs_length()),
            };
        }
        Ok(whole)
    }

    /// Over the whole, whether an element is selected along each of `axes` that `counts`. None, if none has a mask.
    pub(in crate::bind) fn taken(&mut self, axes: &Axes, counts: impl Fn(usize) -> bool) -> Option<Val> {
        let (mut all, width) = (None, axes.width());
        for (at, span) in axes.spans().into_iter().enumerate().filter(|&(at, _)| counts(at)) {
            let Some(mask) = &axes.0[at] else { continue };
            let shape: Shape = mask.shape.iter().copied().chain((span.end..width).map(|_| 1)).collect();
            let val = self.graph.remap(&[mask.val], |leaf| {
                let strides: Strides =
                    leaf.strides(span.len()).into_iter().chain((span.end..width).map(|_| 0)).collect();
                Placement::new(leaf.offset, &shape, &strides)
            })[0];
            all = self.both(all, Some(val));
        }
        all
    }

    /// Where both hold, of conditions that hold throughout if they are absent.
    pub(in crate::bind) fn both(&mut self, a: Option<Val>, b: Option<Val>) -> Option<Val> {
        a.into_iter().chain(b).reduce(|a, b| self.graph.ir.and(a, b))
    }

    /// An array of bools with this formula. Without one, it is `None`.
    pub(in crate::bind) fn truths(&mut self, val: Option<Val>, shape: &[u64]) -> Value {
        val.map_or(Value::NONE, |val| self.computed(Term { val, dtype: DType::Bool, shape: shape.into() }))
    }

    /// The mask of the elements of `value` that are true. A long formula is stored, as each user would repeat it.
    pub(in crate::bind) fn mask(&mut self, value: &Value) -> Checked<Mask> {
        let (axes, truths) = (self.axes_of(value)?, self.cast(&value.whole(), DType::Bool)?);
        let (Term { val, shape, .. }, taken) = (self.term(&truths)?, self.taken(&axes, |_| true));
        let mut val = self.both(taken, Some(val)).unwrap_or(val);
        if !self.is_small(val) {
            let source = self.copy_of(val, &shape, DType::Bool);
            val = self.graph.leaf(Leaf::Read(source, Placement::contiguous(&shape)), Ty::Bool);
        }
        Ok(Mask { val, shape })
    }

    /// For each axis of `mask`, the selection of the positions along it.
    pub(in crate::bind) fn coordinates_in(&mut self, mask: &Mask) -> Vec<Value> {
        let (axes, source) = (Axes(vec![Some(mask.clone())]), self.graph.source(Source::Index));
        let along = |axis: usize| {
            let ty = if mask.shape[axis] <= i32::MAX as u64 { Ty::I32 } else { Ty::I64 };
            let position = self.graph.leaf(Leaf::Read(source, Placement::along(axis, &mask.shape)), ty);
            let val = self.graph.ir.cast(position, Ty::I64);
            axes.closed(self.computed(Term { val, dtype: DType::I64, shape: mask.shape.clone() }))
        };
        (0..mask.shape.len()).map(along).collect()
    }

    /// `nonzero`, and `where` of one argument.
    pub(in crate::bind) fn nonzero_positions(&mut self, args: &Args) -> Checked<Value> {
        let (axes, mask) = (self.axes_of(&args[0])?, self.mask(&args[0])?);
        if mask.shape.is_empty() {
            return Err(mistake!(Shape, "`nonzero` does not take an array of shape {}", tuple(&mask.shape)));
        }
        let (mut positions, selected) = (self.coordinates_in(&mask), Axes(vec![Some(mask)]));
        // Along an axis that was selected before, a position is one among the elements that were.
        for (span, earlier) in axes.spans().into_iter().zip(&axes.0).rev() {
            if let Some(earlier) = earlier {
                let (ranks, within) = (self.ranks_in(earlier)?, positions[span.clone()].iter().map(Value::whole));
                let ranks = formula!(self, Subscript(ranks, (Value::tuple(within.clone()))));
                positions.splice(span, [selected.closed(self.cast(&ranks, DType::I64)?)]);
            }
        }
        Ok(Value::tuple(positions))
    }

    /// How many elements `mask` selects, as a Python integer.
    pub(in crate::bind) fn selected_count(&mut self, mask: &Mask) -> Value {
        let val = self.small_sum(&Space::whole(&mask.shape), mask.val, DType::Bool, DType::I64);
        let count = self.computed(Term { val, dtype: DType::I64, shape: Shape::new() });
        self.weakened(count)
    }

    /// `.shape`. The extent of a selected axis is counted on the device.
    pub(in crate::bind) fn shape_tuple(&mut self, value: &Value) -> Checked<Value> {
        let (axes, extents) = (self.axes_of(value)?, self.extents(value)?);
        let extent = |(mask, extent): (&Option<Mask>, u64)| match mask {
            Some(mask) => self.selected_count(mask),
            None => Value::size(extent),
        };
        Ok(Value::tuple(axes.0.iter().zip(extents).map(extent)))
    }
}
