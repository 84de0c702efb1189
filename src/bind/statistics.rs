//! Statistics of floats: means, variances and the softmax family.

use super::Binder;
use super::args::Args;
use super::formulas::{is_finite, math};
use super::promotion::smallest_float;
use super::reductions::{Over, Reduced};
use super::rules::formula;
use super::value::{Value, Weak};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::{Math, Op, Ty, Val};
use crate::reducer::{LogSumExp, Reducer, Variance};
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

    pub(super) fn var(&mut self, over: &Over) -> Checked<Reduced> {
        let ((val, dtype), counts) = (self.floats(over)?, over.counts.unwrap_or_else(|| self.graph.ir.bool(true)));
        let squares = self.fold(&over.space, Reducer::new(Variance::new(Ty::of(dtype))), &[counts, val], Ty::of(dtype));
        let count = self.count(over, dtype)?;
        let freedom = self.freedom(over, count, dtype)?;
        Ok((self.graph.ir.div(squares, freedom), dtype))
    }

    /// The count less `ddof`. Where nothing is left, NumPy's `var` divides by zero, and its `nanvar` gives NaN.
    fn freedom(&mut self, over: &Over, count: Val, dtype: DType) -> Checked<Val> {
        let ddof = match over.args.get("ddof") {
            None => return Ok(count),
            Some(ddof @ Value::Weak(_)) => ddof,
            Some(other) => return Err(mistake!(Type, "`ddof` must be a number, not {}", other.describe())),
        };
        if over.counts.is_none() && !over.space.is_ragged() {
            let count = Value::Weak(Weak::size(over.space.count()));
            let left = self.call(Function::Subtract, &[&count, ddof])?;
            let left = self.call(Function::Maximum, &[&left, &Value::int(0)])?;
            return Ok(self.term_as(&left, dtype)?.val);
        }
        let ddof = self.term_as(ddof, dtype)?.val;
        let ir = &mut self.graph.ir;
        let (left, some, nan) = (ir.sub(count, ddof), ir.lt(ddof, count), ir.float(Ty::of(dtype), f64::NAN));
        Ok(if over.counts.is_some() { ir.select(some, left, nan) } else { ir.with(Op::Max, left, 0) })
    }

    pub(super) fn std(&mut self, over: &Over) -> Checked<Reduced> {
        let (variance, dtype) = self.var(over)?;
        Ok((self.sqrt(variance), dtype))
    }

    /// The maximum, and `log(sum(exp(val - maximum)))` where that is finite.
    fn peak_and_log_sum(&mut self, over: &Over, val: Val) -> [Val; 2] {
        let (ty, val) = (self.graph.ir.ty(val), self.skipping(over, val, f64::NEG_INFINITY));
        let reducer = Reducer::new(LogSumExp(ty));
        let [peak, rest] = [0, 1].map(|result| self.fold(&over.space, reducer.selecting(result), &[val], ty));
        [peak, math(&mut self.graph.ir, Math::Log1p, rest)]
    }

    pub(super) fn logsumexp(&mut self, args: &Args) -> Checked<Value> {
        if let Some(scales) = args.get("b") {
            return self.scaled_logsumexp(args, scales);
        }
        self.reduce(args, false, |it, over| {
            let (val, dtype) = it.floats(over)?;
            let [peak, log] = it.peak_and_log_sum(over, val);
            Ok((it.graph.ir.add(log, peak), dtype))
        })
    }

    /// `log(sum(b * exp(a)))`. As in SciPy, a scale of 0 leaves its element out, whatever that is.
    fn scaled_logsumexp(&mut self, args: &Args, scales: &Value) -> Checked<Value> {
        let dtype = self.float_type_of(&[&args[0], scales])?;
        let (exponents, scales) = (self.as_type(&args[0], Some(dtype))?, self.as_type(scales, Some(dtype))?);
        let exponents = formula!(self, Where(scales, exponents, (self.constant(f64::NEG_INFINITY))));
        let (space, terms) = self.space(args, &[exponents, scales])?;
        let (peak, ir) = (self.repeat(&space, Op::Max, terms[0].val), &mut self.graph.ir);
        let (is_usable, zero) = (is_finite(ir, peak), ir.int(Ty::of(dtype), 0));
        let peak = ir.select(is_usable, peak, zero);
        let (each, ir) = (self.at_elements(&space, (peak, dtype)), &mut self.graph.ir);
        let shifted = ir.sub(terms[0].val, each);
        let power = math(ir, Math::Exp, shifted);
        let term = ir.mul(terms[1].val, power);
        let (sum, ir) = (self.repeat(&space, Op::Add, term), &mut self.graph.ir);
        let log = math(ir, Math::Log, sum);
        let val = ir.add(log, peak);
        self.result(args, &space, (val, dtype))
    }

    /// The elements in the type that `exp` gives them.
    fn exponents(&mut self, over: &Over) -> Reduced {
        let dtype = self.settled(smallest_float(over.from), [over.from]);
        (self.convert(over.val, over.from, dtype), dtype)
    }

    pub(super) fn softmax(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.exponents(over);
        let max = self.repeat(&over.space, Op::Max, val);
        let max = self.at_elements(&over.space, (max, dtype));
        let shifted = self.graph.ir.sub(val, max);
        let weight = math(&mut self.graph.ir, Math::Exp, shifted);
        let sum = self.sum_of(over, weight);
        let sum = self.at_elements(&over.space, (sum, dtype));
        Ok((self.graph.ir.div(weight, sum), dtype))
    }

    pub(super) fn log_softmax(&mut self, over: &Over) -> Checked<Reduced> {
        let (val, dtype) = self.exponents(over);
        let [peak, log] = self.peak_and_log_sum(over, val).map(|result| self.at_elements(&over.space, (result, dtype)));
        let shifted = self.graph.ir.sub(val, peak);
        Ok((self.graph.ir.sub(shifted, log), dtype))
    }
}
