//! For front ends in other languages, which run a user's function on stand-ins for its arrays and record what it does.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Program, Spec};
use crate::bind::{OPEN_MODULES, Options, Probe};
use crate::diagnostic::{Checked, mistake};
use crate::dtype::DType;
use crate::error::Result;
use crate::tree::{self, Definition, Function, Kind, Literal, MAX_NODES, Name, Node, Number, Origins, Tree, functions};

pub use crate::bind::{Changes, Outcome};

/// One piece of Python's syntax, whose operands are earlier steps.
#[derive(Clone, Debug)]
pub enum Step<'a> {
    /// A number.
    Number(Number),
    /// A type.
    DType(DType),
    /// A string.
    String(&'a str),
    /// `None`.
    None,
    /// `...`.
    Ellipsis,
    /// A tuple of its operands.
    Tuple,
    /// A list of its operands.
    List,
    /// `start:stop:step`.
    Slice,
    /// A module, by its dotted name.
    Module(&'a str),
    /// `operand.name`.
    Attribute(&'a str),
    /// The same, about to be called.
    Method(&'a str),
    /// The argument `name=operand`.
    Keyword(&'a str),
    /// A call of its first operand, with the others as arguments.
    Invoke,
    /// An operator, by the name of its function, such as `add`.
    Operator(&'a str),
    /// The same in place, as in `target += value`.
    Update(&'a str),
    /// `array[index]`.
    Subscript,
    /// `array[index] = value`.
    Store,
    /// A user's reduction of a tuple of arrays. Keywords may follow it.
    Reduce(&'a Formulas),
    /// Its running form.
    Scan(&'a Formulas),
}

impl Step<'_> {
    fn kind(self, operands: usize) -> Checked<Kind> {
        let function = |name| Function::named(name).ok_or_else(|| mistake!(Name, "there is no operator `{name}`"));
        let (kind, counts) = match self {
            Step::Number(number) => (Kind::Literal(Literal::Number(number)), 0..=0),
            Step::DType(dtype) => (Kind::Literal(Literal::DType(dtype)), 0..=0),
            Step::String(text) => (Kind::String(text.into()), 0..=0),
            Step::None => (Kind::Literal(Literal::None), 0..=0),
            Step::Ellipsis => (Kind::Literal(Literal::Ellipsis), 0..=0),
            Step::Tuple => (Kind::Tuple, 0..=usize::MAX),
            Step::List => (Kind::List, 0..=usize::MAX),
            Step::Slice => (Kind::Slice, 3..=3),
            Step::Module(name) => (Kind::Module(name.into()), 0..=0),
            Step::Attribute(name) => (Kind::Attribute(name.into()), 1..=1),
            Step::Method(name) => (Kind::Method(name.into()), 1..=1),
            Step::Keyword(name) => (Kind::Keyword(name.to_owned().into()), 1..=1),
            Step::Invoke => (Kind::Invoke, 1..=usize::MAX),
            Step::Operator(name) => (Kind::Call(function(name)?), 1..=2),
            Step::Update(name) => (Kind::Update(function(name)?), 2..=2),
            Step::Subscript => (Kind::Call(Function::Subscript), 2..=2),
            Step::Store => (Kind::Store, 3..=3),
            Step::Scan(formulas) => (Kind::Scan(formulas.0.clone()), 1..=usize::MAX),
            Step::Reduce(formulas) => (Kind::Reduce(formulas.0.clone()), 1..=usize::MAX),
        };
        if counts.contains(&operands) {
            Ok(kind)
        } else {
            Err(mistake!(Syntax, "this cannot have {operands} operands"))
        }
    }
}

/// A program that is written a step at a time. Each step is checked at once, and its [`Outcome`] says what it gave.
///
/// Steps are numbered from 0, and run in that order. Methods panic on a number that is no step's.
///
/// ```
/// use fusefold::Spec;
/// use fusefold::trace::{Changes, Outcome, Step, Trace};
///
/// let mut trace = Trace::new();
/// let x = trace.input("x", Some(&Spec::f32([3])), Changes::EachCall)?;
/// let (method, _) = trace.push(Step::Method("sum"), &[x])?;
/// let (total, outcome) = trace.push(Step::Invoke, &[method])?;
/// assert_eq!(outcome, Outcome::Scalar);
/// let program = trace.program([("total", total)]);
/// assert_eq!(program.bind("x", &[1.0f32, 2.0, 3.0]).eval()?.item::<f32>()?, 6.0);
/// # Ok::<(), fusefold::Error>(())
/// ```
pub struct Trace {
    nodes: Vec<Node>,
    inputs: Vec<Name>,
    /// None for a formula of a reducer, whose types are not known until it is used.
    probe: Option<Probe>,
    /// Each place that a step was written at, on a line of its own, and where in this text each step's is.
    listing: String,
    places: FxHashMap<String, Range<usize>>,
    spans: Vec<Range<usize>>,
    place: Range<usize>,
}

impl Default for Trace {
    fn default() -> Trace {
        Trace::new()
    }
}

impl Trace {
    /// One with no steps.
    pub fn new() -> Trace {
        Trace { probe: Some(Probe::new(Options::default())), ..Trace::formula() }
    }

    /// The same, for handles from [`Device::with_float32`](crate::Device::with_float32).
    pub fn float32() -> Trace {
        Trace { probe: Some(Probe::new(Options { float32: true, ..Options::default() })), ..Trace::formula() }
    }

    /// One of a reducer's [`Formulas`]. Nothing is checked until that is used, so every outcome is [`Outcome::Other`].
    pub fn formula() -> Trace {
        let (listing, places) = Default::default();
        Trace { nodes: Vec::new(), inputs: Vec::new(), probe: None, listing, places, spans: Vec::new(), place: 0..0 }
    }

    /// Says where the next steps were written, in one line. A mistake that shows only later points at that.
    pub fn locate(&mut self, place: &str) {
        if !self.places.contains_key(place) {
            self.places.insert(place.into(), self.listing.len()..self.listing.len() + place.len());
            self.listing.extend([place, "\n"]);
        }
        self.place = self.places[place].clone();
    }

    /// The step that is a new input: an array, or else a float.
    pub fn input(&mut self, name: &str, array: Option<&Spec>, value: Changes) -> Result<usize> {
        let array = array.and_then(Spec::array);
        array.map_or(Ok(()), |(_, layout)| layout.check())?;
        self.probe.iter_mut().for_each(|probe| probe.declare(array, value));
        self.inputs.push(Some(name.into()));
        Ok(self.add(Kind::Input(self.inputs.len() - 1), &[])?.0)
    }

    /// Adds a step, and gives its number. One that is a mistake is left out.
    pub fn push(&mut self, step: Step<'_>, operands: &[usize]) -> Result<(usize, Outcome)> {
        Ok(self.add(step.kind(operands.len())?, operands)?)
    }

    fn add(&mut self, kind: Kind, operands: &[usize]) -> Checked<(usize, Outcome)> {
        if self.nodes.len() >= MAX_NODES {
            return Err(tree::too_many_nodes().with_hint("work on whole arrays, or keep the outer loop in the caller"));
        }
        let node = Node { kind, args: operands.into() };
        let outcome = self.probe.as_mut().map_or(Ok(Outcome::Other), |probe| probe.push(node.clone()))?;
        self.nodes.push(node);
        self.spans.push(self.place.clone());
        Ok((self.nodes.len() - 1, outcome))
    }

    /// Whether no input that changes reaches the value that `step` has now.
    pub fn is_fixed(&self, step: usize) -> bool {
        self.probe.as_ref().is_some_and(|probe| !probe.varies(step))
    }

    /// If `step` [is fixed](Self::is_fixed), a program that computes it from the inputs that never change.
    pub fn fixed(&self, step: usize) -> Option<Program> {
        let kept: Vec<usize> = self.probe.as_ref().filter(|_| self.is_fixed(step))?.fixed_nodes().collect();
        let renumbered = |old: &usize| kept.partition_point(|other| other < old);
        let node = |&old: &usize| Node {
            args: self.nodes[old].args.iter().map(renumbered).collect(),
            ..self.nodes[old].clone()
        };
        let origins =
            Origins::Text(self.listing.as_str().into(), kept.iter().map(|&old| self.spans[old].clone()).collect());
        let outputs = vec![(None, renumbered(&step))];
        Some(Program::of(Tree::new(kept.iter().map(node).collect(), self.inputs.clone(), outputs, origins)))
    }

    /// The program so far, with these outputs, whose names must differ. It needs none if it updates its inputs.
    pub fn program<'a>(&self, outputs: impl IntoIterator<Item = (&'a str, usize)>) -> Program {
        Program::of(self.tree(outputs.into_iter().map(|(name, step)| (Some(name.into()), step)).collect()))
    }

    fn tree(&self, outputs: Vec<(Name, usize)>) -> Tree {
        let origins = Origins::Text(self.listing.as_str().into(), self.spans.clone());
        Tree::new(self.nodes.clone(), self.inputs.clone(), outputs, origins)
    }
}

/// What a [`Reducer`](crate::Reducer) is, as traces.
#[derive(Clone, Debug)]
pub struct Formulas(Arc<Definition>);

impl Formulas {
    /// From `identity`, `lift`, `merge` and `finish`: each a [`Trace::formula`], and the steps that are its results.
    pub fn new(formulas: [(&Trace, &[usize]); 4]) -> Result<Formulas> {
        let [identity, lift, merge, finish] =
            formulas.map(|(trace, results)| trace.tree(results.iter().map(|&step| (None, step)).collect()));
        let fields = identity.outputs.len();
        let counts = [
            ("`identity` takes", identity.inputs.len(), 0),
            ("`lift` gives", lift.outputs.len(), fields),
            ("`merge` takes", merge.inputs.len(), 2 * fields),
            ("`merge` gives", merge.outputs.len(), fields),
            ("`finish` takes", finish.inputs.len(), fields),
            ("`finish` gives", finish.outputs.len(), 1),
        ];
        match counts.into_iter().find(|(_, found, wanted)| found != wanted) {
            Some((what, found, wanted)) => {
                Err(mistake!(Type, "the reducer's {what} {found} values, not {wanted}").into())
            }
            None => Ok(Formulas(Arc::new(Definition { identity, lift, merge, finish, commutes: true }))),
        }
    }

    /// As [`Reducer::ordered`](crate::Reducer::ordered).
    pub fn ordered(self) -> Formulas {
        Formulas(self.0.ordered())
    }
}

/// A function of the language, under one of its names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// A plain name, which is found in each of [`MODULES`] and as a method, or one with a prefix, such as `math.log`,
    /// `ndarray.fill`, `ufunc.reduce` or `.T`.
    pub name: &'static str,
    /// The function's own name, which all its entries share.
    pub function: &'static str,
    /// What it does, if the table says.
    pub doc: String,
    /// Its parameters, in order. One called `rest` takes any further positional arguments.
    pub parameters: &'static [&'static str],
    /// How many of the first must be given.
    pub required: usize,
    /// How many of the first may be given by position.
    pub positional: usize,
}

/// The modules in which every plain name is found.
pub const MODULES: &[&str] = &OPEN_MODULES;

macro_rules! docs {
    ($($section:ident { $(
        $(#[doc = $doc:literal])* $variant:ident $name:ident $parameters:tt $($alias:literal)* => $rule:expr;
    )+ })+) => {
        fn doc(function: Function) -> &'static str {
            match function {
                $($(Function::$variant => concat!($($doc),*),)+)+
            }
        }
    };
}
functions!(docs);

/// Every name that a program can call.
pub fn entries() -> impl Iterator<Item = Entry> {
    Function::spellings().map(|(name, function)| {
        let tree::Parameters { names: parameters, required, positional } = function.parameters();
        Entry { name, function: function.name(), doc: doc(function).trim().into(), parameters, required, positional }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(trace: &mut Trace, name: &str, argument: usize) -> Result<(usize, Outcome)> {
        let numpy = trace.push(Step::Module("numpy"), &[])?.0;
        let function = trace.push(Step::Method(name), &[numpy])?.0;
        trace.push(Step::Invoke, &[function, argument])
    }

    #[test]
    fn an_array_is_fixed_until_an_input_is_written_to_a_view_of_it() {
        let trace = &mut Trace::new();
        let three = trace.push(Step::Number(3.into()), &[]).unwrap().0;
        let steps = call(trace, "arange", three).unwrap().0;
        let view = call(trace, "flip", steps).unwrap().0;
        let x = trace.input("x", Some(&Spec::i64([3])), Changes::EachCall).unwrap();
        trace.push(Step::Update("add"), &[view, three]).unwrap();
        assert_eq!(trace.fixed(steps).unwrap().call().eval().unwrap().to_vec::<i64>().unwrap(), [3, 4, 5]);

        trace.push(Step::Update("add"), &[view, x]).unwrap();
        assert!(trace.fixed(steps).is_none());
        let outputs = trace.program([("steps", steps)]).bind("x", &[10i64, 20, 30]).eval().unwrap();
        assert_eq!(outputs.to_vec::<i64>().unwrap(), [33, 24, 15]);
    }

    #[test]
    fn a_mistake_is_left_out_and_a_later_one_names_its_place() {
        let trace = &mut Trace::new();
        let x = trace.input("x", Some(&Spec::i32([2, 3])), Changes::EachCall).unwrap();
        assert!(call(trace, "no_such", x).is_err() && trace.push(Step::Store, &[x]).is_err());
        let shape = [2, 3].map(|extent| Outcome::Known(extent.into(), None));
        assert_eq!(trace.push(Step::Attribute("shape"), &[x]).unwrap().1, Outcome::Tuple(shape.into()));
        trace.locate("model.py:7");
        let inverse = call(trace, "invert", x).unwrap().0;
        let error = trace.program([("y", inverse)]).bind("x", &[1.0f32]).eval().unwrap_err();
        assert!(error.to_string().contains("model.py:7"), "{error}");
    }
}
