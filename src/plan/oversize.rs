//! Gathers from an array that is too large for one binding: each part of it is bound by itself, and one is chosen.

use super::task::{TaskId, Tasks};
use crate::error::{Error, Result};
use crate::graph::{Leaf, Spread};
use crate::ir::{ArrayOp, Op, Val};

/// The most parts in a plan. A binary search of 4 GiB, through WebGPU's bindings of 128 MiB, takes under half of them.
const MOST_PARTS: u64 = 1 << 14;

/// `parts` counts those of all tasks.
pub fn split_gathers(tasks: &mut Tasks, id: TaskId, parts: &mut u64) -> Result<()> {
    let mut values = tasks.list[id].values.clone();
    let mut replaced = rustc_hash::FxHashMap::default();
    for value in tasks.graph.ir.reachable(&values) {
        let args: Vec<Val> = tasks.graph.ir.node(value).args().iter().map(|arg| replaced[arg]).collect();
        let same = tasks.graph.ir.remake(value, &args);
        replaced.insert(value, in_parts(tasks, same, parts).transpose()?.unwrap_or(same));
    }
    values.iter_mut().for_each(|value| *value = replaced[value]);
    tasks.list[id].values = values;
    Ok(())
}

/// A gather as a choice among several, if it reaches too far.
fn in_parts(tasks: &mut Tasks, value: Val, parts: &mut u64) -> Option<Result<Val>> {
    let node = tasks.graph.ir.node(value);
    let (Op::Array(ArrayOp::Gather), &[base, displacement]) = (node.op, node.args()) else { return None };
    let (source, base) = tasks.leaf_of(base).and_then(Leaf::read).map(|(source, base)| (source, base.clone()))?;
    let (spread, dtype, width) = (base.spread?, tasks.list[source].dtype, tasks.graph.ir.ty(displacement));
    // The rest of a binding is for the strided part of the read.
    let part = (tasks.capacity.reach(dtype) / 8 / dtype.size() as u64).max(1);
    if tasks.bytes(source) <= tasks.capacity.reach(dtype) || spread.length() < part {
        return None;
    }
    *parts += spread.length() / part + 1;
    if *parts > MOST_PARTS {
        let [table, binding] = [tasks.bytes(source), tasks.capacity.reach(dtype)].map(bytesize::ByteSize);
        return Some(Err(Error::Unsupported(format!(
            "indexing or searching an array of {table} would take more than {MOST_PARTS} loads for each index, \
             as this device binds only {binding} at once"
        ))));
    }
    let choose = |earlier: Option<Val>, low: i64| {
        let own = Spread { low, high: spread.high.min(low + part as i64 - 1), ..spread };
        let element = tasks.graph.gather(source, base.clone().with_spread(Some(own)), displacement, node.ty);
        let low = tasks.size(width, low);
        let is_before = tasks.graph.ir.lt(displacement, low);
        Some(earlier.map_or(element, |earlier| tasks.graph.ir.select(is_before, earlier, element)))
    };
    (spread.low..=spread.high).step_by(part as usize).fold(None, choose).map(Ok)
}
