//! Gives each distinct result of a small symmetric matrix, such as a tall table's covariances, a reduction of its own.
//!
//! Nearly half the results then cost nothing, and one thread can keep them all, so it converts and centres an element once.

use indexmap::IndexSet;

use super::AxisRole::{Kept, Reduced};
use super::task::{Moves, Task, TaskId, Tasks, seen_through};
use super::widen::{large_reductions, leads_to};
use crate::graph::row_major;
use crate::ir::{Op, Ty, Val};
use crate::reducer::{Operator, Reducer};

pub fn separate_results(tasks: &mut Tasks) {
    // The stage that puts the results together reads each from a binding, at worst.
    let most = tasks.capacity.separate_results.min(tasks.capacity.bindings.saturating_sub(1) as u64);
    let mut large = large_reductions(tasks);
    large.retain(|&id| (2..2 * most).contains(&tasks.list[id].results()));
    let arguments: Vec<_> = large.iter().map(|&id| arguments(tasks, id)).collect();
    let distinct = |at: usize| IndexSet::<_>::from_iter(&arguments[at]).len() as u64;
    for host in (0..large.len()).filter(|&at| distinct(at) < arguments[at].len() as u64) {
        // Whatever else goes down the same rows has to come along, or it would need a pass of its own.
        let (first, rows) = (large[host], |id: TaskId| tasks.list[id].space().filter(|axis| axis.is_reduced()));
        let is_alongside = |&at: &usize| {
            let shares = tasks.needs(large[at]).iter().any(|need| tasks.needs(first).contains(need));
            let is_free = !leads_to(tasks, first, large[at]) && !leads_to(tasks, large[at], first);
            tasks.list[large[at]].reducer().is_some() && rows(large[at]).eq(rows(first)) && shares && is_free
        };
        let members: Vec<usize> = (0..large.len()).filter(is_alongside).collect();
        if members.contains(&host) && members.iter().map(|&at| distinct(at)).sum::<u64>() <= most {
            members.into_iter().for_each(|at| tasks.list[large[at]] = separated(tasks, large[at], &arguments[at]));
        }
    }
}

/// The arguments of each result of a reduction, over its reduced axes alone.
fn arguments(tasks: &mut Tasks, id: TaskId) -> Vec<Vec<Val>> {
    let task = tasks.list[id].clone();
    let (kept, row) = (task.part(Kept), task.part(Reduced));
    let moves: Moves = (0..row.len()).map(|axis| task.reduced[axis].then_some((axis, 1))).collect();
    let of_result = |number: i64| {
        let origin: Vec<i64> =
            row_major(&kept).iter().zip(&kept).map(|(unit, &all)| number / unit % all as i64).collect();
        tasks.graph.remap(&task.values, |read| seen_through(read, &origin, &moves, &row))
    };
    (0..task.results() as i64).map(of_result).collect()
}

fn separated(tasks: &mut Tasks, id: TaskId, arguments: &[Vec<Val>]) -> Task {
    let task = tasks.list[id].clone();
    let mut reducer = task.reducer().expect("it is a reduction").clone();
    // As in BLAS, a matrix of `float64` products does without compensation, which would take as many registers again.
    let summand = tasks.graph.ir.node(task.values[0]);
    if reducer.operator() == Some(Op::Add) && (summand.op, summand.ty) == (Op::Mul, Ty::F64) {
        reducer = Reducer::new(Operator(Op::Add, Ty::F64));
    }
    let (number, mut all) = (tasks.index(task.own(), Ty::U32), None);
    for (values, own) in arguments.iter().zip(0..) {
        let one = Task::reduction(reducer.clone(), values.clone(), task.part(Reduced), task.reduced.clone());
        let (result, ir) = (tasks.share(one.noting("equal results are reduced once")), &mut tasks.graph.ir);
        let is_own = ir.with(Op::Eq, number, own);
        all = Some(all.map_or(result, |others| ir.select(is_own, result, others)));
    }
    task.replaced_by(all.expect("it has results"))
}
