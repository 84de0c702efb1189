//! wgpu. wgpu itself keeps a dropped buffer alive until its work is done.

mod adapter;
mod batch;
mod link;
mod pipeline;
mod subgroups;
mod transfer;
mod witness;

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use wgpu::{BufferUsages, CommandEncoder};

use self::link::Link;
use self::pipeline::{BindGroups, Delivery, Step};
use self::witness::Witness;
use super::info::{Abilities, Choice};
use super::{Binaries, DeviceInfo, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, fork, inside, unique};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::threads::lock;

/// The most calls between waits. wgpu never refuses a submission, and each holds memory until it is done.
const MOST_QUEUED: u32 = 256;

pub struct Wgpu {
    pub link: Link,
    bind_groups: BindGroups,
    /// The buffer that the last download went through.
    readback: Mutex<Option<wgpu::Buffer>>,
    queued: AtomicU32,
    /// The threads that poll for asynchronous reads.
    pollers: Mutex<Vec<std::thread::JoinHandle<()>>>,
    /// Only where the backend would not report work that was stopped.
    witness: Option<Witness>,
    largest_buffer: u64,
    info: DeviceInfo,
    limits: Limits,
}

/// A buffer, with what it takes to forget its bind groups.
struct Tracked {
    buffer: wgpu::Buffer,
    identity: u64,
    bind_groups: BindGroups,
}

impl Drop for Tracked {
    fn drop(&mut self) {
        self.bind_groups.forget(self.identity);
    }
}

pub fn buffer(memory: &Memory) -> &wgpu::Buffer {
    &inside::<Tracked>(&memory.handle).buffer
}

fn identity(memory: &Memory) -> u64 {
    inside::<Tracked>(&memory.handle).identity
}

pub fn list() -> Vec<DeviceInfo> {
    adapter::all().into_iter().map(|(info, _)| info).collect()
}

impl Wgpu {
    pub fn open(choice: Choice<'_>, abilities: Abilities) -> Result<Wgpu> {
        let (info, adapter) = choice.among(adapter::all())?;
        let (device, queue) = adapter::request(&adapter, abilities)?;
        Wgpu::on_queue(device, queue, info.name)
    }

    pub fn on_queue(device: wgpu::Device, queue: wgpu::Queue, name: String) -> Result<Wgpu> {
        let (hardware, most) = (device.adapter_info(), device.limits());
        let (info, limits) =
            (adapter::describe(&hardware, name), adapter::limits(&hardware, device.features(), &most)?);
        let link = Link::new(device, queue, info.kind)?;
        let witness = (hardware.backend == wgpu::Backend::Metal).then(|| Witness::new(&link)).transpose()?;
        let (bind_groups, readback, queued, pollers) = Default::default();
        let mut driver = Wgpu {
            link,
            bind_groups,
            readback,
            queued,
            pollers,
            witness,
            largest_buffer: most.max_buffer_size,
            info,
            limits,
        };
        driver.limits.subgroup = subgroups::size(&driver);
        Ok(driver)
    }

    fn wrap(&self, buffer: wgpu::Buffer) -> Memory {
        // A buffer hashes as its address, and this hash of one word loses nothing.
        let (origin, bytes) = ((rustc_hash::FxBuildHasher.hash_one(&buffer), 0), buffer.size() / 4 * 4);
        Memory::new(Tracked { buffer, identity: unique(), bind_groups: self.bind_groups.clone() }, bytes, origin)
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
        let taken = self.bind_groups.take(&self.link, dispatches, memory, Delivery::Recorded)?;
        self.link.checked(0, || self.encode(encoder, &taken.steps(dispatches), Delivery::Recorded))?;
        self.bind_groups.put_back(taken);
        Ok(())
    }

    /// Records `steps` as one pass.
    fn encode(&self, encoder: &mut CommandEncoder, steps: &[Step], delivery: Delivery) {
        let mut pass = encoder.begin_compute_pass(&Default::default());
        self.witness.as_ref().inspect(|witness| witness.begin(&mut pass));
        steps.iter().for_each(|step| step.dispatch(&mut pass));
        self.witness.as_ref().inspect(|witness| witness.end(&mut pass, delivery));
    }
}

impl Drop for Wgpu {
    fn drop(&mut self) {
        // A software driver's threads crash if the process ends while they compile or run a kernel.
        if self.limits.software {
            let _ = self.wait();
        }
        let _ = self.link.queue();
        // One that outlived us could unload the driver while the process ends. A forked child has none of them.
        let pollers = std::mem::take(&mut *lock(&self.pollers)).into_iter().filter(|_| fork::check().is_ok());
        pollers.filter(|it| it.thread().id() != std::thread::current().id()).for_each(|it| _ = it.join());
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
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let make = || self.link.buffer(bytes, usage);
        // Dropped buffers are freed only when a poll finds their work done.
        make().or_else(|_| self.wait().and_then(|()| make())).map(|buffer| self.wrap(buffer))
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        let (words, rest) = data.split_at(data.len() / 4 * 4);
        let mut last = [0; 4];
        last[..rest.len()].copy_from_slice(rest);
        let queue = self.link.queue()?;
        self.link.checked(data.len() as u64, || {
            queue.write_buffer(buffer(to), 0, words);
            if !rest.is_empty() {
                queue.write_buffer(buffer(to), words.len() as u64, &last);
            }
            queue.submit([]);
        })
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        self.link.submit(|encoder| encoder.clear_buffer(buffer(memory), 0, None))
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.download(reads)
    }

    fn wait(&self) -> Result<()> {
        self.queued.store(0, Ordering::Relaxed);
        if self.witness.is_some() {
            self.fetch(&mut [])?;
        }
        self.link.wait(|| false)
    }

    fn largest_buffer(&self) -> u64 {
        self.largest_buffer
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
        fork::check()?;
        let taken = self.bind_groups.take(&self.link, dispatches, memory, Delivery::Submitted)?;
        let steps = taken.steps(dispatches);
        // Where there is a witness, the system kills a pass that runs too long.
        if self.witness.is_some() || !self.link.batch.hold(&self.link, &steps) {
            self.link.submit(|encoder| self.encode(encoder, &steps, Delivery::Submitted))?;
            self.witness.as_ref().inspect(|witness| witness.note_submitted());
        }
        self.bind_groups.put_back(taken);
        Ok(())
    }

    fn staging(&self) -> Result<Staging> {
        Ok(Staging(Box::new(transfer::Upload::new(&self.link)?)))
    }

    fn send(&self, through: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        through.inside::<transfer::Upload>().send(&self.link, to, offset, data)
    }
}
