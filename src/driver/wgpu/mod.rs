//! wgpu, with one submission for each call. wgpu itself keeps a dropped buffer alive until its work is done.

mod adapter;
mod link;
mod pipeline;
mod transfer;

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::{BufferUsages, CommandEncoder};

use self::link::Link;
use self::pipeline::BindGroups;
use super::select::Choice;
use super::{Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, inside, unique};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::limits::Limits;

/// The most calls between waits. wgpu never refuses a submission, and each holds memory until it is done.
const MOST_QUEUED: u32 = 256;

pub struct Wgpu {
    pub link: Link,
    bind_groups: BindGroups,
    /// The buffer that the last download went through.
    readback: Mutex<Option<wgpu::Buffer>>,
    queued: AtomicU32,
    info: DeviceInfo,
    limits: Limits,
}

struct Buffer {
    buffer: wgpu::Buffer,
    identity: u64,
    bind_groups: BindGroups,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.bind_groups.forget(self.identity);
    }
}

pub fn buffer(memory: &Memory) -> &wgpu::Buffer {
    &inside::<Buffer>(&memory.handle).buffer
}

fn identity(memory: &Memory) -> u64 {
    inside::<Buffer>(&memory.handle).identity
}

pub fn list() -> Vec<DeviceInfo> {
    adapter::all().into_iter().map(|(info, _)| info).collect()
}

impl Wgpu {
    pub fn open(choice: Choice<'_>, webgpu_defaults: bool) -> Result<Wgpu> {
        let (info, adapter) = choice.among(adapter::all())?;
        let (device, queue) = adapter::request(&adapter, webgpu_defaults)?;
        Wgpu::on_queue(device, queue, info.name)
    }

    pub fn on_queue(device: wgpu::Device, queue: wgpu::Queue, name: String) -> Result<Wgpu> {
        let info = adapter::describe(&device.adapter_info(), name);
        let limits = adapter::limits(&device, info.kind);
        let link = Link::new(device, queue, limits.software)?;
        Ok(Wgpu {
            link,
            bind_groups: BindGroups::default(),
            readback: Mutex::default(),
            queued: 0.into(),
            info,
            limits,
        })
    }

    fn wrap(&self, buffer: wgpu::Buffer) -> Memory {
        // A buffer hashes as its address, and this hash of one word loses nothing.
        let (origin, bytes) = ((rustc_hash::FxBuildHasher.hash_one(&buffer), 0), buffer.size() / 4 * 4);
        Memory::new(Buffer { buffer, identity: unique(), bind_groups: self.bind_groups.clone() }, bytes, origin)
    }

    /// The whole 32-bit words of a user's buffer.
    pub fn import(&self, buffer: wgpu::Buffer) -> Result<Memory> {
        if !buffer.usage().contains(BufferUsages::STORAGE) {
            return Err(Error::Data("kernels cannot bind the wgpu buffer, as its usage lacks STORAGE".into()));
        }
        Ok(self.wrap(buffer))
    }

    /// As `Gpu::launch`, into an encoder that the user submits at any later time.
    pub fn record(&self, encoder: &mut CommandEncoder, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        self.link.checked(0, || self.bind_groups.record(&self.link, encoder, (dispatches, memory), false))?
    }
}

impl Drop for Wgpu {
    fn drop(&mut self) {
        // A software driver's threads crash if the process ends while they compile or run a kernel.
        if self.limits.software {
            let _ = self.wait();
        }
    }
}

impl Driver for Wgpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        if bytes > self.link.device.limits().max_buffer_size {
            return Err(Error::OutOfMemory { bytes });
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let make = || self.link.buffer(bytes, usage, false);
        // Dropped buffers are freed only when a poll finds their work done.
        make().or_else(|_| self.wait().and_then(|()| make())).map(|buffer| self.wrap(buffer))
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        let (words, rest) = data.split_at(data.len() / 4 * 4);
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);
        self.link.checked(data.len() as u64, || {
            self.link.queue.write_buffer(buffer(to), 0, words);
            if !rest.is_empty() {
                self.link.queue.write_buffer(buffer(to), words.len() as u64, &last);
            }
            self.link.queue.submit([]);
        })
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        self.link.submit(|encoder| encoder.clear_buffer(buffer(memory), 0, None)).map(drop)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.download(reads)
    }

    fn wait(&self) -> Result<()> {
        self.queued.store(0, Ordering::Relaxed);
        self.link.wait(|| false)
    }
}

impl Gpu for Wgpu {
    fn dialect(&self) -> Dialect {
        Dialect::Wgsl
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn compile(&self, source: &str, kernels: &[Kernel], _: &dyn Binaries) -> Result<Vec<Handle>> {
        pipeline::compile(&self.link, source, kernels)
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        if self.queued.fetch_add(1, Ordering::Relaxed) >= MOST_QUEUED {
            self.wait()?;
        }
        self.link.checked(0, || {
            let mut encoder = self.link.device.create_command_encoder(&Default::default());
            self.bind_groups.record(&self.link, &mut encoder, (dispatches, memory), true)?;
            self.link.queue.submit([encoder.finish()]);
            Ok(())
        })?
    }

    fn staging(&self) -> Result<Staging> {
        transfer::staging(self.link.clone())
    }
}
