//! From a graph to the fewest passes over memory. It knows nothing of dialects.
//!
//! The graph becomes tasks, which are rewritten whole, each step by one module. Then [`order`] puts them into stages.

mod budget;
mod capacity;
mod cheapen;
mod cost;
mod draft;
mod fit;
mod fuse;
mod order;
mod oversize;
mod pin;
mod prepare;
mod report;
mod residence;
mod reuse;
mod rewrite;
mod split;
mod stage;
mod steps;
mod store;
mod task;
mod trim;
mod unroll;
mod verify;

pub use capacity::{Capacity, Window};
pub use cost::instructions;
pub use split::{Local, Part, Split};
pub use stage::*;

use crate::error::Result;
use crate::graph::Graph;
use rewrite::Revisits;
use task::Tasks;

/// The stages that compute `graph`.
pub fn plan(graph: &Graph, capacity: &Capacity) -> Result<Plan> {
    let mut tasks = Tasks::new(graph, *capacity);
    store::store_iterated(&mut tasks);
    if graph.reproducible {
        steps::free_of_order(&mut tasks)?;
        pin::pin(&mut tasks)?;
    }
    if tasks.list.iter().any(|task| matches!(task.job, task::Job::Collective(_))) {
        return Err(crate::error::Error::Unsupported(
            "reductions by key, scans and ranks cannot be planned yet".into(),
        ));
    }
    unroll::unroll(&mut tasks);
    prepare::prepare(&mut tasks);
    if !graph.reproducible {
        rewrite::rewrite(&mut tasks, &Revisits::OnChip);
    }
    store::store_broadcast(&mut tasks);
    for id in tasks.live() {
        oversize::split_gathers(&mut tasks, id);
        budget::split(&mut tasks, id);
    }
    let mut plan = order::order(tasks);
    reuse::share_temporaries(&mut plan);
    if cfg!(debug_assertions) {
        verify::verify(&plan);
    }
    Ok(plan)
}
