//! The place of each word in a stable sort of its block, by Batcher's bitonic network in shared memory.
//!
//! Each word is sorted with its position, which breaks ties. The group sorts as many of its blocks at once as fit.

use super::writer::{Unrolling, Writer};
use super::{Step, Stmt};
use crate::ir::{Op, Ty, Val};

/// Blocks in shared memory: a plane for each 32 bits of the words, and a last one for their positions.
#[derive(Clone, Copy)]
struct Planes {
    array: usize,
    first: u32,
    count: u32,
    /// The elements of a plane, and of a block.
    length: u32,
    block: u32,
    ty: Ty,
}

impl Writer<'_> {
    /// The places of a thread's `words`, each with its position in a block whose lanes differ in `bits`.
    pub fn places(&mut self, words: &[(Val, Val)], block: u32, bits: u32) -> Vec<Val> {
        self.comment("Sort each block, and tell each word its place.");
        let (ty, local, lane) = (self.kernel.ir.ty(words[0].0), self.kernel.local_size, self.lane());
        let (count, teams) = (ty.bytes() as u32 / 4 + 1, local >> bits.count_ones());
        let together = teams.min(1 << (self.shared_room() / count / block).max(1).ilog2());
        let (array, first) = self.reserve_shared(count * together * block);
        let planes = Planes { array, first, count, length: together * block, block, ty };
        let (team, ir) = (self.gather_bits(lane, (local - 1) & !bits), self.ir());
        let (turn, seat) = (ir.with(Op::Shr, team, together.ilog2()), ir.with(Op::And, team, together - 1));
        let start = ir.with(Op::Mul, seat, block);
        let slots: Vec<Val> = words.iter().map(|&(_, position)| ir.add(start, position)).collect();

        let (zero, one) = (self.uint(0), self.uint(1));
        let (places, rounds) = (self.carry_values("place", &vec![zero; words.len()]), self.uint(teams / together));
        self.repeat("round", (zero, rounds, Step::Add(one)), Unrolling::Never, |w, round| {
            let (is_turn, top, length) = (w.ir().eq(turn, round), w.ir().int(ty, -1), w.uint(planes.length));
            w.share_out(length, |w, slot| {
                let position = w.ir().with(Op::And, slot, block - 1);
                w.put(planes, slot, [top, position]);
            });
            w.push(Stmt::Barrier);
            w.when(is_turn, |w| {
                words.iter().zip(&slots).for_each(|(&(word, at), &slot)| w.put(planes, slot, [word, at]))
            });
            w.push(Stmt::Barrier);
            w.sort(planes);
            w.share_out(length, |w, slot| {
                let (position, ir) = (w.plane(planes, count - 1, slot), w.ir());
                let (start, value) = (ir.with(Op::And, slot, !(block - 1)), ir.with(Op::And, slot, block - 1));
                let home = ir.add(start, position);
                let index = ir.with(Op::Add, home, first);
                w.push(Stmt::SharedStore { array, index, value });
            });
            w.push(Stmt::Barrier);
            w.when(is_turn, |w| {
                let own = slots.iter().map(|&slot| w.plane(planes, 0, slot)).collect();
                w.assign(&places, &[own]);
            });
            w.push(Stmt::Barrier);
        });
        self.current(&places).concat()
    }

    /// Merges runs of twice the length each time. The first step compares mirrored places, so all steps sort upwards.
    fn sort(&mut self, planes: Planes) {
        let (one, block, pairs) = (self.uint(1), self.uint(planes.block), self.uint(planes.length / 2));
        self.repeat("run", (one, block, Step::Double), Unrolling::Never, |w, run| {
            let both = w.ir().add(run, run);
            w.repeat("step", (one, both, Step::Double), Unrolling::Never, |w, step| {
                let ir = w.ir();
                let (distance, is_first, mirror) = (ir.div(run, step), ir.eq(step, one), ir.sub(both, one));
                let (partner, above) = (ir.select(is_first, mirror, distance), ir.neg(distance));
                w.share_out(pairs, |w, pair| {
                    let skipped = w.ir().apply(Op::And, &[pair, above]);
                    let low = w.ir().add(pair, skipped);
                    let high = w.ir().apply(Op::Xor, &[low, partner]);
                    let ([a, b], ir) = ([low, high].map(|slot| w.get(planes, slot)), w.ir());
                    let (is_less, is_no_more, is_earlier) = (ir.lt(b[0], a[0]), ir.le(b[0], a[0]), ir.lt(b[1], a[1]));
                    let is_before = ir.select(is_earlier, is_no_more, is_less);
                    w.when(is_before, |w| [(low, b), (high, a)].into_iter().for_each(|(to, it)| w.put(planes, to, it)));
                });
                w.push(Stmt::Barrier);
            });
        });
    }

    fn plane(&mut self, planes: Planes, plane: u32, slot: Val) -> Val {
        let index = self.ir().with(Op::Add, slot, planes.first + plane * planes.length);
        self.load_shared("sorted", planes.array, index)
    }

    /// A slot's word and position.
    fn get(&mut self, planes: Planes, slot: Val) -> [Val; 2] {
        let mut words: Vec<Val> = (0..planes.count).map(|plane| self.plane(planes, plane, slot)).collect();
        let position = words.pop().expect("the last plane has the positions");
        [self.value_of(&words, planes.ty), position]
    }

    fn put(&mut self, planes: Planes, slot: Val, [word, position]: [Val; 2]) {
        for (value, plane) in self.words(word).into_iter().chain([position]).zip(0..) {
            let index = self.ir().with(Op::Add, slot, planes.first + plane * planes.length);
            self.push(Stmt::SharedStore { array: planes.array, index, value });
        }
    }
}
