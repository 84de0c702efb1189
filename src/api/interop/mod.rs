//! Devices made from the user's queues, tensors that view the user's buffers, and other crates' host arrays.

#[cfg(feature = "cuda")]
mod cuda;
pub mod foreign;
#[cfg(feature = "nalgebra")]
mod nalgebra;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "opencl")]
mod opencl;
pub mod repeat;
mod targets;
#[cfg(feature = "wgpu")]
mod wgpu;

use super::Device;
use crate::driver::{Driver, Memory};
use crate::dtype::DType;
use crate::error::{Error, Result};

impl Device {
    /// Its driver, if that is the one called `name`.
    fn driver<D: Driver>(&self, name: &str) -> Result<&D> {
        let driver: &dyn std::any::Any = &*self.runtime().driver;
        driver.downcast_ref().ok_or_else(|| Error::Data(format!("this needs a {name} device, not {self}")))
    }

    /// A tensor in the user's `memory`, whose own part `spec` describes.
    #[cfg(any(feature = "cuda", feature = "opencl", feature = "wgpu"))]
    fn adopt(&self, memory: Memory, spec: &crate::Spec) -> Result<super::Tensor> {
        let (dtype, layout) = super::host::fitting(spec, memory.own.end - memory.own.start)?;
        let offset = layout.offset.wrapping_add(first_element(&memory, dtype)?);
        let layout = crate::layout::Layout { offset, ..layout.clone() };
        Ok(super::Tensor::new(self, crate::runtime::Lease::foreign(memory), dtype, layout))
    }
}

/// The element of `memory` at which its own part starts.
fn first_element(memory: &Memory, dtype: DType) -> Result<i64> {
    let (start, size) = (memory.own.start, dtype.size() as u64);
    if start.is_multiple_of(size) { Ok((start / size) as i64) } else { Err(misaligned(dtype)) }
}

fn misaligned(dtype: DType) -> Error {
    Error::Data(format!("the address of {dtype} data must be a multiple of {}", dtype.size()))
}
