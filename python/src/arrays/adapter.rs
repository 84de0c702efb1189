//! The frameworks that own their arrays and streams. What each does is a class in `_frameworks.py`.

use dlpark::ffi::{DLDataTypeCode, DLDeviceType, DLManagedTensor, DLTensor};
use fusefold::{DType, OutputSpec};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyString, PyTuple};

use super::{Array, Elements, Home, dtype_named, torch};
use crate::package;

/// [`Elements`] as Python has them, with the type by name and the number of the CUDA device, if any.
type Listed<Name> = (u64, Name, Vec<usize>, Vec<isize>, Option<u32>);

impl Elements {
    /// None for a type or a device that we do not have. The shape and the strides must be readable.
    pub(super) unsafe fn of(tensor: &DLTensor) -> Option<Elements> {
        use DType::*;
        let of_code: &[DType] = match tensor.dtype.code {
            DLDataTypeCode::FLOAT => &[F32, F64, F16],
            DLDataTypeCode::INT => &[I8, I16, I32, I64],
            DLDataTypeCode::UINT => &[U8, U16, U32, U64],
            DLDataTypeCode::BFLOAT => &[BF16],
            DLDataTypeCode::COMPLEX => &[C64, C128],
            DLDataTypeCode::BOOL => &[Bool],
            _ => &[],
        };
        let is_it = |dtype: &&DType| 8 * dtype.size() == tensor.dtype.bits as usize && tensor.dtype.lanes == 1;
        let home = match tensor.device.device_type {
            DLDeviceType::CPU => Home::Host,
            DLDeviceType::CUDA => Home::Cuda(tensor.device.device_id.try_into().ok()?),
            _ => return None,
        };
        let view = unsafe { dlpark::TensorRef::from_raw(tensor) }.ok()?;
        Some(Elements {
            address: tensor.data.expose_provenance() as u64 + tensor.byte_offset,
            dtype: *of_code.iter().find(is_it)?,
            shape: view.shape().iter().map(|&extent| extent as usize).collect(),
            strides: view.strides_or_compact().ok()?.iter().map(|&stride| stride as isize).collect(),
            home,
        })
    }
}

/// Where the elements of an unused DLPack capsule are, for as long as it lives.
#[pyfunction]
pub fn unpack(capsule: &Bound<'_, PyCapsule>) -> PyResult<Listed<&'static str>> {
    let managed = capsule.pointer_checked(Some(c"dltensor"))?.cast::<DLManagedTensor>();
    // SAFETY: by the protocol, a capsule of this name holds a valid tensor.
    let elements = unsafe { Elements::of(&managed.as_ref().dl_tensor) };
    let refused = || pyo3::exceptions::PyTypeError::new_err("fusefold lacks the array's type, or its device");
    let Elements { address, dtype, shape, strides, home } = elements.ok_or_else(refused)?;
    let ordinal = if let Home::Cuda(ordinal) = home { Some(ordinal) } else { None };
    Ok((address, dtype.name(), shape.to_vec(), strides.to_vec(), ordinal))
}

#[derive(Clone)]
pub struct Framework<'py> {
    pub adapter: Bound<'py, PyAny>,
    pub shortcuts: Option<&'static torch::Shortcuts>,
}

impl<'py> Framework<'py> {
    pub fn new(adapter: Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(Framework { shortcuts: torch::Shortcuts::of(&adapter)?, adapter })
    }

    fn method(&self, name: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        self.adapter.getattr(name)
    }

    pub fn name(&self) -> PyResult<String> {
        self.adapter.getattr("name")?.extract()
    }

    /// An array that the caller has given.
    pub fn describe(&self, object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let mut array = self.locate(object)?;
        array.writable = self.adapter.getattr(intern!(object.py(), "mutable"))?.is_truthy()?;
        Ok(array)
    }

    fn locate(&self, object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
        let located = package::call(&self.method(intern!(object.py(), "locate"))?, (object,))?;
        let ((address, dtype, shape, strides, ordinal), owner): (Listed<String>, _) = located.extract()?;
        let (dtype, shape, strides) = (dtype_named(&dtype)?, shape.into(), strides.into());
        let elements = Elements { address, dtype, shape, strides, home: ordinal.map_or(Home::Host, Home::Cuda) };
        // The CPU is done when the call returns.
        let owner = ordinal.and(owner);
        Ok(Array { framework: Some(self.clone()), owner, ..Array::new(object.clone(), elements) })
    }

    /// The stream that the work for `like`, which is on this CUDA device, is to go on.
    pub fn stream(&self, like: &Array<'py>, ordinal: u32) -> PyResult<usize> {
        match self.shortcuts {
            Some(shortcuts) => shortcuts.stream(&like.object),
            None => package::call(&self.method(intern!(like.object.py(), "stream"))?, (ordinal,))?.extract(),
        }
    }

    /// Says that work on `array` is about to go on a stream other than the default.
    pub fn share(&self, array: &Array<'py>) -> PyResult<()> {
        package::call(&self.method(intern!(array.object.py(), "share"))?, (&array.object,)).map(drop)
    }

    /// A new array on the device of `like`, from the framework's allocator.
    pub fn empty(&self, like: &Array<'py>, spec: &OutputSpec) -> PyResult<Array<'py>> {
        let py = like.object.py();
        if let Some(array) = self.shortcuts.map(|it| it.empty(like, spec)).transpose()?.flatten() {
            return Ok(array);
        }
        let args = (&like.object, PyTuple::new(py, &spec.shape)?, spec.dtype.name());
        self.locate(&package::call(&self.method(intern!(py, "empty"))?, args)?)
    }

    /// The result that a new array has become, once the work that fills it is enqueued.
    pub fn finish(&self, array: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        match self.shortcuts {
            Some(_) => Ok(array),
            None => package::call(&self.method(intern!(array.py(), "finish"))?, (array,)),
        }
    }

    /// Says that one of the caller's arrays has been written to.
    pub fn updated(&self, array: &Array<'py>) -> PyResult<()> {
        package::call(&self.method(intern!(array.object.py(), "updated"))?, (&array.object,)).map(drop)
    }
}
