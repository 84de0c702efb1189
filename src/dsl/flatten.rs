//! From linked expressions to a tree. A repeated call pays for this each time, so it allocates little.

use std::panic::Location;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Content, Expr, Link, Operand};
use crate::tree::{Kind, Literal, Name, Node, NodeId, Origins, Tree};

/// The tree with these outputs, and the value of each of its inputs that is not named.
pub(crate) fn flatten(outputs: &[Expr]) -> (Tree, Vec<Option<Operand>>) {
    Flattener::new(None).finish(outputs.iter().map(|expr| (None, expr)))
}

/// What makes two links the same node.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Link(*const Link),
    Tensor(usize),
    Named(&'a str),
}

pub(super) struct Flattener<'a> {
    nodes: Vec<Node>,
    callers: Vec<&'static Location<'static>>,
    inputs: Vec<Name>,
    operands: Vec<Option<Operand>>,
    seen: FxHashMap<Identity<'a>, NodeId>,
    /// For one of a reducer's formulas, the links that are its inputs. It can have no others.
    parameters: Option<&'a [Expr]>,
}

impl<'a> Flattener<'a> {
    pub fn new(parameters: Option<&'a [Expr]>) -> Self {
        // Room for a typical formula, in blocks small enough for the allocator's fast path.
        let (nodes, callers) = (Vec::with_capacity(12), Vec::with_capacity(24));
        let seen = FxHashMap::with_capacity_and_hasher(7, FxBuildHasher);
        let inputs = vec![None; parameters.map_or(0, <[Expr]>::len)];
        Flattener { nodes, callers, inputs, operands: Vec::new(), seen, parameters }
    }

    pub fn finish(mut self, outputs: impl Iterator<Item = (Name, &'a Expr)>) -> (Tree, Vec<Option<Operand>>) {
        let outputs = outputs.map(|(name, expr)| (name, self.add(expr))).collect();
        (Tree::new(self.nodes, self.inputs, outputs, Origins::Rust(self.callers)), self.operands)
    }

    /// Adds what `root` needs, operands first and from left to right.
    fn add(&mut self, root: &'a Expr) -> NodeId {
        let mut path: SmallVec<[(&Expr, usize); 16]> = SmallVec::new();
        let mut done: SmallVec<[NodeId; 16]> = SmallVec::new();
        path.push((root, 0));
        while let Some((expr, visited)) = path.pop() {
            let link = &*expr.0;
            let known = if visited == 0 { identity(expr).and_then(|identity| self.seen.get(&identity)) } else { None };
            if let Some(&node) = known {
                done.push(node);
            } else if let Some(arg) = link.args.get(visited) {
                path.push((expr, visited + 1));
                path.push((arg, 0));
            } else {
                let node = Node { kind: self.kind(expr), args: SmallVec::from_slice(&done[done.len() - visited..]) };
                done.truncate(done.len() - visited);
                if let Some(identity) = identity(expr) {
                    self.seen.insert(identity, self.nodes.len());
                }
                done.push(self.nodes.len());
                self.nodes.push(node);
                self.callers.push(link.caller);
            }
        }
        done[0]
    }

    fn kind(&mut self, expr: &Expr) -> Kind {
        const OPEN: Kind = Kind::Invalid("a reducer's formulas can use only their own arguments and numbers");
        let own = |parameters: &[Expr], at: usize| parameters.get(at).is_some_and(|own| Arc::ptr_eq(&own.0, &expr.0));
        let (name, operand) = match (&expr.0.content, self.parameters) {
            (Content::Node(Kind::Reduce(_) | Kind::Scan(_)), Some(_)) => {
                return Kind::Invalid("a reducer's formulas cannot reduce");
            }
            (Content::Node(kind), _) => return kind.clone(),
            (&Content::Parameter(at), Some(parameters)) if own(parameters, at) => return Kind::Input(at),
            (&Content::Operand(Operand::Number(number)), Some(_)) => return Kind::Literal(Literal::Number(number)),
            (Content::Parameter(_), _) | (_, Some(_)) => return OPEN,
            (Content::Named(name), None) => (Some(name.clone()), None),
            (Content::Operand(operand), None) => (None, Some(operand.clone())),
        };
        self.inputs.push(name);
        self.operands.push(operand);
        Kind::Input(self.inputs.len() - 1)
    }
}

/// None for a link that can be reached only once.
fn identity(expr: &Expr) -> Option<Identity<'_>> {
    match &expr.0.content {
        Content::Operand(Operand::Tensor(tensor)) => Some(Identity::Tensor(Arc::as_ptr(tensor).addr())),
        Content::Named(name) => Some(Identity::Named(name)),
        _ => (Arc::strong_count(&expr.0) > 1).then_some(Identity::Link(Arc::as_ptr(&expr.0))),
    }
}
