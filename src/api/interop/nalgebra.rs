//! nalgebra's matrices.

use nalgebra::{DMatrix, Dim, Matrix, RawStorage, Scalar, Storage};

use crate::api::{Element, HostArray, Tensor};
use crate::dsl::Spec;
use crate::error::{Error, Result};
use crate::layout::tuple;

/// A column vector has one axis, and any other matrix two. It is borrowed, unless it is a view with gaps.
impl<'a, T: Element + Scalar, R: Dim, C: Dim, S: Storage<T, R, C>> From<&'a Matrix<T, R, C, S>> for HostArray<'a> {
    fn from(matrix: &'a Matrix<T, R, C, S>) -> Self {
        let (rows, columns) = matrix.shape();
        let rank = if C::try_to_usize() == Some(1) { 1 } else { 2 };
        let spec = Spec::strided(T::DTYPE, &[rows, columns][..rank], &[1, rows as isize][..rank], 0);
        let (down, across) = matrix.strides();
        let array = if !matrix.is_empty() && (rows == 1 || down == 1) && (columns == 1 || across == rows) {
            // SAFETY: the strides show that the elements are exactly these, and `matrix` borrows them.
            HostArray::from(unsafe { std::slice::from_raw_parts(RawStorage::ptr(&matrix.data), matrix.len()) })
        } else {
            HostArray::from(matrix.iter().copied().collect::<Vec<T>>())
        };
        array.with_spec(spec)
    }
}

impl Tensor {
    /// Its elements as a matrix, which has one column if the tensor has one axis. `T` must be its type.
    pub fn to_nalgebra<T: Element + Scalar>(&self) -> Result<DMatrix<T>> {
        let (rows, columns) = match *self.shape() {
            [] => (1, 1),
            [rows] => (rows, 1),
            [rows, columns] => (rows, columns),
            ref shape => return Err(Error::Data(format!("shape {} is not that of a matrix", tuple(shape)))),
        };
        Ok(DMatrix::from_row_slice(rows, columns, &self.to_vec()?))
    }
}
