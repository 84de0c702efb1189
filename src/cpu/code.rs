//! Bytecode, and a stage compiled to it.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::block::Block;
use super::effect::Effect;
use super::kernel::{Kernel, Reg};
use super::keyed::Table;
use super::levels::Level;
use super::rows::RowKernel;
use crate::plan::{Access, Axis, Per, Reach, Shelving};

pub type Code = Vec<Instruction>;

/// A `slot` names one of the blocks of the current tile.
pub enum Instruction {
    Kernel {
        out: Reg,
        kernel: Kernel,
        args: SmallVec<[Reg; 4]>,
    },
    Constant {
        out: Reg,
        bits: u64,
    },
    Number {
        out: Reg,
        number: usize,
    },
    /// `offset + corner . strides`, in every lane.
    Corner {
        out: Reg,
        offset: i64,
        strides: Vec<i64>,
        slot: usize,
    },
    /// `row * strides[0] + column * strides[1]`.
    Ramp {
        out: Reg,
        block: Block,
        strides: [i64; 2],
    },
    Load {
        out: Reg,
        site: Box<Site>,
        slot: usize,
    },
    /// Strided loads that are likely to lie side by side, in that order.
    Abreast(Vec<Loading>),
    /// Loads the elements that lie `displacement` past those of the site.
    Gather {
        out: Reg,
        site: Box<Site>,
        slot: usize,
        displacement: Reg,
    },
    /// Repeats each lane of `from` along one row of the block.
    Spread {
        out: Reg,
        from: Reg,
    },
    /// Copies the lanes of `from` that start `distance` lanes in.
    Shift {
        out: Reg,
        from: Reg,
        distance: usize,
    },
    /// Sets `outs` to the results of this one of [`Pass::lines`].
    Along {
        line: u32,
        args: SmallVec<[Reg; 4]>,
        outs: SmallVec<[Reg; 4]>,
    },
    /// Takes those lanes of `block` that lie inside the space.
    Effect {
        effect: Effect,
        args: SmallVec<[Reg; 4]>,
        block: Block,
        slot: usize,
    },
    Store {
        from: Reg,
        site: Box<Site>,
        slot: usize,
    },
    /// A kernel whose result is only stored. It writes to memory itself where the block is dense, and else to `spare`.
    Emit {
        spare: Reg,
        kernel: Kernel,
        args: SmallVec<[Reg; 4]>,
        site: Box<Site>,
        slot: usize,
    },
    /// Reduces each row of the block in slot 0.
    Fold {
        out: Reg,
        kernel: RowKernel,
        args: SmallVec<[Reg; 4]>,
    },
    Swap(Reg, Reg),
}

pub struct Loading {
    pub out: Reg,
    pub site: Site,
    pub slot: usize,
}

/// Elements in memory, and how they lie in lanes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub access: Access,
    pub block: Block,
    /// How many bytes further on lie the elements to fetch into the cache meanwhile, if any.
    pub ahead: isize,
}

/// The kind of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    /// The bytes of one lane.
    pub size: usize,
    pub lanes: Lanes,
}

/// Which lanes of a block a register has. A value has the last of those of its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lanes {
    /// A few, as all are equal.
    Uniform,
    /// One for each row, as those of a row are equal.
    OfRows,
    /// Those of a block of one row, and some that follow it.
    WithHalo,
    All,
}

impl Class {
    pub fn whole(size: usize) -> Class {
        Class { size, lanes: Lanes::All }
    }

    pub fn is_uniform(self) -> bool {
        self.lanes == Lanes::Uniform
    }
}

/// A compiled stage.
pub struct Pass {
    pub axes: Vec<Axis>,
    pub block: Block,
    /// The most points that are not shared among threads.
    pub piece: f64,
    pub registers: Vec<Class>,
    /// Computes what is the same for every block.
    pub setup: Code,
    pub phases: Vec<Phase>,
    /// In a resident stage, the code run before the last visit to a row, and for each block of that visit.
    pub revisit: Option<(Code, Code)>,
    /// Runs on a block of results, and stores once for each kept point.
    pub epilogue: Code,
    pub stores: Vec<(Access, Per)>,
    /// The most blocks in a tile.
    pub slots: usize,
    /// The most times that the space is halved on the way to a piece.
    pub most_cuts: u32,
    pub lines: FxHashMap<u32, Line>,
    pub tables: Vec<Table>,
    pub lists: Vec<(Shelving, Access)>,
}

/// Merges two settled states into a third, each a register for every stored field. It may run inside other code.
pub struct Merger {
    pub first: Vec<Reg>,
    pub second: Vec<Reg>,
    pub merged: Vec<Reg>,
    pub identity: Vec<u64>,
    pub code: Code,
}

/// An operation along the blocks of an axis.
pub enum Line {
    /// With spare registers for a state, once for each time that a block is halved.
    Scan {
        merger: Merger,
        reach: Reach,
        levels: Vec<Vec<Reg>>,
    },
    /// A scan that has a loop for its levels, with spare registers for the way up and the way down.
    Plain {
        level: Level,
        reach: Reach,
        block: usize,
        identity: u64,
        spare: [Reg; 2],
    },
    Rank {
        block: usize,
        spare: [Reg; 2],
    },
    Place {
        block: usize,
        count: usize,
    },
}

/// The folds that share one visit to a row. Each lane has a state of its own.
pub struct Phase {
    /// Computes what does not change along the row.
    pub before: Code,
    pub sweep: Sweep,
    pub fields: Vec<Field>,
    /// Merges every field's `other` into its `settled`.
    pub merge: Code,
    /// From the settled fields to the results.
    pub finish: Code,
    /// The results that later visits use, and where each goes once repeated along the reduced lanes.
    pub spread: Vec<(Reg, Reg)>,
}

/// How a row becomes a settled state in every lane.
pub enum Sweep {
    /// The row is one tile.
    Whole(Code),
    /// Each block is reduced to its results at once, so there is a state for each result and no more.
    Rows {
        /// With `settle`, it is empty where a row is one block.
        start: Code,
        /// Runs on a block, and leaves one element for each result.
        reduce: Code,
        /// Runs on the results, and folds those elements.
        fold: Code,
        settle: Code,
        /// Where a block has one row: for each fold, an element that no later one can better, and the register where
        /// `reduce` would leave it. It is empty unless that ends all the work on the row.
        deciding: Vec<(Reg, u32)>,
    },
    Tiles {
        start: Code,
        /// Entry `k` folds `2^k` blocks that lie inside the space.
        inner: Vec<Code>,
        /// Folds one block that reaches past the end of a reduced axis.
        edge: Code,
        settle: Code,
    },
}

impl Sweep {
    pub fn deciding(&self) -> &[(Reg, u32)] {
        if let Sweep::Rows { deciding, .. } = self { deciding } else { &[] }
    }
}

/// A field of a settled state that is not a constant.
#[derive(Clone, Copy)]
pub struct Field {
    pub settled: Reg,
    pub other: Reg,
    pub spare: Reg,
    pub identity: u64,
}
