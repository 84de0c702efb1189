//! Gathers from an array that is too large for one binding: each part of it is bound by itself, and one is chosen.

use super::task::{TaskId, Tasks};
use crate::graph::{Leaf, Spread};
use crate::ir::{ArrayOp, Op, Val};

pub fn split_gathers(tasks: &mut Tasks, id: TaskId) {
    let mut values = tasks.list[id].values.clone();
    let mut replaced = rustc_hash::FxHashMap::default();
    for value in tasks.graph.ir.reachable(&values) {
        let args: Vec<Val> = tasks.graph.ir.node(value).args().iter().map(|arg| replaced[arg]).collect();
        let same = tasks.graph.ir.remake(value, &args);
        replaced.insert(value, in_parts(tasks, same).unwrap_or(same));
    }
    values.iter_mut().for_each(|value| *value = replaced[value]);
    tasks.list[id].values = values;
}

/// A gather as a choice among several, if it reaches too far.
fn in_parts(tasks: &mut Tasks, value: Val) -> Option<Val> {
    let node = tasks.graph.ir.node(value);
    let (Op::Array(ArrayOp::Gather), &[base, displacement]) = (node.op, node.args()) else { return None };
    let (source, base) = tasks.leaf_of(base).and_then(Leaf::read).map(|(source, base)| (source, base.clone()))?;
    let (spread, dtype, width) = (base.spread?, tasks.list[source].dtype, tasks.graph.ir.ty(displacement));
    // The rest of a binding is for the strided part of the read.
    let part = (tasks.capacity.reach(dtype) / 8 / dtype.size() as u64).max(1);
    if tasks.bytes(source) <= tasks.capacity.reach(dtype) || spread.length() < part {
        return None;
    }
    let choose = |earlier: Option<Val>, low: i64| {
        let own = Spread { low, high: spread.high.min(low + part as i64 - 1), ..spread };
        let element = tasks.graph.gather(source, base.clone().with_spread(Some(own)), displacement, node.ty);
        let low = tasks.size(width, low);
        let is_before = tasks.graph.ir.lt(displacement, low);
        Some(earlier.map_or(element, |earlier| tasks.graph.ir.select(is_before, earlier, element)))
    };
    (spread.low..=spread.high).step_by(part as usize).fold(None, choose)
}
