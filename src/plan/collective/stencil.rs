//! Convolutions with few taps, and other short windows whose terms depend on their places. They are written out, so
//! that neighbouring results share their loads.

use crate::plan::task::{Moves, Task, Tasks};
use crate::plan::unroll::{MAX_INLINED_NODES, written_out};
use crate::reducer::Reducer;

const MOST_TAPS: u64 = 64;

/// A reduction as a formula, if it is such a one.
pub fn formula(tasks: &mut Tasks, task: &Task, reducer: &Reducer) -> Option<Task> {
    let (rank, taps) = (task.shape.len(), task.row());
    (2..=MOST_TAPS).contains(&taps).then_some(())?;
    let nodes = tasks.graph.ir.reachable(&task.values).len() as u64;
    let leaves = tasks.graph.ir.inputs(&task.values);
    let slides = tasks.reads(&leaves).filter(|read| tasks.list[read.0].is_in_memory()).any(|(_, read)| {
        let strides = read.strides(rank);
        let is_shared = |within: usize| {
            task.axes().any(|along| !task.reduced[along] && strides[along].abs() == strides[within].abs())
        };
        task.axes().filter(|&axis| task.reduced[axis]).all(|within| strides[within] != 0 && is_shared(within))
    });
    (slides && taps * nodes <= MAX_INLINED_NODES && tasks.line_axis(&task.values, rank).is_none()).then_some(())?;
    let moves: Moves = (0..rank).map(|axis| (!task.reduced[axis]).then_some((axis, 1))).collect();
    let value = written_out(tasks, task, reducer, (&vec![0; rank], &moves), &task.result());
    Some(task.computed_by(value).noting("a short convolution is written out"))
}
