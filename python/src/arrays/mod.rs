//! The caller's arrays, whatever their kind: where each one is, with no copy made.

pub mod adapter;
pub mod ndarray;
mod torch;

use std::sync::Arc;

use fusefold::{DType, ForeignArray, Tensor};
use numpy::PyUntypedArray;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;

pub use self::adapter::Framework;
use crate::package::Import;
use crate::tensor::Handle;

pub type Shape = SmallVec<[usize; 4]>;
type Strides = SmallVec<[isize; 4]>;

/// Where an array's elements are.
struct Elements {
    address: u64,
    dtype: DType,
    shape: Shape,
    strides: Strides,
    home: Home,
}

pub struct Array<'py> {
    pub object: Bound<'py, PyAny>,
    /// None for NumPy's arrays and our own tensors.
    pub framework: Option<Framework<'py>>,
    pub dtype: DType,
    pub shape: Shape,
    /// In elements.
    pub strides: Strides,
    /// That of its first element, unless it is one of our own tensors.
    pub address: u64,
    pub home: Home,
    pub writable: bool,
    /// What must be held until a GPU is done with it.
    pub owner: Option<Bound<'py, PyAny>>,
    /// What is at `address`, where the elements of the NumPy array itself are not aligned.
    pub aligned_copy: Option<Bound<'py, PyAny>>,
}

#[derive(Clone)]
pub enum Home {
    Host,
    /// With the number of its device.
    Cuda(u32),
    Own(Tensor),
}

impl<'py> Array<'py> {
    /// A writable one of no framework's, which needs no owner.
    fn new(object: Bound<'py, PyAny>, Elements { address, dtype, shape, strides, home }: Elements) -> Self {
        let (framework, owner, aligned_copy) = (None, None, None);
        Array { object, framework, dtype, shape, strides, address, home, writable: true, owner, aligned_copy }
    }

    pub fn foreign(&self) -> ForeignArray {
        let mut foreign = ForeignArray::new(self.address, self.dtype, &self.shape, &self.strides);
        if let Some(owner) = &self.owner {
            foreign = foreign.owner(Arc::new(owner.clone().unbind()));
        }
        if self.writable { foreign } else { foreign.read_only() }
    }

    /// Where it is, for a message.
    pub fn place(&self) -> String {
        match &self.home {
            Home::Host => "cpu".into(),
            Home::Cuda(ordinal) => format!("cuda:{ordinal}"),
            Home::Own(tensor) => format!("{} (as a fusefold tensor)", tensor.device().info().name),
        }
    }
}

/// The strides of a new array.
pub fn row_major(shape: &[usize]) -> Shape {
    let mut strides = Shape::from_elem(1, shape.len());
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis].max(1));
    strides
}

pub fn dtype_named(name: &str) -> PyResult<DType> {
    let found = DType::ALL.into_iter().find(|dtype| dtype.name() == name);
    found.ok_or_else(|| PyTypeError::new_err(format!("fusefold has no type {name}")))
}

/// The array that `object` is, if it is of a kind that we know. One that would be misread is an error.
pub fn recognise<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<Array<'py>>> {
    static ADAPTER_OF: Import = Import::new("fusefold._frameworks", "adapter_of");
    if let Ok(array) = object.cast_exact::<PyUntypedArray>() {
        return ndarray::describe(array).map(Some);
    }
    if let Some(array) = torch::describe(object)? {
        return Ok(Some(array));
    }
    if let Ok(handle) = object.cast::<Handle>() {
        let tensor = &handle.get().0;
        let (shape, strides, home) = (tensor.shape().into(), tensor.strides().into(), Home::Own(tensor.clone()));
        return Ok(Some(Array::new(
            object.clone(),
            Elements { address: 0, dtype: tensor.dtype(), shape, strides, home },
        )));
    }
    match crate::package::call(ADAPTER_OF.get(object.py())?, (object.get_type(),))? {
        adapter if !adapter.is_none() => Framework::new(adapter)?.describe(object).map(Some),
        _ => object.cast::<PyUntypedArray>().ok().map(ndarray::describe).transpose(),
    }
}

/// The same, with a list or one of NumPy's scalars made an array.
pub fn converted<'py>(object: &Bound<'py, PyAny>) -> PyResult<Array<'py>> {
    static CONVERT: Import = Import::new("fusefold._frameworks", "convert");
    let convert = || ndarray::describe(crate::package::call(CONVERT.get(object.py())?, (object,))?.cast()?);
    recognise(object)?.map_or_else(convert, Ok)
}

/// The name of the type, and the shape, of an array. For anything else it is `None`.
#[pyfunction]
pub fn describe<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<(&'static str, Bound<'py, PyTuple>)>> {
    recognise(object)?.map(|array| Ok((array.dtype.name(), PyTuple::new(object.py(), array.shape)?))).transpose()
}
