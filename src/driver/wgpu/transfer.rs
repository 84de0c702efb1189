//! Copies between the host and wgpu's buffers, through mappable ones.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use wgpu::{Buffer, BufferAsyncError, BufferUsages, MapMode};

use super::link::Link;
use super::witness::{self, Witness};
use super::{Wgpu, buffer};
use crate::driver::{COPY_BYTES, Memory, Read, Staging, copy_in_parallel};
use crate::error::{Error, Result};
use crate::threads::{self, lock};

/// A request to map a buffer, which is granted once the work that uses the buffer is done.
struct Mapping(Receiver<Result<(), BufferAsyncError>>);

fn unmappable(error: impl std::fmt::Display) -> Error {
    Error::DeviceLost(format!("wgpu could not map a buffer: {error}"))
}

impl Mapping {
    fn request(link: &Link, buffer: &Buffer, mode: MapMode, waker: impl FnOnce() + Send + 'static) -> Result<Mapping> {
        let (sender, receiver) = mpsc::channel();
        let granted = move |outcome| {
            let _ = sender.send(outcome);
            waker();
        };
        link.checked(0, || buffer.map_async(mode, .., granted)).map(|()| Mapping(receiver))
    }

    /// Waits for the request, or until `is_mapped`. Another poll may have granted it and not yet run its callback. That
    /// poll may be this thread's own, further up, if we are inside one of the user's callbacks.
    fn wait(self, link: &Link, is_mapped: impl Fn() -> bool) -> Result<()> {
        let mut outcome = None;
        let mut arrived = || {
            outcome = outcome.take().or_else(|| self.0.try_recv().ok());
            outcome.is_some()
        };
        link.wait(&mut arrived)?;
        while !arrived() && !is_mapped() {
            link.sleep()?;
            std::thread::yield_now();
        }
        outcome.unwrap_or(Ok(())).map_err(unmappable)
    }
}

/// Bytes on their way to the host: room for a witness's counts, and then one read's after another's.
struct Download {
    through: Buffer,
    /// What the counts must show, where there is a witness.
    least_submitted: Option<u32>,
}

/// The bytes that a read takes up on the way: copies are of whole words.
fn size(read: &Read<'_>) -> u64 {
    (read.offset % 4 + read.data.len() as u64).next_multiple_of(4)
}

/// The size of a buffer that `reads` can go through.
fn room(reads: &[Read<'_>]) -> u64 {
    Witness::BYTES + reads.iter().map(size).sum::<u64>()
}

impl Download {
    fn start(Wgpu { link, witness, .. }: &Wgpu, reads: &[Read<'_>], through: Buffer) -> Result<Download> {
        if !reads.iter().all(|read| buffer(read.from).usage().contains(BufferUsages::COPY_SRC)) {
            return Err(Error::Data("the wgpu buffer cannot be read back, as its usage lacks COPY_SRC".into()));
        }
        let least_submitted = link.submit(|encoder| {
            let (least_submitted, mut at) = (witness.as_ref().map(|witness| witness.advance(encoder)), Witness::BYTES);
            for read in reads {
                encoder.copy_buffer_to_buffer(buffer(read.from), read.offset / 4 * 4, &through, at, size(read));
                at += size(read);
            }
            witness.as_ref().inspect(|witness| witness.copy_counts(encoder, &through));
            least_submitted
        })?;
        witness.as_ref().inspect(|witness| witness.note_submitted());
        Ok(Download { through, least_submitted })
    }

    /// Takes the bytes once they are mapped, and gives the buffer back.
    fn finish(self, link: &Link, reads: &mut [Read<'_>]) -> Result<Buffer> {
        let (mapped, mut at) = (self.through.get_mapped_range(..).map_err(unmappable)?, Witness::BYTES);
        self.least_submitted.map_or(Ok(()), |least| witness::check(&mapped[..at as usize], least))?;
        for read in reads {
            let bytes = &mapped[(at + read.offset % 4) as usize..][..read.data.len()];
            copy_in_parallel(read.data, bytes);
            at += size(read);
        }
        drop(mapped);
        link.checked(0, || self.through.unmap())?;
        Ok(self.through)
    }
}

const READABLE: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

impl Wgpu {
    pub(super) fn download(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let pieces = reads.iter_mut().flat_map(|Read { from, offset, data }| {
            let pieces = data.chunks_mut(Staging::BYTES).zip((*offset..).step_by(Staging::BYTES));
            pieces.map(|(data, offset)| Read { from, offset, data })
        });
        let mut pieces = pieces.peekable();
        while let Some(first) = pieces.next() {
            let (mut bytes, mut batch) = (size(&first), vec![first]);
            while let Some(piece) = pieces.next_if(|piece| bytes + size(piece) <= Staging::BYTES as u64) {
                bytes += size(&piece);
                batch.push(piece);
            }
            self.fetch(&mut batch)?;
        }
        Ok(())
    }

    /// Makes copies that fit one buffer together.
    pub(super) fn fetch(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let kept = lock(&self.readback).take().filter(|kept| kept.size() >= room(reads));
        let through = kept.map_or_else(|| self.link.buffer(room(reads), READABLE), Ok)?;
        let download = Download::start(self, reads, through)?;
        let mapping = Mapping::request(&self.link, &download.through, MapMode::Read, || ())?;
        mapping.wait(&self.link, || download.through.get_mapped_range(..).is_ok())?;
        let through = download.finish(&self.link, reads)?;
        *lock(&self.readback) = Some(through);
        Ok(())
    }

    /// As `Driver::read`, but it yields instead of blocking. Nothing else need poll the device.
    pub async fn read_async(&self, from: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        // All the pieces are taken at once, before other work can change them.
        let pieces = data.chunks_mut(Staging::BYTES).zip((offset..).step_by(Staging::BYTES));
        let start = |(data, offset)| {
            let reads = [Read { from, offset, data }];
            Ok((Download::start(self, &reads, self.link.buffer(room(&reads), READABLE)?)?, reads))
        };
        for (download, mut reads) in pieces.map(start).collect::<Result<Vec<_>>>()? {
            self.map_async(&download.through).await?;
            download.finish(&self.link, &mut reads)?;
        }
        Ok(())
    }

    async fn map_async(&self, buffer: &Buffer) -> Result<()> {
        let waker = Arc::new(Mutex::new(Waker::noop().clone()));
        let shared = waker.clone();
        let wake = move || lock(&shared).wake_by_ref();
        let mapping = Mapping::request(&self.link, buffer, MapMode::Read, wake)?;
        // wgpu calls back only from a poll. A failure reaches us through the callback.
        let link = self.link.clone();
        let poller = std::thread::Builder::new().spawn(move || _ = link.sleep());
        let poller =
            poller.map_err(|error| Error::Driver(format!("no thread could be started to poll wgpu: {error}")))?;
        lock(&self.pollers).retain(|earlier| !earlier.is_finished());
        lock(&self.pollers).push(poller);
        let granted = std::future::poll_fn(move |context| {
            lock(&waker).clone_from(context.waker());
            match mapping.0.try_recv() {
                Err(mpsc::TryRecvError::Empty) => Poll::Pending,
                outcome => Poll::Ready(outcome),
            }
        });
        granted.await.map_err(unmappable)?.map_err(unmappable)
    }
}

/// A buffer that uploads go through.
pub struct Upload {
    through: Buffer,
    /// Granted once the last copy from it is done.
    remapping: Option<Mapping>,
}

impl Upload {
    pub fn new(link: &Link) -> Result<Upload> {
        let through = link.buffer(Staging::BYTES as u64, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC)?;
        Ok(Upload { through, remapping: None })
    }

    pub fn send(&mut self, link: &Link, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        let Upload { through, remapping } = self;
        remapping.take().map_or(Ok(()), |mapping| mapping.wait(link, || through.get_mapped_range_mut(..).is_ok()))?;
        let mut view = through.get_mapped_range_mut(..).map_err(unmappable)?;
        let mut rest = view.slice(..data.len());
        let pieces = data.chunks(COPY_BYTES).filter_map(|from| Some((rest.split_off(..from.len())?, from)));
        threads::map(pieces, |(mut to, from)| to.copy_from_slice(from));
        drop(view);
        link.submit(|encoder| {
            through.unmap();
            encoder.copy_buffer_to_buffer(through, 0, buffer(to), offset, (data.len() as u64).next_multiple_of(4));
        })?;
        *remapping = Some(Mapping::request(link, through, MapMode::Write, || ())?);
        Ok(())
    }
}
