//! What an operation costs, roughly and on any device.

use crate::ir::{ArrayOp, Math, Node, Op, Ty};

/// About how many instructions a node becomes.
pub fn instructions(node: Node) -> u64 {
    let is_single = node.ty == Ty::F32;
    match node.op {
        Op::Const(_) | Op::Array(ArrayOp::Pair) => 0,
        Op::Array(ArrayOp::Gather) => 4,
        Op::Array(ArrayOp::Along(..)) => 8,
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush | Math::Rsqrt) | Op::Div | Op::Sqrt if is_single => 4,
        Op::Math(Math::Exp | Math::Exp2 | Math::Exp2Flush) | Op::Div | Op::Sqrt => 24,
        Op::Math(_) | Op::FloorDiv | Op::Mod | Op::Hypot => 48,
        Op::Pow | Op::Atan2 => 96,
        _ => 1,
    }
}
