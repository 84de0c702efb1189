//! The methods of NumPy's functions of two operands, such as `add.reduce`. Each is given the function first.

use super::Binder;
use super::args::Args;
use super::promotion::{Typing, is_integer};
use super::value::{Callable, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::ir::Op;
use crate::layout::Index;
use crate::tree::Function;

/// The function whose method is called.
pub fn ufunc(args: &Args) -> Checked<Function> {
    match args[0] {
        Value::Callable(Callable::Table(function)) if function.parameters().names.len() == 2 => Ok(function),
        _ => Err(mistake!(Type, "`{}` is a method of the functions of two operands, such as `add`", args.name)),
    }
}

impl Binder<'_> {
    pub(super) fn ufunc_outer(&mut self, args: &Args) -> Checked<Value> {
        let (a, b) = (self.as_type(&args[1], None)?, self.as_type(&args[2], None)?);
        let items = [vec![Index::Ellipsis], vec![Index::NewAxis; self.rank(&b)?]].concat();
        let rows = self.sliced(&a, &items)?;
        self.call(ufunc(args)?, &[&rows, &b])
    }

    pub(super) fn ufunc_reduce(&mut self, args: &Args) -> Checked<Value> {
        let (function, dtype) = (ufunc(args)?, args.dtype()?);
        let mut array = self.as_type(&args[1], dtype)?;
        let reduction = match function {
            Function::Add => Function::Sum,
            Function::Multiply => Function::Prod,
            Function::Maximum => Function::Max,
            Function::Minimum => Function::Min,
            Function::Fmax => Function::NanMax,
            Function::Fmin => Function::NanMin,
            Function::LogicalAnd | Function::BitwiseAnd => Function::All,
            Function::LogicalOr | Function::BitwiseOr => Function::Any,
            Function::LogicalXor | Function::BitwiseXor => Function::CountNonzero,
            Function::Logaddexp => Function::Logsumexp,
            Function::Hypot => Function::VectorNorm,
            _ => return Err(mistake!(Name, "the function `{}.reduce` is not supported", function.name())),
        };
        if matches!(function, Function::Logaddexp | Function::Hypot) {
            array = self.map(args.name, Typing::Float, &[&array], |_, x| x[0])?;
        }
        let axis = args.given("axis").cloned().unwrap_or(Value::int(0));
        let mut given = vec![(None, array.clone()), (Some("axis"), axis)];
        given.extend(args.passed_on(&["keepdims", "where", "by", "size"]));
        let takes = |name| reduction.parameters().names.contains(name);
        given.extend(
            ["dtype", "initial"].iter().filter(|name| takes(name)).map(|&name| (Some(name), args.or_none(name))),
        );
        let result = match (function, self.own_type(&array)?) {
            (Function::BitwiseAnd | Function::BitwiseOr | Function::BitwiseXor, own) if own != DType::Bool => {
                if !is_integer(own) {
                    return Err(mistake!(Type, "`{}` does not take {own}", function.name()));
                }
                let op = match function {
                    Function::BitwiseAnd => Op::And,
                    Function::BitwiseOr => Op::Or,
                    _ => Op::Xor,
                };
                self.reduce(&Args::new(args.name, reduction.parameters(), given)?, false, |it, over| {
                    let bits = it.repeat(&over.space, op, over.val);
                    Ok((it.narrow(bits, own), own))
                })?
            }
            (Function::LogicalXor | Function::BitwiseXor, _) => {
                let count = self.call_with(reduction, given)?;
                let parity = self.call(Function::BitwiseAnd, &[&count, &Value::int(1)])?;
                self.cast(&parity, DType::Bool)?
            }
            // An infinity wins over NaN, as it does not in a norm.
            (Function::Hypot, _) => {
                let norm = self.call_with(reduction, given.clone())?;
                given[0].1 = self.call(Function::IsInf, &[&array])?;
                let (has_infinity, infinity) = (self.call_with(Function::Any, given)?, self.constant(f64::INFINITY));
                self.call(Function::Where, &[&has_infinity, &infinity, &norm])?
            }
            _ => self.call_with(reduction, given)?,
        };
        match args.get("initial").filter(|_| !takes(&"initial")) {
            Some(initial) => {
                self.cast(initial, self.own_type(&result)?).and_then(|it| self.call(function, &[&it, &result]))
            }
            None => Ok(result),
        }
    }

    /// A reduction of a list of known integers or bools, such as `prod(x.shape[1:])`. It is done in turn, so that the
    /// result is known too, and can be an extent.
    pub(super) fn known_reduction(&mut self, function: Function, args: &Args) -> Checked<Option<Value>> {
        let Some(items) = args.all().next().filter(|list| list.listing().is_some()) else {
            return Ok(None);
        };
        let (op, start) = match function {
            Function::Sum => (Function::Add, Some(0)),
            Function::Prod => (Function::Multiply, Some(1)),
            Function::Min => (Function::Minimum, None),
            Function::Max => (Function::Maximum, None),
            Function::Any => (Function::LogicalOr, Some(0)),
            Function::All => (Function::LogicalAnd, Some(1)),
            _ => return Ok(None),
        };
        let (own, items) = (self.own_type(items)?, items.items());
        let is_plain = matches!(own, DType::Bool | DType::I64) || items.is_empty();
        if args.all().count() > 1 || !is_plain || items.iter().any(|item| self.known(item).is_none()) {
            return Ok(None);
        }
        let Some(start) = start.map(Value::int).or(items.first().cloned()) else { return Ok(None) };
        let dtype = match function {
            Function::Any | Function::All => DType::Bool,
            Function::Sum | Function::Prod if own == DType::Bool => DType::I64,
            _ => own,
        };
        let start = self.cast(&start, dtype)?;
        self.reduced_in_turn(op, start, &items).map(Some)
    }
}
