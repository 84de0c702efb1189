//! A wgpu device and its queue, with errors as values.
//!
//! wgpu panics on an error that nothing captures, and on polling a lost device. The device may be the user's, so its
//! handlers are left alone: each use is inside error scopes, and polling goes through wgpu-core, which returns errors.
//!
//! Submitting and polling run the user's callbacks, which may call us again. So no lock is held across either.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wgpu::wgt::PollType;
use wgpu::{CommandEncoder, ErrorFilter};

use super::batch::Batch;
use crate::driver::{DeviceKind, fork};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Link {
    pub device: wgpu::Device,
    queue: wgpu::Queue,
    pub batch: Batch,
    core: Arc<wgpu::wgc::device::Device>,
    /// How long a wait polls before it sleeps. Waking costs tens of microseconds.
    spin: Duration,
}

impl Link {
    pub fn new(device: wgpu::Device, queue: wgpu::Queue, kind: DeviceKind) -> Result<Link> {
        let core = device.as_core().ok_or_else(|| Error::Unsupported("the wgpu device is not a native one".into()))?;
        // A software device needs the core that we would spin on.
        Ok(Link {
            device,
            queue,
            batch: Batch::default(),
            core,
            spin: Duration::from_millis(if kind == DeviceKind::Software { 0 } else { 2 }),
        })
    }

    /// Runs `work`, which allocates about `bytes`, and reports what wgpu raised meanwhile.
    pub fn checked<T>(&self, bytes: u64, work: impl FnOnce() -> T) -> Result<T> {
        fork::check()?;
        let memory = self.device.push_error_scope(ErrorFilter::OutOfMemory);
        let internal = self.device.push_error_scope(ErrorFilter::Internal);
        let invalid = self.device.push_error_scope(ErrorFilter::Validation);
        let value = work();
        let [invalid, internal, memory] = [invalid, internal, memory].map(|scope| pollster::block_on(scope.pop()));
        if !self.core.is_valid() {
            return Err(Error::DeviceLost("wgpu: the device was destroyed, or its driver failed".into()));
        }
        match (memory, internal.or(invalid)) {
            (Some(_), _) => Err(Error::out_of_memory(bytes)),
            (None, Some(error)) => Err(Error::Driver(format!("wgpu: {}", error.to_string().trim_end()))),
            (None, None) => Ok(value),
        }
    }

    /// A buffer of zeros. One that can be mapped for writing starts out so.
    pub fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let mapped_at_creation = usage.contains(wgpu::BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: Some("fusefold"), size, usage, mapped_at_creation };
        self.checked(size, || self.device.create_buffer(&descriptor))
    }

    /// The queue, with all our work so far on it.
    pub fn queue(&self) -> Result<&wgpu::Queue> {
        fork::check()?;
        self.batch.flush().map(|()| &self.queue)
    }

    /// The same, for a user who may submit to it at any time, and has to find our work there.
    pub fn shared_queue(&self) -> Result<&wgpu::Queue> {
        fork::check()?;
        self.batch.stop();
        self.queue()
    }

    /// Submits the commands that `record` gives.
    pub fn submit<T>(&self, record: impl FnOnce(&mut CommandEncoder) -> T) -> Result<T> {
        self.queue().and_then(|_| self.submit_now(record))
    }

    /// The same, ahead of what the batch holds.
    pub fn submit_now<T>(&self, record: impl FnOnce(&mut CommandEncoder) -> T) -> Result<T> {
        self.checked(0, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            let value = record(&mut encoder);
            self.queue.submit([encoder.finish()]);
            value
        })
    }

    /// Runs the callbacks of finished work, and says whether the queue is empty.
    fn poll(&self, how: PollType<u64>) -> Result<bool> {
        fork::check()?;
        let status = self.core.poll(how).map_err(|error| Error::DeviceLost(format!("wgpu: {error}")))?;
        Ok(status.is_queue_empty())
    }

    /// Sleeps until all the work submitted so far is done.
    pub fn sleep(&self) -> Result<()> {
        self.queue()?;
        self.poll(PollType::wait_indefinitely()).map(drop)
    }

    /// Waits until `done`, or else for all the work submitted so far.
    pub fn wait(&self, mut done: impl FnMut() -> bool) -> Result<()> {
        fork::check()?;
        self.batch.finish()?;
        let start = Instant::now();
        loop {
            if start.elapsed() >= self.spin {
                self.sleep()?;
            } else if !self.poll(PollType::Poll)? && !done() {
                continue;
            }
            return self.core.check_is_valid().map_err(|error| Error::DeviceLost(format!("wgpu: {error}")));
        }
    }
}
