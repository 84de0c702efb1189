//! Reductions written as in NumPy, fused into kernels for CUDA, OpenCL, WGSL or the CPU at run time.
//!
//! Open a [`Device`] and put data in a [`Tensor`]. Operators and methods then build a lazy [`Expr`], and text parses to
//! a [`Program`]. Either is planned into the fewest passes over memory, compiled once, and run without waiting.
//!
//! ```
//! use fusefold::{Device, Program};
//!
//! let device = Device::best()?;
//! let x = device.tensor(&[2.0f32, 4.0, 4.0, 4.0, 5.0, 5.0, 7.0, 9.0])?;
//!
//! let [mean, at] = device.eval([x.mean(), x.argmax()])?;
//! assert_eq!((mean.item::<f32>()?, at.item::<i64>()?), (5.0, 7));
//!
//! let worst: Program = "max(abs(x - mean(x))) / std(x)".parse()?;
//! let call = worst.bind("x", &x);
//! assert_eq!(call.eval()?.item::<f32>()?, 2.0);
//! assert_eq!(call.explain()?.passes, 1);
//! # Ok::<(), fusefold::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | learn what is fused, and why | [`Call::explain`] |
//! | get source that runs without fusefold | [`Program::emit`] |
//! | pin or search for a schedule | [`Schedule`], [`Device::tune`] |
//! | load and save .npy, .npz and .safetensors | the `files` module, under the feature of that name |
//! | define a reduction of your own | [`Reducer`] |
//! | reduce more than one device holds | [`Call::stream`], [`Shard`] |
//! | write a front end in another language | the [`trace`] module |
//!
//! The manual is in the package's `docs` folder.

mod api;
mod bind;
mod cpu;
mod diagnostic;
mod driver;
mod dsl;
mod dtype;
mod emit;
mod error;
mod export;
mod graph;
mod ir;
mod kernel;
mod layout;
mod limits;
mod plan;
mod reducer;
mod runtime;
mod schedule;
mod syntax;
mod threads;
mod tree;
mod tune;

#[cfg(feature = "files")]
pub use api::files;
pub use api::{
    Argument, Call, Device, Element, Explanation, ForeignArray, HostArray, OpenOptions, Outputs, Partial, Repeat,
    Repeated, Shard, StageExplanation, Tensor, TuneOptions,
};
pub use diagnostic::{Diagnostic, Mistake};
pub use driver::{DeviceInfo, DeviceKind};
pub use dsl::{Axes, Expr, IntoExprs, Program, Reducer, Spec, trace};
pub use dtype::DType;
pub use emit::Dialect;
pub use error::{Error, Result};
pub use export::{Export, ExportBinding, ExportBuffer, ExportFaults, ExportInput, ExportLaunch, ExportOutput, Target};
pub use layout::Index;
pub use limits::Limits;
pub use runtime::{Counters, OutputSpec};
pub use schedule::Schedule;
pub use tree::Number;
pub use tune::{Candidate, Fate, StageTuning, Stop, Tuning};

// The crates whose types are in the API, so that a user's versions match ours.
#[cfg(feature = "cuda")]
pub use cudarc;
pub use half;
#[cfg(feature = "mpi")]
pub use mpi;
#[cfg(feature = "nalgebra")]
pub use nalgebra;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_complex;
#[cfg(feature = "opencl")]
pub use ocl;
#[cfg(feature = "wgpu")]
pub use wgpu;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("../docs/export.md")]
struct Exporting;

#[cfg(all(doctest, feature = "cuda", feature = "ndarray", feature = "wgpu"))]
#[doc = include_str!("../docs/interop.md")]
struct Interop;
