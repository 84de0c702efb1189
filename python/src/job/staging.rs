//! Arrays that a call cannot use where they are: the host's on a GPU, and NumPy's that are not aligned.

use std::sync::{Arc, Mutex};

use fusefold::{Argument, Call, Device, Error, ForeignArray, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::site::Site;
use super::{Job, Origin, Tensors};
use crate::arrays::{Array, Home};
use crate::device::lock;
use crate::errors::{Raise, UnsupportedError};
use crate::package::{self, Import};
use crate::results::Delivered;

/// A constant's copy on the device that used it last.
#[derive(Default)]
pub struct Uploads(Mutex<Option<Tensor>>);

impl Uploads {
    fn tensor(&self, constant: &Tensor, base: &Device, device: &Device) -> fusefold::Result<Tensor> {
        let known = lock(&self.0).clone().filter(|copy| copy.device() == base);
        let upload = || constant.to_device(base).and_then(|copy| base.wait().map(|()| copy));
        let copy = known.map_or_else(upload, Ok)?;
        let _replaced = lock(&self.0).replace(copy.clone());
        if base == device {
            return Ok(copy);
        }
        let foreign = ForeignArray::new(copy.cuda_ptr()?, copy.dtype(), copy.shape(), copy.strides());
        // SAFETY: the copy is complete, is never written, and is its own owner.
        Ok(unsafe { device.tensors_from_foreign(&[foreign.read_only().owner(Arc::new(copy))]) }?.remove(0))
    }
}

/// `to[...] = from`, between any two devices.
pub fn copy(from: &Tensor, to: &Tensor) -> fusefold::Result<()> {
    to.assign(from.to_device(to.device())?).eval().map(drop)
}

/// Does what is left once the memory of `array.home` has been written.
pub fn settle(array: &Array<'_>) -> PyResult<()> {
    if let Some(copy) = &array.aligned_copy {
        array.object.set_item(copy.py().Ellipsis(), copy)?;
    }
    array.framework.iter().try_for_each(|framework| framework.updated(array))
}

impl<'py> Job<'_, 'py> {
    /// The inputs' tensors, with copies for those that are not on the device, if there are any.
    pub(super) fn stage(&self, site: &Site<'_, 'py>, borrowed: &[Tensor]) -> fusefold::Result<Option<Tensors>> {
        let (base, device) = (site.own_device(), &site.device);
        let is_placed = |(_, _, array): (_, _, &Array<'_>)| !matches!(array.home, Home::Host);
        if device.limits().is_none() || self.arrays().take(borrowed.len()).all(is_placed) {
            return Ok(None);
        }
        let origins: Vec<&Origin> = self.arrays().map(|(_, origin, _)| origin).collect();
        self.py.detach(|| {
            let (mut staged, mut others) = (borrowed.to_vec(), Vec::new());
            for (tensor, origin) in staged.iter_mut().zip(origins).filter(|(tensor, _)| tensor.device() != device) {
                match origin {
                    Origin::Constant(uploads) => *tensor = uploads.tensor(tensor, base, device)?,
                    _ => others.push(tensor),
                }
            }
            let copies = device.tensors_from_cpu(&Vec::from_iter(others.iter().map(|tensor| Tensor::clone(tensor))))?;
            others.into_iter().zip(copies).for_each(|(tensor, copy)| *tensor = copy);
            Ok(Some(staged))
        })
    }

    /// Refuses an update that would not reach the caller's array, or that another input would miss.
    pub(super) fn check_updates(&self, names: &[&str], site: &Site<'_, 'py>) -> PyResult<()> {
        static SHARES_MEMORY: Import = Import::new("numpy", "shares_memory");
        let is_numpy = |array: &Array<'_>| array.framework.is_none() && matches!(array.home, Home::Host);
        let inputs = || self.arrays().take(self.input_arrays());
        for (name, _, array) in inputs().filter(|(name, ..)| names.contains(name)) {
            if !array.writable {
                return Err(PyValueError::new_err(format!("the program updates `{name}`, which is read-only")));
            }
            for (other_name, _, other) in inputs().filter(|it| it.0 != name && is_numpy(array) && is_numpy(it.2)) {
                let is_apart = array.aligned_copy.is_some()
                    || other.aligned_copy.is_some()
                    || (site.device.limits().is_some() && !names.contains(&other_name));
                if is_apart
                    && package::call(SHARES_MEMORY.get(self.py)?, (&array.object, &other.object))?.is_truthy()?
                {
                    let why = format!("the program updates `{name}`, which shares memory with `{other_name}`");
                    return Err(UnsupportedError::new_err(why + " but has to be copied apart from it"));
                }
            }
        }
        Ok(())
    }

    pub(super) fn write_back(&self, names: &[&str], borrowed: &[Tensor], bound: &[Tensor]) -> PyResult<()> {
        let inputs = self.arrays().zip(borrowed.iter().zip(bound)).take(self.input_arrays());
        for ((.., array), (own, used)) in inputs.filter(|((name, ..), _)| names.contains(name)) {
            // A broadcast view is not written through. It only shares its buffer with an array that is.
            let repeats = own.shape().iter().zip(own.strides()).any(|(&extent, &stride)| extent > 1 && stride == 0);
            if !own.is(used) && !repeats {
                self.py.detach(|| copy(used, own)).raise()?;
            }
            settle(array)?;
        }
        Ok(())
    }

    /// The call with the host's arrays left there, to be planned or streamed.
    pub fn hosted(&self, site: &Site<'_, 'py>) -> fusefold::Result<Call<'_>> {
        let mut borrowed = self.borrow(site)?.into_iter();
        self.call(&site.device, |array| match (&array.home, borrowed.next()) {
            // SAFETY: the job holds the array.
            (Home::Host, _) => unsafe { array.foreign().host_array() }.map(Argument::from),
            (_, tensor) => Ok(tensor.expect("each array has a tensor").into()),
        })
    }

    /// Runs the call on `devices`, a chunk of the host's arrays at a time.
    pub fn stream(&self, devices: &[Device]) -> PyResult<Delivered<'py>> {
        let site = self.site()?;
        let devices: Vec<Device> = devices.iter().map(|device| self.settings.on(device.clone())).collect();
        let (call, own) = (self.hosted(&site).raise()?, [site.device.clone()]);
        let outputs = self.py.detach(|| call.stream(if devices.is_empty() { &own } else { &devices })).raise()?;
        let specs = call.output_specs().raise()?;
        let targets = self.targets(&site, &specs, &self.borrow(&site).raise()?)?;
        Ok(Delivered { values: self.deliver(&site, &outputs, targets, &[])?, specs })
    }

    /// Streams a call whose arrays are all the host's. If that cannot be done, `shortage` is the error.
    pub(super) fn stream_instead(&self, site: &Site<'_, 'py>, shortage: &Error) -> PyResult<Delivered<'py>> {
        let shortage = crate::errors::with_message(shortage, shortage.to_string());
        if site.like.is_some_and(|like| !matches!(like.home, Home::Host)) {
            return Err(shortage);
        }
        self.stream(&[]).map_err(|error| {
            shortage.set_cause(self.py, Some(error));
            shortage
        })
    }
}
