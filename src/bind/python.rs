//! Where Python differs from NumPy: truth, operators on what is not an array, built-in functions, and `math`.

use super::args::Args;
use super::promotion::Typing;
use super::rules::formula;
use super::sequence::{Form, check_length};
use super::value::{Array, Nature, Passing, Value, Weak};
use super::{Binder, formulas, types};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Fault;
use crate::ir::{Ir, Val};
use crate::layout::tuple;
use crate::tree::Function;

const UNDECIDED: &str = "a condition on the data chose between it and another, so which of them changes is not known";

impl Binder<'_> {
    /// Python's `bool(value)`, unless data or a float input decides it. `what` needs it.
    pub(super) fn truth_of(&mut self, value: &Value, what: &str) -> Checked<Option<bool>> {
        Ok(match value {
            Value::String(text) => Some(!text.is_empty()),
            _ if value.listing().is_some() => Some(self.length(value)? > 0),
            _ if value.is_numeric() => {
                let shape = self.shape_of(value)?;
                if shape.iter().any(|&extent| extent != 1) {
                    return Err(mistake!(Syntax, "{what} takes one value, not an array of shape {}", tuple(&shape)));
                }
                let truth = if let Value::Complex(_) = value { &self.nonzero(value)? } else { value };
                self.known(truth).map(|number| number != 0.0)
            }
            Value::Path(_) => return Err(mistake!(Name, "{what} is given {}", value.describe())),
            _ => Some(!value.is_none()),
        })
    }

    pub(super) fn not(&mut self, args: &Args) -> Checked<Value> {
        let hint = "write `~`, with the comparison in parentheses: `~(x > 0)`";
        match self.truth_of(&args[0], "`not`").map_err(|error| error.with_hint(hint))? {
            Some(holds) => Ok(self.constant(!holds)),
            None => {
                let one = self.only_element(&args[0])?;
                self.call(Function::LogicalNot, &[&one])
            }
        }
    }

    /// The scalar in an array of one element.
    pub(super) fn only_element(&mut self, value: &Value) -> Checked<Value> {
        match self.shape_of(value)? {
            _ if matches!(value.leading(), Value::Weak(_)) => Ok(value.clone()),
            shape if shape.iter().all(|&extent| extent == 1) => {
                self.call(Function::Subscript, &[value, &Value::sizes(shape.iter().map(|_| 0))])
            }
            shape => Err(mistake!(Shape, "an array of shape {} is not one number", tuple(&shape))),
        }
    }

    /// `a if condition else b`, where the condition is not known. Both have been evaluated.
    pub(super) fn either(&mut self, condition: &Value, a: &Value, b: &Value) -> Checked<Value> {
        if let Some(other) = [a, b].into_iter().find(|value| !value.is_numeric()) {
            return Err(mistake!(Type, "a condition on the data chooses between arrays, not {}", other.describe()));
        }
        let shapes = [self.extents(a)?, self.extents(b)?];
        if shapes[0] != shapes[1] {
            let [a, b] = shapes.map(|shape| tuple(&shape));
            let error = mistake!(Shape, "a condition on the data cannot choose between the shapes {a} and {b}");
            return Err(error.with_hint("`where(condition, a, b)` broadcasts them"));
        }
        let (condition, first_new) = (self.only_element(condition)?, self.fence.map_or(usize::MAX, |it| it.objects));
        let chosen = self.call(Function::Where, &[&condition, a, b])?;
        // In Python the result is one of the two, and would share its updates.
        for operand in [a, b] {
            if let Value::Array(Array { object, nature: Nature::Array, .. }) = *operand.whole().leading()
                && object < first_new
            {
                self.freeze(operand, UNDECIDED);
                self.freeze(&chosen, UNDECIDED);
            }
        }
        let are_weak = self.type_of(a)?.weak && self.type_of(b)?.weak;
        Ok(if are_weak { self.weakened(chosen) } else { chosen })
    }

    /// `a == b` as Python has it for what is not an array. The values have been walked, so this may recurse.
    fn equals(&mut self, a: &Value, b: &Value) -> Checked<bool> {
        let is_tuple = |value: &Value| value.form() == Some(Form::Tuple);
        match (a, b) {
            (Value::String(a), Value::String(b)) => Ok(a == b),
            (Value::Sequence(_), Value::Sequence(_)) if is_tuple(a) == is_tuple(b) && a.listing().is_some() => {
                let (a, b) = (a.items(), b.items());
                let all = |all: bool, (a, b)| Ok(all && self.equals(a, b)?);
                Ok(a.len() == b.len() && a.iter().zip(&b).try_fold(true, all)?)
            }
            _ if a.is_numeric() && b.is_numeric() => {
                let equal = self.call(Function::Equal, &[a, b])?;
                let unknown = || mistake!(Type, "the items of a tuple or list are compared only if they are known");
                self.truth_of(&equal, "a comparison of tuples or lists")?.ok_or_else(unknown)
            }
            _ => self.is_same(a, b),
        }
    }

    /// `a is b`.
    pub(super) fn is_same(&mut self, a: &Value, b: &Value) -> Checked<bool> {
        Ok(match (a, b) {
            (Value::Path(a), Value::Path(b)) => a == b,
            (unknown @ Value::Path(_), _) | (_, unknown @ Value::Path(_)) => {
                return Err(mistake!(Name, "cannot compare {}", unknown.describe()));
            }
            (Value::Array(a), Value::Array(b)) => a.is(b),
            (Value::Selection(a), Value::Selection(b)) => a.axes == b.axes && self.is_same(&a.whole, &b.whole)?,
            (Value::Complex(a), Value::Complex(b)) => self.is_same(&a[0], &b[0])? && self.is_same(&a[1], &b[1])?,
            (Value::Weak(_), Value::Weak(_)) if self.type_of(a)?.dtype == self.type_of(b)?.dtype => {
                self.equals(a, b)?
            }
            (Value::String(a), Value::String(b)) => a == b,
            (Value::Sequence(a), Value::Sequence(b)) => std::rc::Rc::ptr_eq(a, b),
            (Value::Literal(a), Value::Literal(b)) => a == b,
            (Value::Callable(a), Value::Callable(b)) => a == b,
            _ => types::denoted(a).is_some_and(|dtype| Some(dtype) == types::denoted(b)),
        })
    }

    /// `item in items`.
    pub(super) fn is_among(&mut self, args: &Args) -> Checked<Value> {
        let found = match (&args[0], &args[1]) {
            (Value::String(part), Value::String(whole)) => whole.contains(&**part),
            (item, items) if items.listing().is_some() => {
                items.items().iter().try_fold(false, |found, other| Checked::Ok(found || self.equals(item, other)?))?
            }
            (item, items) => return Ok(formula!(self, Any(Equal(items, item)))),
        };
        Ok(self.constant(found))
    }

    /// An operator whose meaning is not NumPy's, if this is one.
    pub(super) fn python_operator(&mut self, op: Function, a: &Value, b: &Value) -> Checked<Option<Value>> {
        let is_array = |value: &Value| value.nature().is_some();
        if op.operator().is_none() || (a.is_numeric() && b.is_numeric()) {
            return Ok(None);
        }
        let (sequence, other) = if a.listing().is_some() { (a, b) } else { (b, a) };
        match (op, sequence.listing()) {
            (Function::Equal | Function::NotEqual, _) if !is_array(a) && !is_array(b) => {
                self.spend(a.walk(&mut |_| ())? + b.walk(&mut |_| ())?)?;
                let equal = self.equals(a, b)?;
                Ok(Some(self.constant(equal == (op == Function::Equal))))
            }
            (Function::Add, Some(model)) if other.listing().is_some() => {
                self.sequence_like(model, [a.items(), b.items()].concat()).map(Some)
            }
            (Function::Multiply, Some(model)) if self.is_count(other) => {
                let (items, times) = (sequence.items(), other.integer("the count of repeats")?.max(0) as u64);
                let length = times.saturating_mul(items.len() as u64);
                check_length(length)?;
                self.sequence_like(model, items.iter().cycle().take(length as usize).cloned().collect()).map(Some)
            }
            (_, Some(_)) if !is_array(other) && op != Function::Matmul => {
                let error = mistake!(Type, "`{}` does not take {} and {}", op.symbol(), a.describe(), b.describe());
                Err(error.with_hint("make an array first, with `array(...)`"))
            }
            _ => Ok(None),
        }
    }

    /// Whether a list times `value` is the list repeated.
    fn is_count(&self, value: &Value) -> bool {
        let is_scalar =
            matches!(value, Value::Weak(_) | Value::Array(Array { nature: Nature::Scalar(_) | Nature::Weak, .. }));
        is_scalar && self.type_of(value).is_ok_and(|ty| !ty.dtype.is_float())
    }

    fn is_scalar(&self, value: &Value) -> bool {
        value.is_numeric() && self.shape_of(value).is_ok_and(|shape| shape.is_empty())
    }

    /// A bare `min` or `max` with no keywords: Python's of scalars, and NumPy's `reduction` of anything else.
    pub(super) fn bare_extremum(&mut self, args: &Args, reduction: Function, beats: Function) -> Checked<Value> {
        let (first, rest) = (&args[0], args.rest());
        let all: Vec<Value> = [first.clone()].into_iter().chain(rest.clone()).collect();
        let compared = if rest.is_empty() && first.listing().is_some() { first.items() } else { all.clone() };
        if let Some((best, others)) = compared.split_first()
            && (!others.is_empty() || first.listing().is_some())
            && compared.iter().all(|value| self.is_scalar(value))
        {
            return others.iter().try_fold(best.clone(), |best, other| {
                let wins = self.call(beats, &[other, &best])?;
                match self.known(&wins) {
                    Some(wins) => Ok(if wins != 0.0 { other.clone() } else { best }),
                    None => self.either(&wins, other, &best),
                }
            });
        }
        let (name, shape) = (args.name, self.extents(first)?);
        if rest.first().is_some_and(Value::is_numeric) && shape.iter().all(|&extent| extent == 1) {
            let error = mistake!(Type, "this `{name}` could be Python's, of two values, or NumPy's, along an axis");
            return Err(error.with_hint(format!("write `{name}imum(a, b)`, or `{name}(a, axis=b)`")));
        }
        self.call(reduction, &all.iter().collect::<Vec<_>>())
    }

    /// A bare `sum` with no keywords: Python's of a generator or of scalars, and NumPy's of an array.
    pub(super) fn bare_sum(&mut self, args: &Args) -> Checked<Value> {
        let (first, rest) = (&args[0], args.rest());
        let items = first.listing().map(|_| first.items());
        match (items, &rest[..]) {
            (Some(items), [] | [_])
                if first.form() == Some(Form::Iterator) || items.iter().all(|item| self.is_scalar(item)) =>
            {
                self.reduced_in_turn(Function::Add, rest.first().cloned().unwrap_or(Value::int(0)), &items)
            }
            (Some(items), _) if items.iter().any(Value::is_numeric) => {
                let error =
                    mistake!(Type, "this `sum` could be Python's, which adds the arrays, or NumPy's, their total");
                Err(error.with_hint("write `np.sum(arrays, axis=0)` for the first, or `np.sum(arrays)`"))
            }
            _ => self.call(Function::Sum, &[first].into_iter().chain(&rest).collect::<Vec<_>>()),
        }
    }

    pub(super) fn reduced_in_turn(&mut self, op: Function, start: Value, items: &[Value]) -> Checked<Value> {
        items.iter().try_fold(start, |so_far, item| self.call(op, &[&so_far, item]))
    }

    /// An int64 or float64 scalar as a Python number. Under the float32 setting a float stays as it is, as its type
    /// then says whether it came from float64 data.
    pub(super) fn weakened(&self, value: Value) -> Value {
        match value {
            Value::Array(array @ Array { nature: Nature::Scalar(_), .. })
                if let dtype @ (DType::I64 | DType::F64) = self.objects[array.object].dtype
                    && self.settled(dtype, []) == dtype =>
            {
                Value::Array(Array { nature: Nature::Weak, ..array })
            }
            other => other,
        }
    }

    /// Python's `float`, `int` or `bool`, by its type. An array of many elements is cast.
    pub(super) fn python_number(&mut self, value: &Value, dtype: DType) -> Checked<Value> {
        let weak = match value {
            &Value::Weak(weak) => weak,
            Value::Array(Array { nature: Nature::Scalar(Some(known)), .. }) if !known.ty.is_float() => {
                Weak::Int { value: known.to_int(), passing: Passing::Parameter }
            }
            Value::Array(Array { nature: Nature::Scalar(Some(known)), .. }) => {
                self.number(known.to_float().into(), Passing::Parameter)
            }
            Value::Complex(_) => return Err(mistake!(Type, "a complex value is no {dtype}").with_hint("take `z.real`")),
            Value::String(text) => {
                let number: f64 = text.trim().parse().map_err(|_| mistake!(Type, "'{text}' is not a number"))?;
                self.number(number.into(), Passing::Constant)
            }
            array => {
                let (own, mut array) = (self.type_of(array)?.dtype, array.clone());
                if dtype == DType::I64 && own.is_float() && self.is_scalar(&array) {
                    let fits = formula!(self, Less(Abs(array), (self.constant(2f64.powi(63)))));
                    let fault = || mistake!(Value, "{} cannot be made an integer of 64 bits", Fault::VALUE);
                    array = self.require(&fits, &array, &fault)?;
                }
                let cast = self.cast(&array, self.settled(dtype, [own]))?;
                return Ok(self.weakened(cast));
            }
        };
        Ok(Value::Weak(match (weak, dtype, self.known(&Value::Weak(weak))) {
            (Weak::Int { .. }, DType::I64, _) => weak,
            (_, DType::I64, Some(number)) if number.abs() < 2f64.powi(127) => {
                Weak::Int { value: number as i128, passing: weak.passing() }
            }
            (_, DType::I64, Some(number)) => return Err(mistake!(Type, "{number:e} cannot be made an integer")),
            _ => {
                let val = self.on_host(weak, dtype)?;
                self.weak(val, weak.passing())
            }
        }))
    }

    /// `.item()`.
    pub(super) fn python_scalar(&mut self, args: &Args) -> Checked<Value> {
        let one = self.only_element(&args[0])?;
        match self.type_of(&one)?.dtype {
            dtype if dtype.is_float() => self.python_number(&one, DType::F64),
            DType::C64 | DType::C128 => self.call(Function::Complex, &[&one]),
            DType::Bool | DType::U64 => Ok(one),
            _ => self.python_number(&one, DType::I64),
        }
    }

    /// An argument of a function of `math`, which makes it a float. An array of floats, which Python would refuse, is
    /// left as it is.
    pub(super) fn math_operand(&mut self, value: &Value) -> Checked<Value> {
        let is_floats = !self.is_scalar(value) && self.type_of(value)?.dtype.is_float();
        if is_floats { Ok(value.clone()) } else { self.python_number(value, DType::F64) }
    }

    /// `math.floor` and its kin, which give an integer.
    pub(super) fn math_whole(&mut self, args: &Args, rounding: Function) -> Checked<Value> {
        let is_whole = matches!(args[0], Value::Weak(Weak::Int { .. }));
        let whole = if is_whole { args[0].clone() } else { self.call(rounding, &[&args[0]])? };
        if self.is_scalar(&whole) { self.python_number(&whole, DType::I64) } else { Ok(whole) }
    }

    pub(super) fn math_log(&mut self, args: &Args) -> Checked<Value> {
        let x = self.math_operand(&args[0])?;
        let Some(base) = args.get("base") else { return Ok(formula!(self, Log(x))) };
        let base = self.math_operand(base)?;
        Ok(formula!(self, Divide(Log(x), Log(base))))
    }

    pub(super) fn math_remainder(&mut self, args: &Args) -> Checked<Value> {
        let operands = [self.math_operand(&args[0])?, self.math_operand(&args[1])?];
        self.map(args.name, Typing::Float, &operands.each_ref(), nearest_remainder)
    }

    pub(super) fn math_hypot(&mut self, args: &Args) -> Checked<Value> {
        let sides = args.rest().iter().map(|side| self.math_operand(side)).collect::<Checked<Vec<_>>>()?;
        let zero = self.constant(0.0);
        self.reduced_in_turn(Function::Hypot, zero, &sides)
    }

    pub(super) fn math_prod(&mut self, args: &Args) -> Checked<Value> {
        match args[0].listing() {
            Some(_) => self.reduced_in_turn(Function::Multiply, Value::int(1), &args[0].items()),
            None => self.call(Function::Prod, &[&args[0]]),
        }
    }

    /// Unlike NumPy's, it is symmetric, and takes the greater of its tolerances.
    pub(super) fn math_isclose(&mut self, args: &Args) -> Checked<Value> {
        let (a, b) = (self.math_operand(&args[0])?, self.math_operand(&args[1])?);
        let (relative, absolute) = (self.number_or(args, "rel_tol", 1e-9), self.number_or(args, "abs_tol", 0.0));
        let allowed = formula!(self, Maximum(Multiply(relative, Maximum(Abs(a), Abs(b))), absolute));
        let is_near = formula!(self, LessEqual(Abs(Subtract(a, b)), allowed));
        Ok(formula!(self, LogicalOr(Equal(a, b), LogicalAnd(is_near, LogicalAnd(IsFinite(a), IsFinite(b))))))
    }

    /// `np.errstate` and `np.seterr`. No operation warns or raises here, so only a demand to raise matters.
    pub(super) fn errstate(&mut self, args: &Args) -> Checked<Value> {
        for kind in ["all", "divide", "over", "under", "invalid"] {
            let hint = "a floating-point fault gives its NaN or infinity silently, so test the result with `isfinite`";
            args.option(kind, &["ignore", "warn", "print"]).map_err(|error| error.with_hint(hint))?;
        }
        Ok(Value::NONE)
    }
}

/// IEEE 754's remainder, `x - n * y` for the nearest whole `n` with ties to even, as fdlibm finds it. It is exact.
fn nearest_remainder(ir: &mut Ir, x: &[Val]) -> Val {
    let (size, unit) = (ir.abs(x[0]), ir.abs(x[1]));
    let two_units = ir.add(unit, unit);
    let none_taken = formulas::fmod(ir, &[size, two_units]);
    let one_taken = ir.sub(none_taken, unit);
    let two_taken = ir.sub(one_taken, unit);
    // A half goes down from an even `n`, and up from an odd one.
    let [twice_none, twice_one] = [none_taken, one_taken].map(|left| ir.add(left, left));
    let (takes_one, takes_two) = (ir.lt(unit, twice_none), ir.le(unit, twice_one));
    let some_taken = ir.select(takes_two, two_taken, one_taken);
    let left = ir.select(takes_one, some_taken, none_taken);
    let (is_negative, negated) = (formulas::signbit(ir, x), ir.neg(left));
    ir.select(is_negative, negated, left)
}
