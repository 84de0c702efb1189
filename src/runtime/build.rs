//! What a call that is not in the cache goes through: bind, plan, choose schedules, lower, print and compile.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Key, Module, Runtime, lock};
use crate::driver::{Gpu, unique};
use crate::emit::Dialect;
use crate::error::{Error, Result};
use crate::graph::{Fault, Graph, Output};
use crate::ir::Formula;
use crate::kernel::{self, Kernel, Launch};
use crate::limits::Limits;
use crate::plan::{self, Buffer, Plan, Role, Stage};
use crate::schedule::{self, Schedule};
use crate::{cpu, emit, threads};

pub struct Planned {
    pub graph: Graph,
    pub plan: Plan,
}

/// A plan, compiled for one device.
pub struct Executable {
    pub outputs: Arc<[Output]>,
    pub(super) faults: Arc<[Fault]>,
    pub(super) numbers: Formula,
    pub(super) buffers: Vec<Buffer>,
    /// The input buffers that it changes.
    pub(super) written: Vec<usize>,
    pub(super) code: Code,
}

impl Executable {
    /// Whether it may find a fault in the data, which a later read or wait would then report.
    pub fn may_fault_later(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.role == Role::Faults)
    }
}

pub(super) enum Code {
    Cpu(cpu::Program),
    /// Each launch has its `Dispatch::id`.
    Gpu {
        modules: Vec<Module>,
        launches: Vec<(u64, Launch)>,
    },
}

impl Runtime {
    /// The executable for `key`: from the cache, or else built and put there.
    pub fn executable(&self, key: &Key) -> Result<Arc<Executable>> {
        if let Some(known) = self.shared.executables.get(key) {
            return Ok(known);
        }
        let executable = self.compile(self.bind(key)?, key)?;
        Ok(self.shared.executables.insert(key.clone(), Arc::new(executable)))
    }

    /// The same for `graph`, with the settings of `key`.
    pub fn executable_of(&self, graph: Graph, key: &Key) -> Result<Arc<Executable>> {
        let part = (graph, key.pins, key.limits.clone());
        if let Some(known) = self.shared.parts.get(&part) {
            return Ok(known);
        }
        let executable = self.compile(part.0.clone(), key)?;
        Ok(self.shared.parts.insert(part, Arc::new(executable)))
    }

    fn compile(&self, graph: Graph, key: &Key) -> Result<Executable> {
        self.shared.plans.fetch_add(1, Ordering::Relaxed);
        let planned = self.plan_graph(graph, key)?;
        let (tuned, plain) = (self.schedules(&planned.plan, key), vec![key.pins; planned.plan.stages.len()]);
        // Only the compiler knows whether a group of this size leaves the formula enough registers.
        let built = match self.build(&planned, &tuned, key) {
            Err(_) if tuned != plain => self.build(&planned, &plain, key),
            built => built,
        };
        match (built, self.limits(key)) {
            (Err(Error::Schedule(_)), Some(limits)) if key.pins == Schedule::default() && limits.local_size > 1 => {
                let smaller = Limits { local_size: limits.local_size / 2, ..limits.clone() };
                self.compile(planned.graph, &Key { limits: Some(smaller.into()), ..key.clone() })
            }
            (built, _) => built,
        }
    }

    /// What a call's kernels must fit; none on the CPU.
    pub fn limits<'a>(&'a self, key: &'a Key) -> Option<&'a Limits> {
        self.driver.gpu().map(|gpu| key.limits.as_deref().unwrap_or(gpu.limits()))
    }

    pub fn plan(&self, key: &Key) -> Result<Planned> {
        self.plan_graph(self.bind(key)?, key)
    }

    fn plan_graph(&self, graph: Graph, key: &Key) -> Result<Planned> {
        let capacity = self.limits(key).map_or_else(cpu::capacity, |limits| schedule::capacity(limits, &key.pins));
        Ok(Planned { plan: plan::plan(&graph, &capacity)?, graph })
    }

    /// The one place where each stage's settings are chosen. What they leave open, lowering fills with defaults.
    pub fn schedules(&self, plan: &Plan, key: &Key) -> Vec<Schedule> {
        let settings = |(at, stage)| {
            let tuned = key.pins.or(self.tuned(stage)?);
            // It was tuned for another formula, size or device, and may not fit this one.
            let fits = tuned != key.pins && kernel::lower(&plan.only(at), &[tuned], self.limits(key)?).is_ok();
            fits.then_some(tuned)
        };
        plan.stages.iter().enumerate().map(|stage| settings(stage).unwrap_or(key.pins)).collect()
    }

    /// What the profile has for stages like this one.
    pub fn tuned(&self, stage: &Stage) -> Option<Schedule> {
        let profile = self.shared.profile.get();
        let (kind, bytes) = (!profile.is_empty()).then(|| schedule::kind(stage))?;
        profile.lookup(&kind, bytes)
    }

    /// Compiles a plan with these schedules. It holds no lock but that of a module being compiled, and only the
    /// modules are cached.
    pub fn build(&self, Planned { graph, plan }: &Planned, schedules: &[Schedule], key: &Key) -> Result<Executable> {
        let (buffers, code) = match self.driver.gpu().zip(self.limits(key)) {
            None => {
                let program = cpu::Program::new(plan);
                (program.buffers.clone(), Code::Cpu(program))
            }
            Some((gpu, limits)) => {
                let mut job = kernel::lower(plan, schedules, limits)?;
                // A GPU's compiler takes time by the kernel, and runs in parallel. A software one pays for each module.
                if !limits.software {
                    job.separate_kernels();
                }
                // OpenCL binds any other range as a sub-buffer, and those crash NVIDIA's driver (580).
                if gpu.dialect() == Dialect::OpenCl {
                    job.bind_from_starts();
                }
                let modules = threads::map(&job.modules, |kernels| self.module(gpu, kernels, limits));
                let modules = modules.into_iter().collect::<Result<_>>()?;
                let launches = job.launches.into_iter().map(|launch| (unique(), launch)).collect();
                (job.buffers, Code::Gpu { modules, launches })
            }
        };
        let stored = plan.stages.iter().flat_map(Stage::targets).map(|to| to.buffer);
        let mut written: Vec<_> = stored.filter(|&buffer| matches!(buffers[buffer].role, Role::Input(_))).collect();
        written.sort_unstable();
        written.dedup();
        Ok(Executable {
            outputs: graph.outputs.clone().into(),
            faults: graph.faults.values().cloned().collect(),
            numbers: graph.numbers.clone(),
            buffers,
            written,
            code,
        })
    }

    fn module(&self, gpu: &dyn Gpu, kernels: &[Kernel], limits: &Limits) -> Result<Module> {
        let source = emit::source(kernels, gpu.dialect(), limits)?;
        let slot = self
            .shared
            .modules
            .get(&*source)
            .unwrap_or_else(|| self.shared.modules.insert(source.clone(), Arc::default()));
        let mut slot = lock(&slot);
        if let Some(module) = &*slot {
            return Ok(module.clone());
        }
        self.shared.compiles.fetch_add(1, Ordering::Relaxed);
        log::trace!("compiling for {}:\n{source}", self.driver.info().name);
        Ok(slot.insert(gpu.compile(&source, kernels, &self.shared.disk)?.into()).clone())
    }
}
