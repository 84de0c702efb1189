//! Reductions composed from sums and extrema, as two careful passes would compute them. The planner makes them one.

use super::Binder;
use super::formulas::math;
use super::promotion::smallest_float;
use super::reductions::{Over, Reduced};
use super::value::{Value, Weak};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::{Math, Op, Ty, Val};
use crate::tree::Function;

impl Binder<'_> {
    /// The type of a statistic: a float's own, and float64 for anything else.
    fn float_type(&self, over: &Over) -> Checked<DType> {
        match over.dtype {
            Some(dtype) if dtype.is_float() => Ok(dtype),
            Some(dtype) => Err(mistake!(Type, "the `dtype` of `{}` must be a float, not {dtype}", over.args.name)),
            None if over.from.is_float() => Ok(over.from),
            None => Ok(self.settled(DType::F64, [])),
        }
    }

    pub(super) fn floats(&mut self, over: &Over) -> Checked<Reduced> {
        let dtype = self.float_type(over)?;
        Ok((self.convert(over.val, over.from, dtype), dtype))
    }

    /// The sum of `val` over the elements that count.
    pub(super) fn sum_of(&mut self, over: &Over, val: Val) -> Val {
        let val = self.skipping(over, val, 0.0);
        self.repeat(&over.space, Op::Add, val)
    }

    pub(super) fn sum_of_squares(&mut self, over: &Over, val: Val) -> Val {
        let square = self.graph.ir.mul(val, val);
        self.sum_of(over, square)
    }

    pub(super) fn sqrt(&mut self, val: Val) -> Val {
        self.graph.ir.apply(Op::Sqrt, &[val])
    }

    pub(super) fn mean(&mut self, over: &Over) -> Checked<Reduced> {
        let dtype = self.float_type(over)?;
        let (sum, count) = (self.accumulate(over, Op::Add, dtype), self.count(over, dtype)?);
        Ok((self.graph.ir.div(sum, count), dtype))
    }

    pub(super) fn rms(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.floats(over)?;
        let (sum, count) = (self.sum_of_squares(over, val), self.count(over, dtype)?);
        let mean = self.graph.ir.div(sum, count);
        Ok((self.sqrt(mean), dtype))
    }

    /// The corrected two-pass form: the sum of the deviations makes up for the rounding of the mean.
    pub(super) fn var(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.floats(over)?;
        let (sum, count) = (self.sum_of(over, val), self.count(over, dtype)?);
        let mean = self.graph.ir.div(sum, count);
        let deviation = self.graph.ir.sub(val, mean);
        let (squares, drift) = (self.sum_of_squares(over, deviation), self.sum_of(over, deviation));
        let freedom = self.freedom(over, count, dtype)?;
        let ir = &mut self.graph.ir;
        let shift = ir.div(drift, count);
        let excess = ir.mul(drift, shift);
        let corrected = ir.sub(squares, excess);
        let corrected = ir.with(Op::Max, corrected, 0);
        // Where the squares overflow, so may the correction, and the difference would be NaN.
        let finite = ir.is_finite(squares);
        let spread = ir.select(finite, corrected, squares);
        Ok((ir.div(spread, freedom), dtype))
    }

    /// The count less `ddof`. Where nothing is left, NumPy's `var` divides by zero, and its `nanvar` gives NaN.
    fn freedom(&mut self, over: &Over, count: Val, dtype: DType) -> Checked<Val> {
        let ddof = match over.args.get("ddof") {
            None => return Ok(count),
            Some(ddof @ Value::Weak(_)) => ddof,
            Some(other) => return Err(mistake!(Type, "`ddof` must be a number, not {}", other.describe())),
        };
        if over.counts.is_none() {
            let count = Value::Weak(Weak::size(over.space.count()));
            let left = self.call(Function::Subtract, &[&count, ddof])?;
            let left = self.call(Function::Maximum, &[&left, &Value::int(0)])?;
            return Ok(self.term_as(&left, dtype)?.val);
        }
        let ddof = self.term_as(ddof, dtype)?.val;
        let ir = &mut self.graph.ir;
        let (left, some, nan) = (ir.sub(count, ddof), ir.lt(ddof, count), ir.float(Ty::of(dtype), f64::NAN));
        Ok(ir.select(some, left, nan))
    }

    pub(super) fn std(&mut self, over: &Over) -> Checked<Reduced> {
        let (variance, dtype) = self.var(over)?;
        Ok((self.sqrt(variance), dtype))
    }

    /// A shift that keeps `exp` in range, the elements less it, and `log(sum(exp(..)))` of those. As in SciPy, an
    /// infinite maximum shifts nothing.
    fn shifted_log_sum(&mut self, over: &Over, val: Val) -> [Val; 3] {
        let max = self.repeat(&over.space, Op::Max, val);
        let ir = &mut self.graph.ir;
        let (finite, zero) = (ir.is_finite(max), ir.int(ir.ty(max), 0));
        let shift = ir.select(finite, max, zero);
        let shifted = ir.sub(val, shift);
        let weight = math(ir, Math::Exp, shifted);
        let sum = self.sum_of(over, weight);
        [shift, shifted, math(&mut self.graph.ir, Math::Log, sum)]
    }

    pub(super) fn logsumexp(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.floats(over)?;
        let [shift, _, log] = self.shifted_log_sum(over, val);
        Ok((self.graph.ir.add(log, shift), dtype))
    }

    /// The elements in the type that `exp` gives them.
    fn exponents(&mut self, over: &Over) -> Reduced {
        let dtype = self.settled(smallest_float(over.from), [over.from]);
        (self.convert(over.val, over.from, dtype), dtype)
    }

    pub(super) fn softmax(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.exponents(over);
        let max = self.repeat(&over.space, Op::Max, val);
        let shifted = self.graph.ir.sub(val, max);
        let weight = math(&mut self.graph.ir, Math::Exp, shifted);
        let sum = self.sum_of(over, weight);
        Ok((self.graph.ir.div(weight, sum), dtype))
    }

    pub(super) fn log_softmax(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.exponents(over);
        let [_, shifted, log] = self.shifted_log_sum(over, val);
        Ok((self.graph.ir.sub(shifted, log), dtype))
    }
}
