//! Runs one stage of a call at a time, writing only to memory of its own.
//!
//! Every buffer that the plan writes starts as poison, or as a copy where it is the user's. Each check starts again
//! from those contents, so a candidate that leaves an element unwritten cannot pass on its predecessor's work.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Instant;

use crate::api::{Device, Tensor};
use crate::driver::Read;
use crate::dsl::Program;
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel;
use crate::layout::Layout;
use crate::plan::{BufferId, Plan, Role};
use crate::runtime::{Executable, Given, Key, Lease, Planned, Request};
use crate::schedule::Schedule;
use crate::tune::Trial;

/// A buffer this small holds a few results, which may have cancelled to nearly nothing.
const FEW_BYTES: u64 = 128;

fn program(text: &str) -> Program {
    text.parse().expect("the tuner's own programs are valid")
}

/// All ones: NaN in every float type.
static POISON: LazyLock<Program> = LazyLock::new(|| program("x[...] = 4294967295"));
static SAME_BITS: LazyLock<Program> = LazyLock::new(|| program("all(got == want)"));
/// Another order of summing moves a result by a little of its own size or, if it cancels, of its neighbours'.
static SAME_VALUES: LazyLock<Program> = LazyLock::new(|| {
    program(
        "_size = mean(where(isfinite(want), abs(want), 0))
_slack = relative * (abs(want) + _size) + minimum(absolute, abs(want) / 64)
all((got == want) | (isnan(got) & isnan(want)) | (isfinite(want) & (abs(got - want) <= _slack)))",
    )
});

/// All of a lease, as a vector.
pub fn flat(device: &Device, lease: &Arc<Lease>, dtype: DType) -> Tensor {
    Tensor::new(device, lease.clone(), dtype, Layout::contiguous(&[lease.bytes / dtype.size() as u64]))
}

pub fn poisoned(device: &Device, bytes: u64) -> Result<Arc<Lease>> {
    let lease = Arc::new(device.runtime().allocate(bytes)?);
    POISON.bind("x", flat(device, &lease, DType::U32)).eval()?;
    Ok(lease)
}

/// The seconds that one of `runs` queued runs takes.
pub fn time(device: &Device, runs: usize, run: impl Fn() -> Result<()>) -> Result<f64> {
    device.wait()?;
    let start = Instant::now();
    (0..runs).try_for_each(|_| run())?;
    device.wait()?;
    Ok(start.elapsed().as_secs_f64() / runs as f64)
}

/// A call's buffers, between two of its stages.
pub struct Scratch<'a> {
    device: &'a Device,
    key: &'a Key,
    given: &'a [Given<'a>],
    numbers: &'a [f64],
    planned: &'a Planned,
    /// `None` for an input that is only read, which stays where it is.
    own: Vec<Option<Arc<Lease>>>,
}

impl<'a> Scratch<'a> {
    pub fn new(device: &'a Device, request: &'a Request<'_>, planned: &'a Planned) -> Result<Self> {
        let (runtime, Request { key, given, numbers, .. }) = (device.runtime(), request);
        let written =
            |buffer| planned.plan.stages.iter().flat_map(|stage| stage.targets()).any(|to| to.buffer == buffer);
        let own = planned.plan.buffers.iter().enumerate().map(|(at, buffer)| {
            Ok(Some(match buffer.role {
                Role::Input(input) => Arc::new(match given[input] {
                    Given::Host(bytes) if written(at) || device.limits().is_some() => runtime.upload(bytes)?,
                    Given::Device(lease) if written(at) => {
                        let mut bytes = vec![0; lease.bytes as usize];
                        let own = lease.own.start as usize..lease.own.end.min(lease.bytes) as usize;
                        let (offset, data) = (lease.own.start, &mut bytes[own]);
                        runtime.driver.read(&mut [Read { from: lease, offset, data }])?;
                        runtime.upload(&bytes)?
                    }
                    _ => return Ok(None),
                }),
                _ => poisoned(device, buffer.bytes)?,
            }))
        });
        Ok(Scratch { device, key, given, numbers, planned, own: own.collect::<Result<_>>()? })
    }

    /// The trial of a stage, once those before it have run.
    pub fn trial(&self, stage: usize) -> StageTrial<'_> {
        let (graph, plan) = (self.planned.graph.clone(), self.planned.plan.only(stage));
        let mut written: Vec<_> = plan.stages[0].targets().map(|to| (to.buffer, to.dtype)).collect();
        written.sort_unstable();
        written.dedup_by_key(|&mut (buffer, _)| buffer);
        StageTrial {
            scratch: self,
            planned: Planned { graph, plan },
            written,
            want: OnceLock::new(),
            timed: OnceLock::new(),
        }
    }

    /// Moves past a stage, given what [`StageTrial::finish`] returned.
    pub fn advance(&mut self, written: Written) {
        written.into_iter().for_each(|(buffer, lease)| self.own[buffer] = Some(lease));
    }
}

/// A lease for each buffer that a stage writes.
type Written = Vec<(BufferId, Arc<Lease>)>;

pub struct StageTrial<'a> {
    scratch: &'a Scratch<'a>,
    /// The plan with this stage alone.
    planned: Planned,
    written: Vec<(BufferId, DType)>,
    /// What the default schedule writes.
    want: OnceLock<Written>,
    /// What timed runs write over and over.
    timed: OnceLock<Written>,
}

impl StageTrial<'_> {
    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    /// What the stage leaves behind.
    pub fn finish(self) -> Result<Written> {
        self.want().cloned()
    }

    /// Copies of the written buffers, as they are before the stage.
    fn fresh(&self) -> Result<Written> {
        let leases = self.written.iter().filter_map(|&(buffer, _)| Some((buffer, self.scratch.own[buffer].as_ref()?)));
        let copy = |lease| flat(self.scratch.device, lease, DType::U32).copy();
        leases.map(|(buffer, lease)| Ok((buffer, copy(lease)?.0.lease.clone()))).collect()
    }

    fn given<'b>(&'b self, written: &'b Written) -> Vec<Given<'b>> {
        let Scratch { own, given, .. } = self.scratch;
        let lease = |at: usize| written.iter().find(|pair| pair.0 == at).map(|pair| &pair.1).or(own[at].as_ref());
        (0..own.len()).map(|at| lease(at).map_or_else(|| given[at], |lease| Given::Device(lease))).collect()
    }

    fn run(&self, code: &Executable, given: &[Given<'_>]) -> Result<()> {
        self.scratch.device.runtime().run(code, given, self.scratch.numbers, None).map(drop)
    }

    fn answer(&self, code: &Executable) -> Result<Written> {
        let written = self.fresh()?;
        self.run(code, &self.given(&written))?;
        Ok(written)
    }

    fn want(&self) -> Result<&Written> {
        cached(&self.want, || self.answer(&self.compile(Schedule::default())?.1))
    }

    fn same(&self, got: &Arc<Lease>, want: &Arc<Lease>, dtype: DType) -> Result<bool> {
        let exact = !dtype.is_float() || self.planned.graph.reproducible;
        let (program, dtype) = if exact { (&SAME_BITS, DType::U32) } else { (&SAME_VALUES, dtype) };
        let relative = match dtype {
            DType::F16 => half::f16::EPSILON.to_f64(),
            DType::BF16 => half::bf16::EPSILON.to_f64(),
            _ => 2e-5,
        };
        let [got_values, want_values] = [got, want].map(|lease| flat(self.scratch.device, lease, dtype));
        let call = program.bind("got", got_values).bind("want", want_values).bind("relative", relative);
        call.bind("absolute", if want.bytes <= FEW_BYTES { 1e-6 } else { 0.0 }).eval()?.item()
    }
}

fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(known) => Ok(known),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl Trial for StageTrial<'_> {
    type Code = Executable;

    fn compile(&self, schedule: Schedule) -> Result<(Schedule, Executable)> {
        let (runtime, key) = (self.scratch.device.runtime(), self.scratch.key);
        let job = runtime.limits(key).map(|limits| kernel::lower(self.plan(), &[schedule], limits)).transpose()?;
        Ok((job.map_or(schedule, |job| job.schedules[0]), runtime.build(&self.planned, &[schedule], key)?))
    }

    fn is_right(&self, code: &Executable) -> Result<bool> {
        let pairs = self.answer(code)?.into_iter().zip(self.want()?).zip(&self.written);
        pairs
            .into_iter()
            .try_fold(true, |right, (((_, got), (_, want)), &(_, dtype))| Ok(right && self.same(&got, want, dtype)?))
    }

    fn time(&self, code: &Executable, runs: usize) -> Result<f64> {
        let given = self.given(cached(&self.timed, || self.fresh())?);
        time(self.scratch.device, runs, || self.run(code, &given))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the code of `candidate` passes for that of `text`.
    fn passes(text: &str, candidate: &str) -> bool {
        let device = Device::cpu();
        let x = device.tensor((1..=64u8).map(f32::from).collect::<Vec<_>>()).unwrap();
        let [call, other] = [text, candidate].map(|text| program(text).bind("x", &x));
        let request = call.request(&device).unwrap();
        let planned = device.runtime().plan(&request.key).unwrap();
        let code = device.executable(&other.request(&device).unwrap()).unwrap();
        let scratch = Scratch::new(&device, &request, &planned).unwrap();
        let right = scratch.trial(0).is_right(&code).unwrap();
        assert_eq!(x.to_vec::<f32>().unwrap()[63], 64.0);
        right
    }

    #[test]
    fn a_candidate_may_round_differently_and_nothing_more() {
        assert!(passes("x / 3", "x * 0.3333334") && passes("x *= 2", "x += x"));
        assert!(!passes("x / 3", "x * 0.334") && !passes("x *= 2", "x *= 3"));
        assert!(!passes("sum(x)", "sum(x[1:])") && !passes("argmax(x)", "argmax(x[:-1])"));
    }

    #[test]
    fn an_element_that_is_left_unwritten_shows() {
        assert!(passes("x * 0", "x - x") && !passes("x * 0", "x[:-1] * 0"));
    }
}
