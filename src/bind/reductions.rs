//! Reductions: their axes and shapes, and those that are one reducer each.
//!
//! Each works on a result that keeps the reduced axes, so that it broadcasts against its operand. They go last.

use smallvec::SmallVec;

use super::args::Args;
use super::promotion::{Class, class, promote, range};
use super::value::{Term, Value, Weak};
use super::{Binder, formulas, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Leaf, Placement, Reduction, Source};
use crate::ir::{Op, Ty, Val};
use crate::layout::{Shape, Strides, row_major, tuple};
use crate::reducer::{ArgExtremum, Reducer, SmallSum};

/// A reduction's result, and its type.
pub type Reduced = (Val, DType);

/// The shape that a reduction runs over.
#[derive(Clone)]
pub struct Space {
    pub shape: Shape,
    /// The reduced axes, in the order given.
    pub axes: Vec<usize>,
}

impl Space {
    pub fn new(shape: &[u64], args: &Args) -> Checked<Space> {
        // NumPy lets a scalar be reduced along its first or last axis, though it has none. But `max(s, 0)` is far more
        // likely to mean Python's `max`.
        let is_extremum = matches!(args.name, "min" | "max");
        let is_end_axis = matches!(args.get("axis"), Some(Value::Weak(Weak::Int { value: -1 | 0, .. })));
        if shape.is_empty() && is_end_axis && !is_extremum {
            return Ok(Space { shape: Shape::new(), axes: Vec::new() });
        }
        let axes = views::axes(args, shape.len()).map_err(|error| {
            let hint = format!("the second argument is the axis; `{}imum(a, b)` compares two values", args.name);
            if is_extremum { error.with_hint(hint) } else { error }
        })?;
        Ok(Space { shape: shape.into(), axes: axes.unwrap_or_else(|| (0..shape.len()).collect()) })
    }

    /// How many elements each result has.
    pub fn count(&self) -> u64 {
        self.axes.iter().map(|&axis| self.shape[axis]).product()
    }

    /// The shape with extent 1 for each reduced axis, or else for each kept one.
    fn without(&self, reduced: bool) -> Shape {
        let extent = |(axis, &extent)| if self.axes.contains(&axis) == reduced { 1 } else { extent };
        self.shape.iter().enumerate().map(extent).collect()
    }

    pub fn kept(&self) -> Shape {
        self.without(true)
    }

    fn dropping<T: Copy>(&self, items: &[T]) -> impl Iterator<Item = T> {
        items.iter().enumerate().filter(|(axis, _)| !self.axes.contains(axis)).map(|(_, &item)| item)
    }
}

/// A call of a built-in reduction.
pub struct Over<'a> {
    pub args: &'a Args,
    pub space: Space,
    /// The elements, and their type.
    pub val: Val,
    pub from: DType,
    /// The `dtype` argument.
    pub dtype: Option<DType>,
    /// Where NaN is skipped, whether each element counts.
    pub counts: Option<Val>,
}

impl Binder<'_> {
    fn over<'a>(&mut self, args: &'a Args, skip_nan: bool) -> Checked<Over<'a>> {
        let Term { val, dtype: from, shape } = self.term(&args[0])?;
        let counts = (skip_nan && from.is_float()).then(|| {
            let nan = self.graph.ir.is_nan(val);
            self.graph.ir.not(nan)
        });
        Ok(Over { args, space: Space::new(&shape, args)?, val, from, dtype: args.dtype()?, counts })
    }

    pub(super) fn reduce(
        &mut self,
        args: &Args,
        skip_nan: bool,
        reduction: impl FnOnce(&mut Self, &Over) -> Checked<Reduced>,
    ) -> Checked<Value> {
        let over = self.over(args, skip_nan)?;
        let result = reduction(self, &over)?;
        self.result(args, &over.space, result)
    }

    pub(super) fn normalise(
        &mut self,
        args: &Args,
        reduction: fn(&mut Self, &Over) -> Checked<Reduced>,
    ) -> Checked<Value> {
        let over = self.over(args, false)?;
        let (val, dtype) = reduction(self, &over)?;
        Ok(self.computed(Term { val, dtype, shape: over.space.shape }))
    }

    /// The array of a reduction's results, less the reduced axes unless `keepdims` is given.
    pub(super) fn result(&mut self, args: &Args, space: &Space, (val, dtype): Reduced) -> Checked<Value> {
        if self.flag(args, "keepdims")? == Some(true) {
            return Ok(self.computed(Term { val, dtype, shape: space.kept() }));
        }
        let shape: Shape = space.dropping(&space.shape).collect();
        let val = self.graph.remap(&[val], |leaf| {
            let strides: Strides = space.dropping(&leaf.strides(space.shape.len())).collect();
            Placement::new(leaf.offset, &shape, &strides)
        })[0];
        Ok(self.computed(Term { val, dtype, shape }))
    }

    /// The result, of type `ty`, of one reducer.
    pub(super) fn fold(&mut self, space: &Space, reducer: Reducer, args: &[Val], ty: Ty) -> Val {
        let reduced: SmallVec<_> = (0..space.shape.len()).map(|axis| space.axes.contains(&axis)).collect();
        let reduction = Reduction { reducer, args: args.to_vec(), shape: space.shape.clone(), reduced };
        let source = self.graph.source(Source::Reduction(reduction));
        self.graph.leaf(Leaf::Read(source, Placement::contiguous(&space.kept())), ty)
    }

    /// `op` repeated over `val`, with the logical counterparts for `Bool`s.
    pub(super) fn repeat(&mut self, space: &Space, op: Op, val: Val) -> Val {
        self.fold(space, self.graph.repeating(op, val, space.count()), &[val], self.graph.ir.ty(val))
    }

    /// The exact sum of bools or of 8- or 16-bit integers, as a `to`.
    pub(super) fn small_sum(&mut self, space: &Space, val: Val, from: DType, to: DType) -> Val {
        let (reducer @ SmallSum(state), val) =
            (SmallSum::of(space.count(), range(from).into_inner()), self.graph.ir.cast(val, Ty::I32));
        let sum = self.fold(space, Reducer::new(reducer), &[val], state);
        self.convert(sum, state.dtype(), if to.is_float() { Ty::of(to).dtype() } else { to })
    }

    /// `val`, with `filler` for each element that is skipped.
    pub(super) fn skipping(&mut self, over: &Over, val: Val, filler: f64) -> Val {
        let Some(counts) = over.counts else { return val };
        let filler = self.graph.ir.float(self.graph.ir.ty(val), filler);
        self.graph.ir.select(counts, val, filler)
    }

    /// How many elements count toward each result, as a float of this type.
    pub(super) fn count(&mut self, over: &Over, dtype: DType) -> Checked<Val> {
        match over.counts {
            Some(counts) => Ok(self.small_sum(&over.space, counts, DType::Bool, dtype)),
            None => self.in_kernel(Weak::size(over.space.count()), dtype),
        }
    }

    /// The sum or product of the elements, in `dtype`.
    pub(super) fn accumulate(&mut self, over: &Over, op: Op, dtype: DType) -> Val {
        if op == Op::Add && !over.from.is_float() && over.from.size() < 4 && dtype != DType::Bool {
            return self.small_sum(&over.space, over.val, over.from, dtype);
        }
        let val = self.convert(over.val, over.from, dtype);
        let val = self.skipping(over, val, if op == Op::Add { 0.0 } else { 1.0 });
        let total = self.repeat(&over.space, op, val);
        if dtype.is_float() { total } else { self.narrow(total, dtype) }
    }

    pub(super) fn total(&mut self, op: Op, over: &Over) -> Checked<Reduced> {
        let dtype = total_type(over);
        Ok((self.accumulate(over, op, dtype), dtype))
    }

    pub(super) fn sqnorm(&mut self, over: &Over) -> Checked<Reduced> {
        let from = total_type(over);
        let val = self.convert(over.val, over.from, from);
        let val = formulas::multiply(&mut self.graph.ir, &[val, val]);
        let squares = Over { val, from, space: over.space.clone(), ..*over };
        Ok((self.accumulate(&squares, Op::Add, from), from))
    }

    /// Each element, with a skipped one made the last to be chosen.
    fn candidates(&mut self, op: Op, over: &Over) -> Checked<Val> {
        if over.space.count() == 0 {
            let (name, shape) = (over.args.name, tuple(&over.space.shape));
            return Err(mistake!(Shape, "`{name}` has no answer over an empty axis, and the shape is {shape}"));
        }
        Ok(self.skipping(over, over.val, if op == Op::Min { f64::INFINITY } else { f64::NEG_INFINITY }))
    }

    /// `val`, or `otherwise` where every element was skipped.
    fn unless_all_skipped(&mut self, over: &Over, val: Val, otherwise: f64) -> Val {
        let Some(counts) = over.counts else { return val };
        let (any, otherwise) =
            (self.repeat(&over.space, Op::Or, counts), self.graph.ir.float(self.graph.ir.ty(val), otherwise));
        self.graph.ir.select(any, val, otherwise)
    }

    pub(super) fn extremum(&mut self, op: Op, over: &Over) -> Checked<Reduced> {
        let val = self.candidates(op, over)?;
        let best = self.repeat(&over.space, op, val);
        Ok((self.unless_all_skipped(over, best, f64::NAN), over.from))
    }

    pub(super) fn arg_extremum(&mut self, op: Op, over: &Over) -> Checked<Reduced> {
        let mut val = self.candidates(op, over)?;
        if over.from == DType::Bool {
            val = self.graph.ir.cast(val, Ty::I32);
        }
        let reduced = over.space.without(false);
        let position = self.index(Placement::new(0, &reduced, &row_major(&reduced)), over.space.count());
        let (value, index) = (self.graph.ir.ty(val), self.graph.ir.ty(position));
        let best = self.fold(&over.space, Reducer::new(ArgExtremum { op, value, index }), &[val, position], index);
        let best = self.graph.ir.cast(best, Ty::I64);
        Ok((self.unless_all_skipped(over, best, -1.0), DType::I64))
    }

    pub(super) fn ptp(&mut self, over: &Over) -> Checked<Reduced> {
        if over.from == DType::Bool {
            return Err(mistake!(Type, "`ptp` does not take bool"));
        }
        let (high, low) = (self.extremum(Op::Max, over)?.0, self.extremum(Op::Min, over)?.0);
        let spread = self.graph.ir.sub(high, low);
        Ok((if over.from.is_float() { spread } else { self.narrow(spread, over.from) }, over.from))
    }

    pub(super) fn truth(&mut self, op: Op, over: &Over) -> Checked<Reduced> {
        let val = self.graph.ir.cast(over.val, Ty::Bool);
        Ok((self.repeat(&over.space, op, val), DType::Bool))
    }

    pub(super) fn count_nonzero(&mut self, over: &Over) -> Checked<Reduced> {
        let val = self.graph.ir.cast(over.val, Ty::Bool);
        Ok((self.small_sum(&over.space, val, DType::Bool, DType::I64), DType::I64))
    }
}

/// Sums and products widen integers to 64 bits.
fn total_type(over: &Over) -> DType {
    over.dtype.unwrap_or(promote(
        over.from,
        match class(over.from) {
            Class::Bool | Class::Signed => DType::I64,
            Class::Unsigned => DType::U64,
            Class::Float | Class::Complex => over.from,
        },
    ))
}
