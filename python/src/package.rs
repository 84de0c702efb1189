//! Calls from the extension into the package's Python.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{call::PyCallArgs, intern};

/// An attribute of a module, which is imported when it is first needed.
pub struct Import(&'static str, &'static str, PyOnceLock<Py<PyAny>>);

impl Import {
    pub const fn new(module: &'static str, name: &'static str) -> Import {
        Import(module, name, PyOnceLock::new())
    }

    pub fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyAny>> {
        self.2.import(py, self.0, self.1)
    }
}

/// Calls `function` out of sight of `torch.compile`, which would otherwise compile each Python frame under it.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    args: impl PyCallArgs<'py> + IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyResult<Bound<'py, PyAny>> {
    static MODULES: Import = Import::new("sys", "modules");
    static UNCOMPILED: Import = Import::new("fusefold._uncompiled", "call");
    let py = function.py();
    if MODULES.get(py)?.cast::<PyDict>()?.contains(intern!(py, "torch._dynamo"))? {
        UNCOMPILED.get(py)?.call1((function, args.into_pyobject(py)?))
    } else {
        function.call1(args)
    }
}

/// `value` as dictionaries and lists.
pub fn plain<'py>(py: Python<'py>, value: &impl serde::Serialize) -> PyResult<Bound<'py, PyAny>> {
    static LOADS: Import = Import::new("json", "loads");
    let text = serde_json::to_string(value).map_err(std::io::Error::from)?;
    call(LOADS.get(py)?, (text,))
}
