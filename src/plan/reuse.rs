//! Lets temporaries that are never alive together share memory, so that a long program needs no more than a short one.

use std::collections::BTreeSet;

use super::{Buffer, BufferId, Capacity, Plan, Role, Stage};
use crate::dtype::DType;

impl Stage {
    fn buffers_mut(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        self.flag.iter_mut().for_each(|flag| visit(&mut flag.buffer));
        self.accesses_mut().for_each(|access| visit(&mut access.buffer));
    }
}

pub fn share_temporaries(plan: &mut Plan, capacity: &Capacity) {
    let mut last_use = vec![0; plan.buffers.len()];
    for (at, stage) in plan.stages.iter_mut().enumerate() {
        stage.buffers_mut(|&mut buffer| last_use[buffer] = at);
    }
    let old = std::mem::take(&mut plan.buffers);
    let mut add = |buffer: Buffer| {
        plan.buffers.push(buffer);
        plan.buffers.len() - 1
    };
    let mut places: Vec<Option<BufferId>> =
        old.iter().map(|&it| (it.role != Role::Temporary).then(|| add(it))).collect();
    // The places that are free, by size; and for each stage, those that are free after it.
    let (mut free, mut freed) = (BTreeSet::<(u64, BufferId)>::new(), vec![Vec::new(); plan.stages.len()]);
    for (at, stage) in plan.stages.iter_mut().enumerate() {
        stage.buffers_mut(|buffer| {
            let (wanted, last) = (old[*buffer], last_use[*buffer]);
            *buffer = *places[*buffer].get_or_insert_with(|| {
                // A somewhat larger one will do, unless it would be bound in parts.
                let most =
                    wanted.bytes.saturating_add(wanted.bytes / 2).min(capacity.reach(DType::U8)).max(wanted.bytes);
                let fitting = free.range((wanted.bytes, 0)..=(most, BufferId::MAX)).next().copied();
                let place = fitting.and_then(|it| free.take(&it)).unwrap_or_else(|| (wanted.bytes, add(wanted)));
                freed[last].push(place);
                place.1
            });
        });
        free.extend(freed[at].drain(..));
    }
}
