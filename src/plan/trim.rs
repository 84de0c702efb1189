//! Lets reductions over nearly the same extents, such as of `x` and of `x[1:] * x[:-1]`, share a pass.
//!
//! Each is trimmed to the extents that all have. What that cuts off is a few thin slabs, which are reduced by
//! themselves and combined with the rest.

use super::task::{Task, TaskId, Tasks, count};
use crate::graph::{Placement, Shape};

/// On a smaller space, the launches for the slabs cost more than another pass.
const LEAST_POINTS: u64 = 1 << 22;

/// A slab is at most this thick, and at most this part of its axis.
const THICKEST: (u64, u64) = (64, 16);

/// The most reductions that are compared with one another.
const MOST_TASKS: usize = 64;

pub fn trim(tasks: &mut Tasks) {
    let live = tasks.live();
    let large = |&id: &TaskId| tasks.list[id].reducer().is_some() && count(&tasks.list[id].shape) >= LEAST_POINTS;
    let large: Vec<TaskId> = live.iter().copied().filter(large).take(MOST_TASKS).collect();
    let can_trim = |id: TaskId| {
        let direct = tasks.needs(id).iter().all(|&need| tasks.list[need].reducer().is_none());
        let has_blocks = tasks.line_axis(&tasks.list[id].values, tasks.list[id].shape.len()).is_some();
        direct && !has_blocks && tasks.list[id].reducer().is_some_and(|reducer| reducer.operator().is_some())
    };
    // Trimming only some of a space's reductions would cost a pass, not save one.
    let alike = |id: TaskId, other: TaskId| tasks.list[other].space().eq(tasks.list[id].space());
    let whole_space = |&id: &TaskId| large.iter().all(|&other| !alike(id, other) || can_trim(other));
    let mut families: Vec<Vec<TaskId>> = Vec::new();
    for id in large.iter().copied().filter(whole_space) {
        let shares =
            |&other: &TaskId| alike(id, other) || tasks.needs(other).iter().any(|it| tasks.needs(id).contains(it));
        let suits = |family: &&mut Vec<TaskId>| {
            family.iter().all(|&other| is_near(&tasks.list[id], &tasks.list[other])) && family.iter().any(shares)
        };
        match families.iter_mut().find(suits) {
            Some(family) => family.push(id),
            None => families.push(vec![id]),
        }
    }
    for family in families {
        let least = |axis: usize| family.iter().map(|&id| tasks.list[id].shape[axis]).min().unwrap_or(0);
        let common: Shape = (0..tasks.list[family[0]].shape.len()).map(least).collect();
        family.iter().for_each(|&id| cut(tasks, id, &common));
    }
}

fn is_near(a: &Task, b: &Task) -> bool {
    let near = |((&a, &b), &reduced): ((&u64, &u64), &bool)| {
        a == b || reduced && a.abs_diff(b) <= THICKEST.0.min(a.min(b) / THICKEST.1)
    };
    a.reduced == b.reduced && a.shape.iter().zip(&b.shape).zip(&a.reduced).all(near)
}

/// Trims a reduction to the `common` extents, and adds what was cut off to its result.
fn cut(tasks: &mut Tasks, id: TaskId, common: &[u64]) {
    let Some(op) = tasks.list[id].reducer().and_then(|reducer| reducer.operator()) else { return };
    let (mut rest, mut slabs) = (tasks.list[id].clone(), Vec::new());
    for (axis, &extent) in
        common.iter().enumerate().filter(|&(axis, &extent)| tasks.list[id].shape[axis] > extent).collect::<Vec<_>>()
    {
        let mut slab = rest.clone().noting("the edge that was trimmed off a reduction");
        slab.shape[axis] -= extent;
        slab.values = tasks.graph.remap(&slab.values, |read| {
            let strides = read.strides(common.len());
            Placement::new(read.offset + strides[axis] * extent as i64, &slab.shape, &strides)
        });
        slabs.push(tasks.add(slab));
        rest.shape[axis] = extent;
    }
    if !slabs.is_empty() {
        let most = tasks.add(rest.noting("reductions of nearly the same extents are trimmed to share a pass"));
        let whole = slabs.into_iter().fold(most, |total, slab| tasks.graph.ir.apply(op, &[total, slab]));
        tasks.list[id] = tasks.list[id].replaced_by(whole);
    }
}
