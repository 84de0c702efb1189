//! Python's numbers: exact integer arithmetic, and the way from a number on the host into a kernel.

use super::Binder;
use super::args::Args;
use super::promotion::{is_integer, range};
use super::value::{Array, Nature, Passing, Value, Weak};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::graph::Leaf;
use crate::ir::{ArrayOp, Op, Scalar, Ty, Val, eval};
use crate::tree::{Function, Number};

impl Binder<'_> {
    pub(super) fn number(&mut self, number: Number, passing: Passing) -> Weak {
        match number {
            Number::Bool(value) => Weak::Host { val: self.host.bool(value), passing },
            Number::Int(value) => Weak::Int { value, passing },
            Number::Float(value) => Weak::Host { val: self.host.float(Ty::F64, value), passing },
        }
    }

    pub(super) fn constant(&mut self, number: impl Into<Number>) -> Value {
        Value::Weak(self.number(number.into(), Passing::Constant))
    }

    /// An optional argument, or else this number.
    pub(super) fn number_or(&mut self, args: &Args, name: &str, default: f64) -> Value {
        args.get(name).cloned().unwrap_or_else(|| self.constant(default))
    }

    /// The number that this formula on the host gives.
    pub(super) fn weak(&self, val: Val, passing: Passing) -> Weak {
        match self.host.as_constant(val) {
            Some(known @ Scalar { ty: Ty::I64, .. }) => Weak::Int { value: known.to_int(), passing },
            _ => Weak::Host { val, passing },
        }
    }

    /// The value of a scalar's formula, if it reads no data and no float input. Each node is looked at once.
    pub(super) fn known_scalar(&mut self, root: Val) -> Option<Scalar> {
        let mut waiting = vec![root];
        while let Some(&val) = waiting.last() {
            let node = self.graph.ir.node(val);
            if self.constants.contains_key(&val) {
                waiting.pop();
                continue;
            }
            if let Some(&next) = node.args().iter().find(|arg| !self.constants.contains_key(arg)) {
                waiting.push(next);
                continue;
            }
            let known = match node.op {
                Op::Input(leaf) => match self.graph.leaves[leaf as usize] {
                    Leaf::Number(parameter) => self.host.as_constant(self.parameters[parameter]),
                    Leaf::Size(size) => Some(size),
                    Leaf::Read(..) => {
                        self.fixed_position(leaf as usize).map(|position| Scalar::int(node.ty, position.into()))
                    }
                },
                Op::Array(ArrayOp::Check(_)) => self.constants[&node.args()[1]]
                    .filter(|_| self.constants[&node.args()[0]] == Some(Scalar::bool(true))),
                Op::Array(_) => None,
                op => {
                    let operands: Option<Vec<Scalar>> = node.args().iter().map(|arg| self.constants[arg]).collect();
                    operands.map(|operands| eval(op, node.ty, &operands))
                }
            };
            self.constants.insert(val, known);
            waiting.pop();
        }
        self.constants[&root]
    }

    /// The type that a number has on its own.
    pub(super) fn weak_dtype(&self, weak: Weak) -> DType {
        match weak {
            Weak::Int { .. } => DType::I64,
            Weak::Host { val, .. } => self.host.ty(val).dtype(),
        }
    }

    /// The value of a number that is the same in every call with this signature.
    pub(super) fn known(&self, value: &Value) -> Option<f64> {
        match *value {
            Value::Weak(Weak::Int { value, .. }) => Some(value as f64),
            Value::Weak(Weak::Host { val, .. }) => self.host.as_constant(val).map(Scalar::to_float),
            Value::Array(Array { nature: Nature::Scalar(known), .. }) => known.map(Scalar::to_float),
            _ => None,
        }
    }

    /// A true-or-false argument.
    pub(super) fn flag(&self, args: &Args, name: &str) -> Checked<Option<bool>> {
        let flag = |value| self.known(value).ok_or_else(|| mistake!(Type, "`{name}` must be `True` or `False`"));
        args.get(name).map(|value| Ok(flag(value)? != 0.0)).transpose()
    }

    /// `weak` as a `dtype` on the host.
    pub(super) fn on_host(&mut self, weak: Weak, dtype: DType) -> Checked<Val> {
        match weak {
            Weak::Int { value, .. } if is_integer(dtype) && !range(dtype).contains(&value) => {
                let hint = "a number takes the type of the array it meets, so cast the array to a wider type first";
                Err(mistake!(Type, "the integer {value} does not fit {dtype}").with_hint(hint))
            }
            Weak::Int { value, .. } => Ok(self.host.int(Ty::of(dtype), value)),
            Weak::Host { val, .. } => Ok(self.host.cast(val, Ty::of(dtype))),
        }
    }

    /// `weak` as a `dtype` in kernels.
    pub(super) fn in_kernel(&mut self, weak: Weak, dtype: DType) -> Checked<Val> {
        let val = self.on_host(weak, dtype)?;
        let ty = Ty::of(dtype);
        self.uses_float64 |= ty == Ty::F64;
        let val = match self.host.as_constant(val) {
            Some(constant) if weak.passing() == Passing::Constant => self.graph.ir.constant(constant),
            _ => self.graph.leaf(Leaf::Number(self.parameters.insert_full(val).0), ty),
        };
        let fits = matches!(weak, Weak::Int { .. }) || dtype.is_float();
        Ok(if fits { val } else { self.narrow(val, dtype) })
    }

    /// The operators that could overflow 64 bits, where every operand is a Python integer.
    pub(super) fn integer_arithmetic(&self, function: Function, args: &Args) -> Checked<Option<Value>> {
        let integer = |value: &Value| match *value {
            Value::Weak(Weak::Int { value, passing }) => Some((value, passing)),
            _ => None,
        };
        let Some((values, passings)) = args.all().map(integer).collect::<Option<(Vec<_>, Vec<_>)>>() else {
            return Ok(None);
        };
        let power = |base: i128, exponent: i128| base.checked_pow(exponent.try_into().ok()?);
        let exact = match (function, &values[..]) {
            (Function::Negative, &[a]) => a.checked_neg(),
            (Function::Add, &[a, b]) => a.checked_add(b),
            (Function::Subtract, &[a, b]) => a.checked_sub(b),
            (Function::Multiply, &[a, b]) => a.checked_mul(b),
            (Function::Square, &[a]) => a.checked_mul(a),
            (Function::Power, &[a, b]) if b >= 0 => power(a, b),
            (Function::LeftShift, &[a, b]) if b >= 0 => power(2, b).and_then(|factor| a.checked_mul(factor)),
            (Function::FloorDivide | Function::Remainder, &[_, 0]) => {
                return Err(mistake!(Type, "an integer is divided by zero"));
            }
            _ => return Ok(None),
        };
        let too_large = || mistake!(Limit, "this integer does not fit 128 bits").with_hint("write it as a float");
        let passing = passings.into_iter().fold(Passing::Constant, Passing::max);
        Ok(Some(Value::Weak(Weak::Int { value: exact.ok_or_else(too_large)?, passing })))
    }
}
