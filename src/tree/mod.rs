//! The untyped program that both front ends build: a list of nodes, each after its operands.
//!
//! Expressions from Rust are evaluated in that order. A text has a [`Script`] too, whose statements decide what runs.
//! Two trees are equal when they mean the same, wherever they were written, so a tree is part of a plan's key. It knows
//! nothing of data or devices.

mod number;
mod script;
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
pub use script::{Procedure, ProcedureId, Script, Variable, VariableId, returned};
pub(crate) use table::functions;
pub use table::{Function, Parameters};

/// The most operations and literals of a program, as it is written.
pub const MAX_NODES: usize = 100_000;

pub fn too_many_nodes() -> Diagnostic {
    mistake!(Limit, "a program has at most {MAX_NODES} operations and literals")
}

pub fn no_output() -> Diagnostic {
    let hint = "end with an expression or a `return`, or assign to a name that does not start with `_`";
    mistake!(Syntax, "the program has no output").with_hint(hint)
}

/// The modules that need no import: each one's name in a program, and its own.
pub const MODULES: [(&str, &str); 5] =
    [("np", "numpy"), ("numpy", "numpy"), ("scipy", "scipy"), ("math", "math"), ("builtins", "builtins")];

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
}

/// How a choice between two values was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Choice {
    /// `a if condition else b`.
    Conditional,
    And,
    Or,
    /// `a < b < c`.
    Chain,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// A place in [`Tree::inputs`].
    Input(usize),
    Literal(Literal),
    String(Arc<str>),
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
    /// Its running form.
    Scan(Arc<Definition>),
    /// A mistake to evaluate: a misuse of the DSL, or a `raise`.
    Invalid(&'static str),
    /// Its operands in turn. It has the last one's value.
    Block,

    /// A module, by its dotted name.
    Module(Arc<str>),
    Attribute(Arc<str>),
    /// An attribute that is about to be called.
    Method(Arc<str>),
    /// A call of its first operand.
    Invoke,
    /// `*items`, in a call, a tuple or a list.
    Starred,
    /// A condition, and its values for true and for false. Where the condition is known, only one is evaluated.
    Choose(Choice),

    // Only a text has the rest.
    Variable(VariableId),
    /// A name that stands for a function or a module. Data in its variable does not hide the built-in one.
    Callee(VariableId),
    Assign(VariableId),
    /// An expression as a statement.
    Discard,
    /// One that is the last to run. It returns its value.
    Result,
    /// Conditions, each followed by its body, and last the body for none.
    If,
    /// The items, a [`Kind::Item`], and the body.
    For,
    /// The item that a `for` has come to.
    Item,
    /// The condition and the body.
    While,
    Break,
    Continue,
    Return,
    /// The function, with its operands as its defaults.
    Define(ProcedureId),
    /// Runs a function on the program's inputs, as the rest of the program.
    Start,
    /// `from module import *`.
    ImportAll(Arc<str>),
}

impl Kind {
    /// Whether it counts toward [`MAX_NODES`]. Names and the joints of statements do not.
    pub fn is_operation(&self) -> bool {
        use Kind::*;
        !matches!(self, Variable(_) | Callee(_) | Assign(_) | Method(_) | Module(_) | Block | Discard | Result)
    }
}

/// A user's reducer. The inputs of `lift` are its arguments, of `merge` two states in a row, and of `finish` one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub identity: Tree,
    pub lift: Tree,
    pub merge: Tree,
    pub finish: Tree,
    /// Whether `merge` may take its two states in either order.
    pub commutes: bool,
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
    /// Each is read once the program has run, so a view shows later updates. A script's are only those that its text
    /// leads one to expect, as running it decides what it returns.
    pub outputs: Vec<(Name, NodeId)>,
    pub origins: Origins,
    pub script: Option<Box<Script>>,
    hash: u64,
}

impl Tree {
    pub fn new(nodes: Vec<Node>, inputs: Vec<Name>, outputs: Vec<(Name, NodeId)>, origins: Origins) -> Tree {
        Tree { hash: FxBuildHasher.hash_one((&nodes, &outputs)), nodes, inputs, outputs, origins, script: None }
    }

    pub fn with_script(self, script: Script) -> Tree {
        Tree { hash: FxBuildHasher.hash_one((self.hash, &script)), script: Some(Box::new(script)), ..self }
    }

    pub fn output_name(&self, output: usize) -> String {
        match &self.outputs[output].0 {
            Some(name) => name.to_string(),
            None if self.outputs.len() == 1 => "result".into(),
            None => format!("result_{output}"),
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
        (self.hash, &self.nodes, &self.inputs, &self.outputs, &self.script)
            == (other.hash, &other.nodes, &other.inputs, &other.outputs, &other.script)
    }
}

impl Eq for Tree {}

impl Hash for Tree {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.hash);
    }
}
