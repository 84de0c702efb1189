//! From stages and their schedules to kernels, written once for every dialect. [`passes`] holds the algorithm.

mod code;
mod columns;
mod flag;
mod formula;
mod job;
mod lower;
mod memory;
mod merge;
mod partials;
mod passes;
mod position;
mod setup;
mod writer;

pub use code::*;
pub use job::{Job, Launch};
pub use lower::lower;
