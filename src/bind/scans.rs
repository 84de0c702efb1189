//! Scans: the running form of a reduction, and recurrences of the first order.

use super::args::Args;
use super::complex::{ComplexProduct, ComplexRecurrence};
use super::promotion::{Class, Typing, class, promote, range};
use super::ranks::{Coding, Nans};
use super::reductions::Space;
use super::rules::formula;
use super::ufuncs::ufunc;
use super::value::{Term, Value};
use super::{Binder, formulas, views};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::{Collective, Leaf, Placement, Source};
use crate::ir::{Math, Op, Ty, Val};
use crate::layout::{Index, resolve_axes, tuple};
use crate::reducer::{FloatSum, LogSumExp, Norm, Recurrence, Reducer, SmallSum};
use crate::tree::Function;

impl Space {
    /// The space whose rows are the lines along one axis.
    pub fn along(shape: &[u64], axis: usize) -> Space {
        Space { shape: shape.into(), axes: vec![axis], ..Space::default() }
    }
}

impl Binder<'_> {
    /// The result, of type `ty`, of a collective. It has an axis for each of the space's.
    pub(super) fn collect(&mut self, space: &Space, kind: Collective, args: &[Val], ty: Ty) -> Val {
        let reduced: Vec<bool> = (0..space.shape.len()).map(|axis| space.axes.contains(&axis)).collect();
        let (own, shape) = (Placement::contiguous(&kind.result(&space.shape, &reduced)), space.shape.clone());
        let source =
            self.graph.source(Source::Collective { kind, args: args.to_vec(), shape, reduced: reduced.into() });
        self.graph.leaf(Leaf::Read(source, own), ty)
    }

    /// The one result of `reducer` for the elements up to each point of `line`, which reduces one axis.
    pub(super) fn scan(&mut self, line: &Space, reducer: Reducer, args: &[Val]) -> Val {
        let (ty, taken) = (reducer.results()[0], line.taken.unwrap_or_else(|| self.graph.ir.bool(true)));
        let (reducer, args) = reducer.masking(&mut self.graph.ir, taken, args);
        self.collect(line, Collective::Scan(reducer), &args, ty)
    }

    /// `op` repeated up to each point. The merges of a scan form a shallow tree, so a sum needs no compensation.
    fn running(&mut self, line: &Space, op: Op, val: Val) -> Val {
        let reducer = match self.graph.ir.ty(val) {
            ty if op == Op::Add && ty.is_float() && !self.graph.reproducible => Reducer::new(FloatSum::running(ty)),
            _ => self.graph.repeating(op, val, line.count()),
        };
        self.scan(line, reducer, &[val])
    }

    /// Whether a point is the first of its line.
    fn is_first(&mut self, line: &Space) -> Val {
        if line.taken.is_some() {
            let one = self.graph.ir.int(Ty::I32, 1);
            let count = self.scan(line, Reducer::new(SmallSum::of(line.count(), (0, 1))), &[one]);
            return self.graph.ir.with(Op::Eq, count, 1);
        }
        let position = self.index(Placement::along(line.axes[0], &line.shape), line.count());
        self.graph.ir.with(Op::Eq, position, 0)
    }

    /// `scan` of `operands`, broadcast together, along `axis`; or with none, of each as a vector. Of a selection it is given
    /// the whole, and a line that says what is taken.
    pub(super) fn scanning(
        &mut self,
        operands: &[Value],
        axis: Option<i64>,
        scan: impl FnOnce(&mut Self, &Space, &[Value]) -> Checked<Value>,
    ) -> Checked<Value> {
        let laid = |operand: &Value| if axis.is_some() { self.data(operand) } else { self.merged(operand) };
        let operands = operands.iter().map(laid).collect::<Checked<Vec<_>>>()?;
        let (mut wholes, axes) = self.aligned(&operands)?;
        let (shape, axis) = (self.broadcast_shape(&wholes)?, resolve_axes(&[axis.unwrap_or(0)], axes.0.len())?[0]);
        let (span, taken) = (axes.spans()[axis].clone(), self.taken(&axes, |other| other == axis));
        if span.len() == 1 {
            let line = Space { taken, ..Space::along(&shape, span.start) };
            return scan(self, &line, &wholes).map(|whole| axes.closed(whole));
        }
        // The axes of the mask become one.
        let lined = [&shape[..span.start], &[shape[span.clone()].iter().product()], &shape[span.end..]].concat();
        let mut taken = self.truths(taken, &shape);
        for whole in wholes.iter_mut().chain([&mut taken]).filter(|whole| !matches!(whole, Value::Weak(_))) {
            *whole = formula!(self, Reshape((self.broadcast_to(whole, &shape)?), (Value::sizes(lined.clone()))));
        }
        let line = Space { taken: Some(self.term(&taken)?.val), ..Space::along(&lined, span.start) };
        Ok(axes.closed(formula!(self, Reshape((scan(self, &line, &wholes)?), (Value::sizes(shape))))))
    }

    /// `cumsum`, `cumprod` and their `nan` forms.
    pub(super) fn cumulative(&mut self, args: &Args, op: Op, nans: Nans) -> Checked<Value> {
        let (axis, dtype) = (args.get("axis").map(|axis| axis.integer("`axis`")).transpose()?, args.dtype()?);
        let mut value = if self.axes_of(&args[0])?.0.is_empty() { self.padded(&args[0], 1)? } else { args[0].clone() };
        if nans == Nans::Skip && self.own_type(&value)?.part().is_float() {
            value = formula!(self, Where(IsNan(value), (Value::int((op == Op::Mul).into())), value));
        }
        self.scanning(&[value], axis, |it, line, value| it.running_total(&value[0], line, op, dtype))
    }

    /// `cumulative_sum` and `cumulative_prod`.
    pub(super) fn cumulative_with_initial(&mut self, args: &Args, op: Op) -> Checked<Value> {
        if args.get("axis").is_none() && self.extents(&args[0])?.len() > 1 {
            return Err(mistake!(Shape, "`{}` needs an `axis` for an array that has several", args.name));
        }
        let totals = self.cumulative(args, op, Nans::Spread)?;
        if self.flag(args, "include_initial")? != Some(true) {
            return Ok(totals);
        }
        let mut shape = self.extents(&totals)?;
        let axis = resolve_axes(&[args.integer_or("axis", 0)?], shape.len())?[0];
        shape[axis] = 1;
        let (initial, dtype) = (Value::int((op == Op::Mul).into()), Value::dtype(self.own_type(&totals)?));
        let initial = formula!(self, Full((Value::sizes(shape)), initial, dtype));
        self.joined(&[initial, totals], axis)
    }

    /// The `cumsum` of a vector, in `dtype`.
    pub(super) fn running_sum(&mut self, vector: &Value, dtype: DType) -> Checked<Value> {
        self.running_total(vector, &Space::along(&self.shape_of(vector)?, 0), Op::Add, Some(dtype))
    }

    /// The running sum or product in `dtype`, or else with integers widened to 64 bits.
    fn running_total(&mut self, value: &Value, line: &Space, op: Op, dtype: Option<DType>) -> Checked<Value> {
        let from = self.own_type(value)?;
        let dtype = dtype.unwrap_or(match class(from) {
            Class::Bool | Class::Signed => DType::I64,
            Class::Unsigned => DType::U64,
            Class::Float | Class::Complex => from,
        });
        if op == Op::Add && !from.is_float() && from.size() < 4 && dtype != DType::Bool && !dtype.is_complex() {
            let (reducer, val) = (SmallSum::of(line.count(), range(from).into_inner()), self.term(value)?.val);
            let (state, val) = (reducer.0.dtype(), self.graph.ir.cast(val, Ty::I32));
            let sums = self.scan(line, Reducer::new(reducer), &[val]);
            let val = self.convert(sums, state, dtype);
            return Ok(self.computed(Term { val, dtype, shape: line.shape.clone() }));
        }
        let value = self.as_type(value, Some(dtype))?;
        if op == Op::Mul && dtype.is_complex() {
            return self.complex_scan(line, Reducer::new(ComplexProduct(Ty::of(dtype.part()))), &[&value]);
        }
        self.each_part(&value, |it, part| {
            let term = it.term(part)?;
            let totals = it.running(line, op, term.val);
            let val = if term.dtype.is_float() { totals } else { it.narrow(totals, term.dtype) };
            Ok(it.computed(Term { val, ..term }))
        })
    }

    /// The scan by a reducer whose arguments and results are the parts of complex numbers.
    fn complex_scan(&mut self, line: &Space, reducer: Reducer, operands: &[&Value]) -> Checked<Value> {
        let parts = operands.iter().flat_map(|operand| operand.reals());
        let vals = parts.map(|part| Ok(self.term(part)?.val)).collect::<Checked<Vec<_>>>()?;
        let parts = [0, 1].map(|part| {
            let val = self.scan(line, reducer.selecting(part), &vals);
            self.computed(Term { val, dtype: self.graph.ir.ty(val).dtype(), shape: line.shape.clone() })
        });
        Ok(self.pair(parts))
    }

    pub(super) fn ufunc_accumulate(&mut self, args: &Args) -> Checked<Value> {
        let (function, dtype, rank) = (ufunc(args)?, args.dtype()?, self.extents(&args[1])?.len());
        let axes = match args.given("axis") {
            Some(_) => views::axes(args, rank)?.unwrap_or_else(|| (0..rank).collect()),
            None => (0..rank.min(1)).collect(),
        };
        let &[axis] = &axes[..] else {
            return Err(mistake!(Shape, "`accumulate` goes along one axis, not {}", axes.len()));
        };
        let array = std::slice::from_ref(&args[1]);
        self.scanning(array, Some(axis as i64), |it, line, array| it.accumulated(function, &array[0], line, dtype))
    }

    fn accumulated(&mut self, function: Function, array: &Value, line: &Space, dtype: Option<DType>) -> Checked<Value> {
        let name = &format!("{}.accumulate", function.name());
        let (typing, op) = match function {
            Function::Add => return self.running_total(array, line, Op::Add, dtype),
            Function::Multiply => return self.running_total(array, line, Op::Mul, dtype),
            Function::Maximum | Function::Fmax => (Typing::Any, Op::Max),
            Function::Minimum | Function::Fmin => (Typing::Any, Op::Min),
            Function::LogicalAnd => (Typing::Truth, Op::And),
            Function::LogicalOr => (Typing::Truth, Op::Or),
            Function::LogicalXor => (Typing::Truth, Op::Xor),
            Function::BitwiseAnd => (Typing::Bits, Op::And),
            Function::BitwiseOr => (Typing::Bits, Op::Or),
            Function::BitwiseXor => (Typing::Bits, Op::Xor),
            Function::Logaddexp => (Typing::Float, Op::Math(Math::Logaddexp)),
            Function::Hypot => (Typing::Float, Op::Hypot),
            _ => {
                let error = mistake!(Name, "`{name}` is not supported, as `{}` is not associative", function.name());
                return Err(error.with_hint(match function {
                    Function::Subtract => "along a vector, it is `2 * x[0] - cumsum(x)`",
                    Function::Divide => "along a vector, it is `x[0] ** 2 / cumprod(x)`",
                    _ => "`linear_scan(a, b)` is the recurrence `y[t] = a[t] * y[t - 1] + b[t]`",
                }));
            }
        };
        let array = self.as_type(array, dtype)?;
        let array = if typing == Typing::Truth { self.cast(&array, DType::Bool)? } else { array };
        let term = self.term_as(&array, self.working_type(name, typing, &[self.type_of(&array)?])?)?;
        let (val, ty) = (term.val, Ty::of(term.dtype));
        let val = match function {
            Function::Fmax | Function::Fmin if ty.is_float() => self.running_without_nan(line, op, val),
            Function::Logaddexp => {
                let [peak, rest] = [0, 1].map(|at| self.scan(line, Reducer::new(LogSumExp(ty)).selecting(at), &[val]));
                let log = formulas::math(&mut self.graph.ir, Math::Log1p, rest);
                self.graph.ir.add(log, peak)
            }
            Function::Hypot => {
                let (is_first, norms) = (self.is_first(line), self.scan(line, Reducer::new(Norm(ty)), &[val]));
                self.graph.ir.select(is_first, val, norms)
            }
            _ => self.running(line, op, val),
        };
        Ok(self.computed(Term { val, ..term }))
    }

    /// The running `fmin` or `fmax`. As words, NaN is above every number, so the least is NaN only if all are.
    fn running_without_nan(&mut self, line: &Space, op: Op, val: Val) -> Val {
        let coding = Coding::exact(self.graph.ir.ty(val).dtype());
        let turned = |it: &mut Self, val: Val| if op == Op::Max { it.graph.ir.neg(val) } else { val };
        let val = turned(self, val);
        let word = coding.word(&mut self.graph.ir, val);
        let least = self.running(line, Op::Min, word);
        let least = coding.value(&mut self.graph.ir, least);
        turned(self, least)
    }

    pub(super) fn linear_scan(&mut self, args: &Args) -> Checked<Value> {
        let (operands, axis) = ([args[0].clone(), args[1].clone()], args.integer_or("axis", -1)?);
        self.scanning(&operands, Some(axis), |it, line, operands| it.recurrence(line, &operands[0], &operands[1]))
    }

    /// `y[t] = a[t] * y[t - 1] + b[t]` along `line`, which both broadcast to.
    fn recurrence(&mut self, line: &Space, a: &Value, b: &Value) -> Checked<Value> {
        let dtype = self.working_type("", Typing::Any, &self.types_of(&[a, b])?)?;
        let is_first = self.is_first(line);
        if self.type_of(a)?.dtype.is_complex() {
            let is_first = self.computed(Term { val: is_first, dtype: DType::Bool, shape: line.shape.clone() });
            let (a, b) = (formula!(self, Where(is_first, 1, (self.cast(a, dtype)?))), self.cast(b, dtype)?);
            return self.complex_scan(line, Reducer::new(ComplexRecurrence(Ty::of(dtype.part()))), &[&a, &b]);
        }
        let (dtype, ty) = (dtype.part(), Ty::of(dtype.part()));
        let a = self.term_as(a, dtype)?.val;
        self.each_part(b, |it, part| {
            let (mut b, ir) = (it.term_as(part, dtype)?.val, &mut it.graph.ir);
            if ty.is_float() {
                // A NaN among the gains shows in the offset, but for the first, which is not used.
                let (is_nan, nan) = (ir.is_nan(a), ir.float(ty, f64::NAN));
                let later = ir.select(is_nan, nan, b);
                b = ir.select(is_first, b, later);
            }
            let reducer = Reducer::new(Recurrence::of(ir, a));
            let y = it.scan(line, reducer, &[a, b]);
            let val = if dtype.is_float() { y } else { it.narrow(y, dtype) };
            Ok(it.computed(Term { val, dtype, shape: line.shape.clone() }))
        })
    }

    /// The coefficients of one side of a filter, at most two.
    fn taps(&mut self, side: &Value, name: &str, dtype: DType) -> Checked<Vec<Value>> {
        let side = self.as_type(side, Some(dtype))?;
        let side = self.padded(&side, 1)?;
        match self.shape_of(&side)?[..] {
            [1 | 2] => self.iterate(&side),
            [length @ (3..)] => {
                let order = length - 1;
                let error = mistake!(Limit, "`lfilter` takes a filter of first order, and `{name}` has order {order}");
                Err(error.with_hint(match name {
                    "b" => "apply `b` first, as `convolve(x, b)[:len(x)]`, and then filter by `[1]` and `a`",
                    _ => "factor it into filters of first order, which may be complex, and apply them in turn",
                }))
            }
            ref shape => {
                Err(mistake!(Shape, "`{name}` must be a vector of coefficients, not of shape {}", tuple(shape)))
            }
        }
    }

    /// SciPy's transposed direct form: `y = b[0] * x + z`, and the next `z` is `b[1] * x - a[1] * y`.
    pub(super) fn lfilter(&mut self, args: &Args) -> Checked<Value> {
        let (x, initial) = (&args[2], args.get("zi"));
        let operands: Vec<Value> = [&args[0], &args[1], x].into_iter().chain(initial).cloned().collect();
        let dtype = match self.common_type(&operands)? {
            dtype if dtype.part().is_float() => dtype,
            dtype => self.settled(promote(dtype, DType::F64), []),
        };
        let (x, axis) = (self.as_type(x, Some(dtype))?, self.axis(args, x, -1)?);
        let (b, a) = (self.taps(&args[0], "b", dtype)?, self.taps(&args[1], "a", dtype)?);
        let (line, order) = (Space::along(&self.shape_of(&x)?, axis), b.len().max(a.len()) - 1);
        let is_zero = formula!(self, Equal((a[0]), 0));
        if self.known(&is_zero) == Some(1.0) {
            return Err(mistake!(Type, "the first coefficient in the `a` of `lfilter` cannot be zero"));
        }
        let scaled = [b.first(), b.get(1), a.get(1)];
        let [b0, b1, a1] = scaled.map(|tap| self.call(Function::Divide, &[tap.unwrap_or(&Value::int(0)), &a[0]]));
        let (b0, b1, a1) = (b0?, b1?, a1?);

        let mut of_state = line.shape.clone();
        of_state[axis] = order as u64;
        if let Some(found) = initial.map(|initial| self.shape_of(initial)).transpose()?
            && (found.len() != of_state.len() || found[axis] != of_state[axis])
        {
            return Err(mistake!(Shape, "`zi` must have shape {}, not {}", tuple(&of_state), tuple(&found)));
        }
        let state = self.cast(initial.unwrap_or(&Value::int(0)), dtype)?;
        let mut state = self.broadcast_to(&state, &of_state)?;
        let mut y = formula!(self, Multiply(b0, x));
        if order > 0 && line.count() > 0 {
            let earlier = formula!(self, Multiply(b1, (self.along(&x, &[axis], Index::from(..-1))?)));
            y = formula!(self, Add(y, (self.joined(&[state, earlier], axis)?)));
            if a.len() > 1 {
                let gain = formula!(self, Negative(a1));
                y = self.recurrence(&line, &gain, &y)?;
            }
            let [last_x, last_y] = [&x, &y].map(|value| self.along(value, &[axis], Index::from(-1..)));
            state = formula!(self, Multiply(b1, (last_x?)));
            if a.len() > 1 {
                state = formula!(self, Subtract(state, Multiply(a1, (last_y?))));
            }
        }
        Ok(if initial.is_some() { Value::tuple([y, self.copy(&state)?]) } else { y })
    }
}
