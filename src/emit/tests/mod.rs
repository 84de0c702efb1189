//! Tests of the printer, and of each dialect on whatever devices and compilers are installed.

mod metal;
mod operations;
mod programs;
mod statements;

use super::{Dialect, source};
use crate::driver::{self, Abilities, Binaries, Dispatch, Driver, Read};
use crate::dtype::DType;
use crate::ir::{Ir, Ty, Val};
use crate::kernel::{Binding, Declared, Kernel, Name};
use crate::limits::Limits;

/// A kernel with no statements, whose bindings after the first can be written.
fn blank(local_size: u32, bindings: &[DType]) -> Kernel {
    let binding = |(at, &dtype)| Binding { hint: "data".into(), dtype, writable: at > 0, coherent: false };
    let names = ["lane", "group"].map(|hint| Declared { hint: hint.into(), ty: Ty::U32 }).into();
    let bindings = bindings.iter().enumerate().map(binding).collect();
    Kernel { entry: "test".into(), local_size, cluster: 1, bindings, ir: Ir::for_kernel(), names, ..Kernel::default() }
}

/// A new name, and the leaf that reads it.
fn declare(kernel: &mut Kernel, hint: &str, ty: Ty) -> (Name, Val) {
    kernel.names.push(Declared { hint: hint.into(), ty });
    (kernel.names.len() - 1, kernel.ir.input(kernel.names.len() - 1, ty))
}

struct NoCache;

impl Binaries for NoCache {
    fn load(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn store(&self, _: &str, _: &[u8]) {}
}

/// A device, and the limits that kernels are printed for.
struct Rig {
    driver: std::sync::Arc<dyn Driver>,
    dialect: Dialect,
    limits: Limits,
}

impl Rig {
    fn open(name: &str, abilities: Abilities) -> Option<Rig> {
        let driver = driver::present(name, driver::open(name, driver::Accept::Any, abilities))?;
        let (dialect, limits) = driver.gpu().map(|gpu| (gpu.dialect(), gpu.limits().clone()))?;
        Some(Rig { driver, dialect, limits })
    }

    /// Runs `kernel` on `buffers`, whose sizes are multiples of 16.
    fn run(&self, kernel: &Kernel, groups: u32, buffers: &mut [Vec<u8>]) {
        let (gpu, kernels) = (self.driver.gpu().unwrap(), std::slice::from_ref(kernel));
        let source = source(kernels, self.dialect, &self.limits).unwrap();
        let compiled = gpu.compile(&source, kernels, &NoCache).unwrap_or_else(|error| panic!("{source}\n{error}"));
        let memory: Vec<_> = buffers.iter().map(|bytes| self.driver.allocate(bytes.len() as u64).unwrap()).collect();
        memory.iter().zip(&*buffers).for_each(|(to, bytes)| self.driver.write(to, bytes).unwrap());
        let bindings: Vec<_> = buffers.iter().map(|bytes| 0..bytes.len() as u64).enumerate().collect();
        let parameters = &vec![0; kernel.parameter_layout().1];
        let dispatch = Dispatch { id: driver::unique(), kernel: &compiled[0], groups, bindings: &bindings, parameters };
        gpu.launch(&[dispatch], &memory.iter().collect::<Vec<_>>()).unwrap();
        memory
            .iter()
            .zip(buffers)
            .for_each(|(from, data)| self.driver.read(&mut [Read { from, offset: 0, data }]).unwrap());
    }
}

/// Compiles `source` with NVRTC, where that is installed.
#[cfg(feature = "cuda")]
fn compile_for_cuda(source: &str, architecture: u32) {
    let Some(nvrtc) = driver::present("NVRTC", driver::cuda::nvrtc::Nvrtc::find(13, architecture)) else { return };
    let cubin = nvrtc.compile(source, architecture).unwrap_or_else(|error| panic!("{source}\n{error}"));
    assert!(cubin.starts_with(b"\x7fELF"));
}
