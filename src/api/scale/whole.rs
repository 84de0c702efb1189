//! A program bound to the whole of some split arrays: what every shard of it agrees on.

use std::hash::BuildHasher;
use std::ops::Range;

use super::partial::{Partial, rows_of};
use crate::api::{Device, Outputs, Tensor};
use crate::bind::{self, Input, Signature, View};
use crate::error::{Error, Result};
use crate::graph::InputBuffer;
use crate::layout::{Layout, check_shape};
use crate::plan::{Local, Merged, Part, Split};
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

/// For each pass so far, its merged partial result, and the arrays that it gives to the first rows.
#[derive(Default)]
pub struct Results(Vec<(Partial, Vec<Padded>)>);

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

    /// Starts a piece's part of `pass`. See [`Split::local`].
    pub fn start(&self, piece: &Piece<'_>, pass: usize, results: &Results) -> Result<Outputs> {
        self.run_piece(piece, self.split.local(&piece.part(), pass), results)
    }

    /// The `U32` flags that all of `pass` waits on. Every piece gives the same, even one with no rows.
    pub fn flags(&self, piece: &Piece<'_>, pass: usize, results: &Results) -> Result<Outputs> {
        self.run_piece(piece, self.split.local_flags(&piece.part(), pass), results)
    }

    pub fn is_raised(flags: &Outputs) -> Result<bool> {
        let is_raised = download([flags])?.concat().concat().iter().any(|&byte| byte != 0);
        flags[0].device().runtime().count_fallbacks(is_raised.into());
        Ok(is_raised)
    }

    fn run_piece(&self, piece: &Piece<'_>, local: Local, results: &Results) -> Result<Outputs> {
        let carries = |(pass, (merged, _)): (usize, &(Partial, _))| {
            let earlier = merged.rows.partition_point(|rows| rows.end <= piece.rows.start);
            if !piece.rows.is_empty() && merged.rows.get(earlier).is_some_and(|rows| rows.start != piece.rows.start) {
                return Err(Error::Data("a scan needs the rows to be divided alike in every pass".into()));
            }
            self.combine(pass as u64, std::slice::from_ref(merged), Merged::Results { earlier: earlier as u64 })
        };
        let own = |pass: (usize, _)| self.split.carries(pass.0).then(|| carries(pass)).transpose();
        let own: Vec<Option<Vec<Padded>>> = results.0.iter().enumerate().map(own).collect::<Result<_>>()?;
        let arrays = own.iter().zip(&results.0).flat_map(|(own, (_, common))| own.as_ref().unwrap_or(common));
        self.run(piece.device, &piece.request.key, local, &piece.request.given, arrays)
    }

    /// The partial result of each run of a pass, which one device has started over some rows.
    pub fn partials(&self, pass: usize, started: &[(Range<u64>, Outputs)]) -> Result<Vec<Partial>> {
        let partial = |((rows, _), state): (&(Range<u64>, _), Vec<Vec<u8>>)| {
            let rows: Vec<_> = (!rows.is_empty()).then(|| rows.clone()).into_iter().collect();
            let state = if rows.is_empty() && self.split.is_in_order(pass) { Vec::new() } else { state.concat() };
            Partial { program: self.program, pass: pass as u64, rows, state }
        };
        Ok(started.iter().zip(download(started.iter().map(|run| &run.1))?).map(partial).collect())
    }

    pub fn merge(&self, partials: &[Partial]) -> Result<Partial> {
        let &Partial { pass, .. } =
            partials.first().ok_or_else(|| Error::Data("there are no partial results to merge".into()))?;
        let (states, joined) = (self.states(pass, partials)?, rows_of(partials)?);
        if self.split.is_in_order(pass as usize) {
            let (rows, states): (Vec<_>, Vec<&[u8]>) = states.into_iter().unzip();
            return Ok(Partial { program: self.program, pass, rows, state: states.concat() });
        }
        let arrays = self.combine(pass, partials, Merged::State)?.into_iter().zip(self.sizes(pass));
        let state = arrays.flat_map(|(array, size)| bytemuck::cast_slice(&array)[..size].to_vec()).collect();
        Ok(Partial { program: self.program, pass, rows: joined, state })
    }

    /// The results of the first passes, from a partial result over all rows for each.
    pub fn results(&self, merged: &[Partial]) -> Result<Results> {
        let results = |(pass, partial): (usize, &Partial)| {
            let all = std::slice::from_ref(partial);
            let arrays = self.combine(pass as u64, all, Merged::Results { earlier: 0 })?;
            let (covered, total) =
                (rows_of(all)?.first().filter(|rows| rows.start == 0).map_or(0, |rows| rows.end), self.total);
            if covered != total {
                return Err(Error::Data(format!(
                    "row {covered} of {total} is missing from the merged result of pass {pass}"
                )));
            }
            Ok((partial.clone(), arrays))
        };
        merged.iter().enumerate().map(results).collect::<Result<_>>().map(Results)
    }

    /// The bytes of each array of a state.
    fn sizes(&self, pass: u64) -> Vec<usize> {
        self.split.state(pass as usize).iter().map(|&(dtype, length)| dtype.size() * length as usize).collect()
    }

    /// Each state in `partials`. Where they are kept apart, they come in order, each with its rows.
    fn states<'a>(&self, pass: u64, partials: &'a [Partial]) -> Result<Vec<(Range<u64>, &'a [u8])>> {
        let foreign = || {
            Error::Data(
                "a partial result is from another program, or from other shapes, types, numbers or modes".into(),
            )
        };
        if pass >= self.split.passes() as u64 || partials.iter().any(|partial| partial.program != self.program) {
            return Err(foreign());
        }
        if let Some(Partial { pass: other, .. }) = partials.iter().find(|partial| partial.pass != pass) {
            return Err(Error::Data(format!(
                "a partial result is from pass {other}, where one from pass {pass} is needed"
            )));
        }
        let (size, mut states) = (self.sizes(pass).into_iter().sum::<usize>(), Vec::new());
        for Partial { rows, state, .. } in partials {
            let rows = if self.split.is_in_order(pass as usize) { rows.clone() } else { Vec::from([Range::default()]) };
            (state.len() == rows.len() * size).then_some(()).ok_or_else(foreign)?;
            states.extend(rows.into_iter().enumerate().map(|(at, rows)| (rows, &state[at * size..][..size])));
        }
        states.sort_by_key(|(rows, _)| rows.start);
        Ok(states)
    }

    /// The arrays of the merged state, or of its results.
    fn combine(&self, pass: u64, partials: &[Partial], wanted: Merged) -> Result<Vec<Padded>> {
        let (states, mut start) = (self.states(pass, partials)?, 0);
        let stacked = |size: usize| {
            start += size;
            padded(&states.iter().map(|(_, state)| &state[start - size..start]).collect::<Vec<_>>().concat())
        };
        let arrays: Vec<Padded> = self.sizes(pass).into_iter().map(stacked).collect();
        let merging = self.split.merging(pass as usize, states.len() as u64, wanted);
        let folds = download([&self.run(&Device::cpu(), &self.key, merging, &[], &arrays)?])?.concat();
        let words: Vec<&[u64]> = arrays.iter().map(|array| array.as_flattened()).collect();
        let least = self.split.merge_least(pass as usize, &words, states.len(), wanted);
        Ok(folds
            .iter()
            .map(|bytes| padded(bytes))
            .chain(least.iter().map(|words| padded(bytemuck::cast_slice(words))))
            .collect())
    }

    /// Runs a graph whose buffers are `given` and then `more`.
    fn run<'p>(
        &self,
        device: &Device,
        key: &Key,
        local: Local,
        given: &[Given<'_>],
        more: impl IntoIterator<Item = &'p Padded>,
    ) -> Result<Outputs> {
        let (runtime, Local { graph, numbers }) = (device.runtime(), local);
        let executable = runtime.executable_of(graph, key)?;
        let given: Vec<Given<'_>> = given
            .iter()
            .copied()
            .chain(more.into_iter().map(|array| Given::Host(bytemuck::cast_slice(array))))
            .collect();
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
