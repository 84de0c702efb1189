//! cudarc's streams and slices, and other frameworks' streams and pointers.

use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaSlice, CudaStream};

use crate::api::{Device, ForeignArray, OpenOptions, Tensor};
use crate::driver::cuda::{self, Cuda};
use crate::dsl::Spec;
use crate::error::Result;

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
    /// As for [`tensors_from_foreign`](Self::tensors_from_foreign), from `address` to the last element.
    pub unsafe fn tensor_from_cuda_ptr(&self, address: u64, spec: Spec) -> Result<Tensor> {
        self.driver::<Cuda>("CUDA")?;
        Ok(unsafe { self.tensors_from_foreign(&[ForeignArray::from_spec(address, spec)]) }?.remove(0))
    }

    /// Has what is enqueued on `stream` from now on wait for this device's work so far. The host does not wait.
    ///
    /// # Safety
    ///
    /// `stream` must be alive, and of this device's context.
    pub unsafe fn precede_cuda_stream(&self, stream: CUstream) -> Result<()> {
        unsafe { self.driver::<Cuda>("CUDA")?.precede(stream) }
    }

    /// Whether its stream is being captured into a CUDA graph, so that it cannot be waited for.
    pub fn is_capturing(&self) -> Result<bool> {
        Ok(self.runtime().driver.capture()?.is_some())
    }

    /// Names the folders that hold Python's packages, for a program that knows them, as a Python extension does. NVRTC
    /// is then looked for there first, and `python3` is not asked. Only the first call counts.
    pub fn set_python_packages(folders: Vec<PathBuf>) {
        let _ = cuda::nvrtc::PYTHON_PACKAGES.set(folders);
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
