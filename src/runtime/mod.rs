//! Runs programs on one device, and remembers enough that a repeated call plans, compiles and allocates nothing.

mod build;
mod cache;
mod disk;
mod pool;
mod request;
mod run;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

pub use self::build::{Executable, Planned};
use self::cache::Cache;
use self::disk::Disk;
pub use self::disk::default_folder;
use self::pool::Pool;
pub use self::pool::{Block, Purpose};
pub use self::request::{Given, Key, Request};
pub use self::run::Recorder;
use crate::driver::{DeviceInfo, Driver, Handle, Staging};
use crate::error::Result;
use crate::graph::Graph;
use crate::limits::Limits;
use crate::schedule::Schedule;
use crate::tune::Store;

const MOST_EXECUTABLES: usize = 1024;
const MOST_MODULES: usize = 512;

/// The compiled kernels of one stage.
type Module = Arc<[Handle]>;

/// A graph, with the settings that a [`Key`] holds.
type Part = (Graph, Schedule, Option<Arc<Limits>>);

pub struct Runtime {
    executables: Cache<Key, Arc<Executable>>,
    /// Those of the graphs that no tree stands for: the parts of split programs.
    parts: Cache<Part, Arc<Executable>>,
    /// By source. A slot is locked while it is compiled, so that threads which need the same module compile it once.
    modules: Cache<String, Arc<Mutex<Option<Module>>>>,
    disk: Disk,
    pub profile: Store,
    pool: Arc<Pool>,
    staging: Mutex<Vec<Staging>>,
    /// Held while a call is enqueued, so that calls do not interleave.
    queue: Mutex<()>,
    plans: AtomicU64,
    compiles: AtomicU64,
    pub driver: Arc<dyn Driver>,
}

/// What a device has done since it was opened, and the memory that it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Calls that had to be planned.
    pub plans: u64,
    /// Modules of kernels that were not in memory: compiled, or else loaded from disk.
    pub compiles: u64,
    /// Modules that were loaded from disk.
    pub disk_hits: u64,
    /// Buffers for tensors and scratch that the driver had to allocate.
    pub allocations: u64,
    /// The bytes of those buffers now, in use or idle.
    pub held_bytes: u64,
    /// The part of that which waits for reuse.
    pub idle_bytes: u64,
    /// The most that `held_bytes` has been.
    pub peak_bytes: u64,
}

/// No panic can leave what our locks guard half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runtime {
    pub fn new(driver: Arc<dyn Driver>, memory_cap: Option<u64>, folder: Option<PathBuf>) -> Runtime {
        let DeviceInfo { name, description, .. } = driver.info();
        Runtime {
            executables: Cache::new(MOST_EXECUTABLES),
            parts: Cache::new(MOST_EXECUTABLES / 4),
            modules: Cache::new(MOST_MODULES),
            profile: Store::new(folder.as_deref(), name.split(':').next().unwrap_or(name), description),
            disk: Disk::new(folder),
            pool: Arc::new(Pool::new(driver.clone(), memory_cap)),
            staging: Mutex::default(),
            queue: Mutex::default(),
            plans: AtomicU64::new(0),
            compiles: AtomicU64::new(0),
            driver,
        }
    }

    pub fn counters(&self) -> Counters {
        let pool::Usage { allocations, held_bytes, idle_bytes, peak_bytes } = self.pool.usage();
        let [plans, compiles, disk_hits] =
            [&self.plans, &self.compiles, &self.disk.hits].map(|count| count.load(Ordering::Relaxed));
        Counters { plans, compiles, disk_hits, allocations, held_bytes, idle_bytes, peak_bytes }
    }

    /// The most bytes that may be allocated, where that is known.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.pool.cap
    }

    pub fn is_planned(&self, key: &Key) -> bool {
        self.executables.get(key).is_some()
    }

    pub fn forget_plans(&self) {
        self.executables.clear();
        self.parts.clear();
    }

    /// Frees idle memory, and has every call planned again.
    pub fn trim(&self) {
        self.forget_plans();
        self.pool.trim();
        lock(&self.staging).clear();
    }

    /// Memory for a tensor, with anything in it.
    pub fn allocate(&self, bytes: u64) -> Result<Block> {
        self.pool.take(Purpose::Tensor, bytes)
    }

    /// A copy of `data` on the device.
    pub fn upload(&self, data: &[u8]) -> Result<Block> {
        let block = self.allocate(data.len() as u64)?;
        match self.driver.gpu() {
            _ if data.is_empty() => {}
            // We fill one buffer while the device drains the other.
            Some(gpu) if data.len() >= Staging::BYTES / 2 => {
                let mut pair = std::mem::take(&mut *lock(&self.staging));
                for (chunk, offset) in data.chunks(Staging::BYTES).zip((0..).step_by(Staging::BYTES)) {
                    let mut next = if pair.len() < 2 { gpu.staging()? } else { pair.remove(0) };
                    next.send(&block, offset, chunk)?;
                    pair.push(next);
                }
                let _others = std::mem::replace(&mut *lock(&self.staging), pair);
            }
            _ => self.driver.write(&block, data)?,
        }
        Ok(block)
    }
}
