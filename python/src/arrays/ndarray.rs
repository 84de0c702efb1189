//! NumPy's arrays and scalars, through its C API.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use fusefold::{DType, OutputSpec, Tensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, npy_intp};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::{Array, Elements, Home, Shape, Strides};
use crate::errors::Raise;
use crate::package::Import;
use crate::tensor::Handle;

/// From this size a result stays in the CPU's pool, whose pages are mapped already. `malloc` would map new ones.
const POOLED_BYTES: usize = 128 << 10;

fn dtype(descr: &Bound<'_, PyArrayDescr>) -> PyResult<DType> {
    use DType::*;
    if descr.is_native_byteorder() == Some(false) {
        let why = format!("an array of {descr} has another byte order than this machine's");
        return Err(PyTypeError::new_err(why + ": convert it with `x.astype(x.dtype.newbyteorder('='))`"));
    }
    // Other packages' types, such as the 8-bit floats of ml_dtypes, take the kinds of NumPy's own.
    let is_own = descr.num() < npyffi::NPY_TYPES::NPY_USERDEF as c_int;
    let of_kind: &[DType] = match descr.kind() {
        _ if !is_own && descr.typeobj().name()? == "bfloat16" => &[BF16],
        b'f' if is_own => &[F32, F64, F16],
        b'i' if is_own => &[I8, I16, I32, I64],
        b'u' if is_own => &[U8, U16, U32, U64],
        b'c' if is_own => &[C64, C128],
        b'b' if is_own => &[Bool],
        _ => &[],
    };
    let (size, refused) = (descr.itemsize(), || PyTypeError::new_err(format!("fusefold takes no array of {descr}")));
    of_kind.iter().copied().find(|dtype| dtype.size() == size).ok_or_else(refused)
}

fn descr(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    static DESCRS: [PyOnceLock<Py<PyArrayDescr>>; DType::ALL.len()] = [const { PyOnceLock::new() }; _];
    static NUMPY_DTYPE: Import = Import::new("fusefold._frameworks", "numpy_dtype");
    let make = || PyResult::Ok(crate::package::call(NUMPY_DTYPE.get(py)?, (dtype.name(),))?.cast_into()?.unbind());
    Ok(DESCRS[dtype as usize].get_or_try_init(py, make)?.bind(py).clone())
}

pub fn describe<'py>(array: &Bound<'py, PyUntypedArray>) -> PyResult<Array<'py>> {
    let (dtype, shape, object) = (dtype(&array.dtype())?, array.shape(), array.clone().into_any());
    // SAFETY: it is an array.
    let fields = unsafe { &(*array.as_array_ptr()).fields };
    let (address, writable) = (fields.data.expose_provenance(), fields.flags & NPY_ARRAY_WRITEABLE != 0);
    // Sizes are powers of two, so this is quicker than division.
    let shift = dtype.size().trailing_zeros();
    let is_whole = |(&extent, &stride): (&usize, &isize)| extent == 1 || stride.trailing_zeros() >= shift;
    if !address.is_multiple_of(dtype.part().size()) || !shape.iter().zip(array.strides()).all(is_whole) {
        let copy = object.call_method0(intern!(array.py(), "copy"))?;
        return Ok(Array { object, writable, aligned_copy: Some(copy.clone()), ..describe(copy.cast()?)? });
    }
    let (shape, mut strides) = (Shape::from_slice(shape), Strides::from_slice(array.strides()));
    strides.iter_mut().for_each(|stride| *stride >>= shift);
    let elements = Elements { address: address as u64, dtype, shape, strides, home: Home::Host };
    Ok(Array { writable, ..Array::new(object, elements) })
}

/// A row-major array: new, or else in `data`, which must stay alive.
unsafe fn new<'py>(
    py: Python<'py>,
    dtype: DType,
    shape: &[usize],
    data: *mut c_void,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (descr, rank) = (descr(py, dtype)?.into_dtype_ptr(), shape.len() as c_int);
    let flags = if data.is_null() { 0 } else { NPY_ARRAY_WRITEABLE };
    // SAFETY: the call takes over our reference to the type, only reads the shape, and gives an array or sets an error.
    unsafe {
        let class = npyffi::get_type_object(py, NpyTypes::PyArray_Type);
        let shape = shape.as_ptr().cast::<npy_intp>().cast_mut();
        let array =
            PY_ARRAY_API.PyArray_NewFromDescr(py, class, descr, rank, shape, null_mut(), data, flags, null_mut());
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}

pub fn empty<'py>(py: Python<'py>, spec: &OutputSpec) -> PyResult<Array<'py>> {
    // SAFETY: it has memory of its own.
    describe(&unsafe { new(py, spec.dtype, &spec.shape, null_mut()) }?)
}

/// Whether an output on the CPU is better in an array of NumPy's own than in our pool.
pub fn is_small(dtype: DType, shape: &[usize]) -> bool {
    shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent)) < POOLED_BYTES
}

/// An array as NumPy would return it: a scalar if it has no axes.
pub fn returned<'py>(array: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (py, array) = (array.py(), array.cast_into::<PyUntypedArray>()?);
    // SAFETY: the call takes over our reference.
    unsafe { Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_Return(py, array.into_ptr().cast())) }
}

pub fn copy_of<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the array is new, so nothing else uses its memory, which has this size.
    unsafe {
        let array = new(py, tensor.dtype(), tensor.shape(), null_mut())?;
        let data = (*array.as_array_ptr()).fields.data.cast();
        let bytes = std::slice::from_raw_parts_mut(data, tensor.size() * tensor.dtype().size());
        py.detach(|| tensor.read_into(bytes)).raise()?;
        Ok(array.into_any())
    }
}

/// A new output, which nothing else holds, as NumPy would give it: a scalar if it has no axes.
pub fn result<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    if tensor.device().limits().is_some() || is_small(tensor.dtype(), tensor.shape()) {
        return returned(copy_of(py, tensor)?);
    }
    let (data, base) = (tensor.host_ptr().raise()?, Bound::new(py, Handle(tensor.clone()))?);
    // SAFETY: the tensor is row-major, and the array takes over our reference to what holds it.
    unsafe {
        let array = new(py, tensor.dtype(), tensor.shape(), data.cast())?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()) {
            0 => Ok(array.into_any()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}
