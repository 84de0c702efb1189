//! CUDA. Memory is plain device pointers, so cudarc records no events for it.
//!
//! A [`Cuda`] enqueues on one stream. Those for the other streams of a device are cheap, and share all the rest.

mod capture;
mod context;
mod device;
mod mailbox;
mod memory;
mod module;
pub mod nvrtc;
mod owners;

use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError, result};
use smallvec::SmallVec;

use self::capture::Capture;
use self::context::{Context, Visit};
pub use self::device::list;
use self::mailbox::Mailbox;
use self::memory::{Allocation, Pinned};
pub use self::memory::{address, borrow};
use self::module::{Function, Module, Start};
use self::nvrtc::Nvrtc;
use self::owners::Owners;
use super::info::Choice;
use super::{Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, fork, inside};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::threads::lock;

/// `CU_STREAM_LEGACY`, another name for the null stream, and `CU_STREAM_PER_THREAD`.
const LEGACY_STREAM: usize = 1;
const PER_THREAD_STREAM: usize = 2;

pub struct Cuda {
    /// It is dropped first, so that the last reference to cudarc's context is the one in `shared`.
    pub stream: Arc<CudaStream>,
    shared: Arc<CudaDevice>,
}

/// What the streams of a device share.
struct CudaDevice {
    /// A thread that finds it in use, or missing, waits and copies in the plain way.
    mailbox: Mutex<Option<Mailbox>>,
    owners: Owners,
    /// Held while a call is enqueued.
    launching: Mutex<()>,
    capture: capture::Query,
    nvrtc: &'static Nvrtc,
    /// Ten times the compute capability.
    architecture: u32,
    info: DeviceInfo,
    limits: Limits,
    context: Arc<Context>,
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

fn check_single(stream: sys::CUstream) -> Result<()> {
    if stream.addr() == PER_THREAD_STREAM {
        return Err(Error::Unsupported("a device needs one stream, but the per-thread stream is many".into()));
    }
    Ok(())
}

fn new_stream(ordinal: usize) -> Result<Arc<CudaStream>, DriverError> {
    let context = CudaContext::new(ordinal)?;
    // SAFETY: the handle is new, so it has no slices. While it tracks events, its first stream waits for all the work in
    // the context, which may be another framework's and may be under capture.
    unsafe {
        context.disable_event_tracking();
        let stream = context.new_stream();
        context.enable_event_tracking();
        stream
    }
}

impl Cuda {
    pub fn open(choice: Choice<'_>) -> Result<Cuda> {
        let (_, ordinal) = choice.among(list()?.into_iter().zip(0..).collect())?;
        Cuda::new(ordinal, || new_stream(ordinal))
    }

    pub fn on_stream(stream: Arc<CudaStream>) -> Result<Cuda> {
        fork::check()?;
        check_single(stream.cu_stream())?;
        Cuda::new(stream.context().ordinal(), || Ok(stream))
    }

    /// The same device on `stream`, which must be of its context, and alive whenever the result is given work.
    pub unsafe fn sibling(&self, stream: sys::CUstream) -> Result<Cuda> {
        check_single(stream)?;
        Ok(Cuda { stream: unsafe { self.stream.context().wrap_borrowed_stream(stream) }, shared: self.shared.clone() })
    }

    /// Has `stream`, which must be alive and of this context, wait for the work so far on ours.
    pub unsafe fn precede(&self, stream: sys::CUstream) -> Result<()> {
        let _visit = self.enter()?;
        let event = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).map_err(failed)?;
        // SAFETY: the event is ours. The driver keeps one that is destroyed until it has come.
        unsafe {
            let wait = || result::stream::wait_event(stream, event, sys::CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT);
            let ordered = result::event::record(event, self.stream.cu_stream()).and_then(|()| wait());
            ordered.and(result::event::destroy(event)).map_err(failed)
        }
    }

    fn new(ordinal: usize, stream: impl FnOnce() -> Result<Arc<CudaStream>, DriverError>) -> Result<Cuda> {
        let device::Started { version, capture } = device::start()?;
        let (info, architecture) = (device::describe(ordinal, version)?, device::architecture(ordinal)?);
        // NVRTC's first compile pages it in and sets it up. That takes less time than making a context, so do both at once.
        let warm_up = || {
            let nvrtc = Nvrtc::find(version / 1000, architecture)?;
            let cubin = nvrtc.compile(&[device::SOURCE, mailbox::SOURCE].concat(), architecture);
            Ok::<_, Error>((nvrtc, cubin.map_err(|error| Error::Unavailable(error.to_string()))?))
        };
        let _visit = Visit::begin().map_err(failed)?;
        let (compiled, stream) = std::thread::scope(|scope| {
            let warming = scope.spawn(warm_up);
            let stream = stream();
            (warming.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), stream)
        });
        let (stream, (nvrtc, cubin)) = (stream.map_err(failed)?, compiled?);
        let context = Context::new(stream.clone());
        let _inside = context.enter().map_err(failed)?;
        let module = Module::load(&context, &cubin).map_err(failed)?;
        let shared = CudaDevice {
            mailbox: Mutex::new(Mailbox::new(&context, &module).ok()),
            owners: Owners::new(context.clone()),
            launching: Mutex::default(),
            limits: device::limits(ordinal, &module)?,
            capture,
            nvrtc,
            architecture,
            info,
            context,
        };
        Ok(Cuda { stream, shared: Arc::new(shared) })
    }

    fn enter(&self) -> Result<Visit> {
        fork::check()?;
        self.shared.context.enter().map_err(failed)
    }

    /// On the null stream, the context must be current.
    fn capturing(&self) -> Result<Option<Capture>> {
        // SAFETY: the stream is alive.
        unsafe { Capture::of(self.stream.cu_stream(), self.shared.capture) }.map_err(failed)
    }

    /// Enters the context to do `what`, which involves the host. Trying that under capture would ruin the graph.
    fn enter_uncaptured(&self, what: &str) -> Result<Visit> {
        let visit = self.enter()?;
        match self.capturing()? {
            None => Ok(visit),
            Some(_) => Err(Error::Unsupported(format!(
                "{what} cannot be captured in a CUDA graph: do it before the capture begins, or after it ends"
            ))),
        }
    }

    fn load(&self, cubin: &[u8], kernels: &[Kernel]) -> Result<Vec<Handle>> {
        let _visit = self.enter()?;
        let module = Module::load(&self.shared.context, cubin).map_err(failed)?;
        let function = |kernel: &Kernel| {
            let name = CString::new(&*kernel.entry).map_err(|error| Error::Compile { log: error.to_string() })?;
            let mut function = module.function(name, kernel.local_size).map_err(failed)?;
            function.waits = kernel.waits;
            Ok(Arc::new(function) as Handle)
        };
        kernels.iter().map(function).collect()
    }

    fn download(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let (_visit, stream) = (self.enter_uncaptured("reading a tensor")?, self.stream.cu_stream());
        let small = reads.iter().all(|read| read.data.len() <= mailbox::MESSAGE_BYTES);
        if small && let Ok(Some(mailbox)) = self.shared.mailbox.try_lock().as_deref_mut() {
            let fetch = |reads| mailbox.fetch(&self.stream, reads);
            return reads.chunks_mut(mailbox::MESSAGES).try_for_each(fetch).map_err(failed);
        }
        // SAFETY: each range is inside its buffer, and we wait for the copies, even if one fails.
        let copy =
            |read: &mut Read| unsafe { result::memcpy_dtoh_async(read.data, address(read.from) + read.offset, stream) };
        reads.iter_mut().try_for_each(copy).and(self.stream.synchronize()).map_err(failed)
    }

    fn finish(&self) -> Result<()> {
        let _visit = self.enter_uncaptured("waiting for the device")?;
        if let Ok(Some(mailbox)) = self.shared.mailbox.try_lock().as_deref_mut() {
            return mailbox.wait(&self.stream).map_err(failed);
        }
        self.stream.synchronize().map_err(failed)
    }

    /// The context must be current.
    fn enqueue(&self, dispatch: &Dispatch<'_>, memory: &[&Memory], start: Start) -> Result<(), DriverError> {
        let pointers: SmallVec<[u64; 16]> =
            dispatch.bindings.iter().map(|(buffer, range)| address(memory[*buffer]) + range.start).collect();
        let mut arguments: SmallVec<[*mut c_void; 20]> =
            pointers.iter().map(|pointer| std::ptr::from_ref(pointer).cast_mut().cast()).collect();
        arguments.push(dispatch.parameters.as_ptr().cast_mut().cast());
        // SAFETY: a kernel takes a pointer for each binding, and then its block.
        unsafe {
            inside::<Function>(dispatch.kernel).launch(
                dispatch.groups,
                (self.stream.cu_stream(), start),
                &mut arguments,
            )
        }
    }
}

impl Driver for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.shared.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        let _visit = self.enter()?;
        match Allocation::new(&self.shared.context, bytes) {
            Ok(allocation) => Ok(allocation.into_memory(bytes)),
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Err(Error::out_of_memory(bytes)),
            Err(error) => Err(failed(error)),
        }
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        let _visit = self.enter_uncaptured("uploading a host array")?;
        // SAFETY: `to` has room, and we wait before `data` can change. Only from pageable memory, which the caller's
        // need not be, does the driver take a copy before it returns.
        unsafe { result::memcpy_htod_async(address(to), data, self.stream.cu_stream()) }.map_err(failed)?;
        self.stream.synchronize().map_err(failed)
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        let (_visit, _alone) = (self.enter()?, lock(&self.shared.launching));
        if let Some(capture) = self.capturing()? {
            capture.keep(vec![memory.handle.clone()]).map_err(failed)?;
        }
        // SAFETY: the range is the buffer's own.
        unsafe { result::memset_d8_async(address(memory), 0, memory.bytes as usize, self.stream.cu_stream()) }
            .map_err(failed)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.download(reads).inspect(|()| self.release())
    }

    fn wait(&self) -> Result<()> {
        self.finish().inspect(|()| self.release())
    }

    fn stream(&self) -> u64 {
        match self.stream.cu_stream().addr() {
            LEGACY_STREAM => 0,
            address => address as u64,
        }
    }

    fn capture(&self) -> Result<Option<u64>> {
        fork::check()?;
        // Only the null stream depends on the current context.
        let _visit = (self.stream() == 0).then(|| self.enter()).transpose()?;
        Ok(self.capturing()?.map(|capture| capture.id))
    }

    fn release(&self) {
        drop((self.shared.owners.take_finished(), capture::take_released()));
    }
}

impl Gpu for Cuda {
    fn dialect(&self) -> Dialect {
        Dialect::Cuda
    }

    fn limits(&self) -> &Limits {
        &self.shared.limits
    }

    fn compile(&self, source: &str, kernels: &[Kernel], binaries: &dyn Binaries) -> Result<Vec<Handle>> {
        let CudaDevice { nvrtc, architecture, ref info, .. } = *self.shared;
        let key = format!("{}\n{}\n{source}", info.driver, nvrtc.describe(architecture));
        if let Some(functions) = binaries.load(&key).and_then(|cubin| self.load(&cubin, kernels).ok()) {
            return Ok(functions);
        }
        let cubin = nvrtc.compile(source, architecture)?;
        binaries.store(&key, &cubin);
        self.load(&cubin, kernels)
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        let (_visit, _alone) = (self.enter()?, lock(&self.shared.launching));
        let enqueue = |start| dispatches.iter().try_for_each(|dispatch| self.enqueue(dispatch, memory, start));
        match self.capturing()? {
            Some(capture) => {
                let kernels = dispatches.iter().map(|dispatch| dispatch.kernel);
                let used = memory.iter().map(|memory| &memory.handle).chain(kernels);
                // Only newer drivers can capture an early launch.
                capture.keep(used.cloned().collect()).and_then(|()| enqueue(Start::InTurn))
            }
            // SAFETY: the stream is alive and not capturing. Some launches may be running even if one has failed.
            None => enqueue(Start::Early).and(unsafe { self.shared.owners.hold(self.stream.cu_stream(), memory) }),
        }
        .map_err(failed)
    }

    fn staging(&self) -> Result<Staging> {
        let _visit = self.enter()?;
        Ok(Staging(Box::new(Pinned::new(&self.shared.context).map_err(failed)?)))
    }

    fn send(&self, through: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        let _visit = self.enter_uncaptured("uploading a host array")?;
        through.inside::<Pinned>().send(&self.stream, address(to) + offset, data).map_err(failed)
    }
}
