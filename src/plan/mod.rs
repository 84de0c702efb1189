//! From a graph to the fewest passes over memory. It knows nothing of dialects.
//!
//! [`prepare`] rewrites whole tasks. Then, until none is left, [`fuse`] fills a stage from a task that is ready.

mod algebra;
mod budget;
mod cheapen;
mod draft;
mod fuse;
mod infinities;
mod monotonic;
mod pin;
mod polynomial;
mod prepare;
mod report;
mod reuse;
mod split;
mod stage;
mod task;
mod trim;

use rustc_hash::FxHashMap;

pub use split::{Local, Part, Split};
pub use stage::*;

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Graph, Placement, Strides};
use crate::ir::Ty;
use draft::Draft;
use fuse::Fusion;
use task::{Home, TaskId, Tasks, Work};

/// On a row this short, visiting it again in registers is cheaper than merging the larger states of a rewrite.
const SHORT_ROW: u64 = 2048;

/// The stages that compute `graph`.
pub fn plan(graph: &Graph, capacity: &Capacity) -> Result<Plan> {
    let mut tasks = Tasks::new(graph, *capacity);
    if graph.reproducible {
        pin::pin(&mut tasks)?;
    }
    prepare::prepare(&mut tasks);
    let mut planner = Planner::new(tasks);
    while !planner.pending.is_empty() {
        planner.next_stage();
    }
    reuse::share_temporaries(&mut planner.plan);
    Ok(planner.plan)
}

struct Planner {
    tasks: Tasks,
    plan: Plan,
    pending: Vec<TaskId>,
    // The rest is by task.
    done: Vec<bool>,
    leaves: Vec<Vec<usize>>,
    readers: Vec<Vec<TaskId>>,
    homes: Vec<Option<Home>>,
}

impl Planner {
    fn new(tasks: Tasks) -> Planner {
        let (live, count) = (tasks.live(), tasks.list.len());
        let input =
            |(at, buffer): (usize, &crate::graph::InputBuffer)| Buffer { role: Role::Input(at), bytes: buffer.bytes };
        let mut planner = Planner {
            plan: Plan { buffers: tasks.graph.buffers.iter().enumerate().map(input).collect(), stages: Vec::new() },
            pending: Vec::new(),
            done: vec![false; count],
            leaves: vec![Vec::new(); count],
            readers: vec![Vec::new(); count],
            homes: vec![None; count],
            tasks,
        };
        for id in live {
            let task = &planner.tasks.list[id];
            let empty = task.results() == 0;
            planner.done[id] = empty || matches!(task.work, Work::Given(_) | Work::Index);
            planner.homes[id] = match task.work {
                Work::Given(buffer) => Some(Home { buffer, offset: 0 }),
                Work::Fill(output) => {
                    Some(planner.allocate(output.map_or(Role::Temporary, Role::Output), planner.tasks.bytes(id)))
                }
                Work::Write { before, .. } => planner.homes[before],
                Work::Reduce(_) | Work::Index => None,
            };
            if matches!(planner.tasks.list[id].work, Work::Write { .. }) && empty {
                // It changes nothing, yet its readers must still wait for the version before it.
                (planner.done[id], planner.tasks.list[id].values) = (false, Vec::new());
            }
            if !planner.done[id] {
                planner.pending.push(id);
                // Latest first: those are the likeliest to show that the task has to wait.
                planner.leaves[id] = planner.tasks.leaves(id).into_iter().rev().collect();
                planner.tasks.reads(&planner.leaves[id]).for_each(|(source, _)| planner.readers[source].push(id));
            }
        }
        planner
    }

    fn allocate(&mut self, role: Role, bytes: u64) -> Home {
        self.plan.buffers.push(Buffer::new(role, bytes));
        Home { buffer: self.plan.buffers.len() - 1, offset: 0 }
    }

    /// The version that a task overwrites.
    fn overwritten(&self, id: TaskId) -> Option<TaskId> {
        if let Work::Write { before, .. } = self.tasks.list[id].work { Some(before) } else { None }
    }

    fn is_ready(&self, id: TaskId) -> bool {
        self.tasks
            .reads(&self.leaves[id])
            .map(|(source, _)| source)
            .chain(self.overwritten(id))
            .all(|need| self.done[need])
    }

    /// The pending tasks that read the memory that `id` overwrites.
    fn blockers(&self, id: TaskId) -> impl Iterator<Item = TaskId> + '_ {
        let buffer = move |task: TaskId| self.homes[task].map(|home| home.buffer);
        let before = self.overwritten(id).filter(|&before| buffer(before) == buffer(id));
        before.into_iter().flat_map(|before| &self.readers[before]).copied().filter(|&reader| !self.done[reader])
    }

    fn next_stage(&mut self) {
        let mut ready: Vec<TaskId> = self.pending.iter().copied().filter(|&id| self.is_ready(id)).collect();
        // Reductions with few results go first, so that those with many can be used where they are made.
        ready.sort_by_key(|&id| (self.tasks.list[id].reducer().is_none(), self.tasks.list[id].results()));
        for &seed in &ready {
            let empty = self.tasks.list[seed].results() == 0;
            if empty && self.blockers(seed).next().is_none() {
                return self.retire(&[seed]);
            }
            if !empty && self.try_stage(seed, &ready) {
                return;
            }
        }
        // Only updates are ready, and the old values of each are needed later.
        self.snapshot(self.overwritten(ready[0]).expect("any other task that is ready starts a stage"));
    }

    fn retire(&mut self, tasks: &[TaskId]) {
        tasks.iter().for_each(|&id| self.done[id] = true);
        self.pending.retain(|&id| !self.done[id]);
    }

    /// Adds the stage that starts from `seed`, unless it would be empty.
    fn try_stage(&mut self, seed: TaskId, ready: &[TaskId]) -> bool {
        let (seed, crossing) = self.crossing(seed, ready);
        for &id in &crossing {
            self.homes[id] = self.homes[id].or_else(|| Some(self.allocate(Role::Temporary, self.tasks.bytes(id))));
        }
        let mut fusion = Fusion::new(self, seed, false);
        let row = self.tasks.list[seed].row();
        if (!fusion.refused.is_empty() || (fusion.dependent && row <= SHORT_ROW))
            && row <= self.tasks.capacity.row_bytes
        {
            let resident = Fusion::new(self, seed, true);
            // A long chain of reductions has more phases than a resident stage may, but one rewrite can take it all.
            if resident.row_fits() && 2 * resident.results.len() >= fusion.results.len() {
                fusion = resident;
            }
        }
        if fusion.draft.stage.resident {
            fusion.draft.note("each row stays on chip, and is visited again there once its results are known");
        } else if fusion.stored.iter().all(|&id| self.overwritten(id).is_none()) {
            fusion.take_crossing(&crossing);
        }
        let strides = fusion.dense(false);
        let Fusion { mut draft, results, stored, refused, .. } = fusion;
        let members: Vec<TaskId> = results.keys().copied().chain(stored).collect();
        if members.is_empty() {
            return false;
        }
        if let Some(why) = self.why_again(seed) {
            draft.note(why);
        }
        self.retire(&members);
        members.iter().filter_map(|&id| self.tasks.list[id].note.clone()).for_each(|note| draft.note(note));
        for (id, why) in refused {
            self.tasks.list[id].note = Some(format!("another pass, as {why}, and a row is too long to stay on chip"));
        }
        let mut shared = FxHashMap::default();
        for (id, value) in
            results.into_iter().filter(|&(id, _)| self.readers[id].iter().any(|&it| !self.done[it])).collect::<Vec<_>>()
        {
            let to = self.keep(id, &mut shared, strides.clone());
            draft.stage.stores.push(Store { value, to, everywhere: false });
        }
        self.plan.stages.push(draft.finish(self.tasks.graph.reproducible));
        true
    }

    /// Why a task reads an input that an earlier stage has read, if no more exact reason is noted.
    fn why_again(&self, id: TaskId) -> Option<&'static str> {
        let (list, sources) = (&self.tasks.list, || self.tasks.reads(&self.leaves[id]).map(|(source, _)| source));
        let given = sources().filter(|&source| list[id].note.is_none() && matches!(list[source].work, Work::Given(_)));
        let earlier = given.flat_map(|source| &self.readers[source]).filter(|&&reader| self.done[reader]);
        let alike = earlier.map(|&reader| list[reader].space().eq(list[id].space())).max()?;
        Some(if sources().any(|source| list[source].reducer().is_some()) {
            "another pass, as the formula needs results that are complete only when an earlier pass ends"
        } else if alike {
            "another pass, as an earlier one had no room for more, or had to come first"
        } else {
            "another pass, as it goes over another shape, or reduces other axes, than the earlier ones"
        })
    }

    /// Finds a home for a result that a later stage reads. Small results of one stage and type share a buffer.
    fn keep(&mut self, id: TaskId, shared: &mut FxHashMap<DType, BufferId>, strides: Strides) -> Access {
        let (dtype, (bytes, room)) = (self.tasks.list[id].dtype, self.tasks.share(id));
        let home = match shared.get(&dtype) {
            Some(&buffer) if self.tasks.capacity.packs_results && self.plan.buffers[buffer].bytes + bytes <= room => {
                self.plan.buffers[buffer].bytes += bytes;
                Home { buffer, offset: ((self.plan.buffers[buffer].bytes - bytes) / dtype.size() as u64) as i64 }
            }
            _ => self.allocate(Role::Temporary, bytes),
        };
        shared.insert(dtype, home.buffer);
        self.homes[id] = Some(home);
        Access { buffer: home.buffer, dtype, offset: home.offset, strides }
    }

    /// Of `seed` and the ready reductions of the same data along exactly its kept axes: the one to start from, which
    /// reduces down columns, and those that reduce along rows.
    fn crossing(&self, seed: TaskId, ready: &[TaskId]) -> (TaskId, Vec<TaskId>) {
        let (list, reads) = (&self.tasks.list, |id: TaskId| self.tasks.reads(&self.leaves[id]));
        let across = |id: TaskId| -> Vec<TaskId> {
            let opposite = |&other: &TaskId| {
                list[other].reducer().is_some()
                    && list[other].space().eq(list[id].space().map(|(extent, reduced)| (extent, !reduced)))
                    && reads(other).any(|read| list[read.0].work != Work::Index && reads(id).any(|own| own == read))
            };
            ready.iter().copied().filter(opposite).collect()
        };
        let task = &list[seed];
        let capacity = &self.tasks.capacity;
        // The partial states of the rows, which are smaller than the data, take one binding.
        let allowed =
            capacity.cross_folds && task.row().saturating_mul(task.results()) <= capacity.reach(DType::F32) / 4;
        let Some(&other) = across(seed).first().filter(|_| allowed && task.reducer().is_some()) else {
            return (seed, Vec::new());
        };
        let size =
            |read: &(TaskId, &Placement)| (list[read.0].work != Work::Index, prepare::distinct(read.1, &task.shape));
        let strides = reads(seed).max_by_key(size).map(|read| read.1.strides(task.shape.len())).unwrap_or_default();
        let contiguous = task.axes().filter(|&axis| strides[axis] != 0).min_by_key(|&axis| strides[axis].abs());
        let columns = if contiguous.is_some_and(|axis| task.reduced[axis]) { other } else { seed };
        (columns, across(columns))
    }

    /// Copies a version of an array aside for its readers, so that it can be overwritten.
    fn snapshot(&mut self, version: TaskId) {
        let (dtype, bytes) = (self.tasks.list[version].dtype, self.tasks.bytes(version));
        let (from, to) = (self.homes[version].expect("it is done"), self.allocate(Role::Temporary, bytes));
        let extent = bytes / dtype.size() as u64;
        let mut draft = Draft::new((extent > 1).then_some(Axis { extent, reduced: false }).into_iter().collect());
        let access = |home: Home| Access {
            buffer: home.buffer,
            dtype,
            offset: 0,
            strides: (extent > 1).then_some(1).into_iter().collect(),
        };
        let value = draft.operand(Operand::Load(access(from)), Ty::of(dtype));
        draft.stage.stores.push(Store { value, to: access(to), everywhere: true });
        draft.note("an array is copied before it is updated, as its old values are needed afterwards");
        self.plan.stages.push(draft.finish(true));
        self.homes[version] = Some(to);
    }
}
