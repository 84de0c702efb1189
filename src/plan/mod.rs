//! From a graph to the fewest passes over memory. It knows nothing of dialects.
//!
//! The graph becomes tasks, which the steps of [`plan`] rewrite whole. Then [`order`] puts them into stages.

mod budget;
mod capacity;
mod cheapen;
mod collective;
mod combined;
mod cost;
mod derived;
mod draft;
mod fit;
mod fuse;
mod interior;
mod nearest;
mod order;
mod oversize;
mod parts;
mod pin;
mod prepare;
mod report;
mod residence;
mod reuse;
mod rewrite;
mod sink;
mod snapshot;
mod split;
mod stage;
mod steps;
mod store;
mod symmetric;
mod task;
mod trim;
mod unroll;
mod unscaled;
mod verify;
mod widen;

pub use capacity::{Aperture, Capacity, Tables};
pub use cost::instructions;
pub use sink::*;
pub use split::{Local, Merged, Part, Split};
pub use stage::*;

use crate::error::Result;
use crate::graph::Graph;
use rewrite::Revisits;
use task::Tasks;

/// The stages that compute `graph`.
pub fn plan(graph: &Graph, capacity: &Capacity) -> Result<Plan> {
    let mut tasks = Tasks::new(graph, *capacity);
    store::store_iterated(&mut tasks);
    if !graph.reproducible {
        collective::keyed::try_segments(&mut tasks);
        collective::keyed::widen_variances(&mut tasks);
        if !capacity.computes_freely {
            unscaled::guess_products(&mut tasks);
        }
    }
    collective::keyed::in_steps(&mut tasks)?;
    if graph.reproducible {
        steps::free_of_order(&mut tasks)?;
        pin::pin(&mut tasks);
    }
    unroll::unroll(&mut tasks);
    nearest::in_two_steps(&mut tasks);
    collective::spell_out(&mut tasks);
    prepare::prepare(&mut tasks);
    if !graph.reproducible {
        rewrite::rewrite(&mut tasks, &Revisits::OnChip);
        symmetric::separate_results(&mut tasks);
        if !capacity.computes_freely {
            unscaled::guess_norms(&mut tasks);
        }
    }
    widen::widen(&mut tasks);
    combined::store_combined(&mut tasks);
    store::store_broadcast(&mut tasks);
    let mut parts = 0;
    for id in tasks.live() {
        oversize::split_gathers(&mut tasks, id, &mut parts)?;
        budget::split(&mut tasks, id);
    }
    let mut plan = order::order(tasks);
    interior::separate(&mut plan, capacity);
    reuse::share_temporaries(&mut plan, capacity);
    plan.stages.iter().for_each(|stage| log::debug!("{stage}"));
    if cfg!(debug_assertions) {
        verify::verify(&plan);
    }
    Ok(plan)
}
