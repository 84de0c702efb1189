//! Arrays on a device: their views, and reading them back.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::{Device, Element, HostArray};
use crate::dsl::Spec;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::Output;
use crate::layout::{Index, Layout, tuple};
use crate::runtime::Lease;
use crate::tree::Number;

/// An array on a device. It is a shared handle: a clone or a view has the same elements, and sees updates to them.
///
/// Operators and NumPy's functions on it give a lazy [`Expr`](crate::Expr). Views copy nothing.
///
/// ```
/// use fusefold::{Device, s};
///
/// let x = Device::cpu().tensor(&[0, 1, 2, 3, 4, 5])?.reshape([2, 3])?;
/// assert_eq!(x.slice(s![.., 1..])?.t().to_vec::<i32>()?, [1, 4, 2, 5]);
/// assert_eq!(x.to_string(), "[[0, 1, 2],\n [3, 4, 5]]");
/// assert_eq!(x.max().axis(1).to_vec::<i32>()?, [2, 5]);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor(pub(super) Arc<Array>);

pub(super) struct Array {
    pub lease: Arc<Lease>,
    pub dtype: DType,
    /// Checked, and within the lease.
    pub layout: Layout,
    /// Those of `layout`, in the types that users have.
    shape: SmallVec<[usize; 4]>,
    strides: SmallVec<[isize; 4]>,
    device: Device,
}

impl Tensor {
    pub(super) fn new(device: &Device, lease: impl Into<Arc<Lease>>, dtype: DType, layout: Layout) -> Tensor {
        let shape = layout.shape.iter().map(|&extent| extent as usize).collect();
        let strides = layout.strides.iter().map(|&stride| stride as isize).collect();
        Tensor(Arc::new(Array { lease: lease.into(), dtype, layout, shape, strides, device: device.clone() }))
    }

    /// A new output of a call, which has no lease if it is empty.
    pub(super) fn output(device: &Device, output: &Output, lease: Option<Lease>) -> Result<Tensor> {
        let lease = lease.map_or_else(|| device.runtime().allocate(0), Ok)?;
        Ok(Tensor::new(device, lease, output.dtype, Layout::contiguous(&output.shape)))
    }

    /// The handle that made it.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// For each axis, the distance between neighbours, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.0.strides
    }

    /// The number of elements.
    pub fn size(&self) -> usize {
        self.0.layout.size() as usize
    }

    /// Whether one is a clone of the other, as the output of an input that was updated is of that input.
    pub fn is(&self, other: &Tensor) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn view(&self, layout: Layout) -> Tensor {
        Tensor::new(self.device(), self.0.lease.clone(), self.dtype(), layout)
    }

    /// NumPy's basic indexing, written with [`s!`](crate::s).
    pub fn slice(&self, items: impl AsRef<[Index]>) -> Result<Tensor> {
        Ok(self.view(self.0.layout.slice(items.as_ref())?))
    }

    /// The axes in the opposite order.
    #[must_use]
    pub fn t(&self) -> Tensor {
        self.view(self.0.layout.reversed())
    }

    /// The axes in this order.
    pub fn transpose(&self, axes: impl AsRef<[i64]>) -> Result<Tensor> {
        Ok(self.view(self.0.layout.transpose(axes.as_ref())?))
    }

    /// With two axes exchanged.
    pub fn swapaxes(&self, axis1: i64, axis2: i64) -> Result<Tensor> {
        Ok(self.view(self.0.layout.swapaxes(axis1, axis2)?))
    }

    /// Repeated to fill `shape`. Such a view cannot be written to.
    pub fn broadcast_to(&self, shape: impl IntoIterator<Item = impl Into<Number>>) -> Result<Tensor> {
        Ok(self.view(self.0.layout.broadcast_to(&extents(shape)?)?))
    }

    /// The same elements with another shape, in which one extent may be -1. As in NumPy, it is a view where strides
    /// allow, and else a copy.
    pub fn reshape(&self, shape: impl IntoIterator<Item = impl Into<Number>>) -> Result<Tensor> {
        let shape: Vec<i64> = extents(shape)?;
        match self.0.layout.reshape(&shape)? {
            Some(layout) => Ok(self.view(layout)),
            None => self.copy()?.reshape(shape),
        }
    }

    /// A row-major copy, on the same device.
    pub fn copy(&self) -> Result<Tensor> {
        self.expr().eval()
    }

    /// This tensor if it is on `device`, with that handle's settings, and else a copy made through the host.
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        if device == self.device() {
            return Ok(Tensor::new(device, self.0.lease.clone(), self.dtype(), self.0.layout.clone()));
        }
        device.tensor(self.to_host()?)
    }

    /// A row-major copy in the host's memory, of whatever type it has.
    pub fn to_host(&self) -> Result<HostArray<'static>> {
        Ok(HostArray::shared(self.to_bytes()?, Spec::new(self.dtype(), self.shape())))
    }

    /// Its one element. `T` must be its type.
    pub fn item<T: Element>(&self) -> Result<T> {
        self.check_type::<T>()?;
        if self.size() != 1 {
            return Err(Error::Data(format!("`item` needs one element, and the shape is {}", tuple(self.shape()))));
        }
        let mut bits = T::Bits::zeroed();
        self.read(bytemuck::bytes_of_mut(&mut bits))?;
        Ok(T::from_bits(bits))
    }

    /// Its elements in row-major order. `T` must be its type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.check_type::<T>()?;
        Ok(self.download()?.into_iter().map(T::from_bits).collect())
    }

    /// The bytes of its elements, in row-major order and this machine's byte order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        self.download()
    }

    /// The same, into `bytes`, which must be just long enough.
    pub fn read_into(&self, bytes: &mut [u8]) -> Result<()> {
        match self.0.layout.size() * self.dtype().size() as u64 {
            own if own == bytes.len() as u64 => self.read(bytes),
            own => Err(Error::Data(format!("the tensor has {own} bytes, and the buffer {}", bytes.len()))),
        }
    }

    fn download<T: Pod>(&self) -> Result<Vec<T>> {
        let mut words = self.room()?;
        self.read(bytemuck::cast_slice_mut(&mut words))?;
        Ok(words)
    }

    pub(super) fn read(&self, data: &mut [u8]) -> Result<()> {
        let packed = self.packed()?;
        self.device().runtime().read([packed.reading(data)])
    }

    /// The copy of a packed tensor to `data`.
    pub(super) fn reading<'a>(&'a self, data: &'a mut [u8]) -> (&'a Lease, u64, &'a mut [u8]) {
        (&self.0.lease, self.byte_offset(), data)
    }

    pub(super) fn check_type<T: Element>(&self) -> Result<()> {
        match (self.dtype(), T::DTYPE) {
            (has, wanted) if has == wanted => Ok(()),
            (has, wanted) => Err(Error::Data(format!("the tensor is {has}, not {wanted}: `astype` converts it"))),
        }
    }

    /// Host memory of its size.
    pub(super) fn room<T: Pod>(&self) -> Result<Vec<T>> {
        let bytes = self.0.layout.size() * self.dtype().size() as u64;
        let len = usize::try_from(bytes / size_of::<T>() as u64).ok();
        len.and_then(|len| bytemuck::allocation::try_zeroed_vec(len).ok()).ok_or_else(|| Error::out_of_memory(bytes))
    }

    /// This tensor if it is row-major with no gaps, and else a copy that is.
    pub(super) fn packed(&self) -> Result<Tensor> {
        if self.0.layout.is_contiguous() { Ok(self.clone()) } else { self.copy() }
    }

    /// Where the first element is in the lease.
    pub(super) fn byte_offset(&self) -> u64 {
        if self.size() == 0 { 0 } else { self.0.layout.offset as u64 * self.dtype().size() as u64 }
    }
}

fn extents<T: TryFrom<i128>>(shape: impl IntoIterator<Item = impl Into<Number>>) -> Result<Vec<T>> {
    let extent = |extent: Number| match extent {
        Number::Int(whole) => whole.try_into().map_err(|_| format!("the extent {extent} is out of range")),
        Number::Bool(_) | Number::Float(_) => Err(format!("an extent must be an integer, not {extent}")),
    };
    shape.into_iter().map(|item| extent(item.into()).map_err(Error::Data)).collect()
}
