//! Prints kernels as CUDA C, OpenCL C or WGSL. It knows nothing of drivers.
//!
//! # How a kernel is called
//!
//! A launch is one-dimensional, with `Kernel::local_size` threads in a group, and the entry point is `Kernel::entry`.
//! The parameter block is always there, with the size that `Kernel::parameter_layout` gives.
//!
//! - **CUDA**: one pointer for each binding, and then the block by value. Shared memory is static, and the size of a
//!   cluster is in the source, so a plain launch will do. Compile with [`Dialect::options`].
//! - **OpenCL**: one buffer for each binding, and then the block by value. There are no offsets: a range that does not
//!   start at 0 is in `Kernel::starts`, or else is a sub-buffer, so `Limits::binding_alignment` must cover
//!   `CL_DEVICE_MEM_BASE_ADDR_ALIGN`. Build with [`Dialect::options`]. A `Limits::subgroup` over 1 means NVIDIA's
//!   compiler, which takes inline PTX; define `NV_ARCH` as CUDA's `__CUDA_ARCH__` for its newer instructions.
//! - **WGSL**: group 0 has the storage buffers from binding 0, `read_write` where `Binding::writable` and else `read`,
//!   and then the block as a uniform buffer. An entry point may leave some unused, so give an explicit layout. Dispatch
//!   `(groups, 1, 1)`. A `Limits::subgroup` over 1, `Limits::float64` and `Limits::int64` each allow an extension in
//!   wgpu's spelling; without them the source is standard WGSL. `float64` needs `int64`, which alone can reach its bits.

mod c;
mod frame;
mod guards;
mod names;
mod place;
mod prelude;
mod print;
mod routines;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod wgsl;

use serde::{Deserialize, Serialize};

use self::c::C;
use self::table::Table;
use self::wgsl::Wgsl;
use crate::error::Result;
use crate::kernel::Kernel;
use crate::limits::Limits;

/// A language that kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// CUDA C, for NVRTC or nvcc. It needs no headers.
    Cuda,
    /// OpenCL C 1.2.
    OpenCl,
    /// The WebGPU Shading Language.
    Wgsl,
}

impl Dialect {
    /// The compiler options that the source needs.
    pub fn options(self) -> &'static [&'static str] {
        match self {
            Dialect::Cuda => &["--fmad=false"],
            // Some drivers print their warnings, which no user of generated code can act on.
            Dialect::OpenCl => &["-cl-std=CL1.2", "-w"],
            Dialect::Wgsl => &[],
        }
    }

    /// What every device of this dialect can do.
    pub fn limits(self) -> Limits {
        match self {
            Dialect::Cuda => Limits::CUDA,
            Dialect::OpenCl => Limits::OPENCL,
            Dialect::Wgsl => Limits::WEBGPU,
        }
    }
}

/// The source of one module.
pub fn source(kernels: &[Kernel], dialect: Dialect, limits: &Limits) -> Result<String> {
    let table: &dyn Table = match dialect {
        Dialect::Cuda => &C::cuda(),
        Dialect::OpenCl => &C::opencl(limits),
        Dialect::Wgsl => &Wgsl::new(limits),
    };
    let rendered = |text: askama::Result<String>| text.expect("the templates hold only strings and numbers") + "\n";
    let kernels = kernels.iter().map(|kernel| Ok(rendered(table.kernel(&print::kernel(kernel, table)?))));
    let kernels = kernels.collect::<Result<Vec<_>>>()?.join("\n");
    Ok(rendered(table.module(&prelude::needed_by(table, &kernels), kernels.trim_end())))
}
