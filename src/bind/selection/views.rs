//! The views of a selection that leave its selected axes as they are, and the forms that merge or flatten those.

use super::{Axes, Mask, needs_length};
use crate::bind::Binder;
use crate::bind::rules::formula;
use crate::bind::value::Value;
use crate::diagnostic::Checked;
use crate::layout::{Layout, Shape, Strides};

/// A view is tried on selected axes that are this much longer than they can be, so that none fits by chance.
const EXCESS: u64 = 1009;

impl Binder<'_> {
    /// A view is linear, so it is known by what it does to a unit stride along each axis.
    pub(in crate::bind) fn selection_view(
        &mut self,
        value: &Value,
        change: &dyn Fn(&Layout) -> Checked<Option<Layout>>,
    ) -> Checked<Value> {
        let (axes, extents) = (self.axes_of(value)?, self.extents(value)?);
        let tried: Shape = extents
            .iter()
            .zip(&axes.0)
            .map(|(extent, mask)| extent + if mask.is_some() { EXCESS } else { 0 })
            .collect();
        let unit = |axis| {
            let strides = (0..tried.len()).map(|at| i64::from(at == axis)).collect();
            change(&Layout { shape: tried.clone(), strides, offset: 0 }).ok().flatten()
        };
        let Some(moves) = (0..tried.len()).map(unit).collect::<Option<Vec<Layout>>>() else {
            return Err(change(&Layout::contiguous(&extents)).err().unwrap_or_else(needs_length));
        };
        let (shape, spans) = (&moves[0].shape, axes.spans());
        let moving = |from: usize, to: usize| shape[to] != 1 && moves[from].strides[to] != 0;
        // For each axis of the view, the selected axis that it is.
        let mut origins = vec![None; shape.len()];
        for from in (0..tried.len()).filter(|&from| axes.0[from].is_some()) {
            let is_alone = |to| (0..tried.len()).all(|other| other == from || !moving(other, to));
            match (0..shape.len()).filter(|&to| moving(from, to)).collect::<Vec<_>>()[..] {
                [to] if (moves[from].offset, moves[from].strides[to], shape[to]) == (0, 1, tried[from])
                    && is_alone(to) =>
                {
                    origins[to] = Some(from);
                }
                _ => return Err(needs_length()),
            }
        }
        let whole = self.view(&value.whole(), |layout| {
            let weighted = |part: &dyn Fn(&Layout) -> i64| {
                let terms =
                    moves.iter().zip(&spans).map(|(it, span)| part(it).wrapping_mul(layout.strides[span.start]));
                terms.fold(0, i64::wrapping_add)
            };
            let axis = |(to, origin): (usize, &Option<usize>)| match *origin {
                Some(from) => spans[from].clone().map(|at| (layout.shape[at], layout.strides[at])).collect(),
                None => vec![(shape[to], weighted(&|it| it.strides[to]))],
            };
            let (shape, strides): (Shape, Strides) = origins.iter().enumerate().flat_map(axis).unzip();
            crate::layout::check_shape(&shape)?;
            Ok(Layout { shape, strides, offset: layout.offset.wrapping_add(weighted(&|it| it.offset)) })
        })?;
        Ok(Axes(origins.iter().map(|from| axes.0[(*from)?].clone()).collect()).closed(whole))
    }

    /// `ravel` of a selection: the same whole, under one mask over all its axes.
    pub(in crate::bind) fn merged(&mut self, value: &Value) -> Checked<Value> {
        let (whole, axes) = (value.whole(), self.axes_of(value)?);
        let Some(val) = self.taken(&axes, |_| true) else { return Ok(formula!(self, Ravel(value))) };
        Ok(Axes(vec![Some(Mask { val, shape: self.shape_of(&whole)? })]).closed(whole))
    }

    /// The same elements, with each mask made a vector, so that the whole has the axes of NumPy's array.
    pub(in crate::bind) fn flattened(&mut self, value: &Value) -> Checked<Value> {
        let (mut axes, extents) = (self.axes_of(value)?, self.extents(value)?);
        for mask in axes.0.iter_mut().flatten() {
            let truths = self.truths(Some(mask.val), &mask.shape);
            let flat = formula!(self, Ravel(truths));
            *mask = self.mask(&flat)?;
        }
        Ok(axes.closed(formula!(self, Reshape((value.whole()), (Value::sizes(extents))))))
    }
}
