//! What a trace assumes of its arguments and of what its function closes over. Checking that finds the inputs too.
//!
//! The tracer notes each value that it reads, by the way to it from an earlier one. A call goes the same ways again.

use fusefold::{DType, Number};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::arrays::{self, Array, Shape, dtype_named};
use crate::job::{Input, Inputs, Origin, Value};

enum Way {
    Held(Py<PyAny>),
    Item(usize, Py<PyAny>),
    Attribute(usize, Py<PyAny>),
    /// The call's positional arguments, or its keywords.
    Arguments,
    Keywords,
}

enum Expected {
    Same(Py<PyAny>),
    /// A value of the same type that is equal.
    Equal(Py<PyAny>),
    /// The same object as an earlier value.
    Alias(usize),
    Type(Py<PyType>),
    Length(Py<PyType>, usize),
    Keys(Py<PyType>, Py<PyTuple>),
    Float(Py<PyType>, String),
    Array(String, Origin, DType, Shape),
}

pub struct Read(Way, Expected);

/// Whether a trace for the plain value `old` will do for `new`.
fn is_equal(old: &Bound<'_, PyAny>, new: &Bound<'_, PyAny>) -> PyResult<bool> {
    if old.is(new) || !new.is_exact_instance(&old.get_type()) {
        return Ok(old.is(new));
    }
    match (old.cast::<PyFloat>(), new.cast::<PyFloat>()) {
        (Ok(old), Ok(new)) => Ok(old.value().to_bits() == new.value().to_bits()),
        _ => old.eq(new),
    }
}

impl Read {
    pub fn parse(way: &Bound<'_, PyTuple>, expected: &Bound<'_, PyTuple>) -> PyResult<Read> {
        let (first, second) = (|of: &Bound<'_, PyTuple>| of.get_item(1).map(Bound::unbind), || way.get_item(2));
        let from = || way.get_item(1)?.extract::<usize>();
        let unknown = |tag: &str| PyValueError::new_err(format!("no guard is called {tag}"));
        let way = match &*way.get_item(0)?.extract::<String>()? {
            "held" => Way::Held(first(way)?),
            "arguments" => Way::Arguments,
            "keywords" => Way::Keywords,
            "item" => Way::Item(from()?, second()?.unbind()),
            "attribute" => Way::Attribute(from()?, second()?.unbind()),
            tag => return Err(unknown(tag)),
        };
        let rest = expected.get_slice(1, usize::MAX);
        let expected = match &*expected.get_item(0)?.extract::<String>()? {
            "same" => Expected::Same(first(expected)?),
            "equal" => Expected::Equal(first(expected)?),
            "alias" => rest.extract().map(|(at,)| Expected::Alias(at))?,
            "type" => rest.extract().map(|(class,)| Expected::Type(class))?,
            "length" => rest.extract().map(|(class, length)| Expected::Length(class, length))?,
            "keys" => rest.extract().map(|(class, keys)| Expected::Keys(class, keys))?,
            "float" => rest.extract().map(|(class, name)| Expected::Float(class, name))?,
            "array" => {
                let (name, origin, dtype, shape): (_, String, String, Vec<usize>) = rest.extract()?;
                Expected::Array(name, Origin::named(&origin), dtype_named(&dtype)?, shape.into())
            }
            tag => return Err(unknown(tag)),
        };
        Ok(Read(way, expected))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        if let Way::Held(object) | Way::Item(_, object) | Way::Attribute(_, object) = &self.0 {
            visit.call(object)?;
        }
        match &self.1 {
            Expected::Same(object) | Expected::Equal(object) => visit.call(object),
            Expected::Type(class) | Expected::Length(class, _) | Expected::Float(class, _) => visit.call(class),
            Expected::Keys(class, keys) => visit.call(class).and_then(|()| visit.call(keys)),
            Expected::Alias(_) | Expected::Array(..) => Ok(()),
        }
    }
}

/// One call, against which any number of traces are checked.
pub struct Arguments<'a, 'py> {
    pub positional: &'a Bound<'py, PyTuple>,
    pub keywords: Option<&'a Bound<'py, PyDict>>,
    /// The arrays that traces which did not fit have looked at, as looking can be slow.
    seen: Vec<Array<'py>>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub fn new(positional: &'a Bound<'py, PyTuple>, keywords: Option<&'a Bound<'py, PyDict>>) -> Self {
        Arguments { positional, keywords: keywords.filter(|keywords| !keywords.is_empty()), seen: Vec::new() }
    }

    /// Whether all of `reads` find what they expect. If so, the arrays and floats that they find are in `inputs`.
    pub fn fit<'t>(&mut self, reads: &'t [Read], inputs: &mut Inputs<'t, 'py>) -> PyResult<bool> {
        let py = self.positional.py();
        let mut values = SmallVec::<[Bound<'py, PyAny>; 16]>::new();
        for Read(way, expected) in reads {
            let value = match way {
                Way::Held(object) => Ok(object.bind(py).clone()),
                Way::Item(from, key) => values[*from].get_item(key),
                Way::Attribute(from, name) => values[*from].getattr(name.bind(py).cast()?),
                Way::Arguments => Ok(self.positional.clone().into_any()),
                Way::Keywords => Ok(self.keywords.map_or_else(|| py.None().into_bound(py), |it| it.clone().into_any())),
            };
            // What is no longer there is reported by tracing again.
            match value {
                Ok(value) if self.holds(expected, &value, &values, inputs)? => values.push(value),
                _ => {
                    self.seen.extend(inputs.drain(..).filter_map(|input| input.into_array()));
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn holds<'t>(
        &mut self,
        expected: &'t Expected,
        value: &Bound<'py, PyAny>,
        earlier: &[Bound<'py, PyAny>],
        inputs: &mut Inputs<'t, 'py>,
    ) -> PyResult<bool> {
        let py = value.py();
        let is_a = |class: &Py<PyType>| value.is_exact_instance(class.bind(py));
        Ok(match expected {
            Expected::Same(object) => value.is(object),
            Expected::Equal(object) => is_equal(object.bind(py), value)?,
            Expected::Alias(at) => value.is(&earlier[*at]),
            Expected::Type(class) => is_a(class),
            Expected::Length(class, length) => is_a(class) && value.len()? == *length,
            Expected::Keys(class, keys) => {
                let keys = keys.bind(py);
                let same = |all: bool, (key, own): (PyResult<_>, _)| PyResult::Ok(all && is_equal(&own, &key?)?);
                is_a(class) && value.len()? == keys.len() && value.try_iter()?.zip(keys).try_fold(true, same)?
            }
            Expected::Float(class, name) => {
                let number = is_a(class).then(|| value.extract()).transpose()?;
                let input =
                    |number| Input { name, origin: Origin::Argument, value: Value::Number(Number::Float(number)) };
                number.map(|number| inputs.push(input(number))).is_some()
            }
            Expected::Array(name, origin, dtype, shape) => {
                let fits = |array: &Array<'_>| array.dtype == *dtype && array.shape == *shape;
                let array = match self.seen.iter().position(|seen| seen.object.is(value)) {
                    Some(at) if !fits(&self.seen[at]) => return Ok(false),
                    Some(at) => self.seen.swap_remove(at),
                    None => match arrays::recognise(value)? {
                        Some(array) => array,
                        None => return Ok(false),
                    },
                };
                let holds = fits(&array);
                inputs.push(Input { name, origin: origin.clone(), value: Value::Array(array) });
                holds
            }
        })
    }
}
