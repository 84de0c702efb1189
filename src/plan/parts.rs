//! Finds the parts of a formula that are made of one kind of array alone, so that a part can be stored in their place.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::task::{TaskId, Tasks};
use crate::graph::{Leaf, Placement, Shape};
use crate::ir::{Ir, Op, Val};

/// A formula of numbers and of arrays that have one shape, all in one view.
pub struct Part {
    /// The same formula of the arrays themselves.
    pub whole: Val,
    pub shape: Shape,
    pub view: Placement,
}

/// What a value is made of.
#[derive(Clone, PartialEq)]
enum Ingredients {
    Numbers,
    Arrays(Shape, Placement),
    Others,
}

/// The largest parts of a task's formulas whose arrays are all `wanted`, by their values.
pub fn parts(tasks: &mut Tasks, id: TaskId, wanted: impl Fn(&Tasks, TaskId) -> bool) -> IndexMap<Val, Part> {
    let mut known = FxHashMap::<Val, Ingredients>::default();
    let mut largest: IndexSet<Val> = tasks.list[id].values.iter().copied().collect();
    for value in tasks.graph.ir.reachable(&tasks.list[id].values) {
        let node = tasks.graph.ir.node(value);
        let own = match tasks.leaf_of(value).and_then(Leaf::read) {
            Some((source, view)) if wanted(tasks, source) && view.spread.is_none() => {
                Ingredients::Arrays(tasks.list[source].result(), view.clone())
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
    let part = |value: Val| {
        let Ingredients::Arrays(shape, view) = known.remove(&value)? else { return None };
        Some((value, Part { whole: tasks.graph.remap(&[value], |_| Placement::contiguous(&shape))[0], shape, view }))
    };
    largest.into_iter().filter_map(part).collect()
}

/// Has a task read `parts` from memory. `stored` gives the formula that reads a part's whole array in place.
pub fn read_stored(
    tasks: &mut Tasks,
    id: TaskId,
    parts: &IndexMap<Val, Part>,
    mut stored: impl FnMut(&mut Tasks, &Part) -> Val,
) {
    let mut reads = FxHashMap::default();
    for (&value, part) in parts {
        let whole = stored(tasks, part);
        reads.insert(value, tasks.graph.remap(&[whole], |_| part.view.clone())[0]);
    }
    let made = |ir: &mut Ir, old, args: &[Val]| reads.get(&old).copied().unwrap_or_else(|| ir.remake(old, args));
    tasks.list[id].values = tasks.graph.ir.rebuild(&tasks.list[id].values, made);
}

/// The bytes that these values take at one point.
pub fn bytes(tasks: &Tasks, values: &IndexSet<Val>) -> usize {
    values.iter().map(|&value| tasks.graph.ir.ty(value).dtype().size()).sum()
}
