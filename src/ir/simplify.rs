//! The identities applied as each node is made. None changes a value, not even a NaN, an infinity or a zero's sign.

use smallvec::SmallVec;

use super::{ArrayOp, Ir, Math, Node, Op, Scalar, Ty, Val, eval};

impl Ir {
    pub(super) fn simplify(&mut self, node: Node) -> Option<Val> {
        let (Node { op, ty, operands: [a, b, c] }, args) = (node, node.args());
        // A constant in narrow lanes must not become a wide one.
        if args.is_empty() || matches!(op, Op::InLanesOf(..)) {
            return None;
        }
        if let Op::Array(op) = op {
            return (matches!(op, ArrayOp::Check(_)) && self.as_constant(a)?.bits != 0).then_some(b);
        }
        if let Some(known) = args.iter().map(|&arg| self.as_constant(arg)).collect::<Option<SmallVec<[_; 3]>>>() {
            return Some(self.constant(eval(op, ty, &known)));
        }
        if let Some(usual) = self.as_compilers_would(node) {
            return Some(usual);
        }
        let first = self.node(a);
        match op {
            Op::Cast | Op::Bitcast if first.ty == ty => Some(a),
            Op::Bitcast if first.op == op => Some(self.bitcast(first.operands[0], ty)),
            Op::Neg | Op::Not if first.op == op => Some(first.operands[0]),
            Op::Abs | Op::Narrow(_) | Op::Opaque if first.op == op => Some(a),
            Op::Min | Op::Max | Op::And | Op::Or if a == b => Some(a),
            Op::Lt if a == b => Some(self.bool(false)),
            Op::Lt | Op::Le if first.ty.is_float() => self.decided_by_bounds(op, a, b),
            Op::Select if b == c => Some(b),
            Op::Select if ty == Ty::Bool && self.as_constant(c) == Some(Scalar::bool(false)) => Some(self.and(a, b)),
            Op::Select => self.as_constant(a).map(|condition| if condition.bits != 0 { b } else { c }),
            Op::Fma if self.as_constant(a) == Some(Scalar::int(ty, 1)) => Some(self.add(b, c)),
            Op::Fma if self.as_constant(b) == Some(Scalar::int(ty, 1)) => Some(self.add(a, c)),
            Op::Funnel if self.as_constant(c)?.bits == 0 => Some(a),
            _ if args.len() == 2 => self.with_constant(op, a, self.as_constant(b)?),
            _ => None,
        }
    }

    /// Whether a float is known to be no negative zero. A sum is one only if all its terms are, so the last may do.
    pub fn is_never_negative_zero(&self, value: Val) -> bool {
        let last_term = |node: &Node| (node.op == Op::Add).then(|| self.node(node.operands[1]));
        std::iter::successors(Some(self.node(value)), last_term).take(16).any(|node| match node.op {
            Op::Mul | Op::Fma => node.operands[0] == node.operands[1],
            op => matches!(op, Op::Abs | Op::Math(Math::Exp | Math::Exp2Flush)),
        })
    }

    fn with_constant(&mut self, op: Op, a: Val, constant: Scalar) -> Option<Val> {
        let (ty, first) = (constant.ty, self.node(a));
        let is = |number| constant == Scalar::int(ty, number);
        match op {
            Op::Mul | Op::Div if is(1) => Some(a),
            Op::Sub if is(0) => Some(a),
            Op::Div if ty.is_float() => {
                let (divisor, inverse) = (constant.to_float(), Scalar::float(ty, 1.0 / constant.to_float()));
                let power_of_two = divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs());
                let inverse = power_of_two.then(|| self.constant(inverse))?;
                Some(self.mul(a, inverse))
            }
            _ if ty.is_float() => None,
            Op::Add | Op::Or | Op::Xor | Op::Shl | Op::Shr if is(0) => Some(a),
            Op::Mul | Op::And if is(0) => Some(self.constant(constant)),
            // Compilers do this for a `U32`, and an index reads better with its division.
            Op::FloorDiv | Op::Mod if ty != Ty::U32 && constant.to_int() > 0 && constant.bits.is_power_of_two() => {
                Some(if op == Op::Mod {
                    self.with(Op::And, a, constant.bits - 1)
                } else {
                    self.with(Op::Shr, a, constant.bits.ilog2())
                })
            }
            Op::And if is(-1) => Some(a),
            Op::Or if ty == Ty::Bool => Some(self.constant(constant)),
            Op::Add if first.op == Op::Add => {
                let inner = self.as_constant(first.operands[1])?;
                Some(self.with(Op::Add, first.operands[0], inner.to_int() + constant.to_int()))
            }
            _ => None,
        }
    }
}
