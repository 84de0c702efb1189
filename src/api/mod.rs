//! The public face of the runtime: devices, tensors, and calls of programs.

mod call;
mod device;
mod element;
mod explain;
mod expr;
#[cfg(test)]
mod failing_driver;
#[cfg(feature = "files")]
pub mod files;
mod host;
mod interop;
mod outputs;
mod print;
mod scale;
mod tensor;
mod tune;

pub use call::{Argument, Call};
pub use device::{Device, OpenOptions};
pub use element::Element;
pub use explain::{Explanation, StageExplanation};
pub use host::HostArray;
pub use interop::foreign::ForeignArray;
pub use interop::repeat::{Repeat, Repeated};
pub use outputs::Outputs;
pub use scale::{Partial, Shard};
pub use tensor::Tensor;
pub use tune::TuneOptions;

/// Runs the manual's examples as tests.
#[cfg(all(doctest, feature = "files"))]
#[doc = include_str!("../../docs/api.md")]
struct Manual;
