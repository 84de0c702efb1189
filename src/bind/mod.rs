//! Binds a tree to the types and layouts of its inputs, and gives a graph.
//!
//! It runs the program as NumPy would, node by node, but on formulas instead of data. Every rule of typing and shape
//! lives here, for both front ends. It knows nothing of text or devices.

mod creation;
mod custom;
mod elementwise;
mod formulas;
mod memory;
mod norms;
mod numbers;
mod promotion;
mod reductions;
mod rules;
mod signature;
mod statistics;
mod value;
mod views;

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use crate::diagnostic::{Checked, Diagnostic, mistake};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Graph, Output, OutputValue, Source, SourceId};
use crate::ir::{Ir, Ty, Val};
use crate::layout::tuple;
use crate::tree::{Kind, Literal, MAX_NODES, Node, NodeId, Origins, Tree, too_many_nodes};
use memory::Object;
use value::{Args, Array, Value, Weak};

pub use signature::{Input, Options, Signature, View};

/// The most scalar operations that views and reductions may take in all. Each works through its whole operand, so
/// without this a long program would take quadratic time.
const MAX_WORK: usize = 1_000_000;

pub fn bind(tree: &Tree, signature: &Signature) -> Result<Graph> {
    let mut binder = Binder::new(tree, signature);
    match binder.run().and_then(|()| binder.finish()) {
        Ok(()) => Ok(binder.graph),
        Err(diagnostic) if binder.refused_float64 => Err(Error::Unsupported(diagnostic.to_string())),
        Err(diagnostic) => Err(diagnostic.into()),
    }
}

struct Binder<'a> {
    tree: &'a Tree,
    signature: &'a Signature,
    graph: Graph,
    /// The value of each node so far.
    values: Vec<Value>,
    /// The input buffers, in order, and then every array that the program computes.
    objects: Vec<Object>,
    /// The copies that some array has taken as its own memory, to write to.
    claimed: FxHashSet<SourceId>,
    /// The formulas of numbers, which the host computes.
    host: Ir,
    /// Those of them that kernels take.
    parameters: IndexSet<Val>,
    uses_float64: bool,
    refused_float64: bool,
    work: usize,
}

impl<'a> Binder<'a> {
    fn new(tree: &'a Tree, signature: &'a Signature) -> Self {
        let (buffers, reproducible) = (signature.buffers.clone(), signature.options.reproducible);
        let mut graph = Graph { buffers, reproducible, ..Graph::default() };
        let input = |at: usize| Object::stored(signature.buffers[at].dtype, graph.source(Source::Input(at)));
        Binder {
            tree,
            signature,
            objects: (0..signature.buffers.len()).map(input).collect(),
            graph,
            values: Vec::with_capacity(tree.nodes.len()),
            claimed: FxHashSet::default(),
            host: Ir::default(),
            parameters: IndexSet::default(),
            uses_float64: false,
            refused_float64: false,
            work: 0,
        }
    }

    fn run(&mut self) -> Checked<()> {
        if self.tree.nodes.len() > MAX_NODES {
            return Err(too_many_nodes());
        }
        for (at, node) in self.tree.nodes.iter().enumerate() {
            let value = self.located(at, |binder| binder.evaluate(node))?;
            self.values.push(value);
        }
        Ok(())
    }

    /// Runs one step, and blames `node` for what goes wrong in it.
    fn located<T>(&mut self, node: NodeId, step: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let checked = step(self).and_then(|value| {
            if self.uses_float64 && self.signature.options.lacks_float64 {
                let hint = "cast with `float32(...)` or `dtype=float32`, or use the float32 setting (`--float32`)";
                return Err(self.refuse_float64("this is computed in float64").with_hint(hint));
            }
            if self.work > MAX_WORK {
                return Err(mistake!(Limit, "the program's views and reductions span over {MAX_WORK} operations"));
            }
            Ok(value)
        });
        checked.map_err(|diagnostic| self.tree.locate(node, diagnostic))
    }

    fn refuse_float64(&mut self, what: &str) -> Diagnostic {
        self.refused_float64 = true;
        mistake!(Type, "{what}, which the device lacks")
    }

    fn evaluate(&mut self, node: &Node) -> Checked<Value> {
        let mut args: Vec<Value> = node.args.iter().map(|&arg| self.values[arg].clone()).collect();
        match &node.kind {
            &Kind::Input(input) => self.input(input),
            &Kind::Literal(literal) => Ok(self.literal(literal)),
            Kind::Tuple | Kind::List => Value::sequence(args, node.kind == Kind::List),
            Kind::Slice => self.slice(&args),
            Kind::Keyword(_) => Ok(args.remove(0)),
            &Kind::Call(function) => {
                let args = Args::new(function.symbol(), function.parameters(), self.keywords(node).zip(args))?;
                self.apply(function, &args)
            }
            Kind::Reduce(definition) => {
                let args = Args::new("reduce", custom::PARAMETERS, self.keywords(node).zip(args))?;
                self.custom(definition, &args)
            }
            &Kind::Update(function) => self.update(function, &args[0], &args[1]),
            Kind::Store => self.store(&args[0], &args[1], &args[2]),
            Kind::Invalid(why) => Err(mistake!(Syntax, "{why}")),
        }
    }

    /// The keyword of each of a call's arguments.
    fn keywords(&self, call: &Node) -> impl Iterator<Item = Option<&str>> {
        call.args
            .iter()
            .map(|&arg| if let Kind::Keyword(name) = &self.tree.nodes[arg].kind { Some(&**name) } else { None })
    }

    fn literal(&mut self, literal: Literal) -> Value {
        match literal {
            Literal::Number(number) => Value::Weak(self.number(number, true)),
            other => Value::Literal(other),
        }
    }

    fn input(&mut self, input: usize) -> Checked<Value> {
        let name = self.tree.inputs[input].as_deref();
        Ok(match self.signature.inputs[input] {
            Input::Array(ref view) if view.dtype == DType::F64 && self.signature.options.lacks_float64 => {
                let error = self.refuse_float64("this input is float64");
                return Err(error.with_hint("convert the data to float32 first, or use the `cpu` device"));
            }
            Input::Array(ref view) => Value::Array(Array::of(view)),
            Input::Float => Value::Weak(Weak::Host { val: self.host.input(input, Ty::F64), literal: false }),
            Input::Int(value) => Value::Weak(Weak::Int { value, literal: false }),
            Input::Bool(value) => Value::Weak(self.number(value.into(), false)),
            Input::Unbound => match name.and_then(Literal::built_in) {
                Some(literal) => self.literal(literal),
                None => return Err(self.unbound(name.unwrap_or_default())),
            },
        })
    }

    fn unbound(&self, name: &str) -> Diagnostic {
        let error = mistake!(Name, "no value was given for `{name}`");
        match (name, &self.tree.origins) {
            ("e", _) => error.with_hint("Euler's number is `np.e`"),
            ("true" | "false" | "none", _) => error.with_hint("Python writes `True`, `False` and `None`"),
            (_, Origins::Text(text, _)) => {
                let words = text.split(|next: char| !next.is_alphanumeric() && next != '_');
                error.suggesting(name, words.chain(["pi", "inf", "nan"]).chain(DType::ALL.map(DType::name)))
            }
            _ => error,
        }
    }

    fn finish(&mut self) -> Checked<()> {
        let mut terms = Vec::new();
        for (at, &(_, node)) in self.tree.outputs.iter().enumerate() {
            let value = self.values[node].clone();
            let term = self.located(node, |binder| match value {
                Value::Tuple(_) => {
                    let hint = "for several outputs, assign each to a name: `lo = min(x); hi = max(x)`";
                    Err(mistake!(Type, "an output cannot be a tuple").with_hint(hint))
                }
                _ => binder.term(&value),
            })?;
            let value = self.updated_input(&value).map_or(OutputValue::New(term.val), OutputValue::Updated);
            let (name, shape) = (self.tree.output_name(at), term.shape.clone());
            self.graph.outputs.push(Output { name, dtype: term.dtype, shape, value });
            terms.push(term);
        }
        for (at, &(output, ref view)) in self.signature.destinations.iter().enumerate() {
            let Some(term) = terms.get(output) else {
                return Err(mistake!(Shape, "there is no output {output}, as the program has {}", terms.len()));
            };
            if (term.dtype, &term.shape) != (view.dtype, &view.layout.shape) {
                let name = self.tree.output_name(output);
                let has = format!("{} with shape {}", term.dtype, tuple(&term.shape));
                let wanted = format!("{} with shape {}", view.dtype, tuple(&view.layout.shape));
                return Err(mistake!(Shape, "the output `{name}` is {has}, but its destination is {wanted}"));
            }
            self.write(&Array::of(view), term.val)?;
            self.graph.outputs[output].value = OutputValue::Updated(self.signature.inputs.len() + at);
        }
        for buffer in 0..self.signature.buffers.len() {
            let last = self.flush(buffer);
            self.graph.writes.extend((self.graph.sources[last] != Source::Input(buffer)).then_some(last));
        }
        self.graph.numbers = self.host.extract(&self.parameters.iter().copied().collect::<Vec<_>>());
        Ok(())
    }

    /// The input that `value` is, if the program has written to its buffer.
    fn updated_input(&self, value: &Value) -> Option<usize> {
        let Value::Array(array) = value else { return None };
        let is_it = |input: &Input| matches!(input, Input::Array(view) if array.is(&Array::of(view)));
        self.objects[array.object].is_updated().then(|| self.signature.inputs.iter().position(is_it))?
    }
}
