//! A kernel as statements over scalar formulas: all that a dialect has to print.
//!
//! Statements hold the control flow and the memory traffic. Everything else is a pure [`Val`], which the printer
//! computes once, in the outermost block where all its leaves exist, before the first statement that needs it.

use crate::dtype::DType;
use crate::ir::{Ir, Ty, Val};

/// A place in [`Kernel::names`], and the number of the `Op::Input` that reads it.
pub type Name = usize;

#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// The entry point: `prod`, `reduce` and so on. Unique in a module.
    pub entry: String,
    /// Sentences for the header comment.
    pub summary: Vec<String>,
    pub local_size: u32,
    /// How many consecutive groups form a cluster; 1 for none.
    pub cluster: u32,
    /// How many groups should fit a multiprocessor, as a hint to the register allocator; 0 for no hint.
    pub occupancy: u32,
    /// Whether it begins by waiting for the kernel before it, and so may be launched early. Needs `Limits::early_launch`.
    pub waits: bool,
    pub bindings: Vec<Binding>,
    /// The scalar parameters, in one block with C's layout. None is a `Bool`.
    pub parameters: Vec<Name>,
    /// The bindings that are of a whole buffer, each with the place in `parameters` of the byte where its range starts.
    pub starts: Vec<(usize, usize)>,
    pub shared: Vec<SharedArray>,
    pub ir: Ir,
    /// Names 0 and 1 are [`Kernel::LANE`] and [`Kernel::GROUP`].
    pub names: Vec<Declared>,
    pub body: Vec<Stmt>,
}

impl Kernel {
    /// The thread's `U32` number in its group. Lanes that differ only below `Limits::subgroup` share a subgroup.
    pub const LANE: Name = 0;
    /// The group's `U32` number in its one-dimensional launch.
    pub const GROUP: Name = 1;

    /// The byte offset of each parameter, and the size of the block: a nonzero multiple of 16.
    pub fn parameter_layout(&self) -> (Vec<usize>, usize) {
        let mut end = 0usize;
        let place = |&name: &Name| {
            let bytes = self.names[name].ty.bytes();
            end = end.next_multiple_of(bytes) + bytes;
            end - bytes
        };
        (self.parameters.iter().map(place).collect(), end.max(1).next_multiple_of(16))
    }
}

#[derive(Clone, Debug)]
pub struct Declared {
    /// A word of ours for the reader. The printer makes it unique and keeps it clear of keywords.
    pub hint: String,
    pub ty: Ty,
}

/// A range of a buffer, 16-byte aligned, seen as an array of words. Its size is a multiple of its widest access.
#[derive(Clone, Debug)]
pub struct Binding {
    pub hint: String,
    pub dtype: DType,
    pub writable: bool,
    /// Whether groups of one launch pass data through it, so that no cache may hide their writes.
    pub coherent: bool,
}

impl Binding {
    /// What is loaded and stored: the element itself, or a `U32` that packs elements of under 4 bytes.
    pub fn word(&self) -> Ty {
        if self.dtype.size() < 4 { Ty::U32 } else { Ty::of(self.dtype) }
    }
}

#[derive(Clone, Debug)]
pub struct SharedArray {
    pub hint: String,
    /// Any type, `Bool` too.
    pub ty: Ty,
    pub len: u32,
}

/// Every index and loop bound is a `U32`, and in range. Barriers and shuffles are only in uniform control flow.
#[derive(Clone, Debug)]
pub enum Stmt {
    Comment(String),
    /// Gives a value a name.
    Let(Name, Val),
    /// Declares a variable. Formulas never use its name, only those that `Read` makes.
    Var(Name, Val),
    /// `name` is what `var` holds now. Nothing made from it is used after the next `Assign` to `var`, so the printer
    /// can write the variable itself.
    Read {
        name: Name,
        var: Name,
    },
    /// Computes every value, then assigns them all.
    Assign(Vec<(Name, Val)>),
    /// Loads vector number `index`, where a vector is 1, 2 or 4 words and at most 16 bytes.
    Load {
        words: Vec<Name>,
        binding: usize,
        index: Val,
    },
    /// Asks for word number `index` to be brought into the device's cache. Needs `Limits::prefetches`.
    Prefetch {
        binding: usize,
        index: Val,
    },
    /// Stores vector number `index`.
    Store {
        binding: usize,
        index: Val,
        words: Vec<Val>,
    },
    /// Stores the low bits of a `U32` as element number `index`, of 1 or 2 bytes. Other threads may be storing the
    /// rest of its word.
    StorePart {
        binding: usize,
        index: Val,
        bits: Val,
    },
    /// `value`, of any type, as the lane `LANE ^ mask` has it. The mask is under `Limits::subgroup`.
    Shuffle {
        name: Name,
        value: Val,
        mask: Val,
    },
    SharedStore {
        array: usize,
        index: Val,
        value: Val,
    },
    /// With `peer`, from the group of that rank in the cluster.
    SharedLoad {
        name: Name,
        array: usize,
        index: Val,
        peer: Option<Val>,
    },
    /// Waits for the group, and orders its shared memory and its coherent bindings.
    Barrier,
    /// Waits for the cluster, and orders its shared memory.
    ClusterBarrier,
    /// Orders this thread's accesses to coherent bindings, for the whole device. Needs `Limits::ordered_groups`.
    Fence,
    /// Applies `op` with `value` to the `U32` number `index`, as one step, and may name what that was before. It orders
    /// nothing else.
    Atomic {
        old: Option<Name>,
        op: Atomic,
        memory: Memory,
        index: Val,
        value: Val,
    },
    /// `for (counter = start; counter < end; counter += step)`. A `rolled` loop should not be unrolled.
    For {
        counter: Name,
        start: Val,
        end: Val,
        step: Val,
        rolled: bool,
        body: Vec<Stmt>,
    },
    If {
        condition: Val,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Atomic {
    Add,
    /// Adds a `U64` to the word and the next, in a binding. The index is even. Needs `Limits::wide_atomics`.
    WideAdd,
    Max,
    Or,
    Xor,
    /// Stores the value if the word is zero. It may fail to, as WGSL's exchange may.
    Claim,
    /// Changes nothing. It gives zero or a value that the word of a binding has had, for less than the others cost.
    Peek,
}

/// An array of words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Binding(usize),
    Shared(usize),
}
