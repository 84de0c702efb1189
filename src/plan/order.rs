//! Puts tasks into stages, in an order that their needs allow, and finds memory for their results.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::draft::Draft;
use super::fit::{Fit, FitKind};
use super::fuse::{Fusion, Member};
use super::task::{Job, Task, TaskId, Tasks, count};
use super::{Access, Action, Axis, Buffer, BufferId, Flag, Outflow, Per, Plan, Role, Sink, snapshot};
use crate::dtype::DType;
use crate::graph::{Placement, Spread};

/// A task this many times smaller than another goes first, as it may let more share the larger one's pass.
const SMALL_SHARE: u64 = 16;
/// A stage starts from, and looks for more among, only so many of the ready tasks. That keeps planning linear.
const HORIZON: usize = 512;

/// Where a task's result lies.
#[derive(Clone, Copy, Debug)]
pub struct Home {
    pub buffer: BufferId,
    pub offset: i64,
}

/// The results of a stage that may share a buffer. The tables in one are cleared together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Packing {
    Results(DType),
    Tables(DType),
}

pub struct Planner {
    pub tasks: Tasks,
    plan: Plan,
    /// The tasks that are not done, and need nothing that is not.
    pub ready: BTreeSet<TaskId>,
    // The rest is by task.
    pub done: Vec<bool>,
    pub leaves: Vec<Vec<usize>>,
    pub readers: Vec<Vec<TaskId>>,
    pub homes: Vec<Option<Home>>,
    /// The tasks that need it, and how many of its own needs are not done.
    waiters: Vec<Vec<TaskId>>,
    missing: Vec<usize>,
    is_overwritten: Vec<bool>,
    /// The space of the latest task to have read it.
    last_read: Vec<Option<Vec<Axis>>>,
}

/// The stages that do all of `tasks`.
pub fn order(tasks: Tasks) -> Plan {
    let mut planner = Planner::new(tasks);
    while !planner.ready.is_empty() {
        planner.next_stage();
    }
    assert!(planner.tasks.goals.iter().all(|&goal| planner.done[goal]), "some tasks wait for one another");
    planner.plan
}

impl Planner {
    fn new(tasks: Tasks) -> Planner {
        let (live, count) = (tasks.live(), tasks.list.len());
        let inputs = tasks
            .graph
            .buffers
            .iter()
            .enumerate()
            .map(|(at, input)| Buffer { role: Role::Input(at), bytes: input.bytes });
        let mut planner = Planner {
            plan: Plan { buffers: inputs.collect(), stages: Vec::new() },
            ready: BTreeSet::new(),
            done: vec![false; count],
            leaves: vec![Vec::new(); count],
            readers: vec![Vec::new(); count],
            homes: vec![None; count],
            waiters: vec![Vec::new(); count],
            missing: vec![0; count],
            is_overwritten: vec![false; count],
            last_read: vec![None; count],
            tasks,
        };
        live.into_iter().for_each(|id| planner.enter(id));
        planner
    }

    fn enter(&mut self, id: TaskId) {
        let task = &mut self.tasks.list[id];
        if task.results() == 0 {
            // An empty update changes nothing, yet its readers must still wait for the version before it.
            task.values.clear();
        }
        self.done[id] = matches!(task.job, Job::Given(_) | Job::Index);
        match task.job {
            Job::Given(buffer) => self.homes[id] = Some(Home { buffer, offset: 0 }),
            Job::Output(output) => self.homes[id] = Some(self.allocate(Role::Output(output), self.tasks.bytes(id))),
            Job::Write { before, .. } => {
                (self.is_overwritten[before], self.homes[id]) = (true, self.homes[before].filter(|_| self.done[before]))
            }
            Job::Reduce(_) | Job::Tally { .. } | Job::Append(_) | Job::Fill | Job::Index => {}
            Job::Collective(_) | Job::Formula => unreachable!("it has been spelled out"),
        }
        // Latest first: those are the likeliest to show that the task has to wait.
        self.leaves[id] = self.tasks.leaves(id).into_iter().rev().collect();
        self.tasks.reads(&self.leaves[id]).for_each(|(source, _)| self.readers[source].push(id));
        for need in self.tasks.needs(id).into_iter().filter(|&need| !self.done[need]) {
            self.waiters[need].push(id);
            self.missing[id] += 1;
        }
        if !self.done[id] && self.missing[id] == 0 {
            self.ready.insert(id);
        }
    }

    fn allocate(&mut self, role: Role, bytes: u64) -> Home {
        self.plan.buffers.push(Buffer::new(role, bytes));
        Home { buffer: self.plan.buffers.len() - 1, offset: 0 }
    }

    pub fn reads(&self, id: TaskId) -> impl Iterator<Item = (TaskId, &Placement)> {
        self.tasks.reads(&self.leaves[id])
    }

    /// The tasks that are yet to read the memory that `id` overwrites.
    pub fn blockers(&self, id: TaskId) -> impl Iterator<Item = TaskId> + '_ {
        let buffer = |task: TaskId| self.homes[task].map(|home| home.buffer);
        let before = self.tasks.list[id].overwritten().filter(|&before| buffer(before) == buffer(id));
        before.into_iter().flat_map(|before| &self.readers[before]).copied().filter(|&reader| !self.done[reader])
    }

    /// Whether a task's result may share a buffer with others of its stage.
    pub fn may_pack(&self, id: TaskId, fit: &Fit) -> bool {
        let is_small =
            matches!(fit.kind, FitKind::Rows | FitKind::Array(Per::Row)) || self.tasks.list[id].results() == 1;
        match self.tasks.list[id].job {
            Job::Fill | Job::Reduce(_) => is_small && !self.is_overwritten[id],
            Job::Tally { .. } => !self.has_private_tables(id),
            _ => false,
        }
    }

    pub fn packing(&self, id: TaskId) -> Packing {
        match self.tasks.list[id] {
            Task { job: Job::Tally { .. }, .. } if self.tasks.capacity.packs_any_tables => Packing::Tables(DType::U32),
            Task { job: Job::Tally { .. }, dtype, .. } => Packing::Tables(dtype),
            Task { dtype, .. } => Packing::Results(dtype),
        }
    }

    /// Whether a task folds by key with a reducer that atomics cannot do.
    pub fn has_private_tables(&self, id: TaskId) -> bool {
        matches!(&self.tasks.list[id].job, Job::Tally { reducer, .. } if reducer.word_operation().is_none())
    }

    /// The ready tasks that the next stage may take.
    pub fn candidates(&self) -> impl Iterator<Item = TaskId> + '_ {
        self.ready.iter().copied().take(HORIZON)
    }

    fn next_stage(&mut self) {
        let (list, mut seeds): (_, Vec<TaskId>) = (&self.tasks.list, self.candidates().collect());
        let largest = seeds.iter().map(|&id| count(&list[id].shape)).max().unwrap_or(0);
        let is_small = |id: TaskId| count(&list[id].shape) <= largest / SMALL_SHARE && !self.waiters[id].is_empty();
        // Reductions with few results go first, so that those with many can be used where they are made.
        seeds.sort_by_key(|&id| (!is_small(id), list[id].is_elementwise(), list[id].results()));
        for &seed in &seeds {
            let empty = self.tasks.list[seed].results() == 0;
            if empty && self.blockers(seed).next().is_none() {
                self.homes[seed] = self.homes[seed].or_else(|| Some(self.allocate(Role::Temporary, 0)));
                return self.retire(seed);
            }
            if !empty && self.try_stage(seed) {
                return;
            }
        }
        // The candidates are all updates, and the old values of each are needed later.
        self.snapshot(self.tasks.list[seeds[0]].overwritten().expect("any other task that is ready starts a stage"));
    }

    fn retire(&mut self, id: TaskId) {
        self.done[id] = true;
        self.ready.remove(&id);
        for waiter in std::mem::take(&mut self.waiters[id]) {
            if self.tasks.list[waiter].overwritten() == Some(id) {
                self.homes[waiter] = self.homes[id];
            }
            self.missing[waiter] -= 1;
            if self.missing[waiter] == 0 && !self.done[waiter] {
                self.ready.insert(waiter);
            }
        }
    }

    /// The stage that starts from `seed`. An array that a reduction is about to read is made in that one's stage.
    fn fuse(&self, seed: TaskId) -> Fusion<'_> {
        let (list, task) = (&self.tasks.list, &self.tasks.list[seed]);
        let reduces_it = |id: &&TaskId| {
            list[**id].reducer().is_some()
                && list[**id].space().map(|it| it.extent).eq(task.space().map(|it| it.extent))
        };
        if let Some(&reader) = self.readers[seed].iter().find(reduces_it).filter(|_| task.job == Job::Fill) {
            let fusion = Fusion::new(self, seed, list[reader].space().collect());
            if !fusion.draft.stage.folds.is_empty() {
                return fusion;
            }
        }
        let fusion = Fusion::new(self, seed, task.space().collect());
        let better = fusion.better_seed.map(|better| Fusion::new(self, better, list[better].space().collect()));
        better.filter(|better| better.members.contains_key(&seed)).unwrap_or(fusion)
    }

    /// Adds the stage that starts from `seed`, unless it would be empty.
    fn try_stage(&mut self, seed: TaskId) -> bool {
        let Fusion { mut draft, members, too_long, .. } = self.fuse(seed);
        if members.is_empty() {
            return false;
        }
        self.why_again(seed).into_iter().for_each(|why| draft.stage.note(why));
        for &id in members.keys() {
            self.tasks.list[id].note.iter().for_each(|note| draft.stage.note(note));
            self.tasks
                .reads(&self.leaves[id])
                .for_each(|(source, _)| self.last_read[source] = Some(draft.stage.axes.clone()));
            self.done[id] = true;
        }
        for id in too_long {
            let why = "another pass, as each element needs a reduction's result, and a row is too long to stay on chip";
            self.tasks.list[id].note.get_or_insert_with(|| why.into());
        }
        let mut packed = FxHashMap::default();
        for (&id, member) in &members {
            let is_wanted = self.waiters[id].iter().any(|&waiter| !self.done[waiter]);
            if self.homes[id].is_none() && is_wanted {
                self.homes[id] = Some(self.find_home(id, &member.fit, &mut packed));
            }
            self.sink(&mut draft, id, member);
        }
        members.keys().for_each(|&id| self.retire(id));
        if draft.stage.resident {
            draft.stage.note("each row stays on chip, and is visited again there once its results are known");
        }
        let flag = self.tasks.list[seed].flag.and_then(|flag| self.homes[flag]);
        draft.stage.flag = flag.map(|home| Flag { buffer: home.buffer, element: home.offset as u64 });
        if !self.tasks.graph.reproducible {
            draft.stage.cheapen();
        }
        draft.stage.along = self.tasks.along.iter().cloned().collect();
        self.plan.stages.push(draft.finish());
        true
    }

    /// Sends a member's result to its home, if it has one.
    fn sink(&self, draft: &mut Draft, id: TaskId, Member { fit, values }: &Member) {
        let (task, Some(home)) = (&self.tasks.list[id], self.homes[id]) else { return };
        let (region, spread) = match &task.job {
            Job::Write { region, .. } => (region.clone(), None),
            Job::Tally { .. } | Job::Append(_) => (Placement::default(), Some(Spread::over(task.results()))),
            _ => (task.own(), None),
        };
        let to = Access {
            spread,
            ..Access::new(home.buffer, task.dtype, home.offset + region.offset, fit.strides(&region))
        };
        let sinks = &mut draft.stage.sinks;
        match (fit.kind, &task.job) {
            (FitKind::Columns, Job::Reduce(reducer)) | (_, Job::Tally { reducer, .. }) => {
                let (reducer, result) = reducer.source();
                // Atomics update a result where it lies, so only other folds can give several.
                let may_share = fit.kind == FitKind::Columns || self.has_private_tables(id);
                let is_alike = |outflow: &Outflow| {
                    may_share && outflow.reducer == *reducer && outflow.results[0].1.spread == spread
                };
                let same = sinks.iter_mut().find_map(|sink| match &mut sink.action {
                    Action::Fold(outflow) | Action::FoldByKey(outflow, _)
                        if is_alike(outflow) && sink.values == *values =>
                    {
                        Some(outflow)
                    }
                    _ => None,
                });
                if let Some(outflow) = same {
                    return outflow.results.push((result, to));
                }
                let outflow = Outflow { reducer: reducer.clone(), results: vec![(result, to)] };
                let action = if fit.kind == FitKind::Columns {
                    Action::Fold(outflow)
                } else {
                    Action::FoldByKey(outflow, task.density)
                };
                sinks.push(Sink { action, values: values.clone(), per: Per::Point });
                if fit.kind == FitKind::Columns {
                    draft.stage.note("rows and columns are reduced from one read");
                }
            }
            (_, &Job::Append(shelving)) => {
                sinks.push(Sink { action: Action::Append(shelving, to), values: values.clone(), per: Per::Point })
            }
            (FitKind::Rows, _) => sinks.push(Sink::store(values[0], to, Per::Row)),
            _ => sinks.extend(values.iter().zip(0..).map(|(&value, part)| {
                let strides = to.strides.iter().map(|stride| stride * values.len() as i64).collect();
                Sink::store(value, Access { offset: to.offset + part, strides, ..to.clone() }, fit.per())
            })),
        }
    }

    /// Why a task reads an input that an earlier stage has read, if no more exact reason is noted.
    fn why_again(&self, id: TaskId) -> Option<&'static str> {
        let (list, sources) = (&self.tasks.list, || self.reads(id).map(|(source, _)| source));
        let given = sources().filter(|&source| list[id].note.is_none() && matches!(list[source].job, Job::Given(_)));
        let alike = given
            .filter_map(|source| self.last_read[source].as_ref())
            .map(|axes| list[id].space().eq(axes.iter().copied()))
            .max()?;
        Some(if sources().any(|source| matches!(list[source].job, Job::Reduce(_) | Job::Fill)) {
            "another pass, as the formula needs results that are complete only when an earlier pass ends"
        } else if alike {
            "another pass, as an earlier one had no room for more, or had to come first"
        } else {
            "another pass, as it goes over another shape, or reduces other axes, than the earlier ones"
        })
    }

    /// Memory for a result that a later stage reads. Small results of one stage and type share a buffer.
    fn find_home(&mut self, id: TaskId, fit: &Fit, packed: &mut FxHashMap<Packing, BufferId>) -> Home {
        if !self.tasks.capacity.packs_results || !self.may_pack(id, fit) {
            return self.allocate(Role::Temporary, self.tasks.bytes(id));
        }
        let (dtype, (bytes, room)) = (self.tasks.list[id].dtype, self.tasks.packed_bytes(id));
        let home = match packed.get(&self.packing(id)) {
            Some(&buffer) if self.plan.buffers[buffer].bytes + bytes <= room => {
                self.plan.buffers[buffer].bytes += bytes;
                Home { buffer, offset: ((self.plan.buffers[buffer].bytes - bytes) / dtype.size() as u64) as i64 }
            }
            _ => self.allocate(Role::Temporary, bytes),
        };
        packed.insert(self.packing(id), home.buffer);
        home
    }

    /// Copies a version of an array aside for its readers, so that it can be overwritten. Elements keep their places.
    fn snapshot(&mut self, version: TaskId) {
        let (dtype, bytes) = (self.tasks.list[version].dtype, self.tasks.bytes(version));
        let (from, to) = (self.homes[version].expect("it is done"), self.allocate(Role::Temporary, bytes));
        let this = &*self;
        let readers = this.readers[version].iter().filter(|&&reader| !this.done[reader]);
        let reads = readers.flat_map(|&reader| {
            let own = this.reads(reader).filter(move |read| read.0 == version);
            own.map(move |(_, placement)| (placement, &this.tasks.list[reader].shape[..]))
        });
        for part in snapshot::parts(reads, dtype, bytes) {
            self.plan.stages.push(snapshot::copy(&part, dtype, [from.buffer, to.buffer]));
        }
        self.homes[version] = Some(to);
    }
}
