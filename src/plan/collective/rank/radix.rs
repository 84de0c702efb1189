//! Radix selection: each pass counts the next digit of the words that begin as the answer does. It is right for any data,
//! and its counts merge across shards.

use super::Query;
use crate::graph::{Collective, Leaf};
use crate::ir::{Op, Ty, Val};
use crate::plan::collective::Space;
use crate::plan::task::Tasks;
use crate::reducer::{Reducer, SmallSum};

/// The widest digit. Its counts take 8 KiB, which any group has.
pub const DIGIT_BITS: u32 = 11;
/// Digits are narrower where their counts would be over so many, and also over one for so many words.
const FEW_COUNTS: u64 = 1 << 19;
const WORDS_PER_COUNT: u64 = 64;

pub fn radix(tasks: &mut Tasks, space: &Space, query: Query) -> Val {
    let space = &space.noting("a digit of a rank is found by counting");
    let width = (FEW_COUNTS / space.rows()).max(space.row() / WORDS_PER_COUNT).max(4).ilog2().min(DIGIT_BITS);
    let (ty, counting, passes) = (tasks.graph.ir.ty(query.word), space.counting(), query.bits.div_ceil(width));
    let (mut found, mut rank) = (tasks.graph.ir.int(ty, 0), query.wanted(tasks));
    for pass in (0..passes).rev() {
        let (low, high) = (query.bits * pass / passes, query.bits * (pass + 1) / passes);
        let (size, one) = (1 << (high - low), tasks.graph.ir.int(Ty::I32, 1));
        // A word that begins otherwise has a key that is too large, and is left out.
        let rest = tasks.graph.ir.apply(Op::Xor, &[query.word, found]);
        let digit = tasks.graph.ir.with(Op::Shr, rest, low);
        let (counted, reducer) = (shrunk(tasks, space, digit), Reducer::new(SmallSum::of(space.row(), (0, 1))));
        let counts = tasks.collect(&counted, Collective::ByKey { reducer, size }, vec![one, digit]);
        let counts = tasks.graph.ir.cast(counts, counting);
        let through = tasks.collect(
            &counted.with_row(size),
            Collective::Scan(Reducer::repeating(Op::Add, counting, 0)),
            vec![counts],
        );

        let (digits, zero, is_passed) =
            (space.with_row(size), tasks.graph.ir.int(counting, 0), tasks.graph.ir.le(through, rank));
        let passed = tasks.graph.ir.select(is_passed, through, zero);
        let (digit, passed, ir) =
            (tasks.count(&digits, is_passed, ty), tasks.repeat(&digits, Op::Max, passed), &mut tasks.graph.ir);
        let digit = ir.with(Op::Shl, digit, low);
        let next = [ir.or(found, digit), ir.sub(rank, passed)];
        [found, rank] = next.map(|value| tasks.fill(&space.kept(), value));
    }
    found
}

/// `space` without the kept axes that `value` does not move along, such as that of several quantiles.
pub fn shrunk(tasks: &Tasks, space: &Space, value: Val) -> Space {
    let leaves = tasks.graph.ir.inputs(&[value]).into_iter().filter_map(|leaf| Leaf::read(&tasks.graph.leaves[leaf]));
    let (moving, rank) = (leaves.fold(0, |bits, (_, read)| bits | read.moving_axes()), space.shape.len());
    let still = (0..rank).filter(|&axis| !space.reduced[axis] && moving >> (rank - 1 - axis) & 1 == 0);
    still.fold(space.clone(), |space, axis| space.with_extent(axis, 1))
}
