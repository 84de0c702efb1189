//! The value of one node whose operands are ready, and the call of anything but a program's own function.

use super::args::{Args, Given};
use super::promotion::{Class, class};
use super::rules::formula;
use super::sequence::{Form, check_length};
use super::value::{Callable, Value};
use super::{Binder, custom, hints, names, types};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::tree::{Function, Kind, Literal, Node, NodeId};

impl<'a> Binder<'a> {
    pub(super) fn evaluate(&mut self, node: NodeId) -> Checked<Value> {
        let Node { kind, args } = &self.tree.nodes[node];
        let operand = |at: usize| self.values[args[at]].clone();
        let operands = || args.iter().map(|&arg| self.values[arg].clone());
        match kind {
            &Kind::Input(input) => self.input(input),
            &Kind::Literal(literal) => Ok(self.literal(literal)),
            Kind::String(text) => Ok(Value::String(text.clone())),
            Kind::Tuple | Kind::List => {
                let items = self.given(args)?.into_iter().map(|(_, item)| item);
                Ok(if *kind == Kind::List { self.list(items) } else { Value::tuple(items) })
            }
            Kind::Slice => Ok(Value::sequence(Form::Slice, operands())),
            &Kind::Call(function) => {
                if args.len() == 2
                    && let Some(value) = self.python_operator(function, &operand(0), &operand(1))?
                {
                    return Ok(value);
                }
                let given = self.given(args)?;
                self.call_with(function, given)
            }
            Kind::Reduce(definition) => {
                let args = Args::new("reduce", custom::PARAMETERS, self.given(args)?)?;
                self.custom(definition, &args)
            }
            Kind::Scan(definition) => {
                let args = Args::new("scan", custom::SCAN_PARAMETERS, self.given(args)?)?;
                self.custom_scan(definition, &args)
            }
            &Kind::Update(function) => {
                // What `x[k] += 1` updates is stored back, so it need not be a view.
                let is_stored_back = self.tree.nodes[args[0]].kind == Kind::Call(Function::Subscript);
                let (target, value) = (operand(0), operand(1));
                let target = if is_stored_back && self.stands_in(&target) { self.copy(&target)? } else { target };
                self.update(function, &target, &value)
            }
            Kind::Store => self.store(&operand(0), &operand(1), &operand(2)),
            Kind::Invalid(why) => Err(mistake!(Syntax, "{why}")),
            Kind::Module(path) => Ok(Value::Path(path.clone())),
            Kind::Attribute(name) => self.attribute(&operand(0), name),
            Kind::Method(name) => self.method(&operand(0), name),
            Kind::Invoke => self.invoke(args[0], &args[1..]),
            &Kind::Variable(variable) => self.variable(variable),
            &Kind::Callee(variable) => self.callee(variable),
            &Kind::Assign(variable) => {
                self.frames.assign(variable, operand(0));
                Ok(Value::NONE)
            }
            &Kind::Define(procedure) => Ok(self.define(procedure, operands().collect())),
            Kind::ImportAll(module) => self.import_all(module),
            _ => Ok(operands().next_back().unwrap_or(Value::NONE)),
        }
    }

    /// The values of these operands with their keywords, and with the items of each that is starred.
    pub(super) fn given(&mut self, operands: &[NodeId]) -> Checked<Vec<Given<'a>>> {
        let mut given = Vec::with_capacity(operands.len());
        for &operand in operands {
            let value = self.values[operand].clone();
            match &self.tree.nodes[operand].kind {
                Kind::Keyword(name) => given.push((Some(&**name), value)),
                Kind::Starred => given.extend(self.iterate(&value)?.into_iter().map(|item| (None, item))),
                _ => given.push((None, value)),
            }
        }
        check_length(given.len() as u64).map(|()| given)
    }

    fn invoke(&mut self, callee: NodeId, operands: &[NodeId]) -> Checked<Value> {
        let mut given = self.given(operands)?;
        if let Node { kind: Kind::Method(_), args } = &self.tree.nodes[callee]
            && names::takes_receiver(&self.values[args[0]])
        {
            given.insert(0, (None, self.values[args[0]].clone()));
        }
        match self.values[callee].clone() {
            Value::Callable(Callable::Table(function)) => {
                // Python's `max` and its kin take none of NumPy's keywords.
                let has_keywords = given.iter().any(|(keyword, _)| keyword.is_some());
                let is_bare = Function::within(&["builtins."], function.name()) == Some(function);
                let namesake = Function::named(function.name()).filter(|_| has_keywords && is_bare);
                self.call_with(namesake.unwrap_or(function), given)
            }
            Value::Callable(Callable::Math(function)) => {
                for (_, value) in given.iter_mut().filter(|(keyword, _)| keyword.is_none()) {
                    *value = self.math_operand(value)?;
                }
                self.call_with(function, given)
            }
            Value::Literal(Literal::DType(dtype)) => match &given[..] {
                [(None, value)] => self.call(Function::Astype, &[value, &Value::dtype(dtype)]),
                _ => Err(mistake!(Type, "`{dtype}` takes one argument")),
            },
            Value::Path(path) => Err(hints::unknown_member(&path)),
            other => Err(mistake!(Type, "{} cannot be called", other.describe()).with_hint("a product needs `*`")),
        }
    }

    /// A call with keywords. It adds to the table's those that NumPy's functions share: `out`, and a ufunc's `dtype`
    /// and `where`.
    pub(super) fn call_with(&mut self, function: Function, mut given: Vec<Given<'_>>) -> Checked<Value> {
        let function = if function == Function::Where && given.len() == 1 { Function::Nonzero } else { function };
        let is_ufunc = self.is_ufunc(function);
        // A ufunc also takes `out` after its operands.
        if let Some((keyword @ None, _)) = given.get_mut(function.parameters().positional).filter(|_| is_ufunc) {
            *keyword = Some("out");
        }
        let mut take = |name: &str| {
            let at = given.iter().position(|(keyword, _)| *keyword == Some(name))?;
            Some(given.remove(at).1).filter(|value| !value.is_none())
        };
        let (out, mask) = (take("out"), is_ufunc.then(|| take("where")).flatten());
        if let Some(dtype) = is_ufunc.then(|| take("dtype")).flatten() {
            for (_, value) in given.iter_mut().filter(|(keyword, _)| keyword.is_none()) {
                let (own, dtype) = (self.type_of(value)?.dtype, types::required(&dtype)?);
                if class(own) > class(dtype).max(Class::Signed) || (dtype == DType::Bool && own != dtype) {
                    return Err(mistake!(Type, "`{}` cannot compute {own} in {dtype}", function.name()));
                }
                *value = self.as_type(value, Some(dtype))?;
            }
        }
        // An exponent that is left out is no fault.
        if let (Function::Power, Some(mask), Some((None, exponent))) = (function, &mask, given.get_mut(1))
            && exponent.nature().is_some()
        {
            *exponent = formula!(self, Where(mask, exponent, false));
        }
        let mut result = self.apply(function, &Args::new(function.symbol(), function.parameters(), given)?)?;
        if let Some(mask) = mask {
            result = formula!(self, Where(mask, result, (out.clone().unwrap_or_else(|| self.constant(false)))));
        }
        match out {
            Some(out) => self.overwrite(&out, &result, &format!("`{}`", function.name())).map(|()| out),
            None => Ok(result),
        }
    }
}
