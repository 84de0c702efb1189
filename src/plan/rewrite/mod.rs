//! Lets a reduction that needs the result of another share its pass.
//!
//! Where a row stays on chip, the formula runs as written, in phases. Elsewhere it is rewritten in terms of reductions
//! that need nothing. Unless such a rewrite has a proof, it is only a guess: the pass also keeps what it takes to check
//! it, and a row that fails raises a flag, under which the formula runs as written after all.

mod bounds;
mod family;
mod group;
mod monotonic;
mod polynomial;
mod sums;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use self::group::{Group, Rewritten};
use super::residence::{Beside, RowReads};
use super::steps::Siblings;
use super::task::{Mask, Task, TaskId, Tasks};
use super::{Axis, AxisRole};
use crate::graph::{Leaf, Shape};
use crate::ir::{Op, Ty};
use crate::reducer::{Meaning, Reducer};

/// On a row this short, visiting it again in registers is cheaper than merging the larger states of a rewrite.
const SHORT_ROW: u64 = 2048;
/// So many rows keep a device busy even if each stays with one small group, which needs no check.
const MANY_ROWS: u64 = 256;
const ONE_GROUPS_ROW: u64 = 1 << 13;
/// A longer chain of reductions would take several resident stages, where one rewrite can take it all.
const LONGEST_CHAIN: usize = 16;

/// Why a formula cannot be rewritten, in words that complete "the formula ...".
type Refusal = &'static str;

/// Where a program's rows may be visited again.
pub enum Revisits<'a> {
    /// On chip, if they fit.
    OnChip,
    /// Not for the reductions that this accepts, and the others are left alone.
    Never(&'a dyn Fn(TaskId) -> bool),
}

pub fn rewrite(tasks: &mut Tasks, revisits: &Revisits) {
    let live = tasks.live();
    let mut readers: FxHashMap<TaskId, Vec<TaskId>> = FxHashMap::default();
    live.iter().for_each(|&id| tasks.needs(id).into_iter().for_each(|need| readers.entry(need).or_default().push(id)));
    for mut members in groups(tasks, &live) {
        if let Revisits::Never(wanted) = revisits {
            members.retain(|&id| wanted(id));
        }
        while let Some(&first) = members.first() {
            let rewritten = Group::new(tasks, first).take(&members);
            if matches!(revisits, Revisits::OnChip) && stays_on_chip(tasks, &members, &rewritten, &readers) {
                let mut siblings = Siblings::new(tasks, first);
                members.iter().for_each(|&id| siblings.expand(id));
                break;
            }
            members = commit(tasks, rewritten);
        }
    }
}

/// The reductions that go over one space, and wait for nothing but one another's results for their own row.
fn groups(tasks: &Tasks, live: &[TaskId]) -> Vec<Vec<TaskId>> {
    let mut groups: IndexMap<(usize, Shape, Mask, Option<TaskId>), Vec<TaskId>> = IndexMap::new();
    // For each task, how many passes must end before it can start.
    let mut waits = vec![0; tasks.list.len()];
    for &id in live {
        let (task, leaves) = (&tasks.list[id], tasks.leaves(id));
        let wait = |(source, read): (TaskId, _)| {
            let other = &tasks.list[source];
            let alike = (&other.shape, &other.reduced, read) == (&task.shape, &task.reduced, &task.own());
            waits[source] + usize::from(other.reducer().is_some() && !alike)
        };
        waits[id] = tasks.reads(&leaves).map(wait).chain(task.overwritten().map(|it| waits[it])).max().unwrap_or(0);
        match task.reducer() {
            Some(_) => {
                groups.entry((waits[id], task.shape.clone(), task.reduced.clone(), task.flag)).or_default().push(id)
            }
            // What is stored between two reductions of one space still separates them.
            None => {
                waits[id] += usize::from(tasks.reads(&leaves).any(|(source, _)| tasks.list[source].reducer().is_some()))
            }
        }
    }
    groups.into_values().collect()
}

/// Whether a group is better left as it is written, for a resident stage.
fn stays_on_chip(
    tasks: &Tasks,
    members: &[TaskId],
    rewritten: &Rewritten,
    readers: &FxHashMap<TaskId, Vec<TaskId>>,
) -> bool {
    let space = &tasks.list[members[0]];
    let (axes, mut rows): (Vec<Axis>, _) = (space.space().collect(), RowReads::default());
    let over_all_points = |id: &&TaskId| !members.contains(id) && tasks.list[**id].shape == space.shape;
    let later: IndexSet<&TaskId> =
        members.iter().filter_map(|id| readers.get(id)).flatten().filter(over_all_points).collect();
    let mut chains: FxHashMap<TaskId, usize> = FxHashMap::default();
    for &id in members.iter().chain(later.iter().copied()) {
        let leaves = tasks.leaves(id);
        let earlier = tasks.reads(&leaves).filter_map(|(source, _)| chains.get(&source)).max();
        chains.insert(id, earlier.map_or(1, |chain| chain + 1));
        rows.0.extend(tasks.reads(&leaves).map(|(source, read)| {
            let strides = read.strides(space.shape.len());
            (source, read.offset, space.axes().map(|axis| strides[axis]).collect())
        }));
    }
    let chain = chains.into_values().max().unwrap_or(1);
    let is_plain = |&id: &TaskId| matches!(tasks.list[id].reducer().map(|it| it.meaning()), Some(Meaning::Repeats(_)));
    let wanted = !later.is_empty()
        || !rewritten.refused.is_empty()
        || (space.row() <= SHORT_ROW && (chain > 1 || !members.iter().all(is_plain)))
        || (space.results() >= MANY_ROWS && space.row() <= ONE_GROUPS_ROW && rewritten.doubt.is_some());
    let line = members.iter().find_map(|&id| tasks.line_axis(&tasks.list[id].values, space.shape.len()));
    let beside = line.map_or(Beside::Nothing, |axis| Beside::Line(space.role(axis)));
    wanted && chain <= LONGEST_CHAIN && rows.fit(tasks, &axes, beside)
}

/// Puts a group's rewritten formulas in the place of its members, and gives those that have to wait for another pass.
fn commit(tasks: &mut Tasks, Rewritten { formulas, doubtful, doubt, refused }: Rewritten) -> Vec<TaskId> {
    let mut fallback = None;
    if let (Some(doubt), Some(&first)) = (doubt, doubtful.first()) {
        let (kept, raised) = (tasks.list[first].part(AxisRole::Kept), tasks.graph.ir.cast(doubt, Ty::U32));
        let each_row = Task { dtype: Ty::U32.dtype(), ..tasks.list[first].replaced_by(raised) };
        let each_row = tasks.add(each_row.noting("the rewrite is checked for each row"));
        if tasks.list[first].results() > 1 {
            let (any, all) = (Reducer::repeating(Op::Max, Ty::U32, 0), Mask::from_elem(true, kept.len()));
            tasks.add(Task { flag: tasks.list[first].flag, ..Task::reduction(any, vec![each_row], kept, all) });
        }
        fallback = Some((tasks.graph.ir.cast(each_row, Ty::Bool), tasks.list.len() - 1));
    }
    let mut as_written: FxHashMap<TaskId, TaskId> = FxHashMap::default();
    for (id, (mut value, note)) in formulas {
        let task = tasks.list[id].clone();
        if tasks.leaf_of(value).and_then(Leaf::read).is_some_and(|(source, _)| source == id) {
            continue;
        }
        if let Some((failed, flag)) = fallback.filter(|_| doubtful.contains(&id)) {
            let values = tasks.substitute(&task.values, |tasks, source, _| Some(tasks.read(*as_written.get(&source)?)));
            let guess = tasks.add(Task { note: note.map(Into::into), ..task.replaced_by(value) });
            let written = Task { values, flag: Some(flag), ..task.clone() };
            let written = tasks.add(written.noting("the formula as written, where a row fails the rewrite's check"));
            as_written.insert(id, tasks.list.len() - 1);
            value = tasks.graph.ir.select(failed, written, guess);
            tasks.list[id] = task.replaced_by(value);
        } else {
            tasks.list[id] = Task { note: note.map(Into::into), ..task.replaced_by(value) };
        }
    }
    for (&id, why) in refused.iter().filter_map(|(id, why)| Some((id, (*why)?))) {
        tasks.list[id].note =
            Some(format!("another pass, as the formula {why}, and a row is too long to stay on chip"));
    }
    refused.into_keys().collect()
}
