//! Scalar formulas: an interned arena of typed operations, operands before users.
//!
//! The user's formula, every reducer and a kernel's index arithmetic are all written in it. Interning removes common
//! subexpressions, and constants fold as nodes are made. It knows nothing of arrays, devices or text.

#[cfg(test)]
pub mod accuracy;
mod array;
mod bounds;
mod eval;
mod foresee;
pub mod library;
mod op;
mod rounding;
#[cfg(test)]
pub mod samples;
mod scalar;
mod simplify;
mod sortable;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use array::ArrayOp;
pub use eval::eval;
pub use library::table::Math;
pub use op::Op;
pub use rounding::Format;
pub use scalar::{Scalar, Ty};

/// A node of one arena. An operand is always less than its users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(u32);

impl Val {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub ty: Ty,
    operands: [Val; 3],
}

impl Node {
    pub fn args(&self) -> &[Val] {
        &self.operands[..self.op.arity()]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ir {
    nodes: IndexSet<Node, FxBuildHasher>,
    /// Whether a driver's compiler is the next to see it.
    pub is_for_kernel: bool,
}

macro_rules! shorthands {
    ($($name:ident($($arg:ident),+) => $op:ident;)+) => {
        $(pub fn $name(&mut self, $($arg: Val),+) -> Val {
            self.apply(Op::$op, &[$($arg),+])
        })+
    };
}

impl Ir {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every node, in the order of their values.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter()
    }

    pub fn node(&self, value: Val) -> Node {
        self.nodes[value.index()]
    }

    pub fn ty(&self, value: Val) -> Ty {
        self.node(value).ty
    }

    pub fn as_constant(&self, value: Val) -> Option<Scalar> {
        match self.node(value) {
            Node { op: Op::Const(bits), ty, .. } => Some(Scalar { ty, bits }),
            _ => None,
        }
    }

    /// The node for `op` on `args`, of type `ty`, or an equal simpler one.
    pub fn make(&mut self, op: Op, ty: Ty, args: &[Val]) -> Val {
        debug_assert_eq!(args.len(), op.arity(), "{op:?}");
        debug_assert!(
            matches!(op, Op::Array(_))
                || args
                    .iter()
                    .skip(usize::from(op == Op::Select))
                    .all(|&arg| self.ty(arg) == self.ty(args[args.len() - 1])),
            "{op:?} on mixed types"
        );
        debug_assert!(
            args.last().is_none_or(|&last| op.takes(self.ty(last))),
            "{op:?} on a type that it does not take"
        );
        let mut operands = [Val(0); 3];
        operands[..args.len()].copy_from_slice(args);
        // Constants go last, where the simplifier and the reader look for them.
        let rank = |value| (self.as_constant(value).is_some(), value);
        if op.commutes() && rank(operands[0]) > rank(operands[1]) {
            operands.swap(0, 1);
        }
        let node = Node { op, ty, operands };
        self.simplify(node).unwrap_or_else(|| Val(self.nodes.insert_full(node).0 as u32))
    }

    /// [`Ir::make`] for every operation whose type follows from its operands.
    pub fn apply(&mut self, op: Op, args: &[Val]) -> Val {
        let ty = match op {
            Op::IsNan | Op::IsFinite | Op::Eq | Op::Ne | Op::Lt | Op::Le => Ty::Bool,
            Op::Unpack(dtype, _) => Ty::of(dtype),
            Op::PackHalves(_) => Ty::U32,
            _ => self.ty(args[args.len() - 1]),
        };
        self.make(op, ty, args)
    }

    pub fn constant(&mut self, value: Scalar) -> Val {
        self.make(Op::Const(value.bits), value.ty, &[])
    }

    pub fn input(&mut self, number: usize, ty: Ty) -> Val {
        self.make(Op::Input(number as u32), ty, &[])
    }

    pub fn bool(&mut self, value: bool) -> Val {
        self.constant(Scalar::bool(value))
    }

    pub fn int(&mut self, ty: Ty, value: impl Into<i128>) -> Val {
        self.constant(Scalar::int(ty, value.into()))
    }

    pub fn float(&mut self, ty: Ty, value: f64) -> Val {
        self.constant(Scalar::float(ty, value))
    }

    pub fn cast(&mut self, value: Val, ty: Ty) -> Val {
        self.make(Op::Cast, ty, &[value])
    }

    pub fn bitcast(&mut self, value: Val, ty: Ty) -> Val {
        self.make(Op::Bitcast, ty, &[value])
    }

    /// `op` of `value` and a whole number of the same type.
    pub fn with(&mut self, op: Op, value: Val, number: impl Into<i128>) -> Val {
        let number = self.int(self.ty(value), number);
        self.apply(op, &[value, number])
    }

    /// `value`, or `otherwise` in place of a NaN or an infinity.
    pub fn finite_or(&mut self, value: Val, otherwise: Val) -> Val {
        let finite = self.is_finite(value);
        self.select(finite, value, otherwise)
    }

    shorthands! {
        neg(a) => Neg;
        abs(a) => Abs;
        not(a) => Not;
        is_nan(a) => IsNan;
        is_finite(a) => IsFinite;
        add(a, b) => Add;
        sub(a, b) => Sub;
        mul(a, b) => Mul;
        div(a, b) => Div;
        min(a, b) => Min;
        max(a, b) => Max;
        and(a, b) => And;
        or(a, b) => Or;
        eq(a, b) => Eq;
        lt(a, b) => Lt;
        le(a, b) => Le;
        fma(a, b, c) => Fma;
        select(condition, a, b) => Select;
    }

    /// Every node that `roots` need, operands first. It takes time in proportion to their number, not the arena's.
    pub fn reachable(&self, roots: &[Val]) -> Vec<Val> {
        let mut seen: FxHashSet<Val> = roots.iter().copied().collect();
        let mut found: Vec<Val> = seen.iter().copied().collect();
        let mut next = 0;
        while let Some(&value) = found.get(next) {
            found.extend(self.node(value).args().iter().filter(|&&arg| seen.insert(arg)));
            next += 1;
        }
        found.sort_unstable();
        found
    }

    /// The numbers of the leaves that `roots` need.
    pub fn inputs(&self, roots: &[Val]) -> Vec<usize> {
        let number = |value| if let Op::Input(number) = self.node(value).op { Some(number as usize) } else { None };
        self.reachable(roots).into_iter().filter_map(number).collect()
    }

    /// `roots` made again, operands first, with `make(self, old node's value, new operands)` for each node.
    pub fn rebuild(&mut self, roots: &[Val], mut make: impl FnMut(&mut Ir, Val, &[Val]) -> Val) -> Vec<Val> {
        let mut made: FxHashMap<Val, Val> = FxHashMap::default();
        for value in self.reachable(roots) {
            let args: SmallVec<[Val; 3]> = self.node(value).args().iter().map(|arg| made[arg]).collect();
            made.insert(value, make(self, value, &args));
        }
        roots.iter().map(|root| made[root]).collect()
    }

    /// The operation of `value` on other operands.
    pub fn remake(&mut self, value: Val, args: &[Val]) -> Val {
        let node = self.node(value);
        self.make(node.op, node.ty, args)
    }

    /// The formulas `roots`, apart from this arena, ready to be copied into any (this one too) many times.
    pub fn extract(&self, roots: &[Val]) -> Formula {
        let order = self.reachable(roots);
        let place: FxHashMap<Val, Val> = order.iter().enumerate().map(|(at, &value)| (value, Val(at as u32))).collect();
        let renumbered = |&value: &Val| {
            let mut node = self.node(value);
            node.operands.iter_mut().take(node.op.arity()).for_each(|arg| *arg = place[arg]);
            node
        };
        Formula { nodes: order.iter().map(renumbered).collect(), roots: roots.iter().map(|root| place[root]).collect() }
    }

    /// Copies `formula` here, with `leaf(self, number, type)` for each of its leaves, and gives its roots.
    pub fn inline(&mut self, formula: &Formula, mut leaf: impl FnMut(&mut Ir, usize, Ty) -> Val) -> Vec<Val> {
        let mut values: Vec<Val> = Vec::with_capacity(formula.nodes.len());
        for node in &formula.nodes {
            let args: SmallVec<[Val; 3]> = node.args().iter().map(|arg| values[arg.index()]).collect();
            values.push(match node.op {
                Op::Input(number) => leaf(self, number as usize, node.ty),
                op => self.make(op, node.ty, &args),
            });
        }
        formula.roots.iter().map(|root| values[root.index()]).collect()
    }
}

/// Some formulas with only the nodes they need, operands first. A `Val` in it is a place in `nodes`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Formula {
    pub nodes: Vec<Node>,
    pub roots: Vec<Val>,
}

impl Formula {
    /// The same nodes, each of which is a root.
    #[cfg(test)]
    pub fn with_every_root(&self) -> Formula {
        Formula { nodes: self.nodes.clone(), roots: (0..self.nodes.len() as u32).map(Val).collect() }
    }

    /// The roots' values, given each leaf's.
    pub fn evaluate(&self, mut leaf: impl FnMut(usize) -> Scalar) -> Vec<Scalar> {
        let mut values: SmallVec<[Scalar; 16]> = SmallVec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let args: SmallVec<[Scalar; 3]> = node.args().iter().map(|arg| values[arg.index()]).collect();
            values.push(match node.op {
                Op::Input(number) => leaf(number as usize),
                op => eval(op, node.ty, &args),
            });
        }
        self.roots.iter().map(|root| values[root.index()]).collect()
    }
}
