//! CUDA's buffers: ours, the user's, and page-locked ones for uploads.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DriverError, result, sys};

use super::Cuda;
use super::context::Context;
use super::owners::Owner;
use crate::driver::{Handle, Memory, Staging, copy_in_parallel};
use crate::error::{Error, Result};

/// Device memory is one address space, so a buffer's origin is its address.
pub fn address(memory: &Memory) -> u64 {
    memory.origin.1
}

pub struct Allocation {
    address: u64,
    context: Arc<Context>,
}

impl Allocation {
    /// The context must be current.
    pub fn new(context: &Arc<Context>, bytes: u64) -> Result<Allocation, DriverError> {
        // SAFETY: the memory is read only as plain bytes.
        Ok(Allocation { address: unsafe { result::malloc_sync(bytes as usize) }?, context: context.clone() })
    }

    pub fn into_memory(self, bytes: u64) -> Memory {
        around(self.address, bytes, self)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.clean_up(|| {
            self.context.settle();
            // SAFETY: it is ours, and the driver frees it only once no work uses it.
            let _ = unsafe { result::free_sync(self.address) };
        });
    }
}

/// A user's slice. cudarc frees it in the order of its stream, which is ours.
struct Lent<T> {
    /// `None` only while it is dropped.
    slice: Option<Arc<CudaSlice<T>>>,
    context: Arc<Context>,
}

/// The slice's address. It has the stream wait for writes on the user's other streams, and later writes there wait for
/// our work so far.
fn synchronise<T>(slice: &CudaSlice<T>) -> u64 {
    slice.device_ptr(slice.stream()).0
}

impl<T> Drop for Lent<T> {
    fn drop(&mut self) {
        self.context.clean_up(|| _ = self.slice.take().map(|slice| synchronise(&slice)));
    }
}

/// The memory around `bytes` at `address`. It grows to the aligned 16-byte vectors that kernels load: one that holds a
/// valid byte lies in that byte's page, so it cannot fault.
fn around(address: u64, bytes: u64, handle: impl Any + Send + Sync) -> Memory {
    let lead = address % 16;
    let own = lead..lead + bytes;
    Memory { own: own.clone(), ..Memory::new(handle, own.end.next_multiple_of(16), (0, address - lead)) }
}

/// Someone else's `bytes` at `address`. Launches that use them hold their `owner` until they are done.
pub fn borrow(address: u64, bytes: u64, owner: Option<Handle>) -> Memory {
    owner.map_or_else(|| around(address, bytes, ()), |owner| around(address, bytes, Owner(owner)))
}

impl Cuda {
    pub fn import<T: Pod>(&self, slice: Arc<CudaSlice<T>>) -> Result<Memory> {
        if **slice.stream() != *self.stream {
            return Err(Error::Data("the slice belongs to another CUDA stream than the device's".into()));
        }
        let _visit = self.enter()?;
        let (address, bytes) = (synchronise(&slice), slice.num_bytes() as u64);
        Ok(around(address, bytes, Lent { slice: Some(slice), context: self.shared.context.clone() }))
    }
}

pub struct Pinned {
    /// Null until it is allocated.
    start: *mut u8,
    /// Recorded after each copy from it.
    sent: sys::CUevent,
    context: Arc<Context>,
}

// SAFETY: it owns what it points to.
unsafe impl Send for Pinned {}

/// The context must be current in each of these.
impl Pinned {
    pub fn new(context: &Arc<Context>) -> Result<Pinned, DriverError> {
        let sent = result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        let mut pinned = Pinned { start: std::ptr::null_mut(), sent, context: context.clone() };
        // SAFETY: the new memory is initialised at once.
        unsafe {
            pinned.start = result::malloc_host(Staging::BYTES, 0)?.cast();
            pinned.start.write_bytes(0, Staging::BYTES);
        }
        Ok(pinned)
    }

    /// There must be room for `data` at `address`.
    pub fn send(&mut self, stream: &CudaStream, address: u64, data: &[u8]) -> Result<(), DriverError> {
        // SAFETY: the buffer has this size and is initialised, and `sent` guards it while the device reads it.
        unsafe {
            result::event::synchronize(self.sent)?;
            let staged = &mut std::slice::from_raw_parts_mut(self.start, Staging::BYTES)[..data.len()];
            copy_in_parallel(staged, data);
            result::memcpy_htod_async(address, staged, stream.cu_stream())?;
            result::event::record(self.sent, stream.cu_stream())
        }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: both are ours, and the device has finished with them.
        self.context.clean_up(|| unsafe {
            if result::event::synchronize(self.sent).is_ok() && !self.start.is_null() {
                let _ = result::free_host(self.start.cast());
            }
            let _ = result::event::destroy(self.sent);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_load_whole_vectors_and_do_not_overlap() {
        let [first, second, across] = [(4096, 20), (4116, 20), (4112, 8)].map(|(at, len)| around(at, len, ()));
        assert_eq!([&first, &second].map(|it| (address(it), it.bytes)), [(4096, 32), (4112, 32)]);
        assert!(!first.overlaps(&second) && across.overlaps(&first) && across.overlaps(&second));
    }
}
