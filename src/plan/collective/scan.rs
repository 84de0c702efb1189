//! Scans, by reduce-then-scan: each block is scanned on chip, and takes in the scanned totals of the blocks before it.
//!
//! No group waits for another, and the order of the merges follows from the schedule alone. An axis that fits on chip is
//! read once, and a longer one twice.

use super::ordered::{Spans, spans};
use super::{Space, carries};
use crate::ir::{Op, Ty, Val};
use crate::plan::task::{Task, Tasks};
use crate::plan::{Along, LineOp, Reach};
use crate::reducer::{Backwards, Merging, Order, Reducer, State, choose};

const NOTE: &str = "a scan is computed in the pass that uses it";

/// A scan as a formula.
pub fn formula(tasks: &mut Tasks, task: &Task, reducer: &Reducer) -> Task {
    let (line, (reducer, result)) = (Space::of(task, "the totals of a scan's blocks"), reducer.source());
    let (axis, length) = (line.axis(), line.row());
    let scan = |tasks: &mut Tasks, reducer: &Reducer, args: &[Val], reach| {
        let state = scanned(tasks, &line, reducer, args, reach);
        task.computed_by(reducer.finish(&mut tasks.graph.ir, &state)[result]).noting(NOTE)
    };
    if tasks.leading_read(&line, &task.values).strides(line.shape.len())[axis] >= 0 {
        return scan(tasks, reducer, &task.values, Reach::Before);
    }
    // Blocks are cut in the order of memory, where a reader that flips the scan of a flipped array finds them whole.
    let flip = |tasks: &mut Tasks, values: &[Val]| tasks.cut(values, (&line, axis), length - 1, &[(length, -1)]).0;
    let args = flip(tasks, &task.values);
    let turned =
        if reducer.order() == Order::Matters { Reducer::new(Backwards(reducer.clone())) } else { reducer.clone() };
    let backwards = scan(tasks, &turned, &args, Reach::After);
    let backwards = tasks.add(backwards);
    task.computed_by(flip(tasks, &[backwards])[0])
}

/// At each point, the state of the elements from there to one end of the reduced axis.
fn scanned(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val], reach: Reach) -> State {
    let (args, length) = (tasks.along_only(line, args), line.row());
    let blocks = tasks.blocks(line, &args, reducer.stored_bytes());
    if length <= blocks.longest {
        return in_blocks(tasks, line, reducer, &args, (length.next_power_of_two(), reach));
    }
    let (block, last) = (blocks.usual, (length - 1) / blocks.usual);
    let near = in_blocks(tasks, line, reducer, &args, (block, reach));
    let whole_blocks = |start, count| Spans { start, count, step: block, length: block };
    let scanned_totals = |tasks: &mut Tasks, blocks: Spans| {
        let totals = carries::totals(tasks, line, reducer, &args, blocks)
            .unwrap_or_else(|| spans(tasks, line, reducer, &args, blocks));
        let space = line.with_row(blocks.count);
        (scanned(tasks, &space, &Reducer::new(Merging(reducer.clone())), &totals, reach), space)
    };
    let (number, empty) = (block_number(tasks, line, block), reducer.identity(&mut tasks.graph.ir));
    if reach == Reach::Before {
        let (totals, before) = (scanned_totals(tasks, whole_blocks(0, last)), tasks.graph.ir.with(Op::Sub, number, 1));
        let far = of_block(tasks, line, totals, before, &empty);
        return reducer.merge(&mut tasks.graph.ir, &far, &near);
    }
    // The last block may be short, so it has a task of its own.
    let tail = spans(tasks, line, reducer, &args, Spans::one(last * block..length));
    let (totals, is_earlier) =
        (scanned_totals(tasks, whole_blocks(block, last - 1)), tasks.with_size(Op::Lt, number, last));
    let (between, ir) = (of_block(tasks, line, totals, number, &empty), &mut tasks.graph.ir);
    let tail = choose(ir, is_earlier, &tail, &empty);
    let far = reducer.merge(ir, &between, &tail);
    reducer.merge(ir, &near, &far)
}

/// At each point, the state of the elements of its block that `reach` names, with its own.
pub fn in_blocks(
    tasks: &mut Tasks,
    line: &Space,
    reducer: &Reducer,
    args: &[Val],
    (block, reach): (u64, Reach),
) -> State {
    let mut own = reducer.lift(&mut tasks.graph.ir, args);
    if block == 1 {
        return own;
    }
    if reach != Reach::Before && !line.row().is_multiple_of(block) {
        let (inside, empty) = (tasks.is_inside(line), reducer.identity(&mut tasks.graph.ir));
        own = choose(&mut tasks.graph.ir, inside, &own, &empty);
    }
    let (operands, types): (Vec<Val>, Vec<Ty>) =
        reducer.stored_fields().into_iter().map(|(at, ty)| (own[at], ty)).unzip();
    let mut others =
        tasks.along(line, Along { op: LineOp::Scan(reducer.clone(), reach), block }, &operands, &types).into_iter();
    let ir = &mut tasks.graph.ir;
    let others = reducer.restored(ir, |_, _, _| others.next().expect("each stored field has a result"));
    match reach {
        Reach::Before => reducer.merge(ir, &others, &own),
        Reach::After => reducer.merge(ir, &own, &others),
        Reach::Whole => others,
    }
}

/// The number of each point's block.
pub fn block_number(tasks: &mut Tasks, line: &Space, block: u64) -> Val {
    let position = tasks.position(line, line.axis(), line.counting());
    tasks.graph.ir.with(Op::Shr, position, block.ilog2())
}

/// At each point of `line`, the one of `states` that has this `number` in their space, or if none has, `otherwise`.
pub fn of_block(
    tasks: &mut Tasks,
    line: &Space,
    (states, space): (State, Space),
    number: Val,
    otherwise: &[Val],
) -> State {
    if space.row() == 0 {
        return otherwise.to_vec();
    }
    let states = tasks.stored(&space, &states);
    let (own, is_there) =
        (tasks.take(&states, (&space, space.axis()), number, line), tasks.with_size(Op::Lt, number, space.row()));
    choose(&mut tasks.graph.ir, is_there, &own, otherwise)
}
