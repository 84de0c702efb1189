//! A program bound to types and shapes.
//!
//! An array is a scalar formula together with a shape. The formula's leaves read *sources* (inputs, the results of
//! reductions, copies) through strides, so a view only changes leaves, and broadcasting changes nothing: strides are
//! aligned to the last axis, as shapes are. It knows nothing of text or devices.

mod collective;
mod fault;
mod placement;
mod view;

use std::hash::{Hash, Hasher};

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::dtype::DType;
use crate::ir::{Formula, Ir, Node, Op, Scalar, Ty, Val};
use crate::reducer::{ExactSum, Reducer};

pub use self::collective::{Collective, Ranked};
pub use self::fault::Fault;
pub use self::placement::{Placement, Spread};
pub use self::view::{Coordinate, Shift};
pub use crate::layout::{Shape, Strides, row_major};

/// A place in [`Graph::sources`].
pub type SourceId = usize;

/// What an `Op::Input` of [`Graph::ir`] stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    /// An element; or if the placement has a spread, the base of a gather.
    Read(SourceId, Placement),
    /// A root of [`Graph::numbers`].
    Number(usize),
    /// A number that follows from sizes, and so is a parameter of kernels and no constant in them.
    Size(Scalar),
}

impl Leaf {
    pub fn read(&self) -> Option<(SourceId, &Placement)> {
        if let Leaf::Read(source, placement) = self { Some((*source, placement)) } else { None }
    }
}

/// A flat array that formulas read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// One of [`Graph::buffers`], as it was before the call.
    Input(usize),
    /// No memory: element `i` is `i`, wrapped to the integer type of the leaf that reads it.
    Index,
    /// The one result of a reduction, row-major over the axes that it keeps.
    Reduction(Reduction),
    /// The rest is as in a [`Reduction`].
    Collective { kind: Collective, args: Vec<Val>, shape: Shape, reduced: SmallVec<[bool; 8]> },
    /// `value` in new row-major memory.
    Copy { value: Val, shape: Shape, dtype: DType },
    /// The memory of `before` (an `Input`, `Copy` or `Write`) once `value` has been stored at `region`, as if `value`
    /// had been computed first. Readers of `before` still see the old elements. A source has at most one successor.
    Write { before: SourceId, value: Val, shape: Shape, region: Placement },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub reducer: Reducer,
    /// The reducer's arguments, each broadcast to `shape`.
    pub args: Vec<Val>,
    pub shape: Shape,
    /// For each axis of `shape`, whether it is reduced.
    pub reduced: SmallVec<[bool; 8]>,
}

/// Memory that the caller gives. Inputs that are views of one buffer share an entry, so that overlap is seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputBuffer {
    pub dtype: DType,
    /// How many bytes may be bound, from a 16-byte aligned start. On a GPU, a multiple of 4.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Output {
    pub name: String,
    pub dtype: DType,
    pub shape: Shape,
    pub value: OutputValue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OutputValue {
    /// A new row-major array. The value has type `Ty::of(dtype)`, and is rounded or wrapped as it is stored.
    New(Val),
    /// A new row-major array of complex numbers, from their real and imaginary parts.
    Interleaved(Val, Val),
    /// The caller's array with this number, which `Graph::writes` update.
    Updated(usize),
}

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub ir: Ir,
    pub leaves: IndexSet<Leaf, FxBuildHasher>,
    pub sources: IndexSet<Source, FxBuildHasher>,
    pub buffers: Vec<InputBuffer>,
    pub outputs: Vec<Output>,
    /// The last `Source::Write` of each input buffer that the program updates.
    pub writes: Vec<SourceId>,
    /// Run on the host at each call: from the caller's numbers (its leaves) and from sizes, the scalars that kernels
    /// take as parameters. So neither a new number nor a new size changes a kernel's source.
    pub numbers: Formula,
    /// What each `ArrayOp::Check` reports, by the operands that it was first made with.
    pub faults: IndexMap<(Val, Val), Fault, FxBuildHasher>,
    /// Whether results must have the same bits on every device and schedule, which forbids most rewrites.
    pub reproducible: bool,
}

/// Places matter, which the sets' own comparison ignores.
impl PartialEq for Graph {
    fn eq(&self, other: &Graph) -> bool {
        self.ir.nodes().eq(other.ir.nodes())
            && (self.leaves.as_slice(), self.sources.as_slice()) == (other.leaves.as_slice(), other.sources.as_slice())
            && (&self.buffers, &self.outputs, &self.writes) == (&other.buffers, &other.outputs, &other.writes)
            && self.faults.values().eq(other.faults.values())
            && (&self.numbers, self.reproducible) == (&other.numbers, other.reproducible)
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.leaves.as_slice(), self.sources.as_slice(), &self.outputs).hash(hasher);
    }
}

impl Graph {
    pub fn source(&mut self, source: Source) -> SourceId {
        self.sources.insert_full(source).0
    }

    pub fn leaf(&mut self, leaf: Leaf, ty: Ty) -> Val {
        let number = self.leaves.insert_full(leaf).0;
        self.ir.input(number, ty)
    }

    pub fn leaf_at(&self, node: &Node) -> Option<&Leaf> {
        if let Op::Input(leaf) = node.op { Some(&self.leaves[leaf as usize]) } else { None }
    }

    /// The reducer that repeats `op` over `count` elements like `value`.
    pub fn repeating(&self, op: Op, value: Val, count: u64) -> Reducer {
        let ty = self.ir.ty(value);
        let is_exact = self.reproducible && op == Op::Add && ty.is_float() && count <= ExactSum::LONGEST;
        if is_exact { Reducer::new(ExactSum(ty)) } else { Reducer::repeating(op, ty, count) }
    }
}
