//! A minimum or maximum of a monotonic function is that function at an end of the data's range.

use indexmap::IndexSet;

use super::Refusal;
use super::group::Group;
use crate::ir::{Math, Op, Val};
use crate::reducer::Steps;

/// Below its domain such a function is NaN, which the lower end then shows.
pub fn is_costly_and_rising(op: Op) -> bool {
    matches!(op, Op::Sqrt | Op::Math(Math::Exp | Math::Exp2 | Math::Log | Math::Log2 | Math::Log10))
}

impl Group<'_> {
    /// The minimum or maximum of a function of one variable that takes it at an end of the variable's range.
    pub fn extremum(&mut self, op: Op, function: Val) -> Result<Val, Refusal> {
        const REFUSAL: Refusal = "takes an extremum of a function of an earlier result that is not monotonic";
        let (mut variable, mut chain, mut rising) = (function, Vec::new(), true);
        while self.traits(variable).late {
            let node = self.ir().node(variable);
            let moving: IndexSet<Val> = node.args().iter().copied().filter(|&arg| self.traits(arg).varies).collect();
            let (Some(&inner), 1, true) = (moving.first(), moving.len(), node.ty.is_float()) else {
                return Err(REFUSAL);
            };
            let other = node.args().iter().copied().find(|&arg| arg != inner);
            match (node.op, other) {
                // A function with one trough has its maximum at an end too, if all that follows keeps the order.
                (Op::Abs | Op::Mul, None) if rising && op == Op::Max => rising = false,
                (Op::Add, _) | (Op::Math(Math::Exp | Math::Exp2 | Math::Tanh), _) => {}
                (Op::Sub, Some(_)) => rising &= node.args()[0] == inner,
                (Op::Neg, _) => rising = false,
                (Op::Mul | Op::Div, Some(by)) if node.op == Op::Mul || node.args()[0] == inner => {
                    let ir = self.ir();
                    rising &= matches!(ir.node(by).op, Op::Sqrt | Op::Abs)
                        || ir.as_constant(by).is_some_and(|by| by.to_float() > 0.0);
                    // `0 * inf` or `0 / 0` in the middle of the range is NaN, and neither end would show it.
                    let sound = if node.op == Op::Mul { ir.is_finite(by) } else { ir.with(Op::Ne, by, 0) };
                    self.require(sound);
                }
                _ => return Err(REFUSAL),
            }
            chain.push((variable, inner));
            variable = inner;
        }
        Ok(self.at_the_ends(op, variable, &chain))
    }

    /// `op` of a function at the least and the greatest `variable`. The chain pairs each of its nodes, outermost first,
    /// with the operand that varies.
    pub fn at_the_ends(&mut self, op: Op, variable: Val, chain: &[(Val, Val)]) -> Val {
        self.note = Some("an extremum of a monotonic function is taken at the ends of the data's range");
        let ends = [Op::Min, Op::Max].map(|end| {
            let (end, ir) = (self.siblings.repeat(end, variable), self.ir());
            chain.iter().rev().fold(end, |value, &(outer, inner)| {
                let args: Vec<Val> =
                    ir.node(outer).args().iter().map(|&arg| if arg == inner { value } else { arg }).collect();
                ir.remake(outer, &args)
            })
        });
        self.ir().apply(op, &ends)
    }
}
