//! Spells out reductions by key, ranks, scans and windows in what a stage can do.
//!
//! A stage has four means for them: a gather, an operation along a block of one axis, a fold into a table, and an append
//! to a list. All else is formulas and plain reductions, so every device has every algorithm here.

mod carries;
pub mod keyed;
mod line;
mod narrowed;
mod once;
mod ordered;
pub mod rank;
mod sample;
mod scan;
mod space;
mod stencil;
mod window;

use rustc_hash::FxHashSet;

pub use self::space::Space;
use super::task::{Job, Task, TaskId, Tasks, coordinates, count, distinct, seen_through};
use super::unroll::MAX_INLINED_NODES;
use crate::graph::{Collective, Placement};
use crate::ir::Val;
use crate::reducer::Order;

/// A formula is written into a reader that would compute each element up to so many times, unless it is too long.
const MOST_REPEATS: u64 = 4;

/// Leaves no collective, no ordered reduction, and no reduction that goes over a long window element by element.
pub fn spell_out(tasks: &mut Tasks) {
    rank::spell_out(tasks);
    keyed::spell_out(tasks);
    let stored = once::needed(tasks);
    let mut has_formulas = tasks.list.iter().any(|task| task.job == Job::Formula);
    for id in tasks.live() {
        if has_formulas {
            while inline(tasks, id) {}
            narrowed::store_narrowed(tasks, id).into_iter().for_each(|part| while inline(tasks, part) {});
        }
        let task = tasks.list[id].clone();
        let replaced = match &task.job {
            Job::Collective(Collective::Scan(_)) if task.results() == 0 => Some(task.replaced_by(tasks.zero(&task))),
            Job::Collective(Collective::Scan(reducer)) => Some(scan::formula(tasks, &task, reducer)),
            Job::Reduce(reducer) if task.results() > 0 => window::formula(tasks, &task, reducer)
                .or_else(|| stencil::formula(tasks, &task, reducer))
                .or_else(|| carries::formula(tasks, &task, reducer))
                .or_else(|| (reducer.order() == Order::Matters).then(|| ordered::formula(tasks, &task, reducer))),
            _ => None,
        };
        has_formulas |= replaced.is_some();
        tasks.list[id] = replaced.unwrap_or(task);
        if stored.contains(&id) && tasks.list[id].job == Job::Formula {
            let note = "a scan or a window is stored, as it is used again with a reduction of itself";
            tasks.list[id] = Task { job: Job::Fill, ..tasks.list[id].clone() }.noting(note);
        }
    }
    tasks.list.iter_mut().filter(|task| task.job == Job::Formula).for_each(|task| task.job = Job::Fill);
}

/// Whether a reduction is better left to [`spell_out`] than written out element by element.
pub fn is_window(tasks: &Tasks, task: &Task) -> bool {
    !window::windows(tasks, task).is_empty()
}

/// Writes into a task the formulas that it reads, wherever they hold in its view, and says whether there were any.
fn inline(tasks: &mut Tasks, id: TaskId) -> bool {
    let (user, leaves) = (tasks.list[id].clone(), tasks.leaves(id));
    let mut axis = tasks.line_axis(&user.values, user.shape.len());
    tasks.list[id].values = tasks.substitute(&user.values, |tasks, source, placement| {
        let is_only_view = || tasks.reads(&leaves).filter(|read| read.0 == source).count() == 1;
        let value = (tasks.list[source].job == Job::Formula && is_only_view())
            .then(|| inlined(tasks, &user, source, placement))??;
        let own = tasks.line_axis(&[value], user.shape.len());
        // A tile can hold whole blocks along one axis only.
        (own.is_none() || axis.is_none() || own == axis).then_some(())?;
        axis = axis.or(own);
        tasks.list[id].note = tasks.list[id].note.clone().or(tasks.list[source].note.clone());
        Some(value)
    });
    tasks.list[id].values != user.values
}

fn inlined(tasks: &mut Tasks, user: &Task, source: TaskId, placement: &Placement) -> Option<Val> {
    let (source, points) = (tasks.list[source].clone(), count(&user.shape));
    let (origin, moves) = (points > 0).then(|| coordinates(placement, &user.shape, &source.shape))??;
    let axes: FxHashSet<usize> = moves.iter().flatten().map(|&(axis, _)| axis).collect();
    let is_cheap = axes.len() == moves.iter().flatten().count()
        && points / distinct(placement, &user.shape) <= MOST_REPEATS
        && tasks.graph.ir.reachable(&source.values).len() as u64 <= MAX_INLINED_NODES
        && source.flag.is_none_or(|flag| user.flag == Some(flag));
    let moved = |read: &Placement| seen_through(read, &origin, &moves, &user.shape);
    Some(is_cheap.then(|| tasks.try_view(&source.values, [&source.shape, &user.shape], moved))??[0])
}
