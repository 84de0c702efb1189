//! Wide rows whose keys are sorted, or nearly: each key's result is a plain reduction from its first row to its last.
//!
//! That needs no table and no atomics, and takes any reducer. Finding those rows costs little beside the data, and shows
//! whether the keys are so. If they are not, a flag lets the tables be used.

use super::{KEYS_OF_COLUMNS, Keys, SMALL_TABLE, all, is_dense};
use crate::graph::{Collective, Placement};
use crate::ir::{Op, Ty, Val};
use crate::plan::Tables;
use crate::plan::collective::Space;
use crate::plan::collective::rank::shrunk;
use crate::plan::task::{Task, Tasks, count};
use crate::reducer::{Order, Reducer};

/// The fewest elements that share a key.
const NARROWEST_ROW: u64 = 16;
/// How many times over the segments may cover the rows.
const MOST_OVERLAP: u64 = 2;
/// A few threads go through a segment while the others finish the rest. So it may have a row for so many of the input's
/// elements, or else so many times the mean.
const ELEMENTS_PER_ROW: u64 = 1 << 17;
const MOST_OVER_MEAN: u64 = 8;

pub fn try_segments(tasks: &mut Tasks) {
    for (id, reducer, size) in all(tasks) {
        let task = tasks.list[id].clone();
        if applies(tasks, &task, &reducer, size) {
            let value = either(tasks, &task, &reducer, size);
            tasks.list[id] = task.replaced_by(value);
        }
    }
}

fn applies(tasks: &Tasks, task: &Task, reducer: &Reducer, size: u64) -> bool {
    let (space, key) = (Space::of(task, ""), task.values[task.values.len() - 1]);
    let strides = tasks.leading_read(&space, &task.values).strides(task.shape.len());
    let is_inner = |&axis: &usize| (1..strides[space.axis()].abs()).contains(&strides[axis].abs());
    let width: u64 = task.axes().filter(is_inner).map(|axis| task.shape[axis]).product();
    tasks.capacity.tables == Tables::Shared
        && count(&task.shape) >= tasks.capacity.launch_points
        && task.results() > SMALL_TABLE
        && size > KEYS_OF_COLUMNS
        && width >= NARROWEST_ROW
        && space.reduced_axes().count() == 1
        && space.counting() == Ty::U32
        && shrunk(tasks, &space, key).rows() == 1
        && reducer.order() != Order::Matters
        && !is_dense(tasks, task, reducer, size)
}

/// The results from segments, or else from tables.
fn either(tasks: &mut Tasks, task: &Task, reducer: &Reducer, size: u64) -> Val {
    let (space, mut args) = (Space::of(task, "the first and the last row of each key are found"), task.values.clone());
    let (axis, rows, key) = (space.axis(), space.row(), args.pop().expect("the last argument is the key"));
    let line = shrunk(tasks, &space, key);
    let (position, all_rows) = (tasks.position(&line, axis, Ty::U32), tasks.size(Ty::U32, rows));
    let from_ends = [tasks.graph.ir.with(Op::Add, position, 1), tasks.graph.ir.sub(all_rows, position)];
    let [end, from_last] = from_ends.map(|word| Keys::new(tasks, line.clone(), key, size).fold_words(Op::Max, word));
    let ir = &mut tasks.graph.ir;
    let start = ir.sub(all_rows, from_last);
    let (past, some) = (ir.max(end, start), ir.with(Op::Max, end, 1));
    let (length, last) = (ir.sub(past, start), ir.with(Op::Sub, some, 1));

    let longest = (count(&task.shape) / ELEMENTS_PER_ROW).max(MOST_OVER_MEAN * rows.div_ceil(size)).min(rows);
    let (longest, of_keys) =
        (longest.next_power_of_two(), line.with_row(size).noting("the keys are checked for order"));
    let wide = tasks.graph.ir.cast(length, Ty::U64);
    let (most, covered) = (tasks.repeat(&of_keys, Op::Max, length), tasks.repeat(&of_keys, Op::Add, wide));
    let fits = [tasks.with_size(Op::Le, most, longest), tasks.with_size(Op::Le, covered, MOST_OVERLAP * rows)];
    let fits = tasks.graph.ir.and(fits[0], fits[1]);
    let fails = tasks.graph.ir.not(fits);
    let (flag, is_raised) = tasks.flag(&of_keys.kept(), fails);
    let zero = tasks.graph.ir.int(Ty::U32, 0);
    let length = tasks.graph.ir.select(is_raised, zero, length);

    // The axis becomes two: the keys, and the rows of a segment.
    args.extend(tasks.stored(&line, &[key]));
    let (args, shape) = tasks.cut(&args, (&space, axis), 0, &[(1, 0), (rows, 1)]);
    let whole = space.reshaped(&shape, &[axis + 1]).noting("each key's rows are reduced from its first to its last");
    let segments = whole.with_extent(axis, size).with_extent(axis + 1, longest);
    let bounds = tasks.cut(&[start, last, length], (&of_keys, axis), 0, &[(size, 1), (1, 0)]).0;
    let step = tasks.position(&segments, axis + 1, Ty::U32);
    let row = tasks.graph.ir.add(bounds[0], step);
    let row = tasks.graph.ir.min(row, bounds[1]);
    let mut args = tasks.take(&args, (&whole, axis + 1), row, &segments);
    let key = args.pop().expect("the key is there");
    let (each, ir) = (tasks.position(&segments, axis, tasks.graph.ir.ty(key)), &mut tasks.graph.ir);
    let (is_own, is_inside) = (ir.eq(key, each), ir.lt(step, bounds[2]));
    let counts = ir.and(is_own, is_inside);
    let (masked, args) = reducer.masking(ir, counts, &args);
    let results = tasks.reduce(&segments, masked.ragged(), [&bounds[2..], &args].concat());
    let results = tasks.graph.remap(&[results], |_| Placement::contiguous(&task.result()))[0];

    let by_key = Collective::ByKey { reducer: reducer.clone(), size };
    let sure = tasks.collect(&Space { flag: Some(flag), ..space }, by_key, task.values.clone());
    tasks.graph.ir.select(is_raised, sure, results)
}
