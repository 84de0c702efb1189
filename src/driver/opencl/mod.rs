//! OpenCL, on one in-order queue. The driver itself keeps a released object alive until the work that uses it is done.

mod device;
mod memory;
mod pending;
mod pocl;

use std::ffi::CString;
use std::sync::{Arc, Mutex};

use ocl::core::{
    self, ArgVal, CommandQueueInfo, CommandQueueInfoResult, DeviceId, KernelWorkGroupInfo, KernelWorkGroupInfoResult,
    ProgramInfo, ProgramInfoResult,
};
use ocl::flags::CommandQueueProperties;
use ocl::{OclCoreError, Queue};

pub use self::memory::buffer;
use self::pending::Pending;
use super::info::Choice;
use super::{Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, fork, inside};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::threads::lock;

/// No list of events to wait for, or no event to make.
const NO_EVENT: Option<()> = None;

pub struct OpenCl {
    pub queue: Queue,
    context: core::Context,
    device: DeviceId,
    options: String,
    nvidia: bool,
    miscompiles_barriers: bool,
    /// PoCL has a cache of its own, and compiles everything a second time when asked for a binary.
    pub stores_binaries: bool,
    /// Held while a call is enqueued.
    pending: Mutex<Pending>,
    info: DeviceInfo,
    limits: Limits,
}

struct Function {
    /// Setting a kernel's arguments and enqueueing it must not interleave.
    kernel: Mutex<core::Kernel>,
    local_size: usize,
}

fn failed(error: OclCoreError) -> Error {
    match error.api_status() {
        Some(core::Status::CL_DEVICE_NOT_AVAILABLE) => Error::DeviceLost("OpenCL: the device is not available".into()),
        Some(status) => Error::Driver(format!("OpenCL: {status:?}")),
        None if matches!(error, OclCoreError::ProgramBuild(_)) => Error::Compile { log: error.to_string() },
        None => Error::Driver(format!("OpenCL: {error}")),
    }
}

pub fn list() -> Result<Vec<DeviceInfo>> {
    Ok(device::all()?.into_iter().map(|(info, _)| info).collect())
}

impl OpenCl {
    pub fn open(choice: Choice<'_>) -> Result<OpenCl> {
        let (info, (platform, device)) = choice.among(device::all()?)?;
        let (platform, device) = (ocl::Platform::new(platform), ocl::Device::from(device));
        let queue = ocl::Context::builder().platform(platform).devices(device).build();
        let queue = queue.and_then(|context| Queue::new(&context, device, None));
        OpenCl::on_queue(queue.map_err(|error| Error::Unavailable(format!("OpenCL: {error}")))?, info.name)
    }

    pub fn on_queue(queue: Queue, name: String) -> Result<OpenCl> {
        fork::check()?;
        if let CommandQueueInfoResult::Properties(set) = queue.info(CommandQueueInfo::Properties).map_err(failed)?
            && set.contains(CommandQueueProperties::OUT_OF_ORDER_EXEC_MODE_ENABLE)
        {
            return Err(Error::Unsupported("a device needs an in-order OpenCL queue".into()));
        }
        let device = queue.as_core().device().map_err(failed)?;
        let info = device::describe(device, name)?;
        Ok(OpenCl {
            context: queue.as_core().context().map_err(failed)?,
            options: device::build_options(device)?,
            nvidia: device::is_nvidia(device)?,
            miscompiles_barriers: pocl::miscompiles_barriers(&device::platform_version(device)?),
            stores_binaries: info.kind.is_gpu(),
            pending: Mutex::default(),
            limits: device::limits(device, info.kind)?,
            queue,
            device,
            info,
        })
    }

    /// Fails if a kernel that has ended did not finish.
    fn check_ended(&self) -> Result<()> {
        lock(&self.pending).check()
    }

    fn build(&self, program: &core::Program, kernels: &[Kernel]) -> Result<Vec<Handle>> {
        let is_at_risk = self.miscompiles_barriers && kernels.iter().any(|kernel| pocl::has_barrier(&kernel.body));
        let options = format!("{}{}", self.options, if is_at_risk { " -cl-opt-disable" } else { "" });
        let options = CString::new(options).map_err(|error| failed(error.into()))?;
        core::build_program(program, Some(&[self.device]), &options, None, None).map_err(failed)?;
        let function = |kernel: &Kernel| {
            let local_size = kernel.local_size as usize;
            let kernel = core::create_kernel(program, &kernel.entry).map_err(failed)?;
            match core::get_kernel_work_group_info(&kernel, self.device, KernelWorkGroupInfo::WorkGroupSize) {
                // NVIDIA's driver runs groups of the size that the source requires, whatever it answers here.
                Ok(KernelWorkGroupInfoResult::WorkGroupSize(most)) if most < local_size && !self.nvidia => {
                    Err(Error::Schedule(format!("this kernel fits groups of {most} threads, not of {local_size}")))
                }
                _ => Ok(Arc::new(Function { kernel: Mutex::new(kernel), local_size }) as Handle),
            }
        };
        kernels.iter().map(function).collect()
    }

    fn enqueue(&self, dispatch: &Dispatch<'_>, memory: &[&Memory], pending: &mut Pending) -> Result<(), OclCoreError> {
        let Function { kernel, local_size } = inside(dispatch.kernel);
        let kernel = lock(kernel);
        for (index, (place, range)) in (0..).zip(dispatch.bindings) {
            debug_assert_eq!(range.start, 0, "the kernel itself moves to the start of its range");
            core::set_kernel_arg(&kernel, index, ArgVal::mem(buffer(memory[*place])))?;
        }
        let (global, local) = ([dispatch.groups as usize * local_size, 1, 1], [*local_size, 1, 1]);
        // NVIDIA's driver fails every call after a kernel has failed, so it can do without the cost of an event.
        let mut event = (!self.nvidia).then(core::Event::null);
        // SAFETY: the block is the kernel's last argument, and the bindings cover all that the kernel touches.
        unsafe {
            let block = ArgVal::from_raw(dispatch.parameters.len(), dispatch.parameters.as_ptr().cast(), false);
            core::set_kernel_arg(&kernel, dispatch.bindings.len() as u32, block)?;
            core::enqueue_kernel(&self.queue, &kernel, 1, None, &global, Some(local), NO_EVENT, event.as_mut())?;
        }
        pending.extend(event);
        Ok(())
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // A software driver's threads crash if the process ends while they compile or run a kernel.
        if self.limits.software {
            let _ = self.wait();
        }
    }
}

impl Driver for OpenCl {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        fork::check()?;
        memory::allocate(self, bytes)
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        fork::check()?;
        // SAFETY: the call blocks until it has taken the data.
        unsafe { core::enqueue_write_buffer(&self.queue, buffer(to), true, 0, data, NO_EVENT, NO_EVENT) }
            .map_err(failed)
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        fork::check()?;
        let words = memory.bytes as usize / 4;
        core::enqueue_fill_buffer(&self.queue, buffer(memory), 0u32, 0, words, NO_EVENT, NO_EVENT, None).map_err(failed)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        fork::check()?;
        memory::read(self, reads).map_err(failed)?;
        self.check_ended()
    }

    fn wait(&self) -> Result<()> {
        fork::check()?;
        // A kernel that faulted is reported here, under a status that differs between drivers.
        core::finish(&self.queue).map_err(|error| Error::DeviceLost(failed(error).to_string()))?;
        self.check_ended()
    }

    fn largest_buffer(&self) -> u64 {
        // NVIDIA's driver reports a quarter of the memory, and allocates more.
        if self.nvidia { u64::MAX } else { self.limits.binding_bytes }
    }
}

impl Gpu for OpenCl {
    fn dialect(&self) -> Dialect {
        Dialect::OpenCl
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn compile(&self, source: &str, kernels: &[Kernel], binaries: &dyn Binaries) -> Result<Vec<Handle>> {
        fork::check()?;
        let key = format!("{}\n{}\n{}\n{source}", self.info.description, self.info.driver, self.options);
        if self.stores_binaries
            && let Some(binary) = binaries.load(&key)
            && let Ok(program) = core::create_program_with_binary(&self.context, &[self.device], &[&binary])
            && let Ok(functions) = self.build(&program, kernels)
        {
            return Ok(functions);
        }
        let source = CString::new(source).map_err(|error| Error::Compile { log: error.to_string() })?;
        let program = core::create_program_with_source(&self.context, &[source]).map_err(failed)?;
        let functions = self.build(&program, kernels)?;
        // There is a binary for each device of the context, and only ours is built.
        if self.stores_binaries
            && let Ok(ProgramInfoResult::Binaries(all)) = core::get_program_info(&program, ProgramInfo::Binaries)
            && let Some(binary) = all.iter().find(|binary| !binary.is_empty())
        {
            binaries.store(&key, binary);
        }
        Ok(functions)
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        fork::check()?;
        let mut pending = lock(&self.pending);
        pending.check()?;
        let enqueued = dispatches.iter().try_for_each(|dispatch| self.enqueue(dispatch, memory, &mut pending));
        // Without a flush, a driver may hold the work back until someone waits.
        enqueued.and_then(|()| core::flush(&self.queue)).map_err(|error| match error.api_status() {
            Some(core::Status::CL_MEM_OBJECT_ALLOCATION_FAILURE) => {
                Error::out_of_memory(memory.iter().map(|memory| memory.bytes).sum())
            }
            _ => failed(error),
        })
    }

    fn staging(&self) -> Result<Staging> {
        fork::check()?;
        memory::staging(self).map_err(failed)
    }

    fn send(&self, through: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        fork::check()?;
        through.inside::<memory::Pinned>().send(to, offset, data).map_err(failed)
    }
}
