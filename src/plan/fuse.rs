//! Fills one stage: starting from a task that is ready, it takes every other that can share the pass.

use std::collections::VecDeque;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::draft::Draft;
use super::fit::{Fit, FitKind};
use super::order::Planner;
use super::residence::{Beside, RowReads};
use super::task::{Job, Task, TaskId};
use super::{Access, Axis, AxisRole, Operand, Per, Tables};
use crate::dtype::DType;
use crate::graph::{Leaf, Placement, Strides};
use crate::ir::{Op, Val};

/// Each field of a state holds a register for the whole pass, and its merges take long to compile.
const MOST_FIELDS: usize = 128;
/// Each phase of a resident stage is code of its own.
const MOST_PHASES: usize = 8;
/// Under so many rows, the partial states of a column fold would be much of the traffic.
const FEWEST_CROSSED_ROWS: u64 = 16;

/// A task that a stage has taken.
pub struct Member {
    pub fit: Fit,
    /// A row fold's result, or else the task's own values.
    pub values: Vec<Val>,
}

/// What a stage does besides plain folds and stores. Each of these has its own claim on the schedule.
#[derive(Clone, Copy, Default)]
struct Mix {
    resident: bool,
    columns: bool,
    /// The axis that it scans or selects along.
    line: Option<usize>,
    /// Whether it fills tables or lists: by atomics, or with any reducer.
    atomics: bool,
    any_reducer: bool,
    /// Whether it has folds, and whether it stores once for each row, which needs one.
    folds: bool,
    row_stores: bool,
}

impl Mix {
    fn is_possible(self) -> bool {
        let tables = self.atomics || self.any_reducer;
        let clashes = [
            tables && (self.resident || self.columns || self.row_stores && !self.folds),
            self.any_reducer && (self.atomics || self.folds),
            self.line.is_some() && self.columns,
        ];
        !clashes.contains(&true)
    }
}

pub struct Fusion<'a> {
    planner: &'a Planner,
    flag: Option<TaskId>,
    pub draft: Draft,
    pub members: IndexMap<TaskId, Member>,
    budget: Budget,
    rows: RowReads,
    mix: Mix,
    /// A reduction along the contiguous axis, which could take this stage's as column folds.
    pub better_seed: Option<TaskId>,
    /// The tasks that would have joined if each row could be visited again.
    pub too_long: Vec<TaskId>,
}

impl<'a> Fusion<'a> {
    /// The stage with these `axes` that starts from `seed`.
    pub fn new(planner: &'a Planner, seed: TaskId, axes: Vec<Axis>) -> Fusion<'a> {
        let mut fusion = Fusion {
            planner,
            flag: planner.tasks.list[seed].flag,
            draft: Draft::new(axes),
            members: IndexMap::new(),
            budget: Budget::default(),
            rows: RowReads::default(),
            mix: Mix::default(),
            better_seed: None,
            too_long: Vec::new(),
        };
        let mut waiting: VecDeque<TaskId> = std::iter::once(seed).chain(planner.candidates()).collect();
        while let Some(id) = waiting.pop_front() {
            if !fusion.members.contains_key(&id) && fusion.take(id).is_some() {
                waiting.extend(&planner.readers[id]);
            }
        }
        while let Some(id) = fusion.members.keys().copied().find(|&id| !fusion.may_overwrite(id)) {
            fusion.members.shift_remove(&id);
        }
        fusion
    }

    fn task(&self, id: TaskId) -> &'a Task {
        &self.planner.tasks.list[id]
    }

    /// What the task reads from memory, along the stage's axes, but for what it gathers.
    fn loads(&self, id: TaskId, fit: &Fit) -> impl Iterator<Item = (TaskId, i64, Strides)> {
        let loads =
            self.planner.reads(id).filter(|(source, read)| read.spread.is_none() && !self.members.contains_key(source));
        loads.map(|(source, placement)| (source, placement.offset, fit.strides(placement)))
    }

    /// How the task lies in the stage's space. In any way but its own, it has to save a read.
    fn fit(&mut self, id: TaskId) -> Option<Fit> {
        let (task, stage, tasks) = (self.task(id), &self.draft.stage, &self.planner.tasks);
        let as_a = |kind| Fit::new(&stage.axes, task, kind);
        if matches!(task.job, Job::Tally { .. } | Job::Append(_)) {
            return as_a(FitKind::Table);
        }
        if task.is_elementwise() {
            let once = || as_a(FitKind::Array(Per::Row)).filter(|_| task.overwritten().is_none());
            return as_a(FitKind::Array(Per::Point)).or_else(once);
        }
        let saves_a_read = |fit: &Fit| {
            let mut large =
                self.loads(id, fit).filter(|read| tasks.list[read.0].job != Job::Index && !read.2.contains(&0));
            large.any(|read| self.rows.0.contains(&read))
        };
        let has_room = stage.count(AxisRole::Reduced) <= tasks.capacity.crossed_length;
        let (rows, columns) = (as_a(FitKind::Rows), as_a(FitKind::Columns).filter(saves_a_read));
        if rows.as_ref().is_some_and(saves_a_read) {
            return rows;
        }
        match (&columns, self.rows.contiguous(tasks, &stage.axes)) {
            (Some(_), AxisRole::Reduced) if has_room && stage.count(AxisRole::Kept) >= FEWEST_CROSSED_ROWS => {
                return columns;
            }
            (Some(_), AxisRole::Kept) if self.planner.ready.contains(&id) => self.better_seed = Some(id),
            _ => {}
        }
        rows.filter(|_| task.space().eq(stage.axes.iter().copied()))
    }

    /// Whether all that the task needs is in memory, or is a value of this stage at the very point that reads it.
    fn is_available(&self, id: TaskId, fit: &Fit) -> bool {
        let is_there = |(source, placement): (TaskId, &Placement)| match self.members.get(&source) {
            None => self.planner.done[source],
            Some(Member { fit: own, .. }) => {
                let is_value = matches!((&self.task(source).job, own.kind), (Job::Fill, _) | (_, FitKind::Rows));
                is_value
                    && placement.spread.is_none()
                    && (0, own.strides(&self.task(source).own())) == (placement.offset, fit.strides(placement))
            }
        };
        self.planner.reads(id).all(is_there)
            && self.task(id).overwritten().is_none_or(|before| self.planner.done[before])
    }

    /// The budget with the task in it, if there is room. The first task always has room.
    fn afford(&self, id: TaskId, fit: &Fit) -> Option<Budget> {
        let (tasks, task, mut budget) = (&self.planner.tasks, self.task(id), self.budget.clone());
        let in_memory =
            |&leaf: &usize| tasks.graph.leaves[leaf].read().is_none_or(|read| !self.members.contains_key(&read.0));
        budget.read(tasks, self.planner.leaves[id].iter().copied().filter(in_memory), task.shape.len());
        budget.reports |= tasks.has_checks(&task.values);
        let bindings = match (fit.kind, task.reducer()) {
            (FitKind::Columns, Some(reducer)) => reducer.stored_fields().len(),
            (FitKind::Table, _) if !self.planner.may_pack(id, fit) => 1,
            // Small results of one type share a buffer, should a later stage want them.
            _ if self.planner.may_pack(id, fit) => {
                let packs = |(&other, member): (&TaskId, &Member)| {
                    self.planner.packing(other) == self.planner.packing(id) && self.planner.may_pack(other, &member.fit)
                };
                let (alike, (bytes, room)) =
                    (self.members.iter().filter(|&it| packs(it)).count() as u64, tasks.packed_bytes(id));
                usize::from(alike == 0 || bytes.saturating_mul(alike + 1) > room)
            }
            _ => 1,
        };
        budget.store(bindings, self.draft.stage.axes.len() * task.values.len().min(2));
        (budget.fits(tasks, self.flag) || self.members.is_empty()).then_some(budget)
    }

    /// The task's formulas in the stage's arena.
    fn import(&mut self, id: TaskId, fit: &Fit) -> Vec<Val> {
        let graph = &self.planner.tasks.graph;
        let (formula, mut leaves) = (graph.ir.extract(&self.task(id).values), FxHashMap::default());
        for node in &formula.nodes {
            let Op::Input(leaf) = node.op else { continue };
            let operand = match &graph.leaves[leaf as usize] {
                Leaf::Number(number) => Operand::Number(*number),
                Leaf::Size(size) => Operand::Size(*size),
                Leaf::Read(source, _) if self.members.contains_key(source) => {
                    let (value, dtype, ir) =
                        (self.members[source].values[0], self.task(*source).dtype, &mut self.draft.stage.ir);
                    let is_narrow = dtype.size() < 4 && dtype != DType::Bool;
                    leaves.insert(
                        (leaf as usize, node.ty),
                        if is_narrow { ir.apply(Op::Narrow(dtype), &[value]) } else { value },
                    );
                    continue;
                }
                Leaf::Read(source, placement) => match (self.planner.homes[*source], fit.strides(placement)) {
                    (None, strides) => Operand::Index { offset: placement.offset, strides },
                    (Some(home), strides) => {
                        let (dtype, offset) = (self.task(*source).dtype, home.offset + placement.offset);
                        Operand::Load(Access { buffer: home.buffer, dtype, offset, strides, spread: placement.spread })
                    }
                },
            };
            leaves.insert((leaf as usize, node.ty), self.draft.operand(operand, node.ty));
        }
        self.draft.stage.ir.inline(&formula, |_, leaf, ty| leaves[&(leaf, ty)])
    }

    /// The stage's mix with the task in it, if there can be such a stage.
    fn mix_with(&self, id: TaskId, fit: &Fit) -> Option<Mix> {
        let (task, tasks, mut mix) = (self.task(id), &self.planner.tasks, self.mix);
        if let Some(own) = tasks.line_axis(&task.values, task.shape.len()) {
            let axis =
                fit.axis(own).filter(|&axis| fit.per() == Per::Point && mix.line.is_none_or(|line| line == axis));
            mix.line = Some(axis?);
        }
        match fit.kind {
            FitKind::Rows => mix.folds = true,
            FitKind::Columns => mix.columns = true,
            FitKind::Table if self.planner.has_private_tables(id) && tasks.capacity.tables == Tables::Shared => {
                mix.any_reducer = true
            }
            FitKind::Table => mix.atomics = true,
            FitKind::Array(per) => mix.row_stores |= per == Per::Row,
        }
        mix.is_possible().then_some(mix)
    }

    fn take(&mut self, id: TaskId) -> Option<()> {
        let (task, tasks) = (self.task(id), &self.planner.tasks);
        let fit = (!self.planner.done[id] && task.flag == self.flag).then(|| self.fit(id))??;
        let budget = self.is_available(id, &fit).then(|| self.afford(id, &fit))??;
        let mut values = self.import(id, &fit);
        let mut mix = self.mix_with(id, &fit)?;
        if fit.per() == Per::Point {
            let (phase, mut rows) = (self.draft.phase(&values), self.rows.clone());
            rows.0.extend(self.loads(id, &fit));
            mix.resident |= phase > 0;
            let beside = match (mix.columns, mix.line) {
                (true, _) => Beside::Columns,
                (_, Some(axis)) => Beside::Line(self.draft.stage.axes[axis].role),
                _ => Beside::Nothing,
            };
            if mix.resident && !rows.fit(tasks, &self.draft.stage.axes, beside) {
                self.too_long.push(id);
                return None;
            }
            mix.is_possible().then_some(())?;
            if let Some(reducer) = task.reducer().filter(|_| fit.kind == FitKind::Rows) {
                let fields = || self.draft.stage.folds.iter().map(|fold| fold.reducer.fields().len()).sum::<usize>();
                (phase < MOST_PHASES && (self.draft.find(reducer, &values).is_some() || fields() < MOST_FIELDS))
                    .then_some(())?;
                values = vec![self.draft.fold(reducer, values)];
            }
            (self.rows, self.draft.stage.resident) = (rows, mix.resident);
        }
        (self.budget, self.mix) = (budget, mix);
        self.members.insert(id, Member { fit, values });
        Some(())
    }

    /// Whether whatever still reads the memory that a task overwrites does so here, at the very element written.
    fn may_overwrite(&self, id: TaskId) -> bool {
        let Job::Write { before, region } = &self.task(id).job else { return true };
        let written = (*before, region.offset, self.members[&id].fit.strides(region));
        self.planner.blockers(id).all(|reader| {
            self.members.get(&reader).is_some_and(|Member { fit, .. }| {
                let gathers =
                    self.planner.reads(reader).any(|(source, read)| source == *before && read.spread.is_some());
                !gathers
                    && fit.per() == Per::Point
                    && self.loads(reader, fit).all(|read| read.0 != *before || read == written)
            })
        })
    }
}
