//! Binds a tree to the types and layouts of its inputs, and gives a graph.
//!
//! It runs the program as NumPy would, node by node, but on formulas instead of data. Every rule of typing and shape
//! lives here, for both front ends. It knows nothing of text or devices.

mod args;
mod bounds;
mod calls;
mod complex;
mod contraction;
mod control;
mod creation;
mod custom;
mod elementwise;
mod faults;
mod formulas;
mod frames;
mod grids;
mod hints;
mod indexing;
mod joins;
mod keyed;
mod lists;
mod memory;
mod names;
mod norms;
mod numbers;
mod numerics;
mod outputs;
mod probe;
mod products;
mod promotion;
mod python;
mod questions;
mod ranks;
mod reductions;
mod rules;
mod scans;
mod selection;
mod sequence;
mod shapes;
mod signature;
mod space;
mod statistics;
mod types;
mod ufuncs;
mod value;
mod views;
mod windows;
mod wrapped;

use std::collections::BTreeSet;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Graph, Source, SourceId};
use crate::ir::{Ir, Scalar, Ty, Val};
use crate::tree::{Literal, MAX_NODES, NodeId, Tree, too_many_nodes};
use control::Turn;
use frames::Frames;
use memory::Object;
use questions::Asking;
use selection::Mask;
use value::{Passing, Value, Weak};

#[cfg(test)]
pub use complex::{ComplexProduct, ComplexRecurrence};
pub use probe::{Changes, OPEN_MODULES, Outcome, Probe};
pub use questions::Question;
pub use signature::{Input, Options, Signature, View};

/// The most names, literals and operations that a program may evaluate, with its loops and calls written out.
const MAX_STEPS: usize = 4_000_000;
/// The most scalar operations of a graph.
const MAX_OPERATIONS: usize = 4_000_000;
/// The most that views may look through in all, as each takes time for those of the formula that it views.
const MAX_VIEWED: usize = 64_000_000;

pub enum Bound {
    Program(Graph),
    /// It needs one more of [`Signature::answers`] first.
    Question(Question),
}

/// The graph of a call that cannot wait for its data.
pub fn bind(tree: &Tree, signature: &Signature) -> Result<Graph> {
    match bind_or_ask(tree, signature)? {
        Bound::Program(graph) => Ok(graph),
        Bound::Question(question) => Err(question.refusal.into()),
    }
}

pub fn bind_or_ask(tree: &Tree, signature: &Signature) -> Result<Bound> {
    let mut binder = Binder::new(tree, signature);
    match binder.run().and_then(|()| binder.finish()).and_then(|()| binder.narrow_sorts()) {
        Ok(()) => Ok(Bound::Program(binder.graph)),
        Err(diagnostic) if binder.refused_float64 => Err(Error::Unsupported(diagnostic.to_string())),
        Err(diagnostic) => Ok(Bound::Question(Question::of(binder, tree, signature, diagnostic)?)),
    }
}

/// Where the branches of a choice that the data decides begin. Both are evaluated, so neither may change what is older.
#[derive(Clone, Copy)]
struct Fence {
    objects: usize,
    steps: usize,
}

struct Binder<'a> {
    tree: &'a Tree,
    signature: &'a Signature,
    graph: Graph,
    /// The last value of each node, and the turn in which it was evaluated.
    values: Vec<Value>,
    evaluated: Vec<Turn>,
    /// The turn that is running, and the last that has started.
    turn: Turn,
    turns: Turn,
    frames: Frames,
    fence: Option<Fence>,
    /// Within such a branch, whether it is the one that is taken.
    branch: Option<Val>,
    /// The node that a mistake or a fault would now be blamed on.
    blamed: NodeId,
    /// The `return` that ended the program.
    ending: Option<NodeId>,
    /// The input buffers, in order, and then every array that the program computes.
    objects: Vec<Object>,
    updated_inputs: BTreeSet<usize>,
    /// For each copy that some array has taken as its own memory, the last copy of it that one has.
    claimed: FxHashMap<SourceId, SourceId>,
    /// The formulas of numbers, which the host computes.
    host: Ir,
    /// Those of them that kernels take.
    parameters: IndexSet<Val>,
    /// The value of each scalar formula that has been looked at, if no data decides it.
    constants: FxHashMap<Val, Option<Scalar>>,
    /// For the results of `argmax` and its kin: how many places each is among; and of a selection, its place in the whole.
    positions_among: FxHashMap<SourceId, u64>,
    found: FxHashMap<Val, (Mask, Val)>,
    asking: Asking,
    /// How many questions have been put to the data, and the one that has no answer yet.
    asked: usize,
    question: Option<Val>,
    /// Whether a copy that stands in for a view has been read after its array changed.
    read_stale: bool,
    /// The sort that each source is the whole of.
    sorts: FxHashMap<SourceId, ranks::Sort>,
    uses_float64: bool,
    refused_float64: bool,
    steps: usize,
    viewed: usize,
    /// For each shifted view of a formula, how many such views it is made of, itself included.
    shifted_copies: FxHashMap<Val, usize>,
}

impl<'a> Binder<'a> {
    fn new(tree: &'a Tree, signature: &'a Signature) -> Self {
        let buffers = signature.buffers.iter().map(|buffer| buffer.of_reals()).collect();
        let mut graph = Graph { buffers, reproducible: signature.options.reproducible, ..Graph::default() };
        let input = |at: usize| Object::stored(signature.buffers[at].dtype.part(), graph.source(Source::Input(at)));
        Binder {
            tree,
            signature,
            objects: (0..signature.buffers.len()).map(input).collect(),
            graph,
            values: vec![Value::NONE; tree.nodes.len()],
            evaluated: vec![0; tree.nodes.len()],
            turn: 1,
            turns: 1,
            frames: Frames::new(tree),
            fence: None,
            branch: None,
            blamed: 0,
            ending: None,
            updated_inputs: BTreeSet::new(),
            claimed: FxHashMap::default(),
            host: Ir::default(),
            parameters: IndexSet::default(),
            constants: FxHashMap::default(),
            positions_among: FxHashMap::default(),
            found: FxHashMap::default(),
            asking: Asking::Stop,
            asked: 0,
            question: None,
            read_stale: false,
            sorts: FxHashMap::default(),
            uses_float64: false,
            refused_float64: false,
            steps: 0,
            viewed: 0,
            shifted_copies: FxHashMap::default(),
        }
    }

    fn run(&mut self) -> Checked<()> {
        match &self.tree.script {
            Some(script) => self.run_from(script.body),
            None if self.tree.nodes.len() > MAX_NODES => Err(too_many_nodes()),
            None => (0..self.tree.nodes.len()).try_for_each(|node| self.run_from(node)),
        }
    }

    /// Counts some steps toward the limit.
    fn spend(&mut self, steps: usize) -> Checked<()> {
        self.steps += steps;
        let Some((limit, what)) = self.limit_passed() else { return Ok(()) };
        let error = mistake!(Limit, "with its loops and calls written out, the program has over {limit} {what}");
        Err(error.with_hint("work on whole arrays, or keep the outer loop in the caller"))
    }

    fn limit_passed(&self) -> Option<(usize, &'static str)> {
        let counts = [
            (self.steps, MAX_STEPS, "steps"),
            (self.graph.ir.len(), MAX_OPERATIONS, "scalar operations"),
            (self.viewed, MAX_VIEWED, "scalar operations under its views"),
        ];
        counts.into_iter().find(|(count, limit, _)| count > limit).map(|(_, limit, what)| (limit, what))
    }

    /// Runs one step, and blames `node` for what goes wrong in it.
    fn located<T>(&mut self, node: NodeId, step: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.blamed = node;
        let checked = step(self).and_then(|value| {
            if std::mem::take(&mut self.read_stale) {
                let error =
                    mistake!(Type, "this reads a view whose index depends on the data, after its array changed");
                return Err(error.with_hint("take a `.copy()` before the update, or index again after it"));
            }
            if self.uses_float64 && self.signature.options.lacks_float64 {
                let hint = "cast with `float32(...)` or `dtype=float32`, or use the float32 setting (`--float32`)";
                return Err(self.refuse_float64("this is computed in float64").with_hint(hint));
            }
            self.spend(0).map(|()| value)
        });
        checked.map_err(|diagnostic| self.tree.locate(node, diagnostic))
    }

    fn refuse_float64(&mut self, what: &str) -> Diagnostic {
        self.refused_float64 = true;
        mistake!(Type, "{what}, which the device lacks")
    }

    fn literal(&mut self, literal: Literal) -> Value {
        match literal {
            Literal::Number(number) => self.constant(number),
            other => Value::Literal(other),
        }
    }

    fn input(&mut self, input: usize) -> Checked<Value> {
        let name = self.tree.inputs[input].as_deref().unwrap_or_default();
        Ok(match self.signature.inputs[input] {
            Input::Array(ref view) if view.dtype.part() == DType::F64 && self.signature.options.lacks_float64 => {
                let error = self.refuse_float64("this input is float64");
                return Err(error.with_hint("convert the data to float32 first, or use the `cpu` device"));
            }
            Input::Array(ref view) => Value::of(view, Some(input)),
            Input::Float => {
                Value::Weak(Weak::Host { val: self.host.input(input, Ty::F64), passing: Passing::Parameter })
            }
            Input::Int(value) => Value::size(value),
            Input::Bool(value) => Value::Weak(self.number(value.into(), Passing::Parameter)),
            Input::Unbound => self.built_in(name).ok_or_else(|| hints::unbound(name, &self.tree.origins))?,
        })
    }
}
