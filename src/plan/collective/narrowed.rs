//! Stores what a reader makes of scans and windows, in place of those themselves, where that takes fewer bytes.
//!
//! They have to be stored where they are read at several places. But a comparison of two, as where a fast average crosses
//! a slow one, is one byte, and is the same formula at each place.

use indexmap::IndexSet;

use super::Space;
use crate::ir::Val;
use crate::plan::parts::{bytes, parts, read_stored};
use crate::plan::task::{Job, TaskId, Tasks};

/// Has a task read the narrower arrays, if there are such, and gives the tasks that make them.
pub fn store_narrowed(tasks: &mut Tasks, id: TaskId) -> Vec<TaskId> {
    let is_formula = |tasks: &Tasks, source: TaskId| tasks.list[source].job == Job::Formula;
    let parts = parts(tasks, id, is_formula);
    let whole: IndexSet<Val> = parts.values().map(|part| part.whole).collect();
    if whole.len() == parts.len() {
        return Vec::new();
    }
    let leaves = tasks.leaves(id);
    let strided = tasks.reads(&leaves).filter(|read| read.1.spread.is_none()).map(|read| read.0);
    let formulas: IndexSet<TaskId> = strided.filter(|&source| is_formula(tasks, source)).collect();
    if bytes(tasks, &whole) >= formulas.iter().map(|&source| tasks.list[source].dtype.size()).sum() {
        return Vec::new();
    }
    let (first, space) =
        (tasks.list.len(), Space::of(&tasks.list[id], "what is made of scans or windows is stored, and not they"));
    read_stored(tasks, id, &parts, |tasks, part| tasks.stored(&space.reshaped(&part.shape, &[]), &[part.whole])[0]);
    (first..tasks.list.len()).collect()
}
