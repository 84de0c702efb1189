//! The bounds of a float formula, and the comparisons that they decide, but for NaN.
//!
//! NVIDIA's assembler settles these too, and forgets NaN: to it `abs(x) + 1 > 0` is always true. So none may reach it.

use super::{Ir, Math, Op, Scalar, Ty, Val};

/// How many operations deep bounds are followed.
const DEPTH: u32 = 10;

type Bounds = [f64; 2];

const ANY: Bounds = [f64::NEG_INFINITY, f64::INFINITY];
const NOT_NEGATIVE: Bounds = [0.0, f64::INFINITY];

fn negated([least, most]: Bounds) -> Bounds {
    [-most, -least]
}

/// Opposite infinities say nothing of a sum.
fn sum(a: Bounds, b: Bounds) -> Bounds {
    [0, 1].map(|end| Some(a[end] + b[end]).filter(|it| !it.is_nan()).unwrap_or(ANY[end]))
}

/// A zero times an infinity is NaN, and times anything less a zero.
fn product(a: Bounds, b: Bounds) -> Bounds {
    let corners = [a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]].map(|it| if it.is_nan() { 0.0 } else { it });
    [corners.into_iter().fold(ANY[1], f64::min), corners.into_iter().fold(ANY[0], f64::max)]
}

/// Only the side of zero, which no rounding changes.
fn sign([least, most]: Bounds) -> Bounds {
    [if least >= 0.0 { 0.0 } else { ANY[0] }, if most <= 0.0 { 0.0 } else { ANY[1] }]
}

impl Ir {
    /// `a < b` or `a <= b` as a test for NaN, if it holds of all numbers.
    pub(super) fn decided_by_bounds(&mut self, op: Op, a: Val, b: Val) -> Option<Val> {
        let most = Some(self.range(a)[1]).filter(|most| most.is_finite())?;
        let least = self.range(b)[0];
        (most < least || op == Op::Le && most == least).then(|| {
            let [a, b] = [a, b].map(|value| self.is_nan(value));
            let either = self.or(a, b);
            self.not(either)
        })
    }

    /// The least and the greatest that a float can be, unless it is NaN.
    pub fn range(&self, value: Val) -> Bounds {
        self.bounds(value, DEPTH)
    }

    /// Rounding keeps the order of numbers, so the bounds of a result are those of its operands, rounded.
    fn bounds(&self, value: Val, depth: u32) -> Bounds {
        let node = self.node(value);
        let of = |value| if depth == 0 { ANY } else { self.bounds(value, depth - 1) };
        let multiplied = |a, b| if a == b { NOT_NEGATIVE } else { product(of(a), of(b)) };
        // Most formulas are unbounded, and the first operand shows it.
        let unless_any = |first, rest: &dyn Fn(Bounds) -> Bounds| if first == ANY { ANY } else { rest(first) };
        let exact = match (node.op, node.args()) {
            (Op::Const(bits), _) => {
                Some([Scalar { ty: node.ty, bits }.to_float(); 2]).filter(|it| !it[0].is_nan()).unwrap_or(ANY)
            }
            (Op::Abs, &[a]) => {
                let [least, most] = of(a);
                [least.max(-most).max(0.0), most.max(-least)]
            }
            (Op::Sqrt | Op::Hypot | Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush), _) => NOT_NEGATIVE,
            (Op::Cast, &[a]) if self.ty(a) == Ty::Bool => [0.0, 1.0],
            (Op::Cast, &[a]) if matches!(self.ty(a), Ty::U32 | Ty::U64) => NOT_NEGATIVE,
            (Op::Cast | Op::Opaque, &[a]) if self.ty(a).is_float() => of(a),
            (Op::Floor | Op::Ceil | Op::Trunc | Op::Round, &[a]) => sign(of(a)),
            (Op::Neg, &[a]) => negated(of(a)),
            (Op::Min | Op::Max, &[a, b]) => {
                let ([a, b], pick) = ([of(a), of(b)], if node.op == Op::Min { f64::min } else { f64::max });
                [pick(a[0], b[0]), pick(a[1], b[1])]
            }
            (Op::Select, &[_, a, b]) => unless_any(of(b), &|b| {
                let a = of(a);
                [a[0].min(b[0]), a[1].max(b[1])]
            }),
            (Op::Add, &[a, b]) => unless_any(of(a), &|a| sum(a, of(b))),
            (Op::Sub, &[a, b]) => unless_any(of(a), &|a| sum(a, negated(of(b)))),
            (Op::Mul, &[a, b]) => multiplied(a, b),
            (Op::Fma, &[a, b, c]) => unless_any(sign(multiplied(a, b)), &|product| sum(product, of(c))),
            _ => ANY,
        };
        exact.map(|end| Scalar::float(node.ty, end).to_float())
    }
}
