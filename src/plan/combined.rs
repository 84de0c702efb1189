//! Stores what later passes make of several reductions, in place of those themselves, where that takes fewer bytes.
//!
//! The pass that makes the results also computes the formula, as it does the size of a complex product from four sums.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashMap;

use super::parts::{Part, bytes, parts, read_stored};
use super::task::{Job, Task, TaskId, Tasks};
use crate::graph::Shape;
use crate::ir::Val;

/// Fewer results than this stay in a cache.
const MANY_RESULTS: u64 = 1 << 16;

/// The reductions with results of one shape, and the tasks that read them.
#[derive(Default)]
struct Family {
    sources: IndexSet<TaskId>,
    readers: IndexSet<TaskId>,
}

pub fn store_combined(tasks: &mut Tasks) {
    let mut families: IndexMap<Shape, Family> = IndexMap::new();
    for id in tasks.live() {
        let (reader, leaves) = (&tasks.list[id], tasks.leaves(id));
        for (source, read) in tasks.reads(&leaves) {
            let made = &tasks.list[source];
            // A reader of the same space, or of each result in place, can share the pass.
            let joins = || reader.shape == made.shape || reader.is_elementwise() && *read == made.own();
            if made.reducer().is_some() && made.flag.is_none() && made.results() >= MANY_RESULTS && !joins() {
                let family = families.entry(made.result()).or_default();
                family.sources.insert(source);
                family.readers.insert(id);
            }
        }
    }
    families.into_values().filter(|family| family.sources.len() > 1).for_each(|family| combine(tasks, &family));
}

fn combine(tasks: &mut Tasks, Family { sources, readers }: &Family) {
    let all: Vec<IndexMap<Val, Part>> =
        readers.iter().map(|&id| parts(tasks, id, |_, source| sources.contains(&source))).collect();
    let wholes: IndexSet<Val> = all.iter().flat_map(IndexMap::values).map(|part| part.whole).collect();
    if bytes(tasks, &wholes) >= sources.iter().map(|&source| tasks.list[source].dtype.size()).sum() {
        return;
    }
    let mut stored = FxHashMap::default();
    for (&id, parts) in readers.iter().zip(&all) {
        read_stored(tasks, id, parts, |tasks, &Part { whole, ref shape, .. }| {
            // A result that is read by itself is stored already.
            if tasks.leaf_of(whole).is_some() {
                return whole;
            }
            *stored.entry(whole).or_insert_with(|| {
                let task = Task::new(Job::Fill, vec![whole], shape.clone(), tasks.graph.ir.ty(whole).dtype());
                tasks.add(task.noting("what is made of reductions is stored, and not they"))
            })
        });
    }
}
