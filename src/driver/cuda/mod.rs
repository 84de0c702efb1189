//! CUDA, on one stream. Memory is plain device pointers, so cudarc records no events for it.

mod mailbox;
mod memory;
pub mod nvrtc;

use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use smallvec::SmallVec;

use self::mailbox::Mailbox;
pub use self::memory::address;
use self::nvrtc::Nvrtc;
use super::select::Choice;
use super::{Binaries, DeviceInfo, DeviceKind, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, inside};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::limits::Limits;

pub struct Cuda {
    pub stream: Arc<CudaStream>,
    /// A thread that finds it in use, or missing, waits and copies in the plain way.
    mailbox: Mutex<Option<Mailbox>>,
    nvrtc: &'static Nvrtc,
    /// Ten times the compute capability.
    architecture: u32,
    info: DeviceInfo,
    limits: Limits,
}

struct Module {
    module: sys::CUmodule,
    stream: Arc<CudaStream>,
}

struct Function {
    function: sys::CUfunction,
    local_size: u32,
    _module: Arc<Module>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
unsafe impl Sync for Module {}
unsafe impl Send for Function {}
unsafe impl Sync for Function {}

impl Module {
    /// The context must be current.
    fn load(stream: &Arc<CudaStream>, cubin: &[u8]) -> Result<Arc<Module>, DriverError> {
        // SAFETY: the cubin is NVRTC's, whole.
        let module = unsafe { result::module::load_data(cubin.as_ptr().cast()) }?;
        Ok(Arc::new(Module { module, stream: stream.clone() }))
    }

    fn function(self: &Arc<Self>, name: CString, local_size: u32) -> Result<Function, DriverError> {
        // SAFETY: the module is loaded.
        let function = unsafe { result::module::get_function(self.module, name) }?;
        Ok(Function { function, local_size, _module: self.clone() })
    }
}

impl Function {
    /// `arguments` must point to the kernel's own, which the driver only reads, and copies before it returns.
    unsafe fn launch(&self, groups: u32, on: sys::CUstream, arguments: &mut [*mut c_void]) -> Result<(), DriverError> {
        unsafe { result::launch_kernel(self.function, (groups, 1, 1), (self.local_size, 1, 1), 0, on, arguments) }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if self.stream.synchronize().is_ok() {
            // SAFETY: none of its functions is left, and none is running.
            let _ = unsafe { result::module::unload(self.module) };
        }
    }
}

fn failed(error: DriverError) -> Error {
    use CUresult::*;
    let text = format!("CUDA: {:?}, {}", error.0, error.error_string().unwrap_or_default().to_string_lossy());
    match error.0 {
        // After any of these, every call in the context fails.
        CUDA_ERROR_DEINITIALIZED
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_LAUNCH_FAILED => Error::DeviceLost(text),
        _ => Error::Driver(text),
    }
}

/// Starts the driver, and gives its version: 13000 for CUDA 13.0.
fn start() -> Result<i32> {
    // cudarc panics where the library is missing, and has no way to ask that works under all its features.
    static LIBRARY: OnceLock<Option<libloading::Library>> = OnceLock::new();
    let file = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: this is NVIDIA's driver, which cudarc is about to load too.
    if LIBRARY.get_or_init(|| unsafe { libloading::Library::new(file) }.ok()).is_none() {
        return Err(Error::Unavailable(format!("cuda needs NVIDIA's driver, and {file} was not found")));
    }
    result::init().map_err(|error| Error::Unavailable(failed(error).to_string()))?;
    let mut version = 0;
    // SAFETY: it writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result().map_err(failed)?;
    Ok(version)
}

fn attribute(ordinal: usize, attribute: Attribute) -> Result<u32> {
    let device = result::device::get(ordinal as i32).map_err(failed)?;
    // SAFETY: the driver has just given us this device.
    Ok(unsafe { result::device::get_attribute(device, attribute) }.map_err(failed)? as u32)
}

fn describe(ordinal: usize, version: i32) -> Result<DeviceInfo> {
    let device = result::device::get(ordinal as i32).map_err(failed)?;
    let integrated = attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    Ok(DeviceInfo {
        name: format!("cuda:{ordinal}"),
        description: result::device::get_name(device).map_err(failed)?,
        driver: format!("CUDA {}.{}", version / 1000, version % 1000 / 10),
        kind: if integrated { DeviceKind::Integrated } else { DeviceKind::Gpu },
        // SAFETY: the driver has just given us this device.
        memory_bytes: Some(unsafe { result::device::total_mem(device) }.map_err(failed)? as u64),
    })
}

pub fn list() -> Result<Vec<DeviceInfo>> {
    let version = start()?;
    (0..result::device::get_count().map_err(failed)? as usize).map(|ordinal| describe(ordinal, version)).collect()
}

impl Cuda {
    pub fn open(choice: Choice<'_>) -> Result<Cuda> {
        let (_, ordinal) = choice.among(list()?.into_iter().zip(0..).collect())?;
        Cuda::new(ordinal, || CudaContext::new(ordinal)?.new_stream())
    }

    pub fn on_stream(stream: Arc<CudaStream>) -> Result<Cuda> {
        if stream.cu_stream() == stream.context().per_thread_stream().cu_stream() {
            return Err(Error::Unsupported("a device needs one stream, but the per-thread stream is many".into()));
        }
        Cuda::new(stream.context().ordinal(), || Ok(stream))
    }

    fn new(ordinal: usize, stream: impl FnOnce() -> Result<Arc<CudaStream>, DriverError>) -> Result<Cuda> {
        let version = start()?;
        let architecture = 10 * attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        // NVRTC's first compile pages it in and sets it up. That takes less time than making a context, so do both at
        // once. It also shows whether this NVRTC knows the architecture.
        let warm_up = || {
            // NVRTC 13 dropped the cards before Turing, which its drivers still run.
            let nvrtc = Nvrtc::find(if architecture < 75 { 12 } else { 13 }.min(version / 1000))?;
            let cubin = nvrtc.compile(mailbox::SOURCE, architecture);
            Ok::<_, Error>((nvrtc, cubin.map_err(|error| Error::Unavailable(error.to_string()))?))
        };
        let (compiled, stream) = std::thread::scope(|scope| {
            let warming = scope.spawn(warm_up);
            let stream = stream();
            (warming.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), stream)
        });
        let limits = Limits {
            cluster: if architecture >= 90 { 8 } else { 1 },
            ordered_groups: true,
            compute_units: attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            watchdog: attribute(ordinal, Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            ..Limits::CUDA
        };
        let info = describe(ordinal, version)?;
        let (stream, (nvrtc, cubin)) = (stream.map_err(failed)?, compiled?);
        stream.context().bind_to_thread().map_err(failed)?;
        let mailbox = Mutex::new(Mailbox::new(&stream, &cubin).ok());
        Ok(Cuda { stream, mailbox, nvrtc, architecture, info, limits })
    }

    /// Makes the context current, which only reads a thread-local value where it already is.
    fn enter(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread().map_err(failed)?;
        Ok(self.stream.cu_stream())
    }

    fn load(&self, cubin: &[u8], kernels: &[Kernel]) -> Result<Vec<Handle>> {
        self.enter()?;
        let module = Module::load(&self.stream, cubin).map_err(failed)?;
        let function = |kernel: &Kernel| {
            let name = CString::new(&*kernel.entry).map_err(|error| Error::Compile { log: error.to_string() })?;
            Ok(Box::new(module.function(name, kernel.local_size).map_err(failed)?) as Handle)
        };
        kernels.iter().map(function).collect()
    }
}

impl Driver for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        self.enter()?;
        memory::allocate(&self.stream, bytes)
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        // SAFETY: `to` has room, and we wait before `data` can change. Only from pageable memory, which the caller's
        // need not be, does the driver take a copy before it returns.
        unsafe { result::memcpy_htod_async(address(to), data, self.enter()?) }.map_err(failed)?;
        self.stream.synchronize().map_err(failed)
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        // SAFETY: the range is the buffer's own.
        unsafe { result::memset_d8_async(address(memory), 0, memory.bytes as usize, self.enter()?) }.map_err(failed)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let stream = self.enter()?;
        let (mut mailbox, small) = (self.mailbox.try_lock(), |read: &Read| read.data.len() <= mailbox::MESSAGE_BYTES);
        if let (Ok(Some(mailbox)), true) = (mailbox.as_deref_mut(), reads.iter().all(small)) {
            return reads.chunks_mut(mailbox::MESSAGES).try_for_each(|reads| mailbox.fetch(reads)).map_err(failed);
        }
        drop(mailbox);
        // SAFETY: each range is inside its buffer, and we wait for the copies, even if one fails.
        let copy =
            |read: &mut Read| unsafe { result::memcpy_dtoh_async(read.data, address(read.from) + read.offset, stream) };
        reads.iter_mut().try_for_each(copy).and(self.stream.synchronize()).map_err(failed)
    }

    fn wait(&self) -> Result<()> {
        self.enter()?;
        if let Ok(Some(mailbox)) = self.mailbox.try_lock().as_deref_mut() {
            return mailbox.wait().map_err(failed);
        }
        self.stream.synchronize().map_err(failed)
    }
}

impl Gpu for Cuda {
    fn dialect(&self) -> Dialect {
        Dialect::Cuda
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn compile(&self, source: &str, kernels: &[Kernel], binaries: &dyn Binaries) -> Result<Vec<Handle>> {
        let key = format!("{}\n{}\n{source}", self.info.driver, self.nvrtc.describe(self.architecture));
        if let Some(functions) = binaries.load(&key).and_then(|cubin| self.load(&cubin, kernels).ok()) {
            return Ok(functions);
        }
        let cubin = self.nvrtc.compile(source, self.architecture)?;
        binaries.store(&key, &cubin);
        self.load(&cubin, kernels)
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        let stream = self.enter()?;
        for dispatch in dispatches {
            let pointers: SmallVec<[u64; 16]> =
                dispatch.bindings.iter().map(|(buffer, range)| address(memory[*buffer]) + range.start).collect();
            let mut arguments: SmallVec<[*mut c_void; 20]> =
                pointers.iter().map(|pointer| std::ptr::from_ref(pointer).cast_mut().cast()).collect();
            arguments.push(dispatch.parameters.as_ptr().cast_mut().cast());
            // SAFETY: a kernel takes a pointer for each binding, and then its block.
            unsafe { inside::<Function>(dispatch.kernel).launch(dispatch.groups, stream, &mut arguments) }
                .map_err(failed)?;
        }
        Ok(())
    }

    fn staging(&self) -> Result<Staging> {
        self.enter()?;
        memory::staging(&self.stream)
    }
}
