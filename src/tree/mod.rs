//! The untyped program that both front ends build: a list of nodes in the order they are evaluated.
//!
//! Variables are already resolved to nodes. Two trees are equal when they mean the same, wherever they were written,
//! so a tree is part of a plan's key. It knows nothing of data or devices.

mod number;
pub(crate) mod table;

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::diagnostic::{Diagnostic, mistake};
use crate::dtype::DType;

pub use number::Number;
pub(crate) use table::functions;
pub use table::{Function, Parameters};

/// The most nodes of a program.
pub const MAX_NODES: usize = 100_000;

pub fn too_many_nodes() -> Diagnostic {
    mistake!(Limit, "a program has at most {MAX_NODES} operations and literals")
}

/// A place in [`Tree::nodes`].
pub type NodeId = usize;

/// The name of an input or output. The DSL's tensors, floats and results have none.
pub type Name = Option<Arc<str>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    Number(Number),
    DType(DType),
    None,
    Ellipsis,
    /// The string `'fro'`.
    Frobenius,
}

impl Literal {
    /// The value that `name` has where no input or variable shadows it.
    pub fn built_in(name: &str) -> Option<Literal> {
        Some(match name {
            "pi" => Literal::Number(std::f64::consts::PI.into()),
            "inf" => Literal::Number(f64::INFINITY.into()),
            "nan" => Literal::Number(f64::NAN.into()),
            "newaxis" => Literal::None,
            "float" => Literal::DType(DType::F64),
            "int" => Literal::DType(DType::I64),
            "bool_" => Literal::DType(DType::Bool),
            _ => Literal::DType(DType::ALL.into_iter().find(|dtype| dtype.name() == name)?),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A place in [`Tree::inputs`].
    Input(usize),
    Literal(Literal),
    Tuple,
    List,
    /// Start, stop and step.
    Slice,
    /// A call's argument `name=value`.
    Keyword(Cow<'static, str>),
    Call(Function),
    /// `target op= value`, which changes an array in place. Its value is the target's new one.
    Update(Function),
    /// `array[index] = value`. Its value is the array.
    Store,
    /// A call of a user's reducer.
    Reduce(Arc<Definition>),
    /// A misuse of the DSL, which cannot fail until it is evaluated.
    Invalid(&'static str),
}

/// A user's reducer. The inputs of `lift` are its arguments, of `merge` two states in a row, and of `finish` one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub identity: Tree,
    pub lift: Tree,
    pub merge: Tree,
    pub finish: Tree,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub kind: Kind,
    /// Earlier nodes.
    pub args: SmallVec<[NodeId; 3]>,
}

/// Where each node was written.
#[derive(Clone, Debug)]
pub enum Origins {
    Text(Arc<str>, Vec<Range<usize>>),
    Rust(Vec<&'static Location<'static>>),
}

#[derive(Clone, Debug)]
pub struct Tree {
    pub nodes: Vec<Node>,
    pub inputs: Vec<Name>,
    /// Each is read once every node has been evaluated, so a view shows later updates.
    pub outputs: Vec<(Name, NodeId)>,
    pub origins: Origins,
    hash: u64,
}

impl Tree {
    pub fn new(nodes: Vec<Node>, inputs: Vec<Name>, outputs: Vec<(Name, NodeId)>, origins: Origins) -> Tree {
        Tree { hash: FxBuildHasher.hash_one((&nodes, &outputs)), nodes, inputs, outputs, origins }
    }

    pub fn output_name(&self, output: usize) -> String {
        match &self.outputs[output].0 {
            Some(name) => name.to_string(),
            None if self.outputs.len() == 1 => "result".into(),
            None => format!("result{output}"),
        }
    }

    /// `diagnostic`, pointing at where `node` was written.
    pub fn locate(&self, node: NodeId, diagnostic: Diagnostic) -> Diagnostic {
        match &self.origins {
            Origins::Text(text, spans) => diagnostic.in_text(text, spans[node].clone()),
            Origins::Rust(callers) => diagnostic.at(callers[node]),
        }
    }
}

impl PartialEq for Tree {
    fn eq(&self, other: &Tree) -> bool {
        (self.hash, &self.nodes, &self.inputs, &self.outputs)
            == (other.hash, &other.nodes, &other.inputs, &other.outputs)
    }
}

impl Eq for Tree {}

impl Hash for Tree {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}
