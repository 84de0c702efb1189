//! What the planner produces: stages, each one pass over one iteration space, and the buffers between them.

use crate::dtype::DType;
use crate::graph::Strides;
use crate::ir::{Ir, Val};
use crate::reducer::Reducer;

/// A place in [`Plan::buffers`].
pub type BufferId = usize;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The graph's input buffers, in order, and then those that the call allocates.
    pub buffers: Vec<Buffer>,
    /// In the order they run. No stage has an empty space.
    pub stages: Vec<Stage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub role: Role,
    /// A nonzero multiple of 16, except for an input.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// This one of `Graph::buffers`.
    Input(usize),
    /// The row-major elements of this one of `Graph::outputs`.
    Output(usize),
    /// Scratch for this call, with anything in it at first.
    Temporary,
    /// Zeros before the call, which leaves zeros again. Only kernels use it.
    Counters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub extent: u64,
    pub reduced: bool,
}

/// An element for each point of a stage's space: number `offset + point . strides` of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: BufferId,
    pub dtype: DType,
    pub offset: i64,
    pub strides: Strides,
}

/// What an `Op::Input` of [`Stage::ir`] stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    /// An element, as `Ty::of` its type.
    Load(Access),
    /// `offset + point . strides`, wrapped to the leaf's integer type.
    Index { offset: i64, strides: Strides },
    /// A root of `Graph::numbers`.
    Number(usize),
    /// Result number `field` of one of [`Stage::folds`], at the point's kept coordinates.
    Result { fold: usize, field: usize },
}

/// A reduction over the stage's reduced axes.
#[derive(Clone, Debug)]
pub struct Fold {
    pub reducer: Reducer,
    pub args: Vec<Val>,
    /// From 0. The arguments use only results of earlier phases.
    pub phase: usize,
}

#[derive(Clone, Debug)]
pub struct Store {
    /// Of type `Ty::of(to.dtype)`, and rounded or wrapped as it is stored.
    pub value: Val,
    pub to: Access,
    /// Whether it is stored at every point. If not, it is stored once for each kept point, and neither it nor `to`
    /// changes along a reduced axis.
    pub everywhere: bool,
}

/// A reduction over the stage's *kept* axes, from the same read.
#[derive(Clone, Debug)]
pub struct CrossFold {
    pub reducer: Reducer,
    pub args: Vec<Val>,
    /// Where its one result goes. It does not change along a kept axis.
    pub to: Access,
}

/// One pass. A stage reads a buffer that it writes only at the very element that the same point writes, and every
/// read sees the old value: at a point, all loads come before all stores.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    /// Sorted by the strides of the largest operand, outermost first, and merged where possible. No extent is under 2,
    /// so a space of one point has no axes. Kept and reduced axes come in any order.
    pub axes: Vec<Axis>,
    pub ir: Ir,
    /// Only those that the folds and stores reach are meaningful.
    pub operands: Vec<Operand>,
    /// Empty exactly when no axis is reduced.
    pub folds: Vec<Fold>,
    pub stores: Vec<Store>,
    pub cross_folds: Vec<CrossFold>,
    /// Whether each row is visited again once results are known: there is a phase after the first, or a value stored
    /// everywhere uses a result. The planner does this only for rows within `Capacity`.
    pub resident: bool,
    /// For `explain`: what was fused or rewritten here, and why the stage could not join an earlier one.
    pub notes: Vec<String>,
}

/// What one stage may hold on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The most bytes of a row that stay on chip, where the row is contiguous.
    pub row_bytes: u64,
    /// The same, where a kept axis is the contiguous one.
    pub column_bytes: u64,
    /// The most bindings for a stage's loads and stores together.
    pub bindings: usize,
    /// The most bytes of one binding.
    pub binding_bytes: u64,
    /// The most 4-byte words of offsets, strides and numbers.
    pub parameters: usize,
    /// Whether a stage may have [`CrossFold`]s.
    pub cross_folds: bool,
    /// Whether small results may share a buffer. That saves bindings, but threads cannot then each take a slice of it.
    pub packs_results: bool,
}

impl Capacity {
    /// The most bytes of `dtype` in one binding, which kernels index with 32 bits.
    pub fn reach(&self, dtype: DType) -> u64 {
        self.binding_bytes.min((dtype.size() as u64) << 31)
    }
}
