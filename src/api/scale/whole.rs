//! A program bound to the whole of some split arrays: what every shard of it agrees on.

use std::hash::BuildHasher;
use std::ops::Range;

use super::partial::{Partial, rows_of};
use crate::api::{Device, Outputs, Tensor};
use crate::bind::{self, Input, Signature, View};
use crate::error::{Error, Result};
use crate::graph::InputBuffer;
use crate::layout::{Layout, check_shape};
use crate::plan::{Local, Part, Split};
use crate::runtime::{Given, Key, Request};

/// An array on the host, aligned and padded as a device's buffer is.
pub type Padded = Vec<[u64; 2]>;

pub struct Whole {
    pub split: Split,
    program: u64,
    total: u64,
    /// Its key, for the graphs that merge.
    key: Key,
}

/// Some of the rows, and the device that works on them.
pub struct Piece<'a> {
    pub device: &'a Device,
    pub request: Request<'a>,
    pub rows: Range<u64>,
    /// The first row in the request's arrays.
    pub first_held: u64,
}

impl Piece<'_> {
    fn part(&self) -> Part {
        Part {
            rows: self.rows.clone(),
            first_held: self.first_held,
            buffers: self.request.key.signature.buffers.iter().map(|buffer| buffer.of_reals()).collect(),
            views: arrays(&self.request).map(|(_, view)| (view.buffer, view.real_layout())).collect(),
            numbers: self.request.numbers.to_vec(),
        }
    }
}

/// The arrays of a request, each with its number among the inputs.
pub fn arrays<'a>(request: &'a Request<'_>) -> impl Iterator<Item = (usize, &'a View)> {
    let inputs = request.key.signature.inputs.iter().enumerate();
    inputs.filter_map(|(at, input)| if let Input::Array(view) = input { Some((at, view)) } else { None })
}

impl Whole {
    /// `axes` has, for each input that is split, the axis along which its whole array has `total` rows.
    pub fn new(request: &Request<'_>, axes: &[Option<usize>], total: u64) -> Result<Whole> {
        let Key { tree, signature: own, .. } = &request.key;
        if !own.destinations.is_empty() {
            return Err(Error::Unsupported("a call on parts of its arrays cannot write into a given tensor".into()));
        }
        // Every array gets a buffer to itself, and a split one a plain layout, so that all shards bind alike.
        let (mut signature, mut split) = (Signature { buffers: Vec::new(), ..own.clone() }, Vec::new());
        let mut described = Vec::new();
        for (at, view) in arrays(request) {
            let mut layout = view.layout.clone();
            if let Some(axis) = axes[at] {
                layout.shape[axis] = total;
                check_shape(&layout.shape)?;
                layout = Layout::contiguous(&layout.shape);
            }
            described.push((view.dtype, layout.shape.clone()));
            let whole = View { buffer: signature.buffers.len(), dtype: view.dtype, layout };
            split.push(axes[at].map(|axis| (whole.real_layout().shape, axis)));
            signature.inputs[at] = Input::Array(whole);
            signature.buffers.push(InputBuffer { dtype: view.dtype, bytes: u64::MAX });
        }
        let split = Split::new(&bind::bind(tree, &signature)?, &split, crate::cpu::capacity())?;
        let numbers: Vec<u64> = request.numbers.iter().map(|number| number.to_bits()).collect();
        let modes = (own.options.float32, own.options.reproducible);
        let identity = (env!("CARGO_PKG_VERSION"), tree, modes, described, axes, total, numbers);
        let program = rustc_hash::FxBuildHasher.hash_one(identity);
        Ok(Whole { split, program, total, key: request.key.clone() })
    }

    /// Starts a piece's part of `pass`, given the `results` of those before. See [`Split::local`].
    pub fn start(&self, piece: &Piece<'_>, pass: usize, results: &[Padded]) -> Result<Outputs> {
        self.run(piece.device, &piece.request.key, self.split.local(&piece.part(), pass), &piece.request.given, results)
    }

    /// The `U32` flags that all of `pass` waits on. Every piece gives the same, even one with no rows.
    pub fn flags(&self, piece: &Piece<'_>, pass: usize, results: &[Padded]) -> Result<Outputs> {
        let flags = self.split.local_flags(&piece.part(), pass);
        self.run(piece.device, &piece.request.key, flags, &piece.request.given, results)
    }

    pub fn is_raised(flags: &Outputs) -> Result<bool> {
        Ok(download([flags])?.concat().concat().iter().any(|&byte| byte != 0))
    }

    /// The partial result of each run of a pass, which one device has started over some rows.
    pub fn partials(&self, pass: usize, started: &[(Range<u64>, Outputs)]) -> Result<Vec<Partial>> {
        let partial = |((rows, _), state): (&(Range<u64>, _), Vec<Vec<u8>>)| {
            let rows = (!rows.is_empty()).then(|| rows.clone()).into_iter().collect();
            Partial { program: self.program, pass: pass as u64, rows, state: state.concat() }
        };
        Ok(started.iter().zip(download(started.iter().map(|run| &run.1))?).map(partial).collect())
    }

    pub fn merge(&self, partials: &[Partial]) -> Result<Partial> {
        let first = partials.first().ok_or_else(|| Error::Data("there are no partial results to merge".into()))?;
        let state = self.combine(first.pass, partials, false)?.concat();
        Ok(Partial { program: self.program, pass: first.pass, rows: rows_of(partials)?, state })
    }

    /// The results of the first passes, from a partial result over all rows for each.
    pub fn results(&self, merged: &[Partial]) -> Result<Vec<Padded>> {
        let mut results = Vec::new();
        for (pass, partial) in merged.iter().enumerate() {
            let arrays = self.combine(pass as u64, std::slice::from_ref(partial), true)?;
            results.extend(arrays.iter().map(|bytes| padded(bytes)));
            let covered = partial.rows.first().filter(|rows| rows.start == 0).map_or(0, |rows| rows.end);
            if covered != self.total {
                let total = self.total;
                return Err(Error::Data(format!(
                    "row {covered} of {total} is missing from the merged result of pass {pass}"
                )));
            }
        }
        Ok(results)
    }

    /// The arrays of the merged state, or of its results.
    fn combine(&self, pass: u64, partials: &[Partial], finish: bool) -> Result<Vec<Vec<u8>>> {
        let foreign = || {
            Error::Data(
                "a partial result is from another program, or from other shapes, types, numbers or modes".into(),
            )
        };
        if pass >= self.split.passes() as u64 || partials.iter().any(|partial| partial.program != self.program) {
            return Err(foreign());
        }
        if let Some(other) = partials.iter().find(|partial| partial.pass != pass) {
            return Err(Error::Data(format!(
                "a partial result is from pass {}, where one from pass {pass} is needed",
                other.pass
            )));
        }
        let sizes: Vec<usize> =
            self.split.state(pass as usize).iter().map(|&(dtype, length)| dtype.size() * length as usize).collect();
        if partials.iter().any(|partial| partial.state.len() != sizes.iter().sum::<usize>()) {
            return Err(foreign());
        }
        let mut start = 0;
        let stacked = |size: usize| {
            start += size;
            padded(&partials.iter().map(|partial| &partial.state[start - size..start]).collect::<Vec<_>>().concat())
        };
        let arrays: Vec<Padded> = sizes.into_iter().map(stacked).collect();
        let merging = self.split.merging(pass as usize, partials.len() as u64, finish);
        self.run(&Device::cpu(), &self.key, merging, &[], &arrays)?.tensors.iter().map(Tensor::to_bytes).collect()
    }

    /// Runs a graph whose buffers are `given` and then `more`.
    fn run(&self, device: &Device, key: &Key, local: Local, given: &[Given<'_>], more: &[Padded]) -> Result<Outputs> {
        let (runtime, Local { graph, numbers }) = (device.runtime(), local);
        let executable = runtime.executable_of(graph, key)?;
        let given: Vec<Given<'_>> =
            given.iter().copied().chain(more.iter().map(|array| Given::Host(bytemuck::cast_slice(array)))).collect();
        let blocks = runtime.run(&executable, &given, &numbers, None)?;
        let tensors =
            executable.outputs.iter().zip(blocks).map(|(output, block)| Tensor::output(device, output, block));
        Ok(Outputs { tensors: tensors.collect::<Result<_>>()?, described: executable.outputs.clone() })
    }
}

fn padded(bytes: &[u8]) -> Padded {
    let mut array: Padded = bytemuck::pod_collect_to_vec(bytes);
    array.resize(array.len().max(1), [0; 2]);
    array
}

/// The bytes of each output of some runs on one device.
pub fn download<'a>(runs: impl IntoIterator<Item = &'a Outputs> + Clone) -> Result<Vec<Vec<Vec<u8>>>> {
    let room = |outputs: &Outputs| outputs.tensors.iter().map(Tensor::room).collect();
    let mut bytes: Vec<Vec<Vec<u8>>> = runs.clone().into_iter().map(room).collect::<Result<_>>()?;
    let tensors: Vec<&Tensor> = runs.into_iter().flat_map(|outputs| &outputs.tensors).collect();
    let reads = tensors.iter().zip(bytes.iter_mut().flatten()).map(|(tensor, data)| tensor.reading(data));
    tensors.first().map_or(Ok(()), |first| first.device().runtime().read(reads))?;
    Ok(bytes)
}
