//! The tasks that need the rows of several shards, each turned into states that can be merged.

use super::cut::{Cut, gathered, strided};
use super::{Split, refuse};
use crate::error::Result;
use crate::graph::{Collective, Leaf, Placement, Shape};
use crate::ir::{ArrayOp, Ir, Op, Ty, Val};
use crate::plan::collective::Space;
use crate::plan::collective::rank::{Query, radix};
use crate::plan::task::{Job, Task, TaskId, count};
use crate::reducer::{Order, Partial, Reducer};

/// The most elements that may be gathered from the rows of any shard, as every shard's state has room for them all.
const MOST_GATHERED: u64 = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Across {
    /// A reduction, or one by key, of all the rows.
    Total(Cut),
    /// A reduction of the points before those of the shard that reads it.
    Before(Cut),
    /// A scan of each shard's rows by themselves.
    Apart,
    /// The positions of the least words. The state has those words and their positions.
    Least(Cut),
    /// A gather from any row. Its values are the element's bits and its place in the whole array, and only the shard that
    /// owns that place gives anything but zero.
    Owned,
}

/// What an `Or` with zeros leaves as it is.
fn bits_of(ir: &mut Ir, value: Val) -> Val {
    if ir.ty(value) == Ty::Bool { value } else { ir.bitcast(value, ir.ty(value).unsigned()) }
}

impl Split {
    /// Settles a task whose cut axis is reduced. It gives false if the task had to be replaced.
    pub(super) fn go_across(&mut self, id: TaskId, cut: Cut) -> Result<bool> {
        let (task, known) = (self.tasks.list[id].clone(), self.across.get(&id).copied());
        let space = Space::of(&task, "");
        let across = match &task.job {
            Job::Collective(Collective::Scan(_)) if known == Some(Across::Apart) => {
                self.cuts.insert(id, cut);
                Across::Apart
            }
            Job::Collective(Collective::Scan(reducer)) => {
                self.tasks.list[id] = task.replaced_by(self.carried(&task, reducer, cut));
                return Ok(false);
            }
            &Job::Collective(Collective::Rank { bits, which }) => {
                let rank = self.tasks.graph.ir.cast(task.values[1], space.counting());
                self.tasks.list[id] =
                    task.replaced_by(radix(&mut self.tasks, &space, Query { word: task.values[0], bits, rank, which }));
                return Ok(false);
            }
            Job::Collective(Collective::Least { .. }) => Across::Least(cut),
            _ if task.any_reducer().is_some_and(|reducer| reducer.order() == Order::Matters)
                && space.reduced_axes().any(|axis| axis < cut.axis && task.shape[axis] > 1) =>
            {
                return refuse("reduces in an order that is not that of the rows");
            }
            _ => known.unwrap_or(Across::Total(cut)),
        };
        self.across.insert(id, across);
        Ok(true)
    }

    /// A scan as that of a shard's own rows, merged into the state of the rows before them.
    fn carried(&mut self, task: &Task, reducer: &Reducer, cut: Cut) -> Val {
        let (reducer, result) = reducer.source();
        let partial = Reducer::new(Partial(reducer.clone()));
        let [before, own] = [Across::Before(cut), Across::Apart].map(|across| {
            let mut state = reducer.identity(&mut self.tasks.graph.ir);
            for (field, ty) in reducer.stored_fields() {
                let (reducer, dtype) = (partial.selecting(field), ty.dtype());
                let job = if across == Across::Apart {
                    Job::Collective(Collective::Scan(reducer))
                } else {
                    Job::Reduce(reducer)
                };
                self.across.insert(self.tasks.list.len(), across);
                state[field] = self.tasks.add(Task { job, dtype, ..task.clone() });
            }
            state
        });
        let state = reducer.merge(&mut self.tasks.graph.ir, &before, &own);
        reducer.finish(&mut self.tasks.graph.ir, &state)[result]
    }

    /// Hands every shard the first single row that a task reads, as in `x - x[0]`, and says whether it reads one. The row is a
    /// reduction along an axis of one point, which only its owner has.
    pub(super) fn separate_row(&mut self, id: TaskId) -> bool {
        let (task, leaves) = (self.tasks.list[id].clone(), self.tasks.leaves(id));
        let is_single = |&(source, read): &(TaskId, &Placement)| {
            let run = |&cut| strided(&task, read, &self.tasks.list[source], cut).ok();
            self.cuts.get(&source).and_then(run).is_some_and(|run| run.along.is_none())
        };
        let Some((source, read)) = self.tasks.reads(&leaves).find(is_single).map(|it| (it.0, it.1.clone())) else {
            return false;
        };
        let extents = task.shape.iter().zip(read.strides(task.shape.len()));
        let shape: Shape =
            [1].into_iter().chain(extents.map(|(&extent, by)| if by == 0 { 1 } else { extent })).collect();
        let (ty, reduced) = (Ty::of(self.tasks.list[source].dtype), (0..shape.len()).map(|at| at == 0).collect());
        let (value, ir) = (self.tasks.graph.leaf(Leaf::Read(source, read.clone()), ty), &mut self.tasks.graph.ir);
        let bits = bits_of(ir, value);
        let reducer = Reducer::repeating(Op::Or, ir.ty(bits), 0);
        let bits = self.tasks.add(Task { flag: task.flag, ..Task::reduction(reducer, vec![bits], shape, reduced) });
        let row = self.tasks.graph.ir.bitcast(bits, ty);
        self.tasks.list[id].values =
            self.tasks.substitute(&task.values, |_, other, at| (other == source && *at == read).then_some(row));
        true
    }

    /// Gives a task of its own to the first gather in a task that may reach any shard's rows, and says whether it had one.
    pub(super) fn separate_gathers(&mut self, id: TaskId) -> Result<bool> {
        let (task, tasks) = (self.tasks.list[id].clone(), &self.tasks);
        let reaching = |value: Val| {
            let node = Some(tasks.graph.ir.node(value)).filter(|node| node.op == Op::Array(ArrayOp::Gather))?;
            let (source, base) = tasks.leaf_of(node.args()[0]).and_then(Leaf::read)?;
            let (array, cut) = (&tasks.list[source], *self.cuts.get(&source)?);
            gathered(&task, base, array, cut)
                .is_none()
                .then(|| (value, source, base.clone(), count(&array.result()[..cut.axis])))
        };
        let first =
            tasks.graph.ir.reachable(&task.values).into_iter().find_map(reaching).filter(|_| count(&task.shape) > 0);
        let Some((gather, source, base, outer)) = first else { return Ok(false) };

        let (node, leaves, rank) = (tasks.graph.ir.node(gather), tasks.graph.ir.inputs(&[gather]), task.shape.len());
        let moving = tasks.reads(&leaves).fold(0, |bits, (_, read)| bits | read.moving_axes());
        let shape: Shape =
            (0..rank).map(|axis| if moving >> (rank - 1 - axis) & 1 == 1 { task.shape[axis] } else { 1 }).collect();
        let is_split = |(other, read): (TaskId, _)| self.cuts.contains_key(&other) && (other, read) != (source, &base);
        if outer > 1 || count(&shape) > MOST_GATHERED || tasks.reads(&leaves).any(is_split) {
            return refuse(
                "takes many elements of a split array from other rows, by indices or by a view such as `roll` or `pad`",
            );
        }
        let (first, ir) = (self.tasks.index(base.with_spread(None), Ty::I64), &mut self.tasks.graph.ir);
        let bits = bits_of(ir, gather);
        let (further, reducer) = (ir.cast(node.args()[1], Ty::I64), Reducer::repeating(Op::Or, ir.ty(bits), 0));
        let (values, reduced) = (vec![bits, ir.add(first, further)], shape.iter().map(|_| false).collect());
        self.across.insert(self.tasks.list.len(), Across::Owned);
        let bits = self.tasks.add(Task { flag: task.flag, ..Task::reduction(reducer, values, shape, reduced) });
        let replace = |ir: &mut Ir, value, args: &[Val]| {
            if value == gather { ir.bitcast(bits, node.ty) } else { ir.remake(value, args) }
        };
        self.tasks.list[id].values = self.tasks.graph.ir.rebuild(&task.values, replace);
        Ok(true)
    }
}
