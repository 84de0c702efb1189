//! Allocates, copies, compiles and launches on one device. It knows nothing of expressions.
//!
//! A device runs its work in order on one queue. So memory may be given to a new call as soon as the last call that
//! uses it has been *enqueued*, and a driver only has to keep it from being freed under that work.

#[cfg(feature = "cuda")]
pub mod cuda;
mod fork;
pub mod host;
mod info;
#[cfg(feature = "opencl")]
pub mod opencl;
mod select;
#[cfg(feature = "simulator")]
pub mod simulator;
#[cfg(feature = "wgpu")]
pub mod wgpu;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use info::{Abilities, Accept, DeviceInfo, DeviceKind};
pub use select::{GPU_DRIVERS, list, open};

use crate::emit::Dialect;
use crate::error::Result;
use crate::kernel::Kernel;
use crate::limits::Limits;

/// An object of one driver's own, which only that driver looks into.
pub type Handle = Arc<dyn Any + Send + Sync>;

/// Memory and a queue.
pub trait Driver: Any + Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// `None` for the built-in device, which runs no kernels.
    fn gpu(&self) -> Option<&dyn Gpu>;

    /// New memory with anything in it. `bytes` is a nonzero multiple of 16.
    fn allocate(&self, bytes: u64) -> Result<Memory>;

    /// Enqueues a copy of `data` to the start of `to`, which has room for it padded to 4 bytes.
    fn write(&self, to: &Memory, data: &[u8]) -> Result<()>;

    /// Enqueues setting all of `memory` to zero.
    fn zero(&self, memory: &Memory) -> Result<()>;

    /// Waits for the queue, and makes the copies. Each wait costs far more than a small copy, so they share one.
    fn read(&self, reads: &mut [Read<'_>]) -> Result<()>;

    /// Waits for all that has been enqueued.
    fn wait(&self) -> Result<()>;

    /// The most bytes of one allocation, where the driver has such a limit.
    fn largest_buffer(&self) -> u64 {
        u64::MAX
    }

    /// Tells its queue from the others of the same device. Only CUDA has several.
    fn stream(&self) -> u64 {
        0
    }

    /// The id of the graph that its queue is being captured into. Such work does not run now, but at each replay, and
    /// the driver has the graph keep alive what it uses.
    fn capture(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Drops what it was holding for work that is now done. That may run the user's code, so no lock may be held.
    fn release(&self) {}
}

/// A copy to the host.
pub struct Read<'a> {
    pub from: &'a Memory,
    pub offset: u64,
    pub data: &'a mut [u8],
}

/// A device that runs kernels.
pub trait Gpu: Send + Sync {
    fn dialect(&self) -> Dialect;

    fn limits(&self) -> &Limits;

    /// One handle for each of `kernels`, whose text is `source`. Several threads may compile at once.
    fn compile(&self, source: &str, kernels: &[Kernel], binaries: &dyn Binaries) -> Result<Vec<Handle>>;

    /// Enqueues `dispatches`, whose bindings are places in `memory`. Those of two threads do not interleave.
    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()>;

    /// A new buffer of [`Staging::BYTES`] that the device can read at the speed of the bus.
    fn staging(&self) -> Result<Staging>;

    /// Waits until the last copy from `through` is done, fills it with `data`, and enqueues a copy of that to `offset`,
    /// a multiple of 16.
    fn send(&self, through: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()>;
}

/// Compiled code that outlives the process.
#[cfg_attr(not(any(feature = "cuda", feature = "opencl")), expect(dead_code, reason = "only these store binaries"))]
pub trait Binaries: Sync {
    fn load(&self, key: &str) -> Option<Vec<u8>>;
    fn store(&self, key: &str, binary: &[u8]);
}

/// One launch of a kernel.
#[cfg_attr(not(feature = "wgpu"), expect(dead_code, reason = "only wgpu reads every field"))]
pub struct Dispatch<'a> {
    /// From [`unique`]. Dispatches with one id differ only in their memory and parameters, so a driver may cache by it.
    pub id: u64,
    pub kernel: &'a Handle,
    pub groups: u32,
    pub bindings: &'a [(usize, Range<u64>)],
    pub parameters: &'a [u8],
}

/// A buffer, ours or the user's, that starts 16-byte aligned.
pub struct Memory {
    /// How much of it kernels may load.
    pub bytes: u64,
    /// The part that is really its own, which alone may be stored to or copied.
    pub own: Range<u64>,
    /// The driver's object that holds it, and where in that it starts. This shows whether two buffers overlap.
    pub origin: (u64, u64),
    pub writable: bool,
    handle: Handle,
}

impl Memory {
    fn new(handle: impl Any + Send + Sync, bytes: u64, origin: (u64, u64)) -> Memory {
        Memory { bytes, own: 0..bytes, origin, writable: true, handle: Arc::new(handle) }
    }

    pub fn overlaps(&self, other: &Memory) -> bool {
        let [a, b] = [self, other].map(|it| it.origin.1 + it.own.start..it.origin.1 + it.own.end);
        self.origin.0 == other.origin.0 && a.start.max(b.start) < a.end.min(b.end)
    }
}

/// Page-locked host memory that uploads go through.
#[cfg_attr(not(any(feature = "cuda", feature = "opencl", feature = "wgpu")), expect(dead_code))]
pub struct Staging(Box<dyn Any + Send>);

impl Staging {
    pub const BYTES: usize = 16 << 20;

    #[cfg(any(feature = "cuda", feature = "opencl", feature = "wgpu"))]
    fn inside<T: Any>(&mut self) -> &mut T {
        self.0.downcast_mut().expect(OWN_OBJECTS)
    }
}

/// A number that no other call returns.
pub fn unique() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

const OWN_OBJECTS: &str = "the runtime gives a driver only its own objects";

fn inside<T: Any>(handle: &Handle) -> &T {
    handle.downcast_ref().expect(OWN_OBJECTS)
}

/// The bytes that one thread copies at a time. One core cannot fill a fast bus.
const COPY_BYTES: usize = 1 << 20;

fn copy_in_parallel(to: &mut [u8], from: &[u8]) {
    if from.len() <= 2 * COPY_BYTES {
        return to.copy_from_slice(from);
    }
    crate::threads::map(to.chunks_mut(COPY_BYTES).zip(from.chunks(COPY_BYTES)), |(to, from)| to.copy_from_slice(from));
}

/// What a test has opened, or else `None` to skip it. Under `FUSEFOLD_REQUIRE_DRIVERS` it fails instead, but CUDA has no
/// stand-in, so that is required only where the variable is `cuda`.
#[cfg(test)]
pub fn present<T>(name: &str, opened: Result<T>) -> Option<T> {
    let required = std::env::var("FUSEFOLD_REQUIRE_DRIVERS").is_ok_and(|value| name != "cuda" || value == "cuda");
    let skip = |error: &crate::Error| {
        assert!(!required, "{name} is required: {error}");
        // Not `eprintln!`, whose text is hidden when a test passes.
        let line = format!("skipped {}: {error}\n", std::thread::current().name().unwrap_or(name));
        std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
    };
    opened.inspect_err(skip).ok()
}
