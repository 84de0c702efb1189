//! Devices made from the user's queues, tensors that view the user's buffers, and other crates' host arrays.

#[cfg(feature = "cuda")]
pub mod cuda;
#[cfg(feature = "nalgebra")]
mod nalgebra;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(feature = "wgpu")]
mod wgpu;

#[cfg(any(feature = "cuda", feature = "opencl", feature = "wgpu"))]
impl super::Device {
    /// Its driver, if that is the one called `name`.
    fn driver<D: crate::driver::Driver>(&self, name: &str) -> crate::Result<&D> {
        let driver: &dyn std::any::Any = &*self.runtime().driver;
        driver.downcast_ref().ok_or_else(|| crate::Error::Data(format!("this needs a {name} device, not {self}")))
    }

    /// A tensor in the user's `memory`, whose own part `spec` describes.
    fn adopt(&self, memory: crate::driver::Memory, spec: &crate::Spec) -> crate::Result<super::Tensor> {
        let bytes = &memory.own;
        let (dtype, layout) = super::host::fitting(spec, bytes.end - bytes.start)?;
        let size = dtype.size() as u64;
        if !bytes.start.is_multiple_of(size) {
            return Err(crate::Error::Data(format!("the address of {dtype} data must be a multiple of {size}")));
        }
        let offset = layout.offset.wrapping_add((bytes.start / size) as i64);
        let layout = crate::layout::Layout { offset, ..layout.clone() };
        Ok(super::Tensor::new(self, crate::runtime::Lease::foreign(memory), dtype, layout))
    }
}
