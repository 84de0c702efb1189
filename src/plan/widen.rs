//! Repeats a reduction along the short kept axes of another over the same elements, so that both share a pass.
//!
//! The test for NaN then rides with several quantiles, and the sums of a table's columns with those of their products.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::task::{Task, TaskId, Tasks, count};
use super::{Axis, AxisRole};
use crate::graph::{Leaf, Placement, Strides, row_major};

/// A read, but for the axes that it does not move along: its source, its offset, and each other axis with its stride.
type Walk = (TaskId, i64, SmallVec<[(Axis, i64); 4]>);

/// The walks of a task's reads that move along every reduced axis, each with the axes that it moves along.
fn walks(tasks: &Tasks, id: TaskId) -> Vec<(Walk, Vec<usize>)> {
    let (task, leaves) = (&tasks.list[id], tasks.leaves(id));
    let walk = |(source, read): (TaskId, &Placement)| {
        let strides = read.strides(task.shape.len());
        let is_whole = task.axes().all(|axis| strides[axis] != 0 || !task.reduced[axis]);
        let moving: Vec<usize> = task.axes().filter(|&axis| strides[axis] != 0).collect();
        let step = |&axis: &usize| (Axis { extent: task.shape[axis], role: task.role(axis) }, strides[axis]);
        (is_whole && read.spread.is_none() && tasks.list[source].is_in_memory())
            .then(|| ((source, read.offset, moving.iter().map(step).collect()), moving))
    };
    tasks.reads(&leaves).filter_map(walk).collect()
}

/// The plain reductions of long rows that always run.
pub fn large_reductions(tasks: &Tasks) -> Vec<TaskId> {
    let is_large = |&id: &TaskId| {
        let task = &tasks.list[id];
        task.reducer().is_some()
            && task.flag.is_none()
            && task.row() >= tasks.capacity.launch_points / 16
            && tasks.line_axis(&task.values, task.shape.len()).is_none()
    };
    tasks.live().into_iter().filter(is_large).collect()
}

pub fn widen(tasks: &mut Tasks) {
    let large = large_reductions(tasks);
    let mut wide: FxHashMap<Walk, (TaskId, Vec<usize>)> = FxHashMap::default();
    for &id in &large {
        for (walk, moving) in walks(tasks, id) {
            let repeats =
                count(&tasks.list[id].shape) / walk.2.iter().map(|step| step.0.extent).product::<u64>().max(1);
            if (2..=tasks.capacity.shared_results).contains(&repeats) {
                wide.entry(walk).or_insert((id, moving));
            }
        }
    }
    for id in if wide.is_empty() { Vec::new() } else { large } {
        let axes = tasks.list[id].axes().count();
        let host = walks(tasks, id).into_iter().filter(|it| it.1.len() == axes).find_map(|it| wide.get(&it.0));
        if let Some((host, places)) = host.filter(|host| !leads_to(tasks, id, host.0) && !leads_to(tasks, host.0, id)) {
            tasks.list[id] = widened(tasks, id, *host, places);
        }
    }
}

/// Whether `last` needs `first`, however indirectly.
pub fn leads_to(tasks: &Tasks, first: TaskId, last: TaskId) -> bool {
    let (mut seen, mut waiting) = (FxHashSet::default(), vec![last]);
    while let Some(id) = waiting.pop() {
        waiting.extend(tasks.needs(id).into_iter().filter(|&need| seen.insert(need)));
    }
    seen.contains(&first)
}

/// A task with the results of `id`, taken from the same reduction over the space of `host`, where its axes have `places`.
fn widened(tasks: &mut Tasks, id: TaskId, host: TaskId, places: &[usize]) -> Task {
    let (task, Task { shape, reduced, .. }) = (tasks.list[id].clone(), tasks.list[host].clone());
    let values = tasks.graph.remap(&task.values, |read| {
        let (own, mut strides) = (read.strides(task.shape.len()), Strides::from_elem(0, shape.len()));
        task.axes().zip(places).for_each(|(axis, &place)| strides[place] = own[axis]);
        Placement::new(read.offset, &shape, &strides)
    });
    let wide = Task { values, shape, reduced, ..task.clone() };
    let (units, mut strides) = (row_major(&wide.part(AxisRole::Kept)), Strides::from_elem(0, task.shape.len()));
    task.axes().zip(places).for_each(|(axis, &place)| strides[axis] = units[place]);
    let read = tasks.add(wide);
    let (source, ty) = (tasks.source_of(read), tasks.graph.ir.ty(read));
    task.replaced_by(tasks.graph.leaf(Leaf::Read(source, Placement::new(0, &task.result(), &strides)), ty))
}
