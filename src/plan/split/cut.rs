//! Finds along which of its axes each task runs with the rows of the split arrays.

use std::ops::Range;

use super::across::Across;
use super::{Split, refuse};
use crate::error::Result;
use crate::graph::{Placement, Shape};
use crate::plan::task::{Job, Task, TaskId, coordinates, count};

/// Point `i` along `axis` belongs to the shard that owns row `first_row + i * step`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cut {
    pub axis: usize,
    pub first_row: i64,
    pub step: i64,
    /// For how many rows beyond its own, on either side, a shard has the points too, as their readers need them.
    pub margin: u64,
}

impl Cut {
    /// Those of `count` points that a shard with these `rows` has.
    pub fn points(self, rows: &Range<u64>, count: u64) -> Range<u64> {
        let margin = if rows.is_empty() { 0 } else { self.margin as i64 };
        let [start, end] = [rows.start as i64 - margin, rows.end as i64 + margin].map(|row| row - self.first_row);
        let distances = if self.step > 0 { [start, end] } else { [1 - end, 1 - start] };
        let [start, end] = distances.map(|it| (it.max(0) as u64).div_ceil(self.step.unsigned_abs()).min(count));
        start..end
    }
}

/// How a read moves along the cut axis of what it reads.
pub struct Run {
    /// The reader's axis and its step, unless it stays at one place.
    pub along: Option<(usize, i64)>,
    /// The lowest and the highest place of its first point.
    pub ends: [i64; 2],
}

impl Split {
    /// Finds the cut of each task that has one, and what is to be done with those that go across it.
    pub(super) fn find_cuts(&mut self, arrays: &[Option<(Shape, usize)>]) -> Result<()> {
        self.cuts.clear();
        self.reaches.clear();
        self.across.retain(|_, across| !matches!(across, Across::Total(_)));
        let (mut waiting, mut is_done) = (self.tasks.live(), rustc_hash::FxHashSet::default());
        waiting.reverse();
        while let Some(id) = waiting.pop() {
            // A task that has been replaced needs new ones first.
            let needs: Vec<TaskId> = self.tasks.needs(id).into_iter().filter(|need| !is_done.contains(need)).collect();
            if !needs.is_empty() {
                waiting.extend([id].into_iter().chain(needs));
            } else if is_done.contains(&id) || self.place(id, arrays)? {
                is_done.insert(id);
            } else {
                waiting.push(id);
            }
        }
        self.find_margins()
    }

    /// Widens each task by as many rows as its readers reach. An input's margin is the halo.
    fn find_margins(&mut self) -> Result<()> {
        self.halo = 0;
        for reader in self.tasks.live().into_iter().rev() {
            let own = self.cuts.get(&reader).map_or(0, |cut| cut.margin);
            for &(source, distance) in self.reaches.get(&reader).into_iter().flatten() {
                match self.tasks.list[source].job {
                    Job::Given(_) => self.halo = self.halo.max(own + distance),
                    _ if own + distance > 0 && self.across.get(&source) == Some(&Across::Apart) => {
                        return refuse("needs a scan's values for the rows of another part");
                    }
                    _ => _ = self.cuts.entry(source).and_modify(|cut| cut.margin = cut.margin.max(own + distance)),
                }
            }
        }
        Ok(())
    }

    /// Notes a task's cut, if it has one. It gives false if the task had to be replaced, and must be placed again.
    fn place(&mut self, id: TaskId, arrays: &[Option<(Shape, usize)>]) -> Result<bool> {
        let cut = match self.tasks.list[id].job.clone() {
            Job::Write { .. } => return refuse("updates an array in place"),
            Job::Given(buffer) => arrays[buffer].clone().map(|(shape, axis)| {
                let task = &mut self.tasks.list[id];
                *task = Task::new(Job::Given(buffer), Vec::new(), shape, task.dtype);
                Cut { axis, first_row: 0, step: 1, margin: 0 }
            }),
            _ if self.across.get(&id) == Some(&Across::Owned) => None,
            _ if self.separate_gathers(id)? => return Ok(false),
            _ => match self.cut(id) {
                Err(_) if self.separate_row(id) => return Ok(false),
                cut => cut?,
            },
        };
        match cut {
            Some(cut) if cut.step < 0 && matches!(self.tasks.list[id].job, Job::Output(_)) => {
                return refuse("gives an output whose rows are reversed");
            }
            Some(cut) if self.tasks.list[id].reduced[cut.axis] => return self.go_across(id, cut),
            Some(cut) => _ = self.cuts.insert(id, cut),
            None => {}
        }
        Ok(true)
    }

    /// The cut of a task that reads split data. A point belongs with the middle one of the rows that it reads of
    /// other tasks, or else of the inputs.
    fn cut(&mut self, id: TaskId) -> Result<Option<Cut>> {
        let (task, leaves) = (&self.tasks.list[id], self.tasks.leaves(id));
        let (mut axes, mut rows) = (Vec::new(), Vec::new());
        for (from, placement) in self.tasks.reads(&leaves).filter(|_| count(&task.shape) > 0) {
            let Some(&cut) = self.cuts.get(&from) else { continue };
            let source = &self.tasks.list[from];
            let run = if placement.spread.is_some() {
                gathered(task, placement, source, cut)
            } else {
                Some(strided(task, placement, source, cut)?)
            };
            let Run { along, ends } = run.expect("any other gather has a task of its own");
            let single = task.shape.iter().position(|&extent| extent == 1).map(|axis| (axis, 1));
            axes.push(along.map(|(axis, step)| (axis, step * cut.step)).or(single));
            rows.extend(ends.map(|at| (from, cut.first_row + at * cut.step)));
        }
        let is_input = |&&(from, _): &&(TaskId, i64)| matches!(self.tasks.list[from].job, Job::Given(_));
        let middle = |rows: Vec<&(TaskId, i64)>| {
            Some(rows.iter().map(|it| it.1).min()?.midpoint(rows.iter().map(|it| it.1).max()?))
        };
        let (given, computed) = rows.iter().partition(is_input);
        let Some(first_row) = middle(computed).or(middle(given)) else { return Ok(None) };
        match axes[0] {
            _ if axes.contains(&None) => refuse("picks out one row of a split array"),
            Some((axis, step)) if axes.iter().all(|&other| other == axes[0]) => {
                self.reaches.insert(id, rows.iter().map(|&(from, row)| (from, row.abs_diff(first_row))).collect());
                Ok(Some(Cut { axis, first_row, step, margin: 0 }))
            }
            Some((axis, _)) if axes.iter().flatten().all(|other| other.0 == axis) => {
                refuse("steps through or reverses the split axis in one operand and not in another")
            }
            _ => refuse("pairs every row with every other"),
        }
    }
}

/// Where several axes move along the rows, the longest is cut, and the others are a window.
pub fn strided(task: &Task, read: &Placement, source: &Task, cut: Cut) -> Result<Run> {
    let Some((origin, moves)) = coordinates(read, &task.shape, &source.result()) else {
        return refuse("reshapes a split array across its axes");
    };
    let moving =
        moves.iter().enumerate().filter_map(|(axis, step)| Some((axis, step.filter(|it| it.0 == cut.axis)?.1)));
    let along = moving.clone().max_by_key(|&(axis, _)| (task.shape[axis], !task.reduced[axis]));
    let window = moving.filter(|&other| Some(other) != along);
    if window.clone().any(|(_, step)| along.is_some_and(|it| step.unsigned_abs() >= task.shape[it.0])) {
        return refuse("reshapes the split axis into a few long rows");
    }
    let end = |outer: fn(i64, i64) -> i64| {
        origin[cut.axis]
            + window.clone().map(|(axis, step)| outer((task.shape[axis] as i64 - 1) * step, 0)).sum::<i64>()
    };
    Ok(Run { along, ends: [end(i64::min), end(i64::max)] })
}

/// The run of a gather that stays within one row for each point along an axis, if it is such a one.
pub fn gathered(task: &Task, base: &Placement, source: &Task, cut: Cut) -> Option<Run> {
    let (spread, shape, strides) = (base.spread?, source.result(), base.strides(task.shape.len()));
    let pitch = (count(&shape[..cut.axis]) == 1).then(|| count(&shape[cut.axis + 1..]) as i64)?;
    let axis = strides.iter().position(|&stride| stride == pitch && pitch > 0)?;
    let lengths = || {
        (0..strides.len()).filter(|&other| other != axis).map(|other| (task.shape[other] as i64 - 1) * strides[other])
    };
    let row = |further: i64, outer: fn(i64, i64) -> i64| {
        (base.offset + further + lengths().map(|it| outer(it, 0)).sum::<i64>()).div_euclid(pitch)
    };
    let (first, last) = (row(spread.low, i64::min), row(spread.high, i64::max));
    (first == last && first >= 0 && first as u64 + task.shape[axis] <= shape[cut.axis])
        .then_some(Run { along: Some((axis, 1)), ends: [first; 2] })
}
