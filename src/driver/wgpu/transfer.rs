//! Copies between the host and wgpu's buffers, through mappable ones.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::task::{Poll, Waker};

use wgpu::{Buffer, BufferAsyncError, BufferUsages, MapMode};

use super::link::Link;
use super::{Wgpu, buffer};
use crate::driver::{COPY_BYTES, Memory, Read, Staging, copy_in_parallel};
use crate::error::{Error, Result};
use crate::threads;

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

    fn wait(self, link: &Link) -> Result<()> {
        let mut outcome = None;
        link.wait(|| {
            outcome = self.0.try_recv().ok();
            outcome.is_some()
        })?;
        // Another thread's poll may have taken the callback, and not have run it yet.
        outcome.map_or_else(|| self.0.recv(), Ok).map_err(unmappable)?.map_err(unmappable)
    }
}

/// Bytes on their way to the host, one read's after another's.
struct Download {
    through: Buffer,
}

/// The bytes that a read takes up on the way: copies are of whole words.
fn size(read: &Read<'_>) -> u64 {
    (read.offset % 4 + read.data.len() as u64).next_multiple_of(4)
}

impl Download {
    fn start(link: &Link, reads: &[Read<'_>], through: Buffer) -> Result<Download> {
        if !reads.iter().all(|read| buffer(read.from).usage().contains(BufferUsages::COPY_SRC)) {
            return Err(Error::Data("the wgpu buffer cannot be read back, as its usage lacks COPY_SRC".into()));
        }
        link.submit(|encoder| {
            let mut at = 0;
            for read in reads {
                encoder.copy_buffer_to_buffer(buffer(read.from), read.offset / 4 * 4, &through, at, size(read));
                at += size(read);
            }
        })?;
        Ok(Download { through })
    }

    /// Takes the bytes once they are mapped, and gives the buffer back.
    fn finish(self, link: &Link, reads: &mut [Read<'_>]) -> Result<Buffer> {
        let (mapped, mut at) = (self.through.get_mapped_range(..).map_err(unmappable)?, 0);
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
        let spare = || self.readback.lock().unwrap_or_else(PoisonError::into_inner);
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
            let kept = spare().take().filter(|kept| kept.size() >= bytes);
            let through = kept.map_or_else(|| self.link.buffer(bytes, READABLE, false), Ok)?;
            let download = Download::start(&self.link, &batch, through)?;
            Mapping::request(&self.link, &download.through, MapMode::Read, || ())?.wait(&self.link)?;
            let through = download.finish(&self.link, &mut batch)?;
            *spare() = Some(through);
        }
        Ok(())
    }

    /// As `Driver::read`, but it yields instead of blocking. Nothing else need poll the device.
    pub async fn read_async(&self, from: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        let mut reads = [Read { from, offset, data }];
        let download = Download::start(&self.link, &reads, self.link.buffer(size(&reads[0]).max(4), READABLE, false)?)?;
        let waker = std::sync::Arc::new(Mutex::new(Waker::noop().clone()));
        let shared = waker.clone();
        let wake = move || shared.lock().unwrap_or_else(PoisonError::into_inner).wake_by_ref();
        let mapping = Mapping::request(&self.link, &download.through, MapMode::Read, wake)?;
        // wgpu calls back only from a poll. A failure reaches us through the callback.
        let link = self.link.clone();
        let poller = std::thread::Builder::new().spawn(move || link.poll(true));
        poller.map_err(|error| Error::Driver(format!("no thread could be started to poll wgpu: {error}")))?;
        let granted = std::future::poll_fn(move |context| {
            waker.lock().unwrap_or_else(PoisonError::into_inner).clone_from(context.waker());
            match mapping.0.try_recv() {
                Err(mpsc::TryRecvError::Empty) => Poll::Pending,
                outcome => Poll::Ready(outcome),
            }
        });
        granted.await.map_err(unmappable)?.map_err(unmappable)?;
        download.finish(&self.link, &mut reads).map(drop)
    }
}

pub fn staging(link: Link) -> Result<Staging> {
    let through = link.buffer(Staging::BYTES as u64, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC, true)?;
    let mut remapping: Option<Mapping> = None;
    Ok(Staging(Box::new(move |to, offset, data| {
        remapping.take().map_or(Ok(()), |mapping| mapping.wait(&link))?;
        let mut view = through.get_mapped_range_mut(..).map_err(unmappable)?;
        let mut rest = view.slice(..data.len());
        let pieces = data.chunks(COPY_BYTES).filter_map(|from| Some((rest.split_off(..from.len())?, from)));
        threads::map(pieces, |(mut to, from)| to.copy_from_slice(from));
        drop(view);
        link.submit(|encoder| {
            through.unmap();
            encoder.copy_buffer_to_buffer(&through, 0, buffer(to), offset, (data.len() as u64).next_multiple_of(4));
        })?;
        remapping = Some(Mapping::request(&link, &through, MapMode::Write, || ())?);
        Ok(())
    })))
}
