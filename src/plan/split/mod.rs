//! A program over arrays whose rows are dealt out to shards.
//!
//! The graph is bound to the whole arrays, so counts, indices and views mean what they always do. A task that reads
//! split data is *cut* along the axis that runs with the rows, and each point goes to the shard that owns its row. A
//! reduction across the cut gives a state on each shard, and its result is an input of the passes after the merge.

mod across;
mod cut;
mod local;
mod merge;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use self::across::Across;
use self::cut::Cut;
pub use self::local::{Local, Part};
pub use self::merge::Merged;
use super::Capacity;
use super::collective::keyed;
use super::rewrite::{Revisits, rewrite};
use super::task::{Job, Task, TaskId, Tasks};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Graph, Shape};
use crate::reducer::Order;

pub struct Split {
    /// A task across a cut has become a formula of new inputs: the results of `passes`, in order.
    tasks: Tasks,
    /// The tasks that are needed, in order, each with how many passes must be merged before it.
    order: Vec<(TaskId, usize)>,
    cuts: FxHashMap<TaskId, Cut>,
    /// For each task with a cut, the tasks with one that it reads, and how many rows from a point's own.
    reaches: FxHashMap<TaskId, Vec<(TaskId, u64)>>,
    /// The tasks that a cut does not simply divide among the shards.
    across: FxHashMap<TaskId, Across>,
    /// For each pass, the tasks whose states are merged. There is at least one pass.
    passes: Vec<Vec<(Task, Across)>>,
    /// How many rows beyond its own a shard reads, on either side.
    pub halo: u64,
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::Unsupported(format!("the program cannot run on parts of its arrays, as it {what}")))
}

impl Split {
    /// `arrays` has, for each of the graph's buffers that is split, its row-major shape and the axis of its rows.
    pub fn new(graph: &Graph, arrays: &[Option<(Shape, usize)>], capacity: Capacity) -> Result<Split> {
        let mut tasks = Tasks::new(graph, capacity);
        super::store::store_iterated(&mut tasks);
        keyed::in_steps(&mut tasks)?;
        if graph.reproducible {
            super::steps::free_of_order(&mut tasks)?;
            keyed::in_digits(&mut tasks);
        }
        let (cuts, reaches, across) = Default::default();
        let mut split = Split { order: Vec::new(), cuts, reaches, across, passes: vec![Vec::new()], halo: 0, tasks };
        split.find_cuts(arrays)?;
        if !graph.reproducible {
            let is_total = |id| matches!(split.across.get(&id), Some(Across::Total(_)));
            rewrite(&mut split.tasks, &Revisits::Never(&is_total));
            split.find_cuts(arrays)?;
        }

        let mut ready = vec![0; split.tasks.list.len()];
        let mut passes: Vec<IndexMap<_, Vec<TaskId>>> = vec![IndexMap::new()];
        for id in split.tasks.live() {
            ready[id] = split.tasks.needs(id).into_iter().map(|need| ready[need]).max().unwrap_or(0);
            if let Some(&across) = split.across.get(&id).filter(|&&across| across != Across::Apart) {
                let (Task { job, values, shape, reduced, flag, .. }, _) = whole(&split.tasks.list[id]);
                passes.resize_with(passes.len().max(ready[id] + 1), IndexMap::new);
                passes[ready[id]].entry((across, (job, values, shape, reduced, flag))).or_default().push(id);
                ready[id] += 1;
            }
            split.order.push((id, ready[id]));
        }
        let mut buffers = graph.buffers.len();
        let mut close = |(pass, folds): (usize, IndexMap<_, Vec<TaskId>>)| {
            let mut folds: Vec<(Across, Vec<TaskId>)> =
                folds.into_iter().map(|((across, _), members)| (across, members)).collect();
            // The host merges these, after the graph that merges the others.
            folds.sort_by_key(|(across, _)| matches!(across, Across::Least(_)));
            folds.into_iter().map(|(across, members)| (split.hand_over(&members, pass, &mut buffers), across)).collect()
        };
        let passes = passes.into_iter().enumerate().map(&mut close).collect();
        Ok(Split { passes, ..split })
    }

    /// Makes the results of one fold, which `members` select from, inputs of the passes after `pass`. They become the
    /// next `buffers`. It gives the fold.
    fn hand_over(&mut self, members: &[TaskId], pass: usize, buffers: &mut usize) -> Task {
        let (fold, mut results) = (whole(&self.tasks.list[members[0]]).0, Vec::new());
        let types = fold.any_reducer().map(|reducer| reducer.results().into_iter().map(|ty| ty.dtype()).collect());
        for dtype in types.unwrap_or(vec![fold.dtype]) {
            self.order.insert(0, (self.tasks.list.len(), pass + 1));
            results.push(self.tasks.add(Task::new(Job::Given(*buffers), Vec::new(), fold.result(), dtype)));
            *buffers += 1;
        }
        for &id in members {
            let task = &self.tasks.list[id];
            self.tasks.list[id] = task.replaced_by(results[whole(task).1]);
        }
        fold
    }

    pub fn passes(&self) -> usize {
        self.passes.len()
    }

    /// Whether all of a pass waits on flags. While those are down, it need not see the data.
    pub fn waits_on_flags(&self, pass: usize) -> bool {
        !self.passes[pass].is_empty() && self.passes[pass].iter().all(|(task, _)| task.flag.is_some())
    }

    /// Whether the states of a pass must be kept apart until all are there, as their order matters.
    pub fn is_in_order(&self, pass: usize) -> bool {
        let is_ordered = |task: &Task| task.any_reducer().is_some_and(|reducer| reducer.order() == Order::Matters);
        self.carries(pass) || self.passes[pass].iter().any(|(task, _)| is_ordered(task))
    }

    /// Whether a pass has results that differ from shard to shard: the state of a scan where each begins.
    pub fn carries(&self, pass: usize) -> bool {
        self.passes[pass].iter().any(|(_, across)| matches!(across, Across::Before(_)))
    }

    /// The type and length of each array in a pass's state.
    pub fn state(&self, pass: usize) -> Vec<(DType, u64)> {
        let fields = |task: &Task| -> Vec<DType> {
            match task.any_reducer() {
                Some(reducer) => reducer.stored_fields().into_iter().map(|(_, ty)| ty.dtype()).collect(),
                None => vec![DType::U64, DType::I64],
            }
        };
        self.passes[pass]
            .iter()
            .flat_map(|(task, _)| fields(task).into_iter().map(|dtype| (dtype, task.results())))
            .collect()
    }

    /// For each output, the axis along which shards have different parts of it, if they do.
    pub fn output_axes(&self) -> Vec<Option<usize>> {
        self.tasks.goals.iter().map(|id| self.cuts.get(id).map(|cut| cut.axis)).collect()
    }

    /// At most how many bytes a shard stores for each of its rows, besides its inputs.
    pub fn bytes_per_row(&self) -> u64 {
        let computed = self.cuts.iter().filter(|(id, _)| !matches!(self.tasks.list[**id].job, Job::Given(_)));
        computed.map(|(&id, cut)| self.tasks.bytes(id) / self.tasks.list[id].shape[cut.axis].max(1)).sum()
    }
}

/// A task with all the results of its reducer, and the number of the one that it gives.
fn whole(task: &Task) -> (Task, usize) {
    task.any_reducer()
        .map_or((task.clone(), 0), |reducer| (task.with_reducer(reducer.source().0.clone()), reducer.source().1))
}
