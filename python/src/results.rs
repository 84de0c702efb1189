//! A call's outputs, put together as its function returned them.

use std::sync::Arc;

use fusefold::OutputSpec;
use pyo3::prelude::*;
use pyo3::types::{PyInt, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::package::{self, Import};

pub type Values<'py> = SmallVec<[Bound<'py, PyAny>; 6]>;

/// A call's outputs, as Python's objects.
pub struct Delivered<'py> {
    pub values: Values<'py>,
    pub specs: Arc<[OutputSpec]>,
}

pub enum Template {
    Output(usize),
    Constant(Py<PyAny>),
    /// A tuple of these, or what the function makes of that. They nest as deep as the package's own recursion went.
    Items(Option<Py<PyAny>>, Vec<Template>),
}

impl Template {
    /// From an output's number, `(constant,)` or `(function, items)`.
    pub fn parse(template: &Bound<'_, PyAny>) -> PyResult<Template> {
        if template.is_instance_of::<PyInt>() {
            return template.extract().map(Template::Output);
        }
        if template.len()? == 1 {
            return Ok(Template::Constant(template.get_item(0)?.unbind()));
        }
        let (function, items): (_, Vec<Bound<'_, PyAny>>) = template.extract()?;
        Ok(Template::Items(function, items.iter().map(Template::parse).collect::<PyResult<_>>()?))
    }

    pub fn build<'py>(&self, py: Python<'py>, outputs: &[Bound<'py, PyAny>]) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Template::Output(at) => Ok(outputs[*at].clone()),
            Template::Constant(value) => Ok(value.bind(py).clone()),
            Template::Items(function, items) => {
                let items = items.iter().map(|item| item.build(py, outputs)).collect::<PyResult<SmallVec<[_; 6]>>>()?;
                let items = PyTuple::new(py, items)?.into_any();
                function.as_ref().map_or(Ok(items.clone()), |function| function.bind(py).call1((items,)))
            }
        }
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        match self {
            Template::Output(_) => Ok(()),
            Template::Constant(value) => visit.call(value),
            Template::Items(function, items) => {
                visit.call(function)?;
                items.iter().try_for_each(|item| item.traverse(visit))
            }
        }
    }
}

/// A text's one output, or else a named tuple of them.
pub fn named<'py>(py: Python<'py>, Delivered { values, specs }: Delivered<'py>) -> PyResult<Bound<'py, PyAny>> {
    static MAKER: Import = Import::new("fusefold._results", "named_tuple_maker");
    if let [only] = &values[..] {
        return Ok(only.clone());
    }
    let names = PyTuple::new(py, specs.iter().map(|spec| &spec.name))?;
    package::call(MAKER.get(py)?, (names,))?.call1((PyTuple::new(py, values)?,))
}
