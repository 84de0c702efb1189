//! Functions that NumPy writes as short formulas of others. So does this, in the same order of operations.

use super::args::Args;
use super::promotion::{Typing, promote};
use super::rules::formula;
use super::value::Value;
use super::{Binder, formulas, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::Op;
use crate::layout::{Index, tuple};
use crate::s;
use crate::tree::Function;

impl Binder<'_> {
    /// `function` of `value` as the call asks: along its `axis`, by its keys, and so on.
    pub(super) fn reduced_as_asked(&mut self, function: Function, value: &Value, args: &Args) -> Checked<Value> {
        let keywords = args.passed_on(&["axis", "keepdims", "where", "by", "size"]);
        self.call_with(function, [(None, value.clone())].into_iter().chain(keywords).collect())
    }

    pub(super) fn average(&mut self, args: &Args) -> Checked<Value> {
        let (values, shape) = (self.as_type(&args[0], None)?, self.extents(&args[0])?);
        let is_ragged = values.selection().is_some() || args.passed_on(&["where", "by"]).next().is_some();
        let axes = views::axes(args, shape.len())?;
        let (mean, total) = match args.get("weights") {
            None => {
                let count = match is_ragged {
                    true => self
                        .call(Function::OnesLike, &[&values, &Value::dtype(DType::Bool)])
                        .and_then(|ones| self.reduced_as_asked(Function::Sum, &ones, args))?,
                    false => formula!(self, Size(values, (args.or_none("axis")))),
                };
                (self.reduced_as_asked(Function::Mean, &values, args)?, count)
            }
            Some(weights) => {
                let (own, of_weights) = (self.own_type(&values)?, self.own_type(weights)?);
                let dtype = promote(promote(own, of_weights), if own.part().is_float() { own } else { DType::F64 });
                let dtype = self.settled(dtype, [own, of_weights]);
                let (mut weights, found) = (self.as_type(weights, Some(dtype))?, self.extents(weights)?);
                if found != shape {
                    let Some(axes) = axes.filter(|axes| axes.iter().map(|&axis| &shape[axis]).eq(&found)) else {
                        let (found, shape) = (tuple(&found), tuple(&shape));
                        let error = mistake!(Shape, "weights of shape {found} do not fit an array of shape {shape}");
                        return Err(error.with_hint("give them the array's shape, or that of the axes in `axis`"));
                    };
                    weights = self.view(&weights, |layout| layout.regrouped(&axes, shape.len()))?;
                }
                if is_ragged {
                    weights = formula!(self, FullLike(values, weights, (Value::dtype(dtype))));
                }
                let weighted = formula!(self, Multiply((self.as_type(&values, Some(dtype))?), weights));
                let sum = self.reduced_as_asked(Function::Sum, &weighted, args)?;
                let total = self.reduced_as_asked(Function::Sum, &weights, args)?;
                (formula!(self, Divide(sum, total)), total)
            }
        };
        if self.flag(args, "returned")? != Some(true) {
            return Ok(mean);
        }
        Ok(Value::tuple([mean.clone(), formula!(self, FullLike(mean, total))]))
    }

    /// The part of `value` that `items` takes along one axis.
    fn part(&mut self, value: &Value, axis: usize, items: impl Into<Index>) -> Checked<Value> {
        self.along(value, &[axis], items.into())
    }

    pub(super) fn diff(&mut self, args: &Args) -> Checked<Value> {
        let (mut value, times) = (self.data(&args[0])?, args.get("n").map_or(Ok(1), |times| times.count("`n`"))?);
        if times == 0 {
            return Ok(value);
        }
        let (axis, mut slab) = (self.axis(args, &value, -1)?, self.extents(&value)?);
        slab[axis] = 1;
        let mut parts = Vec::new();
        for part in [args.get("prepend"), Some(&value), args.get("append")].into_iter().flatten() {
            parts.push(if self.rank(part)? == 0 { self.broadcast_to(part, &slab)? } else { part.clone() });
        }
        if parts.len() > 1 {
            value = self.joined(&parts, axis)?;
        }
        let op = if self.own_type(&value)? == DType::Bool { Function::NotEqual } else { Function::Subtract };
        for _ in 0..times.min(self.extents(&value)?[axis] + 1) {
            let (later, earlier) = (self.part(&value, axis, 1..)?, self.part(&value, axis, ..-1)?);
            value = self.call(op, &[&later, &earlier])?;
        }
        Ok(value)
    }

    pub(super) fn gradient(&mut self, args: &Args) -> Checked<Value> {
        let values = self.as_floats(&args[0])?;
        let rank = self.rank(&values)?;
        let axes = views::axes(args, rank)?.unwrap_or_else(|| (0..rank).collect());
        let spacings = match &args.rest()[..] {
            [] => vec![Value::int(1); axes.len()],
            [all] if self.rank(all)? == 0 => vec![all.clone(); axes.len()],
            each if each.len() == axes.len() => each.to_vec(),
            _ => {
                return Err(mistake!(Type, "`gradient` takes one spacing, or one for each of its {} axes", axes.len()));
            }
        };
        let order = args.integer_or("edge_order", 1)?;
        if !(1..=2).contains(&order) {
            return Err(mistake!(Type, "the `edge_order` of `gradient` is 1 or 2, not {order}"));
        }
        let along = |(&axis, spacing)| self.derivative(&values, axis, spacing, order);
        let mut slopes = axes.iter().zip(&spacings).map(along).collect::<Checked<Vec<_>>>()?;
        Ok(if slopes.len() == 1 { slopes.remove(0) } else { Value::tuple(slopes) })
    }

    /// The gradient along one axis. `spacing` is one number, or the coordinates.
    fn derivative(&mut self, f: &Value, axis: usize, spacing: &Value, order: i64) -> Checked<Value> {
        let (shape, dtype) = (self.shape_of(f)?, self.own_type(f)?);
        if shape[axis] <= order as u64 {
            let (needed, found) = (order + 1, shape[axis]);
            return Err(mistake!(Shape, "`gradient` needs {needed} elements along axis {axis}, and there are {found}"));
        }
        let is_even = self.rank(spacing)? == 0;
        let gaps = match self.shape_of(spacing)? {
            _ if is_even => spacing.clone(),
            found if found[..] == [shape[axis]] => {
                let gaps = formula!(self, Diff((self.as_floats(spacing)?)));
                self.view(&gaps, |layout| layout.regrouped(&[axis], shape.len()))?
            }
            found => {
                let (found, extent) = (tuple(&found), shape[axis]);
                return Err(mistake!(Shape, "coordinates of shape {found} do not fit an axis of extent {extent}"));
            }
        };
        let gap = |it: &mut Self, items: Index| if is_even { Ok(gaps.clone()) } else { it.part(&gaps, axis, items) };

        let [before, here, after] = s![..-2, 1..-1, 2..].map(|items| self.part(f, axis, items));
        let (before, here, after) = (before?, here?, after?);
        let middle = if is_even {
            formula!(self, Divide(Subtract(after, before), Multiply(2.0, gaps)))
        } else {
            let (p, q) = (gap(self, Index::from(..-1))?, gap(self, Index::from(1..))?);
            let a = formula!(self, Divide(Negative(q), Multiply(p, Add(p, q))));
            let b = formula!(self, Divide(Subtract(q, p), Multiply(p, q)));
            let c = formula!(self, Divide(p, Multiply(q, Add(p, q))));
            formula!(self, Add(Add(Multiply(a, before), Multiply(b, here)), Multiply(c, after)))
        };
        // The slope at an end, going inward from it: `nth` gives the elements in that order.
        let inward = |it: &mut Self, nth: fn(i64) -> Index| -> Checked<Value> {
            let (end, next, p) = (it.part(f, axis, nth(0))?, it.part(f, axis, nth(1))?, gap(it, nth(0))?);
            if order == 1 {
                return Ok(formula!(it, Divide(Subtract(next, end), p)));
            }
            let (third, q) = (it.part(f, axis, nth(2))?, gap(it, nth(1))?);
            let a = formula!(it, Divide(Negative(Add(Multiply(2.0, p), q)), Multiply(p, Add(p, q))));
            let b = formula!(it, Divide(Add(p, q), Multiply(p, q)));
            let c = formula!(it, Divide(Negative(p), Multiply(q, Add(p, q))));
            Ok(formula!(it, Add(Add(Multiply(a, end), Multiply(b, next)), Multiply(c, third))))
        };
        let first = inward(self, |at| Index::from(at..at + 1))?;
        let last = inward(self, |at| Index::from(-at - 1..-at - 2).step(-1))?;
        let parts = [first, middle, formula!(self, Subtract(0, last))].map(|part| self.as_type(&part, Some(dtype)));
        self.joined(&parts.into_iter().collect::<Checked<Vec<_>>>()?, axis)
    }

    /// The areas of the trapezoids under `y`, and their axis.
    fn trapezoids(&mut self, args: &Args) -> Checked<(Value, Value)> {
        let (y, axis) = (self.data(&args[0])?, self.axis(args, &args[0], -1)?);
        let widths = match args.get("x") {
            None => self.number_or(args, "dx", 1.0),
            Some(x) if self.rank(x)? == 1 => {
                let (widths, rank) = (formula!(self, Diff(x)), self.rank(&y)?);
                self.view(&widths, |layout| layout.regrouped(&[axis], rank))?
            }
            Some(x) => formula!(self, Diff(x, 1, (Value::size(args.integer_or("axis", -1)?)))),
        };
        let heights = formula!(self, Add((self.part(&y, axis, 1..)?), (self.part(&y, axis, ..-1)?)));
        Ok((formula!(self, Divide(Multiply(widths, heights), 2.0)), Value::size(args.integer_or("axis", -1)?)))
    }

    pub(super) fn trapezoid(&mut self, args: &Args) -> Checked<Value> {
        let (areas, axis) = self.trapezoids(args)?;
        Ok(formula!(self, Sum(areas, axis)))
    }

    pub(super) fn cumulative_trapezoid(&mut self, args: &Args) -> Checked<Value> {
        let ((areas, axis), initial) = (self.trapezoids(args)?, args.get("initial"));
        if initial.is_some_and(|initial| self.known(initial) != Some(0.0)) {
            return Err(mistake!(Type, "the `initial` of `{}` must be `None` or 0", args.name));
        }
        let keywords = [(Some("axis"), axis), (Some("include_initial"), Value::int(initial.is_some().into()))];
        self.call_with(Function::CumulativeSum, [(None, areas)].into_iter().chain(keywords).collect())
    }

    pub(super) fn unwrap(&mut self, args: &Args) -> Checked<Value> {
        let (phases, axis) = (self.as_type(&args[0], None)?, self.axis(args, &args[0], -1)?);
        let (period, along) = (self.number_or(args, "period", std::f64::consts::TAU), Value::size(axis as u64));
        let steps = formula!(self, Diff(phases, 1, along));
        let dtype = self.choice_type(&[steps.clone(), period.clone()])?;
        let exact_half = formula!(self, Divide(period, 2));
        let half = if dtype.is_float() { exact_half.clone() } else { formula!(self, FloorDivide(period, 2)) };
        let wrapped = formula!(self, Subtract(Remainder(Add(steps, half), period), half));
        // A step of half a period keeps its direction.
        let is_tie = formula!(self, LogicalAnd(Equal(wrapped, Negative(exact_half)), Greater(steps, 0)));
        let is_small = formula!(self, Less(Abs(steps), (args.get("discont").unwrap_or(&exact_half))));
        let turns = formula!(self, Where(is_small, false, Subtract(Where(is_tie, half, wrapped), steps)));
        let later = formula!(self, Add((self.part(&phases, axis, 1..)?), Cumsum(turns, along)));
        let parts = [self.part(&phases, axis, ..1)?, later].map(|part| self.cast(&part, dtype));
        self.joined(&parts.into_iter().collect::<Checked<Vec<_>>>()?, axis)
    }

    pub(super) fn cdist(&mut self, args: &Args) -> Checked<Value> {
        let shapes = [self.extents(&args[0])?, self.extents(&args[1])?];
        if !matches!([&shapes[0][..], &shapes[1][..]], [[_, own], [_, other]] if own == other) {
            let [a, b] = shapes.map(|shape| tuple(&shape).to_string());
            return Err(mistake!(Shape, "`cdist` takes two matrices with as many columns, not shapes {a} and {b}"));
        }
        let dtype = Some(self.settled(DType::F64, [self.own_type(&args[0])?, self.own_type(&args[1])?]));
        let (a, b) = (formula!(self, ExpandDims((self.as_type(&args[0], dtype)?), 1)), self.as_type(&args[1], dtype)?);
        let (gaps, last) = (formula!(self, Subtract(a, b)), Value::int(-1));
        Ok(match args.option("metric", &["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine"])? {
            "euclidean" => formula!(self, Sqrt(Sqnorm(gaps, last))),
            "sqeuclidean" => formula!(self, Sqnorm(gaps, last)),
            "cityblock" => formula!(self, Sum(Abs(gaps), last)),
            "chebyshev" => formula!(self, Max(Abs(gaps), last)),
            _ => {
                let lengths = formula!(self, Multiply(Sqrt(Sqnorm(a, last)), Sqrt(Sqnorm(b, last))));
                formula!(self, Clip(Subtract(1, Divide(Sum(Multiply(a, b), last), lengths)), 0, 2))
            }
        })
    }

    /// `holds`, or else that both arguments are NaN if the call counts those as equal.
    fn or_both_nan(&mut self, args: &Args, holds: Value) -> Checked<Value> {
        if self.flag(args, "equal_nan")? != Some(true) {
            return Ok(holds);
        }
        Ok(formula!(self, LogicalOr(holds, LogicalAnd(IsNan((args[0])), IsNan((args[1]))))))
    }

    pub(super) fn isclose(&mut self, args: &Args) -> Checked<Value> {
        let (a, b) = (self.data(&args[0])?, self.as_floats(&args[1])?);
        let (relative, absolute) = (self.number_or(args, "rtol", 1e-5), self.number_or(args, "atol", 1e-8));
        let is_near = formula!(self, LessEqual(Abs(Subtract(a, b)), Add(absolute, Multiply(relative, Abs(b)))));
        let is_close = formula!(self, LogicalOr(LogicalAnd(is_near, IsFinite(b)), Equal(a, b)));
        self.or_both_nan(args, is_close)
    }

    pub(super) fn allclose(&mut self, args: &Args) -> Checked<Value> {
        Ok(formula!(self, All((self.isclose(args)?))))
    }

    pub(super) fn array_equal(&mut self, args: &Args) -> Checked<Value> {
        let axes = [self.axes_of(&args[0])?, self.axes_of(&args[1])?];
        if axes[0] != axes[1] && axes.iter().any(|axes| axes.has_masks()) {
            return Err(super::selection::different_masks());
        }
        if self.extents(&args[0])? != self.extents(&args[1])? {
            return Ok(self.constant(false));
        }
        let is_equal = formula!(self, Equal(Asarray((args[0])), Asarray((args[1]))));
        Ok(formula!(self, All((self.or_both_nan(args, is_equal)?))))
    }

    /// By Horner's rule.
    pub(super) fn polyval(&mut self, args: &Args) -> Checked<Value> {
        let (coefficients, x) = (self.as_type(&args[0], None)?, self.as_type(&args[1], None)?);
        let zeros = formula!(self, ZerosLike(x));
        self.iterate(&coefficients)?.iter().try_fold(zeros, |sum, next| Ok(formula!(self, Add(Multiply(sum, x), next))))
    }

    /// That of an integer is truncated.
    pub(super) fn reciprocal(&mut self, args: &Args) -> Checked<Value> {
        let (x, own) = (&args[0], self.type_of(&args[0])?.dtype);
        if own.part().is_float() {
            return Ok(formula!(self, Divide(1, x)));
        }
        let x = if own == DType::Bool { self.cast(x, DType::I8)? } else { x.clone() };
        Ok(formula!(self, Multiply(x, Equal(Abs(x), 1))))
    }

    pub(super) fn float_power(&mut self, args: &Args) -> Checked<Value> {
        let own = self.own_type(&args[0])?;
        let base = self.as_type(&args[0], Some(self.settled(promote(own, DType::F64), [own])))?;
        Ok(formula!(self, Power(base, (args[1]))))
    }

    pub(super) fn heaviside(&mut self, args: &Args) -> Checked<Value> {
        self.map(args.name, Typing::Float, &[&args[0], &args[1]], |ir, x| {
            let (is_zero, sign) = (ir.with(Op::Eq, x[0], 0), formulas::sign(ir, x));
            let step = ir.with(Op::Max, sign, 0);
            ir.select(is_zero, x[1], step)
        })
    }

    pub(super) fn equals_number(&mut self, args: &Args, number: f64) -> Checked<Value> {
        Ok(formula!(self, Equal((args[0]), (self.constant(number)))))
    }

    pub(super) fn divmod(&mut self, args: &Args) -> Checked<Value> {
        let (x, y) = (&args[0], &args[1]);
        Ok(Value::tuple([formula!(self, FloorDivide(x, y)), formula!(self, Remainder(x, y))]))
    }
}
