//! Host arrays that go through devices a chunk at a time.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::mpsc;

use bytesize::ByteSize;

use super::in_parallel;
use super::whole::{Piece, Results, Whole, arrays, download};
use crate::api::host::byte_span;
use crate::api::{Call, Device, HostArray, Outputs};
use crate::bind::{Input, View};
use crate::dsl::Spec;
use crate::error::{Error, Result};
use crate::runtime::{Given, Lease, OutputSpec, Request};

/// A chunk takes at most this part of a device's memory, which leaves room for the next one and for scratch.
const SHARE_OF_MEMORY: u64 = 3;
/// A larger chunk than this gains nothing.
const LARGEST_CHUNK: u64 = 256 << 20;
/// Reading a chunk's outputs waits for the device, so up to this many chunks' are read together.
const MOST_WAITING: usize = 64;

/// A call, and how its arrays are split.
struct Stream<'a, 'b> {
    call: &'a Call<'b>,
    whole: Whole,
    /// For each input that is split, its axis of rows.
    axes: Vec<Option<usize>>,
    total: u64,
}

impl Call<'_> {
    /// Evaluates a call on host arrays of any size. Their rows are divided evenly among `devices`, and go through each
    /// in chunks that fit its memory. The outputs are on the CPU.
    ///
    /// The largest array is split along its outermost axis in memory, together with the others that run along it. The
    /// rest must fit each device whole. The devices' handles must agree on their modes.
    ///
    /// ```
    /// use fusefold::{Device, OpenOptions, Program};
    ///
    /// let small = Device::open_with("cpu", &OpenOptions { memory_cap: Some(64 << 10), ..Default::default() })?;
    /// let x = vec![0.5f32; 100_000];
    /// let total: f32 = "sum(x)".parse::<Program>()?.bind("x", &x).stream(&[small])?.item()?;
    /// assert_eq!(total, 50_000.0);
    /// # Ok::<(), fusefold::Error>(())
    /// ```
    pub fn stream(&self, devices: &[Device]) -> Result<Outputs> {
        let first = devices.first().ok_or_else(|| Error::Data("streaming needs at least one device".into()))?;
        let modes = |device: &Device| (device.0.options.float32, device.0.options.reproducible);
        if devices.iter().any(|device| modes(device) != modes(first)) {
            return Err(Error::Data("the devices' handles differ in their float32 or reproducible setting".into()));
        }
        self.clone().on(first).check_fits_host()?;
        let stream = Stream::new(self, devices.iter().find(|device| device.0.options.lacks_float64).unwrap_or(first))?;
        let (whole, count) = (&stream.whole, devices.len() as u64);
        let shares = || {
            (0..).zip(devices).map(|(at, device)| (device, stream.total * at / count..stream.total * (at + 1) / count))
        };
        let mut results = Results::default();
        let mut merged = Vec::new();
        for pass in 0..whole.split.passes() {
            let mut is_needed = !whole.split.waits_on_flags(pass);
            if !is_needed {
                let flags = |piece: &Piece<'_>| whole.flags(piece, pass, &results);
                stream
                    .chunks(first, 0..0, flags, |run| Whole::is_raised(&run[0].1).map(|raised| is_needed = raised))?;
            }
            let fold = |(device, rows): (_, Range<u64>)| {
                let (mut partials, read) = (Vec::new(), if is_needed { rows.clone() } else { 0..0 });
                stream.chunks(
                    device,
                    read,
                    |piece| whole.start(piece, pass, &results),
                    |mut started| {
                        if !is_needed {
                            started[0].0 = rows.clone();
                        }
                        partials.extend(whole.partials(pass, &started)?);
                        partials = vec![whole.merge(&partials)?];
                        Ok(())
                    },
                )?;
                Ok(partials)
            };
            // With nothing to merge, the data need not be read.
            if !whole.split.state(pass).is_empty() {
                merged.push(whole.merge(&in_parallel(shares(), fold)?.concat())?);
                results = whole.results(&merged)?;
            }
        }
        let axes = whole.split.output_axes();
        let finish = |(device, rows)| {
            let mut parts = Vec::new();
            stream.chunks(
                device,
                rows,
                |piece| whole.start(piece, whole.split.passes(), &results),
                |started| {
                    let bytes = download(started.iter().map(|run| &run.1))?;
                    parts.extend(started.into_iter().map(|run| run.1.described).zip(bytes));
                    Ok(())
                },
            )?;
            Ok(parts)
        };
        let parts = match axes.iter().any(Option::is_some) {
            true => in_parallel(shares(), finish)?.into_iter().flatten().collect(),
            false => finish((first, 0..0))?,
        };
        let described = parts[0].0.clone();
        let tensor = |(at, axis): (usize, Option<usize>)| {
            let mut shape: Vec<usize> = described[at].shape.iter().map(|&extent| extent as usize).collect();
            let (lines, parts) = axis.map_or((1, &parts[..1]), |axis| (shape[..axis].iter().product(), &parts[..]));
            axis.inspect(|&axis| shape[axis] = parts.iter().map(|part| part.0[at].shape[axis] as usize).sum());
            let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.1[at].len()).sum());
            for line in 0..lines {
                for part in parts.iter().map(|part| &part.1[at]) {
                    bytes.extend_from_slice(&part[part.len() / lines * line..][..part.len() / lines]);
                }
            }
            Device::cpu().tensor(HostArray::shared(bytes, Spec::new(described[at].dtype, shape)))
        };
        Ok(Outputs { tensors: axes.into_iter().enumerate().map(tensor).collect::<Result<_>>()?, described })
    }

    /// Refuses outputs that the host has no room for. It holds them twice while their parts are joined.
    fn check_fits_host(&self) -> Result<()> {
        let size = |spec: &OutputSpec| spec.dtype.size() as u64 * spec.shape.iter().product::<usize>() as u64;
        let bytes = self.output_specs()?.iter().map(size).fold(0, u64::saturating_add);
        if Device::cpu().memory_bytes().is_none_or(|memory| bytes < memory / 2) {
            return Ok(());
        }
        let message = format!("the outputs take {}, and the host's memory must hold them twice", ByteSize(bytes));
        Err(Error::OutOfMemory { bytes, message })
    }
}

impl<'a, 'b> Stream<'a, 'b> {
    fn new(call: &'a Call<'b>, device: &Device) -> Result<Self> {
        let request = call.request(device)?;
        let mut hosted: Vec<_> =
            arrays(&request).filter(|(_, view)| matches!(request.given[view.buffer], Given::Host(_))).collect();
        hosted.sort_by_key(|(_, view)| Reverse(byte_span(view.dtype, &view.layout).end));
        let mut axes = vec![None; request.key.signature.inputs.len()];
        let mut best: Option<(Whole, u64)> = None;
        for (at, View { layout, .. }) in hosted {
            let outermost = (0..layout.shape.len())
                .min_by_key(|&axis| (layout.shape[axis] == 1, Reverse(layout.strides[axis].abs())));
            let Some(axis) = outermost.filter(|&axis| best.as_ref().is_none_or(|best| best.1 == layout.shape[axis]))
            else {
                continue;
            };
            axes[at] = Some(axis);
            match Whole::new(&request, &axes, layout.shape[axis]) {
                Ok(whole) => best = Some((whole, layout.shape[axis])),
                Err(error) if best.is_none() => return Err(error),
                Err(_) => axes[at] = None,
            }
        }
        let (whole, total) =
            best.ok_or_else(|| Error::Data("streaming needs a host array with at least one axis".into()))?;
        Ok(Stream { call, whole, axes, total })
    }

    /// Calls `begin` on each chunk of `rows`, at least one, and gives `collect` a batch of chunks at a time. Nothing
    /// waits within a batch. A thread of its own copies the next chunk out, while this one starts the chunk before.
    fn chunks(
        &self,
        device: &Device,
        rows: Range<u64>,
        begin: impl Fn(&Piece<'_>) -> Result<Outputs>,
        mut collect: impl FnMut(Vec<(Range<u64>, Outputs)>) -> Result<()>,
    ) -> Result<()> {
        // Declared first, as the request comes to borrow it.
        let unsplit;
        let mut request = self.call.request(device)?;
        let is_split = |buffer| arrays(&request).any(|(at, view)| view.buffer == buffer && self.axes[at].is_some());
        unsplit = upload(&request, device, |buffer| !is_split(buffer))?;
        place(&mut request, &unsplit);
        let free =
            device.memory_bytes().map(|all| all - unsplit.iter().flatten().map(|block| block.bytes).sum::<u64>());
        let room = free.map_or(LARGEST_CHUNK, |bytes| (bytes / SHARE_OF_MEMORY).min(LARGEST_CHUNK));
        let pitch = |(at, view): (usize, &View)| {
            Some(view.layout.strides[self.axes[at]?].unsigned_abs() * view.dtype.size() as u64)
        };
        let per_row = arrays(&request).filter_map(pitch).sum::<u64>() + self.whole.split.bytes_per_row();
        let fitting = (room / per_row.max(1)).saturating_sub(2 * self.whole.split.halo);
        // A round number keeps every chunk of a one-dimensional array as well aligned as the first.
        let unit = 1 << fitting.max(1).ilog2().saturating_sub(2);
        let step = fitting.max(1) / unit * unit;
        let starts = (rows.start..rows.end.max(rows.start + 1)).step_by(step as usize);
        let chunk = |start: u64| start..rows.end.min(start + step);
        let copies = |start| upload(&self.piece(device, &request, chunk(start)).request, device, |_| true);
        std::thread::scope(|scope| {
            let ((sender, receiver), ahead) = (mpsc::sync_channel(0), starts.clone());
            scope.spawn(move || ahead.map(copies).try_for_each(|blocks| sender.send(blocks)).is_ok());
            let (mut waiting, mut held) = (Vec::new(), 0);
            for (start, blocks) in starts.zip(receiver) {
                let blocks = blocks?;
                let mut piece = self.piece(device, &request, chunk(start));
                place(&mut piece.request, &blocks);
                let outputs = begin(&piece)?;
                held += outputs.tensors.iter().map(|tensor| tensor.0.lease.bytes).sum::<u64>();
                waiting.push((piece.rows, outputs));
                if start + step >= rows.end || waiting.len() == MOST_WAITING || held > room / 16 {
                    collect(std::mem::take(&mut waiting))?;
                    held = 0;
                }
            }
            Ok(())
        })
    }

    /// The call `whole`, with only what `rows` need of its split arrays.
    fn piece<'c>(&self, device: &'c Device, whole: &'c Request<'_>, rows: Range<u64>) -> Piece<'c> {
        let (key, halo) = (&whole.key, if rows.is_empty() { 0 } else { self.whole.split.halo });
        let held = rows.start.saturating_sub(halo)..self.total.min(rows.end + halo);
        let mut request =
            Request::new(key.tree.clone(), key.signature.options, key.pins, key.limits.clone(), device.runtime());
        for (input, axis) in key.signature.inputs.iter().zip(&self.axes) {
            let Input::Array(View { buffer, dtype, layout }) = input else {
                request.input(input.clone());
                continue;
            };
            let (mut memory, mut layout) = (whole.given[*buffer], layout.clone());
            if let (Some(axis), Given::Host(bytes)) = (*axis, memory) {
                layout.offset += held.start as i64 * layout.strides[axis];
                layout.shape[axis] = held.end - held.start;
                let span = byte_span(*dtype, &layout);
                layout.offset -= (span.start / dtype.size() as u64) as i64;
                memory = Given::Host(&bytes[span.start as usize..span.end as usize]);
            }
            let view = request.view(memory, *dtype, &layout);
            request.input(Input::Array(view));
        }
        request.numbers.clone_from(&whole.numbers);
        Piece { device, request, rows, first_held: held.start }
    }
}

/// For each buffer of `request`, a copy on the device if it is wanted and a GPU needs one.
fn upload(request: &Request<'_>, device: &Device, wanted: impl Fn(usize) -> bool) -> Result<Vec<Option<Lease>>> {
    let copy = |(buffer, given): (usize, &Given<'_>)| match given {
        Given::Host(bytes) if device.limits().is_some() && wanted(buffer) => device.runtime().upload(bytes).map(Some),
        _ => Ok(None),
    };
    request.given.iter().enumerate().map(copy).collect()
}

/// Makes `request` use the copies that [`upload`] made.
fn place<'a>(request: &mut Request<'a>, copies: &'a [Option<Lease>]) {
    for (given, copy) in request.given.iter_mut().zip(copies) {
        *given = copy.as_ref().map_or(*given, Given::Device);
    }
}
