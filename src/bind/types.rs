//! Types as values: their names, their limits, and what a program can ask about them.

use super::Binder;
use super::args::Args;
use super::promotion::{Class, Type, class, common, is_integer, range};
use super::sequence::Form;
use super::value::{Callable, Nature, Value};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::tree::{Function, Literal};

pub fn named(name: &str) -> Option<DType> {
    DType::ALL.into_iter().find(|dtype| dtype.name() == name || (name == "bool_" && *dtype == DType::Bool))
}

/// By NumPy's names after the types of C, on a 64-bit machine.
pub fn c_named(name: &str) -> Option<DType> {
    Some(match name {
        "byte" => DType::I8,
        "ubyte" => DType::U8,
        "short" => DType::I16,
        "ushort" => DType::U16,
        "intc" => DType::I32,
        "uintc" => DType::U32,
        "int_" | "intp" | "longlong" => DType::I64,
        "uint" | "uintp" | "ulonglong" => DType::U64,
        "half" => DType::F16,
        "single" => DType::F32,
        "double" => DType::F64,
        "csingle" => DType::C64,
        "cdouble" => DType::C128,
        _ => return None,
    })
}

/// NumPy's `dtype.kind`.
fn kind(dtype: DType) -> &'static str {
    match class(dtype) {
        Class::Bool => "b",
        Class::Unsigned => "u",
        Class::Signed => "i",
        Class::Float => "f",
        Class::Complex => "c",
    }
}

/// The type that a value stands for: `float32`, `float`, `'float32'` or `'f4'`.
pub fn denoted(value: &Value) -> Option<DType> {
    let python = |function| match function {
        Function::Float => Some(DType::F64),
        Function::Int => Some(DType::I64),
        Function::Complex => Some(DType::C128),
        _ => None,
    };
    match value {
        &Value::Literal(Literal::DType(dtype)) => Some(dtype),
        &Value::Callable(Callable::Table(function)) => python(function),
        Value::String(text) => {
            let code = match text.strip_prefix(['<', '=', '|']).unwrap_or(text) {
                "?" => "b1",
                "f" => "f4",
                "d" => "f8",
                "i" => "i4",
                code => code,
            };
            let is_coded = |&dtype: &DType| dtype != DType::BF16 && code == format!("{}{}", kind(dtype), dtype.size());
            let by_name = named(text).or(c_named(text)).or(Function::named(text).and_then(python));
            by_name.or_else(|| DType::ALL.into_iter().find(is_coded))
        }
        _ => None,
    }
}

pub fn required(value: &Value) -> Checked<DType> {
    denoted(value).ok_or_else(|| match value {
        Value::String(text) => mistake!(Type, "'{text}' is not the name of a type, such as 'float32'"),
        _ => mistake!(Type, "expected a type such as `float32`, but found {}", value.describe()),
    })
}

pub fn attribute(dtype: DType, name: &str) -> Checked<Value> {
    match name {
        "type" => Ok(Value::dtype(dtype)),
        "kind" => Ok(Value::String(kind(dtype).into())),
        "name" => Ok(Value::String(dtype.name().into())),
        "itemsize" => Ok(Value::int(dtype.size() as i128)),
        _ => Err(mistake!(Name, "the attribute `{name}` of a type is not supported")),
    }
}

/// Whether `dtype` is, or is among, the types that `group` names, as `np.floating` does.
fn belongs(dtype: DType, group: &Value) -> Checked<bool> {
    let kinds = match group {
        Value::Path(path) => match path.strip_prefix("numpy.") {
            Some("signedinteger") => "i",
            Some("unsignedinteger") => "u",
            Some("integer") => "iu",
            Some("floating") => "f",
            Some("complexfloating") => "c",
            Some("inexact") => "fc",
            Some("number") => "iufc",
            Some("generic") => "biufc",
            _ => return Err(mistake!(Name, "`{path}` is not supported")),
        },
        _ => return Ok(required(group)? == dtype),
    };
    Ok(kinds.contains(kind(dtype)))
}

impl Binder<'_> {
    /// A type, or that of an array.
    fn type_given(&self, value: &Value) -> Checked<Type> {
        match value {
            Value::String(_) | Value::Callable(_) | Value::Literal(Literal::DType(_)) => {
                required(value).map(|dtype| Type { dtype, weak: false })
            }
            _ => self.type_of(value),
        }
    }

    pub(super) fn result_type(&mut self, args: &Args) -> Checked<Value> {
        let types =
            [args[0].clone()].iter().chain(&args.rest()).map(|it| self.type_given(it)).collect::<Checked<Vec<_>>>();
        Ok(Value::dtype(common(&types?)))
    }

    pub(super) fn issubdtype(&mut self, args: &Args) -> Checked<Value> {
        belongs(required(&args[0])?, &args[1]).map(|holds| self.constant(holds))
    }

    pub(super) fn isscalar(&mut self, args: &Args) -> Checked<Value> {
        Ok(self.constant(args[0].is_numeric() && args[0].nature() != Some(Nature::Array)))
    }

    pub(super) fn isinstance(&mut self, args: &Args) -> Checked<Value> {
        let (value, mut holds) = (&args[0], false);
        let is_array = value.nature() == Some(Nature::Array);
        let scalar = self.type_of(value).ok().filter(|_| value.is_numeric() && !is_array);
        let python = scalar.filter(|ty| ty.weak).map(|ty| ty.dtype);
        for group in args[1].items() {
            holds |= match &group {
                Value::Path(path) if &**path == "numpy.ndarray" => is_array,
                Value::Path(path) if &**path == "builtins.str" => matches!(value, Value::String(_)),
                Value::Callable(Callable::Table(Function::Tuple)) => value.form() == Some(Form::Tuple),
                Value::Callable(Callable::Table(Function::List)) => matches!(value.form(), Some(Form::List { .. })),
                Value::Callable(Callable::Table(Function::Slice)) => value.form() == Some(Form::Slice),
                Value::Callable(Callable::Table(Function::Int)) => matches!(python, Some(DType::Bool | DType::I64)),
                // NumPy's float64 is a Python float too.
                Value::Callable(_) => scalar.is_some_and(|ty| Some(ty.dtype) == denoted(&group)),
                Value::Literal(Literal::DType(DType::Bool)) => scalar.is_some_and(|ty| ty.dtype == DType::Bool),
                _ => {
                    let dtype = scalar.map_or(DType::Bool, |ty| ty.dtype);
                    belongs(dtype, &group)? && scalar.is_some_and(|ty| !ty.weak)
                }
            };
        }
        Ok(self.constant(holds))
    }

    /// `finfo` and `iinfo`, which take the types that `fits` holds for.
    pub(super) fn limits(&mut self, args: &Args, fits: fn(DType) -> bool) -> Checked<Value> {
        let dtype = self.type_given(&args[0])?.dtype;
        if fits(dtype) {
            Ok(Value::Limits(dtype.part()))
        } else {
            Err(mistake!(Type, "`{}` does not take {dtype}", args.name))
        }
    }

    /// An attribute of `finfo` or `iinfo`.
    pub(super) fn limit(&mut self, dtype: DType, name: &str) -> Checked<Value> {
        let unknown = || mistake!(Name, "the limits of {dtype} have no attribute `{name}`");
        let whole = |number: i32| Ok(Value::int(number.into()));
        // The bits of the fraction, and the least power of two that overflows.
        let (fraction, overflow) = match (name, dtype) {
            ("dtype", _) => return Ok(Value::dtype(dtype)),
            ("bits", _) => return whole(8 * dtype.size() as i32),
            ("min", _) if is_integer(dtype) => return Ok(Value::int(*range(dtype).start())),
            ("max", _) if is_integer(dtype) => return Ok(Value::int(*range(dtype).end())),
            (_, DType::F16) => (10, 16),
            (_, DType::BF16) => (7, 128),
            (_, DType::F32) => (23, 128),
            (_, DType::F64) => (52, 1024),
            _ => return Err(unknown()),
        };
        let (eps, tiny) = (libm::scalbn(1.0, -fraction), libm::scalbn(1.0, 2 - overflow));
        let (max, digits) = (libm::scalbn(2.0 - eps, overflow - 1), -eps.log10() as i32);
        let number = self.constant(match name {
            "eps" => eps,
            "epsneg" => eps / 2.0,
            "tiny" | "smallest_normal" => tiny,
            "smallest_subnormal" => tiny * eps,
            "max" => max,
            "min" => -max,
            "resolution" => 1.0 / 10f64.powi(digits),
            "precision" => return whole(digits),
            "nmant" => return whole(fraction),
            "maxexp" => return whole(overflow),
            "minexp" => return whole(2 - overflow),
            _ => return Err(unknown()),
        });
        // Under the float32 setting, only data may make a float64.
        if self.settled(dtype, []) == dtype { self.cast(&number, dtype) } else { Ok(number) }
    }
}
