//! A GPU for tests, with any limits. It interprets kernels' statements, and fails a launch that real hardware might run
//! wrongly only now and then. So CUDA's clusters, shuffles and single launches are tested where there is no GPU.
//!
//! It reports races, reads of shared memory that nothing wrote, accesses out of bounds, barriers and shuffles in
//! divergent control flow, and whatever passes its limits. New memory holds rubbish, and groups and atomics take turns
//! in a seeded order. It does not run the printed source, so it says nothing of a dialect.

mod memory;
mod order;
mod registers;
mod team;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use fastrand::Rng;

use self::memory::Global;
use self::team::Team;
use super::host::Host;
use super::{Binaries, DeviceInfo, DeviceKind, Dispatch, Driver, Gpu, Handle, Memory, Read, Staging, inside};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::ir::Ty;
use crate::kernel::Kernel;
use crate::limits::Limits;
use crate::threads::lock;

/// What an H200 has through CUDA.
pub const H200: Limits =
    Limits { cluster: 8, ordered_groups: true, compute_units: 132, watchdog: false, ..Limits::CUDA };

/// What new memory holds. It is far from zero as any type.
const RUBBISH: u8 = 0xdb;

/// What a kernel did that it may not.
type Offence = String;

pub struct Simulator {
    host: Host,
    info: DeviceInfo,
    limits: Limits,
    seed: u64,
    queue: Mutex<()>,
}

impl Simulator {
    pub fn new(limits: Limits, seed: u64) -> Simulator {
        let host = Host::new();
        let info = DeviceInfo {
            name: "simulator".into(),
            description: "an interpreter of kernels, for tests".into(),
            kind: DeviceKind::Software,
            ..host.info().clone()
        };
        Simulator { host, info, limits, seed, queue: Mutex::default() }
    }

    /// Refuses a launch that the limits do not allow.
    fn admit(&self, kernel: &Kernel, dispatch: &Dispatch<'_>, memory: &[&Memory]) -> Result<(), Offence> {
        let (limits, ranges) = (&self.limits, || dispatch.bindings.iter());
        let shared: u64 = kernel.shared.iter().map(|array| u64::from(array.len) * array.ty.bytes() as u64).sum();
        let uses = || kernel.bindings.iter().zip(ranges()).map(|(it, (at, _))| (memory[*at].origin, it.writable));
        let rules = [
            ("groups", (1..=limits.groups).contains(&dispatch.groups)),
            ("threads in a group", kernel.local_size <= limits.local_size),
            ("clusters", kernel.cluster <= limits.cluster && dispatch.groups.is_multiple_of(kernel.cluster)),
            ("shared memory", shared <= limits.shared_bytes.into() && kernel.shared.iter().all(|array| array.len > 0)),
            ("parameters", dispatch.parameters.len() <= limits.parameter_bytes as usize),
            ("bindings", kernel.bindings.len() <= limits.bindings as usize),
            (
                "a binding's size",
                ranges().all(|(_, it)| it.start < it.end && it.end - it.start <= limits.binding_bytes),
            ),
            ("a binding's start", ranges().all(|(_, it)| it.start.is_multiple_of(limits.binding_alignment.into()))),
            ("a binding's end", ranges().all(|(at, it)| it.end <= memory[*at].bytes)),
            (
                "buffers that are bound to read and to write",
                uses().all(|it| uses().all(|other| other != (it.0, !it.1))),
            ),
            ("float64", limits.float64 || kernel.bindings.iter().all(|binding| binding.word() != Ty::F64)),
        ];
        rules.iter().find(|rule| !rule.1).map_or(Ok(()), |(what, _)| Err(format!("it breaks the limit on {what}")))
    }

    fn run(&self, kernel: &Kernel, dispatch: &Dispatch<'_>, memory: &[&Memory]) -> Result<(), Offence> {
        self.admit(kernel, dispatch, memory)?;
        Global::checked(kernel, dispatch.bindings, memory, |global| {
            let (mut rng, mut firsts) =
                (Rng::with_seed(self.seed), Vec::from_iter((0..dispatch.groups).step_by(kernel.cluster as usize)));
            rng.shuffle(&mut firsts);
            let mut team = Team::new(kernel, &self.limits, dispatch.parameters, global, rng);
            firsts.into_iter().try_for_each(|first| team.run(first))
        })
    }
}

impl Driver for Simulator {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn gpu(&self) -> Option<&dyn Gpu> {
        Some(self)
    }

    fn allocate(&self, bytes: u64) -> Result<Memory> {
        let memory = self.host.allocate(bytes)?;
        Host::writing(&memory).get_mut()?.fill(RUBBISH);
        Ok(memory)
    }

    fn write(&self, to: &Memory, data: &[u8]) -> Result<()> {
        self.host.write(to, data)
    }

    fn zero(&self, memory: &Memory) -> Result<()> {
        self.host.zero(memory)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.host.read(reads)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Gpu for Simulator {
    /// The one that can express every statement. Its source serves only as the key of compiled kernels.
    fn dialect(&self) -> Dialect {
        Dialect::Cuda
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn compile(&self, _: &str, kernels: &[Kernel], _: &dyn Binaries) -> Result<Vec<Handle>> {
        Ok(kernels.iter().map(|kernel| Arc::new(kernel.clone()) as Handle).collect())
    }

    fn launch(&self, dispatches: &[Dispatch<'_>], memory: &[&Memory]) -> Result<()> {
        let _turn = lock(&self.queue);
        dispatches.iter().zip(1..).try_for_each(|(dispatch, number)| {
            let kernel: &Kernel = inside(dispatch.kernel);
            self.run(kernel, dispatch, memory).map_err(|offence| {
                let (entry, summary) = (&kernel.entry, kernel.summary.join(" "));
                Error::Driver(format!("launch {number}, of `{entry}`, is unsound: {offence}\n    {summary}"))
            })
        })
    }

    fn staging(&self) -> Result<Staging> {
        Ok(Staging(Box::new(())))
    }

    fn send(&self, _: &mut Staging, to: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        Host::writing(to).get_mut()?[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }
}
