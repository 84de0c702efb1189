//! Loaded cubins, and their kernels.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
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
    /// As `Kernel::waits`.
    pub waits: bool,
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
        Ok(Function { function, local_size, waits: false, _module: self.clone() })
    }
}

/// When a kernel may start.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    InTurn,
    /// While the kernel before it on the stream is finishing. It has to wait for that itself.
    Early,
}

impl Function {
    /// `arguments` must point to the kernel's own, which the driver only reads, and copies before it returns.
    pub unsafe fn launch(
        &self,
        groups: u32,
        (on, start): (sys::CUstream, Start),
        arguments: &mut [*mut c_void],
    ) -> Result<(), DriverError> {
        if start == Start::InTurn || !self.waits {
            let (groups, threads) = ((groups, 1, 1), (self.local_size, 1, 1));
            return unsafe { result::launch_kernel(self.function, groups, threads, 0, on, arguments) };
        }
        // SAFETY: zeros are valid for all of an attribute.
        let mut early: sys::CUlaunchAttribute = unsafe { std::mem::zeroed() };
        early.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let launch = sys::CUlaunchConfig { hStream: on, attrs: &mut early, numAttrs: 1, ..self.configuration(groups) };
        unsafe { sys::cuLaunchKernelEx(&launch, self.function, arguments.as_mut_ptr(), null_mut()) }.result()
    }

    /// That of a plain launch on the null stream.
    pub fn configuration(&self, groups: u32) -> sys::CUlaunchConfig {
        sys::CUlaunchConfig {
            gridDimX: groups,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.local_size,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: null_mut(),
            attrs: null_mut(),
            numAttrs: 0,
        }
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
