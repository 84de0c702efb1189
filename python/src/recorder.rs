//! The library's [`Trace`], for the package's tracer.

use std::sync::Mutex;

use fusefold::trace::{self, Changes, Outcome, Step, Trace};
use fusefold::{Error, Number, Program, Spec};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat};

use crate::arrays::{self, dtype_named};
use crate::device::lock;
use crate::errors::{self, Raise};
use crate::job::{Input, Inputs, Job, Origin, Prepared, Value};
use crate::settings::Settings;

struct Whole(Trace);

// SAFETY: a trace counts references without atomics, but only among its own parts, which all move with it.
unsafe impl Send for Whole {}

#[pyclass(frozen, module = "fusefold._core")]
pub struct Recorder {
    trace: Mutex<Whole>,
    float32: bool,
}

impl Recorder {
    pub fn program(&self, outputs: &[(String, usize)]) -> Program {
        lock(&self.trace).0.program(outputs.iter().map(|(name, step)| (&**name, *step)))
    }
}

#[pymethods]
impl Recorder {
    /// For a function, or for a formula of a reducer if `typed` is false.
    #[new]
    #[pyo3(signature = (*, typed, float32))]
    fn new(typed: bool, float32: bool) -> Recorder {
        let trace = match (typed, float32) {
            (false, _) => Trace::formula(),
            (true, false) => Trace::new(),
            (true, true) => Trace::float32(),
        };
        Recorder { trace: Mutex::new(Whole(trace)), float32 }
    }

    /// An array with this type and shape, or else a float.
    #[pyo3(signature = (name, array, *, constant))]
    fn input(&self, name: &str, array: Option<(String, Vec<usize>)>, constant: bool) -> PyResult<usize> {
        let spec = array.map(|(dtype, shape)| dtype_named(&dtype).map(|dtype| Spec::new(dtype, shape))).transpose()?;
        let mut trace = lock(&self.trace);
        trace.0.locate(&format!("the input `{name}`"));
        trace.0.input(name, spec.as_ref(), if constant { Changes::Never } else { Changes::EachCall }).raise()
    }

    /// Adds the step of this kind, written at `place`. It gives its number and its outcome.
    fn push<'py>(
        &self,
        kind: &str,
        detail: &Bound<'py, PyAny>,
        operands: Vec<usize>,
        place: &str,
    ) -> PyResult<(usize, Bound<'py, PyAny>)> {
        let text = detail.extract::<String>().unwrap_or_default();
        let step = match kind {
            "number" if detail.is_instance_of::<PyBool>() => Step::Number(Number::Bool(detail.extract()?)),
            "number" if detail.is_instance_of::<PyFloat>() => Step::Number(Number::Float(detail.extract()?)),
            "number" => Step::Number(Number::Int(detail.extract()?)),
            "dtype" => Step::DType(dtype_named(&text)?),
            "string" => Step::String(&text),
            "none" => Step::None,
            "ellipsis" => Step::Ellipsis,
            "tuple" => Step::Tuple,
            "list" => Step::List,
            "slice" => Step::Slice,
            "module" => Step::Module(&text),
            "attribute" => Step::Attribute(&text),
            "method" => Step::Method(&text),
            "keyword" => Step::Keyword(&text),
            "invoke" => Step::Invoke,
            "operator" => Step::Operator(&text),
            "update" => Step::Update(&text),
            "subscript" => Step::Subscript,
            "store" => Step::Store,
            "reduce" => Step::Reduce(&detail.cast::<Formulas>()?.get().0),
            "scan" => Step::Scan(&detail.cast::<Formulas>()?.get().0),
            _ => return Err(PyValueError::new_err(format!("no step is called {kind}"))),
        };
        let mut trace = lock(&self.trace);
        trace.0.locate(place);
        let pushed = trace.0.push(step, &operands);
        drop(trace);
        let (step, outcome) = pushed.map_err(|error| match &error {
            Error::Program(diagnostic) => {
                let hint = diagnostic.hint().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
                errors::with_message(&error, format!("{}\n --> {place}{hint}", diagnostic.message()))
            }
            _ => errors::with_message(&error, error.to_string()),
        })?;
        Ok((step, listed(detail.py(), outcome)?))
    }

    /// Whether no input but a constant reaches the value that `step` has now.
    fn is_fixed(&self, step: usize) -> bool {
        lock(&self.trace).0.is_fixed(step)
    }

    /// That value, computed from the constants.
    fn evaluate<'py>(&self, step: usize, constants: &Bound<'py, PyDict>) -> PyResult<Bound<'py, PyAny>> {
        let program = lock(&self.trace).0.fixed(step).ok_or_else(|| PyValueError::new_err("the value is not fixed"))?;
        let (program, names) = (Prepared::new(program), constants.keys().extract::<Vec<String>>()?);
        let mut inputs = Inputs::new();
        for (name, array) in names.iter().zip(constants.values()) {
            inputs.push(Input { name, origin: Origin::Found, value: Value::Array(arrays::converted(&array)?) });
        }
        let mut settings = Settings::default();
        settings.float32 = self.float32;
        Job::new(constants.py(), &program, &mut inputs, settings, None)?.run().map(|mut it| it.values.remove(0))
    }
}

/// An outcome as a tuple that starts with its kind. Items nest no deeper than an array's axes.
fn listed(py: Python<'_>, outcome: Outcome) -> PyResult<Bound<'_, PyAny>> {
    let all = |items: Vec<Outcome>| items.into_iter().map(|item| listed(py, item)).collect::<PyResult<Vec<_>>>();
    match outcome {
        Outcome::Array => ("array",).into_bound_py_any(py),
        Outcome::Scalar => ("scalar",).into_bound_py_any(py),
        Outcome::Weak => ("weak",).into_bound_py_any(py),
        Outcome::Other => ("other",).into_bound_py_any(py),
        Outcome::Known(number, dtype) => {
            let number = match number {
                Number::Bool(value) => value.into_bound_py_any(py),
                Number::Int(value) => value.into_bound_py_any(py),
                Number::Float(value) => value.into_bound_py_any(py),
            };
            ("known", number?, dtype.map(|dtype| dtype.name())).into_bound_py_any(py)
        }
        Outcome::DType(dtype) => ("dtype", dtype.name()).into_bound_py_any(py),
        Outcome::String(text) => ("known", text, py.None()).into_bound_py_any(py),
        Outcome::None => ("known", py.None(), py.None()).into_bound_py_any(py),
        Outcome::Tuple(items) => ("tuple", all(items)?).into_bound_py_any(py),
        Outcome::List(items) => ("list", all(items)?).into_bound_py_any(py),
    }
}

#[pyclass(frozen, module = "fusefold._core")]
pub struct Formulas(trace::Formulas);

#[pymethods]
impl Formulas {
    /// From a recorder of its own, and the steps that are its results, for `identity`, `lift`, `merge` and `finish`.
    #[new]
    fn new(formulas: [(Bound<'_, Recorder>, Vec<usize>); 4]) -> PyResult<Formulas> {
        let traces = formulas.each_ref().map(|(recorder, results)| (lock(&recorder.get().trace), results));
        trace::Formulas::new(traces.each_ref().map(|(trace, results)| (&trace.0, &results[..]))).map(Formulas).raise()
    }

    fn ordered(&self) -> Formulas {
        Formulas(self.0.clone().ordered())
    }
}

type Entry = (&'static str, &'static str, String, &'static [&'static str], usize, usize);

/// Each name of the function table, with its function, doc, parameters, and how many are required and positional.
#[pyfunction]
pub fn entries() -> Vec<Entry> {
    trace::entries().map(|it| (it.name, it.function, it.doc, it.parameters, it.required, it.positional)).collect()
}
