//! OpenCL's buffers: ours, the user's, and page-locked ones for uploads.

use std::ptr::null_mut;

use ocl::core::{self, Event, Mem, MemInfo, MemInfoResult, MemMap, Status};
use ocl::flags::{MapFlags, MemFlags};
use ocl::{OclCoreError, Queue};

use super::{NO_EVENT, OpenCl, failed};
use crate::driver::{DeviceKind, Memory, Read, Staging, copy_in_parallel, fork, inside};
use crate::error::{Error, Result};

pub fn buffer(memory: &Memory) -> &Mem {
    inside(&memory.handle)
}

/// `whole` is what `mem` is a sub-buffer of, from `start`, or else itself.
fn wrap(mem: &Mem, whole: &Mem, start: u64, bytes: u64) -> Memory {
    Memory::new(mem.clone(), bytes, (whole.as_ptr().addr() as u64, start))
}

pub fn allocate(device: &OpenCl, bytes: u64) -> Result<Memory> {
    use Status::*;
    // SAFETY: no host memory is given.
    let made = unsafe { core::create_buffer::<_, u8>(&device.context, MemFlags::READ_WRITE, bytes as usize, None) };
    // A GPU's driver finds the memory only at its first use. Make that now, when the pool can still free some. Migrating
    // the buffer would do too, but beside other work it corrupts the heap of NVIDIA's driver (580).
    let touch =
        |mem: Mem| core::enqueue_fill_buffer(&device.queue, &mem, 0u32, 0, 1, NO_EVENT, NO_EVENT, None).map(|()| mem);
    let made = if device.limits.software { made } else { made.and_then(touch) };
    let mem = made.map_err(|error| match error.api_status() {
        Some(
            CL_INVALID_BUFFER_SIZE | CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY,
        ) => Error::out_of_memory(bytes),
        _ => failed(error),
    })?;
    Ok(wrap(&mem, &mem, 0, bytes))
}

/// The most bytes of several reads that are put together on the device first. A copy there is far quicker than a read.
const GATHERED_BYTES: usize = 1 << 20;

pub fn read(OpenCl { queue, context, .. }: &OpenCl, reads: &mut [Read<'_>]) -> Result<(), OclCoreError> {
    // SAFETY: the call blocks until the data is there.
    let fetch = |from: &Mem, offset: u64, data: &mut [u8]| unsafe {
        core::enqueue_read_buffer(queue, from, true, offset as usize, data, NO_EVENT, NO_EVENT)
    };
    let total = reads.iter().map(|read| read.data.len()).sum();
    if reads.len() < 8 || total > GATHERED_BYTES {
        return reads.iter_mut().try_for_each(|read| fetch(buffer(read.from), read.offset, read.data));
    }
    // SAFETY: no host memory is given.
    let (through, mut at) = (unsafe { core::create_buffer::<_, u8>(context, MemFlags::READ_WRITE, total, None) }?, 0);
    for Read { from, offset, data } in reads.iter() {
        core::enqueue_copy_buffer::<u8, _, _, _>(
            queue,
            buffer(from),
            &through,
            *offset as usize,
            at,
            data.len(),
            NO_EVENT,
            NO_EVENT,
        )?;
        at += data.len();
    }
    let mut all = vec![0; total];
    fetch(&through, 0, &mut all)?;
    let mut rest = &all[..];
    reads.iter_mut().for_each(|read| read.data.copy_from_slice(rest.split_off(..read.data.len()).unwrap_or_default()));
    Ok(())
}

/// Where the memory of a `USE_HOST_PTR` buffer or sub-buffer starts, and 0 for any other.
fn host_address(mem: &Mem) -> usize {
    let (mut address, query) = (0usize, ocl::ffi::CL_MEM_HOST_PTR);
    // SAFETY: it writes one pointer.
    unsafe {
        ocl::ffi::clGetMemObjectInfo(mem.as_ptr(), query, size_of::<usize>(), (&raw mut address).cast(), null_mut())
    };
    address
}

impl OpenCl {
    /// The whole 32-bit words of a user's buffer.
    pub fn import(&self, mem: &Mem) -> Result<Memory> {
        let (mut whole, mut start, mut bytes, mut writable) = (mem.clone(), 0, 0, true);
        for query in [MemInfo::Context, MemInfo::Flags, MemInfo::Size, MemInfo::AssociatedMemobject, MemInfo::Offset] {
            match core::get_mem_object_info(mem, query).map_err(failed)? {
                MemInfoResult::Context(context) if context.as_ptr() != self.context.as_ptr() => {
                    return Err(Error::Data("the buffer belongs to another OpenCL context than the device's".into()));
                }
                MemInfoResult::Flags(flags) if flags.contains(MemFlags::WRITE_ONLY) => {
                    return Err(Error::Data("kernels must be able to read the buffer, but it is WRITE_ONLY".into()));
                }
                MemInfoResult::Flags(flags) => writable = !flags.contains(MemFlags::READ_ONLY),
                MemInfoResult::Size(size) => bytes = size as u64 / 4 * 4,
                MemInfoResult::AssociatedMemobject(Some(parent)) => whole = parent,
                MemInfoResult::Offset(offset) => start = offset as u64,
                _ => {}
            }
        }
        // Such a device works in the host's memory itself, where an aligned vector load would fault.
        if self.info.kind != DeviceKind::Gpu && !host_address(mem).is_multiple_of(16) {
            return Err(Error::Data("the host memory of a USE_HOST_PTR buffer must be aligned to 16 bytes".into()));
        }
        Ok(Memory { writable, ..wrap(mem, &whole, start, bytes) })
    }
}

/// A host buffer that stays mapped. Drivers page-lock such memory, and copy from it directly.
pub struct Pinned {
    mem: Mem,
    map: MemMap<u8>,
    /// The last copy from it.
    sent: Option<Event>,
    queue: Queue,
}

impl Pinned {
    pub fn send(&mut self, to: &Memory, offset: u64, data: &[u8]) -> Result<(), OclCoreError> {
        self.sent.take().map_or(Ok(()), |sent| sent.wait_for())?;
        // SAFETY: the map has this size, and the device has finished with it.
        let staged = &mut unsafe { self.map.as_slice_mut(Staging::BYTES) }[..data.len()];
        copy_in_parallel(staged, data);
        let (queue, mut sent) = (&self.queue, Event::null());
        // SAFETY: `sent` guards the map until the copy is done.
        unsafe {
            core::enqueue_write_buffer(queue, buffer(to), false, offset as usize, staged, NO_EVENT, Some(&mut sent))
        }?;
        self.sent = Some(sent);
        core::flush(queue)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if fork::check().is_err() {
            return;
        }
        // The queue is in order, so this follows the last copy.
        let _ = core::enqueue_unmap_mem_object(&self.queue, &self.mem, &self.map, NO_EVENT, NO_EVENT);
        let _ = core::finish(&self.queue);
    }
}

pub fn staging(device: &OpenCl) -> Result<Staging, OclCoreError> {
    let queue = device.queue.clone();
    // SAFETY: no host memory is given, and the map is blocking, covers the buffer and is initialised at once.
    let pinned = unsafe {
        let mem = core::create_buffer::<_, u8>(&device.context, MemFlags::ALLOC_HOST_PTR, Staging::BYTES, None)?;
        let mut map: MemMap<u8> =
            core::enqueue_map_buffer(&queue, &mem, true, MapFlags::WRITE, 0, Staging::BYTES, NO_EVENT, NO_EVENT)?;
        map.as_mut_ptr().write_bytes(0, Staging::BYTES);
        Pinned { mem, map, sent: None, queue }
    };
    Ok(Staging(Box::new(pinned)))
}
