//! The reductions that are one reducer each.

use super::args::Args;
use super::promotion::{Class, class, is_integer, is_narrow, promote, range};
pub use super::space::Space;
use super::value::{Term, Value, Weak};
use super::{Binder, formulas};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Leaf, Placement};
use crate::ir::{Format, Ir, Op, Scalar, Ty, Val};
use crate::layout::{row_major, tuple};
use crate::reducer::{ArgExtremum, Reducer, SmallSum};

/// A reduction's result, and its type.
pub type Reduced = (Val, DType);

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
    pub(super) fn over<'a>(&mut self, args: &'a Args, skip_nan: bool) -> Checked<Over<'a>> {
        let (space, terms) = self.space(args, std::slice::from_ref(&args[0]))?;
        let Term { val, dtype: from, .. } = terms[0];
        let counts = (skip_nan && from.is_float()).then(|| {
            let nan = self.graph.ir.is_nan(val);
            self.graph.ir.not(nan)
        });
        Ok(Over { args, space, val, from, dtype: args.dtype()?, counts })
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
        let whole = self.computed(Term { val, dtype, shape: over.space.shape });
        Ok(over.space.selected.unwrap_or_default().closed(whole))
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
        match over.counts.or_else(|| over.space.is_ragged().then(|| self.graph.ir.bool(true))) {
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
        let total = self.accumulate(over, op, dtype);
        self.with_initial(op, over, (total, dtype))
    }

    /// `op` of a result and the call's `initial`, if it has one.
    fn with_initial(&mut self, op: Op, over: &Over, (val, dtype): Reduced) -> Checked<Reduced> {
        let Some(initial) = over.args.get("initial") else { return Ok((val, dtype)) };
        if self.rank(initial)? > 0 {
            return Err(mistake!(Shape, "`initial` must be one number"));
        }
        let initial = self.cast(initial, dtype).and_then(|initial| self.term(&initial))?.val;
        let formula = match op {
            Op::Add => formulas::add,
            Op::Mul => formulas::multiply,
            Op::Min => formulas::minimum,
            _ => formulas::maximum,
        };
        let val = formula(&mut self.graph.ir, &[initial, val]);
        Ok(match op {
            _ if !dtype.is_float() => (self.narrow(val, dtype), dtype),
            Op::Add => (self.keeping_negative_zero(over, initial, val, dtype), dtype),
            _ => (val, dtype),
        })
    }

    /// A sum's own start is a positive zero, which would turn `initial` to one where it and every term is a negative zero.
    fn keeping_negative_zero(&mut self, over: &Over, initial: Val, total: Val, dtype: DType) -> Val {
        let bits = Format::of(Ty::of(dtype)).bits;
        let is_negative_zero = |ir: &mut Ir, value: Val| {
            let zero = ir.float(ir.ty(value), -0.0);
            let [value, zero] = [value, zero].map(|float| ir.bitcast(float, bits));
            ir.eq(value, zero)
        };
        let starts = is_negative_zero(&mut self.graph.ir, initial);
        if self.graph.ir.as_constant(starts) == Some(Scalar::bool(false)) {
            return total;
        }
        let term = self.convert(over.val, over.from, dtype);
        let term = is_negative_zero(&mut self.graph.ir, term);
        let (all, ir) = (self.repeat(&over.space, Op::And, term), &mut self.graph.ir);
        let stays = ir.and(starts, all);
        ir.select(stays, initial, total)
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
        if over.space.count() == 0 && over.space.keys.is_none() && over.args.get("initial").is_none() {
            let (name, shape) = (over.args.name, tuple(&over.space.shape));
            return Err(mistake!(Shape, "`{name}` has no answer over an empty axis, and the shape is {shape}"));
        }
        Ok(self.skipping(over, over.val, if op == Op::Min { f64::INFINITY } else { f64::NEG_INFINITY }))
    }

    /// `best`, which is a fault where a mask has left nothing to choose from.
    pub(super) fn unless_none_taken(&mut self, over: &Over, best: Val) -> Val {
        let space = &over.space;
        if space.taken.is_none() || space.keys.is_some() {
            return best;
        }
        let always = self.graph.ir.bool(true);
        let count = self.small_sum(
            space,
            always,
            DType::Bool,
            if space.count() <= i32::MAX as u64 { DType::I32 } else { DType::I64 },
        );
        let matters = space.selected.as_ref().and_then(|axes| self.taken(axes, |axis| !space.reduces(axes, axis)));
        let (has_some, name) = (self.graph.ir.with(Op::Ne, count, 0), over.args.name);
        self.check(has_some, matters, best, || {
            let error = mistake!(Value, "`{name}` has no answer, as the selection is empty");
            error.with_hint("write `... if mask.any() else default`, or give `min` or `max` an `initial`")
        })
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
        let mut best = self.repeat(&over.space, op, val);
        // The identity is that of the register.
        if over.space.is_ragged() && is_integer(over.from) && is_narrow(over.from) {
            let (low, high) = range(over.from).into_inner();
            best = if op == Op::Min { self.graph.ir.with(op, best, high) } else { self.graph.ir.with(op, best, low) };
        }
        if over.args.get("initial").is_some() {
            return self.with_initial(op, over, (best, over.from));
        }
        let best = self.unless_none_taken(over, best);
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
        if let Some((source, _)) = self.graph.leaf_at(&self.graph.ir.node(best)).and_then(Leaf::read)
            && !over.space.is_ragged()
        {
            self.positions_among.insert(source, over.space.count());
        }
        let best = self.unless_none_taken(over, best);
        let (rank, whole) = (self.rank_of(over, position, best)?, self.graph.ir.cast(best, Ty::I64));
        let mut result = self.graph.ir.cast(rank, Ty::I64);
        if over.space.keys.is_some() {
            let (is_empty, none) = (self.graph.ir.with(Op::Eq, best, -1), self.graph.ir.int(Ty::I64, -1));
            result = self.graph.ir.select(is_empty, none, result);
        }
        let result = self.unless_all_skipped(over, result, -1.0);
        if let Some([Some(mask)]) = over.space.selected.as_ref().map(|axes| &axes.0[..]) {
            self.found.insert(result, (mask.clone(), whole));
        }
        Ok((result, DType::I64))
    }

    /// The index that NumPy gives the element at the position `best`. In a selection, that takes another pass to count.
    fn rank_of(&mut self, over: &Over, position: Val, best: Val) -> Checked<Val> {
        let space = &over.space;
        let Some(taken) = space.selected.as_ref().and_then(|axes| self.taken(axes, |axis| space.reduces(axes, axis)))
        else {
            return Ok(best);
        };
        if space.keys.is_some() {
            let error = mistake!(Shape, "`{}` by key does not take a selection", over.args.name);
            return Err(error.with_hint("give the mask as `where`, and the index is one in the whole array"));
        }
        let is_earlier = self.graph.ir.lt(position, best);
        Ok(self.small_sum(&Space { taken: Some(taken), ..space.clone() }, is_earlier, DType::Bool, DType::I64))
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
