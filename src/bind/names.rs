//! What a name stands for: bare, in a module, or after the dot of a value. The table lists the prefixes.

use std::f64::consts;
use std::sync::Arc;

use super::sequence::Form;
use super::value::{Callable, Value};
use super::{Binder, hints, types};
use crate::diagnostic::{Checked, mistake};
use crate::tree::{Function, Literal, MODULES, VariableId};

/// The modules in which every plain name is found. Any other has only what the table lists under it, as its functions
/// may mean something else: `scipy.stats.norm`, `numpy.ma.sum`, `cmath.sqrt`.
pub const OPEN_MODULES: [&str; 5] = ["numpy", "numpy.linalg", "scipy", "scipy.special", "math"];

const MATH_EXPORTS: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh degrees e erf erfc \
    exp exp2 expm1 fabs floor fmod gamma hypot isclose isfinite isinf isnan lgamma log log10 log1p log2 pow prod \
    radians remainder sin sinh sqrt tan tanh tau trunc";

/// Longer than any name in a library, and short enough to be copied at each dot.
const MAX_PATH_BYTES: usize = 256;

fn table(function: Function) -> Value {
    Value::Callable(Callable::Table(function))
}

/// The value that a bare name has where no input or variable hides it.
fn constant(name: &str) -> Option<Literal> {
    Some(match name {
        "pi" => Literal::Number(consts::PI.into()),
        "inf" => Literal::Number(f64::INFINITY.into()),
        "nan" => Literal::Number(f64::NAN.into()),
        "newaxis" => Literal::None,
        _ => Literal::DType(types::named(name)?),
    })
}

/// The same for a name in an open module, which adds those that are likely names of inputs.
fn module_constant(name: &str) -> Option<Literal> {
    match name {
        "e" => Some(Literal::Number(consts::E.into())),
        "tau" => Some(Literal::Number(consts::TAU.into())),
        "euler_gamma" => Some(Literal::Number(consts::EULER_GAMMA.into())),
        _ => constant(name).or_else(|| types::c_named(name).map(Literal::DType)),
    }
}

fn module(name: &str) -> Option<Value> {
    let unlisted = [("linalg", "numpy.linalg"), ("special", "scipy.special")];
    MODULES.iter().chain(&unlisted).find(|module| module.0 == name).map(|module| Value::Path(module.1.into()))
}

impl Binder<'_> {
    /// `module.name`, if it has a value here.
    fn member(&mut self, module: &str, name: &str) -> Option<Value> {
        match (Function::named(&format!("{module}.{name}")), Function::named(name)) {
            (Some(function), _) => Some(table(function)),
            _ if !OPEN_MODULES.contains(&module) => None,
            (_, Some(function)) if module == "math" => Some(Value::Callable(Callable::Math(function))),
            (_, Some(function)) => Some(table(function)),
            _ => module_constant(name).map(|literal| self.literal(literal)),
        }
    }

    /// What `from module import *` gives `name`. Though every plain name is found in an open module, it must not take
    /// `max` or `where` from `math`.
    fn exported(&mut self, module: &str, name: &str) -> Option<Value> {
        let is_exported = match module {
            "math" => MATH_EXPORTS.split(' ').any(|export| export == name),
            _ => module == "numpy" || Function::named(&format!("{module}.{name}")).is_some(),
        };
        self.member(module, name).filter(|_| is_exported)
    }

    /// What the last such import to have `name` gives it.
    fn starred(&mut self, name: &str) -> Option<Value> {
        self.frames.starred.clone().iter().rev().find_map(|module| self.exported(module, name))
    }

    pub(super) fn import_all(&mut self, module: &Arc<str>) -> Checked<Value> {
        if !OPEN_MODULES.contains(&&**module) {
            let error = mistake!(Name, "the names that `*` takes from `{module}` are not known, and may hide NumPy's");
            return Err(error.with_hint("import each by name"));
        }
        self.frames.starred.retain(|earlier| earlier != module);
        self.frames.starred.push(module.clone());
        // It replaces the functions that were imported or defined under its names.
        for (variable, about) in self.script().variables.iter().enumerate() {
            if let Some(Value::Callable(_)) = self.frames.assigned(variable).filter(|_| about.owner.is_none())
                && let Some(function) = self.exported(module, &about.name)
            {
                self.frames.assign(variable, function);
            }
        }
        self.spend(self.script().variables.len())?;
        Ok(Value::NONE)
    }

    /// The value of an input that was given none. Few functions have one, so that a missing `mean` or `size` shows.
    pub(super) fn built_in(&mut self, name: &str) -> Option<Value> {
        if matches!(name, "float" | "int" | "complex" | "tuple" | "list" | "slice") {
            return Function::within(&["builtins.", ""], name).map(table);
        }
        if name == "str" {
            return Some(Value::Path("builtins.str".into()));
        }
        let starred = self.starred(name).filter(|value| !matches!(value, Value::Callable(_)));
        starred.or_else(|| constant(name).map(|literal| self.literal(literal))).or_else(|| module(name))
    }

    /// A bare name that is called, or is that of a module.
    pub(super) fn callee(&mut self, variable: VariableId) -> Checked<Value> {
        let about = &self.script().variables[variable];
        let (name, held) = (&*about.name, self.frames.assigned(variable));
        let is_data = held.is_some() || about.input.is_some();
        if let Some(value @ (Value::Callable(_) | Value::Path(_) | Value::Literal(Literal::DType(_)))) = held {
            return Ok(value.clone());
        }
        let found = module(name).or_else(|| self.starred(name));
        let found = found.or_else(|| Function::within(&["builtins.", ""], name).map(table));
        found.or_else(|| types::named(name).map(Value::dtype)).ok_or_else(|| match is_data {
            true => mistake!(Type, "`{name}` is not a function").with_hint("a product needs `*`, and an index `[ ]`"),
            false => hints::unknown_function(name),
        })
    }

    pub(super) fn attribute(&mut self, object: &Value, name: &str) -> Checked<Value> {
        match object {
            Value::Path(path) if path.len() + name.len() > MAX_PATH_BYTES => {
                Err(mistake!(Limit, "a dotted name is at most {MAX_PATH_BYTES} bytes long"))
            }
            Value::Path(path) => Ok(self.member(path, name).unwrap_or(Value::Path(format!("{path}.{name}").into()))),
            &Value::Limits(dtype) => self.limit(dtype, name),
            &Value::Literal(Literal::DType(dtype)) => types::attribute(dtype, name),
            _ => self.call(Function::within(&["."], name).ok_or_else(|| hints::unknown_attribute(name))?, &[object]),
        }
    }

    /// What `object.name(...)` calls. See [`takes_receiver`].
    pub(super) fn method(&mut self, object: &Value, name: &str) -> Checked<Value> {
        if !takes_receiver(object) {
            return match self.attribute(object, name)? {
                Value::Path(path) => Err(hints::unknown_member(&path)),
                found => Ok(found),
            };
        }
        let unknown = |owner: &str| mistake!(Name, "the method `{name}` of {owner} is not supported");
        match object {
            Value::Callable(Callable::Table(ufunc)) => Function::within(&["ufunc."], name)
                .map(table)
                .ok_or_else(|| hints::unknown_function(&format!("{}.{name}", ufunc.name()))),
            _ if matches!(object.form(), Some(Form::List { .. })) => {
                Function::within(&["list."], name).map(table).ok_or_else(|| unknown("a list"))
            }
            _ if !object.is_numeric() => Err(unknown(&object.describe())),
            _ if let Some(hint) = hints::foreign_method(name, self.type_of(object)?.dtype) => {
                Err(mistake!(Name, "NumPy has no method `{name}`, and PyTorch's is not NumPy's function")
                    .with_hint(hint))
            }
            _ => (Function::within(&["ndarray.", ""], name).map(table))
                .or_else(|| types::named(name).map(Value::dtype))
                .ok_or_else(|| hints::unknown_function(name)),
        }
    }
}

/// Whether a method of `object` has it as its first argument.
pub fn takes_receiver(object: &Value) -> bool {
    !matches!(object, Value::Path(_) | Value::Literal(Literal::DType(_)))
}
