//! `argmin` and `argmax` over broadcast pairs, as in a search for the nearest centre, in two steps.
//!
//! Arithmetic bounds such a search, and to keep an index at every pair costs nearly as much as a short distance. So one
//! pass keeps only the number of the first chunk with the best value, and a far shorter one looks in that chunk.

use indexmap::IndexMap;

use super::collective::Space;
use super::task::{Job, Task, TaskId, Tasks, count, distinct};
use super::{Tables, budget, instructions};
use crate::graph::Placement;
use crate::ir::{Op, Val};
use crate::reducer::{ArgExtremum, Element, Reducer, Shortcut, Tile};

/// The pairs that share an index. Twice as many would not fit a thread's registers.
const CHUNK: u64 = 16;
/// The fewest chunks in a row for which the second step is a small part of the work.
const FEWEST_CHUNKS: u64 = 16;
/// The most operations for a pair beside which its index shows.
const CHEAP_PAIR: u64 = 24;

pub fn in_two_steps(tasks: &mut Tasks) {
    if tasks.capacity.tables == Tables::Private {
        return;
    }
    let mut by_space = IndexMap::<_, Vec<TaskId>>::new();
    for id in tasks.live() {
        by_space.entry(tasks.list[id].shape.clone()).or_default().push(id);
    }
    for group in by_space.values() {
        let picks = |&id: &TaskId| Some((id, picked(tasks, &tasks.list[id])?));
        let Some((id, op)) = group.iter().find_map(picks) else { continue };
        let task = tasks.list[id].clone();
        // Anything else over these pairs would have shared the plain pass, and now need one of its own.
        let is_extremum = |other: &Task| {
            other.reducer().and_then(Reducer::operator) == Some(op)
                && (other.values[0], &other.reduced, other.flag) == (task.values[0], &task.reduced, task.flag)
        };
        if !group.iter().all(|&other| other == id || is_extremum(&tasks.list[other])) {
            continue;
        }
        let Some((candidates, args)) = candidates(tasks, &task, op) else { continue };
        for &id in group {
            let own = &mut tasks.list[id];
            own.values = args[..own.values.len()].to_vec();
            (own.shape, own.note) = (candidates.shape.clone(), Some(candidates.note.into()));
        }
    }
}

/// Whether it picks the least or the greatest, if a task is a long search along one axis of cheap pairs.
fn picked(tasks: &Tasks, task: &Task) -> Option<Op> {
    let Job::Reduce(reducer) = &task.job else { return None };
    let Some(Shortcut::Pick(op)) = reducer.shortcut() else { return None };
    let (ir, space, points) = (&tasks.graph.ir, Space::of(task, ""), count(&task.shape));
    let leaves = ir.inputs(&task.values[..1]);
    let largest = tasks.reads(&leaves).map(|(_, read)| distinct(read, &task.shape)).max()?;
    let cost: u64 = ir.reachable(&task.values[..1]).into_iter().map(|value| instructions(ir.node(value))).sum();
    let (source, position) = tasks.leaf_of(task.values[1])?.read()?;
    let applies = space.reduced_axes().count() == 1
        && tasks.list[source].job == Job::Index
        && *position == Placement::along(space.axis(), &task.shape)
        && task.row() >= FEWEST_CHUNKS * CHUNK
        && points >= 16 * largest.max(tasks.capacity.launch_points)
        && cost <= CHEAP_PAIR
        // The lesser of two wider values takes as many instructions as to choose an index too.
        && ir.ty(task.values[0]).bytes() == 4
        // The second step gathers, which takes many kernels from an array that is too large to bind.
        && tasks.longest_bound(&space, &task.values[..1]) == u64::MAX
        && !tasks.has_checks(&task.values);
    applies.then_some(op)
}

/// The space of each row's best whole chunk and of what follows the last, with the task's arguments there.
fn candidates(tasks: &mut Tasks, task: &Task, op: Op) -> Option<(Space, Vec<Val>)> {
    let line = Space::of(task, "the chunk with the best pair is found first");
    let (axis, value, ty) = (line.axis(), task.values[0], tasks.graph.ir.ty(task.values[1]));
    let chunks = line.with_row(line.row() / CHUNK);
    let valid = tasks.graph.ir.bool(true);
    let element =
        |start| Element { args: tasks.cut(&[value], (&line, axis), start, &[(chunks.row(), CHUNK as i64)]).0, valid };
    let tile = Tile { elements: (0..CHUNK).map(element).collect(), ascending: true };
    let extremum = Reducer::repeating(op, tasks.graph.ir.ty(value), CHUNK);
    let best = extremum.fold(&mut tasks.graph.ir, None, &tile)[0];
    budget::fits_alone(tasks, task, tasks.graph.ir.inputs(&[best])).then_some(())?;
    let number = tasks.position(&chunks, axis, ty);
    let first = Reducer::new(ArgExtremum { op, value: tasks.graph.ir.ty(value), index: ty });
    let number = tasks.reduce(&chunks, first, vec![best, number]);

    let candidates = line.with_row(CHUNK + line.row() % CHUNK).noting("the best pair is found in its chunk");
    let (within, start) = (tasks.position(&candidates, axis, ty), tasks.graph.ir.with(Op::Mul, number, CHUNK));
    let mut position = tasks.graph.ir.add(start, within);
    if candidates.row() > CHUNK {
        let (is_whole, last) = (
            tasks.graph.ir.with(Op::Lt, within, CHUNK),
            tasks.with_size(Op::Add, within, line.row() - candidates.row()),
        );
        position = tasks.graph.ir.select(is_whole, position, last);
    }
    let value = tasks.take(&[value], (&line, axis), position, &candidates)[0];
    Some((candidates, vec![value, position]))
}
