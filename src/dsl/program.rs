//! A program with named inputs, from either front end.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::flatten::Flattener;
use super::spec::Described;
use super::{Expr, Operand, Spec, flatten};
use crate::bind::{self, Input, Options, Signature, View};
use crate::diagnostic::mistake;
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Graph, InputBuffer};
use crate::ir::{Scalar, Ty};
use crate::syntax;
use crate::tree::{Kind, Number, Origins, Tree};

/// An array that a program takes.
type Named = (String, DType);

/// A program with no data and no device: parsed from text, or made from expressions. It is cheap to clone.
///
/// It displays as text that parses to the same program. A tensor that an expression held is shown as an input (`t0`,
/// `t1` and so on), and a [`Reducer`](crate::Reducer), which has no text, as `reduce`.
///
/// ```
/// use fusefold::Program;
///
/// let program: Program = "_d = y - p; mse = mean(_d ** 2); worst = max(abs(_d))".parse()?;
/// assert_eq!(program.inputs(), ["p", "y"]);
/// assert_eq!(program.outputs(), ["mse", "worst"]);
/// # Ok::<(), fusefold::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    pub(crate) tree: Arc<Tree>,
    /// For each of the tree's inputs, its value if an expression held one.
    pub(crate) operands: Vec<Option<Operand>>,
}

impl Program {
    /// The program of a tree whose inputs all have names.
    pub(super) fn of(tree: Tree) -> Program {
        Program { operands: vec![None; tree.inputs.len()], tree: Arc::new(tree) }
    }

    /// A program with several outputs, computed in this order.
    pub fn with_outputs<'a>(outputs: impl IntoIterator<Item = (&'a str, Expr)>) -> Program {
        let mut named: Vec<(&str, Expr)> = Vec::new();
        for (name, expr) in outputs {
            let valid = syntax::is_name(name) && !name.starts_with('_') && named.iter().all(|other| other.0 != name);
            let why = "outputs need different names, which Python allows for variables and which do not start with `_`";
            named.push((name, if valid { expr } else { Expr::node(Kind::Invalid(why), []) }));
        }
        let (tree, operands) =
            Flattener::new(None).finish(named.iter().map(|(name, expr)| (Some((*name).into()), expr)));
        Program { tree: Arc::new(tree), operands }
    }

    /// The names that can be given values, sorted. One with a built-in meaning, such as `pi`, need not be.
    pub fn inputs(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.tree.inputs.iter().flatten().map(|name| &**name).collect();
        names.sort_unstable();
        names
    }

    /// The names of the outputs, in order.
    pub fn outputs(&self) -> Vec<String> {
        (0..self.tree.outputs.len()).map(|output| self.tree.output_name(output)).collect()
    }

    /// The graph for inputs that each have a buffer of their own, the values of its numbers, and each buffer's name
    /// and type.
    pub(crate) fn graph(
        &self,
        specs: impl IntoIterator<Item = (impl AsRef<str>, Spec)>,
        options: Options,
    ) -> Result<(Graph, Vec<Scalar>, Vec<Named>)> {
        let specs: Vec<_> = specs.into_iter().collect();
        let (mut signature, mut names) = (Signature { options, ..Signature::default() }, Vec::new());
        let mut numbers = vec![0.0; self.operands.len()];
        for (at, (name, operand)) in self.tree.inputs.iter().zip(&self.operands).enumerate() {
            let name = name.as_deref().unwrap_or_default();
            let spec = match operand {
                Some(Operand::Number(number)) => Some(&Described::Number(*number)),
                Some(Operand::Tensor(_)) => {
                    let error = mistake!(Name, "a program that holds a tensor cannot be described without a device");
                    return Err(error.with_hint("build it from `Expr::input`").into());
                }
                None => specs.iter().rev().find(|spec| spec.0.as_ref() == name).map(|spec| &spec.1.0),
            };
            signature.inputs.push(match spec {
                None => Input::Unbound,
                Some(&Described::Number(number)) => {
                    numbers[at] = number.to_f64();
                    number.into()
                }
                Some(&Described::Array(dtype, ref layout)) => {
                    layout.check()?;
                    let bytes = layout.span().map_or(0, |span| span.end as u64) * dtype.size() as u64;
                    signature.buffers.push(InputBuffer { dtype, bytes: bytes.next_multiple_of(16) });
                    names.push((name.to_owned(), dtype));
                    Input::Array(View { buffer: names.len() - 1, dtype, layout: layout.clone() })
                }
            });
        }
        let graph = bind::bind(&self.tree, &signature)?;
        let numbers = graph.numbers.evaluate(|input| Scalar::float(Ty::F64, numbers[input]));
        Ok((graph, numbers, names))
    }
}

impl FromStr for Program {
    type Err = Error;

    fn from_str(text: &str) -> Result<Program> {
        Ok(Program::of(syntax::parse(text)?))
    }
}

/// The program whose one output, `result`, is this expression.
impl From<Expr> for Program {
    fn from(expr: Expr) -> Program {
        let (tree, operands) = flatten(&[expr]);
        Program { tree: Arc::new(tree), operands }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |input: usize| -> Option<Number> {
            if let Some(Operand::Number(number)) = self.operands[input] { Some(number) } else { None }
        };
        match &self.tree.origins {
            Origins::Text(text, _) if self.tree.script.is_some() => {
                // A line continuation at the end goes with its line break. The first line's indent has a meaning.
                let text = text.trim_end_matches(|last: char| last.is_whitespace() || last == '\\');
                f.write_str(text.trim_start_matches('\u{feff}'))
            }
            _ => f.write_str(&syntax::print(&self.tree, number)),
        }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Program").field(&self.to_string()).finish()
    }
}
