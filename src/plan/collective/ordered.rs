//! The states of rows and of parts of rows, for any reducer. One whose merges must keep their order is reduced block by
//! block, as a scan is, and then so are the blocks.

use std::ops::Range;

use super::Space;
use super::scan::in_blocks;
use crate::graph::Placement;
use crate::ir::{Op, Ty, Val};
use crate::plan::Reach;
use crate::plan::task::{Task, Tasks};
use crate::reducer::{Merging, Order, Partial, Reducer, State};

/// `count` runs of `length` elements along an axis, which start `step` apart.
#[derive(Clone, Copy)]
pub struct Spans {
    pub start: u64,
    pub count: u64,
    pub step: u64,
    pub length: u64,
}

impl Spans {
    pub fn one(range: Range<u64>) -> Spans {
        Spans { start: range.start, count: 1, step: 0, length: range.end - range.start }
    }
}

/// An ordered reduction as a formula of plain ones.
pub fn formula(tasks: &mut Tasks, task: &Task, reducer: &Reducer) -> Task {
    let (space, (reducer, result)) = (Space::of(task, "blocks are merged in their order"), reducer.source());
    let state = states(tasks, &space, reducer, &task.values);
    task.replaced_by(reducer.finish(&mut tasks.graph.ir, &state)[result])
}

/// The settled state of each row.
pub fn states(tasks: &mut Tasks, space: &Space, reducer: &Reducer, args: &[Val]) -> State {
    let mut state = reducer.identity(&mut tasks.graph.ir);
    match space.reduced_axes().rfind(|&axis| space.shape[axis] > 1) {
        _ if space.row() == 0 => state,
        None => reducer.lift(&mut tasks.graph.ir, args),
        Some(axis) if reducer.order() == Order::Matters => {
            let (inner, outer) =
                (in_order(tasks, &space.reshaped(&space.shape, &[axis]), reducer, args), space.with_extent(axis, 1));
            states(tasks, &outer, &Reducer::new(Merging(reducer.clone())), &inner)
        }
        Some(_) => {
            let partial = Reducer::new(Partial(reducer.clone()));
            for (field, _) in reducer.stored_fields() {
                state[field] = tasks.reduce(space, partial.selecting(field), args.to_vec());
            }
            state
        }
    }
}

/// The state of each of `spans` along the one reduced axis, which then has a point for each.
pub fn spans(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val], spans: Spans) -> State {
    let Spans { start, count, step, length } = spans;
    if count == 0 || length == 0 {
        return reducer.identity(&mut tasks.graph.ir);
    }
    let axis = line.axis();
    let (args, shape) = tasks.cut(args, (line, axis), start, &[(count, step as i64), (length, 1)]);
    let (state, kept) =
        (states(tasks, &line.reshaped(&shape, &[axis + 1]), reducer, &args), line.with_row(count).shape);
    tasks.graph.remap(&state, |read| {
        let mut strides = read.strides(shape.len());
        strides.remove(axis + 1);
        Placement::new(read.offset, &kept, &strides)
    })
}

fn in_order(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val]) -> State {
    let (args, length) = (tasks.along_only(line, args), line.row());
    let blocks = tasks.blocks(line, &args, reducer.stored_bytes());
    if length <= blocks.longest {
        let mut state = in_blocks(tasks, line, reducer, &args, (length.next_power_of_two(), Reach::Whole));
        reducer.stored_fields().into_iter().for_each(|(field, _)| state[field] = tasks.any_one(line, state[field]));
        return state;
    }
    let (block, count) = (blocks.usual, length / blocks.usual);
    let totals = spans(tasks, line, reducer, &args, Spans { start: 0, count, step: block, length: block });
    let most = states(tasks, &line.with_row(count), &Reducer::new(Merging(reducer.clone())), &totals);
    let tail = spans(tasks, line, reducer, &args, Spans::one(count * block..length));
    if count * block == length { most } else { reducer.merge(&mut tasks.graph.ir, &most, &tail) }
}

impl Tasks {
    /// For each row, the `value` that all its points have.
    pub(super) fn any_one(&mut self, space: &Space, value: Val) -> Val {
        let ty = self.graph.ir.ty(value);
        let bits = if ty == Ty::Bool { value } else { self.graph.ir.bitcast(value, ty.unsigned()) };
        let bits = self.repeat(space, Op::Max, bits);
        self.graph.ir.bitcast(bits, ty)
    }
}
