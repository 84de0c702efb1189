//! Arrays in the host's memory, on their way to a tensor or a call.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Element;
use crate::driver::host::Shared;
use crate::dsl::Spec;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::layout::{Layout, tuple};

/// An array in the host's memory, borrowed or owned: what [`Device::tensor`](crate::Device::tensor) and
/// [`Call::bind`](crate::Call::bind) take.
///
/// Slices, arrays and vectors convert to one, as do the arrays of `ndarray` and `nalgebra` under those features.
/// Making one never fails: a layout that does not fit its bytes is reported where it is used.
///
/// ```
/// use fusefold::{Device, HostArray, Spec};
///
/// let values = [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0];
/// let matrix = Device::cpu().tensor(HostArray::from(&values).with_spec(Spec::f32([2, 3])))?;
/// assert_eq!(matrix.shape(), [2, 3]);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone)]
pub struct HostArray<'a> {
    pub(super) data: Data<'a>,
    spec: Spec,
}

#[derive(Clone)]
pub(super) enum Data<'a> {
    Borrowed(&'a [u8]),
    Shared(Shared),
}

impl<'a> HostArray<'a> {
    /// Borrows the bytes of an array, which are in this machine's byte order and need not be aligned.
    pub fn from_bytes(bytes: &'a [u8], spec: Spec) -> Self {
        HostArray { data: Data::Borrowed(bytes), spec }
    }

    /// Holds on to the owner of an array's bytes, such as a memory map. A tensor on the CPU uses them without a copy
    /// where they are aligned, and never writes to them: an update in place copies them first.
    pub fn shared(owner: impl AsRef<[u8]> + Send + Sync + 'static, spec: Spec) -> Self {
        HostArray { data: Data::Shared(Arc::new(owner)), spec }
    }

    /// The same bytes, with another type or layout.
    #[must_use]
    pub fn with_spec(self, spec: Spec) -> Self {
        HostArray { spec, ..self }
    }

    /// Its type and layout.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The buffer that its layout describes.
    pub fn bytes(&self) -> &[u8] {
        match &self.data {
            Data::Borrowed(bytes) => bytes,
            Data::Shared(owner) => (**owner).as_ref(),
        }
    }

    /// The type, the bytes from the lowest element to the highest, and the layout within those.
    pub(super) fn trimmed(&self) -> Result<(DType, &[u8], Layout)> {
        let (dtype, layout) = self.described()?;
        let span = byte_span(dtype, layout);
        let offset = if span.is_empty() { 0 } else { layout.offset - (span.start / dtype.size() as u64) as i64 };
        Ok((dtype, &self.bytes()[span.start as usize..span.end as usize], Layout { offset, ..layout.clone() }))
    }

    /// This array, or a copy where the CPU could not read it in place.
    pub(super) fn aligned(self) -> Self {
        match self.described() {
            Ok((dtype, _)) if !is_aligned(self.bytes(), dtype) => {
                HostArray::from(bytemuck::pod_collect_to_vec::<u8, u64>(self.bytes())).with_spec(self.spec)
            }
            _ => self,
        }
    }

    pub(super) fn described(&self) -> Result<(DType, &Layout)> {
        fitting(&self.spec, self.bytes().len() as u64)
    }
}

/// Whether the CPU can read elements of `dtype` in place.
pub(super) fn is_aligned(bytes: &[u8], dtype: DType) -> bool {
    bytes.as_ptr().addr().is_multiple_of(dtype.size())
}

/// The layout must have been checked.
pub(super) fn byte_span(dtype: DType, layout: &Layout) -> Range<u64> {
    let size = dtype.size() as u64;
    layout.span().map_or(0..0, |span| span.start as u64 * size..span.end as u64 * size)
}

/// The array that `spec` describes, if it lies within a buffer of `bytes`.
pub(super) fn fitting(spec: &Spec, bytes: u64) -> Result<(DType, &Layout)> {
    let (dtype, layout) = spec.array().ok_or_else(|| Error::Data("the spec is a number, not an array".into()))?;
    layout.check()?;
    match byte_span(dtype, layout).end {
        needed if needed > bytes => Err(Error::Data(format!(
            "the buffer is too small: {dtype} with shape {}, strides {} and offset {} needs {needed} bytes, and it has \
             {bytes}",
            tuple(&layout.shape),
            tuple(&layout.strides),
            layout.offset
        ))),
        _ => Ok((dtype, layout)),
    }
}

impl<'a, T: Element> From<&'a [T]> for HostArray<'a> {
    fn from(elements: &'a [T]) -> Self {
        HostArray::from_bytes(bytemuck::cast_slice(elements), Spec::new(T::DTYPE, [elements.len()]))
    }
}

impl<'a, T: Element, const N: usize> From<&'a [T; N]> for HostArray<'a> {
    fn from(elements: &'a [T; N]) -> Self {
        elements.as_slice().into()
    }
}

impl<'a, T: Element> From<&'a Vec<T>> for HostArray<'a> {
    fn from(elements: &'a Vec<T>) -> Self {
        elements.as_slice().into()
    }
}

impl<T: Element> From<Vec<T>> for HostArray<'_> {
    fn from(elements: Vec<T>) -> Self {
        struct Owner<T>(Vec<T>);
        impl<T: Element> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        let spec = Spec::new(T::DTYPE, [elements.len()]);
        HostArray::shared(Owner(elements), spec)
    }
}

impl fmt::Debug for HostArray<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostArray").field(&self.spec).finish()
    }
}
