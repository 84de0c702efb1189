//! Runs programs on one device, and remembers enough that a repeated call plans, compiles and allocates nothing.

mod build;
mod cache;
mod disk;
mod outputs;
mod pool;
mod questions;
mod request;
mod run;
mod status;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::Serialize;

pub use self::build::{Executable, Planned};
use self::cache::Cache;
use self::disk::Disk;
pub use self::disk::default_folder;
pub use self::outputs::OutputSpec;
pub use self::pool::Lease;
use self::pool::{Pool, Purpose, Queue};
pub use self::request::{Given, Key, Request};
pub use self::run::Recorder;
use self::status::{Fallbacks, Ledger};
use crate::driver::{DeviceInfo, Driver, Handle, Staging};
use crate::error::Result;
use crate::graph::Graph;
use crate::limits::Limits;
use crate::schedule::Schedule;
use crate::threads::lock;
use crate::tune::Store;

const MOST_EXECUTABLES: usize = 1024;
const MOST_MODULES: usize = 512;

/// The compiled kernels of one stage.
type Module = Arc<[Handle]>;

/// A graph, with the settings that a [`Key`] holds.
type GraphKey = (Graph, Schedule, Option<Arc<Limits>>);

/// One queue of a device.
pub struct Runtime {
    shared: Arc<Common>,
    pub driver: Arc<dyn Driver>,
    ledger: Ledger,
}

/// What all the queues of a device have in common.
struct Common {
    executables: Cache<Key, Arc<Executable>>,
    /// Those of the graphs that no tree stands for: the parts of split programs.
    parts: Cache<GraphKey, Arc<Executable>>,
    /// By source. A slot is locked while it is compiled, so that threads which need the same module compile it once.
    modules: Cache<String, Arc<Mutex<Option<Module>>>>,
    output_specs: Cache<Key, Arc<[OutputSpec]>>,
    questions: Cache<Key, Arc<questions::Asked>>,
    disk: Disk,
    profile: Store,
    pool: Arc<Pool>,
    staging: Mutex<Vec<Staging>>,
    plans: AtomicU64,
    compiles: AtomicU64,
    fallbacks: Fallbacks,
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
    /// How often the data made a fast way fail its check, so that a slower one ran. To learn it, a GPU is waited for.
    pub fallbacks: u64,
    /// Buffers for tensors and scratch that the driver had to allocate.
    pub allocations: u64,
    /// The bytes of those buffers now, in use or idle.
    pub held_bytes: u64,
    /// The part of that which waits for reuse.
    pub idle_bytes: u64,
    /// The most that `held_bytes` has been.
    pub peak_bytes: u64,
}

impl Runtime {
    pub fn new(driver: Arc<dyn Driver>, memory_cap: Option<u64>, folder: Option<PathBuf>) -> Runtime {
        let DeviceInfo { name, description, .. } = driver.info();
        let shared = Common {
            executables: Cache::new(MOST_EXECUTABLES),
            parts: Cache::new(MOST_EXECUTABLES / 4),
            modules: Cache::new(MOST_MODULES),
            output_specs: Cache::new(MOST_EXECUTABLES),
            questions: Cache::new(MOST_EXECUTABLES / 4),
            profile: Store::new(folder.as_deref(), name.split(':').next().unwrap_or(name), description),
            disk: Disk::new(folder),
            pool: Arc::new(Pool::new(driver.info(), memory_cap)),
            staging: Mutex::default(),
            plans: AtomicU64::new(0),
            compiles: AtomicU64::new(0),
            fallbacks: Fallbacks::default(),
        };
        Runtime { shared: Arc::new(shared), driver, ledger: Ledger::default() }
    }

    /// Another queue of the same device, whose `driver` can use this one's kernels and memory.
    #[cfg(any(feature = "cuda", test))]
    pub fn sibling(&self, driver: Arc<dyn Driver>) -> Runtime {
        Runtime { shared: self.shared.clone(), driver, ledger: Ledger::default() }
    }

    pub fn same_device(&self, other: &Runtime) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }

    pub fn counters(&self) -> Counters {
        let Common { pool, plans, compiles, disk, .. } = &*self.shared;
        let pool::Usage { allocations, held_bytes, idle_bytes, peak_bytes } = pool.usage();
        let [plans, compiles, disk_hits] = [plans, compiles, &disk.hits].map(|count| count.load(Ordering::Relaxed));
        Counters {
            plans,
            compiles,
            disk_hits,
            fallbacks: self.fallbacks(),
            allocations,
            held_bytes,
            idle_bytes,
            peak_bytes,
        }
    }

    pub fn profile(&self) -> &Store {
        &self.shared.profile
    }

    /// The most bytes that may be allocated, where that is known.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.shared.pool.cap
    }

    pub fn is_planned(&self, key: &Key) -> bool {
        self.shared.executables.get(key).is_some()
    }

    pub fn forget_plans(&self) {
        self.shared.executables.clear();
        self.shared.parts.clear();
        self.shared.questions.clear();
    }

    /// Frees idle memory, and has every call planned again.
    pub fn trim(&self) {
        self.forget_plans();
        self.shared.pool.trim(&*self.driver);
        let _staging = std::mem::take(&mut *lock(&self.shared.staging));
    }

    /// Where work that is enqueued now goes.
    fn queue(&self) -> Result<Queue> {
        Ok(Queue { stream: self.driver.stream(), capture: self.driver.capture()? })
    }

    fn take(&self, queue: Queue, purpose: Purpose, bytes: u64) -> Result<Lease> {
        self.shared.pool.take(&*self.driver, queue, purpose, bytes)
    }

    /// Memory for a tensor, with anything in it.
    pub fn allocate(&self, bytes: u64) -> Result<Lease> {
        self.take(self.queue()?, Purpose::Tensor, bytes)
    }

    /// A copy of `data` on the device.
    pub fn upload(&self, data: &[u8]) -> Result<Lease> {
        let lease = self.allocate(data.len() as u64)?;
        match self.driver.gpu() {
            _ if data.is_empty() => {}
            // We fill one buffer while the device drains the other.
            Some(gpu) if data.len() >= Staging::BYTES / 2 => {
                let mut pair = std::mem::take(&mut *lock(&self.shared.staging));
                for (chunk, offset) in data.chunks(Staging::BYTES).zip((0..).step_by(Staging::BYTES)) {
                    let mut next = if pair.len() < 2 { gpu.staging()? } else { pair.remove(0) };
                    gpu.send(&mut next, &lease, offset, chunk)?;
                    pair.push(next);
                }
                let _others = std::mem::replace(&mut *lock(&self.shared.staging), pair);
            }
            _ => self.driver.write(&lease, data)?,
        }
        Ok(lease)
    }
}
