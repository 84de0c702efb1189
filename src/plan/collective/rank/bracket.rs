//! A rank of a long row in one pass, after Floyd and Rivest.
//!
//! Two ranks of a sample bracket the answer. The pass counts the words up to each end, and keeps the few between them,
//! among which the answer is then selected. Words equal to an end are only counted, so ties cannot fill the list. If the
//! bracket misses or the list overflows, a flag lets radix selection run.

use super::radix::{DIGIT_BITS, radix};
use super::{Query, longest_on_chip, surely};
use crate::graph::{Leaf, Placement, Ranked};
use crate::ir::{Op, Scalar, Ty, Val};
use crate::plan::Shelving;
use crate::plan::collective::Space;
use crate::plan::task::{Job, Task, Tasks};

/// On a shorter row the list would be much of the row.
const SHORTEST_ROW: u64 = 1 << 16;
/// How often a call may fall back by chance.
const CHANCE: f64 = 1e-5;
/// Threads that append to neighbouring shelves wait for one another, but fewer words on each fill the shelves less evenly.
const WORDS_PER_SHELF: u64 = 256;
const MOST_SHELVES: u64 = 4096;

pub fn applies(tasks: &Tasks, space: &Space, query: Query) -> bool {
    // On fewer points, the launches cost more than radix passes.
    space.row() >= SHORTEST_ROW
        && space.row().saturating_mul(space.rows()) >= tasks.capacity.launch_points
        && query.bits > DIGIT_BITS
        && space.flag.is_none()
}

pub fn bracket(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    let (ty, counting, kept) = (tasks.graph.ir.ty(query.word), space.counting(), space.kept());
    let ([low, high], share) =
        ends(tasks, &space.noting("two ranks of a sample bracket the one that is wanted"), query);

    let space = &space.noting("the words up to a bracket are counted, and those inside it kept");
    let ir = &mut tasks.graph.ir;
    let (is_below, is_up_to_low, is_up_to_high) =
        (ir.lt(query.word, low), ir.le(query.word, low), ir.le(query.word, high));
    let (is_past_low, is_before_high) = (ir.not(is_up_to_low), ir.lt(query.word, high));
    let is_inside = ir.and(is_past_low, is_before_high);
    let [below, up_to_low, up_to_high] =
        [is_below, is_up_to_low, is_up_to_high].map(|it| tasks.count(space, it, counting));
    let expected = (share * space.row() as f64) as u64;
    let shelves = (expected / WORDS_PER_SHELF).min(MOST_SHELVES / space.rows()).max(1);
    let shelves = if expected <= longest_on_chip(tasks, query.word) { 1 } else { 1 << shelves.ilog2() };
    // Neighbours come to a shelf together, so its count varies up to four times as much as by chance.
    let each = expected / shelves;
    let shelving = Shelving { rows: space.rows(), shelves, depth: each + each / 16 + 16 * each.isqrt() + 64 };
    let row = tasks.index(Placement::contiguous(&kept.shape), Ty::U32);
    let append = Task::new(Job::Append(shelving), vec![query.word, is_inside, row], space.shape.clone(), ty.dtype());
    let list = tasks.share(space.own(Task { reduced: space.reduced.clone(), ..append }));

    // The list as rows of shelves, and what passes between that shape and the kept axes.
    let listed = space
        .reshaped(&[shelving.rows, shelving.depth, shelves], &[1, 2])
        .noting("a rank is selected among the words that were kept");
    let (list, pitch, of_shelves) = (tasks.source_of(list), (shelving.depth + 1) * shelves, listed.with_extent(1, 1));
    let read = |tasks: &mut Tasks, space: &Space, offset: u64| {
        let placement = Placement::new(offset as i64, &space.shape, &[pitch as i64, shelves as i64, 1]);
        tasks.graph.leaf(Leaf::Read(list, placement), ty)
    };
    let reshaped = |tasks: &mut Tasks, value: Val, [from, to]: [&Space; 2]| {
        let stored = tasks.fill(from, value);
        tasks
            .graph
            .leaf(Leaf::Read(tasks.source_of(stored), Placement::contiguous(&to.shape)), tasks.graph.ir.ty(value))
    };
    let (filled, word) = (read(tasks, &of_shelves, 0), read(tasks, &listed, shelves));
    let filled = tasks.graph.ir.cast(filled, Ty::U32);
    let (wide, slot, top) =
        (tasks.graph.ir.cast(filled, counting), tasks.position(&listed, 1, Ty::U32), query.top(tasks));
    let totals = [tasks.repeat(&of_shelves, Op::Add, wide), tasks.repeat(&of_shelves, Op::Max, filled)];
    let [inside, fullest] = totals.map(|total| reshaped(tasks, total, [&listed.kept(), &kept]));

    // The rank before the first inside the bracket is taken as that one, so that both neighbours share the selection.
    let (wanted, ir) = (query.wanted(tasks), &mut tasks.graph.ir);
    let (is_filled, own) = (ir.lt(slot, filled), ir.max(query.rank, up_to_low));
    let (word, own) = (ir.select(is_filled, word, top), ir.sub(own, up_to_low));
    let own = tasks.with_size(Op::Min, own, listed.row() - 1);
    let own = tasks.graph.ir.cast(own, listed.counting());
    let rank = reshaped(tasks, own, [&kept, &listed.kept()]);
    let among = |tasks: &mut Tasks, which| {
        let answer = surely(tasks, &listed, Query { word, rank, which, ..query });
        reshaped(tasks, answer, [&listed.kept(), &kept])
    };
    let (at_rank, is_inside) = (among(tasks, Ranked::AtRank), tasks.graph.ir.le(up_to_low, query.rank));
    let (own, ir) = (among(tasks, query.which), &mut tasks.graph.ir);
    let (own, before_high) = (ir.select(is_inside, own, at_rank), ir.add(up_to_low, inside));
    let (is_low, is_listed) = (ir.lt(wanted, up_to_low), ir.lt(wanted, before_high));
    let guess = ir.select(is_listed, own, high);
    let guess = ir.select(is_low, low, guess);

    let next = tasks.graph.ir.with(Op::Add, query.rank, 1);
    let (next, depth) = (tasks.with_size(Op::Min, next, space.row() - 1), tasks.size(Ty::U32, shelving.depth));
    let ir = &mut tasks.graph.ir;
    let failures = [ir.lt(query.rank, below), ir.le(up_to_high, next), ir.lt(depth, fullest)];
    let fails = failures.into_iter().reduce(|a, b| ir.or(a, b)).expect("there are three");
    let (flag, is_raised) = tasks.flag(&kept, fails);
    let sure = radix(tasks, &Space { flag: Some(flag), ..space.clone() }, query);
    tasks.graph.ir.select(is_raised, sure, guess)
}

/// Two words that very likely have the rank and the next between them, and the most of a row that they may enclose.
fn ends(tasks: &mut Tasks, space: &Space, query: Query) -> ([Val; 2], f64) {
    let (word, sample) = tasks.sample(space, &[query.word], 2 * (space.row() as f64).powf(2.0 / 3.0) as u64);
    let word = tasks.fill(&super::radix::shrunk(tasks, &sample, word[0]), word[0]);
    let (size, sigmas) = (sample.row() as f64, (2.0 * (space.rows() as f64 / CHANCE).ln()).sqrt());
    // Bernstein's bound for a binomial count, which also holds for a rank near either end.
    let slack = sigmas * sigmas / 3.0 + 2.0;
    let sizes = [size / space.row() as f64, size, sigmas, slack, 1.0 / size];
    let [ratio, all, z, slack_value, inverse] =
        sizes.map(|it| tasks.graph.leaf(Leaf::Size(Scalar::float(Ty::F32, it)), Ty::F32));
    let (top, ir) = (query.top(tasks), &mut tasks.graph.ir);
    let rank = ir.cast(query.rank, Ty::F32);
    let centre = ir.mul(rank, ratio);
    let (rest, share) = (ir.sub(all, centre), ir.mul(centre, inverse));
    let variance = ir.mul(rest, share);
    let variance = ir.abs(variance);
    let deviation = ir.apply(Op::Sqrt, &[variance]);
    let margin = ir.fma(deviation, z, slack_value);
    let (from, to, zero) = (ir.sub(centre, margin), ir.add(centre, margin), ir.int(ir.ty(word), 0));
    let (is_first, is_last) = (ir.with(Op::Lt, from, 0), ir.le(all, to));
    let end = |(at, is_beyond, beyond): (Val, Val, Val)| {
        let rank = tasks.graph.ir.cast(at, sample.counting());
        let rank = tasks.with_size(Op::Min, rank, sample.row() - 1);
        let own = surely(tasks, &sample, Query { word, rank, which: Ranked::AtRank, ..query });
        let end = tasks.graph.ir.select(is_beyond, beyond, own);
        tasks.fill(&space.kept(), end)
    };
    ([(from, is_first, zero), (to, is_last, top)].map(end), (sigmas * size.sqrt() + 2.0 * slack) / size)
}
