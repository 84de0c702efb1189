//! The built-in device: it runs a plan's stages on the host, as a block interpreter.
//!
//! A register holds one value for each of up to thousands of points, a *block*, and an instruction is a vectorised loop
//! over them, so that dispatch costs little. Each lane folds its own state, and lanes are merged when a row ends; or
//! for plain reducers, one kernel reduces each row of a block. Threads share out pieces that depend on the shapes alone,
//! so the bits of a result do not depend on their number.

mod assemble;
mod block;
mod code;
mod compile;
mod kernel;
mod lane;
mod machine;
mod math;
mod prefetch;
mod price;
mod region;
mod rows;
mod rules;
mod share;
mod sweep;
#[cfg(test)]
mod tests;
mod transfer;

use self::code::Pass;
use crate::ir::Scalar;
use crate::plan::{Capacity, Plan};

/// What one stage may hold here.
pub fn capacity() -> Capacity {
    Capacity {
        row_bytes: 1 << 20,
        column_bytes: 1 << 12,
        bindings: usize::MAX,
        binding_bytes: u64::MAX,
        parameters: usize::MAX,
        cross_folds: false,
        packs_results: false,
    }
}

/// One of a plan's buffers, aligned at least as its elements are. Inputs may be shorter than a multiple of 16 bytes.
pub enum Memory<'a> {
    /// One that no stage stores to.
    Read(&'a [u8]),
    Write(&'a mut [u8]),
}

impl<'a> Memory<'a> {
    fn borrow(&mut self) -> Memory<'_> {
        match self {
            Memory::Read(bytes) => Memory::Read(bytes),
            Memory::Write(bytes) => Memory::Write(bytes),
        }
    }

    fn into_bytes(self) -> &'a [u8] {
        match self {
            Memory::Read(bytes) => bytes,
            Memory::Write(bytes) => bytes,
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Memory::Read(bytes) => bytes,
            Memory::Write(bytes) => bytes,
        }
    }
}

/// A plan, compiled. It is `Send` and `Sync`.
pub struct Program {
    passes: Vec<Pass>,
}

impl Program {
    pub fn new(plan: &Plan) -> Program {
        Program { passes: plan.stages.iter().map(compile::compile).collect() }
    }

    /// Runs every stage, given memory for each of `Plan::buffers` and the roots of `Graph::numbers`.
    pub fn run(&self, buffers: &mut [Memory<'_>], numbers: &[Scalar]) {
        self.passes.iter().for_each(|pass| share::run(pass, buffers, numbers));
    }
}
