//! Where a call runs, which its arrays decide unless a device is named.

use fusefold::{Device, OutputSpec};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::{Job, Origin};
use crate::arrays::{Array, Framework, Home, ndarray};
use crate::device;
use crate::errors::Raise;
use crate::settings::cleared;

pub struct Site<'a, 'py> {
    /// With the call's settings, and on the framework's stream.
    pub device: Device,
    /// If that is a framework's, the same device on a stream of ours.
    pub base: Option<Device>,
    /// The array whose kind and device the results have, unless they are NumPy's.
    pub like: Option<&'a Array<'py>>,
    is_side_stream: bool,
}

impl<'a, 'py> Site<'a, 'py> {
    pub fn framework(&self) -> Option<&'a Framework<'py>> {
        self.like?.framework.as_ref()
    }

    pub fn own_device(&self) -> &Device {
        self.base.as_ref().unwrap_or(&self.device)
    }

    /// A new array for an output: the framework's, or else NumPy's.
    pub fn empty(&self, py: Python<'py>, spec: &OutputSpec) -> PyResult<Array<'py>> {
        self.framework().zip(self.like).map_or_else(|| ndarray::empty(py, spec), |(own, like)| own.empty(like, spec))
    }

    /// The result that such an array has become, once the work that fills it is enqueued.
    pub fn finish(&self, array: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self.framework() {
            Some(framework) => framework.finish(array),
            None => ndarray::returned(array),
        }
    }

    /// The device that views the host's arrays.
    pub fn host(&self) -> Device {
        if self.device.limits().is_none() { self.device.clone() } else { Device::cpu() }
    }

    /// Tells the framework of arrays that are used on a side stream, as they may have been allocated on another.
    pub fn share(&self, job: &Job<'_, 'py>) -> PyResult<()> {
        let Some(framework) = self.framework().filter(|_| self.is_side_stream) else { return Ok(()) };
        let mut arrays = job.arrays().filter(|(.., array)| matches!(array.home, Home::Cuda(..)));
        arrays.try_for_each(|(.., array)| framework.share(array))
    }
}

impl<'py> Job<'_, 'py> {
    pub fn site(&self) -> PyResult<Site<'_, 'py>> {
        let placed = self.arrays().find(|(.., array)| !matches!(array.home, Home::Host));
        let like = placed.or_else(|| self.arrays().find(|(.., array)| array.framework.is_some()));
        if let Some((first, _, like)) = like {
            self.arrays().try_for_each(|other| self.check_beside((first, like), other))?;
        }
        let (named, like) = (self.settings.device.as_ref(), like.map(|(.., array)| array));
        let own = match like.map(|like| &like.home) {
            Some(&Home::Cuda(ordinal)) => {
                let is_it = |named: &&Device| device::cuda_ordinal(&named.info().name) == Some(ordinal);
                named.filter(is_it).cloned().map_or_else(|| device::cuda(self.py, ordinal), Ok)?
            }
            Some(Home::Own(tensor)) => cleared(tensor.device()),
            _ => named.cloned().unwrap_or_else(Device::cpu),
        };
        if let Some(((name, _, array), named)) = placed.zip(named.filter(|&named| *named != own)) {
            let (place, named) = (array.place(), &named.info().name);
            return Err(PyValueError::new_err(format!("`{name}` is on {place}, not on the device named, {named}")));
        }
        let Some(like @ Array { home: Home::Cuda(ordinal), framework: Some(framework), .. }) = like else {
            return Ok(Site { device: self.settings.on(own), base: None, like, is_side_stream: false });
        };
        let stream = framework.stream(like, *ordinal)?;
        // SAFETY: the frameworks use the device's primary context, and this is their current stream on it.
        let device = self.settings.on(unsafe { device::on_stream(&own, stream) }.raise()?);
        Ok(Site { device, base: Some(own), like: Some(like), is_side_stream: stream != 0 })
    }

    /// Refuses an array that cannot be in one call with `like`.
    fn check_beside(
        &self,
        (first, like): (&str, &Array<'py>),
        (name, origin, array): (&str, &Origin, &Array<'py>),
    ) -> PyResult<()> {
        let is_beside = match (&like.home, &array.home) {
            (Home::Host, _) => true,
            (Home::Cuda(own), Home::Cuda(other)) => own == other,
            (Home::Own(own), Home::Own(other)) => own.device() == other.device(),
            (Home::Own(own), Home::Host) if own.device().limits().is_none() => true,
            // It is copied to the device, where that cannot be a slip.
            (_, Home::Host) => {
                array.shape.is_empty() || !matches!(origin, Origin::Argument) || self.settings.device.is_some()
            }
            _ => false,
        };
        if !is_beside {
            let places = format!("`{first}` is on {}, and `{name}` on {}", like.place(), array.place());
            return Err(PyValueError::new_err(format!("a call cannot use two devices: {places}")));
        }
        match like.framework.as_ref().zip(array.framework.as_ref()) {
            Some((own, other)) if !own.adapter.is(&other.adapter) => {
                let kinds = format!("`{first}` is {}'s, and `{name}` is {}'s", own.name()?, other.name()?);
                Err(PyTypeError::new_err(format!("a call cannot mix the arrays of two frameworks: {kinds}")))
            }
            _ => Ok(()),
        }
    }
}
