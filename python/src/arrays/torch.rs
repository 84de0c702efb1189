//! Shortcuts for an ordinary PyTorch tensor, with no Python in them. Any other goes through the adapter.
//!
//! A whole small call of PyTorch's own takes 13 us with its wait, so each microsecond here shows.

use dlpark::python::consumer::exchange::ExchangeApi;
use fusefold::OutputSpec;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyTuple, PyType};

use super::{Array, Elements, Framework, Home, row_major};

pub struct Shortcuts {
    adapter: Py<PyAny>,
    class: Py<PyType>,
    exchange: Exchange,
    /// In the order of `DType::ALL`.
    dtypes: Vec<Py<PyAny>>,
    /// Each takes the sizes, the strides and the type. They are what compiled PyTorch code allocates with.
    empty_on_cpu: Py<PyAny>,
    empty_on_cuda: Py<PyAny>,
    current_device: Py<PyAny>,
}

struct Exchange(ExchangeApi);

// SAFETY: DLPack's table of functions is constant, and lives as long as the process.
unsafe impl Send for Exchange {}
unsafe impl Sync for Exchange {}

static SHORTCUTS: PyOnceLock<Shortcuts> = PyOnceLock::new();

/// The array that `object` is, if it is a tensor that needs no closer look.
pub fn describe<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Array<'py>>> {
    let py = object.py();
    let Some(shortcuts) = SHORTCUTS.get(py).filter(|it| object.is_exact_instance(it.class.bind(py))) else {
        return Ok(None);
    };
    let Some(array) = shortcuts.view(object) else { return Ok(None) };
    let holds = |flag| object.call_method0(flag)?.is_truthy();
    let needs_look = object.getattr(intern!(py, "requires_grad"))?.is_truthy()?
        || holds(intern!(py, "is_neg"))?
        || (array.dtype.is_complex() && holds(intern!(py, "is_conj"))?);
    Ok((!needs_look).then_some(array))
}

impl Shortcuts {
    /// Those of `adapter`, if it is PyTorch's and that has all that they need.
    pub fn of(adapter: &Bound<'_, PyAny>) -> PyResult<Option<&'static Shortcuts>> {
        let py = adapter.py();
        if let Some(known) = SHORTCUTS.get(py) {
            return Ok(known.adapter.is(adapter).then_some(known));
        }
        let Some((sample, dtypes, empty_on_cpu, empty_on_cuda, current_device)) =
            adapter.getattr(intern!(py, "shortcuts"))?.extract::<Option<(Bound<'_, PyAny>, _, _, _, _)>>()?
        else {
            return Ok(None);
        };
        let (adapter, class) = (adapter.clone().unbind(), sample.get_type().unbind());
        let exchange = ExchangeApi::from_object(sample.as_borrowed())?.map(Exchange);
        let all =
            |exchange| Shortcuts { adapter, class, exchange, dtypes, empty_on_cpu, empty_on_cuda, current_device };
        Ok(exchange.map(|exchange| SHORTCUTS.get_or_init(py, || all(exchange))))
    }

    fn view<'py>(&'static self, object: &Bound<'py, PyAny>) -> Option<Array<'py>> {
        // SAFETY: the view is valid during the call.
        let elements = |view: &_, _| unsafe { Elements::of(view) };
        let elements = self.exchange.0.with_tensor_view_no_sync(object.as_borrowed(), elements).ok()??;
        let framework = Framework { adapter: self.adapter.bind(object.py()).clone(), shortcuts: Some(self) };
        Some(Array { framework: Some(framework), ..Array::new(object.clone(), elements) })
    }

    /// The current stream of the device of `tensor`.
    pub fn stream(&self, tensor: &Bound<'_, PyAny>) -> PyResult<usize> {
        self.exchange.0.with_tensor_view_no_sync(tensor.as_borrowed(), |_, stream| stream.expose_provenance())
    }

    /// None where `like` is not on the current device, or the allocation fails, which the adapter then reports.
    pub fn empty<'py>(&'static self, like: &Array<'py>, spec: &OutputSpec) -> PyResult<Option<Array<'py>>> {
        let py = like.object.py();
        let empty = match like.home {
            Home::Cuda(ordinal) if self.current_device.call0(py)?.extract::<u32>(py)? != ordinal => return Ok(None),
            Home::Cuda(_) => &self.empty_on_cuda,
            _ => &self.empty_on_cpu,
        };
        let strides = row_major(&spec.shape);
        let dtype = &self.dtypes[spec.dtype as usize];
        let tensor = empty.bind(py).call1((PyTuple::new(py, &spec.shape)?, PyTuple::new(py, strides)?, dtype));
        Ok(tensor.ok().and_then(|tensor| self.view(&tensor)))
    }
}
