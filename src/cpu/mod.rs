//! The built-in device: it runs a plan's stages on the host, as a block interpreter.
//!
//! A register holds one value for each of up to thousands of points, a *block*, and an instruction is a vectorised loop
//! over them, so that dispatch costs little. Each lane folds its own state, and lanes are merged when a row ends; or
//! for plain reducers, one kernel reduces each row of a block. Threads share out pieces that depend on the shapes alone,
//! so the bits of a result do not depend on their number.

mod abreast;
mod assemble;
mod block;
mod code;
mod columns;
mod compile;
mod effect;
mod elements;
mod halves;
mod hold;
mod indexed;
mod kernel;
mod keyed;
mod lane;
mod levels;
mod line;
mod machine;
mod math;
mod narrow_rows;
mod network;
mod prefetch;
mod price;
mod region;
mod rows;
mod rules;
mod select;
mod share;
mod shifts;
mod sift;
mod sweep;
#[cfg(test)]
mod tests;
mod transfer;
mod unroll;

use std::borrow::Cow;

use self::code::Pass;
use self::compile::{Compiled, compile};
use self::effect::Failure;
use self::price::{Choice, choose};
use crate::ir::Scalar;
use crate::plan::{AxisRole, Buffer, Capacity, Flag, Plan, Stage, Tables};

/// What one stage may hold here.
pub fn capacity() -> Capacity {
    Capacity {
        row_bytes: 1 << 20,
        column_bytes: 1 << 12,
        crossed_row_bytes: 1 << 18,
        crossed_length: 1 << 15,
        // The widest common state, that of a `float32` product, then still has blocks of 4,096.
        line_bytes: 80 << 10,
        select_bytes: 1 << 19,
        sort_bytes: u64::MAX,
        sorts: true,
        shares_shifts: true,
        scan_block: 1 << 11,
        tables: Tables::Private,
        shared_results: 1,
        separate_results: 64,
        wide_atomics: true,
        computes_freely: false,
        launch_points: 1 << 13,
        bindings: usize::MAX,
        binding_bytes: u64::MAX,
        parameters: usize::MAX,
        packs_results: false,
        packs_any_tables: false,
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

    fn writable(&mut self) -> &mut [u8] {
        let Memory::Write(bytes) = self else { unreachable!("a stage stores only where it may write") };
        bytes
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
    /// The plan's buffers, and then its own.
    pub buffers: Vec<Buffer>,
    steps: Vec<Step>,
}

/// A stage, compiled.
struct Step {
    flag: Option<Flag>,
    /// Where the stage has column folds, the pass for its rows.
    rows: Option<Pass>,
    pass: Pass,
}

/// With no folds, no axis needs to be told from another.
fn plain(stage: &Stage) -> Cow<'_, Stage> {
    let mut stage = Cow::Borrowed(stage);
    if stage.folds.is_empty() && stage.count(AxisRole::Reduced) > 1 {
        stage.to_mut().axes.iter_mut().for_each(|axis| axis.role = AxisRole::Kept);
        stage.to_mut().arrange_axes();
    }
    stage
}

impl Program {
    pub fn new(plan: &Plan) -> Program {
        let mut program = Program { buffers: plan.buffers.clone(), steps: Vec::new() };
        plan.stages.iter().for_each(|stage| program.add(stage));
        program
    }

    fn add(&mut self, stage: &Stage) {
        let (flag, buffers) = (stage.flag, &mut self.buffers);
        if stage.column_folds().next().is_some() {
            let [rows, columns] = columns::rows_and_columns(stage, buffers);
            let rows = compile(&rows, choose(&rows), buffers).pass;
            // The rows' pass leaves each band in the cache.
            let columns = compile(&columns, Choice { prefetches: false, ..choose(&columns) }, buffers).pass;
            return self.steps.push(Step { flag, rows: Some(rows), pass: columns });
        }
        let stage = plain(stage);
        let (variants, mut best) = (unroll::variants(&stage), (&*stage, choose(&stage)));
        // Prices are rough, so a stage that is written out has to gain clearly.
        best.1.cycles *= 0.75;
        for (variant, choice) in variants.iter().map(|variant| (variant, choose(variant))) {
            if choice.cycles < best.1.cycles {
                best = (variant, choice);
            }
        }
        let Compiled { before, pass, after } = compile(best.0, best.1, buffers);
        before.iter().for_each(|stage| self.add(stage));
        self.steps.push(Step { flag, rows: None, pass });
        after.iter().for_each(|stage| self.add(stage));
    }

    /// Runs every stage, given memory for each of its buffers and the roots of `Graph::numbers`. It gives the number of
    /// flags that were raised, or stops after the first stage that finds a fault.
    pub fn run(&self, buffers: &mut [Memory<'_>], numbers: &[Scalar]) -> Result<u64, Failure> {
        let (mut raised, mut last) = (0, None);
        for Step { flag, rows, pass } in &self.steps {
            if flag.is_none_or(|flag| buffers[flag.buffer].bytes()[4 * flag.element as usize..][..4] != [0; 4]) {
                raised += u64::from(flag.is_some() && *flag != last);
                effect::deliver(pass, &share::run(pass, rows.as_ref(), buffers, numbers), buffers)?;
            }
            last = *flag;
        }
        Ok(raised)
    }
}
