//! Stores what a reader makes of scans and windows, in place of those themselves, where that takes fewer bytes.
//!
//! They have to be stored where they are read at several places. But a comparison of two, as where a fast average crosses
//! a slow one, is one byte, and is the same formula at each place.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::Space;
use crate::graph::{Leaf, Placement, Shape};
use crate::ir::{Op, Val};
use crate::plan::task::{Job, TaskId, Tasks};

/// What a value is made of.
#[derive(Clone, PartialEq)]
enum Ingredients {
    Numbers,
    /// Only formulas of this shape, all in this view.
    Formulas(Shape, Placement),
    Others,
}

/// Has a task read the narrower arrays, if there are such, and gives the tasks that make them.
pub fn store_narrowed(tasks: &mut Tasks, id: TaskId) -> Vec<TaskId> {
    let (user, mut formulas) = (tasks.list[id].clone(), IndexSet::new());
    let (mut known, mut largest) =
        (FxHashMap::<Val, Ingredients>::default(), IndexSet::<Val>::from_iter(user.values.clone()));
    for value in tasks.graph.ir.reachable(&user.values) {
        let node = tasks.graph.ir.node(value);
        let own = match tasks.leaf_of(value).and_then(Leaf::read) {
            Some((source, view)) if tasks.list[source].job == Job::Formula && view.spread.is_none() => {
                formulas.insert(source);
                Ingredients::Formulas(tasks.list[source].shape.clone(), view.clone())
            }
            None if !matches!(node.op, Op::Array(_)) => Ingredients::Numbers,
            _ => Ingredients::Others,
        };
        let made = node.args().iter().fold(own, |all, arg| match (all, &known[arg]) {
            (Ingredients::Numbers, other) => other.clone(),
            (all, other) if all == *other || *other == Ingredients::Numbers => all,
            _ => Ingredients::Others,
        });
        largest.extend(node.args().iter().filter(|_| made == Ingredients::Others));
        known.insert(value, made);
    }
    let mut parts = IndexMap::new();
    for value in largest {
        let Ingredients::Formulas(shape, view) = &known[&value] else { continue };
        parts.insert(value, (tasks.graph.remap(&[value], |_| Placement::contiguous(shape))[0], shape, view));
    }
    let whole: IndexSet<Val> = parts.values().map(|part| part.0).collect();
    let bytes: usize = whole.iter().map(|&value| tasks.graph.ir.ty(value).dtype().size()).sum();
    if whole.len() == parts.len() || bytes >= formulas.iter().map(|&source| tasks.list[source].dtype.size()).sum() {
        return Vec::new();
    }
    let (first, space) =
        (tasks.list.len(), Space::of(&user, "what is made of scans or windows is stored, and not they"));
    let mut reads = FxHashMap::default();
    for (value, (whole, shape, view)) in parts {
        let stored = tasks.stored(&space.reshaped(shape, &[]), &[whole]);
        reads.insert(value, tasks.graph.remap(&stored, |_| view.clone())[0]);
    }
    tasks.list[id].values = tasks
        .graph
        .ir
        .rebuild(&user.values, |ir, old, args| reads.get(&old).copied().unwrap_or_else(|| ir.remake(old, args)));
    (first..tasks.list.len()).collect()
}
