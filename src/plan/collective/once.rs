//! Finds the scans and windows of floats that must be computed only once.
//!
//! Each stage that computes one groups its terms as its own tiles fall, and so rounds it differently. That is harmless
//! until a reduction of it meets its elements again: none of them might equal their maximum, or their median. Where
//! arithmetic is scarce, a scan of a wide state is stored beside any reduction of itself, as that costs less than a second.

use rustc_hash::{FxHashMap, FxHashSet};

use super::is_window;
use crate::graph::Collective;
use crate::plan::task::{Job, TaskId, Tasks};
use crate::reducer::{Meaning, Order, Reducer};

/// Sets of scans and windows. They share 64 bits, which keeps this linear, and at worst stores one that need not be.
#[derive(Clone, Copy, Default)]
struct Origins {
    /// Those that a reader of the task might compute itself.
    computed: u64,
    /// Those that it depends on at all, and by way of a reduction that does not [blur](blurs).
    any: u64,
    reduced: u64,
}

fn rounds(reducer: &Reducer) -> bool {
    reducer.order() != Order::Free && reducer.stored_fields().iter().any(|(_, ty)| ty.is_float())
}

/// Whether its result is a sum with roundings of its own, which no element is expected to equal.
fn blurs(reducer: &Reducer) -> bool {
    rounds(reducer) && reducer.source().0.meaning() != Meaning::Other
}

/// The tasks to store.
pub fn needed(tasks: &Tasks) -> FxHashSet<TaskId> {
    let live = tasks.live();
    let sliding = |&id: &TaskId| match &tasks.list[id].job {
        Job::Collective(Collective::Scan(reducer)) => Some((id, rounds(reducer))),
        Job::Reduce(reducer) if is_window(tasks, &tasks.list[id]) => Some((id, rounds(reducer))),
        _ => None,
    };
    let sliding: FxHashMap<TaskId, bool> = live.iter().filter_map(sliding).collect();
    let rounding = live.iter().filter(|id| sliding.get(id) == Some(&true));
    let bits: FxHashMap<TaskId, u64> = rounding.zip(0..).map(|(&id, number)| (id, 1u64.rotate_left(number))).collect();
    if bits.is_empty() {
        return FxHashSet::default();
    }
    let is_wide = |id: TaskId| matches!(&tasks.list[id].job, Job::Collective(Collective::Scan(it)) if it.stored_fields().len() > 1);
    let costly =
        bits.iter().filter(|(id, _)| !tasks.capacity.computes_freely && is_wide(**id)).fold(0, |all, it| all | it.1);
    let (mut known, mut met) = (FxHashMap::<TaskId, Origins>::default(), 0);
    for &id in &live {
        let (task, leaves, bit) = (&tasks.list[id], tasks.leaves(id), bits.get(&id).copied().unwrap_or(0));
        let mut own = Origins::default();
        for source in tasks.reads(&leaves).map(|read| read.0).chain(task.overwritten()) {
            let Origins { computed, any, reduced } = known[&source];
            own = Origins { computed: own.computed | computed, any: own.any | any, reduced: own.reduced | reduced };
        }
        met |= own.computed & own.reduced;
        if !sliding.contains_key(&id) && task.job != Job::Formula {
            let counted = match task.reducer() {
                _ if task.is_elementwise() => 0,
                Some(reducer) if blurs(reducer) => costly,
                _ => u64::MAX,
            };
            (own.computed, own.reduced) = (0, own.reduced | own.any & counted);
        }
        known.insert(id, Origins { computed: own.computed | bit, any: own.any | bit, ..own });
    }
    bits.into_iter().filter(|(_, bit)| bit & met != 0).map(|(id, _)| id).collect()
}
