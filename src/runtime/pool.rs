//! Keeps freed buffers for reuse, so that a repeated call allocates nothing.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::lock;
use super::status::Doubts;
use crate::driver::{DeviceInfo, DeviceKind, Driver, Memory};
use crate::error::{Error, Result};

const MOST_IDLE_BUFFERS: usize = 1024;

/// A buffer is reused only for what it was first made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Purpose {
    Tensor,
    /// Used within a call. It never becomes a tensor, as a call that was recorded may run at any later time.
    Scratch,
    /// Zeros between calls.
    Counters,
}

/// Work that runs in order. A buffer comes back while its work may still be running, so only that queue may reuse it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Queue {
    pub stream: u64,
    /// A graph may be replayed at any time and on any stream, so its capture is a queue of its own.
    pub capture: Option<u64>,
}

/// The buffers that may stand in for one another, given their size.
type Shelf = (Queue, Purpose);

pub struct Pool {
    /// The most bytes that may be allocated at once: the user's cap, or all the device's memory.
    pub cap: Option<u64>,
    most_idle_bytes: u64,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub allocations: u64,
    /// In use or idle.
    pub held_bytes: u64,
    pub peak_bytes: u64,
    pub idle_bytes: u64,
}

#[derive(Default)]
struct State {
    /// By shelf and size, oldest first, each with the time that it came back.
    idle: FxHashMap<(Shelf, u64), VecDeque<(u64, Memory)>>,
    idle_buffers: usize,
    clock: u64,
    usage: Usage,
}

impl State {
    fn evict_oldest(&mut self) -> Option<Memory> {
        self.idle.retain(|_, same| !same.is_empty());
        let (_, memory) = self.idle.values_mut().min_by_key(|same| same[0].0)?.pop_front()?;
        self.idle_buffers -= 1;
        self.usage.idle_bytes -= memory.bytes;
        self.usage.held_bytes -= memory.bytes;
        Some(memory)
    }
}

/// `bytes`, grown by at most an eighth or 2 MiB so that nearby sizes share buffers.
fn size_class(bytes: u64) -> Option<u64> {
    let step = (bytes.checked_next_power_of_two()? / 16).clamp(256, 2 << 20);
    bytes.checked_next_multiple_of(step)
}

impl Pool {
    pub fn new(device: &DeviceInfo, cap: Option<u64>) -> Pool {
        let most_idle_bytes = match (device.kind, device.memory_bytes) {
            (DeviceKind::Gpu, None) => 4 << 30,
            // The host's memory is the whole program's.
            (DeviceKind::Cpu, _) | (_, None) => 1 << 30,
            (_, Some(bytes)) => bytes / 4,
        };
        Pool { most_idle_bytes, cap: cap.into_iter().chain(device.memory_bytes).min(), state: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        lock(&self.state).usage
    }

    /// A buffer of at least `bytes`, padded to 16, for work on `queue`, which is `driver`'s.
    pub fn take(self: &Arc<Self>, driver: &dyn Driver, queue: Queue, purpose: Purpose, bytes: u64) -> Result<Lease> {
        let (shelf, limit) = ((queue, purpose), driver.largest_buffer());
        let size = size_class(bytes.max(1)).ok_or_else(|| Error::out_of_memory(bytes))?.min(limit / 16 * 16);
        if size < bytes {
            return Err(Error::buffer_too_large(bytes, limit));
        }
        let reused = self.reuse(shelf, size);
        let must_zero = reused.is_none() && purpose == Purpose::Counters;
        let allocate = || self.allocate(driver, size, bytes);
        let retry = |_| {
            self.trim(driver);
            allocate()
        };
        let lease = Lease {
            memory: Some(reused.map_or_else(|| allocate().or_else(retry), Ok)?),
            bytes: bytes.max(1).next_multiple_of(16),
            home: Some((self.clone(), shelf)),
            escaped: AtomicBool::new(false),
            doubts: Mutex::default(),
        };
        if must_zero {
            driver.zero(&lease).inspect_err(|_| lease.escape())?;
        }
        Ok(lease)
    }

    fn reuse(&self, shelf: Shelf, size: u64) -> Option<Memory> {
        let mut state = lock(&self.state);
        let (_, memory) = state.idle.get_mut(&(shelf, size))?.pop_back()?;
        state.idle_buffers -= 1;
        state.usage.idle_bytes -= size;
        Some(memory)
    }

    /// A buffer of `size`, for an array of `bytes`. The room under the cap is claimed first, and the lock is not held
    /// while the driver works, as that may run the user's callbacks.
    fn allocate(&self, driver: &dyn Driver, size: u64, bytes: u64) -> Result<Memory> {
        let mut state = lock(&self.state);
        state.usage.held_bytes = (state.usage.held_bytes.checked_add(size))
            .filter(|&held| self.cap.is_none_or(|cap| held <= cap))
            .ok_or_else(|| Error::out_of_memory(bytes))?;
        drop(state);
        let memory = driver.allocate(size);
        let usage = &mut lock(&self.state).usage;
        match memory {
            Ok(_) => {
                (usage.allocations, usage.peak_bytes) = (usage.allocations + 1, usage.peak_bytes.max(usage.held_bytes))
            }
            Err(_) => usage.held_bytes -= size,
        }
        memory.map_err(
            |error| if matches!(error, Error::OutOfMemory { .. }) { Error::out_of_memory(bytes) } else { error },
        )
    }

    /// Keeps `memory` on `shelf`, or frees it if there is none.
    fn give_back(&self, memory: Memory, shelf: Option<Shelf>) {
        // Freeing may wait for the device, so these outlive the lock.
        let mut freed = Vec::new();
        let mut state = lock(&self.state);
        let Some(shelf) = shelf.filter(|_| memory.bytes <= self.most_idle_bytes) else {
            state.usage.held_bytes -= memory.bytes;
            return freed.push(memory);
        };
        while state.idle_buffers >= MOST_IDLE_BUFFERS || state.usage.idle_bytes + memory.bytes > self.most_idle_bytes {
            freed.extend(state.evict_oldest());
        }
        state.clock += 1;
        state.idle_buffers += 1;
        state.usage.idle_bytes += memory.bytes;
        let now = state.clock;
        state.idle.entry((shelf, memory.bytes)).or_default().push_back((now, memory));
    }

    /// Frees every idle buffer, and what `driver` need no longer hold.
    pub fn trim(&self, driver: &dyn Driver) {
        driver.release();
        let mut state = lock(&self.state);
        let freed = std::mem::take(&mut state.idle);
        state.idle_buffers = 0;
        state.usage.held_bytes -= std::mem::take(&mut state.usage.idle_bytes);
        drop(state);
        drop(freed);
    }
}

/// Memory in use. If it came from a pool, it goes back there when dropped.
pub struct Lease {
    /// `None` only while it is dropped.
    memory: Option<Memory>,
    /// How much of it may be bound.
    pub bytes: u64,
    home: Option<(Arc<Pool>, Shelf)>,
    escaped: AtomicBool,
    pub(super) doubts: Mutex<Doubts>,
}

impl Lease {
    /// Memory that is not a pool's.
    pub fn foreign(memory: Memory) -> Lease {
        Lease {
            bytes: memory.bytes,
            memory: Some(memory),
            home: None,
            escaped: AtomicBool::new(false),
            doubts: Mutex::default(),
        }
    }

    /// Rules out reuse, where someone else may go on using the buffer or it may not hold what its purpose needs.
    pub fn escape(&self) {
        self.escaped.store(true, Ordering::Relaxed);
    }

    /// The queue that would reuse it.
    pub(super) fn queue(&self) -> Option<Queue> {
        self.home.as_ref().map(|&(_, (queue, _))| queue)
    }
}

impl Deref for Lease {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        self.memory.as_ref().expect("a lease has memory until it is dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(memory), Some((pool, shelf))) = (self.memory.take(), &self.home) {
            pool.give_back(memory, (!*self.escaped.get_mut()).then_some(*shelf));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::host::Host;

    fn pool(cap: Option<u64>) -> Arc<Pool> {
        Arc::new(Pool { most_idle_bytes: 1 << 20, ..Pool::new(Host::new().info(), cap) })
    }

    fn take(pool: &Arc<Pool>, bytes: u64) -> Result<Lease> {
        pool.take(&Host::new(), Queue::default(), Purpose::Tensor, bytes)
    }

    #[test]
    fn idle_memory_is_bounded_in_bytes_and_in_number() {
        let pool = pool(None);
        drop((1..200).map(|kib| take(&pool, kib << 10).unwrap()).collect::<Vec<_>>());
        assert!((1 << 19..=1 << 20).contains(&pool.usage().held_bytes));
        drop((0..3000).map(|_| take(&pool, 4).unwrap()).collect::<Vec<_>>());
        assert_eq!(pool.usage().held_bytes, 256 * MOST_IDLE_BUFFERS as u64);
    }

    #[test]
    fn idle_memory_makes_way_under_a_cap() {
        let pool = pool(Some(4096));
        let first = take(&pool, 3000).unwrap();
        assert!(matches!(take(&pool, 2000), Err(Error::OutOfMemory { .. })));
        drop(first);
        let _second = take(&pool, 2000).unwrap();
        assert_eq!((pool.usage().held_bytes, pool.usage().peak_bytes), (2048, 3072));
    }

    #[test]
    fn a_buffer_that_escaped_is_not_reused() {
        let pool = pool(None);
        take(&pool, 64).unwrap().escape();
        assert_eq!(pool.usage().held_bytes, 0);
    }
}
