//! The place of each word in a stable sort of its block, by Batcher's bitonic network in shared memory.
//!
//! Each word is sorted with its position, which breaks ties. The group sorts as many of its blocks at once as fit. A
//! thread does three steps of the network in registers at each visit to shared memory.

use super::Stmt;
use super::writer::{Unrolling, Writer};
use crate::ir::{Ir, Op, Ty, Val};

/// The slots that a thread holds at once. A block has at least as many.
const HELD_BITS: u32 = 3;
const HELD: u32 = 1 << HELD_BITS;

/// The cell that holds a slot. The lanes of a subgroup then use 32 different banks, whichever bits their slots differ in.
fn swizzled(ir: &mut Ir, slot: Val) -> Val {
    let high = ir.with(Op::Shr, slot, HELD_BITS);
    let banks = ir.with(Op::And, high, 31);
    ir.apply(Op::Xor, &[slot, banks])
}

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
        let cell = |&(_, position): &(Val, Val)| {
            let slot = ir.add(start, position);
            swizzled(ir, slot)
        };
        let cells: Vec<Val> = words.iter().map(cell).collect();

        let (zero, one) = (self.uint(0), self.uint(1));
        let (places, rounds) = (self.carry_values("place", &vec![zero; words.len()]), self.uint(teams / together));
        self.repeat("round", (zero, rounds, one), Unrolling::Never, |w, round| {
            let (is_turn, top, length) = (w.ir().eq(turn, round), w.ir().int(ty, -1), w.uint(planes.length));
            w.share_out(length, |w, slot| {
                let (position, cell) = (w.ir().with(Op::And, slot, block - 1), swizzled(w.ir(), slot));
                w.put(planes, cell, [top, position]);
            });
            w.push(Stmt::Barrier);
            w.when(is_turn, |w| {
                words.iter().zip(&cells).for_each(|(&(word, at), &cell)| w.put(planes, cell, [word, at]))
            });
            w.push(Stmt::Barrier);
            w.sort(planes);
            w.share_out(length, |w, slot| {
                let cell = swizzled(w.ir(), slot);
                let (position, ir) = (w.plane(planes, count - 1, cell), w.ir());
                let (start, value) = (ir.with(Op::And, slot, !(block - 1)), ir.with(Op::And, slot, block - 1));
                let home = ir.add(start, position);
                let home = swizzled(ir, home);
                let index = ir.with(Op::Add, home, first);
                w.push(Stmt::SharedStore { array, index, value });
            });
            w.push(Stmt::Barrier);
            w.when(is_turn, |w| {
                let own = cells.iter().map(|&cell| w.plane(planes, 0, cell)).collect();
                w.assign(&places, &[own]);
            });
            w.push(Stmt::Barrier);
        });
        self.current(&places).concat()
    }

    /// Sorts runs of [`HELD`] slots, and then merges runs of twice the length each time. The runs rise and fall in turn.
    fn sort(&mut self, planes: Planes) {
        let (zero, one, held) = (self.uint(0), self.uint(1), self.uint(HELD));
        // The first step of each merge compares mirrored places, so all of these sort upwards.
        let of_run = |bits: u32| std::iter::once((1 << bits) - 1).chain((0..bits - 1).rev().map(|bit| 1 << bit));
        self.visit(planes, [held, zero], (1..=HELD_BITS).flat_map(of_run));
        let merges = (self.uint(HELD_BITS + 1), self.uint(planes.block.ilog2() + 1), one);
        self.repeat("merge", merges, Unrolling::Never, |w, bits| {
            let (run, three) = (w.ir().apply(Op::Shl, &[one, bits]), w.uint(HELD_BITS));
            w.repeat("step", (zero, bits, three), Unrolling::Never, |w, done| {
                // The last visit may repeat some steps, which changes nothing.
                let left = w.ir().sub(bits, done);
                let left = w.ir().max(left, three);
                let lowest = w.ir().sub(left, three);
                w.visit(planes, [run, lowest], (0..HELD_BITS).rev().map(|bit| 1 << bit));
            });
        });
    }

    /// Has each thread take slots that differ in the bits from `lowest`, and order those whose numbers among them differ by
    /// each of `steps`. In a `run` that is to fall, it takes them backwards.
    fn visit(&mut self, planes: Planes, [run, lowest]: [Val; 2], steps: impl Iterator<Item = usize>) {
        let (sets, one) = (self.uint(planes.length / HELD), self.uint(1));
        self.share_out(sets, |w, set| {
            let ir = w.ir();
            let distance = ir.apply(Op::Shl, &[one, lowest]);
            let (above, parity) = (ir.neg(distance), ir.with(Op::And, run, planes.block - 1));
            let high = ir.and(set, above);
            let skipped = ir.with(Op::Mul, high, HELD - 1);
            let first = ir.add(set, skipped);
            let (falls, reach) = (ir.and(first, parity), ir.with(Op::Mul, distance, HELD - 1));
            let (falls, last) = (ir.cast(falls, Ty::Bool), ir.add(first, reach));
            let start = ir.select(falls, last, first);
            let cell = |at: u32| {
                let further = ir.with(Op::Mul, distance, at);
                let parts = [start, further].map(|slot| swizzled(ir, slot));
                ir.apply(Op::Xor, &parts)
            };
            let cells: Vec<Val> = (0..HELD).map(cell).collect();
            let mut held: Vec<[Val; 2]> = cells.iter().map(|&cell| w.get(planes, cell)).collect();
            for step in steps {
                for (low, high) in (0..held.len()).map(|low| (low, low ^ step)).filter(|(low, high)| low < high) {
                    let (swaps, a, b) = (w.precedes(held[high], held[low]), held[low], held[high]);
                    [held[low], held[high]] =
                        [(b, a), (a, b)].map(|(new, old)| [0, 1].map(|at| w.ir().select(swaps, new[at], old[at])));
                }
            }
            cells.into_iter().zip(held).for_each(|(cell, it)| w.put(planes, cell, it));
        });
        self.push(Stmt::Barrier);
    }

    /// Whether one word and its position come before another. GPUs compare a pair of words in two instructions.
    fn precedes(&mut self, a: [Val; 2], b: [Val; 2]) -> Val {
        if self.kernel.ir.ty(a[0]) == Ty::U32 && self.setup.limits.int64 {
            let [a, b] = [a, b].map(|[word, position]| self.value_of(&[position, word], Ty::U64));
            return self.ir().lt(a, b);
        }
        let ir = self.ir();
        let (is_less, is_no_more, is_earlier) = (ir.lt(a[0], b[0]), ir.le(a[0], b[0]), ir.lt(a[1], b[1]));
        ir.select(is_earlier, is_no_more, is_less)
    }

    fn plane(&mut self, planes: Planes, plane: u32, cell: Val) -> Val {
        let index = self.ir().with(Op::Add, cell, planes.first + plane * planes.length);
        self.load_shared("sorted", planes.array, index)
    }

    /// A cell's word and position.
    fn get(&mut self, planes: Planes, cell: Val) -> [Val; 2] {
        let mut words: Vec<Val> = (0..planes.count).map(|plane| self.plane(planes, plane, cell)).collect();
        let position = words.pop().expect("the last plane has the positions");
        [self.value_of(&words, planes.ty), position]
    }

    fn put(&mut self, planes: Planes, cell: Val, [word, position]: [Val; 2]) {
        for (value, plane) in self.words(word).into_iter().chain([position]).zip(0..) {
            let index = self.ir().with(Op::Add, cell, planes.first + plane * planes.length);
            self.push(Stmt::SharedStore { array: planes.array, index, value });
        }
    }
}
