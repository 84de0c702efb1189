//! A handle to a device, with the settings that its calls use.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use super::host::{Data, byte_span, fitting, is_aligned};
use super::{Call, HostArray, Tensor};
use crate::bind::Options;
use crate::driver::host::{Bytes, Host};
use crate::driver::{self, Abilities, Accept, DeviceInfo, Driver, GPU_DRIVERS, Gpu};
use crate::dsl::{IntoExprs, Spec};
use crate::error::{Error, Result};
use crate::limits::Limits;
use crate::runtime::{self, Counters, Lease, Runtime};
use crate::schedule::Schedule;

/// A GPU or the CPU: its memory, its queue and its compiled kernels. It is cheap to clone, and threads may share it.
///
/// Work runs in the order it is given, and calls return without waiting for a GPU. Reading a tensor waits.
///
/// A handle also carries settings. The `with_` methods give another handle to the same device, and a tensor's calls
/// use the settings of the handle that made it.
///
/// ```
/// use fusefold::Device;
///
/// let device = Device::best()?;
/// let (x, y) = (device.tensor(&[1.0f32, 2.0])?, device.tensor(&[4.0f32, 6.0])?);
/// let distance: f32 = (&x - &y).square().sum().sqrt().item()?;
/// assert_eq!(distance, 5.0);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(pub(super) Arc<DeviceHandle>);

/// A queue, and how its calls are to run.
#[derive(Clone)]
pub(super) struct DeviceHandle {
    pub runtime: Arc<Runtime>,
    pub options: Options,
    pub pins: Schedule,
    pub autotune: bool,
    pub limits: Option<Arc<Limits>>,
}

/// How to open a device, for [`Device::open_with`].
#[derive(Clone, Debug, Default)]
pub struct OpenOptions {
    /// The most bytes to allocate for tensors and scratch. Past it, a call fails with [`Error::OutOfMemory`].
    pub memory_cap: Option<u64>,
    /// Where to store compiled kernels, instead of `FUSEFOLD_CACHE_DIR` or else the user's cache folder.
    pub cache_dir: Option<PathBuf>,
    /// Has a wgpu device ask for only the features and limits that every browser has.
    pub webgpu_defaults: bool,
}

impl Device {
    /// The first real GPU that opens, trying CUDA, OpenCL and wgpu in turn, or else the CPU.
    pub fn best() -> Result<Device> {
        let open =
            |name| driver::open(name, Accept::RealGpu, Abilities::All).inspect_err(|error| log::info!("{error}")).ok();
        let gpu = GPU_DRIVERS.into_iter().find_map(open);
        Ok(gpu.map_or_else(Device::cpu, |driver| Device::new(driver, &OpenOptions::default())))
    }

    /// The built-in device, which needs no driver. Every call gives the same one.
    pub fn cpu() -> Device {
        static CPU: LazyLock<Device> = LazyLock::new(|| Device::new(Arc::new(Host::new()), &OpenOptions::default()));
        CPU.clone()
    }

    /// Opens `cuda`, `opencl`, `wgpu` or `cpu`: that driver's best device, or one by its number, as in `cuda:1`.
    ///
    /// Each call makes a device of its own, whose tensors cannot be mixed with another's. Open it once, and clone it.
    pub fn open(name: &str) -> Result<Device> {
        Device::open_with(name, &OpenOptions::default())
    }

    /// As [`open`](Self::open), with options.
    pub fn open_with(name: &str, options: &OpenOptions) -> Result<Device> {
        let abilities = if options.webgpu_defaults { Abilities::WebGpuDefaults } else { Abilities::All };
        Ok(Device::new(driver::open(name, Accept::Any, abilities)?, options))
    }

    /// A device for tests, which interprets kernels under any limits and fails a call that has a race. `seed` decides the
    /// order of its groups. The name `simulator` opens one with an H200's limits.
    #[cfg(feature = "simulator")]
    #[doc(hidden)]
    pub fn simulator(limits: Limits, seed: u64) -> Device {
        Device::new(Arc::new(driver::simulator::Simulator::new(limits, seed)), &OpenOptions::default())
    }

    /// Every device of every driver that is present, and last the CPU.
    pub fn list() -> Vec<DeviceInfo> {
        let list = |name| driver::list(name).inspect_err(|error| log::info!("{error}")).unwrap_or_default();
        GPU_DRIVERS.into_iter().chain(["cpu"]).flat_map(list).collect()
    }

    pub(super) fn new(driver: Arc<dyn Driver>, options: &OpenOptions) -> Device {
        let lacks_float64 = driver.gpu().is_some_and(|gpu| !gpu.limits().float64);
        let folder = options.cache_dir.clone().or_else(runtime::default_folder);
        Device(Arc::new(DeviceHandle {
            runtime: Arc::new(Runtime::new(driver, options.memory_cap, folder)),
            options: Options { lacks_float64, ..Options::default() },
            pins: Schedule::default(),
            autotune: false,
            limits: None,
        }))
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.0.runtime
    }

    /// Its name and its hardware.
    pub fn info(&self) -> &DeviceInfo {
        self.runtime().driver.info()
    }

    /// What its kernels must fit. The CPU runs no kernels, and has none.
    pub fn limits(&self) -> Option<&Limits> {
        self.0.limits.as_deref().or(self.runtime().driver.gpu().map(Gpu::limits))
    }

    /// The size of its memory or its [cap](OpenOptions::memory_cap), whichever is less, if either is known. The CPU's
    /// memory includes swap.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.runtime().memory_bytes()
    }

    /// What it has planned, compiled and allocated so far.
    pub fn counters(&self) -> Counters {
        self.runtime().counters()
    }

    pub(super) fn with(&self, change: impl FnOnce(&mut DeviceHandle)) -> Device {
        let mut handle = DeviceHandle::clone(&self.0);
        change(&mut handle);
        Device(Arc::new(handle))
    }

    /// A handle whose calls have these settings pinned.
    #[must_use]
    pub fn with_schedule(&self, pins: Schedule) -> Device {
        self.with(|handle| handle.pins = pins)
    }

    /// A handle on which only float64 data makes a float64 result, so that `mean(x > 0)` is a float32.
    #[must_use]
    pub fn with_float32(&self, on: bool) -> Device {
        self.with(|handle| handle.options.float32 = on)
    }

    /// A handle whose results have the same bits on every device and under every schedule.
    #[must_use]
    pub fn with_reproducible(&self, on: bool) -> Device {
        self.with(|handle| handle.options.reproducible = on)
    }

    /// A handle whose kernels fit `limits` as well as the device's own, to try a program as a lesser device would run
    /// it. It changes nothing on the CPU. If no device could have the result, its calls fail.
    #[must_use]
    pub fn with_limits(&self, limits: &Limits) -> Device {
        let both = self.runtime().driver.gpu().map(|gpu| gpu.limits().meet(limits));
        self.with(|handle| {
            handle.options.lacks_float64 = both.as_ref().is_some_and(|both| !both.float64);
            handle.limits = both.map(Arc::new);
        })
    }

    /// A tensor with the elements of a host array. It keeps the array's strides.
    ///
    /// The data is copied, except that the CPU takes over a `Vec` or a [shared](HostArray::shared) array as it is.
    pub fn tensor<'a>(&self, array: impl Into<HostArray<'a>>) -> Result<Tensor> {
        let array = array.into();
        let (dtype, bytes, trimmed) = array.trimmed()?;
        Ok(match &array.data {
            Data::Shared(owner) if self.limits().is_none() && is_aligned(array.bytes(), dtype) => {
                let lease = Lease::foreign(Host::adopt(Bytes::Shared(owner.clone())));
                Tensor::new(self, lease, dtype, array.described()?.1.clone())
            }
            _ => Tensor::new(self, self.runtime().upload(bytes)?, dtype, trimmed),
        })
    }

    /// A tensor of zeros.
    pub fn zeros(&self, spec: Spec) -> Result<Tensor> {
        let (dtype, layout) = fitting(&spec, u64::MAX)?;
        let lease = self.runtime().allocate(byte_span(dtype, layout).end)?;
        self.runtime().driver.zero(&lease)?;
        Ok(Tensor::new(self, lease, dtype, layout.clone()))
    }

    /// Evaluates several expressions together, so that they share passes over memory. Give an array of them, or a tuple
    /// that mixes them with tensors.
    ///
    /// ```
    /// # let device = fusefold::Device::cpu();
    /// let x = device.tensor(&[3.0f32, -7.0, 1.0])?;
    /// let [total, worst] = device.eval([x.sum(), x.abs().argmax()])?;
    /// assert_eq!((total.item::<f32>()?, worst.item::<i64>()?), (-3.0, 1));
    ///
    /// let [copy, top] = device.eval((&x, x.max()))?;
    /// assert_eq!(format!("{copy} {top}"), "[3.0, -7.0, 1.0] 3.0");
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    #[track_caller]
    pub fn eval<const N: usize>(&self, exprs: impl IntoExprs<N>) -> Result<[Tensor; N]> {
        let outputs = Call::of(&exprs.into_exprs()).on(self).eval()?;
        Ok(std::array::from_fn(|at| outputs[at].clone()))
    }

    /// Waits until all the work that it has been given is done. If a call found a fault in its data, such as an index
    /// out of range, and no read has reported that, this does.
    pub fn wait(&self) -> Result<()> {
        self.runtime().wait()
    }

    /// Gives idle memory back to the driver, and forgets plans. Compiled kernels are kept.
    pub fn trim(&self) {
        self.runtime().trim();
    }

    /// Refuses a tensor of another device.
    pub(super) fn check_owns(&self, tensor: &Tensor) -> Result<()> {
        if self == tensor.device() {
            return Ok(());
        }
        if self.runtime().same_device(tensor.device().runtime()) {
            return Err(Error::Data("a call cannot use the tensors of two streams: move one with `to_device`".into()));
        }
        let (ours, theirs) = (&self.info().name, &tensor.device().info().name);
        let twice = if ours == theirs { ", opened separately" } else { "" };
        Err(Error::Data(format!(
            "a call cannot use two devices, {ours} and {theirs}{twice}: move the tensor with `to_device`"
        )))
    }
}

/// Handles to one device and queue are equal, whatever their settings.
impl PartialEq for Device {
    fn eq(&self, other: &Device) -> bool {
        let (ours, theirs) = (self.runtime(), other.runtime());
        ours.same_device(theirs) && ours.driver.stream() == theirs.driver.stream()
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.info().name, self.info().description)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
