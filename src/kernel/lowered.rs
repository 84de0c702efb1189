//! A plan made ready for one device: its kernels, and the launches that run them.

use std::ops::Range;

use super::{Declared, Kernel};
use crate::ir::{Scalar, Ty};
use crate::plan::{Buffer, BufferId};
use crate::schedule::Schedule;

#[derive(Clone, Debug, Default)]
pub struct Lowered {
    /// The plan's buffers, and then the workspaces.
    pub buffers: Vec<Buffer>,
    /// The kernels of each stage, which are compiled together. New sizes and numbers mostly give the same ones.
    pub modules: Vec<Vec<Kernel>>,
    /// In the order they run, each after the one before has finished.
    pub launches: Vec<Launch>,
    /// The settings that each of the plan's stages ended up with.
    pub schedules: Vec<Schedule>,
}

impl Lowered {
    /// Makes each kernel a module of its own.
    pub fn separate_kernels(&mut self) {
        let mut firsts = Vec::new();
        for module in std::mem::take(&mut self.modules) {
            firsts.push(self.modules.len());
            self.modules.extend(module.into_iter().map(|kernel| vec![kernel]));
        }
        for launch in &mut self.launches {
            (launch.module, launch.kernel) = (firsts[launch.module] + launch.kernel, 0);
        }
    }

    /// Makes every range start at 0. Where one did not, its kernel takes the start as a parameter.
    pub fn bind_from_starts(&mut self) {
        for launch in &self.launches {
            let kernel = &mut self.modules[launch.module][launch.kernel];
            for (binding, (_, range)) in launch.bindings.iter().enumerate() {
                if range.start > 0 && kernel.starts.iter().all(|&(known, _)| known != binding) {
                    kernel.starts.push((binding, kernel.parameters.len()));
                    kernel.parameters.push(kernel.names.len());
                    kernel.names.push(Declared { hint: "start".into(), ty: Ty::U64 });
                }
            }
        }
        for launch in &mut self.launches {
            let kernel = &self.modules[launch.module][launch.kernel];
            let (offsets, size) = kernel.parameter_layout();
            launch.parameters.resize(size, 0);
            for &(binding, parameter) in &kernel.starts {
                let start = std::mem::take(&mut launch.bindings[binding].1.start);
                launch.parameters[offsets[parameter]..][..8].copy_from_slice(&start.to_le_bytes());
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub module: usize,
    /// A place in the module.
    pub kernel: usize,
    pub groups: u32,
    /// For each of the kernel's bindings, a byte range that starts at a multiple of `Limits::binding_alignment`.
    pub bindings: Vec<(BufferId, Range<u64>)>,
    /// The parameter block, with zeros where numbers go.
    pub parameters: Vec<u8>,
    /// Each number's byte offset in the block, and its root in `Graph::numbers`.
    pub numbers: Vec<(usize, usize)>,
}

impl Launch {
    /// Writes this call's numbers into `block`, a copy of `parameters`.
    pub fn fill(&self, block: &mut [u8], numbers: &[Scalar]) {
        for &(offset, root) in &self.numbers {
            let Scalar { ty, bits } = numbers[root];
            block[offset..][..ty.bytes()].copy_from_slice(&bits.to_le_bytes()[..ty.bytes()]);
        }
    }
}
