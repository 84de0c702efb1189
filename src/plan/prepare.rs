//! Rewrites of whole tasks, done before any are fused: each removes a pass or an intermediate array, or makes one safe.

use indexmap::IndexMap;

use super::task::{Job, Mask, Task, TaskId, Tasks, count, distinct};
use super::{Axis, AxisRole, trim};
use crate::graph::{Placement, Strides, row_major};
use crate::ir::{Op, Ty};
use crate::reducer::Reducer;

/// A row this long leaves so few results that reducing them again costs next to nothing.
const LONG_ROW: u64 = 64;

pub fn prepare(tasks: &mut Tasks) {
    if !tasks.graph.reproducible {
        trim::trim(tasks);
    }
    let live = tasks.live();
    for &id in &live {
        spell_out_trivial(tasks, id);
        separate_overlap(tasks, id);
    }
    if !tasks.graph.reproducible {
        reduce_in_two_steps(tasks, &live);
    }
    unflatten(tasks, &live);
}

/// Turns a reduction of no elements, or of one, into a plain array.
fn spell_out_trivial(tasks: &mut Tasks, id: TaskId) {
    let (task, ir) = (&tasks.list[id], &mut tasks.graph.ir);
    let state = match (task.reducer(), task.row()) {
        (Some(reducer), 0) => reducer.identity(ir),
        (Some(reducer), 1) => reducer.lift(ir, &task.values),
        _ => return,
    };
    let values = task.reducer().map(|reducer| reducer.finish(ir, &state)).unwrap_or_default();
    tasks.list[id] = task.replaced_by(values[0]);
}

/// Computes an update's right side first where it reads other elements of the array that it changes.
fn separate_overlap(tasks: &mut Tasks, id: TaskId) {
    let task = tasks.list[id].clone();
    let Job::Write { before, region } = &task.job else { return };
    if tasks.reads(&tasks.leaves(id)).any(|(source, placement)| source == *before && placement != region) {
        let note = Some("the right side of an update is stored first, as it overlaps the left".into());
        tasks.list[id].values = vec![tasks.add(Task { job: Job::Fill, note, ..task })];
    }
}

/// Where an array is reduced whole both flat and in its own shape, gives the flat tasks that shape, so that all share
/// the read. The stage merges the axes again.
fn unflatten(tasks: &mut Tasks, live: &[TaskId]) {
    let mut flat: IndexMap<u64, Vec<TaskId>> = IndexMap::new();
    for &id in live.iter().filter(|&&id| tasks.list[id].axes().count() == 1) {
        flat.entry(count(&tasks.list[id].shape)).or_default().push(id);
    }
    let has_any_shape = |task: &Task| {
        matches!(task.job, Job::Reduce(_) | Job::Fill | Job::Output(_))
            && tasks.line_axis(&task.values, task.shape.len()).is_none()
    };
    flat.retain(|_, ids| ids.iter().all(|&id| has_any_shape(&tasks.list[id])));
    for &id in live {
        let whole = &tasks.list[id];
        if whole.results() != 1 || whole.axes().count() < 2 || !flat.contains_key(&whole.row()) {
            continue;
        }
        let (shape, dense, leaves) = (whole.shape.clone(), Placement::contiguous(&whole.shape), tasks.leaves(id));
        let merges = |read: &Placement| distinct(read, &shape) == 1 || *read == dense;
        let shares =
            |&other: &TaskId| tasks.needs(other).iter().any(|&need| tasks.reads(&leaves).any(|it| it.0 == need));
        if !tasks.reads(&leaves).all(|(_, read)| merges(read)) || !flat[&whole.row()].iter().any(shares) {
            continue;
        }
        for other in flat.swap_remove(&count(&shape)).unwrap_or_default() {
            reshape(tasks, other, &shape);
        }
    }
}

/// Gives a task that has one axis another shape, with as many points.
pub fn reshape(tasks: &mut Tasks, id: TaskId, shape: &[u64]) {
    let task = &mut tasks.list[id];
    task.values = tasks.graph.remap(&task.values, |read| {
        let step: i64 = read.strides(task.shape.len()).iter().sum();
        let strides: Strides = row_major(shape).iter().map(|unit| unit * step).collect();
        Placement::new(read.offset, shape, &strides)
    });
    (task.reduced, task.shape) = (Mask::from_elem(!task.is_elementwise(), shape.len()), shape.into());
}

/// Where the same data is also reduced along fewer axes, reduces along those first, so that both share the read.
fn reduce_in_two_steps(tasks: &mut Tasks, live: &[TaskId]) {
    let reductions: Vec<TaskId> = live.iter().copied().filter(|&id| tasks.list[id].reducer().is_some()).collect();
    let direct = |id: TaskId| tasks.needs(id).iter().all(|&need| tasks.list[need].reducer().is_none());
    let (direct, dependent): (Vec<TaskId>, Vec<TaskId>) = reductions.into_iter().partition(|&id| direct(id));
    let mut spaces: IndexMap<Vec<Axis>, Vec<TaskId>> = IndexMap::new();
    direct.into_iter().for_each(|id| spaces.entry(tasks.list[id].space().collect()).or_default().push(id));
    for space in spaces.values() {
        let whole = tasks.list[space[0]].clone();
        let operators: Option<Vec<Op>> = space.iter().map(|&id| tasks.list[id].reducer()?.operator()).collect();
        let alike = |&id: &TaskId| tasks.list[id].shape == whole.shape && tasks.list[id].reduced == whole.reduced;
        let needs: Vec<TaskId> = space.iter().flat_map(|&id| tasks.needs(id)).collect();
        let narrower = spaces.values().map(|other| other[0]).find(|&other| {
            let part = &tasks.list[other];
            part.shape == whole.shape
                && (LONG_ROW..whole.row()).contains(&part.row())
                && part.reduced.iter().zip(&whole.reduced).all(|(part, whole)| part <= whole)
                && tasks.needs(other).iter().any(|need| needs.contains(need))
        });
        let (Some(operators), Some(narrower)) = (operators, narrower) else { continue };
        if !space.iter().all(alike) || dependent.iter().any(|&id| tasks.list[id].space().eq(whole.space())) {
            continue;
        }
        for (&id, op) in space.iter().zip(operators) {
            let mut first = Task { reduced: tasks.list[narrower].reduced.clone(), ..tasks.list[id].clone() };
            let (shape, ty) = (first.part(AxisRole::Kept), Ty::of(first.dtype));
            // A shorter sum needs less care, and may be the very one that is there.
            if ty.is_float() {
                first.job = Job::Reduce(Reducer::repeating(op, ty, first.row()));
            }
            let reducer = Reducer::repeating(op, ty, whole.row());
            tasks.list[id] = Task {
                note: Some("a reduction is finished from the partial results along fewer axes".into()),
                ..Task::reduction(reducer, vec![tasks.add(first)], shape, whole.reduced.clone())
            };
        }
    }
}
