//! ocl's queues and buffers.

use std::sync::Arc;

use crate::api::{Device, OpenOptions, Tensor};
use crate::driver::opencl::{self, OpenCl};
use crate::dsl::Spec;
use crate::error::Result;

impl Device {
    /// A device that enqueues its work on your in-order queue, in order with your own.
    pub fn from_opencl(queue: ocl::Queue) -> Result<Device> {
        Ok(Device::new(Arc::new(OpenCl::on_queue(queue, "opencl".into())?), &OpenOptions::default()))
    }

    /// The queue of an OpenCL device.
    pub fn opencl_queue(&self) -> Result<&ocl::Queue> {
        Ok(&self.driver::<OpenCl>("OpenCL")?.queue)
    }

    /// A tensor that views a buffer of the device's context, and keeps it alive. Calls may write to it, unless it is
    /// `READ_ONLY`. Only its whole 32-bit words can be viewed.
    pub fn tensor_from_opencl<T: ocl::OclPrm>(&self, buffer: &ocl::Buffer<T>, spec: Spec) -> Result<Tensor> {
        self.adopt(self.driver::<OpenCl>("OpenCL")?.import(buffer.as_core())?, &spec)
    }
}

impl Tensor {
    /// The buffer that holds it, and the byte offset of its first element. fusefold never reuses that buffer.
    pub fn opencl_buffer(&self) -> Result<(&ocl::core::Mem, u64)> {
        self.device().driver::<OpenCl>("OpenCL")?;
        self.0.lease.escape();
        Ok((opencl::buffer(&self.0.lease), self.byte_offset()))
    }
}
