//! The built-in device's memory. Its calls finish before they return, so it has no queue.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use memmap2::MmapMut;

use super::{DeviceInfo, DeviceKind, Driver, Gpu, Handle, Memory, Read, copy_in_parallel, inside, unique};
use crate::error::{Error, Result};

/// Bytes that someone else made, such as a memory map.
pub type Shared = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// A cache line, so that no vector load of a buffer of ours spans two.
const ALIGNMENT: usize = 64;

/// From this size, huge pages make reading faster, and writing for the first time much faster.
const HUGE_BYTES: usize = 4 << 20;

/// The memory and swap that the process may use. The system would grant more, and kill the process once it is touched.
static MEMORY_BYTES: LazyLock<Option<u64>> = LazyLock::new(|| {
    let mut system = sysinfo::System::new().ok()?;
    system.refresh_memory();
    let memory = system.cgroup_limits().map_or(system.total_memory(), |container| container.total_memory);
    (memory > 0).then(|| memory.saturating_add(system.total_swap()))
});

pub struct Host {
    info: DeviceInfo,
}

pub enum Bytes {
    /// With [`ALIGNMENT`] bytes to spare.
    Owned(Box<[u8]>),
    Mapped(MmapMut),
    Shared(Shared),
    Lent(Lent),
}

/// Another framework's memory, and what keeps it alive.
pub struct Lent(NonNull<[u8]>, #[expect(dead_code, reason = "it is only held")] Option<Handle>);

// SAFETY: whoever lent the memory has left it to us, on any thread.
unsafe impl Send for Lent {}
unsafe impl Sync for Lent {}

impl Bytes {
    pub fn zeros(bytes: u64) -> Result<Bytes> {
        let zeros = usize::try_from(bytes).ok().and_then(|len| {
            if len < HUGE_BYTES {
                return bytemuck::allocation::try_zeroed_slice_box(len + ALIGNMENT).ok().map(Bytes::Owned);
            }
            let pages = MmapMut::map_anon(len).ok()?;
            #[cfg(target_os = "linux")]
            let _ = pages.advise(memmap2::Advice::HugePage);
            Some(Bytes::Mapped(pages))
        });
        zeros.ok_or_else(|| Error::out_of_memory(bytes))
    }

    pub fn get(&self) -> &[u8] {
        match self {
            Bytes::Owned(all) => &all[all.as_ptr().align_offset(ALIGNMENT)..][..all.len() - ALIGNMENT],
            Bytes::Mapped(pages) => pages,
            Bytes::Shared(owner) => (**owner).as_ref(),
            // SAFETY: as promised to `Host::borrow`.
            Bytes::Lent(Lent(bytes, _)) => unsafe { bytes.as_ref() },
        }
    }

    /// Shared bytes are never written: they are replaced by a copy.
    pub fn get_mut(&mut self) -> Result<&mut [u8]> {
        match self {
            Bytes::Owned(all) => {
                let (start, len) = (all.as_ptr().align_offset(ALIGNMENT), all.len() - ALIGNMENT);
                Ok(&mut all[start..][..len])
            }
            Bytes::Mapped(pages) => Ok(pages),
            // SAFETY: the same. The runtime writes only memory that is writable, and overlaps no other of its call.
            Bytes::Lent(Lent(bytes, _)) => Ok(unsafe { bytes.as_mut() }),
            Bytes::Shared(_) => {
                let mut copy = Bytes::zeros(self.get().len() as u64)?;
                copy_in_parallel(copy.get_mut()?, self.get());
                *self = copy;
                self.get_mut()
            }
        }
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self.get()
    }
}

impl Host {
    pub fn new() -> Host {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let info = DeviceInfo {
            name: "cpu".into(),
            description: format!("{} processor, {threads} threads", std::env::consts::ARCH),
            driver: "built in".into(),
            kind: DeviceKind::Cpu,
            memory_bytes: *MEMORY_BYTES,
        };
        Host { info }
    }

    pub fn adopt(bytes: Bytes) -> Memory {
        let len = bytes.get().len() as u64;
        Memory::new(RwLock::new(bytes), len, (unique(), 0))
    }

    /// Someone else's memory at these addresses, which must be valid, and left to us, whenever the result is used.
    pub unsafe fn borrow(bytes: Range<u64>, owner: Option<Handle>) -> Memory {
        let (start, len) = (std::ptr::with_exposed_provenance_mut(bytes.start as usize), bytes.end - bytes.start);
        let start = NonNull::new(start).filter(|_| len > 0).unwrap_or(NonNull::<u128>::dangling().cast());
        let lent = Lent(NonNull::slice_from_raw_parts(start, len as usize), owner);
        Memory::new(RwLock::new(Bytes::Lent(lent)), len, (0, bytes.start))
    }

    pub fn reading(memory: &Memory) -> RwLockReadGuard<'_, Bytes> {
        inside::<RwLock<Bytes>>(&memory.handle).read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn writing(memory: &Memory) -> RwLockWriteGuard<'_, Bytes> {
        inside::<RwLock<Bytes>>(&memory.handle).write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Driver for Host {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        None
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        Bytes::zeros(bytes).map(Host::adopt)
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        copy_in_parallel(&mut Host::writing(to).get_mut()?[..data.len()], data);
        Ok(())
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        Host::writing(memory).get_mut()?.fill(0);
        Ok(())
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        for Read { from, offset, data } in reads {
            copy_in_parallel(data, &Host::reading(from).get()[*offset as usize..][..data.len()]);
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}
