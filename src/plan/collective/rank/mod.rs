//! The word at a rank of each row, exactly and without sorting. The way follows from the row's length.

mod bracket;
mod least;
mod network;
mod radix;

pub use self::radix::{radix, shrunk};
use super::Space;
use crate::graph::{Collective, Coordinate, Placement, Ranked, Strides, row_major};
use crate::ir::{Op, Ty, Val};
use crate::plan::task::{Job, Tasks};
use crate::plan::{Along, LineOp};

/// The rank of a word, as [`Collective::Rank`] asks for it. The rank has the type that counts a row.
#[derive(Clone, Copy)]
pub struct Query {
    pub word: Val,
    pub bits: u32,
    pub rank: Val,
    pub which: Ranked,
}

impl Query {
    /// The highest word that there may be.
    fn top(self, tasks: &mut Tasks) -> Val {
        tasks.graph.ir.int(tasks.graph.ir.ty(self.word), (1i128 << self.bits) - 1)
    }

    /// The rank that is wanted in the end.
    fn wanted(self, tasks: &mut Tasks) -> Val {
        tasks.graph.ir.with(Op::Add, self.rank, u8::from(self.which == Ranked::AfterRank))
    }
}

/// Replaces every rank, and every choice of the least.
pub fn spell_out(tasks: &mut Tasks) {
    let is_ranked = |job: &Job| matches!(job, Job::Collective(Collective::Rank { .. } | Collective::Least { .. }));
    if !tasks.list.iter().any(|task| is_ranked(&task.job)) {
        return;
    }
    for id in tasks.live() {
        let (task, space) = (tasks.list[id].clone(), Space::of(&tasks.list[id], "a rank is selected on chip"));
        tasks.list[id] = match task.job {
            _ if is_ranked(&task.job) && task.results() == 0 => task.replaced_by(tasks.zero(&task)),
            Job::Collective(Collective::Rank { bits, which }) => {
                let rank = tasks.graph.ir.cast(task.values[1], space.counting());
                let word = select(tasks, &space, Query { word: task.values[0], bits, rank, which });
                if space.row() <= network::LONGEST {
                    task.computed_by(word).noting(network::NOTE)
                } else {
                    task.replaced_by(word)
                }
            }
            Job::Collective(Collective::Least { bits, count }) => {
                task.replaced_by(least::positions(tasks, &space, task.values[0], bits, count))
            }
            _ => continue,
        };
    }
}

/// Each row's answer, as a formula over the kept axes.
fn select(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    if bracket::applies(tasks, space, query) {
        bracket::bracket(tasks, space, query)
    } else {
        surely(tasks, space, query)
    }
}

/// The same, with no guess.
fn surely(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    match space.row() {
        ..=network::LONGEST => network::network(tasks, space, query),
        row if row <= longest_on_chip(tasks, query.word).min(tasks.longest_bound(space, &[query.word])) => {
            on_chip(tasks, space, query)
        }
        _ => radix(tasks, space, query),
    }
}

fn longest_on_chip(tasks: &Tasks, word: Val) -> u64 {
    tasks.capacity.select_bytes / tasks.graph.ir.ty(word).bytes() as u64
}

fn on_chip(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    let (line, word, top) = (space.with_row(space.row()), flattened(tasks, space, query.word), query.top(tasks));
    let inside = if line.row().is_power_of_two() { tasks.graph.ir.bool(true) } else { tasks.is_inside(&line) };
    let (along, ty) = (
        Along { op: LineOp::Rank { bits: query.bits }, block: line.row().next_power_of_two() },
        tasks.graph.ir.ty(word),
    );
    let operands = [tasks.graph.ir.select(inside, word, top), query.rank];
    let everywhere = tasks.along(&line, along, &operands, &[ty])[0];
    let own = tasks.any_one(&line, everywhere);
    if query.which == Ranked::AtRank {
        return own;
    }
    // The next is the same word if that comes often enough, and else the least above it.
    let is_above = tasks.graph.ir.lt(everywhere, word);
    let (higher, is_within) = (tasks.graph.ir.select(is_above, word, top), tasks.graph.ir.not(is_above));
    let (next, within, wanted) =
        (tasks.repeat(&line, Op::Min, higher), tasks.count(&line, is_within, Ty::U32), query.wanted(tasks));
    let is_same = tasks.graph.ir.lt(wanted, within);
    tasks.graph.ir.select(is_same, own, next)
}

/// `value` with each row laid along the first reduced axis.
fn flattened(tasks: &mut Tasks, space: &Space, value: Val) -> Val {
    let (line, rank) = (space.with_row(space.row()), space.shape.len());
    let row: Vec<u64> = (0..rank).map(|axis| if space.reduced[axis] { space.shape[axis] } else { 1 }).collect();
    let (units, axes) = (row_major(&row), space.reduced_axes().filter(|&axis| row[axis] > 1));
    let (innermost, mut is_even) = (axes.clone().next_back().expect("the row is long"), true);
    let strided = tasks.graph.remap(&[value], |read| {
        let own = read.strides(rank);
        is_even &= axes.clone().all(|axis| own[axis] == own[innermost] * units[axis]);
        let strides: Strides = (0..rank).map(|axis| own[if axis == line.axis() { innermost } else { axis }]).collect();
        Placement::new(read.offset, &line.shape, &strides)
    });
    if is_even {
        return strided[0];
    }
    let position = tasks.position(&line, line.axis(), Ty::U32);
    let mut coordinates: Vec<Coordinate> = (0..rank).map(|axis| Coordinate::along(axis, rank)).collect();
    for axis in space.reduced_axes() {
        let steps = tasks.with_size(Op::Div, position, units[axis]);
        coordinates[axis] = Coordinate::computed(tasks.with_size(Op::Mod, steps, row[axis]), row[axis], rank);
    }
    tasks.graph.reindex(&[value], &coordinates, &line.shape)[0]
}
