//! Cheaper forms of a stage's exponentials and roots, within the error that `exp` and a sum may have.

use super::Stage;
use crate::ir::{Ir, Math, Op, Ty, Val};

impl Stage {
    pub(super) fn cheapen(&mut self) {
        // A resident stage keeps its summands for later phases.
        for fold in self.folds.iter_mut().filter(|fold| !self.resident && fold.reducer.operator() == Some(Op::Add)) {
            let summand = as_square(&mut self.ir, fold.args[0]);
            fold.args[0] = by_inverse_root(&mut self.ir, summand);
        }
        let roots: Vec<Val> = self.roots().copied().collect();
        let roots = self.ir.rebuild(&roots, |ir, value, args| {
            let value = ir.remake(value, args);
            let value = without_root(ir, value);
            match exponent(ir, value) {
                Some((variable, factor)) if variable != args[0] => power(ir, Math::Exp2, variable, factor),
                _ => value,
            }
        });
        self.roots_mut().zip(roots).for_each(|(root, value)| *root = value);
    }
}

/// For a `float32` exponential, `x` and `k` such that it is `exp2(x * k)`. A constant scale goes into `k`.
fn exponent(ir: &Ir, value: Val) -> Option<(Val, f64)> {
    let node = ir.node(value);
    let argument = (node.op == Op::Math(Math::Exp) && node.ty == Ty::F32).then(|| node.args()[0])?;
    let inner = ir.node(argument);
    let scale = match (inner.op, inner.args().last().and_then(|&last| ir.as_constant(last))) {
        (Op::Mul, Some(factor)) => factor.to_float(),
        (Op::Div, Some(divisor)) => divisor.to_float().recip(),
        _ => f64::NAN,
    };
    let (variable, scale) =
        if (1e-30..1e30).contains(&scale.abs()) { (inner.args()[0], scale) } else { (argument, 1.0) };
    let (node, factor) = (ir.node(variable), scale * std::f64::consts::LOG2_E);
    Some(if node.op == Op::Neg { (node.args()[0], -factor) } else { (variable, factor) })
}

fn power(ir: &mut Ir, function: Math, variable: Val, factor: f64) -> Val {
    let factor = ir.float(Ty::F32, factor);
    let exponent = ir.mul(variable, factor);
    ir.apply(Op::Math(function), &[exponent])
}

/// A summed exponential as the square of its root. The root is never subnormal where the square is not zero, so it
/// needs none of the care that those take; and the square goes into the sum's multiply-add.
fn as_square(ir: &mut Ir, summand: Val) -> Val {
    let Some((variable, factor)) = exponent(ir, summand) else { return summand };
    let root = power(ir, Math::Exp2Flush, variable, factor / 2.0);
    ir.mul(root, root)
}

/// The square of a `hypot`, as in `abs(z) ** 2`, as the sum of squares. They leave the range only where it does.
fn without_root(ir: &mut Ir, value: Val) -> Val {
    let node = ir.node(value);
    let (Op::Mul, &[root, other]) = (node.op, node.args()) else { return value };
    let root = Some(ir.node(root)).filter(|node| root == other && node.op == Op::Hypot);
    let Some([a, b]) = root.map(|root| [0, 1].map(|at| root.args()[at])) else { return value };
    let (infinity, square) = (ir.float(node.ty, f64::INFINITY), ir.mul(b, b));
    // An infinite side outweighs a NaN.
    let [first, second] = [a, b].map(|side| {
        let size = ir.abs(side);
        ir.eq(size, infinity)
    });
    let (is_infinite, sum) = (ir.or(first, second), ir.fma(a, a, square));
    ir.select(is_infinite, infinity, sum)
}

/// A summed `a / sqrt(b)` as `a` times the inverse root, which GPUs have as one instruction and which cannot overflow.
fn by_inverse_root(ir: &mut Ir, summand: Val) -> Val {
    let node = ir.node(summand);
    let (Op::Div, Ty::F32, &[dividend, divisor]) = (node.op, node.ty, node.args()) else { return summand };
    let root = ir.node(divisor);
    let (Op::Sqrt, &[square]) = (root.op, root.args()) else { return summand };
    let inverse = ir.apply(Op::Math(Math::Rsqrt), &[square]);
    ir.mul(dividend, inverse)
}
