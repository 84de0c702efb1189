//! Binds a tree while it is still being written, so that a tracer learns the value of each node at once.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::memory::Object;
use super::questions::Asking;
use super::sequence::Form;
use super::value::{Nature, Value, Weak};
use super::{Binder, Input, Options, Signature, View};
use crate::diagnostic::Checked;
use crate::dtype::DType;
use crate::graph::{InputBuffer, Source};
use crate::ir::Ty;
use crate::layout::Layout;
use crate::tree::{Kind, Literal, Node, NodeId, Number, Origins, Tree};

pub use super::names::OPEN_MODULES;

/// What a size is taken for that only the data knows. The first broadcasts against any other. Where that is too small for
/// a function, the second is not, and it divides into most numbers of parts.
const GUESSES: [u32; 2] = [1, 840];

/// What a step of a [`Trace`](crate::trace::Trace) gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// An array, which `+=` changes in place.
    Array,
    /// One of NumPy's scalars, whose value is not known yet.
    Scalar,
    /// A Python number whose value is not known yet.
    Weak,
    /// A number that is the same in every call, and its type unless it is Python's own.
    Known(Number, Option<DType>),
    /// A type.
    DType(DType),
    /// A string.
    String(String),
    /// `None`.
    None,
    /// A tuple.
    Tuple(Vec<Outcome>),
    /// A list, or anything else that can be iterated over.
    List(Vec<Outcome>),
    /// Anything else. It can still be the operand of a later step.
    Other,
}

impl Outcome {
    /// The same, without the values of its numbers.
    fn unknown(self) -> Outcome {
        match self {
            Outcome::Known(_, None) => Outcome::Weak,
            Outcome::Known(_, Some(_)) => Outcome::Scalar,
            Outcome::Tuple(items) => Outcome::Tuple(items.into_iter().map(Outcome::unknown).collect()),
            Outcome::List(items) => Outcome::List(items.into_iter().map(Outcome::unknown).collect()),
            other => other,
        }
    }

    /// What this and the outcome under another guess have in common. A length that follows the guess is not known.
    fn shared(self, other: Outcome) -> Outcome {
        match (&self, other) {
            (Outcome::Tuple(own), Outcome::Tuple(other)) | (Outcome::List(own), Outcome::List(other))
                if own.len() != other.len() =>
            {
                Outcome::Other
            }
            _ => self,
        }
    }
}

/// When the value of an input of a [`Trace`](crate::trace::Trace) changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changes {
    /// It may differ in each call.
    EachCall,
    /// It is a constant, too large to be written out.
    Never,
}

pub struct Probe {
    tree: Tree,
    signature: Signature,
    /// Between nodes it borrows nothing, as the tree and the signature grow then.
    binder: Option<Binder<'static>>,
    inputs: Vec<Changes>,
    /// For each node, whether an input that changes had reached it when it was evaluated.
    varying_nodes: Vec<bool>,
    /// The objects that have been written with what such an input reaches.
    varying_objects: FxHashSet<usize>,
    /// The nodes that rest on a guess at a size that only the data knows. Their sizes are kept from the tracer, and
    /// their mistakes are left to the call.
    guessed_nodes: FxHashSet<NodeId>,
    /// From the first such node on, the same probe with the second guess.
    second: Option<Box<Probe>>,
}

fn empty_tree() -> Tree {
    Tree::new(Vec::new(), Vec::new(), Vec::new(), Origins::Rust(Vec::new()))
}

static NOTHING: LazyLock<(Tree, Signature)> = LazyLock::new(|| (empty_tree(), Signature::default()));

impl Binder<'_> {
    fn moved_to<'a>(self, tree: &'a Tree, signature: &'a Signature) -> Binder<'a> {
        Binder { tree, signature, ..self }
    }

    fn outcome(&self, value: &Value) -> Outcome {
        let items = || value.items().iter().map(|item| self.outcome(item)).collect();
        let number = |dtype: DType, float: f64| if dtype == DType::Bool { (float != 0.0).into() } else { float.into() };
        match (value, self.type_of(value).map(|ty| ty.dtype), self.known(value)) {
            (&Value::Weak(Weak::Int { value, .. }), ..) => Outcome::Known(Number::Int(value), None),
            (Value::Weak(_), Ok(dtype), Some(known)) => Outcome::Known(number(dtype, known), None),
            (Value::Array(array), Ok(dtype), Some(known)) => match array.nature {
                Nature::Scalar(Some(exact)) if !exact.ty.is_float() && exact.ty != Ty::Bool => {
                    Outcome::Known(Number::Int(exact.to_int()), Some(dtype))
                }
                _ => Outcome::Known(number(dtype, known), Some(dtype)),
            },
            (&Value::Literal(Literal::DType(dtype)), ..) => Outcome::DType(dtype),
            (Value::String(text), ..) => Outcome::String(text.to_string()),
            _ if value.is_none() => Outcome::None,
            _ if value.form() == Some(Form::Tuple) => Outcome::Tuple(items()),
            _ if value.listing().is_some() => Outcome::List(items()),
            _ => match value.nature() {
                Some(Nature::Array) => Outcome::Array,
                Some(Nature::Scalar(_)) => Outcome::Scalar,
                _ if self.type_of(value).is_ok_and(|ty| ty.weak) => Outcome::Weak,
                _ => Outcome::Other,
            },
        }
    }

    /// The objects that the value of `node` refers to, each with the number of times that it has been written.
    fn versions(&self, node: NodeId) -> Checked<Vec<(usize, usize)>> {
        let mut found = Vec::new();
        self.values[node].walk(&mut |value| {
            for part in value.whole().reals() {
                if let Value::Array(array) = part {
                    found.push((array.object, self.objects[array.object].version));
                }
            }
        })?;
        Ok(found)
    }
}

impl Probe {
    pub fn new(options: Options) -> Probe {
        Probe::guessing(options, GUESSES[0])
    }

    fn guessing(options: Options, size: u32) -> Probe {
        Probe {
            tree: empty_tree(),
            signature: Signature { options, ..Signature::default() },
            binder: Some(Binder { asking: Asking::Guess(size), ..Binder::new(&NOTHING.0, &NOTHING.1) }),
            inputs: Vec::new(),
            varying_nodes: Vec::new(),
            varying_objects: FxHashSet::default(),
            guessed_nodes: FxHashSet::default(),
            second: None,
        }
    }

    /// Declares the next input: an array of this type and layout, or else a float.
    pub fn declare(&mut self, array: Option<(DType, &Layout)>, value: Changes) {
        let input = array.zip(self.binder.as_mut()).map(|((dtype, layout), binder)| {
            let source = binder.graph.source(Source::Input(binder.graph.buffers.len()));
            let bytes = layout.size() * dtype.size() as u64;
            binder.graph.buffers.push(InputBuffer { dtype, bytes }.of_reals());
            binder.objects.push(Object::stored(dtype.part(), source));
            Input::Array(View { buffer: binder.objects.len() - 1, dtype, layout: layout.clone() })
        });
        self.signature.inputs.push(input.unwrap_or(Input::Float));
        self.tree.inputs.push(None);
        self.inputs.push(value);
    }

    /// Evaluates the next node. One that fails is left out, and the probe can go on.
    pub fn push(&mut self, node: Node) -> Checked<Outcome> {
        let at = self.tree.nodes.len();
        let first = self.bind(node)?;
        if !self.guessed_nodes.contains(&at) {
            return Ok(first.expect("only a node that rests on a guess is left unbound"));
        }
        let outcomes = first.into_iter().chain(self.second_guess());
        Ok(outcomes.reduce(Outcome::shared).map_or(Outcome::Array, Outcome::unknown))
    }

    /// The outcome of the last node under the second guess, if it has one.
    fn second_guess(&mut self) -> Option<Outcome> {
        let second = self.second.get_or_insert_with(|| Probe::guessing(self.signature.options, GUESSES[1]).into());
        for (input, &changes) in self.signature.inputs.iter().zip(&self.inputs).skip(second.inputs.len()) {
            let array = if let Input::Array(view) = input { Some((view.dtype, &view.layout)) } else { None };
            second.declare(array, changes);
        }
        let mut later = self.tree.nodes[second.tree.nodes.len()..].iter();
        later.try_fold(None, |_, node| second.bind(node.clone())).ok()?
    }

    /// The outcome of the next node, or none if it fails where it rests on a guess.
    fn bind(&mut self, node: Node) -> Checked<Option<Outcome>> {
        let at = self.tree.nodes.len();
        // A method's receiver is an operand of its call.
        let receivers = node.args.iter().map(|&arg| &self.tree.nodes[arg]);
        let receivers = receivers.filter(|arg| matches!(arg.kind, Kind::Method(_))).map(|method| method.args[0]);
        let operands: Vec<NodeId> = receivers.chain(node.args.iter().copied()).collect();
        let varies = matches!(node.kind, Kind::Input(input) if self.inputs[input] == Changes::EachCall)
            || operands.iter().any(|&operand| self.varies(operand));
        self.tree.nodes.push(node);
        if let Origins::Rust(callers) = &mut self.tree.origins {
            callers.resize(at + 1, std::panic::Location::caller());
        }

        let binder = self.binder.take().expect("a probe is not used after a panic");
        let mut binder = binder.moved_to(&self.tree, &self.signature);
        binder.values.push(Value::NONE);
        binder.evaluated.push(0);
        let before: Vec<_> = operands.iter().flat_map(|&operand| binder.versions(operand)).flatten().collect();
        let asked = binder.asked;
        let outcome = binder.run_from(at).and_then(|()| binder.versions(at));
        let mut outcome = outcome.map(|_| Some(binder.outcome(&binder.values[at])));
        let is_guessed = binder.asked > asked || operands.iter().any(|operand| self.guessed_nodes.contains(operand));
        let (varies, is_unbound) = (varies || is_guessed, is_guessed && outcome.is_err());
        if is_guessed {
            self.guessed_nodes.insert(at);
            outcome = Ok(outcome.ok().flatten());
        }
        let written =
            before.into_iter().filter(|&(object, version)| is_unbound || binder.objects[object].version != version);
        self.varying_objects.extend(written.filter(|_| varies).map(|(object, _)| object));
        self.varying_nodes.push(varies);

        let count = at + usize::from(outcome.is_ok());
        binder.values.truncate(count);
        binder.evaluated.truncate(count);
        self.binder = Some(binder.moved_to(&NOTHING.0, &NOTHING.1));
        self.tree.nodes.truncate(count);
        self.varying_nodes.truncate(count);
        outcome
    }

    /// Whether an input that changes reaches the value that `node` has now.
    pub fn varies(&self, node: NodeId) -> bool {
        let objects = self.binder.iter().flat_map(|binder| binder.versions(node)).flatten();
        self.varying_nodes[node] || objects.into_iter().any(|(object, _)| self.varying_objects.contains(&object))
    }

    /// The nodes that no such input had reached when they were evaluated. They have no other operands.
    pub fn fixed_nodes(&self) -> impl Iterator<Item = NodeId> {
        (0..self.varying_nodes.len()).filter(|&node| !self.varying_nodes[node])
    }
}
