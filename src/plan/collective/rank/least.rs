//! The positions of the `k` least words of each row, in the order of a stable sort.
//!
//! They lie in the `k` chunks whose own least words are least. So one pass finds each chunk's least, and the same
//! question is then asked twice of far shorter rows. A short row is cut at the `k`th word, and what is chosen is sorted
//! by counting. Nothing is guessed, so no data makes it slower.

use super::{Query, longest_on_chip, surely};
use crate::graph::{Collective, Placement, Ranked};
use crate::ir::{Op, Ty, Val};
use crate::plan::collective::Space;
use crate::plan::task::Tasks;
use crate::plan::{Along, Density, LineOp};
use crate::reducer::{ArgExtremum, Reducer};

/// A row of up to so many words, or of few more than are kept, is sorted whole.
const SORTED_WHOLE: u64 = 64;
/// So few words are sorted by counting even on a device that can sort.
const ALWAYS_COUNTED: u64 = 8;
/// A row is cut into chunks if it has so many words for each that is kept, and in all.
const SPARSE: u64 = 64;
const SHORTEST_CHUNKED: u64 = 1024;
/// Where there would be more chunks than this, as among pairs, they are twice as long.
const MOST_CHUNKS: u64 = 1 << 21;
/// Enough for the most words that are ever kept.
const LESS_BITS: u32 = 12;

#[derive(Clone, Copy)]
struct Least {
    bits: u32,
    count: u64,
}

pub fn positions(tasks: &mut Tasks, space: &Space, word: Val, bits: u32, count: u64) -> Val {
    let (line, least) = (&space.noting("the least words of each row are chosen"), Least { bits, count });
    let mut position = tasks.position(line, line.axis(), line.counting());
    if count == 1 {
        let least = ArgExtremum { op: Op::Min, value: tasks.graph.ir.ty(word), index: line.counting() };
        let first = tasks.reduce(line, Reducer::new(least), vec![word, position]);
        return tasks.graph.ir.cast(first, Ty::I64);
    }
    let (mut word, mut chosen) = (word, line.clone());
    let is_direct =
        tasks.capacity.sorts && !least.is_long(tasks, line, word) && line.row() <= longest_on_chip(tasks, word);
    if line.row() > SORTED_WHOLE.max(count + count / 4) && !is_direct {
        (position, chosen) = (least.chosen(tasks, line, word, position), line.with_row(count));
        word = tasks.take(&[word], (line, line.axis()), position, &chosen)[0];
    }
    let bytes = chosen.row().next_power_of_two() * (tasks.graph.ir.ty(word).bytes() as u64 + 4);
    let most_counted = if tasks.capacity.sorts { ALWAYS_COUNTED } else { SORTED_WHOLE };
    let fits = bytes <= tasks.capacity.sort_bytes
        && chosen.row() <= longest_on_chip(tasks, word).min(tasks.longest_bound(&chosen, &[word]));
    let sorted = if chosen.row() > most_counted && fits {
        least.placed(tasks, &chosen.noting("the least words of each row are sorted"), word, position)
    } else {
        least.sorted(tasks, &chosen.noting("the words that were chosen are sorted by counting"), word, position)
    };
    tasks.graph.ir.cast(sorted, Ty::I64)
}

impl Least {
    /// The `label` of each point, at its `place` if that is one of those kept.
    fn scattered(self, tasks: &mut Tasks, line: &Space, label: Val, place: Val) -> Val {
        let reducer = Reducer::repeating(Op::Max, tasks.graph.ir.ty(label), 0);
        tasks.collect(
            &Space { density: Density::Once, ..line.clone() },
            Collective::ByKey { reducer, size: self.count },
            vec![label, place],
        )
    }

    /// The labels of the least words, in their order.
    fn sorted(self, tasks: &mut Tasks, line: &Space, word: Val, label: Val) -> Val {
        let (axis, length, word) = (line.axis(), line.row(), tasks.stored(line, &[word])[0]);
        let both = [word, tasks.position(line, axis, Ty::U32)];
        let [(own, shape), (other, _)] =
            [[1, 0], [0, 1]].map(|steps| tasks.cut(&both, (line, axis), 0, &steps.map(|step| (length, step))));
        let ir = &mut tasks.graph.ir;
        let (is_earlier, is_less, is_no_more) =
            (ir.lt(other[1], own[1]), ir.lt(other[0], own[0]), ir.le(other[0], own[0]));
        let is_before = ir.select(is_earlier, is_no_more, is_less);
        let place = tasks.count(&line.reshaped(&shape, &[axis + 1]), is_before, Ty::U32);
        let place = tasks.graph.remap(&[place], |_| Placement::contiguous(&line.shape))[0];
        self.scattered(tasks, line, label, place)
    }

    /// The same, by a sort on chip.
    fn placed(self, tasks: &mut Tasks, line: &Space, word: Val, label: Val) -> Val {
        let (inside, ir) = (tasks.is_inside(line), &mut tasks.graph.ir);
        let top = ir.int(ir.ty(word), -1);
        let (word, op) = (ir.select(inside, word, top), LineOp::Place { count: self.count });
        let place = tasks.along(line, Along { op, block: line.row().next_power_of_two() }, &[word], &[Ty::U32])[0];
        self.scattered(tasks, line, label, place)
    }

    /// Whether a row is better cut into chunks.
    fn is_long(self, tasks: &Tasks, line: &Space, word: Val) -> bool {
        let (length, ratio) = (line.row(), line.row() / (self.count + 1));
        ratio >= SPARSE && length >= SHORTEST_CHUNKED || ratio >= 4 && length > longest_on_chip(tasks, word)
    }

    /// The labels of the least words, in the order of the row.
    fn chosen(self, tasks: &mut Tasks, line: &Space, word: Val, label: Val) -> Val {
        if self.is_long(tasks, line, word) {
            let ratio = line.row() / (self.count + 1);
            // Longer chunks make the one large pass quicker, and its result smaller.
            let wanted = (4 * ratio.isqrt())
                .max((2 * line.rows().saturating_mul(line.row()) / MOST_CHUNKS).min(8 * ratio.isqrt()));
            return self.by_chunks(tasks, line, [word, label], 1 << wanted.min(ratio / 4).max(2).ilog2());
        }
        debug_assert!(self.count <= 1 << LESS_BITS && line.row() < 1 << (32 - LESS_BITS));
        let (counting, count) = (line.counting(), tasks.size(line.counting(), self.count));
        let rank = tasks.graph.ir.with(Op::Sub, count, 1);
        let last = surely(tasks, line, Query { word, bits: self.bits, rank, which: Ranked::AtRank });
        let (is_less, is_tie) = (tasks.graph.ir.lt(word, last), tasks.graph.ir.eq(word, last));
        let all_less = tasks.count(line, is_less, counting);
        // Under `count` words are less, and a row that is not long has few ties, so one scan counts both.
        let ir = &mut tasks.graph.ir;
        let [less, tie] = [is_less, is_tie].map(|is| ir.cast(is, counting));
        let tie = ir.with(Op::Shl, tie, LESS_BITS);
        let (each, sum) = (ir.or(less, tie), Reducer::repeating(Op::Add, counting, 0));
        let (both, ir) = (tasks.collect(line, Collective::Scan(sum), vec![each]), &mut tasks.graph.ir);
        let (less, ties) = (ir.with(Op::And, both, (1 << LESS_BITS) - 1), ir.with(Op::Shr, both, LESS_BITS));
        let room = ir.sub(count, all_less);
        let (has_room, ties) = (ir.le(ties, room), ir.min(ties, room));
        let (is_kept_tie, through) = (ir.and(is_tie, has_room), ir.add(less, ties));
        let (is_kept, place) = (ir.or(is_less, is_kept_tie), ir.with(Op::Sub, through, 1));
        let place = ir.select(is_kept, place, count);
        self.scattered(tasks, line, label, place)
    }

    /// The same, among the best whole chunks and the short one at the end.
    fn by_chunks(self, tasks: &mut Tasks, line: &Space, [word, label]: [Val; 2], chunk: u64) -> Val {
        let (axis, length, counting) = (line.axis(), line.row(), line.counting());
        let (chunks, best) = (line.with_row(length / chunk), line.with_row(self.count));
        let (words, shape) = tasks.cut(&[word], (line, axis), 0, &[(chunks.row(), chunk as i64), (chunk, 1)]);
        let least = tasks.repeat(
            &line.reshaped(&shape, &[axis + 1]).noting("the least word of each chunk is found"),
            Op::Min,
            words[0],
        );
        let (least, number) = (
            tasks.graph.remap(&[least], |_| Placement::contiguous(&chunks.shape))[0],
            tasks.position(&chunks, axis, counting),
        );
        let numbers = self.chosen(tasks, &chunks, least, number);

        let candidates = line.with_row(self.count * chunk + length % chunk);
        let position = tasks.position(&candidates, axis, counting);
        let (which, within) =
            (tasks.graph.ir.with(Op::Shr, position, chunk.ilog2()), tasks.graph.ir.with(Op::And, position, chunk - 1));
        let (number, is_whole) =
            (tasks.take(&[numbers], (&best, axis), which, &candidates)[0], tasks.with_size(Op::Lt, which, self.count));
        let (short, ir) = (tasks.size(counting, chunks.row()), &mut tasks.graph.ir);
        let number = ir.select(is_whole, number, short);
        let start = ir.with(Op::Shl, number, chunk.ilog2());
        let position = ir.add(start, within);
        let taken = tasks.take(&[word, label], (line, axis), position, &candidates);
        self.chosen(tasks, &candidates, taken[0], taken[1])
    }
}
