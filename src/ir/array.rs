//! The operations that look beyond one point. Graphs and stages have them, and each backend replaces them.

use super::{Ir, Op, Ty, Val};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ArrayOp {
    /// The element that lies `b` past the place of `a`, a read with a spread. Both are `I32`, or both `I64`. Outside the
    /// spread, it is any element.
    Gather,
    /// `b`, where the `Bool` `a` holds. Anywhere else, the call fails with the fault of this number.
    Check(u32),
    /// No value, but a link of a list: the operand `a`, and then those of `b`.
    Pair,
    /// Result `.1` of the operation along an axis that has the number `.0`. `a` is the point's position on that axis,
    /// and `b` is the list of operands.
    Along(u32, u16),
}

impl Ir {
    /// `values`, at least one, as a single operand.
    pub fn list(&mut self, values: &[Val]) -> Val {
        let list = values
            .iter()
            .copied()
            .rev()
            .reduce(|rest, first| self.make(Op::Array(ArrayOp::Pair), Ty::U32, &[first, rest]));
        list.expect("a list has a value")
    }

    pub fn is_list(&self, value: Val) -> bool {
        self.node(value).op == Op::Array(ArrayOp::Pair)
    }

    /// The values of a [`list`](Ir::list).
    pub fn items(&self, mut list: Val) -> Vec<Val> {
        let mut items = Vec::new();
        while self.is_list(list) {
            items.push(self.node(list).args()[0]);
            list = self.node(list).args()[1];
        }
        items.push(list);
        items
    }
}
