//! What `jit` gives: it finds the trace that fits a call, or has the package make one, and runs it.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use fusefold::{Number, Program};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, intern};

use crate::arrays;
use crate::device::lock;
use crate::errors::Raise;
use crate::guards::{Arguments, Read};
use crate::job::{Input, Inputs, Job, Origin, Prepared, Value};
use crate::package::{self, Import};
use crate::recorder::Recorder;
use crate::reports::Action;
use crate::results::{self, Template};
use crate::settings::{KEYWORDS, Settings};

/// The most traces that a function keeps.
const MOST_TRACES: usize = 256;

thread_local! {
    /// Whether this thread is running a function's body, in which other functions are traced and not run.
    static TRACING: Cell<bool> = const { Cell::new(false) };
}

struct Traced {
    float32: bool,
    reads: Vec<Read>,
    program: Prepared,
    result: Template,
}

enum Body {
    /// With the one that was used last in front. A call that goes through them holds no lock.
    Traces(Mutex<Arc<[Arc<Traced>]>>),
    Text(Prepared, Vec<String>),
}

#[pyclass(frozen, subclass, module = "fusefold._core")]
pub struct Dispatcher {
    body: Body,
    settings: Settings,
    /// Those of [`KEYWORDS`] that the function does not take itself.
    keywords: Vec<&'static str>,
}

#[pymethods]
impl Dispatcher {
    /// For `text`, or else for a function that takes the keywords `own`, or any keyword if that is `None`.
    #[new]
    fn new(text: Option<&str>, own: Option<Vec<String>>, settings: &Bound<'_, PyDict>) -> PyResult<Dispatcher> {
        let (body, own) = match text {
            None => (Body::Traces(Mutex::default()), own),
            Some(text) => {
                let program: Program = text.parse().raise()?;
                let inputs: Vec<String> = program.inputs().into_iter().map(Into::into).collect();
                // A text can name the type without having such an input.
                let own = inputs.iter().filter(|name| *name != "float32").cloned().collect();
                (Body::Text(Prepared::new(program), inputs), Some(own))
            }
        };
        let is_free = |name: &&str| own.as_ref().is_some_and(|own| own.iter().all(|other| other != name));
        let mut new = Dispatcher {
            body,
            settings: Settings::default(),
            keywords: KEYWORDS.into_iter().filter(is_free).collect(),
        };
        settings.iter().try_for_each(|(name, value)| new.settings.set(&name.extract::<String>()?, &value))?;
        Ok(new)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Dispatcher::perform(this, &Action::Run, args, kwargs)
    }

    /// Does something other than run the call: see [`Action::named`].
    fn _perform<'py>(
        this: &Bound<'py, Self>,
        action: &str,
        detail: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        Dispatcher::perform(this, &Action::named(action, detail)?, args, Some(kwargs))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Body::Traces(traces) = &self.body else { return Ok(()) };
        lock(traces).iter().try_for_each(|traced| {
            traced.reads.iter().try_for_each(|read| read.traverse(&visit))?;
            traced.result.traverse(&visit)
        })
    }

    fn __clear__(&self) {
        if let Body::Traces(traces) = &self.body {
            let _dropped_without_the_lock = std::mem::take(&mut *lock(traces));
        }
    }
}

impl Dispatcher {
    fn perform<'py>(
        this: &Bound<'py, Self>,
        action: &Action,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, own) = (this.py(), this.get());
        let (mut settings, mut out, mut rest) = (own.settings.clone(), None, None::<Bound<'py, PyDict>>);
        for (name, value) in kwargs.into_iter().flatten() {
            let name = name.cast::<PyString>()?.to_str()?;
            if own.keywords.contains(&name) {
                match name {
                    "out" => out = Some(value).filter(|out| !out.is_none()),
                    _ => settings.set(name, &value)?,
                }
                let others = rest.take().map_or_else(|| kwargs.map_or(Ok(PyDict::new(py)), |all| all.copy()), Ok)?;
                rest.insert(others).del_item(name)?;
            }
        }
        let kwargs = rest.as_ref().or(kwargs);
        if TRACING.get() {
            return this.call_method1(intern!(py, "_inline"), (matches!(action, Action::Run), args, kwargs, out));
        }
        let traces = match &own.body {
            Body::Traces(traces) => traces,
            Body::Text(program, names) => {
                let mut inputs = Inputs::new();
                text_inputs(names, args, kwargs, &mut inputs)?;
                return action
                    .on(Job::new(py, program, &mut inputs, settings, out)?, |outputs| results::named(py, outputs));
            }
        };
        let (known, mut arguments) = (lock(traces).clone(), Arguments::new(args, kwargs));
        let new;
        let mut inputs = Inputs::new();
        let traced = 'found: {
            for traced in known.iter().filter(|traced| traced.float32 == settings.float32) {
                if arguments.fit(&traced.reads, &mut inputs)? {
                    break 'found traced;
                }
            }
            new = Arc::new(trace(this, &arguments, settings.float32)?);
            if !arguments.fit(&new.reads, &mut inputs)? {
                return Err(PyRuntimeError::new_err("a value that the function reads changed while it was traced"));
            }
            &new
        };
        if known.first().is_none_or(|first| !Arc::ptr_eq(first, traced)) {
            let mut traces = lock(traces);
            let others = traces.iter().filter(|other| !Arc::ptr_eq(other, traced)).take(MOST_TRACES - 1);
            let reordered = [traced].into_iter().chain(others).cloned().collect();
            let _dropped_without_the_lock = std::mem::replace(&mut *traces, reordered);
            drop(traces);
        }
        let job = Job::new(py, &traced.program, &mut inputs, settings, out)?;
        action.on(job, |outputs| traced.result.build(py, &outputs.values))
    }
}

fn trace(function: &Bound<'_, Dispatcher>, arguments: &Arguments<'_, '_>, float32: bool) -> PyResult<Traced> {
    type Pair<'py> = (Bound<'py, PyTuple>, Bound<'py, PyTuple>);
    let method = function.getattr("_trace")?;
    TRACING.set(true);
    let traced = package::call(&method, (arguments.positional, arguments.keywords, float32));
    TRACING.set(false);
    let (recorder, reads, outputs, result): (Bound<'_, Recorder>, Vec<Pair<'_>>, Vec<(String, usize)>, _) =
        traced?.extract()?;
    Ok(Traced {
        float32,
        reads: reads.iter().map(|(way, expected)| Read::parse(way, expected)).collect::<PyResult<_>>()?,
        program: Prepared::new(recorder.get().program(&outputs)),
        result: Template::parse(&result)?,
    })
}

/// As in Rust, a keyword that the text does not use is ignored, so that one set of values can serve several texts.
fn text_inputs<'t, 'py>(
    names: &'t [String],
    args: &Bound<'py, PyTuple>,
    kwargs: Option<&Bound<'py, PyDict>>,
    inputs: &mut Inputs<'t, 'py>,
) -> PyResult<()> {
    if !args.is_empty() {
        return Err(PyTypeError::new_err("the inputs of a text are given by name, as in `x=a`"));
    }
    for (name, value) in kwargs.into_iter().flatten() {
        let name = name.cast::<PyString>()?.to_str()?;
        let Ok(at) = names.binary_search_by(|own| own.as_str().cmp(name)) else { continue };
        let value = match () {
            () if value.is_exact_instance_of::<PyFloat>() => Value::Number(Number::Float(value.extract()?)),
            () if value.is_exact_instance_of::<PyBool>() => Value::Number(Number::Bool(value.extract()?)),
            () if value.is_exact_instance_of::<PyInt>() => Value::Number(Number::Int(value.extract()?)),
            () => Value::Array(arrays::converted(&value).map_err(|error| {
                PyErr::from_type(error.get_type(args.py()), format!("`{name}`: {}", error.value(args.py())))
            })?),
        };
        inputs.push(Input { name: &names[at], origin: Origin::Argument, value });
    }
    Ok(())
}

/// Runs a program that is given as text, with its inputs as keywords: `evaluate("sum(x * y)", x=a, y=b)`.
///
/// Several outputs come as a named tuple. It also takes `out` and the settings of `jit`, unless they name inputs.
#[pyfunction]
#[pyo3(signature = (text, /, **inputs))]
pub fn evaluate<'py>(text: &Bound<'py, PyString>, inputs: Option<&Bound<'py, PyDict>>) -> PyResult<Bound<'py, PyAny>> {
    static PARSED: Import = Import::new("fusefold._function", "parsed");
    let function = package::call(PARSED.get(text.py())?, (text,))?;
    Dispatcher::perform(function.cast()?, &Action::Run, &PyTuple::empty(text.py()), inputs)
}
