//! The rewrites that a driver's compiler is sure to make of a kernel's floats, made first.
//!
//! Some compilers go on from these to lose the sign of a zero. The guards in `emit` can stop only what they see.
//! A program's own formulas are left alone: reproducible mode has yet to pin them, and the host keeps the sign of a NaN.

use smallvec::SmallVec;

use super::{Ir, Node, Op, Scalar, Ty, Val, eval};

impl Ir {
    pub fn for_kernel() -> Ir {
        Ir { is_for_kernel: true, ..Ir::default() }
    }

    pub(super) fn as_compilers_would(&mut self, node: Node) -> Option<Val> {
        (self.is_for_kernel && node.ty.is_float()).then_some(())?;
        match (node.op, node.args()) {
            (Op::Mul, &[a, b]) if self.as_constant(b) == Some(Scalar::int(node.ty, -1)) => Some(self.neg(a)),
            (Op::Opaque, _) => None,
            _ => self.of_chosen_constants(node),
        }
    }

    /// Arithmetic on constants and one choice between two of them, as a choice between its two results.
    fn of_chosen_constants(&mut self, node: Node) -> Option<Val> {
        let mut unknown = node.args().iter().copied().filter(|&arg| self.as_constant(arg).is_none());
        let chosen = unknown.next().filter(|&first| unknown.all(|other| other == first))?;
        let choice = Some(self.node(chosen)).filter(|choice| choice.ty.is_float())?;
        let (test, arms) = match (choice.op, choice.args()) {
            (Op::Select, &[test, a, b]) => (test, [self.as_constant(a)?, self.as_constant(b)?]),
            (Op::Cast, &[test]) if self.ty(test) == Ty::Bool => (test, [1, 0].map(|it| Scalar::int(choice.ty, it))),
            _ => return None,
        };
        let [a, b] = arms.map(|arm| {
            let known: SmallVec<[_; 3]> = node.args().iter().map(|&arg| self.as_constant(arg).unwrap_or(arm)).collect();
            self.constant(eval(node.op, node.ty, &known))
        });
        Some(self.select(test, a, b))
    }
}
