//! What a reduction runs over: its shape and axes, the elements that count, and their keys.
//!
//! A result keeps the reduced axes, so that it broadcasts against its operand. They go last.

use smallvec::SmallVec;

use super::args::Args;
use super::reductions::Reduced;
use super::selection::Axes;
use super::value::{Term, Value, Weak};
use super::{Binder, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Collective, Coordinate, Fault, Leaf, Placement, Reduction, Source};
use crate::ir::{Op, Ty, Val};
use crate::layout::{Shape, Strides, broadcast, tuple};
use crate::reducer::Reducer;

#[derive(Clone, Default)]
pub struct Space {
    pub shape: Shape,
    /// The reduced axes, in the order given.
    pub axes: Vec<usize>,
    /// The elements that count, if `where` or a selection leaves some out.
    pub taken: Option<Val>,
    pub keys: Option<Keys>,
    /// If the operand is a selection, its axes. The shape is that of its whole.
    pub selected: Option<Axes>,
}

#[derive(Clone, Copy)]
pub struct Keys {
    /// A `U32`. An element that does not count has one that is not under `size`.
    pub val: Val,
    pub size: u64,
}

impl Space {
    pub fn new(shape: &[u64], args: &Args) -> Checked<Space> {
        // NumPy lets a scalar be reduced along its first or last axis, though it has none. But `max(s, 0)` is far more
        // likely to mean Python's `max`.
        let is_extremum = matches!(args.name, "min" | "max");
        let is_end_axis = matches!(args.get("axis"), Some(Value::Weak(Weak::Int { value: -1 | 0, .. })));
        if shape.is_empty() && is_end_axis && !is_extremum {
            return Ok(Space::default());
        }
        let axes = views::axes(args, shape.len()).map_err(|error| {
            let hint = format!("the second argument is the axis; `{}imum(a, b)` compares two values", args.name);
            if is_extremum { error.with_hint(hint) } else { error }
        })?;
        Ok(axes.map_or_else(|| Space::whole(shape), |axes| Space { axes, ..Space::whole(shape) }))
    }

    /// Every axis is reduced.
    pub fn whole(shape: &[u64]) -> Space {
        Space { shape: shape.into(), axes: (0..shape.len()).collect(), ..Space::default() }
    }

    /// How many elements each result has, at most.
    pub fn count(&self) -> u64 {
        self.axes.iter().map(|&axis| self.shape[axis]).product()
    }

    /// Whether the data decides how many elements each result has.
    pub fn is_ragged(&self) -> bool {
        self.taken.is_some() || self.keys.is_some()
    }

    /// The shape with extent 1 for each reduced axis, or else for each kept one.
    pub fn without(&self, reduced: bool) -> Shape {
        let extent = |(axis, &extent)| if self.axes.contains(&axis) == reduced { 1 } else { extent };
        self.shape.iter().enumerate().map(extent).collect()
    }

    /// The axis whose place the keys take, and their number.
    fn keyed_axis(&self) -> Option<(usize, u64)> {
        self.axes.iter().copied().min().zip(self.keys.map(|keys| keys.size))
    }

    /// The shape of the results.
    pub fn kept(&self) -> Shape {
        let mut shape = self.without(true);
        self.keyed_axis().into_iter().for_each(|(axis, size)| shape[axis] = size);
        shape
    }

    /// Whether the axis of a selection that starts at this one of the whole is reduced.
    pub fn reduces(&self, axes: &Axes, axis: usize) -> bool {
        self.axes.contains(&axes.spans()[axis].start)
    }
}

impl Binder<'_> {
    /// The space of a call that reduces `operands`, broadcast together, and their elements over it.
    pub(super) fn space(&mut self, args: &Args, operands: &[Value]) -> Checked<(Space, Vec<Term>)> {
        let (mask, mut keys) = (args.get("where"), args.get("by").cloned());
        if keys.is_none() && args.get("size").is_some() {
            return Err(mistake!(Type, "`size` is the number of keys, but `{}` is given no `by`", args.name));
        }
        if let Some(dtype) = mask.map(|mask| self.own_type(mask)).transpose()?.filter(|&dtype| dtype != DType::Bool) {
            return Err(
                mistake!(Type, "`where` must be bools, not {dtype}").with_hint("compare it, as in `where=m != 0`")
            );
        }
        if let Some(given) = &keys {
            let given = self.integers_given(given, "the keys in `by`")?;
            keys = Some(if args.get("axis").is_some() {
                self.keys_along(&given, args, operands)?
            } else {
                self.padded(&given, 1)?
            });
        }
        let all: Vec<Value> = operands.iter().chain(&keys).chain(mask).cloned().collect();
        let (wholes, axes) = self.aligned(&all)?;
        let mut terms = wholes.iter().map(|whole| self.term(whole)).collect::<Checked<Vec<_>>>()?;
        let mask = mask.and_then(|_| terms.pop());
        let shape =
            terms.iter().try_fold(Shape::new(), |shape, term| broadcast(&shape, &term.shape)).map_err(|error| {
                if keys.is_some() {
                    error.reworded(|why| format!("the keys in `by` do not fit the array, as {why}"))
                } else {
                    error
                }
            })?;
        if let Some(mask) = mask.as_ref().filter(|mask| broadcast(&mask.shape, &shape).ok().as_ref() != Some(&shape)) {
            let (mask, shape) = (tuple(&mask.shape), tuple(&shape));
            return Err(mistake!(Shape, "`where` has shape {mask}, which does not broadcast to {shape}"));
        }
        let (own, spans) = (Space::new(&vec![0; axes.0.len()], args)?.axes, axes.spans());
        // No key is checked where a selection leaves it out, along whichever axis.
        let selected = self.taken(&axes, |axis| own.contains(&axis) || keys.is_some());
        let mut space = Space {
            shape,
            axes: own.iter().flat_map(|&axis| spans[axis].clone()).collect(),
            taken: self.both(selected, mask.map(|mask| mask.val)),
            keys: None,
            selected: axes.has_masks().then_some(axes),
        };
        if let Some(keys) = keys.and_then(|_| terms.pop()) {
            let size = args.get("size").map(|size| self.extent_given(size, "`size`")).transpose()?;
            space = self.keyed(space, &keys, size, "size")?;
        }
        Ok((space, terms))
    }

    /// Keys that have the extents of the call's `axis`, laid along that. Those with every axis stay as they are.
    fn keys_along(&mut self, keys: &Value, args: &Args, operands: &[Value]) -> Checked<Value> {
        let shapes = operands.iter().map(|operand| self.extents(operand)).collect::<Checked<Vec<_>>>()?;
        let shape = shapes.iter().try_fold(Shape::new(), |all, shape| broadcast(&all, shape))?;
        let (axes, own) = (views::axes(args, shape.len())?.unwrap_or_default(), self.extents(keys)?);
        let wanted: Shape = axes.iter().map(|&axis| shape[axis]).collect();
        let is_selected = operands.iter().any(|operand| operand.selection().is_some());
        match own.len() {
            _ if axes.is_empty() => Err(mistake!(Shape, "`by` needs an axis to reduce")),
            rank if own == wanted || (is_selected && rank == axes.len()) => {
                self.view(keys, |layout| layout.regrouped(&axes, shape.len()))
            }
            rank if rank == shape.len() && axes.iter().all(|&axis| own[axis] == shape[axis]) => Ok(keys.clone()),
            _ => {
                let (own, wanted, shape) = (tuple(&own), tuple(&wanted), tuple(&shape));
                Err(mistake!(Shape, "the keys in `by` have shape {own}, but `axis` has {wanted} of the shape {shape}"))
            }
        }
    }

    /// `space`, with a result for each of `size` keys, which the call names `role`. With none, the data is asked.
    pub(super) fn keyed(&mut self, space: Space, keys: &Term, size: Option<u64>, role: &str) -> Checked<Space> {
        let keys = Term { shape: space.shape.clone(), ..keys.clone() };
        let size = size.map_or_else(|| self.count_keys(&space, &keys, role), Ok)?;
        let rows: u64 = space.without(true).iter().product();
        if rows.max(1).saturating_mul(size) > Collective::MOST_KEYED {
            let results = u128::from(rows.max(1)) * u128::from(size);
            let error =
                mistake!(Limit, "a reduction by key has at most 2^30 results, but this size would give {results}");
            return Err(error.with_hint("number the keys from 0, with few gaps"));
        }
        let out_of_range = |key: &str| {
            mistake!(
                Index,
                "{key} is out of range: a key cannot be negative, and must be under `{role}`, which is {size}"
            )
        };
        if size == 0 && !space.shape.contains(&0) && space.taken.is_none() && self.branch.is_none() {
            return Err(out_of_range("the first key"));
        }
        let mut val = self.index_register(&keys, size);
        if !self.bounds(&keys).within(0..=i128::from(size) - 1) {
            let ty = self.graph.ir.ty(val).unsigned();
            let (word, limit) = (self.graph.ir.cast(val, ty), self.graph.size(ty, size));
            let is_inside = self.graph.ir.lt(word, limit);
            val = self.check(is_inside, space.taken, val, || out_of_range(&format!("the key {}", Fault::VALUE)));
        }
        let ir = &mut self.graph.ir;
        let (val, none) = (ir.cast(val, Ty::U32), ir.int(Ty::U32, -1));
        let val = space.taken.map_or(val, |taken| ir.select(taken, val, none));
        Ok(Space { keys: Some(Keys { val, size }), ..space })
    }

    /// One more than the greatest key that counts.
    fn count_keys(&mut self, space: &Space, keys: &Term, role: &str) -> Checked<u64> {
        if space.shape.contains(&0) {
            return Ok(0);
        }
        let val = self.index_register(keys, 0);
        let (ty, vals) = (self.graph.ir.ty(val), [val].into_iter().chain(space.taken).collect::<Vec<_>>());
        let negative = || mistake!(Index, "the key {} is negative", Fault::VALUE);
        let (zero, ir) = (self.graph.ir.int(ty, 0), &mut self.graph.ir);
        let is_valid = ir.le(zero, val);
        let val = self.check(is_valid, space.taken, val, negative);
        let whole = Space { taken: space.taken, ..Space::whole(&self.own_shape(&vals, &space.shape)) };
        // Far past any size that is allowed, and with room to add 1.
        let capped = self.graph.ir.with(Op::Min, val, if ty == Ty::I32 { i32::MAX.into() } else { i64::MAX } - 1);
        let count = self.graph.ir.with(Op::Add, capped, 1);
        let val = self.repeat(&whole, Op::Max, count);
        let count = self.computed(Term { val, dtype: ty.dtype(), shape: Shape::new() });
        let refusal =
            || mistake!(Shape, "only the data knows the number of keys").with_hint(format!("give it as `{role}`"));
        Ok(self.ask(&count, refusal)?.max(0) as u64)
    }

    /// The result, of type `ty`, of one reducer.
    pub(super) fn fold(&mut self, space: &Space, reducer: Reducer, args: &[Val], ty: Ty) -> Val {
        let reduced: SmallVec<_> = (0..space.shape.len()).map(|axis| space.axes.contains(&axis)).collect();
        let (shape, always) = (space.shape.clone(), self.graph.ir.bool(true));
        let source = match space.keys {
            Some(Keys { val, size }) => Source::Collective {
                kind: Collective::ByKey { reducer, size },
                args: [args, &[val]].concat(),
                shape,
                reduced,
            },
            None => {
                let (reducer, args) = reducer.masking(&mut self.graph.ir, space.taken.unwrap_or(always), args);
                Source::Reduction(Reduction { reducer, args, shape, reduced })
            }
        };
        let source = self.graph.source(source);
        self.graph.leaf(Leaf::Read(source, Placement::contiguous(&space.kept())), ty)
    }

    /// For each element, the one of these results that it goes into.
    pub(super) fn at_elements(&mut self, space: &Space, (val, dtype): Reduced) -> Val {
        let (Some((axis, size)), Some(keys)) = (space.keyed_axis(), space.keys) else { return val };
        let (rank, last) = (space.shape.len(), self.graph.size(Ty::U32, size.max(1) - 1));
        let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
        coordinates[axis] = Coordinate::computed(self.graph.ir.min(keys.val, last), size, rank);
        self.elements_at(&Term { val, dtype, shape: space.kept() }, &coordinates, &space.shape)
    }

    /// The array of a reduction's results, less the reduced axes unless `keepdims` is given.
    pub(super) fn result(&mut self, args: &Args, space: &Space, (val, dtype): Reduced) -> Checked<Value> {
        let (keeps, kept) = (self.flag(args, "keepdims")? == Some(true), space.kept());
        let own = space.selected.clone().unwrap_or_else(|| Axes::plain(kept.len()));
        let (mut axes, mut remaining) = (Axes::default(), Vec::new());
        for (span, mask) in own.spans().into_iter().zip(own.0) {
            if !space.axes.contains(&span.start) {
                axes.0.push(mask);
                remaining.extend(span);
            } else if keeps || space.keyed_axis().is_some_and(|(axis, _)| axis == span.start) {
                axes.0.push(None);
                remaining.push(span.start);
            }
        }
        let shape: Shape = remaining.iter().map(|&axis| kept[axis]).collect();
        let moved = |leaf: &Placement| {
            let strides = leaf.strides(kept.len());
            Placement::new(leaf.offset, &shape, &remaining.iter().map(|&axis| strides[axis]).collect::<Strides>())
        };
        let val = if shape.len() == kept.len() { val } else { self.graph.remap(&[val], moved)[0] };
        Ok(axes.closed(self.computed(Term { val, dtype, shape })))
    }
}
