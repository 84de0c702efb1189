//! A little host memory that the device writes and we poll.
//!
//! On an H200, polling ends a wait 1 us sooner than synchronising the stream, and a kernel that posts a small result
//! here takes half the time of a copy.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaStream, DriverError, result};

use super::address;
use super::context::Context;
use super::module::{Function, Module, Start};
use crate::driver::Read;

/// The mailbox is a ticket, and then room for each message. Each subgroup posts one.
pub const SOURCE: &str = r#"
struct Messages { const unsigned char* from[32]; unsigned len[32]; };
extern "C" __global__ void post(volatile unsigned* box, unsigned ticket, const Messages messages) {
    const unsigned message = threadIdx.x / 32;
    for (unsigned at = threadIdx.x % 32; at < messages.len[message]; at += 32)
        ((volatile unsigned char*)(box + 1))[256 * message + at] = messages.from[message][at];
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) *box = ticket;
}"#;

/// The longest message, and the most at a time, as in [`SOURCE`].
pub const MESSAGE_BYTES: usize = 256;
pub const MESSAGES: usize = 32;

#[repr(C)]
#[derive(Default)]
struct Messages {
    from: [u64; MESSAGES],
    len: [u32; MESSAGES],
}

/// How often a wait asks the driver as well, which reports a fault and submits work that it was holding back.
const ASK_EVERY: Duration = Duration::from_micros(50);
/// After this many, the wait is left to the driver.
const MOST_ASKS: u32 = 40;

pub struct Mailbox {
    host: *mut u32,
    device: u64,
    /// The last one that was sent.
    ticket: u32,
    post: Function,
    context: Arc<Context>,
}

// SAFETY: it owns the memory that it points to.
unsafe impl Send for Mailbox {}

/// The context must be current in each of these.
impl Mailbox {
    /// `module` holds [`SOURCE`].
    pub fn new(context: &Arc<Context>, module: &Arc<Module>) -> Result<Mailbox, DriverError> {
        let post = module.function(c"post".into(), 32)?;
        // SAFETY: the new memory is initialised at once, and the driver writes one address.
        unsafe {
            let host = result::malloc_host(4 + MESSAGES * MESSAGE_BYTES, sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            host.cast::<u8>().write_bytes(0, 4 + MESSAGES * MESSAGE_BYTES);
            let mut mailbox = Mailbox { host: host.cast(), device: 0, ticket: 0, post, context: context.clone() };
            sys::cuMemHostGetDevicePointer_v2(&mut mailbox.device, host, 0).result()?;
            Ok(mailbox)
        }
    }

    /// Waits for all that is on the stream.
    pub fn wait(&mut self, stream: &CudaStream) -> Result<(), DriverError> {
        self.ticket = self.ticket.wrapping_add(1);
        // SAFETY: the address is the ticket's. By default, the write follows a barrier over all earlier ones.
        match unsafe { sys::cuStreamWriteValue32_v2(stream.cu_stream(), self.device, self.ticket, 0) } {
            CUresult::CUDA_SUCCESS => self.poll(stream),
            // Not every device has this operation.
            _ => stream.synchronize(),
        }
    }

    /// Waits for all that is on the stream, and makes the copies.
    pub fn fetch(&mut self, stream: &CudaStream, reads: &mut [Read<'_>]) -> Result<(), DriverError> {
        let mut messages = Messages::default();
        for (at, read) in reads.iter().enumerate() {
            assert!(read.data.len() <= MESSAGE_BYTES);
            (messages.from[at], messages.len[at]) = (address(read.from) + read.offset, read.data.len() as u32);
        }
        self.ticket = self.ticket.wrapping_add(1);
        self.post.local_size = 32 * reads.len() as u32;
        let arguments: [*const c_void; 3] =
            [(&raw const self.device).cast(), (&raw const self.ticket).cast(), (&raw const messages).cast()];
        // SAFETY: these are the arguments of `post`. Once its ticket has come, the device has finished with the messages.
        unsafe {
            self.post.launch(1, (stream.cu_stream(), Start::InTurn), &mut arguments.map(<*const _>::cast_mut))?;
            self.poll(stream)?;
            for (at, Read { data, .. }) in reads.iter_mut().enumerate() {
                let message = self.host.add(1).cast::<u8>().add(at * MESSAGE_BYTES);
                data.copy_from_slice(std::slice::from_raw_parts(message, data.len()));
            }
        }
        Ok(())
    }

    fn poll(&self, stream: &CudaStream) -> Result<(), DriverError> {
        // SAFETY: the word is aligned and ours, and the device writes it whole.
        let arrived = unsafe { AtomicU32::from_ptr(self.host) };
        for _ in 0..MOST_ASKS {
            let start = Instant::now();
            while start.elapsed() < ASK_EVERY {
                if arrived.load(Ordering::Acquire) == self.ticket {
                    return Ok(());
                }
                std::hint::spin_loop();
            }
            // SAFETY: the stream is alive.
            match unsafe { sys::cuStreamQuery(stream.cu_stream()) } {
                CUresult::CUDA_ERROR_NOT_READY => {}
                status => return status.result(),
            }
        }
        stream.synchronize()
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: it is ours, and each use of it has been waited for.
        self.context.clean_up(|| _ = unsafe { result::free_host(self.host.cast()) });
    }
}
