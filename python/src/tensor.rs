//! fusefold's own tensors. The package's `Tensor` adds the operators and methods, which are calls like any other.

use fusefold::Index;
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};

use crate::arrays::{self, Home, ndarray};
use crate::device::{self, Device};
use crate::errors::Raise;
use crate::package::{self, Import};
use crate::settings::cleared;

#[pyclass(frozen, subclass, module = "fusefold._core")]
pub struct Handle(pub fusefold::Tensor);

/// As the package's `Tensor`.
pub fn wrap<'py>(py: Python<'py>, tensor: &fusefold::Tensor) -> PyResult<Bound<'py, PyAny>> {
    static TENSOR: Import = Import::new("fusefold._tensor", "Tensor");
    TENSOR.get(py)?.call1((Handle(tensor.to_device(&cleared(tensor.device())).raise()?),))
}

#[pymethods]
impl Handle {
    #[new]
    fn new(other: &Handle) -> Handle {
        Handle(other.0.clone())
    }

    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The type of its elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        static DTYPE: Import = Import::new("fusefold._frameworks", "dtype_named");
        package::call(DTYPE.get(py)?, (self.0.dtype().name(),))
    }

    /// The device that holds it.
    #[getter]
    fn device(&self) -> Device {
        Device(self.0.device().clone())
    }

    /// A view with the axes in the opposite order.
    #[getter(T)]
    fn transposed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        wrap(py, &self.0.t())
    }

    /// A copy as a NumPy array. It waits for the device.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        ndarray::copy_of(py, &self.0)
    }

    /// The view for a subscript of integers, slices, `None` and `...`.
    fn _view<'py>(&self, items: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let item = |item: Bound<'_, PyAny>| match item.cast::<PySlice>() {
            Ok(range) => {
                let [start, stop, step] =
                    ["start", "stop", "step"].map(|it| range.getattr(it)?.extract::<Option<i64>>());
                Ok(Index::Range { start: start?, stop: stop?, step: step?.unwrap_or(1) })
            }
            _ if item.is_none() => Ok(Index::NewAxis),
            _ if item.is(item.py().Ellipsis()) => Ok(Index::Ellipsis),
            _ => item.extract().map(Index::At),
        };
        wrap(items.py(), &self.0.slice(items.iter().map(item).collect::<PyResult<Vec<_>>>()?).raise()?)
    }

    fn _reshaped<'py>(&self, py: Python<'py>, shape: Vec<i64>) -> PyResult<Bound<'py, PyAny>> {
        wrap(py, &py.detach(|| self.0.reshape(shape)).raise()?)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        py.detach(|| format!("{:?}", self.0))
    }
}

/// A copy of an array in the host's memory, or of a tensor, as a tensor on `device`. That is a name or a `Device`.
#[pyfunction]
#[pyo3(signature = (array, device = None))]
pub fn tensor<'py>(array: &Bound<'py, PyAny>, device: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
    let (py, array) = (array.py(), arrays::converted(array)?);
    let device = device.map_or_else(|| device::named(py, "best"), device::given)?;
    let copy = match &array.home {
        Home::Own(tensor) if *tensor.device() == device => py.detach(|| tensor.copy()),
        Home::Own(tensor) => py.detach(|| tensor.to_device(&device)),
        Home::Host => {
            // SAFETY: the array is held until it has been copied.
            let host = unsafe { array.foreign().host_array() }.raise()?;
            // The copy keeps the strides, and one that repeats elements could not be written to.
            py.detach(|| device.tensor(host).and_then(|it| if it.strides().contains(&0) { it.copy() } else { Ok(it) }))
        }
        Home::Cuda(..) => {
            let why = "an array on a GPU needs no tensor: give it to a call as it is";
            return Err(pyo3::exceptions::PyTypeError::new_err(why));
        }
    };
    wrap(py, &copy.raise()?)
}
