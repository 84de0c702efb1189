//! Loaded cubins, and their kernels.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::{DriverError, result, sys};

use super::context::Context;
use super::memory::Allocation;

pub struct Module {
    module: sys::CUmodule,
    context: Arc<Context>,
}

pub struct Function {
    pub function: sys::CUfunction,
    pub local_size: u32,
    _module: Arc<Module>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
unsafe impl Sync for Module {}
unsafe impl Send for Function {}
unsafe impl Sync for Function {}

/// The context must be current in each of these.
impl Module {
    pub fn load(context: &Arc<Context>, cubin: &[u8]) -> Result<Arc<Module>, DriverError> {
        // SAFETY: the cubin is NVRTC's, whole.
        let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) }?;
        Ok(Arc::new(Module { module, context: context.clone() }))
    }

    pub fn function(self: &Arc<Self>, name: CString, local_size: u32) -> Result<Function, DriverError> {
        // SAFETY: the module is loaded.
        let function = unsafe { result::module::get_function(self.module, name) }?;
        Ok(Function { function, local_size, _module: self.clone() })
    }
}

impl Function {
    /// `arguments` must point to the kernel's own, which the driver only reads, and copies before it returns.
    pub unsafe fn launch(
        &self,
        groups: u32,
        on: sys::CUstream,
        arguments: &mut [*mut c_void],
    ) -> Result<(), DriverError> {
        unsafe { result::launch_kernel(self.function, (groups, 1, 1), (self.local_size, 1, 1), 0, on, arguments) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            // Unloading is not documented to wait for a running kernel. Freeing memory waits for every stream.
            if Allocation::new(&self.context, 16).map(drop).is_ok() {
                // SAFETY: none of its functions is left, and none is running.
                let _ = unsafe { result::module::unload(self.module) };
            }
        });
    }
}
