//! Bounds on a summand as it is written, by interval arithmetic over the ranges of what it reads.
//!
//! Finite bounds prove that no element overflows or is NaN on its way. Bounds of zero prove that every element is zero.

use rustc_hash::FxHashMap;

use super::group::Group;
use super::polynomial::reciprocal;
use crate::ir::{Ir, Op, Val};
use crate::reducer::{Steps, pairwise};

/// The least and the greatest, or NaN.
pub type Interval = [Val; 2];

fn hull(ir: &mut Ir, values: Vec<Val>) -> Interval {
    [Op::Min, Op::Max].map(|op| pairwise(values.clone(), |a, b| ir.apply(op, &[a, b])))
}

impl Group<'_> {
    /// The bounds on a summand that has a normal form, on each node of it, and on each weight and variable.
    pub fn bounds(&mut self, summand: Val) -> FxHashMap<Val, Interval> {
        let (order, always) = (self.ir().reachable(&[summand]), self.ir().bool(true));
        // For each node, where it counts: a side of a `where` may hold anything at all where it is not chosen.
        let mut counts = FxHashMap::from_iter([(summand, always)]);
        let mut inner = Vec::new();
        for &value in order.iter().rev() {
            let traits = self.traits(value);
            let Some(&here) = counts.get(&value).filter(|_| traits.varies && traits.late) else { continue };
            let (op, operands) = self.operands(value, here);
            for &(operand, there) in &operands {
                let ir = self.ir();
                counts.entry(operand).and_modify(|known| *known = ir.or(*known, there)).or_insert(there);
            }
            inner.push((value, op, operands));
        }
        let mut bounds = FxHashMap::default();
        let mut leaves: Vec<(Val, Val)> = counts.into_iter().collect();
        leaves.sort_unstable();
        for (value, here) in leaves {
            match self.traits(value) {
                traits if !traits.varies => _ = bounds.insert(value, [value; 2]),
                traits if !traits.late => _ = bounds.insert(value, self.range(value, here)),
                _ => {}
            }
        }
        for (value, op, operands) in inner.into_iter().rev() {
            let mut corners = Vec::new();
            match (op, &operands[..]) {
                (Op::Select, sides) => {
                    for &(side, there) in sides {
                        let ty = self.ir().ty(value);
                        let zero = self.ir().int(ty, 0);
                        let chosen = if side == zero { always } else { self.siblings.repeat(Op::Or, there) };
                        corners.extend(bounds[&side].map(|end| self.ir().select(chosen, end, zero)));
                    }
                }
                (_, [(a, _)]) => corners.extend(bounds[a].map(|a| self.ir().apply(op, &[a]))),
                (_, [(a, _), (b, _)]) => {
                    bounds[a].into_iter().for_each(|a| corners.extend(bounds[b].map(|b| self.ir().apply(op, &[a, b]))));
                }
                _ => unreachable!("a normal form has no {op:?}"),
            }
            bounds.insert(value, hull(self.ir(), corners));
        }
        bounds
    }

    /// An operation whose extremes lie at the corners of its operands' bounds, and where each operand counts.
    fn operands(&mut self, value: Val, here: Val) -> (Op, Vec<(Val, Val)>) {
        let node = self.ir().node(value);
        match (node.op, node.args()) {
            (Op::Select, &[condition, then, otherwise]) => {
                let ir = self.ir();
                let opposite = ir.not(condition);
                (Op::Select, vec![(then, ir.and(here, condition)), (otherwise, ir.and(here, opposite))])
            }
            (Op::Div, &[dividend, divisor]) if self.traits(divisor).varies => {
                (Op::Mul, vec![(dividend, here), (reciprocal(self.ir(), divisor), here)])
            }
            (op, args) => (op, args.iter().map(|&arg| (arg, here)).collect()),
        }
    }

    /// The range of a float along the row, where `condition` holds.
    pub fn range(&mut self, value: Val, condition: Val) -> Interval {
        [(Op::Min, f64::INFINITY), (Op::Max, f64::NEG_INFINITY)].map(|(op, idle)| {
            let ir = self.ir();
            let idle = ir.float(ir.ty(value), idle);
            let admitted = ir.select(condition, value, idle);
            self.siblings.repeat(op, admitted)
        })
    }
}
