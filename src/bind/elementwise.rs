//! Elementwise calls: promotion, broadcasting and casts, and the functions whose types need care.

use super::args::Args;
use super::promotion::{self, Class, Type, Typing, class, is_integer, is_narrow, promote, range};
use super::rules::formula;
use super::selection::{Axes, needs_length};
use super::value::{Nature, Passing, Term, Value, Weak};
use super::{Binder, formulas, hints};
use crate::diagnostic::{Checked, Diagnostic, Mistake, mistake};
use crate::dtype::DType;
use crate::graph::Fault;
use crate::ir::{Ir, Math, Op, Ty, Val};
use crate::layout::{Shape, broadcast};
use crate::tree::Function;

pub(super) fn not_data(value: &Value) -> Diagnostic {
    match value {
        Value::Path(path) => hints::unknown_member(path),
        Value::Selection(_) => needs_length(),
        _ => mistake!(Type, "expected an array or a number, but found {}", value.describe()),
    }
}

fn negative_power(kind: Mistake, dtype: DType, example: &str) -> Diagnostic {
    let error = Diagnostic::new(kind, format!("{dtype} cannot be raised to a negative integer power{example}"));
    error.with_hint("cast the base to a float, or write the exponent as one")
}

impl Binder<'_> {
    pub(super) fn type_of(&self, value: &Value) -> Checked<Type> {
        match value {
            Value::Weak(weak) => Ok(Type { dtype: self.weak_dtype(*weak), weak: true }),
            Value::Array(array) => {
                Ok(Type { dtype: self.objects[array.object].dtype, weak: array.nature == Nature::Weak })
            }
            Value::Selection(selection) => self.type_of(&selection.whole),
            Value::Complex(parts) => {
                self.type_of(&parts[0]).map(|ty| Type { dtype: promote(ty.dtype, DType::C64), ..ty })
            }
            _ if value.listing().is_some() => Ok(Type { dtype: self.nest(value)?.dtype, weak: false }),
            other => Err(not_data(other)),
        }
    }

    /// The type that `value` has as an array.
    pub(super) fn own_type(&self, value: &Value) -> Checked<DType> {
        Ok(match (value, self.type_of(value)?) {
            (&Value::Weak(Weak::Int { value, .. }), _) if value > i64::MAX.into() => DType::U64,
            (_, Type { dtype, weak: true }) => self.settled(dtype, []),
            (_, Type { dtype, .. }) => dtype,
        })
    }

    /// The type that holds all of these, once each is an array.
    pub(super) fn common_type(&self, values: &[Value]) -> Checked<DType> {
        let types = values.iter().map(|value| self.own_type(value)).collect::<Checked<Vec<_>>>()?;
        Ok(self.settled(promotion::promote_all(types.iter().copied()), types))
    }

    /// The type of a quotient of these.
    pub(super) fn float_type_of(&self, values: &[&Value]) -> Checked<DType> {
        let types = self.types_of(values)?;
        let dtype = self.working_type("", Typing::Quotient, &types)?;
        Ok(if types.iter().all(|ty| ty.weak) { self.settled(dtype, []) } else { dtype })
    }

    /// An array or a number, with integers as float64.
    pub(super) fn as_floats(&mut self, value: &Value) -> Checked<Value> {
        match self.type_of(value)? {
            Type { dtype, .. } if dtype.is_complex() => self.data(value),
            Type { weak: true, .. } => self.python_number(value, DType::F64),
            _ => self.as_type(value, Some(self.float_type_of(&[value])?)),
        }
    }

    pub(super) fn types_of(&self, values: &[&Value]) -> Checked<Vec<Type>> {
        values.iter().map(|value| self.type_of(value)).collect()
    }

    /// `dtype` under the float32 setting, for a result that comes from arrays of these types.
    pub(super) fn settled(&self, dtype: DType, from: impl IntoIterator<Item = DType>) -> DType {
        let narrowed = self.signature.options.float32 && !from.into_iter().any(|dtype| dtype.part() == DType::F64);
        match dtype {
            DType::F64 if narrowed => DType::F32,
            DType::C128 if narrowed => DType::C64,
            _ => dtype,
        }
    }

    /// The type that a function computes in. Formulas of numbers alone ignore the float32 setting.
    pub(super) fn working_type(&self, name: &str, typing: Typing, types: &[Type]) -> Checked<DType> {
        let Some(dtype) = typing.resolve(types) else {
            let error = mistake!(Type, "`{name}` does not take {}", promotion::common(types));
            return Err(error.with_hint(match (name, typing) {
                ("^", _) => "`^` is exclusive or; a power is `**` or `pow`",
                ("&" | "|", _) => "it binds tighter than a comparison, so write `(x > 0) & (x < 1)`",
                (_, Typing::Numeric) => "use `~` or `^` for logic, or cast to a number first",
                _ => "cast to an integer type first",
            }));
        };
        let strong = || types.iter().filter(|ty| !ty.weak).map(|ty| ty.dtype);
        Ok(if strong().next().is_none() { dtype } else { self.settled(dtype, strong()) })
    }

    /// `val` rounded or wrapped to `dtype`, where that is narrower than its register.
    pub(super) fn narrow(&mut self, val: Val, dtype: DType) -> Val {
        if is_narrow(dtype) { self.graph.ir.apply(Op::Narrow(dtype), &[val]) } else { val }
    }

    /// `val`, which is a `from`, as a `to`. It is narrowed only where `to` may not hold it.
    pub(super) fn convert(&mut self, mut val: Val, from: DType, to: DType) -> Val {
        self.uses_float64 |= to == DType::F64;
        // Counts and indices are widened from 32 bits, which GPUs convert far faster.
        let node = self.graph.ir.node(val);
        if (node.op, node.ty) == (Op::Cast, Ty::I64) && matches!(self.graph.ir.ty(node.args()[0]), Ty::I32 | Ty::U32) {
            val = node.args()[0];
        }
        if promote(from, to) == to {
            return self.graph.ir.cast(val, Ty::of(to));
        }
        let val = formulas::cast_for(&mut self.graph.ir, val, to);
        self.narrow(val, to)
    }

    /// `weak`, ready to be rounded to `dtype` once if that is a half float.
    fn number_for(&mut self, weak: Weak, dtype: DType) -> Checked<Weak> {
        if !(dtype.is_float() && is_narrow(dtype)) {
            return Ok(weak);
        }
        let wide = self.on_host(weak, DType::F64)?;
        Ok(Weak::Host { val: formulas::cast_for(&mut self.host, wide, dtype), passing: weak.passing() })
    }

    /// An array or a number as elements of `dtype`.
    pub(super) fn term_as(&mut self, value: &Value, dtype: DType) -> Checked<Term> {
        match value {
            _ if dtype.is_complex() || matches!(value, Value::Complex(_)) => {
                Err(mistake!(Type, "a complex value is given where only a real one can be")
                    .with_hint("take `z.real` or `abs(z)`"))
            }
            &Value::Weak(weak) => {
                let weak = self.number_for(weak, dtype)?;
                Ok(Term { val: self.in_kernel(weak, dtype)?, dtype, shape: Shape::new() })
            }
            Value::Array(array) => {
                let mut term = self.read(array);
                if array.nature == Nature::Weak && is_integer(term.dtype) && is_integer(dtype) {
                    term.val = self.fitting(&term, dtype);
                }
                Ok(Term { val: self.convert(term.val, term.dtype, dtype), dtype, shape: term.shape })
            }
            _ if value.listing().is_some() => self.listed(value, dtype),
            other => Err(not_data(other)),
        }
    }

    /// A Python integer that data decides, checked to fit `dtype`.
    fn fitting(&mut self, integer: &Term, dtype: DType) -> Val {
        if self.bounds(integer).within(range(dtype)) {
            return integer.val;
        }
        let (val, ir) = (integer.val, &mut self.graph.ir);
        let (least, most) = (ir.int(Ty::I64, *range(dtype).start()), (*range(dtype).end()).min(i64::MAX.into()));
        let (is_above, is_below) = (ir.le(least, val), ir.with(Op::Le, val, most));
        let fits = ir.and(is_above, is_below);
        self.check(fits, None, val, || mistake!(Type, "the integer {} does not fit {dtype}", Fault::VALUE))
    }

    /// An array's elements, or a number as an array of rank 0.
    pub(super) fn term(&mut self, value: &Value) -> Checked<Term> {
        self.term_as(value, self.own_type(value)?)
    }

    /// `formula` of the operands, each converted to the type beside it: on the host if all are numbers. The result has
    /// the last operand's type, unless it is a `Bool`.
    pub(super) fn combine(
        &mut self,
        operands: &[(&Value, DType)],
        formula: impl FnOnce(&mut Ir, &[Val]) -> Val,
    ) -> Checked<Value> {
        let weak =
            |&(value, dtype): &(&Value, DType)| if let Value::Weak(weak) = *value { Some((weak, dtype)) } else { None };
        if let Some(numbers) = operands.iter().map(weak).collect::<Option<Vec<_>>>() {
            let vals = numbers.iter().map(|&(weak, dtype)| self.on_host(weak, dtype)).collect::<Checked<Vec<_>>>()?;
            let val = formula(&mut self.host, &vals);
            return Ok(Value::Weak(
                self.weak(val, numbers.iter().map(|(weak, _)| weak.passing()).fold(Passing::Constant, Passing::max)),
            ));
        }
        let (mut values, mut axes) =
            (operands.iter().map(|operand| operand.0.clone()).collect::<Vec<_>>(), Axes::default());
        if values.iter().any(|value| value.selection().is_some()) {
            (values, axes) = self.aligned(&values)?;
        }
        let are_weak = values.iter().all(|value| self.type_of(value).is_ok_and(|ty| ty.weak));
        let types: Vec<DType> =
            operands.iter().map(|it| if are_weak { self.settled(it.1, []) } else { it.1 }).collect();
        let (mut shape, mut vals) = (Shape::new(), Vec::new());
        for (value, &dtype) in values.iter().zip(&types) {
            let term = self.term_as(value, dtype)?;
            shape = broadcast(&shape, &term.shape)?;
            vals.push(term.val);
        }
        let mut val = formula(&mut self.graph.ir, &vals);
        let node = self.graph.ir.node(val);
        let dtype = if node.ty == Ty::Bool { DType::Bool } else { types[types.len() - 1] };
        let picks_an_operand = node.op == Op::Select && node.args() == vals;
        let in_range = matches!(node.op, Op::Min | Op::Max | Op::And | Op::Or | Op::Xor | Op::Mod | Op::Shr);
        if is_integer(dtype) && !in_range && !picks_an_operand && !vals.contains(&val) {
            val = self.narrow(val, dtype);
        }
        let result = self.computed(Term { val, dtype, shape });
        Ok(if are_weak { self.weakened(result) } else { axes.closed(result) })
    }

    pub(super) fn map(
        &mut self,
        name: &str,
        typing: Typing,
        operands: &[&Value],
        formula: impl FnOnce(&mut Ir, &[Val]) -> Val,
    ) -> Checked<Value> {
        let dtype = self.working_type(name, typing, &self.types_of(operands)?)?;
        self.combine(&operands.iter().map(|&value| (value, dtype)).collect::<Vec<_>>(), formula)
    }

    /// Integers compare exactly, whatever their types.
    pub(super) fn compare(&mut self, op: Op, a: &Value, b: &Value) -> Checked<Value> {
        let mut types = self.types_of(&[a, b])?;
        let mut operands = [a.clone(), b.clone()];
        for at in (0..2).filter(|_| types.iter().all(|ty| is_integer(ty.dtype))).collect::<Vec<_>>() {
            if let Value::Array(array) = &mut operands[at] {
                array.nature = if array.nature == Nature::Weak { Nature::Scalar(None) } else { array.nature };
                types[at].weak = false;
            }
        }
        let ([a, b], dtype) = (&operands.clone(), self.working_type("", Typing::Widened, &types)?);
        // The answer where `a` is known to be below `b`, or else above it.
        let certain = |below: bool| op == Op::Ne || (op != Op::Eq && below);
        for (at, operand) in operands.iter_mut().enumerate() {
            match *operand {
                Value::Weak(Weak::Int { value, .. })
                    if is_integer(dtype) && !range(dtype).contains(&value) && !types[1 - at].weak =>
                {
                    let answer = certain((value < 0) == (at == 0));
                    return self.combine(&[([b, a][at], dtype)], |ir, _| ir.bool(answer));
                }
                // A half equals the number that it was rounded from.
                Value::Weak(weak) if dtype.is_float() && is_narrow(dtype) => {
                    let weak = self.number_for(weak, dtype)?;
                    let wide = self.on_host(weak, dtype)?;
                    let rounded = self.host.apply(Op::Narrow(dtype), &[wide]);
                    *operand = Value::Weak(Weak::Host { val: rounded, passing: weak.passing() });
                }
                _ => {}
            }
        }
        if dtype.is_float() && types.iter().all(|ty| is_integer(ty.dtype)) {
            let signed = usize::from(class(types[1].dtype) == Class::Signed);
            return self.combine(&[(a, DType::U64), (b, DType::U64)], |ir, x| {
                let (value, answer) = (ir.cast(x[signed], Ty::I64), ir.bool(certain(signed == 0)));
                let (negative, compared) = (ir.with(Op::Lt, value, 0), ir.apply(op, x));
                ir.select(negative, answer, compared)
            });
        }
        self.combine(&[(&operands[0], dtype), (&operands[1], dtype)], |ir, x| ir.apply(op, x))
    }

    pub(super) fn select(&mut self, args: &Args) -> Checked<Value> {
        let types = self.types_of(&[&args[1], &args[2]])?;
        let mut dtype = promotion::common(&types);
        if args.all().any(|value| !matches!(value, Value::Weak(_))) {
            dtype = self.settled(dtype, types.iter().filter(|ty| !ty.weak).map(|ty| ty.dtype));
        }
        self.combine(&[(&args[0], DType::Bool), (&args[1], dtype), (&args[2], dtype)], |ir, x| ir.apply(Op::Select, x))
    }

    pub(super) fn power(&mut self, args: &Args) -> Checked<Value> {
        let (base, exponent) = (&self.data(&args[0])?, &args[1]);
        let (types, known) = (self.types_of(&[base, exponent])?, self.known(exponent));
        let dtype = self.working_type(args.name, Typing::Widened, &types)?;
        let negative = known.is_some_and(|exponent| exponent < 0.0);
        let general = |ir: &mut Ir, x: &[Val]| ir.apply(Op::Pow, x);
        match (base, exponent) {
            _ if negative && types.iter().all(|ty| ty.weak) => {
                self.combine(&[(base, DType::F64), (exponent, DType::F64)], general)
            }
            _ if negative && is_integer(dtype) => Err(negative_power(Mistake::Type, dtype, "")),
            (Value::Array(_) | Value::Selection(_), &Value::Weak(Weak::Int { value, .. }))
                if is_integer(dtype) && range(dtype).contains(&value) =>
            {
                self.combine(&[(base, dtype)], |ir, x| formulas::whole_power(ir, x[0], value as u64))
            }
            _ if is_integer(dtype)
                && known.is_none()
                && [base, exponent].iter().any(|it| !matches!(it, Value::Weak(_))) =>
            {
                let (mut exponent, whole) = (exponent.clone(), self.term(&exponent.whole())?);
                if self.bounds(&whole).low < 0 {
                    let is_valid = formula!(self, GreaterEqual(exponent, 0));
                    let fault = || negative_power(Mistake::Value, dtype, &format!(", such as {}", Fault::VALUE));
                    exponent = self.require(&is_valid, &exponent, &fault)?;
                }
                let exponent = if types[1].weak { self.weakened(exponent) } else { exponent };
                self.combine(&[(base, dtype), (&exponent, dtype)], general)
            }
            _ => {
                let known = known.filter(|_| dtype.is_float() && !types[0].weak);
                let is_two = dtype.is_float() && !types[1].weak && self.known(base) == Some(2.0);
                self.combine(&[(base, dtype), (exponent, dtype)], |ir, x| match known {
                    Some(exponent) => formulas::constant_power(ir, x[0], exponent).unwrap_or_else(|| general(ir, x)),
                    None if is_two => formulas::math(ir, Math::Exp2, x[1]),
                    None => general(ir, x),
                })
            }
        }
    }

    pub(super) fn clip(&mut self, args: &Args) -> Checked<Value> {
        let (mut value, own) = (args[0].clone(), self.type_of(&args[0])?);
        let limits = (is_integer(own.dtype) && !own.weak).then(|| range(own.dtype));
        if !own.weak {
            let operands: Vec<Value> = args.all().filter(|it| !it.is_none()).cloned().collect();
            value = self.cast(&value, self.choice_type(&operands)?)?;
        }
        for (name, function) in [("min", Function::Maximum), ("max", Function::Minimum)] {
            // An integer bound that no element can pass is no bound, even where it does not fit the type.
            let is_idle = |bound: &Value| match (bound, &limits) {
                (&Value::Weak(Weak::Int { value, .. }), Some(limits)) if name == "min" => value < *limits.start(),
                (&Value::Weak(Weak::Int { value, .. }), Some(limits)) => value > *limits.end(),
                _ => false,
            };
            let bound = args.get(name).filter(|bound| !is_idle(bound)).unwrap_or(&value);
            value = self.call(function, &[&value, bound])?;
        }
        Ok(value)
    }

    pub(super) fn round(&mut self, args: &Args) -> Checked<Value> {
        let decimals = args.get("decimals").map_or(Ok(0), |decimals| decimals.integer("`decimals`"))?;
        let (value, own) = (&args[0], self.type_of(&args[0])?);
        if decimals == 0 || (decimals > 0 && !own.dtype.is_float()) {
            let typing = if own.dtype == DType::Bool && !own.weak { Typing::Float } else { Typing::Any };
            return self.map(args.name, typing, &[value], |ir, x| formulas::whole(ir, Op::Round, x[0]));
        }
        let (there, back) = if decimals > 0 { (Op::Mul, Op::Div) } else { (Op::Div, Op::Mul) };
        let rounded = self.map(args.name, Typing::Quotient, &[value], |ir, x| {
            let unit = ir.float(ir.ty(x[0]), 10f64.powf(decimals.abs() as f64));
            let scaled = ir.apply(there, &[x[0], unit]);
            let whole = ir.apply(Op::Round, &[scaled]);
            ir.apply(back, &[whole, unit])
        })?;
        self.combine(&[(&rounded, own.dtype)], |_, x| x[0])
    }
}
