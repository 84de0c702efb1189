//! Devices by name. Each is opened once for the process, so that all that name it share its tensors and kernels.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fusefold::OpenOptions;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::errors::Raise;
use crate::package::{self, Import};

/// Nothing that can panic runs under our locks, and no Python code does.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Under each name that it was asked for by, and under its own.
static OPENED: Mutex<Vec<(String, fusefold::Device)>> = Mutex::new(Vec::new());

/// Runs `open` without the GIL, once NVRTC can be found among this interpreter's packages.
fn with_drivers<T: Send>(py: Python<'_>, open: impl FnOnce() -> T + Send) -> PyResult<T> {
    static PATH: Import = Import::new("sys", "path");
    let folders = PATH.get(py)?.try_iter()?.filter_map(|folder| folder.ok()?.extract::<PathBuf>().ok());
    // A relative one follows the working folder, which is no place to load a library from.
    fusefold::Device::set_python_packages(folders.filter(|folder| folder.is_absolute()).collect());
    Ok(py.detach(open))
}

pub fn named(py: Python<'_>, name: &str) -> PyResult<fusefold::Device> {
    let find = |opened: &[(String, fusefold::Device)], name: &str| {
        opened.iter().find(|(own, _)| own == name).map(|(_, device)| device.clone())
    };
    if let Some(device) = find(&lock(&OPENED), name) {
        return Ok(device);
    }
    let open = || match name {
        "cpu" => Ok(fusefold::Device::cpu()),
        "best" => fusefold::Device::best(),
        _ => fusefold::Device::open(name),
    };
    let new = with_drivers(py, open)?.raise()?;
    let mut opened = lock(&OPENED);
    let device = find(&opened, &new.info().name).unwrap_or_else(|| new.clone());
    opened.extend([name, &device.info().name].map(|name| (name.to_owned(), device.clone())));
    Ok(device)
}

pub fn cuda(py: Python<'_>, ordinal: u32) -> PyResult<fusefold::Device> {
    let known = lock(&OPENED).iter().find(|(name, _)| cuda_ordinal(name) == Some(ordinal)).map(|it| it.1.clone());
    known.map_or_else(|| named(py, &format!("cuda:{ordinal}")), Ok)
}

/// `base` on a framework's stream, which must be alive and of its context.
///
/// The handle is kept, as it holds what the calls that were not waited for have yet to report.
pub unsafe fn on_stream(base: &fusefold::Device, stream: usize) -> fusefold::Result<fusefold::Device> {
    const MOST_STREAMS: usize = 64;
    static KNOWN: Mutex<Vec<(usize, fusefold::Device, fusefold::Device)>> = Mutex::new(Vec::new());
    if let Some(known) = lock(&KNOWN).iter().find(|known| known.0 == stream && known.1 == *base) {
        return Ok(known.2.clone());
    }
    let new = unsafe { base.on_cuda_stream(std::ptr::with_exposed_provenance_mut(stream)) }?;
    let mut known = lock(&KNOWN);
    known.push((stream, base.clone(), new.clone()));
    let _dropped_without_the_lock = (known.len() > MOST_STREAMS).then(|| known.remove(0));
    drop(known);
    Ok(new)
}

pub fn cuda_ordinal(name: &str) -> Option<u32> {
    name.strip_prefix("cuda:")?.parse().ok()
}

/// A name or a [`Device`].
pub fn given(device: &Bound<'_, PyAny>) -> PyResult<fusefold::Device> {
    match (device.cast::<PyString>(), device.cast::<Device>()) {
        (Ok(name), _) => named(device.py(), name.to_str()?),
        (_, Ok(device)) => Ok(device.get().0.clone()),
        _ => {
            Err(PyTypeError::new_err(format!("a device is a name such as 'cuda' or a fusefold.Device, not {device:?}")))
        }
    }
}

/// A GPU or the CPU: `cuda`, `wgpu`, `opencl` or `cpu`, optionally with a number as in `cuda:1`, or `best`.
///
/// A name always gives the same device. With `memory_cap`, in bytes, it is a separate one that allocates no more.
#[pyclass(frozen, eq, module = "fusefold")]
#[derive(PartialEq)]
pub struct Device(pub fusefold::Device);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name = "best", *, memory_cap = None))]
    fn new(py: Python<'_>, name: &str, memory_cap: Option<u64>) -> PyResult<Device> {
        let device = named(py, name)?;
        if memory_cap.is_none() {
            return Ok(Device(device));
        }
        let options = OpenOptions { memory_cap, ..OpenOptions::default() };
        py.detach(|| fusefold::Device::open_with(&device.info().name, &options)).map(Device).raise()
    }

    /// Its driver and number, such as `cuda:0`.
    #[getter]
    fn name(&self) -> &str {
        &self.0.info().name
    }

    /// Waits until the work on its tensors is done.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.wait()).raise()
    }

    /// Gives idle memory back.
    fn trim(&self, py: Python<'_>) {
        py.detach(|| self.0.trim());
    }

    /// What it has planned, compiled and allocated so far.
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        package::plain(py, &py.detach(|| self.0.counters()))
    }

    fn __hash__(&self) -> usize {
        self.name().len()
    }

    fn __repr__(&self) -> String {
        format!("<fusefold.Device {}>", self.0)
    }
}

/// The name, hardware and driver of each device.
#[pyfunction]
pub fn devices(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    package::plain(py, &with_drivers(py, fusefold::Device::list)?)
}

/// Our own stream on a CUDA device, for a framework that has no current one.
#[pyfunction]
pub fn own_stream(py: Python<'_>, ordinal: u32) -> PyResult<usize> {
    Ok(cuda(py, ordinal)?.cuda_stream().raise()?.cu_stream().expose_provenance())
}

/// Has a framework's `stream` wait for the work so far on our own.
#[pyfunction]
pub fn precede(py: Python<'_>, ordinal: u32, stream: usize) -> PyResult<()> {
    // SAFETY: the framework has just named the stream, for this device.
    unsafe { cuda(py, ordinal)?.precede_cuda_stream(std::ptr::with_exposed_provenance_mut(stream)) }.raise()
}
