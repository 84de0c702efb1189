//! Takes the carries of long sums out of the extrema that use them, so that both share one pass.
//!
//! In a block, a running sum is a carry that all its points share plus a local part. Addition distributes over `max` and
//! `min`, so any formula of sums, differences and running extrema is the extremum of a few such terms. Its extremum over
//! the block then needs only those of the local parts, and no carry. In effect the scans and the reduction become one
//! ordered monoid (Gorlatch), as for a maximum drawdown or a maximum subarray.

use rustc_hash::FxHashMap;

use super::Space;
use super::ordered::{Spans, spans};
use crate::graph::Leaf;
use crate::ir::{ArrayOp, Op, Val};
use crate::plan::task::{Task, Tasks};
use crate::plan::{Along, LineOp};
use crate::reducer::Reducer;

const MOST_TERMS: usize = 8;

/// What a block's points share, plus what they do not. Either may be nothing.
type SplitTerm = [Option<Val>; 2];

/// A value as the `Op::Max` of some terms, and as their `Op::Min`.
type Forms = [Option<Vec<SplitTerm>>; 2];

/// The terms whose `op` is `value`, if it needs a carry, and the length of their blocks.
fn terms(tasks: &mut Tasks, line: &Space, op: Op, value: Val) -> Option<(Vec<SplitTerm>, u64)> {
    let (rank, axis, ty) = (line.shape.len(), line.axis(), tasks.graph.ir.ty(value));
    let block = tasks.common_block(&[value]).filter(|&block| block < line.row() && ty.is_float())?;
    (tasks.line_axis(&[value], rank) == Some(axis) && matches!(op, Op::Min | Op::Max)).then_some(())?;
    let number = super::scan::block_number(tasks, line, block);
    // For each value, whether it changes from block to block and whether it does within one, and its forms.
    let mut known: FxHashMap<Val, ([bool; 2], Forms)> = FxHashMap::default();
    for value in tasks.graph.ir.reachable(&[value]) {
        let (node, read) = (tasks.graph.ir.node(value), tasks.leaf_of(value).and_then(Leaf::read));
        let own = [false, read.is_some_and(|(_, read)| read.strides(rank)[axis] != 0)];
        let changes = if value == number {
            [true, false]
        } else {
            node.args().iter().fold(own, |all, arg| [0, 1].map(|at| all[at] | known[arg].0[at]))
        };
        let form = |side: usize| -> Option<Vec<SplitTerm>> {
            let of = |arg: usize, side: usize| known[&node.args()[arg]].1[side].clone();
            let terms = match (changes, node.op) {
                ([false, _], _) => vec![[None, Some(value)]],
                ([true, false], _) => vec![[Some(value), None]],
                (_, Op::Neg) => combined(tasks, Op::Sub, &[[None; 2]], &of(0, 1 - side)?),
                (_, Op::Add) => combined(tasks, Op::Add, &of(0, side)?, &of(1, side)?),
                (_, Op::Sub) => combined(tasks, Op::Sub, &of(0, side)?, &of(1, 1 - side)?),
                (_, op) if op == [Op::Max, Op::Min][side] => [of(0, side)?, of(1, side)?].concat(),
                (_, Op::Array(ArrayOp::Along(along, _))) => {
                    let Along { op: LineOp::Scan(reducer, _), .. } = &tasks.along[along as usize] else { return None };
                    (reducer.operator() == Some([Op::Max, Op::Min][side])).then_some(())?;
                    let scanned = |[shared, local]: SplitTerm| {
                        let local = local.unwrap_or_else(|| tasks.graph.ir.int(ty, 0));
                        [shared, Some(tasks.graph.ir.remake(value, &[node.args()[0], local]))]
                    };
                    of(1, side)?.into_iter().map(scanned).collect()
                }
                _ => return None,
            };
            // Terms that share one part are one term.
            let mut fewer: Vec<SplitTerm> = Vec::new();
            for [shared, local] in terms {
                match (fewer.iter_mut().find(|term| term[0] == shared && term[1].is_some()), local) {
                    (Some([_, Some(other)]), Some(local)) => {
                        *other = tasks.graph.ir.apply([Op::Max, Op::Min][side], &[*other, local])
                    }
                    _ => fewer.push([shared, local]),
                }
            }
            (fewer.len() <= MOST_TERMS).then_some(fewer)
        };
        let forms = [0, 1].map(form);
        known.insert(value, (changes, forms));
    }
    let ([needs_carry, _], forms) = &known[&value];
    Some((forms[usize::from(op == Op::Min)].clone().filter(|_| *needs_carry)?, block))
}

/// `op`, a sum or a difference, of each of `a` and each of `b`.
fn combined(tasks: &mut Tasks, op: Op, a: &[SplitTerm], b: &[SplitTerm]) -> Vec<SplitTerm> {
    let mut part = |a: Option<Val>, b: Option<Val>| match (a, b) {
        (Some(a), Some(b)) => Some(tasks.graph.ir.apply(op, &[a, b])),
        (None, Some(b)) if op == Op::Sub => Some(tasks.graph.ir.neg(b)),
        _ => a.or(b),
    };
    a.iter().flat_map(|a| b.iter().map(move |b| (a, b))).map(|(a, b)| [0, 1].map(|at| part(a[at], b[at]))).collect()
}

/// For each of `blocks`, a term with each of `ends` as the extremum of its local part.
fn of_blocks(tasks: &mut Tasks, line: &Space, [shared, local]: SplitTerm, ends: &[Op], blocks: Spans) -> Vec<Val> {
    let shared =
        shared.map(|shared| tasks.cut(&[shared], (line, line.axis()), 0, &[(blocks.count, blocks.step as i64)]).0[0]);
    let end = |&op: &Op| {
        let local = local
            .map(|local| spans(tasks, line, &Reducer::repeating(op, tasks.graph.ir.ty(local), 0), &[local], blocks)[0]);
        shared.into_iter().chain(local).reduce(|a, b| tasks.graph.ir.add(a, b)).expect("a term has a part")
    };
    ends.iter().map(end).collect()
}

/// The totals of whole `blocks` for a running extremum of a running sum, if it is one. Rounding keeps order, so they are
/// exact; and the other end of each block shows a NaN that a carry would make.
pub fn totals(tasks: &mut Tasks, line: &Space, reducer: &Reducer, args: &[Val], blocks: Spans) -> Option<Vec<Val>> {
    let op = reducer.operator().filter(|_| blocks.start == 0)?;
    let (terms, _) = terms(tasks, line, op, args[0]).filter(|(_, block)| *block == blocks.step)?;
    let node = tasks.graph.ir.node(args[0]);
    let &[term @ [Some(shared), Some(local)]] = &terms[..] else { return None };
    (node.op == Op::Add && node.args().contains(&shared) && node.args().contains(&local)).then_some(())?;
    let ends = of_blocks(tasks, line, term, &[Op::Min, Op::Max], blocks);
    Some(vec![tasks.graph.ir.apply(op, &ends)])
}

/// An extremum of long scans, from the pass that finds their totals. It is rounded no worse than as written, and where it
/// meets a NaN or an infinity, a flag lets that run.
pub fn formula(tasks: &mut Tasks, task: &Task, reducer: &Reducer) -> Option<Task> {
    let (op, line) = (
        reducer.operator()?,
        Space::of(task, "carries are taken out of an extremum, so that it shares a scan's first pass"),
    );
    (line.reduced_axes().count() == 1 && task.flag.is_none() && !tasks.graph.reproducible).then_some(())?;
    let (terms, block) = terms(tasks, &line, op, task.values[0])?;
    let blocks = Spans { start: 0, count: (line.row() - 1) / block, step: block, length: block };
    let each: Vec<Val> = terms.into_iter().map(|term| of_blocks(tasks, &line, term, &[op], blocks)[0]).collect();
    let each = each.into_iter().reduce(|a, b| tasks.graph.ir.apply(op, &[a, b]))?;
    let (most, tail) =
        (tasks.repeat(&line.with_row(blocks.count), op, each), Spans::one(blocks.count * block..line.row()));
    let (tail, ir) = (spans(tasks, &line, reducer, &task.values, tail)[0], &mut tasks.graph.ir);
    let guess = ir.apply(op, &[most, tail]);
    let is_finite = ir.is_finite(guess);
    let fails = ir.not(is_finite);
    let (flag, is_raised) = tasks.flag(&line.kept(), fails);
    let written =
        tasks.add(Task { flag: Some(flag), ..task.clone() }.noting("the formula as written, where it is not finite"));
    Some(task.replaced_by(tasks.graph.ir.select(is_raised, written, guess)))
}
