//! A program over arrays whose rows are dealt out to shards.
//!
//! The graph is bound to the whole arrays, so counts, indices and views mean what they always do. A task that reads
//! split data is *cut* along the axis that runs with the rows, and each point goes to the shard that owns its row. A
//! reduction across the cut gives a state on each shard, and its result is an input of the passes after the merge.

mod local;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

pub use self::local::{Local, Part};
use super::rewrite::{Revisits, rewrite};
use super::task::{Job, Task, TaskId, Tasks, coordinates, count};
use super::{AxisRole, Capacity};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::graph::{Graph, Shape};
use crate::reducer::Reducer;

/// Point `i` along `axis` belongs to the shard that owns row `first_row + i`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cut {
    axis: usize,
    first_row: i64,
}

pub struct Split {
    /// A reduction across a cut has become a formula of new inputs: the results of `passes`, in order.
    tasks: Tasks,
    /// The tasks that are needed, in order, each with how many passes must be merged before it.
    order: Vec<(TaskId, usize)>,
    cuts: FxHashMap<TaskId, Cut>,
    /// For each pass, the reductions whose states are merged. There is at least one pass.
    passes: Vec<Vec<(Task, Cut)>>,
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
        if graph.reproducible {
            super::steps::free_of_order(&mut tasks)?;
        }
        let mut split =
            Split { order: Vec::new(), cuts: FxHashMap::default(), passes: vec![Vec::new()], halo: 0, tasks };
        if !graph.reproducible {
            let across = split.find_cuts(arrays)?;
            rewrite(&mut split.tasks, &Revisits::Never(&|id| across.contains_key(&id)));
        }
        let (across, mut ready) = (split.find_cuts(arrays)?, vec![0; split.tasks.list.len()]);
        let mut passes: Vec<IndexMap<_, Vec<TaskId>>> = vec![IndexMap::new()];
        for id in split.tasks.live() {
            ready[id] = split.tasks.needs(id).into_iter().map(|need| ready[need]).max().unwrap_or(0);
            if let Some(&cut) = across.get(&id) {
                let task = &split.tasks.list[id];
                let fold =
                    (reducer(task).source().0.clone(), task.values.clone(), task.shape.clone(), task.reduced.clone());
                passes.resize_with(passes.len().max(ready[id] + 1), IndexMap::new);
                passes[ready[id]].entry((fold, cut, task.flag)).or_default().push(id);
                ready[id] += 1;
            }
            split.order.push((id, ready[id]));
        }
        let mut buffers = graph.buffers.len();
        let mut close = |pass: usize, folds: IndexMap<_, Vec<TaskId>>| {
            let fold = |((_, cut, _), members): (_, Vec<TaskId>)| (split.hand_over(&members, pass, &mut buffers), cut);
            folds.into_iter().map(fold).collect()
        };
        let passes = passes.into_iter().enumerate().map(|(pass, folds)| close(pass, folds)).collect();
        Ok(Split { passes, ..split })
    }

    /// Finds the cut of each task that has one, and gives those of the reductions across it.
    fn find_cuts(&mut self, arrays: &[Option<(Shape, usize)>]) -> Result<FxHashMap<TaskId, Cut>> {
        let mut across = FxHashMap::default();
        self.cuts.clear();
        for id in self.tasks.live() {
            let cut = match self.tasks.list[id].job {
                Job::Write { .. } => return refuse("updates an array in place"),
                Job::Given(buffer) => arrays[buffer].clone().map(|(shape, axis)| {
                    let task = &mut self.tasks.list[id];
                    *task = Task::new(Job::Given(buffer), Vec::new(), shape, task.dtype);
                    Cut { axis, first_row: 0 }
                }),
                _ => self.cut(id)?,
            };
            let Some(cut) = cut else { continue };
            if self.tasks.list[id].reduced[cut.axis] { &mut across } else { &mut self.cuts }.insert(id, cut);
        }
        Ok(across)
    }

    /// Makes the results of one fold, which `members` select from, inputs of the passes after `pass`. They become the
    /// next `buffers`. It gives the fold.
    fn hand_over(&mut self, members: &[TaskId], pass: usize, buffers: &mut usize) -> Task {
        let first = self.tasks.list[members[0]].clone();
        let fold = first.sibling(reducer(&first).source().0.clone(), first.values.clone());
        let mut results = Vec::new();
        for ty in reducer(&fold).results() {
            self.order.insert(0, (self.tasks.list.len(), pass + 1));
            results.push(self.tasks.add(Task::new(
                Job::Given(*buffers),
                Vec::new(),
                fold.part(AxisRole::Kept),
                ty.dtype(),
            )));
            *buffers += 1;
        }
        for &id in members {
            let task = &self.tasks.list[id];
            self.tasks.list[id] = task.replaced_by(results[reducer(task).source().1]);
        }
        fold
    }

    /// The cut of a task that reads split data. A point belongs with the middle one of the rows that it reads.
    fn cut(&mut self, id: TaskId) -> Result<Option<Cut>> {
        let (task, leaves) = (&self.tasks.list[id], self.tasks.leaves(id));
        let (mut axes, mut rows) = (Vec::new(), Vec::new());
        for (source, placement) in self.tasks.reads(&leaves).filter(|_| count(&task.shape) > 0) {
            let Some(cut) = self.cuts.get(&source) else { continue };
            let source = &self.tasks.list[source];
            if placement.spread.is_some() {
                return refuse("gathers from a split array, by indices or by a view such as `roll` or `pad`");
            }
            let Some((origin, steps)) = coordinates(placement, &task.shape, &source.result()) else {
                return refuse("reshapes a split array across its axes");
            };
            let mut along = (0..steps.len()).filter(|&axis| steps[axis].is_some_and(|step| step.0 == cut.axis));
            axes.push(match (along.next(), along.next()) {
                (Some(axis), None) if steps[axis] == Some((cut.axis, 1)) => Some(axis),
                (None, _) => task.shape.iter().position(|&extent| extent == 1),
                _ => return refuse("steps through, reverses or reshapes the split axis"),
            });
            rows.push((cut.first_row + origin[cut.axis], matches!(source.job, Job::Given(_))));
        }
        let (Some(low), Some(high)) = (rows.iter().map(|row| row.0).min(), rows.iter().map(|row| row.0).max()) else {
            return Ok(None);
        };
        let first_row = low.midpoint(high);
        match axes[0] {
            _ if axes.contains(&None) => refuse("picks out one row of a split array"),
            Some(axis) if axes.iter().all(|&other| other == Some(axis)) => {
                if rows.iter().any(|&(row, given)| !given && row != first_row) {
                    return refuse("needs values computed for the rows of another part");
                }
                self.halo = self.halo.max((high - first_row).max(first_row - low) as u64);
                Ok(Some(Cut { axis, first_row }))
            }
            _ => refuse("pairs every row with every other"),
        }
    }

    pub fn passes(&self) -> usize {
        self.passes.len()
    }

    /// Whether all of a pass waits on flags. While those are down, it need not see the data.
    pub fn waits_on_flags(&self, pass: usize) -> bool {
        !self.passes[pass].is_empty() && self.passes[pass].iter().all(|(task, _)| task.flag.is_some())
    }

    /// The type and length of each array in a pass's state.
    pub fn state(&self, pass: usize) -> Vec<(DType, u64)> {
        let fields =
            |task: &Task| stored_fields(reducer(task)).map(|(_, dtype)| (dtype, task.results())).collect::<Vec<_>>();
        self.passes[pass].iter().flat_map(|(task, _)| fields(task)).collect()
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

fn reducer(task: &Task) -> &Reducer {
    task.reducer().expect("only a reduction has a reduced axis")
}

/// The number and type of each field that a settled state has to store.
fn stored_fields(reducer: &Reducer) -> impl Iterator<Item = (usize, DType)> {
    reducer.stored_fields().into_iter().map(|(at, ty)| (at, ty.dtype()))
}
