//! Stores the parts of formulas that would cost more to compute again than to read.
//!
//! A formula holds all the formulas that it was made from. So in an iteration each step would redo all the steps before
//! it, and under a broadcast a small operand would be computed once for each copy.

use rustc_hash::{FxHashMap, FxHashSet};

use super::instructions;
use super::task::{Job, Task, TaskId, Tasks, count};
use crate::graph::{Leaf, Shape};
use crate::ir::Val;

/// A value is stored once its formula spans this many passes that had to follow one another.
const MOST_GENERATIONS: usize = 2;
/// A stored value may have this many elements, or else as many as the largest input.
const ALWAYS_AFFORDABLE: u64 = 1 << 20;
/// Under a broadcast, a value is stored if it takes so many instructions, is repeated so often, and is part of a task
/// that is large enough to repay a launch.
const COSTLY: u64 = 24;
const MANY_REPEATS: u64 = 16;
const LARGE_TASK: u64 = 1 << 18;

/// The axes that each value moves along, as bits counted from the last axis.
#[derive(Default)]
struct Movement(Vec<u64>);

impl Movement {
    fn of(&mut self, tasks: &Tasks, value: Val) -> u64 {
        for node in tasks.graph.ir.nodes().skip(self.0.len()) {
            let own = tasks.graph.leaf_at(node).and_then(Leaf::read).map_or(0, |(_, read)| read.moving_axes());
            self.0.push(node.args().iter().fold(own, |bits, arg| bits | self.0[arg.index()]));
        }
        self.0[value.index()]
    }

    /// The shape of `value` by itself, inside a task of shape `within`.
    fn shape(&mut self, tasks: &Tasks, value: Val, within: &[u64]) -> Shape {
        let bits = self.of(tasks, value);
        let rank = (u64::BITS - bits.leading_zeros()) as usize;
        (0..rank).rev().map(|bit| if bits >> bit & 1 == 1 { within[within.len() - 1 - bit] } else { 1 }).collect()
    }
}

/// Cuts formulas at the values that are to be stored, and makes a task of each.
struct Cutter {
    movement: Movement,
    stored: FxHashMap<(Val, Shape, Option<TaskId>), Val>,
    note: &'static str,
}

impl Cutter {
    fn new(note: &'static str) -> Cutter {
        Cutter { movement: Movement::default(), stored: FxHashMap::default(), note }
    }

    /// Cuts the formulas of a task at each value that `wanted` accepts, given its shape.
    fn cut(&mut self, tasks: &mut Tasks, id: TaskId, mut wanted: impl FnMut(Val, &Shape) -> bool) {
        let Task { values, shape, flag, job, .. } = tasks.list[id].clone();
        let (mut made, mut stack): (FxHashMap<Val, Val>, _) = (FxHashMap::default(), values.clone());
        while let Some(&value) = stack.last() {
            let (node, own) = (tasks.graph.ir.node(value), self.movement.shape(tasks, value, &shape));
            // An array that is stored anyway is not stored twice.
            let is_the_task = job == Job::Fill && values == [value] && count(&own) == count(&shape);
            let remade = if let Some(&known) = made.get(&value) {
                known
            } else if !is_the_task && !node.args().is_empty() && !tasks.graph.ir.is_list(value) && wanted(value, &own) {
                *self.stored.entry((value, own.clone(), flag)).or_insert_with(|| {
                    tasks
                        .add(Task { flag, ..Task::new(Job::Fill, vec![value], own, node.ty.dtype()).noting(self.note) })
                })
            } else if let Some(args) =
                node.args().iter().map(|arg| made.get(arg).copied()).collect::<Option<Vec<Val>>>()
            {
                tasks.graph.ir.remake(value, &args)
            } else {
                stack.extend(node.args().iter().filter(|arg| !made.contains_key(arg)));
                continue;
            };
            made.insert(value, remade);
            stack.pop();
        }
        tasks.list[id].values = values.iter().map(|value| made[value]).collect();
    }
}

/// The passes that must end before a value can be computed; and the fewest for any operation in its formula.
#[derive(Clone, Copy)]
struct Age {
    newest: usize,
    oldest: usize,
}

/// Stores the values that an iteration carries from step to step, so that the work is linear in its length.
pub fn store_iterated(tasks: &mut Tasks) {
    let (mut ages, mut chosen) = (Vec::<Age>::new(), FxHashSet::default());
    for node in tasks.graph.ir.nodes() {
        let ended = tasks.graph.leaf_at(node).and_then(Leaf::read).map_or(0, |(source, _)| {
            tasks.list[source].values.iter().map(|value| ages[value.index()].newest + 1).max().unwrap_or(0)
        });
        let newest = node.args().iter().map(|arg| ages[arg.index()].newest).fold(ended, usize::max);
        let mut age = Age { newest, oldest: newest };
        for arg in node.args().iter().filter(|&&arg| !tasks.graph.ir.node(arg).args().is_empty()) {
            let own = ages[arg.index()];
            if own.newest < newest && own.newest - own.oldest >= MOST_GENERATIONS {
                chosen.insert(*arg);
            }
            age.oldest = age.oldest.min(if chosen.contains(arg) { newest } else { own.oldest });
        }
        ages.push(age);
    }
    if chosen.is_empty() {
        return;
    }
    let sizes = tasks.graph.buffers.iter().map(|input| input.bytes / input.dtype.size() as u64);
    let affordable = sizes.fold(ALWAYS_AFFORDABLE, u64::max);
    let mut cutter = Cutter::new("a step of an iteration is stored, so that later ones need not repeat it");
    let mut waiting = tasks.live();
    while let Some(id) = waiting.pop() {
        let known = tasks.list.len();
        cutter.cut(tasks, id, |value, shape| chosen.contains(&value) && count(shape) <= affordable);
        waiting.extend(known..tasks.list.len());
    }
}

/// Stores the costly operands of large tasks that a broadcast repeats.
pub fn store_broadcast(tasks: &mut Tasks) {
    let mut cutter = Cutter::new("a costly operand is stored, as a broadcast would repeat it");
    // Rows that have lengths visit few of their points.
    let is_large = |task: &Task| count(&task.shape) >= LARGE_TASK && !task.reducer().is_some_and(|it| it.has_length());
    for id in tasks.live().into_iter().filter(|&id| is_large(&tasks.list[id])).collect::<Vec<_>>() {
        let (task, mut costs) = (tasks.list[id].clone(), FxHashMap::<Val, (u64, u64)>::default());
        for value in tasks.graph.ir.reachable(&task.values) {
            // What a further broadcast repeats is no part of a value's own cost.
            let node = tasks.graph.ir.node(value);
            let own = tasks.graph.leaf_at(&node).and_then(Leaf::read).map_or(0, |read| read.1.moving_axes());
            let axes = node.args().iter().fold(own, |axes, arg| axes | costs[arg].0);
            let parts = node.args().iter().map(|arg| costs[arg]).filter(|&(own, _)| own == axes);
            let cost = parts.map(|(_, cost)| cost).fold(instructions(node), u64::saturating_add);
            costs.insert(value, (axes, if tasks.masks_padding(value) { 0 } else { cost }));
        }
        // What stays the same along the last axis, or along a row, is computed once for many points as it is.
        let inner =
            |axis: usize| if task.reducer().is_some() { task.reduced[axis] } else { Some(axis) == task.axes().last() };
        cutter.cut(tasks, id, |value, shape| {
            let skipped = task.shape.len() - shape.len();
            let is_hoisted = !(0..shape.len()).any(|axis| shape[axis] > 1 && inner(skipped + axis));
            costs[&value].1 >= COSTLY && count(shape) <= count(&task.shape) / MANY_REPEATS && !is_hoisted
        });
    }
}
