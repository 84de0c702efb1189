//! cudarc's streams and slices, and other frameworks' streams and pointers.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaSlice, CudaStream};

use crate::api::host::{byte_span, fitting};
use crate::api::{Device, OpenOptions, Tensor};
use crate::driver::Memory;
use crate::driver::cuda::{self, Cuda};
use crate::dsl::Spec;
use crate::dtype::DType;
use crate::error::{Error, Result};

/// Another framework's array in device memory, as DLPack or the CUDA array interface describes it: what
/// [`Device::tensor_from_cuda_array`] takes.
pub struct CudaArray {
    /// Where `spec` counts from.
    address: u64,
    spec: Spec,
    writable: bool,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl CudaArray {
    /// The array whose element `[0, 0, ...]` is at `address`. The strides count elements, and may be negative.
    pub fn new(address: u64, dtype: DType, shape: &[usize], strides: &[isize]) -> CudaArray {
        let backwards = shape.iter().zip(strides).filter(|&(_, &stride)| stride < 0 && !shape.contains(&0));
        let reach = backwards.map(|(extent, stride)| (extent - 1).saturating_mul(stride.unsigned_abs()));
        let offset = reach.fold(0, usize::saturating_add);
        // An array that would start below address 0 is refused as a null pointer.
        let address = address.saturating_sub(offset.saturating_mul(dtype.size()) as u64);
        CudaArray { address, spec: Spec::strided(dtype, shape, strides, offset), writable: true, owner: None }
    }

    /// Has a call that would write to it refused.
    #[must_use]
    pub fn read_only(self) -> CudaArray {
        CudaArray { writable: false, ..self }
    }

    /// What keeps the memory alive. It is held while the tensor or a view of it lives, while work that uses it is
    /// unfinished, and while a graph that has captured such work exists. If that outlasts the tensor, it is dropped in a
    /// later evaluation, read, [`wait`](Device::wait) or [`trim`](Device::trim) on any stream of the device.
    ///
    /// It costs an event for each call. Memory from an allocator that frees in the order of this stream needs none.
    #[must_use]
    pub fn owner(self, owner: Arc<dyn Any + Send + Sync>) -> CudaArray {
        CudaArray { owner: Some(owner), ..self }
    }
}

impl Device {
    /// A device that enqueues its work on your stream, in order with your own.
    pub fn from_cuda(stream: Arc<CudaStream>) -> Result<Device> {
        Ok(Device::new(Arc::new(Cuda::on_stream(stream)?), &OpenOptions::default()))
    }

    /// This device on another stream, such as a framework's current one. A null `stream` is the legacy default stream.
    ///
    /// It has the settings of this handle, and shares its plans, kernels and memory cap. It is cheap enough to make for
    /// each call. A tensor belongs to the stream whose handle made it, and a call cannot mix those of two streams.
    ///
    /// # Safety
    ///
    /// `stream` must be of this device's context, which for [`Device::open`] is the primary one. It must be alive
    /// whenever the handle or one of its tensors is used. They may be dropped later.
    pub unsafe fn on_cuda_stream(&self, stream: CUstream) -> Result<Device> {
        let driver = Arc::new(unsafe { self.driver::<Cuda>("CUDA")?.sibling(stream) }?);
        Ok(self.with(|handle| handle.runtime = Arc::new(handle.runtime.sibling(driver))))
    }

    /// The stream of a CUDA device.
    pub fn cuda_stream(&self) -> Result<&Arc<CudaStream>> {
        Ok(&self.driver::<Cuda>("CUDA")?.stream)
    }

    /// A tensor that views a slice of the device's stream, and keeps it alive. Calls may write any bytes to it, so its
    /// type must be one for which all are valid.
    ///
    /// Work on the device's stream is ordered with calls. Work on your other streams is not, so join those streams
    /// yourself.
    ///
    /// ```compile_fail,E0277
    /// # use fusefold::{Device, Spec, cudarc::driver::CudaSlice};
    /// fn view(device: &Device, flags: std::sync::Arc<CudaSlice<bool>>) {
    ///     device.tensor_from_cuda(flags, Spec::u8([4]));
    /// }
    /// ```
    pub fn tensor_from_cuda<T: Pod>(&self, slice: Arc<CudaSlice<T>>, spec: Spec) -> Result<Tensor> {
        self.adopt(self.driver::<Cuda>("CUDA")?.import(slice)?, &spec)
    }

    /// A tensor that views device memory at `address`, from which `spec` counts.
    ///
    /// # Safety
    ///
    /// As for [`tensor_from_cuda_array`](Self::tensor_from_cuda_array), from `address` to the last element.
    pub unsafe fn tensor_from_cuda_ptr(&self, address: u64, spec: Spec) -> Result<Tensor> {
        unsafe { self.tensor_from_cuda_array(CudaArray { address, spec, writable: true, owner: None }) }
    }

    /// A tensor that views another framework's array. Making one calls no driver.
    ///
    /// # Safety
    ///
    /// Every byte from the array's lowest element to its highest must be device memory of this device's context. It
    /// must stay so until the work of every call that uses the tensor or a view of it is done, which an
    /// [owner](CudaArray::owner) can see to. Nothing on another stream may write it at the same time as that work, or
    /// use it if that work writes it.
    pub unsafe fn tensor_from_cuda_array(&self, array: CudaArray) -> Result<Tensor> {
        self.driver::<Cuda>("CUDA")?;
        let spec = array.spec.clone();
        self.adopt(array.memory()?, &spec)
    }
}

impl CudaArray {
    fn memory(self) -> Result<Memory> {
        let (dtype, layout) = fitting(&self.spec, (u64::MAX - 32).saturating_sub(self.address))?;
        let bytes = byte_span(dtype, layout).end;
        if self.address == 0 && bytes > 0 {
            return Err(Error::Data("the CUDA pointer is null".into()));
        }
        let mut memory = cuda::borrow(self.address, bytes, self.owner);
        memory.writable = self.writable;
        Ok(memory)
    }
}

impl Tensor {
    /// The device address of its first element, for work that you enqueue on the device's
    /// [stream](Device::cuda_stream) while the tensor lives.
    pub fn cuda_ptr(&self) -> Result<u64> {
        self.device().driver::<Cuda>("CUDA")?;
        Ok(cuda::address(&self.0.lease) + self.byte_offset())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn negative_strides_reach_below_the_first_element() {
        let own = |address, shape: &[usize], strides: &[isize]| {
            let memory = CudaArray::new(address, DType::F32, shape, strides).memory()?;
            Ok::<_, Error>(cuda::address(&memory) + memory.own.start..cuda::address(&memory) + memory.own.end)
        };
        assert_eq!(own(4100, &[3, 2], &[-10, 1]).unwrap(), 4020..4108);
        assert_eq!(own(4100, &[3, 2], &[-2, -1]).unwrap(), 4080..4104);
        assert!(own(0, &[0, 2], &[-2, -1]).unwrap().is_empty());
        assert!(
            [own(8, &[4], &[-1]), own(4096, &[usize::MAX], &[isize::MIN]), own(4096, &[2], &[])]
                .iter()
                .all(Result::is_err)
        );
    }
}
