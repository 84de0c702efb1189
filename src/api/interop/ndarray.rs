//! ndarray's arrays.

use ndarray::{ArrayBase, ArrayD, ArrayView, Data, Dimension};

use crate::api::{Element, HostArray, Tensor};
use crate::dsl::Spec;
use crate::error::{Error, Result};

/// It borrows a view whose elements have no gaps between them, in any order. Another is copied, as the gaps may be
/// someone else's to write.
impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for HostArray<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        let (shape, strides) = (view.shape(), view.strides());
        let Some(elements) = view.to_slice_memory_order() else {
            return HostArray::from(view.iter().copied().collect::<Vec<T>>()).with_spec(Spec::new(T::DTYPE, shape));
        };
        let backwards = shape.iter().zip(strides).filter(|&(_, &stride)| stride < 0);
        let offset = backwards.map(|(extent, stride)| extent.saturating_sub(1) * stride.unsigned_abs()).sum();
        HostArray::from(elements).with_spec(Spec::strided(T::DTYPE, shape, strides, offset))
    }
}

impl<'a, T: Element, S: Data<Elem = T>, D: Dimension> From<&'a ArrayBase<S, D>> for HostArray<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl Tensor {
    /// Its elements, as an array of the same shape. `T` must be its type.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?).map_err(|error| Error::Data(error.to_string()))
    }
}
