//! Writes a short reduction out inside the formula that uses it.

use rustc_hash::FxHashSet;

use super::task::{Job, Moves, Task, TaskId, Tasks, coordinates, count, distinct, seen_through};
use super::{AxisRole, budget, collective, prepare};
use crate::graph::{Collective, Placement, row_major};
use crate::ir::Val;
use crate::reducer::{Element, Reducer, Tile};

/// The longest reduction that is written out inside an elementwise formula, inside another reduction, and inside a
/// reduction over broadcast pairs, whose intermediate would be larger than any input.
const MAX_INLINE_IN_MAP: u64 = 4;
const MAX_INLINE_IN_REDUCTION: u64 = 32;
const MAX_INLINE_IN_PAIRS: u64 = 256;
/// The most nodes that writing out one reduction or formula may add.
pub const MAX_INLINED_NODES: u64 = 4096;

pub fn unroll(tasks: &mut Tasks) {
    // Users first: what is unrolled into all its users is then no longer live.
    let (live, mut gathered) = (tasks.live(), FxHashSet::default());
    for &id in &live {
        gathered.extend(tasks.reads(&tasks.leaves(id)).filter_map(|(source, read)| read.spread.map(|_| source)));
    }
    for id in live.into_iter().rev() {
        unflatten(tasks, id);
        while unroll_reads(tasks, id, &gathered) {}
    }
}

/// Gives a reduction of all the results of a short one, laid flat, their shape. It can then be written out.
fn unflatten(tasks: &mut Tasks, id: TaskId) {
    let user = &tasks.list[id];
    if user.any_reducer().is_none() || user.axes().count() != 1 || user.row() == 1 {
        return;
    }
    let (leaves, flat) = (tasks.leaves(id), Placement::contiguous(&user.shape));
    let is_short = |inner: &&Task| {
        inner.reducer().is_some() && inner.row() <= MAX_INLINE_IN_REDUCTION && inner.results() == user.row()
    };
    let inner = tasks.reads(&leaves).filter(|read| *read.1 == flat).map(|read| &tasks.list[read.0]).find(is_short);
    if let Some(shape) = inner.map(Task::result).filter(|shape| shape.iter().filter(|&&extent| extent > 1).count() > 1)
    {
        prepare::reshape(tasks, id, &shape);
    }
}

/// Replaces reads by their formulas where that is better, and says whether it did. What is `gathered` is stored anyway.
fn unroll_reads(tasks: &mut Tasks, id: TaskId, gathered: &FxHashSet<TaskId>) -> bool {
    let user = tasks.list[id].clone();
    if tasks.graph.ir.reachable(&user.values).len() as u64 > 4 * MAX_INLINED_NODES || count(&user.shape) == 0 {
        return false;
    }
    let in_window = collective::is_window(tasks, &user);
    let values = tasks.substitute(&user.values, |tasks, source, placement| {
        let inner = &tasks.list[source];
        let is_short = inner.reducer().is_some() && inner.row() <= MAX_INLINE_IN_PAIRS;
        let slides = || inner.row() > MAX_INLINE_IN_MAP && (in_window || collective::is_window(tasks, inner));
        (is_short && !gathered.contains(&source) && !slides()).then(|| unrolled(tasks, &user, source, placement))?
    });
    if values == user.values || !budget::fits_alone(tasks, &user, tasks.graph.ir.inputs(&values)) {
        return false;
    }
    tasks.list[id].values = values;
    tasks.list[id]
        .note
        .get_or_insert_with(|| "a short reduction is written out inside the formula that uses it".into());
    true
}

/// A read of the reduction `source` as a formula over the user's space, if it is better written out.
fn unrolled(tasks: &mut Tasks, user: &Task, source: TaskId, placement: &Placement) -> Option<Val> {
    let row = tasks.list[source].row();
    if row == 0 || (row > 1 && user.space().eq(tasks.list[source].space())) {
        return None;
    }
    let (inner, leaves) = (tasks.list[source].clone(), tasks.leaves(source));
    let largest = tasks.reads(&leaves).map(|(_, read)| distinct(read, &inner.shape)).max().unwrap_or(0);
    let (longest, repeats) = match user.job {
        _ if user.is_elementwise() => (MAX_INLINE_IN_MAP, 1),
        _ if inner.results() / 4 > largest => (MAX_INLINE_IN_PAIRS, 4),
        // A thread holds a short row whole, and finds its key once.
        Job::Collective(Collective::ByKey { .. }) => (MAX_INLINE_IN_REDUCTION, 8),
        _ => (MAX_INLINE_IN_REDUCTION, 4),
    };
    let repeated = count(&user.shape) / distinct(placement, &user.shape) > repeats;
    let nodes = tasks.graph.ir.reachable(&inner.values).len() as u64;
    if row > 1 && (row > longest || repeated || row * nodes > MAX_INLINED_NODES) {
        return None;
    }
    let (origin, moves) = coordinates(placement, &user.shape, &inner.part(AxisRole::Kept))?;
    Some(written_out(tasks, &inner, inner.reducer()?, (&origin, &moves), &user.shape))
}

/// The results of a reduction as a formula, in a view of `shape` that starts at `origin` and has these `moves`.
pub fn written_out(
    tasks: &mut Tasks,
    inner: &Task,
    reducer: &Reducer,
    (origin, moves): (&[i64], &Moves),
    shape: &[u64],
) -> Val {
    let (rows, valid) = (inner.part(AxisRole::Reduced), tasks.graph.ir.bool(true));
    let element = |place: u64| {
        let along = row_major(&rows).into_iter().zip(&rows).map(|(unit, extent)| (place / unit as u64 % extent) as i64);
        let point: Vec<i64> = origin.iter().zip(along).map(|(origin, along)| origin + along).collect();
        Element { args: tasks.graph.remap(&inner.values, |read| seen_through(read, &point, moves, shape)), valid }
    };
    let tile = Tile { elements: (0..inner.row()).map(element).collect(), ascending: true };
    let state = reducer.fold(&mut tasks.graph.ir, None, &tile);
    reducer.finish(&mut tasks.graph.ir, &state)[0]
}
