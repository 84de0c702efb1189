//! Lets temporaries that are never alive together share memory, so that a long program needs no more than a short one.

use rustc_hash::FxHashMap;

use super::{Buffer, BufferId, Plan, Role, Stage};

impl Stage {
    fn buffers_mut(&mut self, mut visit: impl FnMut(&mut BufferId)) {
        self.flag.iter_mut().for_each(|flag| visit(&mut flag.buffer));
        self.accesses_mut().for_each(|access| visit(&mut access.buffer));
    }
}

pub fn share_temporaries(plan: &mut Plan) {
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
    let (mut free, mut freed) = (FxHashMap::<Buffer, Vec<BufferId>>::default(), vec![Vec::new(); plan.stages.len()]);
    for (at, stage) in plan.stages.iter_mut().enumerate() {
        stage.buffers_mut(|buffer| {
            let (wanted, last) = (old[*buffer], last_use[*buffer]);
            *buffer = *places[*buffer].get_or_insert_with(|| {
                let place = free.entry(wanted).or_default().pop().unwrap_or_else(|| add(wanted));
                freed[last].push((wanted, place));
                place
            });
        });
        freed[at].drain(..).for_each(|(buffer, place)| free.entry(buffer).or_default().push(place));
    }
}
