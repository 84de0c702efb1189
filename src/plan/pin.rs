//! Reproducible mode: rewrites every formula into operations that all devices do alike.

use super::task::Tasks;
use crate::ir::{Format, Ir, Op, Val};

pub fn pin(tasks: &mut Tasks) {
    for id in tasks.live() {
        let (task, ir) = (&tasks.list[id], &mut tasks.graph.ir);
        // A sum applies the rule for zero itself, where that shares work with its own.
        let sums = task.reducer().is_some_and(|reducer| reducer.operator() == Some(Op::Add));
        let mut values = ir.rebuild(&task.values, |ir, value, args| {
            let result = pinned(ir, value, args);
            if sums && value == task.values[0] { result } else { flushed(ir, result) }
        });
        if task.is_elementwise() && task.dtype.is_float() {
            values.iter_mut().for_each(|value| *value = with_one_nan(ir, *value));
        }
        tasks.list[id].values = values;
    }
}

/// The operation of `value` on pinned `args`.
fn pinned(ir: &mut Ir, value: Val, args: &[Val]) -> Val {
    let node = ir.node(value);
    match node.op {
        // Devices make NaNs of either sign, which `signbit` and `copysign` would show.
        Op::Bitcast if ir.ty(args[0]).is_float() => {
            let operand = with_one_nan(ir, args[0]);
            ir.remake(value, &[operand])
        }
        Op::Fma => {
            let product = ir.mul(args[0], args[1]);
            let product = flushed(ir, product);
            ir.add(product, args[2])
        }
        op => ir.make(op.pinned().filter(|_| node.ty.is_float()).unwrap_or(op), node.ty, args),
    }
}

/// `value` under the rule for zero. That also keeps a compiler from merging its operation with the next.
fn flushed(ir: &mut Ir, value: Val) -> Val {
    let node = ir.node(value);
    let is_flushed = matches!(node.op, Op::Abs | Op::Min | Op::Max | Op::Select | Op::Pinned(_));
    if node.ty.is_float() && !is_flushed { Format::of(node.ty).flush(ir, value) } else { value }
}

fn with_one_nan(ir: &mut Ir, value: Val) -> Val {
    let (format, nan) = (Format::of(ir.ty(value)), ir.is_nan(value));
    format.unless(ir, value, &[(nan, format.nan())])
}
