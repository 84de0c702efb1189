//! From stages and their schedules to kernels, written once for every dialect. [`passes`] holds the algorithm.

mod ahead;
mod append;
mod cache;
mod code;
mod columns;
mod flag;
mod formula;
mod keyed;
mod line;
mod lower;
mod lowered;
mod meeting;
mod memory;
mod merge;
mod partials;
mod passes;
mod position;
mod setup;
mod sort;
mod store;
mod tally;
mod transpose;
mod writer;

pub use code::*;
pub use lower::lower;
pub use lowered::{Launch, Lowered};
