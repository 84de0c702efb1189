//! The nodes of each expression of the grammar. What a name stands for is left to `scopes` and to binding.

use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxHashSet;

use super::{Built, Refusal};
use crate::diagnostic::mistake;
use crate::tree::{
    Choice, Function, Kind, Literal, MAX_NODES, MODULES, Node, NodeId, Number, Procedure, VariableId, too_many_nodes,
};

pub type Span = Range<usize>;

/// `is not` and `not in` are the failures of other tests.
pub enum Comparison {
    Holds(Function),
    Fails(Function),
}

#[derive(Default)]
pub struct Builder<'a> {
    pub nodes: Vec<Node>,
    pub spans: Vec<Span>,
    /// Until scopes are resolved, a variable's number is its name's place here.
    pub names: IndexSet<&'a str>,
    pub procedures: Vec<Procedure>,
    /// The assignments that make no output: those of `for`, `def`, `import` and `del`.
    pub unlisted: FxHashSet<NodeId>,
    operations: usize,
}

impl<'a> Builder<'a> {
    pub fn push(&mut self, kind: Kind, args: impl IntoIterator<Item = NodeId>, span: Span) -> Built<NodeId> {
        self.operations += usize::from(kind.is_operation());
        if self.operations > MAX_NODES {
            return Err(Refusal(too_many_nodes(), span));
        }
        self.nodes.push(Node { kind, args: args.into_iter().collect() });
        self.spans.push(span);
        Ok(self.nodes.len() - 1)
    }

    pub fn call(&mut self, function: Function, args: impl IntoIterator<Item = NodeId>, span: Span) -> Built<NodeId> {
        self.push(Kind::Call(function), args, span)
    }

    pub fn literal(&mut self, literal: Literal, span: Span) -> Built<NodeId> {
        self.push(Kind::Literal(literal), [], span)
    }

    pub fn number(&mut self, number: impl Into<Number>, span: Span) -> Built<NodeId> {
        self.literal(Literal::Number(number.into()), span)
    }

    pub fn imaginary(&mut self, number: Number, span: Span) -> Built<NodeId> {
        let parts = [self.number(0.0, span.clone())?, self.number(number, span.clone())?];
        self.call(Function::Complex, parts, span)
    }

    /// Strings side by side are one.
    pub fn string(&mut self, parts: Vec<Option<&str>>, span: Span) -> Built<NodeId> {
        let unusable = Kind::Invalid("a string with escapes or fields can only be a docstring or a message");
        let text: Option<String> = parts.into_iter().collect();
        self.push(text.map_or(unusable, |text| Kind::String(text.into())), [], span)
    }

    pub fn name(&mut self, name: &'a str) -> VariableId {
        self.names.insert_full(name).0
    }

    pub fn variable(&mut self, name: &'a str, span: Span) -> Built<NodeId> {
        let variable = self.name(name);
        self.push(Kind::Variable(variable), [], span)
    }

    /// Makes `node` a [`Kind::Callee`], if it is a name that `is_callee` holds for.
    fn mark_callee(&mut self, node: NodeId, is_callee: impl FnOnce(&str) -> bool) {
        if let Kind::Variable(name) = self.nodes[node].kind
            && is_callee(self.names[name])
        {
            self.nodes[node].kind = Kind::Callee(name);
        }
    }

    pub fn attribute(&mut self, object: NodeId, name: &str, span: Span) -> Built<NodeId> {
        let is_of_ufunc = matches!(name, "reduce" | "accumulate" | "reduceat" | "outer" | "at");
        let is_ufunc = |object: &str| Function::named(object).is_some_and(|it| it.parameters().required == 2);
        self.mark_callee(object, |object| MODULES.iter().any(|it| it.0 == object) || is_of_ufunc && is_ufunc(object));
        self.push(Kind::Attribute(name.into()), [object], span)
    }

    pub fn invoke(&mut self, callee: NodeId, args: Vec<NodeId>, span: Span) -> Built<NodeId> {
        self.mark_callee(callee, |_| true);
        match &self.nodes[callee].kind {
            Kind::Attribute(name) => {
                self.spans[callee].start = self.spans[callee].end - name.len();
                self.nodes[callee].kind = Kind::Method(name.clone());
            }
            Kind::Callee(_) | Kind::Invoke | Kind::Define(_) | Kind::Choose(_) | Kind::Call(Function::Subscript) => {}
            _ => {
                let error = mistake!(Syntax, "only a function can be called").with_hint("a product needs `*`");
                return Err(Refusal(error, span));
            }
        }
        self.push(Kind::Invoke, [callee].into_iter().chain(args), span)
    }

    pub fn subscript(&mut self, array: NodeId, index: NodeId, span: Span) -> Built<NodeId> {
        self.mark_callee(array, |name| Function::named(name).is_some_and(Function::is_subscripted));
        self.call(Function::Subscript, [array, index], span)
    }

    pub fn slice(&mut self, bounds: [Option<NodeId>; 3], span: Span) -> Built<NodeId> {
        let none = self.literal(Literal::None, span.clone())?;
        self.push(Kind::Slice, bounds.map(|bound| bound.unwrap_or(none)), span)
    }

    /// `a < b < c` is `a < b and b < c`, with `b` evaluated once.
    pub fn compare(&mut self, first: NodeId, more: Vec<(Comparison, NodeId)>, span: Span) -> Built<NodeId> {
        let mut later = None;
        for (at, (comparison, right)) in more.iter().enumerate().rev() {
            let operands = [at.checked_sub(1).map_or(first, |before| more[before].1), *right];
            let test = match *comparison {
                Comparison::Holds(function) => self.call(function, operands, span.clone())?,
                Comparison::Fails(function) => {
                    let holds = self.call(function, operands, span.clone())?;
                    self.call(Function::Not, [holds], span.clone())?
                }
            };
            later = Some(match later {
                Some(later) => self.push(Kind::Choose(Choice::Chain), [test, later, test], span.clone())?,
                None => test,
            });
        }
        Ok(later.unwrap_or(first))
    }
}
