//! wgpu's devices, buffers and command encoders.

use std::sync::Arc;

use crate::api::{Call, Device, Element, OpenOptions, Outputs, Tensor};
use crate::driver::wgpu::{Wgpu, buffer};
use crate::dsl::Spec;
use crate::error::Result;

impl Device {
    /// A device that submits its work to your queue, within the features and limits that you asked for.
    ///
    /// It uses `SUBGROUP`, `SHADER_F64`, `SHADER_INT64` and `SHADER_INT64_ATOMIC_ALL_OPS` where you have them, and leaves
    /// your error handlers alone.
    pub fn from_wgpu(device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Device> {
        let driver = Wgpu::on_queue(device.clone(), queue.clone(), "wgpu".into())?;
        driver.link.shared_queue()?;
        Ok(Device::new(Arc::new(driver), &OpenOptions::default()))
    }

    /// The device and queue of a wgpu device.
    pub fn wgpu_queue(&self) -> Result<(&wgpu::Device, &wgpu::Queue)> {
        let link = &self.driver::<Wgpu>("wgpu")?.link;
        Ok((&link.device, link.shared_queue()?))
    }

    /// A tensor that views a buffer of the device, and keeps it alive. Calls may write to it.
    ///
    /// Its usage needs `STORAGE`, and `COPY_SRC` for reading the tensor itself back. Only its whole 32-bit words can
    /// be viewed. Keep the tensor between calls: a new one needs new bind groups.
    pub fn tensor_from_wgpu(&self, buffer: &wgpu::Buffer, spec: Spec) -> Result<Tensor> {
        self.adopt(self.driver::<Wgpu>("wgpu")?.import(buffer.clone())?, &spec)
    }
}

impl Call<'_> {
    /// As [`eval`](Self::eval), but it records a compute pass into your encoder and submits no kernels. The outputs
    /// hold their values only once you have submitted that.
    ///
    /// The buffers of its tensors are never reused, so give a call that repeats its own [outputs](Self::output).
    pub fn record(&self, encoder: &mut wgpu::CommandEncoder) -> Result<Outputs> {
        let device = self.device();
        let driver = device.driver::<Wgpu>("wgpu")?;
        self.run(&device, Some(&mut |dispatches, memory| driver.record(encoder, dispatches, memory)))
    }
}

impl Tensor {
    /// The buffer that holds it, and the byte offset of its first element. fusefold never reuses that buffer.
    pub fn wgpu_buffer(&self) -> Result<(&wgpu::Buffer, u64)> {
        self.device().wgpu_queue()?;
        self.0.lease.escape();
        Ok((buffer(&self.0.lease), self.byte_offset()))
    }

    /// As [`to_vec`](Self::to_vec) on a wgpu device, but it yields instead of blocking. It works with any executor,
    /// and you need not poll the device. The elements are taken when the future is first polled.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        let driver = self.device().driver::<Wgpu>("wgpu")?;
        self.check_type::<T>()?;
        let mut words = self.room::<T::Bits>()?;
        if !words.is_empty() {
            let packed = self.packed()?;
            driver.read_async(&packed.0.lease, packed.byte_offset(), bytemuck::cast_slice_mut(&mut words)).await?;
        }
        // The queue has just been waited for, so this is brief.
        self.device().runtime().read([self.reading(&mut [])])?;
        Ok(words.into_iter().map(T::from_bits).collect())
    }
}
