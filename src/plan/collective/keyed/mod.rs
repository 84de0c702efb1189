//! Reductions by key.
//!
//! A few keys are a plain reduction with one more axis. Otherwise a reducer is taken apart into steps, each of which
//! repeats one operation and may gather the results before it at its own key. Each step then becomes folds of integer
//! words into tables, which atomics can do in any order with the same result. A reducer with no steps is left whole.

mod segments;
mod steps;
mod sums;

use self::steps::Keys;
use super::Space;
use super::rank::shrunk;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Collective, Placement};
use crate::ir::{Op, Ty, Val};
use crate::plan::task::{Job, Task, TaskId, Tasks, count, distinct};
use crate::plan::{Density, Tables, steps as plain_steps};
use crate::reducer::{Meaning, Operator, Order, Reducer, Shortcut, Steps};

pub use self::segments::try_segments;
pub use self::sums::in_digits;

/// The most results for which a table on chip is as fast as any other way.
const SMALL_TABLE: u64 = 1 << 12;
/// The most keys whose states a thread keeps for one column of wide rows, where a table would not fit on chip.
const KEYS_OF_COLUMNS: u64 = 16;
/// A reduction that is the same for so many columns reads little enough to have a launch of its own.
const MANY_COLUMNS: u64 = 16;

/// The live reductions by key, each with its reducer and its number of keys.
fn all(tasks: &Tasks) -> Vec<(TaskId, Reducer, u64)> {
    let by_key = |id: TaskId| match &tasks.list[id].job {
        Job::Collective(Collective::ByKey { reducer, size }) => Some((id, reducer.clone(), *size)),
        _ => None,
    };
    if (0..tasks.list.len()).any(|id| by_key(id).is_some()) {
        tasks.live().into_iter().filter_map(by_key).collect()
    } else {
        Vec::new()
    }
}

/// Leaves only reductions by key that repeat one operation or have no steps. Reproducible mode refuses the latter.
pub fn in_steps(tasks: &mut Tasks) -> Result<()> {
    for (id, reducer, size) in all(tasks) {
        // For less, a launch of its own would cost more than it saves.
        if count(&tasks.list[id].shape) >= tasks.capacity.launch_points {
            once_for_all_columns(tasks, id, Collective::ByKey { reducer, size });
        }
    }
    for (id, reducer, size) in all(tasks) {
        let task = tasks.list[id].clone();
        if is_dense(tasks, &task, &reducer, size) {
            tasks.list[id] = dense(tasks, &task, &reducer, size);
        } else if let Some(results) = Keys::of(tasks, &task).steps_of(&reducer, &task.values[..task.values.len() - 1]) {
            tasks.list[id] = task.replaced_by(results[0]);
        } else if tasks.graph.reproducible && reducer.order() != Order::Free {
            return Err(plain_steps::depends_on_order(&reducer, ""));
        }
    }
    Ok(())
}

/// Gives the variances of `float32` values by key a shorter form, where tables are private and so have room for `float64`.
pub fn widen_variances(tasks: &mut Tasks) {
    if tasks.capacity.tables == Tables::Shared {
        return;
    }
    for (id, reducer, size) in all(tasks) {
        let task = tasks.list[id].clone();
        if reducer.meaning() == Meaning::SquaredDeviations
            && task.dtype == DType::F32
            && !is_dense(tasks, &task, &reducer, size)
        {
            tasks.list[id] = task.replaced_by(Keys::of(tasks, &task).wide_deviations(task.values[0], task.values[1]));
        }
    }
}

/// Leaves only folds into tables.
pub fn spell_out(tasks: &mut Tasks) {
    for (id, reducer, size) in all(tasks) {
        once_for_all_columns(tasks, id, Collective::ByKey { reducer, size });
    }
    for (id, reducer, size) in all(tasks) {
        if let Some(task) = Some(tasks.list[id].clone()).filter(|task| is_dense(tasks, task, &reducer, size)) {
            tasks.list[id] = dense(tasks, &task, &reducer, size);
        }
    }
    if tasks.capacity.tables == Tables::Shared || tasks.graph.reproducible {
        in_digits(tasks);
    }
    for (id, reducer, _) in all(tasks) {
        let task = tasks.list[id].clone();
        let value = in_words(&mut Keys::of(tasks, &task), &reducer, task.values[0]);
        // One that is in words already comes back as itself.
        let is_another = |&value: &Val| tasks.reads(&tasks.graph.ir.inputs(&[value])).all(|(source, _)| source != id);
        if let Some(value) = value.filter(is_another) {
            tasks.list[id] = task.replaced_by(value);
        }
    }
    for (id, reducer, size) in all(tasks) {
        tasks.list[id] = tally(tasks, tasks.list[id].clone(), reducer, size);
    }
}

/// Reduces what is the same in every column, such as the count of each key, for one of them.
fn once_for_all_columns(tasks: &mut Tasks, id: TaskId, kind: Collective) {
    let task = tasks.list[id].clone();
    let all = tasks.graph.ir.list(&task.values);
    let (space, leaves) =
        (shrunk(tasks, &Space::of(&task, "what every column shares is reduced by key once"), all), tasks.leaves(id));
    let read: u64 = tasks.reads(&leaves).map(|(_, read)| distinct(read, &task.shape)).sum();
    let columns = if tasks.capacity.tables == Tables::Shared { MANY_COLUMNS } else { 2 };
    if count(&space.shape).max(read).saturating_mul(columns) <= count(&task.shape) && task.results() > 0 {
        tasks.list[id] = task.replaced_by(tasks.collect(&space, kind, task.values.clone()));
    }
}

/// Whether it is cheaper to compare each element with every key than to fold it into a table.
fn is_dense(tasks: &Tasks, task: &Task, reducer: &Reducer, size: u64) -> bool {
    let is_plain = reducer.operator().is_some_and(|op| op != Op::Mul);
    let has_columns = || shrunk(tasks, &Space::of(task, ""), task.values[task.values.len() - 1]).rows() == 1;
    // The most keys; and the most work that costs less than a table's further launches.
    let (keys, work) = match tasks.capacity.tables {
        Tables::Shared if task.density == Density::Once => (1, 1 << 22),
        Tables::Shared if is_plain && task.results() > SMALL_TABLE && has_columns() => (KEYS_OF_COLUMNS, 1 << 22),
        Tables::Shared => (if is_plain { 4 } else { 8 }, 1 << 22),
        Tables::Private => (2, 1 << 12),
    };
    size <= keys || count(&task.shape).saturating_mul(size) <= work || reducer.order() == Order::Matters
}

fn dense(tasks: &mut Tasks, task: &Task, reducer: &Reducer, size: u64) -> Task {
    let space = Space::of(task, "each element is compared with every key, as there are few");
    let axis = space.axis();
    let (mut args, shape) = tasks.cut(&task.values, (&space, axis), 0, &[(size, 0), (space.shape[axis], 1)]);
    let key = args.pop().expect("the last argument is the key");
    let each = tasks.index(Placement::along(axis, &shape), tasks.graph.ir.ty(key));
    let counts = tasks.graph.ir.eq(key, each);
    let (reducer, args) = reducer.masking(&mut tasks.graph.ir, counts, &args);
    let mut reduced = space.reduced.clone();
    reduced.insert(axis, false);
    space.own(Task::reduction(reducer, args, shape, reduced))
}

impl Keys<'_> {
    /// The results of `reducer` from reductions that each repeat one operation, unless it is one or has no such form.
    fn steps_of(&mut self, reducer: &Reducer, args: &[Val]) -> Option<Vec<Val>> {
        let (Meaning::Other, Some(Shortcut::Pick(op))) = (reducer.meaning(), reducer.shortcut()) else {
            return reducer.in_steps(self, args);
        };
        let (best, ir) = (self.repeat(op, args[0]), self.ir());
        let (is_nan, is_equal) =
            (if ir.ty(best).is_float() { ir.is_nan(args[0]) } else { ir.bool(false) }, ir.eq(args[0], best));
        let (attains, none) = (ir.or(is_nan, is_equal), ir.int(ir.ty(args[1]), -1));
        let index = ir.select(attains, args[1], none);
        Some(vec![self.repeat(Op::Min, index)])
    }

    /// The squared deviations of `float32` values by the plain two-pass formula, which in `float64` needs no correction
    /// and cannot overflow.
    fn wide_deviations(&mut self, counts: Val, value: Val) -> Val {
        let [zero, wide_zero] = [Ty::F32, Ty::F64].map(|ty| self.ir().int(ty, 0));
        let counted = self.ir().select(counts, value, zero);
        let wide = self.ir().cast(counted, Ty::F64);
        let (sum, count) = (self.fold(wide_sum(), wide), self.count(counts, Ty::F64));
        let ir = self.ir();
        let mean = ir.div(sum, count);
        let deviation = ir.sub(wide, mean);
        let square = ir.mul(deviation, deviation);
        let square = ir.select(counts, square, wide_zero);
        let squares = self.fold(wide_sum(), square);
        self.ir().cast(squares, Ty::F32)
    }
}

/// The sum of `float32` terms in `float64`, which needs no compensation.
fn wide_sum() -> Reducer {
    Reducer::new(Operator(Op::Add, Ty::F64))
}

/// The result of a reducer that repeats an operation, from folds of words whose identity is zero.
fn in_words(keys: &mut Keys, reducer: &Reducer, value: Val) -> Option<Val> {
    let (op, identity) = (reducer.operator()?, reducer.fields()[0].identity);
    let (ty, ir) = (identity.ty, keys.ir());
    // Its own inverse, and it turns a least into a greatest and `And` into `Or`.
    let opposite = |ir: &mut crate::ir::Ir, value| match op {
        Op::Min if ty.is_float() => ir.neg(value),
        Op::Min | Op::And => ir.not(value),
        _ => value,
    };
    let total = match op {
        Op::Add if !ty.is_float() => {
            let term = reducer.lift(ir, &[value])[0];
            let term = ir.cast(term, ty.unsigned());
            keys.fold_words(Op::Add, term)
        }
        // Only a private table is left with these. It has room for `float32` terms in `float64`, or else compensates.
        Op::Add if *reducer != wide_sum() => {
            let wide = ir.cast(value, Ty::F64);
            keys.fold(if ty == Ty::F32 { wide_sum() } else { Reducer::repeating(op, ty, u64::MAX) }, wide)
        }
        Op::Min | Op::Max => {
            let [word, least] = [value, ir.constant(identity)].map(|value| {
                let value = opposite(ir, value);
                ir.sortable(value)
            });
            let (most, ir) = (keys.fold_words(Op::Max, word), keys.ir());
            let most = ir.max(most, least);
            ir.unsorted(most, ty)
        }
        Op::And | Op::Or | Op::Xor => {
            let value = opposite(ir, value);
            let word = ir.cast(value, ty.unsigned());
            keys.fold_words(if op == Op::Xor { op } else { Op::Or }, word)
        }
        _ => return None,
    };
    let total = keys.ir().cast(total, ty);
    Some(opposite(keys.ir(), total))
}

/// A reduction by key as a fold into one flat table.
fn tally(tasks: &mut Tasks, mut task: Task, reducer: Reducer, size: u64) -> Task {
    let (mut result, axis) = (task.result(), Space::of(&task, "").axis());
    let (entries, stride) = (count(&result), count(&result[axis + 1..]));
    let key = task.values.pop().expect("the last argument is the key");
    let key = tasks.graph.ir.cast(key, tasks.graph.ir.ty(key).unsigned());
    let mut entry = tasks.graph.ir.cast(key, Ty::U32);
    if entries > size {
        let (strides, further) = (crate::graph::row_major(&result), tasks.with_size(Op::Mul, entry, stride));
        result[axis] = 1;
        let first = tasks.index(Placement::new(0, &result, &strides), Ty::U32);
        entry = tasks.graph.ir.add(first, further);
    }
    if entry != key {
        let (is_known, none) = (tasks.with_size(Op::Lt, key, size), tasks.graph.ir.int(Ty::U32, -1));
        entry = tasks.graph.ir.select(is_known, entry, none);
    }
    task.values.push(entry);
    Task { job: Job::Tally { reducer, entries }, ..task }
}
